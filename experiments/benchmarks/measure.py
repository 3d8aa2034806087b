"""The measurements of one workload. Each function expects a fresh process to itself."""

import os
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from experiments.benchmarks.processes import peak_gigabytes
from experiments.benchmarks.workloads import WORKLOADS, Setting, Workload

SECONDS_FOR_REPEATS = 1.5
FLOAT32_AGREEMENT = 1e-3
COMPILING_PEERS = ("skglm", "JAX")  # whose first run is not their best

Row = dict[str, Any]


def once(fn: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(fn())
    return time.perf_counter() - start, result


def timed(fn: Callable[[], Any], least: int = 1) -> tuple[float, Any]:
    """The best time of as many runs as fit in a moment, and the result."""
    best, spent, runs = np.inf, 0.0, 0
    while runs < least or spent < SECONDS_FOR_REPEATS:
        seconds, result = once(fn)
        best, spent, runs = min(best, seconds), spent + seconds, runs + 1
    return best, result


def _workload(name: str, setting: Setting) -> Workload:
    jax.config.update("jax_enable_x64", True)
    return WORKLOADS[name](setting)


def _compared(workload: Workload, result: Any) -> np.ndarray:
    return workload.compared(workload.answer(jax.device_get(result)))


def plain_call(name: str, setting: Setting) -> tuple[Row, np.ndarray]:
    """As in a notebook: plain `vmap`, on NumPy arrays. The first call, and then a second."""
    workload = _workload(name, setting)
    (first, result), (second, _) = (once(lambda: workload.ours(*workload.arguments)) for _ in "12")
    row = {"first_s": first, "second_s": second, "first_gb": peak_gigabytes()}
    return row, _compared(workload, result)


def jitted_call(name: str, setting: Setting) -> tuple[Row, np.ndarray]:
    """Inside a caller's `jit`, on device arrays. The first call, and then the best."""
    workload = _workload(name, setting)
    fn, arguments = jax.jit(workload.ours), jax.device_put(workload.arguments)
    first, _ = once(lambda: fn(*arguments))
    warm, result = timed(lambda: fn(*arguments), least=3)
    row = {"jit_first_s": first, "warm_s": warm, "peak_gb": peak_gigabytes()}
    return row, _compared(workload, result)


def best_peer(name: str, setting: Setting, answers: list[np.ndarray], most: int) -> Row:
    """The fastest peer that agrees with all of jaxlin's `answers`, on one thread or on all."""
    # Import before limiting threads or timing: the peers load libraries of their own.
    import sklearn.linear_model  # noqa: F401
    from threadpoolctl import threadpool_limits

    warnings.simplefilter("ignore")
    workload, runs = _workload(name, setting), []
    allowed = max(workload.agreement, FLOAT32_AGREEMENT * (setting.variant == "float32"))

    def run(peer: str, threads: int) -> Row:
        fn = workload.peers[peer]
        with threadpool_limits(threads):
            if peer.startswith(COMPILING_PEERS):
                once(fn)
            seconds, result = timed(fn)
        theirs = workload.compared(result)
        gap = np.max([np.abs(ours - theirs).max() for ours in answers] or 0) / np.abs(theirs).max()
        print(f"  {peer}, {threads} threads: {seconds:.3g} s, differs by {gap:.0e}", flush=True)
        return {"peer": peer, "threads": threads, "peer_s": seconds, "gap": gap}

    def rank(run: Row) -> tuple:
        return run["peer"] == workload.aside, not run["gap"] <= allowed, run["peer_s"]

    for peer in list(workload.peers)[:most]:
        try:
            runs.append(run(peer, 1))
        except ModuleNotFoundError as error:
            print(f"  {peer}: skipped, as {error.name} is not installed", flush=True)
            continue
        cores = os.cpu_count() or 1
        if cores > 1 and runs[-1]["peer_s"] <= cores * min(runs, key=rank)["peer_s"]:
            runs.append(run(peer, cores))  # otherwise even perfect scaling could not make it win
    best = min(runs, key=rank)
    aside = [run["peer_s"] for run in runs if run["peer"] == workload.aside]
    return (
        best
        | {"agrees": bool(best["gap"] <= allowed)}
        | ({f"{workload.aside}_s": min(aside)} if aside else {})
    )
