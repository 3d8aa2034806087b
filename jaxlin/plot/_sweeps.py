"""One number from a sweep, over one of its axes or two."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxlin._infer.loo import Loo
from jaxlin._labels import unmasked
from jaxlin._model.status import HasStatus
from jaxlin._study.grid import is_key
from jaxlin._study.sweep import Sweep
from jaxlin._warnings import warn
from jaxlin.plot import _canvas as canvas
from jaxlin.plot._canvas import Axes
from jaxlin.plot._horizontal import horizontal

MOST_TICKS = 9
MOST_LETTERS = 50  # that fit side by side under the axes
MOST_UNRELIABLE = 0.25  # of a `loo`'s rows, beyond which its mean is in doubt
BLOWN_UP = 1e3  # times all the values before it


def sweep_curve(
    sweep: Sweep,
    value: Any = None,
    *,
    along: str | None = None,
    log: bool | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """A value along one axis of a sweep. Over any other axes: its median and 10–90% band.

    If the swept function returns any results, or a mapping with a "status", then a point is marked
    where any of its lanes failed. The median leaves out NaN, and is not drawn if it is infinite.
    A failed lane that leaps to 1,000 times all before it, as at too high a learning rate, counts as
    infinite unless `ax` is logarithmic in y.

    Args:
        sweep: The result of `jaxlin.sweep`.
        value: A key or attribute of `sweep.values`, a function of them, or an array that
            broadcasts to the grid. `None` takes the values themselves.
        along: The axis to draw along. It may be left out if only one axis is not of keys.
        log: Whether that axis is logarithmic. `None` decides from its spacing.
        ax: Where to draw. Each call on the same axes takes a new colour.
        **style: Properties of the line, such as `label` and `color`.
    """
    (along,) = _chosen(sweep, None if along is None else [along], 1)
    values, status, name = _table(sweep, value, [along])
    ticks = _ticks(sweep.axes[along])
    ax = canvas.axes(ax)
    if ticks.dtype.kind in "iuf":
        order = np.argsort(ticks)
        x, values, status = horizontal(ax, ticks[order], log), values[order], status[order]
    else:
        x = canvas.places(ax.xaxis, ticks)
        order = np.argsort(x)
        x, values, status = x[order], values[order], status[order]
        _slant_if_crowded(ax)
    if ax.get_yscale() == "linear":
        values = _blown_up_as_infinite(values, status, axis=0)
    canvas.spread_curve(ax, x, values, status, **style)
    ax.set(xlabel=along, ylabel=name)
    canvas.legend(ax)
    return ax


def sweep_heatmap(
    sweep: Sweep,
    value: Any = None,
    *,
    along: tuple[str, str] | None = None,
    log: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """A value over two axes of a sweep, and its median over any others.

    Args:
        sweep: The result of `jaxlin.sweep`.
        value: As for `sweep_curve`, whose handling of failed lanes this shares.
        along: The horizontal and vertical axes. They may be left out if only two are not of keys.
        log: Whether the colours are logarithmic.
        ax: Where to draw.
    """
    across, up = _chosen(sweep, along, 2)
    values, status, name = _table(sweep, value, [up, across])
    if not log:
        order = np.ix_(*(_ascending(_ticks(sweep.axes[label])) for label in (up, across)))
        values = values.copy()
        for axis in (0, 1):
            values[order] = _blown_up_as_infinite(values[order], status[order], axis)
    median = np.ma.masked_invalid(canvas.quantiles(values, 0.5))
    if log and not np.any(median > 0):
        raise ValueError("No value is above 0, so none has a logarithm. Use log=False.")
    if log and (blank := np.sum(median <= 0)):
        warn(f"{blank} of {median.size} cells are not above 0, so log=True leaves them blank.")
    ax = canvas.axes(ax)
    image = ax.imshow(
        median, cmap="viridis", norm="log" if log else None, origin="lower", aspect="auto"
    )
    ax.figure.colorbar(image, ax=ax, label=name)
    rows, columns = np.indices(median.shape)
    drawn = len(ax.lines)
    canvas.mark_repeats(ax, columns, rows, status)
    for line in ax.lines[drawn:]:
        line.set_markerfacecolor("white")
    for side, label in ((ax.xaxis, across), (ax.yaxis, up)):
        ticks = _ticks(sweep.axes[label])
        shown = np.arange(len(ticks))[:: -int(np.ceil(len(ticks) / MOST_TICKS))][::-1]
        side.set_ticks(shown, _texts(ticks[shown]))
        side.set_label_text(label)
    _slant_if_crowded(ax)
    canvas.legend(ax, ncols=4, **canvas.ABOVE)
    return ax


def _ascending(ticks: np.ndarray) -> np.ndarray:
    """The order of an axis of numbers. Labels stay as they came."""
    return np.argsort(ticks) if ticks.dtype.kind in "iuf" else np.arange(len(ticks))


def _blown_up_as_infinite(values: np.ndarray, status: np.ndarray, axis: int) -> np.ndarray:
    """A run that has yet to overflow would set the scale, and flatten everything else."""
    values, failed = values.swapaxes(0, axis).copy(), canvas.failed(status).swapaxes(0, axis)
    for i in range(2, len(values)):  # with one point before it, there is no shape to flatten
        sizes = np.abs(values[:i])
        largest = sizes.max(axis=(0, -1), where=np.isfinite(sizes), initial=0)[..., None]
        values[i][failed[i] & (largest > 0) & (abs(values[i]) / BLOWN_UP > largest)] *= np.inf
    return values.swapaxes(0, axis)


def _slant_if_crowded(ax: Axes) -> None:
    labels = ax.get_xticklabels()
    if len(labels) * max(len(label.get_text()) for label in labels) > MOST_LETTERS:
        for label in labels:
            label.set(rotation=40, ha="right", rotation_mode="anchor")


def _chosen(sweep: Sweep, along: Any, count: int) -> list[str]:
    if not isinstance(sweep, Sweep):
        raise TypeError(f"sweep must come from jaxlin.sweep, not be a {type(sweep).__name__}.")
    if along is None:
        along = [name for name, axis in sweep.axes.items() if not is_key(axis)]
    if len(along) != count or len(set(along) & set(sweep.axes)) != count:
        raise ValueError(f"along must name {count} of the sweep's axes, {list(sweep.axes)}.")
    return list(along)


def _table(sweep: Sweep, value: Any, along: list[str]) -> tuple[np.ndarray, np.ndarray, str]:
    """Values and statuses with the chosen axes first and all others in one, and their name."""
    name = "value"
    if isinstance(value, str):
        name, value = value, _field(sweep.values, value)
        if value is None:
            known = f", only {list(sweep.values)}" if isinstance(sweep.values, Mapping) else ""
            raise ValueError(f"The sweep's values have no {name!r}{known}.")
    elif value is None or callable(value):
        value = sweep.values if value is None else value(sweep.values)
    shape = tuple(len(axis) for axis in sweep.axes.values())
    try:
        values = np.broadcast_to(np.asarray(unmasked(value), float), shape)
    except (TypeError, ValueError):
        found = getattr(value, "shape", type(value).__name__)
        raise ValueError(
            f"value must give one number for each point of the {shape} grid, not {found}. "
            "Name a field, or give a function of the sweep's values. For coefficients against the "
            "prior's scale, use regularization_path(sweep.values)."
        ) from None
    if 0 < (rank := np.ndim(value)) < len(shape) and np.shape(value) == shape[:rank] != (1,) * rank:
        warn(
            f"value has shape {np.shape(value)}, which is matched to the last axes of the {shape} "
            "grid. If it is for the first, keep the others, as in mean(axis=1, keepdims=True)."
        )
    parts = jax.tree.leaves(sweep.values, is_leaf=lambda part: isinstance(part, HasStatus))
    results = [part for part in parts if isinstance(part, HasStatus)]
    _check_reliable([result for result in results if isinstance(result, Loo)])
    own = _field(sweep.values, "status")
    statuses = [result.status for result in results] if own is None else [own]
    status = np.zeros(shape, int)
    for each in statuses:
        status = np.maximum(status, np.reshape(each, (*shape, -1)).max(-1))
    positions = [list(sweep.axes).index(axis) for axis in along]

    def arranged(array: Any) -> np.ndarray:
        moved = np.moveaxis(np.asarray(array), positions, range(len(along)))
        return moved.reshape(*moved.shape[: len(along)], -1)

    return arranged(values), arranged(status), name


def _check_reliable(results: list[Loo]) -> None:
    for result in results:
        doubtful = np.mean(~np.asarray(result.reliable), axis=-1) > MOST_UNRELIABLE
        if count := np.sum(doubtful & np.asarray(result.ok)):
            warn(
                f"At {count} of {doubtful.size} points, over {MOST_UNRELIABLE:.0%} of loo's rows "
                "are not reliable, so a jump or a dip there may be false. Use cross_validate."
            )


def _field(values: Any, name: str) -> Any:
    return values.get(name) if isinstance(values, Mapping) else getattr(values, name, None)


def _ticks(axis: Any) -> np.ndarray:
    """An axis's values, or its positions if they are not single numbers or strings."""
    if isinstance(axis, tuple):
        axis = ["None" if v is None else v for v in axis]
    if is_key(axis[0]) or not all(np.isscalar(v) or getattr(v, "ndim", 1) == 0 for v in axis):
        return np.arange(len(axis))
    return np.asarray(axis)


def _texts(ticks: np.ndarray) -> list[str]:
    """Numbers get three digits, or as many as put each far nearer to itself than to another."""
    if ticks.dtype.kind != "f":
        return list(map(str, ticks))
    finite = np.unique(ticks[np.isfinite(ticks)]).astype(float)
    gaps = np.diff(finite, prepend=-np.inf, append=np.inf)
    room = np.minimum(gaps[:-1], gaps[1:]) / 10

    def rounded(values: np.ndarray, digits: int) -> np.ndarray:
        return np.array([float(f"{value:.{digits}g}") for value in values])

    digits = next(k for k in range(3, 18) if np.all(abs(rounded(finite, k) - finite) <= room))
    return [f"{tick:.{max(digits, 6)}g}".replace("inf", "∞") for tick in rounded(ticks, digits)]
