"""A first guess at the Hessian, `h̄·G + prior`, that lanes share but for their mean curvature `h̄`.

`G` is the Gram matrix for a total weight of 1. With K scores, each has an `h̄` and a centre of its
own: a class's curvature comes from the rows near that class. About one common centre, the guess is
far out in two directions a class, which are more than a few secants can mend.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._jax.lanes import pooled
from jaxlin._jax.stages import stage
from jaxlin._linalg.factor import cholesky
from jaxlin._linalg.gram import Gram
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods.sizes import Sizes
from jaxlin._problem import grams
from jaxlin._problem.problem import Problem
from jaxlin._problem.rows import Rows, finite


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

    def each(own: Array, v: Array) -> Array:
        h = own.mean() if gram.spectrum is None else own  # then one factorisation serves all
        solve_all = jax.vmap(solve, (0 if h.ndim else None, 1), 1)
        if sizes.moment is None:
            return solve_all(h, v)
        centres = finite(table(sizes.moment) / curvature).at[-1].set(0)
        step = solve_all(h, v - centres * v[-1])
        return step.at[-1].set(finite(v[-1] / own) - jnp.sum(centres * step, axis=0))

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
    return tolerances(problem).half * inflation.max() < 1
