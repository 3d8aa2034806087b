"""A first guess at the Hessian, `h̄·G + prior`, that lanes share but for their mean curvature `h̄`.

`G` is the Gram matrix for a total weight of 1. With K scores, each has an `h̄` and a centre of its
own: a class's curvature comes from the rows near that class. About one common centre, the guess is
far out in two directions a class, which are more than a few secants can mend.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.lanes import everything, lane_stage, pooled
from jaxlin._jax.stages import shared, stage
from jaxlin._linalg.factor import cholesky
from jaxlin._linalg.tolerances import tolerances
from jaxlin._linalg.tridiagonal import Tridiagonal, tridiagonal
from jaxlin._methods.sizes import Sizes
from jaxlin._problem import grams
from jaxlin._problem.problem import Problem
from jaxlin._problem.rows import Rows, finite


class MeanGram(NamedTuple):
    """`G`, and its reduction if all features have one precision."""

    matrix: Any
    reduced: Tridiagonal | None

    @classmethod
    def zeros(cls, problem: Problem) -> "MeanGram":
        d = len(problem.present)
        matrix = np.zeros((d + problem.rows.intercept,) * 2, problem.dtype)
        return cls(matrix, Tridiagonal.zeros_like(matrix, d) if problem.isotropic else None)


def mean_gram(problem: Problem, centre: Array, weights: Array) -> MeanGram:
    """`G`, about this centre and with these weights."""
    rows = grams.design_only(problem.rows.replace(weights=weights, centre=centre))
    matrix = _mean_square(rows, problem.column_floor, problem.valid)
    return MeanGram(matrix, _reduced(matrix, problem.present) if problem.isotropic else None)


_reduced = shared(lane_stage(tridiagonal, everything))


@functools.partial(stage, unoptimised=2**21)  # nearly all of it is a library's matrix product
def _mean_square(rows: Rows, floor: Array, valid: Array) -> Array:
    """Without the floor, a column that is only rounding would get a huge coefficient."""
    floor = pooled(rows.X, jnp.where(valid, tolerances(floor).eps * floor, 0))
    matrix = grams.square(rows)
    matrix /= matrix[-1, -1] if rows.intercept else rows.weights.sum()
    return matrix + jnp.diag(jnp.pad(floor, (0, int(rows.intercept))))


def first_guess(gram: MeanGram, problem: Problem, sizes: Sizes, v: Array) -> Array:
    """`(h̄·G + prior)⁻¹ v`, for each score apart, and about that score's own centre."""
    table, curvature = problem.coordinates.table, sizes.curvature
    precision = table(problem.penalty.precision)

    def solve(h: Array, v: Array) -> Array:
        if gram.reduced is not None:
            return gram.reduced.solve(h, problem.shared_precision, v)
        return cholesky(h * gram.matrix, precision.reshape(len(v), -1).min(axis=1)).solve(v)

    if not curvature.ndim:
        return solve(curvature, v)

    def each(own: Array, v: Array) -> Array:
        h = own.mean() if gram.reduced is None else own  # then one factorisation serves all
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
