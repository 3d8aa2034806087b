"""One class against the rest, as a problem of its own.

A ray that separates the two also lowers the loss of all K classes for ever. Among K classes
Newton's steps show it only once the rest have converged, which can take very long.
"""

import jax.numpy as jnp
from jax import Array

from jaxlin._model.families import bernoulli
from jaxlin._model.penalty import Penalty
from jaxlin._problem.problem import Problem


def one_vs_rest(problem: Problem, k: Array) -> Problem:
    """Only what the prior leaves flat can run away, so all else is pinned."""
    flat = problem.coordinates.table(problem.penalty.flat).any(axis=1)
    zero, rows = jnp.zeros(len(flat), problem.dtype), problem.rows
    return problem.replace(
        likelihood=bernoulli(),
        penalty=Penalty(jnp.where(flat, zero, jnp.inf), zero),
        rows=rows.replace(y=rows.y[:, k], offset=jnp.zeros_like(rows.weights)),
        shiftable=None,
        level=zero[0],
    )
