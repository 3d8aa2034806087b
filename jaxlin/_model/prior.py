"""The Gaussian prior on the coefficients."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlin._jax.pytree import hyperparameter, pytree, traced


@pytree
class Prior:
    """Made by `gaussian_prior`. Precision 0 is flat, and `inf` pins a coefficient to its mean."""

    precision: Any
    mean: Any

    @property
    def scale(self) -> Any:
        """The prior standard deviation."""
        with np.errstate(divide="ignore"):
            return self.precision**-0.5

    def log_prob(self, coef: ArrayLike) -> Array:
        """The log-density of all coefficients. A flat one adds 0, as does one on its pin."""
        coef = jnp.asarray(coef)
        self.check_length(coef.shape[-1] if coef.ndim else 1)
        return _log_prob(self, jnp.atleast_1d(coef))

    def check_length(self, d: int) -> None:
        for name, value in (("scale or precision", self.precision), ("mean", self.mean)):
            if np.shape(value) not in ((), (d,)):
                raise ValueError(
                    f"The prior's {name} has shape {np.shape(value)}, but there are {d} "
                    "features. Give one number or one a feature; to try many, use jax.vmap."
                )


@jax.jit
def _log_prob(prior: Prior, coef: Array) -> Array:
    dtype = jnp.result_type(1.0 * coef, jnp.float32)
    gap, precision = (coef - prior.mean).astype(dtype), jnp.asarray(prior.precision, dtype)
    pinned = precision == jnp.inf
    # Only the normaliser is masked where flat: the quadratic has a derivative in precision at 0.
    normaliser = jnp.log(jnp.where(pinned | (precision == 0), 1, precision / math.tau)) / 2
    density = normaliser - jnp.where(pinned, 0, precision) * gap**2 / 2
    return jnp.where(pinned & (gap != 0), -jnp.inf, density).sum(axis=-1)


def gaussian_prior(scale: Any = None, *, precision: Any = None, mean: Any = 0.0) -> Prior:
    """An independent Gaussian prior on each coefficient. The intercept's prior is always flat.

    Args:
        scale: The standard deviation, in the units of `X`: one number, or one a feature.
            `inf` is flat, and 0 pins a coefficient to its mean.
        precision: `1 / scale²`. Give this or `scale`.
        mean: One number, or one a feature.

    Examples:
        >>> float(gaussian_prior(0.5).precision)
        4.0
    """
    if (scale is None) == (precision is None):
        raise TypeError("Give exactly one of scale and precision, as in gaussian_prior(1.0).")
    name, value = ("precision", precision) if scale is None else ("scale", scale)
    value, mean = hyperparameter(name, value), hyperparameter("mean", mean)
    if not traced(value) and not np.all(value >= 0):
        raise ValueError(f"The prior's {name} must be 0 or more (inf is allowed), not {value}.")
    if not traced(mean) and not np.isfinite(mean).all():
        raise ValueError(f"The prior's mean must be finite, not {mean}.")
    return Prior(value if scale is None else _precision(value), mean)


def _precision(scale: Any) -> Any:
    """`scale⁻²`, with a finite gradient at 0 and at infinity, and NaN for a negative scale."""
    xp: Any = jnp if traced(scale) else np
    with np.errstate(over="ignore"):
        precision = xp.where(scale > 0, scale, 1) ** -2
    return xp.where(scale > 0, precision, xp.where(scale == 0, np.inf, np.nan))
