"""Least squares' noise scale, which has a closed form and does not move the coefficients."""

import jax.numpy as jnp
from jax import Array

from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods.method import Solution
from jaxlin._model.model import Model
from jaxlin._model.status import has_no_numbers
from jaxlin._problem import objective
from jaxlin._problem.problem import Problem, over_rows


def with_noise(model: Model, problem: Problem, solution: Solution) -> Model:
    """The model with least squares' noise scale at its estimate."""
    scale = _noise_scale(problem, solution)
    return model.replace(likelihood=model.likelihood.with_scale(scale, estimated=True))


@over_rows
def _noise_scale(problem: Problem, solution: Solution) -> Array:
    """`√(RSS/n)`, or NaN where the fit has used up every degree of freedom."""
    weight, squares = problem.weight, solution.squares
    if problem.stream is None or jnp.isnan(squares):  # only a stream's pass is worth sparing
        squares = problem.total(objective.block_squares, solution.theta)
    spare = weight - solution.rank > tolerances(weight).factor * weight
    return jnp.sqrt(squares / weight) * jnp.where(
        spare & ~has_no_numbers(solution.status), 1, jnp.nan
    )
