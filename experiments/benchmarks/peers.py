"""How much faster is jaxlin than the fastest peer that gets the same answer?

jaxlin runs in a process of its own, so that the first call and the peak memory are its alone.
Each peer then runs on one thread and on all of them, and its best time counts.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments.benchmarks.workloads import VARIANTS, WORKLOADS, Setting

SECONDS_FOR_REPEATS = 1.5
FLOAT32_AGREEMENT = 1e-3


def timed(fn: Callable[[], Any], least: int = 1) -> tuple[float, Any]:
    """The best time of as many runs as fit in a moment, and the result."""
    times: list[float] = []
    while len(times) < least or sum(times) < SECONDS_FOR_REPEATS:
        start = time.perf_counter()
        result = jax.block_until_ready(fn())
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_gigabytes() -> float:
    """This process's own peak. On Linux `getrusage` would count its parent's too."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def in_new_process(fn: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(fn, *args).result()


def run_jaxlin(name: str, setting: Setting) -> tuple[dict[str, Any], np.ndarray]:
    jax.config.update("jax_enable_x64", True)
    workload = WORKLOADS[name](setting)
    fn, arguments = jax.jit(workload.ours), jax.device_put(workload.arguments)
    start = time.perf_counter()
    jax.block_until_ready(fn(*arguments))
    first = time.perf_counter() - start
    warm, result = timed(lambda: fn(*arguments), least=3)
    return {"first_s": first, "warm_s": warm, "peak_gb": peak_gigabytes()}, np.asarray(result)


def run_peers(name: str, setting: Setting, ours: np.ndarray, most: int) -> dict[str, Any]:
    from threadpoolctl import threadpool_limits

    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    workload, runs = WORKLOADS[name](setting), []
    allowed = max(workload.agreement, FLOAT32_AGREEMENT * (setting.variant == "float32"))
    for peer, fn in list(workload.peers.items())[:most]:
        for threads in sorted({1, os.cpu_count() or 1}):
            if threads > 1 and runs[-1]["peer_s"] > threads * min(run["peer_s"] for run in runs):
                continue  # even perfect scaling could not make it the fastest
            with threadpool_limits(threads):
                seconds, result = timed(fn)
            theirs = workload.compared(result)
            gap = np.abs(workload.compared(ours) - theirs).max() / np.abs(theirs).max()
            print(f"  {peer}, {threads} threads: {seconds:.3f} s, differs by {gap:.0e}", flush=True)
            runs.append({"peer": peer, "threads": threads, "peer_s": seconds, "gap": gap})
    best = min(runs, key=lambda run: (not run["gap"] <= allowed, run["peer_s"]))
    return best | {"agrees": bool(best["gap"] <= allowed)}


def chart(table: Any, path: Path) -> None:
    import matplotlib.pyplot as plt

    from jaxlin.plot import COLORS

    figure, ax = plt.subplots(figsize=(7, 0.9 + 0.35 * len(table)), layout="constrained")
    bars = ax.barh(table.workload, table.speedup - 1, left=1, color=COLORS[0])
    ax.bar_label(bars, [f"{ratio:.1f}×" for ratio in table.speedup], padding=3)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", xlim=(table.speedup.min() / 2, table.speedup.max() * 3))
    ax.set_xlabel("fastest peer's time ÷ jaxlin's warm time")
    ax.invert_yaxis()
    figure.savefig(path, dpi=110)


def main() -> None:
    import pandas as pd

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; default: all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--variant", choices=VARIANTS, default="plain")
    for size in ("rows", "lanes", "features"):
        parser.add_argument(f"--{size}", type=float, default=1, help=f"multiply the {size}")
    parser.add_argument("--peers", type=int, default=9, help="try only this many for each")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    setting, rows = Setting(*(getattr(options, field) for field in Setting._fields)), []
    for name in options.workloads or WORKLOADS:
        print(name, flush=True)
        row, result = in_new_process(run_jaxlin, name, setting)
        if options.peers:
            row |= in_new_process(run_peers, name, setting, result, options.peers)
            row["speedup"] = row["peer_s"] / row["warm_s"]
        rows.append({"workload": name} | row)
    table = pd.DataFrame(rows)
    print(f"\njax {jax.__version__} on {jax.devices()[0].device_kind}, {os.cpu_count()} cores")
    print(table.to_string(index=False, float_format="{:.3g}".format))
    options.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.out / "benchmark.csv", index=False)
    if options.peers:
        chart(table, options.out / "benchmark.png")
        print(f"Wrote benchmark.csv and benchmark.png in {options.out}")
        sys.exit(0 if table.agrees.all() else "Some answers do not agree with any peer's.")


if __name__ == "__main__":
    main()
