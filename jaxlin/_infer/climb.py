"""A small quasi-Newton search for hyperparameters."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._linalg.lanes import select

LONGEST_STEP = 2.0


class State(NamedTuple):
    point: Array
    value: Array
    gradient: Array
    step: Array
    memory: Any
    turns: Array


def settle(
    cost: Callable[[Array], Array], start: Array, limit: Array, patience: int
) -> tuple[Array, Array, Array]:
    """Minimise `cost` within `±limit`. Returns the point, its cost, and whether it converged.

    `cost` contains a whole fit, so it is called in one place and compiled once. That rules out
    optax's line searches, but not its L-BFGS direction.
    """
    import optax  # here, so that a script which never tunes does not wait for it

    direction, eps = optax.scale_by_lbfgs(), jnp.finfo(start.dtype).eps

    def advance(state: State) -> State:
        point = state.point + state.step
        value, gradient = jax.value_and_grad(cost)(point)
        gradient = jnp.where((jnp.abs(point) >= limit) & (gradient * point < 0), 0, gradient)
        step, memory = direction.update(gradient, state.memory, point)
        # Where the cost is concave the secant points uphill, or is far too timid.
        bowl = (step @ gradient > 0) & ((gradient - state.gradient) @ state.step >= 0)
        stride = jnp.maximum(2 * jnp.abs(state.step).max(), eps**0.25)
        step = jnp.where(bowl, -step, -gradient * stride / (jnp.abs(gradient).max() + eps**2))
        step *= jnp.minimum(1, LONGEST_STEP / jnp.abs(step).max())
        step = jnp.clip(point + step, -limit, limit) - point
        memory = select(bowl, memory, direction.init(point))

        slope = state.gradient @ state.step
        level = value <= state.value + 64 * eps * (1 + jnp.abs(value))
        flatter = gradient @ state.step <= -slope / 2
        better = (value < state.value + 1e-4 * slope) | (level & flatter)
        forward = State(point, value, gradient, step, memory, state.turns + 1)
        back = state._replace(step=state.step / 4, turns=state.turns + 1)
        return select(better & jnp.isfinite(value + gradient).all(), forward, back)

    def moving(state: State) -> Array:
        return (state.turns == 0) | (jnp.abs(state.step).max() > eps**0.5)

    zero, worst = jnp.zeros_like(start), jnp.full((), jnp.inf, start.dtype)
    state = State(start, worst, zero, zero, direction.init(start), jnp.int32(0))
    state = lax.while_loop(lambda s: moving(s) & (s.turns < patience), advance, state)
    return state.point, state.value, ~moving(state) & (state.value < jnp.inf)
