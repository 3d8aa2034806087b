"""Does one process survive 1,000 new optimisers, and then 1,000 new shapes?

Compiled code stays mapped for as long as a cache holds it. Linux allows a process 65,530 memory
maps, and the compiler crashes at that limit, so their count must level off. The count of
compilations shows that the calls did need new code.
"""

import argparse
import time
from pathlib import Path

import jax
import numpy as np
import optax

import jaxlin as jl
from experiments import _flags
from experiments.benchmarks.processes import peak_gigabytes
from experiments.benchmarks.workloads.ridge import ridge

MAPS = Path("/proc/self/maps")
REPORTS = 20


def new_optimiser(turn: int, rng: np.random.Generator) -> jax.Array:
    solver = jl.descent(optax.adam(0.1 + turn / 1e4), max_steps=5, tol=0)
    return jl.fit(ridge(1.0), rng.normal(size=(64, 3)), rng.normal(size=64), solver=solver).coef


def new_shape(turn: int, rng: np.random.Generator) -> jax.Array:
    """Every turn has its own count of rows, too large to be padded."""
    X = rng.normal(size=(4100 + turn, 2 + turn % 10))
    return jl.fit(ridge(1.0), X, X[:, 0] + rng.normal(size=len(X))).coef


KINDS = {"optimisers": new_optimiser, "shapes": new_shape}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help=f"of {', '.join(KINDS)}; default: both")
    parser.add_argument("--count", type=_flags.count, default=1000, help="of each kind")
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(KINDS):
        parser.error(f"no such kind: {', '.join(sorted(unknown))}")
    if not MAPS.exists():
        parser.error("counting memory maps needs Linux")
    jax.config.update("jax_enable_x64", True)
    rng, start, compilations = np.random.default_rng(0), time.perf_counter(), 0

    def listen(event: str, _seconds: float, **_: object) -> None:
        nonlocal compilations
        compilations += event.endswith("backend_compile_duration")

    jax.monitoring.register_event_duration_secs_listener(listen)
    for kind in options.kinds or KINDS:
        for done in range(1, options.count + 1):
            assert np.isfinite(KINDS[kind](done - 1, rng)).all()
            if done % max(1, options.count // REPORTS) == 0 or done == options.count:
                print(
                    f"{done:5} {kind}: {len(MAPS.read_text().splitlines()):6} memory maps, "
                    f"{compilations:6} compilations, peak {peak_gigabytes():.2f} GB, "
                    f"{time.perf_counter() - start:.0f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
