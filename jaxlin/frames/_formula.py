"""Reading a formula as a response, terms and offsets."""

import re
from collections.abc import Collection
from typing import NamedTuple

from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Factor, Term, Token

from jaxlin.frames._expression import Expression
from jaxlin.frames._operators import Operators


class Parts(NamedTuple):
    response: Expression | None
    terms: SimpleFormula  # each factor is looked up by its name, among the features' values
    features: list[Expression]
    offsets: list[Expression]


def parse(formula: str, columns: Collection[str]) -> Parts:
    if not isinstance(formula, str):
        raise TypeError(f'formula must be text such as "y ~ x", not {type(formula).__name__}.')
    if "1" in columns and re.search(r"`1`|[~+(]\s*\.(?!\w)", formula):
        raise ValueError("A formula cannot tell the column '1' from the intercept. Rename it.")
    try:
        response = _response(formula, columns)
        terms = _terms(formula, columns, response)
        factors = dict.fromkeys(f for term in terms for f in term.factors if not is_literal(f))
        parts = [Expression(factor, columns) for factor in factors]
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(
            f"Cannot read the formula {formula!r}. Write arithmetic, or a chain of methods, "
            "inside I(...). Put `backticks` around a name with spaces or punctuation, and Q('...') "
            f"around a Python keyword or a name with a sign such as ². {error}"
        ) from error
    offsets = {part.name: part for part in parts if part.function == "offset"}
    kept = []
    for term in terms:
        if not any(factor.expr in offsets for factor in term.factors):
            kept.append(Term(f if is_literal(f) else _lookup(f.expr) for f in term.factors))
        elif len(term.factors) > 1:
            raise ValueError(f"An offset has no coefficient, so it cannot be part of {term}.")
    features = [part for part in parts if part.name not in offsets]
    return Parts(response, SimpleFormula(kept), features, list(offsets.values()))


def _response(formula: str, columns: Collection[str]) -> Expression | None:
    root = DefaultFormulaParser().get_ast(formula)
    if not isinstance(root, ASTNode) or root.operator.symbol != "~" or root.operator.arity != 2:
        return None
    left = next(iter(root.args))
    if not isinstance(left, Token) or is_literal(left.to_factor()):
        raise ValueError(
            f"{formula!r} has several responses, or arithmetic outside I(...). Write I(a + b) for "
            "a sum, cbind(successes, failures) for binomial counts, or pair(a, b) for two columns."
        )
    return Expression(left.to_factor(), columns)


def _terms(formula: str, columns: Collection[str], response: Expression | None) -> SimpleFormula:
    parser = DefaultFormulaParser(Operators(response=response.name if response else ""))
    others = [name for name in columns if not response or name not in response.columns]
    parsed = parser.get_terms(formula, context={"__formulaic_variables_available__": others})
    terms = parsed.rhs if response else parsed.root
    if isinstance(terms, tuple):
        raise ValueError(f"{formula!r} has several parts. Join terms with '+', not '|'.")
    return SimpleFormula(terms)


def is_literal(factor: Factor) -> bool:
    return factor.eval_method is Factor.EvalMethod.LITERAL


def _lookup(name: str) -> Factor:
    return Factor(name, eval_method="lookup")
