"""How long does a whole script take, imports and compiling included?

five_rows fits five rows, beside scikit-learn. ten_cells is a notebook on the diabetes data, beside
statsmodels and scikit-learn. more_shapes fits 30 more shapes, beside its own first fit.
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

from experiments import _flags
from experiments.benchmarks.processes import ROOT, checked_out, run_script

FOLDER = Path(__file__).parent / "scripts"
SCRIPTS = {
    "five_rows": "scikit-learn",
    "ten_cells": "statsmodels, scikit-learn",
    "more_shapes": "the first shape",
    "later_call": None,
}
SELF_TIMED = ("more_shapes", "later_call")  # these print seconds: their own, and what it is beside


def _seconds(name: str, tree: Path = ROOT) -> list[float]:
    start = time.perf_counter()
    printed = run_script(FOLDER / f"{name}.py", tree)
    whole = time.perf_counter() - start
    return [float(word) for word in printed.split()] if name in SELF_TIMED else [whole]


def script_row(name: str, repeats: int, peer: bool, baseline: Path | None) -> dict[str, Any]:
    """Median times. The scripts take turns, so that a busy moment slows both."""
    peer, runs = peer and name not in SELF_TIMED, []
    for _ in range(repeats):
        runs.append(_seconds(name) + (_seconds(f"{name}_peer") if peer else []))
    ours, *other = map(statistics.median, zip(*runs, strict=True))
    row = {"script": name, "jaxlin_s": ours}
    if other:
        row |= {"ratio": ours / other[0], "other_s": other[0], "against": SCRIPTS[name]}
    if baseline:
        row["baseline_s"] = _seconds(name, baseline)[0]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", help=f"of {', '.join(SCRIPTS)}; default: all")
    parser.add_argument("--repeats", type=_flags.count, default=5)
    parser.add_argument("--peers", type=int, default=1, help="0 times jaxlin alone")
    parser.add_argument("--baseline", metavar="COMMIT", help="also time jaxlin as it was then")
    options = parser.parse_args()
    if unknown := set(options.scripts) - set(SCRIPTS):
        parser.error(f"no such script: {', '.join(sorted(unknown))}")
    with checked_out(options.baseline) as baseline:
        for name in options.scripts or SCRIPTS:
            row = script_row(name, options.repeats, options.peers > 0, baseline)
            line = f"{name}: {row['jaxlin_s']:.3g} s"
            if "ratio" in row:
                line += ", {ratio:.2f} times the {other_s:.3g} s of {against}".format(**row)
            print(line + (f"; baseline {row['baseline_s']:.3g} s" if baseline else ""), flush=True)


if __name__ == "__main__":
    main()
