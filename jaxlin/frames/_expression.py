"""The Python inside a formula: the columns that it reads, and its values."""

import ast
import builtins
import re
from collections.abc import Collection, Iterable
from typing import Any

import pandas as pd
from formulaic.materializers import PandasMaterializer
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names
from formulaic.utils.stateful_transforms import stateful_eval

from jaxlin.frames._levels import categories

STATEFUL = {n for n, f in TRANSFORMS.items() if hasattr(f, "__is_stateful_transform__")} - {"Q"}
FUNCTIONS = {"C": categories}


class Expression:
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
        stateful = [call for call in calls if ast.unparse(call.func) in STATEFUL]
        self.steps = [ast.unparse(call.args[0]) for call in reversed(stateful)] + [self.name]
        self.categorical = self.name.startswith(("C(", "hashed("))

    def evaluate(self, data: pd.DataFrame, state: dict[str, Any]) -> pd.DataFrame:
        return evaluate(self.name, data, state) if self.steps else data[[self.name]]


def evaluate(code: str, data: pd.DataFrame, state: dict[str, Any]) -> pd.DataFrame:
    scope = PandasMaterializer(data, context=FUNCTIONS).layered_context
    try:
        values = stateful_eval(code, scope, None, state, None)
        table = pd.DataFrame(getattr(values, "__wrapped__", values))
        if len(table) != len(data):
            raise ValueError("it must give one value a row")
    except Exception as error:
        raise ValueError(f"Cannot compute {code}. {type(error).__name__}: {error}") from error
    return table


def check_names(parts: Iterable[Expression]) -> None:
    """Formulaic files statistics under names stripped of punctuation, so those must differ."""
    seen: dict[str, str] = {}
    for name in (name for part in parts for name in part.columns):
        if (other := seen.setdefault(re.sub(r"\W", "_", name), name)) != name:
            raise ValueError(f"{other!r} and {name!r} differ only in punctuation. Rename one.")
