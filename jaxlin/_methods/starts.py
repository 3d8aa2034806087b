"""Methods that only choose where the others begin. They certify nothing."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.pytree import pytree
from jaxlin._jax.stages import stage
from jaxlin._linalg.factor import cholesky
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods.method import UNCERTIFIED, Method, Solution
from jaxlin._model.model import Params
from jaxlin._problem.problem import Problem

HOPELESS = 1000  # loss a row by which a caller's start may be worse than the default


@stage
def starting_at(problem: Problem, init: Params) -> Array:
    theta = problem.coordinates.to_theta(init)
    return problem.penalty.held(theta) + jnp.where(jnp.isfinite(theta), 0, jnp.nan)


class Choice(NamedTuple):
    candidate: Array
    default: Array


@pytree
class GivenStart(Method):
    """Keep `init` unless it is hopeless: Newton descends an exponential one unit a step."""

    once = together = True

    def candidate(self, before: Solution) -> Array:
        return before.start

    def default(self, problem: Problem) -> Array:
        return problem.penalty.start

    def allowance(self, problem: Problem, candidate: Array) -> Array:
        """The least saving in loss for which the candidate is kept."""
        if not problem.penalty.curved:
            return -HOPELESS * problem.weight
        possible = jnp.isfinite(problem.penalty.value(self.default(problem)))
        return jnp.where(possible, -HOPELESS * problem.weight, -jnp.inf)

    def init(self, problem: Problem, before: Solution) -> Choice:
        return Choice(self.candidate(before), problem.levelled(self.default(problem)))

    def measure(self, block: Problem, state: Choice) -> Array:
        rows = block.rows
        after, before = (block.likelihood.loss(rows.scores(theta), rows.y) for theta in state)
        return rows.sum(jnp.where(jnp.isnan(before), jnp.inf, before) - after)

    def step(self, problem: Problem, state: Choice, saved: Array) -> Choice:
        kept = saved > self.allowance(problem, state.candidate)
        return state._replace(candidate=jnp.where(kept, state.candidate, state.default))

    def finish(self, problem: Problem, state: Choice, before: Solution) -> Solution:
        start = jnp.where(jnp.isfinite(before.start).all(), state.candidate, before.start)
        return before._replace(start=start).ended(problem, start, UNCERTIFIED)


@pytree
class NullRestart(GivenStart):
    """Go back to the null model if the start was hopeless, as a prior's mean in other units is."""

    def default(self, problem: Problem) -> Array:
        return jnp.zeros_like(problem.penalty.mean)


@pytree
class LeastSquaresStart(GivenStart):
    """Far from the data a robust loss has no curvature to steer by, and may have false minima."""

    theta: Array

    @classmethod
    def prepare(cls, problem: Problem, before: Solution) -> Self:
        return cls(_rough_solution(problem, *problem.total(_moments)))

    def candidate(self, before: Solution) -> Array:
        return self.theta

    def allowance(self, problem: Problem, candidate: Array) -> Array:
        return problem.penalty.value(candidate) - problem.penalty.value(problem.penalty.origin)


def _moments(block: Problem) -> tuple[Array, Array]:
    rows = block.rows
    residual = rows.y - rows.scores(block.penalty.origin)
    return rows.square(rows.weights), rows.transpose(rows.weighted(residual))


@stage
def _rough_solution(problem: Problem, gram: Array, moment: Array) -> Array:
    """Least squares at any rank. Of the prior it heeds only the pins."""
    ridge = tolerances(gram).factor * jnp.diag(gram) + problem.weight * problem.noise_floor
    factor = cholesky(gram, jnp.where(problem.penalty.precision == jnp.inf, jnp.inf, ridge))
    return problem.penalty.held(problem.penalty.origin + factor.solve(moment))
