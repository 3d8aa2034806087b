"""Two outcomes: one label a row, or a count of successes among trials."""

import jax.numpy as jnp
from jax import Array, lax
from jax.nn import log_sigmoid
from jax.scipy.special import digamma, ndtr, xlogy

from jaxlin import losses
from jaxlin._model.families.declare import family
from jaxlin._model.families.special.normal import log_ndtr
from jaxlin._model.families.special.partials import with_partials
from jaxlin._model.families.special.series import poisson_drop, poisson_peak
from jaxlin._model.likelihood import Likelihood


def bernoulli() -> Likelihood:
    """Logistic regression. Labels are 0/1, booleans, ±1, or fractions in [0, 1]."""
    return family(
        _bernoulli,
        {},
        mean=_sigmoid,
        support="binary",
        log_concave=True,
        variance=_bernoulli_variance,
        saturated=_label_saturated,
    )


def _bernoulli(score: Array, y: Array) -> Array:
    return -losses._finite_cross_entropy(score, y)


@with_partials(lambda score: _sigmoid(score) * _sigmoid(-score))
def _sigmoid(score: Array) -> Array:
    """σ, whose slope as `σ(1 − σ)` would cancel in the upper tail."""
    return lax.logistic(score)


def _bernoulli_variance(score: Array, y: Array) -> Array:
    return _sigmoid(score) * _sigmoid(-score)


def _label_saturated(y: Array) -> Array:
    return xlogy(y, y) + xlogy(1 - y, 1 - y)


def probit() -> Likelihood:
    """Labels whose probability is the normal distribution function of the score."""
    return family(
        _probit,
        {},
        mean=ndtr,
        support="binary",
        log_concave=True,
        variance=_probit_variance,
        saturated=_label_saturated,
    )


def _probit(score: Array, y: Array) -> Array:
    return y * log_ndtr(score) + (1 - y) * log_ndtr(-score)


def _probit_variance(score: Array, y: Array) -> Array:
    return ndtr(score) * ndtr(-score)


def binomial() -> Likelihood:
    """Logistic regression on groups: `y` is (successes, trials). `predict` gives a probability."""
    return family(
        _binomial,
        {},
        mean=_sigmoid,
        support="trials",
        targets=2,
        log_concave=True,
        response=_share,
        variance=_binomial_variance,
        saturated=_binomial_saturated,
    )


def _binomial(score: Array, y: Array) -> Array:
    successes, trials = y
    return _log_binomial(score, successes, trials - successes)


def _surplus(score: Array, successes: Array, failures: Array) -> Array:
    """The successes beyond those expected: the log-density's slope."""
    return successes * _sigmoid(-score) - failures * _sigmoid(score)


@with_partials(
    _surplus,
    lambda score, k, m: log_sigmoid(score) + digamma(k + m + 1) - digamma(k + 1),
    lambda score, k, m: log_sigmoid(-score) + digamma(k + m + 1) - digamma(m + 1),
)
def _log_binomial(score: Array, k: Array, m: Array) -> Array:
    """For `k` successes and `m` failures: the peak, less a Poisson deviance for each.

    The textbook's terms grow with the trials and then cancel. These do neither.
    """
    surplus, trials = _surplus(score, k, m), k + m
    of_successes = poisson_drop(k, -surplus, log_sigmoid(score) + jnp.log1p(m / (k + (k == 0))))
    of_failures = poisson_drop(m, surplus, log_sigmoid(-score) + jnp.log1p(k / (m + (m == 0))))
    return _binomial_saturated(jnp.stack([k, trials])) - of_successes - of_failures


def _binomial_saturated(y: Array) -> Array:
    successes, trials = y
    peak = poisson_peak(successes) + poisson_peak(trials - successes) - poisson_peak(trials)
    return jnp.where((successes == 0) | (successes == trials), 0, peak)


def _share(y: Array) -> Array:
    successes, trials = y
    return successes / jnp.where(trials == 0, 1, trials)


def _binomial_variance(score: Array, y: Array) -> Array:
    return _bernoulli_variance(score, y) / y[1]
