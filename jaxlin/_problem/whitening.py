"""The `Curvature` at any rank and conditioning, for where a fast factorisation is not sound."""

from typing import Any, NamedTuple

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
from jaxlin._problem.local import local
from jaxlin._problem.problem import Problem, over_rows
from jaxlin._problem.space import Space, find_space

WHITENING_PASSES = 6
WHITE = 16  # a condition number that counts as whitened


class Whitened(NamedTuple):
    basis: Array
    log_det: Array
    white: Any
    passes: Any
    running: Any


def _carefully(problem: Problem, theta: Array) -> Curvature:
    """Whiten the Hessian within the subspace again and again, until it is the identity."""
    space = find_space(problem)

    def improve(state: Whitened) -> Whitened:
        return _whiter(state, objective.hessian(problem, theta, state.basis), space)

    no, log_det = np.bool_(False), 2 * jnp.log(space.lengths).sum()
    state = while_loop(
        lambda s: s.running, improve, Whitened(space.basis, log_det, no, np.int32(0), ~no)
    )
    blank, variance = jnp.where(state.white, 0, jnp.nan), prior_variances(problem)
    dual = problem.penalty.free(objective.hessian_times(problem, theta, state.basis).T).T
    spans_all = space.live.sum() == jnp.sum(~problem.penalty.pinned)
    scaled = state.basis * problem.per_place(problem.column_max, 1)[:, None]
    amplification = jnp.linalg.norm(scaled) * jnp.sqrt(problem.total(local, theta).curvature)
    return Curvature(
        state.basis + blank,
        space.live.astype(theta.dtype),
        state.log_det + blank,
        dual,
        jnp.where(spans_all, 0, variance),
        space.undetermined,
        error=4 * tolerances(theta).eps * amplification,
    )


careful_curvature = over_rows(_carefully, everything)


@stage
def _whiter(state: Whitened, hessian: Array, space: Space) -> Whitened:
    found, passes = whiten(hessian, space.live), state.passes + 1
    basis, white = state.basis @ found.transform, found.condition <= WHITE
    running = ~white & (passes < WHITENING_PASSES)
    return Whitened(basis, state.log_det + found.log_det, white, passes, running)


def prior_variances(problem: Problem) -> Array:
    precision = problem.penalty.finite_precision
    return jnp.where(precision > 0, 1 / jnp.where(precision > 0, precision, 1), 0)
