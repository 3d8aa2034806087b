"""More features than rows, under an isotropic prior: the same problem in n features."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._linalg.gram import Gram, spectrum
from jaxlin._linalg.subspace import orthonormal
from jaxlin._linalg.tolerances import tolerances
from jaxlin._problem.problem import Problem
from jaxlin._problem.rows import Rows


def rotated(problem: Problem, pivoted: bool = False) -> tuple[Problem, Array]:
    """Rotate the features so that only n matter, in O(n²d).

    With `Zᵀ = Q R`, the answer is `mean + Q γ`, where γ fits the features `Rᵀ` under the same
    prior. Returns that problem, and `Q` extended to carry the intercept. The slower `pivoted` QR
    keeps the digits of small columns beside large ones.
    """
    rows, penalty, n = problem.rows, problem.penalty, len(problem.rows.X)
    q, r = _span(rows, pivoted)
    present = np.arange(n) < n - rows.intercept
    kept = np.r_[:n, -1] if rows.intercept else np.arange(n)
    precision = problem.coordinates.table(penalty.precision)[kept]
    precision = (precision.at[n - 1].set(jnp.inf) if rows.intercept else precision).ravel()
    smaller = problem.replace(
        penalty=penalty.replace(precision=precision, mean=jnp.zeros_like(precision)),
        rows=rows.replace(X=r.T, offset=rows.scores(penalty.mean), centre=jnp.zeros_like(r[0])),
        present=jnp.asarray(present),
        shiftable=None if problem.shiftable is None else problem.shiftable[kept],
        column_max=jnp.abs(r).max(axis=1),
        # The rotation spreads the rounding of the largest column over all of them.
        column_floor=jnp.full(n, jnp.mean(r[0] ** 2) + problem.column_floor.max()),
        gram=None,
    )
    if problem.gram is not None:
        matrix = smaller.rows.square(rows.weights)
        shared = problem.gram.spectrum and spectrum(matrix, smaller.present)
        smaller = smaller.replace(gram=Gram(matrix, shared))
    return smaller, jnp.pad(q, (0, 1)).at[-1, -1].set(1) if rows.intercept else q


def _span(rows: Rows, pivoted: bool) -> tuple[Array, Array]:
    """`Q` and `R`. Centred rows span only n − 1 directions, so the last column of `Q` is then 0.

    A direction that held nothing but the centre's rounding would make the problem look singular.
    """
    centred = spanning = rows.masked(rows.centred)
    if not (pivoted or rows.intercept):
        return jnp.linalg.qr(centred.T)
    if rows.intercept:
        heaviest = jnp.argmax(rows.weights)
        gaps = rows.masked(centred - centred[heaviest])
        spanning = gaps.at[heaviest].set(gaps[-1])[:-1]
    q = orthonormal(spanning.T) if pivoted else jnp.linalg.qr(spanning.T)[0]
    q = jnp.pad(q, ((0, 0), (0, int(rows.intercept))))
    return q, q.T @ centred.T


def dual(problem: Problem, lift: Array) -> Array:
    """`D` with `Z = Z lift Dᵀ`. The centre's rounding lies outside `Q`, and joins the intercept."""
    if not problem.rows.intercept:
        return lift
    rows = problem.rows
    mean = rows.weights @ rows.masked(rows.design) / problem.weight
    return lift.at[:, -1].add(mean - lift @ (mean @ lift))


def keeps_digits(problem: Problem, theta: Array, seen: Array) -> Array:
    """Whether `θ = mean + Zᵀα` survives the rounding of that product, with the columns scaled.

    The rounding grows with a column's size. The rows correct the share of it that they have `seen`,
    which is nearly all for a large column, unless it depends on other large ones.
    """
    d, tol = len(seen), tolerances(theta)
    sizes = problem.column_max[:, None] / problem.column_max.max()
    coef = problem.coordinates.table(theta - problem.penalty.mean)[:d].reshape(d, -1)
    alpha = jnp.max(jnp.abs(coef) / sizes, where=sizes > 0, initial=0)
    error = tol.eps * alpha * jnp.linalg.norm(sizes[:, 0] ** 2 * (1 - seen))
    return ~(error > tol.factor * jnp.linalg.norm(sizes * coef))


def rotate(rotation: Array, theta: Array) -> Array:
    """Apply a rotation of the features to θ, or to a basis (p, k), for each score."""
    table = theta.reshape(rotation.shape[1], math.prod(theta.shape) // rotation.shape[1])
    return (rotation @ table).reshape(-1, *theta.shape[1:])
