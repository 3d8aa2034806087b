"""Least squares and ridge: `(h·ZᵀWZ + precision) δ = −gradient`, with a bound on the error.

One step solves them, but for rounding. Further steps are iterative refinement. The error is judged
in norm after scaling the columns: by a bound that costs no pass, or by the size of a correction.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.pytree import pytree
from jaxlin._linalg import compensated
from jaxlin._linalg.compensated import Pair, pair
from jaxlin._linalg.factor import Factor
from jaxlin._linalg.tolerances import tolerances
from jaxlin._linalg.triangles import diagonal_of
from jaxlin._methods.method import Method, Solution
from jaxlin._problem.accurate import accurate_params, accurate_terms
from jaxlin._problem.local import gram_factor, is_uniform
from jaxlin._problem.problem import Problem

REFINEMENTS = 4
CONTRACTION = 0.03  # refinement is tried only if each step shrinks the error this much


class State(NamedTuple):
    theta: Pair
    steps: Array
    certified: Array
    running: Array


@pytree
class NormalEquations(Method):
    """One step from the prior's mean, which lanes that differ in its precision share.

    Attributes:
        norms: Those of the columns of `Z`, and 0 for a flat intercept.
        error: The relative error of `factor`.
        refinable: Whether refinement can reach the tolerance.
    """

    factor: Factor
    h: Array
    norms: Array
    error: Array
    refinable: Array

    once = together = light = True
    unoptimised = 2**25

    @classmethod
    def prepare(cls, problem: Problem, before: Solution) -> Self:
        assert problem.gram is not None
        tol, (factor, inflation, h) = tolerances(problem), gram_factor(problem)
        features = jnp.arange(len(inflation)) < problem.coef_count
        if problem.penalty.dense:
            features = ~problem.penalty.flat
        error = problem.gram.error(factor, h, jnp.where(features, inflation, 0).sum())
        refinable = problem.valid & is_uniform(problem) & (error < CONTRACTION)
        refinable &= tol.eps * jnp.sqrt(inflation.max()) < tol.least_squares
        squares = diagonal_of(problem.gram.matrix)
        norms = (
            problem.penalty.norms(h * squares) / h**0.5 if problem.penalty.dense else squares**0.5
        )
        return cls(factor, h, norms * features, error, refinable)

    def init(self, problem: Problem, before: Solution) -> State:
        start = problem.penalty.mean
        if problem.rows.intercept:
            covered = problem.penalty.dense and ~problem.penalty.flat[-1]
            start = start.at[-1].set(jnp.where(covered, start[-1], problem.level))
        return State(pair(start), jnp.int32(0), jnp.bool_(False), self.refinable)

    def measure(self, block: Problem, state: State) -> tuple[Array, Array]:
        rows, theta, mean = block.rows, state.theta.high, block.penalty.mean
        if self.once:  # targets differ only in the intercept, so they share the product
            score = rows.scores(mean) + (theta - mean)[block.coef_count :].sum()
        else:
            score = rows.scores(theta)
        g = block.likelihood.slopes(score, rows.y)[1]
        return rows.transpose(rows.weighted(g)), rows.sum((g / self.h) ** 2)

    def step(self, problem: Problem, state: State, sums: tuple[Array, Array]) -> State:
        gradient, squares = sums
        step = -self.factor.solve(gradient)
        bound = self.error * (self.size(step) + 4 * jnp.sqrt(squares / problem.count))
        return self.advanced(state, pair(state.theta.high + step), bound)

    def size(self, theta: Array) -> Array:
        """As a product, the sum stores no square for each lane and place."""
        return jnp.sqrt((self.norms * theta) ** 2 @ jnp.ones(len(theta), theta.dtype))

    def advanced(self, state: State, theta: Pair, error: Array) -> State:
        size = self.size(theta.high)
        small = (error <= tolerances(size).least_squares * size) & (size < jnp.inf)
        running = self.refinable & ~small & (state.steps < REFINEMENTS)
        return State(theta, state.steps + 1, self.refinable & small, running)

    def finish(self, problem: Problem, state: State, before: Solution) -> Solution:
        return before.certified(problem, state.theta.high, state.certified, steps=state.steps)


@pytree
class Refinement(NormalEquations):
    """More steps from where `NormalEquations` ended."""

    once = light = False

    def init(self, problem: Problem, before: Solution) -> State:
        return State(pair(before.theta), before.steps, jnp.bool_(False), self.refinable)

    def step(self, problem: Problem, state: State, sums: tuple[Array, Array]) -> State:
        step = -self.factor.solve(sums[0] + problem.penalty.gradient(state.theta.high))
        return self.advanced(state, pair(state.theta.high + step), self.size(step))


@pytree
class AccurateRefinement(NormalEquations):
    """All the steps, with gradients of twice the working precision. Every digit is then right."""

    once = light = False

    def measure(self, block: Problem, state: State) -> Pair:  # type: ignore[override]
        return block.rows.accurate_transpose(accurate_terms(block, state.theta)[2])

    def step(self, problem: Problem, state: State, sums: Pair) -> State:  # type: ignore[override]
        prior = problem.penalty.gradient(state.theta.high)
        step, tol = -self.factor.solve((sums.high + prior) + sums.low), tolerances(problem)
        theta = compensated.plus(state.theta, step)
        left = self.size(step) * jnp.maximum(self.error, tol.eps)
        return self.advanced(state, theta, left * (tol.least_squares / tol.eps**1.5))

    def finish(self, problem: Problem, state: State, before: Solution) -> Solution:
        theta, params = state.theta.high, accurate_params(problem, state.theta)
        return before.certified(problem, theta, state.certified, steps=state.steps, params=params)
