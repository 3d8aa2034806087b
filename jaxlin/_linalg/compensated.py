"""Double-word arithmetic: a number as an unevaluated sum of two floats, with twice the digits.

Every product that matters is of two half-length numbers and so is exact. A compiler that fuses
multiplications with additions therefore cannot change the result.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

SHORT_SEGMENTS = 2**12  # terms


class Pair(NamedTuple):
    """The number `high + low`."""

    high: Array
    low: Array


def pair(a: Array) -> Pair:
    return Pair(a, jnp.zeros_like(a))


def exact_sum(a: Array, b: Array) -> Pair:
    """`a + b` and its rounding error (Knuth)."""
    high = a + b
    b_kept = high - a
    return Pair(high, (a - (high - b_kept)) + (b - b_kept))


def add(a: Pair, b: Pair) -> Pair:
    high, error = exact_sum(a.high, b.high)
    return Pair(high, error + (a.low + b.low))


def plus(a: Pair, b: Array) -> Pair:
    """`a + b`, with `high` as near to it as one float can be."""
    return exact_sum(*add(a, pair(b)))


def multiply(a: Pair, b: Pair) -> Pair:
    """`a · b`, elementwise (Dekker)."""
    (a1, a2), (b1, b2) = _halves(a.high), _halves(b.high)
    high, error = exact_sum(a1 * b1, a1 * b2 + a2 * b1)
    return Pair(high, error + a2 * b2 + (a.high * b.low + a.low * b.high))


def total(a: Pair, axis: int) -> Pair:
    """The sum along an axis."""
    zero = pair(jnp.zeros((), a.high.dtype))
    return lax.reduce(a, zero, add, (axis,))


def segment_sum(values: Array, groups: Array) -> Array:
    """Each group's sum. Terms add in turn, so a long float32 sum goes in two parts.

    The leading part of each term lies on a grid that is coarse enough for those to add exactly.
    """
    plain = functools.partial(jax.ops.segment_sum, segment_ids=groups, num_segments=len(groups))
    if values.dtype == jnp.float64 or len(groups) <= SHORT_SEGMENTS:
        return plain(values)
    fixed = lax.stop_gradient(values)
    grid = jnp.ldexp(jnp.float32(1), jnp.maximum(jnp.frexp(plain(jnp.abs(fixed)))[1] - 22, -126))
    leading = jnp.round(fixed / grid[groups]) * grid[groups]
    return plain(leading) + plain(values - leading)


def _halves(a: Array) -> tuple[Array, Array]:
    info = jnp.finfo(a.dtype)
    top = lax.reduce_precision(a, info.nexp, (info.nmant + 1) // 2 - 1)
    return top, a - top
