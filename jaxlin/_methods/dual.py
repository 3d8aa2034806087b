"""Ridge with more features than rows, through the n × n dual system.

With `S = √weights`, the answer is `θ = mean + ZᵀS α`, where `(h·S Z ZᵀS + precision) α = −S g`
for the slopes `g` at the mean. Further steps refine α against the residual of that equation.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.control import cond
from jaxlin._jax.lanes import any_lane
from jaxlin._jax.pytree import pytree
from jaxlin._linalg.factor import Factor
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods.method import Method, Solution
from jaxlin._methods.normal_equations import CONTRACTION, REFINEMENTS
from jaxlin._problem.blocks import Blocks
from jaxlin._problem.local import is_uniform, kernel_factor
from jaxlin._problem.problem import Problem
from jaxlin._problem.rows import Rows
from jaxlin._problem.wide import keeps_digits


class State(NamedTuple):
    alpha: Array
    theta: Array
    steps: Array
    certified: Array
    running: Array


@pytree
class Dual(Method):
    """One step. The rows are few, so `step` sees them all and there is nothing to measure."""

    factor: Factor
    h: Array
    error: Array
    refinable: Array

    once = together = True

    @classmethod
    def prepare(cls, problem: Problem, before: Solution) -> Self:
        factor, h, error = kernel_factor(problem)
        refinable = problem.valid & is_uniform(problem) & (problem.shared_precision > 0)
        return cls(factor, h, error, refinable & (error < CONTRACTION))

    def init(self, problem: Problem, before: Solution) -> State:
        alpha = jnp.zeros(len(problem.rows.X), problem.dtype)
        return State(alpha, problem.penalty.mean, jnp.int32(0), jnp.bool_(False), self.refinable)

    def measure(self, block: Problem, state: State) -> tuple:
        return ()

    def step(self, problem: Problem, state: State, sums: tuple) -> State:
        rows, root = problem.rows, jnp.sqrt(problem.rows.weights)
        g = rows.masked(problem.likelihood.slopes(_scores(rows, state.theta), rows.y)[1])
        mean = rows.sum(g) / problem.weight if rows.intercept else 0  # the intercept's share
        residual = root * (g - mean)
        if not self.once:
            residual += problem.penalty.finite_precision[0] * state.alpha
        change = -self.factor.solve(residual)
        step = rows.across(Blocks.each, lambda block: (root * change) @ block)
        step = jnp.append(step, -mean / self.h) if rows.intercept else step
        theta, sizes = state.theta + step, problem.per_place(problem.column_max, 0)
        left = jnp.linalg.norm(sizes * step) * jnp.where(state.steps == 0, self.error, 1)
        size = jnp.linalg.norm(sizes * theta)
        small = (left <= tolerances(size).least_squares * size) & (size < jnp.inf)
        running = self.refinable & ~small & (state.steps < REFINEMENTS)
        return State(state.alpha + change, theta, state.steps + 1, self.refinable & small, running)

    def finish(self, problem: Problem, state: State, before: Solution) -> Solution:
        return before.certified(problem, state.theta, state.certified, steps=state.steps)


@pytree
class DualRefinement(Dual):
    """As many steps as help."""

    once = False

    def finish(self, problem: Problem, state: State, before: Solution) -> Solution:
        """No step mends an error in the null space."""
        basis = jnp.sqrt(self.h * problem.rows.weights)[:, None] * self.factor.basis
        seen = problem.rows.across(
            Blocks.each, lambda block: self.factor.variance @ (basis.T @ block) ** 2
        )
        certified = state.certified & keeps_digits(problem, state.theta, seen)
        return super().finish(problem, state._replace(certified=certified), before)


def _scores(rows: Rows, theta: Array) -> Array:
    """The prior's mean is mostly 0, which spares the first step a pass."""
    coef, intercept = jnp.split(theta, [len(rows.centre)])

    def times(block: Array, coef: Array) -> Array:
        return jnp.tensordot(coef, block, (0, 1))  # in this order `vmap` puts its lanes first

    product = cond(
        any_lane(jnp.any(coef != 0)),
        lambda: rows.across(Blocks.total, times, coef),
        lambda: jnp.zeros_like(rows.offset),
    )
    return product + intercept.sum() + rows.offset
