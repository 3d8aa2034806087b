"""The objective over two parameters, as contours."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxlin import Fit, fit
from jaxlin._fit.objective import objective
from jaxlin._input.designs import Encoded
from jaxlin._input.tables import shaped
from jaxlin._labels import Names, column_names, feature_order
from jaxlin._model.model import Model, Params, check_model, estimates_noise, in_order
from jaxlin._model.status import Status
from jaxlin.plot import _canvas as canvas
from jaxlin.plot import _inputs as inputs
from jaxlin.plot._canvas import Axes

RESOLUTION = 120
ROWS_AT_ONCE = 2**22
UNLIKE = 10  # the ratio of two columns' sizes that shows them to be in different units
SPECK = 0.01  # the share of the picture inside a contour that can hardly be seen
ROOM = 3  # windows, by which the picture grows to show how a path begins to run away


def loss_surface(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    paths: Fit | Mapping[str, Fit] | None = None,
    weights: Any = None,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Contours of the objective over two parameters, its minimum, and optimisers' paths.

    Args:
        model: With one feature and an intercept, or two and none. A Gaussian's unknown noise is
            taken as 1, and any other unknown as its estimate.
        X: Features, or a design.
        y: Targets.
        paths: A fit from `descent(..., record=True)`, or a mapping from labels to such fits.
        weights: As for `fit`.
        offset: As for `fit`.
        ax: Where to draw.
    """
    labels, n = _shape(model, X)
    if model.likelihood.unknown and estimates_noise(model):
        model = model.replace(likelihood=model.likelihood.with_scale(1.0))
    fits = {} if paths is None else inputs.labelled(paths, "path")
    tracks = {name: _track(name, one, column_names(X)) for name, one in fits.items()}
    best = fit(model, X, y, weights=weights, offset=offset)
    optimum = _place(best.params)
    runaways = {name for name, one in fits.items() if _runs_away(one)}
    sizes = _sizes(model, X, weights)
    places = [track[:1] if name in runaways else track for name, track in tracks.items()]
    if best.ok or runaways == tracks.keys():  # where a failed solver stopped is an accident
        places += [optimum, 1.5 * optimum]
    u, v = _window(np.vstack([np.zeros(2), *places]), sizes)
    early = [tracks[name][:3] for name in runaways]
    places += [np.delete(steps, _far_steps(steps, u, v, ROOM), axis=0) for steps in early]
    u, v = _window(np.vstack([np.zeros(2), *places]), sizes)
    function = objective(best.model, X, y, weights=weights, offset=offset)
    height = _over(function, model, u, v, n)
    if not np.isfinite(height).any():
        raise ValueError(
            "The objective is finite nowhere around the fit, as when a prior's scale of 0 pins a "
            "parameter. A surface needs two that are free."
        )

    ax = canvas.axes(ax)
    # Each contour encloses a set share of the picture, however steep the walls.
    levels = np.unique(np.quantile(height[np.isfinite(height)], np.linspace(0.04, 0.99, 14) ** 2))
    ax.contour(u, v, height, levels, colors=canvas.GREY, linewidths=0.6, linestyles="-")
    for name, track in tracks.items():
        style: dict[str, Any] = {"marker": ".", "markersize": 4, "linewidth": 1}
        label = canvas.with_failures(name, fits[name].status)
        if name in runaways and (far := _far_steps(track, u, v)).size:
            track = track[: far[0] + 1]  # later steps would only hatch the picture
            label = label if fits[name].status >= Status.DIVERGED else f"{name} (runs away)"
        ax.plot(*track.T, color=canvas.next_color(ax), label=label, **style)
    least = float(function(best.params))
    is_local = best.ok and np.nanmin(height) < least - inputs.rounding(least, height.dtype)
    _point(ax, best, "local minimum" if is_local else "minimum", canvas.INK, "*")
    return _frame(ax, u, v, labels)


def prior_and_likelihood(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The prior's contours beside the likelihood's. The two bold ones touch at the MAP estimate.

    The model needs a prior. An unknown hyperparameter is held at its estimate under that prior,
    for the MLE too. The arguments are as for `loss_surface`.
    """
    labels, n = _shape(model, X)
    if (prior := in_order(model, column_names(X)).prior) is None:
        raise ValueError("The model has no prior. Give one, such as gaussian_prior(1.0).")
    best = fit(model, X, y, weights=weights, offset=offset)
    flat = Model(best.model.likelihood.replace(marked=()), None, model.intercept)
    mle = fit(flat, X, y, weights=weights, offset=offset)
    centre = np.asarray(getattr(prior, "mean", 0.0))
    if not prior.covers_intercept(len(best.coef), 1, model.intercept):
        centre = _place(Params(np.resize(centre, best.coef.shape), best.params.intercept))
    peak = _place((mle if mle.ok else best).params)
    places = np.vstack([centre, peak, _place(best.params)])
    u, v = _window(places, _sizes(model, X, weights), margin=0.7)

    ax = canvas.axes(ax)
    by_data = objective(flat, X, y, weights=weights, offset=offset)
    for name, function, color, dashes in (
        ("likelihood", by_data, canvas.ORANGE, "-"),
        ("prior", lambda params: -prior.log_density(params, None), canvas.BLUE, "--"),
    ):
        height = _over(function, model, u, v, n)
        low, touching = np.nanmin(height), float(function(best.params))
        if np.isfinite(low):
            levels = _levels(height, touching)
            widths = np.where(levels == touching, 1.8, 0.6)
            ax.contour(u, v, height, levels, colors=color, linewidths=widths, linestyles=dashes)
        ax.plot([], [], color=color, linestyle=dashes, label=name)
    _point(ax, mle, "MLE", canvas.ORANGE, "o")
    _point(ax, best, "MAP", canvas.INK, "*")
    return _frame(ax, u, v, labels)


def _levels(height: np.ndarray, touching: float) -> np.ndarray:
    """Evenly spaced rings about the one at `touching`, or if that is a speck, rings that show."""
    finite = height[np.isfinite(height)]
    low, visible = finite.min(), np.quantile(finite, SPECK)
    rings = np.array([1 / 3, 2 / 3, 4 / 3, 5 / 3]) ** 2
    middle = touching if touching > visible else np.quantile(finite, 10 * SPECK)
    return np.unique([touching, *(low + (middle - low) * rings)])


def _shape(model: Model, X: Any) -> tuple[list[str], int]:
    """The labels of the two parameters, and the number of rows."""
    check_model(model, None)
    X = X.X if isinstance(X, Encoded) else X
    if model.likelihood.scores > 1:
        raise ValueError("A surface needs one score a row, and so two parameters in all.")
    if np.ndim(X) != 2 or np.shape(X)[1] + model.intercept != 2:
        raise ValueError(
            "A surface needs two parameters: X of shape (n, 1) with an intercept, or (n, 2) with "
            f"intercept=False. X has shape {np.shape(X)}, and intercept={model.intercept}."
        )
    names = inputs.feature_names(column_names(X), np.shape(X)[1])
    return [f"coefficient of {name}" for name in names] + ["intercept"] * model.intercept, len(X)


def _place(params: Params) -> np.ndarray:
    """Parameters as points on the page, (..., 2)."""
    parts = [params.coef] + ([] if params.intercept is None else [params.intercept[..., None]])
    place = np.concatenate(parts, axis=-1)
    if place.shape[-1] != 2:
        raise ValueError(f"A path must have the surface's 2 parameters, not {place.shape[-1]}.")
    return place


def _track(name: str, one: Fit, names: Names | None) -> np.ndarray:
    """A recorded path, for columns with these names."""
    params = inputs.history_of(name, one).params
    order = feature_order(one.names, names, repr(name))
    return _place(params if order is None else Params(params.coef[:, order], params.intercept))


def _runs_away(one: Any) -> bool:
    improves = one.history.objective[-1] <= one.history.objective[0]
    return bool(one.status >= Status.DIVERGED or not improves)


def _far_steps(track: np.ndarray, u: np.ndarray, v: np.ndarray, windows: int = 1) -> np.ndarray:
    """Those that are so many whole windows from the window's middle."""
    near = np.abs(track - [u.mean(), v.mean()]) / windows < [np.ptp(u), np.ptp(v)]
    return np.flatnonzero(~near.all(axis=1))


def _sizes(model: Model, X: Any, weights: Any) -> np.ndarray:
    """How far a unit of each parameter moves a typical row's score."""
    table = shaped(X, np.zeros(len(X.X if isinstance(X, Encoded) else X)), weights)
    rows = np.asarray(table.X, float)[... if weights is None else np.asarray(table.weights) > 0]
    return np.r_[np.sqrt(np.mean(rows**2, axis=0)), [1.0] * model.intercept]


def _window(places: np.ndarray, sizes: np.ndarray, margin: float = 0.25) -> tuple[np.ndarray, ...]:
    """A grid around the places. Its sides are equal, or in unlike units move a score equally."""
    places = places[np.isfinite(places).all(axis=1)]
    middle, span = (places.min(axis=0) + places.max(axis=0)) / 2, np.ptp(places, axis=0)
    sizes = sizes if sizes.max() > UNLIKE * sizes.min() > 0 else np.ones(2)
    span = ((span * sizes).max() or 1.0) / sizes
    steps = (0.5 + margin) * np.linspace(-1, 1, RESOLUTION)
    return tuple(np.meshgrid(*(middle[:, None] + span[:, None] * steps)))


def _over(function: Callable[[Params], Any], model: Model, u: Any, v: Any, n: int) -> np.ndarray:
    """A function of the parameters at each grid point, in chunks that bound memory."""
    places = np.column_stack([u.ravel(), v.ravel()])
    grid = Params(places[:, :1], places[:, 1]) if model.intercept else Params(places)
    chunk = int(np.clip(ROWS_AT_ONCE // n, 1, RESOLUTION))
    return np.asarray(jax.lax.map(function, grid, batch_size=chunk)).reshape(u.shape)


def _point(ax: Axes, result: Fit, name: str, color: str, marker: str) -> None:
    label = canvas.with_failures(name if result.ok else f"no {name}", result.status)
    marker, size = (marker, 11 if marker == "*" else 7) if result.ok else ("x", 7)
    ax.plot(*_place(result.params), marker, color=color, markersize=size, label=label, zorder=4)


def _frame(ax: Axes, u: np.ndarray, v: np.ndarray, labels: list[str]) -> Axes:
    ax.set(xlim=(u.min(), u.max()), ylim=(v.min(), v.max()), xlabel=labels[0], ylabel=labels[1])
    ax.set_box_aspect(1)
    canvas.legend(ax)
    return ax
