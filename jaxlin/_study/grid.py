"""Covering a grid with boxes of one shape, so that what is compiled for one serves them all."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._jax.tracing import on_host


class Grid:
    """The product of some arrays' leading axes, cut into boxes of at most `lanes` points.

    Boxes are numbered in row-major order. Those at an edge repeat its last values.
    """

    def __init__(self, arrays: Sequence[Any], lanes: int) -> None:
        self.arrays, self.shape = arrays, [len(array) for array in arrays]
        self.box: list[int] = []
        for length in reversed(self.shape):  # filled from the last axis, with little padding
            count = -(-length // max(lanes // math.prod(self.box), 1))
            self.box.insert(0, -(-length // count))
        self.counts = [-(-n // side) for n, side in zip(self.shape, self.box, strict=True)]

    def __len__(self) -> int:
        return math.prod(self.counts)

    def mapped(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """`fn` of a point as a function of a box, with a `vmap` for each axis."""
        for axis in reversed(range(len(self.arrays))):
            fn = jax.vmap(fn, [0 if i == axis else None for i in range(len(self.arrays))])
        return fn

    def values(self, boxes: Any) -> list[Any]:
        """Each axis's values in one box, or with a leading dimension for an array of boxes."""
        if len(self) == 1 and not np.ndim(boxes):
            return list(self.arrays)
        return [
            _readable(array)[np.minimum(start[..., None] + np.arange(side), len(array) - 1)]
            for array, start, side in zip(
                self.arrays, self._corners(boxes).T, self.box, strict=True
            )
        ]

    def points(self, boxes: Any) -> int:
        """How many of the grid's own points these boxes hold."""
        return int(np.minimum(self.box, self.shape - self._corners(boxes)).prod(axis=-1).sum())

    def _corners(self, boxes: Any) -> np.ndarray:
        return np.stack(np.unravel_index(boxes, self.counts), axis=-1) * self.box

    def joined(self, results: list[Any]) -> Any:
        """One pytree over the grid, from those of its boxes, which may come in stacks."""
        if all(isinstance(_readable(leaf), np.ndarray) for leaf in jax.tree.leaves(results)):
            return jax.device_put(self._joined(np, jax.tree.map(np.asarray, results)))
        return jax.jit(lambda results: self._joined(jnp, results))(results)

    def _joined(self, xp: Any, results: list[Any]) -> Any:
        def assemble(*stacks: Any) -> Any:
            rank, boxes = len(self.shape), xp.concatenate(stacks)[: len(self)]
            boxes = boxes.reshape(*self.counts, *boxes.shape[1:])
            interleaved = xp.moveaxis(boxes, range(rank, 2 * rank), range(1, 2 * rank, 2))
            sides = np.multiply(self.counts, self.box)
            return interleaved.reshape(*sides, *boxes.shape[2 * rank :])[*map(slice, self.shape)]

        return jax.tree.map(assemble, *results)


def stack_of_one(result: Any) -> Any:
    """One box's result, as `Grid.joined` takes it."""
    return jax.tree.map(lambda leaf: _readable(leaf)[None], result)


def is_key(array: Any) -> bool:
    return isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def _readable(array: Any) -> Any:
    """In NumPy where that is cheap, since NumPy's indexing compiles nothing."""
    return np.asarray(array) if on_host(array) and not is_key(array) else array
