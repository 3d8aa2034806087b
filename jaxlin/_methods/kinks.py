"""Losses with a kink, such as absolute loss: follow smooth ones as their corners sharpen.

It is an interior-point method. θ is linear in a small width, which predicts each next start.
So long as the loss proves to depend on residuals alone, it works on those, in twice the working
precision. A corner can then be narrow beside the noise, however large the scores are.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.pytree import pytree, select
from jaxlin._linalg import compensated
from jaxlin._linalg.compensated import Pair
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods import careful
from jaxlin._methods.method import Solution
from jaxlin._model.status import Status
from jaxlin._model.support import SUPPORTS
from jaxlin._problem.problem import Problem
from jaxlin._problem.space import find_space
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


def magnitudes(block: Problem, theta: Array) -> Magnitudes:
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
    score: Array  # Σ |score| where that search ended
    width: Array
    earlier: Array  # steps at greater widths
    additive: Array  # whether each loss so far was that of its residual
    running: Array

    @property
    def steps(self) -> Array:
        """Each width has its own allowance."""
        return self.search.steps


@pytree
class Kinks(careful.Careful):
    """The careful method, once for each width. `first` is what the start shows."""

    first: Magnitudes

    @classmethod
    def prepare(cls, problem: Problem, before: Solution) -> Self:
        return cls(find_space(problem), problem.total(magnitudes, before.start))

    def has_corners(self, problem: Problem) -> bool:
        return True

    def at_width(self, problem: Problem, width: Array) -> Problem:
        return smoothed(problem, width)

    def first_width(self, problem: Problem, spread: Array) -> Array:
        """`spread` is a typical residual's size, at most."""
        return jnp.maximum(spread, self.first.final_width(problem))

    def last_width(
        self, problem: Problem, score: Array, search: careful.State, additive: Array
    ) -> Array:
        """If `additive`, `search.size` is the residuals', where they are less than the scores."""
        widest, tol = self.first._replace(score=score).final_width(problem), tolerances(problem)
        narrowest = jnp.where(additive, tol.eps**0.5, 1) * widest
        return jnp.clip(tol.kink * search.size, narrowest, widest)

    def is_last(self, width: Array, last: Array) -> Array:
        """`last` wavers, as it is measured anew at each width."""
        return ~(width > 1.01 * last)

    def enough(self, problem: Problem, slope: Array, width: Array) -> Array:
        """A hundredth of what the smoothing does to one row's loss, where `slope` is `Σ |g|`."""
        return 0.01 * width * slope / problem.count

    def outcome(self, problem: Problem, path: Path) -> careful.State:
        """With many ties, rounding can swamp the two narrowest corners. The one before stands."""
        last = self.last_width(problem, path.score, path.reached, path.additive)
        stalled = path.search.status == int(Status.MAX_STEPS)
        swamped = stalled & (path.earlier > 0) & (NARROWING * path.width <= last)
        return select(swamped, path.reached, path.search)

    def init(self, problem: Problem, before: Solution) -> Path:
        found, search = self.first, super().init(problem, before)
        # The start may fit every row, and the prior yet take all that back.
        held = jnp.where(problem.penalty.flat, 0, before.start - problem.penalty.origin)
        width = self.first_width(problem, found.residual / problem.weight + problem.reach(held))
        search = search._replace(enough=self.enough(problem, found.slope, width))
        drift, additive = jnp.zeros_like(before.start), jnp.bool_(may_be_additive(problem))
        none = jnp.int32(0)
        return Path(search, search, drift, found.score, width, none, additive, problem.valid)

    def measure(self, block: Problem, path: Path) -> Any:  # type: ignore[override]
        block, search = self.at_width(block, path.width), path.search
        rows = block.rows
        score, differs = rows.scores(search.theta.high + search.step), jnp.bool_(False)
        if may_be_additive(block):
            shift, loss = jnp.where(path.additive, rows.y, 0), block.likelihood.loss
            rows = rows.replace(y=rows.y - shift, offset=rows.offset - shift)
            given, shifted = loss(score, block.rows.y), loss(score - shift, rows.y)
            same = jnp.isclose(given, shifted, tolerances(score).tie, 0, equal_nan=True)
            differs = path.additive & jnp.any(rows.live & ~same)
        return (
            super().measure(block.replace(rows=rows), search),
            rows.sum(jnp.abs(score)).mean(),
            differs,
        )

    def step(self, problem: Problem, path: Path, measured: Any) -> Path:  # type: ignore[override]
        sums, score, differs = measured
        # An exact fit's residuals are only the rounding of the scores, in twice the precision.
        sums = sums._replace(size=jnp.clip(sums.size, tolerances(score).half * score, score))
        search = super().step(self.at_width(problem, path.width), path.search, sums)
        theta, converged = _end(search), search.status == int(Status.CONVERGED)
        moved = sum(now - then for now, then in zip(theta, _end(path.reached), strict=True))
        drift = jnp.where(path.earlier > 0, moved, 0)
        last = self.last_width(problem, score, search, path.additive)
        width = jnp.maximum(NARROWING * path.width, last)
        slope = jnp.maximum(sums.slope, tolerances(problem).eps * self.first.slope)
        fresh = search._replace(
            theta=theta,
            step=NARROWING * drift,
            value=jnp.full_like(width, jnp.inf),
            slope=jnp.zeros_like(width),
            pure=jnp.bool_(False),
            enough=self.enough(problem, slope, width),
            steps=jnp.int32(-1),
            status=jnp.int32(Status.MAX_STEPS),
            running=jnp.bool_(True),
        )
        earlier = path.earlier + search.steps + 1
        narrower = Path(fresh, search, drift, score, width, earlier, path.additive, fresh.running)
        same = path._replace(search=search, running=search.running)
        following = select(converged & ~self.is_last(path.width, last), narrower, same)
        return select(differs, path._replace(additive=~differs), following)

    def finish(self, problem: Problem, path: Path, before: Solution) -> Solution:  # type: ignore[override]
        search = self.outcome(problem, path)._replace(steps=path.earlier + path.steps + 1)
        return super().finish(problem, search, before)


def _end(search: careful.State) -> Pair:
    return compensated.plus(search.theta, search.step)


def may_be_additive(problem: Problem) -> bool:
    likelihood = problem.likelihood
    return likelihood.scores == likelihood.targets == 1 and not likelihood.linked
