"""Counts, with a log link."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import digamma

from jaxlin._model.families.declare import exp, family
from jaxlin._model.families.special import gamma_poisson
from jaxlin._model.families.special.incomplete import incomplete
from jaxlin._model.families.special.partials import with_partials
from jaxlin._model.families.special.series import poisson_drop, poisson_peak
from jaxlin._model.likelihood import Likelihood


def poisson() -> Likelihood:
    """Counts with mean `exp(score)`. For rates, pass `offset=log(exposure)`."""
    return family(
        _poisson,
        {},
        mean=exp,
        support="count",
        log_concave=True,
        cdf=_cdf,
        variance=_poisson_variance,
        saturated=poisson_peak,
    )


@with_partials(lambda score, y: y - jnp.exp(score), lambda score, y: score - digamma(y + 1))
def _poisson(score: Array, y: Array) -> Array:
    """`y · score − exp(score) − log y!`, regrouped because at a large count those terms cancel."""
    drop = poisson_drop(y, jnp.exp(score) - y, score - jnp.log(y))
    return jnp.where(y < 0, -jnp.inf, poisson_peak(y) - drop)


def _poisson_variance(score: Array, y: Array) -> Array:
    return jnp.exp(score)


def negative_binomial(size: Any = None) -> Likelihood:
    """Overdispersed counts, with mean `exp(score)` and variance `mean + mean² / size`.

    `None` estimates `size`. With no overdispersion the estimate is `inf`, which is `poisson()`.
    """
    return family(
        _negative_binomial,
        {"size": size},
        mean=exp,
        support="count",
        log_concave=True,
        limits=("size",),
        cdf=_cdf,
        variance=_negative_binomial_variance,
        saturated=_negative_binomial_saturated,
    )


def _negative_binomial(score: Array, y: Array, size: Array) -> Array:
    u = 1 / jnp.asarray(size)
    density = gamma_poisson.kernel(score, y, u) + gamma_poisson.mixing(y, u)
    return jnp.where(y < 0, -jnp.inf, density)


def _negative_binomial_variance(score: Array, y: Array, size: Array) -> Array:
    return jnp.exp(score) * (1 + jnp.exp(score) / size)


def _negative_binomial_saturated(y: Array, size: Array) -> Array:
    return poisson_peak(y) + gamma_poisson.mixing(y, 1 / jnp.asarray(size))


def _cdf(score: Array, y: Array, size: Array | float = math.inf) -> Array:
    """At most `y` events have come by a time if the wait for the next one exceeds it."""
    return jnp.where(y < 0, 0, incomplete(score, jnp.floor(jnp.abs(y)) + 1, 1 / size)[1])
