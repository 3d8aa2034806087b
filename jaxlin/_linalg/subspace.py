"""Rank, and the subspace that holds the answer.

The data fix only `Z θ`. Among all θ with the same scores the prior picks the one nearest its
mean, and where the prior is flat we pick the least norm. Either way the answer lies in a
rescaled row space of `Z`, which has at most min(n, p) dimensions. Searching only there makes
collinear columns and d > n ordinary problems of full rank, with no d × d matrix.

That needs a clear rank. The powers of a polynomial have none: they fade into rounding, and one that
is cut would take a part of the answer with it. Under a prior such *vague* columns stay.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.meshes import varying_like

ALIKE = 16  # a ratio of two columns' units
CLEAR = 30  # times noise: how far apart the columns of a clear relation stand, as dummies × year do
TIGHT = 0.25  # the share of noise within which it holds


class Subspace(NamedTuple):
    """Columns that are orthonormal after dividing each coordinate by its prior scale.

    Attributes:
        basis: (p, k), with zeros in the columns that are not `live`.
        live: (k,), the columns in use.
        undetermined: (p,), the flat coordinates that the data leave undetermined.
        vague: Whether it has directions that the data see little better than their rounding.
    """

    basis: Array
    live: Array
    undetermined: Array
    vague: Array


def norms(matrix: Array) -> Array:
    """Each column's Euclidean norm, without overflow."""
    largest = jnp.max(jnp.abs(matrix), axis=0, initial=jnp.finfo(matrix.dtype).tiny)
    return largest * jnp.linalg.norm(matrix / largest, axis=0)


def preconditioner(root: Array) -> tuple[Array, Array]:
    """An invertible triangle near `root`, and its inverse.

    Over many rows QR's error grows to thousands of ε, which would hide a dummy trap. Factoring
    `Z · inverse` again, and multiplying by the triangle, leaves only the rounding of each row.
    """
    lengths = norms(root)
    ridge = jnp.finfo(root.dtype).eps ** 0.5 * jnp.where(lengths > 0, lengths, 1)
    triangle = jnp.linalg.qr(jnp.vstack([root, jnp.diag(ridge)]), mode="r")
    return triangle, lax.linalg.triangular_solve(triangle, jnp.eye(len(ridge), dtype=root.dtype))


def subspace(
    root: Array,
    noise: Array,
    scale: Array,
    *,
    intercept: bool,
    mixed: bool,
    wide: Any = False,
    seen: Any = None,
    held: Any = False,
) -> Subspace:
    """Find the subspace.

    Args:
        root: (m, p), with `rootᵀ root = Zᵀ diag(weights) Z`.
        noise: (d,), the norm up to which a change to each column is only rounding.
        scale: (d,), the prior scales: `inf` where flat, and 0 where pinned.
        intercept: Whether the last column is the constant.
        mixed: Whether some coordinates may be flat while others are not.
        wide: Whether too few rows have any weight to tell the columns apart.
        seen: (K, K), if each column has K coefficients and the data fix only `Z θ seen`. `scale`
            and the result then have an entry for each coefficient.
        held: Where a prior resists a change, as a lasso does even on its flat faces.
    """
    d, flat, scores = len(noise), scale == jnp.inf, 1 if seen is None else len(seen)
    columns = root[:, :d] / jnp.where(noise > 0, noise, 1)
    if intercept:
        constant = root[:, d] / norms(root[:, d])
        columns -= jnp.outer(constant, constant @ columns)
    if seen is not None:
        columns, noise, d = jnp.kron(columns, seen), jnp.repeat(noise, scores), d * scores

    # What flat coordinates can explain costs nothing, so they go first.
    groups = [flat, ~flat & (scale > 0)] if mixed else [scale > 0]
    basis, live = jnp.zeros((d, 0), root.dtype), jnp.zeros(0, bool)
    undetermined, vague = jnp.zeros(d, bool), jnp.bool_(False)
    for group in groups if d else []:
        metric = jnp.where(group, jnp.where(flat, 1, scale), 0)
        units = noise * metric
        explained, relations, real, dependent, kept = _relations(
            jnp.where(group, columns, 0), units, wide, group & held
        )
        columns -= explained @ (explained.T @ columns)
        directions = metric[:, None] * orthonormal((relations * units).T) * real
        basis, live = jnp.hstack([basis, directions]), jnp.append(live, real)
        undetermined, vague = undetermined | (dependent & group & flat), vague | kept
    if mixed:
        first = jnp.argsort(~live)[: min(columns.shape)]
        basis, live = basis[:, first], live[first]
    if intercept:
        last, every = np.arange(-scores, 0), np.ones(scores, bool)
        basis = jnp.pad(basis, (0, scores)).at[last, last].set(1)
        live, undetermined = jnp.append(live, every), jnp.append(undetermined, ~every)
    return Subspace(basis, live, undetermined, vague)


def _relations(columns: Array, units: Array, wide: Any, held: Array) -> tuple[Array, ...]:
    """Write every column in terms of independent ones, by pivoted QR. Noise has size 1.

    Returns:
        An orthonormal basis of the columns; the coefficients, (k, d); which of the k are real;
        which columns take part in a dependence; and whether any that a prior `held` was vague.
    """
    favour = jnp.where(wide, _favour(units), 1)
    q, r, order = _pivoted_qr(columns * favour)
    (k, d), r = r.shape, r / favour[order]
    real = jnp.arange(k) < jnp.argmin(jnp.append(jnp.abs(jnp.diag(r)) > 1, False))
    leftover = jnp.linalg.norm(jnp.where(real[:, None], 0, r), axis=0)
    q, r = jnp.where(real, q, 0), jnp.where(real[:, None], r, 0)  # the rest may have underflowed
    basic = jnp.pad(real, (0, d - k))
    identity = jnp.eye(k, d, dtype=r.dtype)
    triangle = jnp.where(real[:, None] & real, r[:, :k], identity[:, :k])
    inverse = lax.linalg.triangular_solve(triangle, identity[:, :k]) * real[:, None]
    weights = inverse @ r
    # An entry that is only noise would tie together columns whose units may differ by 1e18.
    blur = jnp.linalg.norm(inverse, axis=1, keepdims=True)
    involved = ~basic & (jnp.abs(weights) > blur)
    # But among nearly dependent columns a relation may not hold without such entries. They then
    # stay between like units, and on wide data, where relations involve every column anyway.
    needed = jnp.linalg.norm(triangle @ jnp.where(involved | basic, 0, weights), axis=0) > 1
    harmless = (units[order] <= ALIKE * units[order[:k], None]) | wide
    relations = jnp.where(involved | (needed & harmless), weights, identity * basic)
    vague = jnp.zeros(d, bool)
    if k == d:  # otherwise there is no room for more directions
        unclear = ((involved | needed) & (blur > 1 / CLEAR)).any(axis=0)
        vague = held[order] & (unclear | (leftover > TIGHT))
        relations = jnp.where(vague, identity, relations)
        real = jnp.arange(k) < (real | vague).sum()
    dependent = (~basic & ~vague) | jnp.pad((involved & ~vague).any(axis=1), (0, d - k))
    undo = jnp.zeros_like(order).at[order].set(jnp.arange(d, dtype=order.dtype))
    return q, relations[:, undo], real, dependent[undo], vague.any()


def _favour(units: Array) -> Array:
    """From 1 to `ALIKE`: how much sooner a column is to be a pivot, the larger its units.

    On wide data small columns could stand in for a total and its parts alike. The rounding of
    those three relations would then swamp the exact one among them.
    """
    logs = jnp.log(jnp.where(units > 0, units, units.max()))
    logs = jnp.nan_to_num(logs - logs.min())
    return jnp.exp(logs / jnp.maximum(logs.max() / math.log(ALIKE), 1))


def orthonormal(matrix: Array) -> Array:
    """The Q of a pivoted QR. Large rows go first, which keeps the small ones accurate."""
    order = jnp.argsort(-jnp.abs(matrix).max(axis=1))
    q, _, _ = _pivoted_qr(matrix[order])
    return jnp.zeros_like(q).at[order].set(q)


def _pivoted_qr(matrix: Array) -> tuple[Array, Array, Array]:
    """Q, R and the columns' order. Only LAPACK has this, so elsewhere the order comes first."""

    typed = varying_like(lambda: matrix)

    def by_lapack(matrix: Array) -> Any:
        q, r, order = jax.scipy.linalg.qr(matrix, mode="economic", pivoting=True)
        return q, r, typed(order)

    def in_two_steps(matrix: Array) -> Any:
        order = pivots(matrix)
        return *jnp.linalg.qr(matrix[:, order]), typed(order)

    return lax.platform_dependent(matrix, cpu=by_lapack, default=in_two_steps)


def pivots(matrix: Array) -> Array:
    """The columns in order: each is the longest once those before are projected out."""

    def take(state: tuple[Array, Array], step: Array) -> tuple[tuple[Array, Array], None]:
        rest, turn = state
        lengths = jnp.where(turn > step, norms(rest), -1)
        j = jnp.argmax(lengths)
        unit = rest[:, j] / jnp.where(lengths[j] > 0, lengths[j], 1)
        return (rest - jnp.outer(unit, unit @ rest), turn.at[j].set(step)), None

    steps = jnp.arange(min(matrix.shape), dtype=jnp.int32)
    last = jnp.full_like(matrix[0], len(steps), jnp.int32)
    return jnp.argsort(lax.scan(take, (matrix, last), steps)[0][1]).astype(jnp.int32)
