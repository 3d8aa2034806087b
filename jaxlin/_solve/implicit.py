"""Derivatives through the fit, by the implicit function theorem.

At the optimum `∇F(θ, inputs) = 0`, so `dθ = −H⁻¹ ∂∇F/∂inputs · d inputs`. No step of the solver is
stored or differentiated. The rule is written with differentiable parts, so it nests to any order.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._linalg.lanes import precise, sparse_jvp, undefined
from jaxlin._solve import kinks, smooth
from jaxlin._solve.curvature import Curvature, frozen
from jaxlin._solve.problem import Problem
from jaxlin._solve.status import Status


@jax.custom_jvp
def optimum(problem: Problem, theta: Array, status: Array) -> Array:
    """θ, as the function of `problem` that it is. Its derivative is NaN in a failed lane."""
    return theta


@precise
def _optimum_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    problem, found, status = primals
    theta, ok = optimum(*primals), status <= Status.RANK_DEFICIENT
    kinked = problem.likelihood.smoothed is not None
    width = kinks.final_width(*lax.stop_gradient((problem, found))) if kinked else None

    def smoothen(problem: Problem) -> Problem:
        return problem if width is None else kinks.smoothed(problem, width)

    curvature = frozen(smoothen(problem), found, ok)

    def conditions(moved: Problem) -> tuple[Array, Array]:
        moved = smoothen(moved)
        return _stationarity(moved, theta), _least_norm(moved, found, curvature)

    _, (push, drift) = sparse_jvp(conditions, (problem,), tangents[:1])
    response = lax.custom_linear_solve(
        lambda v: jax.jvp(lambda t: _stationarity(smoothen(problem), t), (theta,), (v,))[1],
        push,
        lambda _, v: curvature.solve(v) + jnp.where(lax.stop_gradient(problem).pinned, v, 0),
        symmetric=True,
    )
    return theta, (drift - response) * jnp.where(ok, 1, jnp.nan)


optimum.defjvp(_optimum_jvp, symbolic_zeros=True)


def _stationarity(problem: Problem, theta: Array) -> Array:
    """Zero at the optimum: the gradient, or for a pinned coefficient its distance from the pin."""
    held = jnp.where(problem.pinned, problem.mean, theta)
    gradient = smooth.gradient(smooth.opened(problem), held)
    return jnp.where(problem.pinned, theta - problem.mean, gradient)


def _least_norm(problem: Problem, theta: Array, curvature: Curvature) -> Array:
    """A vector whose derivative is how the choice among many minimisers moves.

    The least-norm coefficients are `Zᵀα` for some α, and turn with `Z`. That holds while the rank
    cannot grow, that is, when it equals the number of rows. Otherwise the answer jumps.
    """
    fixed, loose = lax.stop_gradient(problem), curvature.loose.any()
    d = len(fixed.rows.centre)
    direction = curvature.factor.solve(theta.at[d:].set(0))

    def turning(block: Problem) -> Array:
        still = lax.stop_gradient(block)
        alpha = smooth.weighted_terms(still, theta)[2] * still.rows.scores(direction)
        return block.rows.transpose(jnp.where(loose & (still.rows.weights > 0), alpha, 0))

    drift = jnp.where(loose, curvature.null_part(smooth.opened(problem).total(turning)), 0)
    stable = (curvature.rank >= fixed.count) & problem.isotropic
    drift += smooth.unless_rank_is_stable(1, loose & ~stable, problem)
    drift += smooth.unless_rank_is_stable(2, loose, problem)
    drift += undefined(1, loose & jnp.any(fixed.mean != 0), problem.penalty)
    return drift + smooth.unless_rows_are_stable(loose, problem)
