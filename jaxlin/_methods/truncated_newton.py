"""Newton's method with no Hessian, for many scores: conjugate gradients solve for each step.

They need only `H v`, one pass each, and the `preconditioner` of L-BFGS serves them too.

They are blind to a direction in which slope and curvature have both all but vanished, as where some
rows separate under a wide prior or none. So the last solve is for a random `probe`, with a part in
every direction. Its solution stays small only if the Hessian is far from singular.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.control import while_loop
from jaxlin._jax.lanes import everything
from jaxlin._jax.pytree import pytree, select
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods import separation
from jaxlin._methods.coverage import determines
from jaxlin._methods.method import BACKTRACK, Method, Solution, overshot
from jaxlin._methods.preconditioner import MeanGram, first_guess, mean_gram
from jaxlin._methods.sizes import Sizes, intercept_step, slopes_and_sizes
from jaxlin._problem.local import loss_at
from jaxlin._problem.problem import Problem
from jaxlin._problem.totals import Largest

PATIENCE = 150  # Newton steps, counting those that are cut back
PRODUCTS = 3000  # of all those steps together
ROUGH = 0.1  # the residual that a step may leave while the optimum is far
NEAR = 0.03  # of a typical working residual: a change in score after which steps are solved well
PROBED = 3e-4  # at most this residual of the probe is left: far less than one direction's part


class State(NamedTuple):
    """The next pass looks at `theta + step`."""

    theta: Array
    step: Array
    slope: Array
    solved: Array  # whether `step` is Newton's, to full accuracy
    products: Array
    steps: Array
    certified: Array
    running: Array


class Sums(NamedTuple):
    gradient: Array
    sizes: Sizes
    move: Largest
    evidence: separation.Evidence
    loss: Array | None  # only if the density `may_vanish`


@pytree
class TruncatedNewton(Method):
    gram: MeanGram
    absent: Array
    probe: Array

    apart = staticmethod(everything)

    @classmethod
    def prepare(cls, problem: Problem, before: Solution) -> Self:
        gram = mean_gram(problem, problem.rows.centre, problem.rows.weights)
        return cls(gram, separation.absent_classes(problem), problem.total(_probe))

    def init(self, problem: Problem, before: Solution) -> State:
        theta = before.resumed()
        no, zero = jnp.bool_(False), jnp.zeros_like(theta)
        return State(
            theta, zero, zero[0] - jnp.inf, no, jnp.int32(0), jnp.int32(0), no, problem.valid
        )

    def measure(self, block: Problem, state: State) -> Sums:
        rows, trial = block.rows, state.theta + state.step
        g, sizes = slopes_and_sizes(block.likelihood, rows, rows.scores(trial))
        return Sums(
            rows.transpose(g),
            sizes,
            Largest(rows.masked(jnp.abs(rows.times(state.step))).max()),
            separation.examine_iterate(block, trial, self.absent),
            loss_at(block, trial) if block.likelihood.may_vanish else None,
        )

    def step(self, problem: Problem, state: State, sums: Sums) -> State:
        tol, trial = tolerances(problem), state.theta + state.step
        gradient = problem.penalty.free(sums.gradient + problem.penalty.gradient(trial))
        unit = sums.sizes.unit(problem)
        move = sums.move.value / unit
        near = state.solved & (move <= tol.newton_step)
        near &= intercept_step(problem, sums.gradient, sums.sizes) <= tol.newton_step * unit
        possible = near if sums.loss is None else near & jnp.isfinite(sums.loss)
        certified = determines(self.gram.matrix, problem, sums.sizes.curvature, possible)
        done = near | sums.evidence.separable
        retry = overshot(gradient, state.step, state.slope) & (move > tol.newton_step)
        wanted = jnp.where(move <= NEAR, tol.newton_step, ROUGH)
        wanted = jnp.where(done | retry, jnp.inf, jnp.where(state.steps > 0, wanted, ROUGH))
        target = jnp.where(certified, problem.penalty.free(self.probe), -gradient)
        wanted = jnp.where(certified, min(tol.newton_step, PROBED), wanted)
        most = jnp.where(certified, 1 / tol.newton_step, jnp.inf)
        step, left, products = self._solve(
            problem, trial, target, sums.sizes, (wanted, most), state.products
        )
        certified &= left <= wanted
        forward = state._replace(
            theta=trial, step=step, slope=gradient @ step, solved=left <= tol.newton_step
        )
        back = state._replace(
            step=BACKTRACK * state.step, slope=BACKTRACK * state.slope, solved=certified
        )
        running = (
            ~done & (state.steps < PATIENCE) & (products < PRODUCTS) & jnp.isfinite(step).all()
        )
        following = select(retry & ~done, back, forward)
        return following._replace(
            products=products, steps=state.steps + 1, certified=certified, running=running
        )

    def _solve(
        self,
        problem: Problem,
        theta: Array,
        target: Array,
        sizes: Sizes,
        limits: tuple[Array, Array],
        products: Array,
    ) -> tuple[Array, Array, Array]:
        """`H⁻¹ target`, until the residual is a `wanted` share of it, and the share reached.

        It gives up, with a share of `inf`, at `most` times the size that the preconditioner gives.
        """
        wanted, most = limits

        def times(v: Array) -> Array:
            prior = problem.penalty.hessian_times(theta, v[:, None])[:, 0]
            return problem.penalty.free(problem.total(_product, theta, v) + prior)

        def advance(state: tuple) -> tuple:
            x, residual, direction, size, count = state
            product = times(direction)
            length = size / (direction @ product)
            residual = residual - length * product
            guess = first_guess(self.gram, problem, sizes, residual)
            next_size = residual @ guess
            direction_ = guess + next_size / size * direction
            return x + length * direction, residual, direction_, next_size, count + 1

        def vast(x: Array) -> Array:
            return jnp.abs(x @ target) > most * first

        guess = first_guess(self.gram, problem, sizes, target)
        first = target @ guess
        x, _, _, size, products = while_loop(
            lambda s: (s[3] > wanted**2 * first) & (s[4] < PRODUCTS) & ~vast(s[0]),
            advance,
            (0 * target, target, guess, first, products),
        )
        left = jnp.where(first == 0, 0, jnp.sqrt(size / first))
        return x, jnp.where(vast(x), jnp.inf, left), products

    def finish(self, problem: Problem, state: State, before: Solution) -> Solution:
        return before.certified(
            problem, state.theta, state.certified, steps=before.steps + state.steps
        )


def _probe(block: Problem) -> Array:
    """A gradient from random slopes, whose covariance is like the preconditioner."""
    slopes = np.random.default_rng(0).normal(size=block.rows.offset.shape).astype(block.dtype)
    if block.shiftable is not None:
        slopes -= slopes.mean(axis=1, keepdims=True)
    return block.rows.transpose(jnp.sqrt(block.rows.weights)[:, None] * slopes)


def _product(block: Problem, theta: Array, v: Array) -> Array:
    rows = block.rows
    _, hvp = block.likelihood.slopes_along(rows.scores(theta), rows.y, rows.times(v))
    return rows.transpose(rows.weighted(hvp))
