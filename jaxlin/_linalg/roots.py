"""The zero of an increasing function, elementwise."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.derivatives import moving, sparse_jvp
from jaxlin._jax.meshes import varying_like

Increasing = Callable[[Array, Any], Array]
GROWTH = 16  # of each step, until the zero is bracketed


def zero_of(fn: Increasing, guess: Array, args: Any) -> Array:
    """The least `x` with `fn(x, args) ≥ 0`, by bisection, or NaN. Differentiable in `args`."""
    eps = jnp.finfo(guess.dtype).eps

    @jax.custom_jvp
    def root(guess: Array, args: Any) -> Array:
        step = eps**0.5 * (jnp.abs(guess) + eps)
        x = _bisect(lambda x: fn(x, args), guess, step, whole=False)
        return jnp.where(jnp.isfinite(x), x, jnp.nan)

    def implicit(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        """`dx = −(∂fn/∂args · dargs) / (∂fn/∂x)`."""
        x, args = root(*primals), primals[1]
        _, slope = jax.jvp(lambda x: fn(x, args), (x,), (jnp.ones_like(x),))
        _, change = sparse_jvp(lambda args: fn(x, args), (args,), moving(tangents[1]))
        return x, -change / slope

    root.defjvp(implicit, symbolic_zeros=True)
    return root(guess, args)


def least_count(fn: Increasing, like: Array, args: Any) -> Array:
    """The least of 0, 1, 2, … with `fn(x, args) ≥ 0`, shaped as `like`; `inf` if there is none."""
    args, zero = lax.stop_gradient(args), jnp.zeros_like(like)
    return _bisect(lambda x: fn(x, args), zero, zero + 1, whole=True)


def _bisect(fn: Callable[[Array], Array], guess: Array, step: Array, *, whole: bool) -> Array:
    """Step away from `guess` until `fn` changes sign, then halve the bracket down to rounding.

    One loop does both, so that `fn` is compiled once. A NaN from `fn` gives NaN. Its value waits in
    the state for the next turn: XLA may compute it anew for each use, with different rounding, and
    then neither end of the bracket might ever move.
    """
    resolution = jnp.finfo(guess.dtype).eps / GROWTH**2  # relative to the step

    def unfinished(state: tuple[Array, ...]) -> Array:
        low, high, trial, step, *_ = state
        return (low < trial) & (trial < high) & (high - low > resolution * step)

    def narrow(state: tuple) -> tuple:
        low, high, trial, step, value, begun = state
        live = begun & unfinished(state)
        low = jnp.where(live & (value < 0), trial, low)
        high = jnp.where(live & ~(value < 0), jnp.where(value >= 0, trial, jnp.nan), high)
        middle = jnp.floor(low / 2 + high / 2) if whole else low / 2 + high / 2
        outward = jnp.where(high == jnp.inf, low + step, high - step)
        bracketed = jnp.isfinite(low) & jnp.isfinite(high)
        trial = jnp.where(live, jnp.where(bracketed, middle, outward), trial)
        step = jnp.where(live & ~bracketed, GROWTH * step, step)
        return low, high, trial, step, fn(trial), begun | True

    low, high = jnp.full_like(guess, -1 if whole else -jnp.inf), jnp.full_like(guess, jnp.inf)
    first = low, high, guess, step, jnp.zeros_like(guess), jnp.bool_(False)
    first = varying_like(lambda: (guess, fn(guess)))(first)
    low, high, *_ = lax.while_loop(lambda state: unfinished(state).any(), narrow, first)
    return jnp.where(low == -jnp.inf, jnp.nan, high)
