"""Reading a formula as a response and terms."""

import re
from collections.abc import Collection
from typing import Any

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor

from jaxlin.frames._expression import Expression


def parse(formula: str, columns: Collection[str]) -> tuple[Factor | None, SimpleFormula]:
    """The response and the terms, of which the first is the intercept."""

    def read(dot: list[str]) -> Any:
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
    left = getattr(read(list(columns)), "lhs", SimpleFormula([]))
    if not isinstance(left, SimpleFormula) or sum(len(term.factors) for term in left) > 1:
        raise ValueError(f"{formula!r} has several responses. Write arithmetic as I(a + b).")
    response = left[0].factors[0] if left else None
    taken = Expression(response, columns).columns if response else []
    parsed = read([name for name in columns if name not in taken])
    terms = getattr(parsed, "rhs", parsed)
    if not isinstance(terms, SimpleFormula):
        raise ValueError(f"{formula!r} has several parts. Join terms with '+', not '|'.")
    if "1" not in map(str, terms):
        raise ValueError(
            f"{formula!r} removes the intercept, which is the model's to decide: X never has a "
            "constant column. Leave out '0' or '- 1', and use Model(..., intercept=False)."
        )
    return response, terms
