"""Checking the rows that a result is applied to, and applying it to every lane."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._input.arrays import working_dtype
from jaxlin._input.data import Data, explain_invalid
from jaxlin._input.tables import predictors, shaped
from jaxlin._jax.pytree import traced
from jaxlin._model.model import Params
from jaxlin._solve.fit import Fit


class NewRows(NamedTuple):
    X: Array
    y: Array
    offset: Array

    def scores(self, params: Params) -> Array:
        """Shape (*batch, n)."""
        intercept = 0 if params.intercept is None else jnp.asarray(params.intercept)[..., None]
        return jnp.asarray(params.coef) @ self.X.T + intercept + self.offset


def new_rows(source: Fit | Params, X: Any, offset: Any, y: Any = None) -> NewRows:
    coef, support = jnp.asarray(source.coef), "real"
    if isinstance(source, Fit):
        if source._has_offset and predictors(X, offset, names=source.names)[1] is None:
            raise ValueError(
                "This fit was made with an offset, so give the new rows' offset too, or offset=0."
            )
        support = "real" if y is None else source.model.likelihood.support
    names = source.names if isinstance(source, Fit) else None
    blank = np.zeros(len(predictors(X, offset, names=names)[0]), bool)
    data = shaped(X, blank if y is None else y, None, offset, names=names)
    if data.X.shape[1:] != coef.shape[-1:]:
        raise ValueError(
            f"X has {data.X.shape[1]} columns, but coef has shape {coef.shape}. "
            "Give X the features that the model was fitted to."
        )
    dtype = working_dtype(1.0 * coef, *([data.X] if data.X.dtype.kind == "f" else []))
    offset = np.zeros((), dtype) if data.offset is None else data.offset
    rows = NewRows(*(part.astype(dtype) for part in (data.X, data.y, offset)))
    explain_invalid(support, Data(rows.X, rows.y, None, rows.offset, dtype, data.names))
    return rows


def over_lanes(fn: Callable[[Any], Any], result: Any) -> Any:
    """Apply a function of one unbatched result across the batch dimensions of `result`."""
    for _ in range(jnp.ndim(result.status)):
        fn = jax.vmap(fn)
    return fn(result)


def check_level(level: Any) -> None:
    if not traced(level) and not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not be {level}.")
