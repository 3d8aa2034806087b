"""Least squares and ridge by the normal equations, with an estimate of their error."""

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._linalg.factor import cholesky
from jaxlin._linalg.tolerances import tolerances
from jaxlin._solve.local import Attempt, Gram, Local, local, uniform
from jaxlin._solve.problem import Problem

REFINEMENTS = 3
CONTRACTION = 0.03  # refinement is tried only if each step shrinks the error this much


def attempt(problem: Problem) -> Attempt:
    """Solve `(h·G + prior) δ = −gradient` once, and refine only lanes whose error may be large.

    The error is judged in norm after scaling the columns: first by a bound that costs no pass
    over the rows, then by the size of each correction.
    """
    tol, d = tolerances(problem.extent), len(problem.rows.centre)
    gram, start = Gram(problem), problem.mean
    sums = problem.total(local, start)
    h = sums.most.value
    factor = gram.factor(h)
    inflation = gram.inflation(factor, h)
    error = gram.relative_error(factor, h, inflation[:d].sum())
    norms = jnp.sqrt(jnp.diag(gram.matrix))

    def small(change: Array, theta: Array) -> Array:
        size = jnp.linalg.norm((norms * theta)[:d])
        return (change <= tol.least_squares * size) & (size < jnp.inf)

    step = -factor.solve(sums.gradient)
    noise = 4 * jnp.sqrt(sums.misfit / h / problem.count)
    bound = error * (jnp.linalg.norm(norms * step) + noise)
    hopeful = uniform(sums) & (error < CONTRACTION)
    hopeful &= tol.eps * jnp.sqrt(inflation.max()) < tol.least_squares

    def refine(state: Attempt) -> Attempt:
        gradient = problem.total(local, state.theta).gradient
        step = -factor.solve(gradient + problem.prior_gradient(state.theta))
        theta = state.theta + step
        return Attempt(theta, state.steps + 1, small(jnp.linalg.norm((norms * step)[:d]), theta))

    first = Attempt(start + step, jnp.int32(1), hopeful & small(bound, start + step))
    return lax.while_loop(
        lambda s: hopeful & ~s.certified & (s.steps <= REFINEMENTS), refine, first
    )


def steadied(problem: Problem, measured: tuple[Local, Array]) -> Array:
    """Rough least squares at any rank, from the sums at the origin. It heeds only pins."""
    sums, gram = measured
    ridge = tolerances(gram).factor * jnp.diag(gram) + problem.weight * problem.grain
    factor = cholesky(gram, jnp.where(problem.pinned, jnp.inf, ridge))
    return problem.origin - factor.solve(sums.gradient)
