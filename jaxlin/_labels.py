"""What data carries beside its values: an index of rows, names of columns, and a mask.

A table is recognised by its class, since pandas shows each column or label as an attribute.
"""

from collections import Counter
from typing import Any

import numpy as np
from jax.dtypes import canonicalize_dtype

Names = tuple[str, ...]


def offers(value: Any, attribute: str) -> bool:
    return hasattr(type(value), attribute)


def unmasked(value: Any) -> Any:
    """A masked array, or a list of masked rows, with NaN or `None` under the mask.

    Arrow's categories are decoded, since NumPy would read a missing one as the first.
    """
    if offers(value, "column_names") and offers(value, "from_arrays"):
        return value.from_arrays(list(map(unmasked, value.columns)), value.column_names)
    if offers(value, "null_count") and offers(getattr(value, "type", None), "index_type"):
        return value.cast(value.type.value_type)
    if isinstance(value, list | tuple) and any(isinstance(v, np.ma.MaskedArray) for v in value):
        value = np.ma.stack(value)
    if not isinstance(value, np.ma.MaskedArray):
        return value
    if value.dtype.kind in "iu" and not np.ma.is_masked(value):  # floats could merge large ones
        return value.data
    if value.dtype.kind in "biuf":
        return np.ma.filled(value.astype(float), np.nan)
    return np.where(np.ma.getmaskarray(value), np.array(None), value.data.astype(object))


def unwrapped(value: Any) -> Any:
    """NumPy integers that JAX's own cannot hold, as floats. It would wrap them around."""
    integers = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iu"
    if integers and np.any(value.astype(canonicalize_dtype(value.dtype)) != value):
        return value.astype(float)
    return value


def column_names(X: Any) -> Names | None:
    """The names of a frame's columns."""
    for attribute in ("column_names", "columns"):  # Arrow's `columns` are the data
        if offers(X, attribute) and (names := getattr(X, attribute)) is not None:
            return tuple(map(str, names))
    return None


def index_of(value: Any) -> Any:
    """The index of a pandas series or frame."""
    return value.index if offers(value, "iloc") else None


def index_names(value: Any) -> Names | None:
    """The labels of a series with a value for each feature. The default 0, 1, 2, ... are none."""
    names = None if (index := index_of(value)) is None else tuple(map(str, index))
    return None if names is None or _numbered(names) else names


def check_alignment(**arguments: Any) -> None:
    """Rows pair by position, so raise where two arguments' indexes say otherwise."""
    indexed = [(name, value.index) for name, value in arguments.items() if offers(value, "iloc")]
    for k, (name, index) in enumerate(indexed):
        for first, reference in indexed[:k]:
            if len(index) != len(reference) or not _disagree(index, reference):
                continue
            if set(index) == set(reference):
                raise ValueError(
                    f"{first} and {name} have the same index in different orders. Use {name}.loc"
                    f"[{first}.index] to align them, or {name}.to_numpy() to go by position."
                )
            raise ValueError(
                f"{first} and {name} have different indexes, which begin {reference[:5].tolist()} "
                f"and {index[:5].tolist()}. Select the same rows of both, or pass "
                f"{name}.to_numpy() to go by position."
            )


def _disagree(one: Any, other: Any) -> bool:
    """Rows with no labels get 0, 1, 2, ..., which conflicts only with itself shuffled or moved."""
    if one.equals(other) or one.tolist() == other.tolist():
        return False
    n = len(one)
    for default, index in ((one, other), (other, one)):
        if default.tolist() == list(range(n)):
            numbers = index.inferred_type in ("integer", "floating")
            return bool(numbers and abs(index.min()) < n and index.max() - index.min() < n)
    return True


def by_position(one: Names | None, other: Names | None) -> bool:
    """Whether two sets of features pair as they stand: they agree, or one has no real names."""
    if one is None or other is None or one == other:
        return True
    return (_numbered(one) or _numbered(other)) and set(one) != set(other)


def feature_order(
    labels: Names | None, names: Names | None, what: str = "The prior"
) -> np.ndarray | None:
    """Indices that put values with these `labels` in the order of `names`, or `None` if they are.

    Examples:
        >>> feature_order(("b", "c", "a"), ("a", "b", "c")).tolist()
        [2, 0, 1]
    """
    if labels is None or names is None or by_position(labels, names):
        return None
    place = {label: j for j, label in enumerate(labels)}
    if len(place) < len(labels) or Counter(labels) != Counter(names):
        raise ValueError(
            f"{what} has the index {list(labels)}, but the columns of X are {list(names)}. Label "
            "each column once, or pass a plain array to go by position."
        )
    return np.array([place[name] for name in names])


def by_name(X: Any, names: Names | None) -> Any:
    """The columns of a frame in the order of `names`. Anything without names goes by position."""
    found = column_names(X)
    if names is None or found is None or found == names:
        return X
    counts, place = Counter(found), {name: j for j, name in enumerate(found)}
    if absent := [name for name, wanted in Counter(names).items() if counts[name] * wanted != 1]:
        raise ValueError(
            f"X must have exactly one column for each of {absent}, but its columns are "
            f"{list(found)}. If the fit came from a design, pass design.transform(frame). "
            "Otherwise rename them, or pass a plain array to go by position."
        )
    order = [place[name] for name in names]
    if offers(X, "iloc"):
        return X.iloc[:, order]
    return X.select(order) if offers(X, "column_names") else X[:, order]


def _numbered(names: Names) -> bool:
    return names == tuple(map(str, range(len(names))))
