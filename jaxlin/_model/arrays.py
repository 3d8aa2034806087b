"""Turning lists, arrays and frames into floating-point arrays without changing what they mean."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._model.pytree import traced

# Rounding may move a value by this share of its column's standard deviation.
ROUNDING_ALLOWED = 1e-3


def column_names(X: Any) -> tuple[str, ...] | None:
    """The names of a frame's columns."""
    columns = getattr(X, "columns", None)
    return None if columns is None else tuple(str(name) for name in columns)


def column_label(j: int, names: tuple[str, ...] | None) -> str:
    return f"column {j}" if names is None else f"column {j} ({names[j]!r})"


def numbers(name: str, value: Any) -> Any:
    """An array of booleans, integers or floats. Host data stays on the host."""
    if isinstance(value, list | tuple) and traced(value):
        value = jnp.asarray(value)
    if hasattr(value, "toarray"):
        raise TypeError(f"{name} is sparse, but jaxlin needs dense data. Pass {name}.toarray().")
    if isinstance(value, np.ma.MaskedArray):
        value = value.astype(float).filled(np.nan)
    try:
        array = value if isinstance(value, jax.Array) else np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be rectangular, but its rows differ in length.") from error
    if hasattr(value, "columns") and not isinstance(value, np.ndarray):
        _refuse_dates(name, value)
    if array.dtype == object and array.ndim in (1, 2):
        return _from_objects(name, array, column_names(value))
    if not (array.dtype.kind in "biu" or jnp.issubdtype(array.dtype, jnp.floating)):
        raise TypeError(_not_numbers(name, type(value).__name__ if not array.ndim else array.dtype))
    return array


def _refuse_dates(name: str, frame: Any) -> None:
    """Some frames turn dates into counts of unstated units when asked for an array."""
    for j, dtype in enumerate(getattr(frame, "dtypes", ())):
        if str(dtype).lower().startswith(("date", "time", "duration")):
            label = column_label(j, column_names(frame))
            raise TypeError(_not_numbers(f"{name}, {label},", dtype))


def _from_objects(name: str, array: np.ndarray, names: tuple[str, ...] | None) -> np.ndarray:
    """Frames with mixed or nullable columns arrive as Python objects."""
    table = array.reshape(len(array), -1)
    result = np.empty(table.shape)
    for j, column in enumerate(table.T):
        kinds = set(map(type, column))
        absent = {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType")}
        for kind in kinds - absent:
            if issubclass(kind, str) or not hasattr(kind, "__float__"):
                place = f"{name}, {column_label(j, names)}," if array.ndim == 2 else name
                raise TypeError(_not_numbers(place, kind.__name__))
        result[:, j] = [np.nan if type(v) in absent else v for v in column] if absent else column
    return result.reshape(array.shape)


def _not_numbers(place: str, found: Any) -> str:
    return (
        f"{place} must hold real numbers or booleans, not {found}. Convert it first; "
        "jaxlin.frames.design encodes text categories and labels."
    )


def working_dtype(X: Any, *others: Any) -> np.dtype:
    """The widest float among the inputs, at least float32, within JAX's 64-bit setting."""
    floats = [a.dtype for a in (X, *others) if a is not None and a.ndim and _is_float(a)]
    wide = not _is_float(X) or any(dtype.itemsize > 4 for dtype in floats)
    return jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32)


def _is_float(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def narrowed(
    name: str, array: Any, dtype: np.dtype, live: Any, names: tuple[str, ...] | None = None
) -> Any:
    """`array` as `dtype`, unless rounding would ruin a column on the `live` rows.

    Sixty consecutive Unix seconds are one float32, and nothing downstream could tell.
    """
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore"):
        result = array.astype(dtype)
    exact = array.dtype.itemsize < dtype.itemsize or (dtype == np.float64 and _is_float(array))
    if exact or not array.ndim:
        return result
    if traced((array, live)):
        return result if _is_float(array) else _unless_ruined(array, result, live)
    table = np.asarray(array).reshape(len(array), -1)[slice(None) if live is None else live]
    for j, column in enumerate(table.T if len(table) else ()):
        with np.errstate(all="ignore"):
            wide = column.astype(np.longdouble)
            error, spread = np.abs(wide - column.astype(dtype)).max(), wide.std()
        if error > ROUNDING_ALLOWED * (spread or np.abs(wide).max()) and np.isfinite(spread):
            place = f"{name}, {column_label(j, names)}," if array.ndim == 2 else name
            raise ValueError(
                f"{place} does not survive conversion to {dtype}: its values would move by up to "
                f"{error:.3g}, and their standard deviation is {spread:.3g}. Centre and rescale "
                "it first, as jaxlin.features.standardizer does, or work in float64 with "
                'jax.config.update("jax_enable_x64", True).'
            )
    return result


def _unless_ruined(integers: Any, rounded: Any, live: Any) -> Any:
    """The same test under a transformation, where NaN leads to `INVALID_INPUT`."""
    keep = None if live is None else jnp.reshape(live, (-1,) + (1,) * (rounded.ndim - 1))
    error = jnp.abs((integers - rounded.astype(integers.dtype)).astype(rounded.dtype))
    allowed = ROUNDING_ALLOWED * jnp.std(rounded, axis=0, where=keep)
    varies = jnp.max(integers, 0, where=keep, initial=jnp.iinfo(integers.dtype).min) > jnp.min(
        integers, 0, where=keep, initial=jnp.iinfo(integers.dtype).max
    )
    return jnp.where(varies & (error > allowed), jnp.nan, rounded)
