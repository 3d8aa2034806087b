"""A model and its data in the form that solvers use.

Solvers work on one vector θ: the coefficients, then the score at the centre of the data if there
is an intercept. Centring keeps a column's mean from swamping its spread.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from jaxlin._input.data import Data, filled, outside_support
from jaxlin._jax.pytree import pytree
from jaxlin._linalg import lanes
from jaxlin._linalg.lanes import Function
from jaxlin._linalg.rows import Largest, Rows
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import Model, Params, is_valid, noise_is_free
from jaxlin._model.prior import Prior


@pytree
class Problem:
    """Minimise `Σ weights · loss(Z θ + offset, y) + Σ precision · (θ − mean)² / 2`.

    Attributes:
        extent: (p,), the largest `|Z|` in each column. It makes tests independent of units.
        grain: (p,), a mean square below which a column of `Z` may be only rounding.
        weight: The total weight.
        count: The number of rows whose weight is above 0.
        signed: Whether the labels came as ±1.
    """

    likelihood: Likelihood
    prior: Prior | None
    rows: Rows
    extent: Array
    grain: Array
    weight: Array
    count: Array
    valid: Array
    signed: Array

    def replace(self, **changes: Any) -> "Problem":
        return dataclasses.replace(self, **changes)

    @property
    def wide(self) -> bool:
        return self.rows.X.shape[1] > self.rows.X.shape[0]

    @property
    def isotropic(self) -> bool:
        """Whether all features share one prior precision."""
        return self.prior is None or self.prior.precision.ndim == 0

    @property
    def precision(self) -> Array:
        """(p,): 0 where flat, and `inf` where pinned."""
        return self._padded(0 if self.prior is None else self.prior.precision)

    @property
    def pinned(self) -> Array:
        return self.precision == jnp.inf

    @property
    def penalty(self) -> Array:
        """The precision, with 0 for a pinned coefficient, which never moves."""
        return jnp.where(self.pinned, 0, self.precision)

    @property
    def mean(self) -> Array:
        return self._padded(0 if self.prior is None else self.prior.mean)

    @property
    def origin(self) -> Array:
        """Where the coefficients go that the data say nothing about."""
        return jnp.where(self.precision > 0, self.mean, 0)

    def _padded(self, value: Any) -> Array:
        per_feature = jnp.zeros_like(self.rows.centre) + value
        return jnp.pad(per_feature, (0, int(self.rows.intercept)))

    def prior_loss(self, theta: Array) -> Array:
        return self.prior_gradient(theta) @ (theta - self.mean) / 2

    def prior_gradient(self, theta: Array) -> Array:
        return self.penalty * (theta - self.mean)

    def to_params(self, theta: Array) -> Params:
        if not self.rows.intercept:
            return Params(theta)
        return Params(theta[:-1], theta[-1] - self.rows.centre @ theta[:-1])

    def to_theta(self, params: Params) -> Array:
        coef = params.coef.astype(self.extent.dtype)
        if not self.rows.intercept:
            return coef
        return jnp.append(coef, params.intercept.astype(coef.dtype) + self.rows.centre @ coef)

    def total(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Combine `fn(problem, *args)` over the problems that hold one block of rows each."""
        return self.rows.total(lambda block: fn(self.replace(rows=block), *args))

    def each(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Join the same, where `fn` gives one entry a row."""
        return self.rows.each(lambda block: fn(self.replace(rows=block), *args))


def by_table(fn: Function) -> Function:
    """Let the lanes of `fn(problem, ...)` share work where they share `X` and the weights."""
    return lanes.by_table(fn, lambda problem, *_: (problem.rows.X, problem.rows.weights))


class Census(NamedTuple):
    """What one look at the rows shows. Only rows with weight count, except in `any_minus`."""

    weight: Array
    kept: Array
    moment: Array
    high: Largest
    minus_low: Largest
    bad: Array
    minus: Array  # labels of −1
    unsigned: Array  # labels other than ±1
    any_minus: Array


def census_of(support: str, rows: Rows) -> Census:
    """The pass over `X` sees nothing else, so lanes that differ in `y` keep one centre."""
    keep, weights, y = rows.keep, rows.weights, rows.y
    table = dataclasses.replace(rows, y=weights, offset=weights)
    moment, high, minus_low = sequential_vmap(lambda rows: rows.total(_survey))(table)
    bad_value = keep & (outside_support(support, y) | ~jnp.isfinite(rows.offset))
    return Census(
        weight=rows.weighted(1).sum(),
        kept=keep.sum(dtype=weights.dtype),
        moment=moment,
        high=high,
        minus_low=minus_low,
        bad=jnp.any(bad_value | ~((weights >= 0) & (weights < jnp.inf))),
        minus=jnp.any(keep & (y == -1)),
        unsigned=jnp.any(keep & (jnp.abs(y) != 1)),
        any_minus=jnp.any(y == -1),
    )


def _survey(rows: Rows) -> tuple[Array, Largest, Largest]:
    high, minus_low = (jnp.where(rows.keep[:, None], X, -jnp.inf) for X in (rows.X, -rows.X))
    moment = rows.weighted(1) @ rows.centred
    return moment, Largest(high.max(axis=0)), Largest(minus_low.max(axis=0))


def rows_of(data: Data, intercept: bool) -> Rows:
    """The rows as they were given: not centred, and with their own labels."""
    data = filled(data)
    chex.assert_rank(data.X, 2)
    chex.assert_shape([data.y, data.weights, data.offset], data.X.shape[:1])
    centre = jnp.zeros(data.X.shape[1], data.X.dtype)
    return Rows(data.X, data.y, data.weights, data.offset, data.weights > 0, centre, intercept)


@jax.jit
@lanes.precise
def pose(model: Model, data: Data) -> Problem:
    """The problem of fitting `model` to `data`. It is differentiable in both."""
    rows = rows_of(data, model.intercept)
    return assemble(model, rows, census_of(model.likelihood.support, lax.stop_gradient(rows)))


def assemble(model: Model, rows: Rows, census: Census, centre: Array | None = None) -> Problem:
    """A problem from its rows and their census. An unknown noise scale becomes 1."""
    dtype, binary = rows.X.dtype, model.likelihood.support == "binary"
    high, low = census.high.value, -census.minus_low.value
    if centre is None:
        centre = census.moment / census.weight if model.intercept else jnp.zeros_like(high)
    likelihood = model.likelihood
    if likelihood.unknown or noise_is_free(model):
        likelihood = likelihood.with_scale(1.0)
    likelihood, prior = jax.tree.map(lambda a: jnp.asarray(a, dtype), (likelihood, model.prior))
    valid = is_valid(Model(likelihood, prior)) & ~census.bad & (census.weight > 0)
    valid &= jnp.isfinite(census.moment).all() & ~(binary & census.minus & census.unsigned)
    info, constant = jnp.finfo(dtype), (0, int(model.intercept))
    return Problem(
        likelihood,
        prior,
        dataclasses.replace(rows, y=likelihood.coded(rows.y), centre=centre),
        extent=jnp.pad(jnp.maximum(high - centre, centre - low), constant, constant_values=1),
        grain=jnp.pad(info.eps * centre**2 + info.tiny / info.eps, constant),
        weight=census.weight,
        count=census.kept,
        valid=valid,
        signed=census.any_minus & ~census.unsigned,
    )
