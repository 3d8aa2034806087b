"""What several verbs check of their arguments and results."""

from typing import Any

import numpy as np

from jaxlin._fit.solve import Request
from jaxlin._input.validity import readable
from jaxlin._jax.pytree import traced
from jaxlin._model.hyper import hyperparameter
from jaxlin._model.status import Status, is_ok
from jaxlin._problem.curvature import check_curvature_fits
from jaxlin._warnings import warn


def check_curvature(asked: Request, purpose: str, *, on_face: bool = False) -> None:
    """Raise unless the objective has a Hessian, and one that fits in memory.

    `on_face` says whether that of the non-zero coefficients will do, under a prior with a kink.
    """
    likelihood, given, prior = asked.model.likelihood, asked.input, asked.model.prior
    if likelihood.smoothed is not None:
        raise ValueError(
            f"{purpose} needs curvature, and a likelihood with a kink, such as laplace(), has "
            "none. Use cross_validate, a bootstrap over weights, or for a robust centre huber()."
        )
    if prior is not None and prior.kinked and not on_face:
        raise ValueError(
            f"{purpose} needs curvature, and a prior with a kink, such as laplace_prior(), has "
            "none at its zeros. Use gaussian_prior() for errors and intervals, or a bootstrap over "
            "weights; to choose the rate, use cross_validate or loo."
        )
    rows = given.d if prior is not None and prior.dense else given.n
    check_curvature_fits(rows, given.d, likelihood.scores, given.data.X.dtype, purpose)


def tail_of(level: Any) -> Any:
    """The share on each side of an interval. It is taken at once, before float32 rounds `level`."""
    if np.size(level) != 1:
        raise ValueError("level must be one number. For several, use a loop or jax.vmap.")
    if not traced(level) and not 0 < np.asarray(level) < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not be {level}.")
    return (1 - hyperparameter("level", level).reshape(())) / 2


def has_proportions(asked: Request) -> bool:
    """Whether the labels and weights may be R's way to write successes out of trials."""
    y, weights = asked.input.table[1:3]
    if asked.model.likelihood.support != "binary" or weights is None or not readable(y, weights):
        return False
    y, weights = np.asarray(y), np.asarray(weights)
    return bool(np.any((weights > 1) & (y > 0) & (y < 1)))


def check_noise(asked: Request, status: Any, scale: Any) -> None:
    """An estimated noise `scale` is NaN where the fit, or that of some fold, leaves no residual."""
    if not readable(status, scale) or scale is None:
        return
    if np.all(np.asarray(status) == Status.CONVERGED) and np.isnan(scale).any():
        warn(
            "The rows leave no residual degrees of freedom, so the noise and all that depends on "
            f"it are NaN. {noise_advice(asked)}"
        )


def noise_advice(asked: Request) -> str:
    if asked.input.table.weights is None:
        return "Add rows, or give a noise scale, as in gaussian(1.0)."
    return (
        "A weight counts repeats of its row, so for precisions use weighted_gaussian(). Otherwise "
        "add rows, or give a noise scale, as in gaussian(1.0)."
    )


def check_tested(status: Any, statistic: Any) -> None:
    if statistic is None or not readable(status, statistic):
        return
    if np.any(is_ok(np.asarray(status)) & np.isnan(statistic)):
        warn(
            "The test's statistic is NaN. It needs values that the data determine (a finite "
            "stderr), residuals that are not all 0, and more groups than restrictions. Estimates "
            "that are correlated to within rounding need centred columns, or 64-bit mode. For an "
            "interaction with an empty cell, use compare."
        )
