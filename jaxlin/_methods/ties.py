"""What follows a proximal method that found a minimiser, but could not call it the only one."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.lanes import everything
from jaxlin._jax.pytree import pytree
from jaxlin._jax.stages import glue, stage
from jaxlin._linalg.least_norm import least_norm
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods.method import UNCERTIFIED, Method, Solution
from jaxlin._model.status import Status
from jaxlin._problem.problem import Problem
from jaxlin._problem.products import outer_sum
from jaxlin._problem.subproblem import at_the_median, has_stretches, kinked, lone_zeros

MOST_PLACES = 1024  # non-zeros and ties
SPARE = 128  # places beyond the rank, which the non-zeros never pass
LEVEL = 0.01  # of the rates along a probe: a slope that the probe's own error could give

_has_ties = glue(lambda _, pending, dependent: pending & dependent.any())


class Verdict(NamedTuple):
    status: Array


class Sums(NamedTuple):
    moved: Array  # Σ (change in score)², for each probe
    slope: Array  # the loss's, along the first
    squares: Array  # Σ g²


@pytree
class Ties(Method):
    """Move to the minimiser of least norm, and check in one pass that no score has changed."""

    theta: Array
    probes: Array
    status: Array

    once = True
    apart = staticmethod(everything)

    @staticmethod
    def needed(solution: Solution) -> Array:
        return _has_ties(solution.pending, solution.dependent)

    @classmethod
    def prepare(cls, problem: Problem, before: Solution) -> Self:
        dependent, places, complete = _chosen(problem, before)
        if problem.gram is None:
            gram = problem.total(_gram, places)
        else:
            gram = problem.gram.matrix[places][:, places]
        return cls(*_proposed(problem, before.theta, dependent, places, gram, complete))

    def init(self, problem: Problem, before: Solution) -> Verdict:
        return Verdict(self.status)

    def measure(self, block: Problem, state: Verdict) -> Sums:
        rows, moves = block.telling, block.rows.times(self.probes)
        g = block.likelihood.slopes(rows.scores(self.theta), rows.y)[1]
        moved = rows.sum(moves**2).reshape(-1, 2).sum(axis=0)
        return Sums(moved, rows.sum(g * moves[..., 0]).sum(), rows.sum(g**2).sum())

    def step(self, problem: Problem, state: Verdict, sums: Sums) -> Verdict:
        """A year and its square may differ too little for `moved`, yet give the loss a slope."""
        tol, penalty = tolerances(problem), kinked(problem)
        unseen = (sums.moved[0] <= tol.least_squares**2) & (sums.moved[1] <= tol.cancelled**2)
        resisted = LEVEL * penalty.free(penalty.rate) @ jnp.abs(self.probes[:, 0])
        level = jnp.abs(sums.slope) <= resisted + tol.eps * jnp.sqrt(sums.squares)
        return Verdict(jnp.where(unseen & level, state.status, UNCERTIFIED))

    def finish(self, problem: Problem, state: Verdict, before: Solution) -> Solution:
        theta = jnp.where(state.status == UNCERTIFIED, before.theta, self.theta)
        return before.ended(problem, theta, state.status, overflow=UNCERTIFIED)


@stage
def _chosen(problem: Problem, before: Solution) -> tuple[Array, Array, Array]:
    """What to try, a fixed number of places, and whether those hold all that may move."""
    dependent, p, n = before.dependent, len(before.theta), len(problem.rows.X)
    assert dependent is not None
    if has_stretches(problem):
        dependent |= lone_zeros(problem, before.theta)
    used = dependent | (before.theta != 0) | (kinked(problem).threshold == 0)
    size = min(p, MOST_PLACES, n * problem.likelihood.scores + SPARE if n else p)
    return dependent, lax.top_k(used.astype(jnp.float32), size)[1], used.sum() <= size


def _gram(block: Problem, places: Array) -> Array:
    rows, (column, score) = block.telling, jnp.divmod(places, block.likelihood.scores)
    columns = rows.masked(rows.design[:, column])
    projection = jnp.asarray(block.projection)[score][:, score]
    return outer_sum(columns, rows.weighted(columns)) * projection


@stage
def _proposed(
    problem: Problem, theta: Array, dependent: Array, places: Array, gram: Array, complete: Array
) -> tuple[Array, Array, Array]:
    penalty = kinked(problem)
    within = theta[places], dependent[places], penalty.threshold[places]
    found = least_norm(gram, *within, places < problem.coef_count)
    many = jnp.any(found.tied & ~lone_zeros(problem, theta)[places])
    status = jnp.where(many, int(Status.RANK_DEFICIENT), int(Status.CONVERGED))
    probes = jnp.zeros((len(theta), 2), theta.dtype).at[places].set(found.probes)
    return (
        jnp.where(many, at_the_median(problem, theta.at[places].set(found.theta)), theta),
        problem.seen(probes),
        jnp.where(found.sound & complete & ~penalty.ridge.any(), status, UNCERTIFIED),
    )
