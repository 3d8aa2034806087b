"""What `tune` does differently for a prior with a kink: where it searches, and what it refuses."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._fit.result import Fit
from jaxlin._infer.tuning.criteria import Goal
from jaxlin._infer.tuning.line_search import FIRST
from jaxlin._infer.tuning.smooth import collinearity, varying
from jaxlin._input.tables import Table
from jaxlin._input.validity import readable
from jaxlin._jax.derivatives import constant
from jaxlin._jax.pytree import traced
from jaxlin._model.prior import Prior
from jaxlin._problem.local import local
from jaxlin._problem.problem import Problem, over_rows
from jaxlin._problem.subproblem import kinked
from jaxlin._warnings import warn

CROWDED = 0.9  # non-zeros for each row
STRONGEST = 5e4  # a signal, in units of one row's noise


def check(prior: Prior, goal: Goal) -> None:
    if goal.criterion == "evidence":
        raise ValueError(
            "A prior with a kink, such as laplace_prior(), has no curvature at its zeros, and so "
            'no evidence. Use criterion="loo", or cross_validate.'
        )
    if goal.per_feature:
        raise ValueError(
            "Under a prior with a kink, leave-one-out's loss jumps as features enter, so only one "
            "factor can be searched. Use per_feature=False, or gaussian_prior()."
        )
    if goal.tunes_noise and not traced(fixed := prior.has_fixed_part()) and fixed:
        raise ValueError(
            "An elastic net's precision stays as given, so tuning its rate needs a known noise "
            "scale. Give one, as in gaussian(1.0)."
        )


def check_choice(prior: Prior, table: Table, fit: Fit) -> None:
    """Where leverages are near 1, the loss swings wildly with the rate, and may dip by chance."""
    if not readable(prior, table.weights, fit.coef) or prior.has_fixed_part() or not fit.ok:
        return
    weights = np.ones(len(table.y)) if table.weights is None else np.asarray(table.weights)
    rows, used = np.where(weights > 0, np.maximum(weights, 1), 0).sum(), np.count_nonzero(fit.coef)
    if used > CROWDED * rows * fit.model.likelihood.scores:
        warn(
            f"The tuned fit has {used} non-zero coefficients for {rows:g} rows. With so many, "
            "loo's loss is erratic, and this rate may be a false dip. Check it by cross_validate."
        )


@constant
@over_rows
def span(problem: Problem, goal: Goal) -> tuple[Array, Array, Array]:
    """The unit of widening, the greatest factor to try, and whether the task is valid.

    The grid begins at the rate at which every coefficient vanishes, and ends far below the rate at
    which the column with the least units would enter, even if others all but stand in for it.
    """
    penalty, eps = kinked(problem), jnp.finfo(problem.dtype).eps
    gradient = problem.total(local, problem.levelled(penalty.origin)).gradient
    per_rate = jnp.where(penalty.rate > 0, 1 / penalty.threshold, 0)
    vanishing = jnp.max(jnp.abs(gradient) * per_rate)
    sizes = problem.per_place(problem.column_max * varying(problem), 0) * per_rate
    spread = jnp.fmax(sizes.max() / jnp.min(sizes, where=sizes > 0, initial=jnp.inf), 1)
    spare = problem.count > problem.present.sum() + 1  # otherwise the far end interpolates
    depth = jnp.where(spare, STRONGEST * collinearity(problem), eps**-0.3)
    unit = 1 / (FIRST * jnp.where(vanishing > 0, vanishing, 1))
    top = FIRST * spread * jnp.sqrt(jnp.maximum(problem.weight, 1)) * depth
    return unit, top, problem.valid & ~(goal.tunes_noise & penalty.ridge.any())
