"""Cholesky factors, their inverses and SVDs, in pieces that LAPACK does on the calling thread.

OpenBLAS hands a larger piece to its own threads, which then spin for a tenth of a second and take
a third of the machine from the passes over the data that follow. Pieces cost about a millisecond.
"""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from jaxlin._jax.devices import on_cpu

FACTORED_ALONE, SOLVED_ALONE = 127, 1023  # columns of a matrix; entries of a right-hand side
ROTATED_ALONE = range(41, 91)  # columns for which an SVD by QR steps is, and the usual one is not
LARGEST_IN_PIECES = 340  # columns, beyond which threads earn their keep


def _in_pieces(matrix: Array) -> bool:
    return on_cpu() and len(matrix) <= LARGEST_IN_PIECES


def diagonal_of(matrix: Array) -> Array:
    """`jnp.diag` of a square matrix, as a slice. A gather is far slower to trace and compile."""
    return lax.slice(matrix.ravel(), (0,), (matrix.size,), (len(matrix) + 1,))


def lower_factor(matrix: Array) -> Array:
    """`L` with `L Lᵀ = matrix`, from its lower half. NaN unless that is positive definite."""
    if len(matrix) <= FACTORED_ALONE or not _in_pieces(matrix):
        return lax.linalg.cholesky(matrix, symmetrize_input=False)
    k = min(len(matrix) // 2, FACTORED_ALONE)
    first = lower_factor(matrix[:k, :k])
    below = _divided(matrix[k:, :k], first)
    last = lower_factor(matrix[k:, k:] - below @ below.T)
    return jnp.block([[first + 0 * last[-1, -1], jnp.zeros_like(below.T)], [below, last]])


def whitening(lower: Array) -> Array:
    """`L⁻ᵀ`."""
    return _divided(jnp.eye(len(lower), dtype=lower.dtype), lower)


def _divided(rows: Array, lower: Array) -> Array:
    """`rows · L⁻ᵀ`."""
    solve = functools.partial(lax.linalg.triangular_solve, lower, lower=True, transpose_a=True)
    if rows.size <= SOLVED_ALONE or not _in_pieces(lower):
        return solve(rows)
    size = SOLVED_ALONE // len(lower)
    groups = jnp.pad(rows, ((0, -len(rows) % size), (0, 0))).reshape(-1, size, len(lower))
    return lax.map(solve, groups).reshape(-1, len(lower))[: len(rows)]


def left_svd(matrix: Any) -> tuple[Any, Any]:
    """The thin `U` and the singular values, in NumPy or JAX. They have no derivative.

    A CPU takes the lanes in turn. Given a batch, jaxlib 0.9 waits for a thread that one core lacks.
    """
    if isinstance(matrix, np.ndarray):
        return np.linalg.svd(matrix, full_matrices=False)[:2]
    svd = sequential_vmap(_left_svd) if on_cpu() else _left_svd
    return svd(lax.stop_gradient(matrix))


def _left_svd(matrix: Array) -> tuple[Array, Array]:
    by_steps = _in_pieces(matrix) and len(matrix) in ROTATED_ALONE
    algorithm = lax.linalg.SvdAlgorithm.QR if by_steps else None
    vectors, values, _ = lax.linalg.svd(matrix, full_matrices=False, algorithm=algorithm)
    return vectors, values
