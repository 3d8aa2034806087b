"""The built-in likelihoods. Each is declared through `likelihood`, as a user's would be."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special

from jaxlin import losses
from jaxlin._model.likelihood import Likelihood, likelihood

ROOT_TWO_PI = math.sqrt(2 * math.pi)
LARGE_COUNT = 100


def gaussian(scale: Any = None) -> Likelihood:
    """Gaussian noise with standard deviation `scale`: least squares.

    `None` means unknown. `fit` then estimates it, and under a prior `tune` does.
    """
    return _noise(_gaussian, {"scale": scale}, quadratic=True)


def _gaussian(score: Array, y: Array, scale: Array) -> Array:
    return -(((y - score) / scale) ** 2) / 2 - jnp.log(scale * ROOT_TWO_PI)


def bernoulli() -> Likelihood:
    """Logistic regression. Labels are 0/1, booleans, ±1, or fractions in [0, 1]."""
    return likelihood(_bernoulli, mean=_sigmoid, support="binary")


def _bernoulli(score: Array, y: Array) -> Array:
    return -losses.cross_entropy(score, y)


def _sigmoid(score: Array) -> Array:
    return lax.logistic(score)


def probit() -> Likelihood:
    """Labels whose probability is the normal distribution function of the score."""
    return likelihood(_probit, mean=special.ndtr, support="binary")


def _probit(score: Array, y: Array) -> Array:
    return y * special.log_ndtr(score) + (1 - y) * special.log_ndtr(-score)


def poisson() -> Likelihood:
    """Counts with mean `exp(score)`. For rates, pass `offset=log(exposure)`."""
    return likelihood(_poisson, mean=_exp, support="count", cdf=_poisson_cdf)


def _poisson(score: Array, y: Array) -> Array:
    """Near a large count the usual three terms cancel, so Stirling's series takes over there."""
    count = jnp.maximum(y, LARGE_COUNT)
    near = (y > LARGE_COUNT) & (jnp.abs(score - jnp.log(count)) < 1)
    gap = jnp.where(near, score - jnp.log(count), 0)
    peak = (
        -jnp.log(math.tau * count) / 2 - (1 - (1 - 2 / 7 / count**2) / 30 / count**2) / 12 / count
    )
    usual = y * score - jnp.exp(score) - special.gammaln(y + 1)
    return jnp.where(near, peak + count * (gap - jnp.expm1(gap)), usual)


def _exp(score: Array) -> Array:
    return jnp.exp(score)


def _poisson_cdf(score: Array, y: Array) -> Array:
    return jnp.where(y < 0, 0, special.gammaincc(jnp.floor(jnp.abs(y)) + 1, jnp.exp(score)))


def student_t(df: Any = 4.0, scale: Any = 1.0) -> Likelihood:
    """Heavy-tailed noise. It is not log-concave, so a fit is a local optimum."""
    return _noise(_student_t, {"df": df, "scale": scale}, cdf=_student_t_cdf)


def _student_t(score: Array, y: Array, df: Array, scale: Array) -> Array:
    log_area = special.gammaln(df / 2) - special.gammaln((df + 1) / 2) + jnp.log(df * math.pi) / 2
    return -(df + 1) / 2 * jnp.log1p(((y - score) / scale) ** 2 / df) - log_area - jnp.log(scale)


def _student_t_cdf(score: Array, y: Array, df: Array, scale: Array) -> Array:
    tail = student_t_tail((y - score) / scale, df)
    return jnp.where(y < score, tail, 1 - tail)


def student_t_tail(t: Array, df: Array) -> Array:
    """`P(T > |t|)`. For large `df` the beta function cancels, and a normal limit is closer."""
    large = df > jnp.finfo(t.dtype).eps ** (-1 / 3)
    normal = special.ndtr(-jnp.sqrt((df - 0.5) * jnp.log1p(t**2 / df)))
    small_df = jnp.where(large, 1, df)
    return jnp.where(large, normal, special.betainc(small_df / 2, 0.5, df / (df + t**2)) / 2)


def huber(delta: Any = 1.345, scale: Any = 1.0) -> Likelihood:
    """Squared loss for residuals within `delta · scale`, and absolute loss beyond."""
    return _noise(_huber, {"delta": delta, "scale": scale}, cdf=_huber_cdf)


def _huber(score: Array, y: Array, delta: Array, scale: Array) -> Array:
    r = (y - score) / scale
    loss = jnp.where(jnp.abs(r) <= delta, r**2 / 2, delta * (jnp.abs(r) - delta / 2))
    return -loss - jnp.log(2 * scale * _huber_tail(0.0, delta))


def _huber_tail(r: Array | float, delta: Array) -> Array:
    """The area under `exp(−loss)` beyond `r ≥ 0`."""
    core = ROOT_TWO_PI * (special.ndtr(delta) - special.ndtr(jnp.minimum(r, delta)))
    return core + jnp.exp(-delta * (jnp.maximum(r, delta) - delta / 2)) / delta


def _huber_cdf(score: Array, y: Array, delta: Array, scale: Array) -> Array:
    tail = _huber_tail(jnp.abs(y - score) / scale, delta) / (2 * _huber_tail(0.0, delta))
    return jnp.where(y < score, tail, 1 - tail)


def laplace(scale: Any = 1.0) -> Likelihood:
    """Absolute loss: median regression. It has no curvature, so no standard errors either."""
    return _noise(_laplace, {"scale": scale}, smoothed=_smooth_laplace)


def _laplace(score: Array, y: Array, scale: Array) -> Array:
    return -losses.absolute(score, y) / scale - jnp.log(2 * scale)


def _smooth_laplace(score: Array, y: Array, width: Array, scale: Array) -> Array:
    """The logarithmic barrier for `|r| ≤ t`, minimised over `t`: Newton's method suits it."""
    t = width + jnp.sqrt(width**2 + (y - score) ** 2)
    return -(t - width * jnp.log(t / width)) / scale


def _noise(log_prob: Any, hyper: dict[str, Any], **declared: Any) -> Likelihood:
    """A likelihood for `y = score + noise`, whose hyperparameters are positive numbers."""
    made = likelihood(log_prob, hyper=hyper, mean=_identity, positive=tuple(hyper), **declared)
    for name, value in made.hyper.items():
        if value is not None and value.ndim:
            raise ValueError(
                f"{name} must be one number, not shape {value.shape}. To try many, use "
                "jax.vmap; to trust some rows more than others, use weights."
            )
    return made


def _identity(score: Array, **_: Array) -> Array:
    return score
