"""The logarithm of the normal distribution function Φ, with derivatives that hold in the tails."""

import functools
import math

import jax.numpy as jnp
from jax import Array, lax
from numpy.polynomial import Polynomial

from jaxlin._model.families.special.partials import with_partials
from jaxlin._model.families.special.series import is_double, polynomial

ROOT_TWO_PI = math.sqrt(math.tau)


def _in_tail(s: Array) -> Array:
    """Where the continued fraction has converged, and `λ + s` would begin to cancel."""
    return s < (-5 if is_double(s) else -3)


@functools.cache
def _convergent(depth: int) -> tuple[list, list]:
    """`1 / (1 + 2w / (1 + 3w / (1 + ⋯)))` as a ratio of polynomials in `w`."""
    above, below = Polynomial([1.0]), Polynomial([1.0])
    for k in range(depth, 1, -1):
        above, below = below, below + Polynomial([0, k]) * above
    return above.coef.tolist(), below.coef.tolist()


def _tail_gap(s: Array) -> Array:
    """`λ(s) + s` in the lower tail, by Laplace's continued fraction in `1/s²`."""
    inverse = -1 / jnp.where(_in_tail(s), s, -1)
    above, below = _convergent(28 if is_double(s) else 16)
    return inverse * polynomial(above, inverse**2) / polynomial(below, inverse**2)


def _smaller_side(s: Array) -> Array:
    return lax.erfc(jnp.abs(s) / math.sqrt(2)) / 2


@with_partials(lambda s: -_mills(s) * jnp.where(_in_tail(s), _tail_gap(s), _mills(s) + s))
def _mills(s: Array) -> Array:
    """The inverse Mills ratio `λ = φ / Φ`, whose slope is `−λ (λ + s)`."""
    side = _smaller_side(s)
    below = jnp.where(_in_tail(s), 1, jnp.where(s > 0, 1 - side, side))
    return jnp.where(_in_tail(s), _tail_gap(s) - s, jnp.exp(-s * s / 2) / (ROOT_TWO_PI * below))


@with_partials(_mills)
def log_ndtr(s: Array) -> Array:
    """`log Φ(s)`. In the lower tail, where Φ underflows, it is `log φ − log λ`."""
    side, tail = _smaller_side(s), _in_tail(s)
    log = jnp.log(jnp.where(tail, ROOT_TWO_PI * (_tail_gap(s) - s), side))
    return jnp.where(s > 0, jnp.log1p(-side), jnp.where(tail, -s * s / 2 - log, log))
