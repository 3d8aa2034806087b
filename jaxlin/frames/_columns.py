"""The columns of any library's frame, in a few plain dtypes."""

import re
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from jaxlin.frames._levels import listed

DISGUISES = {
    "dates": r"\d{1,4}([-/.])\d\d?\1\d{1,4}([ T]\d\d?:.*)?",
    "numbers": r"[-+−($€£\s]*[\d.,'’\s]*\d\.?([eE][-+]?\d+)?[%$€£)\s]*",
}


def columns_of(frame: Any) -> dict[str, nw.Series]:
    table = nw.from_native(frame, pass_through=True)
    if not isinstance(table, nw.DataFrame):
        raise TypeError(
            f"frame must be a pandas or polars DataFrame, not {type(frame).__name__}. "
            "Wrap other data in one, or collect() a lazy frame."
        )
    return {str(name): table.get_column(name) for name in table.columns}


def plain(name: str, column: nw.Series) -> pd.Series:
    """A column of any library as floats, booleans, text or categories."""
    native, dtype = column.to_native(), column.dtype
    if isinstance(getattr(native, "dtype", None), pd.CategoricalDtype):
        return native.reset_index(drop=True)
    if dtype.is_integer() or dtype.is_float():
        return pd.Series(column.cast(nw.Float64).to_numpy(), dtype=float)
    values = pd.Series(column.to_list(), dtype=object)
    values = values.mask(values.isna(), None)
    if isinstance(dtype, nw.Enum | nw.Categorical):
        return pd.Series(pd.Categorical(values, getattr(dtype, "categories", None)))
    kind = pd.api.types.infer_dtype(values)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
        return values.astype(float)
    if kind == "boolean":
        return values.astype("boolean")
    if kind in ("string", "mixed", "mixed-integer") and values.map(pd.api.types.is_scalar).all():
        text = values.map(lambda value: str(value).strip() or None, na_action="ignore")
        return text.astype(object)
    raise ValueError(
        f"Column {name!r} holds {kind} values, not numbers or categories. Derive a column from it "
        "first: for dates and times, the days since a start, say, or the month."
    )


def check_text(name: str, values: pd.Series) -> None:
    """Refuse text that is mostly numbers or dates: each value would get its own coefficient."""
    if values.dtype != object or (counts := values.value_counts()).empty:
        return
    for kind, pattern in DISGUISES.items():
        match = np.array([re.fullmatch(pattern, text) is not None for text in counts.index])
        if max(match.mean(), np.average(match, weights=counts)) > 0.5:
            others = "" if match.all() else f", beside {listed(counts.index[~match])}"
            quoted = name if name.isidentifier() else f"`{name}`"
            raise ValueError(
                f"Column {name!r} holds {kind} as text: {listed(counts.index[match])}{others}. "
                f"Convert it to numbers, or write C({quoted}) if these are categories."
            )
