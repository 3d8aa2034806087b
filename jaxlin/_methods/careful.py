"""Newton's method for every problem that the fast methods cannot certify.

It searches only the subspace that holds the answer, so rank is settled beforehand. Each pass
measures the Hessian in the basis that whitened the last one, so conditioning is never squared.
Scores and gradients have twice the working precision, so on a quadratic objective the steps are
iterative refinement, and end at the exact solution of the rounded problem.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.lanes import everything
from jaxlin._jax.pytree import pytree, select
from jaxlin._linalg import compensated
from jaxlin._linalg.compensated import Pair, pair
from jaxlin._linalg.factor import whiten
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods import separation
from jaxlin._methods.method import Method, Solution, retreat
from jaxlin._model.status import Status
from jaxlin._problem.accurate import accurate_params, accurate_terms
from jaxlin._problem.local import damped, diagonal, flat_damping
from jaxlin._problem.problem import Problem
from jaxlin._problem.space import Space, amplification, find_space

SUFFICIENT = 1e-4  # Armijo's share of the promised decrease
ASTRAY = 6  # steps, after which a search that has left its face goes no further
SWAMPING = 10  # a bound on a whitened Hessian's rounding, beyond which short steps prove nothing


class State(NamedTuple):
    """The next pass looks at `theta + step`."""

    theta: Pair
    step: Array
    value: Array  # the objective at theta
    slope: Array  # its derivative along step
    length: Array  # the share of the Newton step that is left after backtracking
    pure: Array  # whether step is a whole Newton step, from a positive definite Hessian
    damping: Array  # curvature added to every row after a step that was too long
    streak: Array  # steps accepted since then
    unit: Array  # a typical working residual
    size: Array  # a typical score
    basis: Array
    enough: Array  # a promised decrease that ends the search
    steps: Array
    status: Array
    running: Array


class Sums(NamedTuple):
    loss: Array
    gradient: Pair
    hessian: Array  # in the state's basis
    magnitude: Array  # what the loss's rounding is relative to
    slope: Array  # Σ |g|
    curvature: Array  # Σ |h|
    size: Array  # Σ |score|, where it has curvature: an offset that masks a row may be vast
    moved: Array  # Σ (the step's change in score)²
    restless: Array  # whether the step changed some score noticeably
    evidence: separation.Evidence
    halfway: Array | None  # the loss's derivative along the step, in the middle of it


@pytree
class Careful(Method):
    space: Space

    apart = staticmethod(everything)

    @classmethod
    def prepare(cls, problem: Problem, before: Solution) -> Self:
        return cls(find_space(problem))

    def init(self, problem: Problem, before: Solution) -> Any:
        """Treat the start as a step from the origin, so that one that overflows is cut back."""
        zero, count, origin = jnp.zeros((), problem.dtype), jnp.int32(0), problem.penalty.origin
        return State(
            theta=pair(origin),
            step=self.space.project(before.start - origin),
            value=zero + jnp.inf,
            slope=zero,
            length=zero + 1,
            pure=jnp.bool_(False),
            damping=zero,
            streak=count,
            unit=zero + 1,
            size=zero,
            basis=self.space.basis,
            enough=zero,
            steps=count - 1,
            status=count + int(Status.MAX_STEPS),
            running=problem.valid,
        )

    def measure(self, block: Problem, state: State) -> Any:
        rows, tol = block.rows, tolerances(block)
        trial = compensated.add(state.theta, pair(state.step))
        score, loss, g, h = accurate_terms(block, trial)
        move, own = rows.times(block.seen(state.step)), diagonal(h)
        noticeable = tol.careful_step * state.unit + 8 * tol.eps * (jnp.abs(score) + state.size)
        h = damped(h, state.damping + self.least_damping(block, score, g.high, h))
        rays = jnp.stack([state.step, trial.high], axis=1)
        return Sums(
            loss=rows.sum(loss),
            gradient=rows.accurate_transpose(g),
            hessian=rows.gram(rows.weighted(h), block.seen(state.basis)),
            magnitude=rows.sum(1 + jnp.abs(loss))
            + rows.sum(_cancelled(block, score, g.high, own)).sum(),
            slope=rows.sum(jnp.abs(g.high)).sum(),
            curvature=rows.sum(jnp.abs(own)).sum(),
            size=rows.sum(jnp.where(own == 0, 0, jnp.abs(score))).mean(),
            moved=rows.sum(move**2).sum(),
            restless=jnp.any(rows.masked(~(jnp.abs(move) <= noticeable), False)),
            evidence=separation.examine(block, rays, score, state.unit),
            halfway=self._halfway(block, score, move),
        )

    def least_damping(self, block: Problem, score: Array, g: Array, h: Array) -> Array:
        return flat_damping(g, h)

    def has_corners(self, problem: Problem) -> bool:
        """Whether the loss may bend so sharply that a step's two ends say little of its middle."""
        return problem.likelihood.robust

    def _halfway(self, block: Problem, score: Array, move: Array) -> Array | None:
        if block.penalty.curved or not (block.likelihood.log_concave and self.has_corners(block)):
            return None
        return block.rows.sum(
            block.likelihood.slopes(score - move / 2, block.rows.y)[1] * move
        ).sum()

    def step(self, problem: Problem, state: State, sums: Sums) -> Any:
        """Accept the trial point and plan a Newton step from it, or go back for a shorter one."""
        tol, penalty = tolerances(problem), problem.penalty
        trial = compensated.plus(state.theta, state.step)
        value = sums.loss + penalty.value(trial.high)
        high, low = map(problem.seen, sums.gradient)
        gradient = penalty.free((high + penalty.gradient(trial.high)) + low)

        # Near the optimum the decrease drowns in rounding, but the slope still shows an overshoot.
        lower = value <= state.value + SUFFICIENT * state.slope
        slack = 16 * tol.eps if penalty.curved else tol.half  # a slope could hide a prior's spike
        level = value <= state.value + slack * sums.magnitude
        gentle = gradient @ state.step <= -0.8 * state.slope
        if sums.halfway is not None:  # a convex function rises by at most these slopes' mean
            middle = penalty.gradient(state.theta.high + state.step / 2) @ state.step
            gentle = sums.halfway + middle + gradient @ state.step <= 0
            lower &= value < state.value - 8 * tol.eps * sums.magnitude
        finite = jnp.isfinite(value + sums.curvature) & jnp.isfinite(gradient).all()
        small = ~sums.restless | (level & (-state.slope <= state.enough))
        small &= penalty.holds_over(state.theta.high, state.step, tol.newton_step)
        if problem.likelihood.linked:
            # Vast scores round so coarsely that any step is small. It must promise little too.
            small &= -state.slope <= tol.careful_step * (problem.weight + sums.curvature)
        accepted = finite & (lower | (level & gentle) | (state.pure & small))

        forward = self._newton(problem, state._replace(theta=trial, value=value), sums, gradient)
        following = select(accepted, forward, retreat(state, _with_prior(penalty, state, sums)))
        separable = accepted & sums.evidence.separable
        converged = accepted & state.pure & small & forward.pure
        # A small step may yet have left a corner, or the last rows that held a direction.
        if sums.halfway is not None:
            converged &= -forward.slope <= jnp.maximum(-state.slope, state.enough)
        elif not problem.likelihood.quadratic:
            converged &= (
                problem.reach(forward.step)
                <= problem.reach(state.step) + tol.careful_step * state.unit
            )
        converged &= ~self.space.vague | _is_settled(problem, forward, sums)
        status = jnp.where(converged, int(Status.CONVERGED), state.status)
        over = separable | converged | (following.length < tol.eps**3)
        if not self.has_corners(problem):
            over |= penalty.has_left(following.theta.high) & (state.steps >= ASTRAY)
        return following._replace(
            steps=state.steps + 1,
            status=jnp.where(separable, int(Status.SEPARABLE), status),
            running=~over,
        )

    def _newton(self, problem: Problem, state: State, sums: Sums, gradient: Array) -> State:
        """Newton's step with `|H|` for `H`, which always descends, plus a push off any saddle."""
        prior = _damped_prior(problem.penalty, state)
        whitening = whiten(sums.hessian + prior, self.space.live)
        basis = state.basis @ whitening.transform
        whitened = gradient @ basis
        escape = whitening.downhill * jnp.where(whitening.downhill @ whitened > 0, -1, 1)
        newton = basis @ (escape - whitened)
        resolved = whitening.condition < 0.01 / tolerances(basis).eps
        unit = problem.unit(sums.slope, sums.curvature)
        return state._replace(
            step=newton,
            slope=whitened @ (escape - whitened),  # `gradient @ newton` may cancel to 0
            length=jnp.ones_like(state.length),
            pure=resolved & (state.damping == 0),
            damping=jnp.where(state.streak < 2, state.damping / 10, 0),
            streak=state.streak + 1,
            unit=jnp.where(jnp.isfinite(unit), unit, state.unit),
            size=sums.size / problem.weight,
            basis=basis,
        )

    def finish(self, problem: Problem, state: State, before: Solution) -> Solution:
        """Take the last, tiny step, and name the outcome."""
        converged = state.status == int(Status.CONVERGED)
        theta = compensated.add(state.theta, pair(jnp.where(converged, state.step, 0)))
        many = converged & self.space.undetermined.any()
        status = jnp.where(many, int(Status.RANK_DEFICIENT), state.status)
        if self.space.swamped is not None:
            status = jnp.where(many & self.space.swamped, int(Status.MAX_STEPS), status)
        return before.ended(
            problem,
            theta.high + theta.low,
            jnp.where(state.value == jnp.inf, int(Status.DIVERGED), status),
            params=accurate_params(problem, theta),
            steps=state.steps,
            rank=self.space.live.sum(dtype=jnp.int32),
            squares=jnp.full_like(before.squares, jnp.nan),
        )


def _damped_prior(penalty: Any, state: State) -> Array:
    """Its Hessian in the state's basis. Damping the rows leaves their null space to the prior."""
    theta, basis = state.theta.high, state.basis
    hessian = penalty.hessian_in(theta, basis)
    if not penalty.curved:
        return hessian
    damping = penalty.damping(theta, state.damping * state.unit**2)
    return hessian + basis.T @ (damping[:, None] * basis)


def _with_prior(penalty: Any, state: State, sums: Sums) -> Sums:
    """What damping resists has `moved` in the prior too, if that is damped."""
    if not penalty.curved:
        return sums
    moved = penalty.stiffness(state.theta.high) @ (state.step * state.unit) ** 2
    return sums._replace(moved=sums.moved + moved)


def _is_settled(problem: Problem, state: State, sums: Sums) -> Array:
    """Whether θ is at rest in directions that no score shows, and not for rounding's curvature."""
    tol = tolerances(problem)
    still = problem.reach(state.step) <= tol.factor * problem.reach(state.theta.high)
    return still & (amplification(problem, state.basis, sums.curvature) * tol.eps < SWAMPING)


def _cancelled(block: Problem, score: Array, g: Array, h: Array) -> Array:
    """The size of what may cancel in a row's loss. Under a link that is about its curvature.

    Otherwise the curvature has units. Too large a size is harmless only if the objective is convex.
    """
    if block.likelihood.linked or (block.likelihood.log_concave and not block.penalty.curved):
        return jnp.abs(h)
    return 16 * tolerances(g).half * jnp.abs(g * score)
