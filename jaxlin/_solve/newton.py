"""Newton's method for well-conditioned convex problems. It gives up on anything else."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._linalg.factor import cholesky
from jaxlin._linalg.tolerances import tolerances
from jaxlin._solve.local import Attempt, Local, inflation, local_and_curvatures, rounding
from jaxlin._solve.problem import Problem

PATIENCE = 25
BACKTRACK = 0.25


class State(NamedTuple):
    """The next pass looks at `theta + step`. `slope` is the objective's along `step`."""

    theta: Array
    step: Array
    slope: Array
    steps: Array
    done: Array
    certified: Array


def init(theta: Array) -> State:
    no = jnp.bool_(False)
    return State(theta, jnp.zeros_like(theta), jnp.zeros((), theta.dtype), jnp.int32(0), no, no)


def measure(problem: Problem, state: State) -> tuple[Local, Array]:
    """The Hessian is NaN if any row's loss is concave, which ends the attempt."""
    sums, h = local_and_curvatures(problem, state.theta + state.step)
    return sums, problem.rows.square(h)


def overshot(gradient: Array, step: Array, slope: Array) -> Array:
    """Whether the objective climbs about as steeply after the step as it fell before it."""
    return ~(gradient @ step <= -0.9 * slope)


def step(problem: Problem, state: State, measured: tuple[Local, Array]) -> State:
    """Take the step, or shorten it.

    `|δ| · extent` bounds the change to every score. On separable data some score always moves by
    about one unit, so a small bound proves that the optimum exists as well as that it is near.
    """
    sums, hessian = measured
    tol, trial = tolerances(hessian), state.theta + state.step
    gradient = sums.gradient + problem.prior_gradient(trial)
    factor = cholesky(hessian, problem.precision)
    newton = -factor.solve(gradient)
    error = tol.eps * inflation(problem, factor, jnp.diag(hessian), sums.stiffness).sum()
    sound = error <= tol.factor
    reach = jnp.abs(newton) @ problem.extent
    near = reach <= tol.newton_step * sums.unit + rounding(problem, trial)
    certified = sound & near & jnp.isfinite(sums.unit)
    retry = overshot(gradient, state.step, state.slope) & ~certified
    return State(
        theta=jnp.where(retry, state.theta, trial),
        step=jnp.where(retry, BACKTRACK * state.step, newton),
        slope=jnp.where(retry, BACKTRACK * state.slope, gradient @ newton),
        steps=state.steps + 1,
        done=certified | ~(sound | retry) | (state.steps + 1 >= PATIENCE),
        certified=certified,
    )


def finish(state: State) -> Attempt:
    return Attempt(state.theta + state.step, state.steps, state.certified)


def attempt(problem: Problem, start: Array, max_steps: Array) -> Attempt:
    state = lax.while_loop(
        lambda state: ~state.done & (state.steps < max_steps),
        lambda state: step(problem, state, problem.total(measure, state)),
        init(start),
    )
    return finish(state)
