"""Residuals and influence: whether the model suits the rows, and which rows decide the fit."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from jaxlin.plot import _canvas as canvas
from jaxlin.plot._canvas import Axes

NAMED = 3  # the most extreme rows of a panel, which get their numbers


class Rows(NamedTuple):
    fitted: np.ndarray
    residual: np.ndarray
    studentized: np.ndarray
    leverage: np.ndarray
    cooks_distance: np.ndarray
    weights: np.ndarray


FIELDS = Rows._fields[:-1]


def diagnostics(result: Any, *, kind: str | None = None, ax: Axes | None = None) -> Axes:
    """Each row's residual, leverage and Cook's distance. The most extreme rows are numbered.

    A number is a position in the result, which a design's `rows` turn into one in its frame.
    With neither `kind` nor `ax`, all four kinds share a new figure, and the last is returned.

    Args:
        result: The result of `diagnose`.
        kind: "residuals" against fitted values, "quantiles" of the studentized residuals against a
            Gaussian's, "cook" for Cook's distance by row, or "influence", the default on `ax`:
            studentized residuals against leverage, with areas that grow with Cook's distance.
        ax: Where to draw.
    """
    if not all(hasattr(result, field) for field in FIELDS):
        raise TypeError(f"result must come from jaxlin.diagnose, not be a {type(result).__name__}.")
    if kind is not None and kind not in PANELS:
        raise ValueError(f"kind must be one of {list(PANELS)}, not {kind!r}.")
    columns = [np.asarray(getattr(result, field), float) for field in FIELDS]
    if shapes := [column.shape for column in columns if column.ndim != 1]:
        raise ValueError(
            f"This picture shows one number a row, not shape {shapes[0]}. Pick a lane first, as in "
            "jax.tree.map(lambda a: a[0], result)."
        )
    weights = getattr(result, "_weights", None)
    columns.append(np.ones_like(columns[0]) if weights is None else np.asarray(weights, float))
    rows = Rows(*columns)
    absent = np.where(np.isnan(rows.residual) & (rows.leverage == 0), np.nan, 0)  # of weight 0
    rows = rows._replace(fitted=rows.fitted + absent, leverage=rows.leverage + absent)
    if kind is None and ax is None:
        import matplotlib.pyplot as plt  # here, so that a caller's own axes need no backend

        grid = plt.figure(figsize=(9, 6.5), layout="constrained").subplots(2, 2)
        panels = dict(zip(PANELS, grid.flat, strict=True))
    else:
        panels = {kind or "influence": canvas.axes(ax)}
    label = canvas.with_failures("rows", getattr(result, "status", 0))
    for name, panel in panels.items():
        PANELS[name](panel, rows, label)
        if panel.get_legend_handles_labels()[1] != ["rows"]:
            canvas.legend(panel)
    return panel


def _residuals(ax: Axes, rows: Rows, label: str) -> None:
    ax.axhline(0, color=canvas.GREY, linewidth=0.8)
    _points(ax, rows.fitted, rows.residual, abs(rows.residual), label)
    ax.set(xlabel="fitted value", ylabel="Pearson residual")


def _quantiles(ax: Axes, rows: Rows, label: str) -> None:
    """The `i`-th least of `n` residuals stands at `Φ⁻¹((i − ½) / n)`; repeats, at their middle."""
    order = np.argsort(rows.studentized)[: np.sum(~np.isnan(rows.studentized))]
    expected = np.full(len(rows.studentized), np.nan)
    weights = rows.weights[order]
    shares = np.clip((weights.cumsum() - weights / 2) / weights.sum(), 1e-15, 1 - 1e-15)
    expected[order] = [NormalDist().inv_cdf(share) for share in shares]
    ax.axline((0, 0), slope=1, color=canvas.GREY, linewidth=0.8)
    _points(ax, expected, rows.studentized, abs(rows.studentized), label)
    ax.set(xlabel="Gaussian quantile", ylabel="studentized residual")


def _cook(ax: Axes, rows: Rows, label: str) -> None:
    index, distance = np.arange(len(rows.cooks_distance)), rows.cooks_distance
    ax.vlines(index, 0, distance, color=canvas.BLUE, linewidth=0.6)
    _points(ax, index, distance, distance, label, area=6)
    ax.set(xlabel="row", ylabel="Cook's distance")


def _influence(ax: Axes, rows: Rows, label: str) -> None:
    distance = np.where(np.isfinite(rows.cooks_distance), rows.cooks_distance, 0)
    ax.axhline(0, color=canvas.GREY, linewidth=0.8)
    area = 8 + 200 * distance / (distance.max(initial=0) or 1)
    _points(ax, rows.leverage, rows.studentized, distance, label, area)
    ax.update_datalim([(0, 0)])  # or equal leverages would show their rounding
    ax.set(xlabel="leverage (area: Cook's distance)", ylabel="studentized residual")


def _points(ax: Axes, x: Any, y: Any, extremity: Any, label: str, area: Any = 14) -> None:
    """A row with no finite value, as one of leverage 1 has, is marked on the top edge."""
    ax.scatter(x, y, s=area, color=canvas.BLUE, alpha=0.6, linewidth=0, label=label)
    if (lost := np.isfinite(x) & ~np.isfinite(y)).any():
        top, edge = np.full(lost.sum(), 0.97), ax.get_xaxis_transform()
        ax.plot(x[lost], top, "x", color=canvas.INK, transform=edge, scaley=False, label="no value")
    shown = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    for row in shown[np.argsort(-extremity[shown])[:NAMED]]:
        ax.annotate(str(row), (x[row], y[row]), (4, 3), textcoords="offset points", size="small")
    ax.margins(0.08)


PANELS = {"residuals": _residuals, "quantiles": _quantiles, "cook": _cook, "influence": _influence}
