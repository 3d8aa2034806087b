"""Whether a Gram matrix vouches for every coefficient, where short steps vouch only for the scores.

No score shows an error along dependent columns. A lane may also lack a direction that the lanes'
mean has, as a fold does that holds out a whole level. Its steps are then short however far it is.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.control import escalate, while_loop
from jaxlin._jax.lanes import any_lane, everything, lane_stage, only_for_lanes
from jaxlin._linalg.tolerances import tolerances
from jaxlin._linalg.triangles import diagonal_of, lower_factor
from jaxlin._model.likelihood import Likelihood
from jaxlin._problem import grams
from jaxlin._problem.blocks import Blocks, block_rows
from jaxlin._problem.problem import Problem
from jaxlin._problem.rows import TINY, Rows, finite

ROWS_A_COLUMN, SPARE_ROWS = 4, 64  # in a block that is likely to have every direction
AUDIBLE = 0.1  # of a typical row's slope or curvature


def say(likelihood: Likelihood, rows: Rows, level: Array) -> Array:
    """1 for an ordinary row, and down to 0 for one whose loss is constant at the null model.

    An offset may mask it, or it may have no trials. In a Gram matrix it would seem to hold a
    direction that nothing does.
    """
    score = level + rows.offset
    probe = jnp.zeros_like(score) + np.arange(1, likelihood.scores + 1, dtype=score.dtype)
    sizes = jnp.abs(jnp.stack(likelihood.slopes_along(score, rows.y, probe), axis=1))
    sizes = sizes.reshape(len(score), 2, -1).sum(axis=2)
    slope, curvature = (sizes / rows.sum(finite(sizes))).T
    return jnp.fmin((slope + curvature) / AUDIBLE, 1)


def determines(
    gram: Array, problem: Problem, curvature: Array, asked: Array, shared: Array | None = None
) -> Array:
    """Where `asked`, whether `h̄·G + prior` holds every direction against the gradient's rounding.

    The error is about ε over the least eigenvalue, with the columns scaled. A strong prior settles
    the question with no factoring. But if `G` is of weights that are `shared` between lanes, each
    lane's own rows must cover it too.
    """
    d, least = len(problem.present), tolerances(problem).resolved
    held = problem.penalty.precision.reshape(len(gram), -1).min(axis=1) / curvature.max()
    floor = jnp.pad(problem.column_floor, (0, len(held) - d))
    # Under a prior, rounding in a column itself costs only the root of what it would without.
    squares = diagonal_of(gram) + floor * jnp.where(held > 0, least, 1)
    spare = jnp.minimum(held, 1 + squares) - least * squares
    settled = jnp.all(spare[:d] > 0)
    if shared is not None:
        gram, covered = _own_part(gram, grams.design_only(problem.rows), shared, floor)
        settled &= covered
    return escalate(asked & ~settled, asked, _is_definite, gram, spare)


def _is_definite(matrix: Array, diagonal: Array) -> Array:
    return lower_factor(matrix + jnp.diag(diagonal))[-1, -1] > 0


def _surplus(gram: Array, rows: Rows, shared: Array, floor: Array) -> tuple[Array, Array]:
    """`G` if the rows' own is at least a `share` of it, and else what the prior must make up for.

    A step that is too short by that share still leaves less than Newton's last. If the weights do
    not show it, beside the `shared` ones, a small sample of the rows usually does.
    """
    tol, weight, (share, blocks) = tolerances(gram), rows.weights.sum(), _sampling(rows)
    rounding = share * tol.resolved * diagonal_of(gram) + tol.eps * floor

    def goes_on(state: tuple) -> Array:
        return (state[0] < blocks.count) & any_lane(~state[2])

    def more(state: tuple) -> tuple:
        block = rows.sample(blocks, state[0])
        surplus = state[1] + block.square(block.weights / weight)
        return state[0] + 1, surplus, state[2] | _is_definite(surplus, rounding)

    first: Any = np.int32(0), -share * gram, ~jnp.any(rows.weights < share * weight * shared)
    _, surplus, covered = while_loop(goes_on, more, first)
    return jnp.where(covered, gram, surplus), covered


def _sampling(rows: Rows) -> tuple[float, Blocks]:
    """The share, and blocks of which one is likely to hold it."""
    tol, (n, d) = tolerances(rows.X), rows.X.shape
    share, p = tol.quasi_newton_step / tol.newton_step, d + rows.intercept
    spare = int(np.clip(3 * share * n, SPARE_ROWS, block_rows(p)))
    return share, Blocks(n, ROWS_A_COLUMN * p + spare)


def _in_lanes(gram: Array, rows: Rows, shared: Array, floor: Array) -> tuple[Array, Array]:
    """They go together if a block is so small that all their Gram matrices are one product."""
    blocks = _sampling(rows)[1]
    together = blocks.strips * blocks.size * gram.size <= TINY
    return (_surplus if together else _apart)(gram, rows, shared, floor)


_apart = lane_stage(_surplus, everything)
_own_part = only_for_lanes(_in_lanes, lambda gram, *_: (gram, True))
