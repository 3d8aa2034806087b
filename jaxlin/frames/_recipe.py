"""Learning an encoding from one frame, and applying it to others."""

import copy
import difflib
import warnings
from dataclasses import dataclass, field
from typing import Any, Literal

import narwhals as nw
import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.errors import FormulaicError

from jaxlin.frames._columns import check_text, plain
from jaxlin.frames._expression import FUNCTIONS, Expression, evaluate
from jaxlin.frames._levels import check_seen, listed, two_classes

Missing = Literal["raise", "drop"]


@dataclass
class Recipe:
    """How to encode a frame. The first `apply` learns the encoding, and later ones follow it."""

    formula: str
    missing: Missing
    positive: Any
    spec: ModelSpec
    response: Expression | None = None
    features: list[Expression] = field(default_factory=list)
    numeric: dict[str, bool] = field(default_factory=dict)
    classes: tuple[Any, Any] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.spec.column_names[1:])

    def apply(
        self, columns: dict[str, nw.Series]
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """`X`, `y`, and the positions of the rows kept."""
        if self.missing not in ("raise", "drop"):
            raise ValueError(f'missing must be "raise" or "drop", not {self.missing!r}.')
        training = self.spec.structure is None
        response = self.response
        if response and not training and not columns.keys() >= set(response.columns):
            response = None
        used = [response, *self.features] if response else self.features
        # NumPy and formulaic only warn of bad values and unseen categories, which are errors here.
        with warnings.catch_warnings(action="ignore"):
            data = self.complete_rows(self.read(columns, used), used)
            rows, data = data.index.to_numpy(np.intp, copy=True), data.reset_index(drop=True)
            X = self.encode_features(data)
            y = self.encode_response(response, data, training) if response else None
        for name, values in [*zip(self.names, X.T, strict=True), ("the response", y)]:
            if values is not None and (bad := ~np.isfinite(values)).any():
                raise ValueError(
                    f"{name} is not finite at row {rows[bad][0]}, and dropping rows does not "
                    "cure it. Compute it as a column of the frame first."
                )
        return X, y, rows

    def read(self, columns: dict[str, nw.Series], used: list[Expression]) -> pd.DataFrame:
        """The columns in use, in plain dtypes, indexed by position."""
        data = {}
        for name in dict.fromkeys(name for part in used for name in part.columns):
            if name not in columns:
                close = difflib.get_close_matches(name, columns)
                hint = f"did you mean {listed(close)}?" if close else f"it has {listed(columns)}."
                raise ValueError(
                    f"The frame has no column {name!r}; {hint} "
                    "Put `backticks` around a name with spaces or punctuation."
                )
            values = plain(name, columns[name])
            numeric = pd.api.types.is_numeric_dtype(values)
            if name in self.numeric:
                if self.numeric[name] and not numeric:
                    raise ValueError(
                        f"Column {name!r} held numbers in training, but now holds text or "
                        f"categories: {listed(values.dropna())}. Convert it to numbers."
                    )
                values = values if self.numeric[name] else values.astype(object)
            elif any(name in part.columns and not part.categorical for part in used):
                check_text(name, values)
            self.numeric.setdefault(name, numeric)
            data[name] = values
        return pd.DataFrame(data, index=range(max(map(len, columns.values()), default=0)))

    def complete_rows(self, data: pd.DataFrame, used: list[Expression]) -> pd.DataFrame:
        """Apply `missing` to each column, then to each step, before statistics are learnt."""
        for name in data:
            data = self.drop(data, data[[name]], f"Column {name!r}")
        data = data.astype(dict.fromkeys(data.select_dtypes("boolean"), bool))
        for step in (step for part in used for step in part.steps):
            values = evaluate(step, data, copy.deepcopy(self.spec.transform_state))
            data = self.drop(data, values, f"The result of {step}")
        for name in data.select_dtypes("category"):
            data = data.assign(**{name: data[name].cat.remove_unused_categories()})
        return data

    def drop(self, data: pd.DataFrame, table: pd.DataFrame, what: str) -> pd.DataFrame:
        if len(data) == 0:
            raise ValueError("The frame has no rows.")
        bad = (table.isna() | table.isin([np.inf, -np.inf])).any(axis=1).to_numpy()
        if bad.all():
            raise ValueError(f"{what} is missing or infinite in every row. Fix or remove it.")
        if bad.any() and self.missing == "raise":
            raise ValueError(
                f"{what} is missing or infinite in {bad.sum()} of {len(bad)} rows, first at row "
                f'{data.index[bad][0]} (counting from 0). Fix those rows, or pass missing="drop".'
            )
        return data[~bad] if bad.any() else data

    def encode_features(self, data: pd.DataFrame) -> np.ndarray:
        try:
            matrix = self.spec.get_model_matrix(data, context=FUNCTIONS)
        except (FormulaicError, TypeError) as error:
            raise ValueError(
                f"Cannot encode {self.formula!r}. Wrap a term that gives text in C(...). {error}"
            ) from error
        self.spec = matrix.model_spec
        for part in self.features:
            _, state = self.spec.encoder_state.get(part.name, (None, {}))
            if "categories" in state:
                values = part.evaluate(data, self.spec.transform_state)
                check_seen(part.name, values.iloc[:, 0], state["categories"])
        return np.array(np.asarray(matrix)[:, 1:], dtype=np.float64, order="C")

    def encode_response(self, part: Expression, data: pd.DataFrame, training: bool) -> np.ndarray:
        table = part.evaluate(data, self.spec.transform_state)
        if table.shape[1] != 1:
            raise ValueError(f"The response {part.name!r} must be one column.")
        values = table.iloc[:, 0]
        if training and (
            values.dtype.kind not in "fiu" or part.categorical or self.positive is not None
        ):
            self.classes = two_classes(part.name, values, self.positive)
        if self.classes is None:
            return values.to_numpy(np.float64, copy=True)
        if values.dtype.kind in "fiu" and isinstance(self.classes[0], bool):
            values = values.astype(object).replace({0: False, 1: True})
        check_seen(part.name, values, self.classes)
        return np.array(values == self.classes[1], dtype=bool)
