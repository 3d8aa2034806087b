"""Semidefinite matrices as a whitening and a null space, for NumPy and JAX alike.

Eigenvectors have no derivative at a repeated eigenvalue, so they only choose a fixed basis. What is
measured in that basis is differentiable for as long as the rank stays.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import lax

from jaxlin._linalg.triangles import left_svd


def fixed(xp: Any, value: Any) -> Any:
    return value if xp is np else lax.stop_gradient(value)


class Split(NamedTuple):
    """What a symmetric `M` is made of.

    Attributes:
        whitening: `W`, with `W M Wᵀ = I` but for rows of zeros. `W M` is a root of `M`.
        null: The orthogonal projector on the null space.
        least: The least eigenvalue of `M` scaled to a unit diagonal, so in no units.
        asymmetry: The largest entry of `|M − Mᵀ|`, scaled likewise.
        gap: The least eigenvalue that counts, over the most that would not; `inf` if all count.
    """

    whitening: Any
    null: Any
    least: Any
    asymmetry: Any
    gap: Any


def split(xp: Any, matrix: Any, eps: Any, *, scaled: bool = True, root: Any = None) -> Split:
    """`eps` is the rounding of the entries. Unless they are `scaled`, their size is about 1.

    A `root`, with `root rootᵀ = matrix` and no fewer columns than rows, resolves finer eigenvalues.
    """
    own, identity = fixed(xp, xp.diag(matrix)), xp.eye(len(matrix), dtype=matrix.dtype)
    largest = xp.max(abs(own))
    units = (
        xp.sqrt(xp.where(own > 0, own, xp.where(largest > 0, largest, 1)))
        if scaled
        else 1 + 0 * own
    )
    matrix = matrix / units / units[:, None]
    asymmetry, matrix = abs(matrix - matrix.T).max(), (matrix + matrix.T) / 2
    rounding = 2 * (eps + len(matrix) ** 0.5 * np.finfo(matrix.dtype).eps)
    if root is None:
        values, vectors = xp.linalg.eigh(fixed(xp, xp.nan_to_num(matrix)))
    else:
        vectors, lengths = left_svd(xp.nan_to_num(root / units[:, None]))
        values, vectors, rounding = lengths[::-1] ** 2, vectors[:, ::-1], rounding**1.75
    rounding = rounding * xp.maximum(values[-1], 1)
    null = values <= xp.maximum(rounding, -4 * values[0])

    basis = xp.where(null, 0, vectors / xp.sqrt(xp.where(null, 1, values)))
    near_identity = basis.T @ matrix @ basis + xp.diag(null)
    change = near_identity - fixed(xp, near_identity)  # its value is I, but for rounding
    whitening = xp.linalg.solve(xp.linalg.cholesky(identity + change), basis.T)
    turned = (vectors - whitening.T @ (whitening @ matrix @ vectors)) / units[:, None]
    turned = turned - fixed(xp, turned) + vectors / units[:, None]
    spanning = xp.linalg.qr(xp.where(null, turned, vectors / units[:, None]))[0] * null
    empty = xp.all(matrix == 0, axis=0)  # such a place is null by itself, and exactly
    projector = _exactly(xp, spanning @ spanning.T, empty[:, None] | empty, identity)
    gap = xp.where(null | ~null.any(), np.inf, values).min() / rounding
    return Split(_exactly(xp, whitening / units, empty, 0), projector, values[0], asymmetry, gap)


def _exactly(xp: Any, rounded: Any, where: Any, exact: Any) -> Any:
    """The `exact` values where they are known, with the derivatives of the `rounded` ones."""
    return xp.where(where, rounded - fixed(xp, rounded) + exact, rounded)


def null_space(xp: Any, projectors: Any) -> Any:
    """The projector on what is orthogonal to every projector of a sum."""
    return split(xp, projectors, np.finfo(projectors.dtype).eps ** 0.5, scaled=False).null


def axes_of(xp: Any, first: Any, second: Any) -> tuple[Any, Any, Any]:
    """Orthonormal columns, and which of them span each of two orthogonal projectors' ranges."""
    # Tied eigenvalues would let the axes mix places that no projector ties, whatever their units.
    apart = np.diag(np.linspace(-0.2, 0.2, len(first))).astype(first.dtype)
    values, vectors = xp.linalg.eigh(fixed(xp, xp.nan_to_num(2 * first + second + apart)))
    in_first, in_second = values > 1.5, abs(values - 1) < 0.5
    rest = vectors - (first + second) @ vectors
    followed = xp.where(in_first, first @ vectors, xp.where(in_second, second @ vectors, rest))
    axes = xp.linalg.qr(followed[:, ::-1])[0][:, ::-1]  # so that the first takes no other's error
    # Rounding would lend a pinned place a tiny variance, which looks like a real one in tiny units.
    rounding = 4 * len(axes) * np.finfo(axes.dtype).eps
    return _exactly(xp, axes, abs(axes) <= rounding, 0), in_first, in_second
