"""Feature maps `φ(x)`. Each takes (n, d), or (n,) for one feature, and gives a matrix.

JAX arrays give JAX arrays, so the maps work under `jit`, `vmap` and `grad`. Host data stays on
the host at its own precision, so that a timestamp can be centred before it becomes float32. A
missing or masked value gives NaN. Times count in their own unit, and only a standardizer converts
between units, so put one first.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin._input.arrays import as_dtype, check_key, converted, numbers
from jaxlin._input.limits import check_count, check_size
from jaxlin._input.tables import per_feature
from jaxlin._jax.meshes import on_any_mesh
from jaxlin._jax.pytree import traced, whole_number
from jaxlin._jax.stages import namespace
from jaxlin._labels import Names, by_name, by_position, check_alignment, column_names
from jaxlin._linalg.tolerances import tolerances
from jaxlin._warnings import warn

__all__ = ["Standardizer", "constant", "polynomial", "random_fourier", "standardizer"]

HIGHEST_DEGREE = 10_000


def constant(X: Any) -> Any:
    """`[1, x]`: put a column of ones first.

    With `intercept=False`, this gives the textbook model whose prior covers the constant too.
    """
    X = _matrix(X)
    xp = namespace(X)
    return xp.concatenate([xp.ones((X.shape[0], 1), X.dtype), X], axis=1)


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
    _check_length("degree", degree)
    X, degree, remedy = _matrix(X), int(degree), "Lower the degree, or use random_fourier."
    xp, (n, d) = namespace(X), X.shape
    check_count(degree, HIGHEST_DEGREE, "degrees", purpose="polynomial", remedy=remedy)
    width = math.comb(d + degree, degree) - 1 if interactions else d * degree
    check_size((max(n, 1), width), X.dtype, purpose="polynomial", remedy=remedy)
    if not interactions:
        return xp.concatenate([X**k for k in range(1, degree + 1)], axis=1)
    blocks, last = [X], np.arange(d)
    for _ in range(degree - 1):  # multiply each monomial by every column from its last one on
        parent, last = np.nonzero(last[:, None] <= np.arange(d))
        blocks.append(blocks[-1][:, parent] * X[:, last])
    return xp.concatenate(blocks, axis=1)


def random_fourier(key: jax.Array, X: Any, width: int, *, lengthscale: Any = 1.0) -> Any:
    """Random features of the Gaussian kernel: `φ(a)·φ(b) ≈ exp(−‖(a − b) / lengthscale‖² / 2)`.

    `φ(x) = √(2 / width) · cos(Wᵀx / lengthscale + phase)`, for standard normal `W` and a uniform
    phase. The kernel's error falls as `1 / √width`.

    Args:
        key: One key gives one map, for training and new rows alike, in either precision.
        X: The inputs, whose columns go by position.
        width: The number of features.
        lengthscale: The distance over which a function varies: one number, or one a column.

    Examples:
        >>> a, b = random_fourier(jax.random.key(0), [0.0, 1.0], 100_000)
        >>> round(float(a @ b), 1)  # exp(−1/2)
        0.6
    """
    check_key(key)
    _check_length("width", width)
    lengthscale, X = per_feature("lengthscale", lengthscale, column_names(X)), _matrix(X)
    xp, (n, d) = _namespace_beside(X, lengthscale), X.shape
    if lengthscale.shape not in ((), (d,)):
        raise ValueError(
            f"lengthscale must be one number or {d}, not of shape {lengthscale.shape}."
        )
    if not traced(lengthscale) and not np.all(np.asarray(lengthscale) > 0):
        raise ValueError(f"lengthscale must be above 0, not {lengthscale}.")
    check_size((max(n, d), width), X.dtype, purpose="random_fourier", remedy="Lower the width.")
    # Draws differ between dtypes, so these are always float32.
    for_frequency, for_phase = jax.random.split(key)
    frequency = jax.random.normal(for_frequency, (d, width), np.float32)
    phase = jax.random.uniform(for_phase, (1, width), np.float32, maxval=2 * np.pi)
    xp = jax.numpy if traced(frequency) else xp
    X = _moved(xp, X)
    dtype = np.promote_types(X.dtype, np.float32)
    X, W, phase, lengthscale = (xp.asarray(a, dtype) for a in (X, frequency, phase, lengthscale))
    precision = {} if xp is np else {"precision": "highest"}
    angle = xp.matmul(X / lengthscale.reshape(1, -1), W, **precision) + phase
    return math.sqrt(2 / width) * xp.cos(angle)


class _Moments(NamedTuple):
    mean: Any
    scale: Any


@jax.tree_util.register_pytree_with_keys_class
class Standardizer(_Moments):
    """Training statistics, `(mean, scale)`. Call it on any rows to get `(X − mean) / scale`.

    If it was learnt from a frame, it takes a frame's columns by name, in the training order.
    """

    _names: Names | None = None
    _tick: np.timedelta64 | None = None  # the unit that times came in

    def __call__(self, X: Any) -> Any:
        tick = _tick(X)
        X = _matrix(X if by_position(column_names(X), self._names) else by_name(X, self._names))
        if tick and self._tick:
            X = X * (tick / self._tick)
        if X.shape[1] != self.mean.shape[-1]:
            raise ValueError(
                f"X has {X.shape[1]} columns, but the training rows had {self.mean.shape[-1]}."
            )
        return (X - self.mean[..., None, :]) / self.scale[..., None, :]

    def _replace(self, **changes: Any) -> "Standardizer":  # type: ignore[misc]
        return self.tree_unflatten((self._names, self._tick), super()._replace(**changes))

    def tree_flatten_with_keys(self) -> tuple[Any, tuple]:
        keys = map(jax.tree_util.GetAttrKey, self._fields)
        return tuple(zip(keys, self, strict=True)), (self._names, self._tick)

    @classmethod
    def tree_unflatten(cls, labels: tuple, moments: Any) -> "Standardizer":
        standardize = cls(*moments)
        standardize._names, standardize._tick = labels
        return standardize


def standardizer(X: Any, *, weights: Any = None) -> Standardizer:
    """Learn each column's mean and standard deviation from training rows.

    A weight counts repeats of its row, and weight 0 hides a row, whatever it holds. A constant
    column gets scale 1, and so becomes zeros. One that varies only by rounding gets 1 too.

    Examples:
        >>> standardize = standardizer([1.0, 3.0])
        >>> standardize([2.0, 5.0]).tolist()
        [[0.0], [3.0]]
    """
    check_alignment(X=X, weights=weights)
    given, labels, X = X, (column_names(X), _tick(X)), _matrix(X)
    xp = _namespace_beside(X, weights)
    X, w = _moved(xp, X), np.ones(len(X)) if weights is None else numbers("weights", weights)
    if w.shape != (len(X),):
        raise ValueError(f"weights must have shape ({len(X)},), one a row, not {w.shape}.")
    if not traced(w):
        _check_rows(X if xp is np else None, np.asarray(w, float))
        if isinstance(given, jax.Array) and given.dtype.kind in "iu" and not traced(given):
            _check_integers(np.asarray(given), X.dtype, np.asarray(w) > 0)
    w = xp.asarray(w, float if xp is np else xp.promote_types(X.dtype, np.float32))
    return Standardizer.tree_unflatten(labels, on_any_mesh(_moments, X, w))


def _check_integers(X: np.ndarray, dtype: np.dtype, live: np.ndarray) -> None:
    if (rounding := converted(X, dtype, live)[1]) and rounding.ruinous.any():
        warn(f"X's integers do not survive conversion to {dtype}. Pass np.asarray(X).")


def _check_rows(X: np.ndarray | None, w: np.ndarray) -> None:
    finite = X is None or np.isfinite(X[w > 0]).all()
    if not (finite and np.all(w >= 0) and 0 < w.sum() < np.inf):
        raise ValueError(
            "X must be finite, and weights finite, at least 0 and not all 0. Weight 0 hides a row "
            "that has a missing or masked value."
        )


def _moments(X: Any, w: Any) -> tuple[Any, Any]:
    """They are summed in the dtype of `w`: a narrow running sum would stop growing."""
    xp = namespace(X, w)
    live, share = (w != 0)[:, None], (w / w.sum())[:, None]
    anchor = X[xp.argmax(w)]  # a real row, so that a constant column cancels exactly
    gaps = X.astype(w.dtype) - anchor[None]
    reach = abs(xp.where(live, gaps, 0)).max(axis=0)
    unit = xp.where(reach > 0, reach, 1)  # in which no square overflows or underflows
    tame = abs(gaps) / tolerances(w).tame < unit[None]  # its weight 0 has a derivative
    shifted = xp.where(live | tame, gaps, 0) / unit[None]
    shift = (share * shifted).sum(axis=0)
    variance = (share * (shifted - shift[None]) ** 2).sum(axis=0)
    rounding = np.finfo(np.promote_types(X.dtype, np.float32)).eps * abs(anchor)
    constant = unit * xp.sqrt(variance) <= rounding
    scale = xp.where(constant, 1, unit * xp.sqrt(xp.where(constant, 1, variance)))
    return (anchor + unit * shift).astype(X.dtype), scale.astype(X.dtype)


def _tick(X: Any) -> np.timedelta64 | None:
    """The unit of an array of times."""
    if not (isinstance(dtype := getattr(X, "dtype", None), np.dtype) and dtype.kind in "mM"):
        return None
    unit, count = np.datetime_data(dtype)
    return np.timedelta64(count, unit)  # type: ignore[call-overload]


def _check_length(name: str, length: Any) -> None:
    advice = f'It sets a shape, so sweep over it with static=["{name}"].'
    whole_number(name, length, advice * traced(length))


def _namespace_beside(X: Any, other: Any) -> Any:
    """Only a traced argument takes host data off the host."""
    return jax.numpy if traced(other) else namespace(X)


def _moved(xp: Any, X: Any) -> Any:
    """Leaving the host may round to float32, which is refused where it would ruin a column."""
    dtype = X.dtype if xp is np else jax.dtypes.canonicalize_dtype(X.dtype)
    return xp.asarray(as_dtype("X", X, dtype, None))


def _matrix(X: Any) -> Any:
    if _tick(X):
        X = np.ma.masked_where(np.isnat(X), np.asarray(X).astype(float))  # times, in their unit
    X = numbers("X", X)
    if X.ndim not in (1, 2):
        raise ValueError(f"X must have shape (n, d) or (n,), not {X.shape}.")
    X = X if X.dtype.kind == "f" else X.astype(float)
    return X[:, None] if X.ndim == 1 else X
