"""Proving that no finite optimum exists, with no linear program.

A ray proves it if along it some rows improve for ever, no row gets worse, and the prior does not
resist. On separable data Newton's steps become such a ray, so each step is tested as one. An
outcome that a vast offset rules out is `settled`: it neither gains nor loses.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._linalg.tolerances import tolerances
from jaxlin._problem.problem import Problem
from jaxlin._problem.rows import per_row

REAL_MOVE = 0.01  # of a typical working residual
FAR = 1e3
CANCELLED = 8  # epsilons: what autodiff may leave of the slope of `exp(s) / (1 + exp(s))`


class Evidence(NamedTuple):
    """For each ray: whether some row gains for ever, and whether some row loses."""

    gains: Array
    loses: Array

    @property
    def separable(self) -> Array:
        return jnp.any(self.gains & ~self.loses)


def examine(block: Problem, rays: Array, score: Array, unit: Array) -> Evidence:
    """Test the columns of `rays`, (p, m), on one block whose rows now have `score`."""
    rows, likelihood, tol = block.telling, block.likelihood, tolerances(rays)
    # A mixture of real targets can slide into its widest part, past a far better minimum.
    mixture = rows.score_shape and not (likelihood.linked or likelihood.log_concave)
    if likelihood.quadratic or mixture:
        return Evidence(jnp.bool_(False), jnp.bool_(False))
    rays = block.coordinates.table(block.penalty.unresisted(rays))
    move, offset = jnp.tensordot(rows.design, rays, 1), rows.offset[..., None]
    tie = 2 * tol.eps * unit + tol.tie * jnp.tensordot(jnp.abs(rows.design), jnp.abs(rays), 1)
    if rows.score_shape and likelihood.support != "classes":
        return _of_several(block, score, jnp.where(jnp.abs(move) <= tie, 0, move), unit)
    if rows.score_shape:
        # What counts is the move of the row's own classes against each of the others.
        own = rows.y[..., None] > 0
        common, own_score = (
            jnp.where(own, v, jnp.inf).min(1, keepdims=True) for v in (move, score[..., None])
        )
        move, lead = common - move, own_score - score[..., None]
        tie, better, behind = 2 * tie.max(axis=1, keepdims=True), (move > 0) & ~own, lead <= 0
        settled = jnp.minimum(-offset, lead) > tol.mask
    else:
        up, down = (side[:, None] for side in _ever_better(block, score))
        better = jnp.where(move > 0, up, down)
        behind = (move * score[:, None] <= 0) & (likelihood.support == "binary")
        vast = jnp.minimum(jnp.abs(offset), jnp.abs(score[:, None])) > tol.mask
        settled = vast & jnp.where(score[:, None] > 0, up, down)
    # Waiting for rows that are `behind` lets the last iterate classify all that it can.
    size, axes = jnp.abs(move), tuple(range(move.ndim - 1))
    live = per_row(rows.live, move) & ~settled
    gains = jnp.any(live & better & (size > REAL_MOVE * unit + tie), axis=axes)
    loses = jnp.any(live & (behind | ~better) & ~(size <= tie), axis=axes)
    if likelihood.classifies and likelihood.may_vanish:
        move = jnp.where(live & (size > tie), move, 0)
        if rows.score_shape:
            move = jnp.where(jnp.abs(common) > tie, common, 0) - move
        loses |= jax.vmap(_rises, (None, None, -1))(block, score, move)
    return Evidence(gains, loses)


def examine_iterate(block: Problem, theta: Array, absent: Array) -> Evidence:
    """Test θ itself as a ray, and that of the `absent_classes`."""
    rays, one = jnp.stack([theta, absent], axis=1), jnp.ones((), block.dtype)
    return examine(block, rays, block.rows.scores(theta), one)


def rises_with_class(block: Problem, theta: Array, k: Array) -> Array:
    """Whether some loss `_rises` as class k's score goes up in its own rows, and down elsewhere."""
    y = block.rows.y
    move = jnp.where((jnp.arange(y.shape[1]) == k) & (y % 1 == 0), 2 * y - 1, 0)
    return _rises(block, block.rows.scores(theta), move)


def _rises(block: Problem, score: Array, move: Array) -> Array:
    """Whether some row's loss is higher far along its `move`. A NaN there shows nothing.

    Labels tell which way a logistic loss falls for ever. A user's may turn, as under smoothing.
    """
    likelihood, rows, info = block.likelihood, block.telling, jnp.finfo(score.dtype)
    size, largest = (jnp.abs(a).reshape(len(a), -1).max(axis=1) for a in (move, score))
    direction = move / per_row(jnp.where(size > 0, size, 1), move)
    loss = likelihood.loss(score, rows.y)

    def is_higher(distance: Array) -> Array:
        far_loss = likelihood.loss(score + per_row(distance, move) * direction, rows.y)
        return rows.live & (far_loss > loss + 8 * info.eps * (distance + largest + jnp.abs(loss)))

    short_of_overflow = jnp.full_like(size, np.log(info.max) / 2)
    return jax.vmap(is_higher)(jnp.stack([FAR * (1 + largest), short_of_overflow])).any()


def _of_several(block: Problem, score: Array, moves: Array, unit: Array) -> Evidence:
    """For K scores that are not classes, each row is probed along its own move, (n, K, m)."""
    likelihood, rows = block.likelihood, block.rows
    loss, slopes = likelihood.slopes(score, rows.y)

    def judged(move: Array) -> Evidence:
        size = jnp.abs(move).max(axis=1)
        direction = move / jnp.where(size > 0, size, 1)[:, None]

        def along(t: Array) -> tuple[Array, Array]:
            loss, slope = likelihood.slopes(score + t[..., None] * direction, rows.y)
            return loss, jnp.sum(slope * direction, axis=-1)

        terms = slopes * direction
        better = (terms.sum(axis=1) <= 0) & _levels_off(along, jnp.abs(score).max(axis=1), loss)
        falls = terms.sum(axis=1) < -tolerances(score).half * jnp.abs(terms).sum(axis=1)
        gains = rows.live & better & falls & (size > REAL_MOVE * unit)
        return Evidence(gains.any(), jnp.any(rows.live & ~better & (size != 0)))

    return jax.vmap(judged, 2)(moves)


def absent_classes(problem: Problem) -> Array:
    """The ray that lowers the intercept of each class with no rows."""
    ray = jnp.zeros_like(problem.penalty.mean)
    if problem.likelihood.support != "classes" or not problem.rows.intercept:
        return ray
    lowered = jnp.where(problem.rows.sum(problem.rows.y) > 0, 0, -1)
    lowered -= lowered[problem.likelihood.reference or 0]
    return ray.at[problem.coef_count :].set(lowered.astype(ray.dtype))


def _ever_better(block: Problem, score: Array) -> tuple[Array, Array]:
    """Which rows' losses fall to a limit as the score rises for ever, and as it falls."""
    likelihood, y = block.likelihood, block.rows.y
    if likelihood.support == "binary":
        return y == 1, y == 0
    loss, slope = likelihood.slopes(score, y)
    directions = jnp.array([[1], [-1]], score.dtype)
    level = _levels_off(lambda t: likelihood.slopes(directions[:, None] * t, y), score, loss)
    if likelihood.may_vanish and not likelihood.log_concave:  # it may pass a minimum on the way
        way = 2 ** np.arange(7, dtype=score.dtype)[:, None]
        ahead = likelihood.slopes(score + directions[:, None] * way, y)[1]
        level &= ~jnp.any(directions[:, None] * ahead > CANCELLED * tolerances(score).eps, axis=1)
    up, down = (directions * slope <= 0) & level
    return up, down


def _levels_off(at: Callable[[Array], tuple[Array, Array]], score: Array, loss: Array) -> Array:
    """Whether the loss is level and no greater far out, given it and its slope `at` distances.

    Two nearer probes are for a density in which `0 · exp(far)` is NaN. A quotient's slope overflows
    even there, so equal losses at both will do.
    """
    info = jnp.finfo(score.dtype)
    nearer = (jnp.full_like(score, share * np.log(info.max)) for share in (0.9, 0.45))
    far = jnp.stack([FAR * (1 + jnp.abs(score)), *nearer])
    losses, slopes = (jnp.moveaxis(part, -2, 0) for part in at(far))
    lower = losses <= loss + info.eps * jnp.abs(loss)
    level = [jnp.abs(slopes[i]) * far[i] <= info.eps for i in (0, 1)]
    level[1] |= losses[1] == losses[2]
    return jnp.where(jnp.isnan(slopes[0]), level[1] & lower[1], level[0] & lower[0])
