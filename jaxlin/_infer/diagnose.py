"""Each row's residual and influence.

The leverages are those of the working least-squares problem, in which a row has its expected
information `W = (d mean / d score)² / variance`. Unlike a curvature, that is never negative. For
robust noise it would be far too small, so there it is scaled to the rows' mean curvature.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._fit.fit import request, verb
from jaxlin._fit.solve import Request, solve
from jaxlin._fit.solvers import Solver
from jaxlin._infer import goodness
from jaxlin._infer.checks import check_curvature, check_noise, has_proportions
from jaxlin._infer.left_out import own_variance
from jaxlin._infer.printing import PROPORTIONS, WHY_EXACT
from jaxlin._input.validity import readable
from jaxlin._jax.derivatives import constant
from jaxlin._jax.pytree import Static, pytree
from jaxlin._jax.stages import glue, stage
from jaxlin._linalg.tolerances import tolerances
from jaxlin._model.declare import likelihood as declare
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import Model, Params, estimates_noise
from jaxlin._model.status import HasStatus, is_ok
from jaxlin._problem import objective
from jaxlin._problem.curvature import Curvature, square_root
from jaxlin._problem.factoring import Point, curvature, frozen
from jaxlin._problem.problem import Problem, over_rows
from jaxlin._problem.totals import weighted_sum
from jaxlin._warnings import warn

SWAMPED = 100  # roundings of the whole sum of squares, below which the other rows' part is lost


@pytree
class Diagnostics(HasStatus):
    """The result of `diagnose`: a number for each row, and NaN unless `ok`.

    Attributes:
        fitted: The mean response.
        residual: Pearson's: `(y − fitted) / √variance`, with a Gaussian's scale and a gamma's shape
            taken as 1. Student's t with `df` up to 2 has no variance, and takes `scale²`.
        leverage: How much a row's own target sets its fitted value, from 0 to 1.
        studentized: The residual over its standard error. If least squares estimated its noise,
            that is estimated without the row. NaN at leverage 1 or if the fit is exact, and ±inf
            for a row so wild that its rounding hides the other residuals.
        cooks_distance: How far the coefficients move without the row, in their standard errors,
            squared and divided by their number. NaN likewise.
        status: That of the fit.
    """

    fitted: Array
    residual: Array
    leverage: Array
    studentized: Array
    cooks_distance: Array
    status: Array
    _weights: Any = dataclasses.field(default=None, repr=False)


def diagnose(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    solver: Solver | None = None,
    init: Params | None = None,
) -> Diagnostics:
    """Fit, and find the rows that the model misses or that decide it, for `plot.diagnostics`.

    The arguments are those of `fit`. A weight counts repeats, so the numbers are those of one
    repeat. A row of weight 0 has no residual, and no influence.

    Examples:
        >>> import jaxlin as jl
        >>> rows = jl.diagnose(jl.Model(jl.gaussian()), [[0], [1], [2], [9]], [0, 2, 1, 4])
        >>> [round(float(h), 2) for h in rows.leverage]
        [0.43, 0.33, 0.27, 0.97]
    """
    asked = request(model, X, y, weights, offset, solver, init)
    check_curvature(asked, "diagnose", on_face=True)
    likelihood = model.likelihood
    if likelihood.scores > 1:
        raise ValueError(
            "diagnose needs one score a row. With several, use loo for each row's loss."
        )
    derived = likelihood.quadratic or likelihood.support == "binary"
    if likelihood.mean is None or not (likelihood.variance or derived):
        raise ValueError(
            "diagnose needs the response's mean and variance. Pass mean=... and variance=... to "
            "likelihood(), or use loo for each row's loss."
        )
    if likelihood.targets > 1 and likelihood.response is None:
        raise ValueError(
            "diagnose needs to know which number the mean is of. Pass response=... to "
            "likelihood(), such as lambda y: y[0]."
        )
    if has_proportions(asked):
        warn(PROPORTIONS.format("these residuals and leverages are far too small"))
    result = verb(_diagnose, asked, counts_rows=True)
    _check_leverages(result.leverage)
    return result


def _check_leverages(leverage: Array) -> None:
    """In float32 a mere outlier can pass for the only row of its level."""
    if readable(leverage) and leverage.dtype == np.float32:
        rows = np.flatnonzero(1 - np.asarray(leverage) <= tolerances(leverage).complement)
        if len(rows):
            warn(
                f"Leverage is 1, as far as float32 can tell, in {len(rows)} of {len(leverage)} "
                f"rows, first at positions {rows[:5].tolist()}, so Cook's distance is NaN there. "
                "Unless such a row has a coefficient to itself, as in a saturated or wide model, "
                "it is a far outlier in X: check it, or use 64-bit mode."
            )


def _diagnose(asked: Request) -> Diagnostics:
    solved = solve(asked, infers=True)
    point, fitted = solved.point, solved.fitted_problem.likelihood
    score = objective.scores(point.problem, point.theta)
    rows = point.problem.rows.replace(y=_information(point.problem, score))
    working = point.problem.replace(likelihood=WORKING, rows=rows, gram=None)
    own = curvature(point._replace(problem=working), _own_variances)
    estimated = estimates_noise(asked.model), fitted.dispersion in fitted.estimate
    status = solved.vouched(own).solution.status
    exact = _fits_exactly(point, fitted) if estimated[0] else np.False_
    found, dispersion = _influence(
        point.problem, fitted, score, rows.y, own, status, exact, Static(estimated)
    )
    check_noise(asked, status, dispersion)
    trimmed = asked.input.rows
    return Diagnostics(*map(trimmed, found), status, trimmed(rows.weights))  # type: ignore[call-arg]


def _fits_exactly(point: Point, fitted: Likelihood) -> Array:
    sums = constant(goodness.goodness)(point.problem, fitted, point.theta)
    exact = _is_exact(sums, frozen(point), fitted)
    if readable(exact) and exact:
        warn(f"The fit is exact but for rounding, so no row is studentized. {WHY_EXACT}")
    return exact


_is_exact = glue(lambda _, *args: goodness.is_exact(*args))


def _working(score: Array, information: Array) -> Array:
    return -information * score**2 / 2


WORKING = declare(_working, quadratic=True)


@stage
def _information(problem: Problem, score: Array) -> Array:
    likelihood, h = problem.likelihood, objective.row_terms(problem, score)[2]
    seen = goodness.tamed(likelihood, problem.telling, score)
    if (variance := goodness.variances(likelihood, seen.score, seen.y)) is None:  # it is quadratic
        return h
    _, slope = jax.jvp(likelihood.means, (seen.score,), (jnp.ones_like(score),))
    usable = seen.kept & (variance > 0)
    information = jnp.where(usable, slope**2 / jnp.where(usable, variance, 1), 0)
    if not (likelihood.robust and likelihood.noise):
        return information
    weights = problem.telling.weights
    observed, expected = weighted_sum(weights, seen.only(h)), weighted_sum(weights, information)
    return information * jnp.where(observed > 0, observed / expected, 1)


@over_rows
def _own_variances(problem: Problem, theta: Array, at: Curvature) -> Array:
    return problem.each(own_variance, at)


@stage
def _influence(
    problem: Problem,
    fitted: Likelihood,
    score: Array,
    information: Array,
    own: Array,
    status: Array,
    exact: Any,
    estimated: Static,
) -> tuple[tuple[Array, ...], Any]:
    """The rows' numbers, and the dispersion behind them.

    A leverage is a row's `information` times its `own` variance, and may underflow where that does
    not. `estimated` says whether least squares' noise was, and whether another dispersion was.
    """
    likelihood: Likelihood = problem.likelihood
    rows, (noisy, dispersed) = problem.telling, estimated.value
    # Rows with no answer are blanked last, or their NaN would flow back into every gradient.
    seen = goodness.tamed(likelihood, rows, score)
    residual = goodness.pearson(goodness.undispersed(likelihood), seen.score, seen.y)
    standard = goodness.pearson(likelihood, seen.score, seen.y)
    assert residual is not None and standard is not None
    share, leverage, tol = rows.one_repeat, information * own, tolerances(score)
    dof = weighted_sum(jnp.maximum(rows.weights, 1), leverage)
    alone = ~(1 - leverage > tol.complement)
    complement = jnp.where(alone, 1, 1 - leverage)
    squares, spare = weighted_sum(rows.weights, seen.only(standard**2)), rows.weights.sum() - dof
    spare = jnp.where(spare > tol.factor * problem.weight, spare, jnp.nan)
    dispersion = without = squares / spare if noisy or dispersed else 1
    blank, beyond = jnp.where(alone | exact, jnp.nan, 0), jnp.zeros_like(score)
    if noisy:
        rest = squares - share * standard**2 / complement
        free = spare - share > tol.factor * problem.weight  # whether the others leave a residual
        swamped = (rest <= SWAMPED * tol.eps * squares) & (squares > 0)
        without = jnp.where(swamped, squares, rest) / jnp.where(free, spare - share, 1)
        beyond = jnp.where(swamped, jnp.copysign(jnp.inf, lax.stop_gradient(standard)), 0)
        beyond = jnp.where(free, beyond, jnp.nan)
    moved = share * objective.row_slopes(problem, score) ** 2 * own / complement**2
    found = (
        fitted.means(score),
        rows.masked(residual, jnp.nan),
        leverage,
        rows.masked(standard / square_root(without * complement) + beyond + blank, jnp.nan),
        rows.masked(moved / (dispersion * dof) + blank),
    )
    return tuple(values * jnp.where(is_ok(status), 1, jnp.nan) for values in found), dispersion
