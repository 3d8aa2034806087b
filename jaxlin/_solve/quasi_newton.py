"""L-BFGS from the Gram matrix: each step is two matrix products for all lanes together.

A Hessian costs O(nd²) in every lane. `h̄·G + prior`, with the mean curvature `h̄`, is shared by
the lanes and is close enough that a few secant pairs supply the rest.
"""

import dataclasses
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._linalg.factor import Factor
from jaxlin._linalg.lanes import select
from jaxlin._linalg.rows import Rows
from jaxlin._linalg.tolerances import tolerances
from jaxlin._solve.local import Attempt, Gram, rounding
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
    certified: Array


def attempt(problem: Problem, start: Array, weights: Array) -> Attempt:
    """Approach the optimum for these weights. Only a proper prior can certify it cheaply."""
    tol, gram, d = tolerances(start), Gram(problem), len(problem.rows.centre)
    proper = jnp.all(problem.precision[:d] > 0)
    # Without a certificate, one Newton step follows, and only its tolerance must be met.
    wanted = jnp.where(proper, tol.quasi_newton_step, tol.newton_step / 4)

    def measure(theta: Array, block: Rows, weights: Array) -> tuple[Array, Array, Array]:
        _, g, h = problem.likelihood.terms(block.scores(theta) + block.offset, block.y)
        # Reductions are what a pass spends its time on. So NaN stands in for a test of convexity,
        # and each sum is a product with one vector, which lanes with their own weights share.
        block, h = dataclasses.replace(block, weights=weights), jnp.where(h >= 0, h, jnp.nan)
        g, h = lax.optimization_barrier((block.weighted(g), block.weighted(h)))
        kept = block.keep.astype(g.dtype)
        return block.transpose(g), h @ kept, jnp.abs(g) @ kept

    def advance(state: State) -> State:
        trial = state.theta + state.step
        slopes, stiffness, force = problem.rows.total(partial(measure, trial), weights)
        gradient = jnp.where(problem.pinned, 0, slopes + problem.prior_gradient(trial))
        moves = jnp.vstack([state.step, state.moves[:-1]])
        turns = jnp.vstack([gradient - state.gradient, state.turns[:-1]])
        step = -_two_loops(gram.factor(stiffness / problem.weight), moves, turns, gradient)
        unit, reach = force / stiffness, jnp.abs(step) @ problem.extent
        bound = _distance_bound(problem, gradient, stiffness)
        near = reach <= wanted * unit
        certified = near & proper & (bound <= tol.newton_step * unit)
        done = certified | (near & ~proper) | ~(reach > rounding(problem, trial))
        forward = State(trial, gradient, step, moves, turns, state.steps + 1, done, certified)
        back = state._replace(step=BACKTRACK * state.step, steps=state.steps + 1)
        return select(overshot(gradient, state.step, state.gradient @ state.step), back, forward)

    zero, memory = jnp.zeros_like(start), jnp.zeros((MEMORY, len(start)), start.dtype)
    state = State(start, zero, zero, memory, memory, jnp.int32(0), *jnp.zeros(2, bool))
    state = advance(state)  # outside the loop, lanes with one start share this pass
    state = lax.while_loop(lambda s: problem.valid & ~s.done & (s.steps < PATIENCE), advance, state)
    theta = state.theta + jnp.where(state.done, state.step, 0)
    return Attempt(jnp.where(jnp.isfinite(theta).all(), theta, start), state.steps, state.certified)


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


def _distance_bound(problem: Problem, gradient: Array, stiffness: Array) -> Array:
    """A bound on the typical change in score that a true Newton step would make.

    With the intercept eliminated, the Hessian of convex losses is at least the prior's precision.
    Eliminating it mixes its slope into the others, by at most each column's extent.
    """
    d = len(problem.rows.centre)
    of_intercept = jnp.abs(gradient[d:]).sum()
    slopes = jnp.abs(gradient[:d]) + of_intercept * problem.extent[:d]
    decrement = of_intercept**2 / stiffness + jnp.sum(slopes**2 / problem.precision[:d])
    return jnp.sqrt(decrement / stiffness)
