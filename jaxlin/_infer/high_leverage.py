"""Leave-one-out for rows whose leverage is nearly 1, as all are when d > n.

Such a row's slope `g` and its complement `1 − leverage` are both tiny, and both come from a
cancellation. Here each is found another way. With `v = H⁻¹z` and `q = zᵀv`, the complement is
`vᵀH₋v / q`: a sum of squares over the other rows and the prior. The slope comes from one more
Newton step in twice the working precision.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._linalg.compensated import pair
from jaxlin._model.kinked import Face
from jaxlin._problem.accurate import accurate_terms
from jaxlin._problem.blocks import positions
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.problem import ROUNDINGS, Problem
from jaxlin._problem.rows import Rows

COMPLEMENT = 0.1  # leverages sum to at most p, so about p rows at most can be below this
RESOLVED = 0.01  # the relative error up to which a direction is known
MOST_STRANDED = 0.25  # of the rows: about the most by which they may flatter the mean loss


class Step(NamedTuple):
    """One entry a row. Where a row is `alone`, its score changes by `limit` without it."""

    slope: Array
    complement: Array
    alone: Array
    limit: Array


def sharpened(plain: Step, problem: Problem, theta: Array, at: Curvature, h: Array) -> Step:
    rows, basis, variance, penalty = problem.rows, at.basis, at.variance, problem.penalty
    n = len(rows.X)
    high = jnp.abs(plain.complement) < COMPLEMENT
    slots = jnp.arange(min(n, int(len(variance) / (1 - COMPLEMENT)) + 1))
    slot = positions(high)
    high &= slot < len(slots)

    def picked(block: Rows, slot: Array) -> Array:
        return block.design.T @ ((slot[:, None] == slots) & block.live[:, None])

    def missed(block: Rows, slot: Array, h: Array) -> Array:
        """`z − H v` for the data's `H`. It cancels row by row, so rounding stays in their span."""
        reached = (block.weights * h)[:, None] * block.times(v)
        return block.design.T @ block.masked((slot[:, None] == slots) - reached)

    def others(block: Rows, slot: Array, h: Array) -> Array:
        left = block.weights[:, None] - (slot[:, None] == slots) * block.one_repeat[:, None]
        return block.masked(h) @ block.masked(left * block.times(v) ** 2)

    u = basis.T @ rows.total(picked, slot)
    v, q = basis @ (variance[:, None] * u), variance @ u**2
    # Unrefined, the factor's error in `v` would pass for what the other rows know.
    residual = rows.total(missed, slot, h) - penalty.hessian_times(theta, v)
    v += basis @ (variance[:, None] * (basis.T @ residual))
    of_prior = jnp.sum(v * penalty.hessian_times(theta, v), axis=0)
    complement = (rows.total(others, slot, h) + of_prior) / q

    alone = high & (complement <= _rounding(problem, at, h, v / jnp.sqrt(q)))[slot]
    retreat = _retreat(problem, theta, at, v, of_prior)
    limit = jnp.where(alone, (-q * retreat)[slot], 0)
    if isinstance(penalty, Face):
        stranded = alone & _strands(problem, penalty, theta, v, retreat)[slot]
        saturated = stranded.sum() > MOST_STRANDED * problem.count
        limit = jnp.where(stranded & saturated, jnp.copysign(jnp.inf, limit), limit)
    return Step(
        slope=jnp.where(high, _accurate_slopes(problem, theta, at, h), plain.slope),
        complement=jnp.where(high, complement[slot], plain.complement),
        alone=alone,
        limit=limit,
    )


def _retreat(problem: Problem, theta: Array, at: Curvature, v: Array, curvature: Array) -> Array:
    """How far θ goes back along each `v` that no other row holds, given the prior's `curvature`.

    It goes to the prior's mode on that line, however wide the prior, or if flat to the least norm.
    """
    penalty, d = problem.penalty, problem.rows.X.shape[1]
    column_max, squares = problem.per_place(problem.column_max, 1), jnp.sum(v[:d] ** 2, axis=0)
    held = column_max**2 @ (v - penalty.unresisted(v)) ** 2 > RESOLVED**2 * column_max**2 @ v**2
    retreat = jnp.where(
        held & (curvature > 0),
        penalty.gradient(theta) @ v / curvature,
        (theta - penalty.origin)[:d] @ v[:d] / squares,
    )

    # Under a very wide prior, rounding in the directions that no row sees can swamp `v`.
    sizes = column_max @ jnp.abs(at.basis)
    noise = jnp.finfo(v.dtype).eps * jnp.abs(at.basis[:d]) @ (at.variance * sizes)
    return jnp.where(noise @ noise <= RESOLVED**2 * squares, retreat, jnp.nan)


def _strands(problem: Problem, face: Face, theta: Array, v: Array, retreat: Array) -> Array:
    """Whether each retreat leaves behind much of a penalised coefficient that it moves.

    A rare level's just returns to 0. But where many share the work of fitting a row, a refit would
    change the face many times, and the retreat keeps the row nearly fitted. On the face itself the
    step has no end.
    """
    sizes = problem.per_place(problem.column_max, 0)[:, None] * jnp.abs(v)
    moved = (face.slope != 0)[:, None] & (sizes > RESOLVED * sizes.max(axis=0))
    left = jnp.abs(theta[:, None] - retreat * v) > jnp.abs(theta[:, None]) / 2
    return jnp.any(moved & left, axis=0)


def _rounding(problem: Problem, at: Curvature, h: Array, unit: Array) -> Array:
    """The complement that rounding alone could give: of products with `Z`, and of storing `X`.

    The second counts only along each row's own direction, which has `unit` length under `H`.
    """
    sizes = ROUNDINGS * problem.per_place(problem.column_max, 1)
    stored = problem.per_place(problem.rows.centre, 0) ** 2 @ unit**2
    whitened = (sizes**2 @ at.basis**2) @ at.variance + stored
    return jnp.finfo(h.dtype).eps ** 2 * problem.rows.sum(jnp.abs(h)) * whitened


def _accurate_slopes(problem: Problem, theta: Array, at: Curvature, h: Array) -> Array:
    def slopes(block: Problem) -> tuple[Array, Array]:
        return accurate_terms(block, pair(theta))[2]

    total = problem.total(lambda block: block.rows.accurate_transpose(slopes(block)))
    step = -at.solve_in_span((total.high + problem.penalty.gradient(theta)) + total.low)
    (g, rest), moves = problem.each(lambda block: (slopes(block), block.rows.times(step)))
    return (g + h * moves) + rest
