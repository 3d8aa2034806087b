"""Where a classifier draws its lines."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlin._extras import needs
from jaxlin._input.limits import check_size
from jaxlin._labels import check_alignment
from jaxlin._model.status import Status
from jaxlin.plot import _canvas as canvas
from jaxlin.plot import _inputs as inputs
from jaxlin.plot._canvas import Axes
from jaxlin.plot._inputs import Result

with needs("plot"):
    from matplotlib import colormaps
    from matplotlib.colors import LinearSegmentedColormap
    from matplotlib.patheffects import withStroke

RESOLUTION = 120
TAB20_ORDER = np.r_[0:20:2, 1:20:2]  # the strong colours first
MARKERS = "o^sDvP"
HALO = [withStroke(linewidth=3, foreground="white")]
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

    With K classes, each is shaded where it is the likeliest. A separable fit shows only its sides,
    since its probabilities depend on where the solver stopped.

    Args:
        result: A fit or a posterior. Bare `Params` give the sign rule, with no probabilities.
        X: The inputs, (n, 2).
        y: Labels, (n,), or with K classes also rows of probabilities. After a design, pass its
            `y`, which codes each class by its position.
        features: The map from the inputs, as a plain array in the order of `X`, to the columns
            that were fitted. There is then no weight vector to draw.
        ax: Where to draw.
    """
    fit, status = inputs.fit_of(result), inputs.status_of(result)
    if fit is None and status.ndim:
        raise ValueError(
            "Bare Params draw one line, so they need a vector of coefficients. For K classes pass "
            "the fit, and from a batch pick one lane."
        )
    many = fit is not None and fit.model.likelihood.support == "classes"
    if many and np.ndim(y) == 2 and np.shape(y)[1] > 1:
        check_alignment(X=X, y=y)
        y = np.argmax(np.asarray(y), axis=1)
    data = inputs.points(X, y, 2, result, features)
    inputs.check_single(status)
    if fit is not None and not many:
        inputs.check_binary(fit)
    positive = None if many else inputs.binary_labels(data.y) > 0.5
    coef = np.asarray((result if fit is None else fit).coef)  # type: ignore[union-attr]
    check_size(
        (RESOLUTION**2, len(coef)), coef.dtype, purpose="The grid", remedy="Use fewer features."
    )
    u, v = np.meshgrid(*(canvas.padded(column, RESOLUTION, 0.15) for column in data.X.T))
    grid = np.column_stack([u.ravel(), v.ravel()])
    values = inputs.response(result, inputs.mapped(features, grid))
    values = values.reshape(*u.shape, *values.shape[1:])
    if many and not np.isin(data.y, np.arange(values.shape[-1])).all():
        raise ValueError(f"y must hold whole numbers from 0 to {values.shape[-1] - 1}.")

    ax = canvas.axes(ax)
    ax.plot(
        [],
        [],
        color=canvas.INK,
        label=canvas.with_failures(inputs.at_offset("boundary", result), status),
    )
    if positive is None:
        groups = _regions(ax, u, v, values, data.y)
    else:
        probable = fit is not None and fit.model.likelihood.mean is not None
        if probable and status == Status.SEPARABLE:
            values, probable = values - 0.5, False
        line = _two_sides(ax, u, v, values, probable)
        if line is not None and features is None:
            _weight_vector(ax, np.mean(line.vertices, axis=0), coef, np.ptp(grid, axis=0))
        groups = [(positive, "positive", canvas.BLUE), (~positive, "negative", canvas.ORANGE)]
    for (rows, label, color), marker in zip(groups, itertools.cycle(MARKERS)):
        ax.scatter(
            *data.X[rows].T, s=28, color=color, marker=marker, ec="white", lw=0.5, label=label
        )
    ax.set(xlabel=data.names[0], ylabel=data.names[1])
    canvas.legend(ax, ncols=1 + len(groups) // 8)
    return ax


def _two_sides(ax: Axes, u: np.ndarray, v: np.ndarray, values: np.ndarray, probable: bool) -> Any:
    """Shade probabilities, or the signs of scores. Gives the boundary's path, if it is in view."""
    shown = values if probable else 0.5 + np.sign(values) / 4
    shading = ax.contourf(u, v, shown, np.linspace(0, 1, 11), cmap=SHADES)
    if probable:
        ax.figure.colorbar(shading, ax=ax, label="probability of the positive class")
    margin = values - 0.5 if probable else values
    if not margin.min() < 0 < margin.max():
        return None
    return ax.contour(u, v, margin, [0], colors=canvas.INK).get_paths()[0]


def _regions(ax: Axes, u: np.ndarray, v: np.ndarray, values: np.ndarray, y: np.ndarray) -> list:
    """Shade where `valueₖ > max of the others`. Gives each class's rows, label and colour."""
    classes, ranked, groups = values.shape[-1], np.sort(values, axis=-1), []
    palette = canvas.COLORS if classes <= len(canvas.COLORS) else colormaps["tab20"](TAB20_ORDER)
    for k, color in zip(range(classes), itertools.cycle(palette)):
        lead = values[..., k] - np.where(
            values[..., k] == ranked[..., -1], ranked[..., -2], ranked[..., -1]
        )
        if lead.max() > 0:
            ax.contourf(u, v, lead, [0, np.inf], colors=[color], alpha=0.25)
        if lead.min() < 0 < lead.max():
            ax.contour(u, v, lead, [0], colors=canvas.INK, linewidths=1)
        groups.append((y == k, f"class {k}", color))
    return groups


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
    ax.text(tip[0], tip[1], " w", weight="bold", va="center", path_effects=HALO)
