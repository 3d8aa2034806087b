"""The evidence, by Laplace's formula, and the determinant that it needs."""

import math

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.stages import stage
from jaxlin._problem import objective
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.problem import Problem


def log_evidence(problem: Problem, theta: Array, log_det: Array) -> Array:
    """Laplace's formula. A flat direction has density 1."""
    improper, log_det = problem.penalty.improper, log_det - problem.penalty.log_det()
    volume = improper.astype(theta.dtype) * math.log(math.tau) - log_det
    return volume / 2 - objective.value(problem, theta)


@stage
def determinant(problem: Problem, theta: Array, at: Curvature) -> tuple[Array, Array, Array]:
    """The curvature's `log_det`, the rank, and how much of that rank the prior takes up."""
    shares = jnp.sum(at.basis * problem.penalty.hessian_times(theta, at.basis), axis=0)
    return at.log_det, at.rank, shares @ at.variance
