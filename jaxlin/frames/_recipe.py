"""Learning an encoding from one frame, and applying it to others."""

import difflib
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
from formulaic import ModelSpec

from jaxlin._input.designs import Matrix, Schema, digest
from jaxlin._warnings import warn
from jaxlin.frames._arithmetic import kind_of
from jaxlin.frames._columns import check_text, plain
from jaxlin.frames._encoding import (
    contrasts_of,
    encode,
    factors_of,
    has_intercept,
    is_categorical,
    levels_of,
    terms_of,
)
from jaxlin.frames._expression import Expression, table_of
from jaxlin.frames._levels import as_trained, check_seen, listed, with_times_of
from jaxlin.frames._response import Classes, classes_of, is_alphabetical, targets
from jaxlin.frames._spelling import Spellings, as_spelt, spellings

Missing = Literal["raise", "drop"]


class Arrays(NamedTuple):
    X: np.ndarray
    y: np.ndarray | None
    offset: np.ndarray | None
    rows: np.ndarray


class Trained(NamedTuple):
    """What a column was in the training rows."""

    kind: str
    dtype: Any
    spelt: Spellings


@dataclass
class Recipe:
    """How to encode a frame. The first `apply` learns the encoding, and later ones follow it."""

    formula: str
    missing: Missing
    positive: Any
    response: Expression | None
    spec: ModelSpec
    features: list[Expression]
    offsets: list[Expression]
    trained: dict[str, Trained] = field(default_factory=dict)
    classes: Classes | None = None
    alphabetical: bool = False
    no_rows: Arrays | None = None  # the training arrays' shapes and types

    @property
    def schema(self) -> Schema:
        terms = terms_of(self.spec)
        names = tuple(name for _, columns in terms for name in columns)
        own = {
            part.name: digest([levels_of(self.spec, part.name), *(part.memory or {}).values()])
            for part in self.features
        }
        learnt = tuple(sum(own.get(name, 0) for name in used) for used in factors_of(self.spec))
        intercept, contrasts = has_intercept(self.spec), contrasts_of(self.spec)
        return Schema(names, terms, intercept, bool(self.offsets), learnt, contrasts)

    def apply(self, columns: dict[str, nw.Series]) -> Arrays:
        if self.missing not in ("raise", "drop"):
            raise ValueError(f'missing must be "raise" or "drop", not {self.missing!r}.')
        training = self.spec.structure is None
        response = self.response
        if response and not training and _is_absent(response, columns):
            response = None
        used = [part for part in (response, *self.features, *self.offsets) if part]
        for part in used:
            part.check_rowwise()
        with np.errstate(all="ignore"):  # a bad value is an error or a dropped row, with its name
            data = self.complete_rows(whole := self.read(columns, used), used)
            if len(data) == 0:
                return self.nothing(with_response=response is not None)
            rows, y = data.index.to_numpy(np.intp, copy=True), None
            factors = {part.name: part.evaluate(data) for part in self.features}
            X, self.spec = encode(self.spec, factors, len(data))
            offset = np.sum([_offset(p, data) for p in self.offsets], 0) if self.offsets else None
            if response:
                values = response.evaluate(data)
                if training:
                    self.classes = classes_of(response, values, self.positive)
                    self.alphabetical = is_alphabetical(self.classes, values)
                y = targets(response, values, self.classes, rows)
        schema = self.schema
        named = [*zip(schema.names, X.T, strict=True), ("the response", y), ("the offset", offset)]
        for name, values in named:
            if values is not None and not (finite := np.isfinite(values)).all():
                raise ValueError(
                    f"{name} is not finite at row {rows[np.argwhere(~finite)[0, 0]]}, and dropping "
                    "rows does not cure it. Compute it as a column of the frame first."
                )
        if len(rows) < len(whole) and (odd := [part.name for part in used if not part.rowwise]):
            warn(
                f"{listed(odd)} depends on the rows beside it, and is computed without those that "
                "were dropped. To count them, compute it as a column of the frame first."
            )
        arrays = Arrays(Matrix.of(X, schema), y, offset, rows)
        if training:
            self.no_rows = Arrays._make(None if a is None else a[:0].copy() for a in arrays)
        return arrays

    def nothing(self, with_response: bool) -> Arrays:
        """New rows may all be gone, as one batch of a stream may be. Training rows may not."""
        if self.no_rows is None:
            raise ValueError("The frame has no rows.")
        return self.no_rows if with_response else self.no_rows._replace(y=None)

    def read(self, columns: dict[str, nw.Series], used: list[Expression]) -> pd.DataFrame:
        """The columns in use, in plain dtypes, indexed by position."""
        data = {}
        for name in dict.fromkeys(name for part in used for name in part.columns):
            if name not in columns:
                close = difflib.get_close_matches(name, columns)
                hint = f"did you mean {listed(close)}?" if close else f"it has {listed(columns)}."
                raise ValueError(
                    f"The frame has no column {name!r}; {hint} "
                    "Put `backticks` around a name with spaces or punctuation. A formula sees "
                    "NumPy as np, but no other module, and none of your variables."
                )
            readers = [part for part in used if name in part.columns]
            values = plain(name, columns[name], all(part.labels for part in readers))
            if name not in self.trained and columns[name].dtype.is_integer():
                for part in readers:
                    part.integers |= {name}
            data[name] = self.conform(name, values, readers)
        return pd.DataFrame(data, index=range(max(map(len, columns.values()), default=0)))

    def conform(self, name: str, values: pd.Series, readers: list[Expression]) -> pd.Series:
        """Learn a column's type, or give it the type that it had in training."""
        kind, numeric = kind_of(values), ("number", "boolean")
        if name not in self.trained:
            if not all(part.categorical for part in readers):
                check_text(name, values)
            self.trained[name] = Trained(
                kind, values.dtype, spellings(values) if kind == "text" else {}
            )
            return values
        was, dtype, spelt = self.trained[name]
        was_numeric = was in numeric and dtype != "category"
        if was == "text" and kind in numeric:
            values = as_spelt(name, values, spelt)
        elif was_numeric and values.dtype == "category" and kind in numeric:
            values = plain(name, nw.from_native(values.astype(object), series_only=True))
        elif was in numeric and kind not in numeric and (was_numeric or values.notna().any()):
            raise ValueError(
                f"Column {name!r} held numbers in training, but now holds text: "
                f"{listed(values.dropna())}. Convert it to numbers."
            )
        values = with_times_of(values, dtype)
        if not isinstance(dtype, pd.CategoricalDtype):
            return values if was_numeric else values.astype(object)
        if dtype.ordered and any(part.orders for part in readers):
            check_seen(name, values.dropna(), dtype.categories)
        return as_trained(values, dtype)

    def complete_rows(self, data: pd.DataFrame, used: list[Expression]) -> pd.DataFrame:
        """Apply `missing` to each column, then to each step, before statistics are learnt."""
        for name in data:
            if not all(name in part.filled for part in used if name in part.columns):
                data = self.drop(data, data[[name]], f"Column {name!r}")
        data = data.astype(dict.fromkeys(data.select_dtypes("boolean").dropna(axis=1), bool))
        for part in used:
            for step in part.steps:
                if len(data) == 0:
                    return data
                values, what = table_of(part.trial(step, data)), part.describe(step)
                bad = _gaps(values)
                if 0 < bad.mean() < 1 and _gaps(table_of(part.trial(step, data[~bad]))).any():
                    raise ValueError(
                        f"{what} is not finite at row {data.index[bad][0]}, and dropping rows does "
                        "not cure it, as it depends on the rows beside it. Compute it as a column "
                        'of the frame first, and then pass missing="drop".'
                    )
                data = self.drop(data, values, f"The result of {what}")
        return data

    def drop(self, data: pd.DataFrame, table: pd.DataFrame, what: str) -> pd.DataFrame:
        bad = _gaps(table)
        if bad.any() and bad.all():
            if self.no_rows is None or self.missing == "raise":
                raise ValueError(f"{what} is missing or infinite in every row. Fix or remove it.")
            warn(f"{what} is missing or infinite in every row, so no rows are left.")
        if bad.any() and self.missing == "raise":
            raise ValueError(
                f"{what} is missing or infinite in {bad.sum()} of {len(bad)} rows, first at row "
                f'{data.index[bad][0]} (counting from 0). Fix those rows, or pass missing="drop".'
            )
        return data[~bad] if bad.any() else data


def _gaps(table: pd.DataFrame) -> np.ndarray:
    return (table.isna() | table.isin([np.inf, -np.inf])).any(axis=1).to_numpy()


def _is_absent(part: Expression, columns: dict[str, nw.Series]) -> bool:
    if not columns.keys() >= set(part.columns):
        return True
    values = (plain(name, columns[name], part.labels) for name in {*part.columns} - part.filled)
    return any(len(column) and column.isna().all() for column in values)


def _offset(part: Expression, data: pd.DataFrame) -> np.ndarray:
    values = part.evaluate(data)
    if is_categorical(values) or table_of(values).shape[1] != 1:
        raise ValueError(f"{part.name} must be one column of numbers.")
    return table_of(values).to_numpy(np.float64)[:, 0]
