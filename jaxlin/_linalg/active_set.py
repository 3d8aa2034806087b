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
from jaxlin._linalg.l1 import Conditions, Minimum, Quadratic, length, rounding, subgradient
from jaxlin._linalg.triangles import lower_factor, whitening

STEPS_PER_COORDINATE = 20
REFINEMENTS = 3  # Newton steps in a row


class ActiveSet(NamedTuple):
    """A point, and a basis (p, p) with `basis H basisᵀ = I` in its `active` rows and columns.

    `inflation` is the largest squared length of a row of it, where the columns have norm 1.
    """

    theta: Array
    basis: Array
    active: Array
    inflation: Array


class _Choice(NamedTuple):
    """The next step: Newton's, or one on which coordinate `j` enters, or if neither, none."""

    newton: Array
    enters: Array
    j: Array
    slopes: Array  # the least subgradient
    blur: Array


class _State(NamedTuple):
    point: ActiveSet
    gradient: Array
    choice: _Choice
    tried: Array  # coordinates that gain nothing by entering
    dependent: Array
    refinements: Array  # Newton steps since the active set changed, or −1 once one has reached 0
    steps: Array

    @property
    def done(self) -> Array:
        return ~self.choice.newton & ~self.choice.enters


def empty(theta: Array) -> ActiveSet:
    """A start from which any non-zeros enter one at a time."""
    basis, active = jnp.zeros(2 * theta.shape, theta.dtype), jnp.zeros(theta.shape, bool)
    return ActiveSet(theta, basis, active, jnp.ones((), theta.dtype))


def factored(hessian: Array, theta: Array) -> ActiveSet:
    """A start at which the non-zeros are active already, unless they are nearly dependent."""
    active, identity = theta != 0, jnp.eye(len(theta), dtype=theta.dtype)
    block = jnp.where(active[:, None] & active, hessian, identity)
    basis = whitening(lower_factor(block)).T
    inflation = jnp.max(basis**2 @ jnp.diag(block))
    sound = inflation * len(theta) ** 0.5 * rounding(theta) < 1
    active &= sound
    basis = jnp.where(active[:, None], basis, 0)
    return ActiveSet(theta, basis, active, jnp.where(sound, inflation, 1))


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
            lambda point: _without(point, jnp.argmax(leaving(point)), conditions.norms),
            state.point,
        )
        gradient = quadratic.gradient_at(point.theta)
        slopes = subgradient(gradient, point.theta, rate)
        newton = first._replace(slopes=slopes, blur=conditions.blur(point.theta))
        return while_loop(
            lambda state: unfinished(state) & (state.refinements >= 0),
            partial(_step, quadratic.hessian, conditions),
            state._replace(point=point, gradient=gradient, choice=newton, refinements=zero),
        )

    start = start._replace(theta=jnp.where(rate == jnp.inf, 0, start.theta))
    yes, zero, none = jnp.ones((), bool), jnp.zeros((), int), jnp.zeros_like(start.active)
    first = _Choice(yes, ~yes, zero, quadratic.gradient, jnp.zeros((), rate.dtype))
    state = _State(start, quadratic.gradient, first, none, none, zero, zero)
    state = while_loop(unfinished, until_one_leaves, state)
    theta = state.point.theta
    optimal = state.done & conditions.hold(quadratic.gradient_at(theta), theta)
    return Minimum(theta, optimal, state.dependent, state.point.inflation), state.point


def _choose(conditions: Conditions, state: _State) -> _Choice:
    """Newton's step while the active coordinates are not stationary, and then the worst zero."""
    (theta, _, active, _), (rate, norms, floor, drift) = state.point, conditions
    slopes, blur = subgradient(state.gradient, theta, rate), conditions.blur(theta)
    rough = active & (jnp.abs(slopes) > (floor + blur) * norms) & (state.refinements < REFINEMENTS)
    excess = conditions.excess(state.gradient, theta) + floor * drift
    excess = jnp.where(active | state.tried, -jnp.inf, excess)
    j = jnp.argmax(excess)
    newton = _any(rough) | (state.refinements < 0)
    return _Choice(newton, ~newton & (excess[j] >= -blur), j, slopes, blur)


def _step(hessian: Array, conditions: Conditions, state: _State) -> _State:
    (theta, basis, active, inflation), (rate, norms, floor, _) = state.point, conditions
    newton, enters, j, slopes, blur = state.choice
    noise = floor[j] + blur
    entering = enters & (jnp.arange(len(theta)) == j)

    # Newton's direction, or the one that moves coordinate j and keeps the active ones stationary.
    direction = entering - (basis @ jnp.where(newton, slopes, hessian[j])) @ basis
    change = hessian @ direction
    slope, curvature, size = direction @ slopes, direction @ change, length(direction * norms)
    independent = curvature > rounding(theta) * size * (jnp.abs(direction) @ norms)

    # Go to the least value along it, unless a coordinate reaches zero first.
    sense = jnp.where(newton, 1, -jnp.sign(slope))
    best = jnp.where(newton, 1, jnp.where(independent, jnp.abs(slope) / curvature, jnp.inf))
    shrinking = (jnp.sign(theta) * direction * sense < 0) & (rate > 0)
    far = jnp.minimum(best, jnp.where(shrinking, jnp.abs(theta / direction), jnp.inf).min())
    violated = jnp.abs(slopes[j]) > noise * norms[j]
    gains = jnp.where(independent, violated | (rate[j] == 0), jnp.abs(slope) > noise * size)
    gains &= enters & (far < jnp.inf)
    move = jnp.where(newton | gains, far * sense, 0)
    moved = theta + move * direction
    left = moved * jnp.sign(theta) * norms
    vanishes = (newton | gains) & shrinking & (left <= (floor + blur) / 2)
    moved, stays = jnp.where(vanishes, 0, moved), ~_any(vanishes)

    joins = entering & independent & ((moved != 0) | (rate == 0))
    row = jnp.where(joins[j], direction * lax.rsqrt(curvature), basis[j])
    inflation = jnp.maximum(inflation, jnp.where(joins[j], size**2 / curvature, 0))
    doubtful = entering & ~joins & ~(curvature > rounding(theta) ** 0.75 * size**2)
    # A zero that only the drift brought here may tie if the penalty is level along its direction.
    rates = jnp.where(direction != 0, rate, 0)
    cost = rates[j] - jnp.abs((rates * jnp.sign(theta)) @ direction)
    level = (theta[j] != 0) | (cost <= rounding(theta) ** 0.5 * rates @ jnp.abs(direction))
    doubtful &= level | (jnp.abs(state.gradient[j]) >= rate[j] - noise * norms[j])
    state = state._replace(
        point=ActiveSet(moved, basis.at[j].set(row), active | joins, inflation),
        gradient=state.gradient + move * change,
        tried=(state.tried | entering) & stays,
        dependent=(state.dependent | doubtful) & stays,
        refinements=jnp.where(stays, jnp.where(newton, state.refinements + 1, 1), -1),
        steps=state.steps + 1,
    )
    return state._replace(choice=_choose(conditions, state))


def _any(flags: Array) -> Array:
    """As a product it is one operation, where a reduction is three."""
    return flags.astype(jnp.float32) @ jnp.ones(len(flags), jnp.float32) > 0


def _without(point: ActiveSet, i: Array, norms: Array) -> ActiveSet:
    """Reflect the basis so that only its row i moves coordinate i, and delete that row."""
    column, others = point.basis[:, i], jnp.arange(len(point.theta)) != i
    normal = column.at[i].add(jnp.copysign(length(column), column[i]))
    reflected = point.basis - jnp.outer(normal, 2 * (normal @ point.basis) / (normal @ normal))
    basis = jnp.where(others[:, None] & others, reflected, 0)
    inflation = jnp.max(basis**2 @ norms**2, initial=1)
    return ActiveSet(point.theta, basis, point.active & others, inflation)
