"""Accelerated proximal gradient steps (FISTA), for more non-zeros than a working set can hold.

An elastic net may keep more coefficients than there are rows. Its ridge term then makes the problem
strongly convex, so that with restarts these steps converge linearly, down to rounding. A few of
them also serve for a `rough` quadratic, where exact steps would chase the wrong non-zeros.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.control import while_loop
from jaxlin._jax.pytree import select
from jaxlin._linalg.l1 import Conditions, Minimum, Quadratic, soft_threshold

STEPS, ROUGH_STEPS = 20_000, 100
ROUGH = 0.03  # the share of the first violation that a rough minimiser may keep
STRETCH = 1.05  # how much longer each step tries to be


class _State(NamedTuple):
    theta: Array
    gradient: Array
    last_theta: Array
    last_gradient: Array
    length: Array
    age: Array  # steps since the last restart
    steps: Array


def minimise(quadratic: Quadratic, rate: Array, start: Array, ridge: Array) -> Minimum:
    """The minimiser, at one product with the Hessian a step. `ridge` is its diagonal term."""
    conditions = Conditions.of(quadratic, rate)
    metric, most = conditions.norms**2, jnp.where(quadratic.rough, ROUGH_STEPS, STEPS)

    def step(state: _State) -> _State:
        momentum = state.age / (state.age + 3)
        ahead = state.theta + momentum * (state.theta - state.last_theta)
        slope = state.gradient + momentum * (state.gradient - state.last_gradient)
        length = state.length / metric
        theta = soft_threshold(ahead - length * slope, length * rate)
        gradient, move = quadratic.gradient_at(theta), theta - ahead
        accepted = state.length * (move @ (gradient - slope)) <= metric @ move**2
        overshot = (metric * move) @ (theta - state.theta) < 0
        age = jnp.where(overshot, 0, state.age + 1)
        forward = _State(theta, gradient, *state[:2], state.length * STRETCH, age, state.steps + 1)
        shorter = state._replace(length=state.length / 2, steps=state.steps + 1)
        return select(accepted, forward, shorter)

    def unfinished(state: _State) -> Array:
        violation = conditions.violation(state.gradient, state.theta)
        return jnp.any(violation > conditions.noise(state.theta) + enough) & (state.steps < most)

    start, one = jnp.where(rate == jnp.inf, 0, start), jnp.ones((), start.dtype)
    first = (start, quadratic.gradient_at(start))
    enough = jnp.where(quadratic.rough, ROUGH * conditions.violation(first[1], start).max(), 0)
    state = _State(*first, *first, one, 0 * one, jnp.zeros((), int))
    theta, gradient, *_ = while_loop(unfinished, step, state)
    tied = conditions.excess(gradient, theta) >= -conditions.noise(theta)
    inflation = jnp.max(jnp.where(tied & (ridge > 0), metric / ridge, 1))
    bare = tied & (ridge == 0)
    return Minimum(theta, conditions.hold(gradient, theta), bare & (bare.sum() > 1), inflation)
