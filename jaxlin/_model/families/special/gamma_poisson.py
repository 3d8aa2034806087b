"""The negative binomial log-density, in `u = 1/size` so that it is smooth at Poisson's `u = 0`.

With `μ = exp(score)`, `r = 1/u` and Stirling's error δ, it is `kernel + mixing`:

    kernel = poisson_peak(y) − y log(y/μ) + (y + r) log((y + r) / (μ + r))
    mixing = −½ log(1 + yu) + δ(y + r) − δ(r)

This is Loader's saddle-point form. No term is much larger than the sum, whatever `y` and `r` are.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import digamma

from jaxlin._model.families.special.partials import with_partials
from jaxlin._model.families.special.series import (
    log1p_remainder,
    poisson_drop,
    poisson_peak,
    stirling_error,
)


def _shares(score: Array, u: Array) -> tuple[Array, Array, Array]:
    """`q = 1 / (1 + μu)`, `μq` and `log q`. Dividing through by a large μ avoids its overflow."""
    large = score > 0
    small = jnp.exp(jnp.where(large, -score, score))
    mean, one = jnp.where(large, 1, small), jnp.where(large, small, 1)
    total = one + mean * u + jnp.finfo(score.dtype).tiny
    return one / total, mean / total, -jnp.where(large, score, 0) - jnp.log(total)


def curvature(score: Array, y: Array, u: Array) -> Array:
    """The loss's second derivative in the score: `(1 + yu) μ q²`."""
    q, shrunk, _ = _shares(score, u)
    return (1 + y * u) * shrunk * q


@with_partials(
    curvature,
    lambda score, y, u: -_shares(score, u)[0],
    lambda score, y, u: -slope(score, y, u) * _shares(score, u)[1],
)
def slope(score: Array, y: Array, u: Array) -> Array:
    """The loss's derivative in the score: `(μ − y) q`."""
    q, shrunk, _ = _shares(score, u)
    return shrunk - y * q


def _log_ratio(score: Array, y: Array, u: Array) -> Array:
    """`log((y + r) / (μ + r))`, which is also `log(1 − u · slope)`."""
    return jnp.log1p(y * u) + _shares(score, u)[2]


def _kernel_in_u(score: Array, y: Array, u: Array) -> Array:
    z = slope(score, y, u)
    return z * z * log1p_remainder(-u * z, _log_ratio(score, y, u))


@with_partials(
    lambda score, y, u: -slope(score, y, u),
    lambda score, y, u: score + _log_ratio(score, y, u) - digamma(y + 1),
    _kernel_in_u,
)
def kernel(score: Array, y: Array, u: Array) -> Array:
    """The peak, less two Poisson deviances: one of `y`, and one of `r`."""
    z, log_ratio = slope(score, y, u), _log_ratio(score, y, u)
    of_count = poisson_drop(y, z, score + log_ratio - jnp.log(y))
    of_size = z * (u * z) * log1p_remainder(-u * z, log_ratio)
    return poisson_peak(y) - of_count - of_size


def mixing(y: Array, u: Array) -> Array:
    """The part of the log-density that is free of the score, and vanishes at `u = 0`."""
    value = stirling_error(u / (1 + y * u)) - stirling_error(u) - jnp.log1p(y * u) / 2
    # At `y = 0` the two δ cancel, unless the compiler has folded one with other roundings.
    return value - lax.stop_gradient(jnp.where(y == 0, value, 0))
