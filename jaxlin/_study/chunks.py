"""Running a function over a grid, a box at a time: under plain `vmap`, or as one program.

Under plain `vmap` the verbs see their values, and compile only the stages that some lane needs.
One program suits a mesh, a caller's `jit`, a function that is mostly small calls, and many boxes.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlin._input.limits import check_size
from jaxlin._jax.devices import platform
from jaxlin._jax.meshes import is_explicit
from jaxlin._jax.pytree import traced
from jaxlin._jax.stages import quick_options
from jaxlin._jax.tracing import building
from jaxlin._study import costs
from jaxlin._study.grid import Grid, stack_of_one

MOST_LANES = 1024
CHUNK_BYTES = 2**29
RECOMPILATIONS = 3  # boxes in a row that compile something, which shows that every box will

Advance = Callable[[int], Any]


def over_grid(
    fn: Callable[..., Any], arrays: list, lanes: int | None, mesh: Mesh | None, advance: Advance
) -> Any:
    """`fn(*point)` over the product of `arrays`. With no `lanes`, a box fits in `CHUNK_BYTES`."""
    if not (isinstance(mesh, Mesh | None) or mesh == jax.sharding.get_abstract_mesh()):
        raise TypeError(
            f"mesh must be a jax.sharding.Mesh, not a {type(mesh).__name__}. For all devices, "
            'pass Mesh(jax.devices(), "points").'
        )
    shape = [len(array) for array in arrays]
    share = -(-math.prod(shape) // (1 if mesh is None else mesh.size))
    program = Program(fn, Grid(arrays, min(lanes or MOST_LANES, share)), mesh)
    each = sum(map(costs.size_in_bytes, program.jaxpr.out_avals)) // program.lanes
    remedy = "Use fewer points, or return less from each."
    check_size((*shape, each), np.dtype(np.uint8), purpose="The result", remedy=remedy)
    if mesh is None and not building():
        grid = program.grid if lanes else program.within(costs.peak_bytes(program.jaxpr.jaxpr))
        if costs.is_quicker_in_stages(program.jaxpr.jaxpr, len(grid)):
            return in_stages(fn, grid, advance)
    smaller = None if lanes or not program.is_outermost else program.within(program.memory())
    if smaller is not None and smaller.box != program.grid.box:
        program = Program(fn, smaller, mesh)
    return program.grid.joined(program.boxes(0, advance))


def in_stages(fn: Callable[..., Any], grid: Grid, advance: Advance) -> Any:
    """Plain `vmap` over each box.

    A function that makes a new `scan`, `jit` or optimiser on each call would compile for every
    box. Once that shows, the remaining boxes share one program.
    """
    results: list[Any] = []
    streak = 0
    for box in range(len(grid)):
        if streak > RECOMPILATIONS:
            return grid.joined(results + Program(fn, grid, None).boxes(box, advance))
        with _compilations() as compiled:
            result = jax.block_until_ready(grid.mapped(fn)(*grid.values(box)))
        results.append(stack_of_one(result))
        streak = streak + 1 if compiled else 0
        advance(grid.points(box))
    return grid.joined(results)


class Program:
    """`fn` over one box on each device, compiled with what it closes over as arguments.

    As constants, a user's data would be copied into the program and folded by the compiler.
    """

    def __init__(self, fn: Callable[..., Any], grid: Grid, mesh: Mesh | None) -> None:
        self.grid, self.lanes = grid, math.prod(grid.box)
        self.jaxpr, shapes = jax.make_jaxpr(grid.mapped(fn), return_shape=True)(*grid.values(0))
        jaxpr, self.constants = self.jaxpr.jaxpr, jax.device_put(list(self.jaxpr.consts))
        has_current_mesh = not jax.sharding.get_abstract_mesh().empty
        if any(map(is_explicit, self.constants)):
            mesh = None  # `shard_map` cannot close over these, and the mesh already holds them
        if mesh is not None and not has_current_mesh:  # `shard_map` accepts no other beside one
            mesh = Mesh(mesh.devices.ravel(), "boxes")
            self.constants = _onto(mesh, self.constants)
            self.grid = grid = Grid(_onto(mesh, grid.arrays), self.lanes)
        self.devices = 1 if mesh is None else mesh.size
        self.is_outermost = not building() and not traced((self.constants, grid.arrays))

        def one_box(constants: list, values: list) -> Any:
            if mesh is not None and has_current_mesh:  # a jaxpr keeps it, `shard_map` changes it
                return stack_of_one(grid.mapped(fn)(*(v[0] for v in values)))
            leaves = jaxpr_as_fun(ClosedJaxpr(jaxpr, constants))(*(v[0] for v in values))
            return jax.tree.unflatten(jax.tree.structure(shapes), [leaf[None] for leaf in leaves])

        run = one_box if mesh is None else _on_each_device(one_box, mesh)
        size = sum(np.size(constant) for constant in self.constants)
        options = quick_options(size, True, platform()) if self.is_outermost else None
        self.run = jax.jit(run, compiler_options=options or None)

    def memory(self) -> int:
        """The working memory of one box, in bytes, as the compiler plans it."""
        values = self.grid.values(np.zeros(self.devices, int))
        plan = self.run.lower(self.constants, values).compile().memory_analysis()
        return 0 if plan is None else plan.temp_size_in_bytes

    def within(self, memory: int) -> Grid:
        """The grid in boxes that fit in `CHUNK_BYTES`, if one of these takes `memory`."""
        if memory <= CHUNK_BYTES:
            return self.grid
        return Grid(self.grid.arrays, max(self.lanes * CHUNK_BYTES // memory, 1))

    def boxes(self, start: int, advance: Advance) -> list[Any]:
        """The results of the boxes from `start` on, in stacks of one for each device."""
        results, count = [], len(self.grid)
        for first in range(start, count, self.devices):
            boxes = first + np.arange(self.devices)
            values = self.grid.values(np.minimum(boxes, count - 1))
            results.append(jax.block_until_ready(self.run(self.constants, values)))
            advance(self.grid.points(boxes[boxes < count]))
        return results


def _onto(mesh: Mesh, arrays: Any) -> list:
    """Copy to every device what is committed to just one."""

    def is_elsewhere(array: Any) -> bool:
        return not traced(array) and getattr(array, "committed", False) and len(array.devices()) < 2

    everywhere = NamedSharding(mesh, PartitionSpec())
    return [jax.device_put(a, everywhere) if is_elsewhere(a) else a for a in arrays]


def _on_each_device(one_box: Callable[[list, list], Any], mesh: Mesh) -> Callable[..., Any]:
    """Give each device one of a stack of boxes, and every device all the results."""

    def own_box(constants: list, values: list) -> Any:
        result = one_box(constants, [v[lax.axis_index(mesh.axis_names)][None] for v in values])
        return lax.all_gather(result, mesh.axis_names, tiled=True)

    whole = PartitionSpec()
    return jax.shard_map(own_box, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)


@contextlib.contextmanager
def _compilations() -> Iterator[list[str]]:
    seen: list[str] = []

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
