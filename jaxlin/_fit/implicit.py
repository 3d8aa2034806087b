"""Derivatives through the fit, by the implicit function theorem.

At the optimum `∇F(θ, inputs) = 0`, so `dθ = −H⁻¹ ∂∇F/∂inputs · d inputs`. No step of the solver is
stored or differentiated. The rule is written with differentiable parts, so it nests to any order.
Under a kinked penalty the condition is that of the non-zero coefficients, and zeros do not move.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.derivatives import constant, moving, sparse_jvp, with_jvp
from jaxlin._jax.pytree import Static
from jaxlin._jax.stages import stage
from jaxlin._jax.tracing import known
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods import kinks
from jaxlin._methods.method import Solution
from jaxlin._model.model import Params
from jaxlin._problem import objective
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.factoring import Point, roughly_frozen
from jaxlin._problem.problem import Problem, over_rows
from jaxlin._problem.rows import finite
from jaxlin._problem.stationarity import Parts, least_norm, solved, stationarity

LOOSE_SHIFT = 0.05  # the share of a derivative that may be rounding along softmax's shift


class NullSpace(NamedTuple):
    """Whether `Z` may have one that a prior holds, and one that leaves many minimisers."""

    held: bool
    open: bool

    @classmethod
    def of(cls, point: Point, curvature: Curvature) -> "NullSpace":
        def possible(places: Array) -> bool:
            return (found := known(places)) is None or bool(found.any())

        problem, fast = point.problem, point.fast.value
        held = (problem.wide or not fast) and not problem.penalty.dense
        return cls(
            held and possible(curvature.prior_variance),
            not fast and possible(curvature.undetermined),
        )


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
    curvature = roughly_frozen(point)
    null = Static(NullSpace.of(point, curvature))
    change = _response(problem, moving(tangents[0]), theta, point.ok, width, curvature, null)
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
    null: Static,
) -> tuple[Array, Params]:
    """How θ and the parameters move."""
    if problem.symmetric:  # a shift follows the prior's mean, and the rest of its slope is rounding
        shifts = jnp.all(problem.seen(curvature.basis) == 0, axis=0)
        curvature = curvature._replace(variance=jnp.where(shifts, 0, curvature.variance))
    here, fixed = smooth(problem, width).on_face(theta), lax.stop_gradient(theta)
    still, held = lax.stop_gradient(here), null.value.held
    step = None
    if held or width is not None:
        step = finite(-curvature.solve_in_span(objective.gradient(still, fixed)))

    def conditions(moved: Problem) -> tuple[Parts, Array]:
        moved = smooth(moved, width).on_face(theta)
        choice = least_norm(moved, fixed, curvature) if null.value.open else jnp.zeros_like(fixed)
        if problem.symmetric:
            choice += curvature.span @ jnp.where(shifts, moved.penalty.mean @ curvature.dual, 0)
        return stationarity(moved, theta, held, step), choice

    def forward(_: Any, v: Parts, failed: Any = jnp.nan) -> Parts:
        return jax.tree.map(lambda a: jnp.where(ok, a, failed), solved(still, curvature, v))

    def backward(_: Any, v: Parts) -> Parts:
        """A failed lane that nothing reads must add 0, not 0 × NaN, to what the lanes share."""
        return forward(None, v, jnp.where(v.span.any(), jnp.nan, 0))

    def hessian_times(v: Parts) -> Parts:
        return jax.jvp(lambda t: stationarity(here, t, held), (theta,), (v.sum(),))[1]

    if problem.shiftable is not None:
        ok &= _holds_shifts(problem, curvature)
    _, (rhs, drift) = sparse_jvp(conditions, (problem,), changes)
    symmetric = not problem.penalty.dense  # whose derivative is not, where its pins turn
    response = lax.custom_linear_solve(hessian_times, rhs, forward, backward, symmetric)
    change = drift - response.sum()
    return change, problem.coordinates.to_params(change)


def _holds_shifts(problem: Problem, curvature: Curvature) -> Array:
    """Whether softmax's shift answers the rounding of a large column's slope only slightly."""
    shifts = problem.coordinates.table(curvature.basis).mean(axis=1)[: len(problem.present)]
    variance = problem.column_max**2 @ shifts**2 @ curvature.variance
    return tolerances(problem).eps * variance < LOOSE_SHIFT
