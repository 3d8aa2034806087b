"""Feature maps `φ(x)`. Each takes (n, d), or (n,) for one feature, and gives a matrix.

JAX arrays give JAX arrays, so the maps work under `jit`, `vmap` and `grad`. Host data stays on
the host at its own precision, so that a timestamp can be centred before it becomes float32.
"""

import itertools
from typing import Any, NamedTuple

import jax
import numpy as np

__all__ = ["Standardizer", "constant", "polynomial", "standardizer"]


def constant(X: Any) -> Any:
    """`[1, x]`: put a column of ones first.

    With `intercept=False`, this gives the textbook model whose prior covers the constant too.
    """
    X = _matrix(X)
    xp = _namespace(X)
    return xp.concatenate([xp.ones((len(X), 1), X.dtype), X], axis=1)


def polynomial(X: Any, degree: int, *, interactions: bool = True) -> Any:
    """Every monomial of degree 1 to `degree`, lowest first. The constant is the model's.

    Args:
        X: The inputs.
        degree: The highest total degree.
        interactions: Whether to include products of different columns.

    Examples:
        >>> polynomial([2, 3], 3).tolist()
        [[2.0, 4.0, 8.0], [3.0, 9.0, 27.0]]
    """
    if not isinstance(degree, int | np.integer) or degree < 1:
        raise ValueError(
            f"degree must be a whole number of at least 1, not {degree!r}. It sets a shape, "
            'so sweep over it with static=["degree"].'
        )
    X = _matrix(X)
    xp, columns = _namespace(X), range(X.shape[1])
    powers = range(1, degree + 1)
    if not interactions:
        return xp.concatenate([X**k for k in powers], axis=1)
    terms = [t for k in powers for t in itertools.combinations_with_replacement(columns, k)]
    return xp.stack([X[:, np.array(term)].prod(axis=1) for term in terms], axis=1)


class Standardizer(NamedTuple):
    """Training statistics. Call it on any rows to get `(X − mean) / scale`."""

    mean: Any
    scale: Any

    def __call__(self, X: Any) -> Any:
        X = _matrix(X)
        if X.shape[1] != self.mean.shape[-1]:
            raise ValueError(
                f"X has {X.shape[1]} columns, but the training rows had {self.mean.shape[-1]}."
            )
        return (X - self.mean[..., None, :]) / self.scale[..., None, :]


def standardizer(X: Any, *, weights: Any = None) -> Standardizer:
    """Learn each column's mean and standard deviation from training rows.

    A weight counts repeats of its row, and weight 0 hides a row, whatever it holds. A constant
    column gets scale 1, and so becomes zeros.

    Examples:
        >>> standardize = standardizer([1.0, 3.0])
        >>> standardize([2.0, 5.0]).tolist()
        [[0.0], [3.0]]
    """
    X = _matrix(X)
    xp = _namespace(X, weights)
    X = xp.asarray(X)
    w = xp.ones(len(X), X.dtype) if weights is None else xp.asarray(weights, X.dtype)
    if w.shape != (len(X),):
        raise ValueError(f"weights must have shape ({len(X)},), one a row, not {w.shape}.")
    if xp is np and not (np.all(w >= 0) and w.sum() > 0 and np.isfinite(X[w > 0]).all()):
        raise ValueError("X must be finite, and weights at least 0 and not all 0.")
    live, share = (w != 0)[:, None], (w / w.sum())[:, None]
    anchor = X[xp.argmax(w)]  # a real row, so that a constant column cancels exactly
    shifted = xp.where(live, X, anchor) - anchor
    shift = (share * shifted).sum(axis=0)
    variance = (share * (shifted - shift) ** 2).sum(axis=0)
    return Standardizer(anchor + shift, xp.sqrt(xp.where(variance == 0, 1, variance)))


def _namespace(*arrays: Any) -> Any:
    return jax.numpy if any(isinstance(a, jax.Array) for a in arrays) else np


def _matrix(X: Any) -> Any:
    X = _namespace(X).asarray(X)
    if X.ndim not in (1, 2):
        raise ValueError(f"X must have shape (n, d) or (n,), not {X.shape}.")
    X = X if X.dtype.kind == "f" else X.astype(float)
    return X[:, None] if X.ndim == 1 else X
