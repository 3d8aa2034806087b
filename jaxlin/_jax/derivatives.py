"""Saying how a function is to be differentiated, and where it cannot be."""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxlin._jax.pytree import traced, with_leaves
from jaxlin._jax.stages import Function, conventional
from jaxlin._jax.tracing import building, innermost


def differentiated_as(fn: Function, formula: Callable[..., Any]) -> Function:
    """`fn`, with the derivatives of a `formula` that has the same values."""

    def rule(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
        return sparse_jvp(formula, primals, moving(tangents))

    return with_jvp(fn, rule)


def with_jvp(fn: Function, rule: Callable[[tuple, tuple], tuple]) -> Function:
    """`jax.custom_jvp` with symbolic zeros, at no cost in a plain call."""
    custom: Any = jax.custom_jvp(fn)
    custom.defjvp(conventional(rule), symbolic_zeros=True)
    return cast(Function, lambda *args: custom(*_lifted(args)) if traced(args) else fn(*args))


def _lifted(args: tuple) -> tuple:
    """Under `jit`, jax 0.9's `custom_jvp` fails on a NumPy array that `vmap` has wrapped."""

    def lift(leaf: Any) -> Any:
        wrapped = isinstance(leaf, Array) and isinstance(innermost(leaf), np.ndarray)
        return jnp.copy(leaf) if wrapped else leaf

    return jax.tree.map(lift, args) if building() else args


def constant(fn: Function) -> Function:
    """`fn`, which is never differentiated, and whose results have derivative zero."""

    def rule(primals: tuple, _: tuple) -> tuple[Any, Any]:
        results = wrapped(*primals)
        return results, jax.tree.map(zero_tangent, results)

    wrapped = with_jvp(fn, rule)
    return wrapped


def _underived_jvp(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    moved = sum(map(jnp.sum, moving(tangents[1]).values())) * jnp.nan
    return underived(*primals), jax.tree.map(lambda a: jnp.full_like(a, moved), primals[0])


# `result`, with NaN derivatives in the `inputs`, for where its own are not known.
underived = with_jvp(lambda result, inputs: result, _underived_jvp)


def zero_tangent(value: Any) -> SymbolicZero:
    return SymbolicZero(jax.typeof(value).to_tangent_aval())


def moving(tangents: Any) -> dict[int, Array]:
    """The tangents that are not symbolic zeros, by their place among the leaves."""
    return {
        i: tangent
        for i, tangent in enumerate(jax.tree.leaves(tangents))
        if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
    }


def sparse_jvp(fn: Callable[..., Any], primals: tuple, tangents: dict[int, Array]) -> tuple:
    """`jax.jvp` along `moving` tangents. It builds no zeros, which could be as large as `X`."""
    leaves = jax.tree.leaves(tuple(primals))

    def moved(changes: dict[int, Array]) -> Any:
        return fn(*with_leaves(tuple(primals), changes))

    return jax.jvp(moved, ({i: leaves[i] for i in tangents},), (tangents,))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def undefined(order: int, where: Array, value: Array) -> Array:
    """Zero, but with NaN derivatives in `value` from the given order up, if `where` holds.

    Adding it to a result says that those derivatives do not exist, or are not known.
    """
    return jnp.zeros_like(value.sum() * where)


@undefined.defjvp
def _undefined_jvp(order: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    slope = jnp.where(primals[0], jnp.nan, 0) if order == 1 else undefined(order - 1, *primals)
    return undefined(order, *primals), slope * tangents[1].sum()
