"""Double-word arithmetic: a number as an unevaluated sum of two floats, with twice the digits.

Every product that matters is of two half-length numbers and so is exact. A compiler that fuses
multiplications with additions therefore cannot change the result.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax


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


def _halves(a: Array) -> tuple[Array, Array]:
    info = jnp.finfo(a.dtype)
    top = lax.reduce_precision(a, info.nexp, (info.nmant + 1) // 2 - 1)
    return top, a - top
