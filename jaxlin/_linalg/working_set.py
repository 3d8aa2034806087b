"""A quadratic plus `Σ rate · |θ|` in many coordinates, without a p × p matrix.

Most coordinates of the minimiser are zero. So solve exactly on a *working set* of fixed size, the
non-zeros and the zeros that are nearest to entering, then check all the others, and repeat.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.control import while_loop
from jaxlin._linalg import active_set
from jaxlin._linalg.l1 import Conditions, Minimum, Quadratic

ROUNDS = 200
LEAST_ROOM = 16  # with fewer zeros in the working set than this, it is too small


class _State(NamedTuple):
    found: Minimum
    gradient: Array
    rounds: Array
    done: Array


def overflows(theta: Array, size: int) -> Array:
    """Whether θ has too many non-zeros for a working set of this size."""
    return jnp.sum(theta != 0) > (size if size == len(theta) else size - LEAST_ROOM)


def minimise(quadratic: Quadratic, rate: Array, start: Array, size: int) -> Minimum:
    """The minimiser, unless the working set `overflows` on the way."""
    conditions = Conditions.of(quadratic, rate)

    def solve_on_best(state: _State) -> _State:
        theta = state.found.theta
        places = _largest(conditions.excess(state.gradient, theta), size)
        block, within = quadratic.hessian.block(places), theta[places]
        gradient, noise = state.gradient[places], conditions.floor[places]
        part = Quadratic(block, gradient, within, noise, quadratic.drift)
        found, _ = active_set.minimise(part, rate[places], active_set.factored(block, within))

        theta = theta.at[places].set(found.theta)
        gradient = quadratic.gradient_at(theta)
        tied = conditions.excess(gradient, theta) >= -conditions.noise(theta)
        optimal = found.optimal & conditions.hold(gradient, theta)
        whole = Minimum(theta, optimal, tied.at[places].set(found.dependent), found.inflation)
        stuck = jnp.all(jnp.sign(found.theta) == jnp.sign(within)) & (state.rounds > 0)
        done = ~tied.at[places].set(False).any() | stuck | overflows(theta, size)
        return _State(whole, gradient, state.rounds + 1, done)

    start = jnp.where(rate == jnp.inf, 0, start)
    blank = Minimum(start, jnp.zeros((), bool), start != 0, jnp.ones((), start.dtype))
    state = _State(blank, quadratic.gradient_at(start), jnp.zeros((), int), overflows(start, size))
    return while_loop(lambda s: ~s.done & (s.rounds < ROUNDS), solve_on_best, state).found


def _largest(values: Array, count: int) -> Array:
    """The places of the largest values. Only in float32 is that faster than a full sort."""
    scale = jnp.max(jnp.where(jnp.isfinite(values) & (values > 0), values, 0))
    return lax.top_k((values / jnp.where(scale > 0, scale, 1)).astype(jnp.float32), count)[1]
