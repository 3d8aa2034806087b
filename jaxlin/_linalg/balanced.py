"""Small systems over K scores, each of which may have its own units."""

import jax.numpy as jnp
from jax import Array, lax


def tempered_step(covariance: Array, h: Array, g: Array) -> tuple[Array, Array]:
    """`(I + covariance h)⁻¹ covariance g` for each row, and that matrix in the scores' own units.

    There it has the same eigenvalues, and no large score's rounding is taken for a pivot.
    """
    variances = lax.stop_gradient(jnp.diagonal(covariance, axis1=1, axis2=2))
    unit = jnp.sqrt(jnp.where(variances > 0, variances, 1))[..., None]
    correlation = covariance / unit / unit.mT
    matrix = jnp.eye(h.shape[1], dtype=h.dtype) + correlation @ (h * unit * unit.mT)
    return (unit * jnp.linalg.solve(matrix, correlation @ (unit * g[..., None])))[..., 0], matrix
