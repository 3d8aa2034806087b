"""A quadratic plus `Σ rate · |θ|` in many coordinates, without a p × p matrix.

Most coordinates of the minimiser are zero. So solve exactly on a *working set* of fixed size, the
non-zeros and the zeros that are nearest to entering, then check all the others, and repeat.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._linalg import active_set
from jaxlin._linalg.l1 import Conditions, Quadratic, Solution

ROUNDS = 200
LEAST_ROOM = 16  # with fewer zeros in the working set than this, it is too small


class _State(NamedTuple):
    solution: Solution
    gradient: Array
    rounds: Array
    done: Array


def minimise(quadratic: Quadratic, rate: Array, start: Array, size: int) -> Solution:
    """The minimiser, if it has fewer than `size` non-zeros by a margin, and else a better point."""
    conditions = Conditions.of(quadratic, rate)

    def solve_on_best(state: _State) -> _State:
        theta = state.solution.theta
        places = _largest(conditions.excess(state.gradient, theta), size)
        block, within = quadratic.hessian.block(places), theta[places]
        part = Quadratic(block, state.gradient[places], within, conditions.floor)
        found, _ = active_set.minimise(part, rate[places], active_set.factored(block, within))

        theta = theta.at[places].set(found.theta)
        gradient = quadratic.gradient_at(theta)
        tied = conditions.excess(gradient, theta) >= -conditions.noise(theta)
        optimal = found.optimal & conditions.hold(gradient, theta)
        unseen = tied.at[places].set(False).any()
        stuck = jnp.all(jnp.sign(found.theta) == jnp.sign(within)) & (state.rounds > 0)
        full = jnp.sum(theta != 0) > size - LEAST_ROOM
        solution = Solution(theta, optimal, tied, found.dependent | unseen, found.error)
        return _State(solution, gradient, state.rounds + 1, ~unseen | stuck | full)

    start, no = jnp.where(rate == jnp.inf, 0, start), jnp.zeros((), bool)
    start = jnp.where(jnp.sum(start != 0) > size, 0, start)
    blank = Solution(start, no, start != 0, no, jnp.zeros((), start.dtype))
    state = _State(blank, quadratic.gradient_at(start), jnp.zeros((), int), no)
    return lax.while_loop(lambda s: ~s.done & (s.rounds < ROUNDS), solve_on_best, state).solution


def _largest(values: Array, count: int) -> Array:
    """The places of the largest values. Only in float32 is that faster than a full sort."""
    scale = jnp.max(jnp.where(jnp.isfinite(values) & (values > 0), values, 0))
    return lax.top_k((values / jnp.where(scale > 0, scale, 1)).astype(jnp.float32), count)[1]
