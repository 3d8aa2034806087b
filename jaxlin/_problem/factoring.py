"""Finding the `Curvature` at a fit: by a fast factorisation, or carefully where that is not sound.

No factorisation is ever differentiated, since that fails at repeated singular values. Instead the
Hessian is measured again in the fixed basis that whitens it. There it is the identity, whose
Cholesky factor is as smooth as can be.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from jaxlin._jax.control import escalate
from jaxlin._jax.derivatives import constant, differentiated_as
from jaxlin._jax.lanes import everything
from jaxlin._jax.pytree import Static
from jaxlin._jax.stages import stage
from jaxlin._linalg.factor import Factor
from jaxlin._linalg.tolerances import tolerances
from jaxlin._linalg.triangles import diagonal_of
from jaxlin._model.status import ok
from jaxlin._problem import objective, wide
from jaxlin._problem.curvature import Curvature, check_curvature_fits
from jaxlin._problem.local import (
    common_curvature,
    gram_factor,
    inflation,
    is_uniform,
    local_and_hessian,
)
from jaxlin._problem.problem import Problem, over_rows
from jaxlin._problem.whitening import careful_curvature, measured_dual, prior_variances, reached

AMPLE = 10  # a margin by which the rough bound on an error makes a sharper one needless
THOROUGH = Static(False)


class Point(NamedTuple):
    """A fit as the curvature sees it. `fast` says whether to do without the careful way."""

    problem: Problem
    theta: Array
    ok: Any
    fast: Static = THOROUGH

    @classmethod
    def at(cls, problem: Problem, solution: Any, fast: Static = THOROUGH) -> "Point":
        """At a solution, and under a kinked penalty on its face."""
        return cls(problem.on_face(solution.theta), solution.theta, ok(solution.status), fast)


Use = Callable[[Problem, Array, Curvature], Any]


def _itself(problem: Problem, theta: Array, curvature: Curvature) -> Curvature:
    return curvature


def curvature(point: Point, use: Use = _itself, shortcut: Use | None = None) -> Any:
    """The curvature, or `use(problem, theta, curvature)`. It means nothing unless `ok`.

    `use` runs before fast and careful lanes are merged, so it sees any basis that lanes share.
    A `shortcut` gives the same values faster, and is never differentiated.
    """

    def formula(point: Point) -> Any:
        problem, theta = point[:2]
        return use(problem, theta, _following(problem, theta, frozen(point)))

    return differentiated_as(lambda point: _examine(point, use, shortcut or use), formula)(point)


def _examine(point: Point, use: Use = _itself, shortcut: Use = _itself, rough: bool = False) -> Any:
    """If `rough`, `fast()` asks for fewer digits, since a derivative would otherwise have none."""
    problem, theta, ok, fast = point
    if fast.value:  # no lane is to be spared a fallback, so lanes may share the verdict too
        ok = np.True_
    n, d = problem.rows.X.shape
    check_curvature_fits(
        n, d, problem.likelihood.scores, problem.dtype, "Differentiating or judging a fit"
    )
    if problem.wide and not problem.isotropic:
        return use(problem, theta, careful_curvature(problem, theta))
    if problem.gram is not None and not problem.wide:
        found, doubtful = _from_gram(problem.replace(rows=problem.rows.replace(X=None)), ok)
    elif problem.gram is not None:
        found, doubtful = _rotated(problem, theta, ok)
    else:
        found, doubtful = _from_hessian(problem, theta, ok)
    if fast.value:
        tol = tolerances(problem)
        return shortcut(problem, theta, _blanked(found, tol.derivative if rough else tol.factor))
    return escalate(doubtful, shortcut(problem, theta, found), _used, problem, theta, Partial(use))


frozen = constant(lambda point: _examine(point))  # the curvature, with no derivative
roughly_frozen = constant(lambda point: _examine(point, rough=True))


def _used(problem: Problem, theta: Array, use: Use) -> Any:
    return use(problem, theta, careful_curvature(problem, theta))


@stage
def _blanked(found: Curvature, allowed: float) -> Curvature:
    blank = jnp.where(found.error <= allowed, 0, jnp.nan)
    return found._replace(variance=found.variance + blank, log_det=found.log_det + blank)


def _judged(factor: Factor, error: Array, ok: Array) -> tuple[Curvature, Array]:
    nothing = jnp.zeros(len(factor.basis), error.dtype)
    none = jnp.zeros(factor.basis.shape, error.dtype)
    found = Curvature(*factor, none, none, nothing, nothing > 0, error)
    return found, ok & ~(error <= tolerances(error).factor)


def _from_gram(problem: Problem, ok: Array) -> tuple[Curvature, Array]:
    found, doubtful, loose, bound = _roughly_from_gram(problem, ok)
    arguments = problem, Factor(*found[:3]), bound, ok
    error, doubtful = escalate(loose, (found.error, doubtful), _sharper, *arguments, together=True)
    return found._replace(error=error), doubtful


@stage
def _roughly_from_gram(problem: Problem, ok: Array) -> tuple[Curvature, Array, Array, Array]:
    """Also whether a sharper error is needed, and the bound on rounding that gave this one."""
    assert problem.gram is not None
    (factor, inflations, h), uniform = gram_factor(problem), is_uniform(problem)
    rough = problem.gram.error(factor, h, inflations.sum())
    loose = uniform & ~(rough <= tolerances(rough).factor / AMPLE)
    return *_judged(factor, jnp.where(uniform, rough, jnp.inf), ok), loose, inflations.sum()


@stage
def _sharper(problem: Problem, factor: Factor, bound: Array, ok: Array) -> tuple[Array, Array]:
    assert problem.gram is not None
    h = common_curvature(problem)
    squares = diagonal_of(problem.gram.matrix) + problem.weight * problem.noise_floor
    if problem.penalty.dense:
        estimate = factor.amplification(problem.penalty.norms(h * squares))
    else:  # these norms are the same in every lane
        estimate = h * factor.amplification(jnp.sqrt(squares))
    sharp = jnp.isfinite(bound) & (estimate > 0) & (estimate < bound)
    error = problem.gram.error(factor, h, jnp.where(sharp, estimate, bound))
    return error, _judged(factor, error, ok)[1]


def _factored(problem: Problem, theta: Array, ok: Array) -> tuple[Curvature, Array]:
    if problem.wide:
        return _rotation(problem, theta, ok)
    sums, hessian = problem.total(local_and_hessian, theta)
    factor = problem.penalty.factor(theta, hessian)
    inflations = inflation(problem, factor, jnp.abs(diagonal_of(hessian)), sums.curvature)
    return _judged(factor, tolerances(theta).eps * inflations.sum(), ok)


def _rotation(problem: Problem, theta: Array, ok: Array) -> tuple[Curvature, Array]:
    smaller, lift = wide.rotated(problem)
    if smaller.gram is None:
        found, doubtful = _factored(smaller, wide.rotate(lift.T, theta - problem.penalty.mean), ok)
    else:
        found, doubtful = _from_gram(smaller, ok)
    identity = jnp.eye(len(found.basis), dtype=theta.dtype)
    span = wide.rotate(lift, identity)
    flat = problem.shared_precision == 0
    return found._replace(
        basis=wide.rotate(lift, found.basis),
        span=span,
        dual=wide.rotate(wide.dual(problem, lift), identity),
        prior_variance=prior_variances(problem, reached(span, span)),
        undetermined=jnp.zeros(len(theta), bool),
        error=jnp.where(flat, jnp.inf, found.error),
    ), doubtful | (ok & flat)


_from_hessian, _rotated = over_rows(_factored, everything), stage(_rotation)


@stage
def _following(problem: Problem, theta: Array, fixed: Curvature) -> Curvature:
    """`fixed` again, as a differentiable function of the problem and θ.

    The span stays where it is, and its `dual` follows the data. Under a proper prior
    that makes the first derivative of `H⁻¹` exact, even where the null space turns. Derivatives
    that are not exact are NaN.
    """
    live, precision = fixed.variance > 0, problem.penalty.finite_precision
    basis = problem.penalty.free((fixed.basis * jnp.sqrt(fixed.variance)).T).T
    near_identity = objective.hessian(problem, theta, basis) + jnp.diag(~live)
    lower = jnp.linalg.cholesky(near_identity)
    partial, many = fixed.has_null_space, fixed.undetermined.any()

    # The data's share of each coordinate; the rest cancels between `det H` and the normaliser.
    share = jnp.where(partial, jnp.sum(fixed.span * fixed.dual, axis=1), 1)
    normaliser = share @ jnp.log(jnp.where(precision > 0, precision, 1))
    change = 2 * jnp.log(diagonal_of(lower)).sum() - normaliser - problem.penalty.turning()
    second = objective.unless_rank_is_stable(2, partial, problem)
    new_rows = objective.unless_rows_are_stable(partial, problem)
    basis = lax.linalg.triangular_solve(lower, basis, lower=True, transpose_a=True)
    dual = measured_dual(problem, theta, basis, fixed.dual)
    dual = fixed.dual + (dual - lax.stop_gradient(dual))
    prior_variance = prior_variances(problem, fixed.prior_variance > 0)
    return fixed._replace(
        basis=basis + second,
        variance=live.astype(theta.dtype),
        log_det=fixed.log_det + (change - lax.stop_gradient(change)) + second + new_rows,
        dual=jnp.where(partial, dual, 0),
        prior_variance=prior_variance
        + objective.unless_rank_is_stable(1, many, problem)
        + new_rows,
    )
