"""Whether the prior keeps its shape when a row is left out, as one Newton step assumes.

Let `r` be the row's slope at its `left_out` score. Without it θ moves by `δ = H⁻¹ z r`, and the
gradient by `H δ − z r`.
"""

from typing import cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._jax.derivatives import constant
from jaxlin._jax.lanes import everything
from jaxlin._model.priors.own import SmoothPenalty
from jaxlin._problem import objective
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.local import hvp
from jaxlin._problem.problem import ROUNDINGS, Problem, over_rows
from jaxlin._problem.rows import Rows, per_row
from jaxlin._problem.subproblem import kinked

BENT = 0.25  # of a coefficient's posterior precision


def _row_gradients(problem: Problem, rows: Rows, theta: Array, left_out: Array) -> Array:
    """Each row's `z r`."""
    score = rows.scores(problem.coordinates.balanced(theta))
    _, g, h = problem.likelihood.terms(score, rows.y)
    r = g + hvp(h, left_out - score)
    r = rows.masked(per_row(rows.one_repeat, r) * r).reshape(len(r), 1, -1)
    return (rows.design[..., None] * r).reshape(len(r), -1)


def _keeps_signs(problem: Problem, theta: Array, at: Curvature, left_out: Array) -> Array:
    """Under a kink, no non-zero may cross zero, and no zero's gradient may pass its rate."""
    penalty, gradient = kinked(problem), objective.gradient(problem, theta)
    turned = objective.hessian_times(problem, theta, at.basis)

    def of_block(rows: Rows, left_out: Array) -> Array:
        row_gradients = _row_gradients(problem, rows, theta, left_out)
        along = row_gradients @ at.basis * at.variance
        crosses = (theta * (theta + along @ at.basis.T) < 0) & (penalty.rate > 0)
        enters = (theta == 0) & (jnp.abs(gradient + along @ turned.T - row_gradients) > allowed)
        return ~jnp.any(crosses | enters, axis=1)

    leeway = 1 + jnp.finfo(theta.dtype).eps ** 0.5  # for the zeros that tie with a non-zero
    allowed = jnp.where(penalty.flat, jnp.inf, leeway * penalty.threshold)
    return problem.rows.each(of_block, left_out)


def _keeps_curvature(problem: Problem, theta: Array, at: Curvature, left_out: Array) -> Array:
    """A smooth prior's may change little: at the end of δ, or on average, as over a spike."""
    penalty, variances = cast(SmoothPenalty, problem.penalty), at.basis**2 @ at.variance
    slopes, curvatures = penalty.gradient(theta), penalty.curvatures(theta)
    rounding = ROUNDINGS * jnp.finfo(theta.dtype).eps * (abs(slopes) + abs(curvatures * theta))

    def holds(step: Array) -> Array:
        at_end = abs(step * (penalty.curvatures(theta + step) - curvatures))
        missed = abs(penalty.gradient(theta + step) - slopes - curvatures * step) - rounding
        bent = jnp.maximum(at_end, 2 * missed) * variances
        return jnp.all(bent <= BENT * abs(step)) & jnp.isfinite(penalty.value(theta + step))

    def of_block(rows: Rows, left_out: Array) -> Array:
        return jax.vmap(holds)(at.solve_in_span(_row_gradients(problem, rows, theta, left_out)))

    return problem.rows.each(of_block, left_out)


keeps_signs = constant(over_rows(_keeps_signs, everything))
keeps_curvature = constant(over_rows(_keeps_curvature, everything))
