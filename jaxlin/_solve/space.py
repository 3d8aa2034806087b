"""The subspace that the careful path searches, scaled for a first Newton step."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._linalg.rows import Root
from jaxlin._linalg.subspace import norms, preconditioner, subspace
from jaxlin._linalg.tolerances import tolerances
from jaxlin._solve.problem import Problem

FEW_ROWS = 256  # up to which one QR is accurate enough to decide the rank


class Space(NamedTuple):
    """A `Subspace` whose columns were divided by `lengths`.

    `dual` has `dualᵀ basis = I` on the live columns.
    """

    basis: Array
    dual: Array
    lengths: Array
    live: Array
    loose: Array

    def project(self, theta: Array) -> Array:
        """Drop the part of θ that changes no score."""
        return self.basis @ (theta @ self.dual)


def find_space(problem: Problem) -> Space:
    if problem.wide or len(problem.rows.y) <= FEW_ROWS:
        return space_from(problem, root(problem).matrix())
    triangle, inverse = preconditioner(problem.total(root).matrix())
    return space_from(problem, problem.total(root, inverse).matrix() @ triangle)


def root(problem: Problem, basis: Array | None = None) -> Root:
    return problem.rows.root(basis)


def space_from(problem: Problem, root: Array) -> Space:
    """Decide the rank. A column is dependent if rounding could make it so, in any units.

    Rounding is that of the factorisation, relative to the column's spread, and that of storing
    the data, relative to the column's mean.
    """
    rows, eps = problem.rows, tolerances(problem.extent).eps
    d = len(rows.centre)
    growth = 8 + 8 * min(root.shape) ** 0.5
    noise = eps * (growth * norms(root[:, :d]) + jnp.sqrt(problem.weight) * jnp.abs(rows.centre))
    scale = problem.precision[:d] ** -0.5
    basis, live, loose = subspace(
        root, noise, scale, intercept=rows.intercept, mixed=not problem.isotropic
    )
    prior_root = jnp.sqrt(problem.penalty)[:, None]
    lengths = jnp.where(live, jnp.hypot(norms(root @ basis), norms(prior_root * basis)), 1)
    metric = jnp.where(prior_root > 0, prior_root, 1)
    return Space(basis / lengths, basis * metric * (metric * lengths), lengths, live, loose)
