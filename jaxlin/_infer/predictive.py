"""A likelihood averaged over a Gaussian score.

A quadratic likelihood has closed forms. Others use the trapezoid rule, which unlike
Gauss–Hermite stays accurate when the score is so uncertain that the link looks like a step.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxlin._linalg.roots import zero_of
from jaxlin._model.likelihood import Likelihood

REACH = 10  # standard deviations
NODES = 401
CDF_NODES = 101  # fewer, because a quantile takes some sixty averages


def check_mean(likelihood: Likelihood) -> None:
    if likelihood.mean is None:
        raise ValueError(
            "This likelihood has no mean. Pass mean=... to likelihood(), or use score."
        )


def _average(
    fn: Callable[[Array], Array], score: Array, variance: Array, nodes: int = NODES
) -> Array:
    """`E fn(s)` for `s ~ N(score, variance)`, a node at a time to bound memory."""
    z = np.linspace(-REACH, REACH, nodes, dtype=score.dtype)
    weights, deviation = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum(), _deviation(variance)

    @jax.checkpoint
    def add(total: Array, node: tuple[Array, Array]) -> tuple[Array, None]:
        return total + node[1] * fn(score + node[0] * deviation), None

    return lax.scan(add, jnp.zeros_like(fn(score)), (z, weights))[0]


def _deviation(variance: Array) -> Array:
    """An undetermined score has no average, so infinity becomes NaN."""
    root = jnp.sqrt(jnp.where(variance == 0, 1, variance))
    return jnp.where(variance == 0, 0, jnp.where(variance == jnp.inf, jnp.nan, root))


def mean(likelihood: Likelihood, score: Array, variance: Array) -> Array:
    """`E mean(s)`. Taking the average of differences keeps a large score's digits."""
    link = likelihood.mean
    assert link is not None
    plain = likelihood.rowwise(link, score)
    nodes = 21 if likelihood.quadratic else NODES
    return plain + _average(lambda s: likelihood.rowwise(link, s) - plain, score, variance, nodes)


def loss(likelihood: Likelihood, score: Array, variance: Array, y: Array) -> Array:
    """`−log E p(y | s)`. The nodes follow the integrand, which a sharp likelihood makes narrow."""
    value, g, h = likelihood.terms(score, y)
    if likelihood.quadratic:
        return value + (jnp.log1p(h * variance) - g**2 * variance / (1 + h * variance)) / 2
    deviation = _deviation(variance)

    def log_integrand(z: Array) -> Array:
        return likelihood.rowwise(likelihood.density, score + z * deviation, y) - z**2 / 2

    def falling(z: Array, args: Any) -> Array:
        likelihood, score, deviation = args
        return z + deviation * likelihood.terms(score + z * deviation, y)[1]

    fixed = lax.stop_gradient((likelihood, score, deviation))
    peak = zero_of(falling, jnp.zeros_like(score), fixed)
    sharpness = fixed[0].terms(fixed[1] + peak * fixed[2], y)[2] * fixed[2] ** 2
    width = lax.rsqrt(1 + jnp.maximum(sharpness, 0))
    # z = peak + width · sinh(t) is dense at the peak, and still reaches the prior's tails.
    end = jnp.arcsinh((REACH + jnp.abs(peak)) / width)

    @jax.checkpoint
    def add(total: Array, share: Array) -> tuple[Array, None]:
        z, stretch = peak + width * jnp.sinh(share * end), width * jnp.cosh(share * end)
        return total + jnp.exp(log_integrand(z) - top) * stretch, None

    top = lax.stop_gradient(log_integrand(peak))
    total, _ = lax.scan(add, jnp.zeros_like(score), np.linspace(-1, 1, NODES, dtype=score.dtype))
    return -top - jnp.log(total * 2 * end / (NODES - 1) / (2 * np.pi) ** 0.5)


def quantile(likelihood: Likelihood, score: Array, variance: Array, levels: Array) -> Array:
    """Quantiles of a new observation, (len(levels), n), for `levels` of shape (k, 1)."""
    levels = levels.astype(score.dtype)
    if likelihood.cdf is None:
        noise = 1 / likelihood.terms(score, score)[2]
        return score + ndtri(levels) * jnp.sqrt(variance + noise)

    def excess(y: Array, args: Any) -> Array:
        likelihood, score, variance, levels = args
        below = _average(
            lambda s: likelihood.rowwise(likelihood.cdf, s, y), score, variance, CDF_NODES
        )
        return below - levels

    args = (likelihood, score, variance, levels)
    guess = jnp.zeros_like(levels) + (score if likelihood.support == "real" else 1 + 0 * score)
    if likelihood.support == "count":
        found, least = jnp.abs(jnp.round(zero_of(excess, *lax.stop_gradient((guess, args))))), 0.0
    else:
        found, least = zero_of(excess, guess, args), -jnp.inf
    return jnp.where(variance == jnp.inf, jnp.where(levels < 0.5, least, jnp.inf), found)
