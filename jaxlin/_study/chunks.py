"""Covering a grid with boxes of one shape, so that one compiled program serves them all."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.sharding import Mesh, PartitionSpec

from jaxlin._solve.compiling import outside_transformations, quick_options

MOST_LANES = 1024
CHUNK_BYTES = 2**29


def over_grid(
    fn: Callable[..., Any],
    axes: dict[str, Any],
    fixed: dict[str, Any],
    batch_size: int | None,
    mesh: Mesh | None,
    advance: Callable[[int], Any],
) -> Any:
    """`fn(**fixed, **point)` over the grid. Boxes at an edge repeat its last values."""
    if not axes:
        advance(1)
        return jax.tree.map(jnp.asarray, fn(**fixed))

    def at_point(*values: Any) -> Any:
        return fn(**fixed, **dict(zip(axes, values, strict=True)))

    arrays, devices = list(axes.values()), 1 if mesh is None else mesh.size
    shape = [len(array) for array in arrays]
    lanes = min(batch_size or MOST_LANES, -(-math.prod(shape) // devices))
    program = Program(at_point, arrays, lanes, mesh)
    memory = program.memory() if batch_size is None and outside_transformations() else 0
    if memory > CHUNK_BYTES:
        lanes = max(math.prod(program.box) * CHUNK_BYTES // memory, 1)
        program = Program(at_point, arrays, lanes, mesh)

    counts = [-(-length // side) for length, side in zip(shape, program.box, strict=True)]
    corners = np.array(list(itertools.product(*map(range, counts)))) * program.box
    results = []
    for first in range(0, len(corners), devices):
        results.append(program(corners[np.minimum(first + np.arange(devices), len(corners) - 1)]))
        jax.block_until_ready(results[-1])
        covered = np.minimum(program.box, shape - corners[first : first + devices])
        advance(int(covered.prod(axis=1).sum()))

    def assemble(boxes: jax.Array) -> jax.Array:
        rank, boxes = len(shape), boxes[: len(corners)]
        boxes = boxes.reshape(*counts, *boxes.shape[1:])
        interleaved = jnp.moveaxis(boxes, range(rank, 2 * rank), range(1, 2 * rank, 2))
        padded = interleaved.reshape(*np.multiply(counts, program.box), *boxes.shape[2 * rank :])
        return padded[tuple(slice(length) for length in shape)]

    stacked = jax.tree.map(lambda *pieces: jnp.concatenate(pieces), *results)
    return jax.jit(lambda stacked: jax.tree.map(assemble, stacked))(stacked)


class Program:
    """`fn` over one box on each device, compiled with what it closes over as arguments.

    As constants, a user's data would be copied into the program and folded by the compiler.
    """

    def __init__(self, fn: Callable[..., Any], arrays: list, lanes: int, mesh: Mesh | None) -> None:
        self.arrays, self.box = arrays, _box([len(array) for array in arrays], lanes)
        self.devices = 1 if mesh is None else mesh.size
        for axis in reversed(range(len(arrays))):
            fn = jax.vmap(fn, [0 if i == axis else None for i in range(len(arrays))])
        example = [values[0] for values in self._values(np.zeros((1, len(arrays)), int))]
        traced, shapes = jax.make_jaxpr(fn, return_shape=True)(*example)
        self.constants = jax.device_put(list(traced.consts))

        def one_box(constants: list, values: list) -> Any:
            leaves = jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, constants))(*(v[0] for v in values))
            return jax.tree.unflatten(jax.tree.structure(shapes), [leaf[None] for leaf in leaves])

        run: Callable[..., Any] = one_box
        if mesh is not None:
            line, split = Mesh(mesh.devices.ravel(), "boxes"), PartitionSpec("boxes")
            specs = (PartitionSpec(), split)
            run = jax.shard_map(run, mesh=line, in_specs=specs, out_specs=split, check_vma=False)
        size = sum(np.size(constant) for constant in self.constants)
        options = dict(quick_options(size, runs_once=False))
        self.run = jax.jit(run, compiler_options=options or None)

    def _values(self, corners: np.ndarray) -> list:
        return [
            array[np.minimum(start[:, None] + np.arange(side), len(array) - 1)]
            for array, start, side in zip(self.arrays, corners.T, self.box, strict=True)
        ]

    def memory(self) -> int:
        """The working memory of one box, in bytes, as the compiler plans it."""
        values = self._values(np.zeros((self.devices, len(self.box)), int))
        plan = self.run.lower(self.constants, values).compile().memory_analysis()
        return 0 if plan is None else plan.temp_size_in_bytes

    def __call__(self, corners: np.ndarray) -> Any:
        return self.run(self.constants, self._values(corners))


def _box(shape: list[int], lanes: int) -> list[int]:
    """Sides whose product is at most `lanes`, filled from the last axis, with little padding."""
    sides: list[int] = []
    for length in reversed(shape):
        count = -(-length // max(lanes // math.prod(sides), 1))
        sides.insert(0, -(-length // count))
    return sides
