"""What every picture shares: axes, colours, legends, and the marks for failure."""

import re
from typing import Any

import numpy as np

from jaxlin._extras import needs
from jaxlin._model.status import Status, is_ok

with needs("plot"):
    from matplotlib import rcParams
    from matplotlib.axes import Axes

# Okabe and Ito's palette.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, ORANGE, GREEN = COLORS[:3]
FEW = " in under half"  # of the repeats
INK, GREY = "#222222", "#888888"
FAILURES = {
    Status.SEPARABLE: "s",
    Status.MAX_STEPS: "o",
    Status.DIVERGED: "X",
    Status.INVALID_INPUT: "D",
    Status.UNCERTIFIED: "^",
}
BAND = (0.1, 0.9)
FORMULA = re.compile(r"\$(?!\s)[^$]+(?<!\s)\$(?!\d)")
ABOVE: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "frameon": False}


def axes(ax: Axes | None, projection: str | None = None, least: Any = 0) -> Any:
    """The caller's axes, or those of a new figure of at `least` so many inches each way."""
    if ax is None:
        import matplotlib.pyplot as plt  # here, so that a caller's own axes need no backend

        size = tuple(np.maximum(rcParams["figure.figsize"], least))
        return plt.figure(figsize=size, layout="constrained").add_subplot(projection=projection)
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    if projection not in (None, ax.name):
        raise ValueError(f'ax must be made with add_subplot(projection="{projection}").')
    return ax


def next_color(ax: Axes) -> str:
    """The colour that the axes' lines have used least, so that repeated calls differ."""
    used = [str(line.get_color()) for line in ax.lines]
    return min(COLORS, key=used.count)


def places(axis: Any, names: Any) -> np.ndarray:
    """Where names stand on an axis. Those that an earlier call put there keep their places."""
    names = np.array(list(map(str, names)), object)
    axis.update_units(names)
    return np.asarray(axis.convert_units(names), float)


def legend(ax: Axes, **options: Any) -> None:
    """A legend with each label once and the failures last, if anything has a label."""
    handles, labels = ax.get_legend_handles_labels()
    entries = dict(zip(labels, handles, strict=True))
    order = sorted(entries, key=lambda label: label.removesuffix(FEW) in map(describe, FAILURES))
    if entries:
        ax.legend([entries[label] for label in order], order, fontsize="small", **options)


def literal(name: str) -> str:
    """A name from the data, whose dollar signs stay unless all of them enclose formulas."""
    misread = name.count("$") > 1 and "$" in FORMULA.sub("", name)
    return name.replace("$", r"\$") if misread else name


def describe(status: Any) -> str:
    return Status(int(status)).name.lower().replace("_", " ")


def failed(status: Any) -> np.ndarray:
    return ~is_ok(np.asarray(status))


def with_failures(label: str, status: Any) -> str:
    """A label that also says how many lanes failed, and why."""
    status = np.asarray(status)
    if not failed(status).any():
        return label
    causes = ", ".join(map(describe, np.unique(status[failed(status)])))
    share = f"{failed(status).sum()} of {status.size} " if status.ndim else ""
    return f"{label} ({share}{causes})"


def mark_failures(ax: Axes, x: Any, y: Any, status: Any) -> None:
    """Ring each failed point with its status's marker."""
    for cause in FAILURES:
        _ring(ax, x, y, np.equal(status, cause), cause)


def mark_repeats(ax: Axes, x: Any, y: Any, status: Any) -> None:
    """Mark medians over the last axis of `status`: faintly for a failure in under half of it."""
    for cause in FAILURES:
        share = np.mean(status == cause, axis=-1)
        _ring(ax, x, y, share >= 0.5, cause)
        _ring(ax, x, y, (share > 0) & (share < 0.5), cause, few=True)


def _ring(ax: Axes, x: Any, y: Any, where: Any, cause: Status, few: bool = False) -> None:
    """A point with no value goes on the top edge."""
    x, y, where = np.broadcast_arrays(*np.atleast_1d(x, y, where))
    style: dict[str, Any] = {"ls": "", "ms": 8, "mfc": "none", "mew": 0.9}
    style |= {"color": GREY if few else INK, "marker": FAILURES[cause]}
    style["label"] = describe(cause) + FEW * few
    if (shown := where & np.isfinite(y)).any():
        ax.plot(x[shown], y[shown], **style)
    if (lost := where & ~np.isfinite(y)).any():
        top = np.full(lost.sum(), 0.97)
        ax.plot(x[lost], top, transform=ax.get_xaxis_transform(), scaley=False, **style)


def quantiles(values: Any, levels: Any) -> np.ndarray:
    """Over the last axis, without NaN. `inf` has its rank, and makes NaN of what it reaches."""
    largest = np.finfo(float).max / 2
    capped = np.clip(np.asarray(values, float), -largest, largest)
    capped[np.isnan(capped).all(axis=-1)] = largest
    found = np.nanquantile(capped, levels, axis=-1)
    return np.where(abs(found) < largest * np.finfo(float).eps, found, np.nan)


def spread_curve(ax: Axes, x: Any, values: Any, status: Any, **style: Any) -> None:
    """The median of each row of `values` with a band, marked wherever any lane failed."""
    low, median, high = quantiles(values, [BAND[0], 0.5, BAND[1]])
    defaults: dict[str, Any] = {"color": next_color(ax), "marker": "o", "markersize": 3}
    (line,) = ax.plot(x, median, **defaults)
    line.set(**style)
    if values.shape[1] > 1:
        ax.fill_between(x, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    mark_repeats(ax, x, median, status)


def padded(values: Any, count: int, margin: float = 0.08) -> np.ndarray:
    """Evenly spaced points that reach a little beyond the values."""
    low, high = np.min(values), np.max(values)
    reach = margin * (high - low) or 1.0
    return np.linspace(low - reach, high + reach, count)
