"""The objective and its derivatives, as functions that JAX may differentiate in everything.

Methods drop the rows of weight 0. These functions keep them, because the derivative in such a
weight is real, and hide only what would turn `0 × value` into NaN.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.derivatives import differentiated_as, undefined
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.support import by_row
from jaxlin._problem.problem import Problem, over_rows
from jaxlin._problem.products import outer_sum
from jaxlin._problem.rows import Rows, per_row
from jaxlin._problem.totals import weighted_sum


class Scored(NamedTuple):
    """As much of a `Problem` as it takes to score rows."""

    likelihood: Likelihood
    rows: Rows


def _guarded(terms: Callable[[Likelihood, Array, Array], Any]) -> Callable[[Any, Array], Any]:
    """`terms` at given scores, and 0 for a row of weight 0 whose loss is not a tame number."""

    def used(likelihood: Likelihood, score: Array, y: Array, live: Array) -> Array:
        loss, large = likelihood.loss(score, y), jnp.finfo(score.dtype).max ** 0.5
        return live | ((jnp.abs(loss) < large) & by_row(jnp.abs(score) < large, 1))

    def only(keep: Array, values: Any, otherwise: Any) -> Any:
        return jax.tree.map(lambda a: jnp.where(per_row(keep, a), a, otherwise), values)

    def plain(likelihood: Likelihood, score: Array, y: Array, live: Array) -> Any:
        return only(used(likelihood, score, y, live), terms(likelihood, score, y), 0)

    def safe(likelihood: Likelihood, score: Array, y: Array, live: Array) -> Any:
        keep = used(*lax.stop_gradient((likelihood, score, y)), live)
        # Only a row that is kept is sure to be tame: a beta density is infinite at y = 1.
        first = keep & (jnp.arange(len(keep)) == jnp.argmax(keep))
        fillers = (
            only(first, a, 0).sum(axis=0) + ~keep.any() for a in lax.stop_gradient((score, y))
        )
        return only(keep, terms(likelihood, *map(partial(only, keep), (score, y), fillers)), 0)

    guarded = differentiated_as(plain, safe)
    return lambda problem, score: guarded(
        problem.likelihood, score, problem.rows.y, problem.rows.live
    )


row_losses = _guarded(Likelihood.loss)
row_slopes = _guarded(lambda *args: Likelihood.slopes(*args)[1])
row_terms = _guarded(Likelihood.terms)  # loss, slope and curvature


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
