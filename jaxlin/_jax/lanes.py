"""How work behaves under `vmap`. A *lane* is one of the problems that `vmap` runs side by side.

One rule keeps sweeps fast and small. Lanes that share their rows are vectorised, so work on the
rows alone happens once. Lanes with rows of their own go one at a time, so no large array is ever
lanes × n × d, and a loop or a `lax.cond` inside does only what that lane needs.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from jaxlin._jax.derivatives import differentiated_as
from jaxlin._jax.devices import on_cpu
from jaxlin._jax.meshes import varying_like
from jaxlin._jax.pytree import select, traced, with_leaves
from jaxlin._jax.stages import Function, conventional, stage, traced_once

T = TypeVar("T")

# Entries of all lanes' rows together, up to which they are vectorised after all: what fits in a
# CPU's cache, and what it takes to fill an accelerator.
CPU_ROOM, ACCELERATOR_ROOM = 2**17, 2**27
GROUP_ROOM = 2**19  # entries of an array that a group of lanes works on


def lane_stage(fn: Function, apart: Callable[..., Any], **effort: Any) -> Function:
    """A stage whose lanes go one at a time if they differ in the part that `apart(*args)` picks.

    A few small lanes are vectorised even then. Derivatives always are. `effort` is for `stage`.
    """
    return _with_rule(fn, apart, functools.partial(_by_lane, apart=apart), **effort)


def everything(*args: Any) -> tuple:
    """The `apart` of lanes that gain nothing from being vectorised, as with a Hessian each."""
    return args


def in_turn(fn: Function, unoptimised: float) -> Function:
    """A stage whose lanes always go one at a time, so that a `lax.cond` in it spares some."""
    return _with_rule(fn, everything, _in_turn, unoptimised=unoptimised)


def _with_rule(fn: Function, apart: Callable[..., Any], rule: Callable, **effort: Any) -> Function:
    plain, inner = stage(fn, over_rows=True, **effort), traced_once(fn)

    @functools.wraps(fn)
    def mindful(*args: Any) -> Any:
        return differentiated_as(rule(inner), inner)(*args)

    compiled = stage(mindful, over_rows=True, **effort)
    return cast(Function, lambda *args: (compiled if traced(apart(*args)) else plain)(*args))


def _by_lane(fn: Callable[..., T], apart: Callable[..., Any]) -> Callable[..., T]:
    wrapped = custom_vmap(fn)

    @wrapped.def_vmap
    def rule(size: int, mapped: Any, *args: Any) -> tuple[Any, Any]:
        flags, parts = jax.tree.leaves(apart(*mapped)), jax.tree.leaves(apart(*args))
        entries = max(a.size * (1 if flag else size) for a, flag in zip(parts, flags, strict=True))
        room = CPU_ROOM if on_cpu() else ACCELERATOR_ROOM
        if any(flags) and entries > room:
            return all_mapped(one_at_a_time(wrapped, mapped, args))
        # Wrapped anew, because an outer `vmap` may yet map the rows.
        return all_mapped(_by_lane(jax.vmap(fn, axes(mapped)), apart)(*args))

    return wrapped


def _in_turn(fn: Callable[..., T]) -> Callable[..., T]:
    """An outer level loops outside this one, so that nothing is transposed."""
    wrapped = custom_vmap(fn)

    @wrapped.def_vmap
    def rule(_size: int, mapped: Any, *args: Any) -> tuple[Any, Any]:
        return all_mapped(_in_turn(lambda *args: one_at_a_time(fn, mapped, args))(*args))

    return wrapped


def only_for_lanes(fn: Function, alone: Callable[..., Any]) -> Function:
    """`fn` under a `vmap` of any argument. Otherwise `alone` serves, and `fn` is never traced."""
    wrapped = custom_vmap(_typed_by_arguments(alone))

    @wrapped.def_vmap
    def rule(_size: int, mapped: Any, *args: Any) -> tuple[Any, Any]:
        return all_mapped(conventional(jax.vmap(_typed_by_arguments(fn), axes(mapped)))(*args))

    return cast(Function, wrapped)


def _typed_by_arguments(fn: Callable[..., T]) -> Callable[..., T]:
    """Inside `shard_map`, a function and its rule for `vmap` must agree on what varies."""
    return lambda *args: varying_like(lambda: args)(fn(*args))


def all_mapped(result: Any) -> tuple[Any, Any]:
    """What a `custom_vmap` rule returns, if every part of the result differs by lane."""
    return result, jax.tree.map(lambda _: True, result)


def in_groups(fn: Function, entries: int) -> Function:
    """`fn`, whose lanes go as many at a time as fit in a CPU's cache, if each takes `entries`.

    All at once, most of the time would go on fetching fresh memory. It cannot be differentiated.
    """
    fn = conventional(fn)
    wrapped = custom_vmap(fn)

    @wrapped.def_vmap
    def rule(size: int, mapped: Any, *args: Any) -> tuple[Any, Any]:
        group, vectorised = max(GROUP_ROOM // entries, 1), jax.vmap(fn, axes(mapped))
        if size <= 4 * group or not on_cpu():
            return all_mapped(in_groups(vectorised, size * entries)(*args))
        looped = functools.partial(_by_group, vectorised, mapped, size, group)
        return all_mapped(in_groups(looped, group * entries)(*args))

    return cast(Function, wrapped)


def _by_group(vectorised: Callable[..., T], mapped: Any, size: int, group: int, *args: Any) -> T:
    """The last group may overlap the one before."""
    leaves, flags = jax.tree.leaves(args), jax.tree.leaves(mapped)

    def of_group(start: Any) -> T:
        cut = functools.partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=group)
        return vectorised(*with_leaves(args, {i: cut(a) for i, a in enumerate(leaves) if flags[i]}))

    def fill(turn: Any, whole: T) -> T:
        start = jnp.minimum(turn * group, size - group)
        put = functools.partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return typed(jax.tree.map(put, whole, of_group(start)))

    shapes, typed = jax.eval_shape(of_group, 0), varying_like(lambda: of_group(0))
    blank = jax.tree.map(lambda a: jnp.zeros((size, *a.shape[1:]), a.dtype), shapes)
    return lax.fori_loop(0, -(-size // group), fill, typed(blank))


def one_at_a_time(fn: Callable[..., T], mapped: Any, args: tuple) -> T:
    """Loop over this level's lanes only. Unlike `sequential_vmap`, it leaves outer levels free."""
    leaves = jax.tree.leaves(args)
    varying = {i: leaves[i] for i, flag in enumerate(jax.tree.leaves(mapped)) if flag}
    return lax.map(lambda lane: fn(*with_leaves(args, lane)), varying)


def axes(mapped: Any) -> tuple:
    """`vmap`'s `in_axes`, from the flags that a `custom_vmap` rule receives."""
    return tuple(jax.tree.map(lambda flag: 0 if flag else None, mapped))


def mapped_like(flag: jax.Array, state: T) -> T:
    """`state`, with a copy for each lane of `flag`. A loop that starts so is traced fewer times."""
    return select(flag, state, state)


@custom_vmap
def any_lane(flag: jax.Array) -> jax.Array:
    """Whether any lane has the flag. The answer is not mapped, so a `lax.cond` on it is real."""
    return flag


@any_lane.def_vmap
def _any_lane_rule(_size: int, _mapped: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    return any_lane(flags.any()), False


@custom_vmap
def pooled(shared: jax.Array, values: Any) -> Any:
    """`values` summed over the lanes that have one `shared` array. The sum is not mapped."""
    return values


@pooled.def_vmap
def _pooled_rule(size: int, mapped: Any, shared: jax.Array, values: Any) -> tuple[Any, Any]:
    if mapped[0]:
        return values, mapped[1]
    sums = jax.tree.map(lambda v, flag: v.sum(axis=0) if flag else size * v, values, mapped[1])
    return pooled(shared, sums), jax.tree.map(lambda _: False, values)


def pooled_mean(shared: jax.Array, counted: Any, values: Any) -> Any:
    """The same as a mean, over the lanes that are `counted`."""
    return _pooled_mean(shared, counted, varying_like(lambda: counted)(values))


_pooled_mean = custom_vmap(lambda shared, counted, values: values)


@_pooled_mean.def_vmap
def _pooled_mean_rule(_size: int, mapped: Any, *args: Any) -> tuple[Any, Any]:
    def mean(shared: jax.Array, counted: Any, values: Any) -> Any:
        own = jax.tree.map(lambda v: jnp.where(counted, v, 0), (jnp.ones((), shared.dtype), values))
        lanes, totals = pooled(shared, own)
        return jax.tree.map(lambda total: total / lanes, totals)

    if mapped[0]:
        return args[2], mapped[2]
    return jax.vmap(mean, axes(mapped), None)(*args), jax.tree.map(lambda _: False, args[2])
