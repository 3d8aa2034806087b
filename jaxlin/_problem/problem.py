"""A model and its data in the form that methods use."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.lanes import lane_stage
from jaxlin._jax.pytree import Replaceable
from jaxlin._jax.stages import Function, stage
from jaxlin._linalg.factor import Factor
from jaxlin._linalg.gram import Gram
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.penalty import Penalty
from jaxlin._model.support import SUPPORTS
from jaxlin._problem.coordinates import Coordinates
from jaxlin._problem.rows import Rows

LINK_UNITS, NATS = 10, 100  # the most that `Problem.unit` may be, with a link and without
ROUNDINGS = 8  # epsilons of its terms by which a score may be off


class GramFactor(NamedTuple):
    """For tall least squares: the Hessian's factor, its inflations, and the common curvature."""

    factor: Factor
    inflation: Array
    h: Array


@dataclasses.dataclass(frozen=True, eq=False)
class Problem(Replaceable):
    """Minimise `Σ weights · loss(Z θ + offset, y) + penalty(θ)`.

    Attributes:
        present: (d,), the columns that are not padding.
        shiftable: See `Coordinates`.
        column_max: (d,), a bound on each column of `|X − centre|`. It frees tests of units.
        column_floor: (d,), a mean square below which such a column may be only rounding.
        level: A first guess at the score at the centre.
        weight: The total weight.
        count: The number of rows whose weight is above 0.
        signed: Whether the labels came as ±1.
        gram: For least squares, `Zᵀ diag(weights) Z`, or if `wide` its n × n counterpart.
        factored: The Hessian's factor from `gram`, if it is made already.
        isotropic: Whether the penalty is one precision times `|coef − mean|² / 2`.
        stream: If the rows are not in memory, what makes a pass. A stage never sees it.
    """

    likelihood: Likelihood
    penalty: Penalty
    rows: Rows
    present: Array
    shiftable: Array | None
    column_max: Array
    column_floor: Array
    level: Array
    weight: Array
    count: Array
    valid: Array
    signed: Array
    gram: Gram | None
    factored: GramFactor | None
    isotropic: bool
    stream: Callable[..., Any] | None = None

    def replace(self, **changes: Any) -> Self:
        """A factor does not outlive what it was made from."""
        stale = changes.keys() & {"likelihood", "penalty", "gram"}
        return super().replace(**changes, **({"factored": None} if stale else {}))

    @property
    def coordinates(self) -> Coordinates:
        rows = self.rows
        return Coordinates(rows.centre, self.shiftable, rows.intercept, rows.score_shape)

    @property
    def dtype(self) -> np.dtype:
        return self.column_max.dtype

    @property
    def wide(self) -> bool:
        """Whether methods should avoid a d × d matrix. The rows of a stream are uncounted."""
        return 0 < self.rows.X.shape[0] < self.rows.X.shape[1] and not self.penalty.dense

    @property
    def symmetric(self) -> bool:
        """Whether the scores' common shift is independent of the rest, and at the prior's mean."""
        shifts = self.shiftable is not None and self.likelihood.shift_invariant
        return shifts and self.penalty.independent

    @property
    def telling(self) -> Rows:
        return self.rows.replace(weights=telling_weights(self.likelihood, self.rows))

    @property
    def coef_count(self) -> int:
        """How many of θ's places hold coefficients."""
        return len(self.present) * math.prod(self.rows.score_shape)

    @property
    def shared_precision(self) -> Array:
        """That of every feature, if `isotropic`."""
        return jnp.min(self.penalty.precision[: self.coef_count], initial=jnp.inf)

    def per_place(self, per_feature: Array, intercept: float) -> Array:
        """A value for each feature, repeated for each place in θ."""
        if self.rows.intercept:
            per_feature = jnp.append(per_feature, jnp.full(1, intercept, per_feature.dtype))
        return jnp.repeat(per_feature, math.prod(self.rows.score_shape))

    @property
    def noise_floor(self) -> Array:
        return self.per_place(self.column_floor, 0)

    def reach(self, change: Array) -> Array:
        """A bound on what a change to θ does to any score."""
        return jnp.abs(change) @ self.per_place(self.column_max, 1)

    def unit(self, slope: Array, curvature: Array) -> Array:
        """A typical working residual, `Σ |g| / Σ |h|`: the yardstick for a change in score.

        Where every row is far out in a straight tail it is vast, and any step would seem small.
        So it stays within what a loss takes to bend: a few units of a link, or some hundred nats.
        """
        if self.likelihood.quadratic:
            return slope / curvature
        most = LINK_UNITS if self.likelihood.linked else NATS * self.weight / slope
        return jnp.minimum(slope / curvature, most)

    def rounding(self, theta: Array) -> Array:
        """A change in score that arithmetic alone could cause."""
        return ROUNDINGS * jnp.finfo(self.dtype).eps * self.reach(theta)

    def beyond_rounding(self, change: Array, theta: Array) -> Array:
        """`reach(change) − rounding(theta)`, in one product."""
        sizes = jnp.abs(change) - ROUNDINGS * jnp.finfo(self.dtype).eps * jnp.abs(theta)
        return sizes @ self.per_place(self.column_max, 1)

    def levelled(self, theta: Array) -> Array:
        """θ with `level` for its intercept, and on its pins."""
        if self.rows.intercept:
            levels = jnp.tile(self.level, len(self.present) + 1)
            theta = jnp.where(jnp.arange(len(theta)) < self.coef_count, theta, levels)
            theta = self.coordinates.anchored(theta)
        return self.penalty.held(theta)

    def seen(self, theta: Array) -> Array:
        """The part of θ, of a basis or of a gradient that the loss has to do with."""
        return self.coordinates.contrasts(theta) if self.likelihood.shift_invariant else theta

    @property
    def projection(self) -> np.ndarray:
        """(K, K): the part of a row's scores that is `seen`."""
        scores = self.likelihood.scores
        return (np.eye(scores) - self.likelihood.shift_invariant / scores).astype(self.dtype)

    def on_face(self, theta: Array) -> "Problem":
        """The problem with a smooth penalty, which has the same minimiser if that is θ."""
        return self.replace(penalty=_face(self.penalty, theta)) if self.penalty.kinked else self

    def total(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Combine `fn(problem, *args)` over the problems that hold one block of rows each."""
        if self.stream is not None:
            return self.stream(self, fn, *args)
        return self.rows.total(lambda block: fn(self.replace(rows=block), *args))

    def each(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Join the same, where `fn` gives an entry for each row."""
        return self.rows.each(lambda block: fn(self.replace(rows=block), *args))


_LEAVES = [field.name for field in dataclasses.fields(Problem)[:-2]]
jax.tree_util.register_pytree_node(
    Problem,
    lambda problem: ([getattr(problem, name) for name in _LEAVES], problem.isotropic),
    lambda isotropic, leaves: Problem(*leaves, isotropic),  # type: ignore[call-arg]
)


_face = stage(lambda penalty, theta: penalty.face(theta))


def shared_rows(problem: Problem, *_: Any) -> tuple:
    """Lanes that share these are vectorised, so that their passes are matrix products."""
    return problem.rows.X, problem.rows.centre


def over_rows(fn: Function, apart: Callable[..., Any] = shared_rows, **options: float) -> Function:
    """A stage `fn(problem, ...)` that makes passes. Over a stream, Python runs it instead."""
    compiled = lane_stage(fn, apart, **options)

    @functools.wraps(fn)
    def call(problem: Problem, *args: Any) -> Any:
        return (compiled if problem.stream is None else fn)(problem, *args)

    return cast(Function, call)


def telling_weights(likelihood: Likelihood, rows: Any) -> Any:
    """The rows' weights, with 0 for any whose loss is constant, as one with no trials is."""
    tells = SUPPORTS[likelihood.support].tells
    return rows.weights if tells is None else rows.weights * tells(rows.y)
