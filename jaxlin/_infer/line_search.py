"""Minimising a costly function of one number: a grid, golden sections, then a parabola.

The variable is `u`, and the function is even in it, so that 0 is an ordinary smooth minimum. It is
called in one place, so that under `jit` it compiles once. Otherwise NumPy does the rest.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxlin._jax.control import while_loop
from jaxlin._jax.stages import glue

GRID, FINE_GRID = 31, 301
FIRST = 0.03  # the least point of the grid above 0
NEGLIGIBLE_COST = 0.05  # nats: the most by which an end may be worse, and count as level
GOLDEN = (3 - 5**0.5) / 2


class Search(NamedTuple):
    grid: Array
    costs: Array
    bracket: Array  # three points in order, the middle one the best
    heights: Array  # their costs
    trial: Array
    horizon: Array  # the `sinh u` from which a rising cost ends the grid
    saw_nan: Any  # whether a cost that counts was NaN
    turns: Any
    running: Any


def search(
    cost: Callable[[Array], tuple[Array, Array]], top: Array, spread: Any, *, jagged: bool
) -> tuple[Array, Array, Array]:
    """The best `sinh u` from 0 to `top`, whether 0 and `top` are as good, and whether that is sure.

    `cost(sinh u)` also gives a worst loss. From `spread` times the point at which that falls below
    log 2, only the first valley counts. A `jagged` cost has many valleys, and gets a finer grid.
    A NaN is unknown, and might be least.
    """

    def advance(state: Search) -> Search:
        return _advance(state, spread, *cost(state.trial))

    first = _begin(top, np.linspace(0, 1, (FINE_GRID if jagged else GRID) - 1))
    return _finish(while_loop(lambda state: state.running, advance, first))


@glue
def _begin(xp: Any, top: Any, shares: Any) -> Search:
    shares = shares.astype(top.dtype)
    grid = xp.arcsinh(xp.append(0 * top, FIRST * (top / FIRST) ** shares))
    zero, first, never = 0 * grid, grid[:3], grid[0] + np.inf
    return Search(grid, zero, first, first, grid[0], never, np.False_, np.int32(0), np.True_)


@glue
def _advance(xp: Any, state: Search, spread: Any, cost: Any, worst_loss: Any) -> Search:
    size = len(state.grid)
    costs, turns = xp.where(xp.arange(size) == state.turns, cost, state.costs), state.turns + 1
    last = costs[xp.clip(state.turns - 1, 0, size - 1)]
    separated = worst_loss < math.log(2)
    horizon = xp.fmin(state.horizon, xp.where(separated, state.trial * spread, np.inf))
    risen = (state.turns > 1) & (cost > last) & separated & (state.trial >= horizon)
    over = risen & (turns <= size)
    costs = xp.where(over & (xp.arange(size) >= state.turns), np.inf, costs)
    turns = xp.where(over, size, turns).astype(np.int32)
    unknown = xp.isnan(costs) & (turns == size)
    saw_nan = state.saw_nan | unknown.any() | (xp.isnan(cost) & (turns > size))
    costs = xp.where(unknown, np.inf, costs)
    around = xp.minimum(xp.argmin(costs) + xp.arange(-1, 2), size - 1)
    opening = xp.sign(around).astype(cost.dtype) * state.grid[abs(around)], costs[abs(around)]

    u = _golden(xp, state.bracket)
    order = xp.where(u > state.bracket[1], np.array([0, 1, 3, 2]), np.array([0, 3, 1, 2]))
    points, heights = xp.append(state.bracket, u)[order], xp.append(state.heights, cost)[order]
    kept = xp.arange(3) + (heights[2] < heights[1])
    bracket = xp.where(turns > size, points[kept], opening[0])
    heights = xp.where(turns > size, heights[kept], opening[1])

    trial = xp.where(turns < size, state.grid[xp.minimum(turns, size - 1)], _golden(xp, bracket))
    wide = bracket[2] - bracket[0] > np.finfo(cost.dtype).eps ** 0.25
    running = (turns < size) | (wide & (heights[1] < np.inf))
    trial = abs(xp.sinh(trial))
    return Search(state.grid, costs, bracket, heights, trial, horizon, saw_nan, turns, running)


def _golden(xp: Any, bracket: Any) -> Any:
    """The next point, in the longer side."""
    left, right = bracket[0] - bracket[1], bracket[2] - bracket[1]
    return bracket[1] + GOLDEN * xp.where(right > -left, right, left)


@glue
def _finish(xp: Any, state: Search) -> tuple[Any, Any, Any]:
    (a, _, c), (fa, _, fc) = state.bracket - state.bracket[1], state.heights - state.heights[1]
    vertex = (a**2 * fc - c**2 * fa) / (a * fc - c * fa) / 2
    u, least = state.bracket[1] + xp.where((a < vertex) & (vertex < c), vertex, 0), state.heights[1]
    ends = state.costs[np.array([0, -1])]
    rounding = xp.minimum(64 * np.finfo(u.dtype).eps * (1 + abs(least)), NEGLIGIBLE_COST)
    level = (ends <= least + rounding) & (ends < np.inf)
    return abs(xp.sinh(u)), level, (least < np.inf) & ~state.saw_nan
