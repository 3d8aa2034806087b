"""What every experiment shares: its command line, its real data and its report."""

import argparse
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn import datasets

import jaxlin as jl
from experiments import _flags

PANEL = (4.6, 3.6)  # inches
MLE_FIRST = (jl.plot.COLORS[1], jl.plot.COLORS[0], *jl.plot.COLORS[2:])  # as plot.study colours it


class Report(NamedTuple):
    """What an experiment found: a table to print, a sentence, rows for the CSV, and a figure."""

    table: str
    finding: str
    frame: pd.DataFrame
    figure: Figure


def start(description: str | None, argv: Sequence[str] | None) -> argparse.Namespace:
    """Read the command line, and turn on 64-bit mode."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=_flags.seed, default=0, help="random seed (default: 0)")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("results"),
        help="folder for the CSV and the figure (default: results)",
    )
    options = parser.parse_args(argv)
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--out must be a folder that can be written to: {error}")
    jax.config.update("jax_enable_x64", True)
    return options


def finish(name: str, report: Report, out: Path) -> None:
    """Print the report, and save its CSV and its figure."""
    csv, image = out / f"{name}.csv", out / f"{name}.png"
    report.frame.to_csv(csv, index=False)
    report.figure.savefig(image, dpi=100)
    finding = textwrap.fill(report.finding, 100)
    print(report.table, finding, f"Data:   {csv}\nFigure: {image}", sep="\n\n")


def panels(rows: int, columns: int) -> tuple[Figure, Any]:
    """A figure that needs no display, and its axes."""
    figure = Figure(figsize=(PANEL[0] * columns, PANEL[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns)


def caption(figure: Figure, text: str) -> None:
    figure.supxlabel(text, fontsize="small")


def tick_each(ax: Any, sizes: Any) -> None:
    """Name every size that was tried. A log axis would name only powers of ten."""
    ax.set_xticks(sizes, map(str, sizes))
    ax.set_xticks([], minor=True)


def printed(frame: pd.DataFrame) -> str:
    """A frame as a table for the terminal."""
    return frame.to_string(index=False, float_format="{:.4g}".format, na_rep="-")


def lane(result: Any, *index: Any) -> Any:
    """One lane of a batched result."""
    return jax.tree.map(lambda leaf: np.asarray(leaf)[index], result)


def status_name(status: Any) -> str:
    return jl.Status(int(status)).name.lower()


def diabetes() -> tuple[pd.DataFrame, pd.Series]:
    """442 patients, 10 measurements, and the disease's progress a year later."""
    return datasets.load_diabetes(return_X_y=True, as_frame=True)


def breast_cancer() -> tuple[pd.DataFrame, pd.Series]:
    """569 tumours, 30 measurements, and whether each is benign."""
    return datasets.load_breast_cancer(return_X_y=True, as_frame=True)
