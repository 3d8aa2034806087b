"""Arguments with a value for each row or feature: their shapes, and their labels."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin._input.arrays import numbers
from jaxlin._input.designs import Encoded, Terms, encoding_of, schema_of
from jaxlin._jax.pytree import traced
from jaxlin._labels import (
    Names,
    by_name,
    check_alignment,
    column_names,
    feature_order,
    index_names,
    offers,
    unmasked,
)

Shape = tuple[int, ...]

MANY_TARGETS = (
    " To fit each column as a target of its own, use "
    "jax.vmap(lambda y: fit(model, X, y), in_axes=1)(Y). If your own likelihood reads them "
    "together, as a time and its censoring, give it targets={}."
)


class Table(NamedTuple):
    """`X` (n, d), `y` (n, ...), and optional `weights` and `offset`, each of its own dtype."""

    X: Any
    y: Any
    weights: Any
    offset: Any
    labels: np.dtype  # the dtype that `y` came in, which `classify` gives back
    names: Names | None
    terms: Terms | None
    encoding: np.ndarray | None  # see `encoding_of`


def shaped(
    X: Any,
    y: Any = None,
    weights: Any = None,
    offset: Any = None,
    *,
    y_shapes: tuple[Shape, ...] = ((),),
    y_hint: str = "",
    score_shape: Shape = (),
    names: Names | None = None,
) -> Table:
    """A verb's arguments as arrays of the right shapes. A design stands for those it holds.

    Args:
        X: Features, or a design.
        y: Targets.
        weights: One a row.
        offset: One number, or the shape of the scores.
        y_shapes: The shapes that one row of `y` may have.
        y_hint: What to add to the error if it has another.
        score_shape: The shape of one row's score.
        names: The columns to take from a frame, in order.
    """
    encoding = encoding_of(X, y, names)
    y, weights, offset = aligned(X, y=target_of(X, y), weights=weights, offset=offset)
    schema = schema_of(X)
    X, offset, names = predictors(X, offset, score_shape=score_shape, names=names)
    y = vector("y", y, len(X), shapes=y_shapes, hint=y_hint)
    weights = None if weights is None else vector("weights", weights, len(X))
    labels = jax.dtypes.canonicalize_dtype(y.dtype.type if y.dtype.itemsize <= 8 else float)
    return Table(X, y, weights, offset, labels, names, schema.terms if schema else None, encoding)


def target_of(X: Any, y: Any) -> Any:
    """`y`, or else the response of the design that `X` is."""
    if y is None and (y := X.y if isinstance(X, Encoded) else None) is None:
        raise TypeError(
            "y is missing. Pass the targets after X, or a design whose formula and frame both "
            "have the response."
        )
    return y


def predictors(
    X: Any, offset: Any = None, *, score_shape: Shape = (), names: Names | None = None
) -> tuple[Any, Any, Names | None]:
    """`X`, `offset` and the columns' names: all that a prediction needs. See `shaped`."""
    (offset,) = aligned(X, offset=offset)
    if isinstance(X, Encoded):
        if X.offset is not None and offset is not None:
            raise ValueError(
                "The formula has an offset already. To use another in its place, pass design.X."
            )
        X, offset = X.X, X.offset if offset is None else offset
    elif offset is None and (schema := schema_of(X)) and schema.offset:
        raise ValueError(
            "The formula has an offset, which its X does not hold. Pass the whole design, or "
            "offset=design.offset."
        )
    found, X = column_names(X), matrix(by_name(X, names))
    if offset is not None:
        offset = vector("offset", offset, len(X), shapes=(score_shape,), scalar=True)
    return X, offset, found and (names or found)


def matrix(X: Any) -> Any:
    X = numbers("X", X)
    if X.ndim != 2:
        remedy = (
            "X comes before y. For one feature pass X[:, None], or a series' to_frame(); "
            "for one row, X[None, :]."
        )
        raise ValueError(
            f"X must have shape (n, d), not {X.shape}. "
            + (remedy if X.ndim < 2 else "For many data sets, use jax.vmap.")
        )
    return X


def vector(
    name: str,
    value: Any,
    n: int,
    *,
    scalar: bool = False,
    shapes: tuple[Shape, ...] = ((),),
    hint: str = "",
) -> Any:
    """An array of `n` rows, each of one of these `shapes`. The `hint` is for rows of another."""
    value = numbers(name, value)
    if (value.shape[:1] == (n,) and value.shape[1:] in shapes) or (scalar and not value.ndim):
        return value
    if value.shape == (n, 1) and () in shapes:
        return value[:, 0]
    remedy = " For several at once, use jax.vmap." if value.ndim > 1 and () in shapes else ""
    if name == "y" and shapes == ((),) and value.ndim == 2 and len(value) == n:
        remedy = MANY_TARGETS.format(value.shape[1])
    if hint and value.shape[:1] == (n,):
        remedy = f" {hint}{remedy}"
    wanted = " or ".join(str((n, *shape)) for shape in shapes)
    each = "a value" if () in shapes else f"{shapes[0][0]} values"
    raise ValueError(
        f"{name} must have shape {wanted}, {each} for each row of X, not {value.shape}.{remedy}"
    )


def aligned(X: Any, **arguments: Any) -> list[Any]:
    """Arguments that have a value for each row of `X`, once their indexes are seen to agree.

    Beside a design that dropped rows, they may have a value for each row of its frame.
    """
    if not isinstance(X, Encoded):
        check_alignment(X=X, **arguments)
        return list(arguments.values())
    check_alignment(frame=X._kept, **arguments)
    if len(X.rows) < len(X._kept):
        for name, value in arguments.items():
            if np.shape(value)[:1] == (len(X._kept),):
                arguments[name] = _take(value, X.rows)
        check_alignment(frame=_take(X._kept, X.rows), **arguments)
    return list(arguments.values())


def _take(value: Any, rows: np.ndarray) -> Any:
    if offers(value, "iloc"):
        return value.iloc[rows]
    return (jax.numpy if traced(value) else np).asarray(unmasked(value))[rows]


def per_feature(name: str, value: Any, names: Names | None) -> Any:
    """An array with a value for each feature. A series is put in the order of `names`."""
    order = feature_order(index_names(value), names, name)
    return numbers(name, value) if order is None else numbers(name, value)[order]
