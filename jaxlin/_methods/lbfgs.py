"""L-BFGS from the Gram matrix: each step is two matrix products for all lanes together.

A Hessian costs O(nd²) in every lane. The `preconditioner` is shared, and is close enough that a few
secant pairs supply the rest. Lanes with weights of their own, such as folds or a bootstrap, share
the centre and the Gram matrix of their mean weights. Where that converges slowly, as when a few
rows have most of the curvature, they share that of their mean curvatures instead.
"""

import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.control import cond
from jaxlin._jax.lanes import any_lane, mapped_like, pooled, pooled_mean
from jaxlin._jax.pytree import pytree, select
from jaxlin._jax.stages import stage
from jaxlin._linalg.secants import Secants
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods import coverage
from jaxlin._methods.method import BACKTRACK, Method, Solution, overshot
from jaxlin._methods.preconditioner import MeanGram, first_guess, mean_gram
from jaxlin._methods.sizes import Sizes, distance, intercept_step, slopes_and_sizes
from jaxlin._problem.local import loss_at
from jaxlin._problem.problem import Problem
from jaxlin._problem.rows import Rows

STALE, SLOW = 0.25, 0.05  # of a typical working residual
REVIEWS = (8, 16)  # the steps after which a `SLOW` lane renews the Gram matrix
PATIENCE, LONGEST = 40, 150  # steps; the more parameters, the dearer the Hessian that follows


class Lane(NamedTuple):
    """The next pass looks at `theta + step`."""

    theta: Array  # about the shared centre
    gradient: Array
    step: Array
    secants: Secants
    sizes: Sizes
    drift: Array  # how far the scores have moved since those were measured, in their unit
    steps: Array
    near: Array
    certified: Array
    running: Array


class State(NamedTuple):
    """Lanes share all but `lane`, so the loop runs until the last is done."""

    lane: Lane
    gram: MeanGram
    renewing: Array  # whether `gram` is to be measured before the next pass
    thorough: Array  # whether that pass is to measure the sizes
    steps: Array
    running: Array


class Sums(NamedTuple):
    gradient: Array
    sizes: Sizes


@pytree
class LBFGS(Method):
    """`centre` and `weights` are the lanes' means. The weights take in each row's `say`."""

    centre: Array
    weights: Array
    say: Array

    apart = staticmethod(lambda problem, *_: problem.rows.X)
    light = True

    @classmethod
    def prepare(cls, problem: Problem, before: Solution) -> Self:
        rows = problem.rows
        sound = jnp.isfinite(rows.centre.sum()) & (rows.weights.min() >= 0) & (problem.weight > 0)
        own = rows.centre, rows.weights / problem.weight, problem.level
        centre, weights, level = pooled_mean(rows.X, sound, own)
        say = coverage.say(problem.likelihood, rows.replace(weights=weights), level)
        return cls(centre, weights * pooled_mean(rows.X, np.True_, say), say)

    def recentred(self, problem: Problem) -> Problem:
        column_max = problem.column_max + jnp.abs(problem.rows.centre - self.centre)
        return problem.replace(rows=problem.rows.replace(centre=self.centre), column_max=column_max)

    def init(self, problem: Problem, before: Solution) -> State:
        theta = problem.coordinates.moved_by(self.centre - problem.rows.centre, before.theta)
        zero, no, none = jnp.zeros_like(theta), jnp.bool_(False), jnp.int32(0)
        sizes, secants = Sizes.zeros(problem), Secants.empty(theta)
        lane = Lane(theta, zero, zero, secants, sizes, zero[0], none, no, no, problem.valid)
        lane = mapped_like(problem.valid & (theta[0] > 0), lane)
        return State(lane, MeanGram.zeros(problem), ~no, ~no, none, any_lane(problem.valid))

    def renew(self, problem: Problem, state: State) -> State:
        def measured() -> MeanGram:
            weights = self.weights
            if not problem.rows.score_shape:
                curvatures = functools.partial(_mean_curvatures, self, problem, state.lane)
                weights = cond(state.steps, curvatures, lambda: self.weights)
            return mean_gram(problem, self.centre, weights)

        return state._replace(gram=cond(state.renewing, measured, lambda: state.gram))

    def measure(self, block: Problem, state: State) -> Sums:
        likelihood, lane = block.likelihood, state.lane
        rows = block.rows.replace(centre=self.centre)
        score = rows.scores(lane.theta + lane.step)

        def plain() -> tuple[Array, Sizes]:
            g = rows.weighted(likelihood.slopes(score, rows.y)[1])
            return g, jax.tree.map(jnp.zeros_like, lane.sizes)

        g, sizes = cond(state.thorough, lambda: slopes_and_sizes(likelihood, rows, score), plain)
        return Sums(rows.transpose(g), sizes)

    def step(self, problem: Problem, state: State, sums: Sums) -> State:
        lane, steps = state.lane, state.steps + 1
        sums = sums._replace(sizes=select(state.thorough, sums.sizes, lane.sizes))
        drift = jnp.where(state.thorough, 0, lane.drift)
        lane, move = _advanced(self.recentred(problem), state.gram, lane, sums, drift)
        stale = ~(lane.drift <= STALE) | (not problem.likelihood.log_concave)
        review = jnp.isin(steps, np.array(REVIEWS)) & (not problem.rows.score_shape)
        patience = max(PATIENCE, min(len(lane.theta) // 8, LONGEST))
        return state._replace(
            lane=lane,
            renewing=review & any_lane(lane.running & (move > SLOW)),
            thorough=any_lane(lane.running & stale),
            steps=steps,
            running=any_lane(lane.running) & (steps < patience),
        )

    def finish(self, problem: Problem, state: State, before: Solution) -> Solution:
        lane, certified, about_mean = state.lane, state.lane.certified, self.recentred(problem)
        theta = lane.theta + jnp.where(lane.near, lane.step, 0)
        if problem.likelihood.may_vanish:
            certified &= jnp.isfinite(about_mean.total(loss_at, theta))
        theta = problem.coordinates.moved_by(problem.rows.centre - self.centre, theta)
        gram, curvature = state.gram.matrix, lane.sizes.curvature
        own = about_mean.replace(
            rows=about_mean.rows.replace(weights=problem.rows.weights * self.say)
        )
        certified = coverage.determines(gram, own, curvature, certified, self.weights)
        return before.certified(problem, theta, certified, steps=lane.steps)


def _advanced(
    problem: Problem, gram: MeanGram, lane: Lane, sums: Sums, drift: Array
) -> tuple[Lane, Array]:
    """Take the step or shorten it, unless the lane is done. Also give the next one's size."""
    tol, trial, sizes = tolerances(problem), lane.theta + lane.step, sums.sizes
    gradient = problem.penalty.free(sums.gradient + problem.penalty.gradient(trial))
    secants = lane.secants.after(lane.step, gradient - lane.gradient)
    secants = secants.scaled(_ageing(problem, secants, lane.sizes, sizes))
    step = -secants.solve(functools.partial(first_guess, gram, problem, sizes), gradient)

    unit = sizes.unit(problem)
    # A feature moves a score by at most this, and the features' signs are unrelated.
    moved = problem.coordinates.table(step * problem.per_place(problem.column_max, 1))
    move, reach = jnp.linalg.norm(moved, axis=0).max() / unit, problem.beyond_rounding(step, trial)
    # Only a proper prior can certify. Without one, a Newton step follows, and does the rest.
    proper = jnp.all(problem.penalty.precision[: problem.coef_count] > 0)
    near = jnp.where(proper, move <= tol.quasi_newton_step, reach <= tol.newton_step / 4 * unit)
    left = distance(problem, gradient, sizes)
    if problem.rows.score_shape:
        left = jnp.maximum(left, intercept_step(problem, sums.gradient, sizes))
    certified = near & proper & (left <= tol.newton_step * unit)
    done = certified | (near & ~proper) | ~(reach > 0)
    steps = lane.steps + lane.running
    forward = Lane(
        trial, gradient, step, secants, sizes, drift + move, steps, near, certified, ~done
    )
    back = lane._replace(
        step=jnp.where(lane.running, BACKTRACK * lane.step, lane.step), steps=steps
    )
    accepted = lane.running & ~overshot(gradient, lane.step, lane.gradient @ lane.step)
    return select(accepted, forward, back), move


def _ageing(problem: Problem, secants: Secants, before: Sizes, after: Sizes) -> Array:
    """How the Hessian has changed in size: the data's share of it follows the mean curvature."""
    of_prior = problem.penalty.finite_precision @ secants.moves[0] ** 2 / secants.products[0, 0]
    factor = of_prior + (1 - of_prior) * after.curvature.sum() / before.curvature.sum()
    return jnp.where((factor > 0) & (factor < jnp.inf), factor, 1)


@functools.partial(stage, over_rows=True)
def _mean_curvatures(method: LBFGS, problem: Problem, lane: Lane) -> Array:
    """Each row's share of the curvature, over the lanes that still run, and a little more."""

    def shares(rows: Rows) -> Array:
        h = rows.weighted(problem.likelihood.terms(rows.scores(lane.theta), rows.y)[2])
        share = h / lane.sizes.curvature
        return pooled(rows.X, jnp.where(lane.running & (share > 0), jnp.minimum(share, 1), 0))

    return problem.rows.replace(centre=method.centre).each(shares) + method.weights / 100
