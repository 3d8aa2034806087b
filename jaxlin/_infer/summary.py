"""The numbers of a coefficient table."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr, ndtri

from jaxlin._infer.new_rows import check_level
from jaxlin._infer.posterior import check_curvature, log_likelihood
from jaxlin._infer.spread import Spread, spread_of
from jaxlin._infer.table import Style, Summary
from jaxlin._input.data import Data, read
from jaxlin._jax.pytree import hyperparameter, traced
from jaxlin._linalg.roots import zero_of
from jaxlin._model.families import student_t_tail
from jaxlin._model.model import Model, Params, noise_is_free
from jaxlin._solve import smooth
from jaxlin._solve.fit import Solved, Solver, solve, verb
from jaxlin._solve.problem import Problem


def summary(
    model: Model,
    X: Any,
    y: Any,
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
    data = read(model, X, y, weights, offset)
    check_curvature(model, "summary")
    check_level(level)
    d = data.X.shape[1]
    if names is None:
        names = data.names or [f"x{j}" for j in range(d)]
    if isinstance(names, str) or len(names) != d:
        raise ValueError(f"names must be a list of {d} names, one a column of X, not {names!r}.")
    if sandwich and model.prior is not None:
        raise ValueError("Sandwich errors are for maximum likelihood. Drop the prior, or sandwich.")
    if sandwich and _looks_grouped(model, data):
        warnings.warn(
            "Each weight counts as that many copies of a fractional label. If the weights are "
            "numbers of trials, these sandwich errors are far too small: use sandwich=False, or "
            "bootstrap over the rows.",
            stacklevel=2,
        )
    style = Style(tuple(map(str, names)), bool(sandwich))
    result = verb(_summary, model, data, solver, init, hyperparameter("level", level), style)
    if noise_is_free(model) and not traced(result) and result.ok and result.n <= result.dof + 1e-3:
        raise ValueError(
            f"There are too few rows for a variance: {float(result.n):g} rows leave no residual "
            f"degrees of freedom after {float(result.dof):.0f} parameters. Add rows, or give a "
            "noise scale, as in gaussian(1.0)."
        )
    return result


def _looks_grouped(model: Model, data: Data) -> bool:
    if model.likelihood.support != "binary" or data.weights is None or traced(data):
        return False
    return bool(((data.weights > 1) & (data.y > 0) & (data.y < 1)).any())


def _summary(
    data: Data, model: Model, solver: Solver, init: Params | None, level: Array, style: Style
) -> Summary:
    solved = solve(data, model, solver, init)
    fit, problem, spread = solved.fit, solved.problem, spread_of(solved)
    n, (basis, gain, _) = problem.rows.weights.sum(), spread.curvature.factor
    blank = jnp.where(fit.ok, 0, jnp.nan)
    dof = spread.curvature.rank - problem.penalty @ basis**2 @ gain
    score = smooth.scores(problem, solved.theta)
    r_squared = _r_squared(problem, score) + blank
    variances = _sandwich(solved, spread) if style.sandwich else spread.variances()
    freedom, tail = None, (1 - level.astype(n.dtype)) / 2
    if noise_is_free(model):
        freedom, noise = n - dof, fit.model.likelihood.hyper["scale"]
        problem = problem.replace(likelihood=fit.model.likelihood)
        variances *= 1 + 0 * noise if style.sandwich else noise**2 * n / freedom

    stderr = jnp.sqrt(jnp.where(spread.undetermined(), 1, variances))
    stderr = jnp.where(spread.undetermined(), jnp.inf, stderr)
    estimate = jnp.append(fit.coef, fit.intercept) if model.intercept else fit.coef
    statistic = jnp.where(stderr < jnp.inf, estimate / stderr, jnp.nan)
    p_value, critical = _test(statistic, tail, freedom)
    fitted = log_likelihood(problem, score) + blank

    def split(vector: Array) -> Params:
        return Params(vector[:-1], vector[-1]) if model.intercept else Params(vector)

    return Summary(
        fit=fit,
        stderr=split(stderr),
        lower=split(estimate - critical * stderr),
        upper=split(estimate + critical * stderr),
        statistic=split(statistic) if model.prior is None else None,
        p_value=split(p_value) if model.prior is None else None,
        log_likelihood=fitted,
        aic=2 * (dof - fitted),
        bic=jnp.log(n) * dof - 2 * fitted,
        r_squared=r_squared,
        dof=dof,
        n=n,
        level=level,
        _style=style,
    )


def _test(statistic: Array, tail: Array, freedom: Array | None) -> tuple[Array, Array]:
    """Two-sided p-values and the critical value: normal, or Student's with `freedom`."""
    if freedom is None:
        return 2 * ndtr(-jnp.abs(statistic)), -ndtri(tail)

    def excess(t: Array, args: tuple[Array, Array]) -> Array:
        return args[0] - jnp.where(t > 0, student_t_tail(t, args[1]), 0.5)

    fixed = lax.stop_gradient(freedom)  # JAX has no derivative of the beta function in this
    return 2 * student_t_tail(statistic, fixed), zero_of(excess, -ndtri(tail), (tail, fixed))


def _sandwich(solved: Solved, spread: Spread) -> Array:
    """The diagonal of `H⁻¹ (Σ weight · g² z zᵀ) H⁻¹`."""
    basis, gain, _ = spread.curvature.factor

    def meat(block: Problem) -> Array:
        rows = block.rows
        g = smooth.row_terms(block, rows.scores(solved.theta) + rows.offset)[1]
        return rows.gram(rows.weights * g**2, basis)

    bread = spread.uncentred(basis.T) * gain[:, None]
    return jnp.sum(bread * (smooth.opened(solved.problem).total(meat) @ bread), axis=0)


def _r_squared(problem: Problem, score: Array) -> Array:
    """The gain over an intercept alone: R², McFadden's if discrete, else Cox and Snell's."""
    problem, rows = smooth.opened(problem), problem.rows

    def slope(constant: Array, problem: Problem) -> Array:
        return problem.rows.weights @ smooth.row_terms(problem, problem.rows.offset + constant)[1]

    null = rows.offset
    if rows.intercept:
        guess = rows.weighted(score - rows.offset).sum() / problem.weight
        null += zero_of(slope, guess, problem)
    if problem.likelihood.quadratic:
        return 1 - smooth.misfit(problem, score) / smooth.misfit(problem, null)
    fitted, baseline = log_likelihood(problem, score), log_likelihood(problem, null)
    if problem.likelihood.support != "real":
        return 1 - fitted / baseline
    return -jnp.expm1(2 * (baseline - fitted) / rows.weights.sum())
