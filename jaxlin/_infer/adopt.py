"""Taking given parameters for a fit's, with a status that says only what the curvature is there."""

import jax.numpy as jnp

from jaxlin._fit.noise import with_noise
from jaxlin._fit.solve import Request, Solved
from jaxlin._fit.solvers import is_fast
from jaxlin._jax.pytree import Static
from jaxlin._jax.stages import stage
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods.method import Solution, unsolved
from jaxlin._model.model import Params, estimates_noise
from jaxlin._model.status import Status, is_ok
from jaxlin._problem.assemble import make_problem
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.factoring import curvature
from jaxlin._problem.local import loss_at
from jaxlin._problem.problem import Problem, over_rows


def adopt(asked: Request, params: Params) -> tuple[Solved, Curvature]:
    """Least squares' noise comes from the residuals there. Other hyperparameters must be known."""
    model = asked.model
    if model.likelihood.unknown and not estimates_noise(model):
        raise ValueError(
            f"With at=params nothing is fitted, so give {model.likelihood.estimate[0]} a value."
        )
    problem = make_problem(model, asked.input.data)
    solved = Solved(problem, _given(problem, params), Static(is_fast(asked.solver)))
    found = curvature(solved.point)
    solution = _judged(solved.solution, found, solved.fast)
    if estimates_noise(model):
        model = with_noise(model, problem, solution)
    return solved._replace(solution=solution, model=model), found


@over_rows
def _given(problem: Problem, params: Params) -> Solution:
    coordinates = problem.coordinates
    theta, params = coordinates.to_theta(params), coordinates.split(coordinates.joined(params))
    off = jnp.abs(theta - problem.penalty.held(theta)).max()
    excluded = off > tolerances(theta).half * jnp.abs(theta).max()  # by a prior of scale 0
    if problem.likelihood.may_vanish or problem.penalty.curved:
        excluded |= ~jnp.isfinite(problem.total(loss_at, theta) + problem.penalty.value(theta))
    status = jnp.where(excluded, int(Status.INVALID_INPUT), int(Status.CONVERGED))
    return unsolved(problem, theta).ended(problem, theta, status, params=params)


@stage
def _judged(solution: Solution, found: Curvature, fast: Static) -> Solution:
    """A Hessian that is not positive definite shows that this is no minimum."""
    status = jnp.where(found.undetermined.any(), int(Status.RANK_DEFICIENT), solution.status)
    failure = Status.UNCERTIFIED if fast.value else Status.MAX_STEPS
    status = jnp.where(jnp.isfinite(found.log_det), status, int(failure))
    status = jnp.where(is_ok(solution.status), status, solution.status)
    return solution._replace(status=status, rank=found.rank.astype(jnp.int32))
