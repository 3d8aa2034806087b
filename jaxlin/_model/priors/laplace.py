"""An independent Laplace prior on each coefficient: the lasso, and the elastic net."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc
from jax.typing import ArrayLike

from jaxlin._jax.pytree import pytree, static, traced
from jaxlin._jax.stages import glue, stage
from jaxlin._labels import Names
from jaxlin._model.kinked import KinkedPenalty
from jaxlin._model.penalty import Layout
from jaxlin._model.prior import Prior, as_floats, labelled, times

NEAR_LASSO = 1 / 128  # the greatest precision/rate² for the series, where erfc is still far from 0
SERIES = np.cumprod([1.0, *range(-1, -32, -2)])[::-1]


@pytree
class LaplacePrior(Prior):
    """Made by `laplace_prior`. Rate 0 is no L1 penalty, and `inf` pins a coefficient to 0."""

    rate: Any
    precision: Any
    names: Names | None = static(default=None)

    kinked: ClassVar[bool] = True

    @property
    def scale(self) -> Any:
        """`1 / rate`: for the lasso, a coefficient's mean absolute value."""
        return _reciprocal(self.rate)

    def widened(self, factor: Any) -> "LaplacePrior":
        return self.replace(rate=times(self.rate, _reciprocal(factor)))

    def log_prob(self, coef: ArrayLike) -> Array:
        """The log-density of all coefficients. A flat one adds 0, as does one on its pin."""
        coef = jnp.asarray(coef)
        self.check_shape(coef.shape[-1] if coef.ndim else 1)
        return _log_prob(self, coef)

    def penalty(self, layout: Layout) -> KinkedPenalty:
        precision = layout.broadcast(self.precision, absent=np.inf)
        return KinkedPenalty(precision, layout.broadcast(0.0), layout.broadcast(self.rate))

    def is_valid(self) -> Any:
        return (self.rate >= 0).all() & (self.precision >= 0).all()

    def is_proper(self) -> Any:
        return ((self.rate > 0) | (self.precision > 0)).all()

    def has_fixed_part(self) -> Any:
        return ((self.precision > 0) & (self.precision < np.inf)).any()

    def per_feature(self) -> dict[str, str]:
        return {"rate": "scale or rate", "precision": "precision"}


@glue
def _reciprocal(xp: Any, value: Any) -> Any:
    """`1 / value`, with a finite gradient at 0 and at infinity, and NaN below 0."""
    reciprocal = 1 / xp.where(value == 0, 1, value)
    return xp.where(value == 0, np.inf, xp.where(value < 0, reciprocal + np.nan, reciprocal))


@stage
def _log_prob(prior: LaplacePrior, coef: Array) -> Array:
    """The normaliser is `√(2π/precision) · exp(x²) · erfc(x)`, where `x = rate/√(2·precision)`."""
    coef = as_floats(coef)
    dtype = coef.dtype
    rate, precision = jnp.asarray(prior.rate, dtype), jnp.asarray(prior.precision, dtype)
    pinned = (rate == jnp.inf) | (precision == jnp.inf)
    rate, precision = jnp.where(pinned, 0, rate), jnp.where(pinned, 0, precision)

    # Near the lasso it is `2/rate · (1 − r + 3r² − 15r³ + …)`, where `r = precision/rate²`.
    near = (precision <= NEAR_LASSO * rate**2) & (rate > 0)
    far = ~near & (precision > 0)
    near_rate, far_precision = jnp.where(near, rate, 1), jnp.where(far, precision, 1)
    ratio = jnp.where(near, precision, 0) / near_rate / near_rate
    by_series = jnp.log(2 / near_rate * jnp.polyval(SERIES.astype(dtype), ratio))
    x = jnp.where(far, rate, 0) / jnp.sqrt(2 * far_precision)
    exactly = x**2 + jnp.log(erfc(x)) - jnp.log(far_precision / math.tau) / 2
    normaliser = jnp.where(near, by_series, jnp.where(far, exactly, 0))
    density = -normaliser - rate * coef * jnp.sign(coef) - precision * coef**2 / 2
    return jnp.where(pinned & (coef != 0), -jnp.inf, density).sum(axis=-1)


def laplace_prior(scale: Any = None, *, rate: Any = None, precision: Any = 0.0) -> LaplacePrior:
    """The lasso and the elastic net: density ∝ `exp(−rate·|coef| − precision·coef²/2)`.

    A fit's zeros are exact. The intercept's prior is always flat. scikit-learn's `Lasso(alpha=a)`
    on n rows is `gaussian(1.0)` with `rate=n*a`.

    Args:
        scale: `1 / rate`, in the units of `X`: one number, or one a feature. `inf` is flat, and 0
            pins a coefficient to 0.
        rate: The weight of the L1 penalty. Give this or `scale`.
        precision: The weight of the elastic net's ridge penalty: one number, or one a feature.

    Examples:
        >>> import jaxlin as jl
        >>> model = jl.Model(jl.gaussian(1.0), jl.laplace_prior(rate=1.0), intercept=False)
        >>> jl.fit(model, [[1, 0], [0, 1]], [3.0, 0.5]).coef.tolist()
        [2.0, 0.0]
    """
    if (scale is None) == (rate is None):
        raise TypeError("Give exactly one of scale and rate, as in laplace_prior(1.0).")
    first, value = ("rate", rate) if scale is None else ("scale", scale)
    (value, precision), names = labelled(**{first: value}, precision=precision)
    for name, given in ((first, value), ("precision", precision)):
        if not traced(given) and not np.all(given >= 0):
            raise ValueError(f"The prior's {name} must be 0 or more (inf is allowed), not {given}.")
    return LaplacePrior(value if scale is None else _reciprocal(value), precision, names)
