"""One factor of a formula: the columns that it reads, and its values."""

import ast
import builtins
import unicodedata
from collections.abc import Collection
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor
from formulaic.utils.code import sanitize_variable_names

from jaxlin.frames._arithmetic import ORDER
from jaxlin.frames._evaluation import Evaluation
from jaxlin.frames._functions import FUNCTIONS, STATEFUL

PROBED_ROWS = 64
FILLING = {"fillna", "isna", "isnan", "isnull", "isfinite", "nan_to_num", "notna", "notnull"}
FILLING |= {"bfill", "combine_first", "ffill", "interpolate"}
CHOOSING = {"where", "mask"}


class Expression:
    """A column's name or a piece of Python, with what it learnt from the training rows."""

    integers: frozenset[str] = frozenset()  # the columns that held them, and are now floats

    def __init__(self, factor: Factor, available: Collection[str]) -> None:
        self.name = factor.expr
        self.memory: dict[Any, Any] | None = None
        self.rowwise = True  # whether each training row's value came from that row alone
        bare = factor.eval_method is Factor.EvalMethod.LOOKUP
        reader = _Reader(available)
        self.tree = reader.quoted(self.name) if bare else reader.read(self.name)
        self.aliases, self.columns = reader.columns, list(reader.columns.values())
        self.function = _called(self.tree)
        if isinstance(self.tree, ast.Call) and self.function == "offset":
            if len(self.tree.args) != 1 or self.tree.keywords:
                raise ValueError(f"{self.name} must have one argument, as in offset(np.log(t)).")
            self.tree = self.tree.args[0]
        nodes = list(ast.walk(self.tree))
        self.categorical = self.function in ("C", "hashed")
        self.orders = any(type(node) in ORDER for node in nodes)
        self.filled = {self.aliases[name] for name in _filled(nodes) & self.aliases.keys()}
        # Where a value may go missing: transforms' arguments, innermost first, then the whole.
        calls = [n for n in nodes if isinstance(n, ast.Call) and _called(n) in STATEFUL and n.args]
        self.steps = [] if bare else [*(call.args[0] for call in reversed(calls)), self.tree]

    @property
    def labels(self) -> bool:
        """Whether it makes categories of one column as it stands, as `C(day)` does."""
        bare = isinstance(self.tree, ast.Call) and [*map(type, self.tree.args[:1])] == [ast.Name]
        return self.categorical and bare and len(self.columns) == 1

    def describe(self, step: ast.expr) -> str:
        text = ast.unparse(step)
        for alias in sorted(self.aliases, key=len, reverse=True):
            text = text.replace(alias, self.aliases[alias])
        return self.name if step is self.tree else text

    def trial(self, step: ast.expr, data: pd.DataFrame) -> Any:
        """A step's values, with nothing learnt from them."""
        return self._compute(step, data, {} if self.memory is None else self.memory)

    def evaluate(self, data: pd.DataFrame) -> Any:
        """The factor's values. The first call learns the statistics that later ones use."""
        memory = {} if self.memory is None else self.memory
        values = self._compute(self.tree, data, memory)
        learning, self.memory = self.memory is None, memory
        self.rowwise &= not self.steps or self._is_rowwise(data, table_of(values))
        if not learning:
            self.check_rowwise()
        return values

    def check_rowwise(self) -> None:
        if not self.rowwise:
            raise ValueError(
                f"A row's {self.name} depends on the rows beside it, so new rows cannot be encoded "
                "as the training rows were. Compute it as a column of the frame first, or use "
                "center(...) or scale(...), which keep their training statistics."
            )

    def _compute(self, node: ast.expr, data: pd.DataFrame, memory: dict[Any, Any]) -> Any:
        columns = {alias: data[name].reset_index(drop=True) for alias, name in self.aliases.items()}
        integers = {alias for alias, name in self.aliases.items() if name in self.integers}
        evaluation = Evaluation(columns, integers, len(data), memory, self.memory is None)
        try:
            values = evaluation.factor(node)
            if np.isscalar(values) or len(table_of(values)) != len(data):
                raise ValueError("It must give one value a row.")
        except Exception as error:
            cause = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
            raise ValueError(f"Cannot compute {self.describe(node)}. {cause}") from error
        return values

    def _is_rowwise(self, data: pd.DataFrame, table: pd.DataFrame) -> bool:
        """Whether some rows keep their values alone, and reversed and repeated. Ranks do not."""
        spaced = np.unique(np.linspace(0, len(data) - 1, PROBED_ROWS, dtype=int))
        gap = data[self.columns].isna().any(axis=1).to_numpy().argmax()
        values = table.to_numpy()
        other = (values != values[0]).any(axis=1).argmax()  # than the first
        for rows in (*np.unique([0, gap, other, len(data) - 1])[:, None], spaced[::-1].repeat(2)):
            try:
                alone = table_of(self.trial(self.tree, data.iloc[rows])).to_numpy()
            except ValueError:
                return False
            if not _same(alone, values[rows]):
                return False
        return True


def table_of(values: Any) -> pd.DataFrame:
    return pd.DataFrame(getattr(values, "__wrapped__", values))


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    if a.shape == b.shape and a.dtype.kind == b.dtype.kind == "f":
        return np.allclose(a, b, rtol=1e-9, atol=1e-12 * np.abs(b).max(initial=0))
    return np.array_equal(a, b)


def _called(node: ast.AST) -> str:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else ""


def _filled(nodes: list[ast.AST]) -> set[str]:
    """The names whose gaps a term deals with. Other functions may read a gap as a value."""
    calls: list[Any] = [(getattr(n.func, "attr", ""), n) for n in nodes if isinstance(n, ast.Call)]
    inside = [part for name, call in calls if name in FILLING for part in ast.walk(call)]
    if inside:  # as in np.where(x.isna(), z, x), a gap that is chosen shows in the result
        for call in (call for name, call in calls if name in CHOOSING):
            inside += [call.func.value, *call.args[1:], *(option.value for option in call.keywords)]
    return {part.id for part in inside if isinstance(part, ast.Name)}


def _is_text(node: ast.AST) -> TypeGuard[Any]:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _works_on_characters(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_text(node.left) or _is_text(node.right)
    if isinstance(node, ast.keyword):
        return node.arg == "regex"
    return isinstance(node, ast.Attribute) and node.attr in ("str", "char", "strings")


class _Reader(ast.NodeTransformer):
    """Parses Python, and notes which identifier stands for each column that it reads."""

    def __init__(self, available: Collection[str]) -> None:
        self.available = available
        self.backticked: dict[str, str] = {}
        self.columns: dict[str, str] = {}
        self.bound: set[str] = set()  # by a lambda or a comprehension

    def read(self, code: str) -> ast.expr:
        code = sanitize_variable_names(code, {}, self.backticked, template="_backticked_{}")
        tree = ast.parse(code, mode="eval").body
        for node in ast.walk(tree):
            if isinstance(node, ast.arg):
                self.bound.add(node.arg)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self.bound.add(node.id)
        tree = self.visit(tree)
        if not any(map(_works_on_characters, ast.walk(tree))):
            for node in ast.walk(tree):  # a label loses its spaces, as the data's did
                if _is_text(node):
                    node.value = node.value.strip()
        return tree

    def quoted(self, column: str) -> ast.expr:
        self.columns[alias := f"_column_{len(self.columns)}"] = column
        return ast.Name(alias, ast.Load())

    def visit_Name(self, node: ast.Name) -> ast.expr:
        name = self.backticked.get(node.id, node.id)
        if name not in self.available:  # Python reads a micro sign, for one, as a Greek letter
            name = {unicodedata.normalize("NFKC", c): c for c in self.available}.get(name, name)
        known = name in FUNCTIONS or name in self.bound or hasattr(builtins, name)
        if name in self.available or not known:
            self.columns[node.id] = name
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        """A dot may be part of a name, as in R's `Sepal.Length`."""
        name = ast.unparse(node)
        return self.quoted(name) if name in self.available else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if _called(node) == "Q" and node.args:
            return self.quoted(ast.literal_eval(node.args[0]))
        if not _called(node):  # what is called is never a column
            self.generic_visit(node.func)
        node.args = list(map(self.visit, node.args))
        node.keywords = list(map(self.visit, node.keywords))
        return node
