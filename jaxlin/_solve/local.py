"""The objective near a point θ: the sums over rows that the fast methods need."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._linalg.factor import Factor, cholesky, spectrum
from jaxlin._linalg.rows import Largest, block_rows
from jaxlin._solve.problem import Problem


class Local(NamedTuple):
    """Weighted sums of each row's slope `g` and curvature `h`. No prior is in them."""

    gradient: Array  # Zᵀ g
    force: Array  # Σ |g|
    stiffness: Array  # Σ |h|
    misfit: Array  # Σ g² / h: for a Gaussian, RSS / σ²
    most: Largest  # of h
    minus_least: Largest  # of −h

    @property
    def unit(self) -> Array:
        """A typical working residual `|g / h|`: the yardstick for a change in score."""
        return self.force / self.stiffness


def local(problem: Problem, theta: Array) -> Local:
    """The sums for one block."""
    return local_and_curvatures(problem, theta)[0]


def local_and_hessian(problem: Problem, theta: Array) -> tuple[Local, Array]:
    sums, h = local_and_curvatures(problem, theta)
    return sums, problem.rows.gram(h)


def rounding(problem: Problem, theta: Array) -> Array:
    """A change in score that arithmetic alone could cause."""
    return 8 * jnp.finfo(theta.dtype).eps * (jnp.abs(theta) @ problem.extent)


def local_and_curvatures(problem: Problem, theta: Array) -> tuple[Local, Array]:
    rows = problem.rows
    score = rows.scores(theta) + rows.offset
    _, g, h = problem.likelihood.terms(score, rows.y)
    # Rows that agree on `h` at one score might disagree at another, unless truly quadratic.
    other = problem.likelihood.terms(score + 1, rows.y)[2] if problem.likelihood.quadratic else h
    sums = Local(
        gradient=rows.transpose(rows.weighted(g)),
        force=rows.sum(jnp.abs(g)),
        stiffness=rows.sum(jnp.abs(h)),
        misfit=rows.sum(g * (g / h)),
        most=Largest(jnp.where(rows.keep, jnp.maximum(h, other), -jnp.inf).max()),
        minus_least=Largest(jnp.where(rows.keep, -jnp.minimum(h, other), -jnp.inf).max()),
    )
    return sums, rows.weighted(h)


def inflation(problem: Problem, factor: Factor, diagonal: Array, stiffness: Array) -> Array:
    """Each coordinate's variance inflation, for a Hessian whose data part has this diagonal.

    It is `inf` if the Hessian may be singular. Equal terms, as from dummies, all round one way,
    so a sum's error can grow with the length of a block and with the number of blocks.
    """
    result = factor.inflation(jnp.sqrt(diagonal + stiffness * problem.grain))
    length = jnp.minimum(problem.count, block_rows(len(problem.rows.centre)))
    drift = jnp.finfo(result.dtype).eps * (length + problem.count / length) / 4
    return jnp.where(drift * result.sum() < 1, result, jnp.inf)


class Gram:
    """`G = Zᵀ diag(weights) Z`, ready to factor `h·G + prior` for any one curvature `h`.

    Nothing here depends on `h` or on an isotropic prior's scale, so lanes share the O(nd²) pass
    and the O(d³) decomposition.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.matrix = problem.rows.total(lambda block: block.square(block.weighted(1)))
        self.error: Array | float = float(jnp.finfo(self.matrix.dtype).eps)
        if problem.prior is None:
            self.shared = cholesky(self.matrix, problem.precision)
        elif problem.isotropic:
            self.spectrum = spectrum(self.matrix, problem.rows.intercept)
            self.error = self.spectrum.error

    def factor(self, h: Array) -> Factor:
        prior = self.problem.prior
        if prior is None:
            basis, gain, log_det = self.shared
            return Factor(basis, gain / h, log_det + len(gain) * jnp.log(h))
        if self.problem.isotropic:
            return self.spectrum.factor(h, prior.precision)
        return cholesky(h * self.matrix, self.problem.precision)

    def inflation(self, factor: Factor, h: Array) -> Array:
        return inflation(self.problem, factor, h * jnp.diag(self.matrix), h * self.problem.weight)

    def amplification(self, factor: Factor, h: Array) -> Array:
        """How much `factor` magnifies the rounding of `G`, and `inf` if it may be singular."""
        norms = jnp.sqrt(jnp.diag(self.matrix) + self.problem.weight * self.problem.grain)
        bound, estimate = self.inflation(factor, h).sum(), h * factor.amplification(norms)
        return jnp.where(jnp.isfinite(bound) & (estimate > 0), jnp.minimum(estimate, bound), bound)

    def relative_error(self, factor: Factor, h: Array, amplification: Array) -> Array:
        """How wrong `factor` may be: from rounding `G`, and from an SVD across unequal units."""
        error = 4 * self.error * amplification
        if self.problem.prior is None or not self.problem.isotropic:
            return error
        values, penalised = self.spectrum.values, self.spectrum.penalised
        spread = h * jnp.max(values * penalised) * jnp.max(factor.gain * penalised)
        return error + 4 * jnp.finfo(values.dtype).eps * jnp.sqrt(spread)


def uniform(sums: Local) -> Array:
    """Whether all rows have one positive curvature, so that the Hessian is a multiple of `G`."""
    most, least = sums.most.value, -sums.minus_least.value
    return (least > 0) & (most - least <= 8 * jnp.finfo(most.dtype).eps * most)


class Attempt(NamedTuple):
    """The end of a fast method. Unless it is `certified`, a more careful one takes over."""

    theta: Array
    steps: Array
    certified: Array
