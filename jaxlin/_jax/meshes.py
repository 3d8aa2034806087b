"""Running the same stages on a mesh of devices, and inside a caller's `shard_map`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxlin._jax.pytree import with_leaves
from jaxlin._jax.tracing import building, lane_count

T = TypeVar("T")


def on_any_mesh(fn: Callable[..., T], *args: Any) -> T:
    """`fn(*args)`, with the compiler in charge of any explicit mesh that the arguments are on.

    Sums over a sharded axis are ambiguous to explicit sharding, and routine to the compiler.
    """
    sharded = {i: leaf for i, leaf in enumerate(jax.tree.leaves(args)) if is_explicit(leaf)}
    if not sharded:
        return fn(*args)

    def automatic(sharded: dict[int, Any]) -> T:
        return fn(*with_leaves(args, sharded))

    if not building() and lane_count() > 1:  # `auto_axes` fails under a plain `vmap`
        return jax.jit(lambda sharded: on_any_mesh(fn, *with_leaves(args, sharded)))(sharded)
    first = next(iter(sharded.values()))
    mesh = getattr(first, "sharding", jax.typeof(first).sharding).mesh
    everywhere = NamedSharding(mesh, PartitionSpec())
    return jax.sharding.auto_axes(automatic, out_sharding=everywhere)(sharded)


def is_explicit(leaf: Any) -> bool:
    if not isinstance(leaf, jax.Array):
        return False
    return AxisType.Explicit in jax.typeof(leaf).sharding.mesh.axis_types


def varying_like(fn: Callable[[], Any]) -> Callable[[T], T]:
    """A function that marks a tree as varying over every manual axis that `fn()` varies over.

    Inside `shard_map` that is part of a type, which a loop's state or two branches must share.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return lambda tree: tree
    axes = {axis for value in jax.make_jaxpr(fn)().out_avals for axis in _varies_over(value)}

    def cast(leaf: Any) -> Any:
        missing = tuple(axes - _varies_over(jax.typeof(leaf)))
        return jax.lax.pcast(leaf, missing, to="varying") if missing else leaf

    return lambda tree: jax.tree.map(cast, tree)


def _varies_over(value: Any) -> frozenset:
    return value.mat.varying if hasattr(value, "mat") else value.vma  # renamed after jax 0.9
