"""`summary`: the numbers of a coefficient table."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._fit.fit import request, verb
from jaxlin._fit.result import Fit
from jaxlin._fit.solve import Request, solve
from jaxlin._fit.solvers import Solver
from jaxlin._infer import sandwich as sandwiches
from jaxlin._infer.checks import check_curvature, has_proportions, noise_advice, tail_of
from jaxlin._infer.distributions import critical_value, upper_tail
from jaxlin._infer.evidence import determinant
from jaxlin._infer.goodness import Goodness, goodness, is_exact
from jaxlin._infer.null_model import null_fit
from jaxlin._infer.printing import PROPORTIONS, unsound_errors
from jaxlin._infer.standard_errors import Errors, errors
from jaxlin._infer.table import Details, Style, Summary
from jaxlin._input.data import telling
from jaxlin._input.designs import supplied_classes
from jaxlin._input.groups import group_codes
from jaxlin._input.padding import padded
from jaxlin._input.tables import aligned
from jaxlin._jax.meshes import on_any_mesh
from jaxlin._jax.pytree import placed, traced
from jaxlin._jax.stages import glue
from jaxlin._model.hyper import hyperparameter
from jaxlin._model.model import Model, Params, estimates_noise
from jaxlin._model.status import is_ok
from jaxlin._model.support import SUPPORTS
from jaxlin._problem.curvature import Curvature, square_root
from jaxlin._warnings import warn


def summary(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    names: Sequence[str] | None = None,
    level: float = 0.95,
    sandwich: bool | str = False,
    groups: Any = None,
    weights: Any = None,
    offset: Any = None,
    solver: Solver | None = None,
    init: Params | None = None,
) -> Summary:
    """Fit, and tabulate the estimates with their uncertainty.

    Errors come from the observed information, joint with any estimated hyperparameters. With an
    unknown noise scale it uses `RSS / (n − rank)` and Student's t. Under a prior it gives
    posterior deviations and credible intervals. The other arguments are those of `fit`.

    Args:
        names: One for each feature. By default, a frame's columns.
        level: The probability inside each interval.
        sandwich: "HC0" (or true), "HC1" or "HC3": errors that do not rely on the noise model.
        groups: A label of any type for each row. Rows of one group may then be dependent. The
            sandwich is multiplied by G/(G − 1), and for "HC1" also by (n − 1)/(n − rank).

    Examples:
        >>> import jaxlin as jl
        >>> table = jl.summary(jl.Model(jl.gaussian()), [[0], [1], [2], [3], [4]], [0, 2, 1, 4, 3])
        >>> round(float(table.stderr.coef[0]), 4)
        0.3464
    """
    asked = request(model, X, y, weights, offset, solver, init)
    check_curvature(asked, "summary")
    tail = tail_of(level)
    levels = hyperparameter("level", level).reshape(()), tail
    style = _style(asked, names, X, y, _kind(asked, sandwich, groups))
    if groups is not None:
        groups = _clusters(aligned(X, y=y, weights=weights, groups=groups)[-1], asked)
    elif style.sandwich and style.proportions:
        warn(PROPORTIONS.format("these sandwich errors are far too small"))
    core = functools.partial(_summary, style)
    result = verb(core, asked, *levels, groups, counts_rows=True)
    if not traced(result) and result.ok:
        _check_residuals(asked, result)
    return result


def _kind(asked: Request, sandwich: Any, groups: Any) -> str | None:
    if isinstance(sandwich, bool | np.bool_ | int | None):
        sandwich = "HC0" if sandwich or groups is not None else None
    elif not isinstance(sandwich, str) or sandwich not in sandwiches.KINDS:
        raise ValueError(f'sandwich must be False, True, "HC0", "HC1" or "HC3", not {sandwich!r}.')
    if sandwich and asked.model.prior is not None:
        raise ValueError(
            "Sandwich errors are for maximum likelihood. Drop the prior, or sandwich and groups."
        )
    if sandwich == "HC3" and groups is not None:
        raise ValueError('sandwich="HC3" corrects single rows. With groups, use "HC1".')
    return sandwich


def _style(asked: Request, names: Any, X: Any, y: Any, sandwich: str | None) -> Style:
    given, scores = asked.input, asked.model.likelihood.scores
    if names is None:
        names = given.names or [f"x{j}" for j in range(given.d)]
    if isinstance(names, str) or len(names) != given.d:
        raise ValueError(
            f"names must be a list of {given.d} names, one a column of X, not {names!r}."
        )
    place = {name: j for j, name in enumerate(given.names or ())}
    terms = tuple((term, tuple(place[c] for c in columns)) for term, columns in given.terms or ())
    classes, labels = getattr(X, "classes", None), tuple(map(str, supplied_classes(X, y) or ()))
    classes = classes if isinstance(classes, tuple) and len(classes) == scores else range(scores)
    classes = tuple(map(str, classes)) * (scores > 1)
    labels = labels if len(labels) == 2 and scores == 1 else ()
    return Style(tuple(map(str, names)), terms, classes, sandwich, has_proportions(asked), labels)


def _clusters(groups: Any, asked: Request) -> Any:
    """Codes from 0, for the padded rows."""
    given, live = asked.input, telling(asked.model.likelihood, asked.input.table)
    codes, length = group_codes("groups", groups, given.n, live), len(given.data.X)
    if traced(codes):
        codes = on_any_mesh(lambda c: jnp.unique(c, return_inverse=True, size=given.n)[1], codes)
        return jnp.pad(codes, (0, length - given.n))
    if len(np.unique(codes[live])) < 2:
        raise ValueError("groups puts all rows in one group. Clustered errors need at least two.")
    return padded(codes.astype(np.int32), length)


def _check_residuals(asked: Request, result: Summary) -> None:
    n, dof = float(result.n), float(result.dof)
    noisy = estimates_noise(result.fit.model)
    if (noisy or result._style.sandwich == "HC1") and n <= dof + 1e-3:
        advice = noise_advice(asked) if noisy else 'Use "HC0", not "HC1".'
        raise ValueError(
            f"There are too few rows for a variance: {n:g} rows leave no residual degrees of "
            f"freedom after {dof:.0f} parameters. {advice}"
        )
    if reason := unsound_errors(result):
        warn(reason)


def _summary(style: Style, asked: Request, level: Array, tail: Array, groups: Any) -> Summary:
    solved, at = solve(asked, infers=True).with_curvature()
    fit, null = solved.fit(asked.input), null_fit(asked, solved)
    found = goodness(solved.problem, solved.fitted_problem.likelihood, solved.theta)
    baseline = goodness(null.problem, null.problem.likelihood, null.theta)
    error = errors(solved, at, found.n, asked.input.d, style.sandwich, groups)
    shrinkage = asked.model.prior and determinant(solved.problem, solved.theta, at)[2]
    table = _tabulated(
        fit, at, shrinkage, found, baseline, null.solution.status, error, level, tail, style
    )
    return placed(table).replace(fit=fit)


@glue
def _tabulated(
    xp: Any,
    fit: Fit,
    at: Curvature,
    shrinkage: Array | None,
    found: Goodness,
    baseline: Goodness,
    baseline_status: Array,
    error: Errors,
    level: Array,
    tail: Array,
    style: Style,
) -> Summary:
    n, likelihood, noisy = found.n, fit.model.likelihood, error.freedom is not None
    blank = xp.where(is_ok(fit.status), 0, np.nan).astype(n.dtype)
    dof = at.rank.astype(n.dtype) - (0 if shrinkage is None else shrinkage) + blank
    fitted = found.log_likelihood.astype(n.dtype) + blank
    hypers = 0 if noisy else sum(v.size for v in error.hyper_stderr.values()) - error.redundant

    exact = is_exact(found, at, likelihood) & (noisy or style.sandwich is not None)
    if likelihood.quadratic:
        varied = baseline.squares > baseline.rounding
        r_squared = 1 - found.squares / xp.where(varied, baseline.squares, np.nan)
    elif SUPPORTS[likelihood.support].continuous:
        r_squared = -xp.expm1(2 * (baseline.log_likelihood - fitted) / n)
    else:
        r_squared = 1 - fitted / baseline.log_likelihood

    coordinates = error.covariance.uncertainty.coordinates
    estimate, variances = coordinates.joined(fit.params), error.covariance.variances()
    stderr = xp.where(
        variances == np.inf, np.inf, square_root(xp.where(variances == np.inf, 1, variances))
    )
    tested = (stderr > 0) & (stderr < np.inf) & ~exact
    statistic = xp.where(tested, estimate / xp.where(tested, stderr, 1), np.nan)
    half = critical_value(xp, tail.astype(n.dtype), error.freedom) * stderr
    p_value = 2 * upper_tail(xp, statistic, error.freedom)

    def column(values: Any) -> Params:
        return coordinates.split(values.astype(n.dtype))

    spare = xp.where(found.observations > dof, found.observations - dof, np.nan)
    return Summary(
        fit=fit,
        stderr=column(stderr),
        lower=column(estimate - half),
        upper=column(estimate + half),
        statistic=None if fit.model.prior else column(statistic),
        p_value=None if fit.model.prior else column(p_value),
        log_likelihood=fitted,
        aic=2 * (dof + hypers - fitted),
        bic=xp.log(n) * (dof + hypers) - 2 * fitted,
        r_squared=xp.where(is_ok(baseline_status), r_squared, np.nan) + blank,
        dof=dof,
        n=n,
        level=level,
        hyper_stderr=error.hyper_stderr,
        _details=Details(
            error.covariance,
            error.freedom,
            error.clusters,
            deviance=None if found.deviance is None else found.deviance + blank,
            dispersion=None if found.pearson is None else found.pearson / spare,
            exact=exact,
            tail=tail,
            moments=found.moments,
            redundant=error.redundant,
        ),
        _style=style,
    )
