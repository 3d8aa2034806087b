"""Roots of a `Curvature`'s covariance, with a derivative even where it is singular."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.control import cond, escalate
from jaxlin._jax.derivatives import differentiated_as
from jaxlin._problem.curvature import Curvature


def is_singular(triangle: Array, rounding: float) -> Array:
    """Whether some column is within that share of its length from those before it."""
    return jnp.any(jnp.diag(triangle) ** 2 <= rounding**2 * jnp.sum(triangle**2, axis=0))


def _by_qr(curvature: Curvature, factor: Callable) -> Array:
    root = curvature.root()
    fixed = ~jnp.any(root != 0, axis=0)
    triangle = factor(jnp.vstack([root, jnp.diag(fixed)]))
    # Where a prior ties places together, a row with a pivot of 0 still holds variance.
    return jnp.where(fixed, 0, jnp.where(jnp.diag(triangle)[:, None] < 0, -triangle, triangle))


def _smooth_factor(root: Array) -> Array:
    """A singular `R` has no derivative. With `Q` held still, draws have one of the right mean."""
    q, r = jnp.linalg.qr(lax.stop_gradient(root))
    singular = is_singular(r, jnp.finfo(r.dtype).eps ** 0.75)
    regular = jnp.linalg.qr(jnp.where(singular, q, root), mode="r")
    return jnp.where(singular, r + q.T @ (root - lax.stop_gradient(root)), regular)


def _triangular(c: Curvature, then: Callable[[Array], Array]) -> Array:
    """An upper triangle with `RᵀR = H⁻¹`. Unless singular, it depends on no choice of basis."""

    def by_qr() -> Array:
        return then(_by_qr(c, partial(jnp.linalg.qr, mode="r")))

    if c.basis.shape[0] != c.basis.shape[1]:
        return by_qr()
    root, (i, j) = (c.basis * jnp.sqrt(c.variance)).T, jnp.indices(c.basis.shape)
    shaped = jnp.where(i == j, root > 0, (i < j) | (root == 0)) & (c.prior_variance == 0)
    return cond(shaped.all(), lambda: root, by_qr)


def _unique(triangle: Array) -> Array:
    """Rounding decides a singular triangle's rows, so turn it into the symmetric root."""
    still = lax.stop_gradient(triangle)
    still += jnp.diag(~jnp.any(still != 0, axis=0))
    still /= jnp.abs(still).max(axis=0)  # so that no column's squares underflow
    singular = is_singular(still, jnp.finfo(still.dtype).eps ** 0.75)
    return escalate(singular, jnp.eye(len(still), dtype=still.dtype), _polar, still).T @ triangle


def _polar(triangle: Array) -> Array:
    left, _, right = jnp.linalg.svd(triangle / jnp.linalg.norm(triangle, axis=0))
    return left @ right


def _root(then: Callable[[Array], Array]) -> Callable[[Curvature], Array]:
    """A root of the covariance. `then` finishes one that took a QR factorisation."""
    return differentiated_as(
        partial(_triangular, then=then), lambda c: then(_by_qr(c, _smooth_factor))
    )


triangular, unique_root = _root(lambda triangle: triangle), _root(_unique)
