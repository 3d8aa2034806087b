"""The zero of an increasing function, elementwise."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._linalg.lanes import differentiated_as

DOUBLINGS = 64


def zero_of(fn: Callable[[Array, Any], Array], guess: Array, args: Any) -> Array:
    """The least `x` with `fn(x, args) ≥ 0`, by bisection, or NaN. Differentiable in `args`."""

    def search(guess: Array, args: Any) -> Array:
        def outside(width: Array) -> Array:
            return (fn(guess - width, args) >= 0) | (fn(guess + width, args) < 0)

        def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            low, high = bracket
            middle = (low + high) / 2
            above = fn(middle, args) >= 0
            return jnp.where(above, low, middle), jnp.where(above, middle, high)

        def widen(state: tuple) -> tuple:
            width, _, turns = state
            missed = outside(width)
            return jnp.where(missed, 4 * width, width), missed, turns + 1

        start = (info.eps**0.5 * (jnp.abs(guess) + info.eps), jnp.ones(guess.shape, bool), 0)
        width, missed, _ = lax.while_loop(lambda s: s[1].any() & (s[2] < DOUBLINGS), widen, start)
        _, high = lax.fori_loop(0, info.nmant + 2, halve, (guess - width, guess + width))
        return jnp.where(missed | jnp.isnan(fn(high, args)), jnp.nan, high)

    def newton_step(guess: Array, args: Any) -> Array:
        fixed = lax.stop_gradient(args)
        x = search(lax.stop_gradient(guess), fixed)
        _, slope = jax.jvp(lambda x: fn(x, fixed), (x,), (jnp.ones_like(x),))
        value = fn(x, args)
        return x - (value - lax.stop_gradient(value)) / slope

    info = jnp.finfo(guess.dtype)
    return differentiated_as(search, newton_step)(guess, args)
