"""Arithmetic inside a term, which is on numbers whatever a column's type.

Left to themselves, booleans add as "or", small integers overflow, and text times 2 is longer text.
Numbers too long for a float stay Python objects until a difference has made them short.
"""

import ast
import operator
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from jaxlin._input.arrays import ROUNDING_ALLOWED

NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
EXACT = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
EXACT |= {ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod}
ARITHMETIC = EXACT | {ast.Div: operator.truediv, ast.Pow: operator.pow}
LOGIC = {ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor}
ORDER = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
COMPARISONS = ORDER | {ast.Eq: operator.eq, ast.NotEq: operator.ne}


def kind_of(values: Any) -> str:
    """Whether a value or a column is "boolean", "number", "text" or "other"."""
    if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
        values = values.dtype.categories
    found = _inferred(values)
    return (
        "number" if found in NUMBERS else {"boolean": found, "string": "text"}.get(found, "other")
    )


def _inferred(values: Any) -> str:
    flat = values if isinstance(values, pd.Series | pd.Index) else np.ravel(values)
    return pd.api.types.infer_dtype([values] if np.isscalar(values) else flat)


def floats(values: Any, strict: bool) -> Any:
    """Columns of booleans or numbers as floats. If `strict`, rounding may not blur their values."""
    if not _is_column(values) or kind_of(values) not in ("boolean", "number"):
        return values
    result = values.astype(float)
    if strict and values.dtype == object and len(set(np.ravel(values))) > 1:
        low, high = np.nanmin(result), np.nanmax(result)
        if np.spacing(max(-low, high)) > ROUNDING_ALLOWED * (high - low):
            raise ValueError(
                f"Values near {high:.3g} differ in digits that a float does not have. Subtract a "
                "whole number first, as in I(t - t.min()), or write C(t) for categories."
            )
    return result


def operate(op: type[ast.operator], left: Any, right: Any, strict: bool) -> Any:
    kinds = {kind_of(left), kind_of(right)}
    if op is ast.BitXor and kinds != {"boolean"}:
        raise ValueError("Inside a term, a power is written **, not ^.")
    if op in LOGIC:
        return LOGIC[op](left, right)
    if (op is ast.Mult and kinds == {"boolean"}) or not (_is_column(left) or _is_column(right)):
        return ARITHMETIC[op](left, right)
    if op is ast.Add and kinds == {"text"}:
        return _objects(left) + _objects(right)
    if "text" in kinds:
        raise ValueError("Arithmetic needs numbers, not text. To cross categories, write a:b.")
    if op in EXACT and _is_exact(left) and _is_exact(right):
        return EXACT[op](left, right)
    return ARITHMETIC[op](floats(left, strict), floats(right, strict))


def check_brackets(left: Any, right: Any) -> None:
    """For the sides of a `&` or `|` that is itself compared. Unlike R, Python does those first."""
    sides = left, right
    if not (all(map(_are_flags, sides)) or {*map(_inferred, sides)} == {"integer"}):
        raise ValueError("Beside & or |, each comparison needs brackets, as in (x > 1) & (z < 5).")


def _are_flags(values: Any) -> bool:
    binary = isinstance(values, pd.Series) and values.dropna().isin([0, 1]).all()
    return binary or kind_of(values) == "boolean"


def compare(op: type[ast.cmpop], left: Any, right: Any) -> Any:
    """A comparison, which is missing where either side is."""
    left, right = (_objects(v) if _unordered_numbers(v) else v for v in (left, right))
    result = COMPARISONS[op](left, right)
    if np.ndim(result) == 1 and np.any(missing := np.logical_or(pd.isna(left), pd.isna(right))):
        return pd.Series(result, dtype="boolean").mask(np.broadcast_to(missing, len(result)))
    return result


def _is_column(values: Any) -> bool:
    return isinstance(values, pd.Series | np.ndarray)


def _is_exact(values: Any) -> bool:
    return values.dtype == object if _is_column(values) else isinstance(values, int | Decimal)


def _objects(values: Any) -> Any:
    return values.astype(object) if _is_column(values) else values


def _unordered_numbers(values: Any) -> bool:
    dtype = getattr(values, "dtype", None)
    return (
        isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered and kind_of(values) == "number"
    )
