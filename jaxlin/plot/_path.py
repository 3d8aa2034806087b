"""How a prior moves the coefficients."""

import jax
import numpy as np

from jaxlin._fit.result import Fit
from jaxlin.plot import _canvas as canvas
from jaxlin.plot import _inputs as inputs
from jaxlin.plot._canvas import Axes
from jaxlin.plot._horizontal import horizontal


def regularization_path(fits: Fit, *, ax: Axes | None = None) -> Axes:
    """Each coefficient against the prior's scale. The largest few are named.

    Where a prior gives exact zeros, as the lasso's does, a mark shows where each feature enters:
    the last scale before its coefficient first leaves 0.

    Args:
        fits: Fits with one batch dimension, as `jax.vmap` over the prior's scale gives. With a
            scale for each feature, the axis shows the median of those that vary.
        ax: Where to draw.
    """
    if not isinstance(fits, Fit):
        raise TypeError(f"fits must be a batched Fit, not {type(fits).__name__}.")
    if np.ndim(fits.status) != 1 or fits.model.prior is None:
        raise ValueError(
            "fits must have a prior with a scale, and one batch dimension. Make them with "
            "jax.vmap(lambda scale: fit(Model(likelihood, gaussian_prior(scale)), X, y))(scales)."
        )
    lanes = len(fits.status)
    priors = jax.tree.map(lambda a: a if np.ndim(a) else np.full(lanes, a), fits.model.prior)
    scales = np.asarray(jax.vmap(lambda prior: prior.scale)(priors)).reshape(lanes, -1)
    varying = (scales != scales[0]).any(axis=0)
    if not varying.any():
        raise ValueError("The prior's scale is the same in every lane, so there is no path.")
    scales = np.median(scales[:, varying], axis=1)
    order = np.argsort(scales)
    coef, status = np.asarray(fits.coef)[order], np.asarray(fits.status)[order]
    names = inputs.feature_names(fits.names, coef.shape[1])
    if coef.ndim == 3:
        names = tuple(f"{name}[{k}]" for name in names for k in range(coef.shape[2]))
    coef = np.where(canvas.failed(status)[:, None], np.nan, coef.reshape(len(coef), -1))
    first = np.argmax(abs(coef) > 0, axis=0)
    enters = (first > 0) & (coef[first - 1, np.arange(len(first))] == 0)
    enters &= np.any((coef == 0) & (scales[order, None] > 0), axis=0)  # a scale of 0 pins them all

    ax = canvas.axes(ax)
    x = horizontal(ax, scales[order], log=True)
    for rank, j in enumerate(np.argsort(-np.nan_to_num(np.abs(coef)).max(axis=0))):
        if rank < len(canvas.COLORS):
            label = " " * names[j].startswith("_") + names[j]  # which a legend would leave out
            (line,) = ax.plot(x, coef[:, j], color=canvas.COLORS[rank], label=label, zorder=3)
        else:
            (line,) = ax.plot(x, coef[:, j], color=canvas.GREY, linewidth=0.7, label="others")
        if enters[j]:
            ax.plot(x[first[j] - 1], 0, "o", color=line.get_color(), mec="white", zorder=4)
    if enters.any():
        ax.plot([], [], "o", color=canvas.GREY, mec="white", label="enters")
    canvas.mark_failures(ax, x, np.nan, status)
    ax.set(xlabel="prior scale", ylabel="coefficient")
    canvas.legend(ax)
    return ax
