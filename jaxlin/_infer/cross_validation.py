"""K-fold cross-validation as one `vmap` over weights."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._fit.fit import request, verb
from jaxlin._fit.result import Fit
from jaxlin._fit.solve import Request, solve
from jaxlin._fit.solvers import Solver
from jaxlin._infer.checks import check_noise
from jaxlin._input.arrays import numbers
from jaxlin._input.data import Data, Input, telling
from jaxlin._input.padding import trimmed
from jaxlin._input.tables import aligned
from jaxlin._input.validity import readable
from jaxlin._jax.deferred import HasDeferred, when_read
from jaxlin._jax.lanes import lane_stage
from jaxlin._jax.pytree import pytree
from jaxlin._jax.stack import with_room
from jaxlin._jax.stages import Function, glue, stage
from jaxlin._labels import offers
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import Model, Params
from jaxlin._model.status import HasStatus, Status
from jaxlin._problem import objective, statistics
from jaxlin._problem.assemble import rows_of
from jaxlin._problem.problem import telling_weights
from jaxlin._problem.rows import Rows
from jaxlin._problem.totals import weighted_sum

MODEST, MANY_SCORES = 3 * 2**19, 2**19  # entries of X, and of all lanes' scores
MASKS = (
    "folds must be boolean masks, not (train, test) indices or their splitter. Use kfold, or "
    "[np.isin(np.arange(n), test) for _, test in splits]. A fold fits all rows that it does not "
    "hold out, so for splits in time, map fit over weights instead."
)


@pytree
class CrossValidation(HasStatus, HasDeferred):
    """The result of `cross_validate`.

    Attributes:
        loss: Each fold's mean negative log-likelihood on its held-out rows. With K classes it is
            NaN for a fold that is `SEPARABLE`, as are that fold's scores.
        mean_loss: The mean over all held-out rows, but for those with no trials.
        stderr: Its standard error, from the spread between folds. Holding the same rows out again
            does not shrink it. One fold has no spread, and gives NaN.
        fit: The fits, with a leading dimension for the folds.
        status: The worst of the folds' statuses.
        score: Each row's score from the fold that held it out: the mean if several did, and NaN if
            none did.
    """

    loss: Array
    mean_loss: Array
    stderr: Array
    fit: Fit
    status: Array
    score: Array


def cross_validate(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    folds: Any,
    weights: Any = None,
    offset: Any = None,
    solver: Solver | None = None,
    init: Params | None = None,
) -> CrossValidation:
    """Fit without each fold, and take the loss on it.

    `folds` is boolean, (k, n), and true where a row is held out; `kfold` makes it. The other
    arguments are those of `fit`. Weights apply to both fitting and scoring.

    Examples:
        >>> import jax, jaxlin as jl
        >>> X, y = [[0], [1], [2], [3]], [0.1, 0.9, 2.1, 2.9]
        >>> folds = jl.kfold(jax.random.key(0), 4, 2)
        >>> jl.cross_validate(jl.Model(jl.gaussian(1.0)), X, y, folds=folds).loss.shape
        (2,)
    """
    asked = request(model, X, y, weights, offset, solver, init)
    if offers(folds, "get_n_splits") or isinstance(folds, Iterator):
        raise TypeError(MASKS)
    for fold in _each(folds):
        if isinstance(fold, tuple) and fold and np.ndim(fold[0]):
            raise ValueError(MASKS)
        aligned(X, y=y, weights=weights, folds=fold)
    folds = numbers("folds", folds)
    if folds.shape[-1:] != (asked.input.n,):  # they may count rows that a design dropped
        folds = aligned(X, folds=folds.T)[0].T
    folds = _checked(folds, model.likelihood, asked.input)
    return verb(_cross_validate, asked, folds, folds=folds)


def _each(folds: Any) -> list[Any]:
    """The folds that may have an index of rows. A frame's is its columns."""
    if offers(folds, "iterrows"):
        return [fold for _, fold in folds.iterrows()]
    return list(folds) if isinstance(folds, list | tuple) else []


def _checked(folds: Any, likelihood: Likelihood, given: Input) -> Any:
    n, weights = given.n, given.table.weights
    if folds.ndim != 2 or folds.shape[1] != n or not len(folds) or folds.dtype != bool:
        raise ValueError(
            f"folds must be boolean, of shape (k, {n}) and true where a row is held out, not "
            f"{folds.dtype} of shape {folds.shape}. Make them with kfold(key, {n}, k)."
        )
    if readable(folds, weights):
        live = telling(likelihood, given.table)
        for name, masks in (("held-out", np.asarray(folds)), ("training", ~np.asarray(folds))):
            for k in np.flatnonzero(~(masks & live).any(axis=1) & live.any()):
                raise ValueError(
                    f"folds[{k}] has an empty {name} set: none of its rows has any weight, or "
                    "any trials. Each fold must hold out some rows, and keep some."
                )
    return folds


def _cross_validate(asked: Request, folds: Array) -> CrossValidation:
    given = asked.input
    folds, training = _split(
        folds, given.data.weights, np.empty((len(given.data.y), 0), given.data.X.dtype)
    )

    def fit_to(weights: Array) -> tuple[Fit, Params, dict[str, Array]]:
        data = given.data.replace(weights=weights)
        solved = with_room(solve, asked._replace(input=given.replace(data=data)))
        return solved.fit(given), solved.solution.params, solved.model.likelihood.estimates

    fits, params, own = jax.vmap(fit_to)(training)
    check_noise(asked, fits.status, fits.model.likelihood.noise_scale)
    likelihood = asked.model.likelihood.with_hyper(dict.fromkeys(own))
    if likelihood.support == "classes":
        params = _unless_separable(params, fits.status)
    args = given.data, folds, likelihood, params
    loss, mean, stderr, status = _summary(*args[:3], _totals(*args, own), fits.status)
    score = when_read(lambda: trimmed(_held_out_scores(*args), given.n), status)
    return CrossValidation(loss, mean, stderr, fits, status, score)


@glue
def _split(xp: Any, folds: Any, weights: Any, rows: Any) -> tuple[Any, Any]:
    """The folds, padded to as many `rows` as the data, and each one's training weights."""
    folds = xp.pad(folds, ((0, 0), (0, len(rows) - folds.shape[1])))
    return folds, xp.where(folds, 0, 1 if weights is None else weights).astype(rows.dtype)


@glue
def _unless_separable(xp: Any, params: Params, statuses: Array) -> Params:
    """A fit of K classes stops at the first sign of that, with the other classes unfitted."""
    separable = statuses == int(Status.SEPARABLE)
    return jax.tree.map(lambda a: xp.where(separable, np.nan, a.T).T, params)


def _over_rows(fn: Function) -> Function:
    """One pass is little beside the fits. On a modest table only many scores repay optimising."""

    def sized_by(data: Data, *_: Any) -> Array:
        return data.y if data.X.size <= MODEST else data.X

    return lane_stage(fn, lambda data, *_: data.X, sized_by=sized_by, unoptimised=MANY_SCORES)


def _thetas(params: Params) -> Array:
    """Each fold's θ, for rows that are not centred."""
    parts = [part.reshape(len(part), -1) for part in jax.tree.leaves(params)]
    return jnp.concatenate(parts, axis=1)


@_over_rows
def _totals(data: Data, folds: Array, likelihood: Likelihood, params: Params, own: dict) -> Array:
    """Each fold's held-out loss. `own` holds each fold's estimated hyperparameters."""
    rows = rows_of(likelihood, data, params.intercept is not None)
    rows = rows.replace(y=likelihood.coded(jnp, rows.y))

    def total_loss(held: Array, theta: Array, own: dict) -> Array:
        scored = functools.partial(objective.Scored, likelihood.with_hyper(own))
        return rows.total_of(held, lambda block: objective.block_loss(scored(block), theta))

    return jax.lax.map(lambda fold: total_loss(*fold), (folds, _thetas(params), own))


@functools.partial(stage, sized_by=lambda data, *_: data.y)
def _summary(
    data: Data, folds: Array, likelihood: Likelihood, totals: Array, statuses: Array
) -> tuple[Array, ...]:
    """Each fold's mean loss, the mean of all, its standard error, and the status."""
    # If a caller's `jit` closes over them, the compiler would take seconds to fold their sums.
    X, folds = jax.lax.optimization_barrier((jax.lax.stop_gradient(data.X), folds))
    rows = rows_of(likelihood, data.replace(X=X), False)
    found = statistics.targets(likelihood, jax.lax.stop_gradient(rows))
    held = jnp.vstack([folds, folds.any(axis=0)]).T.astype(totals.dtype)
    sums = weighted_sum(telling_weights(likelihood, rows), held)
    sizes, distinct = sums[:-1], sums[-1]
    unreadable = jnp.any(rows.live & ~jnp.isfinite(rows.X).all(axis=1))
    valid = ~(found.invalid | found.coding.mixed | unreadable) & jnp.all(sizes > 0)
    loss = totals / sizes * jnp.where(valid, 1, jnp.nan)
    mean = sizes @ loss / sizes.sum()
    spare = len(folds) * distinct - sizes.sum()  # the total size, times one repeat's folds less 1
    differ = spare > jnp.finfo(spare.dtype).eps ** 0.5 * distinct
    stderr = jnp.sqrt(sizes @ (loss - mean) ** 2 / jnp.where(differ, spare, jnp.nan))
    valid &= jnp.all(statuses != int(Status.INVALID_INPUT))
    return loss, mean, stderr, jnp.where(valid, statuses.max(), int(Status.INVALID_INPUT))


@_over_rows
def _held_out_scores(data: Data, folds: Array, likelihood: Likelihood, params: Params) -> Array:
    def held_out(block: Rows, held: Array) -> Array:
        scored = objective.Scored(likelihood, block)
        each = jax.vmap(objective.row_scores, (None, 0), 1)(scored, _thetas(params))
        chosen = held[..., None] if block.score_shape else held
        return jnp.where(chosen, each, 0).sum(axis=1) / chosen.sum(axis=1, dtype=each.dtype)

    return rows_of(likelihood, data, params.intercept is not None).each(held_out, folds.T)
