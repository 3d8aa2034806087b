"""L-BFGS from the Gram matrix: each step is two matrix products for all lanes together.

A Hessian costs O(nd²) in every lane. `h̄·G + prior`, with the mean curvature `h̄`, is shared by
the lanes and is close enough that a few secant pairs supply the rest. Lanes with weights of their
own, such as folds or a bootstrap, share the centre and `G` of their mean weights.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.control import cond
from jaxlin._jax.lanes import any_lane, pooled
from jaxlin._jax.pytree import pytree, select
from jaxlin._linalg.factor import cholesky
from jaxlin._linalg.gram import Gram, spectrum
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods.method import BACKTRACK, Method, Solution, overshot
from jaxlin._model.likelihood import Likelihood
from jaxlin._problem.problem import Problem
from jaxlin._problem.rows import Rows

MEMORY = 6
STALE = 0.25  # of a typical working residual
PATIENCE, LONGEST = 40, 150  # steps; the more parameters, the dearer the Hessian that follows


class Sizes(NamedTuple):
    """The yardsticks of a step. They cost as much as the slopes, and change far less."""

    slope: Array  # Σ |g|
    curvature: Array  # Σ h, for each score

    @property
    def unit(self) -> Array:
        """A typical working residual."""
        return self.slope / self.curvature.sum()


class State(NamedTuple):
    theta: Array  # about the shared centre
    gradient: Array
    step: Array
    moves: Array  # the last steps, newest first
    turns: Array  # the changes in gradient that they caused
    sizes: Sizes
    drift: Array  # how far the scores have moved since those were measured, in their unit
    steps: Array
    near: Array
    certified: Array
    running: Array


class Sums(NamedTuple):
    gradient: Array
    sizes: Sizes


@pytree
class LBFGS(Method):
    """`gram` is for a total weight of 1."""

    centre: Array
    gram: Gram

    apart = staticmethod(lambda problem, *_: problem.rows.X)

    @classmethod
    def prepare(cls, problem: Problem) -> Self:
        rows = problem.rows
        own = jnp.ones_like(problem.weight), rows.weights / problem.weight, rows.centre
        sound = jnp.isfinite(rows.centre.sum()) & (rows.weights.min() >= 0) & (problem.weight > 0)
        lanes, weights, centre = pooled(rows.X, jax.tree.map(lambda a: jnp.where(sound, a, 0), own))
        return cls.about(rows.replace(weights=weights / lanes, centre=centre / lanes), problem)

    @classmethod
    def about(cls, rows: Rows, problem: Problem) -> Self:
        """With the centre and the weights of these rows."""
        weights = rows.weights / rows.weights.sum()
        shared = Rows(rows.X, weights, weights, weights, rows.centre, rows.intercept)
        matrix = shared.total(lambda block: block.square(block.weights))
        return cls(
            rows.centre,
            Gram(matrix, spectrum(matrix, problem.present) if problem.isotropic else None),
        )

    def determines(self, problem: Problem) -> Array:
        """Whether the columns that no prior holds are independent, beyond doubt."""
        flat = problem.coordinates.table(problem.penalty.flat).any(axis=-1)
        factor = cholesky(self.gram.matrix, jnp.where(flat, 0, jnp.inf).astype(problem.dtype))
        floor = jnp.pad(problem.column_floor, (0, int(problem.rows.intercept)))
        inflation = factor.inflation(jnp.sqrt(jnp.diag(self.gram.matrix) + floor))
        return tolerances(problem).flat * inflation.max() < 1

    def recentred(self, problem: Problem) -> Problem:
        column_max = problem.column_max + jnp.abs(problem.rows.centre - self.centre)
        return problem.replace(rows=problem.rows.replace(centre=self.centre), column_max=column_max)

    def init(self, problem: Problem, before: Solution) -> State:
        theta = self.recentred(problem).coordinates.to_theta(before.params)
        zero, memory = jnp.zeros_like(theta), jnp.zeros((MEMORY, len(theta)), theta.dtype)
        no, sizes = jnp.bool_(False), Sizes(zero[0], jnp.zeros_like(problem.level))
        stale, steps = zero[0] + jnp.inf, jnp.int32(0)
        return State(theta, zero, zero, memory, memory, sizes, stale, steps, no, no, problem.valid)

    def measure(self, block: Problem, state: State) -> Sums:
        rows, likelihood = block.rows.replace(centre=self.centre), block.likelihood
        score = rows.scores(state.theta + state.step)

        def plain() -> tuple[Array, Sizes]:
            g = rows.weighted(likelihood.slopes(score, rows.y)[1])
            return g, jax.tree.map(jnp.zeros_like, state.sizes)

        stale = _is_stale(block, state) & state.running
        g, sizes = cond(any_lane(stale), lambda: slopes_and_sizes(likelihood, rows, score), plain)
        return Sums(rows.transpose(g), sizes)

    def step(self, problem: Problem, state: State, sums: Sums) -> State:
        problem, tol, trial = self.recentred(problem), tolerances(problem), state.theta + state.step
        gradient = problem.penalty.free(sums.gradient + problem.penalty.gradient(trial))
        fresh = _is_stale(problem, state)
        sizes = select(fresh, sums.sizes, state.sizes)
        moves = jnp.vstack([state.step, state.moves[:-1]])
        turns = jnp.vstack([gradient - state.gradient, state.turns[:-1]])
        guess = functools.partial(self.first_guess, problem, sizes.curvature)
        step = -two_loops(guess, moves, turns, gradient)

        # A feature moves a score by at most this, and the features' signs are unrelated.
        moved = problem.coordinates.table(step * problem.per_place(problem.column_max, 1))
        move, reach = jnp.linalg.norm(moved, axis=0).max() / sizes.unit, problem.reach(step)
        # Only a proper prior can certify. Without one, a Newton step follows, and does the rest.
        proper = jnp.all(problem.penalty.precision[: problem.coef_count] > 0)
        near = jnp.where(
            proper, move <= tol.quasi_newton_step, reach <= tol.newton_step / 4 * sizes.unit
        )
        certified = (
            near & proper & (_distance(problem, gradient, sizes) <= tol.newton_step * sizes.unit)
        )
        done = certified | (near & ~proper) | ~(reach > problem.rounding(trial))
        drift = jnp.where(fresh, 0, state.drift) + move
        forward = State(
            trial, gradient, step, moves, turns, sizes, drift, state.steps, near, certified, ~done
        )
        back = state._replace(step=BACKTRACK * state.step)
        state = select(overshot(gradient, state.step, state.gradient @ state.step), back, forward)
        steps, patience = state.steps + 1, max(PATIENCE, min(len(trial) // 8, LONGEST))
        return state._replace(steps=steps, running=state.running & (steps < patience))

    def first_guess(self, problem: Problem, curvature: Array, v: Array) -> Array:
        """`(h̄·G + prior)⁻¹ v`, for each score apart."""
        table = problem.coordinates.table
        precision, shared = table(problem.penalty.precision), problem.shared_precision
        if not curvature.ndim:
            return self.gram.factor(curvature, precision, shared).solve(v)

        def solve(h: Array, v: Array) -> Array:
            return self.gram.factor(h, precision.min(axis=1), shared).solve(v)

        if self.gram.spectrum is None:  # one factorisation serves all
            curvature = curvature.mean()
        each = jax.vmap(solve, (0 if curvature.ndim else None, 1), 1)
        if problem.shiftable is None:
            return problem.penalty.free(each(curvature, table(v)).ravel())
        # Softmax has no curvature along a common shift, so the step keeps clear of one.
        v, classes = table(v), precision.shape[1]
        v = v.at[:, 0].add(-v.sum(axis=1) * problem.shiftable)
        step = each(curvature * classes / (classes - 1), v - v.mean(axis=1, keepdims=True))
        return problem.coordinates.anchored((step - step.mean(axis=1, keepdims=True)).ravel())

    def finish(self, problem: Problem, state: State, before: Solution) -> Solution:
        theta = state.theta + jnp.where(state.near, state.step, 0)
        theta = problem.coordinates.to_theta(self.recentred(problem).coordinates.to_params(theta))
        return before.certified(problem, theta, state.certified, steps=state.steps)


def _is_stale(problem: Problem, state: State) -> Array:
    return ~(state.drift <= STALE) | (not problem.likelihood.log_concave)


def slopes_and_sizes(likelihood: Likelihood, rows: Rows, score: Array) -> tuple[Array, Sizes]:
    """With K scores, `v · Hv` for random signs `v` has the mean of `diag(H)`, at 1/K the cost."""
    signs = np.random.default_rng(0).choice([-1, 1], score.shape) if score.ndim > 1 else 1
    probe = jnp.zeros_like(score) + jnp.asarray(signs, score.dtype)
    g, h = jax.jvp(lambda s: likelihood.slopes(s, rows.y)[1], (score,), (probe,))
    if not likelihood.log_concave:  # NaN stands in for a test, which would be a reduction
        h = jnp.where((h >= 0) & (score.ndim == 1), h, jnp.nan)
    g, h = lax.optimization_barrier((rows.weighted(g), rows.weighted(h * probe)))
    return g, Sizes(jnp.abs(g).sum(), h.sum(axis=0))


def two_loops(first_guess: Callable[[Array], Array], moves: Array, turns: Array, v: Array) -> Array:
    """The L-BFGS product `H⁻¹ v`. A pair that shows no positive curvature is skipped."""
    curvatures = jnp.sum(moves * turns, axis=1)
    pairs = moves, turns, jnp.where(curvatures > 0, 1 / curvatures, 0)

    def newest_first(v: Array, pair: tuple) -> tuple[Array, Array]:
        move, turn, rho = pair
        alpha = rho * (move @ v)
        return v - alpha * turn, alpha

    def oldest_first(result: Array, pair: tuple) -> tuple[Array, None]:
        move, turn, rho, alpha = pair
        return result + (alpha - rho * (turn @ result)) * move, None

    v, alphas = lax.scan(newest_first, v, pairs)
    return lax.scan(oldest_first, first_guess(v), (*pairs, alphas), reverse=True)[0]


def _distance(problem: Problem, gradient: Array, sizes: Sizes) -> Array:
    """A bound on the typical change in score that a true Newton step would make.

    With the intercept eliminated, the Hessian of convex losses is at least the prior's precision.
    Eliminating it mixes its slope into the others, by at most each column's largest value.
    """
    d, table = len(problem.present), problem.coordinates.table
    slopes, precision = jnp.abs(table(gradient)), table(problem.penalty.precision)[:d]
    of_intercept = slopes[d:].sum(axis=0)
    slopes = slopes[:d] + jnp.tensordot(problem.column_max, of_intercept, 0)
    decrement = jnp.sum(of_intercept**2 / sizes.curvature) + jnp.sum(slopes**2 / precision)
    # A class whose intercept runs away has little slope, but just as little curvature.
    return jnp.maximum(
        jnp.sqrt(decrement / sizes.curvature.sum()), jnp.max(of_intercept / sizes.curvature)
    )
