"""A first guess at the Hessian, `h̄·G + prior`, that lanes share but for their mean curvature `h̄`.

`G` is the Gram matrix for a total weight of 1.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._jax.lanes import pooled
from jaxlin._jax.stages import stage
from jaxlin._linalg.factor import cholesky
from jaxlin._linalg.gram import Gram
from jaxlin._linalg.tolerances import tolerances
from jaxlin._problem import grams
from jaxlin._problem.problem import Problem
from jaxlin._problem.rows import Rows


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


def first_guess(gram: Gram, problem: Problem, curvature: Array, v: Array) -> Array:
    """`(h̄·G + prior)⁻¹ v`, for each score apart."""
    table = problem.coordinates.table
    precision, shared = table(problem.penalty.precision), problem.shared_precision
    if not curvature.ndim:
        return gram.factor(curvature, precision, shared).solve(v)

    def solve(h: Array, v: Array) -> Array:
        return gram.factor(h, precision.min(axis=1), shared).solve(v)

    if gram.spectrum is None:  # one factorisation serves all
        curvature = curvature.mean()
    each = jax.vmap(solve, (0 if curvature.ndim else None, 1), 1)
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
