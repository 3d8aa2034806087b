"""Can several processes fit one model, each loading only its own rows?

With no arguments this starts two local processes, which talk over loopback. On a cluster, run it
once on each host with --coordinator, --processes and --process.
"""

import argparse
import socket
import subprocess
import sys
import time
from collections.abc import Sequence

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxlin as jl
from experiments import _flags

TRUTH = np.array([1.0, -2.0, 0.5])


def load_rows(process: int, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """One process's share of the data. Replace this with a read of your own files."""
    rng = np.random.default_rng([seed % 2**64, process])
    X = rng.normal(size=(count, len(TRUTH)))
    return X, X @ TRUTH + rng.logistic(size=count) > 0


def work(options: argparse.Namespace) -> None:
    jax.config.update("jax_enable_x64", True)
    jax.distributed.initialize(
        options.coordinator,
        options.processes,
        options.process,
        coordinator_bind_address=options.coordinator,
        cluster_detection_method="deactivate",
        initialization_timeout=options.timeout,
    )
    by_rows = NamedSharding(Mesh(jax.devices(), "rows"), PartitionSpec("rows"))
    local = load_rows(options.process, options.rows, options.seed)
    X, y = (jax.make_array_from_process_local_data(by_rows, part) for part in local)
    result = jl.fit(jl.Model(jl.bernoulli()), X, y)
    if options.process == 0:
        print(
            f"{len(X):,} rows on {options.processes} processes:", jl.Status(int(result.status)).name
        )
        print("truth:", *TRUTH)
        print("coef:", *np.asarray(result.coef))
    jax.distributed.shutdown()


def launch(options: argparse.Namespace) -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "experiments.hosts", "--coordinator", address]
    shared = "processes", "rows", "seed", "timeout"
    command += [f"--{name}={getattr(options, name)}" for name in shared]
    workers = [subprocess.Popen([*command, "--process", str(i)]) for i in range(options.processes)]
    try:
        while None in (codes := [worker.poll() for worker in workers]) and not any(codes):
            time.sleep(0.1)
        return int(any(codes))
    finally:
        for worker in workers:
            worker.kill()


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coordinator", help="HOST:PORT of process 0")
    parser.add_argument(
        "--processes", type=_flags.count, default=2, help="how many processes in all"
    )
    parser.add_argument("--process", type=int, default=0, help="this process's number, from 0")
    parser.add_argument("--rows", type=_flags.count, default=100_000, help="rows in each process")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--timeout", type=_flags.count, default=120, help="seconds to wait for the others to join"
    )
    options = parser.parse_args(argv)
    if options.coordinator is None:
        sys.exit(launch(options))
    work(options)


if __name__ == "__main__":
    main()
