"""Computing a piece of Python on a frame's columns, and remembering its statistics."""

import ast
import builtins
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxlin.frames._arithmetic import (
    ARITHMETIC,
    COMPARISONS,
    LOGIC,
    check_brackets,
    compare,
    floats,
    operate,
)
from jaxlin.frames._functions import FUNCTIONS, call, hint
from jaxlin.frames._methods import COMPARING, attribute
from jaxlin.frames._spelling import as_integers, spells


@dataclass
class Evaluation:
    """One pass over `n` rows.

    While `learning`, any part whose value is not one a row, such as `x.mean()`, goes into `memory`,
    as does the state of `scale`, `poly` and the splines. Later passes take them from there.
    """

    columns: dict[str, pd.Series]
    integers: set[str]  # those that the frame held as such
    n: int
    memory: dict[Any, Any]
    learning: bool

    def value(self, node: ast.expr) -> Any:
        if (key := ast.dump(node)) in self.memory:
            return self.memory[key]
        value = self.compute(node)
        if self.learning and self.is_statistic(value):
            self.memory[key] = value
        return value

    def compute(self, node: ast.expr) -> Any:
        value = self.value
        for side in (node.left, *node.comparators) if isinstance(node, ast.Compare) else ():
            if isinstance(side, ast.BinOp) and type(side.op) in LOGIC:
                check_brackets(value(side.left), value(side.right))
        match node:
            case ast.BinOp(left, op, right) if type(op) in ARITHMETIC | LOGIC:
                return operate(type(op), value(left), value(right), self.learning)
            case ast.UnaryOp(ast.USub(), operand):
                return operate(ast.Mult, -1, value(operand), self.learning)
            case ast.UnaryOp(ast.Invert(), operand):
                return ~value(operand)
            case ast.Compare(left, [op], [right]) if type(op) in COMPARISONS:
                return compare(type(op), self.as_stored(left), self.as_stored(right))
            case ast.Call(function, args, keywords) if all(keyword.arg for keyword in keywords):
                options = {keyword.arg: value(keyword.value) for keyword in keywords}
                state = self.memory.setdefault(("state", ast.dump(node)), {})
                callee = self.function(function, spelling=any(map(spells, [*args, *keywords])))
                return call(callee, self.values(args), options, state, self.learning)
            case ast.Attribute(owner, name):
                return attribute(self.as_stored(owner) if name in COMPARING else value(owner), name)
            case ast.Subscript(owner, index):
                return value(owner)[value(index)]
            case ast.List(items):
                return self.values(items)
            case ast.Tuple(items):
                return tuple(self.values(items))
        code = compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")
        wide = {k: v.astype(float) for k, v in self.columns.items() if v.dtype == np.float32}
        whole = {k: as_integers(self.columns[k]) for k in self.integers if spells(node)}
        return eval(code, FUNCTIONS | self.columns | wide | whole)

    def as_stored(self, node: ast.expr) -> Any:
        """A column is compared at its own precision, since float32's 0.1 is not float64's."""
        column = self.columns.get(node.id) if isinstance(node, ast.Name) else None
        return self.value(node) if column is None else column

    def values(self, nodes: list[ast.expr]) -> list[Any]:
        found: list[Any] = []
        for node in nodes:
            found.extend(
                self.value(node.value) if type(node) is ast.Starred else [self.value(node)]
            )
        return found

    def function(self, node: ast.expr, spelling: bool) -> Any:
        """What is called is never a column, so a column may be named `scale` or `log`."""
        if spelling and isinstance(node, ast.Attribute) and node.attr in ("apply", "astype", "map"):
            read = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
            if read & self.columns.keys() <= self.integers:
                return attribute(as_integers(self.value(node.value)), node.attr)
        if not isinstance(node, ast.Name):
            return self.value(node)
        if found := FUNCTIONS.get(node.id) or getattr(builtins, node.id, None):
            return found
        raise ValueError(hint(node.id))

    def is_statistic(self, value: Any) -> bool:
        if isinstance(value, np.ndarray | pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
            return self.n not in value.shape
        if isinstance(value, dict):
            return all(map(pd.api.types.is_scalar, value.values()))
        if isinstance(value, list | tuple):
            return len(value) != self.n and all(map(pd.api.types.is_scalar, value))
        return pd.api.types.is_scalar(value)

    def factor(self, node: ast.expr) -> Any:
        """A value as formulaic encodes it: floats, booleans, categories, or its own wrapper."""
        values = self.value(node)
        if hasattr(values, "__formulaic_metadata__"):
            return values
        if np.ndim(values) == 1:
            values = pd.Series(values).reset_index(drop=True)
            if values.dtype == "category":
                return values.cat.remove_unused_categories()
            if values.dtype == bool:
                return values
        return floats(values, self.learning)
