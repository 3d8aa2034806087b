"""The one way that methods reach the data: products with a block of rows, summed over blocks.

The design matrix is `Z = [X − centre, 1]`, with the last column only for an intercept. It exists
one block at a time, in cache. With K scores a row, θ is a raveled matrix with K columns, and each
"value for a row" below gains a last axis of length K.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.control import cond
from jaxlin._jax.devices import on_cpu
from jaxlin._jax.pytree import Replaceable, pytree, static
from jaxlin._linalg import compensated
from jaxlin._linalg.compensated import Pair, pair
from jaxlin._problem.blocks import LAST, Blocks, block_rows, pass_rows, strip_count
from jaxlin._problem.products import inner_products, outer_sum
from jaxlin._problem.totals import Root, triangles, weighted_sum

T = TypeVar("T")

TINY = 2**16  # multiplications, up to which a matrix product is mostly a hand-over between threads


def per_row(column: Array, like: Any) -> Array:
    """A vector with an entry for each row, shaped to broadcast against `like`."""
    return column.reshape(-1, *[1] * (jnp.ndim(like) - 1))


@pytree
class Rows(Replaceable):
    """A table, or one block of it. A row of weight 0 may hold anything."""

    X: Array
    y: Array
    weights: Array
    offset: Array
    centre: Array
    intercept: bool = static()

    @property
    def score_shape(self) -> tuple[int, ...]:
        return self.offset.shape[1:]

    @property
    def live(self) -> Array:
        return self.weights > 0

    @property
    def one_repeat(self) -> Array:
        """The weight that leaving a row out removes: 1, or all of a lighter row's."""
        return jnp.minimum(self.weights, 1)

    @property
    def centred(self) -> Array:
        """It does not depend on the weights, so lanes that differ only in those share it."""
        return finite(self.X - self.centre)

    @property
    def design(self) -> Array:
        return self._with_constant(self.centred, 1)

    def masked(self, values: Any, otherwise: float = 0) -> Array:
        return jnp.where(per_row(self.live, values), values, otherwise)

    def weighted(self, values: Array) -> Array:
        """Each row's value times its weight, and 0 for a row of weight 0."""
        return self.masked(per_row(self.weights, values) * values)

    def sum(self, values: Array) -> Array:
        """The weighted sum. As a product it is one operation, where a reduction is three."""
        return jnp.tensordot(self.weights, self.masked(values), 1)

    def accurate_sum(self, values: Array) -> Array:
        """The same, for a total that is reported or compared with another."""
        return weighted_sum(self.weights, self.masked(values))

    def times(self, theta: Array) -> Array:
        """`Z θ`, for θ of shape (p,) or (p, k)."""
        d, table = len(self.centre), theta.reshape(-1, *self.score_shape, *theta.shape[1:])
        if theta.ndim == 1:  # with θ on the left, `vmap` puts its lanes first
            product = jnp.tensordot(table[:d], self.centred, (0, 1))
            product = lax.optimization_barrier(product).T if self.score_shape else product
        else:
            product = jnp.tensordot(self.centred, table[:d], 1)
        return product + table[d] if self.intercept else product

    def scores(self, theta: Array) -> Array:
        return self.times(theta) + self.offset

    def whitened(self, basis: Array) -> Array:
        """`Z basis`, with zeros where what a row of weight 0 holds overflows."""
        U = self.times(basis)
        return jnp.where(jnp.isinf(U), 0, U)

    def transpose(self, v: Array) -> Array:
        """`Zᵀ v`."""
        if v.ndim == 1 or not on_cpu():
            product = outer_sum(v, self.centred).T
        else:  # left to itself, XLA would transpose the large factor and not the small ones
            product = lax.optimization_barrier(lax.optimization_barrier(v.T) @ self.centred).T
        if self.intercept:
            product = jnp.append(product, outer_sum(jnp.ones(len(v), v.dtype), v)[None], 0)
        return product.ravel()

    def turned(self, v: Array) -> Array:
        """`(Z − Z₀)ᵀ v`, where `Z₀` is `Z` held still. It is 0, but not its derivative in `X`."""
        gaps = self._with_constant(self.centred - lax.stop_gradient(self.centred), 0)
        return outer_sum(gaps, v).ravel()

    def gram(self, h: Array, basis: Array | None = None) -> Array:
        """`Σ uᵀ h u` over the rows of `U = Z basis`. A basis that whitens `Z` keeps its digits."""
        if self.score_shape and basis is None:
            Z, p = self.design, self.design.shape[1] * h.shape[1]
            blocks = lax.map(lambda h: outer_sum(Z, Z[:, :, None] * h[:, None]), h.swapaxes(0, 1))
            return blocks.swapaxes(0, 1).reshape(p, p)
        U = self.design if basis is None else self.whitened(basis)
        if self.score_shape:
            return outer_sum(lax.collapse(h @ U, 0, 2), lax.collapse(U, 0, 2))
        return outer_sum(U * h[:, None], U)

    def square(self, h: Array) -> Array:
        """`Zᵀ diag(h) Z`, for one number `h ≥ 0` a row."""
        n, p = self.design.shape
        if n * p * p <= TINY:
            columns, (i, j), place = self.design.T, np.tril_indices(p), np.empty((p, p), int)
            place[i, j] = place[j, i] = np.arange(len(i))
            return (finite(columns[i] * columns[j]) @ h)[place]
        return inner_products((self.design * jnp.sqrt(h)[:, None]).T)

    def root(self, basis: Array) -> Root:
        """`R` with `RᵀR = basisᵀ Zᵀ diag(weights) Z basis`, for a basis of the columns of `Z`."""
        scaled = self.masked(self.design @ basis * jnp.sqrt(self.weights)[:, None])
        return Root(triangles(scaled.reshape(strip_count(len(scaled)), -1, scaled.shape[1])))

    def accurate_scores(self, theta: Pair) -> Pair:
        """`Z θ + offset`, to twice the working precision."""
        table = Pair(*(part.reshape(-1, *self.score_shape) for part in theta))
        terms = compensated.multiply(self._accurate_design(), table)
        return compensated.plus(compensated.total(terms, axis=1), self.offset)

    def accurate_transpose(self, v: Pair) -> Pair:
        """`Zᵀ diag(weights) v`, to twice the working precision."""
        v = compensated.multiply(v, pair(per_row(self.weights, v.high)))
        v = Pair(*(self.masked(part)[:, None] for part in v))
        sums = compensated.total(compensated.multiply(self._accurate_design(), v), axis=0)
        return Pair(*(part.ravel() for part in sums))

    def _accurate_design(self) -> Pair:
        X = jnp.where(self.live[:, None], self.X, self.centre)
        high, low = compensated.exact_sum(X, -self.centre)
        parts = self._with_constant(high, 1), self._with_constant(low, 0)
        return Pair(*(part[..., None] if self.score_shape else part for part in parts))

    def _with_constant(self, columns: Array, value: float) -> Array:
        padding = (0, 0, 0), (0, int(self.intercept), 0)
        return lax.pad(columns, np.array(value, columns.dtype), padding)

    def total(self, fn: Callable[..., T], *columns: Array) -> T:
        """Combine `fn(block, *columns)` over all blocks. `columns` have an entry for each row."""
        return self._pass(Blocks.total, fn, columns)

    def each(self, fn: Callable[..., T], *columns: Array) -> T:
        """Join the same, where its arrays have an entry for each row. Scalars combine."""
        return self._pass(Blocks.each, fn, columns)

    def total_of(self, chosen: Array, fn: Callable[["Rows"], Array]) -> Array:
        """The `total` of one number over the `chosen` rows, at a cost in proportion to them."""
        n, d = self.X.shape
        if n <= pass_rows(n, d):
            return fn(self.replace(weights=self.weights * chosen))
        blocks = Blocks(n, pass_rows(n, d) // 2)
        order = blocks.chosen_first(chosen)

        def of_block(i: Array) -> Array:
            wanted = blocks.fresh(i) & (blocks.cut(i, order) < LAST)

            def picked() -> Array:
                return fn(self._block(lambda array: blocks.pick(i, array, order), wanted))

            return cond(wanted.any(), picked, lambda: jnp.zeros((), self.X.dtype))

        return blocks.total(of_block)

    def sample(self, blocks: Blocks, i: Array) -> "Rows":
        """The i-th of the blocks, with rows from all over the table."""
        return self._block(functools.partial(blocks.spread, i), np.True_)

    def _pass(self, over: Callable, fn: Callable[..., T], columns: tuple) -> T:
        n, d = self.X.shape
        blocks = Blocks(n, pass_rows(n, max(d, 16 * math.prod(self.score_shape))))
        if blocks.count == 1:
            return fn(self, *columns)

        def of_block(i: Array) -> T:
            cut = functools.partial(blocks.cut, i)
            return fn(self._block(cut, blocks.fresh(i)), *jax.tree.map(cut, columns))

        return over(blocks, of_block)

    def _block(self, take: Callable[[Array], Array], counted: Any) -> "Rows":
        X, y, weights, offset = map(take, (self.X, self.y, self.weights, self.offset))
        return self.replace(X=X, y=y, weights=jnp.where(counted, weights, 0), offset=offset)

    def across(self, over: Callable, fn: Callable[..., T], *values: Array) -> T:
        """A pass `over` blocks of the centred features, where a few rows would fill the cache.

        `values` have an entry for each feature.
        """
        n, d = self.X.shape
        blocks = Blocks(d, block_rows(n))
        if blocks.count == 1:
            return fn(self.centred, *values)

        def of_block(i: Array) -> T:
            gaps = finite(blocks.cut(i, self.X, 1) - blocks.cut(i, self.centre))
            return fn(jnp.where(blocks.fresh(i), gaps, 0), *(blocks.cut(i, v) for v in values))

        return over(blocks, of_block)


def finite(values: Array) -> Array:
    return jnp.where(jnp.isfinite(values), values, 0)
