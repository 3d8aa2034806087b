"""The model with no features, which R² and the overall test compare a fit with."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._fit.solve import Request, Solved, solve_problem
from jaxlin._fit.solvers import DEFAULT, fast, is_fast
from jaxlin._input.data import Data
from jaxlin._jax.pytree import Static
from jaxlin._jax.stages import glue
from jaxlin._jax.tracing import building
from jaxlin._linalg.tolerances import tolerances
from jaxlin._model.families import gaussian
from jaxlin._model.model import Model, Params
from jaxlin._model.support import SUPPORTS
from jaxlin._problem import objective
from jaxlin._problem.assemble import make_problem, working_model
from jaxlin._problem.problem import Problem, over_rows


def null_fit(asked: Request, solved: Solved) -> Solved:
    """The fit with no features: it has a constant if the model does, or if its columns span one.

    Small data keeps its shape, with the columns absent, so that nothing new is compiled.
    """
    data, likelihood = asked.input.data, working_model(solved.model)[0]
    likelihood = likelihood.replace(marked=()) if likelihood.quadratic else likelihood
    padded, constant = data.present is not None, asked.model.intercept
    ones = np.ones(data.X.shape if padded else (len(data.X), 1), data.X.dtype)
    present = _first_if(np.False_ if constant else _spans_constant(asked), ones[0])
    model, data = Model(likelihood, None, constant), data.replace(X=ones, present=present)
    easy = likelihood.quadratic or (
        likelihood.log_concave and not likelihood.robust and data.offset is None
    )
    solver = fast() if is_fast(asked.solver) or (easy and building()) else DEFAULT
    shape = asked.input.n, asked.input.d if padded else 1
    problem, init = make_problem(model, data), None
    if asked.init is not None and likelihood.may_vanish:
        init = _levelled(solved.problem, asked.init, present, Static(constant))
    return solve_problem(problem, solver, shape, init)


@over_rows
def _levelled(problem: Problem, init: Params, present: Array, constant: Static) -> Params:
    """The null model that has the mean score of `init`, where the density may need that start."""
    problem, theta = lax.stop_gradient((problem, problem.coordinates.to_theta(init)))
    level = problem.total(lambda block: block.rows.sum(block.rows.times(theta))) / problem.weight
    return Params(
        jnp.tensordot(present.astype(level.dtype), level, 0), level if constant.value else None
    )


_first_if = glue(lambda xp, flag, columns: (xp.arange(len(columns)) == 0) & flag)


def _spans_constant(asked: Request) -> Array:
    given = asked.input
    X, weights = lax.stop_gradient((given.data.X, given.data.weights))
    ones = np.ones(len(X), X.dtype)
    if tells := SUPPORTS[asked.model.likelihood.support].tells:
        weights = (ones if weights is None else weights) * tells(given.data.y)
    data = Data(X, ones, weights, 0 * ones, given.data.present)
    problem = make_problem(Model(gaussian(1.0), intercept=False), data)
    solver: Any = asked.solver if is_fast(asked.solver) else DEFAULT
    return _fits_exactly(problem, solve_problem(problem, solver, (given.n, given.d)).theta)


@over_rows
def _fits_exactly(problem: Problem, theta: Array) -> Array:
    squares = problem.total(objective.block_squares, theta)
    return squares <= tolerances(theta).factor ** 2 * problem.weight
