"""How does jaxlin's time compare with that of the fastest peer that gets the same answer?

Each of jaxlin's measurements has a process of its own, so that the first call and the peak memory
are its alone. Each peer then runs on one thread and on all of them, and its best time counts.
"""

import argparse
import sys
from pathlib import Path

from experiments import _flags
from experiments.benchmarks.first_call import SCRIPTS, script_row
from experiments.benchmarks.measure import Row, best_peer, jitted_call, plain_call
from experiments.benchmarks.processes import checked_out, in_new_process
from experiments.benchmarks.workloads import GROUPS, VARIANTS, WORKLOADS, Setting

MEASUREMENTS = ("first", "warm", "fast")
NAMES = {name: (name,) for name in (*SCRIPTS, *WORKLOADS)} | GROUPS | {"scripts": tuple(SCRIPTS)}


def workload_row(name: str, options: argparse.Namespace, baseline: Path | None) -> Row:
    setting = Setting(options.seed, options.variant, options.rows, options.lanes, options.features)
    row, answers = {"workload": name}, []
    for measurement, call in (("first", plain_call), ("warm", jitted_call)):
        if measurement in options.measure:
            measured, answer = in_new_process(call, name, setting)
            row, answers = row | measured, [*answers, answer]
    if "fast" in options.measure and name in GROUPS["sweeps"]:
        measured, answer = in_new_process(jitted_call, name, setting._replace(fast=True))
        row |= {"fast_first_s": measured["jit_first_s"], "fast_warm_s": measured["warm_s"]}
        answers.append(answer)
    if baseline:
        try:
            measured, _ = in_new_process(jitted_call, name, setting, tree=baseline)
            row |= {"baseline_first_s": measured["jit_first_s"]}
            row |= {"baseline_warm_s": measured["warm_s"]}
        except AttributeError as error:
            print(f"  baseline: skipped, as {error}", flush=True)
    if options.peers:
        row |= in_new_process(best_peer, name, setting, answers, options.peers)
    return row


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(NAMES)}; default: all")
    parser.add_argument(
        "--measure",
        nargs="*",
        choices=MEASUREMENTS,
        default=MEASUREMENTS,
        help="first: by plain vmap; warm: under jit, with that first call too; "
        "fast: the same with fast(), for the sweeps; default: all",
    )
    parser.add_argument("--peers", type=int, default=9, help="try only this many for each")
    parser.add_argument("--baseline", metavar="COMMIT", help="also time jaxlin as it was then")
    parser.add_argument("--repeats", type=_flags.count, default=3, help="runs of each whole script")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--variant", choices=VARIANTS, default="plain")
    for size in ("rows", "lanes", "features"):
        parser.add_argument(f"--{size}", type=float, default=1, help=f"multiply the {size}")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(NAMES):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}. See --help.")
    return options


def main() -> None:
    from experiments.benchmarks.report import report  # the measured processes need no pandas

    options, scripts, workloads, faults = read_options(), [], [], []
    with checked_out(options.baseline) as baseline:
        for name in dict.fromkeys(n for each in options.workloads or NAMES for n in NAMES[each]):
            print(name, flush=True)
            try:
                if name in SCRIPTS:
                    scripts.append(script_row(name, options.repeats, options.peers > 0, baseline))
                else:
                    workloads.append(workload_row(name, options, baseline))
            except Exception as error:  # so that one failure does not lose the other results
                faults.append(f"{name} failed: {error!r}")
                print(error.__cause__ or error, flush=True)
    report(scripts, workloads, options.out)
    differing = [row["workload"] for row in workloads if not row.get("agrees", True)]
    faults += [f"{name} agrees with no peer." for name in differing]
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
