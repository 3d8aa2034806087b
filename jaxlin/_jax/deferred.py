"""Fields of a result that a plain `vmap` computes only if they are read.

Under `jit` the compiler drops what nobody uses. Under a plain `vmap` nothing would, and a sweep of
one number would store an entry for each lane and row. Leaving `vmap` reads every field.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from jaxlin._jax.tracing import all_lanes, building, current_trace

T = TypeVar("T")


class Deferred(Generic[T]):
    """`fn()`, computed once. What a further transformation makes of it must not outlive that."""

    def __init__(self, fn: Callable[[], T]) -> None:
        self.fn, self.trace = fn, current_trace()
        self.value: T | None = None

    def __call__(self) -> T:
        if self.value is not None:
            return self.value
        value = self.fn()
        if current_trace() is self.trace:
            self.value = value
        return value


def when_read(fn: Callable[[], Any], status: Any) -> Any:
    """A field of a result with this `status`: `fn()`, or a promise of it if there are lanes."""
    return fn() if building() or all_lanes(status) is status else Deferred(fn)


class HasDeferred:
    """A result that keeps such promises when its fields are read."""

    if not TYPE_CHECKING:  # which would let any name pass

        def __getattribute__(self, name):
            value = super().__getattribute__(name)
            return value() if isinstance(value, Deferred) else value
