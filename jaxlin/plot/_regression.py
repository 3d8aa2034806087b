"""Data with fitted lines, curves and planes."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlin._infer.posterior import Posterior
from jaxlin._infer.predict import score
from jaxlin._input.limits import check_count
from jaxlin._model.model import Params
from jaxlin.plot import _canvas as canvas
from jaxlin.plot import _inputs as inputs
from jaxlin.plot._canvas import Axes
from jaxlin.plot._inputs import Result

RESOLUTION = 200
MOST_DISTINCT = 5  # more lanes than this are a bundle in one colour
MOST_CURVES = 100_000
FAINT = 0.005  # the share of its peak at which a density is drawn no further


def regression(
    result: Result | Mapping[str, Result],
    X: Any,
    y: Any,
    *,
    features: Callable[[Any], Any] | None = None,
    residuals: bool = False,
    noise: bool = False,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Data on one input, with fitted or candidate curves. Any offset is taken as 0.

    Args:
        result: A fit, a posterior or `Params`, or a mapping from labels to these. A batch gives a
            curve for each lane. A posterior adds bands for the mean and for a new observation.
            `Params` give their scores, or beside a fit go through its link.
        X: The input, (n, 1) or (n,).
        y: Targets, (n,), as they were fitted: for `log(y) ~ x`, the design's `y`.
        features: The map from the input, as (n, 1), to the columns that were fitted. The curves
            then end with the data, beyond which a spline or a logarithm may have no value.
        residuals: Join each point to the curve.
        noise: Draw the density of `y` around the curve, at a few inputs.
        level: The probability inside a posterior's bands.
        ax: Where to draw.
    """
    results = inputs.labelled(result, "candidate" if isinstance(result, Params) else "fit")
    for one in results.values():
        fit, lanes = inputs.fit_of(one), inputs.status_of(one).size
        check_count(lanes, MOST_CURVES, "curves", purpose="This picture", remedy="Pick some lanes.")
        inputs.check_one_score(fit)
        if residuals or noise:
            inputs.check_single(inputs.status_of(one))
        if noise and (fit is None or fit.model.likelihood.support != "real"):
            raise ValueError("noise needs a fit or a posterior whose targets are real numbers.")
    data, *_ = [inputs.points(X, y, 1, one, features) for one in results.values()]
    x = data.X[:, 0]
    grid = np.linspace(x.min(), x.max(), RESOLUTION) if features else canvas.padded(x, RESOLUTION)
    design = inputs.mapped(features, grid[:, None])

    ax = canvas.axes(ax)
    ax.scatter(x, data.y, s=16, color=canvas.INK, alpha=0.7, linewidth=0, zorder=3)
    for label, one in results.items():
        color, status = canvas.next_color(ax), inputs.status_of(one)
        curves = _response(one, design, results)
        _curves(ax, grid, curves, status, inputs.at_offset(label, one))
        if isinstance(one, Posterior) and not status.ndim and one.ok:
            _bands(ax, one, grid, design, level, color)
        if residuals:
            fitted = _response(one, inputs.mapped(features, data.X), results)
            name = inputs.at_offset("residuals", one)
            ax.vlines(x, fitted, data.y, color=color, linewidth=0.8, label=name)
        if noise:
            _noise(ax, one, grid, design, color)
    ax.set(xlabel=data.names[0], ylabel=data.target)
    canvas.legend(ax)
    return ax


def _response(one: Result, X: Any, results: Mapping[str, Result]) -> np.ndarray:
    """Bare parameters, such as a posterior's draws, take the link of the fits beside them."""
    values, fits = inputs.response(one, X), filter(None, map(inputs.fit_of, results.values()))
    links = {fit.model.likelihood.mean: fit.model.likelihood for fit in fits if not fit.status.ndim}
    if not isinstance(one, Params) or len(links) != 1 or None in links:
        return values
    return np.asarray(links.popitem()[1].means(jnp.asarray(values)))


def _curves(ax: Axes, grid: Any, curves: np.ndarray, status: np.ndarray, label: str) -> None:
    color, bundle = canvas.next_color(ax), status.size > MOST_DISTINCT
    for i, (curve, cause) in enumerate(
        zip(curves.reshape(-1, len(grid)), status.flat, strict=True)
    ):
        style: dict[str, Any] = {"linestyle": ":" if canvas.failed(cause) else "-"}
        if bundle:
            name = canvas.with_failures(label, status)
            style |= {"color": color, "linewidth": 0.8, "alpha": 0.4}
        else:
            name = canvas.with_failures(f"{label} {i + 1}" if status.ndim else label, cause)
            style |= {"color": canvas.next_color(ax)}
        ax.plot(grid, curve, label=name, **style)


def _bands(ax: Axes, result: Posterior, grid: Any, X: Any, level: float, color: str) -> None:
    likelihood = result.fit.model.likelihood
    new = "a new observation" + " of precision 1" * (likelihood.support == "weighted")
    for observation, possible, subject, alpha in (
        (True, likelihood.quadratic or likelihood.cdf, new, 0.12),
        (False, likelihood.mean, "the mean", 0.3),
    ):
        if possible:
            lower, upper = result.interval(X, level=level, observation=observation, offset=0)
            label = f"{100 * level:.4g}% for {subject}"
            ax.fill_between(grid, lower, upper, color=color, alpha=alpha, lw=0, label=label)


def _noise(ax: Axes, result: Any, grid: np.ndarray, X: Any, color: str) -> None:
    """Densities on their sides, each standing on the vertical through its input."""
    fit = inputs.fit_of(result)
    assert fit is not None
    likelihood = fit.model.likelihood
    low, high = ax.get_ylim()
    scale = float(likelihood.hyper.get(likelihood.noise or "scale", (high - low) / 10))
    scores, centres = np.asarray(score(fit.params, X, offset=0)), inputs.response(fit, X)
    for i in np.linspace(0.1 * len(grid), 0.8 * len(grid), 4, dtype=int):
        targets = centres[i] + scale * np.sinh(np.linspace(-8, 8, 1601))
        density = np.exp(likelihood.log_prob(scores[i], targets))
        if not (seen := np.flatnonzero(density > FAINT * np.nanmax(density, initial=0))).size:
            continue
        targets, density = (a[seen[0] : seen[-1] + 1] for a in (targets, np.nan_to_num(density)))
        bulge = grid[i] + 0.1 * np.ptp(grid) * density / density.max()
        ax.fill_betweenx(targets, grid[i], bulge, color=color, alpha=0.25, label="density of y")
    room = 2 * low - high, 2 * high - low
    if np.any((limits := np.clip(ax.get_ylim(), *room)) != ax.get_ylim()):
        ax.set_ylim(*limits)  # a long tail leaves the picture to the data


def plane(result: Result, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The fitted surface over two features, with the data and their residuals, in 3D.

    Args:
        result: A fit, a posterior or `Params`.
        X: Features, (n, 2).
        y: Targets, (n,).
        ax: Axes made with `projection="3d"`.
    """
    data, status = inputs.points(X, y, 2, result), inputs.status_of(result)
    inputs.check_single(status)
    inputs.check_one_score(inputs.fit_of(result))
    u, v = np.meshgrid(*(canvas.padded(column, 12) for column in data.X.T))
    surface = inputs.response(result, np.column_stack([u.ravel(), v.ravel()])).reshape(u.shape)

    space = canvas.axes(ax, "3d")
    label = canvas.with_failures(inputs.at_offset("fit", result), status)
    space.plot_wireframe(u, v, surface, color=canvas.BLUE, linewidth=0.5, label=label)
    ends = np.column_stack([data.y, inputs.response(result, data.X), np.full(len(data.y), np.nan)])
    label = inputs.at_offset("residuals", result)
    space.plot(*data.X.repeat(3, 0).T, ends.ravel(), color=canvas.ORANGE, lw=1, label=label)
    space.scatter(*data.X.T, data.y, color=canvas.INK, s=14)
    space.set(xlabel=data.names[0], ylabel=data.names[1], zlabel=data.target)
    space.locator_params(nbins=5)
    for axis in (space.xaxis, space.yaxis, space.zaxis):
        axis.labelpad = 10  # in 3D a label does not make room for the ticks
    space.set_box_aspect(None, zoom=0.88)
    canvas.legend(space)
    return space
