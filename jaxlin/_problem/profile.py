"""The objective as a function of φ, the hyperparameters that are estimated, with θ at its best.

φ is one vector, which holds the logarithms of those that are positive. With `C = ∂²F/∂θ∂φ`, the
best θ moves by `−H⁻¹C`, and the profile's Hessian is the Schur complement `∂²F/∂φ² − CᵀH⁻¹C`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxlin._jax.lanes import everything
from jaxlin._model.likelihood import Likelihood
from jaxlin._problem import objective
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.local import diagonal
from jaxlin._problem.problem import Problem, over_rows
from jaxlin._problem.rows import per_row
from jaxlin._problem.taming import without_overflow


def marked(likelihood: Likelihood, names: Any) -> np.ndarray:
    """Which of φ's places belong to these hyperparameters."""
    sizes = [np.size(likelihood.hyper[name]) for name in likelihood.estimate]
    return np.repeat([name in names for name in likelihood.estimate], sizes)


def to_phi(likelihood: Likelihood) -> Array:
    values = ravel_pytree([likelihood.hyper[name] for name in likelihood.estimate])[0]
    positive = marked(likelihood, likelihood.positive)
    return jnp.where(positive, jnp.log(jnp.where(positive, values, 1)), values)


def from_phi(likelihood: Likelihood, phi: Array) -> dict[str, Array]:
    """The hyperparameters by name. One that is at a limit has no derivative."""
    positive, inside = marked(likelihood, likelihood.positive), jnp.isfinite(phi)
    values = jnp.where(positive & inside, jnp.exp(jnp.where(positive & inside, phi, 0)), phi)
    values = jnp.where(positive & ~inside, jnp.exp(jax.lax.stop_gradient(phi)), values)
    unravel = ravel_pytree([likelihood.hyper[name] for name in likelihood.estimate])[1]
    return dict(zip(likelihood.estimate, unravel(values), strict=True))


def at_phi(problem: Problem, phi: Array) -> Problem:
    likelihood = problem.likelihood
    return problem.replace(likelihood=likelihood.with_hyper(from_phi(likelihood, phi)))


def negligible(likelihood: Likelihood, directions: Array) -> Array:
    """For each column, a direction in φ: the share of its curvature that counts as none.

    A location that the scores can stand in for is redundant at every θ, so only rounding hides
    that. A true one may keep little curvature too: (spread / mean)² beside an uncentred column.
    A redundant factor shows only at the exact optimum.
    """
    eps, positive = jnp.finfo(directions.dtype).eps, marked(likelihood, likelihood.positive)
    return np.where(positive, eps**0.4, eps**0.85).astype(directions.dtype) @ directions**2


class Joint(NamedTuple):
    """Weighted sums over the rows, at fixed θ. A place of φ that is infinite has zeros."""

    loss: Array
    gradient: Array  # ∂F/∂φ
    hessian: Array  # ∂²F/∂φ²
    cross: Array  # Cᵀ, (m, p)
    slope: Array  # Σ |g|
    curvature: Array  # Σ |h|
    score: Array  # Σ |score|

    def profiled(self, curvature: Curvature) -> tuple[Array, Array]:
        """The profile's Hessian, and `dθ/dφ` as (m, p)."""
        response = -curvature.solve(self.cross)
        return self.hessian + response @ self.cross.T, response


def block_joint(block: Problem, theta: Array) -> Joint:
    rows, phi = block.rows, to_phi(block.likelihood)
    score = without_overflow(block, objective.row_scores(block, theta))
    inside = jnp.isfinite(phi)

    def terms(phi: Array) -> tuple[Array, Array]:
        at = at_phi(block, phi)
        g = objective.row_slopes(at, score)
        return objective.total_loss(at, score), per_row(rows.weights, g) * g

    def first(phi: Array) -> tuple[Array, tuple]:
        gradient, cross = jax.jacfwd(terms)(phi)
        return gradient, (gradient, cross)

    hessian, (gradient, cross) = jax.jacfwd(first, has_aux=True)(phi)
    loss, g, h = objective.row_terms(block, score)
    return Joint(
        rows.accurate_sum(loss),
        jnp.where(inside, gradient, 0),
        jnp.where(inside[:, None] & inside, hessian, 0),
        jnp.where(inside[:, None], jax.vmap(rows.transpose, -1)(cross), 0),
        *(rows.sum(jnp.abs(v)).mean() for v in (g, diagonal(h), score)),
    )


joint = over_rows(lambda problem, theta: problem.total(block_joint, theta), everything)
