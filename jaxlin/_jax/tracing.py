"""What can be known, while Python runs, about values behind JAX's transformations.

`vmap` and `grad` only wrap arrays that exist, so their contents can be read and a Python `if` can
depend on them. `jit` and `scan` build a program first. Anything unknown counts as the latter, which
is always right, and merely compiles more.
"""

import math
from typing import Any

import jax
import jax.extend.core
import numpy as np

from jaxlin._jax.devices import on_cpu

WRAPPING_TRACES = ("BatchTrace", "JVPTrace", "LinearizeTrace", "JaxprTrace")
WRAPPED_VALUE = {"BatchTracer": "val", "JVPTracer": "primal", "LinearizeTracer": "primal"}
FEW_ENTRIES = 2**12  # an array that is worth a trip from an accelerator, to spare a compilation


def current_trace() -> Any:
    with jax.extend.core.take_current_trace() as trace:
        return trace


def _traces() -> list[Any]:
    """The enclosing transformations, innermost first, down to one that does not merely wrap."""
    traces = [current_trace()]
    while type(traces[-1]).__name__ in WRAPPING_TRACES:
        traces.append(traces[-1].parent_trace)
    return traces


def building() -> bool:
    """Whether a program is being built, as under a caller's `jit`, so that no value is known."""
    return type(_traces()[-1]).__name__ != "EvalTrace"


def transformed() -> bool:
    """Whether any transformation encloses the caller."""
    return type(_traces()[0]).__name__ != "EvalTrace"


def differentiating() -> bool:
    """Whether a plain `grad` or the like encloses the caller."""
    return any(type(trace).__name__ != "BatchTrace" for trace in _traces()[:-1])


def lane_count() -> int:
    """The product of the sizes of the enclosing `vmap`s."""
    return math.prod(t.axis_data.size for t in _traces() if type(t).__name__ == "BatchTrace")


def all_lanes(value: Any) -> Any:
    """What `vmap` wraps: the value of every lane. It is still a tracer under anything else."""
    while type(value).__name__ == "BatchTracer":
        value = value.val
    return value


def innermost(value: Any) -> Any:
    """What `vmap` and `grad` wrap."""
    while field := WRAPPED_VALUE.get(type(value).__name__):
        value = getattr(value, field)
    return value


def known(value: Any) -> np.ndarray | None:
    """The value in every lane, in no set order, or `None` if it does not exist yet."""
    value = innermost(value)
    return None if isinstance(value, jax.core.Tracer) else np.asarray(value)


def on_host(value: Any) -> bool:
    """Whether NumPy can read a value cheaply, and nobody has chosen a device for it."""
    if not isinstance(value, jax.Array):
        return not isinstance(value, jax.core.Tracer)
    if isinstance(value, jax.core.Tracer) or value.committed:
        return False
    return value.size <= FEW_ENTRIES or on_cpu()
