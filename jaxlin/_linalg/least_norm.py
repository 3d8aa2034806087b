"""Among many minimisers of a quadratic plus `Σ rate · |θ|`, the one of least norm."""

import jax.numpy as jnp
from jax import Array

from jaxlin._linalg import active_set
from jaxlin._linalg.l1 import Quadratic, rounding


def least_norm(hessian: Array, theta: Array, tied: Array, sign: Array) -> Array:
    """The minimisers are `θ + P u` with `sign · (θ + P u) ≥ 0`, where the sign is not 0.

    `P` projects on the null space of the `tied` columns. The answer is no longer than θ, so the
    constraint may be the box `|θ − sign · r| ≤ r`, with `r = ‖θ‖`. The dual of a projection on a
    box is a problem of the first kind again, with Hessian `P`, and rate `r`.
    """
    null = _null_space(hessian, tied)
    projector, radius = null @ null.T, jnp.linalg.norm(jnp.where(null.any(axis=1), theta, 0))
    bounded = null.any(axis=1) & (sign != 0)
    unbounded = theta - projector @ theta
    dual = Quadratic(projector, unbounded - sign * radius, 0 * theta, rounding(theta) * radius)
    rate = jnp.where(bounded, radius, jnp.inf)
    multiplier = active_set.minimise(dual, rate, active_set.empty(0 * theta))[0].theta
    least = unbounded + projector @ multiplier
    return jnp.where(bounded & (sign * least <= len(theta) * dual.noise), 0, least)


def _null_space(hessian: Array, tied: Array) -> Array:
    """Orthonormal columns, then columns of zeros. A row is zero unless it is in a dependence."""
    diagonal, identity = jnp.diag(hessian), jnp.eye(len(tied), dtype=hessian.dtype)
    norms = jnp.sqrt(jnp.where(diagonal > 0, diagonal, 1))
    scaled = jnp.where(tied[:, None] & tied, hessian / norms / norms[:, None], identity)
    values, vectors = jnp.linalg.eigh(jnp.where(jnp.isfinite(scaled).all(), scaled, identity))
    null = values <= rounding(hessian) * values[-1]
    involved = vectors**2 @ null.astype(vectors.dtype) > rounding(hessian)
    spanning = jnp.where(involved[:, None] & null, vectors / norms[:, None], 0)
    return jnp.where(involved[:, None] & null, jnp.linalg.qr(spanning)[0], 0)
