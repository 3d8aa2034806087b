"""The one way that solvers reach the data: products with a block of rows, summed over blocks.

The design matrix is `Z = [X − centre, 1]`, with the last column only for an intercept, so a
parameter vector has p = d + 1 or d entries. `Z` exists one block at a time, in cache.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.pytree import pytree, static
from jaxlin._linalg import compensated
from jaxlin._linalg.compensated import Pair, pair

T = TypeVar("T")

BLOCK_ENTRIES = 2**18
TINY = 2**17  # multiplications
BLOCK_ROWS = (512, 4096)  # the least and the most


class Largest(NamedTuple):
    """A result that blocks combine by taking the maximum."""

    value: Array


class Root(NamedTuple):
    """Matrices (strips, m, p) that stand for `Σ RᵀR`. Blocks combine them by QR."""

    factors: Array

    def matrix(self) -> Array:
        return self.factors.reshape(-1, self.factors.shape[-1])


def combine(a: T, b: T) -> T:
    """Merge the results of two blocks. Plain arrays add."""

    def merge(a: Any, b: Any) -> Any:
        if isinstance(a, Largest):
            return Largest(jnp.maximum(a.value, b.value))
        if isinstance(a, Root):
            return Root(_triangle(jnp.concatenate([a.factors, b.factors], axis=1)))
        return compensated.add(a, b) if isinstance(a, Pair) else a + b

    return jax.tree.map(merge, a, b, is_leaf=lambda node: isinstance(node, Largest | Root | Pair))


def block_rows(d: int) -> int:
    return min(max(BLOCK_ENTRIES // max(d, 1), BLOCK_ROWS[0]), BLOCK_ROWS[1])


@pytree
class Rows:
    """A table, or one block of it. A row that is not in `keep` counts as zeros."""

    X: Array
    y: Array
    weights: Array
    offset: Array
    keep: Array
    centre: Array
    intercept: bool = static()

    # Products, for one block.

    @property
    def centred(self) -> Array:
        return jnp.where(self.keep[:, None], self.X - self.centre, 0)

    @property
    def design(self) -> Array:
        return self._with_constant(self.centred, 1)

    def scores(self, theta: Array) -> Array:
        """`Z θ`, without the offset, for θ of shape (p,) or (p, k)."""
        d = len(self.centre)
        # With a vector on the left, `vmap` puts its lanes first, where later steps want them.
        product = theta[:d] @ self.centred.T if theta.ndim == 1 else self.centred @ theta[:d]
        return product + theta[d] if self.intercept else product

    def whitened(self, basis: Array) -> Array:
        """`Z basis`, with zeros where the padding in a row of weight 0 overflows."""
        U = self.scores(basis)
        return jnp.where(jnp.isinf(U), 0, U)

    def weighted(self, values: Array | int) -> Array:
        """Each row's value times its weight, and 0 for a row left out, whatever it holds."""
        return jnp.where(self.keep, self.weights * values, 0)

    def sum(self, values: Array) -> Array:
        """The weighted sum. As a product it is one operation, where a reduction is three."""
        return jnp.where(self.keep, values, 0) @ self.weights

    def transpose(self, v: Array) -> Array:
        """`Zᵀ v`."""
        product = v @ self.centred
        return jnp.append(product, v.sum()) if self.intercept else product

    def gram(self, v: Array, basis: Array | None = None) -> Array:
        """`Uᵀ diag(v) U` for `U = Z basis`. A basis that whitens `Z` avoids squaring its error."""
        U = self.design if basis is None else self.whitened(basis)
        return (U * v[:, None]).T @ U

    def square(self, v: Array) -> Array:
        """`gram(v)` for `v ≥ 0`."""
        n, p = self.design.shape
        if n * p * p <= TINY:  # a matrix product this small is mostly a hand-over between threads
            columns, (i, j), place = self.design.T, np.tril_indices(p), np.empty((p, p), int)
            place[i, j] = place[j, i] = np.arange(len(i))
            return ((columns[i] * columns[j]) @ jnp.where(v >= 0, v, jnp.nan))[place]
        # The CPU's product is fastest along contiguous columns. The barrier keeps them that way.
        columns = lax.optimization_barrier((self.design * jnp.sqrt(v)[:, None]).T)
        return columns @ columns.T

    def root(self, basis: Array | None = None) -> Root:
        """`R` with `RᵀR = gram(weights, basis)`. Strips shrink to triangles before they meet."""
        U = self.design if basis is None else self.scores(basis)
        scaled = U * jnp.sqrt(self.weighted(1))[:, None]
        strips = _strips(len(scaled))
        by_strip = scaled.reshape(strips, -1, scaled.shape[1])
        tall = by_strip.shape[1] > by_strip.shape[2]
        return Root(_triangle(by_strip) if tall and (strips > 1 or basis is not None) else by_strip)

    def accurate_scores(self, theta: Pair) -> Pair:
        """`Z θ + offset`, to twice the working precision."""
        terms = compensated.multiply(self._accurate_design(), theta)
        score = compensated.add(compensated.total(terms, axis=1), pair(self.offset))
        return compensated.exact_sum(*score)

    def accurate_transpose(self, v: Pair) -> Pair:
        """`Zᵀ diag(weights) v`, to twice the working precision."""
        v = compensated.multiply(v, pair(self.weights))
        v = Pair(*(jnp.where(self.keep, part, 0)[:, None] for part in v))
        return compensated.total(compensated.multiply(self._accurate_design(), v), axis=0)

    def _accurate_design(self) -> Pair:
        X = jnp.where(self.keep[:, None], self.X, self.centre)
        high, low = compensated.exact_sum(X, -self.centre)
        return Pair(self._with_constant(high, 1), self._with_constant(low, 0))

    def _with_constant(self, columns: Array, value: float) -> Array:
        return jnp.pad(columns, ((0, 0), (0, int(self.intercept))), constant_values=value)

    # Passes, over the whole table.

    def total(self, fn: Callable[..., T], *columns: Array) -> T:
        """Combine `fn(block, *columns)` over all blocks. `columns` have one entry a row."""
        count = self._layout()[2]
        if count == 1:
            return fn(self, *columns)
        of_block = jax.checkpoint(lambda i: fn(*self._block(i, *columns)))
        nothing = jax.tree.map(_neutral, jax.eval_shape(of_block, 0), is_leaf=_is_special)
        return lax.fori_loop(0, count, lambda i, so_far: combine(so_far, of_block(i)), nothing)

    def each(self, fn: Callable[["Rows"], T]) -> T:
        """Join `fn(block)`, whose arrays have one number a row, over all blocks. Scalars add."""
        strips, size, count = self._layout()
        if count == 1:
            return fn(self)
        length, of_block = len(self.y) // strips, jax.checkpoint(lambda i: fn(*self._block(i)))

        def fill(turn: Array, so_far: T) -> T:
            i = count - 1 - turn  # backwards, so that the rows which the last block omits return

            def put(whole: Array, piece: Array) -> Array:
                if not piece.ndim:
                    return whole + piece
                start = jnp.minimum(i * size, length - size)
                return lax.dynamic_update_slice_in_dim(whole, piece.reshape(strips, size), start, 1)

            return jax.tree.map(put, so_far, of_block(i))

        shapes = jax.eval_shape(of_block, 0)
        blank = jax.tree.map(lambda a: jnp.zeros((strips, length) * a.ndim, a.dtype), shapes)
        joined = lax.fori_loop(0, count, fill, blank)
        return jax.tree.map(lambda whole: whole.ravel() if whole.ndim else whole, joined)

    def positions(self, chosen: Array) -> Array:
        """Number the chosen rows from 0, and the rest −1, without moving a row between devices."""
        within = jnp.cumsum(chosen.reshape(_strips(len(chosen)), -1), axis=1)
        before = jnp.cumsum(within[:, -1]) - within[:, -1]
        return jnp.where(chosen, (within + before[:, None]).ravel() - 1, -1)

    def _layout(self) -> tuple[int, int, int]:
        """The number of strips, the rows that a block takes from each, and the number of blocks."""
        n, d = self.X.shape
        strips = _strips(n)
        count = -(-n // max(block_rows(d), strips))
        size = -(-n // (strips * count))
        return strips, size, -(-n // (strips * size))

    def _block(self, i: Array, *columns: Array) -> tuple:
        """The i-th block. The last overlaps the one before, and leaves out the rows they share."""
        strips, size, _ = self._layout()
        length = len(self.y) // strips
        start = jnp.minimum(i * size, length - size)

        def cut(array: Array) -> Array:
            by_strip = array.reshape(strips, length, *array.shape[1:])
            piece = lax.dynamic_slice_in_dim(by_strip, start, size, axis=1)
            return piece.reshape(strips * size, *array.shape[1:])

        fresh = jnp.tile(start + jnp.arange(size) >= i * size, strips)
        X, y, weights, offset, keep = map(
            cut, (self.X, self.y, self.weights, self.offset, self.keep)
        )
        block = Rows(X, y, weights, offset, keep & fresh, self.centre, self.intercept)
        return block, *map(cut, columns)


def _strips(n: int) -> int:
    """A number of equal runs of rows, none of which straddles two devices.

    A block takes rows from every strip, so each device works on its own and `X` never moves. On
    an automatic mesh the sharding is unknown while tracing, so this goes by the device count.
    """
    return math.gcd(n, jax.device_count())


def _triangle(matrices: Array) -> Array:
    """The R of each. Repeated rows shrink each pivot to ε of the last, so they need a floor.

    Without one they underflow, and LAPACK makes NaN of that where XLA flushes to zero.
    """
    floor = jnp.finfo(matrices.dtype).eps ** 2 * jnp.abs(matrices).max(axis=1, keepdims=True)
    diagonal = floor * jnp.eye(matrices.shape[2], dtype=matrices.dtype)
    return jnp.linalg.qr(jnp.concatenate([matrices, diagonal], axis=1), mode="r")


def _is_special(node: Any) -> bool:
    return isinstance(node, Largest | Root)


def _neutral(node: Any) -> Any:
    """What `combine` starts from."""
    if isinstance(node, Largest):
        return Largest(jnp.full(node.value.shape, -jnp.inf, node.value.dtype))
    if isinstance(node, Root):
        strips, _, p = node.factors.shape
        return Root(jnp.zeros((strips, p, p), node.factors.dtype))
    return jnp.zeros(node.shape, node.dtype)
