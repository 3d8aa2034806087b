"""The inverse Hessian at a fit, which derivatives, posteriors and leverages all need.

Like the fit, it comes from a fast factorisation where that can be trusted, and from the careful
path elsewhere. No factorisation is ever differentiated, since that fails at repeated singular
values. Instead the Hessian is measured again in the fixed basis that whitens it. There it is the
identity, whose Cholesky factor is as smooth as can be.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from jaxlin._linalg.factor import Factor, cholesky, whiten
from jaxlin._linalg.lanes import differentiated_as, escalate, precise
from jaxlin._linalg.tolerances import tolerances
from jaxlin._solve import smooth, wide
from jaxlin._solve.local import Gram, inflation, local, local_and_hessian, uniform
from jaxlin._solve.problem import Problem, by_table
from jaxlin._solve.space import find_space

WHITENING_PASSES = 6


class Curvature(NamedTuple):
    """`H⁻¹ = basis · diag(gain) · basisᵀ + Π · diag(slack) · Πᵀ`, with `Π = I − basis · dualᵀ`.

    The second term is the prior's alone, in directions that change no score. It is zero unless
    columns are dependent or d > n, and it spares those problems a d × d matrix.

    Attributes:
        factor: `basis` (p, k), `gain` (k,) and `log_det`.
        dual: (p, k).
        slack: (p,), the prior variances, or zeros if the basis spans everything.
        loose: (p,), the coordinates that neither data nor prior determine.
        error: The relative error of the factor.
    """

    factor: Factor
    dual: Array
    slack: Array
    loose: Array
    error: Array

    @property
    def rank(self) -> Array:
        return jnp.sum(self.factor.gain > 0)

    def unseen(self, v: Array) -> Array:
        """`v Π`: the part of each row of `v` that lies outside the span of the data's rows."""
        return v - (v @ self.factor.basis) @ self.dual.T

    def null_part(self, v: Array) -> Array:
        """`v Πᵀ`: the part of each row of `v`, as parameters, that changes no score."""
        return v - (v @ self.dual) @ self.factor.basis.T

    def solve(self, v: Array) -> Array:
        return self.factor.solve(v) + self.null_part(self.slack * self.unseen(v))


Use = Callable[[Problem, Array, Curvature], Any]


def _itself(problem: Problem, theta: Array, curvature: Curvature) -> Curvature:
    return curvature


def curvature(
    problem: Problem, theta: Array, ok: Array, use: Use = _itself, shortcut: Use | None = None
) -> Any:
    """The curvature at θ, or `use(problem, theta, curvature)`. It means nothing unless `ok`.

    `use` runs before fast and careful lanes are merged, so it sees any basis that lanes share.
    A `shortcut` gives the same values faster, and is never differentiated.
    """

    @precise
    def formula(problem: Problem, theta: Array, ok: Array) -> Any:
        return use(problem, theta, _following(problem, theta, frozen(problem, theta, ok)))

    examined = differentiated_as(lambda *args: _examine(*args, use, shortcut or use), formula)
    return examined(problem, theta, ok)


def frozen(problem: Problem, theta: Array, ok: Array) -> Curvature:
    """The curvature as a constant."""
    return _examine(*lax.stop_gradient((problem, theta)), ok, _itself, _itself)


@functools.partial(jax.jit, static_argnums=(3, 4))
@precise
def _examine(problem: Problem, theta: Array, ok: Array, use: Use, shortcut: Use) -> Any:
    def carefully(problem: Problem, theta: Array) -> Any:
        return use(problem, theta, _careful(problem, theta))

    def both(problem: Problem, theta: Array, ok: Array) -> Any:
        fast = _fast(problem, theta)
        needed = ok & ~(fast.error <= tolerances(theta).factor)
        return escalate(needed, shortcut(problem, theta, fast), carefully, problem, theta)

    if (problem.wide and not wide.can_narrow(problem)) or not problem.rows.centre.size:
        return sequential_vmap(carefully)(problem, theta)
    across_lanes = by_table if problem.likelihood.quadratic else sequential_vmap
    return across_lanes(both)(problem, theta, ok)


def _fast(problem: Problem, theta: Array) -> Curvature:
    nothing = jnp.zeros_like(theta)
    if problem.wide:
        smaller, lift = wide.narrowed(problem)
        factor, _, _, _, error = _fast(smaller, (theta - problem.mean) @ lift)
        dual = lift @ jnp.linalg.inv(factor.basis).T
        factor = factor._replace(basis=lift @ factor.basis)
        return Curvature(factor, dual, _prior_variance(problem), nothing > 0, error)
    if problem.likelihood.quadratic:
        gram, sums = Gram(problem), problem.total(local, problem.mean)
        h = sums.most.value
        factor = gram.factor(h)
        error = gram.relative_error(factor, h, gram.amplification(factor, h))
        error = jnp.where(uniform(sums), error, jnp.inf)
    else:
        sums, hessian = problem.total(local_and_hessian, theta)
        factor = cholesky(hessian, problem.precision)
        diagonal = jnp.abs(jnp.diag(hessian))
        error = tolerances(theta).eps * inflation(problem, factor, diagonal, sums.stiffness).sum()
    return Curvature(factor, jnp.zeros_like(factor.basis), nothing, nothing > 0, error)


def _careful(problem: Problem, theta: Array) -> Curvature:
    """Whiten the Hessian within the subspace again and again, until it is the identity."""
    space, eps = find_space(problem), tolerances(theta).eps

    def improve(state: tuple) -> tuple:
        basis, log_det, _, passes = state
        whitening = whiten(smooth.hessian(problem, theta, basis), space.live)
        basis, log_det = basis @ whitening.transform, log_det + whitening.log_det
        return basis, log_det, whitening.condition, passes + 1

    def rough(state: tuple) -> Array:
        return (state[2] > 16) & (state[3] < WHITENING_PASSES)

    start = (space.basis, 2 * jnp.log(space.lengths).sum(), jnp.full((), jnp.inf, theta.dtype), 0)
    basis, log_det, condition, _ = lax.while_loop(rough, improve, start)
    blank = jnp.where(condition <= 16, 0, jnp.nan)

    def hessian_times_basis(block: Problem) -> Array:
        h = smooth.weighted_terms(block, theta)[2]
        return block.rows.design.T @ (h[:, None] * block.rows.scores(basis))

    dual = problem.total(hessian_times_basis) + problem.penalty[:, None] * basis
    spans_all = space.live.sum() == jnp.sum(~problem.pinned)
    factor = Factor(basis + blank, space.live.astype(theta.dtype), log_det + blank)
    stiffness = problem.total(local, theta).stiffness
    amplification = jnp.linalg.norm(basis * problem.extent[:, None]) * jnp.sqrt(stiffness)
    slack = jnp.where(spans_all, 0, _prior_variance(problem))
    return Curvature(factor, dual, slack, space.loose, 4 * eps * amplification)


def _prior_variance(problem: Problem) -> Array:
    proper = problem.penalty > 0
    return jnp.where(proper, 1 / jnp.where(proper, problem.penalty, 1), 0)


def _following(problem: Problem, theta: Array, fixed: Curvature) -> Curvature:
    """`fixed` again, as a differentiable function of the problem and θ.

    The subspace stays where it is. Leverages and the determinant are stationary in it, so their
    first derivatives are exact. Derivatives that would need it to turn are NaN.
    """
    basis, gain, log_det = fixed.factor
    live, proper = gain > 0, problem.penalty > 0
    basis, dual = basis * jnp.sqrt(gain), fixed.dual * jnp.where(live, lax.rsqrt(gain), 0)
    near_identity = smooth.hessian(smooth.opened(problem), theta, basis) + jnp.diag(1.0 * ~live)
    lower = jnp.linalg.cholesky(near_identity.astype(basis.dtype))
    prior_only = jnp.any(fixed.slack > 0)
    partial = prior_only | fixed.loose.any()

    # The data's share of each coordinate; the rest cancels between `det H` and the normaliser.
    seen = jnp.where(partial, jnp.sum(basis * dual, axis=1), 1)
    normaliser = seen @ jnp.log(jnp.where(proper, problem.penalty, 1))
    change = 2 * jnp.log(jnp.diag(lower)).sum() - normaliser
    second = smooth.unless_rank_is_stable(2, partial, problem)
    new_rows = smooth.unless_rows_are_stable(partial, problem)
    factor = Factor(
        lax.linalg.triangular_solve(lower, basis, lower=True, transpose_a=True) + second,
        live.astype(gain.dtype),
        log_det + (change - lax.stop_gradient(change)) + second + new_rows,
    )
    slack = jnp.where(prior_only, _prior_variance(problem), 0)
    slack += smooth.unless_rank_is_stable(1, partial, problem) + new_rows
    return Curvature(factor, dual @ lower, slack, fixed.loose, fixed.error)
