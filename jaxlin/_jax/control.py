"""Loops and branches between stages: Python's where the values are known, and else JAX's.

Python's compile nothing, and never reach a stage that no lane needs. Neither is differentiated.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import Array, lax
from jax.tree_util import Partial

from jaxlin._jax.lanes import any_lane, in_turn
from jaxlin._jax.meshes import varying_like
from jaxlin._jax.pytree import select, traced
from jaxlin._jax.stages import UNOPTIMISED, effort, stage
from jaxlin._jax.tracing import building, known

T = TypeVar("T")

FALLBACK_UNOPTIMISED = 2**21  # entries of the lanes that need a fallback

_select = stage(select)


def while_loop(running: Callable[[T], Any], body: Callable[[T], T], state: T) -> T:
    """`lax.while_loop`, for a `body` that is a pipeline. `running` should only read the state."""
    while not building() and (flags := known(running(state))) is not None:
        if not flags.any():
            return state
        state = body(state) if flags.all() else _select(running(state), body(state), state)
    typed = varying_like(lambda: body(state))
    return lax.while_loop(running, lambda state: typed(body(state)), typed(state))


def escalate(needed: Any, so_far: T, fn: Callable[..., T], *args: Any, together: bool = False) -> T:
    """`fn(*args)` in the lanes where it is `needed`, and `so_far` in the rest.

    The lanes go one at a time, so that the others cost nothing, or else all go `together`.
    """
    flags = known(needed)
    if flags is not None and not flags.any():
        return so_far
    if flags is not None and flags.all() and (together or not traced(args)):
        return fn(*args)

    def where_needed() -> T:
        if together:
            return _select(needed, fn(*args), so_far)
        few = flags is not None and (
            flags.mean() * effort(jax.tree.leaves(args), over_rows=True)[1] <= FALLBACK_UNOPTIMISED
        )
        return (_few_lanes if few else _many_lanes)(needed, so_far, Partial(fn), args)

    if flags is not None:
        return where_needed()
    return cond(any_lane(needed), where_needed, lambda: so_far)


def cond(needed: Array, fn: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """`lax.cond`, also inside `shard_map`, or a Python `if` for a flag that is a plain array."""
    if not traced(needed):
        return fn() if needed else otherwise()
    typed = varying_like(lambda: (needed, fn(), otherwise()))
    return lax.cond(needed, lambda: typed(fn()), lambda: typed(otherwise()))


def _one_lane(needed: Array, so_far: T, fn: Callable[..., T], args: tuple) -> T:
    return cond(needed, lambda: fn(*args), lambda: so_far)


_few_lanes, _many_lanes = in_turn(_one_lane, math.inf), in_turn(_one_lane, UNOPTIMISED)
