"""The study's rows: read once, shuffled for each repeat, and cut to each training size."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._fit.cautions import check_weights
from jaxlin._fit.solve import Request, solve
from jaxlin._fit.solvers import DEFAULT
from jaxlin._input.data import read as checked
from jaxlin._input.data import telling
from jaxlin._input.designs import schema_of
from jaxlin._input.validity import readable
from jaxlin._jax.pytree import pytree, static, traced
from jaxlin._jax.stages import namespace, stage
from jaxlin._labels import Names
from jaxlin._model.families.declare import DefaultScale
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import Model
from jaxlin._problem.assemble import penalty_of
from jaxlin._problem.problem import telling_weights
from jaxlin._warnings import warn
from jaxlin.features import Standardizer, standardizer


class Dataset(NamedTuple):
    """Arrays of one float dtype. Labels are 0/1, or with K classes rows of probabilities."""

    X: Any
    y: Any
    weights: Any
    offset: Any

    def take(self, rows: Any) -> "Dataset":
        return Dataset(*(column[rows] for column in self))


def read(likelihood: Likelihood, X: Any, *rest: Any) -> tuple[Dataset, Names | None]:
    """Check the arguments as a fit would, fill in the defaults, and drop rows that do not count."""
    if (schema := schema_of(X)) and not schema.intercept:
        raise ValueError("mle_vs_map fits an intercept, so leave '0' or '- 1' out of the formula.")
    given = checked(Model(likelihood), X, *rest, pad=False)
    check_weights(given.table.weights)
    if isinstance(likelihood.noise_scale, DefaultScale) and readable(given.data):
        solve(Request(Model(likelihood), given, DEFAULT, None), infers=True)  # which may warn of it
    X, y, weights, offset = given.data.X, given.data.y, given.data.weights, given.data.offset
    xp: Any = jnp if traced(given.data) else np
    offset = xp.broadcast_to(0 if offset is None else offset, (len(X), *likelihood.score_shape))
    weights = np.ones(len(X)) if weights is None else weights
    columns = X, likelihood.coded(xp, xp.asarray(y)), weights, offset
    rows = Dataset(*(xp.asarray(column, X.dtype) for column in columns))
    rows = rows._replace(weights=telling_weights(likelihood, rows))  # traced rows cannot be dropped
    rows = rows if traced(weights) else rows.take(telling(likelihood, given.table))
    if given.data.weights is not None and readable(rows):
        _check_frequencies(rows)
    return rows, given.names


def _check_frequencies(rows: Dataset) -> None:
    """A frequency table has each row once, while its features repeat with other outcomes."""
    if not (np.all(rows.weights % 1 == 0) and np.mean(rows.weights) >= 2):
        return
    cells, outcomes = (len(np.unique(np.column_stack(rows[:k]), axis=0)) for k in (1, 2))
    if outcomes == len(rows.X) and cells <= 0.75 * outcomes:
        warn(
            "This looks like a frequency table. A split keeps each row's repeats together, so it "
            "trains on some of a cell's outcomes and tests on the others, which can be far worse "
            "than chance. Give each repeat a row, as with frame.loc[frame.index.repeat(counts)]."
        )


def response(likelihood: Likelihood, y: Any) -> Any:
    """What the mean predicts: `y`, or for a target of several columns the number it stands for."""
    declared = likelihood.response
    return y if declared is None else jax.vmap(declared)(y)


@pytree
class Protocol:
    """Each repeat trains on some of its first `largest` rows, and tests on the rest."""

    repeats: int = static()
    largest: int = static()
    standardize: bool = static()


@stage
def shuffles(protocol: Protocol, key: Array, rows: Dataset) -> Array:
    """The order of the rows in each repeat, (repeats, n)."""
    keys = jax.random.split(key, protocol.repeats)
    return jax.vmap(lambda key: jax.random.permutation(key, len(rows.X)))(keys)


def training(
    protocol: Protocol, rows: Dataset, order: Array, size: Any
) -> tuple[Dataset, Standardizer]:
    """The first `size` rows, kept by weight so that all sizes have one shape, and their scaling."""
    train = rows.take(order[: protocol.largest])
    train = train._replace(weights=train.weights * (jnp.arange(protocol.largest) < size))
    if not protocol.standardize:
        ones = np.ones(train.X.shape[1], train.X.dtype)
        return train, Standardizer(0 * ones, ones)
    scaling = standardizer(train.X, weights=train.weights)
    return train._replace(X=scaling(train.X)), scaling


def typical_coefficient(model: Model, rows: Dataset, standardize: bool = False) -> Any:
    """How far from its prior's mean a typical coefficient must be, to explain a typical target."""
    likelihood, spreads = model.likelihood, standardizer(rows.X, weights=rows.weights).scale
    spread = 1.0 if standardize else _geometric_mean(spreads)
    if likelihood.linked or likelihood.score_shape:
        return 1 / spread
    mean = penalty_of(model, spreads).mean[: len(spreads)]
    rows = rows._replace(offset=rows.offset + rows.X @ (mean / spreads if standardize else mean))
    typical = _spread_of_targets(likelihood, rows, rows.weights) / spread
    if likelihood.support != "weighted":
        return typical
    # Imprecise rows spread y by their noise alone. Very precise ones narrow X and y alike.
    weights = _precisions(likelihood, rows)
    spread *= _geometric_mean(standardizer(rows.X, weights=weights).scale / spreads)
    precise = _spread_of_targets(likelihood, rows, weights) / spread
    return namespace(typical).minimum(typical, precise)


def typical_noise(likelihood: Likelihood, rows: Dataset) -> Any:
    """Least squares' noise scale, if the features explained nothing."""
    if likelihood.score_shape or not likelihood.mean_is_score:
        return standardizer(rows.y, weights=rows.weights).scale[0]
    weights = _precisions(likelihood, rows)
    mean_precision = weights.sum() / rows.weights.sum()
    return _spread_of_targets(likelihood, rows, weights) * mean_precision**0.5


def _spread_of_targets(likelihood: Likelihood, rows: Dataset, weights: Any) -> Any:
    return standardizer(response(likelihood, rows.y) - rows.offset, weights=weights).scale[0]


def _precisions(likelihood: Likelihood, rows: Dataset) -> Any:
    """Each row's weight, times its precision if it has one."""
    if likelihood.support != "weighted":
        return rows.weights
    return namespace(rows.weights, rows.y).where(rows.weights > 0, rows.weights * rows.y[:, 1], 0)


def _geometric_mean(values: Any) -> Any:
    return (values ** (1 / max(len(values), 1))).prod()
