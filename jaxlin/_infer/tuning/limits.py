"""What `tune` reports where its search ends at a limit, or fails."""

from typing import Any

import jax
import numpy as np

from jaxlin._fit.result import Fit
from jaxlin._infer.tuning.criteria import CERTAIN, Goal
from jaxlin._infer.tuning.line_search import FIRST
from jaxlin._infer.tuning.smooth import tunable
from jaxlin._input.data import Input, telling
from jaxlin._input.validity import readable
from jaxlin._jax.pytree import Static
from jaxlin._jax.stages import glue
from jaxlin._model.status import Status, is_ok
from jaxlin._warnings import warn

VANISHED = 1e-3  # of the spread of y: noise that is only where a search gave up, short of 0


@glue
def at_ends(xp: Any, factor: Any, ends: Any, top: Any, goal: Goal, has_limit: Any) -> tuple:
    """Unknown noise that tends to 0 leaves the prior's own scale finite."""
    noiseless = ends[1] & ~ends[0] & goal.may_be_noiseless
    widest = xp.where(noiseless | ~has_limit, top, np.inf)
    return xp.where(ends[0], 0, xp.where(ends[1], widest, factor)), noiseless


@glue
def end_of(xp: Any, factor: Any, top: Any, curved: Static) -> Any:
    """`inf` or 0 if a search ended there, and else 1. Only your own prior can be widest at 0."""
    least = curved.value & xp.any(factor <= 2 * FIRST)
    return xp.where(xp.any(factor >= top / 2), np.inf, 1 - least).astype(top.dtype)


@glue
def to_own_sizes(xp: Any, end: Any, coef: Any, prior: Any, scale: Any, otherwise: Any) -> Any:
    """With no noise a coefficient is known, and its best scale is its distance from the mean."""
    own = (end == np.inf) & tunable(scale)
    return xp.where(own, xp.abs(coef - prior.mean) / xp.where(own, scale, 1), otherwise)


@glue
def conclude(
    xp: Any,
    status: Any,
    params: Any,
    scale: Any,
    found: Any,
    end: Any,
    noiseless: Any,
    converged: Any,
    goal: Goal,
    fast: Static,
) -> tuple:
    """The status, the parameters, the prior's widening into the user's units, and the noise."""
    end = np.inf if goal.criterion == "loo" else end  # which never gets that far
    runaway = (found.worst_loss < CERTAIN) & (end != 1)
    noise = xp.sqrt(found.variance if goal.tunes_noise else 1.0)
    failure = Status.UNCERTIFIED if fast.value else Status.MAX_STEPS
    status = xp.where(is_ok(status) & ~converged, int(failure), status)
    status = xp.where(runaway, int(Status.SEPARABLE), status)
    status = xp.where(tunable(scale).any(), status, int(Status.INVALID_INPUT)).astype(np.int32)
    params = jax.tree.map(
        lambda a: xp.where(status == int(Status.INVALID_INPUT), np.nan, a), params
    )
    return status, params, xp.where(runaway, end, noise), xp.where(noiseless, 0, noise)


def check_noise_left(given: Input, fit: Fit) -> None:
    """With as many parameters as rows, the evidence often prefers to explain all the noise."""
    likelihood, table = fit.model.likelihood, given.table
    if not readable(table[:4], fit.status, likelihood) or not fit.ok:
        return
    rows = telling(likelihood, table)
    if rows.sum() <= given.d + fit.model.intercept:
        y = np.asarray(table.y)[rows].reshape(rows.sum(), -1)[:, 0]
        if np.asarray(likelihood.noise_scale) <= VANISHED * y.std():
            warn(
                "The evidence is greatest with no noise, so the fit passes through every row. Its "
                "coefficients are sound, but its losses and intervals are not. For those give a "
                'noise scale, as in gaussian(1.0), or use criterion="loo".'
            )
