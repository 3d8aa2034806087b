"""Labels of any type that put rows into groups: clusters, strata or folds."""

import enum
from typing import Any

import numpy as np

from jaxlin._input.tables import vector
from jaxlin._jax.pytree import traced
from jaxlin._labels import unmasked


def group_codes(name: str, labels: Any, n: int, needed: Any = True) -> Any:
    """Codes from 0 to G − 1, (n,), in the labels' sorted order. Traced labels stay as they are.

    As in a formula, spaces around text are ignored, and blank text is missing. Only a row
    that is not `needed` may lack a label.

    Examples:
        >>> group_codes("groups", ["Ely", "Ayr", "Ely "], 3).tolist()
        [1, 0, 1]
        >>> group_codes("groups", list(enum.Enum("Arm", "TREATED CONTROL"))[::-1], 2).tolist()
        [1, 0]
    """
    if traced(labels):
        return vector(name, labels, n)
    labels = unmasked(labels)
    values = np.asarray(labels, object if isinstance(labels, list | tuple) else None)
    if values.shape not in ((n,), (n, 1)):
        raise ValueError(
            f"{name} must have shape ({n},), a label for each row of X, not {values.shape}."
        )
    if values.dtype.kind not in "OUST":
        _refuse_missing(name, (values != values).ravel() & needed)
        return np.unique(values.ravel(), return_inverse=True)[1]
    plain = map(_sortable, values.ravel().tolist())
    cleaned = [v.strip() or None if isinstance(v, str) else v for v in plain]
    cleaned = [None if type(v).__name__ == "NAType" or v != v else v for v in cleaned]
    _refuse_missing(name, np.array([v is None for v in cleaned], bool) & needed)
    levels = sorted({v for v in cleaned if v is not None}, key=lambda v: (isinstance(v, str), v))
    code = {level: k for k, level in enumerate(levels)}
    return np.array([code.get(label, 0) for label in cleaned], np.intp)


def _sortable(label: Any) -> Any:
    unordered = isinstance(label, enum.Enum) and label.__lt__(label) is NotImplemented  # type: ignore[operator]
    return label.value if unordered else label


def _refuse_missing(name: str, missing: Any) -> None:
    if np.any(missing):
        raise ValueError(
            f"{name} is missing or masked in row {np.argmax(missing)}. Give that row a label, or "
            "drop it."
        )
