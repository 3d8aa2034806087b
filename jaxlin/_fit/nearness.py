"""How near to the optimum an optimiser has come, as a change in score, whatever X's units."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.pytree import pytree
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods.kinks import magnitudes
from jaxlin._model.penalty import Penalty
from jaxlin._problem.coordinates import Coordinates
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.local import local
from jaxlin._problem.problem import ROUNDINGS, Problem, over_rows
from jaxlin._problem.subproblem import has_stretches, kinked, lone_zeros


@pytree
class Allowance:
    """The most that a change to the optimum `theta` may move a score, and what one does move.

    Attributes:
        sizes: What each place's unit does to a score.
        curvature: The rows' total, against which the penalty counts as further rows.
        zeros: The places at a kink, where the least subgradient has to vanish.
    """

    allowed: Array
    sizes: Array
    theta: Array
    penalty: Penalty
    curvature: Array
    zeros: Array | None

    def in_prior(self, change: Array) -> Array:
        """No score shows a change to the coefficient of an empty column, but its prior does."""
        rounding = ROUNDINGS * jnp.finfo(change.dtype).eps * jnp.abs(self.theta)
        change -= jnp.clip(change, -rounding, rounding)
        pull = self.penalty.hessian_times(self.theta, change[:, None])[:, 0]
        return jnp.sqrt(jnp.abs(change @ pull) / self.curvature)


@pytree
class StoppingRule:
    """Whether a Newton step from a gradient in `Params` would be within the `allowance`."""

    curvature: Curvature
    coordinates: Coordinates
    allowance: Allowance
    usable: Any

    def __call__(self, gradient: Array) -> Array:
        allowance, zeros = self.allowance, self.allowance.zeros
        step = self.curvature.solve(self.coordinates.pulled_back(gradient))
        reach = jnp.maximum(jnp.abs(step) @ allowance.sizes, allowance.in_prior(step))
        settled = True if zeros is None else ~jnp.any(zeros & (gradient != 0))
        return self.usable & settled & (reach <= allowance.allowed)


@over_rows
def allowance_at(problem: Problem, theta: Array, tol: Array | None) -> Allowance:
    sums, penalty = problem.total(local, theta), problem.penalty
    unit = jnp.nan_to_num(problem.unit(sums.slope, sums.curvature), posinf=0)
    if problem.likelihood.smoothed is not None:  # straight pieces say nothing of y's units
        unit = jnp.minimum(unit, problem.total(magnitudes, theta).residual / problem.weight)
    size = unit + jnp.abs(theta) @ problem.per_place(problem.column_max, 0)
    allowed = size * (tolerances(theta).descent if tol is None else tol.astype(size.dtype))
    curvature = jnp.fmax(sums.curvature, sums.slope / unit)
    varies = problem.column_max**2 > problem.column_floor  # if not, it moves the intercept
    sizes = problem.per_place(jnp.where(varies, problem.column_max, abs(problem.rows.centre)), 1)
    zeros = None
    if penalty.kinked:
        rate = penalty.free(kinked(problem).rate)
        sizes = jnp.maximum(sizes, jnp.nan_to_num(rate / sums.slope))
        zeros = (theta == 0) & (rate > 0) & ~(has_stretches(problem) & lone_zeros(problem, theta))
    curvature = jnp.where(curvature > 0, curvature, jnp.inf)
    return Allowance(allowed + problem.rounding(theta), sizes, theta, penalty, curvature, zeros)
