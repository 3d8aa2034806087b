"""Central intervals for the mean response and for a new observation, given a Gaussian score."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._infer import joint_predictive, predictive
from jaxlin._infer.distributions import critical_value
from jaxlin._input.designs import Encoded
from jaxlin._input.padding import row_by_row
from jaxlin._jax.pytree import traced
from jaxlin._jax.stages import glue
from jaxlin._linalg.roots import zero_of
from jaxlin._linalg.tolerances import tolerances
from jaxlin._model.likelihood import Likelihood
from jaxlin._problem.curvature import square_root
from jaxlin._warnings import warn

PROBES = -1, -0.99, -0.9, -0.5, 0, 0.5, 0.9, 0.99, 1  # places in a score's interval
RESOLVED_NODES, RESOLVED_EPSILONS = 5, 100  # the least that a tail must hold


def check(likelihood: Likelihood, observation: bool, X: Any) -> None:
    if not observation:
        return predictive.check_mean(likelihood)
    single = likelihood.scores == 1 and (
        likelihood.targets == 1 or likelihood.support == "weighted"
    )
    if not (single and (likelihood.quadratic or likelihood.cdf)):
        raise ValueError(
            "An interval for a new observation needs a likelihood of one score and one target that "
            "is quadratic or has a cdf. For labels, predict gives the whole distribution."
        )
    targets = X.y if isinstance(X, Encoded) and likelihood.support == "weighted" else None
    if targets is not None and targets.ndim == 2 and (targets[:, 1] != 1).any():
        warn(
            "These intervals are for new rows of precision 1, not the precisions that the design "
            "holds. Fit with the precisions divided by the new row's, and pass design.X here."
        )


def check_resolved(likelihood: Likelihood, observation: bool, tail: Any, dtype: Any) -> None:
    """Warn of tails so thin that a numerical rule cannot find where they begin."""
    if likelihood.scores > 1:
        least = RESOLVED_NODES / joint_predictive.NODES
        reason = "With several scores they come from fixed points. Take quantiles over many draws."
    elif observation and not likelihood.quadratic:
        least = RESOLVED_EPSILONS * np.finfo(dtype).eps
        reason = f"The distribution function is too near 1 there for {dtype}."
    else:
        return
    if not traced(tail) and tail < least:
        warn(f"Intervals are unreliable where 1 − level is below {2 * least:.1g}. {reason}")


def central(
    likelihood: Likelihood, score: Array, variance: Array, tail: Any, observation: bool, noise: Any
) -> tuple[Array, Array]:
    """`noise` is `None`, or for estimated noise the total weight and the curvature's variances."""
    width = _width(tail, noise)
    if likelihood.scores > 1:
        return row_by_row(_of_several, (likelihood, tail), score, variance, heavy=True)
    if not observation:
        return row_by_row(_of_mean, (likelihood, width), score, variance)
    if likelihood.quadratic:
        return row_by_row(_of_gaussian, (likelihood, width), score, variance)
    return row_by_row(_of_observation, (likelihood, tail), score, variance, heavy=True)


@glue
def _width(xp: Any, tail: Any, noise: Any) -> Any:
    """How many standard deviations leave that share in each tail.

    Estimated noise is `RSS / n`, where Student's t goes with `RSS / (n − rank)`.
    """
    if noise is None:
        return critical_value(xp, tail)
    n, variances = noise
    freedom = n - (variances > 0).sum()
    return critical_value(xp, tail, freedom.astype(tail.dtype)) * xp.sqrt(n / freedom)


def _of_mean(shared: tuple, score: Array, variance: Array) -> tuple[Array, Array]:
    """The ends bound nothing if the mean turns between them, or has a pole, as `1 / score` may."""
    likelihood, width = shared
    half = width.astype(score.dtype) * square_root(variance)
    means = likelihood.means(score + half * jnp.array(PROBES, score.dtype)[:, None])
    lower, upper = jnp.minimum(means[0], means[-1]), jnp.maximum(means[0], means[-1])
    rounding = tolerances(score).half * (jnp.abs(lower) + jnp.abs(upper))
    turns = ((means < lower - rounding) | (means > upper + rounding)).any(axis=0)
    return jnp.where(turns, -jnp.inf, lower), jnp.where(turns, jnp.inf, upper)


def _of_gaussian(shared: tuple, score: Array, variance: Array) -> tuple[Array, Array]:
    """The best score for a target is Gaussian about the true one."""
    likelihood, width = shared
    h = _terms(likelihood, score, _target_at(likelihood, score))[2]
    half = width.astype(score.dtype) * jnp.sqrt(variance + 1 / h)
    ends = _target_at(likelihood, jnp.stack([score - half, score + half]))
    return jnp.minimum(*ends), jnp.maximum(*ends)


def _terms(likelihood: Likelihood, score: Array, y: Array) -> tuple[Array, ...]:
    """For a new row, whose precision is 1."""
    weighted = likelihood.support == "weighted"
    return likelihood.terms(score, jnp.stack([y, jnp.ones_like(y)], -1) if weighted else y)


def _target_at(likelihood: Likelihood, score: Array) -> Array:
    """The target that a quadratic likelihood fits best with this score: for a log-normal, eˢ."""
    if likelihood.mean_is_score:
        return score
    positive, finite = likelihood.support == "positive", jnp.isfinite(score)
    args = likelihood, jnp.where(finite, score, 0)
    guess = jnp.full_like(score, 0.5) if likelihood.mean is None else likelihood.means(args[1])
    guess = lax.stop_gradient(jnp.log(guess) if positive else guess)

    def slope(u: Array, likelihood: Likelihood, score: Array) -> Array:
        return _terms(likelihood, score, jnp.exp(u) if positive else u)[1]

    def rising(u: Array, given: tuple) -> Array:
        """A target that the density cannot have lies beyond the answer."""
        sign, guess, args = given
        value = sign * slope(u, *args)
        return jnp.where(jnp.isnan(value), u - guess, value)

    fixed = lax.stop_gradient(args)
    sign = jnp.sign(jax.jvp(lambda u: slope(u, *fixed), (guess,), (jnp.ones_like(guess),))[1])
    found = jnp.where(finite, zero_of(rising, guess, (sign, guess, args)), -sign * score)
    return jnp.exp(found) if positive else found


def _of_observation(shared: tuple, score: Array, variance: Array) -> tuple[Array, ...]:
    likelihood, tail = shared
    return tuple(
        predictive.quantile(likelihood, score, variance, jnp.stack([tail, 1 - tail])[:, None])
    )


def _of_several(shared: tuple, score: Array, covariance: Array) -> tuple[Array, Array]:
    return joint_predictive.mean_quantiles(shared[0], score, covariance, shared[1])
