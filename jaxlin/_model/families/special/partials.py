"""Derivatives given by formula, where autodiff would subtract nearly equal numbers."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

Elementwise = Callable[..., Array]


def with_partials(*partials: Elementwise) -> Callable[[Elementwise], Elementwise]:
    """Give an elementwise function one partial derivative for each argument.

    Each partial takes the function's arguments, and is traced only if its own argument moves.
    Higher derivatives are those of the partials, which may in turn have partials given.
    """

    def decorate(fn: Elementwise) -> Elementwise:
        def jvp(args: tuple, tangents: tuple) -> tuple[Array, Array]:
            value = custom(*args)
            terms = [
                partial(*args) * tangent
                for partial, tangent in zip(partials, tangents, strict=True)
                if not isinstance(tangent, SymbolicZero)
            ]
            return value, sum(terms, jnp.zeros_like(value))

        custom: Any = jax.custom_jvp(fn)
        custom.defjvp(jvp, symbolic_zeros=True)

        traced_once = jax.jit(custom)

        @functools.wraps(fn)
        def in_one_dtype(*args: Any) -> Array:
            dtype = jnp.result_type(float, *args)
            return traced_once(*(jnp.asarray(arg, dtype) for arg in args))

        return in_one_dtype

    return decorate
