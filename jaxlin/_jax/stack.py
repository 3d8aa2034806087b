"""Room on Python's own stack for JAX's deep recursion.

Before 3.13's later releases, CPython keeps frames in chunks of 16 kB, and maps and unmaps one each
time that a call crosses the end of the last. Tracing a sweep does so over ten thousand times.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from jaxlin._jax.tracing import transformed

T = TypeVar("T")

WORDS = 2**15  # a frame just over this gets a chunk of twice as many


def with_room(fn: Callable[..., T], *args: Any) -> T:
    """`fn(*args)`. A plain call may have nothing to trace, and is spared even one new chunk."""
    return _in_one_chunk(fn, *args) if transformed() else fn(*args)


def _in_one_chunk(fn: Callable[..., T], *args: Any) -> T:
    """Its frame is so large that the rest of its chunk holds all that follow."""
    return fn(*args)


_in_one_chunk.__code__ = _in_one_chunk.__code__.replace(co_stacksize=WORDS)
