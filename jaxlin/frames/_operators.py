"""The operators between terms: formulaic's, except that no term vanishes and none explodes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.types import Operator, OrderedSet

from jaxlin._input.limits import check_count

MOST_TERMS = 100_000
Terms = Any  # an ordered set of formulaic's terms


@dataclass
class Operators(DefaultOperatorResolver):
    response: str = ""

    @property
    def operators(self) -> list[Operator]:
        rules: dict[str, Callable[..., Terms]] = {"-": self.minus, "**": power, "^": power}
        rules |= dict.fromkeys(["*", ":", "/", "in"], product)
        return [
            Operator(
                usual.symbol,
                arity=usual.arity,
                precedence=usual.precedence,
                associativity=usual.associativity,
                fixity=usual.fixity,
                to_terms=partial(rules[usual.symbol], usual),
            )
            if usual.symbol in rules
            else usual
            for usual in super().operators
        ]

    def minus(self, usual: Operator, *sides: Terms) -> Terms:
        present = {"1", self.response, *(factors(sides[0]) if len(sides) == 2 else ())}
        for name in factors(sides[-1]):
            if name not in present:
                raise ValueError(
                    f"'-' removes a term from those before it, and {name!r} is not among them. "
                    f"For arithmetic, write I(a - {name}) or I(-{name})."
                )
        return usual.to_terms(*sides)


def product(usual: Operator, left: Terms, right: Terms) -> Terms:
    if usual.symbol in "*:":
        _check_terms(len(left) * len(right) + (len(left) + len(right)) * (usual.symbol == "*"))
    terms = usual.to_terms(left, right)
    if left and right and terms <= left | right:
        _refuse_idle(f"{_written(left)} {usual.symbol} {_written(right)}", factors(right)[0], 2)
    return terms


def power(usual: Operator, base: Terms, exponent: Terms) -> Terms:
    """Every interaction of up to so many terms."""
    written, name = " + ".join(map(str, exponent)), next(iter(factors(base)), "x")
    if not written.isdecimal() or (order := int(written)) < 1:
        raise ValueError(
            f"'{usual.symbol}' crosses terms, so its exponent must be a whole number of at least "
            f"1. For a power, write I({name}**{written or 'k'})."
        )
    count, terms = 0, base
    for k in range(1, min(order, len(base)) + 1):
        _check_terms(count := count + math.comb(len(base), k))
    for _ in range(min(order, len(base)) - 1):
        terms = OrderedSet(one * other for one in terms for other in base)
    if order > 1 and terms <= base:
        _refuse_idle(f"{_written(base)}{usual.symbol}{order}", name, order)
    return terms


def factors(terms: Terms) -> list[str]:
    return [factor.expr for term in terms for factor in term.factors]


def _written(terms: Terms) -> str:
    text = " + ".join(map(str, terms))
    return text if len(factors(terms)) == 1 else f"({text})"


def _refuse_idle(written: str, name: str, order: int) -> None:
    raise ValueError(
        f"{written} adds no term: outside I(...), operators cross terms, and a term crossed with "
        f"itself is itself. For a power, write I({name}**{order}) or poly({name}, {order})."
    )


def _check_terms(count: int) -> None:
    check_count(count, MOST_TERMS, "terms", purpose="The formula", remedy="Cross fewer of them.")
