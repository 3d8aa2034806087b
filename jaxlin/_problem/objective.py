"""The objective and its derivatives, as functions that JAX may differentiate in everything.

Methods drop the rows of weight 0. These functions keep them, as `taming` explains.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.derivatives import undefined
from jaxlin._model.likelihood import Likelihood
from jaxlin._problem.problem import Problem, over_rows
from jaxlin._problem.products import outer_sum
from jaxlin._problem.rows import Rows, per_row
from jaxlin._problem.taming import guarded, without_overflow
from jaxlin._problem.totals import weighted_sum


class Scored(NamedTuple):
    """As much of a `Problem` as it takes to score rows."""

    likelihood: Likelihood
    rows: Rows


row_losses = guarded(Likelihood.loss)
row_slopes = guarded(lambda *args: Likelihood.slopes(*args)[1])
_row_terms = guarded(Likelihood.terms)


def row_terms(problem: Problem | Scored, score: Array) -> tuple[Array, Array, Array]:
    """Each row's loss, slope and curvature."""
    return _row_terms(problem, without_overflow(problem, score))


def row_scores(block: Problem | Scored, theta: Array) -> Array:
    """The scores of one block, and NaN where a row of `X` is not finite."""
    return where_readable(block, block.rows.scores(theta))


def where_readable(block: Problem | Scored, score: Array) -> Array:
    return jnp.where(per_row(jnp.isfinite(block.rows.X).all(axis=1), score), score, jnp.nan)


def weighted(block: Problem, values: Array) -> Array:
    return per_row(block.rows.weights, values) * values


def total_loss(problem: Problem | Scored, score: Array) -> Array:
    """The weighted loss at these scores."""
    return weighted_sum(problem.rows.weights, row_losses(problem, score))


def squared_residuals(problem: Problem, score: Array) -> Array:
    """`Σ weight · g² / h`, for one score a row. For a Gaussian it is RSS / σ²."""
    _, g, h = row_terms(problem, score)
    return weighted_sum(problem.rows.weights, g**2 / jnp.where(h > 0, h, 1))


def block_loss(block: Problem | Scored, theta: Array) -> Array:
    return total_loss(block, row_scores(block, theta))


def block_squares(block: Problem, theta: Array) -> Array:
    return squared_residuals(block, row_scores(block, theta))


def block_gradient(block: Problem, theta: Array) -> Array:
    return block.rows.transpose(weighted(block, row_slopes(block, row_scores(block, theta))))


def curvatures(block: Problem, theta: Array) -> Array:
    """Each row's curvature times its weight."""
    return weighted(block, row_terms(block, row_scores(block, theta))[2])


def value(problem: Problem, theta: Array) -> Array:
    """The objective, without the prior's normalising constant."""
    return problem.total(block_loss, theta) + problem.penalty.value(theta)


def gradient(problem: Problem, theta: Array) -> Array:
    return problem.total(block_gradient, theta) + problem.penalty.gradient(theta)


def hessian(problem: Problem, theta: Array, basis: Array) -> Array:
    """`basisᵀ H basis`."""
    data = problem.total(_block_hessian, theta, basis)
    return data + problem.penalty.hessian_in(theta, basis)


def _block_hessian(block: Problem, theta: Array, basis: Array) -> Array:
    return block.rows.gram(curvatures(block, theta), block.seen(basis))


def hessian_times(problem: Problem, theta: Array, basis: Array) -> Array:
    """`H basis`."""
    data = problem.total(_block_hessian_times, theta, basis)
    return data + problem.penalty.hessian_times(theta, basis)


def _block_hessian_times(block: Problem, theta: Array, basis: Array) -> Array:
    h, U = curvatures(block, theta), block.rows.whitened(block.seen(basis))
    moved = h @ U if block.rows.score_shape else h[:, None] * U
    return outer_sum(block.rows.design, moved).reshape(basis.shape)


@over_rows
def scores(problem: Problem, theta: Array) -> Array:
    """Every row's score, as the user's parameters give it."""
    return problem.each(row_scores, problem.coordinates.balanced(theta))


def unless_rank_is_stable(order: int, where: Array, problem: Problem) -> Array:
    """Zero, with NaN derivatives in whatever could turn the null space, if `where` holds."""
    result = undefined(order, where, problem.rows.masked(problem.rows.X.sum(axis=1)))
    if not problem.isotropic:
        result += undefined(order, where, problem.penalty.finite_precision)
    return result


def unless_rows_are_stable(where: Array, problem: Problem) -> Array:
    """The same for the weights, where raising one from 0 could shrink the null space."""
    weights = problem.rows.weights
    return undefined(1, where & jnp.any(weights == 0), weights)
