"""Arguments with a value for each row or feature: their shapes, and their labels."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin._input.arrays import column_names, numbers


class Table(NamedTuple):
    """`X` (n, d), `y` (n,), and optional `weights` and `offset`, each still of its own dtype."""

    X: Any
    y: Any
    weights: Any
    offset: Any
    labels: np.dtype  # the dtype that `y` came in, which `classify` gives back
    names: tuple[str, ...] | None


def shaped(X: Any, y: Any, weights: Any = None, offset: Any = None) -> Table:
    """The arguments as arrays of the right shapes, each still of its own dtype."""
    check_alignment(X=X, y=y, weights=weights, offset=offset)
    names, X = column_names(X), matrix(X)
    y = vector("y", y, len(X))
    weights = None if weights is None else vector("weights", weights, len(X))
    offset = None if offset is None else vector("offset", offset, len(X), scalar=True)
    return Table(X, y, weights, offset, jax.dtypes.canonicalize_dtype(y.dtype), names)


def by_name(X: Any, names: tuple[str, ...] | None) -> Any:
    """The columns of a frame in the order of `names`. Anything without names goes by position."""
    found = column_names(X)
    if names is None or found is None or found == names:
        return X
    if absent := [name for name in names if found.count(name) != 1]:
        raise ValueError(
            f"X must have exactly one column for each of {absent}, but its columns are "
            f"{list(found)}. If the fit came from a design, pass design.transform(frame).X. "
            "Otherwise rename them, or pass a plain array to go by position."
        )
    order = [found.index(name) for name in names]
    return X.iloc[:, order] if hasattr(X, "iloc") else X[:, order]


def matrix(X: Any) -> Any:
    X = numbers("X", X)
    if X.ndim != 2:
        remedy = (
            "X comes before y. For one feature pass X[:, None], or a series' to_frame(); "
            "for one row, X[None, :]."
        )
        raise ValueError(
            f"X must have shape (n, d), not {X.shape}. "
            + (remedy if X.ndim < 2 else "For many data sets, use jax.vmap.")
        )
    return X


def vector(name: str, value: Any, n: int, *, scalar: bool = False) -> Any:
    value = numbers(name, value)
    if value.shape == (n, 1):
        return value[:, 0]
    if value.shape != (n,) and not (scalar and value.shape == ()):
        remedy = " For several at once, use jax.vmap." if value.ndim > 1 else ""
        raise ValueError(
            f"{name} must have shape ({n},), a value for each row of X, not {value.shape}.{remedy}"
        )
    return value


def check_alignment(**arguments: Any) -> None:
    """Rows pair by position, so one index in two orders is almost surely a mistake."""
    indexed = [(k, v.index) for k, v in arguments.items() if hasattr(v, "iloc")]
    for name, index in indexed[1:]:
        first, reference = indexed[0]
        if not index.equals(reference) and set(index) == set(reference):
            raise ValueError(
                f"{first} and {name} have the same index in different orders. Use "
                f"{name}.loc[{first}.index] to align them, or {name}.to_numpy() to go by position."
            )
