"""A Gram matrix `G`, ready to factor `h·G + diag(precision)` for any curvature `h`."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.devices import on_cpu
from jaxlin._linalg.factor import Factor, cholesky
from jaxlin._linalg.triangles import diagonal_of, left_svd


class Spectrum(NamedTuple):
    """A basis in which both `G` and one precision shared by all features are diagonal.

    Attributes:
        live: The basis's columns that stand for real features or the intercept.
        penalised: Those that stand for features.
        error: The relative size of the perturbation of `G` that the basis is exact for.
    """

    basis: Array
    eigenvalues: Array
    live: Array
    penalised: Array
    error: Array

    def factor(self, h: Array, precision: Array) -> Factor:
        """Factor `h·G + precision·I` in O(p)."""
        precision, data = jnp.where(self.penalised, precision, 0), h * self.eigenvalues
        logs = jnp.log(jnp.where(precision > 0, 1 + data / precision, data))
        variance = jnp.where(self.live, 1 / (data + precision), 0)
        return Factor(self.basis, variance, jnp.where(self.live, logs, 0).sum())


def spectrum(gram: Array, present: Array) -> Spectrum:
    """Diagonalise the `present` features of a Gram matrix, which any intercept follows.

    The intercept has no prior, so it is eliminated first. The rest is the SVD of a Cholesky
    factor, which loses half as many digits to the columns' units as `eigh` would. Collinear
    columns are fine under a prior, so they get a small shift.
    """
    eps, d = jnp.finfo(gram.dtype).eps, len(present)
    intercept = len(gram) > d
    means = gram[d, :d] / gram[d, d] if intercept else jnp.zeros(d, gram.dtype)
    # Absent features get the largest eigenvalue, so that they come first and mix with no other.
    largest = 2 * jnp.trace(gram[:d, :d]) + jnp.finfo(gram.dtype).tiny ** 0.5
    centred = gram[:d, :d] - jnp.outer(means, gram[-1, :d]) + jnp.diag(largest * ~present)
    diagonal, shift = jnp.where(present, diagonal_of(gram)[:d], largest), 8 * present.sum() * eps
    plain = lax.linalg.cholesky(centred, symmetrize_input=False)
    singular = jnp.isnan(plain[-1, -1])

    def shifted() -> Array:
        padding = jnp.diag(jnp.where(diagonal > 0, shift * diagonal, 1))
        lower = lax.linalg.cholesky(centred + padding, symmetrize_input=False)
        return lower * (diagonal > 0)[:, None]

    lower = lax.cond(singular, shifted, lambda: plain)
    sound = jnp.isfinite(lower.sum())  # LAPACK's SVD need not end on other input
    vectors, values = left_svd(jnp.where(sound, lower, 0))
    values, place = jnp.where(sound, values**2, jnp.nan), jnp.arange(len(gram))
    live = place >= d - present.sum()
    vectors = jnp.where(present[:, None] & live[:d], vectors, 0)
    if intercept:
        vectors = jnp.column_stack([jnp.vstack([vectors, -means @ vectors]), place == d])
        values = jnp.append(values, gram[d, d])
    return Spectrum(vectors, values, live, live & (place < d), jnp.where(singular, shift, eps))


class Gram(NamedTuple):
    """`G`, and its spectrum if many lanes may differ only in `h` and one shared precision."""

    matrix: Array
    spectrum: Spectrum | None

    def factor(self, h: Array, precision: Array, shared: Array) -> Factor:
        """Factor `h·G + diag(precision)`. A spectrum needs only the features' `shared` value."""
        if self.spectrum is None:
            return cholesky(h * self.matrix, precision)
        return self.spectrum.factor(h, shared)

    def error(self, factor: Factor, h: Array, amplification: Array) -> Array:
        """How wrong `factor` may be: from rounding `G`, and from an SVD across unequal units."""
        eps = jnp.finfo(self.matrix.dtype).eps
        if not on_cpu():  # its sums run over longer blocks
            amplification *= 4
        if self.spectrum is None:
            return 4 * eps * amplification
        _, values, _, penalised, error = self.spectrum
        ratio = h * jnp.max(values * penalised) * jnp.max(factor.variance * penalised)
        return 4 * error * amplification + 4 * eps * jnp.sqrt(ratio)
