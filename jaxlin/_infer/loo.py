"""Leave-one-out error from one fit."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._fit.fit import request, verb
from jaxlin._fit.solve import Request, solve
from jaxlin._fit.solvers import Solver
from jaxlin._infer.left_out import LeftOut, left_out
from jaxlin._infer.posterior import check_curvature
from jaxlin._infer.same_face import keeps_signs
from jaxlin._input.validity import readable
from jaxlin._jax.pytree import Static, pytree
from jaxlin._jax.stages import stage
from jaxlin._model.model import Model, Params, estimates_noise
from jaxlin._model.status import HasStatus, is_ok
from jaxlin._problem import objective
from jaxlin._problem.factoring import frozen
from jaxlin._problem.problem import Problem
from jaxlin._problem.rows import Rows


@pytree
class Loo(HasStatus):
    """The result of `loo`. Its numbers are NaN unless `ok`.

    Attributes:
        score: Each row's score when it is left out.
        loss: Each row's negative log-likelihood at that score.
        reliable: False where the step is so long that a refit could differ, and where only this
            row determines its own score.
        mean_loss: The weighted mean of `loss`.
        stderr: The standard error of that mean.
        status: That of the full fit.
    """

    score: Array
    loss: Array
    reliable: Array
    mean_loss: Array
    stderr: Array
    status: Array


def loo(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    solver: Solver | None = None,
    init: Params | None = None,
) -> Loo:
    """Predict each row from all the others: exactly if Gaussian, else by one Newton step.

    The arguments are those of `fit`. A weight counts repeats, so one repeat is left out, or the
    whole row if its weight is below 1. For class weights use `cross_validate`. Estimated
    hyperparameters stay at those of the full fit. So do the lasso's zeros and signs, and a row is
    not `reliable` if they would change without it.

    Examples:
        >>> import jaxlin as jl
        >>> left_out = jl.loo(jl.Model(jl.gaussian(1.0)), [[1], [2], [4]], [1, 3, 3])
        >>> [round(float(s), 3) for s in left_out.score]
        [3.0, 1.667, 7.0]
    """
    asked = request(model, X, y, weights, offset, solver, init)
    check_curvature(asked, "loo", on_face=True)
    w = asked.input.table.weights
    if readable(w):
        w = np.ones(asked.input.n) if w is None else np.asarray(w)
        if np.count_nonzero(w) == 1 and w.max() <= 1:
            raise ValueError(
                "loo needs at least two rows: leaving out the only one leaves none to fit."
            )
    return verb(_loo, asked)


def _loo(asked: Request) -> Loo:
    solved, rescaled = solve(asked), Static(estimates_noise(asked.model))
    found, status = left_out(solved.point), solved.solution.status
    if solved.problem.penalty.kinked:
        kept = keeps_signs(solved.problem, solved.theta, frozen(solved.point), found.score)
        found = found._replace(reliable=found.reliable & kept)
    loss, mean, stderr = _losses(solved.fitted_problem, found, status, rescaled)
    return Loo(*map(asked.input.rows, (found.score, loss, found.reliable)), mean, stderr, status)  # type: ignore[call-arg]


@stage
def _losses(problem: Problem, found: LeftOut, status: Array, rescaled: Static) -> tuple:
    """Unless the noise was `rescaled` since, the mean needs no array with an entry for each row."""
    count = problem.rows.weights.sum()
    total = objective.total_loss(problem, found.score) if rescaled.value else found.total_loss
    mean = total / count * jnp.where(is_ok(status), 1, jnp.nan)

    def spread(rows: Rows, score: Array) -> Array:
        return (objective.row_losses(problem.replace(rows=rows), score) - mean) ** 2 @ rows.weights

    squares = problem.rows.total(spread, found.score)  # by blocks, so that lanes store no squares
    stderr = jnp.sqrt(squares / jnp.where(count > 1, count - 1, jnp.nan) / count)
    return problem.likelihood.loss(found.score, problem.rows.y), mean, stderr
