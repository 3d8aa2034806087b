"""Padding small host arrays to a few sizes, so that a new shape seldom compiles.

Rows are padded with weight 0, and columns with coefficients pinned at 0. Both mean "absent". Such
a row repeats the last one, since a density may overflow on zeros that lie far from the data.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxlin._jax.stages import glue, stage
from jaxlin._jax.tracing import building, lane_count, on_host

ROWS, COLUMNS = (64, 256, 1024, 4096), (16, 32, 64)
MOST_ENTRIES = 2**16
MOST_SCORES = 3  # for padding columns, whose work in a Hessian grows with the square of the scores
MOST_LANES = 128  # beyond which the work on padding would outweigh a compilation


def padded_shape(n: int, d: int, *arrays: Any) -> tuple[int, int] | None:
    """The shape to pad an (n, d) table to, if it is small and its `arrays` are on the host."""
    rows = next((size for size in ROWS if size >= n), MOST_ENTRIES + 1)
    columns = next((size for size in COLUMNS if size >= d), MOST_ENTRIES + 1)
    if rows * columns > MOST_ENTRIES or not all(map(on_host, jax.tree.leaves(arrays))):
        return None
    return None if building() or lane_count() > MOST_LANES else (rows, columns)


def padded(array: Any, *lengths: int) -> np.ndarray:
    """`array` with zeros added to its first dimensions."""
    array = np.asarray(array)
    result = np.zeros((*lengths, *array.shape[len(lengths) :]), array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result


def repeating(array: Any, start: int, length: int) -> np.ndarray:
    """So many rows from `start` on, with the last repeated as often as it takes."""
    return np.asarray(array).take(np.arange(start, start + length), axis=0, mode="clip")


def trimmed(array: Any, length: int) -> jax.Array:
    """The first `length` rows, as a JAX array."""
    if len(array) == length:
        return array if isinstance(array, jax.Array) else jax.device_put(array)
    if on_host(array):
        return jax.device_put(np.asarray(array).take(np.arange(length), axis=0))
    return lax.slice_in_dim(array, 0, length)


def row_by_row(fn: Callable[..., Any], shared: Any, *columns: Any, heavy: bool = False) -> Any:
    """`fn(shared, *columns)` as a stage, if it treats each row alone.

    A `heavy` stage does so much for each row that it always needs the optimiser. Padding would
    cost it seconds, so it takes the rows in pieces of the least size.
    """
    n, staged = len(columns[0]), functools.partial(_stage(fn, heavy), shared)
    if not n or (shape := padded_shape(n, 1, columns)) is None:
        return staged(*columns)

    def piece(start: int) -> Any:
        return staged(*jax.tree.map(lambda column: repeating(column, start, size), columns))

    size = ROWS[0] if heavy else shape[0]
    first, *rest = map(piece, range(0, n, size))
    results = jax.tree.map(_joined, first, *rest) if rest else first
    return jax.tree.map(lambda result: trimmed(result, n), results)


@functools.cache
def _stage(fn: Callable[..., Any], heavy: bool) -> Callable[..., Any]:
    return stage(fn, unoptimised=0) if heavy else stage(fn)


_joined = glue(lambda xp, *parts: xp.concatenate(parts))
