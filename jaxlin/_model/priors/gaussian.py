"""An independent Gaussian prior on each coefficient: ridge."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlin._jax.pytree import placed, pytree, static, traced
from jaxlin._jax.stages import glue, stage
from jaxlin._labels import Names
from jaxlin._model.penalty import Layout, Penalty
from jaxlin._model.prior import Prior, as_floats, labelled, times


@pytree
class GaussianPrior(Prior):
    """Made by `gaussian_prior`. Precision 0 is flat, and `inf` pins a coefficient to its mean."""

    precision: Any
    mean: Any
    names: Names | None = static(default=None)

    @property
    def scale(self) -> Any:
        """The prior standard deviation."""
        scale = _scale_of(self.precision)
        return placed(scale) if isinstance(self.precision, Array) else scale

    @property
    def isotropic(self) -> bool:
        return np.ndim(self.precision) == 0

    def widened(self, factor: Any) -> "GaussianPrior":
        return self.replace(precision=times(self.precision, precision_of(factor)))

    def log_prob(self, coef: ArrayLike) -> Array:
        """The log-density of all coefficients. A flat one adds 0, as does one on its pin."""
        coef = jnp.asarray(coef)
        self.check_shape(coef.shape[-1] if coef.ndim else 1)
        return _log_prob(self, coef)

    def penalty(self, layout: Layout) -> Penalty:
        return Penalty(layout.broadcast(self.precision, absent=np.inf), layout.broadcast(self.mean))

    def is_valid(self) -> Any:
        return (self.precision >= 0).all() & (abs(self.mean) < np.inf).all()

    def is_proper(self) -> Any:
        return (self.precision > 0).all()

    def per_feature(self) -> dict[str, str]:
        return {"precision": "scale or precision", "mean": "mean"}


_scale_of = glue(lambda _, precision: precision**-0.5)


@stage
def _log_prob(prior: GaussianPrior, coef: Array) -> Array:
    coef = as_floats(coef)
    gap, precision = (
        (coef - prior.mean).astype(coef.dtype),
        jnp.asarray(prior.precision, coef.dtype),
    )
    pinned = precision == jnp.inf
    # Only the normaliser is masked where flat: the quadratic has a derivative in precision at 0.
    normaliser = jnp.log(jnp.where(pinned | (precision == 0), 1, precision / math.tau)) / 2
    density = normaliser - jnp.where(pinned, 0, precision) * gap**2 / 2
    return jnp.where(pinned & (gap != 0), -jnp.inf, density).sum(axis=-1)


def gaussian_prior(scale: Any = None, *, precision: Any = None, mean: Any = 0.0) -> GaussianPrior:
    """An independent Gaussian prior on each coefficient. The intercept's prior is always flat.

    Args:
        scale: The standard deviation, in the units of `X`: one number, or one a feature.
            `inf` is flat, and 0 pins a coefficient to its mean. A series is matched to a frame's
            columns by its labels.
        precision: `1 / scale²`. Give this or `scale`.
        mean: One number, or one a feature.

    Examples:
        >>> float(gaussian_prior(0.5).precision)
        4.0
    """
    if (scale is None) == (precision is None):
        raise TypeError("Give exactly one of scale and precision, as in gaussian_prior(1.0).")
    name, value = ("precision", precision) if scale is None else ("scale", scale)
    (value, mean), names = labelled(**{name: value}, mean=mean)
    if not traced(value) and not np.all(value >= 0):
        raise ValueError(f"The prior's {name} must be 0 or more (inf is allowed), not {value}.")
    if not traced(mean) and not np.isfinite(mean).all():
        raise ValueError(f"The prior's mean must be finite, not {mean}.")
    return GaussianPrior(value if scale is None else precision_of(value), mean, names)


@glue
def precision_of(xp: Any, scale: Any) -> Any:
    """`scale⁻²`, with a finite gradient at 0 and at infinity, and NaN for a negative scale."""
    precision = (1 / xp.where(scale == 0, 1, scale)) ** 2
    return xp.where(scale == 0, np.inf, xp.where(scale < 0, precision + np.nan, precision))
