"""The active-set method for a quadratic plus `Σ rate · |θ|`. It ends exactly, with exact zeros.

While no sign changes, the objective is a quadratic in the active coordinates, which one Newton step
minimises. Then the zero that most violates `|gradient| ≤ rate` enters, and a coordinate that
reaches zero on the way leaves. The active block of `H⁻¹` is kept as `basisᵀ basis`, so each change
costs O(p²). A dependent column enters only as another leaves, so `H` may be singular.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.control import while_loop
from jaxlin._linalg.l1 import Conditions, Minimum, Quadratic, rounding, subgradient
from jaxlin._linalg.triangles import lower_factor, whitening

STEPS_PER_COORDINATE = 20
REFINEMENTS = 3  # Newton steps in a row


class ActiveSet(NamedTuple):
    """A point, and a basis (p, p) with `basis H basisᵀ = I` in its `active` rows and columns."""

    theta: Array
    basis: Array
    active: Array


class _State(NamedTuple):
    point: ActiveSet
    gradient: Array
    tried: Array  # coordinates that gain nothing by entering
    dependent: Array
    refinements: Array  # Newton steps since the active set changed
    steps: Array
    done: Array


def empty(theta: Array) -> ActiveSet:
    """A start from which any non-zeros enter one at a time."""
    return ActiveSet(theta, jnp.zeros(2 * theta.shape, theta.dtype), jnp.zeros(theta.shape, bool))


def factored(hessian: Array, theta: Array) -> ActiveSet:
    """A start at which the non-zeros are active already, unless they are nearly dependent."""
    active, identity = theta != 0, jnp.eye(len(theta), dtype=theta.dtype)
    block = jnp.where(active[:, None] & active, hessian, identity)
    basis = whitening(lower_factor(block)).T
    active &= jnp.max(basis**2 @ jnp.diag(block)) * len(theta) ** 0.5 * rounding(theta) < 1
    return ActiveSet(theta, jnp.where(active[:, None], basis, 0), active)


def minimise(quadratic: Quadratic, rate: Array, start: ActiveSet) -> tuple[Minimum, ActiveSet]:
    """The minimiser, and a warm start for the same Hessian with other rates."""
    conditions = Conditions.of(quadratic, rate)

    def leaving(point: ActiveSet) -> Array:
        return point.active & (point.theta == 0) & (rate > 0)

    def unfinished(state: _State) -> Array:
        return ~state.done & (state.steps < STEPS_PER_COORDINATE * (len(rate) + 1))

    def until_one_leaves(state: _State) -> _State:
        point = while_loop(
            lambda point: leaving(point).any(),
            lambda point: _without(point, jnp.argmax(leaving(point))),
            state.point,
        )
        return while_loop(
            lambda state: unfinished(state) & ~leaving(state.point).any(),
            partial(_step, quadratic.hessian, conditions),
            state._replace(point=point, gradient=quadratic.gradient_at(point.theta)),
        )

    start = start._replace(theta=jnp.where(rate == jnp.inf, 0, start.theta))
    no, zero = jnp.zeros((), bool), jnp.zeros((), int)
    none = jnp.zeros_like(start.active)
    state = _State(start, quadratic.gradient, none, none, zero, zero, no)
    state = while_loop(unfinished, until_one_leaves, state)

    theta, basis, _ = state.point
    optimal = state.done & conditions.hold(quadratic.gradient_at(theta), theta)
    inflation = jnp.max(basis**2 @ conditions.norms**2, initial=1)
    return Minimum(theta, optimal, state.dependent, inflation), state.point


def _step(hessian: Array, conditions: Conditions, state: _State) -> _State:
    (theta, basis, active), (rate, norms, _) = state.point, conditions
    slopes, noise = subgradient(state.gradient, theta, rate), conditions.noise(theta)
    violated = jnp.abs(slopes) > noise * norms
    rough = jnp.any(active & violated) & (state.refinements < REFINEMENTS)
    newton = rough | (state.refinements == 0)
    excess = jnp.where(active | state.tried, -jnp.inf, conditions.excess(state.gradient, theta))
    j = jnp.argmax(excess)
    enters = ~newton & (excess[j] >= -noise)
    entering = enters & (jnp.arange(len(theta)) == j)

    # Newton's direction, or the one that moves coordinate j and keeps the active ones stationary.
    direction = entering - (basis @ jnp.where(newton, slopes, enters * hessian[j])) @ basis
    change = hessian @ direction
    slope, curvature = direction @ slopes, direction @ change
    size = jnp.linalg.norm(direction * norms)
    independent = curvature > rounding(theta) * size * (jnp.abs(direction) @ norms)

    # Go to the least value along it, unless a coordinate reaches zero first.
    sense = jnp.where(newton, 1, -jnp.sign(slope))
    best = jnp.where(newton, 1, jnp.where(independent, jnp.abs(slope) / curvature, jnp.inf))
    shrinking = (jnp.sign(theta) * direction * sense < 0) & (rate > 0)
    length = jnp.minimum(best, jnp.where(shrinking, jnp.abs(theta / direction), jnp.inf).min())
    gains = jnp.where(independent, violated[j] | (rate[j] == 0), jnp.abs(slope) > noise * size)
    gains &= enters & (length < jnp.inf)
    move = jnp.where(newton | gains, length * sense, 0)
    moved = theta + move * direction
    vanishes = (newton | gains) & shrinking & (moved * jnp.sign(theta) * norms <= noise / 2)
    moved, stays = jnp.where(vanishes, 0, moved), ~vanishes.any()

    joins = entering & independent & ((moved != 0) | (rate == 0))
    row = jnp.where(joins[j], direction * lax.rsqrt(curvature), basis[j])
    doubtful = entering & ~joins & ~(curvature > rounding(theta) ** 0.75 * size**2)
    return _State(
        ActiveSet(moved, basis.at[j].set(row), active | joins),
        state.gradient + move * change,
        tried=(state.tried | entering) & stays,
        dependent=(state.dependent | doubtful) & stays,
        refinements=jnp.where(stays, jnp.where(newton, state.refinements + 1, 1), 0),
        steps=state.steps + 1,
        done=~newton & ~enters,
    )


def _without(point: ActiveSet, i: Array) -> ActiveSet:
    """Reflect the basis so that only its row i moves coordinate i, and delete that row."""
    column, others = point.basis[:, i], jnp.arange(len(point.theta)) != i
    normal = column.at[i].add(jnp.copysign(jnp.linalg.norm(column), column[i]))
    reflected = point.basis - jnp.outer(normal, 2 * (normal @ point.basis) / (normal @ normal))
    basis = jnp.where(others[:, None] & others, reflected, 0)
    return ActiveSet(point.theta, basis, point.active & others)
