"""Each row's score without it, by one Newton step back from the fit.

Removing a share `a` of row i moves its score by `a·g·q / (1 − a·h·q)`, where `q = zᵀH⁻¹z` and
`a·h·q` is the row's leverage. For a quadratic objective that lands exactly on the refit.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._infer import high_leverage
from jaxlin._infer.high_leverage import COMPLEMENT, RESOLVED
from jaxlin._jax.control import escalate
from jaxlin._jax.derivatives import undefined
from jaxlin._jax.lanes import in_groups
from jaxlin._jax.stages import glue, stage
from jaxlin._linalg.balanced import tempered_step
from jaxlin._linalg.tolerances import tolerances
from jaxlin._model.kinked import Face
from jaxlin._problem import objective
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.factoring import Point, Use, curvature
from jaxlin._problem.local import diagonal, hvp
from jaxlin._problem.problem import Problem, over_rows, telling_weights
from jaxlin._problem.rows import finite
from jaxlin._problem.totals import Largest, Moments

LOOSE_BOUND = 0.1  # on a complement's relative error, which it overstates some tenfold


class LeftOut(NamedTuple):
    score: Array
    reliable: Array
    losses: Moments


def left_out(point: Point) -> LeftOut:
    """Its scores are NaN unless the fit is `ok`."""
    several = point.problem.likelihood.scores > 1
    point = point._replace(theta=_blanked(point.theta, point.ok))  # the scores would need a copy
    found = curvature(point, _of_several) if several else _found(point, _in_one_pass, _step_back)
    return found._replace(reliable=_and_finite(found.reliable, found.score))


def left_out_losses(point: Point) -> Moments:
    """Its `losses` alone. With one score a row, they take no array with an entry for each row."""
    if point.problem.likelihood.scores > 1:
        return left_out(point).losses
    return _found(point, _summed, _losses_of_step)


def losses_at(problem: Problem | objective.Scored, score: Array) -> Moments:
    weights = telling_weights(problem.likelihood, problem.rows)
    return Moments.of(objective.row_losses(problem, score), weights)


@glue
def _blanked(xp: Any, theta: Array, ok: Array) -> Array:
    return theta * xp.where(ok, 1, xp.nan).astype(theta.dtype)


@stage
def _and_finite(reliable: Array, score: Array) -> Array:
    return reliable & jnp.isfinite(score).reshape(len(score), -1).all(axis=1)


def own_variance(block: Problem, at: Curvature) -> Array:
    """Each row's `a·q`: its leverage, but for its curvature."""
    q = jnp.tensordot(at.variance, block.rows.whitened(at.basis) ** 2, (0, 1))
    return block.rows.one_repeat * jnp.where(block.rows.live | (q < jnp.inf), q, 0)


def _ingredients(block: Problem, theta: Array, at: Curvature) -> tuple[Array, ...]:
    """Each row's score, slope, curvature and `a·q`."""
    score = objective.row_scores(block, theta)
    return score, *objective.row_terms(block, score)[1:], own_variance(block, at)


def _cancels(problem: Problem, theta: Array, at: Curvature, least: Array) -> Array:
    """Whether the `least` complement magnifies too far its own error, or a vast intercept's."""
    tol, whole = tolerances(least), problem.reach(theta)
    swamping = whole / (whole - jnp.abs(theta[problem.coef_count :]).sum())
    limit = (at.error + tol.eps * jnp.fmax(swamping, 1)) / tol.factor
    return least < jnp.minimum(limit, COMPLEMENT)


def _blur(problem: Problem, score: Array, residual: Array, change: Array) -> Array:
    """The scores' rounding, over a typical residual of a row that is left out."""
    rows, (score, residual, change) = lax.stop_gradient((problem.rows, (score, residual, change)))
    size, typical = (rows.sum(finite(jnp.abs(a))) for a in (score, residual + change))
    return tolerances(score).eps * jnp.nan_to_num(size / typical).max()


def _found(point: Point, plainly: Use, in_full: Use) -> Any:
    """`in_full` serves where `plainly` cancels. `fast()` keeps it for wide data, where all do."""

    def shortcut(problem: Problem, theta: Array, at: Curvature) -> Any:
        found, cancels = plainly(problem, theta, at)
        if point.fast.value and not problem.wide:
            return _unless(cancels, found)
        return escalate(cancels, found, in_full, problem, theta, at)

    return curvature(point, in_full, shortcut)


@stage
def _unless(cancels: Array, found: Any) -> Any:
    return jax.tree.map(lambda a: a if a.dtype == bool else jnp.where(cancels, jnp.nan, a), found)


def _losses_of_step(problem: Problem, theta: Array, at: Curvature) -> Moments:
    return _step_back(problem, theta, at).losses


def _plain_step(block: Problem, theta: Array, at: Curvature) -> tuple[tuple, tuple]:
    """Each row's score, change and complement; then the losses, and `1 / least complement`."""
    scored = objective.Scored(block.likelihood, block.rows)
    return in_groups(_stepped, len(block.rows.X))(scored, theta, own_variance(block, at))


def _stepped(block: objective.Scored, theta: Array, aq: Array) -> tuple[tuple, tuple]:
    score = block.rows.scores(theta)
    # Unlike the guarded curvature, least squares' own is the same for every target.
    _, g, h = block.likelihood.terms(score, block.rows.y)
    complement = 1 - block.rows.masked(h) * aq
    change = block.rows.masked(g) * lax.optimization_barrier(aq / complement)
    worst = Largest(1 / jnp.abs(complement).min())
    left = objective.where_readable(block, score + change)  # the losses of live rows need no check
    return (left, score, change, complement), (losses_at(block, score + change), worst)


@over_rows
def _in_one_pass(problem: Problem, theta: Array, at: Curvature) -> tuple[LeftOut, Array]:
    (left, *step), (losses, worst) = problem.each(_plain_step, theta, at)
    cancels = _cancels(problem, theta, at, 1 / worst.value)
    return LeftOut(left, _trusted(problem, *step), losses), cancels


@over_rows
def _summed(problem: Problem, theta: Array, at: Curvature) -> tuple[Moments, Array]:
    losses, worst = problem.total(lambda block: _plain_step(block, theta, at)[1])
    return losses, _cancels(problem, theta, at, 1 / worst.value)


@over_rows
def _step_back(problem: Problem, theta: Array, at: Curvature) -> LeftOut:
    rows, tol = problem.rows, tolerances(theta)
    score, g, h, aq = problem.each(_ingredients, theta, at)
    complement = 1 - h * aq

    plain = high_leverage.Step(g, complement, jnp.zeros(g.shape, bool), jnp.zeros_like(g))
    least = jnp.abs(complement).min()
    fixed = lax.stop_gradient((plain, problem, theta, at, h))
    step = escalate(_cancels(*fixed[1:4], least), fixed[0], high_leverage.sharpened, *fixed)
    g = step.slope + (g - fixed[0].slope)
    complement = step.complement + (complement - fixed[0].complement)
    change = jnp.where(step.alone, step.limit, g * aq / jnp.where(step.alone, 1, complement))

    # The derivatives are those of the plain formula, whose cancellation only the prior's survive.
    cancelled = least < tol.eps**0.75
    blurred = least < jnp.minimum(_blur(problem, score, g / h, change) / tol.eps**0.25, COMPLEMENT)
    change += undefined(1, cancelled | blurred, jnp.nan_to_num(rows.weights))
    for value in (rows.y, rows.offset, *problem.likelihood.hyper.values()):
        change += undefined(1, cancelled, jnp.nan_to_num(value))
    change += objective.unless_rank_is_stable(1, step.alone.any(), problem)
    change += undefined(1, cancelled, rows.masked(rows.X.sum(axis=1)))
    change += undefined(1, step.alone.any(), problem.penalty.finite_precision)
    reliable = ~step.alone & _trusted(problem, score, change, step.complement)
    losses = losses_at(problem, score + change)
    if isinstance(problem.penalty, Face):  # a density may be NaN at an infinite score
        losses = losses._replace(
            total=jnp.where(jnp.isinf(step.limit).any(), jnp.inf, losses.total)
        )
    return LeftOut(score + change, reliable, losses)


@over_rows
def _of_several(problem: Problem, theta: Array, at: Curvature) -> LeftOut:
    """With K scores `q` and `h` are matrices, and the change is `(I − a·q·h)⁻¹ a·q·g`.

    Softmax's shift may have a vast variance, so it stays out of `q`, and follows the rest.
    """
    theta, whole = map(problem.coordinates.balanced, (theta, at.basis))
    basis = problem.seen(at.basis)

    def moved(block: Problem) -> tuple[Array, ...]:
        score, U = objective.row_scores(block, theta), block.rows.whitened(basis)
        _, g, h = objective.row_terms(block, score)
        aq = block.rows.one_repeat[:, None, None] * (U * at.variance) @ U.mT
        change, complement = tempered_step(aq, -h, g)
        if problem.likelihood.shift_invariant:
            slope = block.rows.one_repeat[:, None] * (g + hvp(h, change))
            along = jnp.sum(U * slope[..., None], axis=1) * at.variance
            shifts = block.rows.whitened(whole).mean(axis=1)
            change += jnp.sum(shifts * along, axis=1, keepdims=True)
        inverse = jnp.linalg.inv(lax.stop_gradient(complement))
        inflation = jnp.trace(jnp.abs(inverse), axis1=1, axis2=2)
        least = 1 / (inflation - (h.shape[1] - 1))  # at most the least eigenvalue
        return score, g / diagonal(h), change, least

    score, residual, change, complement = problem.each(moved)
    if problem.likelihood.quadratic:  # every row is trusted, so none may be mostly rounding
        sound = at.error + tolerances(theta).eps <= LOOSE_BOUND * complement
        blur = _blur(problem, score, residual, change)
        sound &= complement > jnp.minimum(blur / RESOLVED, COMPLEMENT)
        change = change * jnp.where(sound | ~problem.rows.live, 1, jnp.nan)[:, None]
    reliable = _trusted(problem, score, change, complement)
    return LeftOut(score + change, reliable, losses_at(problem, score + change))


def _trusted(problem: Problem, score: Array, change: Array, complement: Array) -> Array:
    """Whether the step is too short to change much the curvature of this row, or of the others."""
    if problem.likelihood.quadratic and not problem.penalty.curved:
        return jnp.ones(len(score), bool)
    (_, g, before), (_, _, after) = (
        objective.row_terms(problem, s) for s in (score, score + change)
    )
    rows, before, after = problem.rows, diagonal(before), diagonal(after)
    slope, bend, size = rows.sum(jnp.abs(g)), rows.sum(jnp.abs(before)), jnp.abs(change)
    if problem.likelihood.linked:
        unit = problem.unit(slope.sum(), bend.sum())
    else:  # each score has its own units, and where most rows are outliers that one is too wide
        unit = jnp.minimum(problem.unit(slope, bend), lax.rsqrt(rows.masked(before).max(axis=0)))
    changed = jnp.abs(after - before) > jnp.maximum(jnp.abs(before), jnp.abs(after)) / 2
    long = (changed & (size > unit / 10)) | (size > unit)
    return ~long.reshape(len(score), -1).any(axis=1) & (complement > COMPLEMENT)
