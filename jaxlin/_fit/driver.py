"""The one driver: it runs a plan in memory, on a mesh and over a stream.

Each method gets the lanes that those before it could not certify. Outside a caller's `jit` that is
a Python `if`, so a method that no lane needs is never compiled.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._fit.plan import ByFaces, Narrowed, OneVsRest, Plan
from jaxlin._jax.control import escalate, while_loop
from jaxlin._jax.derivatives import constant
from jaxlin._jax.pytree import Static
from jaxlin._jax.stages import glue, stage
from jaxlin._methods import faces
from jaxlin._methods.method import Method, Solution, unsolved
from jaxlin._model.status import Status
from jaxlin._problem import wide
from jaxlin._problem.one_vs_rest import one_vs_rest
from jaxlin._problem.problem import Problem, over_rows


def minimise(problem: Problem, plan: Plan, start: Array | None, max_steps: Any) -> Solution:
    """The minimiser and its status. It has no derivative: `implicit` attaches one."""
    return _minimise(problem, Static(plan), start, max_steps)


@constant
def _minimise(problem: Problem, plan: Static, start: Array | None, max_steps: Any) -> Solution:
    return _follow(plan.value, problem, start, max_steps)


def _follow(plan: tuple, problem: Problem, start: Any, max_steps: Any) -> Solution:
    solution = _runner(plan[0])(problem, start, max_steps)
    for method in plan[1:]:
        together = isinstance(method, Narrowed) or getattr(method, "together", False)
        args = problem, solution, max_steps
        needed = (
            _has(solution.status, int(method.status))
            if isinstance(method, OneVsRest)
            else solution.pending
        )
        solution = escalate(needed, solution, _runner(method), *args, together=together)
    return solution


@functools.cache
def _runner(method: Any) -> Callable[..., Solution]:
    """One stage for a whole run, which begins at a solution so far, at a θ, or at the default."""

    def run(problem: Problem, start: Any, max_steps: Any) -> Solution:
        before = start if isinstance(start, Solution) else _unsolved(problem, start)
        if isinstance(method, Narrowed):
            return _narrowed(method.methods, problem, before, max_steps)
        if isinstance(method, OneVsRest):
            return _one_vs_rest(method.method, problem, before, max_steps)
        if isinstance(method, ByFaces):
            on_face = functools.partial(iterate, method.method, max_steps=max_steps)
            return faces.search(on_face, problem, before)
        return iterate(method, problem, before, max_steps)

    run.__name__ = run.__qualname__ = getattr(method, "__name__", type(method).__name__)
    if isinstance(method, ByFaces | OneVsRest):
        return over_rows(run, method.method.apart)
    return over_rows(run) if isinstance(method, Narrowed) else over_rows(run, method.apart)


_unsolved, _has = stage(unsolved), glue(lambda _, status, wanted: status == wanted)


def iterate(kind: type[Method], problem: Problem, before: Solution, max_steps: Any) -> Solution:
    """Run one method. Over a stream Python runs this, and each part is a stage of its own."""
    staged = (lambda fn: fn) if problem.stream is None else stage
    method = kind.prepare(problem)

    def advance(state: Any) -> Any:
        return staged(kind.step)(method, problem, state, problem.total(_measure, method, state))

    state = staged(kind.init)(method, problem, before)
    if kind.once:
        state = advance(state)
    else:
        state = while_loop(lambda state: state.running & (state.steps < max_steps), advance, state)
    return staged(kind.finish)(method, problem, state, before)


def _measure(block: Problem, method: Method, state: Any) -> Any:
    return method.measure(block, state)


def _narrowed(plan: Plan, problem: Problem, before: Solution, max_steps: Any) -> Solution:
    smaller, lift = wide.narrowed(problem)
    mean = problem.penalty.mean
    start = smaller.penalty.held(wide.rotate(lift.T, before.start - mean))
    found = _follow(plan, smaller, jnp.nan_to_num(start), max_steps)
    theta = mean + wide.rotate(lift, found.theta)
    return before.ended(problem, theta, found.status, steps=found.steps)


def _one_vs_rest(
    kind: type[Method], problem: Problem, before: Solution, max_steps: Any
) -> Solution:
    def status(k: Array) -> Array:
        binary = one_vs_rest(problem, k)
        return iterate(kind, binary, unsolved(binary), max_steps).status

    separable = lax.map(status, jnp.arange(problem.likelihood.scores)) == int(Status.SEPARABLE)
    return before._replace(status=jnp.where(separable.any(), int(Status.SEPARABLE), before.status))
