"""The zero of an increasing function, elementwise."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.derivatives import moving, sparse_jvp
from jaxlin._jax.meshes import varying_like
from jaxlin._jax.pytree import select

Increasing = Callable[[Array, Any], Array]
GROWTH = 16  # of each step, until the zero is bracketed


def zero_of(fn: Increasing, guess: Array, args: Any, straight: float = 0) -> Array:
    """The least `x` with `fn(x, args) ≥ 0`, by bisection, or NaN. Differentiable in `args`.

    Over a rise as small as `straight`, `fn` counts as a line, which saves most of the halvings.
    """
    eps = jnp.finfo(guess.dtype).eps

    @jax.custom_jvp
    def root(guess: Array, args: Any) -> Array:
        step = eps**0.5 * (jnp.abs(guess) + eps)
        x = _bisect(lambda x: fn(x, args), guess, step, straight, whole=False)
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
    return _bisect(lambda x: fn(x, args), zero, zero + 1, 0, whole=True)


class Bracket(NamedTuple):
    """`fn` is `below` at `low`, `above` at `high`, and once `begun` it is `value` at `trial`."""

    low: Array
    high: Array
    below: Array
    above: Array
    trial: Array
    value: Array
    step: Array
    begun: Array


def _bisect(
    fn: Callable[[Array], Array], guess: Array, step: Array, straight: float, *, whole: bool
) -> Array:
    """Step away from `guess` until `fn` changes sign, then halve the bracket down to rounding.

    One loop does both, so that `fn` is compiled once. A NaN from `fn` gives NaN. Its value waits in
    the state for the next turn: XLA may compute it anew for each use, with different rounding, and
    then neither end of the bracket might ever move.
    """
    resolution = jnp.finfo(guess.dtype).eps / GROWTH**2  # relative to the step

    def unfinished(b: Bracket) -> Array:
        inside = (b.low < b.trial) & (b.trial < b.high)
        return inside & (b.high - b.low > resolution * b.step) & (b.above - b.below > straight)

    def narrow(b: Bracket) -> Bracket:
        live = b.begun & unfinished(b)
        low, below = select(live & (b.value < 0), (b.trial, b.value), (b.low, b.below))
        over = jnp.where(b.value >= 0, b.trial, jnp.nan)
        high, above = select(live & ~(b.value < 0), (over, b.value), (b.high, b.above))
        middle = jnp.floor(low / 2 + high / 2) if whole else low / 2 + high / 2
        outward = jnp.where(high == jnp.inf, low + b.step, high - b.step)
        bracketed = jnp.isfinite(low) & jnp.isfinite(high)
        trial = jnp.where(live, jnp.where(bracketed, middle, outward), b.trial)
        step = jnp.where(live & ~bracketed, GROWTH * b.step, b.step)
        return Bracket(low, high, below, above, trial, fn(trial), step, b.begun | True)

    far = jnp.full_like(guess, jnp.inf)
    low = jnp.full_like(guess, -1) if whole else -far
    first = Bracket(low, far, -far, far, guess, far, step, jnp.bool_(False))
    first = varying_like(lambda: (guess, fn(guess)))(first)
    low, high, below, above, *_ = lax.while_loop(lambda b: unfinished(b).any(), narrow, first)
    if straight:
        high -= jnp.where(above - below <= straight, (high - low) * above / (above - below), 0)
    return jnp.where(low == -jnp.inf, jnp.nan, high)
