"""Matrix products that sum over many rows, in the form that each kind of device needs."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.devices import on_cpu
from jaxlin._problem.blocks import strip_count

HALVED = 140  # vectors; a product of two shorter halves may run on one thread
TILE = 12  # vectors that the CPU's product takes at a time
SEGMENT = 128  # rows that one thread's product adds in turn
WHOLE = 2**16  # entries, up to which the CPU's product gains nothing from segments


def outer_sum(a: Array, b: Array) -> Array:
    """`Σ aᵢ ⊗ bᵢ` over the rows.

    A GPU's product may add a whole block's terms in turn. Equal terms all round one way, which
    leaves three digits of float32. So it takes short segments, and a reduction adds those as a
    tree. With many columns they are longer, so that their products take no more room than the rows.
    """
    size = max(SEGMENT, math.prod(a.shape[1:]), math.prod(b.shape[1:]))
    if on_cpu() or len(a) <= 2 * size:
        return jnp.tensordot(a, b, (0, 0))
    parts = lax.dot_general(_segments(a, size), _segments(b, size), (((1,), (1,)), ((0,), (0,))))
    return lax.optimization_barrier(parts).sum(axis=0)  # or XLA would make one product of it again


def _segments(rows: Array, size: int) -> Array:
    """Each strip is padded with zeros on its own, so that no row moves between devices."""
    strips, rest = strip_count(len(rows)), rows.shape[1:]
    length = len(rows) // strips
    padding = (0, 0), (0, -length % size), *[(0, 0)] * len(rest)
    padded = jnp.pad(rows.reshape(strips, length, *rest), padding)
    return padded.reshape(strips * -(-length // size), size, *rest)


def inner_products(vectors: Array) -> Array:
    """The CPU's product is fastest along contiguous vectors. The barriers keep them that way.

    Its threads share a small result badly, so a few long vectors go in segments, each for one
    thread. XLA has no symmetric product, so many vectors go in halves, and a quarter is mirrored.
    """
    if not on_cpu():
        return outer_sum(vectors.T, vectors.T)
    if len(vectors) >= HALVED:
        return _by_halves(vectors)
    if vectors.size <= WHOLE:
        return _with_themselves(vectors)
    parts = _with_themselves(_segments(vectors.T, SEGMENT).mT)
    return lax.optimization_barrier(parts).sum(axis=0)


def _with_themselves(vectors: Array) -> Array:
    vectors = lax.optimization_barrier(vectors)
    return vectors @ vectors.mT


def _by_halves(vectors: Array) -> Array:
    middle = TILE * round(len(vectors) / 2 / TILE)
    first, second = map(lax.optimization_barrier, (vectors[:middle], vectors[middle:]))
    across = second @ first.T
    return jnp.block([[first @ first.T, across.T], [across, second @ second.T]])
