"""Newton's method, `δ = −H⁻¹ gradient`, where `H` is well conditioned. It gives up on the rest."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.lanes import everything
from jaxlin._jax.pytree import pytree, select
from jaxlin._linalg.tolerances import tolerances
from jaxlin._linalg.triangles import diagonal_of
from jaxlin._methods.method import BACKTRACK, Method, Solution, overshot
from jaxlin._problem.local import Local, inflation, local_and_hessian, rare_floor
from jaxlin._problem.problem import Problem

PATIENCE = 25


class Iterate(NamedTuple):
    """The next pass looks at `theta + step`. `slope` is the objective's along `step`."""

    theta: Array
    step: Array
    slope: Array
    value: Array


class State(NamedTuple):
    at: Iterate
    squares: Array
    steps: Array
    certified: Array
    running: Array


@pytree
class Newton(Method):
    apart = staticmethod(everything)

    def init(self, problem: Problem, before: Solution) -> State:
        theta = before.resumed()
        zero = jnp.zeros((), theta.dtype)
        at = Iterate(theta, jnp.zeros_like(theta), zero, zero + jnp.inf)
        return State(at, zero, jnp.int32(0), jnp.bool_(False), problem.valid)

    def measure(self, block: Problem, state: State) -> tuple[Local, Array]:
        return local_and_hessian(block, state.at.theta + state.at.step)

    def step(self, problem: Problem, state: State, measured: tuple[Local, Array]) -> State:
        """Take the step, or shorten it.

        `reach` bounds the change to every score. On separable data some score always moves by
        about one unit, so a small bound proves that the optimum exists as well as that it is near.
        """
        (sums, hessian), at, tol = measured, state.at, tolerances(problem)
        trial = at.theta + at.step
        gradient = sums.gradient + problem.penalty.gradient(trial)
        factor = problem.penalty.factor(trial, hessian)
        newton = -factor.solve(gradient)
        squares = jnp.abs(diagonal_of(hessian))
        errors = tol.eps * inflation(problem, factor, squares, sums.curvature)
        rare = errors * rare_floor(problem, squares, sums.curvature) > tol.factor * squares
        sound = jnp.where(rare, jnp.inf, errors).sum() <= tol.factor
        unit = problem.unit(sums.slope, sums.curvature)
        near = problem.beyond_rounding(newton, trial) <= tol.newton_step * unit
        near &= problem.penalty.holds_over(trial, newton, tol.newton_step)
        certified = sound & near & jnp.isfinite(unit)

        value, worse = at.value, overshot(gradient, at.step, at.slope)
        convex = problem.likelihood.log_concave and not problem.penalty.curved
        if problem.likelihood.may_vanish or not convex:  # slopes could hide a wall or a ridge
            value = sums.loss + problem.penalty.value(trial)
            value = jnp.where(jnp.isnan(value), jnp.inf, value)
            risen = value > at.value + tol.factor * (jnp.abs(at.value) + problem.weight)
            worse |= risen & ((value == jnp.inf) | (not convex))
            certified &= jnp.isfinite(value)
        retry, steps = worse & ~certified, state.steps + 1
        back = at._replace(step=BACKTRACK * at.step, slope=BACKTRACK * at.slope)
        forward = Iterate(trial, jnp.where(sound, newton, 0), gradient @ newton, value)
        running = ~certified & (sound | retry) & (steps < PATIENCE)
        return State(select(retry, back, forward), sums.squares, steps, certified, running)

    def finish(self, problem: Problem, state: State, before: Solution) -> Solution:
        theta, steps = state.at.theta + state.at.step, before.steps + state.steps
        return before.certified(problem, theta, state.certified, steps=steps, squares=state.squares)
