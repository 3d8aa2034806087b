"""Where a classifier draws its line, and whether its probabilities can be believed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlin._extras import needs
from jaxlin._infer.predict import predict
from jaxlin._input.arrays import numbers
from jaxlin._input.limits import check_size
from jaxlin._input.tables import aligned
from jaxlin.plot import _canvas as canvas
from jaxlin.plot import _inputs as inputs
from jaxlin.plot._canvas import Axes
from jaxlin.plot._inputs import Result

with needs("plot"):
    from matplotlib.colors import LinearSegmentedColormap

RESOLUTION = 120
TIE_ULPS = 16  # equal rows can get predictions that differ by rounding
SHADES = LinearSegmentedColormap.from_list("classes", ["#EDB68C", "white", "#8CC0DC"])


def boundary(
    result: Result,
    X: Any,
    y: Any,
    *,
    features: Callable[[Any], Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Labelled points on two inputs, with the decision boundary, weight vector and probabilities.

    Args:
        result: A fit or a posterior. Bare `Params` give the sign rule, with no probabilities.
        X: The inputs, (n, 2).
        y: Labels, (n,).
        features: The map from the inputs to the columns that were fitted. There is then no
            weight vector to draw.
        ax: Where to draw.
    """
    fit, data = inputs.fit_of(result), inputs.points(X, y, 2, result, features)
    status = inputs.status_of(result)
    inputs.check_single(status)
    if fit is not None:
        _check_binary(fit)
    coef = np.asarray((result if fit is None else fit).coef)  # type: ignore[union-attr]
    check_size(
        (RESOLUTION**2, len(coef)), coef.dtype, purpose="The grid", remedy="Use fewer features."
    )
    u, v = np.meshgrid(*(canvas.padded(column, RESOLUTION, 0.15) for column in data.X.T))
    grid = np.column_stack([u.ravel(), v.ravel()])
    values = inputs.response(result, features(grid) if features else grid).reshape(u.shape)
    probable = fit is not None and fit.model.likelihood.mean is not None
    margin = values - 0.5 if probable else values

    ax = canvas.axes(ax)
    shown = values if probable else 0.5 + np.sign(values) / 4
    shading = ax.contourf(u, v, shown, np.linspace(0, 1, 11), cmap=SHADES)
    if probable:
        ax.figure.colorbar(shading, ax=ax, label="probability of the positive class")
    ax.plot([], [], color=canvas.INK, label=canvas.with_failures("boundary", status))
    if margin.min() < 0 < margin.max():
        (line,) = ax.contour(u, v, margin, [0], colors=canvas.INK).get_paths()
        if features is None:
            _weight_vector(ax, np.mean(line.vertices, axis=0), coef, np.ptp(grid, axis=0))
    for rows, label, color, marker in (
        (data.y > 0.5, "positive", canvas.BLUE, "o"),
        (data.y <= 0.5, "negative", canvas.ORANGE, "^"),
    ):
        ax.scatter(*data.X[rows].T, s=28, c=color, marker=marker, ec="white", lw=0.5, label=label)
    ax.set(xlabel=data.names[0], ylabel=data.names[1])
    canvas.legend(ax)
    return ax


def _weight_vector(ax: Axes, foot: np.ndarray, coef: np.ndarray, spans: np.ndarray) -> None:
    """An arrow at right angles to the boundary. In unlike units it is `coef` as the axes scale."""
    if spans.max() < 3 * spans.min():
        ax.set_aspect("equal")
        spans = np.full(2, spans.min())
    else:
        ax.set_box_aspect(1)
    direction = coef * spans
    tip = foot + 0.2 * spans * direction / np.linalg.norm(direction)
    arrow = {"arrowstyle": "-|>", "color": canvas.INK, "linewidth": 1.5, "shrinkA": 0}
    ax.annotate("", tuple(tip), tuple(foot), arrowprops=arrow)
    ax.text(tip[0], tip[1], " w", weight="bold", va="center")


def calibration(
    result: Any,
    X: Any,
    y: Any,
    *,
    bins: int = 10,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The share of positive labels against the predicted probability, with 95% Wilson intervals.

    Args:
        result: A fit or a posterior, or a mapping from labels to these.
        X: Features, best held out.
        y: Their labels.
        bins: How many groups of equal size to sort the rows into. Rows with the same prediction
            stay together, so there may be fewer.
        offset: As for `predict`.
        ax: Where to draw.
    """
    if not isinstance(bins, int | np.integer) or bins < 1:
        raise ValueError(f"bins must be a whole number of at least 1, not {bins!r}.")
    y, offset = aligned(X, y=y, offset=offset)
    labels = np.asarray(numbers("y", y), float).ravel()
    labels = np.where(labels == -1, 0, labels)
    if not np.all((labels >= 0) & (labels <= 1)):
        raise ValueError("y must hold labels: 0/1, booleans, ±1, or fractions in [0, 1].")
    curves = {}
    for name, one in inputs.labelled(result, "fit").items():
        _check_binary(inputs.fit_of(one))
        inputs.check_single(one.status)
        predicted = np.asarray(predict(one, X, offset=offset))
        if predicted.shape != labels.shape:
            raise ValueError(f"y must have shape {predicted.shape}, one a row, not {labels.shape}.")
        curves[canvas.with_failures(name, one.status)] = predicted

    ax = canvas.axes(ax)
    ax.plot([0, 1], [0, 1], color=canvas.GREY, linestyle="--", linewidth=1, label="perfect")
    for name, predicted in curves.items():
        groups = _bins(predicted, min(bins, len(labels)))
        x, share, count = np.array(
            [(predicted[g].mean(), labels[g].mean(), len(g)) for g in groups]
        ).T
        color = canvas.next_color(ax)
        ax.plot(x, share, color=color, marker="o", markersize=4, label=name)
        ax.vlines(x, *_wilson(share, count), color=color, linewidth=1, alpha=0.6)
    ax.set(xlabel="predicted probability", ylabel="share of positive labels")
    canvas.legend(ax)
    return ax


def _bins(predicted: np.ndarray, count: int) -> list[np.ndarray]:
    """Rows in order of prediction, cut evenly. A cut inside a tie moves to its nearer end."""
    order = np.argsort(predicted)
    ranked, n = predicted[order], len(order)
    rounding = TIE_ULPS * np.spacing(ranked[1:])
    ends = np.r_[0, 1 + np.flatnonzero(np.diff(ranked) > rounding), n]
    even = np.cumsum([len(part) for part in np.array_split(order, count)])
    after = np.searchsorted(ends, even)
    cuts = np.where(even - ends[after - 1] < ends[after] - even, ends[after - 1], ends[after])
    return np.split(order, np.setdiff1d(cuts, [0, n]))


def _wilson(share: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    k = 1.96**2 / count
    reach = np.sqrt(k * share * (1 - share) + k**2 / 4)
    return (share + k / 2 - reach) / (1 + k), (share + k / 2 + reach) / (1 + k)


def _check_binary(fit: Any) -> None:
    if fit is None or fit.model.likelihood.support != "binary":
        raise ValueError("This picture needs a fit to labels, as with bernoulli().")
