"""Derivatives through the fit, by the implicit function theorem.

At the optimum `∇F(θ, inputs) = 0`, so `dθ = −H⁻¹ ∂∇F/∂inputs · d inputs`. No step of the solver is
stored or differentiated. The rule is written with differentiable parts, so it nests to any order.
Under a kinked penalty the condition is that of the non-zero coefficients, and zeros do not move.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.derivatives import constant, moving, sparse_jvp, undefined, with_jvp
from jaxlin._jax.pytree import Static
from jaxlin._jax.stages import stage
from jaxlin._jax.tracing import known
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods import kinks
from jaxlin._methods.method import Solution
from jaxlin._model.model import Params
from jaxlin._problem import objective
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.factoring import Point, frozen
from jaxlin._problem.local import hvp
from jaxlin._problem.problem import Problem, over_rows

LOOSE_SHIFT = 0.05  # a bound on the share of a derivative that may then be rounding


def _optimum(problem: Problem, solution: Solution, fast: Static) -> tuple[Array, Params]:
    """θ and the parameters, as the functions of `problem` that they are.

    Their derivatives are NaN in a failed lane. `fast` is as in `Point`.
    """
    return solution.theta, solution.params


def _optimum_jvp(primals: tuple, tangents: tuple) -> tuple:
    problem, solution, fast = primals
    theta, params = optimum(*primals)
    width = None if problem.likelihood.smoothed is None else final_width(problem, solution.theta)
    point = Point.at(smooth(problem, width), solution, fast)
    curvature = frozen(point)
    undetermined = known(curvature.undetermined)
    many = not fast.value and (undetermined is None or bool(undetermined.any()))
    change = _response(
        problem, moving(tangents[0]), theta, point.ok, width, curvature, Static(many)
    )
    return (theta, params), change


optimum = with_jvp(_optimum, _optimum_jvp)


def outer_response(
    slope: Callable[[Any, Array], Array], inputs: Any, tangents: Any, at: Array, inside: Array
) -> Array:
    """The same theorem for a few hyperparameters: how `at` moves, to keep its `slope` at zero.

    Places that are not `inside` their range stay where they are, and must have no slope.
    """
    _, rhs = sparse_jvp(lambda inputs: slope(inputs, at), (inputs,), moving(tangents))
    return _solved(jax.jacfwd(slope, 1)(inputs, at), rhs, inside)


@stage
def _solved(hessian: Array, rhs: Array, inside: Array) -> Array:
    return -jnp.linalg.solve(jnp.where(inside[:, None] & inside, hessian, jnp.diag(~inside)), rhs)


@constant
@over_rows
def final_width(problem: Problem, theta: Array) -> Array:
    return problem.total(kinks.magnitudes, theta).final_width(problem)


def smooth(problem: Problem, width: Array | None) -> Problem:
    return problem if width is None else kinks.smoothed(problem, width)


@stage
def _response(
    problem: Problem,
    changes: dict[int, Array],
    theta: Array,
    ok: Array,
    width: Array | None,
    curvature: Curvature,
    many: Static,
) -> tuple[Array, Params]:
    """How θ and the parameters move. `many` says whether there may be many minimisers."""
    if problem.symmetric:  # a shift follows the prior's mean, and the rest of its slope is rounding
        shifts = jnp.all(problem.seen(curvature.basis) == 0, axis=0)
        curvature = curvature._replace(variance=jnp.where(shifts, 0, curvature.variance))

    def conditions(moved: Problem) -> tuple[Array, Array]:
        moved, fixed = smooth(moved, width).on_face(theta), lax.stop_gradient(theta)
        choice = _least_norm(moved, fixed, curvature) if many.value else jnp.zeros_like(fixed)
        kinked = 0 if width is None else _in_corners(moved, fixed, curvature)
        if problem.symmetric:
            choice += curvature.span @ jnp.where(shifts, moved.penalty.mean @ curvature.dual, 0)
        return _stationarity(moved, theta) + kinked, choice

    here = smooth(problem, width).on_face(theta)
    free = lax.stop_gradient(here.penalty).free
    _, (rhs, drift) = sparse_jvp(conditions, (problem,), changes)
    response = lax.custom_linear_solve(
        lambda v: jax.jvp(lambda t: _stationarity(here, t), (theta,), (v,))[1],
        rhs,
        lambda _, v: curvature.solve(v) + (v - free(v)),
        symmetric=True,
    )
    if problem.shiftable is not None:
        ok &= _holds_shifts(problem, curvature)
    change = (drift - response) * jnp.where(ok, 1, jnp.nan)
    return change, problem.coordinates.to_params(change)


def _holds_shifts(problem: Problem, curvature: Curvature) -> Array:
    """Whether softmax's shift answers the rounding of a large column's slope only slightly."""
    shifts = problem.coordinates.table(curvature.basis).mean(axis=1)[: len(problem.present)]
    variance = problem.column_max**2 @ shifts**2 @ curvature.variance
    return tolerances(problem).eps * variance < LOOSE_SHIFT


def _stationarity(problem: Problem, theta: Array) -> Array:
    """Zero at the optimum: the gradient, or for a pinned coefficient its distance from the pin."""
    held = problem.penalty.held(theta)
    return problem.penalty.free(objective.gradient(problem, held)) + (theta - held)


def _in_corners(problem: Problem, theta: Array, curvature: Curvature) -> Array:
    """What the gradient lacks, because rounding hides where in its corner a row lies.

    Those rows' true slopes are the ones that make it zero, which one Newton step finds.
    """
    step = -curvature.solve(objective.gradient(lax.stop_gradient(problem), theta))
    return problem.penalty.free(problem.total(_turned, theta, step))


def _turned(block: Problem, theta: Array, direction: Array, where: Any = True) -> Array:
    """`Zᵀα` for the slopes `α = h · Z direction`, in which only the `Zᵀ` moves."""
    still = lax.stop_gradient(block)
    alpha = hvp(objective.curvatures(still, theta), still.rows.times(direction))
    return block.rows.transpose(jnp.where(where, still.rows.masked(alpha), 0))


def _least_norm(problem: Problem, theta: Array, curvature: Curvature) -> Array:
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
