"""Attributes inside a term. A few are replaced, so as to give the same for any dtype of column."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from jaxlin.frames._arithmetic import floats, kind_of

COMPARING = {"between", "eq", "ge", "gt", "le", "lt", "ne"}


def attribute(owner: Any, name: str) -> Any:
    if owner is np and name == "where":
        return _where
    if isinstance(owner, pd.Series) and name in METHODS:
        return functools.partial(METHODS[name], owner)
    return getattr(owner, name)


def _where(condition: Any, *choices: Any) -> Any:
    """`np.where`, which is missing where the condition is."""
    if not np.any(missing := pd.isna(condition)):
        return np.where(condition, *choices)
    condition = pd.Series(condition).mask(missing, False).to_numpy(bool)
    return pd.Series(np.where(condition, *choices)).mask(missing)


def _fillna(column: pd.Series, value: Any, **options: Any) -> pd.Series:
    if column.dtype == "category":
        if np.isscalar(value) and value not in column.cat.categories:
            column = column.cat.add_categories([value])
    elif kind_of(column) == "boolean" and kind_of(value) != "boolean":
        column = column.astype(float if kind_of(value) == "number" else object)
    return column.fillna(value, **options)


def _map(column: pd.Series, *args: Any, **options: Any) -> pd.Series:
    """Categories that are given numbers become numbers, as text does."""
    values = column.map(*args, **options)
    coded = values.dtype == "category" and kind_of(values) == "number"
    return floats(values, False) if coded else values


METHODS: dict[str, Any] = {"fillna": _fillna, "map": _map}
