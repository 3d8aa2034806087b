"""What a block of rows may give, and how the results of two blocks combine."""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._linalg import compensated
from jaxlin._linalg.compensated import Pair

T = TypeVar("T")

SHORT_SUM = 256  # terms


def weighted_sum(weights: Array, values: Array) -> Array:
    """`weights @ values`, to nearly every digit.

    A product adds its terms in turn, and equal ones all round one way. In float32 that leaves
    three digits of 200,000 losses, so a long sum is a reduction, which adds them as a tree.
    """
    if values.dtype == jnp.float64 or len(weights) <= SHORT_SUM:
        return jnp.tensordot(weights, values, 1)
    return jnp.sum(jnp.moveaxis(values, 0, -1) * weights, axis=-1)


class Largest(NamedTuple):
    """A result that blocks combine by taking the maximum."""

    value: Array


class Root(NamedTuple):
    """Triangles (strips, p, p) that stand for `Σ RᵀR`. Blocks combine them by QR."""

    factors: Array

    def matrix(self) -> Array:
        return self.factors.reshape(-1, self.factors.shape[-1])


class Moments(NamedTuple):
    """Weighted sums of 1, of some values, and of their squared distances from their mean."""

    weight: Array
    total: Array
    squares: Array

    @classmethod
    def of(cls, values: Array, weights: Array) -> "Moments":
        weight, total = weights.sum(), weighted_sum(weights, values)
        return cls(weight, total, (values - _mean(total, weight)) ** 2 @ weights)

    @property
    def mean(self) -> Array:
        return _mean(self.total, self.weight)

    def joined(self, other: "Moments") -> "Moments":
        both = jax.tree.map(jnp.add, self, other)
        between = sum(part.weight * (part.mean - both.mean) ** 2 for part in (self, other))
        return both._replace(squares=both.squares + between)


def _mean(total: Array, weight: Array) -> Array:
    return total / jnp.where(weight > 0, weight, 1)


def _is_whole(node: Any) -> bool:
    """Whether a node combines as one, and not leaf by leaf."""
    return isinstance(node, Largest | Root | Pair | Moments)


def combine(a: T, b: T) -> T:
    """Merge the results of two blocks. Plain arrays add."""

    def merge(a: Any, b: Any) -> Any:
        if isinstance(a, Largest):
            return Largest(jnp.maximum(a.value, b.value))
        if isinstance(a, Root):
            return Root(triangles(jnp.concatenate([a.factors, b.factors], axis=1)))
        if isinstance(a, Moments):
            return a.joined(b)
        return compensated.add(a, b) if isinstance(a, Pair) else a + b

    return jax.tree.map(merge, a, b, is_leaf=_is_whole)


class Running(NamedTuple):
    """A `total` of many blocks, with what rounding has `lost` from its plain float32 arrays.

    That is Kahan's sum. It also keeps XLA from adding a block's product to the total row by row,
    which would leave two digits of a million equal terms.
    """

    total: Any
    lost: list[Array | None]

    @classmethod
    def of(cls, total: Any) -> "Running":
        nodes = jax.tree.leaves(total, _is_whole)
        short = [not _is_whole(node) and node.dtype == jnp.float32 for node in nodes]
        return cls(
            total, [jnp.zeros_like(n) if s else None for n, s in zip(nodes, short, strict=True)]
        )

    def plus(self, block: Any) -> "Running":
        nodes, structure = jax.tree.flatten(self.total, _is_whole)
        sums = list(map(_added, nodes, self.lost, jax.tree.leaves(block, _is_whole)))
        total = jax.tree.unflatten(structure, [node for node, _ in sums])
        return Running(total, [lost for _, lost in sums])


def _added(so_far: Any, lost: Array | None, term: Any) -> tuple[Any, Array | None]:
    if lost is None:
        return combine(so_far, term), None
    term += lost
    total = so_far + term
    return total, jnp.where(jnp.isfinite(total), term - (total - so_far), 0)


def neutral(shapes: T) -> T:
    """What `combine` starts from."""

    def start(node: Any) -> Any:
        if isinstance(node, Largest):
            return Largest(jnp.full(node.value.shape, -jnp.inf, node.value.dtype))
        return jnp.zeros(node.shape, node.dtype)

    return jax.tree.map(start, shapes, is_leaf=lambda node: isinstance(node, Largest))


def triangles(matrices: Array) -> Array:
    """The R of each. Repeated rows shrink each pivot to ε of the last, so they need a floor.

    Without one they underflow, and LAPACK makes NaN of that where XLA flushes to zero.
    """
    floor = jnp.finfo(matrices.dtype).eps ** 2 * jnp.abs(matrices).max(axis=1, keepdims=True)
    diagonal = floor * jnp.eye(matrices.shape[2], dtype=matrices.dtype)
    return jnp.linalg.qr(jnp.concatenate([matrices, diagonal], axis=1), mode="r")
