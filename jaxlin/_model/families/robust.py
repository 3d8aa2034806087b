"""Smooth noise with heavy tails, which limits an outlier's pull."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr

from jaxlin._model.families.declare import UNIT, additive
from jaxlin._model.families.special.incomplete import student_t_tail
from jaxlin._model.families.special.normal import ROOT_TWO_PI
from jaxlin._model.families.special.partials import with_partials
from jaxlin._model.families.special.series import log1p_remainder, stirling_error
from jaxlin._model.likelihood import Likelihood

ON_CORNER = 0.6  # the share of its digits to which a residual there is `delta`


def student_t(df: Any = 4.0, scale: Any = UNIT) -> Likelihood:
    """Heavy-tailed noise. It is not log-concave, so a fit is a local optimum.

    `None` estimates `df` or `scale`. At `df=inf` the noise is Gaussian.
    """
    return additive(
        _student_t,
        {"df": df, "scale": scale},
        limits=("df",),
        cdf=_student_t_cdf,
        variance=_student_t_variance,
        saturated=_student_t_saturated,
    )


def _student_t(score: Array, y: Array, df: Array, scale: Array) -> Array:
    return _student_t_saturated(y, df, scale) - _t_loss((y - score) / scale, 1 / df)


def _student_t_saturated(y: Array, df: Array, scale: Array) -> Array:
    """`log Γ((df + 1)/2) − log Γ(df/2) − ½ log(π df scale²)`, by Stirling's formula in `1/df`."""
    u = 1 / jnp.asarray(df)
    stirling = stirling_error(2 * u / (1 + u)) - stirling_error(2 * u)
    return stirling - u * log1p_remainder(u, jnp.log1p(u)) / 2 - jnp.log(scale * ROOT_TWO_PI)


def _t_ratios(t: Array, u: Array) -> tuple[Array, Array, Array, Array]:
    """1, `t` and `t²`, each over `1 + ut²`, and `log(1 + ut²)`; all without squaring a huge `t`."""
    unit = lax.stop_gradient(jnp.maximum(jnp.abs(t), 1))
    one, t = 1 / unit, t / unit
    total = one * one + u * t * t + jnp.finfo(t.dtype).tiny
    return one * one / total, one * t / total, t * t / total, jnp.log(total) + 2 * jnp.log(unit)


def _t_curvature(t: Array, u: Array) -> Array:
    weight = _t_ratios(t, u)[0]
    return (1 + u) * weight * (2 * weight - 1)


def _t_slope_in_u(t: Array, u: Array) -> Array:
    weight, linear, square, _ = _t_ratios(t, u)
    return linear * (weight - square)


@with_partials(_t_curvature, _t_slope_in_u)
def _t_slope(t: Array, u: Array) -> Array:
    return (1 + u) * _t_ratios(t, u)[1]


def _t_loss_in_u(t: Array, u: Array) -> Array:
    _, _, square, log = _t_ratios(t, u)
    return square * (1 - square * log1p_remainder(-u * square, -log)) / 2


@with_partials(_t_slope, _t_loss_in_u)
def _t_loss(t: Array, u: Array) -> Array:
    """`(1 + u) log(1 + ut²) / 2u`, which is `t²/2` at `u = 0`."""
    x = u * t * t
    log = jnp.where(x < jnp.inf, jnp.log1p(x), _t_ratios(t, u)[3])
    return jnp.where(u == 0, t * t, (1 + u) * log / jnp.where(u == 0, 1, u)) / 2


def _student_t_variance(score: Array, y: Array, df: Array, scale: Array) -> Array:
    return jnp.where(df > 2, scale**2 / (1 - 2 / jnp.where(df > 2, df, 4)), jnp.inf)


def _student_t_cdf(score: Array, y: Array, df: Array, scale: Array) -> Array:
    t = (y - score) / scale
    tail = student_t_tail(t, df)
    return jnp.where(t < 0, tail, 1 - tail)


def huber(delta: Any = 1.345, scale: Any = UNIT) -> Likelihood:
    """Squared loss for residuals within `delta · scale`, and absolute loss beyond.

    `scale=None` estimates the scale by maximum likelihood. That estimate grows with an outlier's
    size, so for wild outliers use `student_t(scale=None)`.
    """
    return additive(
        _huber,
        {"delta": delta, "scale": scale},
        log_concave=True,
        cdf=_huber_cdf,
        variance=_huber_variance,
        saturated=_huber_saturated,
    )


def _huber(score: Array, y: Array, delta: Array, scale: Array) -> Array:
    """The corner itself has no curvature, or the end of a flat stretch would seem to have some."""
    r = (y - score) / scale
    inside = jnp.abs(r) < delta * (1 - jnp.finfo(r.dtype).eps ** ON_CORNER)
    pull = jnp.where(inside, r, delta * lax.stop_gradient(jnp.clip(r / delta, -1, 1)))
    return _huber_saturated(y, delta, scale) - pull * (r - pull / 2)


def _huber_saturated(y: Array, delta: Array, scale: Array) -> Array:
    return -jnp.log(2 * scale * _huber_tail(0.0, delta))


def _huber_tail(r: Array | float, delta: Array) -> Array:
    """The area under `exp(−loss)` beyond `r ≥ 0`."""
    core = ROOT_TWO_PI * (ndtr(-jnp.minimum(r, delta)) - ndtr(-delta))
    return core + jnp.exp(-delta * (jnp.maximum(r, delta) - delta / 2)) / delta


def _huber_variance(score: Array, y: Array, delta: Array, scale: Array) -> Array:
    beyond = jnp.exp(-(delta**2) / 2) * (1 / delta + 2 / delta**3)
    return scale**2 * (1 + beyond / _huber_tail(0.0, delta))


def _huber_cdf(score: Array, y: Array, delta: Array, scale: Array) -> Array:
    tail = _huber_tail(jnp.abs(y - score) / scale, delta) / (2 * _huber_tail(0.0, delta))
    return jnp.where(y < score, tail, 1 - tail)
