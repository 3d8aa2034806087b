"""Using a result on new rows. Every function returns shape (*batch, n)."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlin._infer import predictive
from jaxlin._infer.new_rows import NewRows, new_rows, over_lanes
from jaxlin._infer.posterior import Posterior
from jaxlin._input.data import outside_support
from jaxlin._model.model import Params
from jaxlin._solve.compiling import call
from jaxlin._solve.fit import Fit


def score(result: Fit | Posterior | Params, X: Any, *, offset: Any = None) -> Array:
    """`X @ coef + intercept + offset`.

    A fit made from a frame matches a frame's columns by name. A fit made with an offset needs
    one here too; `offset=0` opts out.
    """
    source = result if isinstance(result, Params) else _fit_of(result)
    params = source if isinstance(source, Params) else source.params
    params = Params(jnp.asarray(params.coef), params.intercept)
    return call(NewRows.scores, new_rows(source, X, offset), params)


def predict(result: Fit | Posterior, X: Any, *, offset: Any = None) -> Array:
    """The mean response; for labels, the positive class's probability.

    For a posterior it is averaged over the parameters.

    Examples:
        >>> import jaxlin as jl
        >>> line = jl.fit(jl.Model(jl.gaussian()), [[1], [2], [4]], [1, 3, 3])
        >>> round(float(jl.predict(line, [[7]])[0]), 4)
        5.0
    """
    fit = _fit_of(result)
    predictive.check_mean(fit.model.likelihood)
    return call(_predict, new_rows(fit, X, offset), result)


def _predict(rows: NewRows, result: Fit | Posterior) -> Array:
    def one_lane(one: Any) -> Array:
        if isinstance(one, Posterior):
            return predictive.mean(one.fit.model.likelihood, *one._scores(rows))
        likelihood = one.model.likelihood
        return likelihood.rowwise(likelihood.mean, rows.scores(one.params))

    return over_lanes(one_lane, result)


def classify(result: Fit | Posterior, X: Any, *, offset: Any = None) -> Array:
    """The likelier class, coded as the training labels were. A tie goes to the negative class."""
    fit = _fit_of(result)
    if fit.model.likelihood.support != "binary":
        raise ValueError(
            'classify needs a likelihood with support="binary", such as bernoulli(). Use predict.'
        )
    return call(_classify, new_rows(fit, X, offset), fit)


def _classify(rows: NewRows, fit: Fit) -> Array:
    def one_lane(one: Any) -> Array:
        score = rows.scores(one.params)
        labels = one._classes[(decision(one.model.likelihood, score) > 0).astype(int)]
        inexact = jnp.issubdtype(labels.dtype, jnp.floating)
        return jnp.where(jnp.isnan(score), jnp.nan, labels) if inexact else labels

    return over_lanes(one_lane, fit)


def decision(likelihood: Any, score: Array) -> Array:
    """Above 0 where label 1 is likelier. An asymmetric link moves that away from a score of 0."""
    odds = likelihood.log_prob(score, 1) - likelihood.log_prob(score, 0)
    return jnp.where(odds == 0, score, odds)


def loss(result: Fit | Posterior, X: Any, y: Any, *, offset: Any = None) -> Array:
    """Each row's negative log-likelihood. For a posterior, that of the predictive distribution."""
    return call(_loss, new_rows(_fit_of(result), X, offset, y), result)


def _loss(rows: NewRows, result: Fit | Posterior) -> Array:
    def one_lane(one: Any) -> Array:
        likelihood = _fit_of(one).model.likelihood
        y = jnp.where(outside_support(likelihood.support, rows.y), jnp.nan, rows.y)
        if isinstance(one, Posterior):
            return predictive.loss(likelihood, *one._scores(rows), likelihood.coded(y))
        return -likelihood.log_prob(rows.scores(one.params), y)

    return over_lanes(one_lane, result)


def _fit_of(result: Any) -> Fit:
    if not isinstance(result, Fit | Posterior):
        raise TypeError(
            f"result must come from fit, tune or posterior, not be a {type(result).__name__}."
            + (" Pass its .fit." if hasattr(result, "fit") else "")
        )
    return result if isinstance(result, Fit) else result.fit
