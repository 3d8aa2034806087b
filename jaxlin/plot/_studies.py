"""The MLE-versus-MAP study."""

from typing import Any

import numpy as np

from jaxlin._model.status import Status
from jaxlin._study.study import Cells, Study
from jaxlin.plot import _canvas as canvas
from jaxlin.plot._canvas import Axes
from jaxlin.plot._horizontal import horizontal

MEASURES = {
    "test_error": "held-out {} error",
    "train_error": "training {} error",
    "test_loss": "held-out loss",
    "train_loss": "training loss",
    "coef_norm": "norm of the coefficients",
}
OUTCOMES = {
    Status.CONVERGED: ("one MLE", canvas.COLORS[5], ""),
    Status.RANK_DEFICIENT: ("many MLEs", canvas.COLORS[4], ".."),
    Status.SEPARABLE: ("no MLE: separable", canvas.ORANGE, "//"),
    Status.MAX_STEPS: ("max steps", canvas.COLORS[3], "xx"),
    Status.DIVERGED: ("diverged", canvas.GREY, "\\\\"),
    Status.INVALID_INPUT: ("invalid input", canvas.INK, "--"),
}


def study(
    result: Study, *, by: str = "size", measure: str = "test_error", ax: Axes | None = None
) -> Axes:
    """MLE against MAP: the median over all repeats, with a 10–90% band.

    A separable repeat has no MLE. Its error is that of the limit of MAP, the widest margin, and
    its loss and norm rank above every number. Its point is marked, and by size the share of such
    repeats is shaded. Under a prior, a repeat is separable only if it lacks a class.

    Args:
        result: The result of `mle_vs_map`.
        by: "size" follows MLE, the tuned prior and the best prior in hindsight as the training
            set grows. "scale" follows a few training sizes as the prior widens to MLE.
        measure: "test_error", "train_error", "test_loss", "train_loss" or "coef_norm".
        ax: Where to draw.
    """
    _check(result)
    if by not in ("size", "scale"):
        raise ValueError(f'by must be "size" or "scale", not {by!r}.')
    if measure not in MEASURES:
        raise ValueError(f"measure must be one of {list(MEASURES)}, not {measure!r}.")
    ax = canvas.axes(ax)
    (_by_size if by == "size" else _by_scale)(ax, result, measure)
    bounded = measure == "train_error" or (measure, result.error_name) == ("test_error", "zero-one")
    if not bounded and ax.dataLim.y1 > 10 * ax.dataLim.y0 > 0:
        ax.set_yscale("log")
    ax.set_ylabel(MEASURES[measure].format(result.error_name))
    canvas.legend(ax, title="median and 10–90% band", title_fontsize="small")
    return ax


def _by_size(ax: Axes, result: Study, measure: str) -> None:
    order, scales = np.argsort(result.sizes), np.asarray(result.scales)
    sizes, cells = np.asarray(result.sizes)[order], result.cells
    values, status = (np.asarray(a)[order] for a in (_values(cells, measure), cells.status))
    ax.set_xscale("log")
    for flat in np.flatnonzero(np.isinf(scales))[:1]:
        share = np.mean(status[:, flat] == Status.SEPARABLE, axis=-1)
        label = "MLE, or widest margin" if share.any() and _at_limit(result, measure) else "MLE"
        if share.any():
            _separable_share(ax, sizes, share)
        style: dict[str, Any] = {"color": canvas.ORANGE, "label": label}
        canvas.spread_curve(ax, sizes, values[:, flat], status[:, flat], **style)
    if result.tuned is not None:
        tuned = (
            np.asarray(a)[order] for a in (_values(result.tuned, measure), result.tuned.status)
        )
        canvas.spread_curve(ax, sizes, *tuned, color=canvas.BLUE, label="MAP, tuned prior")
    if (proper := np.flatnonzero(np.isfinite(scales))).size:
        error = np.median(np.asarray(cells.test_error)[order][:, proper], axis=-1)
        best = np.arange(len(sizes)), proper[np.nan_to_num(error, nan=np.inf).argmin(axis=1)]
        median = np.median(values[best], axis=-1)
        ax.plot(sizes, median, "--", color=canvas.GREEN, label="MAP, best in hindsight")
        canvas.mark_repeats(ax, sizes, median, status[best])
    ticks = [t for p in range(9) for t in np.array([1, 2, 5]) * 10**p if sizes[0] <= t <= sizes[-1]]
    ticks = ticks if len(ticks) > 1 else list(sizes)
    ax.set_xticks(ticks, map(str, ticks))
    ax.set_xticks([], minor=True)
    ax.set_xlabel("training rows")


def _at_limit(result: Study, measure: str) -> bool:
    """Whether a separable repeat is measured at the widest margin."""
    return "error" in measure and result.error_name != "log-loss"


def _separable_share(ax: Axes, sizes: np.ndarray, share: np.ndarray) -> None:
    """A shaded area behind the curves, with a scale of its own on the right."""
    shade: dict[str, Any] = {"color": canvas.GREY, "alpha": 0.18, "linewidth": 0, "zorder": 0}
    ax.fill_between(
        sizes, share, transform=ax.get_xaxis_transform(), label="share with no MLE", **shade
    )
    right = ax.inset_axes((1, 0, 1e-6, 1), xticks=[], ylabel="training sets that are separable")
    right.set_yticks([0, 0.5, 1], ["0%", "50%", "100%"])
    right.yaxis.set(ticks_position="right", label_position="right")


def _values(cells: Cells, measure: str) -> np.ndarray:
    """Leaving out the separable repeats' NaN would give the median of the luckiest."""
    values = np.asarray(getattr(cells, measure))
    return np.where(
        np.isnan(values) & (np.asarray(cells.status) == Status.SEPARABLE), np.inf, values
    )


def _by_scale(ax: Axes, result: Study, measure: str) -> None:
    """The size at which the widest prior does worst, and larger ones up to the largest."""
    order, by_size = np.argsort(result.scales), np.argsort(result.sizes)
    values, status, error = (
        np.asarray(a)[by_size][:, order]
        for a in (_values(result.cells, measure), result.status, result.cells.test_error)
    )
    x = horizontal(ax, np.asarray(result.scales)[order], log=True)
    worst = np.argmax(np.median(error[:, -1], axis=-1))
    for i in np.unique(np.linspace(worst, len(by_size) - 1, 3).round().astype(int)):
        label = f"{result.sizes[by_size[i]]} rows"
        canvas.spread_curve(ax, x, values[i], status[i], label=label)
    limit = np.any(status[:, -1] == Status.SEPARABLE) and _at_limit(result, measure)
    ax.set_xlabel(f"prior scale (∞ is MLE{', or widest margin' if limit else ''})")


def study_outcomes(result: Study, *, ax: Axes | None = None) -> Axes:
    """At each training size, the share of repeats with one MLE, with many, and with none."""
    _check(result)
    if not (flat := np.flatnonzero(np.isinf(result.scales))).size:
        raise ValueError("This study has no MLE. Include inf among its scales.")
    order = np.argsort(result.sizes)
    status, x = np.asarray(result.status)[order, flat[0]], np.arange(len(order))
    ax = canvas.axes(ax)
    for outcome, (label, color, hatch) in OUTCOMES.items():
        if (share := np.mean(status == outcome, axis=-1)).any():
            below = np.mean(status < outcome, axis=-1)
            style: dict[str, Any] = {"color": color, "hatch": hatch, "edgecolor": "white"}
            ax.bar(x, share, bottom=below, label=label, **style)
    ax.set_xticks(x, np.asarray(result.sizes)[order].astype(str), fontsize="small")
    ax.set_yticks(np.linspace(0, 1, 5))
    ax.set(xlabel="training rows", ylabel=f"share of {status.shape[-1]} repeats", ylim=(0, 1.15))
    canvas.legend(ax, loc="upper center", ncols=3, frameon=False)
    return ax


def _check(result: Any) -> None:
    if not isinstance(result, Study):
        raise TypeError(f"result must come from mle_vs_map, not be a {type(result).__name__}.")
    if np.ndim(result.status) != 3:
        raise ValueError("This study is batched. Pick one lane first, with jax.tree.map.")
