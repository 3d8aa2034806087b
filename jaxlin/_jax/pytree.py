"""Frozen dataclasses that are pytrees, and their leaves."""

import dataclasses
import operator
from typing import Any, Self, TypeVar, dataclass_transform

import jax
import numpy as np

T = TypeVar("T")


def static(**options: Any) -> Any:
    """A field that is part of the structure, not a leaf: a new value compiles anew."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Make a frozen dataclass, and register it with JAX."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


class Replaceable:
    """A dataclass that can be copied with changes."""

    def replace(self, **changes: Any) -> Self:
        """`dataclasses.replace`, in a fifth of the time. A plain call makes a dozen copies."""
        if unknown := changes.keys() - vars(self).keys():
            raise TypeError(f"{type(self).__name__} has no field {unknown.pop()!r}.")
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy


def select(condition: Any, chosen: T, otherwise: T, xp: Any = jax.numpy) -> T:
    """`xp.where` over pytrees."""
    return jax.tree.map(lambda a, b: xp.where(condition, a, b), chosen, otherwise)


def traced(tree: Any) -> bool:
    """Whether any leaf is hidden behind a JAX transformation."""
    return any(issubclass(kind, jax.core.Tracer) for kind in set(map(type, jax.tree.leaves(tree))))


def with_leaves(tree: T, changes: dict[int, Any]) -> T:
    """`tree`, with new leaves at these places."""
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, [changes.get(i, leaf) for i, leaf in enumerate(leaves)])


def placed(tree: T) -> T:
    """With JAX arrays for leaves."""
    if traced(tree):  # `device_put` refuses a tree that `vmap` maps along mixed axes
        return jax.tree.map(jax.device_put, tree)
    others = {i: a for i, a in enumerate(jax.tree.leaves(tree)) if not isinstance(a, jax.Array)}
    return with_leaves(tree, jax.device_put(others)) if others else tree


def whole_number(name: str, value: Any, advice: str = "") -> int:
    """A count that sets a shape or the length of a loop."""
    whole = hasattr(value, "__index__") and not np.ndim(value) and not traced(value)
    if not whole or operator.index(value) < 1:
        found = f"an array of shape {np.shape(value)}" if np.ndim(value) else repr(value)
        raise ValueError(
            f"{name} must be a fixed whole number of at least 1, not {found}. {advice}".strip()
        )
    return operator.index(value)


@pytree
class Static:
    """Any hashable value, as an argument of a stage."""

    value: Any = static()
