"""The study's fits: every prior on one training set, as a short pipeline around the verbs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._fit.fit import fit
from jaxlin._infer.loo import loo
from jaxlin._infer.posterior import posterior
from jaxlin._infer.tuning.tune import tune
from jaxlin._jax.stages import stage
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import Model
from jaxlin._model.prior import Prior
from jaxlin._model.priors.gaussian import gaussian_prior
from jaxlin._model.status import Status, has_no_numbers
from jaxlin._study.splits import Dataset, Protocol, training, typical_coefficient, typical_noise
from jaxlin.features import Standardizer

CANDIDATES = np.logspace(-2.5, 1.5, 17)  # times a typical coefficient
TYPICAL = int(np.argmin(abs(CANDIDATES - 1)))

PriorOf = Callable[[Any], Any]


class Repeats(NamedTuple):
    """Each repeat's order of the rows, and its own likelihood if it has `estimated` the noise."""

    orders: Any
    likelihood: Likelihood
    estimated: Likelihood | None

    def likelihood_of(self, repeat: Array) -> Likelihood:
        if self.estimated is None:
            return self.likelihood
        return jax.tree.map(lambda leaf: leaf[repeat], self.estimated)


class Fits(NamedTuple):
    """A fit for each prior. `theta` is (d + 1, scores), with the intercepts last."""

    scale: Any
    theta: Any
    status: Any
    likelihood: Any


def criterion(likelihood: Likelihood, prior: PriorOf) -> str | None:
    """What tunes the prior. A kink in the prior leaves no evidence, and one in the loss nothing."""
    if likelihood.smoothed is not None:
        return None
    return "loo" if prior(1.0).kinked else "evidence"


def fit_priors(
    protocol: Protocol,
    repeats: Repeats,
    prior: PriorOf,
    rows: Dataset,
    scales: Any,
    split: Array,
) -> tuple[Fits, Standardizer]:
    """The fit at each scale and then, if there is a criterion, at the best of the `CANDIDATES`.

    A `split` is the number of a repeat, and a training size.
    """
    unit = prior(1.0)
    prepared = _prepare(protocol, repeats, unit, rows, scales, split)
    likelihood, train, scaling, tried, lacking = prepared
    judge = criterion(likelihood, prior)

    def one_prior(scale: Array) -> tuple[Any, Any]:
        model = Model(likelihood, prior(scale))
        if judge == "evidence":
            belief = _call(posterior, model, train)
            return _essentials(belief.fit), belief.log_evidence
        merit = None if judge is None else -_call(loo, model, train).mean_loss
        return _essentials(_call(fit, model, train)), merit

    fits, merit = jax.vmap(one_prior)(tried)
    flat = None
    if prior is not gaussian_prior and not (
        isinstance(scales, np.ndarray) and max(scales) < np.inf
    ):
        flat = _essentials(_call(fit, Model(likelihood, gaussian_prior(np.inf)), train))
    classes = likelihood.support == "classes"
    if classes and unit.covers_intercept(rows.X.shape[1], likelihood.scores, True):
        lacking &= (tried == np.inf) | ~unit.is_proper()  # or it holds an absent class's intercept
    return _choose(tried, fits, flat, merit, lacking), scaling


def _call(verb: Callable[..., Any], model: Model, train: Dataset, **options: Any) -> Any:
    return verb(model, train.X, train.y, weights=train.weights, offset=train.offset, **options)


def _essentials(result: Any) -> tuple:
    return result.coef, result.intercept, result.status, result.model.likelihood


def with_noise(protocol: Protocol, likelihood: Likelihood, rows: Dataset, order: Any) -> Likelihood:
    """Estimate least squares' noise from residuals, or by `loo` where few would be left."""
    train = _largest(protocol, rows, order)
    n, d = train.X.shape
    if n >= 2 * (d + 1):
        result = _call(fit, Model(likelihood), train)
    else:
        result = _call(tune, Model(likelihood, gaussian_prior(1.0)), train, criterion="loo")
    estimated = result.model.likelihood
    return _unless_exact(estimated, rows) if estimated.estimates_noise else estimated


@stage
def _unless_exact(estimated: Likelihood, rows: Dataset) -> Likelihood:
    """Tied targets leave no noise, which no model may have. The spread of all rows stands in."""
    noise, spread = estimated.noise_scale, typical_noise(estimated, rows)
    return estimated.with_scale(jnp.where(noise > 0, noise, spread), estimated=True)


@stage
def _largest(protocol: Protocol, rows: Dataset, order: Array) -> Dataset:
    return training(protocol, rows, order, protocol.largest)[0]


@stage
def _prepare(
    protocol: Protocol, repeats: Repeats, prior: Prior, rows: Dataset, scales: Array, split: Array
) -> tuple[Likelihood, Dataset, Standardizer, Array, Any]:
    """The likelihood, the rows, their scaling, the scales to try, and whether a class is absent.

    A solver stops as soon as it sees an absent class. With a trace of that class in every label,
    it goes on to fit the others.
    """
    repeat, size = split
    likelihood, lacking = repeats.likelihood_of(repeat), np.False_
    train, scaling = training(protocol, rows, repeats.orders[repeat], size)
    if likelihood.support == "classes":
        absent = train.weights @ train.y == 0
        trace = jnp.where(absent, jnp.finfo(train.y.dtype).eps ** 0.5, 0).astype(train.y.dtype)
        train, lacking = train._replace(y=train.y * (1 - trace.sum()) + trace), absent.any()
    if likelihood.smoothed is None:
        typical = typical_coefficient(Model(likelihood, prior), train, protocol.standardize)
        scales = jnp.append(scales, CANDIDATES.astype(scales.dtype) * typical)
    return likelihood, train, scaling, scales.astype(train.X.dtype), lacking


@stage
def _choose(
    tried: Array, fits: tuple, flat: tuple | None, merit: Array | None, lacking: Any
) -> Fits:
    """Put the `flat` fit where the scale is `inf`, and keep one candidate: that of most `merit`."""
    if flat is not None:
        fits = jax.vmap(
            lambda scale, one: jax.tree.map(
                lambda a, b: jnp.where(scale == jnp.inf, a, b), flat, one
            )
        )(tried, fits)
    coef, intercept, status, likelihood = fits
    status = jnp.where(lacking & ~has_no_numbers(status), int(Status.SEPARABLE), status)
    theta = jnp.concatenate([coef, intercept[:, None]], axis=1)
    every = Fits(tried, theta.reshape(*theta.shape[:2], -1), status, likelihood)
    if merit is None:
        return every
    given = len(tried) - len(CANDIDATES)
    merit = jnp.where(jnp.isnan(merit), -jnp.inf, merit)[given:]
    best = jnp.where(merit.max() > -jnp.inf, merit.argmax(), TYPICAL)
    return jax.tree.map(lambda a: a[jnp.append(np.arange(given), given + best)], every)
