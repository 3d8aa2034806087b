"""A small quasi-Newton search for hyperparameters."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.control import while_loop
from jaxlin._jax.pytree import select
from jaxlin._jax.stages import stage

LONGEST_STEP = 2.0
MEMORY = 100  # secant pairs, which cost nothing beside a fit


class State(NamedTuple):
    point: Array
    value: Array
    gradient: Array
    step: Array
    memory: Any
    turns: Array
    saw_nan: Array  # whether some cost was NaN, which stands for unknown
    moving: Array
    running: Array


def settle(
    cost: Callable[[Array], tuple[Array, Array]], start: Array, limit: Array, patience: int
) -> tuple[Array, Array]:
    """Minimise within `±limit`, given `cost`'s value and gradient. Also says if that converged.

    `cost` contains a whole fit, so it is called in one place and compiled once. That rules out
    optax's line searches, but not its L-BFGS direction.
    """

    def advance(state: State) -> State:
        return _advance(state, *cost(state.point + state.step), limit, patience)

    zero, worst, yes = jnp.zeros_like(start), jnp.full((), jnp.inf, start.dtype), jnp.bool_(True)
    state = State(start, worst, zero, zero, _direction().init(start), jnp.int32(0), ~yes, yes, yes)
    state = while_loop(lambda state: state.running, advance, state)
    return state.point, ~(state.moving | state.saw_nan) & (state.value < jnp.inf)


def _direction() -> Any:
    import optax  # here, so that a script which never tunes does not wait for it

    return optax.scale_by_lbfgs(MEMORY)


@stage
def _advance(state: State, value: Array, gradient: Array, limit: Array, patience: Any) -> State:
    point, eps = state.point + state.step, jnp.finfo(value.dtype).eps
    gradient = jnp.where((jnp.abs(point) >= limit) & (gradient * point < 0), 0, gradient)
    step, memory = _direction().update(gradient, state.memory, point)
    # Where the cost is concave the secant points uphill, or is far too timid.
    bowl = (step @ gradient > 0) & ((gradient - state.gradient) @ state.step >= 0)
    stride = jnp.maximum(2 * jnp.abs(state.step).max(), eps**0.25)
    step = jnp.where(bowl, -step, -gradient * stride / (jnp.abs(gradient).max() + eps**2))
    step *= jnp.minimum(1, LONGEST_STEP / jnp.abs(step).max())
    step = jnp.clip(point + step, -limit, limit) - point
    memory = select(bowl, memory, _direction().init(point))

    slope = state.gradient @ state.step
    level = value <= state.value + 64 * eps * (1 + jnp.abs(value))
    flatter = gradient @ state.step <= -slope / 2
    better = (value < state.value + 1e-4 * slope) | (level & flatter)
    forward = state._replace(point=point, value=value, gradient=gradient, step=step, memory=memory)
    back = state._replace(step=state.step / 4)
    state = select(better & jnp.isfinite(value + gradient).all(), forward, back)
    moving, turns = jnp.abs(state.step).max() > eps**0.5, state.turns + 1
    saw_nan, running = state.saw_nan | jnp.isnan(value), moving & (turns < patience)
    return state._replace(turns=turns, saw_nan=saw_nan, moving=moving, running=running)
