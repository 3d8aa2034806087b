"""Central intervals for the mean response and for a new observation, given a Gaussian score."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlin._infer import joint_predictive, predictive
from jaxlin._infer.distributions import critical_value
from jaxlin._input.padding import row_by_row
from jaxlin._jax.stages import glue, stage
from jaxlin._model.likelihood import Likelihood
from jaxlin._problem.curvature import square_root


def check(likelihood: Likelihood, observation: bool) -> None:
    if not observation:
        return predictive.check_mean(likelihood)
    if likelihood.scores > 1 or not (likelihood.quadratic or likelihood.cdf):
        raise ValueError(
            "An interval for a new observation needs a likelihood of one score that is quadratic "
            "or has a cdf. For labels, predict gives the whole distribution."
        )


def central(
    likelihood: Likelihood, score: Array, variance: Array, level: Any, observation: bool, noise: Any
) -> tuple[Array, Array]:
    """`noise` is `None`, or for estimated noise the total weight and the curvature's variances."""
    tail, width = _width(level, noise)
    if likelihood.scores > 1:
        return row_by_row(_of_several, (likelihood, tail), score, variance)
    if not observation:
        return row_by_row(_of_mean, (likelihood, width), score, variance)
    if likelihood.quadratic:
        return row_by_row(_of_gaussian, (likelihood, width), score, variance)
    return row_by_row(_of_observation, (likelihood, tail), score, variance)


@glue
def _width(xp: Any, level: Any, noise: Any) -> tuple[Any, Any]:
    """The share in each tail, and how many standard deviations leave that much.

    Estimated noise is `RSS / n`, where Student's t goes with `RSS / (n − rank)`.
    """
    tail = (1 - level) / 2
    if noise is None:
        return tail, critical_value(xp, tail)
    n, variances = noise
    freedom = n - (variances > 0).sum()
    return tail, critical_value(xp, tail, freedom.astype(tail.dtype)) * xp.sqrt(n / freedom)


@stage
def _of_mean(shared: tuple, score: Array, variance: Array) -> tuple[Array, Array]:
    likelihood, width = shared
    reach = width.astype(score.dtype) * square_root(variance)
    ends = likelihood.means(score - reach), likelihood.means(score + reach)
    return jnp.minimum(*ends), jnp.maximum(*ends)


@stage
def _of_gaussian(shared: tuple, score: Array, variance: Array) -> tuple[Array, Array]:
    likelihood, width = shared
    y = jnp.stack([score, jnp.ones_like(score)], -1) if likelihood.support == "weighted" else score
    reach = width.astype(score.dtype) * jnp.sqrt(variance + 1 / likelihood.terms(score, y)[2])
    return score - reach, score + reach


@stage
def _of_observation(shared: tuple, score: Array, variance: Array) -> tuple[Array, ...]:
    likelihood, tail = shared
    return tuple(
        predictive.quantile(likelihood, score, variance, jnp.stack([tail, 1 - tail])[:, None])
    )


@stage
def _of_several(shared: tuple, score: Array, covariance: Array) -> tuple[Array, Array]:
    return joint_predictive.mean_quantiles(shared[0], score, covariance, shared[1])
