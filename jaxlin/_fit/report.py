"""How the caller hears that a concrete fit failed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlin._fit.cautions import far_entries
from jaxlin._input.data import check_table, telling
from jaxlin._input.tables import Table
from jaxlin._input.validity import readable
from jaxlin._jax.pytree import traced
from jaxlin._model.model import Model
from jaxlin._model.status import Status
from jaxlin._warnings import warn

Counts = Callable[[], np.ndarray] | None  # gives each class's weight in each fit, (..., K)


class FitWarning(UserWarning):
    """A fit on concrete values ended with a status other than `CONVERGED`."""


ADVICE = {
    Status.RANK_DEFICIENT: "the columns of X are linearly dependent (duplicated, constant, a full "
    "set of dummies, or more columns than rows), so many coefficients fit equally well. These have "
    "the least norm. Drop the redundant columns, or add a prior. A Model has its own intercept, so "
    "X needs no column of ones. High powers, or a year and its square, can be dependent only to "
    "within float32's rounding: then centre them, or use 64-bit mode.",
    Status.SEPARABLE: "the data are separable, wholly or in part, as when some group has only one "
    "label or only zero counts. So the objective falls for ever as coefficients grow, and those "
    "returned are no estimate. Add a prior with a finite scale for them, such as "
    "gaussian_prior(1.0). No prior helps if a class has no rows, or y holds only zero counts.",
    Status.MAX_STEPS: "the solver stopped short of a minimum. With descent, lower the learning "
    "rate if the coefficients blew up, raise it or max_steps if they crawled, or unless the prior "
    "has a kink set precondition=True. Otherwise try 64-bit mode, an init, or "
    "solver=newton(max_steps=1000). If the likelihood is your own, check that it gives "
    "log p(y | score), not a loss, and takes (score, y) in that order. One with a kink needs "
    "smoothed=.",
    Status.DIVERGED: "the objective or the coefficients left the finite numbers. Lower the "
    "learning rate, rescale the data, or give an init at which the log-density is finite. Under a "
    "log link, descent does best from an intercept at the log of the mean of y.",
    Status.INVALID_INPUT: "The input is invalid: a hyperparameter is NaN or out of range, init "
    "is not finite, at moves a pinned coefficient or is where a density is 0, or values are so "
    "large that their sum overflows. Correct or rescale them.",
    Status.UNCERTIFIED: "fast() could not vouch for its answer: the problem may be ill "
    "conditioned, rank deficient or separable. Standardise X, add a prior, or leave the solver to "
    "jaxlin.",
}
INVALID_PRIOR = (
    "The prior is invalid: one of its arrays is NaN or out of range. To learn a prior, keep free "
    "parameters, such as a scale's logarithm, and make the prior from them inside your function. "
    "That of as_prior() is NaN if its posterior failed."
)
NARROW_SCALE = (
    "But first check the likelihood's scale. Far below the residuals it leaves no curvature: give "
    "a wider one or scale=None, or use laplace()."
)
PLATEAU = (
    "But if your loss levels off, as Tukey's biweight does, all rows of some group may count as "
    "outliers: widen its scale, or start from the fit of huber()."
)
ROUNDED_TO_CERTAIN = (
    "But first check for log(1 − p), which fails once p rounds to 1, as on separable data. Work in "
    'logarithms, as losses.cross_entropy does, and declare support="binary".'
)
TOO_STIFF = (
    "Check the prior too. Where it is millions of times narrower than the data in some "
    "directions, float32 loses the others: use float64 data, or widen it."
)
TOO_VAGUE = (
    "If the prior is to hold such columns, it is too wide beside them for this precision, and "
    "as_prior() would forget what it held: centre them, narrow it, or use 64-bit mode."
)
POOR_START = (
    "It must be finite at the start for {} too, which for None is 1. Give a value in hyper, and "
    "name it in estimate."
)
REDUNDANT = (
    "many estimates fit equally well, and these are any of them. Either the columns of X are "
    "linearly dependent, or the scores can stand in for {}, as an intercept or a full set of "
    "dummies can for cut points. Drop the redundant columns, or set intercept=False."
)
UNBOUNDED = (
    "the estimate of {} runs to infinity, as a cut point does if no row lies beyond it. Leave that "
    "part out of the model. If instead the data are separable, add a prior."
)
MAY_RUN = " Or else the estimate of {} runs to a limit, as fit would say: give it a value."
RAN_AWAY = (
    "the data are separable, and the criterion is best under the widest prior, so a scale ran to "
    "its limit and the coefficients are no estimate. Try the other criterion, or fix the scale."
)
NOTHING_LEFT = (
    "with every tuned coefficient at the prior's mean the fit is already exact, as when y is "
    "constant, so the noise and the prior's scale both run to 0. Check y, or give a noise scale, "
    "as in gaussian(1.0)."
)
NO_TRIALS = "no row has any trials, so there is nothing to fit. Each must be (successes, trials)."
NO_MINIMUM = (
    "no step was taken, and the objective does not curve upwards in every direction at the given "
    "parameters, so they are no minimum. Fit from there with init=params, or add a prior."
)


def report(
    result: Any,
    model: Model,
    table: Table | None,
    *,
    quiet: bool = False,
    tuned: bool = False,
    counts: Counts = None,
) -> None:
    """Raise for invalid input and warn once of the worst other failure, for concrete statuses."""
    if traced(result.status):
        return
    statuses = np.asarray(result.status)
    table = table if table is not None and readable(table[:4]) else None
    if np.any(statuses == Status.INVALID_INPUT):
        if table is not None:
            check_table(model.likelihood, table)
        if model.prior is not None and readable(model.prior) and not model.prior.is_valid():
            raise ValueError(INVALID_PRIOR)
        raise ValueError(ADVICE[Status.INVALID_INPUT])
    worst = Status(statuses.max())
    if worst != Status.CONVERGED and not (quiet and worst == Status.MAX_STEPS):
        share = f" in {np.sum(statuses == worst)} of {statuses.size} fits" if statuses.ndim else ""
        text = advice(worst, result, counts)
        if worst == Status.SEPARABLE and not hasattr(getattr(result, "fit", result), "model"):
            text += "".join(MAY_RUN.format(name) for name in model.likelihood.estimate)
        if worst == Status.MAX_STEPS and _has_own_labels(model, table):
            text = f"{text} {ROUNDED_TO_CERTAIN}"
        if tuned:
            text = _tuning_advice(worst, model, result.model) or text
        if table is not None:
            text = (
                text + _far_advice(table) if telling(model.likelihood, table).any() else NO_TRIALS
            )
        warn(f"{worst.name}{share}: {text}", FitWarning)


def advice(status: Status, result: Any, counts: Counts = None) -> str:
    """What to do about a status, with its cause where the result shows one."""
    fit = getattr(result, "fit", result)
    model = getattr(fit, "model", None)
    if status == Status.MAX_STEPS and not np.any(getattr(fit, "steps", 1)):
        return NO_MINIMUM
    if model is None:
        return ADVICE[status]
    likelihood = model.likelihood
    anchored = likelihood.shift_invariant or likelihood.reference is not None
    if status == Status.MAX_STEPS and likelihood.scores > 1 and not anchored:
        return f"{ADVICE[status]} If only the scores' differences count, say shift_invariant=True."
    if (
        status == Status.MAX_STEPS
        and likelihood.robust
        and likelihood.noise
        and not likelihood.smoothed
    ):
        return f"{ADVICE[status]} {NARROW_SCALE}"
    coupled = model.prior is not None and model.prior.dense and not model.prior.curved
    if status == Status.MAX_STEPS and coupled:
        return f"{ADVICE[status]} {TOO_STIFF}"
    if status == Status.DIVERGED and likelihood.estimate and not likelihood.estimates_noise:
        return f"{ADVICE[status]} {POOR_START.format(' and '.join(likelihood.estimate))}"
    if status == Status.RANK_DEFICIENT and likelihood.locations:
        return REDUNDANT.format(" or ".join(likelihood.locations))
    if status == Status.RANK_DEFICIENT and model.prior is not None and model.prior.dense:
        return f"{ADVICE[status]} {TOO_VAGUE}"
    if status != Status.SEPARABLE:
        return ADVICE[status]
    for name in set(likelihood.estimate) & set(likelihood.positive):
        value = np.asarray(likelihood.hyper[name])
        for limit in (0,) if name in likelihood.limits else (0, np.inf):
            if np.any(value == limit) and not likelihood.estimates_noise:
                return (
                    f"the estimate of {name} runs to {limit}, as when many rows are fitted exactly "
                    "or a variance component is absent, so no value within its range is best. "
                    f"Give {name} a value, or drop it from the model."
                )
    if away := [name for name in likelihood.locations if np.isinf(likelihood.hyper[name]).any()]:
        return UNBOUNDED.format(" and ".join(away))
    if likelihood.robust and not likelihood.log_concave and likelihood.scores == 1:
        return f"{ADVICE[status]} {PLATEAU}"
    if likelihood.support == "classes" and counts is not None and not np.all(found := counts()):
        absent = np.flatnonzero((found.reshape(-1, likelihood.scores) == 0).any(axis=0))
        return (
            f"class {', '.join(map(str, absent))} has no rows to fit, so its intercept falls for "
            "ever. Drop the class, smooth the labels, or for folds use kfold(..., stratify=y)."
        )
    return ADVICE[status]


def class_counts(table: Table, classes: int, held_out: Any = False) -> np.ndarray:
    """`Counts` for the rows that are not `held_out`, (k, n). Rows that cannot be read give ones."""
    if not readable(table.y, table.weights, held_out):
        return np.ones(classes)
    y, live = np.asarray(table.y), True if table.weights is None else np.asarray(table.weights) > 0
    members = y[:, None] == np.arange(classes) if y.ndim == 1 else y > 0
    return (np.ones(len(y)) * live * ~np.asarray(held_out)) @ members


def _tuning_advice(status: Status, start: Model, tuned: Model) -> str | None:
    if status == Status.SEPARABLE and _ran_away(start, tuned):
        return RAN_AWAY
    noise = tuned.likelihood.noise_scale if start.likelihood.estimates_noise else 1
    return NOTHING_LEFT if status == Status.MAX_STEPS and readable(noise) and noise == 0 else None


def _ran_away(*models: Any) -> bool:
    """Whether the second's prior is flat somewhere that the first's is not."""
    before, after = (model.prior.scale for model in models)
    if not readable(before, after):
        return False
    at_no_precision = models[0].prior.curved and after == 0  # your own prior may be widest at 0
    return bool(at_no_precision or np.isinf(after).sum() > np.isinf(before).sum())


def _has_own_labels(model: Model, table: Table | None) -> bool:
    own = model.likelihood.may_vanish and model.likelihood.support in ("real", "binary")
    return own and table is not None and bool(np.isin(table.y, (-1, 0, 1)).all())


def _far_advice(table: Table) -> str:
    found = next(far_entries(table), None)
    return f" But first check {found}, and may be the cause." if found else ""
