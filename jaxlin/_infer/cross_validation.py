"""K-fold cross-validation as one `vmap` over weights."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._fit.fit import request, verb
from jaxlin._fit.result import Fit
from jaxlin._fit.solve import Request, solve
from jaxlin._fit.solvers import Solver
from jaxlin._input.arrays import numbers
from jaxlin._input.data import Data, Input
from jaxlin._input.padding import trimmed
from jaxlin._input.validity import readable
from jaxlin._jax.lanes import lane_stage
from jaxlin._jax.pytree import pytree
from jaxlin._jax.stages import glue
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import Model, Params
from jaxlin._model.status import HasStatus, Status
from jaxlin._problem import objective, statistics
from jaxlin._problem.assemble import rows_of
from jaxlin._problem.rows import Rows


@pytree
class CrossValidation(HasStatus):
    """The result of `cross_validate`.

    Attributes:
        loss: Each fold's mean negative log-likelihood on its held-out rows.
        mean_loss: The mean over all held-out rows.
        stderr: Its standard error, from the spread between folds.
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
    folds = _checked(folds, asked.input)
    return verb(functools.partial(_cross_validate, folds), asked, folds=folds)


def _checked(folds: Any, given: Input) -> Any:
    folds, n, weights = numbers("folds", folds), given.n, given.table.weights
    if folds.ndim != 2 or folds.shape[1] != n or not len(folds) or folds.dtype != bool:
        raise ValueError(
            f"folds must be boolean, of shape (k, {n}) and true where a row is held out, not "
            f"{folds.dtype} of shape {folds.shape}. Make them with kfold(key, {n}, k)."
        )
    if readable(folds, weights):
        live = np.ones(n, bool) if weights is None else np.asarray(weights) != 0
        for name, masks in (("held-out", np.asarray(folds)), ("training", ~np.asarray(folds))):
            for k in np.flatnonzero(~(masks & live).any(axis=1) & live.any()):
                raise ValueError(
                    f"folds[{k}] has an empty {name} set: none of its rows has any weight. "
                    "Each fold must hold out some rows, and keep some."
                )
    return folds


def _cross_validate(folds: Array, asked: Request) -> CrossValidation:
    given = asked.input
    folds, training = _split(
        folds, given.data.weights, np.empty((len(given.data.y), 0), given.data.X.dtype)
    )

    def fit_to(weights: Array) -> tuple[Fit, Params, dict[str, Array]]:
        solved = solve(
            asked._replace(input=given.replace(data=given.data.replace(weights=weights)))
        )
        likelihood = solved.model.likelihood
        own = {name: likelihood.hyper[name] for name in likelihood.estimate}
        return solved.fit(given), solved.solution.params, own

    fits, params, own = jax.vmap(fit_to)(training)
    likelihood = asked.model.likelihood.with_hyper(dict.fromkeys(own))
    loss, mean, stderr, status, score = _scored(
        given.data, folds, likelihood, own, params, fits.status
    )
    return CrossValidation(loss, mean, stderr, fits, status, trimmed(score, given.n))


@glue
def _split(xp: Any, folds: Any, weights: Any, rows: Any) -> tuple[Any, Any]:
    """The folds, padded to as many `rows` as the data, and each one's training weights."""
    folds = xp.pad(folds, ((0, 0), (0, len(rows) - folds.shape[1])))
    return folds, xp.where(folds, 0, 1 if weights is None else weights).astype(rows.dtype)


def _score(
    data: Data, folds: Array, likelihood: Likelihood, own: dict, params: Params, statuses: Array
) -> tuple[Array, ...]:
    """`own` holds each fold's estimated hyperparameters."""
    rows = rows_of(likelihood, data, params.intercept is not None)
    found = statistics.targets(likelihood, jax.lax.stop_gradient(rows))
    rows = rows.replace(y=likelihood.coded(jnp, rows.y))
    parts = (part.reshape(len(folds), -1) for part in jax.tree.leaves(params))
    thetas = jnp.concatenate(list(parts), axis=1)

    def total_loss(block: Rows, held: Array, theta: Array, own: dict) -> Array:
        weights = block.weights * held
        fold = objective.Scored(likelihood.with_hyper(own), block.replace(weights=weights))
        # As a product with each fold's weights, this sum would first transpose all lanes.
        return jnp.sum(objective.row_losses(fold, objective.row_scores(fold, theta)) * weights)

    def held_out(block: Rows, held: Array) -> Array:
        each = jax.vmap(objective.row_scores, (None, 0), 1)(
            objective.Scored(likelihood, block), thetas
        )
        chosen = held[..., None] if block.score_shape else held
        return jnp.where(chosen, each, 0).sum(axis=1) / chosen.sum(axis=1, dtype=each.dtype)

    each_fold = jax.vmap(total_loss, (None, 1, 0, 0))
    totals = rows.total(lambda block, held: each_fold(block, held, thetas, own), folds.T)
    sizes, score = folds @ rows.weights, rows.each(held_out, folds.T)
    unreadable = jnp.any(rows.live & ~jnp.isfinite(rows.X).all(axis=1))
    valid = ~(found.invalid | found.coding.mixed | unreadable) & jnp.all(sizes > 0)
    loss = totals / sizes * jnp.where(valid, 1, jnp.nan)
    mean = sizes @ loss / sizes.sum()
    stderr = jnp.sqrt(sizes @ (loss - mean) ** 2 / sizes.sum() / (len(folds) - 1))
    valid &= jnp.all(statuses != int(Status.INVALID_INPUT))
    return loss, mean, stderr, jnp.where(valid, statuses.max(), int(Status.INVALID_INPUT)), score


_scored = lane_stage(_score, lambda data, *_: data.X)
