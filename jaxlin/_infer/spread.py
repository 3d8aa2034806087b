"""The uncertainty of a fit, in the user's own parameters."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._jax.pytree import pytree
from jaxlin._linalg.factor import Factor
from jaxlin._model.model import Params
from jaxlin._solve.curvature import Curvature, curvature
from jaxlin._solve.fit import Solved
from jaxlin._solve.status import Status


@pytree
class Spread:
    """A covariance, kept as factors for centred data: that is accurate, and never d × d if d > n.

    Attributes:
        grain: (p,), the size of a value in each column that could be rounding.
        unbounded: Whether the data are separable, so that nothing is determined.
    """

    curvature: Curvature
    centre: Array
    grain: Array
    unbounded: Array

    @property
    def intercept(self) -> bool:
        return len(self.grain) > len(self.centre)

    def scaled(self, variance: Array) -> "Spread":
        """The spread of a model with no prior, had its noise this variance and not 1."""
        basis, gain, log_det = self.curvature.factor
        factor = Factor(basis, gain * variance, log_det - self.curvature.rank * jnp.log(variance))
        return dataclasses.replace(self, curvature=self.curvature._replace(factor=factor))

    def design(self, X: Array) -> Array:
        centred = X - self.centre
        return jnp.column_stack([centred, jnp.ones(len(X), X.dtype)]) if self.intercept else centred

    def variance(self, X: Array) -> Array:
        """The variance of each row's score."""
        Z, (basis, gain, _) = self.design(X), self.curvature.factor
        variance = (Z @ basis) ** 2 @ gain + self.curvature.unseen(Z) ** 2 @ self.curvature.slack
        return jnp.where(self._undetermined(Z), jnp.inf, variance)

    def _undetermined(self, Z: Array) -> Array:
        """Which rows reach, by more than rounding, where neither data nor prior have a say."""
        c, eps = self.curvature, jnp.finfo(Z.dtype).eps
        rounding = jnp.abs(Z) + (jnp.abs(Z) @ jnp.abs(c.factor.basis)) @ jnp.abs(c.dual).T
        escapes = jnp.abs(c.unseen(Z)) > eps**0.5 * rounding + self.grain
        return jnp.any(escapes & c.loose, axis=1) | self.unbounded

    def undetermined(self) -> Array:
        """(p,): which parameters have no finite variance."""
        loose = self.curvature.loose | self.unbounded
        if not self.intercept:
            return loose
        at_origin = self.design(jnp.zeros_like(self.centre)[None])
        return loose.at[-1].set(self._undetermined(at_origin)[0])

    def uncentred(self, changes: Array) -> Array:
        """Changes to θ, along the last axis, as changes to the coefficients and intercept."""
        if not self.intercept:
            return changes
        return changes.at[..., -1].add(-changes[..., :-1] @ self.centre)

    def variances(self) -> Array:
        """The diagonal of `covariance`, without the rest."""
        c = self.curvature
        basis, gain, _ = c.factor
        seen = jnp.sum(basis * c.dual, axis=1)
        null = c.slack * (1 - 2 * seen) + jnp.sum(basis @ (c.dual.T * c.slack @ c.dual) * basis, 1)
        variances = basis**2 @ gain + null
        if self.intercept:
            variances = variances.at[-1].set(self.variance(jnp.zeros_like(self.centre)[None])[0])
        return jnp.where(self.undetermined(), jnp.inf, variances)

    def covariance(self) -> Array:
        c, identity = self.curvature, jnp.eye(len(self.grain), dtype=self.grain.dtype)
        seen, null = self.uncentred(c.factor.basis.T), self.uncentred(c.null_part(identity))
        matrix = seen.T * c.factor.gain @ seen + null.T * c.slack @ null
        loose = self.undetermined()
        return jnp.where(loose[:, None] | loose, jnp.where(identity == 1, jnp.inf, jnp.nan), matrix)

    def sample(self, mean: Params, key: Array, n: int) -> Params:
        c = self.curvature
        (p, k), d = c.factor.basis.shape, len(self.centre)
        normal = jax.random.normal(key, (n, k + p), c.slack.dtype)
        changes = normal[:, :k] * _root(c.factor.gain) @ c.factor.basis.T
        changes += c.null_part(normal[:, k:] * _root(c.slack))
        changes = jnp.where(self.undetermined(), jnp.nan, self.uncentred(changes))
        intercept = mean.intercept + changes[:, d] if self.intercept else None
        return Params(mean.coef + changes[:, :d], intercept)


def _root(variance: Array) -> Array:
    """A square root whose gradient at 0 is not NaN."""
    return jnp.where(variance == 0, variance, jnp.sqrt(jnp.where(variance == 0, 1, variance)))


def spread_of(solved: Solved) -> Spread:
    problem, fit = solved.problem, solved.fit
    found = curvature(problem, solved.theta, fit.ok)
    gain = found.factor.gain * jnp.where(fit.ok, 1, jnp.nan)
    found = found._replace(factor=found.factor._replace(gain=gain))
    magnitude = problem.extent.at[: len(problem.rows.centre)].add(jnp.abs(problem.rows.centre))
    grain = 16 * jnp.finfo(gain.dtype).eps * magnitude
    return Spread(found, problem.rows.centre, grain, fit.status == Status.SEPARABLE)
