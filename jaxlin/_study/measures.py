"""Losses and errors of the study's fits, on training and held-out rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin import losses
from jaxlin._infer.predict import class_odds, decision
from jaxlin._jax.stages import stage
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import Model
from jaxlin._model.status import Status
from jaxlin._problem.assemble import working_model
from jaxlin._study.fits import Fits
from jaxlin._study.margin import Limit
from jaxlin._study.separable import possible
from jaxlin._study.splits import Dataset, Protocol, response
from jaxlin._study.study import Cells
from jaxlin.features import Standardizer

TIE = 1e-7  # scores along a direction that differ by this share of their terms are equal
TIE_ULPS = 16
IMPOSSIBLE = -1e30  # a score with no probability, which unlike −inf may be multiplied by 0


def lacks_mean(likelihood: Likelihood) -> Any:
    """Whether no squared error has meaning, as a flag, or `None` if one surely has.

    Where no mean is declared, or a kink may make it a quantile, the first score stands for the
    mean only if the density is symmetric about it.
    """
    if likelihood.classifies or (likelihood.mean is not None and likelihood.smoothed is None):
        return None
    if likelihood.support != "real" or likelihood.target_shape:
        return None if likelihood.mean is not None else np.True_
    return _is_skewed(working_model(Model(likelihood))[0])


@stage
def _is_skewed(likelihood: Likelihood) -> Array:
    y = jnp.array([1.0, 2.0])

    def slope(gap: float) -> Array:
        score = jnp.zeros((len(y), likelihood.scores)).at[:, 0].set(y + gap)
        slopes = likelihood.slopes(score.reshape(-1, *likelihood.score_shape), y)[1]
        return slopes.reshape(score.shape)[:, 0]

    return ~jnp.allclose(slope(0.5), -slope(-0.5), atol=0)


@stage
def measure(
    protocol: Protocol,
    rows: Dataset,
    orders: Array,
    sizes: Array,
    scaling: Standardizer,
    fits: Fits,
    limits: Limit | None,
    by_loss: Any,
) -> Cells:
    """Cells of shape (sizes, priors, repeats), from fits of shape (repeats, sizes, priors).

    If `by_loss`, the errors are the losses, and `inf` on held-out rows where there is no estimate.
    """

    def one_split(order: Array, size: Array, scaling: Standardizer, *fitted: Any) -> Cells:
        shuffled, place = rows.take(order), jnp.arange(len(order))
        shuffled = shuffled._replace(X=scaling(shuffled.X))
        weights = shuffled.weights * jnp.stack([place < size, place >= protocol.largest])
        return jax.vmap(lambda *one: _cell(shuffled, weights, *one))(*fitted)

    def one_repeat(order: Array, *splits: Any) -> Cells:
        return lax.map(lambda split: one_split(order, *split), (sizes, *splits))

    cells = lax.map(lambda repeat: one_repeat(*repeat), (orders, scaling, fits, limits))
    if by_loss is not None:
        worst = jnp.where(cells.status == Status.SEPARABLE, jnp.inf, cells.test_loss)
        cells = cells._replace(
            train_error=jnp.where(by_loss, cells.train_loss, cells.train_error),
            test_error=jnp.where(by_loss, worst, cells.test_error),
        )
    return jax.tree.map(lambda a: jnp.moveaxis(a, 0, -1), cells)


def _cell(rows: Dataset, weights: Array, fit: Fits, limit: Limit | None) -> Cells:
    """`weights` is (2, n): of the training rows, and of the held-out rows."""
    likelihood, separable = fit.likelihood, fit.status == Status.SEPARABLE
    theta = fit.theta if limit is None else limit.finite
    score = (rows.X @ theta[:-1] + theta[-1]).reshape(rows.offset.shape) + rows.offset
    leading = None if limit is None else _leading(rows, limit.direction)
    values = jnp.stack([f(likelihood, score, rows.y, leading) for f in (_loss, _error)])
    means = (weights * jnp.where(weights > 0, values[:, None], 0)).sum(axis=-1) / weights.sum(
        axis=-1
    )
    if limit is None:
        means = jnp.where(separable, jnp.nan, means)
    (train_loss, test_loss), (train_error, test_error) = means
    test_loss = jnp.where(separable, jnp.nan, test_loss)
    norm = jnp.where(separable, jnp.inf, jnp.linalg.norm(fit.theta[:-1]))
    return Cells(fit.scale, train_loss, test_loss, train_error, test_error, norm, fit.status)


def _leading(rows: Dataset, direction: Array) -> Array:
    """The classes that keep some probability far along a direction, (n, K). One score has two."""
    X, score = rows.X, rows.X @ direction[:-1] + direction[-1]
    if score.shape[1] == 1:
        score = jnp.column_stack([jnp.minimum(-score, 0), jnp.minimum(score, 0)])
    terms = 1 + jnp.linalg.norm(X, axis=1, keepdims=True) * jnp.linalg.norm(direction[:-1])
    tie = max(TIE, TIE_ULPS * jnp.finfo(X.dtype).eps) * terms
    allowed = possible(rows.offset)
    return allowed & ~(score < jnp.where(allowed, score, -jnp.inf).max(axis=1, keepdims=True) - tie)


def _loss(likelihood: Any, score: Array, y: Array, leading: Array | None) -> Array:
    """Each row's `−log p`, if its own class is among the `leading`, as a training row's is."""
    if leading is None:
        return -likelihood.log_prob(score, y)
    if likelihood.support == "classes":
        return -likelihood.log_prob(jnp.where(leading, score, IMPOSSIBLE), y)
    return jnp.where(leading.all(axis=1) | jnp.isnan(score), -likelihood.log_prob(score, y), 0)


def _error(likelihood: Any, score: Array, y: Array, leading: Array | None) -> Array:
    """Each row's zero-one error for labels, and otherwise its squared error."""
    if leading is not None and likelihood.support == "classes":
        odds = class_odds(likelihood, jnp.where(leading, score, IMPOSSIBLE))
        chosen = jnp.where(leading, odds, -jnp.inf).argmax(axis=1)
        wrong = 1 - jnp.take_along_axis(y, chosen[:, None], axis=1)[:, 0]
        return jnp.where(jnp.isnan(score).any(axis=1), jnp.nan, wrong)
    if likelihood.mean is None and likelihood.targets > 1:
        return _loss(likelihood, score, y, leading)
    ends: tuple[float, float]
    if likelihood.support == "binary":
        prediction, ends = decision(likelihood, score), (-1, 1)
    else:
        prediction, ends = (
            _mean(likelihood, score),
            (0, 1 if likelihood.support == "trials" else jnp.inf),
        )
    if leading is not None:
        prediction = jnp.where(
            leading[:, 0], jnp.where(leading[:, 1], prediction, ends[0]), ends[1]
        )
    if likelihood.support == "binary":
        return losses.zero_one(prediction, y)
    return losses.squared(prediction, response(likelihood, y)).reshape(len(y), -1).sum(axis=1)


def _mean(likelihood: Any, score: Array) -> Array:
    """The mean response. With none declared it is the score, or the first of several."""
    if likelihood.mean is None:
        return score[:, 0] if likelihood.score_shape else score
    return likelihood.means(score)
