"""The one driver: it runs a plan in memory, on a mesh and over a stream.

Each method gets the lanes that those before it could not certify. Outside a caller's `jit` that is
a Python `if`, so a method that no lane needs is never compiled.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxlin._jax.control import escalate, while_loop
from jaxlin._jax.derivatives import constant
from jaxlin._jax.pytree import Static, traced
from jaxlin._jax.stages import UNOPTIMISED, effort, glue, stage
from jaxlin._jax.tracing import building
from jaxlin._methods.method import Compound, Method, Solution, unsolved
from jaxlin._problem.problem import Problem, over_rows

Plan = tuple[Any, ...]  # of `Method` classes and `Compound`s


def minimise(problem: Problem, plan: Plan, start: Array | None, max_steps: Any) -> Solution:
    """The minimiser and its status. It has no derivative: `implicit` attaches one."""
    return _minimise(problem, Static(plan), start, max_steps)


_minimise = constant(lambda problem, plan, *rest: follow(plan.value, problem, *rest))


def follow(plan: Plan, problem: Problem, start: Array | None, max_steps: Any) -> Solution:
    solution = _runner(plan[0])(problem, start, max_steps)
    for method in plan[1:]:
        needed, args = method.needed(solution), (problem, solution, max_steps)
        solution = escalate(needed, solution, _runner(method), *args, together=method.together)
    return solution


@functools.cache
def _runner(method: Any) -> Callable[..., Solution]:
    """A whole run, which begins at a solution so far, at a θ, or at the default."""

    def at_once(problem: Problem, start: Any, max_steps: Any) -> Solution:
        if isinstance(method, Compound):
            return method.run(problem, _so_far(problem, start), max_steps)
        return iterate(method, problem, start, max_steps)

    at_once.__name__ = at_once.__qualname__ = getattr(method, "__name__", type(method).__name__)
    whole = over_rows(at_once, method.apart, unoptimised=method.unoptimised)

    def run(problem: Problem, start: Any, max_steps: Any) -> Solution:
        if method.light and _is_quicker_in_parts(method, problem, start):
            return iterate(method, problem, start, max_steps, in_parts=True)
        return whole(problem, start, max_steps)

    return run


def _is_quicker_in_parts(method: type[Method], problem: Problem, start: Any) -> bool:
    """Large data needs the optimiser, which triples the wait. In parts, only the passes get it."""
    if building() or problem.stream is not None or traced(method.apart(problem, start)):
        return False
    return effort(jax.tree.leaves((problem, start)), over_rows=True)[1] > UNOPTIMISED


def iterate(
    kind: type[Method],
    problem: Problem,
    start: Any,
    max_steps: Any,
    in_parts: bool = False,
    prepared: Method | None = None,
) -> Solution:
    """Run one method, which the caller may have `prepared` already.

    `in_parts`, as over a stream, Python runs this, and each part is a stage.
    """
    begin, measure = (_part(_begin), _measured) if in_parts else (_begin, _measure)
    part = _part if in_parts or problem.stream is not None else lambda fn: fn

    def advance(state: Any) -> Any:
        state = method.renew(problem, state)
        return part(kind.step)(method, problem, state, measure(problem, method, state))

    before, method, state = begin(Static(kind), problem, start, prepared)
    if kind.once:
        state = advance(state)
    else:
        state = while_loop(lambda s: _goes_on(s.running, s.steps, max_steps), advance, state)
    return part(kind.finish)(method, problem, state, before)


def _so_far(problem: Problem, start: Any) -> Solution:
    return start if isinstance(start, Solution) else unsolved(problem, start)


def _begin(
    kind: Static, problem: Problem, start: Any, prepared: Method | None
) -> tuple[Solution, Method, Any]:
    before = _so_far(problem, start)
    method = prepared or kind.value.prepare(problem, before)
    init = kind.value.init if problem.stream is None else _part(kind.value.init)
    return before, method, init(method, problem, before)


@functools.cache
def _part(fn: Callable) -> Callable:
    return stage(fn, sized_by=lambda *args: [_without_rows(a) for a in args])


def _without_rows(argument: Any) -> Any:
    if isinstance(argument, Problem):
        return argument.penalty, argument.gram
    return None if isinstance(argument, Method) else argument


def _measure(problem: Problem, method: Method, state: Any) -> Any:
    return problem.total(_measure_block, method, state)


def _measure_block(block: Problem, method: Method, state: Any) -> Any:
    return method.measure(block, state)


_measured = stage(_measure, over_rows=True)
_goes_on = glue(lambda _, running, steps, max_steps: running & (steps < max_steps))
