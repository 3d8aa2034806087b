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
    """One stage for a whole run, which begins at a solution so far, at a θ, or at the default."""

    def run(by_parts: bool, problem: Problem, start: Any, max_steps: Any) -> Solution:
        before = start if isinstance(start, Solution) else unsolved(problem, start)
        if isinstance(method, Compound):
            return method.run(problem, before, max_steps)
        return iterate(method, problem, before, max_steps, by_parts)

    def at_once(*args: Any) -> Solution:
        return run(False, *args)

    at_once.__name__ = at_once.__qualname__ = getattr(method, "__name__", type(method).__name__)
    whole = over_rows(at_once, method.apart)
    return lambda *args: run(True, *args) if _is_quicker_by_parts(method, args) else whole(*args)


def _is_quicker_by_parts(method: type[Method] | Compound, args: tuple) -> bool:
    """Large data needs the optimiser, which triples the wait. By parts, only the passes get it."""
    if not method.light or building() or traced(method.apart(*args)):
        return False
    return effort(jax.tree.leaves(args), over_rows=True)[1] > UNOPTIMISED


def iterate(
    kind: type[Method], problem: Problem, before: Solution, max_steps: Any, by_parts: bool = False
) -> Solution:
    """Run one method. `by_parts`, as over a stream, Python runs this, and each part is a stage."""
    part = _part if by_parts or problem.stream is not None else lambda fn: fn
    measured = _measured if by_parts and problem.stream is None else _measure

    def advance(state: Any) -> Any:
        state = method.renew(problem, state)
        return part(kind.step)(method, problem, state, measured(problem, method, state))

    method = (part(kind.prepare) if by_parts else kind.prepare)(problem)
    state = part(kind.init)(method, problem, before)
    if kind.once:
        state = advance(state)
    else:
        state = while_loop(lambda s: _goes_on(s.running, s.steps, max_steps), advance, state)
    return part(kind.finish)(method, problem, state, before)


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
