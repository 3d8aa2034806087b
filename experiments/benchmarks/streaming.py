"""How fast does data larger than memory stream, and in how much memory?

Batches are random windows on a small pool, since drawing random numbers would cost more than
fitting them. The in-memory rate is for Newton's method, whose passes do the same work.
"""

import argparse
import time
from collections.abc import Iterator

import jax
import numpy as np

import jaxlin as jl
from experiments.benchmarks.measure import timed
from experiments.benchmarks.processes import in_new_process, peak_gigabytes
from experiments.benchmarks.workloads import Setting, data

FEATURES, BATCH, POOL = 50, 20_000, 100_000
MODELS = {"gaussian": jl.Model(jl.gaussian()), "logistic": jl.Model(jl.bernoulli())}


def streamed(name: str, gigabytes: float) -> tuple[int, int, float, float]:
    jax.config.update("jax_enable_x64", True)
    X, y = data(Setting(), POOL, FEATURES, binary=name == "logistic")
    count = max(round(gigabytes * 1e9 / (8 * FEATURES * BATCH)), 1)

    def batches(count: int = count) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in np.random.default_rng(0).integers(0, POOL - BATCH, count):
            yield X[start : start + BATCH], y[start : start + BATCH]

    jl.fit_stream(MODELS[name], lambda: batches(5), progress=False)
    start = time.perf_counter()
    passes = int(jl.fit_stream(MODELS[name], batches, progress=False).steps)
    return count * BATCH, passes, time.perf_counter() - start, peak_gigabytes()


def in_memory(name: str) -> float:
    jax.config.update("jax_enable_x64", True)
    X, y = jax.device_put(data(Setting(), 500_000, FEATURES, binary=name == "logistic"))
    seconds, result = timed(lambda: jl.fit(MODELS[name], X, y, solver=jl.newton()), least=3)
    return len(y) * int(result.steps) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, nargs="+", default=[0.8, 8])
    options = parser.parse_args()
    for name in MODELS:
        rate = in_new_process(in_memory, name)
        print(f"{name}, in memory: {rate / 1e6:.2f} million rows a second in each pass")
        for gigabytes in options.gigabytes:
            rows, passes, seconds, peak = in_new_process(streamed, name, gigabytes)
            streamed_rate = rows * passes / seconds
            print(
                f"  {gigabytes:g} GB streamed: {passes} passes in {seconds:.1f} s, "
                f"{streamed_rate / 1e6:.2f} million rows a second ({streamed_rate / rate:.0%}), "
                f"peak {peak:.2f} GB",
                flush=True,
            )


if __name__ == "__main__":
    main()
