"""Factors of an inverse Hessian, and how far they can be trusted."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._linalg.triangles import diagonal_of, lower_factor, whitening


class Factor(NamedTuple):
    """`H⁻¹ = basis · diag(variance) · basisᵀ`. Lanes often share the basis.

    `log_det` is `log det H − Σ log precision`, summed where the precision is above 0, so it stays
    finite for a pinned coefficient. Everything is NaN if `H` is not positive definite.
    """

    basis: Array
    variance: Array
    log_det: Array

    def solve(self, v: Array) -> Array:
        """With the vector on the left of each product, `vmap` puts its lanes first."""
        return jnp.tensordot(self.variance * (v @ self.basis), self.basis, (0, 1))

    def inflation(self, norms: Array) -> Array:
        """`diag(H⁻¹)` for columns scaled by `norms`: each one's variance inflation factor.

        Rounding of size ε in the scaled `H` gives a relative error of about ε times their sum.
        """
        return (self.basis * norms[:, None]) ** 2 @ self.variance

    def amplification(self, norms: Array) -> Array:
        """The Frobenius norm of that scaled `H⁻¹`: the same estimate, if roundings are unrelated.

        It grows as √p on well-conditioned columns, where the sum of inflations grows as p.
        """
        scaled = self.basis * norms[:, None]
        lengths = jnp.linalg.norm(scaled, axis=0)
        directions, sizes = scaled / jnp.where(lengths > 0, lengths, 1), self.variance * lengths**2
        return jnp.sqrt(sizes @ (directions.T @ directions) ** 2 @ sizes)


def cholesky(matrix: Array, precision: Array) -> Factor:
    """Factor `matrix + diag(precision)`. Its accuracy does not depend on the columns' units."""
    free, identity = precision < jnp.inf, jnp.eye(len(matrix), dtype=matrix.dtype)
    both_free = free[:, None] & free
    lower = lower_factor(jnp.where(both_free, matrix + jnp.diag(precision), identity))
    basis = whitening(lower)
    prior = jnp.log(jnp.where(free & (precision > 0), precision, 1)).sum()
    return Factor(basis, free.astype(matrix.dtype), 2 * jnp.log(diagonal_of(lower)).sum() - prior)


class Whitening(NamedTuple):
    """`transform = |M|^(−1/2)` for a symmetric `M`, with what its eigenvalues showed."""

    transform: Array
    log_det: Array
    condition: Array  # inf unless M is positive definite
    downhill: Array  # a whitened direction of negative curvature, or zeros


def whiten(matrix: Array, live: Array) -> Whitening:
    """Whiten the `live` block of a symmetric matrix, as far as its rounding allows.

    Eigenvalues too small to know are raised, so the transform always exists. Measuring the
    matrix again in the new basis then resolves a further factor of 1/ε.
    """
    eps, both = jnp.finfo(matrix.dtype).eps, live[:, None] & live
    size = jnp.max(jnp.abs(jnp.where(both, matrix, 0)))
    usable = (size > 0) & (size < jnp.inf)
    size = jnp.where(usable, size, 1e-2)  # with no curvature at all, lengthen the next step
    scaled = jnp.where(both & usable, matrix / size, jnp.eye(len(live), dtype=matrix.dtype))
    values, vectors = jnp.linalg.eigh(scaled)
    floor = 4 * eps * jnp.abs(values).max()
    kept = jnp.maximum(jnp.abs(values), floor)
    return Whitening(
        jnp.where(both, (vectors * lax.rsqrt(kept * size)) @ vectors.T, 0),
        jnp.log(kept).sum() + live.sum().astype(size.dtype) * jnp.log(size),
        jnp.where((usable | ~live.any()) & (values[0] > floor), values[-1] / values[0], jnp.inf),
        jnp.where(values[0] < -floor, vectors[:, 0], 0),
    )
