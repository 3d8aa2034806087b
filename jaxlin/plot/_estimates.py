"""Coefficients: how sure they are, and how a solver reached them."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxlin._fit.result import Fit
from jaxlin._infer.printing import columns
from jaxlin._infer.table import Summary
from jaxlin._model.model import Model
from jaxlin._warnings import warn
from jaxlin.plot import _canvas as canvas
from jaxlin.plot import _inputs as inputs
from jaxlin.plot._canvas import Axes

ROW, LETTER = 0.19, 0.085  # inches that a name takes
LARGEST = 100  # inches


def coefficients(
    summary: Summary | Mapping[str, Summary], *, intercept: bool = False, ax: Axes | None = None
) -> Axes:
    """Estimates with their intervals, a row for each feature. A failed fit shows no numbers.

    Args:
        summary: The result of `jaxlin.summary`, or a mapping from labels to several.
        intercept: Whether to show the intercept too.
        ax: Where to draw.
    """
    tables = inputs.labelled(summary, "estimate")
    for table in tables.values():
        if not isinstance(table, Summary):
            raise TypeError(
                f"summary must come from jaxlin.summary(model, X, y), not be a "
                f"{type(table).__name__}."
            )
        inputs.check_single(table.status)
    numbers = {label: columns(table, intercept=intercept) for label, table in tables.items()}
    terms = {label: names for label, (names, _) in numbers.items()}
    order = list(dict.fromkeys(name for names in terms.values() for name in names))

    size = 4 + LETTER * max(map(len, order), default=0), 1 + ROW * len(order) * len(tables) ** 0.5
    ax = canvas.axes(ax, least=np.minimum(size, LARGEST))
    ax.axvline(0, color=canvas.GREY, linewidth=0.8)
    for k, (label, table) in enumerate(tables.items()):
        shift = 0.6 * (k + 0.5) / len(tables) - 0.3
        rows = canvas.places(ax.yaxis, map(canvas.literal, terms[label])) + shift
        estimate, lower, upper = (numbers[label][1][f] for f in ("estimate", "lower", "upper"))
        color, name = canvas.next_color(ax), canvas.with_failures(label, table.status)
        ax.plot(estimate, rows, "osD^v"[k % 5], color=color, markersize=4, label=name)
        bounded = np.isfinite(lower) & np.isfinite(upper)
        ax.hlines(rows[bounded], lower[bounded], upper[bounded], color=color)
        for row in rows[~bounded & np.isfinite(estimate)]:
            ax.axhline(row, color=color, linestyle=":", linewidth=1, label="undetermined")
    levels = " or ".join({f"{100 * float(table.level):.4g}%": 0 for table in tables.values()})
    ax.set(xlabel=f"coefficient, with {levels} interval", ylabel="feature")
    ax.set_ylim(len(ax.get_yticks()) - 0.5, -0.5)
    if ax.get_legend_handles_labels()[1] != ["estimate"]:
        canvas.legend(ax, ncols=2, **canvas.ABOVE)
    return ax


def convergence(
    fits: Fit | Mapping[str, Fit], *, minimum: Any = None, ax: Axes | None = None
) -> Axes:
    """How far the objective is above its minimum at each step, on a logarithmic axis.

    Args:
        fits: A fit from `descent(..., record=True)`, or a mapping from labels to such fits.
        minimum: The objective at the optimum, with any unknown noise at 1. The default is the
            least value seen for the same model. If only one step came near it, the axis says
            so: the curve then bends down to that step, however far the minimum is.
        ax: Where to draw.
    """
    named = inputs.labelled(fits, "descent")
    histories = {
        name: np.asarray(inputs.history_of(name, one).objective)[: int(one.steps) + 1]
        for name, one in named.items()
    }
    ax, floor = canvas.axes(ax), "least seen" if minimum is None else "minimum"
    ax.set_yscale("log")
    for name, one in named.items():
        alike = [other for other in named if _is_same(one.model, named[other].model)]
        gap = _gaps(histories[name], [histories[other] for other in alike], minimum)
        closed = gap <= inputs.rounding(np.nanmin(histories[name], initial=np.inf), gap.dtype)
        if minimum is None and not one.ok and closed.sum() == 1:  # its gap is 0 by definition
            gap[closed], floor = np.nan, "least seen (not settled)"
        ax.plot(gap, color=canvas.next_color(ax), label=name)
        last = np.flatnonzero(np.isfinite(gap)).max(initial=0)
        canvas.mark_failures(ax, last, gap[last], one.status)
    ax.set(xlabel="step", ylabel=f"objective − {floor}")
    canvas.legend(ax)
    return ax


def _is_same(one: Model, other: Model) -> bool:
    """But for an estimated noise, which the objective takes as 1."""

    def parts(model: Model) -> tuple[list, Any]:
        likelihood = model.likelihood
        given = {k: v for k, v in likelihood.hyper.items() if k not in likelihood.estimate}
        values = jax.tree.leaves((model.prior, given))
        return values, (type(model.prior), likelihood.density, model.intercept, len(values))

    (ours, our_kind), (theirs, their_kind) = parts(one), parts(other)
    return our_kind == their_kind and all(map(np.array_equal, ours, theirs))


def _gaps(history: np.ndarray, alike: list[np.ndarray], minimum: Any) -> np.ndarray:
    """At least a rounding, and NaN in a blow-up, which would hide any descent."""
    every, info = np.concatenate(alike), np.finfo(history.dtype)
    least = np.min(every, where=np.isfinite(every), initial=np.inf)
    least = float(least if minimum is None else minimum)
    if np.any(history < least - inputs.rounding(least, history.dtype)):
        warn(f"minimum is {least:.6g}, but a history falls to {np.nanmin(history):.6g}.")
    rounding = info.eps * max(abs(least), 1)
    fall = max(rounding, *(other[0] - least for other in alike))
    gap = np.maximum(history - least, rounding)
    return np.where(gap <= (1e3 * fall if fall > rounding else info.max**0.5), gap, np.nan)
