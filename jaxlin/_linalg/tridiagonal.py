"""`G = Q T Qᵀ` with `T` tridiagonal, after which `h·G + precision·I` is solved with no factoring.

Unlike a spectrum, it can be had without waking OpenBLAS's threads: see `triangles`.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.meshes import varying_like
from jaxlin._jax.pytree import pytree, static
from jaxlin._linalg.triangles import LARGEST_IN_PIECES, diagonal_of

REDUCED_ALONE = 48  # columns that LAPACK reduces on the calling thread
SHORTEST = 3  # the least system that a GPU's solver takes


@pytree
class Tridiagonal:
    """`basisᵀ G basis` for the features, whose intercept is eliminated and comes last.

    Attributes:
        below: The entries left of the diagonal, of which the first is 0.
        features: How many of the basis's columns stand for features.
    """

    basis: Array
    diagonal: Array
    below: Array
    features: int = static()

    @classmethod
    def zeros_like(cls, gram: Any, features: int) -> "Tridiagonal":
        basis: Any = np.zeros((len(gram), max(len(gram), SHORTEST)), gram.dtype)
        return cls(basis, basis[0], basis[0], features)

    def solve(self, h: Array, precision: Array, v: Array) -> Array:
        """`(h·G + precision·I)⁻¹ v`, where an intercept has no prior."""
        penalised = jnp.arange(len(self.diagonal)) < self.features
        diagonal = h * self.diagonal + jnp.where(penalised, precision, 0)
        below, rhs = h * self.below, (v @ self.basis)[:, None]
        found = lax.linalg.tridiagonal_solve(below, diagonal, jnp.roll(below, -1), rhs)
        return jnp.tensordot(found[:, 0], self.basis, (0, 1))


def tridiagonal(gram: Array, present: Array) -> Tridiagonal:
    """Reduce the `present` features of a Gram matrix, which any intercept follows.

    The largest columns go first, so that their rounding does not drown the small ones. All get a
    small shift, since some may be collinear.
    """
    eps, p, d = jnp.finfo(gram.dtype).eps, len(gram), len(present)
    squares, means = diagonal_of(gram)[:d], gram[d:, :d] / gram[d:, d:].sum()
    shift = jnp.where(present, 4 * d * eps * squares, 1)
    centred = gram[:d, :d] - (gram[:d, d:] * means if p > d else 0) + jnp.diag(shift)
    order, identity = jnp.argsort(-squares), jnp.eye(p, max(p, SHORTEST), dtype=gram.dtype)
    basis = jnp.vstack([identity[:d, :d], -means]) * present
    diagonal, below, basis = _reduced(centred[order][:, order], basis[:, order])
    rest = identity[:, d:]  # the intercept, and any columns that only add length
    diagonal = jnp.append(diagonal, jnp.full(rest.shape[1], gram[-1, -1] if p > d else 1))
    return Tridiagonal(jnp.hstack([basis, rest]), diagonal, jnp.pad(below, (1, rest.shape[1])), d)


def _reduced(matrix: Array, basis: Array) -> tuple[Array, Array, Array]:
    """The diagonal of `T`, the entries below it, and `basis · Q`, by Householder's reflections."""
    if len(matrix) < SHORTEST or REDUCED_ALONE < len(matrix) <= LARGEST_IN_PIECES:
        return _by_a_loop(matrix, basis)
    return lax.platform_dependent(matrix, basis, cpu=_by_lapack, default=_by_a_loop)


def _by_lapack(matrix: Array, basis: Array) -> tuple[Array, Array, Array]:
    reflectors, diagonal, below, sizes = lax.linalg.tridiagonal(matrix)
    turn = lax.linalg.householder_product(reflectors[1:, :-1], sizes)
    return diagonal, below, jnp.hstack([basis[:, :1], basis[:, 1:] @ turn])


def _by_a_loop(matrix: Array, basis: Array) -> tuple[Array, Array, Array]:
    d = len(matrix)

    def reflect(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        """`I − v vᵀ` clears row k beyond its first entry right of the diagonal."""
        (T, Q), place = state, jnp.arange(d)
        x = jnp.where(place > k, T[k] / T[k, k], 0)  # so that its square does not overflow
        norm = jnp.copysign(jnp.sqrt(x @ x), x[k + 1])
        v = jnp.where(place == k + 1, x + norm, x)
        v = jnp.nan_to_num(v * lax.rsqrt(norm * v[k + 1]))
        turned = T @ v
        w = turned - (v @ turned / 2) * v
        return T - (jnp.outer(v, w) + jnp.outer(w, v)), Q - jnp.outer(Q @ v, v)

    T, Q = lax.fori_loop(0, d - 2, reflect, varying_like(lambda: matrix)((matrix, basis)))
    return diagonal_of(T), diagonal_of(T[1:, :-1]), Q
