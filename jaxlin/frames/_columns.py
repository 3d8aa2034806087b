"""The columns of any library's frame, in a few plain dtypes."""

import re
from collections.abc import Iterable
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from jaxlin._labels import offers
from jaxlin.frames._arithmetic import NUMBERS, kind_of
from jaxlin.frames._levels import as_label, cleaned, listed

LARGEST_EXACT = 2**53  # beyond this, floats skip whole numbers
TIMES = ("date", "datetime", "time", "period")

DISGUISES = {
    "dates": r"\d{1,4}([-/.])\d\d?\1\d{1,4}([ T]\d\d?:.*)?",
    "numbers": r"[-+−($€£\s]*[\d.,'’\s]*\d\.?([eE][-+]?\d+)?[%$€£)\s]*",
}


def columns_of(frame: Any) -> dict[str, nw.Series]:
    if offers(frame, "to_struct_array"):  # an Arrow table, or a record batch, which narwhals lacks
        frame = nw.from_arrow(frame, backend="pyarrow")
    table = nw.from_native(frame, pass_through=True)
    if not isinstance(table, nw.DataFrame):
        raise TypeError(
            f"frame must be a pandas, polars or pyarrow table, not {type(frame).__name__}. "
            "Wrap other data in one, or collect() a lazy frame."
        )
    _check_distinct("The frame's columns", table.columns)
    return {str(name): table.get_column(name) for name in table.columns}


def plain(name: str, column: nw.Series, labels: bool = False) -> pd.Series:
    """A column of any library as numbers, booleans, text or categories.

    If its values are only `labels`, dates and times become text.
    """
    native, dtype = column.to_native(), column.dtype
    if isinstance(getattr(native, "dtype", None), pd.CategoricalDtype):
        return cleaned(native.reset_index(drop=True))
    if dtype == nw.Float32:
        return pd.Series(column.to_numpy(), dtype=np.float32)
    if dtype.is_float() or (dtype.is_integer() and _short(column.min(), column.max())):
        return pd.Series(column.cast(nw.Float64).to_numpy(), dtype=float)
    values = pd.Series(column.to_list(), dtype=object)
    values = values.mask(values.isna(), None)
    if isinstance(dtype, nw.Enum | nw.Categorical):
        return cleaned(values.astype(_declared(column)))
    kind = pd.api.types.infer_dtype(values)
    if kind in (*NUMBERS, "empty"):
        rounded = values.astype(float)
        long = kind == "integer" and not _short(rounded.min(), rounded.max())
        return values if long or rounded.nunique() < values.nunique() else rounded
    if kind == "boolean":
        return values.astype("boolean")
    if kind in ("string", "mixed", "mixed-integer") and values.map(pd.api.types.is_scalar).all():
        _check_distinct(f"The values of {name!r}", values.dropna().unique())
        text = values.map(lambda value: str(value).strip() or None, na_action="ignore")
        return text.astype(object)
    if labels and kind in TIMES:
        return values.map(as_label, na_action="ignore").astype(object)
    levels = f" For a level each, write C({_quoted(name)}) alone." if kind in TIMES else ""
    raise ValueError(
        f"Column {name!r} holds {kind} values, not numbers or categories. Derive a column from it "
        f"first: for dates and times, the days since a start, say, or the month.{levels}"
    )


def _quoted(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


def _declared(column: nw.Series) -> pd.CategoricalDtype:
    """The categories of an Enum or an ordered Arrow dictionary. Others have no order to keep."""
    if isinstance(column.dtype, nw.Enum):
        return pd.CategoricalDtype(column.dtype.categories, ordered=True)
    if not column.implementation.is_polars() and (arrow := column.to_arrow()).type.ordered:
        return pd.CategoricalDtype(arrow.dictionary.to_pylist(), ordered=True)
    return pd.CategoricalDtype()


def _short(*extremes: Any) -> bool:
    return all(pd.isna(value) or abs(int(value)) < LARGEST_EXACT for value in extremes)


def _check_distinct(what: str, values: Iterable[Any]) -> None:
    seen: dict[str, Any] = {}
    for value in values:
        if (other := seen.setdefault(str(value), value)) is not value:
            raise ValueError(f"{what} include {other!r} and {value!r}. Give them all one type.")


def check_text(name: str, values: pd.Series) -> None:
    """Refuse text that is mostly numbers or dates: each value would get its own coefficient."""
    if (
        values.dtype != object
        or kind_of(values) != "text"
        or (counts := values.value_counts()).empty
    ):
        return
    for kind, pattern in DISGUISES.items():
        match = np.array([re.fullmatch(pattern, text) is not None for text in counts.index])
        if max(match.mean(), np.average(match, weights=counts)) > 0.5:
            others = "" if match.all() else f", beside {listed(counts.index[~match])}"
            raise ValueError(
                f"Column {name!r} holds {kind} as text: {listed(counts.index[match])}{others}. "
                f"Convert it to numbers, or write C({_quoted(name)}) if these are categories."
            )
