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
from jaxlin._linalg.rows import Rows
from jaxlin._solve.careful import accurate_terms
from jaxlin._solve.curvature import Curvature
from jaxlin._solve.problem import Problem

COMPLEMENT = 0.1  # leverages sum to at most p, so about p rows at most can be below this


class Step(NamedTuple):
    """One entry a row. Where a row is `alone`, its score changes by `limit` without it."""

    slope: Array
    complement: Array
    alone: Array
    limit: Array


def sharpened(plain: Step, problem: Problem, theta: Array, at: Curvature, h: Array) -> Step:
    rows, (basis, gain, _) = problem.rows, at.factor
    n, d = rows.X.shape
    lonely = jnp.abs(plain.complement) < COMPLEMENT
    slots = jnp.arange(min(n, int(len(gain) / (1 - COMPLEMENT)) + 1))
    slot = rows.positions(lonely)
    lonely &= slot < len(slots)

    def picked(block: Rows, slot: Array) -> Array:
        return block.design.T @ ((slot[:, None] == slots) & block.keep[:, None])

    def others(block: Rows, slot: Array, h: Array) -> Array:
        left = (
            block.weights[:, None]
            - (slot[:, None] == slots) * jnp.minimum(block.weights, 1)[:, None]
        )
        return jnp.where(block.keep, h, 0) @ (left * block.scores(v) ** 2)

    u = basis.T @ rows.total(picked, slot)
    v, q = basis @ (gain[:, None] * u), gain @ u**2
    complement = (rows.total(others, slot, h) + problem.penalty @ v**2) / q

    # With nothing else to hold `v`, the refit is the one of least norm.
    alone = (
        complement <= (8 * jnp.finfo(q.dtype).eps * jnp.sqrt(_amplification(problem, at, h))) ** 2
    )
    limit = -q * ((theta - problem.origin)[:d] @ v[:d]) / jnp.sum(v[:d] ** 2, axis=0)
    return Step(
        slope=jnp.where(lonely, _accurate_slopes(problem, theta, at, h), plain.slope),
        complement=jnp.where(lonely, complement[slot], plain.complement),
        alone=lonely & alone[slot],
        limit=jnp.where(lonely & alone[slot], limit[slot], 0),
    )


def _amplification(problem: Problem, at: Curvature, h: Array) -> Array:
    """How much the whitened rows magnify the rounding in `Z`, squared."""
    basis, gain, _ = at.factor
    stiffness = problem.rows.weighted(jnp.abs(h)).sum()
    return stiffness * (problem.extent**2 @ basis**2) @ gain


def _accurate_slopes(problem: Problem, theta: Array, at: Curvature, h: Array) -> Array:
    def slopes(block: Problem) -> tuple[Array, Array]:
        return accurate_terms(block, pair(theta))[2]

    high, low = problem.total(lambda block: block.rows.accurate_transpose(slopes(block)))
    step = -at.factor.solve((high + problem.prior_gradient(theta)) + low)
    (g, rest), moves = problem.each(lambda block: (slopes(block), block.rows.scores(step)))
    return (g + h * moves) + rest
