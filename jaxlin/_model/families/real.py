"""Gaussian noise: least squares."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlin._model.families.declare import additive
from jaxlin._model.families.special.normal import ROOT_TWO_PI
from jaxlin._model.likelihood import Likelihood


def gaussian(scale: Any = None) -> Likelihood:
    """Gaussian noise with standard deviation `scale`: least squares.

    `None` means unknown. `fit` then estimates it, and under a prior `tune` does.
    """
    return additive(
        _gaussian,
        {"scale": scale},
        quadratic=True,
        log_concave=True,
        variance=_variance,
        saturated=_saturated,
        dispersion="scale",
    )


def _gaussian(score: Array, y: Array, scale: Array) -> Array:
    z = (y - score) / scale  # `z * z` has a curvature that lanes share, and `z**2` has not
    return -z * z / 2 - jnp.log(scale * ROOT_TWO_PI)


def _variance(score: Array, y: Array, scale: Array) -> Array:
    return scale**2


def _saturated(y: Array, scale: Array) -> Array:
    return -jnp.log(scale * ROOT_TWO_PI)


def weighted_gaussian(scale: Any = None) -> Likelihood:
    """Weighted least squares: `y` is (value, precision), with variance `scale² / precision`.

    Unlike a weight, which counts repeats, a precision adds no degrees of freedom. Intervals are
    for a new row of precision 1.
    """
    return additive(
        _weighted_gaussian,
        {"scale": scale},
        support="weighted",
        targets=2,
        quadratic=True,
        log_concave=True,
        response=_value,
        variance=_weighted_variance,
        saturated=_weighted_saturated,
        dispersion="scale",
    )


def _weighted_gaussian(score: Array, y: Array, scale: Array) -> Array:
    value, precision = y
    return _weighted_saturated(y, scale) - precision * ((value - score) / scale) ** 2 / 2


def _value(y: Array) -> Array:
    return y[0]


def _weighted_variance(score: Array, y: Array, scale: Array) -> Array:
    return scale**2 / y[1]


def _weighted_saturated(y: Array, scale: Array) -> Array:
    return jnp.log(y[1]) / 2 - jnp.log(scale * ROOT_TWO_PI)
