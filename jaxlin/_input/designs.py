"""What the verbs know of a formula: the arrays that it made, and what it said about them."""

import json
import re
import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from jaxlin._labels import Names
from jaxlin._warnings import warn

Terms = tuple[tuple[str, Names], ...]


class Schema(NamedTuple):
    """What a formula said about a matrix."""

    names: Names
    terms: Terms = ()  # each term, with the names of its columns
    intercept: bool = True  # false if the formula removed it
    offset: bool = False  # whether the formula has one
    learnt: tuple[int, ...] = ()  # for each column, a `digest` of its levels and statistics
    contrasts: Names = ()  # the terms that leave a level to the intercept


NUMBER = re.compile(r"[-+]?\d*\.?\d+([eE][-+]?\d{1,3})?")
COUNTS = Schema(("successes", "trials"))
RELEARNT = (
    "{this} learnt other statistics, levels or classes than {that}, so its numbers mean something "
    "else. Make one design, and encode further rows by its transform(frame)."
)


class Matrix(np.ndarray):
    """An array that knows its `schema` for as long as only its rows are selected."""

    schema: Schema | None = None

    @staticmethod
    def of(values: np.ndarray, schema: Schema | None) -> Any:
        matrix = values.view(Matrix)
        matrix.schema = schema
        return matrix

    @property
    def columns(self) -> Names | None:
        return None if self.schema is None else self.schema.names

    def __getitem__(self, key: Any) -> Any:
        result = super().__getitem__(key)
        rest = key[1:] if isinstance(key, tuple) else ()
        whole = all(k is ... or (isinstance(k, slice) and k == slice(None)) for k in rest)
        return self.of(result, self.schema) if whole and np.ndim(result) == 2 else result

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        self.schema = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array is self:  # arithmetic in place
            self.schema = None
        return array[()] if return_scalar else array

    def sort(self, *args: Any, **kwargs: Any) -> None:
        super().sort(*args, **kwargs)
        self.schema = None

    def copy(self, order: Any = "C") -> Self:
        return self.of(super().copy(order), self.schema)

    def __copy__(self, memo: Any = None) -> Self:
        return self.copy()

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (np.asarray(self), self.schema)


@dataclass(frozen=True, eq=False, repr=False)
class Encoded:
    """The part of a `frames.Design` that can stand for `X`, `y` and `offset`."""

    X: np.ndarray
    y: np.ndarray | None
    offset: np.ndarray | None
    rows: np.ndarray
    _kept: Any  # whether each row of the frame was kept; a series, if the frame had an index
    classes: tuple[Any, ...] | None

    @property
    def _alphabetical(self) -> bool:
        """Whether the order of `classes` comes only from sorting text."""
        return False

    @property
    def _response_learnt(self) -> list[Any]:
        """The statistics behind a response such as `center(y)`."""
        return []


def schema_of(X: Any) -> Schema | None:
    X = X.X if isinstance(X, Encoded) else X
    return X.schema if isinstance(X, Matrix) else None


def supplied_classes(X: Any, y: Any) -> tuple[Any, ...] | None:
    """Those of the response, where a design supplies it."""
    return X.classes if y is None and isinstance(X, Encoded) else None


def digest(values: Any) -> int:
    """A number above 0 that tells different values apart, and that float32 holds exactly."""
    text = json.dumps(values, skipkeys=True, default=lambda a: str(np.asarray(a).tolist()))
    return zlib.crc32(text.encode()) % 2**23 + 1


def encoding_of(X: Any, y: Any, names: Names | None = None) -> np.ndarray | None:
    """Digests of what a design learnt for these columns, and for its response; 0 where unknown."""
    if not (schema := schema_of(X)):
        return None
    learnt = dict(zip(schema.names, schema.learnt, strict=False))
    columns = digest([learnt.get(name) for name in names or schema.names]) if learnt else 0
    supplied = y is None and isinstance(X, Encoded)
    response = [*map(str, X.classes or ()), *X._response_learnt] if supplied else []
    return np.array([columns, digest(response) if response else 0], np.int32)


def relearnt(one: Any, other: Any) -> bool:
    """Whether two of those differ, where both are known."""
    if one is None or other is None:
        return False
    one, other = np.asarray(one), np.asarray(other)
    return bool(np.any((one != other) & (one > 0) & (other > 0)))


def check_not_design(name: str, value: Any) -> None:
    if isinstance(value, Encoded):
        raise TypeError(f"{name} is a whole design. Pass its X or its y.")


def check_measured(X: Any, y: Any) -> None:
    """For a likelihood of amounts: raise if the response would be the positions of classes."""
    classes = supplied_classes(X, y)
    if not classes or (len(classes) == 2 and _are_no_amounts(classes)):
        return  # an indicator is an amount
    raise ValueError(
        f"The response is one of {len(classes)} classes, which begin {list(classes[:3])}, but the "
        "likelihood is for amounts. Convert that column to numbers, or use categorical(). To fit "
        "the classes' positions, pass design.X and design.y."
    )


def _are_no_amounts(classes: tuple[Any, ...]) -> bool:
    """Whether they are 0 and 1, or words."""
    words = all(isinstance(c, str) for c in classes) and not all(map(NUMBER.fullmatch, classes))
    return words or all(c in (0, 1, "0", "1") for c in classes)


def check_graded(X: Any, y: Any, scores: int) -> None:
    """With too few `scores` to treat the classes alike, a likelihood must go by their order."""
    if (classes := supplied_classes(X, y)) and scores < len(classes) - 1 and X._alphabetical:
        warn(
            f"The likelihood takes the response's classes as grades, but their order, {classes}, "
            "is only alphabetical. Declare it, as in C(y, levels=[...]) ~ x, or by an ordered "
            "categorical."
        )


def check_positions(X: Any, y: Any) -> None:
    """For a likelihood of classes: warn if a concrete `y` holds a design's own labels uncoded."""
    if not (isinstance(X, Encoded) and X.classes and X.y is not None):
        return
    y, labels = np.asarray(y), np.asarray(X.classes)[X.y.astype(int)]
    if np.array_equal(y, labels) and not np.array_equal(y > 0 if X.y.dtype == bool else y, X.y):
        warn(
            "y holds the response's own labels, but the design codes each by its position in "
            f"{list(X.classes)}. Leave y out, or pass design.y."
        )


def check_formula(
    X: Any, y: Any = None, *, intercept: bool, trials: bool = False, located: bool = False
) -> None:
    """Raise if the formula behind `X` and `y` meant another model.

    Args:
        X: As the caller gave it.
        y: As the caller gave it.
        intercept: Whether the model has an intercept.
        trials: Whether its likelihood reads `y` as (successes, trials).
        located: Whether its likelihood estimates what may stand for an intercept, as cut points do.
    """
    schema = schema_of(X) or Schema(())
    if intercept and not schema.intercept:
        raise ValueError(
            "The formula removes the intercept, but the model has one. Use "
            "Model(..., intercept=False), or leave '0' or '- 1' out of the formula. For a column a "
            "level and an intercept too, as group effects under a prior need, pass "
            "np.asarray(design.X)."
        )
    if schema.contrasts and not (intercept or located):
        warn(
            f"The formula leaves a level of {schema.contrasts[0]} to the intercept, but the model "
            "has none, so nothing fits that level. Add '0 +' to the formula for a column a level. "
            "If you mean this, pass np.asarray(design.X)."
        )
    if not trials and schema_of(X.y if y is None and isinstance(X, Encoded) else y) == COUNTS:
        raise ValueError(
            "cbind(successes, failures) is a response for binomial(). For two columns as they "
            "stand, such as a value and its precision, write pair(a, b)."
        )
