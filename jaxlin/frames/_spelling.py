"""Integers as text. A term computes in floats, but the code 101 must not be spelt "101.0"."""

import ast
from typing import Any

import pandas as pd

SPELLING = ("str", "string", "repr", "format")


def spells(node: ast.AST) -> bool:
    """Whether this piece of Python may turn a number into text."""
    for part in ast.walk(node):
        match part:
            case ast.Name(word) | ast.Constant(word) if word in SPELLING:
                return True
            case ast.JoinedStr() | ast.Attribute(attr="format"):
                return True
    return False


def as_integers(values: Any) -> Any:
    """Each whole number in a column of floats as Python's own."""
    if not (isinstance(values, pd.Series) and values.dtype.kind == "f"):
        return values
    return pd.Series([int(v) if v.is_integer() else v for v in values], values.index, object)
