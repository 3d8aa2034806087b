"""Warnings for concrete input that is valid, but very likely not what was meant."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin._fit.result import Fit
from jaxlin._input.arrays import column_label
from jaxlin._input.samples import scattered
from jaxlin._input.tables import Table
from jaxlin._input.validity import readable
from jaxlin._jax.tracing import innermost, on_host, transformed
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods.method import Solution
from jaxlin._model.families.declare import DefaultScale
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import Model
from jaxlin._model.status import Status, is_ok
from jaxlin._model.support import SUPPORTS
from jaxlin._warnings import warn

TOO_WIDE, TOO_NARROW = 4, 30  # times the residuals' own scale
OUTLIER = 5  # the same
MISLEADING = 2  # the same, or its reciprocal, where errors and intervals go by the scale
ROUGH = 0.01  # of a link's unit, or of the spread of y: a score's rounding that matters
EXACT = 32  # epsilons of a typical residual's terms, up to which it is only their rounding
NORMAL_MAD = 0.6745
LEAD_UP = 10, 10_000  # times smaller than a column's farthest entry
CHANCE = 4  # over the root of the rows to spare: how far the log of that scale may stray by luck
NO_CURVATURE = (
    "If nearly all rows are outliers, the objective has no curvature in some direction: give the "
    "likelihood a wider scale, or scale=None."
)
STRAIGHT = "In the straight tails of your own prior nothing holds dependent columns: drop those."
TOO_FLAT = "If the prior is very wide, rounding hides its part: narrow it, or use float64."


def check_weights(weights: Any) -> None:
    if weights is not None and readable(weights):
        weights = np.asarray(weights)
        check_total_weight(weights.sum(dtype=float), np.count_nonzero(weights))


def check_total_weight(total: Any, rows: Any) -> None:
    if total < 1 + 1e-3 and rows > 2:
        warn(
            f"weights sum to {total:.3g}, but a weight counts repeats: all these rows together "
            "count as at most one, against a prior and in every uncertainty. Scale them to sum to "
            "the number of rows, or for precisions use weighted_gaussian()."
        )


def check_closures(model: Model) -> None:
    """A fit's rules for `vmap` and `grad` see only its arguments."""
    if not transformed():
        return
    held: list[Any] = []
    for density in model.likelihood.density, getattr(model.prior, "density", None):
        held += [*getattr(density, "args", ()), *getattr(density, "keywords", {}).values()]
        for cell in getattr(density, "__closure__", None) or ():
            with contextlib.suppress(ValueError):  # a name that is yet to be assigned
                held += jax.tree.leaves(cell.cell_contents)
    if any(innermost(value) is not value for value in held):
        warn(
            "log_prob closes over a value that vmap or grad varies, which they cannot follow into "
            "a fit. Make it an argument of log_prob, and pass it in hyper={...}."
        )


def check_inferred(likelihood: Likelihood, curved: bool, status: Any, inferred: Any) -> None:
    """What is inferred from an `ok` fit's curvature can be NaN. `curved` speaks of the prior."""
    if readable(status, inferred) and is_ok(np.asarray(status)) and np.isnan(inferred).any():
        causes = [NO_CURVATURE] * (not likelihood.quadratic) + [STRAIGHT] * curved + [TOO_FLAT]
        warn(f"Some results are NaN, though the fit is sound. {' '.join(causes)}")


def check_scale(likelihood: Likelihood, table: Table, solution: Solution, infers: bool) -> None:
    """A robust likelihood's scale says what an outlier is, and its default knows no units.

    For a verb that `infers` from the curvature, it also says how large the noise is. That is all
    that it does in least squares, where only an estimator has such a default.
    """
    scale, (n, d) = likelihood.noise_scale, table.X.shape
    if not (isinstance(scale, DefaultScale) and n and readable(table[:4], solution)):
        return
    if not is_ok(np.asarray(solution.status)) or (likelihood.quadratic and not infers):
        return
    X, y, coef = np.asarray(table.X), np.asarray(table.y), np.asarray(solution.params.coef)[:d]
    offset, live = np.asarray(0 if table.offset is None else table.offset), _live(table)
    with np.errstate(all="ignore"):
        residual, some = (y - X @ coef - offset)[live], _sample(live)
        terms = (np.abs(y) + np.abs(offset))[some] + np.abs(X[some]) @ np.abs(coef)
    gaps = np.abs(residual - np.median(residual))
    own = np.median(gaps) / NORMAL_MAD
    if len(gaps) < 3 * (d + 1) or own <= EXACT * tolerances(coef).eps * np.median(terms):
        return
    # Too wide, and outliers keep their pull. Too narrow, and there are many false minima.
    wide = scale > TOO_WIDE * own and np.any((gaps > OUTLIER * own) & (gaps < OUTLIER * scale))
    chance = CHANCE / np.sqrt(len(gaps) - d - 1)
    if (wide and likelihood.robust) or (own > TOO_NARROW * scale and not likelihood.log_concave):
        effect = "the fit is not robust and depends on the units of y"
    elif infers and abs(np.log(own / scale)) > max(np.log(MISLEADING), chance):
        effect = "errors, intervals and the evidence depend on the units of y"
    else:
        return
    estimate = 'tune="evidence"' if likelihood.quadratic else "scale=None"
    warn(
        f"The likelihood's scale has its default of {float(scale):g}, but the residuals' own is "
        f"about {own:.2g}, so {effect}. Give a scale, or {estimate} to estimate it."
    )


def check_far_entry(table: Table, solution: Solution, intercept: bool) -> None:
    """Columns that one row dwarfs are copies but for rounding, which a prior lets pass."""
    if not readable(solution.rank, solution.status):
        return
    places = (table.X.shape[1] + intercept) * math.prod(solution.params.coef.shape[1:])
    cut = int(solution.rank) < places and int(solution.status) == Status.CONVERGED
    if not (cut and len(table.X) and readable(table[:4])):
        return
    for one, other in itertools.pairwise(sorted(far for far in far_entries(table) if far.lone)):
        if one.row == other.row:
            warn(f"Check {one}. So does {other.column}'s, so rounding blurs the two.")
            return


def check_cancellation(table: Table, result: Any) -> None:
    """Fits are centred, but their parameters are not, so a score's terms may cancel."""
    fit = getattr(result, "fit", result)
    if not (isinstance(fit, Fit) and readable(fit.params, table[:4]) and on_host(table.X)):
        return
    rows, likelihood = _sample(_live(table)), fit.model.likelihood
    coef = np.abs(np.asarray(fit.coef))[is_ok(np.asarray(fit.status))]
    if not (len(rows) and coef.size):
        return
    X, eps = np.asarray(table.X)[rows], np.finfo(coef.dtype).eps
    y = SUPPORTS[likelihood.support].observed(np.asarray(table.y)[rows])
    if np.shape(table.offset) == (len(table.y), *y.shape[1:]):
        y = y - np.asarray(table.offset)[rows]
    with np.errstate(all="ignore"):
        error = eps * np.tensordot(np.abs(X).mean(axis=0), coef, (0, 1)).max()
        size = np.abs(y).max()
        spread = y.std() + size * 4 * eps / ROUGH if np.any(y != y[0]) else size
    unit = 1 if likelihood.linked else spread
    if error > ROUGH * unit > 0:
        warn(
            f"The terms of a score cancel, so in {coef.dtype} scores from these parameters may be "
            f"off by {error:.1g}, in predictions and held-out losses. Centre large columns, such "
            "as a year before it is squared, or use 64-bit mode."
        )


def _sample(rows: np.ndarray) -> np.ndarray:
    return rows[scattered(np.arange(len(rows)), len(rows))]


def _live(table: Table) -> np.ndarray:
    return np.arange(len(table.X)) if table.weights is None else np.flatnonzero(table.weights)


class FarEntry(NamedTuple):
    row: int
    value: float
    column: str
    lone: bool  # whether no entries lead up to it, as they do in a power or a bump

    def __str__(self) -> str:
        return f"X, {self.column}: its {self.value:g} in row {self.row} dwarfs the rest"


def far_entries(table: Table) -> Iterator[FarEntry]:
    """Values such as 1e20 for "missing", beside which the rest of a column loses its digits."""
    X, rows = np.asarray(table.X), _live(table)
    sample = X[_sample(rows)]
    middle = np.median(sample, axis=0)
    typical = np.median(np.abs(sample - middle), axis=0)
    with np.errstate(all="ignore"):
        suspects = (typical > 0) & ~(np.ptp(X, axis=0) * tolerances(X).tie <= typical)
    for j in np.flatnonzero(suspects).tolist():
        gaps = np.abs(X[rows, j] - middle[j])
        row, top = rows[gaps.argmax()], gaps.max()
        if top * tolerances(X).tie > typical[j]:
            lone = not np.any((gaps > top / LEAD_UP[1]) & (gaps < top / LEAD_UP[0]))
            yield FarEntry(row, X[row, j], column_label(j, table.names), lone)
