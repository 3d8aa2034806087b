"""What is zero at the optimum, in a form whose derivatives keep their digits.

Write `Z₀` for `Z` held still. The gradient's term `Z₀ᵀg` has no part in the null space but its
rounding, which a wide prior would magnify beyond the answer. So that part comes from the rest.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.derivatives import undefined
from jaxlin._model.penalty import Penalty
from jaxlin._problem import objective
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.local import hvp
from jaxlin._problem.problem import Problem
from jaxlin._problem.rows import per_row
from jaxlin._problem.taming import without_overflow


class Parts(NamedTuple):
    """One vector in θ for the null space, unless that needs none, and one for all else."""

    span: Array
    null: Array | None

    def sum(self) -> Array:
        return self.span if self.null is None else self.span + self.null


def stationarity(problem: Problem, theta: Array, null: bool, step: Array | None = None) -> Parts:
    """The gradient, or for a pinned coefficient its distance from the pin.

    Rounding of the scores hides the slopes of rows that lie in a kink, or are fitted all but
    exactly. The derivative in `X` needs them, and has them from a last Newton `step`.
    """
    penalty, held = problem.penalty, problem.penalty.held(theta)
    if step is None and not null:
        return Parts(_free(penalty, objective.gradient(problem, held)) + (theta - held), None)
    still, turned = problem.total(_split_gradient, held, step)
    rest = _free(penalty, turned + penalty.gradient(held))
    return Parts(_free(penalty, still) + rest + (theta - held), rest if null else None)


def _free(penalty: Penalty, gradient: Array) -> Array:
    """Pins that turn would take in the gradient's rounding, and read it as a distance from them."""
    free = penalty.free(gradient)
    return lax.stop_gradient(penalty).free(free) if penalty.dense else free


def solved(problem: Problem, curvature: Curvature, v: Parts) -> Parts:
    """The change to θ that changes `stationarity` by `v`."""
    pinned = v.span - problem.penalty.free(v.span)
    null = None if v.null is None else curvature.solve_in_null_space(v.null)
    return Parts(curvature.solve_in_span(v.span) + pinned, null)


def least_norm(problem: Problem, theta: Array, curvature: Curvature) -> Array:
    """A vector whose derivative is how the choice among many minimisers moves.

    The least-norm coefficients are `Zᵀα` for some α, and turn with `Z`. That holds while the rank
    cannot grow, that is, when it equals the number of rows. Otherwise the answer jumps.
    """
    fixed, many = lax.stop_gradient(problem), curvature.undetermined.any()
    direction = curvature.solve(theta.at[problem.coef_count :].set(0))
    drift = jnp.where(many, curvature.null_part(problem.total(_turned, theta, direction, many)), 0)
    stable = (curvature.rank >= fixed.count * problem.likelihood.scores) & problem.isotropic
    drift += objective.unless_rank_is_stable(1, many & ~stable, problem)
    drift += objective.unless_rank_is_stable(2, many, problem)
    off_centre = many & jnp.any(fixed.penalty.mean != 0)
    drift += undefined(1, off_centre, problem.penalty.finite_precision)
    return drift + objective.unless_rows_are_stable(many, problem)


def _split_gradient(block: Problem, theta: Array, step: Array | None) -> tuple[Array, Array]:
    """`Z₀ᵀg` and `(Z − Z₀)ᵀg`. Rows of weight 0 may lie outside the span, so join the latter."""
    rows, still = block.rows, lax.stop_gradient(block.rows)
    g = objective.row_slopes(block, without_overflow(block, objective.row_scores(block, theta)))
    slopes = objective.weighted(block, g)
    hidden = 0 if step is None else _slopes_along(block, theta, step)
    absent = per_row(jnp.where(rows.live, 0, rows.weights), g) * lax.stop_gradient(g)
    entering = still.transpose(absent)
    return still.transpose(slopes) - entering, rows.turned(slopes + hidden) + entering


def _turned(block: Problem, theta: Array, direction: Array, where: Array) -> Array:
    return block.rows.turned(jnp.where(where, _slopes_along(block, theta, direction), 0))


def _slopes_along(block: Problem, theta: Array, direction: Array) -> Array:
    """`α = h · Z direction`, as a constant."""
    block, theta = lax.stop_gradient((block, theta))
    alpha = hvp(objective.curvatures(block, theta), block.rows.times(direction))
    return block.rows.masked(alpha)
