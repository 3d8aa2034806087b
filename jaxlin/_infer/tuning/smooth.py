"""Where `tune` searches under a smooth prior, and whether the far end is the flat prior."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._fit.solve import solve_problem
from jaxlin._infer.tuning.criteria import Goal
from jaxlin._jax.control import escalate
from jaxlin._jax.derivatives import constant
from jaxlin._jax.lanes import everything
from jaxlin._jax.pytree import Static
from jaxlin._jax.stages import glue, stage
from jaxlin._linalg.factor import cholesky
from jaxlin._linalg.triangles import diagonal_of
from jaxlin._methods.coverage import determines
from jaxlin._methods.preconditioner import mean_gram
from jaxlin._model.penalty import Penalty
from jaxlin._model.prior import Prior
from jaxlin._model.priors.gaussian import gaussian_prior
from jaxlin._problem import grams
from jaxlin._problem.assemble import with_prior
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.factoring import Point, frozen
from jaxlin._problem.local import local, own_curvatures
from jaxlin._problem.problem import Problem, over_rows

AMPLE = 100  # times any coefficient that the data or the prior's mean suggest
WEAKEST = 1e4  # the most that collinear columns widen the search


def tunable(scale: Any) -> Any:
    return (scale > 0) & (scale < np.inf)


@constant
def span(
    problem: Problem, prior: Prior, goal: Goal, solver: Any, shape: Static, init: Any
) -> tuple:
    """The widening at which the prior begins to matter, and the factor beyond which it is flat.

    Both come from the model with no features, which a robust likelihood must be fitted to find.
    Last comes the `spread` of `line_search`: how much later than the first column the last matters.
    """
    if not problem.likelihood.robust:
        return _span(problem, None, prior, goal)
    null = solve_problem(with_prior(problem, gaussian_prior(0.0)), solver, shape.value, init)
    return _span(problem.replace(likelihood=null.problem.likelihood), null.theta, prior, goal)


@over_rows
def _span(problem: Problem, null: Array | None, prior: Prior, goal: Goal) -> tuple:
    scale, eps = jnp.asarray(prior.scale, problem.dtype), jnp.finfo(problem.dtype).eps
    d, weight = len(scale) if scale.ndim else len(problem.present), problem.weight
    column_max = (problem.column_max * varying(problem))[:d]
    null = problem.levelled(0 * problem.penalty.mean) if null is None else null
    sums = problem.total(local, null)
    curvature = jnp.where(sums.curvature > 0, sums.curvature, sums.slope**2 / weight)
    curvature = jnp.where(curvature > 0, curvature, weight)
    natural = lax.rsqrt(curvature) / column_max
    ratio = jnp.where(tunable(scale) & (column_max > 0), natural / scale, jnp.nan)

    # The evidence peaks near the signal, here in units of one row's noise. `loo` only levels off.
    if goal.criterion == "loo":
        signal = 0 * weight
    elif goal.tunes_noise:  # which is unknown, and unless rows are few may be all but rounding
        signal = jnp.where(problem.count > problem.present.sum() + 1, eps**-0.85, 0)
    else:
        of_mean = problem.reach(problem.penalty.mean) * curvature
        signal = AMPLE * (sums.slope + of_mean) * lax.rsqrt(curvature * weight)
    headroom = jnp.sqrt(weight) * jnp.fmax(jnp.minimum(signal, 1 / eps), eps**-0.6)
    headroom *= collinearity(problem) * _disparity(problem, null)
    if goal.per_feature:
        unit = jnp.where(jnp.isnan(ratio), 1 / jnp.where(tunable(scale), scale, 1), ratio)
        return unit, headroom, jnp.ones_like(headroom)
    least, most = jnp.nan_to_num(jnp.nanmin(ratio), nan=1), jnp.nan_to_num(jnp.nanmax(ratio), nan=1)
    spread = jnp.where(goal.criterion == "loo", 1, jnp.inf if prior.dense else most / least)
    spread = spread.astype(problem.dtype)
    if prior.curved:  # its hyperparameter may be a scale, a precision, or have no units at all
        precision = (jnp.stack([least, most]) * scale) ** -2 / scale
        least = jnp.minimum(jnp.minimum(least, eps**0.5 * precision[1]), eps**0.2)
        widest = jnp.maximum(most * headroom, jnp.maximum(precision[0], 1) * eps**-0.2)
        return least, widest / least, spread
    return least, most / least * headroom, spread


def _disparity(problem: Problem, null: Array) -> Any:
    """How much larger one score's units are than another's. A link leaves them none."""
    if problem.likelihood.scores == 1 or problem.likelihood.linked:
        return 1
    curvatures = problem.total(own_curvatures, null)
    least = jnp.min(curvatures, where=curvatures > 0, initial=jnp.inf)
    return jnp.fmax(jnp.sqrt(curvatures.max()) / jnp.sqrt(least), 1)


def varying(problem: Problem) -> Array:
    """The columns that are more than a constant and its rounding."""
    return problem.column_max**2 > 1e3 * jnp.finfo(problem.dtype).eps * problem.column_floor


def collinearity(problem: Problem) -> Any:
    """How much less the rows say of some mix of the columns than of each alone."""
    if problem.wide:
        return 1
    real = problem.present & varying(problem)
    gram = problem.gram.matrix if problem.gram else grams.square(grams.design_only(problem.rows))
    gram = gram[: len(real), : len(real)]
    factor = cholesky(gram, jnp.where(real, 0, jnp.inf).astype(problem.dtype))
    inflation = factor.inflation(jnp.sqrt(diagonal_of(gram))).sum()
    return jnp.where(problem.count > real.sum(), jnp.fmin(jnp.sqrt(1 + inflation), WEAKEST), 1)


def narrowed(factor: Array, point: Point) -> Array:
    """Each feature's widening, less what the data have taken from its prior. It is 1 or more."""
    return _narrowed(factor, point.problem, frozen(point))


@stage
def _narrowed(factor: Array, problem: Problem, at: Curvature) -> Array:
    unseen = at.prior_variance * (1 - jnp.sum(at.span * at.dual, axis=1))
    left = (problem.seen(at.basis) ** 2 @ at.variance + unseen) * problem.penalty.finite_precision
    left = problem.coordinates.table(left)[: len(factor)].reshape(len(factor), -1).max(axis=1)
    return jnp.fmax(factor * jnp.sqrt(left), 1)


def has_flat_limit(problem: Problem, ends: Array) -> Array:
    """Whether the fit tends to the flat prior's, if the last of the search's `ends` is best.

    Where columns are dependent that one has the least norm, which only ridge about 0 shares.
    """
    ridge, needed = _is_ridge(problem.penalty.mean, ends, np.bool_(problem.isotropic))
    return ridge if problem.wide else escalate(needed, ridge, _has_full_rank, problem)


@glue
def _is_ridge(xp: Any, mean: Array, ends: Array, isotropic: Array) -> tuple[Array, Array]:
    ridge = isotropic & xp.all(mean == 0)
    return ridge, ends[1] & ~ridge


def _full_rank(problem: Problem) -> Array:
    flat = jnp.where(problem.per_place(problem.present, True), 0, jnp.inf).astype(problem.dtype)
    problem = problem.replace(penalty=Penalty(flat, problem.penalty.mean), isotropic=False)
    gram = mean_gram(problem, problem.rows.centre, problem.telling.weights)
    return determines(gram.matrix, problem, problem.weight, problem.valid)


_has_full_rank = over_rows(_full_rank, everything)
