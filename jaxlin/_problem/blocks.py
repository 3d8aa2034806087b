"""Passes over a table in blocks that fit in cache, without moving a row between devices."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._input.padding import MOST_ENTRIES
from jaxlin._jax.devices import on_cpu
from jaxlin._jax.meshes import varying_like
from jaxlin._problem.totals import Running, combine, neutral

T = TypeVar("T")

BLOCK_ENTRIES = 2**18
BLOCK_ROWS = (512, 4096)  # the least and the most
SHORT_ROWS, SHORT_BLOCKS = 1024, 32
ACCELERATOR_ENTRIES = 2**24
FIRST: Any = 0  # of the type that a loop counts in, or each block would be traced twice
LAST = np.int32(2**30)  # added to a row's place, it sorts the row after all others


def block_rows(width: int) -> int:
    if not on_cpu():
        return max(ACCELERATOR_ENTRIES // max(width, 256), BLOCK_ROWS[0])
    return min(max(BLOCK_ENTRIES // max(width, 1), BLOCK_ROWS[0]), BLOCK_ROWS[1])


def pass_rows(n: int, width: int) -> int:
    """`block_rows` for a table of n.

    Long blocks let several cores read from memory. A table that fits in cache gains more from
    short ones, which leave room for the scores of many lanes. A small one is not worth a loop.
    """
    if not on_cpu() or n * width <= MOST_ENTRIES:
        return block_rows(width)
    return min(block_rows(width), max(n // SHORT_BLOCKS, SHORT_ROWS))


def strip_count(n: int) -> int:
    """A number of equal runs of rows, none of which straddles two devices.

    A block takes rows from every strip, so each device works on its own and `X` never moves. On
    an automatic mesh the sharding is unknown while tracing, so this goes by the device count.
    """
    return math.gcd(n, jax.device_count())


class Blocks:
    """n rows in blocks of about `most`, with `size` from every strip. The last may overlap.

    `size` is a `multiple` of the given number, which may not exceed a strip's length.
    """

    def __init__(self, n: int, most: int, multiple: int = 1) -> None:
        self.strips = strip_count(n)
        self.length = n // self.strips
        count = -(-n // max(most, self.strips))
        self.size = multiple * min(-(-self.length // (count * multiple)), self.length // multiple)
        self.count = -(-self.length // self.size)

    def _start(self, i: Array) -> Array:
        return jnp.minimum(i * self.size, self.length - self.size)

    def cut(self, i: Array, array: Array, axis: int = 0) -> Array:
        before, after = array.shape[:axis], array.shape[axis + 1 :]
        by_strip = array.reshape(*before, self.strips, self.length, *after)
        piece = lax.dynamic_slice_in_dim(
            by_strip, self._start(i), self.size, axis + 1, allow_negative_indices=False
        )
        return piece.reshape(*before, self.strips * self.size, *after)

    def chosen_first(self, chosen: Array) -> Array:
        """The places of each strip's rows within it: the chosen ones, then the rest."""
        keys = jnp.arange(self.length, dtype=jnp.int32) + ~chosen.reshape(self.strips, -1) * LAST
        return lax.sort(keys, is_stable=False).ravel()

    def pick(self, i: Array, array: Array, order: Array) -> Array:
        """`cut`, for the rows in that order."""
        places = self.cut(i, order).reshape(self.strips, -1) & (LAST - 1)
        by_strip = array.reshape(self.strips, self.length, *array.shape[1:])
        rows = jax.vmap(lambda a, at: a.at[at].get(mode="promise_in_bounds"))(by_strip, places)
        return rows.reshape(-1, *array.shape[1:])

    def spread(self, i: Array, array: Array) -> Array:
        """Instead of a run, every `count`-th row from the i-th on. Those past the end are zeros."""
        by_strip = array.reshape(self.strips, self.length, *array.shape[1:])
        places = i + self.count * jnp.arange(self.size, dtype=i.dtype)
        return jnp.take(by_strip, places, axis=1, fill_value=0).reshape(-1, *array.shape[1:])

    def fresh(self, i: Array) -> Array:
        """Which of the i-th block's rows were not in the one before."""
        if self.size * self.count == self.length:
            return jnp.ones(self.strips * self.size, bool)
        return jnp.tile(self._start(i) + jnp.arange(self.size) >= i * self.size, self.strips)

    def total(self, of_block: Callable[[Array], T]) -> T:
        """Combine `of_block(i)` over all blocks."""
        of_block, typed = jax.checkpoint(of_block), varying_like(lambda: of_block(FIRST))
        nothing = Running.of(neutral(jax.eval_shape(of_block, FIRST)))
        return self._loop(lambda i, so_far: typed(so_far.plus(of_block(i))), typed(nothing)).total

    def each(self, of_block: Callable[[Array], T]) -> T:
        """Join `of_block(i)`, whose arrays have an entry for each row. Scalars combine."""
        of_block, typed = jax.checkpoint(of_block), varying_like(lambda: of_block(FIRST))

        def fill(i: Array, so_far: T) -> T:
            def put(whole: Any, piece: Any) -> Any:
                if _is_total(piece):
                    return combine(whole, piece)
                piece = piece.reshape(self.strips, self.size, *piece.shape[1:])
                return lax.dynamic_update_slice_in_dim(whole, piece, self._start(i), 1)

            return typed(jax.tree.map(put, so_far, of_block(i), is_leaf=_is_total))

        def blank(piece: Any) -> Array:
            shape = (self.strips, self.length, *piece.shape[1:]) if piece.ndim else ()
            return jnp.zeros(shape, piece.dtype)

        blanks = jax.tree.map(blank, jax.eval_shape(of_block, FIRST))
        # Backwards, so that the rows which the last block omits are written again.
        joined = self._loop(lambda turn, so_far: fill(self.count - 1 - turn, so_far), typed(blanks))
        return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]) if a.ndim else a, joined)

    def _loop(self, body: Callable[[Array, T], T], first: T) -> T:
        return lax.fori_loop(FIRST, self.count, body, first)


def _is_total(node: Any) -> bool:
    return not any(leaf.ndim for leaf in jax.tree.leaves(node))


def positions(chosen: Array) -> Array:
    """Number the chosen rows from 0, and the rest −1, without moving a row between devices."""
    within = jnp.cumsum(chosen.reshape(strip_count(len(chosen)), -1), axis=1)
    before = jnp.cumsum(within[:, -1]) - within[:, -1]
    return jnp.where(chosen, (within + before[:, None]).ravel() - 1, -1)
