"""Design matrices from a formula and a pandas or polars data frame."""

import ast
import builtins
import copy
import difflib
import re
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from jaxlin._extras import needs

with needs("frames"):
    import narwhals as nw
    import pandas as pd
    from formulaic import Formula, ModelSpec, SimpleFormula
    from formulaic.errors import FormulaicError
    from formulaic.materializers import PandasMaterializer
    from formulaic.parser.types import Factor
    from formulaic.transforms import TRANSFORMS, C
    from formulaic.utils.code import sanitize_variable_names
    from formulaic.utils.stateful_transforms import stateful_eval

__all__ = ["Design", "design"]

_Missing = Literal["raise", "drop"]
_STATEFUL = {n for n, f in TRANSFORMS.items() if hasattr(f, "__is_stateful_transform__")} - {"Q"}
_DISGUISES = {
    "dates": r"\d{1,4}([-/.])\d\d?\1\d{1,4}([ T]\d\d?:.*)?",
    "numbers": r"[-+−($€£\s]*[\d.,'’\s]*\d\.?([eE][-+]?\d+)?[%$€£)\s]*",
}


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """The arrays that `design` makes from a frame.

    Attributes:
        X: The features, float64 of shape (n, d), with no constant column. It carries `names` as
            `X.columns`, through row selection too, so fits and summaries pick them up.
        y: The response, of shape (n,): float64, or for two classes, true where the class is
            `positive`. `None` if the formula or the frame has no response.
        names: The name of each column of `X`.
        rows: The position in the frame of each row kept.
        classes: The (negative, positive) labels of a two-class response, or else `None`.
    """

    X: np.ndarray
    y: np.ndarray | None
    names: tuple[str, ...]
    rows: np.ndarray
    classes: tuple[Any, Any] | None
    _recipe: "_Recipe"

    @property
    def positive(self) -> Any:
        """The class that `y` marks as true, or `None` for a numeric response."""
        return self.classes[1] if self.classes else None

    def transform(self, new_frame: Any, *, missing: _Missing | None = None) -> "Design":
        """Encode new rows with the training categories, statistics and classes.

        Args:
            new_frame: A frame with the formula's columns, in any order. The response is optional.
            missing: As in `design`. By default, the choice that was made there.
        """
        recipe = copy.deepcopy(self._recipe)
        recipe.missing = missing or recipe.missing
        return recipe.apply(_columns(new_frame))

    def __repr__(self) -> str:
        positive = f", positive={self.positive!r}" if self.classes else ""
        return f"Design({self._recipe.formula!r}, shape={self.X.shape}{positive})"


def design(
    formula: str, frame: Any, *, missing: _Missing = "raise", positive: Any = None
) -> Design:
    """Turn a formula and a data frame into the `X` and `y` of a linear model.

    Text and categorical columns become indicators against their first level that occurs: first as
    declared, or else alphabetically. Spaces around text are ignored, and blank text is missing.
    `center`, `scale`, `poly` and the splines keep their training statistics in `transform`; plain
    Python, such as `I(x - x.mean())`, is computed afresh.

    Args:
        formula: In formulaic's grammar, such as `"np.log(price) ~ scale(area) * town + C(floor)"`.
            Backticks quote a name with spaces. It is run as Python, so it must be trusted.
        frame: A pandas or polars data frame, which is left unchanged.
        missing: Whether to "raise" for, or "drop", rows where a value that the formula uses or
            computes is missing or infinite.
        positive: Which of the response's two classes is positive. By default the second level.

    Example:
        >>> homes = pd.DataFrame({"sold": ["no", "yes"], "area": [50, 70], "town": ["Ayr", "Ely"]})
        >>> train = design("sold ~ center(area) + town", homes)
        >>> train.names, train.positive
        (('center(area)', 'town[T.Ely]'), 'yes')
        >>> train.transform(pd.DataFrame({"town": ["Ely"], "area": [65]})).X.tolist()
        [[5.0, 1.0]]
    """
    columns = _columns(frame)
    response, terms = _parse(formula, columns)
    spec = ModelSpec(terms, output="numpy", na_action="ignore")
    recipe = _Recipe(formula, missing, positive, spec)
    recipe.response = _Expression(response, columns) if response else None
    factors = dict.fromkeys(factor for term in terms for factor in term.factors)
    recipe.features = [_Expression(f, columns) for f in factors if f.eval_method.value != "literal"]
    _check_names(part for part in [recipe.response, *recipe.features] if part and part.steps[1:])
    return recipe.apply(columns)


class _Expression:
    """One factor of a formula: the columns it reads, and the steps that compute it."""

    def __init__(self, factor: Factor, available: Collection[str]) -> None:
        self.name = factor.expr
        self.columns = [self.name]
        self.steps: list[str] = []  # the arguments of transforms, innermost first, then the whole
        self.categorical = False
        if factor.eval_method.value == "lookup":
            return
        # Formulaic's `required_variables` overlooks `scale(x)`, and cuts names at a dot.
        aliases: dict[str, str] = {}
        nodes = list(ast.walk(ast.parse(sanitize_variable_names(self.name, {}, aliases))))
        calls = [node for node in nodes if isinstance(node, ast.Call) and node.args]
        self.columns = [ast.literal_eval(c.args[0]) for c in calls if ast.unparse(c.func) == "Q"]
        for node in nodes:
            if isinstance(node, ast.Name) and all(node is not call.func for call in calls):
                name = aliases.get(node.id, node.id)
                if name in available or not (name in TRANSFORMS or hasattr(builtins, name)):
                    self.columns.append(name)
                    node.id = name if name.isidentifier() else f"`{name}`"
        stateful = [call for call in calls if ast.unparse(call.func) in _STATEFUL]
        self.steps = [ast.unparse(call.args[0]) for call in reversed(stateful)] + [self.name]
        self.categorical = self.name.startswith(("C(", "hashed("))

    def evaluate(self, data: pd.DataFrame, state: dict[str, Any]) -> pd.DataFrame:
        return _evaluate(self.name, data, state) if self.steps else data[[self.name]]


@dataclass
class _Recipe:
    """How to encode a frame. The first `apply` learns the encoding, and later ones follow it."""

    formula: str
    missing: _Missing
    positive: Any
    spec: ModelSpec
    response: _Expression | None = None
    features: list[_Expression] = field(default_factory=list)
    numeric: dict[str, bool] = field(default_factory=dict)
    classes: tuple[Any, Any] | None = None

    def apply(self, columns: dict[str, nw.Series]) -> Design:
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
        names = tuple(self.spec.column_names[1:])
        for name, values in [*zip(names, X.T, strict=True), ("the response", y)]:
            if values is not None and (bad := ~np.isfinite(values)).any():
                raise ValueError(
                    f"{name} is not finite at row {rows[bad][0]}, and dropping rows does not "
                    "cure it. Compute it as a column of the frame first."
                )
        return Design(_Matrix.named(X, names), y, names, rows, self.classes, self)

    def read(self, columns: dict[str, nw.Series], used: list[_Expression]) -> pd.DataFrame:
        """The columns in use, in plain dtypes, indexed by position."""
        data = {}
        for name in dict.fromkeys(name for part in used for name in part.columns):
            if name not in columns:
                close = difflib.get_close_matches(name, columns) or columns
                raise ValueError(
                    f"The frame has no column {name!r}; it has {_listed(close)}. "
                    "Put `backticks` around a name with spaces or punctuation."
                )
            values = _plain(name, columns[name])
            numeric = pd.api.types.is_numeric_dtype(values)
            if name in self.numeric:
                if self.numeric[name] and not numeric:
                    raise ValueError(
                        f"Column {name!r} held numbers in training, but now holds text or "
                        f"categories: {_listed(values.dropna())}. Convert it to numbers."
                    )
                values = values if self.numeric[name] else values.astype(object)
            elif any(name in part.columns and not part.categorical for part in used):
                _check_text(name, values)
            self.numeric.setdefault(name, numeric)
            data[name] = values
        return pd.DataFrame(data, index=range(max(map(len, columns.values()), default=0)))

    def complete_rows(self, data: pd.DataFrame, used: list[_Expression]) -> pd.DataFrame:
        """Apply `missing` to each column, then to each step, before statistics are learnt."""
        for name in data:
            data = self.drop(data, data[[name]], f"Column {name!r}")
        data = data.astype(dict.fromkeys(data.select_dtypes("boolean"), bool))
        for step in (step for part in used for step in part.steps):
            values = _evaluate(step, data, copy.deepcopy(self.spec.transform_state))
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
            matrix = self.spec.get_model_matrix(data, context=_FUNCTIONS)
        except (FormulaicError, TypeError) as error:
            raise ValueError(
                f"Cannot encode {self.formula!r}. Wrap a term that gives text in C(...). {error}"
            ) from error
        self.spec = matrix.model_spec
        for part in self.features:
            _, state = self.spec.encoder_state.get(part.name, (None, {}))
            if "categories" in state:
                values = part.evaluate(data, self.spec.transform_state)
                _check_seen(part.name, values.iloc[:, 0], state["categories"])
        return np.array(np.asarray(matrix)[:, 1:], dtype=np.float64, order="C")

    def encode_response(self, part: _Expression, data: pd.DataFrame, training: bool) -> np.ndarray:
        table = part.evaluate(data, self.spec.transform_state)
        if table.shape[1] != 1:
            raise ValueError(f"The response {part.name!r} must be one column.")
        values = table.iloc[:, 0]
        if training and (
            values.dtype.kind not in "fiu" or part.categorical or self.positive is not None
        ):
            self.classes = _classes(part.name, values, self.positive)
        if self.classes is None:
            return values.to_numpy(np.float64, copy=True)
        if values.dtype.kind in "fiu" and isinstance(self.classes[0], bool):
            values = values.astype(object).replace({0: False, 1: True})
        _check_seen(part.name, values, self.classes)
        return np.array(values == self.classes[1], dtype=bool)


class _Matrix(np.ndarray):
    """An array that knows its `columns` for as long as only its rows are selected."""

    columns: tuple[str, ...] | None = None

    @staticmethod
    def named(values: np.ndarray, columns: tuple[str, ...] | None) -> Any:
        matrix = values.view(_Matrix)
        matrix.columns = columns
        return matrix

    def __getitem__(self, key: Any) -> Any:
        result = super().__getitem__(key)
        rest = key[1:] if isinstance(key, tuple) else ()
        whole = all(k is ... or (isinstance(k, slice) and k == slice(None)) for k in rest)
        return self.named(result, self.columns) if whole and np.ndim(result) == 2 else result

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        self.columns = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array is self:  # arithmetic in place
            self.columns = None
        return array[()] if return_scalar else array

    def sort(self, *args: Any, **kwargs: Any) -> None:
        super().sort(*args, **kwargs)
        self.columns = None

    def copy(self, order: Any = "C") -> Self:
        return self.named(super().copy(order), self.columns)

    def __copy__(self, memo: Any = None) -> Self:
        return self.copy()

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        return self.named, (np.asarray(self), self.columns)


def _parse(formula: str, columns: Collection[str]) -> tuple[Factor | None, SimpleFormula]:
    """The response and the terms, of which the first is the intercept."""

    def parse(dot: list[str]) -> Any:
        try:
            return Formula(formula, _context={"__formulaic_variables_available__": dot})
        except (FormulaicError, SyntaxError) as error:
            raise ValueError(
                f"Cannot read the formula {formula!r}. Put `backticks` around a name with spaces "
                f"or punctuation, and Q('...') around a Python keyword. {error}"
            ) from error

    if not isinstance(formula, str):
        raise TypeError(f'formula must be text such as "y ~ x", not {type(formula).__name__}.')
    if "1" in columns and re.search(r"`1`|[~+(]\s*\.(?!\w)", formula):
        raise ValueError("A formula cannot tell the column '1' from the intercept. Rename it.")
    left = getattr(parse(list(columns)), "lhs", SimpleFormula([]))
    if not isinstance(left, SimpleFormula) or sum(len(term.factors) for term in left) > 1:
        raise ValueError(f"{formula!r} has several responses. Write arithmetic as I(a + b).")
    response = left[0].factors[0] if left else None
    taken = _Expression(response, columns).columns if response else []
    parsed = parse([name for name in columns if name not in taken])
    terms = getattr(parsed, "rhs", parsed)
    if not isinstance(terms, SimpleFormula):
        raise ValueError(f"{formula!r} has several parts. Join terms with '+', not '|'.")
    if "1" not in map(str, terms):
        raise ValueError(
            f"{formula!r} removes the intercept, which is the model's to decide: X never has a "
            "constant column. Leave out '0' or '- 1', and use Model(..., intercept=False)."
        )
    return response, terms


def _columns(frame: Any) -> dict[str, nw.Series]:
    table = nw.from_native(frame, pass_through=True)
    if not isinstance(table, nw.DataFrame):
        raise TypeError(
            f"frame must be a pandas or polars DataFrame, not {type(frame).__name__}. "
            "Wrap other data in one, or collect() a lazy frame."
        )
    return {str(name): table.get_column(name) for name in table.columns}


def _plain(name: str, column: nw.Series) -> pd.Series:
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


def _check_names(parts: Iterable[_Expression]) -> None:
    """Formulaic files statistics under names stripped of punctuation, so those must differ."""
    seen: dict[str, str] = {}
    for name in (name for part in parts for name in part.columns):
        if (other := seen.setdefault(re.sub(r"\W", "_", name), name)) != name:
            raise ValueError(f"{other!r} and {name!r} differ only in punctuation. Rename one.")


def _check_text(name: str, values: pd.Series) -> None:
    """Refuse text that is mostly numbers or dates: each value would get its own coefficient."""
    if values.dtype != object or (counts := values.value_counts()).empty:
        return
    for kind, pattern in _DISGUISES.items():
        match = np.array([re.fullmatch(pattern, text) is not None for text in counts.index])
        if max(match.mean(), np.average(match, weights=counts)) > 0.5:
            others = "" if match.all() else f", beside {_listed(counts.index[~match])}"
            quoted = name if name.isidentifier() else f"`{name}`"
            raise ValueError(
                f"Column {name!r} holds {kind} as text: {_listed(counts.index[match])}{others}. "
                f"Convert it to numbers, or write C({quoted}) if these are categories."
            )


def _check_seen(name: str, values: pd.Series, levels: Iterable[Any]) -> None:
    unseen = pd.Index(list(levels)).get_indexer(values) < 0
    if unseen.any():
        raise ValueError(
            f"{name!r} has unseen categories {_listed(values[unseen])}; its levels are "
            f"{_listed(levels)}. Recode or remove those rows."
        )


def _classes(name: str, values: pd.Series, positive: Any) -> tuple[Any, Any]:
    """The (negative, positive) labels of a response."""
    levels = [False, True] if values.dtype == bool else pd.Categorical(values).categories.tolist()
    if len(levels) != 2:
        raise ValueError(
            f"The response {name!r} needs two classes, but has {len(levels)}: {_listed(levels)}. "
            f"To model one against the rest, write I({name} == {levels[0]!r})."
        )
    if positive is not None and positive not in levels:
        raise ValueError(f"positive={positive!r} is not a class of {name!r}: {_listed(levels)}.")
    first, second = levels
    return (second, first) if positive == first else (first, second)


def _categories(values: Any, *args: Any, **kwargs: Any) -> Any:
    """Formulaic's `C`, but a whole number is the level 4, never 4.0, whatever its dtype."""
    values = pd.Series(values)
    whole = values.dtype == float and (values % 1 == 0).all()
    return C(values.astype(np.int64) if whole else values, *args, **kwargs)


_FUNCTIONS = {"C": _categories}


def _evaluate(code: str, data: pd.DataFrame, state: dict[str, Any]) -> pd.DataFrame:
    scope = PandasMaterializer(data, context=_FUNCTIONS).layered_context
    try:
        values = stateful_eval(code, scope, None, state, None)
        table = pd.DataFrame(getattr(values, "__wrapped__", values))
        if len(table) != len(data):
            raise ValueError("it must give one value a row")
    except Exception as error:
        raise ValueError(f"Cannot compute {code}. {type(error).__name__}: {error}") from error
    return table


def _listed(values: Iterable[Any], limit: int = 6) -> str:
    distinct = list(dict.fromkeys(values))
    return ", ".join(map(repr, distinct[:limit])) + (", ..." if len(distinct) > limit else "")
