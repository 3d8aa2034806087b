"""The numbers of a coefficient table."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._fit.fit import request, verb
from jaxlin._fit.solve import Request, solve
from jaxlin._fit.solvers import Solver
from jaxlin._infer.distributions import critical_value, upper_tail
from jaxlin._infer.new_rows import check_level
from jaxlin._infer.posterior import check_curvature
from jaxlin._infer.table import Style, Summary
from jaxlin._infer.uncertainty import Uncertainty, uncertainty_of
from jaxlin._input.tables import Table
from jaxlin._input.validity import readable
from jaxlin._jax.pytree import hyperparameter, traced
from jaxlin._jax.stages import glue
from jaxlin._linalg.roots import zero_of
from jaxlin._model.model import Model, Params, estimates_noise
from jaxlin._model.status import is_ok
from jaxlin._problem import objective
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.factoring import curvature
from jaxlin._problem.problem import Problem, over_rows


def summary(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    names: Sequence[str] | None = None,
    level: float = 0.95,
    sandwich: bool = False,
    weights: Any = None,
    offset: Any = None,
    solver: Solver | None = None,
    init: Params | None = None,
) -> Summary:
    """Fit, and tabulate the estimates with their uncertainty.

    With an unknown noise scale it uses `RSS / (n − rank)` and Student's t. Under a prior it gives
    posterior deviations and credible intervals. The other arguments are those of `fit`.

    Args:
        names: One for each feature. By default, a frame's columns.
        level: The probability inside each interval.
        sandwich: Use White's HC0 standard errors, which do not rely on the noise model.

    Examples:
        >>> import jaxlin as jl
        >>> table = jl.summary(jl.Model(jl.gaussian()), [[0], [1], [2], [3], [4]], [0, 2, 1, 4, 3])
        >>> round(float(table.stderr.coef[0]), 4)
        0.3464
    """
    asked = request(model, X, y, weights, offset, solver, init)
    check_curvature(asked, "summary")
    check_level(level)
    d = asked.input.d
    if names is None:
        names = asked.input.names or [f"x{j}" for j in range(d)]
    if isinstance(names, str) or len(names) != d:
        raise ValueError(f"names must be a list of {d} names, one a column of X, not {names!r}.")
    if sandwich and model.prior is not None:
        raise ValueError("Sandwich errors are for maximum likelihood. Drop the prior, or sandwich.")
    if sandwich and _looks_grouped(model, asked.input.table):
        warnings.warn(
            "Each weight counts as that many copies of a fractional label. If the weights are "
            "numbers of trials, these sandwich errors are far too small: use sandwich=False, or "
            "bootstrap over the rows.",
            stacklevel=2,
        )
    style = Style(tuple(map(str, names)), bool(sandwich))
    result = verb(
        functools.partial(_summary, hyperparameter("level", level), style), asked, counts_rows=True
    )
    if (
        estimates_noise(model)
        and not traced(result)
        and result.ok
        and result.n <= result.dof + 1e-3
    ):
        raise ValueError(
            f"There are too few rows for a variance: {float(result.n):g} rows leave no residual "
            f"degrees of freedom after {float(result.dof):.0f} parameters. Add rows, or give a "
            "noise scale, as in gaussian(1.0)."
        )
    return result


def _looks_grouped(model: Model, table: Table) -> bool:
    if model.likelihood.support != "binary" or table.weights is None or not readable(table[:4]):
        return False
    y, weights = np.asarray(table.y), np.asarray(table.weights)
    return bool(((weights > 1) & (y > 0) & (y < 1)).any())


def _summary(level: Array, style: Style, asked: Request) -> Summary:
    solved, given = solve(asked), asked.input
    fit, found = solved.fit(given), curvature(solved.point)
    uncertainty = uncertainty_of(solved, found, given.d)
    n, dof, fitted, r_squared = _statistics(
        solved.problem, solved.fitted_problem.likelihood, solved.theta, found, fit.status
    )
    noise = (
        fit.model.likelihood.hyper[fit.model.likelihood.estimate[0]]
        if estimates_noise(fit.model)
        else None
    )
    robust = None
    if style.sandwich:
        robust = given.params(_sandwich(solved.problem, solved.theta, found))
    columns = jax.device_put(
        _columns(fit.params, uncertainty, robust, noise, n, dof, fitted, level)
    )
    stderr, lower, upper, statistic, p_value, aic, bic = columns
    if asked.model.prior is not None:
        statistic = p_value = None
    return Summary(
        fit,
        stderr,
        lower,
        upper,
        statistic,
        p_value,
        fitted,
        aic,
        bic,
        r_squared,
        dof,
        n,
        level,
        style,
    )


@glue
def _columns(
    xp: Any,
    params: Params,
    uncertainty: Uncertainty,
    robust: Any,
    noise: Any,
    n: Any,
    dof: Any,
    fitted: Any,
    level: Any,
) -> tuple:
    coordinates, freedom, undetermined = uncertainty.coordinates, None, uncertainty.undetermined()
    variances = (
        uncertainty.variances() if robust is None else coordinates.joined(robust) + 0 * fitted
    )
    if noise is not None:
        freedom = n - dof
        variances = variances * (noise**2 * n / freedom if robust is None else 1 + 0 * noise)
    stderr = xp.where(undetermined, np.inf, xp.sqrt(xp.where(undetermined, 1, variances)))
    estimate = coordinates.joined(params)
    statistic = xp.where(stderr < np.inf, estimate / stderr, np.nan)
    reach = critical_value(xp, (1 - level.astype(n.dtype)) / 2, freedom) * stderr
    columns = (
        stderr,
        estimate - reach,
        estimate + reach,
        statistic,
        2 * upper_tail(xp, statistic, freedom),
    )
    return (
        *(coordinates.split(c.astype(n.dtype)) for c in columns),
        2 * (dof - fitted),
        xp.log(n) * dof - 2 * fitted,
    )


@over_rows
def _statistics(
    problem: Problem, likelihood: Any, theta: Array, at: Curvature, status: Array
) -> tuple:
    blank, score = jnp.where(is_ok(status), 0, jnp.nan), problem.each(objective.row_scores, theta)
    shares = jnp.sum(at.basis * problem.penalty.hessian_times(theta, at.basis), axis=0)
    fitted = -objective.total_loss(problem.replace(likelihood=likelihood), score)
    dof = at.rank.astype(theta.dtype) - shares @ at.variance
    return (
        problem.rows.weights.sum(),
        dof + blank,
        fitted + blank,
        _r_squared(problem, score) + blank,
    )


@over_rows
def _sandwich(problem: Problem, theta: Array, at: Curvature) -> Params:
    """The diagonal of `H⁻¹ (Σ weight · g² z zᵀ) H⁻¹`."""

    def meat(block: Problem) -> Array:
        g = objective.row_slopes(block, objective.row_scores(block, theta))
        return block.rows.gram(block.rows.weights * g**2, at.basis)

    bread = problem.coordinates.uncentred(at.basis) * at.variance
    return problem.coordinates.split(jnp.sum(bread * (bread @ problem.total(meat)), axis=1))


def _r_squared(problem: Problem, score: Array) -> Array:
    """The gain over an intercept alone: R², McFadden's if discrete, else Cox and Snell's."""
    rows = problem.rows

    def slope(constant: Array, problem: Problem) -> Array:
        return problem.rows.weights @ objective.row_slopes(problem, problem.rows.offset + constant)

    null = rows.offset
    if rows.intercept:
        null += zero_of(slope, rows.sum(score - rows.offset) / problem.weight, problem)
    if problem.likelihood.quadratic:
        return 1 - objective.squared_residuals(problem, score) / objective.squared_residuals(
            problem, null
        )
    fitted, baseline = objective.total_loss(problem, score), objective.total_loss(problem, null)
    if problem.likelihood.support != "real":
        return 1 - fitted / baseline
    return -jnp.expm1(2 * (fitted - baseline) / rows.weights.sum())
