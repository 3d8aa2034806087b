"""What a proximal Newton step minimises: a quadratic model of the loss, plus a kinked penalty."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxlin._jax.control import while_loop
from jaxlin._linalg import elastic_net
from jaxlin._linalg.l1 import Minimum, Quadratic, rounding
from jaxlin._model.kinked import KinkedPenalty
from jaxlin._model.likelihood import Likelihood
from jaxlin._problem.local import diagonal, rare_floor
from jaxlin._problem.problem import Problem
from jaxlin._problem.rows import Rows

FORMED = 512  # places in θ up to which a Hessian is cheaper to form than to go round
GROUP = 1.25  # times a score's even share of a block, so that most scores are one group
DRIFT = 256  # times the usual noise: equal terms, as of dummies, all round one way


class Unformed(NamedTuple):
    """`Σ (z zᵀ) ⊗ h` over the rows, as its factors.

    Attributes:
        columns: `Zᵀ`.
        hvp: Each row's weighted `h v`, for `v` of shape (n, K). No row's K × K matrix is stored.
        own: The diagonal.
    """

    columns: Array
    hvp: Partial
    own: Array

    @classmethod
    def of(cls, problem: Problem, theta: Array, damp: Callable[..., Array]) -> "Unformed":
        """At θ, where `damp(g, h)` is added to the diagonal of each row's `h`."""

        def diagonals(rows: Rows) -> tuple[Array, ...]:
            score = rows.scores(theta)
            _, g, h = problem.likelihood.terms(score, rows.y)
            damping = damp(g, h)
            return score, rows.weighted(diagonal(h) + damping), damping

        rows = problem.rows
        if rows.score_shape:
            score, own, damping = rows.each(diagonals)
            hvp = Partial(_hvp, problem.likelihood, rows.replace(X=None), score, damping)
        else:
            own = diagonals(rows)[1]
            hvp = Partial(jnp.multiply, own[:, None])
        columns = lax.optimization_barrier(rows.masked(rows.design).T)
        return cls(columns, hvp, (columns**2 @ own).ravel())

    @property
    def scores(self) -> int:
        return len(self.own) // len(self.columns)

    @property
    def rank(self) -> int:
        """A bound on it."""
        return self.columns.shape[1] * self.scores

    def __matmul__(self, v: Array) -> Array:
        if self.scores == 1:
            return self.columns @ self.hvp((v @ self.columns)[:, None]).ravel()
        moves = v.reshape(len(self.columns), -1).T @ self.columns
        return (self.columns @ self.hvp(moves.T)).ravel()

    def diagonal(self) -> Array:
        return self.own

    def block(self, places: Array) -> Array:
        """With K scores it goes by groups of rows that share one, and so one column of each `h`."""
        chosen, score = self.columns[places // self.scores], places % self.scores
        size, ones = len(places), jnp.ones((chosen.shape[1], 1), chosen.dtype)
        if self.scores == 1:
            return (chosen * self.hvp(ones).T) @ chosen.T

        def add_group(state: tuple[Array, Array]) -> tuple[Array, Array]:
            block, left = state
            k, width = score[jnp.argmax(left)], math.ceil(GROUP * size / self.scores)
            found, group = lax.top_k((left & (score == k)).astype(jnp.float32), width)
            h = self.hvp(ones * (jnp.arange(self.scores) == k)).T
            rows, at = chosen[group] @ (chosen * h[score]).T, jnp.where(found > 0, group, size)
            return block.at[at].set(rows, mode="drop"), left.at[at].set(False, mode="drop")

        blank = jnp.zeros((size, size), chosen.dtype), jnp.ones(size, bool)
        return while_loop(lambda state: state[1].any(), add_group, blank)[0]


def _hvp(likelihood: Likelihood, rows: Rows, score: Array, damping: Array, v: Array) -> Array:
    return rows.weighted(likelihood.slopes_along(score, rows.y, v)[1] + damping * v)


def forms_hessian(problem: Problem) -> bool:
    """Whether the Hessian is a matrix, summed over blocks, or else `Unformed`."""
    small = not problem.wide and len(problem.penalty.mean) <= FORMED
    streamed = not len(problem.rows.X)
    return small or streamed or problem.gram is not None


class Slopes(NamedTuple):
    """Weighted sums of each row's slope `g` and of the curvature `h` that the model gives it."""

    gradient: Array
    slope: Array  # Σ |g|
    squares: Array  # Σ g²
    curvature: Array  # Σ |h|

    @classmethod
    def of(cls, rows: Rows, g: Array, own: Array) -> "Slopes":
        sums = (rows.sum(v).sum() for v in (jnp.abs(g), g**2, jnp.abs(own)))
        return cls(rows.transpose(rows.weighted(g)), *sums)

    def noise(self, problem: Problem, theta: Array) -> Array:
        """The gradient's rounding: that of its sum, and of adding the intercept to any terms."""
        level = jnp.abs(theta[problem.coef_count :]).sum() * theta[: problem.coef_count].any()
        in_sum = jnp.sqrt(self.squares * (problem.weight / self.curvature))
        return rounding(theta) * (in_sum + level * jnp.sqrt(self.curvature / problem.count))


def kinked(problem: Problem) -> KinkedPenalty:
    assert isinstance(problem.penalty, KinkedPenalty)
    return problem.penalty


def solve(problem: Problem, theta: Array, hessian: Any, slopes: Slopes, rough: Any) -> Minimum:
    """Minimise the model at θ. The intercept moves from 0, so that its size costs no digits."""
    penalty, at = kinked(problem), theta.at[problem.coef_count :].set(0)
    # On wide data every zero may depend on the rest, and float32 would find ties that are none.
    drift = 1 if problem.wide and problem.dtype == jnp.float32 else DRIFT
    model = Quadratic(hessian, slopes.gradient, at, slopes.noise(problem, theta), drift, rough)
    found = elastic_net.minimise(model, penalty.ridge, penalty.threshold)
    if not forms_hessian(problem):  # gradient steps end anywhere on a stretch
        tidy = jnp.where(found.optimal, found.theta, at_the_median(problem, found.theta))
        found = found._replace(theta=tidy)
    squares = model.norms**2
    floor = slopes.curvature * problem.noise_floor / squares
    if not problem.likelihood.quadratic:
        floor += rare_floor(problem, squares, slopes.curvature) / (squares + penalty.ridge)
    return found._replace(
        theta=found.theta + (theta - at),
        dependent=found.dependent & ~lone_zeros(problem, found.theta),
        inflation=found.inflation * (1 + jnp.where(found.theta != 0, floor, 0).max()),
    )


def has_stretches(problem: Problem) -> bool:
    """Whether a feature's K coefficients can shift together at no cost.

    Softmax does not see the shift, and `Σ |coef − shift|` is flat between the middle two of them.
    """
    return problem.shiftable is not None and problem.likelihood.scores % 2 == 0


def _under_lasso(problem: Problem) -> Array:
    penalty = kinked(problem)
    lasso = (penalty.precision == 0) & (penalty.rate > 0)
    return problem.coordinates.table(lasso).all(axis=1, keepdims=True)


def lone_zeros(problem: Problem, theta: Array) -> Array:
    """The zeros that only fix a feature's shift. Their entering would change no probability."""
    if problem.shiftable is None:
        return jnp.zeros(len(theta), bool)
    zero = problem.coordinates.table(theta == 0)
    return (zero & (zero.sum(axis=1, keepdims=True) == 1) & _under_lasso(problem)).ravel()


def at_the_median(problem: Problem, theta: Array) -> Array:
    """θ with the best shift, which rounding can hide: a middle class has 0, of two the earlier."""
    if problem.shiftable is None:
        return theta
    table, scores = problem.coordinates.table(theta), problem.likelihood.scores
    middle = jnp.argsort(table, axis=1)[:, (scores - 1) // 2 : scores // 2 + 1]
    median = jnp.take_along_axis(table, middle.min(axis=1, keepdims=True), axis=1)
    return (table - jnp.where(_under_lasso(problem), median, 0)).ravel()
