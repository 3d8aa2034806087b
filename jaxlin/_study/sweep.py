"""A function over a named grid: vectorised, in chunks, and on any number of devices."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.dtypes import canonicalize_dtype
from jax.sharding import Mesh

from jaxlin._extras import needs
from jaxlin._input.arrays import numbers
from jaxlin._input.limits import check_count
from jaxlin._jax.pytree import pytree, static, whole_number
from jaxlin._labels import index_names, unwrapped
from jaxlin._progress import progress_bar
from jaxlin._study.chunks import over_grid
from jaxlin._study.grid import is_key

MOST_POINTS = 10**8
MOST_STATIC_POINTS = 10**5  # each is traced and compiled by itself


@pytree
class Sweep:
    """The result of `sweep`.

    Attributes:
        values: The function's pytree, with one leading dimension for each axis, in order.
    """

    values: Any
    _mapped: dict[str, Any]
    _looped: tuple[tuple[str, tuple], ...] = static()
    _order: tuple[str, ...] = static()
    _rank: int | None = static(default=None)  # of the mapped axes, which `vmap` would raise

    @property
    def axes(self) -> dict[str, Any]:
        """The grid, by name."""
        every = self._mapped | dict(self._looped)
        return {name: every[name] for name in self._order}

    def to_frame(self) -> Any:
        """A pandas frame with a row for each grid point, and a column for each number in `values`.

        An axis of keys or arrays appears as its positions.
        """
        with needs("frames"):
            import pandas as pd
        if self._rank is not None and _rank(self._mapped) > self._rank:
            raise ValueError(
                "This holds several sweeps, as after vmap. Make that an axis of the sweep, or take "
                "one with jax.tree.map(lambda a: a[i], sweeps)."
            )
        shape = tuple(len(axis) for axis in self.axes.values())
        positions = np.indices(shape).reshape(len(shape), -1)
        columns = {
            name: _labels(axis)[at]
            for (name, axis), at in zip(self.axes.items(), positions, strict=True)
        }
        for path, leaf in jax.tree.leaves_with_path(self.values):
            name = jax.tree_util.keystr(path, simple=True, separator=".") or "value"
            if "._" in f".{name}":
                continue
            name = f"value.{name}" if name in columns or name[0].isdigit() else name
            leaf = jax.random.key_data(leaf) if is_key(leaf) else leaf
            table = np.asarray(leaf).reshape(math.prod(shape), *leaf.shape[len(shape) :])
            for index in np.ndindex(table.shape[1:]):
                columns[f"{name}{list(index) or ''}"] = table[:, *index]
        return pd.DataFrame(columns)


def _rank(axes: dict[str, Any]) -> int:
    return sum(map(np.ndim, axes.values()))


def _labels(axis: Any) -> np.ndarray:
    if isinstance(axis, tuple):
        arrays = jax.Array | np.ndarray
        axis = [np.asarray(v)[()] if isinstance(v, arrays) and not is_key(v) else v for v in axis]
        plain = all(value is None or np.isscalar(value) for value in axis)
        mixed = len({isinstance(value, str) for value in axis}) > 1
        return np.array(axis, object if mixed else None) if plain else np.arange(len(axis))
    return np.asarray(axis) if axis.ndim == 1 and not is_key(axis) else np.arange(len(axis))


def sweep(
    fn: Callable[..., Any],
    axes: Mapping[str, Any],
    *,
    static: Sequence[str] = (),
    batch_size: int | None = None,
    progress: bool | None = None,
    mesh: Mesh | None = None,
) -> Sweep:
    """Call `fn(**point)` at every point of a grid.

    Each axis gets its own `vmap`, so work that does not depend on it is shared along it.
    A solver's fallback is compiled only if some point needs it, except on a mesh, under `jit`, or
    over so many chunks that one program is quicker. `fn` must be pure: it may be called again for
    each chunk.

    Args:
        fn: A JAX function that returns a pytree of arrays.
        axes: The values of each argument, along an array's leading dimension. Keys work too.
            They arrive as plain arrays in JAX's precision, without any labels. Integers stay
            so, and JAX's `10**k` is nonsense for `k < 0`: write `10.0**k`.
        static: The axes to loop over in Python, such as a degree that changes shapes.
        batch_size: The most points at once. `None` keeps a chunk within about 0.5 GB.
        progress: Whether to show a bar. `None` shows one on a long run.
        mesh: Devices to spread the chunks over. If `fn` closes over arrays on the explicit axes of
            the current mesh, their own sharding divides the work instead.

    Examples:
        >>> grid = sweep(lambda a, b: a * b, {"a": [1, 2], "b": [10, 20, 30]})
        >>> grid.values.tolist()
        [[10, 20, 30], [20, 40, 60]]
    """
    mapped, looped = _split(axes, (static,) if isinstance(static, str) else tuple(static))
    batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
    total = math.prod(len(axis) for axis in axes.values())

    def over_mapped(fixed: dict[str, Any]) -> Any:
        def at_point(*values: Any) -> Any:
            return fn(**fixed, **dict(zip(mapped, values, strict=True)))

        if not mapped:
            bar.update(1)
            return jax.tree.map(lambda value: jnp.asarray(unwrapped(value)), at_point())
        try:
            return over_grid(at_point, list(mapped.values()), batch_size, mesh, bar.update)
        except jax.errors.JAXTypeError as error:
            error.add_note(f"sweep traces {list(mapped)}. If Python reads one, name it in static.")
            raise

    with progress_bar(progress, total, "points") as bar:
        points = itertools.product(*looped.values())
        parts = [over_mapped(dict(zip(looped, point, strict=True))) for point in points]
    if len({(jax.tree.structure(p), *map(np.shape, jax.tree.leaves(p))) for p in parts}) > 1:
        raise ValueError(
            f"fn's results change shape or structure along the static axes {list(looped)}. Return "
            "something of one shape, such as a loss or predictions."
        )
    order = [[*looped, *mapped].index(name) for name in axes]

    def join(*leaves: jax.Array) -> jax.Array:
        joined = jnp.stack(leaves).reshape((*map(len, looped.values()), *leaves[0].shape))
        return jnp.moveaxis(joined, order, range(len(order)))

    values = jax.tree.map(join, *parts) if looped else parts[0]
    return Sweep(values, mapped, tuple(looped.items()), tuple(axes), _rank(mapped))


def _split(axes: Any, static: tuple[str, ...]) -> tuple[dict[str, Any], dict[str, tuple]]:
    if not isinstance(axes, Mapping) or not axes:
        raise TypeError('axes must map argument names to values, as in {"scale": [0.1, 1.0]}.')
    if unknown := [name for name in static if name not in axes]:
        raise ValueError(f"static names {unknown}, but the axes are {list(axes)}.")
    for name, axis in axes.items():
        if not hasattr(axis, "__len__") or getattr(axis, "ndim", 1) == 0 or not len(axis):
            raise ValueError(f"The axis {name!r} must be a sequence of one or more values.")
    for names, limit, things in (
        (axes, MOST_POINTS, "points"),
        (set(static), MOST_STATIC_POINTS, "static points"),
    ):
        count = math.prod(len(axes[name]) for name in names)
        remedy = "Use coarser axes, or one axis of random points."
        check_count(count, limit, things, purpose="This sweep", remedy=remedy)
    mapped, looped = {}, {}
    for name, axis in axes.items():
        if name in static:
            is_vector = getattr(axis, "ndim", 0) == 1 and not is_key(axis)
            looped[name] = tuple(axis.tolist() if is_vector else axis)
        elif is_key(axis[0] if isinstance(axis, Sequence) else axis):
            mapped[name] = axis if is_key(axis) else jnp.stack(axis)
        else:
            mapped[name] = _array(name, axis)
    return mapped, looped


def _array(name: str, axis: Any) -> Any:
    if isinstance(axis, Sequence) and len(set(map(index_names, axis))) > 1:
        raise ValueError(
            f"The series of the axis {name!r} differ in their labels, which a sweep drops. "
            "Put each in the order of the columns."
        )
    try:
        given = numbers(f"The axis {name!r}", axis)
    except TypeError as error:
        raise TypeError(
            f"The axis {name!r} is no array of numbers. To loop over it, pass static=[{name!r}]."
        ) from error
    if (values := unwrapped(given)) is not given and (
        len(np.unique(values.astype(canonicalize_dtype(float)))) < len(np.unique(given))
    ):
        raise ValueError(
            f"The integers of the axis {name!r} are too large for JAX, and as floats some would be "
            f"equal. Subtract the least, or pass static=[{name!r}]."
        )
    # The result keeps it as labels, which must not change with the caller's array.
    return values.copy() if isinstance(values, np.ndarray) and values.ndim == 1 else values
