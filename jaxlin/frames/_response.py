"""The left side of a formula: numbers, classes, or two columns."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from jaxlin._input.designs import COUNTS, Matrix
from jaxlin.frames._encoding import is_categorical
from jaxlin.frames._expression import Expression, table_of
from jaxlin.frames._functions import declared_levels
from jaxlin.frames._levels import check_seen, listed

Classes = tuple[Any, ...]


def classes_of(part: Expression, values: Any, positive: Any) -> Classes | None:
    """The labels of a response, if it has any. Of two, the positive one is second."""
    table = table_of(values)
    if table.shape[1] != (2 if part.function in ("cbind", "pair") else 1):
        raise ValueError(
            f"The response {part.name!r} must be one column, cbind(successes, failures) or "
            "pair(a, b). For many targets, map a fit over them with jax.vmap."
        )
    column = table.iloc[:, 0]
    if not (is_categorical(values) or column.dtype == bool or positive is not None):
        return None
    if table.shape[1] == 2:
        raise ValueError(f"positive names a class, but the response {part.name!r} has none.")
    return _ordered(part.name, column, declared_levels(values), positive)


def _ordered(name: str, column: pd.Series, levels: Collection | None, positive: Any) -> Classes:
    if levels is None:
        levels = (False, True) if column.dtype == bool else pd.Categorical(column).categories
    classes = tuple(levels)
    if len(classes) < 2 or (len(classes) > 2 and positive is not None):
        raise ValueError(
            f"The response {name!r} needs two classes, but has {len(classes)}: {listed(classes)}. "
            f"To model one against the rest, write I({name} == {classes[0]!r})."
        )
    if positive is not None and positive not in classes:
        raise ValueError(f"positive={positive!r} is not a class of {name!r}: {listed(classes)}.")
    return classes[::-1] if positive == classes[0] else classes


def is_alphabetical(classes: Classes | None, values: Any) -> bool:
    """Whether these are sorted text, for which the response's `values` declare no order."""
    ordered = getattr(table_of(values).dtypes.iloc[0], "ordered", False)
    if classes is None or ordered or declared_levels(values) is not None:
        return False
    return all(isinstance(label, str) for label in classes) and list(classes) == sorted(classes)


def targets(part: Expression, values: Any, classes: Classes | None, rows: np.ndarray) -> np.ndarray:
    """`y`: floats, booleans for two classes, or the positions of more."""
    table = table_of(values)
    if table.shape[1] == 2:
        pairs = table.to_numpy(np.float64, copy=True)
        return _out_of_trials(part.name, pairs, rows) if part.function == "cbind" else pairs
    column = table.iloc[:, 0]
    if classes is None:
        return column.to_numpy(np.float64, copy=True)
    if column.dtype.kind in "fiu" and isinstance(classes[0], bool):
        column = column.astype(object).replace({0: False, 1: True})
    check_seen(part.name, column, classes)
    codes = pd.Index(list(classes)).get_indexer(column)
    return codes == 1 if len(classes) == 2 else codes


def _out_of_trials(name: str, counts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """R's (successes, failures) as the (successes, trials) of `binomial`."""
    if (bad := ((counts < 0) | (counts % 1 != 0)).any(axis=1)).any():
        raise ValueError(
            f"{name} means (successes, failures), as in R, but row {rows[bad][0]} has "
            f"{counts[bad][0].tolist()}, which are not counts. For two columns as they stand, "
            "such as a value and its precision, write pair(a, b)."
        )
    return Matrix.of(counts.cumsum(axis=1), COUNTS)
