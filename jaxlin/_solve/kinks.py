"""Losses with a kink, such as absolute loss: follow smooth ones as their corners sharpen."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._linalg.compensated import pair
from jaxlin._linalg.lanes import select
from jaxlin._linalg.tolerances import tolerances
from jaxlin._solve import careful
from jaxlin._solve.problem import Problem
from jaxlin._solve.space import find_space
from jaxlin._solve.status import Status

NARROWING = 0.2
STALLED = (careful.RUNNING, int(Status.MAX_STEPS))


def smoothed(problem: Problem, width: Array) -> Problem:
    likelihood = problem.likelihood
    assert likelihood.smoothed is not None
    hyper = {**likelihood.hyper, "width": width}
    smooth = dataclasses.replace(
        likelihood, hyper=hyper, density=likelihood.smoothed, smoothed=None
    )
    return problem.replace(likelihood=smooth)


def final_width(problem: Problem, theta: Array) -> Array:
    """The narrowest corner that rounding of the scores leaves meaningful."""
    tol, (size, residual, _) = tolerances(theta), problem.total(_sizes, theta)
    typical = (size + tol.eps**0.5 * residual) / problem.weight
    return tol.kink * jnp.where(typical > 0, typical, 1)


def _sizes(problem: Problem, theta: Array) -> tuple[Array, ...]:
    rows = problem.rows
    score = rows.scores(theta) + rows.offset
    slope = problem.likelihood.terms(score, rows.y)[1]
    return tuple(rows.sum(jnp.abs(v)) for v in (score, score - rows.y, slope))


class Path(NamedTuple):
    state: careful.State
    drift: Array  # how the last narrowing moved θ
    width: Array
    steps: Array
    done: Array


def solve(problem: Problem, start: Array, max_steps: Array | int) -> careful.Solution:
    """An interior-point method. θ is linear in a small width, which predicts each next start."""
    space = find_space(problem)
    _, residual, force = problem.total(_sizes, start)

    def narrow(path: Path) -> Path:
        fresh = careful.init(problem, space, start, 0.01 * path.width * force / problem.count)
        begun, theta = path.steps > 0, path.state.theta.high + path.state.step
        fresh = fresh._replace(
            theta=pair(theta), step=NARROWING * path.drift, basis=path.state.basis
        )
        state = careful.search(smoothed(problem, path.width), fresh, max_steps)
        reached, last = state.theta.high + state.step, final_width(problem, state.theta.high)
        final = path.width <= 1.01 * last
        # With many ties, rounding can swamp the narrowest corner. The one before it then stands.
        swamped = final & begun & jnp.isin(state.status, jnp.array(STALLED))
        return Path(
            select(swamped, path.state, state),
            drift=jnp.where(begun, reached - theta, 0),
            width=jnp.maximum(NARROWING * path.width, last),
            steps=path.steps + state.steps + 1,
            done=final | (state.status != Status.CONVERGED),
        )

    width = jnp.maximum(residual / problem.weight, final_width(problem, start))
    state = careful.init(problem, space, start)
    path = Path(state, jnp.zeros_like(start), width, jnp.int32(0), jnp.bool_(False))
    path = lax.while_loop(lambda path: ~path.done, narrow, path)
    return careful.finish(problem, space, path.state._replace(steps=path.steps))
