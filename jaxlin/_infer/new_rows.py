"""Checking the rows that a result is applied to, and applying it to every lane."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._fit.result import Fit
from jaxlin._input.arrays import working_dtype
from jaxlin._input.data import one_hot, table_for
from jaxlin._input.designs import Encoded, encoding_of
from jaxlin._input.tables import per_feature, predictors
from jaxlin._input.validity import check_encoding, check_values, readable
from jaxlin._jax.meshes import on_any_mesh
from jaxlin._jax.pytree import Static, placed, with_leaves
from jaxlin._jax.stages import glue, namespace
from jaxlin._model.model import Params, as_arrays
from jaxlin._warnings import warn

ONE_LANE = Static(0)


class NewRows(NamedTuple):
    X: Array
    offset: Any
    y: Array | None = None


@glue
def scores(xp: Any, rows: NewRows, params: Params, batch: Static = ONE_LANE) -> Array:
    """`X @ coef + intercept + offset`, for parameters with this many `batch` dimensions."""
    coef, lanes = params.coef.astype(rows.X.dtype), batch.value
    score = (coef @ rows.X.T if coef.ndim == lanes + 1 > 1 else rows.X @ coef) + rows.offset
    if params.intercept is None:
        return score
    intercept = params.intercept.astype(score.dtype)
    return score + (xp.expand_dims(intercept, lanes) if lanes else intercept)


def new_rows(fit: Fit, X: Any, offset: Any, *y: Any) -> NewRows:
    """The rows, and if `y` is given its targets, as the fit had them."""
    likelihood, target = fit.model.likelihood, None
    check_encoding(fit._encoding, encoding_of(X, y[0] if y else (), fit.names))
    if y:
        table = table_for(likelihood, X, *y, None, offset, names=fit.names)
        X, target, offset, names = table.X, table.y, table.offset, table.names
    else:
        X, offset, names = predictors(
            X, offset, score_shape=likelihood.score_shape, names=fit.names
        )
    if fit._has_offset and offset is None:
        raise ValueError(
            "This fit was made with an offset, so give the new rows' offset too, or offset=0."
        )
    coef = as_arrays(fit.params).coef
    d = coef.shape[-1 - len(likelihood.score_shape)]
    rows = _converted(coef, d, _dtype(coef, X), X, offset, target)
    if readable(rows):
        check_values(likelihood, rows.X, rows.y, None, rows.offset, names)
    return rows._replace(y=one_hot(likelihood, rows.y)) if y else rows


def bare_rows(params: Params, X: Any, offset: Any) -> tuple[NewRows, Params, Static]:
    """The same for bare parameters, with those as arrays and their number of batch dimensions.

    They do not say whether a matrix holds K scores or many lanes, so that goes by the shapes.
    """
    shape = np.shape(params.coef)
    columns = np.shape(X.X if isinstance(X, Encoded) else X)[-1:]
    if len(shape) > 1 and np.ndim(params.intercept) and shape[-1] != shape[-2]:
        several = np.shape(params.intercept)[-1] == shape[-1] and columns == shape[-2:-1]
    else:
        several = len(shape) > 1 and columns == shape[-2:-1] != shape[-1:]
    if len(shape) > 1 and columns == shape[-2:-1] == shape[-1:] != (1,):
        warn(
            f"coef has shape {shape}, which is read as a row for each lane. If it has a column for "
            "each of K scores, pass the fit, or compute X @ coef + intercept."
        )
    X, offset, names = predictors(X, offset, score_shape=shape[-1:] if several else ())
    params = as_arrays(Params(per_feature("coef", params.coef, names), params.intercept))
    if params.intercept is not None and len(shape) > 1 + several:  # one may serve all lanes
        lanes = shape[:-2] + shape[-1:] if several else shape[:-1]
        params = Params(
            params.coef, namespace(params.intercept).broadcast_to(params.intercept, lanes)
        )
    d, dtype = shape[-1 - several] if shape else -1, _dtype(params.coef, X)
    if not any(isinstance(a, Array) for a in jax.tree.leaves((params, X, offset))):
        dtype = params.coef.dtype  # NumPy keeps float64 with 64-bit mode off, until the last step
    rows = _converted(params.coef, d, dtype, X, offset, None)
    if readable(rows):
        check_values(None, rows.X, None, None, rows.offset, names)
    return rows, params, Static(len(shape) - 1 - several)


def _dtype(coef: Any, X: Any) -> np.dtype:
    return working_dtype(coef, *([X] if X.dtype.kind == "f" else []))


def _converted(coef: Any, d: int, dtype: np.dtype, X: Any, offset: Any, y: Any) -> NewRows:
    if X.shape[1] != d:
        raise ValueError(
            f"X has {X.shape[1]} columns, but coef has shape {coef.shape}. "
            "Give X the features that the model was fitted to."
        )
    rows = NewRows(X, np.zeros(()) if offset is None else offset, y)
    return jax.tree.map(lambda part: part if part.dtype == dtype else part.astype(dtype), rows)


def over_lanes(fn: Callable[[Any], Any], result: Any) -> Any:
    """Apply a function of one unbatched result across the batch dimensions of `result`."""
    for _ in range(np.ndim(result.status)):
        fn = jax.vmap(fn)
    return placed(fn(result))


def applied(fn: Callable[[Any, Any], Any], rows: Any, result: Any) -> Any:
    """`fn(rows, lane)` for each lane of a result, on whatever mesh holds them."""

    def run(rows: Any, result: Any) -> Any:
        one_lane = functools.partial(fn, rows)
        if isinstance(result, Fit):
            result = result.replace(params=as_arrays(result.params))
            one_lane = functools.partial(_over_params, one_lane)
        return over_lanes(one_lane, result)

    return on_any_mesh(run, rows, result)


def _over_params(fn: Callable[[Fit], Any], fit: Fit) -> Any:
    """One fit may have been given many parameters, such as a posterior's draws."""
    scores, params = len(fit.model.likelihood.score_shape), fit.params
    lanes = [
        shape[: max(len(shape) - own, 0)]
        for shape, own in ((params.coef.shape, 1 + scores), (np.shape(params.intercept), scores))
    ]
    if not any(lanes):
        return fn(fit)
    whole = np.broadcast_shapes(*lanes)
    leaves = {
        i: jnp.broadcast_to(leaf, whole + leaf.shape[len(lanes[i]) :])
        for i, leaf in enumerate(jax.tree.leaves(params))
    }
    return jax.vmap(lambda p: _over_params(fn, fit.replace(params=p)))(with_leaves(params, leaves))
