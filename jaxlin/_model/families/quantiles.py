"""Losses with a kink, whose minimisers are the median and the other quantiles."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.pytree import traced
from jaxlin._model.families.declare import additive
from jaxlin._model.families.special.partials import with_partials
from jaxlin._model.hyper import hyperparameter
from jaxlin._model.likelihood import Likelihood


def laplace(scale: Any = 1.0) -> Likelihood:
    """Absolute loss: median regression. It has no curvature, so no standard errors either.

    `scale=None` estimates the scale, which is then the mean absolute residual.
    """
    return additive(
        _laplace,
        {"scale": scale},
        log_concave=True,
        smoothed=_smooth_laplace,
        variance=_laplace_variance,
        saturated=_laplace_saturated,
    )


def _laplace(score: Array, y: Array, scale: Array) -> Array:
    return _laplace_saturated(y, scale) - jnp.abs(score - y) / scale


def _smooth_laplace(score: Array, y: Array, width: Array, scale: Array) -> Array:
    return _laplace_saturated(y, scale) - _smooth_abs(y - score, width) / scale


def _laplace_variance(score: Array, y: Array, scale: Array) -> Array:
    return 2 * scale**2


def _laplace_saturated(y: Array, scale: Array) -> Array:
    return -jnp.log(2 * scale)


def quantile(level: Any, scale: Any = 1.0) -> Likelihood:
    """Quantile regression: a share `level` of the responses lies below the score.

    The density is the asymmetric Laplace, `level (1 − level) exp(−pinball loss / scale) / scale`.
    `predict` gives the quantile. `level` can be mapped over, and `scale=None` estimates the scale.
    """
    level = hyperparameter("level", level)
    inside = (level > 0) & (level < 1)
    if traced(level):
        level = jnp.where(inside, level, jnp.nan)
    elif not np.all(inside):
        raise ValueError(f"level must lie between 0 and 1, as 0.9 does, not {level}.")
    return additive(
        _quantile,
        {"level": level, "scale": scale},
        log_concave=True,
        smoothed=_smooth_quantile,
        cdf=_quantile_cdf,
        variance=_quantile_variance,
        saturated=_quantile_saturated,
    )


def _pinball(r: Array, level: Array) -> Array:
    return r * jnp.where(r < 0, level - 1, level)


def _quantile(score: Array, y: Array, level: Array, scale: Array) -> Array:
    return _quantile_saturated(y, level, scale) - _pinball(y - score, level) / scale


def _smooth_quantile(score: Array, y: Array, width: Array, level: Array, scale: Array) -> Array:
    """The pinball loss is `|r|/2 + (level − ½) r`."""
    loss = _smooth_abs(y - score, width) / 2 + (level - 0.5) * (y - score)
    return _quantile_saturated(y, level, scale) - loss / scale


def _quantile_cdf(score: Array, y: Array, level: Array, scale: Array) -> Array:
    decay = jnp.exp(-_pinball(y - score, level) / scale)
    return jnp.where(y < score, level * decay, 1 - (1 - level) * decay)


def _quantile_variance(score: Array, y: Array, level: Array, scale: Array) -> Array:
    return (scale / level) ** 2 + (scale / (1 - level)) ** 2


def _quantile_saturated(y: Array, level: Array, scale: Array) -> Array:
    return jnp.log(level * (1 - level) / scale)


def _bound(r: Array, width: Array) -> Array:
    return width + jnp.hypot(width, r)


@with_partials(
    lambda r, width: width / _bound(r, width) / jnp.hypot(width, r),
    lambda r, width: -r / _bound(r, width) / jnp.hypot(width, r),
)
def _smooth_sign(r: Array, width: Array) -> Array:
    return r / _bound(r, width)


@with_partials(_smooth_sign, lambda r, width: 2 + jnp.log(width) - jnp.log(_bound(r, width)))
def _smooth_abs(r: Array, width: Array) -> Array:
    """The logarithmic barrier for `|r| ≤ t`, minimised over `t`: Newton's method suits it.

    It is `t − width · log(t / width)` at `t = width + √(width² + r²)`, and its slope is `r / t`.
    """
    t = _bound(r, width)
    return t - width * (jnp.log(t) - jnp.log(width))
