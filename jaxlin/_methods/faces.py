"""The careful method under a kinked penalty: an active-set search whose steps are careful fits.

On a *face*, where each coefficient keeps its sign, the penalty is smooth, so the careful method
applies, with its accuracy and its verdicts on rank and separation. Go towards its answer until a
coefficient reaches zero. If none does, try a zero whose gradient reaches its rate. Among many
minimisers the careful method takes the least norm, so this search ends at the least norm too.

That method moves only in the row space. Where a face's columns are dependent, its slope may also
push θ along the null space: as far as a ridge allows, or else until some coefficient reaches zero.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxlin._jax.control import cond, while_loop
from jaxlin._jax.pytree import select
from jaxlin._jax.stages import stage
from jaxlin._linalg.compensated import Pair, pair
from jaxlin._linalg.l1 import Conditions, beside_ridge, length, norms_of
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods.method import Solution
from jaxlin._model.kinked import Face
from jaxlin._model.status import Status, is_ok
from jaxlin._problem.local import diagonal, flat_damping
from jaxlin._problem.problem import Problem
from jaxlin._problem.space import Space
from jaxlin._problem.subproblem import Slopes, has_stretches, kinked, lone_zeros

FACES = 200


class Search(NamedTuple):
    """`best.theta` lies on the face of `sign`, or on its edge."""

    best: Solution
    sign: Array
    tried: Array  # zeros that gain nothing by entering
    many: Array  # whether one of them could enter at no cost
    unsure: Array  # whether the last to enter had a gradient so small that its sign was rounding
    faces: Array
    running: Array


def search(
    fit: Callable[[Face, Solution], tuple[Solution, Array]], problem: Problem, before: Solution
) -> Solution:
    """`fit` gives the minimiser on a face once it is `pushed`, and that face's ray.

    The first face has only the unpenalised coefficients. No others can separate the data.
    """

    def advance(state: Search) -> Search:
        found, ray = fit(*_next_fit(problem, state))
        return _moved(problem, before, state, found, ray, *problem.total(_measure, found.theta))

    return while_loop(lambda state: state.running, advance, _first(problem, before)).best


@stage
def _first(problem: Problem, before: Solution) -> Search:
    theta, no = problem.levelled(problem.penalty.origin), jnp.bool_(False)
    best = before.ended(problem, theta, int(Status.MAX_STEPS))
    return Search(best, jnp.zeros_like(theta), theta != theta, no, no, jnp.int32(0), problem.valid)


@stage
def _next_fit(problem: Problem, state: Search) -> tuple:
    return kinked(problem).face(state.sign), state.best._replace(start=state.best.theta)


@stage
def pushed(face: Face, space: Space, projection: Any) -> tuple[Face, Array]:
    """The same face about a mean in the null space, and any ray along which it falls for ever."""
    mixed = jnp.any(face.flat & (face.slope != 0)) & jnp.any(face.finite_precision > 0)
    slope = cond(mixed, lambda: _net_slope(face, space, projection), lambda: face.slope)
    push = -slope / jnp.where(face.flat, 1, face.precision)
    unseen = push - space.project(push)

    def unless_rounding(places: Array) -> Array:
        real = length(unseen * places) > tolerances(push).tie * length(push * places)
        return jnp.where(real & places, unseen, 0)

    mean, ray = unless_rounding(~face.flat), unless_rounding(face.flat)
    return face.replace(mean=mean, slope=face.slope + face.finite_precision * mean), ray


def _net_slope(face: Face, space: Space, projection: Array) -> Array:
    """A column with a ridge can stand in for flat ones, and then saves their slope."""
    assert space.root is not None
    root, flat = jnp.kron(space.root, projection), jnp.where(face.flat[:, None], space.basis, 0)
    q, r = jnp.linalg.qr(jnp.vstack([root @ flat, jnp.diag(~flat.any(axis=0))]))
    residual = q[: len(root)] @ solve_triangular(r, face.slope @ flat, trans=1)
    return face.slope - jnp.where(face.flat, 0, residual @ root)


def _measure(block: Problem, theta: Array) -> tuple[Slopes, Pair, Array]:
    """With the gradient to twice the digits, which sorted rows need, and the Hessian's diagonal."""
    rows = block.rows
    _, g, h = block.likelihood.terms(rows.scores(theta), rows.y)
    own = jnp.abs(diagonal(h)) + flat_damping(g, h)
    squares = jnp.tensordot(rows.masked(rows.design) ** 2, rows.weighted(own), (0, 0))
    return Slopes.of(rows, g, own), rows.accurate_transpose(pair(g)), squares.ravel()


@stage
def _moved(
    problem: Problem,
    before: Solution,
    state: Search,
    found: Solution,
    ray: Array,
    slopes: Slopes,
    of_data: Pair,
    own: Array,
) -> Search:
    penalty, theta = kinked(problem), state.best.theta
    to_the_edge = jnp.where(state.sign * ray < 0, -theta / ray, jnp.inf).min()
    unbounded = to_the_edge < jnp.inf
    target = jnp.where(unbounded, theta + 2 * to_the_edge * ray, found.theta)
    norms = norms_of(own + penalty.ridge)
    floor = beside_ridge(slopes.noise(problem, target), own, penalty.ridge)
    conditions = Conditions(penalty.threshold, norms, floor)
    gradient = of_data.high + of_data.low + penalty.ridge * target
    noise = conditions.noise(target.at[problem.coef_count :].set(0))
    entered = (state.sign != 0) & (theta == 0)
    deficient = (found.status == int(Status.RANK_DEFICIENT)) & ~unbounded

    # Stop where the first coefficient reaches zero.
    crosses = (state.sign != 0) & ~(state.sign * target * norms > noise)
    until_zero = jnp.where(state.sign * target < 0, theta / (theta - target), 1)
    shares = jnp.where(crosses, jnp.where(entered, 0, until_zero), 2)
    share, leaves = shares.min(), crosses & (shares == shares.min())
    edge = jnp.where(leaves, 0, theta + share * (target - theta))
    alone = (entered.sum() == 1) & jnp.any(leaves & entered)
    turns = entered & alone & state.unsure & ~deficient  # to try its other sign
    blocked = state._replace(
        best=state.best._replace(theta=edge),
        sign=jnp.where(turns, -state.sign, jnp.where(leaves, 0, state.sign)),
        tried=jnp.where(share == 0, state.tried | (entered & alone & ~turns), False),
        many=(share == 0) & (state.many | (alone & deficient)),
        unsure=jnp.bool_(False),
    )

    # Or else go all the way, and let a zero enter. At the first chance, all that tie do.
    tried, many = state.tried & ~entered.any(), state.many & ~entered.any()
    excess = jnp.where(
        tried | (target != 0) | penalty.flat, -jnp.inf, conditions.excess(gradient, target)
    )
    excess = jnp.where(lone_zeros(problem, target) & (excess <= noise), -jnp.inf, excess)
    excess = jnp.where(penalty.rate > 0, excess, -jnp.inf)
    together = (state.faces == 1) & jnp.all(excess <= noise) & (not has_stretches(problem))
    worst = jnp.arange(len(theta)) == jnp.argmax(excess + noise)
    enters = (excess >= -noise) & (together | worst)
    sign = jnp.where(enters, -jnp.sign(gradient), state.sign)
    unsure = jnp.any(enters & (jnp.abs(gradient) + penalty.threshold <= noise * norms))
    further = Search(found, sign, tried, many, unsure, state.faces, state.running)
    following = select(crosses.any(), blocked, further)

    optimal = (
        is_ok(found.status) & conditions.hold(gradient, target) & ~crosses.any() & ~enters.any()
    )
    separable = (state.faces == 0) & (found.status == int(Status.SEPARABLE))
    failed = (state.faces > 0) & ~crosses.any() & ~(is_ok(found.status) & enters.any())
    status = jnp.where(many, int(Status.RANK_DEFICIENT), found.status)
    status = jnp.where(
        optimal | separable | (found.status == int(Status.DIVERGED)), status, int(Status.MAX_STEPS)
    )

    # After the first face, go on from where the fast methods ended.
    guess = jnp.where(jnp.isfinite(before.theta).all(), before.theta, target)
    resumed = state._replace(
        best=found._replace(theta=guess), sign=jnp.sign(guess) * (penalty.rate > 0)
    )
    following = select((state.faces == 0) & ~optimal & ~separable, resumed, following)
    running = ~(optimal | separable | failed) & (state.faces < FACES)
    best = following.best
    params = select(optimal, found.params, problem.coordinates.to_params(best.theta))
    best = best.ended(
        problem, best.theta, status, params=params, steps=state.best.steps + found.steps
    )
    return following._replace(best=best, faces=state.faces + 1, running=running)
