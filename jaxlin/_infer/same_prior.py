"""Whether leaving a row out keeps every coefficient's sign, as one Newton step assumes."""

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.derivatives import constant
from jaxlin._jax.lanes import everything
from jaxlin._problem import objective
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.local import hvp
from jaxlin._problem.problem import Problem, over_rows
from jaxlin._problem.rows import Rows, per_row
from jaxlin._problem.subproblem import kinked


def _keeps_signs(problem: Problem, theta: Array, at: Curvature, left_out: Array) -> Array:
    """For each row, given its score when it is `left_out`.

    Let `r` be the row's slope there. Without it θ moves by `δ = H⁻¹ z r`, and the gradient by
    `H δ − z r`. No non-zero may cross zero, and no zero's gradient may pass its rate.
    """
    penalty, gradient = kinked(problem), objective.gradient(problem, theta)
    turned, balanced = (
        objective.hessian_times(problem, theta, at.basis),
        problem.coordinates.balanced,
    )

    def of_block(rows: Rows, left_out: Array) -> Array:
        score = rows.scores(balanced(theta))
        _, g, h = problem.likelihood.terms(score, rows.y)
        r = g + hvp(h, left_out - score)
        r = rows.masked(per_row(rows.one_repeat, r) * r).reshape(len(r), 1, -1)
        row_gradients = (rows.design[..., None] * r).reshape(len(r), -1)
        along = row_gradients @ at.basis * at.variance
        crosses = (theta * (theta + along @ at.basis.T) < 0) & (penalty.rate > 0)
        enters = (theta == 0) & (jnp.abs(gradient + along @ turned.T - row_gradients) > allowed)
        return ~jnp.any(crosses | enters, axis=1)

    leeway = 1 + jnp.finfo(theta.dtype).eps ** 0.5  # for the zeros that tie with a non-zero
    allowed = jnp.where(penalty.flat, jnp.inf, leeway * penalty.threshold)
    return problem.rows.each(of_block, left_out)


keeps_signs = constant(over_rows(_keeps_signs, everything))
