"""Turning lists, arrays and frames into floating-point arrays without changing what they mean."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._input.designs import check_not_design
from jaxlin._jax.pytree import traced
from jaxlin._labels import column_names, offers, unmasked

# Rounding may move a value by this share of its column's range.
ROUNDING_ALLOWED = 2e-4
# These convert to floats, though they are not real numbers.
NOT_REAL = (str, np.datetime64, np.timedelta64, np.complexfloating)
SEVERAL = "{} holds several numbers a row. Give each a column of its own, as np.stack does."


def column_label(j: int, names: tuple[str, ...] | None) -> str:
    return f"column {j}" if names is None else f"column {j} ({names[j]!r})"


def numbers(name: str, value: Any) -> Any:
    """An array of booleans, integers or floats, with NaN for what is missing or masked.

    Host data stays on the host.
    """
    array = value if type(value) is np.ndarray else _array(name, value)
    if array.dtype == object and array.ndim in (1, 2):
        return _from_objects(name, array, column_names(value))
    if not (array.dtype.kind in "biuf" or _is_float(array)):
        raise TypeError(_not_numbers(name, type(value).__name__ if not array.ndim else array.dtype))
    return array


def _array(name: str, value: Any) -> Any:
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, list | tuple) and traced(value):
        return jnp.asarray(value)
    check_not_design(name, value)
    if offers(value, "toarray"):
        raise TypeError(f"{name} is sparse, but jaxlin needs dense data. Pass {name}.toarray().")
    if offers(value, "collect"):
        raise TypeError(f"{name} is a lazy frame. Pass {name}.collect().")
    if not isinstance(value, np.ndarray) and (names := column_names(value)):
        return _from_frame(name, value, names)
    try:
        return np.asarray(unmasked(value))
    except ValueError as error:
        raise ValueError(f"{name} must be rectangular, but its rows differ in length.") from error


def _from_frame(name: str, frame: Any, names: tuple[str, ...]) -> np.ndarray:
    """Asked for one array, frames may turn dates and missing categories into numbers."""
    if not offers(frame, "iloc"):
        columns = [frame[label] for label in names]
    elif all(isinstance(t, np.dtype) and t.kind in "iuf" for t in set(frame.dtypes)):
        return np.asarray(frame)
    else:
        columns = [column for _, column in frame.items()]
    places = (f"{name}, {column_label(j, names)}," for j in range(len(names)))
    table = np.stack(list(map(_column, places, columns))).T
    mixed = offers(frame, "iloc") and set(map(str, frame.dtypes)) != {"bool"}
    return table.astype(float, copy=False) if mixed else table


def _column(place: str, column: Any) -> np.ndarray:
    values = numbers(place, column)
    if values.ndim > 1:
        raise TypeError(SEVERAL.format(place))
    return values


def _from_objects(name: str, array: np.ndarray, names: tuple[str, ...] | None) -> np.ndarray:
    """Mixed or nullable columns arrive as Python objects."""
    table = array if array.ndim == 2 else array[:, None]
    result = np.empty(table.shape)
    for j, column in enumerate(table.T):
        kinds = set(map(type, column))
        absent = {k for k in kinds if k.__name__ in ("NoneType", "NAType", "MaskedConstant")}
        place = f"{name}, {column_label(j, names)}," if array.ndim == 2 else name
        for kind in kinds - absent:
            if issubclass(kind, list | np.ndarray | jax.Array) and any(map(np.ndim, column)):
                raise TypeError(SEVERAL.format(place))
            if issubclass(kind, NOT_REAL) or not hasattr(kind, "__float__"):
                raise TypeError(_not_numbers(place, kind.__name__))
        result[:, j] = [np.nan if type(v) in absent else v for v in column] if absent else column
    return result.reshape(array.shape)


def _not_numbers(place: str, found: Any) -> str:
    return (
        f"{place} must hold real numbers or booleans, not {found}. Convert it first; "
        "jaxlin.frames.design encodes text categories and labels."
    )


def check_key(key: Any) -> None:
    if not isinstance(key, jax.Array | np.ndarray):
        raise TypeError(f"key must be a JAX random key, such as jax.random.key(0), not {key!r}.")


def working_dtype(X: Any, *others: Any) -> np.dtype:
    """The widest float among the inputs, at least float32, within JAX's 64-bit setting."""
    floats = [a.dtype for a in (X, *others) if a is not None and a.ndim and _is_float(a)]
    wide = not _is_float(X) or any(dtype.itemsize > 4 for dtype in floats)
    return jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32)


def _is_float(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


class Rounding(NamedTuple):
    """For each column: the most that a conversion moves a value, and the range of the values.

    Sixty consecutive Unix seconds are one float32, and nothing downstream could tell.
    """

    error: Any
    low: Any
    high: Any

    def joined(self, other: "Rounding") -> "Rounding":
        extremes = (np.maximum, np.minimum, np.maximum)
        return Rounding(*(pick(a, b) for pick, a, b in zip(extremes, self, other, strict=True)))

    @property
    def ruinous(self) -> Any:
        xp: Any = jnp if traced(self) else np
        with np.errstate(all="ignore"):
            high, low = self.high.astype(float), self.low.astype(float)
            span = xp.where(high == low, 1, high - low)  # integers may differ where floats do not
            span = xp.where(self.high == self.low, abs(high), span)
            return (self.error > 0) & (self.error > ROUNDING_ALLOWED * span)

    def check(self, name: str, dtype: np.dtype, names: tuple[str, ...] | None = None) -> None:
        for j in np.flatnonzero(self.ruinous).tolist():
            error, low, high = (np.ravel(part)[j] for part in self)
            place = f"{name}, {column_label(j, names)}," if np.ndim(self.error) else name
            raise ValueError(
                f"{place} does not survive conversion to {dtype}: its values, from {low:.15g} to "
                f"{high:.15g}, would move by up to {error:.3g}. Centre and rescale it in NumPy "
                "first, as jaxlin.features.standardizer does, or use float64 data with "
                'jax.config.update("jax_enable_x64", True).'
            )


def converted(array: Any, dtype: np.dtype, live: Any = None) -> tuple[Any, Rounding | None]:
    """`array` as `dtype`, and what that did to its `live` rows, if it could do anything."""
    if array.dtype == dtype:
        return array, None
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        xp: Any = jnp if traced((result, live)) else np
        if array.dtype.itemsize < dtype.itemsize or not array.ndim or not array.size:
            return result, None
        array, rounded = xp.asarray(array), xp.asarray(result)
        back = rounded.astype(array.dtype)
        error = (xp.maximum(array, back) - xp.minimum(array, back)).astype(float)
        keep = xp.isfinite(array)
        keep &= True if live is None else xp.reshape(live, (-1,) + (1,) * (array.ndim - 1))
        limits: Any = (jnp.finfo if _is_float(array) else jnp.iinfo)(array.dtype)
        return result, Rounding(
            xp.max(error, 0, where=keep, initial=0),
            xp.min(array, 0, where=keep, initial=limits.max),
            xp.max(array, 0, where=keep, initial=limits.min),
        )


def as_dtype(
    name: str, array: Any, dtype: np.dtype, live: Any, names: tuple[str, ...] | None = None
) -> Any:
    """`array` as `dtype`. A column that this ruins raises, or under a transformation is NaN."""
    result, rounding = converted(array, dtype, live)
    if rounding is None:
        return result
    if traced(rounding):
        return result if _is_float(array) else jnp.where(rounding.ruinous, jnp.nan, result)
    rounding.check(name, dtype, names)
    return result
