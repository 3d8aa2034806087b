"""What `tune` minimises: the negative log evidence, or leave-one-out's loss.

With unknown noise the coefficients depend only on the ratio of the two scales. So the search
fixes the noise at 1, and both criteria then give the best noise in closed form.

Once a fit separates the labels, `loo`'s single step grows ever more hopeful as the prior widens,
and shows valleys that refits do not. So only the first counts, and only until the fit is `CERTAIN`.
There the evidence too ends by rising for ever, as the flat intercept has ever more room. So again
the first valley counts, once the prior is wide enough for the columns with the least units.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._fit.solve import Solved
from jaxlin._infer.evidence import determinant, log_evidence
from jaxlin._infer.left_out import LeftOut, left_out
from jaxlin._jax.pytree import Static, pytree, static
from jaxlin._model.support import by_row
from jaxlin._problem import objective
from jaxlin._problem.factoring import curvature
from jaxlin._problem.problem import Problem, over_rows

CERTAIN = 1e-4  # a loss so small that, if every row has it, the prior counts as flat


@pytree
class Goal:
    criterion: str = static()
    per_feature: bool = static()
    tunes_noise: bool = static()

    @property
    def may_be_noiseless(self) -> bool:
        """Whether the widest prior stands for a finite one beside noise of 0."""
        return self.tunes_noise and self.criterion == "evidence"


class Assessment(NamedTuple):
    cost: Array  # inf where it means nothing, and NaN where `fast()` cannot tell
    variance: Array  # of the noise that goes with it
    worst_loss: Array  # the worst training loss, where separated labels can mislead; else inf


def assess(solved: Solved, goal: Goal, noiseless: Any = np.False_) -> Assessment:
    point = solved.point
    if goal.criterion == "loo":
        return _by_loo(*point, left_out(point), goal)
    return _by_evidence(*point, curvature(point, determinant), noiseless, goal)


@over_rows
def _by_evidence(
    problem: Problem,
    theta: Array,
    ok: Array,
    fast: Static,
    found: tuple,
    noiseless: Array,
    goal: Goal,
) -> Assessment:
    log_det, rank, shrinkage = found
    worst_loss = _worst_loss(*lax.stop_gradient((problem, theta)))
    if not goal.tunes_noise:
        cost = _usable(ok, fast, -log_evidence(problem, theta, log_det))
        return Assessment(cost, jnp.zeros_like(cost), worst_loss)
    squares, rounding = problem.total(_block_squares, theta)
    exact = (squares < rounding) & (problem.count > rank)  # with rows to spare, that is no accident
    squares = jnp.where(noiseless | exact, 0, squares)
    flat = jnp.minimum(problem.penalty.improper, rank).astype(theta.dtype)
    log_det -= problem.penalty.log_det()
    # With no noise, the only draws from the prior are the combinations that the data determine.
    freedom = jnp.where(noiseless, jnp.round(rank - shrinkage), problem.weight) - flat
    variance = (squares + 2 * problem.penalty.value(theta)) / freedom
    cost = (freedom * jnp.log(variance) + log_det) / 2
    return Assessment(_usable(ok, fast, cost), variance, worst_loss)


def _block_squares(block: Problem, theta: Array) -> tuple[Array, Array]:
    """The squared residuals, and what the rounding of a noise-free `y` would make of them."""
    rounding = jnp.finfo(theta.dtype).eps * block.reach(theta)
    curvature = objective.curvatures(block, theta).sum()
    return objective.block_squares(block, theta), curvature * rounding**2


@over_rows
def _by_loo(
    problem: Problem, theta: Array, ok: Array, fast: Static, found: LeftOut, goal: Goal
) -> Assessment:
    weight, cost, variance = problem.weight, found.losses.total, 0 * problem.weight
    if goal.tunes_noise:
        variance = objective.squared_residuals(problem, found.score) / weight
        cost = weight * jnp.log(variance) / 2
    worst_loss = _worst_loss(*lax.stop_gradient((problem, theta)))
    cost = jnp.where(worst_loss > CERTAIN / 2, _usable(ok, fast, cost), jnp.inf)
    return Assessment(cost, variance, worst_loss)


def _worst_loss(problem: Problem, theta: Array) -> Array:
    if not problem.likelihood.classifies:
        return jnp.full((), jnp.inf, theta.dtype)
    rows = problem.rows
    losses = objective.row_losses(problem, problem.each(objective.row_scores, theta))
    return rows.masked(jnp.where(by_row(rows.y % 1 == 0, 1), losses, jnp.inf)).max()


def _usable(ok: Array, fast: Static, cost: Array) -> Array:
    return jnp.where(ok & ~jnp.isnan(cost), cost, jnp.nan if fast.value else jnp.inf)
