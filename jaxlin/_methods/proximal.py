"""Proximal Newton: minimise a quadratic model of the loss plus the kinked penalty, and repeat.

Each step checks the optimality conditions on every coordinate, and its zeros are exact.
"""

import functools
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.lanes import everything
from jaxlin._jax.pytree import pytree, select
from jaxlin._jax.stages import glue
from jaxlin._linalg.l1 import rounding
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods.method import Method, Solution, overshot, retreat
from jaxlin._problem import subproblem
from jaxlin._problem.local import (
    common_curvature,
    damped,
    diagonal,
    flat_damping,
    is_uniform,
    loss_at,
)
from jaxlin._problem.problem import Problem
from jaxlin._problem.subproblem import Slopes, Unformed, forms_hessian, kinked

PATIENCE = 60
FAR, EARLY = 0.1, 15  # a step may be rough if the last was so many units long, and it is so early

_is_short = glue(lambda _, pending, dependent: pending & ~dependent.any())


def null_model(problem: Problem) -> Array:
    """Every coefficient at 0. Unlike `levelled`, it is the same in every lane of a path."""
    theta = jnp.zeros(problem.coef_count, problem.dtype)
    if not problem.rows.intercept:
        return theta
    level = problem.level if problem.shiftable is None else problem.level - problem.level[0]
    return jnp.append(theta, level)


def _hessian(block: Problem, h: Array) -> Array | None:
    if not forms_hessian(block):
        return None
    positive = block.likelihood.log_concave and h.ndim == 1
    return (block.rows.square if positive else block.rows.gram)(block.rows.weighted(h))


def _ended(problem: Problem, before: Solution, theta: Array, state: Any, steps: Any) -> Solution:
    certified, dependent = state.optimal & ~state.dependent.any(), state.optimal & state.dependent
    return before.certified(
        problem, theta, certified, steps=before.steps + steps, dependent=dependent
    )


class Step(NamedTuple):
    theta: Array
    optimal: Array
    dependent: Array


@pytree
class ProximalStep(Method):
    """One step from the null model, which lanes of a path share. For least squares it is exact."""

    once = together = True

    def init(self, problem: Problem, before: Solution) -> Step:
        theta = null_model(problem)
        return Step(theta, jnp.bool_(False), jnp.zeros(len(theta), bool))

    def measure(self, block: Problem, state: Step) -> tuple[Slopes, Array | None]:
        _, g, h = block.likelihood.terms(block.rows.scores(state.theta), block.rows.y)
        return Slopes.of(block.rows, g, diagonal(h)), _hessian(block, h) if not block.gram else None

    def step(self, problem: Problem, state: Step, sums: tuple[Slopes, Any]) -> Step:
        slopes, hessian = sums
        exact = problem.valid & problem.likelihood.quadratic & (slopes.curvature > 0)
        if problem.gram is not None:
            hessian = common_curvature(problem) * problem.gram.matrix
            exact &= is_uniform(problem)
        elif hessian is None:
            hessian = Unformed.of(problem, state.theta, lambda g, _: jnp.zeros_like(g))
        rough = not problem.likelihood.quadratic
        found = subproblem.solve(problem, state.theta, hessian, slopes, rough)
        sound = rounding(found.theta) * found.inflation <= tolerances(problem).factor
        return Step(found.theta, exact & sound & found.optimal, found.dependent)

    def finish(self, problem: Problem, state: Step, before: Solution) -> Solution:
        return _ended(problem, before, state.theta, state, 1)


class State(NamedTuple):
    """The next pass looks at `theta + step`. The fields that `careful.State` has mean the same."""

    theta: Array
    step: Array
    value: Array
    slope: Array
    length: Array
    pure: Array  # whether the next pass is to measure the true Hessian, even if it is indefinite
    damping: Array
    streak: Array
    steps: Array
    optimal: Array
    dependent: Array
    running: Array


class Sums(NamedTuple):
    loss: Array
    slopes: Slopes
    hessian: Any  # `None` unless it is formed
    moved: Array  # Σ (the step's change in score)²


@pytree
class ProximalNewton(Method):
    """Steps with a line search. `null_loss` is what the step of `ProximalStep` has to beat."""

    null_loss: Array

    apart = staticmethod(everything)

    @staticmethod
    def needed(solution: Solution) -> Array:
        return _is_short(solution.pending, solution.dependent)

    @classmethod
    def prepare(cls, problem: Problem, before: Solution) -> Self:
        return cls(problem.total(loss_at, null_model(problem)))

    def init(self, problem: Problem, before: Solution) -> State:
        null, zero = problem.penalty.held(null_model(problem)), jnp.zeros((), problem.dtype)
        stepped = (before.steps > 0) & jnp.isfinite(before.theta).all()
        step = jnp.where(stepped, before.theta, before.start) - null
        value = jnp.where(stepped & (self.null_loss < jnp.inf), self.null_loss, jnp.inf)
        no, none = jnp.bool_(False), jnp.int32(0)
        search = null, step, value, zero - jnp.inf, zero + 1, no, zero, none, none
        return State(*search, no, jnp.zeros(len(null), bool), problem.valid)

    def measure(self, block: Problem, state: State) -> Sums:
        rows = block.rows
        loss, g, h = _terms(block, state)
        moved = rows.sum(rows.times(state.step) ** 2).sum()
        return Sums(rows.sum(loss), Slopes.of(rows, g, diagonal(h)), _hessian(block, h), moved)

    def step(self, problem: Problem, state: State, sums: Sums) -> State:
        """Accept the trial point and plan a step from it, or go back for a shorter one."""
        penalty, tol, trial = kinked(problem), tolerances(problem), state.theta + state.step
        value, slopes, hessian = sums.loss + penalty.value(trial), sums.slopes, sums.hessian
        arriving = jnp.where(trial == 0, state.theta, trial)  # the side from which the step came
        gradient = slopes.gradient + penalty.face(arriving).gradient(trial)
        higher = ~(value <= state.value + tol.factor * (jnp.abs(state.value) + problem.weight))
        worse = higher | overshot(gradient, state.step, state.slope) | ~jnp.isfinite(value)

        unit = problem.unit(slopes.slope, slopes.curvature)
        rough: Any = np.False_
        if hessian is None:
            if not problem.likelihood.quadratic:
                rough = (problem.reach(state.step) > FAR * unit) & (state.steps < EARLY)
            hessian = Unformed.of(problem, trial, functools.partial(_damping, problem, state))
        found = subproblem.solve(problem, trial, hessian, slopes, rough)
        step = found.theta - trial
        reach = problem.beyond_rounding(step, trial)
        true = (state.pure | problem.likelihood.log_concave) & (state.damping == 0)
        near = true & ~higher & (reach <= tol.newton_step * unit) & jnp.isfinite(unit + value)
        near &= ~rough | (found.optimal & ~found.dependent.any())
        optimal = near & found.optimal & (tol.eps * found.inflation <= tol.factor)
        forward = state._replace(
            theta=trial,
            step=step,
            value=value,
            slope=slopes.gradient @ step + penalty.rise(trial, found.theta),
            length=jnp.ones_like(value),
            pure=found.optimal & (reach <= tol.newton_step**0.5 * unit),
            damping=jnp.where(state.streak < 2, state.damping / 10, 0),
            streak=state.streak + 1,
        )
        following = select(worse & ~near, retreat(state, sums), forward)
        running = ~near & (state.steps + 1 < PATIENCE) & jnp.isfinite(following.step).all()
        return following._replace(
            steps=state.steps + 1, optimal=optimal, dependent=found.dependent, running=running
        )

    def finish(self, problem: Problem, state: State, before: Solution) -> Solution:
        last = jnp.where(jnp.isfinite(state.step).all() & (state.length == 1), state.step, 0)
        theta = subproblem.at_the_median(problem, state.theta + last)
        return _ended(problem, before, theta, state, state.steps)


def _terms(block: Problem, state: State) -> tuple[Array, Array, Array]:
    """Each row's loss and slope, and a curvature that is negative only in a `pure` state."""
    rows, likelihood = block.rows, block.likelihood
    loss, g, h = likelihood.terms(rows.scores(state.theta + state.step), rows.y)
    return loss, g, damped(h, _damping(block, state, g, h))


def _damping(problem: Problem, state: State, g: Array, h: Array) -> Array:
    """What is added to each score's own curvature."""
    damping = state.damping + flat_damping(g, h)
    if not problem.likelihood.log_concave:  # enough to make the diagonal dominate
        total = jnp.abs(h) if h.ndim == 1 else jnp.abs(h).sum(axis=2)
        damping += jnp.where(state.pure, 0, total - diagonal(h))
    return damping
