"""More features than rows, under an isotropic prior: the same problem in n features."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxlin._model.prior import Prior
from jaxlin._solve.problem import Problem


def narrowed(problem: Problem) -> tuple[Problem, Array]:
    """Rotate the features so that only n matter, in O(n²d).

    With `Zᵀ = Q R`, the answer is `mean + Q γ`, where γ fits the features `Rᵀ` under the same
    prior. Returns that problem, and `Q` extended to carry the intercept.
    """
    assert problem.prior is not None and problem.isotropic
    rows, constant = problem.rows, (0, int(problem.rows.intercept))
    q, r = jnp.linalg.qr(rows.centred.T)
    offset = rows.offset + rows.scores(problem.mean)
    extent = jnp.abs(r).max(axis=1)
    smaller = problem.replace(
        prior=Prior(problem.prior.precision, jnp.zeros((), r.dtype)),
        rows=dataclasses.replace(rows, X=r.T, offset=offset, centre=jnp.zeros_like(extent)),
        extent=jnp.pad(extent, constant, constant_values=1),
        # The rotation spreads the rounding of the largest column over all of them.
        grain=jnp.pad(jnp.full_like(extent, jnp.mean(r[0] ** 2) + problem.grain.max()), constant),
    )
    return smaller, jnp.pad(q, constant).at[-1, -1].set(1) if rows.intercept else q


def can_narrow(problem: Problem) -> bool:
    return problem.prior is not None and problem.isotropic
