"""How a verb becomes one compiled program."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.extend.core
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxlin._linalg.lanes import precise

T = TypeVar("T")


def outside_transformations() -> bool:
    with jax.extend.core.take_current_trace() as trace:
        return type(trace).__name__ == "EvalTrace"


def call(core: Callable[..., T], data: Any, *args: Any, whole: bool = True) -> T:
    """`core(data, *args)`, compiled once for each structure and shape of its arguments.

    With `whole=False` only the parts that compile themselves do.
    """
    function = compiled(core) if whole else precise(core)
    mesh = _explicit_mesh(data)
    if mesh is None:
        return function(data, *args)
    # Sums over a sharded axis are ambiguous to explicit sharding, and routine to the compiler.
    everywhere = NamedSharding(mesh, PartitionSpec())
    return jax.sharding.auto_axes(lambda: function(data, *args), out_sharding=everywhere)()


@functools.cache
def compiled(core: Callable[..., T]) -> Callable[..., T]:
    return jax.jit(precise(core))


def _explicit_mesh(tree: Any) -> Any:
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, jax.Array):
            mesh = jax.typeof(leaf).sharding.mesh
            if AxisType.Explicit in mesh.axis_types:
                return mesh if isinstance(leaf, jax.core.Tracer) else leaf.sharding.mesh
    return None
