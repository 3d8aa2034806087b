"""Leave-one-out error from one fit."""

from typing import Any

import numpy as np
from jax import Array

from jaxlin._fit.fit import request, verb
from jaxlin._fit.solve import Request, solve
from jaxlin._fit.solvers import Solver
from jaxlin._infer.checks import check_curvature, check_noise
from jaxlin._infer.left_out import left_out, left_out_losses, losses_at
from jaxlin._infer.same_prior import keeps_curvature, keeps_signs
from jaxlin._input.data import telling
from jaxlin._input.validity import readable
from jaxlin._jax.deferred import Deferred, HasDeferred, when_read
from jaxlin._jax.pytree import placed, pytree, traced
from jaxlin._jax.stages import glue, stage
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import Model, Params, estimates_noise
from jaxlin._model.status import HasStatus, is_ok
from jaxlin._problem.factoring import frozen
from jaxlin._problem.totals import Moments
from jaxlin._warnings import warn


@pytree
class Loo(HasStatus, HasDeferred):
    """The result of `loo`. Its numbers are NaN unless `ok`.

    Attributes:
        score: Each row's score when it is left out.
        loss: Each row's negative log-likelihood at that score.
        reliable: False where the step is so long that a refit could differ, and where only this
            row determines its own score.
        mean_loss: The weighted mean of `loss`, without rows that have no trials.
        stderr: The standard error of that mean.
        status: That of the full fit, or under `fast()` of its curvature too.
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
    """Predict each row from all the others: exactly if all is Gaussian, else by a Newton step.

    The arguments are those of `fit`. A weight counts repeats, so one repeat is left out, or the
    whole row if its weight is below 1. For class weights use `cross_validate`. Estimated
    hyperparameters stay at those of the full fit. So do the lasso's zeros and signs, and a row is
    not `reliable` if they would change without it. Where it has so many non-zeros that it all but
    interpolates, no such step exists, and `mean_loss` is `inf`.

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
        w = w[telling(model.likelihood, asked.input.table)]
        if len(w) == 1 and w[0] <= 1:
            raise ValueError(
                "loo needs at least two rows: leaving out the only one leaves none to fit."
            )
    result = verb(_loo, asked)
    if model.prior is not None and model.prior.kinked and readable(result.status):
        _check_unsaturated(result.mean_loss, result.score)
    return result


def _check_unsaturated(mean_loss: Array, score: Array) -> None:
    if readable(mean_loss, score) and np.isinf(mean_loss) and np.isinf(score).any():
        warn(
            "At this rate the lasso has enough non-zeros to fit many rows exactly. One step cannot "
            "leave those out, so mean_loss is inf. Raise the rate, or use cross_validate."
        )


def _loo(asked: Request) -> Loo:
    solved = solve(asked)
    problem, status, trimmed = solved.fitted_problem, solved.solution.status, asked.input.rows
    check_noise(asked, status, solved.model.likelihood.noise_scale)
    found = Deferred(lambda: left_out(solved.point))

    def reliable() -> Array:
        if not (problem.penalty.kinked or problem.penalty.curved):
            return found().reliable
        keeps = keeps_signs if problem.penalty.kinked else keeps_curvature
        kept = keeps(solved.problem, solved.theta, frozen(solved.point), found().score)
        return found().reliable & kept

    @Deferred
    def losses() -> Moments:
        if estimates_noise(asked.model):  # the step was taken with noise of 1
            return _losses_at(problem, found().score)
        return left_out_losses(solved.point) if found.value is None else found().losses

    average = Deferred(lambda: _average(losses(), status))
    fields = {
        "score": lambda: trimmed(found().score),
        "loss": lambda: trimmed(_loss(problem.likelihood, found().score, problem.rows.y)),
        "reliable": lambda: trimmed(reliable()),
        "mean_loss": lambda: placed(average()[0]),
        "stderr": lambda: placed(average()[1]),
    }
    values = {name: when_read(fn, status) for name, fn in fields.items()}
    if solved.fast.value or not traced(status):  # only then is it worth the pass
        inferred = found().losses if estimates_noise(asked.model) else losses()
        return Loo(**values, status=solved.vouched(inferred.total).solution.status)
    return Loo(**values, status=status)


_loss, _losses_at = stage(Likelihood.loss), stage(losses_at)


@glue
def _average(xp: Any, losses: Moments, status: Array) -> tuple[Array, Array]:
    """The mean loss and its standard error."""
    count, total, squares = losses
    variance = squares / xp.where(count > 1, count - 1, np.nan) / count
    blank = xp.where(is_ok(status), 1, np.nan).astype(count.dtype)
    return total / count * blank, xp.sqrt(variance) * blank
