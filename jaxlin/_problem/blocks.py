"""Passes over a table in blocks that fit in cache, without moving a row between devices."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.meshes import varying_like
from jaxlin._linalg import compensated
from jaxlin._linalg.compensated import Pair

T = TypeVar("T")

BLOCK_ENTRIES = 2**18
BLOCK_ROWS = (512, 4096)  # the least and the most
ACCELERATOR_ENTRIES = 2**24


class Largest(NamedTuple):
    """A result that blocks combine by taking the maximum."""

    value: Array


class Root(NamedTuple):
    """Triangles (strips, p, p) that stand for `Σ RᵀR`. Blocks combine them by QR."""

    factors: Array

    def matrix(self) -> Array:
        return self.factors.reshape(-1, self.factors.shape[-1])


def combine(a: T, b: T) -> T:
    """Merge the results of two blocks. Plain arrays add."""

    def merge(a: Any, b: Any) -> Any:
        if isinstance(a, Largest):
            return Largest(jnp.maximum(a.value, b.value))
        if isinstance(a, Root):
            return Root(triangles(jnp.concatenate([a.factors, b.factors], axis=1)))
        return compensated.add(a, b) if isinstance(a, Pair) else a + b

    return jax.tree.map(merge, a, b, is_leaf=lambda node: isinstance(node, Largest | Root | Pair))


def triangles(matrices: Array) -> Array:
    """The R of each. Repeated rows shrink each pivot to ε of the last, so they need a floor.

    Without one they underflow, and LAPACK makes NaN of that where XLA flushes to zero.
    """
    floor = jnp.finfo(matrices.dtype).eps ** 2 * jnp.abs(matrices).max(axis=1, keepdims=True)
    diagonal = floor * jnp.eye(matrices.shape[2], dtype=matrices.dtype)
    return jnp.linalg.qr(jnp.concatenate([matrices, diagonal], axis=1), mode="r")


def block_rows(width: int, least: int = BLOCK_ROWS[0]) -> int:
    if jax.default_backend() != "cpu":
        return max(ACCELERATOR_ENTRIES // max(width, 256), least)
    return min(max(BLOCK_ENTRIES // max(width, 1), least), BLOCK_ROWS[1])


def strip_count(n: int) -> int:
    """A number of equal runs of rows, none of which straddles two devices.

    A block takes rows from every strip, so each device works on its own and `X` never moves. On
    an automatic mesh the sharding is unknown while tracing, so this goes by the device count.
    """
    return math.gcd(n, jax.device_count())


class Blocks:
    """n rows in blocks of about `most`, with `size` from every strip. The last may overlap."""

    def __init__(self, n: int, most: int) -> None:
        self.strips = strip_count(n)
        self.length = n // self.strips
        count = -(-n // max(most, self.strips))
        self.size = -(-self.length // count)
        self.count = -(-self.length // self.size)

    def _start(self, i: Array) -> Array:
        return jnp.minimum(i * self.size, self.length - self.size)

    def cut(self, i: Array, array: Array, axis: int = 0) -> Array:
        before, after = array.shape[:axis], array.shape[axis + 1 :]
        by_strip = array.reshape(*before, self.strips, self.length, *after)
        piece = lax.dynamic_slice_in_dim(by_strip, self._start(i), self.size, axis + 1)
        return piece.reshape(*before, self.strips * self.size, *after)

    def fresh(self, i: Array) -> Array:
        """Which of the i-th block's rows were not in the one before."""
        if self.size * self.count == self.length:
            return jnp.ones(self.strips * self.size, bool)
        return jnp.tile(self._start(i) + jnp.arange(self.size) >= i * self.size, self.strips)

    def total(self, of_block: Callable[[Array], T]) -> T:
        """Combine `of_block(i)` over all blocks."""
        of_block, typed = jax.checkpoint(of_block), varying_like(lambda: of_block(jnp.int32(0)))
        shapes = jax.eval_shape(of_block, jnp.int32(0))
        nothing = jax.tree.map(_neutral, shapes, is_leaf=lambda node: isinstance(node, Largest))
        return self._loop(lambda i, so_far: typed(combine(so_far, of_block(i))), typed(nothing))

    def each(self, of_block: Callable[[Array], T]) -> T:
        """Join `of_block(i)`, whose arrays have an entry for each row. Scalars add."""
        of_block, typed = jax.checkpoint(of_block), varying_like(lambda: of_block(jnp.int32(0)))

        def fill(i: Array, so_far: T) -> T:
            def put(whole: Array, piece: Array) -> Array:
                if not piece.ndim:
                    return whole + piece
                piece = piece.reshape(self.strips, self.size, *piece.shape[1:])
                return lax.dynamic_update_slice_in_dim(whole, piece, self._start(i), 1)

            return typed(jax.tree.map(put, so_far, of_block(i)))

        def blank(piece: Any) -> Array:
            shape = (self.strips, self.length, *piece.shape[1:]) if piece.ndim else ()
            return jnp.zeros(shape, piece.dtype)

        blanks = jax.tree.map(blank, jax.eval_shape(of_block, jnp.int32(0)))
        # Backwards, so that the rows which the last block omits are written again.
        joined = self._loop(lambda turn, so_far: fill(self.count - 1 - turn, so_far), typed(blanks))
        return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]) if a.ndim else a, joined)

    def _loop(self, body: Callable[[Array, T], T], first: T) -> T:
        return lax.fori_loop(np.int32(0), np.int32(self.count), body, first)


def _neutral(node: Any) -> Any:
    """What `combine` starts from."""
    if isinstance(node, Largest):
        return Largest(jnp.full(node.value.shape, -jnp.inf, node.value.dtype))
    return jnp.zeros(node.shape, node.dtype)


def positions(chosen: Array) -> Array:
    """Number the chosen rows from 0, and the rest −1, without moving a row between devices."""
    within = jnp.cumsum(chosen.reshape(strip_count(len(chosen)), -1), axis=1)
    before = jnp.cumsum(within[:, -1]) - within[:, -1]
    return jnp.where(chosen, (within + before[:, None]).ravel() - 1, -1)
