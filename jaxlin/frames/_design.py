"""`design` and its result."""

import copy
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
from formulaic import ModelSpec

from jaxlin.frames._columns import columns_of
from jaxlin.frames._expression import Expression, check_names
from jaxlin.frames._formula import parse
from jaxlin.frames._matrix import Matrix
from jaxlin.frames._recipe import Missing, Recipe


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """The arrays that `design` makes from a frame.

    Attributes:
        X: The features, float64 of shape (n, d), with no constant column. It carries `names` as
            `X.columns`, through row selection too, so fits and summaries pick them up.
        y: The response, of shape (n,): float64, or for two classes, true where the class is
            `positive`. `None` if the formula or the frame has no response.
        names: The name of each column of `X`.
        rows: The position in the frame of each row kept.
        classes: The (negative, positive) labels of a two-class response, or else `None`.
    """

    X: np.ndarray
    y: np.ndarray | None
    names: tuple[str, ...]
    rows: np.ndarray
    classes: tuple[Any, Any] | None
    _recipe: Recipe

    @property
    def positive(self) -> Any:
        """The class that `y` marks as true, or `None` for a numeric response."""
        return self.classes[1] if self.classes else None

    def transform(self, new_frame: Any, *, missing: Missing | None = None) -> "Design":
        """Encode new rows with the training categories, statistics and classes.

        Args:
            new_frame: A frame with the formula's columns, in any order. The response is optional.
            missing: As in `design`. By default, the choice that was made there.
        """
        recipe = copy.deepcopy(self._recipe)
        recipe.missing = missing or recipe.missing
        return _follow(recipe, columns_of(new_frame))

    def __repr__(self) -> str:
        positive = f", positive={self.positive!r}" if self.classes else ""
        return f"Design({self._recipe.formula!r}, shape={self.X.shape}{positive})"


def design(formula: str, frame: Any, *, missing: Missing = "raise", positive: Any = None) -> Design:
    """Turn a formula and a data frame into the `X` and `y` of a linear model.

    Text and categorical columns become indicators against their first level that occurs: first as
    declared, or else alphabetically. Spaces around text are ignored, and blank text is missing.
    `center`, `scale`, `poly` and the splines keep their training statistics in `transform`; plain
    Python, such as `I(x - x.mean())`, is computed afresh.

    Args:
        formula: In formulaic's grammar, such as `"np.log(price) ~ scale(area) * town + C(floor)"`.
            Backticks quote a name with spaces. It is run as Python, so it must be trusted.
        frame: A pandas or polars data frame, which is left unchanged.
        missing: Whether to "raise" for, or "drop", rows where a value that the formula uses or
            computes is missing or infinite.
        positive: Which of the response's two classes is positive. By default the second level.

    Examples:
        >>> import pandas as pd
        >>> homes = pd.DataFrame({"sold": ["no", "yes"], "area": [50, 70], "town": ["Ayr", "Ely"]})
        >>> train = design("sold ~ center(area) + town", homes)
        >>> train.names, train.positive
        (('center(area)', 'town[T.Ely]'), 'yes')
        >>> train.transform(pd.DataFrame({"town": ["Ely"], "area": [65]})).X.tolist()
        [[5.0, 1.0]]
    """
    columns = columns_of(frame)
    response, terms = parse(formula, columns)
    spec = ModelSpec(terms, output="numpy", na_action="ignore")
    recipe = Recipe(formula, missing, positive, spec)
    recipe.response = Expression(response, columns) if response else None
    factors = dict.fromkeys(factor for term in terms for factor in term.factors)
    recipe.features = [Expression(f, columns) for f in factors if f.eval_method.value != "literal"]
    check_names(part for part in [recipe.response, *recipe.features] if part and part.steps[1:])
    return _follow(recipe, columns)


def _follow(recipe: Recipe, columns: dict[str, nw.Series]) -> Design:
    X, y, rows = recipe.apply(columns)
    return Design(Matrix.named(X, recipe.names), y, recipe.names, rows, recipe.classes, recipe)
