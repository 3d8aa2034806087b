"""How work behaves under `vmap` and `jvp`.

One rule keeps sweeps fast and small. Lanes that share their rows are vectorised, so work on the
rows alone happens once. Lanes with rows of their own go one at a time, so no array is ever
lanes × n × d, and a `lax.cond` inside really skips its other branch.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap, sequential_vmap
from jax.custom_derivatives import SymbolicZero

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


def by_table(fn: Function, table: Callable[..., Any]) -> Function:
    """Vectorise `fn` across lanes, unless they differ in the part `table(*args)` picks out."""
    wrapped = custom_vmap(fn)

    @wrapped.def_vmap
    def rule(_size: int, mapped: Any, *args: Any) -> tuple[Any, Any]:
        if any(jax.tree.leaves(table(*mapped))):
            result = _one_at_a_time(wrapped, mapped, args)
        else:  # wrapped anew, because an outer `vmap` may yet map the table
            result = by_table(jax.vmap(fn, _axes(mapped)), table)(*args)
        return result, jax.tree.map(lambda _: True, result)

    return cast(Function, wrapped)


def _one_at_a_time(fn: Callable[..., T], mapped: Any, args: tuple) -> T:
    """Loop over this level's lanes only. Unlike `sequential_vmap`, it leaves outer levels free."""
    leaves, structure = jax.tree.flatten(args)
    varying = {i: leaves[i] for i, flag in enumerate(jax.tree.leaves(mapped)) if flag}
    return lax.map(lambda lane: fn(*_with(structure, leaves, lane)), varying)


def _with(structure: Any, leaves: list, changes: dict[int, Array]) -> Any:
    return structure.unflatten([changes.get(i, leaf) for i, leaf in enumerate(leaves)])


def _axes(mapped: Any) -> tuple:
    return tuple(jax.tree.map(lambda flag: 0 if flag else None, mapped))


def escalate(needed: Array, fallback: T, fn: Callable[..., T], *args: Any) -> T:
    """`fn(*args)` in the lanes where it is `needed`, and `fallback` at no cost in the rest."""

    @sequential_vmap
    def one_lane(needed: Array, fallback: T, args: tuple) -> T:
        return lax.cond(needed, lambda: fn(*args), lambda: fallback)

    return lax.cond(_any_lane(needed), lambda: one_lane(needed, fallback, args), lambda: fallback)


@custom_vmap
def _any_lane(flag: Array) -> Array:
    """Whether any lane has the flag. The answer is not mapped, so a `lax.cond` on it is real."""
    return flag


@_any_lane.def_vmap
def _any_lane_rule(_size: int, _mapped: Any, flags: Array) -> tuple[Array, bool]:
    return _any_lane(flags.any()), False


def differentiated_as(fn: Function, formula: Callable[..., Any]) -> Function:
    """`fn`, with the derivatives of a `formula` that has the same values."""
    wrapped: Any = jax.custom_jvp(fn)
    wrapped.defjvp(functools.partial(sparse_jvp, formula), symbolic_zeros=True)
    return cast(Function, wrapped)


def sparse_jvp(fn: Callable[..., Any], primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    """`jax.jvp` that never builds a symbolic zero, which for `X` would be as large as `X`."""
    leaves, structure = jax.tree.flatten(tuple(primals))
    moving = {i: t for i, t in enumerate(jax.tree.leaves(tuple(tangents))) if is_moving(t)}

    return jax.jvp(
        lambda values: fn(*_with(structure, leaves, values)),
        ({i: leaves[i] for i in moving},),
        (moving,),
    )


def is_moving(tangent: Any) -> bool:
    return not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def undefined(order: int, where: Array, value: Array) -> Array:
    """Zero, but with NaN derivatives in `value` from the given order up, if `where` holds.

    Adding it to a result says that those derivatives do not exist, or are not known.
    """
    return jnp.zeros((), value.dtype)


@undefined.defjvp
def _undefined_jvp(order: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    slope = jnp.where(primals[0], jnp.nan, 0) if order == 1 else undefined(order - 1, *primals)
    return undefined(order, *primals), slope * tangents[1].sum()


def select(condition: Array, chosen: T, otherwise: T) -> T:
    """`jnp.where` over pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def precise(fn: Function) -> Function:
    """Trace `fn` with full-precision matrix products, which GPUs do not use unless asked."""

    @functools.wraps(fn)
    def wrapped(*args: Any, **options: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return fn(*args, **options)

    return cast(Function, wrapped)
