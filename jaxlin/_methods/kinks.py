"""Losses with a kink, such as absolute loss: follow smooth ones as their corners sharpen.

It is an interior-point method. θ is linear in a small width, which predicts each next start.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.pytree import pytree, select
from jaxlin._linalg.compensated import pair
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods import careful
from jaxlin._methods.method import Solution
from jaxlin._model.status import Status
from jaxlin._model.support import SUPPORTS
from jaxlin._problem.problem import Problem
from jaxlin._problem.totals import Largest

NARROWING = 0.2


class Magnitudes(NamedTuple):
    score: Array  # Σ |score|
    residual: Array
    slope: Array
    finest: Largest  # one over the least |y| above 0

    def final_width(self, problem: Problem) -> Array:
        """The narrowest corner that rounding of the scores leaves meaningful.

        One wild target must not widen it, so the residuals have no say. The least target keeps it
        above 0 when the scores vanish.
        """
        finest = self.finest.value
        typical = jnp.maximum(self.score / problem.weight, 1 / jnp.where(finest > 0, finest, 1))
        return tolerances(problem).kink * typical


def sizes(block: Problem, theta: Array) -> Magnitudes:
    rows, score = block.rows, block.rows.scores(theta)
    y = SUPPORTS[block.likelihood.support].observed(rows.y)
    sums = (score, (score.T - y.T).T, block.likelihood.slopes(score, rows.y)[1])
    finest = rows.masked(jnp.where(y != 0, 1 / jnp.abs(y), 0)).max()
    score, residual, slope = (rows.sum(jnp.abs(v)).mean() for v in sums)
    return Magnitudes(score, residual, slope, Largest(finest))


def smoothed(problem: Problem, width: Array) -> Problem:
    likelihood = problem.likelihood
    smooth = likelihood.replace(density=likelihood.smoothed, smoothed=None)
    return problem.replace(likelihood=smooth.with_hyper({"width": width}))


class Path(NamedTuple):
    search: careful.State
    reached: careful.State  # the end of the last search that converged
    drift: Array  # how the last narrowing moved θ
    sizes: Magnitudes  # at the start
    width: Array
    earlier: Array  # steps at greater widths
    running: Array

    @property
    def steps(self) -> Array:
        """Each width has its own allowance."""
        return self.search.steps


@pytree
class Kinks(careful.Careful):
    """The careful method, once for each width."""

    def init(self, problem: Problem, before: Solution) -> Path:
        found, search = problem.total(sizes, before.start), super().init(problem, before)
        width = jnp.maximum(found.residual / problem.weight, found.final_width(problem))
        search = search._replace(enough=_enough(problem, found, width))
        drift = jnp.zeros_like(before.start)
        return Path(search, search, drift, found, width, jnp.int32(0), problem.valid)

    def measure(self, block: Problem, path: Path) -> Any:  # type: ignore[override]
        return super().measure(smoothed(block, path.width), path.search)

    def step(self, problem: Problem, path: Path, sums: Any) -> Path:  # type: ignore[override]
        search = super().step(problem, path.search, sums)
        theta, converged = search.theta.high + search.step, search.status == int(Status.CONVERGED)
        moved = theta - path.reached.theta.high - path.reached.step
        drift = jnp.where(path.earlier > 0, moved, 0)
        last = path.sizes._replace(score=search.size * problem.weight).final_width(problem)
        width = jnp.maximum(NARROWING * path.width, last)
        fresh = search._replace(
            theta=pair(theta),
            step=NARROWING * drift,
            value=jnp.full_like(width, jnp.inf),
            slope=jnp.zeros_like(width),
            pure=jnp.bool_(False),
            enough=_enough(problem, path.sizes, width),
            steps=jnp.int32(-1),
            status=jnp.int32(Status.MAX_STEPS),
            running=jnp.bool_(True),
        )
        earlier = path.earlier + search.steps + 1
        narrower = Path(fresh, search, drift, path.sizes, width, earlier, fresh.running)
        same = path._replace(search=search, running=search.running)
        return select(converged & (path.width > 1.01 * last), narrower, same)

    def finish(self, problem: Problem, path: Path, before: Solution) -> Solution:  # type: ignore[override]
        # With many ties, rounding can swamp the two narrowest corners. The one before stands.
        last = path.sizes._replace(score=path.reached.size * problem.weight).final_width(problem)
        stalled = path.search.status == int(Status.MAX_STEPS)
        swamped = stalled & (path.earlier > 0) & (NARROWING * path.width <= last)
        search = select(swamped, path.reached, path.search)
        return super().finish(problem, search._replace(steps=path.earlier + path.steps + 1), before)


def _enough(problem: Problem, found: Magnitudes, width: Array) -> Array:
    """A hundredth of what the smoothing does to one row's loss."""
    return 0.01 * width * found.slope / problem.count
