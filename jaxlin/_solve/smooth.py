"""The objective and its derivatives as functions that JAX may differentiate in everything.

Solvers drop the rows of weight 0. These functions keep them, because the derivative in such a
weight is real, and hide only what would turn `0 × value` into NaN.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._linalg.lanes import differentiated_as, undefined
from jaxlin._linalg.rows import Rows
from jaxlin._solve.problem import Problem, by_table


def opened(problem: Problem) -> Problem:
    """The problem with every finite row kept."""
    keep = jnp.isfinite(problem.rows.X).all(axis=1)
    return problem.replace(rows=dataclasses.replace(problem.rows, keep=keep))


def row_terms(problem: Problem, score: Array) -> tuple[Array, ...]:
    """Each row's loss, slope and curvature at `score`; 0 for padding that would overflow."""
    rows, likelihood = problem.rows, problem.likelihood
    trial = lax.stop_gradient(likelihood).terms(*lax.stop_gradient((score, rows.y)))
    tame = sum(map(jnp.abs, trial), jnp.abs(score)) < jnp.finfo(score.dtype).max ** 0.5
    used = rows.keep & (tame | (rows.weights > 0))
    terms = likelihood.terms(jnp.where(used, score, 1), jnp.where(used, rows.y, 1))
    return tuple(jnp.where(used, term, 0) for term in terms)


def weighted_terms(problem: Problem, theta: Array) -> tuple[Array, ...]:
    """The same at θ, times the weights, for one block."""
    rows = problem.rows
    return tuple(rows.weights * t for t in row_terms(problem, rows.scores(theta) + rows.offset))


def misfit(problem: Problem, score: Array) -> Array:
    """`Σ weight · g² / h` for the whole table: for a Gaussian, RSS / σ²."""
    _, g, h = row_terms(opened(problem), score)
    return problem.rows.weights @ (g**2 / jnp.where(h > 0, h, 1))


def total_loss(problem: Problem, score: Array) -> Array:
    """The weighted loss at these scores, over the rows that `problem` keeps."""
    return row_terms(problem, score)[0] @ problem.rows.weights


def value(problem: Problem, theta: Array) -> Array:
    """The objective, without the prior's normalising constant."""
    loss = problem.total(lambda block: weighted_terms(block, theta)[0].sum())
    return loss + problem.prior_loss(theta)


def gradient(problem: Problem, theta: Array) -> Array:
    slopes = problem.total(lambda block: block.rows.transpose(weighted_terms(block, theta)[1]))
    return slopes + problem.prior_gradient(theta)


def hessian(problem: Problem, theta: Array, basis: Array) -> Array:
    """`basisᵀ H basis`."""
    data = problem.total(lambda block: block.rows.gram(weighted_terms(block, theta)[2], basis))
    return data + basis.T @ (problem.penalty[:, None] * basis)


def _scores(problem: Problem, theta: Array) -> Array:
    problem = opened(problem)
    score = problem.each(lambda block: block.rows.scores(theta)) + problem.rows.offset
    return jnp.where(problem.rows.keep, score, jnp.nan)


def scores(problem: Problem, theta: Array) -> Array:
    """Every row's score, and NaN where the row is not finite."""
    return differentiated_as(by_table(_scores), _scores)(problem, theta)


def _loss_over(problem: Problem, theta: Array, chosen: Array) -> Array:
    def of_block(rows: Rows, chosen: Array) -> Array:
        return jnp.where(chosen, weighted_terms(problem.replace(rows=rows), theta)[0], 0).sum()

    return opened(problem).rows.total(of_block, chosen)


def loss_over(problem: Problem, theta: Array, chosen: Array) -> Array:
    """The weighted loss of the chosen rows."""
    return differentiated_as(by_table(_loss_over), _loss_over)(problem, theta, chosen)


def unless_rank_is_stable(order: int, where: Array, problem: Problem) -> Array:
    """Zero, with NaN derivatives in whatever could turn the null space, if `where` holds."""
    rows = problem.rows
    result = undefined(order, where, jnp.where(rows.weights > 0, rows.X.sum(axis=1), 0))
    if not problem.isotropic:
        result += undefined(order, where, problem.penalty)
    return result


def unless_rows_are_stable(where: Array, problem: Problem) -> Array:
    """The same for the weights, where raising one from 0 could shrink the null space."""
    weights = problem.rows.weights
    return undefined(1, where & jnp.any(weights == 0), weights)
