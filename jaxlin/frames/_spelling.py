"""Numbers as text. A term computes in floats, but the code 101 must not be spelt "101.0"."""

import ast
from decimal import Decimal
from typing import Any

import pandas as pd

from jaxlin._input.designs import NUMBER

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


Spellings = dict[Decimal, list[str]]


def spellings(text: pd.Series) -> Spellings:
    """The ways in which some text spells each number among its values."""
    found: Spellings = {}
    for word in filter(NUMBER.fullmatch, text.dropna().unique()):
        found.setdefault(Decimal(word), []).append(word)
    return found


def as_spelt(name: str, numbers: pd.Series, spelt: Spellings) -> pd.Series:
    """Numbers as the training text spelt them. A few rows of a CSV file may be read as numbers."""

    def word(number: Any) -> str:
        text = str(number).removesuffix(".0")
        first, *others = spelt.get(Decimal(text), [text]) if NUMBER.fullmatch(text) else [text]
        if others:
            raise ValueError(
                f"Column {name!r} held text in training, so its number {text} could be {first!r} "
                f"or {others[0]!r}. Read it as text."
            )
        return first

    words = {number: word(number) for number in numbers.dropna().unique()}
    return pd.Series([words.get(number) for number in numbers], dtype=object)
