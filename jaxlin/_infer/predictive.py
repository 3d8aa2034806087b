"""A likelihood averaged over a Gaussian score.

Where there is no closed form it takes the trapezoid rule, which unlike Gauss–Hermite stays
accurate when the score is so uncertain that the link looks like a step.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._linalg.roots import least_count, zero_of
from jaxlin._model.families.declare import exp
from jaxlin._model.families.special.normal import ROOT_TWO_PI
from jaxlin._model.likelihood import Likelihood
from jaxlin._problem.curvature import square_root

REACH = 10  # standard deviations
NEGLIGIBLE = 6  # the same, beyond which a density that is NaN counts as 0
NODES = 401
CDF_NODES = 101  # fewer, because a quantile takes dozens of averages
NARROWEST_STEP = 1e-4  # standard deviations; resolving a sharper one would gain nothing
STRAIGHT = 2e-3  # of a tail's probability; a line through that misses by its square
HALVINGS = 22  # enough to place a step well within that


def check_mean(likelihood: Likelihood) -> None:
    if likelihood.mean is None:
        raise ValueError(
            "This likelihood has no mean. Pass mean=... to likelihood(), or use score."
        )


def _deviation(variance: Array) -> Array:
    """An undetermined score has no average, so infinity becomes NaN."""
    return jnp.where(variance == jnp.inf, jnp.nan, square_root(variance))


def _sum_over_nodes(term: Callable[[Array], Array], like: Array, nodes: int) -> Array:
    """`Σ term(t)` for `t` evenly spaced in [−1, 1], a node at a time to bound memory."""
    add = jax.checkpoint(lambda total, t: (total + term(t), None), prevent_cse=False)
    return lax.scan(add, jnp.zeros_like(like), np.linspace(-1, 1, nodes, dtype=like.dtype))[0]


def _stretched(t: Array, centre: Array, width: Array) -> tuple[Array, Array]:
    """`z = centre + width · sinh(t · end)` and `dz/dt`: dense at the centre, yet reaching far."""
    end = jnp.arcsinh((REACH + jnp.abs(centre)) / width)
    return centre + width * jnp.sinh(t * end), width * end * jnp.cosh(t * end)


def _width(likelihood: Likelihood, score: Array, deviation: Array, y: Array) -> Array:
    """That of `p(y | s) N(s)` near `score`, in standard deviations."""
    sharpness = likelihood.terms(score, y)[2] * deviation**2
    return lax.rsqrt(1 + jnp.where(sharpness > 0, sharpness, 0))


def mean(likelihood: Likelihood, score: Array, variance: Array) -> Array:
    """`E mean(s)`. Taking the average of differences keeps a large score's digits."""
    link, deviation = likelihood.mean, _deviation(variance)
    assert link is not None
    if likelihood.mean_is_score:
        return jnp.where(jnp.isnan(deviation), jnp.nan, score)
    if link in (exp, jnp.exp):  # under a wide posterior its weight lies beyond the nodes
        return jnp.exp(score + deviation**2 / 2)
    plain = likelihood.rowwise(link, score)

    def term(t: Array) -> Array:
        z = REACH * t
        return jnp.exp(-(z**2) / 2) * (likelihood.rowwise(link, score + z * deviation) - plain)

    return plain + _sum_over_nodes(term, plain, NODES) * (2 * REACH / (NODES - 1) / ROOT_TWO_PI)


def loss(likelihood: Likelihood, score: Array, variance: Array, y: Array) -> Array:
    """`−log E p(y | s)`. The nodes follow the integrand, which a sharp likelihood makes narrow."""
    if likelihood.quadratic:
        value, g, h = likelihood.terms(score, y)
        return value + (jnp.log1p(h * variance) - g**2 * variance / (1 + h * variance)) / 2
    deviation = _deviation(variance)

    def log_integrand(z: Array) -> Array:
        return likelihood.rowwise(likelihood.density, score + z * deviation, y) - z**2 / 2

    def falling(z: Array, args: Any) -> Array:
        likelihood, score, deviation, y = args
        value = z + deviation * likelihood.terms(score + z * deviation, y)[1]
        return jnp.where(jnp.isnan(value) & (z != 0), z, value)

    def term(t: Array) -> Array:
        z, stretch = _stretched(t, peak, width)
        value = jnp.exp(log_integrand(z) - top) * stretch
        return jnp.where(jnp.isnan(value) & (jnp.abs(z) > NEGLIGIBLE), 0, value)

    fixed = lax.stop_gradient((likelihood, score, deviation, y))
    peak = zero_of(falling, jnp.zeros_like(score), fixed)
    width = lax.stop_gradient(_width(likelihood, score + peak * deviation, deviation, y))
    top = lax.stop_gradient(log_integrand(peak))
    return -top - jnp.log(_sum_over_nodes(term, score, NODES) * (2 / (NODES - 1) / ROOT_TWO_PI))


def _step(likelihood: Likelihood, score: Array, deviation: Array, y: Array) -> tuple[Array, Array]:
    """Where `cdf(s, y)` falls from 1 to 0, and over what width: at the likeliest `s` for `y`."""
    if likelihood.support == "count":
        y = y + 1  # a count of 0 has no likeliest score

    def halve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        z, move = state
        slope = likelihood.terms(score + z * deviation, y)[1]
        return jnp.where(slope < 0, z + move, z - move), move / 2

    z, _ = lax.fori_loop(0, HALVINGS, halve, (jnp.zeros_like(y), jnp.asarray(REACH / 2, y.dtype)))
    return z, jnp.maximum(_width(likelihood, score + z * deviation, deviation, y), NARROWEST_STEP)


def _may_end(likelihood: Likelihood) -> bool:
    """Whether `cdf` may be NaN beyond the ends of a support of its own, as a beta's is above 1."""
    return likelihood.may_vanish and likelihood.support in ("real", "positive")


def _cdf(likelihood: Likelihood, score: Array, deviation: Array, y: Array) -> Array:
    """`E cdf(s, y)`. Under a wide posterior the integrand is a step, so the nodes crowd there."""
    score, cdf = jnp.broadcast_to(score, y.shape), likelihood.cdf
    assert cdf is not None
    centre, width = _step(*lax.stop_gradient((likelihood, score, deviation, y)))

    def term(t: Array) -> Array:
        z, stretch = _stretched(t, centre, width)
        weight = jnp.exp(-(z**2) / 2) * stretch
        nearby = score + jnp.clip(z, -REACH, REACH) * deviation
        share = likelihood.rowwise(cdf, nearby, y)
        if _may_end(likelihood):
            above = y > (nearby if likelihood.support == "real" else 0)
            share = jnp.where(jnp.isnan(share), above, share)
        return jnp.stack([weight * share, weight])

    below, total = _sum_over_nodes(term, jnp.stack([y, y]), CDF_NODES)
    return below / total


def quantile(likelihood: Likelihood, score: Array, variance: Array, levels: Array) -> Array:
    """Quantiles of a new observation, (len(levels), n), for `levels` of shape (k, 1)."""
    levels, support = levels.astype(score.dtype), likelihood.support

    def excess(y: Array, args: Any) -> Array:
        likelihood, score, deviation, levels = args
        return (_cdf(likelihood, score, deviation, y) - levels) / jnp.minimum(levels, 1 - levels)

    def mirrored(u: Array, args: Any) -> Array:
        up, *args = args
        return up * excess(up * u, args)

    args, guess = (likelihood, score, _deviation(variance), levels), jnp.zeros_like(levels) + score
    if support == "count":
        found = least_count(excess, guess, args)
    elif support == "positive":
        found = jnp.exp(zero_of(lambda u, args: excess(jnp.exp(u), args), guess, args, STRAIGHT))
    else:  # a lower end is rounded down, so that it takes in an atom such as a censored value
        up = jnp.where(levels < 0.5, -1, 1).astype(score.dtype)
        found = up * zero_of(mirrored, up * guess, (up, *args), STRAIGHT)
    if _may_end(likelihood) and likelihood.cdf:  # at the answer a NaN is a fault, and no end
        share = likelihood.rowwise(likelihood.cdf, guess, found)
        found = jnp.where(jnp.isnan(share + _deviation(variance)), jnp.nan, found)
    least = 0.0 if support in ("count", "positive") else -jnp.inf
    return jnp.where(variance == jnp.inf, jnp.where(levels < 0.5, least, jnp.inf), found)
