"""The levels of a category."""

import datetime
from collections.abc import Iterable
from typing import Any

import pandas as pd

LISTED = 6  # values in a message


def cleaned(values: pd.Series) -> pd.Series:
    """Categories without the spaces around text, and missing where it is blank."""
    declared, ordered = values.cat.categories.tolist(), values.cat.ordered
    labels = [label.strip() or None if isinstance(label, str) else label for label in declared]
    if labels == declared:
        return values
    levels = [label for label in dict.fromkeys(labels) if label is not None]
    if not ordered and values.cat.categories.is_monotonic_increasing:
        levels.sort()  # the order was only alphabetical, and the spaces upset it
    codes = pd.Index(levels).get_indexer([*labels, None])[values.cat.codes]
    return pd.Series(pd.Categorical.from_codes(codes, levels, ordered))


def as_label(value: Any) -> Any:
    """A date, time or period as a CSV file would have it, where midnight is only its date."""
    is_time = isinstance(value, datetime.date | datetime.time | pd.Period)
    return str(value).removesuffix(" 00:00:00") if is_time else value


def with_times_of(values: pd.Series, dtype: Any) -> pd.Series:
    """Dates and times as the training rows held them: as a category's levels, or else as text."""
    known = getattr(dtype, "categories", ())
    times = {as_label(level): level for level in known if as_label(level) is not level}
    if not times and values.dtype != "category":
        return values
    return values.map(lambda v: times.get(label := as_label(v), label), na_action="ignore")


def as_trained(values: pd.Series, dtype: pd.CategoricalDtype) -> pd.Series:
    """New rows in the training categories. Any others follow those, which then have no order."""
    known = dtype.categories
    if isinstance(known, pd.IntervalIndex) and values.dtype.kind == "f":  # numbers, yet to be cut
        values = pd.cut(values, known).astype(object).fillna(values)
    values = values.astype(object)
    unseen = [v for v in values.dropna().unique() if v not in known]
    if unseen:
        dtype = pd.CategoricalDtype(_exact([*known, *unseen]))
    return pd.Series(pd.Categorical.from_codes(dtype.categories.get_indexer(values), dtype=dtype))


def _exact(levels: list[Any]) -> pd.Index:
    """An index of intervals would look up by overlap."""
    index = pd.Index(levels)
    return index.astype(object) if isinstance(index, pd.IntervalIndex) else index


def check_seen(name: str, values: pd.Series, levels: Iterable[Any]) -> None:
    unseen = _exact(list(levels)).get_indexer(values) < 0
    if unseen.any():
        raise ValueError(
            f"{name!r} has unseen categories {listed(values[unseen])}; its levels are "
            f"{listed(levels)}. Recode or remove those rows."
        )


def listed(values: Iterable[Any]) -> str:
    distinct = list(dict.fromkeys(values))
    return ", ".join(map(repr, distinct[:LISTED])) + (", ..." if len(distinct) > LISTED else "")
