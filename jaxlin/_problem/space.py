"""The subspace that the careful method searches, scaled for a first Newton step."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._input.padding import COLUMNS
from jaxlin._jax.control import while_loop
from jaxlin._jax.derivatives import constant
from jaxlin._jax.stages import stage
from jaxlin._linalg.subspace import norms, preconditioner, subspace
from jaxlin._linalg.tolerances import tolerances
from jaxlin._problem.local import diagonal
from jaxlin._problem.problem import Problem, over_rows
from jaxlin._problem.totals import Root, triangles

FEW_COLUMNS = COLUMNS[-1]  # up to which a padded table has a d × d basis too


class Space(NamedTuple):
    """A `Subspace` whose columns were divided by `lengths`.

    `dual` has `dualᵀ basis = I` on the live columns. In a `symmetric` problem they span only the
    scores' contrasts, and `shifts` holds the rest, whitened, in columns that are not live.
    It is `swamped` if a dense prior's rounding hides some direction that the data do see.
    `rootᵀ root` is the weighted `ZᵀZ`.
    """

    basis: Array
    dual: Array
    lengths: Array
    live: Array
    undetermined: Array
    vague: Array
    shifts: Array | None = None
    swamped: Array | None = None
    root: Array | None = None

    def project(self, theta: Array) -> Array:
        """Drop the part of θ that changes no score."""
        return self.basis @ (theta @ self.dual)


class Factoring(NamedTuple):
    root: Any
    triangle: Any
    inverse: Any
    passes: Any
    running: Any


def find_space(problem: Problem, *, thin: bool = False) -> Space:
    """Factor `Z` by QR, and then again with the first factor as a `preconditioner`.

    A wide `Z` is its own root. Rows of zeros make room for vague columns, unless the basis is to
    be `thin`, with a column for each row.
    """
    if problem.wide:
        rows, (n, d) = problem.telling, problem.rows.X.shape
        root = rows.masked(rows.design * jnp.sqrt(rows.weights)[:, None])
        spare = 0 if thin or d > FEW_COLUMNS else d - n
        return _space_from(problem, jnp.pad(root, ((0, spare), (0, 0))))

    def factor(state: Factoring) -> Factoring:
        return _refactored(state, problem.total(_root, state.inverse))

    identity = np.eye(len(problem.present) + problem.rows.intercept, dtype=problem.dtype)
    first = Factoring(identity, identity, identity, np.int32(0), np.bool_(True))
    root = while_loop(lambda state: state.running, factor, first).root
    return _space_from(problem, root, _noise(problem) if problem.penalty.dense else None)


@constant
@over_rows
def _noise(problem: Problem) -> Array:
    """A row's noise, in which to weigh the rows against a prior. Else y's units would decide."""
    likelihood, scale = problem.likelihood, problem.likelihood.noise_scale
    declared = jnp.ones((), problem.dtype) if scale is None else scale.min()
    if not (likelihood.quadratic or likelihood.linked):  # no score is known to be typical
        return declared
    measured = (problem.total(_null_curvatures).max() / problem.weight) ** -0.5
    return jnp.where((measured > 0) & (measured < jnp.inf), measured, declared)


def _null_curvatures(block: Problem) -> Array:
    h = block.likelihood.terms(block.level + block.rows.offset, block.rows.y)[2]
    return block.rows.sum(jnp.abs(diagonal(h)))


def amplification(problem: Problem, basis: Array, curvature: Array) -> Array:
    """How many ε of a whitened Hessian are the rounding of `Z basis`.

    `curvature` bounds `Σ |h|`, by one number or by one for each score.
    """
    sizes = problem.coordinates.table(problem.per_place(problem.column_max, 1))
    return jnp.linalg.norm(basis * (sizes * jnp.sqrt(curvature)).reshape(-1, 1))


def _root(block: Problem, basis: Array) -> Root:
    return block.telling.root(basis)


@stage
def _refactored(state: Factoring, found: Root) -> Factoring:
    merged = found.factors if len(found.factors) == 1 else triangles(found.matrix()[None])
    root = merged[0] @ state.triangle
    return Factoring(root, *preconditioner(root), state.passes + 1, state.passes < 1)


@stage
def _space_from(problem: Problem, root: Array, unit: Array | None = None) -> Space:
    space = _space(problem, root) if unit is None else _with_prior(problem, root, unit)
    return space._replace(root=root)


def _space(problem: Problem, root: Array) -> Space:
    penalty, independent = problem.penalty, functools.partial(_independent, problem, root)
    resisted = penalty.unresisted(jnp.ones_like(penalty.mean)[:, None])[:, 0] == 0
    precision, held = map(problem.coordinates.table, (penalty.precision, resisted))
    if not problem.rows.score_shape:
        return independent(precision, held)
    if problem.symmetric:
        return _of_contrasts(problem, independent(precision[:, -1], held[:, -1]))
    if problem.shiftable is not None and problem.likelihood.shift_invariant:
        # Where classes differ in their pins, a shift of all scores can combine with a dummy trap.
        return independent(precision.ravel(), resisted, problem.projection)
    each = jax.vmap(independent, 1, -1)(precision, held)
    apart = jnp.eye(precision.shape[1], dtype=root.dtype)[:, None]  # each score has its columns
    basis, dual = ((m[:, None] * apart).reshape(precision.size, -1) for m in each[:2])
    lengths, live, undetermined = (part.ravel() for part in each[2:5])
    return Space(basis, dual, lengths, live, undetermined, each.vague.any())


def _independent(
    problem: Problem, root: Array, precision: Array, held: Array, seen: Any = None
) -> Space:
    """The space under a diagonal `precision`: for one score, or for K and what is `seen` of them.

    A column is dependent if rounding could make it so, in any units. Rounding is that of the
    factorisation, relative to the column's spread, and that of storing the data, relative to the
    column's mean.
    """
    rows, eps, d = problem.rows, tolerances(root).eps, len(problem.present)
    coefs = d if seen is None else problem.coef_count
    size = jnp.minimum(problem.count, problem.present.sum(dtype=root.dtype) + rows.intercept)
    noise = (8 + 8 * size**0.5) * norms(root[:, :d]) + problem.weight**0.5 * jnp.abs(rows.centre)
    basis, live, undetermined, vague = subspace(
        root,
        eps * noise,
        precision[:coefs] ** -0.5,
        intercept=rows.intercept,
        mixed=not problem.isotropic,
        wide=problem.wide or size < problem.present.sum() + rows.intercept,
        seen=seen,
        held=held[:coefs],
    )
    if rows.intercept:
        live = live.at[coefs - len(precision) :].set(precision[coefs:] < jnp.inf)
    root = root if seen is None else jnp.kron(root, seen)
    basis = jnp.where(live, basis, 0)
    prior_root = jnp.sqrt(jnp.where(precision < jnp.inf, precision, 0))[:, None]
    lengths = jnp.where(live, jnp.hypot(norms(root @ basis), norms(prior_root * basis)), 1)
    metric = jnp.where(prior_root > 0, prior_root, 1)
    dual = basis * metric * (metric * lengths)
    return Space(basis / lengths, dual, lengths, live, undetermined, vague)


def _of_contrasts(problem: Problem, one: Space) -> Space:
    """Only the prior holds a shift, and beside a large column rounding would hide its curvature.

    Moving a flat direction's contrasts to θ's anchor stretches their volume by √K.
    """
    classes, anchored = problem.likelihood.scores, problem.coordinates.anchored
    turn = np.linalg.qr(np.ones((classes, 1)), mode="complete")[0].astype(problem.dtype)
    shift, contrasts = np.full((classes, 1), classes**-0.5, problem.dtype), turn[:, 1:]
    flat_rows = problem.coordinates.table(problem.penalty.flat)[:, -1]
    flat = ~jnp.any((one.basis != 0) & ~flat_rows[:, None], axis=0)
    lengths = one.lengths * jnp.where(flat & one.live, classes ** (-0.5 / (classes - 1)), 1)
    shifts = jnp.kron(one.basis * one.lengths * ~flat, shift)
    basis, dual = anchored(jnp.kron(one.basis, contrasts)), jnp.kron(one.dual, contrasts)
    return Space(
        jnp.hstack([basis, 0 * shifts]),
        jnp.hstack([dual, 0 * shifts]),
        jnp.append(jnp.repeat(lengths, classes - 1), jnp.ones_like(lengths)),
        jnp.append(jnp.repeat(one.live, classes - 1), jnp.zeros_like(one.live)),
        jnp.repeat(one.undetermined, classes) & ~problem.penalty.pinned,
        one.vague,
        shifts=jnp.hstack([0 * basis, shifts]),
    )


def _with_prior(problem: Problem, root: Array, unit: Array) -> Space:
    """Under a dense penalty, its root counts as more rows, and all that is not pinned is flat."""
    penalty: Any = problem.penalty
    (axes, free), data = penalty.free_axes(), jnp.kron(root, problem.projection) / unit
    stacked = jnp.vstack([data, penalty.root])
    stored = problem.weight**0.5 * problem.per_place(jnp.abs(problem.rows.centre), 0) / unit
    noise = tolerances(root).eps * ((8 + 8 * len(axes) ** 0.5) * norms(stacked) + stored)
    basis, live, undetermined, vague = subspace(
        stacked @ axes,
        noise @ jnp.abs(axes),
        jnp.where(free, jnp.inf, jnp.zeros_like(noise)),
        intercept=False,
        mixed=False,
    )
    basis = jnp.where(live, axes @ basis, 0)
    lengths = jnp.where(live, norms(stacked @ basis), 1)
    reached = jnp.abs(axes) @ undetermined > tolerances(root).half
    lost = penalty.free(data) - data @ basis @ basis.T
    swamped = jnp.abs(lost).max() > tolerances(root).half * jnp.max(norms(data) + stored)
    return Space(basis / lengths, basis * lengths, lengths, live, reached, vague, swamped=swamped)
