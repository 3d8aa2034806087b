"""The incomplete beta and gamma functions, for parameters of any size.

JAX's own lose about `a log a` roundings to their prefactor, iterate `√a` times, and lack some
derivatives. One fixed quadrature of an accurate density has none of those faults.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._model.families.special import gamma_poisson
from jaxlin._model.families.special.series import is_double

WIDTHS = 3  # how far past the start to draw the tangent that bounds the tail
FAR = 1e6  # a logarithm that stands for infinity


def incomplete(log_x: Array, a: Any, u: Any) -> tuple[Array, Array]:
    """`P(G ≤ x)` and `P(G > x)`, elementwise, with relative accuracy in the smaller.

    `G` is a gamma variable of shape `a`, divided by another of mean 1 and shape `1/u`. So the
    first is `I(a, 1/u)` at `xu / (1 + xu)`, and at `u = 0` the regularised gamma `P(a, x)`.
    The density of `log G` at `t` is `a` times the negative binomial's, of `a` at score `t`.
    """
    dtype = jnp.result_type(float, log_x, a, u)
    log_x, a, u = (jnp.asarray(value, dtype) for value in (log_x, a, u))
    start = jnp.clip(log_x, -FAR, FAR)
    direction, width, end = _tail(*lax.stop_gradient((start, a, u)))

    def term(node: Any, weight: Any) -> Array:
        step = width * jnp.sinh(node * end)
        density = jnp.exp(gamma_poisson.kernel(start + direction * step, a, u))
        return weight * jnp.sqrt(width**2 + step**2) * density

    nodes, weights = np.polynomial.legendre.leggauss(40 if is_double(start) else 20)
    terms = jax.vmap(term)(((nodes + 1) / 2).astype(dtype), (weights / 2).astype(dtype))
    tail = a * jnp.exp(gamma_poisson.mixing(a, u)) * end * terms.sum(axis=0)
    return jnp.where(direction > 0, 1 - tail, tail), jnp.where(direction > 0, tail, 1 - tail)


def student_t_tail(t: Array, df: Array) -> Array:
    """`P(T > |t|)`. `T²/2` is a gamma variable of shape ½, over one of mean 1 and shape `df/2`."""
    size = jnp.where(t < 0, -t, t) + jnp.finfo(t.dtype).eps ** 2  # which keeps the slope at 0
    return incomplete(2 * jnp.log(size / 2**0.5), 0.5, 2 / df)[1] / 2


def _tail(start: Array, a: Array, u: Array) -> tuple[Array, Array, Array]:
    """The path `start + direction · width · sinh(t)`, for `t` up to `end`, away from the mode.

    The log-density is concave, so a tangent shows by where it has fallen below rounding.
    """
    eps, slope = float(jnp.finfo(start.dtype).eps), gamma_poisson.slope(start, a, u)
    direction = jnp.where(slope > 0, 1, -1).astype(start.dtype)
    width = 1 / (jnp.abs(slope) + jnp.sqrt(gamma_poisson.curvature(start, a, u)))
    further = gamma_poisson.slope(start + direction * WIDTHS * width, a, u)
    reach = WIDTHS * width - float(np.log(eps)) / (jnp.abs(further) + eps)
    width = jnp.clip(width, eps**2, 1)
    return direction, width, jnp.arcsinh(reach / width)
