"""The data that every verb takes: its shapes, and the values that are valid."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxlin._input.arrays import column_label, narrowed, working_dtype
from jaxlin._input.designs import check_formula
from jaxlin._input.tables import shaped
from jaxlin._jax.pytree import pytree, static, traced
from jaxlin._model.model import Model, check_model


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
    given = X, y
    X, y, weights, offset, labels, names, _ = shaped(*given, weights, offset)
    check_model(model, X.shape[1], **allowed)
    check_formula(*given, intercept=model.intercept)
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
