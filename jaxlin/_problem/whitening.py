"""The `Curvature` at any rank and conditioning, for where a fast factorisation is not sound."""

from typing import Any, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.control import while_loop
from jaxlin._jax.lanes import everything
from jaxlin._jax.stages import stage
from jaxlin._linalg.factor import whiten
from jaxlin._linalg.tolerances import tolerances
from jaxlin._problem import objective
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.local import diagonal, own_curvatures
from jaxlin._problem.problem import Problem, over_rows
from jaxlin._problem.rows import finite
from jaxlin._problem.space import Space, amplification, find_space

WHITENING_PASSES = 6
WHITE = 16  # a condition number that counts as whitened
SWAMPED = 0.25  # the rounding of the whitened rows, from which that may be all there is of them


class Whitened(NamedTuple):
    basis: Array
    log_det: Array
    white: Any
    passes: Any
    running: Any


def _carefully(problem: Problem, theta: Array) -> Curvature:
    """Whiten the Hessian within the subspace again and again, until it is the identity."""
    space = find_space(problem, thin=True)

    def improve(state: Whitened) -> Whitened:
        return _whiter(state, objective.hessian(problem, theta, state.basis), space)

    no, log_det = np.bool_(False), 2 * jnp.log(space.lengths).sum()
    state = while_loop(
        lambda s: s.running, improve, Whitened(space.basis, log_det, no, np.int32(0), ~no)
    )
    blank = jnp.where(state.white & ~_is_flat(problem, theta, state.basis), 0, jnp.nan)
    basis, span, live = state.basis, space.basis, space.live
    if space.shifts is not None:
        basis, span = basis + space.shifts, span + space.shifts
        live |= jnp.any(space.shifts != 0, axis=0)
    dual = _dual(problem, theta, basis, span, space)
    spans_all = live.sum() == jnp.sum(~problem.penalty.pinned)
    curvature = problem.total(own_curvatures, theta) * problem.likelihood.scores
    return Curvature(
        basis + blank,
        live.astype(theta.dtype),
        state.log_det + blank,
        span,
        dual,
        prior_variances(problem, reached(span, dual) & ~spans_all),
        space.undetermined,
        error=4 * tolerances(theta).eps * amplification(problem, state.basis, curvature),
    )


careful_curvature = over_rows(_carefully, everything)


def _is_flat(problem: Problem, theta: Array, basis: Array) -> Any:
    """Whether `basis` has whitened only rounding, as it does along a flat stretch of minimisers."""
    likelihood, penalty = problem.likelihood, cast(Any, problem.penalty)
    if not (likelihood.robust or likelihood.may_vanish or penalty.curved):
        return np.False_
    sizes = problem.per_place(problem.column_max, 1) * jnp.sqrt(problem.total(_diagonal, theta))
    flat = tolerances(theta).eps * jnp.linalg.norm(sizes[:, None] * basis) >= SWAMPED
    return flat | (jnp.sum(penalty.damping(theta) @ basis**2) >= 1 if penalty.curved else False)


def _diagonal(block: Problem, theta: Array) -> Array:
    """That of `Zᵀ |h| Z`, with each column in units of its largest entry."""
    rows, h = block.rows, jnp.abs(diagonal(objective.curvatures(block, theta)))
    largest = jnp.append(block.column_max, jnp.ones(int(rows.intercept), h.dtype))
    return (rows.masked(finite(rows.design / largest)).T ** 2 @ h).ravel()


@stage
def _whiter(state: Whitened, hessian: Array, space: Space) -> Whitened:
    found, passes = whiten(hessian, space.live), state.passes + 1
    basis, white = state.basis @ found.transform, found.condition <= WHITE
    running = ~white & (passes < WHITENING_PASSES)
    return Whitened(basis, state.log_det + found.log_det, white, passes, running)


def _dual(problem: Problem, theta: Array, basis: Array, span: Array, space: Space) -> Array:
    """Where the prior holds a column of `span`, its dual is known with no rounding from `X`."""
    dual = space.dual
    if space.shifts is not None:
        dual += problem.penalty.hessian_times(theta, space.shifts)
    flat = jnp.any((span != 0) & problem.penalty.flat[:, None], axis=0)
    return jnp.where(flat, measured_dual(problem, theta, basis, dual), dual)


def measured_dual(problem: Problem, theta: Array, basis: Array, dual: Array) -> Array:
    """`H span (spanᵀ H span)⁻¹`, given a whitened `basis`, and any `dual` of `span`."""
    moved = problem.penalty.free(objective.hessian_times(problem, theta, basis).T).T
    return moved @ (basis.T @ dual)


def reached(span: Array, dual: Array) -> Array:
    """The places that the null space has a part in.

    It has next to none in a very large column's, where `Curvature.unseen` is mostly rounding.
    """
    return 1 - jnp.sum(span * dual, axis=1) > tolerances(span).eps ** 0.6


def prior_variances(problem: Problem, where: Array) -> Array:
    precision = problem.penalty.finite_precision
    where &= precision > 0
    return jnp.where(where, 1 / jnp.where(where, precision, 1), 0)
