"""Proving that no finite optimum exists, with no linear program.

A ray proves it if along it some rows improve for ever, no row gets worse, and the prior does not
resist. On separable data Newton's steps become such a ray, so each step is tested as one.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._linalg.tolerances import tolerances
from jaxlin._solve.problem import Problem

REAL_MOVE = 0.01  # of a typical working residual
FAR = 1e3


class Evidence(NamedTuple):
    """For each ray: whether some row gains for ever, and whether some row loses."""

    gains: Array
    loses: Array

    @property
    def separable(self) -> Array:
        return jnp.any(self.gains & ~self.loses)


def examine(problem: Problem, rays: Array, score: Array, unit: Array) -> Evidence:
    """Test the columns of `rays`, (p, m), on one block whose rows now have `score`."""
    rows, tol = problem.rows, tolerances(rays)
    rays = jnp.where(problem.precision[:, None] == 0, rays, 0)
    design = rows.design
    move = design @ rays
    tie = 2 * tol.eps * unit + tol.tie * (jnp.abs(design) @ jnp.abs(rays))
    up, down = (side[:, None] for side in _ever_better(problem, score))
    better, size = jnp.where(move > 0, up, down), jnp.abs(move)
    gaining = better & (size > REAL_MOVE * unit + tie)
    # Waiting for these lets the last iterate classify correctly every row that can be.
    behind = (move * score[:, None] <= 0) & (problem.likelihood.support == "binary")
    return Evidence(
        gains=jnp.any(rows.keep[:, None] & gaining, axis=0),
        loses=jnp.any(rows.keep[:, None] & (behind | ~better) & ~(size <= tie), axis=0),
    )


def _ever_better(problem: Problem, score: Array) -> tuple[Array, Array]:
    """Which rows' losses fall to a limit as the score rises for ever, and as it falls."""
    likelihood, y = problem.likelihood, problem.rows.y
    if likelihood.support == "binary":
        return y == 1, y == 0
    if likelihood.quadratic:
        return (jnp.zeros(y.shape, bool),) * 2

    def levels_off(direction: int) -> Array:
        far_loss, far_slope, _ = likelihood.terms(direction * FAR * (1 + jnp.abs(score)), y)
        flat = jnp.abs(far_slope) <= tolerances(score).eps * jnp.abs(slope)
        return (direction * slope <= 0) & (far_loss <= loss) & flat

    loss, slope, _ = likelihood.terms(score, y)
    return levels_off(1), levels_off(-1)
