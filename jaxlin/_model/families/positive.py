"""Positive responses, with a log link."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlin._model.families.declare import exp, family
from jaxlin._model.families.special.incomplete import incomplete
from jaxlin._model.families.special.partials import with_partials
from jaxlin._model.families.special.series import poisson_drop, stirling_error
from jaxlin._model.likelihood import Likelihood


def gamma(shape: Any = None) -> Likelihood:
    """Responses above 0, with mean `exp(score)` and variance `mean² / shape`.

    `None` estimates `shape`, on which the coefficients do not depend unless there is a prior.
    """
    return family(
        _gamma,
        {"shape": shape},
        mean=exp,
        support="positive",
        log_concave=True,
        cdf=_cdf,
        variance=_variance,
        saturated=_saturated,
        dispersion="shape",
    )


def _gamma(score: Array, y: Array, shape: Array) -> Array:
    return _saturated(y, shape) - shape * _half_deviance(jnp.log(y) - score)


@with_partials(jnp.exp)
def _expm1(t: Array) -> Array:
    """JAX takes this slope as `expm1(t) + 1`, which is 0 in the lower tail."""
    return jnp.expm1(t)


@with_partials(_expm1)
def _half_deviance(t: Array) -> Array:
    """`exp(t) − 1 − t`, for `t = log(y / mean)`."""
    return poisson_drop(jnp.ones_like(t), jnp.expm1(t), t)


def _saturated(y: Array, shape: Array) -> Array:
    """`k log k − k − log Γ(k) − log y` for shape `k`, with what cancels taken out by Stirling."""
    return jnp.log(shape / math.tau) / 2 - stirling_error(1 / jnp.asarray(shape)) - jnp.log(y)


def _variance(score: Array, y: Array, shape: Array) -> Array:
    return jnp.exp(2 * score) / shape


def _cdf(score: Array, y: Array, shape: Array) -> Array:
    log_ratio = jnp.log(jnp.where(y <= 0, 1, y)) - score
    return jnp.where(y <= 0, 0, incomplete(log_ratio + jnp.log(shape), shape, 0)[0])
