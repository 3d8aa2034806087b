"""The data that every verb takes: its shapes, and the values that are valid."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxlin._model.arrays import column_label, column_names, narrowed, numbers, working_dtype
from jaxlin._model.model import Model, check_model
from jaxlin._model.pytree import pytree, static, traced


@pytree
class Data:
    """Arrays of one float dtype: `X` (n, d), `y` (n,), and optional `weights` and `offset`."""

    X: Any
    y: Any
    weights: Any
    offset: Any
    labels: np.dtype = static()  # the dtype that `y` came in, which `classify` gives back
    names: tuple[str, ...] | None = static()


def read(
    model: Model, X: Any, y: Any, weights: Any = None, offset: Any = None, **allowed: bool
) -> Data:
    """Check the shapes and types of a verb's arguments, and convert them."""
    X, y, weights, offset, labels, names = vars(shaped(X, y, weights, offset)).values()
    check_model(model, X.shape[1], **allowed)
    if len(X) == 0:
        raise ValueError("X has no rows: there is nothing to fit.")
    dtype = working_dtype(X, y, weights, offset)
    live = None if weights is None else weights > 0
    return Data(
        narrowed("X", X, dtype, live, names),
        narrowed("y", y, dtype, live),
        None if weights is None else weights.astype(dtype),
        None if offset is None else narrowed("offset", offset, dtype, live),
        labels,
        names,
    )


def shaped(X: Any, y: Any, weights: Any = None, offset: Any = None) -> Data:
    """The arguments as arrays of the right shapes, each still of its own dtype."""
    check_alignment(X=X, y=y, weights=weights, offset=offset)
    names, X = column_names(X), matrix(X)
    y = vector("y", y, len(X))
    weights = None if weights is None else vector("weights", weights, len(X))
    offset = None if offset is None else vector("offset", offset, len(X), scalar=True)
    return Data(X, y, weights, offset, jax.dtypes.canonicalize_dtype(y.dtype), names)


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


def outside_support(support: str, y: Any) -> Any:
    """Which targets no row may have. Whether −1 may stand beside the others is judged apart."""
    finite = abs(y) < np.inf
    if support == "binary":
        return ~((y == -1) | ((y >= 0) & (y <= 1)))
    return ~(finite & (y >= 0) & (y % 1 == 0)) if support == "count" else ~finite


def explain_invalid(support: str, data: Data, *, place: str = "") -> None:
    """Raise an error that names the first invalid value, if concrete `data` has one."""
    on_this_host = (getattr(a, "is_fully_addressable", True) for a in jax.tree.leaves(data))
    if traced(data) or not all(on_this_host):
        return
    data = jax.tree.map(np.asarray, data)
    weights = np.ones_like(data.y) if data.weights is None else data.weights
    live, hide = weights > 0, "Fill it in or drop the row. When fitting, weight 0 also hides it."

    def refuse(name: str, values: Any, bad: Any, remedy: str) -> None:
        if bad.any():
            at = np.unravel_index(np.argmax(bad), bad.shape)
            column = f", {column_label(int(at[1]), data.names)}" if bad.ndim == 2 else ""
            value = np.broadcast_to(values, bad.shape)[at]
            raise ValueError(f"{name} is {value:g} in {place}row {at[0]}{column}. {remedy}")

    with np.errstate(invalid="ignore"):
        bad_weight = ~((weights >= 0) & (weights < np.inf))
        refuse("weights", weights, bad_weight, "Weights must be finite and at least 0.")
        refuse("X", data.X, live[:, None] & ~np.isfinite(data.X), f"X must be finite. {hide}")
        for name, values in (("y", data.y), ("offset", data.offset)):
            if values is not None:
                refuse(name, values, live & ~np.isfinite(values), f"It must be finite. {hide}")
        bad = live & outside_support(support, data.y)
        if support == "binary" and np.any(live & (data.y == -1)):
            bad |= live & (np.abs(data.y) != 1)
        refuse("y", data.y, bad, LABEL_RULES[support])


LABEL_RULES = {
    "real": "",
    "binary": "Labels must be 0/1, booleans, ±1, or fractions in [0, 1], in one coding. "
    "Recode them, as in y == positive_class.",
    "count": "Counts must be whole numbers of at least 0. For rates, pass the counts with "
    "offset=log(exposure).",
}


def filled(data: Data) -> Data:
    """`data` with a weight and an offset for every row."""
    ones = jax.numpy.ones_like(data.y)
    weights = ones if data.weights is None else data.weights
    return dataclasses.replace(
        data, weights=weights, offset=ones * (0 if data.offset is None else data.offset)
    )
