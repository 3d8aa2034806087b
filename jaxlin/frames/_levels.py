"""The levels of a category, and the two classes of a response."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import C


def categories(values: Any, *args: Any, **kwargs: Any) -> Any:
    """Formulaic's `C`, but a whole number is the level 4, never 4.0, whatever its dtype."""
    values = pd.Series(values)
    whole = values.dtype == float and (values % 1 == 0).all()
    return C(values.astype(np.int64) if whole else values, *args, **kwargs)


def two_classes(name: str, values: pd.Series, positive: Any) -> tuple[Any, Any]:
    """The (negative, positive) labels of a response."""
    levels = [False, True] if values.dtype == bool else pd.Categorical(values).categories.tolist()
    if len(levels) != 2:
        raise ValueError(
            f"The response {name!r} needs two classes, but has {len(levels)}: {listed(levels)}. "
            f"To model one against the rest, write I({name} == {levels[0]!r})."
        )
    if positive is not None and positive not in levels:
        raise ValueError(f"positive={positive!r} is not a class of {name!r}: {listed(levels)}.")
    first, second = levels
    return (second, first) if positive == first else (first, second)


def check_seen(name: str, values: pd.Series, levels: Iterable[Any]) -> None:
    unseen = pd.Index(list(levels)).get_indexer(values) < 0
    if unseen.any():
        raise ValueError(
            f"{name!r} has unseen categories {listed(values[unseen])}; its levels are "
            f"{listed(levels)}. Recode or remove those rows."
        )


def listed(values: Iterable[Any], limit: int = 6) -> str:
    distinct = list(dict.fromkeys(values))
    return ", ".join(map(repr, distinct[:limit])) + (", ..." if len(distinct) > limit else "")
