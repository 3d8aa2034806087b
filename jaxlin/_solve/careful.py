"""Newton's method for every problem that the fast methods cannot certify.

It searches only the subspace that holds the answer, so rank is settled beforehand. Each pass
measures the Hessian in the basis that whitened the last one, so conditioning is never squared.
Scores and gradients have twice the working precision, so on a quadratic objective the steps are
iterative refinement, and end at the exact solution of the rounded problem.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._linalg import compensated
from jaxlin._linalg.compensated import Pair, pair
from jaxlin._linalg.factor import whiten
from jaxlin._linalg.lanes import select
from jaxlin._linalg.tolerances import tolerances
from jaxlin._solve import separation
from jaxlin._solve.problem import Problem
from jaxlin._solve.space import Space, find_space
from jaxlin._solve.status import Status

RUNNING = -1
SUFFICIENT = 1e-4  # Armijo's share of the promised decrease


class Solution(NamedTuple):
    """`intercept` is the one for uncentred data, computed before θ was rounded."""

    theta: Array
    intercept: Array
    status: Array
    steps: Array
    rank: Array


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
    live: Array
    enough: Array  # a promised decrease that ends the search
    steps: Array
    status: Array


class Sums(NamedTuple):
    loss: Array
    gradient: Pair
    hessian: Array  # in the state's basis
    magnitude: Array  # Σ 1 + |loss| + |h|: what the loss's rounding is relative to
    force: Array  # Σ |g|
    stiffness: Array  # Σ |h|
    size: Array  # Σ |score|
    moved: Array  # Σ (the step's change in score)²
    restless: Array  # whether the step changed some score noticeably
    evidence: separation.Evidence


def init(problem: Problem, space: Space, start: Array, max_gain: Array | float = 0.0) -> State:
    """Treat `start` as a step from the origin, so that one where the loss overflows is cut back."""
    zero, count = jnp.zeros((), start.dtype), jnp.int32(0)
    return State(
        theta=pair(problem.origin),
        step=space.project(start - problem.origin),
        value=zero + jnp.inf,
        slope=zero,
        length=zero + 1,
        pure=jnp.bool_(False),
        damping=zero,
        streak=count,
        unit=zero + 1,
        size=zero,
        basis=space.basis,
        live=space.live,
        enough=zero + max_gain,
        steps=count - 1,
        status=count + RUNNING,
    )


def accurate_terms(problem: Problem, theta: Pair) -> tuple[Array, Array, Pair, Array]:
    """Each row's score, loss, slope and curvature, the slope to twice the working precision."""
    likelihood, y = problem.likelihood, problem.rows.y
    score = problem.rows.accurate_scores(theta)
    loss, g, h = likelihood.terms(score.high, y)
    if not likelihood.quadratic:
        return score.high, loss, compensated.exact_sum(g, h * score.low), h
    # Expanding about `y` keeps the digits of a large residual that `g` rounds away.
    _, slope_at_y, curvature_at_y = likelihood.terms(y, y)
    rise = compensated.multiply(compensated.add(score, pair(-y)), pair(h))
    slope = compensated.add(rise, pair(slope_at_y))
    return score.high, loss, select(curvature_at_y == h, slope, pair(g)), h


def measure(problem: Problem, state: State) -> Sums:
    rows, tol = problem.rows, tolerances(state.step)
    trial = compensated.add(state.theta, pair(state.step))
    score, loss, g, h = accurate_terms(problem, trial)
    move = rows.scores(state.step)
    noticeable = tol.careful_step * state.unit + 8 * tol.eps * (jnp.abs(score) + state.size)
    evidence = separation.Evidence(jnp.bool_(False), jnp.bool_(False))
    if not problem.likelihood.quadratic:
        rays = jnp.stack([state.step, trial.high], axis=1)
        evidence = separation.examine(problem, rays, score, state.unit)
    return Sums(
        loss=rows.sum(loss),
        gradient=rows.accurate_transpose(g),
        hessian=rows.gram(rows.weighted(h + state.damping), state.basis),
        magnitude=rows.sum(1 + jnp.abs(loss) + jnp.abs(h)),
        force=rows.sum(jnp.abs(g.high)),
        stiffness=rows.sum(jnp.abs(h)),
        size=rows.sum(jnp.abs(score)),
        moved=rows.sum(move**2),
        restless=jnp.any(rows.keep & ~(jnp.abs(move) <= noticeable)),
        evidence=evidence,
    )


def step(problem: Problem, state: State, sums: Sums) -> State:
    """Accept the trial point and plan a Newton step from it, or go back and try a shorter one."""
    eps = tolerances(state.step).eps
    trial = compensated.exact_sum(*compensated.add(state.theta, pair(state.step)))
    value = sums.loss + problem.prior_loss(trial.high)
    gradient = (sums.gradient.high + problem.prior_gradient(trial.high)) + sums.gradient.low
    gradient = jnp.where(problem.pinned, 0, gradient)

    # Near the optimum the decrease drowns in rounding, but the slope still shows an overshoot.
    lower = value <= state.value + SUFFICIENT * state.slope
    level = value <= state.value + eps**0.5 * sums.magnitude
    gentle = gradient @ state.step <= -0.8 * state.slope
    finite = jnp.isfinite(value + sums.stiffness) & jnp.isfinite(gradient).all()
    settled = state.pure & (~sums.restless | (-state.slope <= state.enough))
    accepted = finite & (lower | (level & gentle) | settled)

    forward = _plan(problem, state._replace(theta=trial, value=value), sums, gradient)
    following = select(accepted, forward, _retreat(state, sums))
    status = jnp.select(
        [
            accepted & sums.evidence.separable,
            accepted & settled & forward.pure,
            following.length < eps**3,
        ],
        [int(Status.SEPARABLE), int(Status.CONVERGED), int(Status.MAX_STEPS)],
        RUNNING,
    )
    return following._replace(steps=state.steps + 1, status=status.astype(jnp.int32))


def _plan(problem: Problem, state: State, sums: Sums, gradient: Array) -> State:
    """Newton's step with `|H|` for `H`, which always descends, plus a push off any saddle."""
    prior = state.basis.T @ (problem.penalty[:, None] * state.basis)
    whitening = whiten(sums.hessian + prior, state.live)
    basis = state.basis @ whitening.transform
    whitened = gradient @ basis
    push = whitening.downhill * jnp.where(whitening.downhill @ whitened > 0, -1, 1)
    newton = basis @ (push - whitened)
    resolved = whitening.condition < 0.01 / tolerances(basis).eps
    unit = sums.force / sums.stiffness
    return state._replace(
        step=newton,
        slope=gradient @ newton,
        length=jnp.ones_like(state.length),
        pure=resolved & (state.damping == 0),
        damping=jnp.where(state.streak < 2, state.damping / 10, 0),
        streak=state.streak + 1,
        unit=jnp.where(jnp.isfinite(unit), unit, state.unit),
        size=sums.size / problem.weight,
        basis=basis,
    )


def _retreat(state: State, sums: Sums) -> State:
    """Shorten the step, ever faster, and add the curvature that would have made it that short."""
    shrink = jnp.maximum(state.length / 2, 1e-3)
    damping = -state.slope / (shrink * sums.moved)
    return state._replace(
        step=shrink * state.step,
        slope=shrink * state.slope,
        length=shrink * state.length,
        pure=jnp.bool_(False),
        damping=jnp.where(jnp.isfinite(damping) & (state.length < 1), damping, state.damping),
        streak=jnp.zeros_like(state.streak),
    )


def unfinished(state: State, max_steps: Array | int) -> Array:
    return (state.status == RUNNING) & (state.steps < max_steps)


def search(problem: Problem, state: State, max_steps: Array | int) -> State:
    return lax.while_loop(
        lambda state: unfinished(state, max_steps),
        lambda state: step(problem, state, problem.total(measure, state)),
        state,
    )


def finish(problem: Problem, space: Space, state: State) -> Solution:
    """Take the last, tiny step, and name the outcome."""
    converged = state.status == Status.CONVERGED
    theta = compensated.add(state.theta, pair(jnp.where(converged, state.step, 0)))
    intercept = jnp.zeros((), state.step.dtype)
    if problem.rows.intercept:
        at_zero = pair(jnp.append(-problem.rows.centre, 1))
        intercept = sum(compensated.total(compensated.multiply(at_zero, theta), axis=0), intercept)
    status = jnp.select(
        [state.value == jnp.inf, converged & space.loose.any(), state.status == RUNNING],
        [int(Status.DIVERGED), int(Status.RANK_DEFICIENT), int(Status.MAX_STEPS)],
        state.status,
    )
    rank = space.live.sum(dtype=jnp.int32)
    return Solution(theta.high + theta.low, intercept, status.astype(jnp.int32), state.steps, rank)


def solve(problem: Problem, start: Array, max_steps: Array | int) -> Solution:
    space = find_space(problem)
    return finish(problem, space, search(problem, init(problem, space, start), max_steps))
