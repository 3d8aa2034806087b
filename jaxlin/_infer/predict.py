"""Using a result on new rows. Every function returns shape (*batch, n), or (*batch, n, K)."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._fit.result import Fit
from jaxlin._infer import joint_predictive, predictive
from jaxlin._infer.new_rows import applied, bare_rows, new_rows, scores
from jaxlin._infer.posterior import Posterior
from jaxlin._input.padding import row_by_row
from jaxlin._jax.meshes import on_any_mesh
from jaxlin._linalg.tolerances import tolerances
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import Params
from jaxlin._model.support import outside


def score(result: Fit | Posterior | Params, X: Any, *, offset: Any = None) -> Array:
    """`X @ coef + intercept + offset`.

    A fit made from a frame matches a frame's columns by name. A fit made with an offset needs
    one here too; `offset=0` opts out.
    """
    if not isinstance(result, Params):
        fit = _fit_of(result)
        return applied(lambda rows, one: scores(rows, one.params), new_rows(fit, X, offset), fit)
    return jnp.asarray(on_any_mesh(scores, *bare_rows(result, X, offset)))


def predict(result: Fit | Posterior, X: Any, *, offset: Any = None) -> Array:
    """The mean response; for labels, the positive class's probability, or that of each class.

    For a posterior it is averaged over the parameters.

    Examples:
        >>> import jaxlin as jl
        >>> line = jl.fit(jl.Model(jl.gaussian()), [[1], [2], [4]], [1, 3, 3])
        >>> round(float(jl.predict(line, [[7]])[0]), 4)
        5.0
    """
    fit = _fit_of(result)
    predictive.check_mean(fit.model.likelihood)
    return applied(lambda rows, one: _by_row(_mean, rows, one), new_rows(fit, X, offset), result)


def _by_row(fn: Any, rows: Any, one: Fit | Posterior, *y: Array, shared: Any = None) -> Array:
    """`fn(shared or likelihood, score, variance, *y)`, where a fit's variance is `None`."""
    likelihood = _fit_of(one).model.likelihood
    moments = one._scores(rows) if isinstance(one, Posterior) else (scores(rows, one.params), None)
    heavy = moments[1] is not None and likelihood.scores > 1
    return row_by_row(fn, shared or likelihood, *moments, *y, heavy=heavy)


def _mean(likelihood: Likelihood, score: Array, variance: Array | None) -> Array:
    if variance is None:
        return likelihood.means(score)
    average = predictive.mean if likelihood.scores == 1 else joint_predictive.mean
    return average(likelihood, score, variance)


def classify(result: Fit | Posterior, X: Any, *, offset: Any = None) -> Array:
    """The likeliest class, coded as the training labels were. A tie goes to the lower class.

    For a design's classes that is a position in its `classes`, even if they are numbers.
    For a posterior it is the likeliest on average over the parameters, as in `predict`.
    """
    fit = _fit_of(result)
    if not fit.model.likelihood.classifies:
        raise ValueError(
            'classify needs a likelihood with support="binary", such as bernoulli(), or '
            "categorical(). Use predict."
        )

    def one_lane(rows: Any, one: Fit | Posterior) -> Array:
        lane = _fit_of(one)
        return _by_row(_label, rows, one, shared=(lane.model.likelihood, lane._classes))

    return applied(one_lane, new_rows(fit, X, offset), result)


def _label(shared: tuple[Likelihood, Array], score: Array, variance: Array | None) -> Array:
    likelihood, classes = shared
    odds = (decision if likelihood.scores == 1 else class_odds)(likelihood, score)
    if variance is not None:
        odds = _on_average(likelihood, score, variance, odds)
    if likelihood.scores == 1:
        labels = jnp.where(odds > 0, classes[1], classes[0])
    else:
        labels, score = classes[jnp.argmax(odds, axis=1)], score.sum(axis=1)
    inexact = jnp.issubdtype(labels.dtype, jnp.floating)
    return jnp.where(jnp.isnan(score), jnp.nan, labels) if inexact else labels


def _on_average(likelihood: Likelihood, score: Array, variance: Array, otherwise: Array) -> Array:
    """The classes' probabilities, or label 1's lead. At a tie, or with no average, `otherwise`."""
    if likelihood.scores > 1:
        chances = joint_predictive.over_nodes(
            lambda s: jax.nn.softmax(class_odds(likelihood, s)).mean(axis=0), score, variance
        )
        return jnp.where(jnp.isnan(chances), otherwise, chances)
    leading = likelihood.replace(mean=lambda s, **_: jnp.tanh(decision(likelihood, s) / 2))
    lead = predictive.mean(leading, score, variance)
    return jnp.where(jnp.abs(lead) > tolerances(lead).tie, lead, otherwise)


def class_odds(likelihood: Likelihood, score: Array) -> Array:
    """Each class's log-probability, (n, K), but for a constant in each row."""
    if likelihood.shift_invariant:
        return score
    return -likelihood.loss(score[:, None], jnp.eye(likelihood.scores, dtype=score.dtype))


def decision(likelihood: Any, score: Array) -> Array:
    """Above 0 where label 1 is likelier. An asymmetric link moves that away from a score of 0."""
    odds = likelihood.log_prob(score, 1) - likelihood.log_prob(score, 0)
    return jnp.where(odds == 0, score, odds)


def loss(result: Fit | Posterior, X: Any, y: Any = None, *, offset: Any = None) -> Array:
    """Each row's negative log-likelihood. For a posterior, that of the predictive distribution."""
    rows = new_rows(_fit_of(result), X, offset, y)
    return applied(lambda rows, one: _by_row(_loss, rows, one, rows.y), rows, result)


def _loss(likelihood: Likelihood, score: Array, variance: Array | None, y: Array) -> Array:
    coded, average = likelihood.coded(jnp, y), joint_predictive if score.ndim > 1 else predictive
    if variance is None:
        losses = likelihood.loss(score, coded)
    else:
        losses = average.loss(likelihood, score, variance, coded)
    return jnp.where(outside(likelihood.support, y), jnp.nan, losses)


def _fit_of(result: Any) -> Fit:
    if not isinstance(result, Fit | Posterior):
        raise TypeError(
            f"result must come from fit, tune or posterior, not be a {type(result).__name__}."
            + (" Pass its .fit." if hasattr(result, "fit") else "")
        )
    return result if isinstance(result, Fit) else result.fit
