"""How a verb becomes one compiled program."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.extend.core
import jaxlib
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxlin._linalg.lanes import precise

T = TypeVar("T")

UNOPTIMISED = 2**9  # entries of X
QUICKLY_COMPILED = 2**16


def outside_transformations() -> bool:
    with jax.extend.core.take_current_trace() as trace:
        return type(trace).__name__ == "EvalTrace"


def call(core: Callable[..., T], data: Any, *args: Any, whole: bool = True) -> T:
    """`core(data, *args)`, compiled once for each structure and shape of its arguments.

    With `whole=False` only the parts that compile themselves do.
    """
    mesh = _explicit_mesh(data)
    if not whole:
        function = precise(core)
    elif mesh is None:
        function = compiled(core, *quick_options(data.X.size))
    else:
        function = compiled(core)
    if mesh is None:
        return function(data, *args)
    # Sums over a sharded axis are ambiguous to explicit sharding, and routine to the compiler.
    everywhere = NamedSharding(mesh, PartitionSpec())
    return jax.sharding.auto_axes(function, out_sharding=everywhere)(data, *args)


@functools.cache
def compiled(core: Callable[..., T], *options: tuple[str, Any]) -> Callable[..., T]:
    return jax.jit(precise(core), compiler_options=dict(options) or None)


def quick_options(size: float, *, runs_once: bool = True) -> list[tuple[str, Any]]:
    """Options for one program on small data, where compiling takes far longer than running."""
    options: list[tuple[str, Any]] = []
    if not outside_transformations() or jax.default_backend() != "cpu":
        return options
    if size <= UNOPTIMISED and runs_once:
        options.append(("xla_backend_optimization_level", 0))
    if size <= QUICKLY_COMPILED and jaxlib.__version__.startswith("0.9."):
        options.append(("xla_cpu_use_fusion_emitters", False))  # later releases lack the choice
    return options


def _explicit_mesh(tree: Any) -> Any:
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, jax.Array):
            mesh = jax.typeof(leaf).sharding.mesh
            if AxisType.Explicit in mesh.axis_types:
                return getattr(getattr(leaf, "sharding", None), "mesh", mesh)
    return None
