"""Slopes and parameters to twice the working precision, for the methods that refine."""

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.pytree import select
from jaxlin._linalg import compensated
from jaxlin._linalg.compensated import Pair, pair
from jaxlin._model.model import Params
from jaxlin._model.support import SUPPORTS
from jaxlin._problem.local import hvp
from jaxlin._problem.problem import Problem


def accurate_terms(block: Problem, theta: Pair) -> tuple[Array, Array, Pair, Array]:
    """Each row's score, loss, slope and curvature, the slope to twice the working precision."""
    likelihood, y = block.likelihood, block.rows.y
    score = block.rows.accurate_scores(theta)
    loss, g, h = likelihood.terms(score.high, y)
    near = SUPPORTS[likelihood.support].observed(y)
    if not likelihood.quadratic or near.shape != h.shape:
        return score.high, loss, compensated.exact_sum(g, hvp(h, score.low)), h
    # Expanding about the target keeps the digits of a large residual that `g` rounds away.
    _, slope_near, curvature_near = likelihood.terms(near, y)
    rise = compensated.multiply(compensated.add(score, pair(-near)), pair(h))
    slope = compensated.add(rise, pair(slope_near))
    return score.high, loss, select(curvature_near == h, slope, pair(g)), h


def accurate_params(problem: Problem, theta: Pair) -> Params:
    """The intercept is a difference that may cancel, so it is found before θ is rounded."""
    params = problem.coordinates.to_params(theta.high + theta.low)
    if params.intercept is None or problem.rows.score_shape:
        return params
    terms = compensated.multiply(pair(jnp.append(-problem.rows.centre, 1)), theta)
    high, low = compensated.total(terms, axis=0)
    return Params(params.coef, high + low)
