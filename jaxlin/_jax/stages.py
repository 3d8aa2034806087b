"""Stages: the small compiled programs that all verbs are pipelines of.

A user waits for the compiler about as long for each fused kernel, however small its arrays. So a
stage compiles only when first reached, serves every verb, and on small arrays skips the optimiser.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np

from jaxlin._jax.devices import platform
from jaxlin._jax.pytree import traced
from jaxlin._jax.tracing import (
    FEW_ENTRIES,
    all_lanes,
    building,
    differentiating,
    lane_count,
    on_host,
)

Function = TypeVar("Function", bound=Callable[..., Any])

# Linux allows a process 65,530 memory maps, and a compiled program holds up to a few hundred.
PROGRAMS_KEPT = 256
TRACES_KEPT = 1024
UNOPTIMISED = 2**17  # entries of the largest array
LIGHTLY_OPTIMISED = 2**25  # entries of one lane's largest array, beyond which running takes longer


def stage(
    fn: Function,
    *,
    over_rows: bool = False,
    sized_by: Callable | None = None,
    unoptimised: float = UNOPTIMISED,
) -> Function:
    """`jax.jit(fn)`, whose arguments are all pytrees, compiled with the effort that they merit.

    Work `over_rows` is done again for every lane, even if the lanes share the rows themselves.
    `sized_by(*args)` picks the arguments that set the effort, if large ones are hardly touched.
    It skips the optimiser up to `unoptimised` entries in all lanes, unless it is `over_rows` and
    even one lane's are large.
    """
    inner = traced_once(fn)

    @functools.wraps(fn)
    def call(*args: Any) -> Any:
        if building():
            return inner(*args)
        leaves, structure = jax.tree.flatten(args)
        values = list(map(all_lanes, leaves)) if traced(leaves) else leaves
        shapes = tuple(getattr(value, "shape", ()) for value in values)
        size, work = effort(jax.tree.leaves(sized_by(*args)) if sized_by else leaves, over_rows)
        optimised: bool | None = work > unoptimised or (over_rows and size > UNOPTIMISED)
        if (values is not leaves and traced(values)) or (differentiating() and _may_close(args)):
            optimised = None  # a derivative may yet join a caller's program, where options cannot
        program = _program(fn, structure, shapes, size, _all_double(values), optimised, platform())
        if not (jax.debug_nans.value or jax.debug_infs.value):
            return program(*args)
        with jax.debug_nans(False), jax.debug_infs(False):  # they mark "flat" and "no answer"
            return program(*args)

    return cast(Function, call)


def _may_close(args: tuple) -> bool:
    """Whether a node says that it holds a user's function, whose closure may be differentiated."""

    def says_so(node: Any) -> bool:
        return getattr(node, "may_close", False)

    return any(map(says_so, jax.tree.leaves(args, says_so)))


def shared(fn: Function) -> Function:
    """A stage of arrays alone. If lanes share them all, it runs as in a plain call.

    Otherwise each `vmap` would trace it again, and compile its own copy.
    """

    def call(*args: Any) -> Any:
        if building() or traced(args):
            return fn(*args)
        with jax.core.eval_context():
            return fn(*args)

    return cast(Function, call)


def traced_once(fn: Function) -> Function:
    """`jax.jit(fn)` for use inside other programs. JAX would keep the trace of every shape."""

    @functools.wraps(fn)
    def call(*args: Any) -> Any:
        return _trace(fn, tuple(map(np.shape, jax.tree.leaves(args))))(*args)

    return cast(Function, conventional(call))


@functools.lru_cache(TRACES_KEPT)
def _trace(fn: Callable, _shapes: tuple) -> Callable:
    return jax.jit(functools.wraps(fn)(lambda *args: fn(*args)))  # JAX's caches die with this


def effort(leaves: list, over_rows: bool) -> tuple[int, int]:
    """The entries of the largest array in one lane, and the most that all lanes work on."""
    size = max([getattr(leaf, "size", 1) for leaf in leaves], default=0)
    if not traced(leaves):
        return size, size
    whole = max(getattr(all_lanes(leaf), "size", 1) for leaf in leaves)
    return size, size * lane_count() if over_rows else whole


@functools.lru_cache(PROGRAMS_KEPT)
def _program(
    fn: Callable,
    _structure: Any,
    _shapes: tuple,
    size: int,
    double: bool,
    optimised: bool | None,
    device: str,
) -> Callable:
    """A `jit` of its own for each shape, so that its code is freed when it leaves this cache."""
    options = None if optimised is None else quick_options(size, optimised, device, double)
    return jax.jit(conventional(fn), compiler_options=options)


def _all_double(values: list) -> bool:
    dtypes = {getattr(value, "dtype", None) for value in values}
    return jax.enable_x64.value and np.dtype(np.float32) not in dtypes


def quick_options(size: int, optimised: bool, device: str, double: bool = False) -> dict[str, Any]:
    """Compiler options for a program that is not inside another. `double` rules out float32."""
    if size > LIGHTLY_OPTIMISED or device not in ("cpu", "gpu"):
        return {}
    if device == "gpu":  # autotuning compiles and times many versions of each kernel
        return {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
    options: dict[str, Any] = {"xla_backend_optimization_level": int(optimised)}
    options["xla_cpu_parallel_codegen_split_count"] = 2 if optimised else 1
    if double:  # a reduction is three kernels as a tree, which only float32's long sums need
        options["xla_disable_hlo_passes"] = "tree_reduction_rewriter"
    if jaxlib.__version__.startswith("0.9."):
        options["xla_cpu_use_fusion_emitters"] = False  # later releases lack the choice
    return options


def glue(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Run `fn(xp, *args)` in NumPy if it can read them all, and otherwise as a stage in `jnp`."""
    compiled = stage(functools.wraps(fn)(lambda *args: fn(jnp, *args)))

    @functools.wraps(fn)
    def call(*args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        few = all(
            not isinstance(leaf, jax.Array) and np.size(leaf) <= FEW_ENTRIES for leaf in leaves
        )
        if not few and (building() or not all(map(on_host, leaves))):
            return compiled(*args)
        with np.errstate(all="ignore"):
            return fn(np, *jax.tree.unflatten(structure, map(np.asarray, leaves)))

    return call


def namespace(*arrays: Any) -> Any:
    """The `xp` that suits these arrays, for methods that serve both `glue` and stages."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def conventional(fn: Function) -> Function:
    """Trace `fn` under NumPy's rules of promotion, and with full-precision matrix products.

    GPUs do not use full precision unless asked. Whatever JAX may trace later, such as a rule for
    `vmap` or `jvp`, needs this wrapper of its own. It also states the current mesh: JAX takes none
    and an empty one for different settings, and would trace a function once for each.
    """

    @functools.wraps(fn)
    def wrapped(*args: Any) -> Any:
        with (
            jax.default_matmul_precision("highest"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
            jax.sharding.use_abstract_mesh(jax.sharding.get_abstract_mesh()),
        ):
            return fn(*args)

    return cast(Function, wrapped)
