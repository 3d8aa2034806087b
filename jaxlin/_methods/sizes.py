"""Sums that stand in for a Hessian, and what they prove of the distance left."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._model.likelihood import Likelihood
from jaxlin._problem.problem import Problem
from jaxlin._problem.rows import Rows


class Sizes(NamedTuple):
    """The yardsticks of a step. They cost as much as the slopes, and change far less."""

    slope: Array  # Σ |g|
    curvature: Array  # Σ h, for each score
    moment: Array | None  # Zᵀh, where each score has a centre

    @classmethod
    def zeros(cls, problem: Problem) -> "Sizes":
        zero = jnp.zeros_like(problem.penalty.mean)
        moment = zero if _has_centres(problem.rows) else None
        return cls(zero[0], jnp.zeros_like(problem.level), moment)

    def unit(self, problem: Problem) -> Array:
        return problem.unit(self.slope, self.curvature.sum())


def _has_centres(rows: Rows) -> bool:
    return bool(rows.score_shape) and rows.intercept


def slopes_and_sizes(likelihood: Likelihood, rows: Rows, score: Array) -> tuple[Array, Sizes]:
    """With K scores, `v · Hv` for random signs `v` has the mean of `diag(H)`, at 1/K the cost."""
    signs = np.random.default_rng(0).choice([-1, 1], score.shape) if score.ndim > 1 else 1
    probe = jnp.zeros_like(score) + jnp.asarray(signs, score.dtype)
    g, h = likelihood.slopes_along(score, rows.y, probe)
    if not likelihood.log_concave:  # NaN stands in for a test, which would be a reduction
        h = jnp.where((h >= 0) & (score.ndim == 1), h, jnp.nan)
    g, h = lax.optimization_barrier((rows.weighted(g), rows.weighted(h * probe)))
    ones = jnp.ones(len(g), g.dtype)  # as a product, a sum is one kernel
    moment = rows.transpose(h) if _has_centres(rows) else None
    return g, Sizes((ones @ jnp.abs(g)).sum(), ones @ h, moment)


def intercept_step(problem: Problem, of_data: Array, sizes: Sizes) -> Array:
    """The longest Newton step of one intercept alone, for the data's gradient.

    A class whose intercept runs away has little slope, but just as little curvature. That goes
    too for the class whose scores are held at 0, which runs away as all the others do.
    """
    if problem.likelihood.support != "classes":
        of_data = problem.penalty.free(of_data)
    slopes = jnp.abs(problem.coordinates.table(of_data)[len(problem.present) :]).sum(axis=0)
    return jnp.max(slopes / sizes.curvature)


def distance(problem: Problem, gradient: Array, sizes: Sizes) -> Array:
    """A bound on the typical change in score that a true Newton step would make.

    With the intercept eliminated, the Hessian of convex losses is at least the prior's precision.
    Eliminating it mixes its slope into the others, by at most each column's largest value.
    """
    d, table = len(problem.present), problem.coordinates.table
    slopes, precision = jnp.abs(table(gradient)), table(problem.penalty.precision)[:d]
    of_intercept = slopes[d:].sum(axis=0)
    slopes = slopes[:d] + jnp.tensordot(problem.column_max, of_intercept, 0)
    decrement = jnp.sum(of_intercept**2 / sizes.curvature) + jnp.sum(slopes**2 / precision)
    return jnp.sqrt(decrement / sizes.curvature.sum())
