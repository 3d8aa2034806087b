"""Turning the values of a formula's factors into the columns of `X`."""

import math
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.errors import FormulaicError

from jaxlin._input.designs import Terms
from jaxlin._input.limits import check_count, check_size
from jaxlin.frames._arithmetic import kind_of
from jaxlin.frames._expression import table_of
from jaxlin.frames._formula import is_literal
from jaxlin.frames._functions import declared_levels
from jaxlin.frames._levels import check_seen, listed

MOST_COLUMNS = 1_000_000


def encode(spec: ModelSpec, factors: dict[str, Any], n: int) -> tuple[np.ndarray, ModelSpec]:
    """`X`, and `spec` with the levels and columns that its first use gives it."""
    intercept, training = has_intercept(spec), spec.structure is None
    if not intercept:  # as in R, a flag then has a column for each of its values
        factors = {k: v.astype(object) if _is_flag(v) else v for k, v in factors.items()}
    width = _least_width(spec, factors) if training else len(spec.column_names)
    remedy = "Merge rare levels, cross fewer terms, or encode fewer rows at once."
    check_size((n, width), np.dtype(float), purpose="The formula", remedy=remedy)
    check_count(width, MOST_COLUMNS, "columns", purpose="The formula", remedy=remedy)
    for name, values in factors.items():  # formulaic would only warn
        levels = levels_of(spec, name) or declared_levels(values)
        if levels is not None and len(levels):
            check_seen(name, table_of(values).iloc[:, 0], levels)
    try:
        matrix = spec.get_model_matrix(pd.DataFrame(index=range(n)), context=factors)
    except (FormulaicError, TypeError) as error:
        raise ValueError(f"Cannot encode {spec.formula}. {error}") from error
    spec = matrix.model_spec
    for name in factors:
        levels = levels_of(spec, name) or []
        if hidden := [level for level in levels[intercept:] if str(level).startswith("__")]:
            raise ValueError(f"A level cannot begin with '__'. Rename {listed(hidden)}.")
    for term, columns in terms_of(spec):
        if not columns:
            raise ValueError(
                f"The term {term} gives no column: a category needs two levels or more among the "
                "rows kept. Leave the term out."
            )
    return np.array(np.asarray(matrix)[:, int(intercept) :], np.float64, order="C"), spec


def has_intercept(spec: Any) -> bool:
    return any(term.degree == 0 for term in spec.formula)


def levels_of(spec: Any, factor: str) -> list | None:
    return spec.encoder_state.get(factor, (None, {}))[1].get("categories")


def factors_of(spec: Any) -> list[list[str]]:
    """For each column of `X`, the factors that its term crosses."""
    terms = [part for part in spec.structure if part.term.degree]
    return [[factor.expr for factor in part.term.factors] for part in terms for _ in part.columns]


def terms_of(spec: Any) -> Terms:
    """Each term but the intercept, as it would be written, with the names of its columns."""
    return tuple(
        (":".join(factor.expr for factor in part.term.factors), _columns(part))
        for part in spec.structure
        if part.term.degree
    )


def _columns(part: Any) -> tuple[str, ...]:
    """`x:2` doubles a column, which formulaic still names `x`, as if a frame's would do for it."""
    numbers = [f.expr for f in part.term.factors if is_literal(f) and f.expr != "1"]
    return tuple(":".join([name, *numbers]) for name in part.columns)


def contrasts_of(spec: Any) -> tuple[str, ...]:
    """The terms that leave a level to the intercept: those of categories alone, if it has one."""
    parts = (part for part in spec.structure if part.term.degree and has_intercept(spec))
    return tuple(
        str(part.term)
        for part in parts
        if all(levels_of(spec, factor.expr) for factor in part.term.factors)
    )


def _least_width(spec: Any, factors: dict[str, Any]) -> int:
    """A close lower bound on the number of columns, before any is made.

    A term has at least its factors' contrasts multiplied, and with the terms below it, at least
    their levels multiplied.
    """
    widths = {name: _widths(values) for name, values in factors.items()}
    terms = [[widths.get(f.expr, (1, 1)) for f in term.factors] for term in spec.formula]
    contrasts = sum(math.prod(least for least, _ in term) for term in terms)
    return max([contrasts, *(math.prod(most for _, most in term) for term in terms)])


def _widths(values: Any) -> tuple[int, int]:
    """A factor's columns, with its first level left out and kept."""
    if not is_categorical(values):
        return (table_of(values).shape[1],) * 2
    levels = declared_levels(values)
    count = int(table_of(values).iloc[:, 0].nunique()) if levels is None else len(levels)
    return count - 1, count


def is_categorical(values: Any) -> bool:
    if metadata := getattr(values, "__formulaic_metadata__", None):
        return metadata.kind.value == "categorical"
    return isinstance(values, pd.Series) and values.dtype.kind not in "bf"


def _is_flag(values: Any) -> bool:
    return type(values) is pd.Series and not is_categorical(values) and kind_of(values) == "boolean"
