"""Tails and quantiles for tests and intervals: SciPy's on the host, and JAX's in a stage.

Each takes the `xp` of `glue`. A `freedom` of `None` means the normal distribution.
"""

from typing import Any

import jax.scipy.special
import numpy as np
from jax import Array, lax

from jaxlin._linalg.roots import zero_of
from jaxlin._model.families.special.incomplete import incomplete, student_t_tail


def _special(xp: Any) -> Any:
    if xp is not np:
        return jax.scipy.special
    import scipy.special  # here, so that a script which needs none does not wait for it

    return scipy.special


def upper_tail(xp: Any, t: Any, freedom: Any = None) -> Any:
    """`P(T > |t|)`."""
    if freedom is None:
        return _special(xp).ndtr(-abs(t))
    if xp is np:
        return _special(xp).stdtr(freedom, -abs(t))
    return student_t_tail(t, lax.stop_gradient(freedom))


def critical_value(xp: Any, tail: Any, freedom: Any = None) -> Any:
    """The `t` with `P(T > t) = tail`."""
    if freedom is None:
        return -_special(xp).ndtri(tail)
    if xp is np:
        return -_special(xp).stdtrit(freedom, tail)

    def excess(t: Array, args: tuple[Array, Array]) -> Array:
        return args[0] - xp.where(t > 0, student_t_tail(t, args[1]), 0.5)

    return zero_of(excess, critical_value(xp, tail), (tail, lax.stop_gradient(freedom)))


def joint_tail(xp: Any, statistic: Any, df: Any, freedom: Any = None) -> Any:
    """The upper tail of χ² with `df` degrees of freedom, or of F with `df` and `freedom`."""
    if xp is not np:
        df, u = lax.stop_gradient((df, 0 if freedom is None else 2 / freedom))
        x, zero = statistic * (1 if freedom is None else df) / 2, statistic == 0
        return xp.where(zero, 1, incomplete(xp.log(xp.where(zero, 1, x)), df / 2, u)[1])
    x, special = np.asarray(statistic, float), _special(xp)
    return special.chdtrc(df, x) if freedom is None else special.fdtrc(df, freedom, x)
