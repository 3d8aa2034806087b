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
    return (
        _laplace_saturated(y, scale)
        - 2 * _smooth_pinball(y - score, width, jnp.full_like(width, 0.5)) / scale
    )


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
    """A corner pushes on every row, and must do so as little as the gentler slope does."""
    loss = _smooth_pinball(y - score, 4 * level * (1 - level) * width, level)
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


def _shortfall(r: Array, width: Array) -> Array:
    """`t − |r|`, with no cancellation."""
    return width + width * (width / (jnp.hypot(width, r) + jnp.abs(r)))


@with_partials(
    lambda r, width, _: width / _bound(r, width) / jnp.hypot(width, r) / 2,
    lambda r, width, _: -r / _bound(r, width) / jnp.hypot(width, r) / 2,
    lambda r, width, level: jnp.ones_like(level),
)
def _smooth_slope(r: Array, width: Array, level: Array) -> Array:
    """`level − ½ + r / 2t`. Outside the corner that cancels, if the level is near 0 or 1."""
    t = _bound(r, width)
    short = _shortfall(r, width) / t / 2
    outside = jnp.where(r < 0, (level - 1) + short, level - short)
    return jnp.where(jnp.abs(r) < width, (level - 0.5) + r / t / 2, outside)


@with_partials(
    _smooth_slope,
    lambda r, width, _: 1 + (jnp.log(width) - jnp.log(_bound(r, width))) / 2,
    lambda r, width, level: r,
)
def _smooth_pinball(r: Array, width: Array, level: Array) -> Array:
    """The pinball loss is `|r|/2 + (level − ½) r`. This has a logarithmic barrier for `|r| ≤ t`.

    Minimised over `t`, `|r|` becomes `t − width · log(t / width)` at `t = width + √(width² + r²)`,
    whose slope is `r / t`. Newton's method suits it.
    """
    barrier = width * (jnp.log(_bound(r, width)) - jnp.log(width))
    return _pinball(r, level) + (_shortfall(r, width) - barrier) / 2
