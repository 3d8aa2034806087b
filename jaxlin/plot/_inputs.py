"""Reading what a picture is given: results, data and their names."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxlin._fit.result import Fit
from jaxlin._infer.posterior import Posterior
from jaxlin._infer.predict import predict, score
from jaxlin._input.arrays import numbers
from jaxlin._input.designs import Encoded, encoding_of
from jaxlin._input.validity import check_encoding
from jaxlin._labels import by_name, by_position, check_alignment, column_names, index_names, offers
from jaxlin._model.model import Params
from jaxlin._warnings import warn
from jaxlin.features import Standardizer
from jaxlin.plot._canvas import literal

Result = Fit | Posterior | Params


class Points(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    names: tuple[str, ...]
    target: str


def rounding(objective: float, dtype: np.dtype) -> float:
    """How far apart two values of an objective must be, to differ beyond doubt."""
    return 1e3 * float(np.finfo(dtype).eps) * max(abs(objective), 1)


def points(X: Any, y: Any, d: int, result: Result, features: Any = None) -> Points:
    """Data with exactly `d` columns, in the order that the result or its feature map expects."""
    check_alignment(X=X, y=y)
    fit = fit_of(result)
    fitted = None if features else _names_of(result)
    if fit is not None and not features:
        check_encoding(fit._encoding, encoding_of(X, (), fitted))
    if isinstance(features, Standardizer) and not by_position(column_names(X), features._names):
        fitted = features._names
    names = fitted or column_names(X) or (_series_name(X) or "x",) * (d == 1)
    if fitted and (given := _series_name(X)) and fitted not in ((given,), ("0",)):
        message = f"X is {given!r}, but the fit is of {fitted[0]!r}. If they differ, pass features."
        warn(message)
    table = np.asarray(numbers("X", by_name(X, fitted)), float)
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2 or table.shape[1] != d or not len(table):
        raise ValueError(f"This picture needs X of shape (n, {d}), not {table.shape}.")
    if fit and not features and (width := fit.coef.shape[np.ndim(fit.status)]) > d:
        raise ValueError(
            f"The fit has {width} columns, and X has {d}. Pass the map between them as features=."
        )
    targets = np.asarray(numbers("y", y), float)
    if targets.shape not in ((len(table),), (len(table), 1)):
        raise ValueError(f"y must have shape ({len(table)},), one a row, not {targets.shape}.")
    if not np.isfinite(table).all():
        raise ValueError("X must be finite. Leave out the rows that are not.")
    if fit is not None and fit.model.likelihood.support == "binary":
        targets = np.where(targets == -1, 0, targets)
    return Points(table, targets.ravel(), feature_names(names, d), literal(_series_name(y) or "y"))


def _names_of(result: Result) -> tuple[str, ...] | None:
    if isinstance(result, Params):
        return index_names(result.coef)
    return (result if isinstance(result, Fit) else result.fit).names


def _series_name(values: Any) -> str:
    return str(values.name or "") if offers(values, "name") else ""


def feature_names(names: Any, d: int) -> tuple[str, ...]:
    return tuple(map(literal, names or (f"x{j}" for j in range(d))))


def mapped(features: Any, X: np.ndarray) -> Any:
    """The columns that were fitted. Of a design they are only its matrix, without any offset."""
    columns = features(X) if features else X
    return columns.X if isinstance(columns, Encoded) else columns


def fit_of(result: Result) -> Fit | None:
    """The fit behind a result. Bare parameters have none."""
    if not isinstance(result, Result):
        raise TypeError(
            f"result must be a Fit, a posterior or Params, not {type(result).__name__}."
        )
    if isinstance(result, Params):
        return None
    return result if isinstance(result, Fit) else result.fit


def status_of(result: Result) -> np.ndarray:
    if isinstance(result, Params):
        return np.zeros(np.shape(result.coef)[:-1], int)
    return np.asarray(result.status)


def response(result: Result, X: Any) -> np.ndarray:
    """The mean response at an offset of 0, or the score where there is no mean."""
    fit = fit_of(result)
    if isinstance(result, Params) or (fit is not None and fit.model.likelihood.mean is None):
        return np.asarray(score(result, X, offset=0))
    return np.asarray(predict(result, X, offset=0))


def labelled(results: Any, label: str) -> dict[str, Any]:
    """A mapping from labels to results, from one or from a single result."""
    if not isinstance(results, Mapping):
        return {label: results}
    if not results:
        raise ValueError("The mapping is empty, so there is nothing to draw.")
    return {str(name): result for name, result in results.items()}


def check_single(status: Any) -> None:
    if np.ndim(status):
        raise ValueError(
            f"This picture shows one fit, not a batch of shape {np.shape(status)}. Pick a lane "
            "first, as in jax.tree.map(lambda a: a[0], result)."
        )


def history_of(name: str, fit: Any) -> Any:
    """The recorded path of one fit."""
    if not isinstance(fit, Fit):
        raise TypeError(f"{name!r} must be a Fit, not {type(fit).__name__}.")
    check_single(fit.status)
    if fit.history is None:
        raise ValueError(f"{name!r} has no history. Fit with solver=descent(..., record=True).")
    return fit.history


def check_binary(fit: Any) -> None:
    if fit is None or fit.model.likelihood.support != "binary":
        raise ValueError("This picture needs a fit to labels of two classes, as with bernoulli().")


def check_one_score(fit: Fit | None) -> None:
    if fit is not None and fit.model.likelihood.scores > 1:
        raise ValueError("This picture needs one score a row. For classes, use plot.boundary.")


def binary_labels(y: np.ndarray) -> np.ndarray:
    """Labels in [0, 1]."""
    labels = np.where(y == -1, 0, y)
    if not np.all((labels >= 0) & (labels <= 1)):
        raise ValueError("y must hold labels: 0/1, booleans, ±1, or fractions in [0, 1].")
    return labels


def at_offset(label: str, result: Result) -> str:
    """A label for what `response` gives, which says so if that leaves an offset out."""
    fit = fit_of(result)
    return f"{label}, at offset 0" if fit is not None and fit._has_offset else label
