"""L-BFGS from the Gram matrix: each step is two matrix products for all lanes together.

A Hessian costs O(nd²) in every lane. `h̄·G + prior`, with the mean curvature `h̄`, is shared by
the lanes and is close enough that a few secant pairs supply the rest.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._linalg.factor import Factor
from jaxlin._linalg.lanes import select
from jaxlin._linalg.tolerances import tolerances
from jaxlin._solve.local import Attempt, Gram, Local, local
from jaxlin._solve.newton import BACKTRACK, overshot
from jaxlin._solve.problem import Problem

MEMORY = 6
PATIENCE = 40


class State(NamedTuple):
    theta: Array
    gradient: Array
    step: Array
    moves: Array  # the last steps, newest first
    turns: Array  # the changes in gradient that they caused
    steps: Array
    done: Array


def attempt(problem: Problem, start: Array) -> Attempt:
    """Approach the optimum. Only a proper prior can certify it without a Hessian."""
    tol, gram = tolerances(start), Gram(problem)
    proper = jnp.all(problem.precision[: len(problem.rows.centre)] > 0)
    # Without a certificate, one Newton step follows, and only its tolerance must be met.
    wanted = jnp.where(proper, 8 * tol.factor, tol.newton_step / 4)

    def advance(state: State) -> State:
        trial = state.theta + state.step
        sums = problem.total(local, trial)
        gradient = jnp.where(problem.pinned, 0, sums.gradient + problem.prior_gradient(trial))
        moves = jnp.vstack([state.step, state.moves[:-1]])
        turns = jnp.vstack([gradient - state.gradient, state.turns[:-1]])
        step = -_two_loops(gram.factor(sums.stiffness / problem.weight), moves, turns, gradient)
        far = jnp.abs(step) @ problem.extent > wanted * sums.unit + sums.rounding
        forward = State(trial, gradient, step, moves, turns, state.steps + 1, ~(far & sums.convex))
        back = state._replace(step=BACKTRACK * state.step, steps=state.steps + 1)
        return select(overshot(gradient, state.step, state.gradient @ state.step), back, forward)

    zero, memory = jnp.zeros_like(start), jnp.zeros((MEMORY, len(start)), start.dtype)
    state = State(start, zero, zero, memory, memory, jnp.int32(0), ~problem.valid)
    state = lax.while_loop(lambda s: ~s.done & (s.steps < PATIENCE), advance, state)
    theta = jnp.where(state.done & jnp.isfinite(state.step).all(), state.theta + state.step, start)
    if problem.prior is None:
        return Attempt(theta, state.steps, jnp.bool_(False))
    sums = problem.total(local, theta)
    near = _distance_bound(problem, theta, sums) <= tol.careful_step * sums.unit
    return Attempt(theta, state.steps, state.done & proper & sums.convex & near)


def _two_loops(first_guess: Factor, moves: Array, turns: Array, gradient: Array) -> Array:
    """The L-BFGS product `H⁻¹ gradient`. A pair that shows no positive curvature is skipped."""
    curvatures = jnp.sum(moves * turns, axis=1)
    rhos, alphas = jnp.where(curvatures > 0, 1 / curvatures, 0), []
    for move, turn, rho in zip(moves, turns, rhos, strict=True):
        alphas.append(rho * (move @ gradient))
        gradient -= alphas[-1] * turn
    result = first_guess.solve(gradient)
    for move, turn, rho, alpha in reversed(list(zip(moves, turns, rhos, alphas, strict=True))):
        result += (alpha - rho * (turn @ result)) * move
    return result


def _distance_bound(problem: Problem, theta: Array, sums: Local) -> Array:
    """A bound on the typical change in score that a true Newton step would make.

    With the intercept eliminated, the Hessian of convex losses is at least the prior's precision.
    """
    d, gradient = len(problem.rows.centre), sums.gradient + problem.prior_gradient(theta)
    decrement = jnp.zeros((), theta.dtype)
    if problem.rows.intercept:
        decrement = gradient[d] ** 2 / sums.stiffness
        gradient -= sums.pull * gradient[d] / sums.stiffness
    decrement += jnp.sum(gradient[:d] ** 2 / problem.precision[:d])
    return jnp.sqrt(decrement / sums.stiffness)
