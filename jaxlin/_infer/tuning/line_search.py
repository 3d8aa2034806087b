"""Minimising a costly function of one number: a grid, golden sections, then a parabola.

The sections search the grid's lowest valley, and then any other that might be deeper.

The variable is `u`, and the function is even in it, so that 0 is an ordinary smooth minimum. It is
called in one place, so that under `jit` it compiles once. Otherwise NumPy does the rest.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxlin._jax.control import while_loop
from jaxlin._jax.pytree import select
from jaxlin._jax.stages import glue

GRID, FINE_GRID = 31, 301
FIRST = 0.03  # the least point of the grid above 0
NEGLIGIBLE_COST = 0.05  # nats: the most by which an end may be worse, and count as level
DEPTH = 0.25  # of a valley below its point of the grid, over its steeper side; a parabola's is half
GOLDEN = (3 - 5**0.5) / 2


class Bracket(NamedTuple):
    points: Array  # three in order, the middle one the best
    heights: Array  # their costs


class Search(NamedTuple):
    grid: Array
    costs: Array
    opened: Array  # the grid's points whose valleys have been searched
    bracket: Bracket
    best: Bracket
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
    zero, never, no = 0 * grid, grid[0] + np.inf, np.False_
    none = Bracket(zero[:3], zero[:3] + never)
    return Search(grid, zero, zero > 0, none, none, grid[0], never, no, np.int32(0), ~no)


@glue
def _advance(xp: Any, state: Search, spread: Any, cost: Any, worst_loss: Any) -> Search:
    size, state = len(state.grid), _along_grid(xp, state, spread, cost, worst_loss)
    bracket = select(state.turns > size, _narrowed(xp, state.bracket, cost), state.bracket, xp)
    best = select(bracket.heights[1] <= state.best.heights[1], bracket, state.best, xp)
    wide = bracket.points[2] - bracket.points[0] > np.finfo(cost.dtype).eps ** 0.25

    hopes = xp.where(state.opened, np.inf, _hopes(xp, state.costs))
    place = xp.argmin(xp.where(state.turns == size, state.costs, hopes))
    worth = hopes[place] + xp.maximum(_rounding(hopes[place]), NEGLIGIBLE_COST) < best.heights[1]
    opening = (state.turns >= size) & ~wide & worth
    around = xp.minimum(place + xp.arange(-1, 2), size - 1)
    points = xp.sign(around).astype(cost.dtype) * state.grid[abs(around)]
    bracket = select(opening, Bracket(points, state.costs[abs(around)]), bracket, xp)

    on_grid = state.turns < size
    u = xp.where(on_grid, state.grid[xp.minimum(state.turns, size - 1)], _golden(xp, bracket))
    return state._replace(
        opened=state.opened | (opening & (xp.arange(size) == place)),
        bracket=bracket,
        best=best,
        trial=abs(xp.sinh(u)),
        running=on_grid | wide | opening,
    )


def _along_grid(xp: Any, state: Search, spread: Any, cost: Any, worst_loss: Any) -> Search:
    """Count the turn, and record its cost if it was one of the grid's."""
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
    return state._replace(costs=costs, horizon=horizon, saw_nan=saw_nan, turns=turns)


def _hopes(xp: Any, costs: Any) -> Any:
    """How low the valley at each point of the grid may go, and `inf` where there is none."""
    rises = xp.stack([xp.append(costs[1], costs[:-1]), xp.append(costs[1:], costs[-1])]) - costs
    depth = DEPTH * xp.where(rises < np.inf, rises, 0).max(axis=0)
    return xp.where((rises >= 0).all(axis=0), costs - depth, np.inf)


def _golden(xp: Any, bracket: Bracket) -> Any:
    """The next point, in the longer side."""
    left, _, right = bracket.points - bracket.points[1]
    return bracket.points[1] + GOLDEN * xp.where(right > -left, right, left)


def _narrowed(xp: Any, bracket: Bracket, cost: Any) -> Bracket:
    """Given the cost at the golden point."""
    u = _golden(xp, bracket)
    order = xp.where(u > bracket.points[1], np.array([0, 1, 3, 2]), np.array([0, 3, 1, 2]))
    points, heights = xp.append(bracket.points, u)[order], xp.append(bracket.heights, cost)[order]
    kept = xp.arange(3) + (heights[2] < heights[1])
    return Bracket(points[kept], heights[kept])


def _rounding(cost: Any) -> Any:
    return 64 * np.finfo(cost.dtype).eps * (1 + abs(cost))


@glue
def _finish(xp: Any, state: Search) -> tuple[Any, Any, Any]:
    (a, _, c), (fa, _, fc) = (three - three[1] for three in state.best)
    vertex = (a**2 * fc - c**2 * fa) / (a * fc - c * fa) / 2
    u = state.best.points[1] + xp.where((a < vertex) & (vertex < c), vertex, 0)
    least = state.best.heights[1]
    ends = state.costs[np.array([0, -1])]
    level = (ends <= least + xp.minimum(_rounding(least), NEGLIGIBLE_COST)) & (ends < np.inf)
    return abs(xp.sinh(u)), level, (least < np.inf) & ~state.saw_nan
