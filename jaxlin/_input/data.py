"""The data that every verb takes: checked, of one dtype, and padded if it is small."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxlin._input.arrays import as_dtype, working_dtype
from jaxlin._input.designs import (
    Terms,
    check_formula,
    check_graded,
    check_measured,
    check_positions,
)
from jaxlin._input.padding import MOST_SCORES, padded, padded_shape, repeating, trimmed
from jaxlin._input.tables import Table, per_feature, shaped
from jaxlin._input.validity import NO_WEIGHT, check_values, is_label, readable
from jaxlin._jax.pytree import Replaceable, Static, pytree, traced
from jaxlin._jax.stages import glue
from jaxlin._jax.tracing import FEW_ENTRIES, building, on_host
from jaxlin._labels import Names
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import Model, Params, check_model, check_params
from jaxlin._model.support import SUPPORTS


@pytree
class Data(Replaceable):
    """What stages see: `X` (n, d), `y` (n, ...), and perhaps `weights` and `offset`.

    `present` says which columns are not padding, and is `None` if all are.
    """

    X: Any
    y: Any
    weights: Any = None
    offset: Any = None
    present: Any = None


@dataclasses.dataclass(frozen=True)
class Input(Replaceable):
    """A verb's data, with what only Python needs to know of it.

    Attributes:
        table: The arguments before padding and coding.
        n: The true number of rows.
        d: The true number of columns.
    """

    data: Data
    table: Table
    n: int
    d: int

    @property
    def names(self) -> Names | None:
        return self.table.names

    @property
    def terms(self) -> Terms | None:
        return self.table.terms

    def rows(self, array: Any) -> jax.Array:
        """An array with an entry for each row, without the padding."""
        return trimmed(array, self.n)

    def params(self, params: Params) -> Params:
        """Parameters without the padding."""
        return Params(trimmed(params.coef, self.d), params.intercept)

    def checked(self, name: str, params: Any, model: Model) -> Params:
        """A caller's parameters, in the order and with the padding of the columns."""
        if isinstance(params, Params):
            params = Params(per_feature(f"{name}.coef", params.coef, self.names), params.intercept)
        params, width = check_params(name, params, model, self.d), self.data.X.shape[1]
        if width == self.d:
            return params
        return Params(_widened(params.coef, Static(width)), params.intercept)


@glue
def _widened(xp: Any, coef: Any, width: Static) -> Any:
    return xp.concatenate([coef, xp.zeros((width.value - len(coef), *coef.shape[1:]), coef.dtype)])


def table_for(likelihood: Likelihood, *arguments: Any, names: Names | None = None) -> Table:
    """`X`, `y`, `weights` and `offset`, with the shapes that a likelihood needs."""
    if likelihood.noise or (likelihood.mean and likelihood.support in ("count", "positive")):
        check_measured(*arguments[:2])  # an ordinal model, which takes positions, has no mean
    labels = ((),) if likelihood.support == "classes" else ()
    shapes, hint = (*labels, likelihood.target_shape), SUPPORTS[likelihood.support].columns
    table = shaped(
        *arguments, y_shapes=shapes, y_hint=hint, score_shape=likelihood.score_shape, names=names
    )
    if likelihood.classifies and arguments[1] is not None and readable(table.y):
        check_positions(arguments[0], table.y)
    return table


def table_of(model: Model, *arguments: Any, names: Names | None = None) -> Table:
    """The same for fitting, where any formula must have meant this model."""
    trials, located = model.likelihood.support == "trials", bool(model.likelihood.locations)
    check_formula(*arguments[:2], intercept=model.intercept, trials=trials, located=located)
    table = table_for(model.likelihood, *arguments, names=names)
    if not model.likelihood.classifies:
        check_graded(arguments[0], arguments[1], model.likelihood.scores)
    return table


def read(
    model: Model,
    X: Any,
    y: Any,
    weights: Any = None,
    offset: Any = None,
    *,
    pad: bool = True,
    tunes_noise: bool = False,
    may_be_empty: bool = False,
    copy: bool = False,
) -> Input:
    """Check a verb's arguments, and convert them. Invalid concrete values raise.

    Unless told to `copy`, the result may share memory with the caller's NumPy arrays.
    """
    check_model(model, None, tunes_noise=tunes_noise)
    likelihood = model.likelihood
    table = table_of(model, X, y, weights, offset)
    n, d = table.X.shape
    check_model(model, d, tunes_noise=tunes_noise)
    table = _in_one_dtype(table)
    if n == 0:
        table, n = _stand_in(model, table, may_be_empty), 1
    X, y, weights, offset = table[:4]
    if readable(X, y, weights, offset, model) and all(map(on_host, jax.tree.leaves(table[:4]))):
        check_table(likelihood, table)
    y = one_hot(likelihood, y)
    shape = padded_shape(n, d, X, y, weights, offset) if pad else None
    if shape is None:
        data = Data(X, y, weights, offset)
    else:
        dense = model.prior is not None and model.prior.dense  # its matrix has the user's size
        if dense or likelihood.scores > MOST_SCORES:
            shape = shape[0], d
        weights = np.ones(n, X.dtype) if weights is None else weights
        offset = np.zeros((n, *likelihood.score_shape), X.dtype) + (
            0 if offset is None else np.asarray(offset)
        )
        X, y, offset = (repeating(column, 0, shape[0]) for column in (X, y, offset))
        weights, present = padded(weights, shape[0]), np.arange(shape[1]) < d
        data = Data(padded(X, *shape), y, weights, offset, present)
    if copy:
        data = jax.tree.map(lambda a: a if isinstance(a, jax.Array) else np.array(a), data)
    if not building():  # once, and not again for each stage
        data = jax.tree.map(lambda a: a if isinstance(a, jax.Array) else _placed(a), data)
    return Input(data, table, n, d)


def _stand_in(model: Model, table: Table, allowed: bool) -> Table:
    """For no rows, one row of zeros whose weight is lost in rounding. It leaves a proper prior."""
    prior, likelihood, (_, d), dtype = model.prior, model.likelihood, table.X.shape, table.X.dtype
    proper: Any = allowed and prior is not None and not (likelihood.unknown or likelihood.estimate)
    if proper and prior is not None:
        covered = prior.covers_intercept(d, likelihood.scores, model.intercept)
        proper = (covered or not model.intercept) and prior.is_proper()
    if not traced(proper) and not proper:
        raise ValueError(
            "X has no rows: there is nothing to fit. Only fit and posterior take none, with known "
            "hyperparameters and a prior that is proper in every parameter, even the intercept."
        )
    weights = (proper * np.full(1, np.finfo(dtype).tiny ** 0.5)).astype(dtype)
    y = np.ones((1, *table.y.shape[1:]), dtype) / (
        likelihood.scores if table.y.ndim > 1 and likelihood.support == "classes" else 1
    )
    offset = None if table.offset is None else np.zeros((), dtype)
    return table._replace(X=np.zeros((1, d), dtype), y=y, weights=weights, offset=offset)


def _placed(array: np.ndarray) -> Any:
    """A small array is quicker to hand to each stage than to place."""
    return jax.device_put(array) if array.size > FEW_ENTRIES else np.array(array)


def check_table(likelihood: Likelihood, table: Table) -> None:
    check_values(likelihood, *table[:4], table.names)
    if table.weights is not None and not np.any(table.weights):
        raise ValueError(NO_WEIGHT)


def telling(likelihood: Likelihood, table: Table) -> np.ndarray:
    """Which rows have weight, and say anything of their scores, as far as that can be read."""
    rows, tells = np.ones(len(table.y), bool), SUPPORTS[likelihood.support].tells
    if table.weights is not None and readable(table.weights):
        rows &= np.asarray(table.weights) > 0
    return rows & tells(np.asarray(table.y)) if tells and readable(table.y) else rows


def _in_one_dtype(table: Table) -> Table:
    X, y, weights, offset = table[:4]
    dtype = working_dtype(X, y, weights, offset)
    changes = any(a is not None and a.dtype != dtype for a in (X, y, offset))
    live = _positive(weights) if changes and weights is not None else None
    return table._replace(
        X=as_dtype("X", X, dtype, live, table.names),
        y=as_dtype("y", y, dtype, live),
        weights=weights if weights is None or weights.dtype == dtype else weights.astype(dtype),
        offset=None if offset is None else as_dtype("offset", offset, dtype, live),
    )


_positive = glue(lambda _, weights: weights > 0)
_one_hot = glue(lambda xp, y, classes: (y[:, None] == xp.arange(classes.value)).astype(y.dtype))


def one_hot(likelihood: Likelihood, y: Any) -> Any:
    """Class labels as rows of probabilities. One that is out of range gets an invalid row."""
    return _one_hot(y, Static(likelihood.scores)) if is_label(likelihood, y) else y
