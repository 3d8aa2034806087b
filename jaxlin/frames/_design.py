"""`design` and its result."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec

from jaxlin._input.designs import Encoded
from jaxlin._labels import index_of
from jaxlin.frames._columns import columns_of
from jaxlin.frames._formula import parse
from jaxlin.frames._recipe import Missing, Recipe


@dataclass(frozen=True, eq=False, repr=False)
class Design(Encoded):
    """The arrays that `design` makes from a frame. In a verb, it stands for `X`, `y` and `offset`.

    Attributes:
        X: The features, float64 of shape (n, d), with no constant column. It carries `names` as
            `X.columns`, through row selection too, so fits and summaries pick them up.
        y: The response, of shape (n,): float64; for two classes, true where the class is
            `positive`; for more, the class's position in `classes`. It is (n, 2) for `cbind` and
            `pair`, and `None` if the formula or the frame has no response.
        offset: The sum of the formula's `offset(...)` terms, (n,), or `None` if it has none.
        names: The name of each column of `X`.
        terms: For each term of the formula, the names of its columns.
        rows: The position in the frame of each row kept.
        classes: The labels of a response of classes, or else `None`. Two are (negative, positive).
    """

    names: tuple[str, ...]
    terms: dict[str, tuple[str, ...]]
    _recipe: Recipe

    @property
    def positive(self) -> Any:
        """The class that `y` marks as true, or `None` unless the response has two."""
        return self.classes[1] if self.classes and len(self.classes) == 2 else None

    @property
    def _alphabetical(self) -> bool:
        return self._recipe.alphabetical

    @property
    def _response_learnt(self) -> list[Any]:
        response = self._recipe.response
        return [] if self.classes or not response else [*(response.memory or {}).values()]

    def transform(self, new_frame: Any, *, missing: Missing | None = None) -> "Design":
        """Encode new rows with the training categories, statistics and classes.

        Args:
            new_frame: A frame with the formula's columns, in any order. The response may be left
                out, or be missing in every row. Missing in some, it is treated as a feature is.
            missing: As in `design`. By default, the choice that was made there.
        """
        recipe = copy.deepcopy(self._recipe)
        recipe.missing = missing or recipe.missing
        return _follow(recipe, new_frame)

    def __repr__(self) -> str:
        positive = f", positive={self.positive!r}" if self.positive is not None else ""
        return f"Design({self._recipe.formula!r}, shape={self.X.shape}{positive})"


def design(formula: str, frame: Any, *, missing: Missing = "raise", positive: Any = None) -> Design:
    """Turn a formula and a data frame into the `X` and `y` of a linear model.

    Text and categorical columns become indicators against their first level that occurs: first as
    declared, or else sorted, with capitals first. Spaces around text are ignored, and blank text is
    missing. `transform` keeps the training statistics: those of `center`, `scale`, `poly` and the
    splines, and those in plain Python, such as `I(x - x.mean())`.

    As in R, `offset(...)` is a term with no coefficient, `0 +` goes with `intercept=False`, and the
    response `cbind(successes, failures)` gives the (successes, trials) that `binomial` takes. The
    response `pair(a, b)` gives two columns as they stand.

    Args:
        formula: In formulaic's grammar, such as `"np.log(price) ~ scale(area) * town + C(floor)"`.
            Backticks quote a name with spaces. It is run as Python, so it must be trusted.
        frame: A data frame, as of pandas, polars or pyarrow, which is left unchanged.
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
    response, terms, features, offsets = parse(formula, columns_of(frame))
    spec = ModelSpec(terms, output="numpy", na_action="ignore")
    return _follow(Recipe(formula, missing, positive, response, spec, features, offsets), frame)


def _follow(recipe: Recipe, frame: Any) -> Design:
    columns = columns_of(frame)
    arrays, schema = recipe.apply(columns), recipe.schema
    kept = np.isin(np.arange(max(map(len, columns.values()), default=0)), arrays.rows)
    kept = kept if (index := index_of(frame)) is None else pd.Series(kept, index)
    return Design(*arrays, kept, recipe.classes, schema.names, dict(schema.terms), recipe)
