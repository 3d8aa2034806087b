"""A horizontal axis with places for the values that its scale lacks, such as 0 and ∞."""

from typing import Any

import numpy as np

from jaxlin._extras import needs

with needs("plot"):
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator

MOST_DECADES = 7  # that get a label


def horizontal(ax: Axes, values: Any, log: bool | None = None) -> np.ndarray:
    """Set up the x axis, and give each value's place. Curves already there share its ends."""
    values, ends = np.asarray(values, float), _ends(ax)
    inner = values[(values > 0) & np.isfinite(values)]
    if log is None:
        log = len(inner) > 1 and _is_geometric(np.sort(inner), np.isinf(values).any())
    if log and len(inner) and not np.any(values < 0):
        ax.set_xscale("log")
    log = ax.get_xscale() == "log"

    curves = [_places(line) for line in ax.lines if line.get_transform() is ax.transData]
    every = np.concatenate([values, *(_replaced(x, ends) for x in curves)])
    every = every[~np.isnan(every)]
    inner = every[np.isfinite(every) & ((every > 0) | (not log))]
    if len(inner) in (0, len(every)):
        return values
    ticks, (left, right) = (_decades if log else _round_numbers)(inner.min(), inner.max())
    _move(ax, {place: np.clip(value, left, right) for place, value in ends.items()})
    labels = {tick: f"{tick:.{6 if log else 12}g}" for tick in ticks}
    labels |= {left: "0" if log else "−∞"} if np.any(every < left) else {}
    labels |= {right: "∞"} if np.any(every > right) else {}
    ax.set_xticks(list(labels), list(labels.values()))
    ax.set_xticks([], minor=True)
    ax.update_datalim([(x, 1) for x in np.clip(every, left, right)], updatey=False)
    return np.clip(values, left, right)


def _ends(ax: Axes) -> dict[float, float]:
    """The value that each place at an end stands for, by its label."""
    known = {"−∞": -np.inf, "0": 0.0, "∞": np.inf}
    places = ax.get_xticks().tolist()
    labels = zip(places, ax.xaxis.get_major_formatter().format_ticks(places), strict=True)
    return {0.0: 0.0} | {place: known[text] for place, text in labels if text in known}


def _places(line: Any) -> np.ndarray:
    return line.get_xydata()[:, 0]


def _replaced(x: np.ndarray, changes: dict[float, float]) -> np.ndarray:
    return np.select([x == old for old in changes], [*changes.values()], x)


def _move(ax: Axes, changes: dict[float, float]) -> None:
    """Take the curves, their marks and their bands from old places to new ones."""
    for line in ax.lines:
        if line.get_transform() in (ax.transData, ax.get_xaxis_transform()):
            line.set_xdata(_replaced(_places(line), changes))
    for band in ax.collections:
        for path in band.get_paths() if band.get_transform() is ax.transData else ():
            corners = np.asarray(path.vertices)
            corners[:, 0] = _replaced(corners[:, 0], changes)


def _decades(low: float, high: float) -> tuple[Any, tuple[float, float]]:
    """Ticks for a logarithmic axis, and a place beyond each of its ends."""
    first, last = np.ceil(np.log10(low)), np.floor(np.log10(high))
    powers, margin = np.arange(first, last + 1), max((high / low) ** 0.15, 2)
    stride = np.ceil(len(powers) / MOST_DECADES)
    ticks = (low, high) if len(powers) < 2 else 10.0 ** powers[powers % stride == 0]
    return ticks, (low / margin, high * margin)


def _round_numbers(low: float, high: float) -> tuple[Any, tuple[float, float]]:
    """The same for a linear axis."""
    ticks, margin = MaxNLocator(6).tick_values(low, high), 0.15 * (high - low) or 1.0
    ticks = ticks[np.abs(ticks - np.clip(ticks, low, high)) < margin / 4] if high > low else [low]
    return ticks, (low - margin, high + margin)


def _is_geometric(ordered: np.ndarray, unbounded: bool) -> bool:
    """Whether values span a decade, and are spaced more evenly in their logarithms.

    If they go on to infinity, as scales do, just as evenly is enough.
    """
    if ordered[-1] <= 10 * ordered[0]:
        return False
    plain, logs = (np.diff(v).std() / np.diff(v).mean() for v in (ordered, np.log(ordered)))
    return bool(logs <= plain if unbounded else logs < plain / 2)
