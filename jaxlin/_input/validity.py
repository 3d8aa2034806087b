"""Naming the first invalid value in concrete data, on the host, before anything is compiled."""

from typing import Any

import jax
import numpy as np

from jaxlin._input.arrays import column_label
from jaxlin._input.designs import RELEARNT, relearnt
from jaxlin._jax.pytree import traced
from jaxlin._labels import Names
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.support import SUPPORTS, coding, outside
from jaxlin._warnings import warn

NO_WEIGHT = "weights are all 0, so no row is left to fit. Give some row a weight above 0."
HIDE = "Fill it in or drop the row. When fitting, weight 0 also hides it."


def readable(*arrays: Any) -> bool:
    leaves = jax.tree.leaves(arrays)
    return not traced(leaves) and all(getattr(a, "is_fully_addressable", True) for a in leaves)


def check_values(
    likelihood: Likelihood | None,
    X: Any,
    y: Any = None,
    weights: Any = None,
    offset: Any = None,
    names: Names | None = None,
    place: str = "",
) -> None:
    """Raise for an invalid value in a row that has weight. `y` is as the user coded it."""
    X, y, weights, offset = jax.tree.map(np.asarray, (X, y, weights, offset))
    live = np.ones(len(X), bool) if weights is None else weights > 0

    def refuse(name: str, values: Any, bad: Any, remedy: str) -> None:
        if bad.any():
            at = np.unravel_index(np.argmax(bad), bad.shape)
            column = (
                f", {column_label(int(at[1]), names if name == 'X' else None)}" if at[1:] else ""
            )
            value = values[at] if values.ndim else values
            shown = value.tolist() if value.ndim else f"{value:g}"
            raise ValueError(f"{name} is {shown} in {place}row {at[0]}{column}. {remedy}")

    with np.errstate(all="ignore"):
        if weights is not None:
            bad = ~((weights >= 0) & (weights < np.inf))
            refuse("weights", weights, bad, "Weights must be finite and at least 0.")
        for name, values in (("X", X), ("y", y), ("offset", offset)):
            if values is not None and not np.isfinite(values.sum()):
                bad = (live & ~np.isfinite(values).T).T
                refuse(name, values, bad, f"{'X' if name == 'X' else 'It'} must be finite. {HIDE}")
        if likelihood is None or y is None or likelihood.support == "real":
            return
        support = likelihood.support
        if is_label(likelihood, y):
            bad = live & ~((y >= 0) & (y < likelihood.scores) & (y % 1 == 0))
        else:
            bad = live & outside(support, y)
        if coding(support, y, live).minus:
            bad |= live & (np.abs(y) != 1)
        rule = SUPPORTS[support].rule.replace("classes − 1", str(likelihood.scores - 1))
        refuse("y", y, bad, rule)


def is_label(likelihood: Likelihood, y: Any) -> bool:
    """Whether `y` names a class for each row, and is not yet rows of probabilities."""
    return likelihood.support == "classes" and y.ndim == 1


def check_encoding(trained: Any, given: Any) -> None:
    """A design made afresh from new rows may have the same column names, and other meanings."""
    if readable(trained) and relearnt(trained, given):
        warn(RELEARNT.format(this="This design", that="the one that was fitted"))
