"""The coordinates in which `descent(precondition=True)` takes its steps."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.derivatives import differentiated_as
from jaxlin._jax.stages import stage
from jaxlin._model.declare import likelihood as declare
from jaxlin._problem import objective
from jaxlin._problem.curvature import Curvature, square_root
from jaxlin._problem.factoring import Point, curvature
from jaxlin._problem.local import diagonal
from jaxlin._problem.problem import Problem, over_rows
from jaxlin._problem.products import outer_sum


def preconditioner(problem: Problem, plain: Problem, start: Array) -> Array:
    """A basis in which the mean objective would have unit curvature, were all rows alike.

    An optimiser such as Adam depends on which basis, so no lane takes one from a shared spectrum.
    """
    likelihood, theta = _as_least_squares(problem, start, _total_curvature(plain, start))
    rows = problem.rows.replace(y=problem.rows.offset, centre=_centre(problem))
    gram = problem.gram and problem.gram._replace(spectrum=None)
    squares = problem.replace(likelihood=likelihood, rows=rows, gram=gram)
    return _mean_whitening(squares, curvature(Point(squares, theta, problem.valid)))


@over_rows
def _moving_centre(problem: Problem) -> Array:
    """The centre, with the derivative of the columns' means if it is those."""
    gap = problem.rows.total(lambda block: outer_sum(block.weights, block.centred)) / problem.weight
    centred = problem.penalty.flat[problem.coef_count :].any()
    return problem.rows.centre + centred * (gap - lax.stop_gradient(gap))


_centre = differentiated_as(lambda problem: problem.rows.centre, _moving_centre)


def _squares(score: Array, y: Array, h: Array) -> Array:
    return -h * jnp.sum(score**2) / 2


@over_rows
def _total_curvature(problem: Problem, theta: Array) -> Array:
    def of_block(block: Problem) -> Array:
        h = objective.row_terms(block, objective.row_scores(block, theta))[2]
        return objective.weighted(block, jnp.abs(diagonal(h))).sum()

    return problem.total(of_block)


@stage
def _as_least_squares(problem: Problem, start: Array, total: Array) -> tuple[Any, Array]:
    """Also where to take the prior's curvature: at its centre, unless its density is 0 there."""
    scores = problem.likelihood.scores
    h = total / problem.weight / scores
    hyper = {"h": jnp.where(h > 0, h, 1)}
    squares = declare(_squares, hyper=hyper, quadratic=True, scores=scores, targets=scores)
    centre = problem.penalty.mean
    if problem.penalty.curved:
        centre = jnp.where(jnp.isfinite(problem.penalty.value(centre)), centre, start)
    return squares, centre


@stage
def _mean_whitening(problem: Problem, found: Curvature) -> Array:
    """The derivative is a Cholesky factor's: another basis may also rotate, and a span turn."""
    basis = found.basis * square_root(found.variance * problem.weight)
    partial = found.has_null_space
    basis += objective.unless_rank_is_stable(1, partial, problem)
    return problem.coordinates.uncentred(basis + objective.unless_rows_are_stable(partial, problem))
