"""A first guess at the Hessian, `h̄·G + prior`, that lanes share but for their mean curvature `h̄`.

`G` is the Gram matrix for a total weight of 1. With K scores, each has an `h̄` and a centre of its
own: a class's curvature comes from the rows near that class. About one common centre, the guess is
far out in two directions a class, which are more than a few secants can mend.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.lanes import pooled
from jaxlin._jax.stages import stage
from jaxlin._linalg.factor import cholesky
from jaxlin._linalg.gram import Gram
from jaxlin._linalg.tolerances import tolerances
from jaxlin._model.likelihood import Likelihood
from jaxlin._problem import grams
from jaxlin._problem.problem import Problem
from jaxlin._problem.rows import Rows, finite


class Sizes(NamedTuple):
    """The yardsticks of a step. They cost as much as the slopes, and change far less."""

    slope: Array  # Σ |g|
    curvature: Array  # Σ h, for each score
    moment: Array | None  # Zᵀh, where each score has a centre

    @classmethod
    def zeros(cls, problem: Problem) -> "Sizes":
        zero = jnp.zeros_like(problem.penalty.mean)
        moment = zero if _has_centres(problem.rows) else None
        return cls(zero[0], jnp.zeros_like(problem.level), moment)

    def unit(self, problem: Problem) -> Array:
        return problem.unit(self.slope, self.curvature.sum())


def _has_centres(rows: Rows) -> bool:
    return bool(rows.score_shape) and rows.intercept


def slopes_and_sizes(likelihood: Likelihood, rows: Rows, score: Array) -> tuple[Array, Sizes]:
    """With K scores, `v · Hv` for random signs `v` has the mean of `diag(H)`, at 1/K the cost."""
    signs = np.random.default_rng(0).choice([-1, 1], score.shape) if score.ndim > 1 else 1
    probe = jnp.zeros_like(score) + jnp.asarray(signs, score.dtype)
    g, h = likelihood.slopes_along(score, rows.y, probe)
    if not likelihood.log_concave:  # NaN stands in for a test, which would be a reduction
        h = jnp.where((h >= 0) & (score.ndim == 1), h, jnp.nan)
    g, h = lax.optimization_barrier((rows.weighted(g), rows.weighted(h * probe)))
    moment = rows.transpose(h) if _has_centres(rows) else None
    return g, Sizes(jnp.abs(g).sum(), h.sum(axis=0), moment)


def mean_gram(problem: Problem, centre: Array, weights: Array) -> Gram:
    """`G`, about this centre and with these weights."""
    rows = grams.design_only(problem.rows.replace(weights=weights, centre=centre))
    matrix = _mean_square(rows, problem.column_floor, problem.valid)
    return grams.diagonalised(matrix, problem.present, problem.isotropic)


@stage
def _mean_square(rows: Rows, floor: Array, valid: Array) -> Array:
    """Without the floor, a column that is only rounding would get a huge coefficient."""
    floor = pooled(rows.X, jnp.where(valid, tolerances(floor).eps * floor, 0))
    matrix = grams.square(rows) / rows.weights.sum()
    return matrix + jnp.diag(jnp.pad(floor, (0, int(rows.intercept))))


def first_guess(gram: Gram, problem: Problem, sizes: Sizes, v: Array) -> Array:
    """`(h̄·G + prior)⁻¹ v`, for each score apart, and about that score's own centre."""
    table, curvature = problem.coordinates.table, sizes.curvature
    precision, shared = table(problem.penalty.precision), problem.shared_precision
    if not curvature.ndim:
        return gram.factor(curvature, precision, shared).solve(v)

    def solve(h: Array, v: Array) -> Array:
        return gram.factor(h, precision.min(axis=1), shared).solve(v)

    def each(h: Array, v: Array) -> Array:
        h = h.mean() if gram.spectrum is None else h  # then one factorisation serves all
        solve_all = jax.vmap(solve, (0 if h.ndim else None, 1), 1)
        if sizes.moment is None:
            return solve_all(h, v)
        centres = finite(table(sizes.moment) / curvature).at[-1].set(0)
        step = solve_all(h, v - centres * v[-1])
        return step.at[-1].add(-jnp.sum(centres * step, axis=0))

    if problem.shiftable is None:
        return problem.penalty.free(each(curvature, table(v)).ravel())
    # Softmax has no curvature along a common shift, so the step keeps clear of one.
    v, classes = table(v), precision.shape[1]
    v = v.at[:, 0].add(-v.sum(axis=1) * problem.shiftable)
    step = each(curvature * classes / (classes - 1), v - v.mean(axis=1, keepdims=True))
    return problem.coordinates.anchored((step - step.mean(axis=1, keepdims=True)).ravel())


def determines(gram: Gram, problem: Problem) -> Array:
    """Whether the columns that no prior holds are independent, beyond doubt."""
    flat = problem.penalty.flat.reshape(len(gram.matrix), -1).any(axis=1)
    factor = cholesky(gram.matrix, jnp.where(flat, 0, jnp.inf).astype(problem.dtype))
    floor = jnp.pad(problem.column_floor, (0, int(problem.rows.intercept)))
    inflation = factor.inflation(jnp.sqrt(jnp.diag(gram.matrix) + floor))
    return tolerances(problem).flat * inflation.max() < 1
