"""Leave-one-out error from one fit.

Removing a share `a` of row i and taking one Newton step moves its score by
`a·g·q / (1 − a·h·q)`, where `q = zᵀH⁻¹z` and `a·h·q` is the row's leverage. For a quadratic
likelihood that step lands exactly on the refit.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._infer import lonely
from jaxlin._infer.posterior import check_curvature
from jaxlin._input.data import Data, read
from jaxlin._jax.pytree import pytree, traced
from jaxlin._linalg.lanes import escalate, undefined
from jaxlin._linalg.tolerances import tolerances
from jaxlin._model.model import Model, Params, noise_is_free
from jaxlin._solve import smooth
from jaxlin._solve.curvature import Curvature, curvature
from jaxlin._solve.fit import Solved, Solver, solve, verb
from jaxlin._solve.problem import Problem
from jaxlin._solve.status import HasStatus


@pytree
class Loo(HasStatus):
    """The result of `loo`. Its numbers are NaN unless `ok`.

    Attributes:
        score: Each row's score when it is left out.
        loss: Each row's negative log-likelihood at that score.
        reliable: False where the step changes the row's curvature by half, so that a refit would
            differ, and where only this row determines its own score.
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
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    solver: Solver | None = None,
    init: Params | None = None,
) -> Loo:
    """Predict each row from all the others: exactly if Gaussian, else by one Newton step.

    The arguments are those of `fit`. A weight counts repeats, so one repeat is left out, or the
    whole row if its weight is below 1. For class weights use `cross_validate`.

    Examples:
        >>> import jaxlin as jl
        >>> left_out = jl.loo(jl.Model(jl.gaussian(1.0)), [[1], [2], [4]], [1, 3, 3])
        >>> [round(float(s), 3) for s in left_out.score]
        [3.0, 1.667, 7.0]
    """
    data = read(model, X, y, weights, offset)
    check_curvature(model, "loo")
    w = data.weights
    if not traced(w) and (len(data.y) == 1 if w is None else (w > 0).sum() == 1 and w.max() <= 1):
        raise ValueError(
            "loo needs at least two rows: leaving out the only one leaves none to fit."
        )
    return verb(_loo, model, data, solver, init)


def _loo(data: Data, model: Model, solver: Solver, init: Params | None) -> Loo:
    solved = solve(data, model, solver, init)
    problem, weights = solved.problem, solved.problem.rows.weights
    score, reliable, total_loss = left_out(solved)
    if noise_is_free(model):
        problem = problem.replace(likelihood=solved.fit.model.likelihood)
        total_loss = smooth.total_loss(smooth.opened(problem), score)
    count = weights.sum()
    mean = total_loss / count * jnp.where(solved.fit.ok, 1, jnp.nan)
    squares = weights @ (smooth.row_terms(smooth.opened(problem), score)[0] - mean) ** 2
    stderr = jnp.sqrt(squares / jnp.where(count > 1, count - 1, jnp.nan) / count)
    loss = -problem.likelihood.log_prob(score, problem.rows.y)
    return Loo(score, loss, reliable, mean, stderr, solved.fit.status)


class LeftOut(NamedTuple):
    score: Array
    reliable: Array
    total_loss: Array


def left_out(solved: Solved) -> LeftOut:
    ok = solved.fit.ok
    score, reliable, total = curvature(solved.problem, solved.theta, ok, _step_back, _in_one_pass)
    return LeftOut(score * jnp.where(ok, 1, jnp.nan), reliable & ok & jnp.isfinite(score), total)


def _ingredients(block: Problem, theta: Array, at: Curvature) -> tuple[Array, ...]:
    """Each row's score, slope, curvature, and `a·q`."""
    rows, (basis, gain, _) = block.rows, at.factor
    score = rows.scores(theta) + rows.offset
    _, g, h = smooth.row_terms(block, score)
    q = rows.whitened(basis) ** 2 @ gain
    return score, g, h, jnp.minimum(rows.weights, 1) * jnp.where(q < jnp.inf, q, 0)


def _cancels(complement: Array, at: Curvature) -> Array:
    tol = tolerances(complement)
    return jnp.abs(complement) < jnp.minimum((at.error + tol.eps) / tol.factor, lonely.COMPLEMENT)


def _in_one_pass(problem: Problem, theta: Array, at: Curvature) -> LeftOut:
    """`_step_back` block by block, so that a sweep of `mean_loss` stores nothing for each row."""
    if not problem.likelihood.quadratic:
        return _step_back(problem, theta, at)

    def moved(block: Problem) -> tuple[Array, Array, Array]:
        rows, (score, g, h, reach) = block.rows, _ingredients(block, theta, at)
        score = jnp.where(rows.keep, score + g * reach / (1 - h * reach), jnp.nan)
        return (
            score,
            smooth.total_loss(block, score),
            jnp.any(rows.keep & _cancels(1 - h * reach, at)),
        )

    score, total_loss, needed = smooth.opened(problem).each(moved)
    plain = LeftOut(score, jnp.ones(score.shape, bool), total_loss)
    return escalate(needed, plain, _step_back, problem, theta, at)


def _step_back(problem: Problem, theta: Array, at: Curvature) -> LeftOut:
    rows, tol, opened = problem.rows, tolerances(theta), smooth.opened(problem)
    score, g, h, reach = opened.each(_ingredients, theta, at)
    score, complement = jnp.where(opened.rows.keep, score, jnp.nan), 1 - h * reach

    plain = lonely.Step(g, complement, jnp.zeros(g.shape, bool), jnp.zeros_like(g))
    least = jnp.abs(complement).min()
    fixed = lax.stop_gradient((plain, problem, theta, at, h))
    step = escalate(_cancels(least, at), fixed[0], lonely.sharpened, *fixed)
    g = step.slope + (g - fixed[0].slope)
    complement = step.complement + (complement - fixed[0].complement)
    change = jnp.where(step.alone, step.limit, g * reach / jnp.where(step.alone, 1, complement))

    # The derivatives are those of the plain formula, whose cancellation only the prior's survive.
    cancelled = least < tol.eps**0.75
    for value in (rows.y, rows.weights, rows.offset, *problem.likelihood.hyper.values()):
        change += undefined(1, cancelled, jnp.nan_to_num(value))
    change += smooth.unless_rank_is_stable(1, step.alone.any(), problem)
    change += undefined(1, cancelled, jnp.where(rows.keep, rows.X.sum(axis=1), 0))
    change += undefined(1, step.alone.any(), problem.penalty)
    reliable = ~step.alone & _trusted(opened, score, change, step.complement)
    return LeftOut(score + change, reliable, smooth.total_loss(opened, score + change))


def _trusted(problem: Problem, score: Array, change: Array, complement: Array) -> Array:
    if problem.likelihood.quadratic:
        return jnp.ones(score.shape, bool)
    (_, g, before), after = (
        smooth.row_terms(problem, score),
        smooth.row_terms(problem, score + change)[2],
    )
    unit = (problem.rows.weights @ jnp.abs(g)) / (problem.rows.weights @ jnp.abs(before))
    bent = jnp.abs(after - before) > jnp.maximum(jnp.abs(before), jnp.abs(after)) / 2
    return ~(bent & (jnp.abs(change) > unit / 10)) & (complement > 0.1)
