"""The covariance behind a summary's errors, which allows for estimated hyperparameters.

With `R = dθ/dφ` and the profile's Hessian `S`, the inverse of the joint observed information has
`H⁻¹ + R S⁻¹ Rᵀ` for θ, and `S⁻¹` for φ.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._infer.uncertainty import Uncertainty, blanked
from jaxlin._jax.pytree import pytree
from jaxlin._jax.stages import namespace, stage
from jaxlin._linalg.tolerances import tolerances
from jaxlin._model.likelihood import Likelihood
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.profile import Joint, negligible, to_phi


class Information(NamedTuple):
    """What the data say of the m places of φ.

    Attributes:
        root: (m, m), with `root rootᵀ = S⁻¹`.
        response: `R`, (p, m).
        null: (m, m): directions of φ that the data leave open, and zeros.
        undetermined: (m,): the places that those reach, and those at a limit.
    """

    root: Any
    response: Any
    null: Any
    undetermined: Any


@stage
def information(likelihood: Likelihood, sums: Joint, curvature: Curvature) -> Information:
    """A fixed basis whitens `S`, and only the Cholesky factor of the rest has a derivative."""
    hessian, response = sums.profiled(curvature)
    inside, own = jnp.isfinite(to_phi(likelihood)), jnp.abs(jnp.diag(sums.hessian))
    hessian += jnp.diag(~inside)
    scale = jnp.where(own > 0, own, 1) ** -0.5
    scaled = lax.stop_gradient(jnp.nan_to_num(scale[:, None] * hessian * scale))
    values, vectors = jnp.linalg.eigh(scaled)
    null = values <= negligible(likelihood, vectors)
    directions = lax.stop_gradient(scale)[:, None] * vectors
    basis = jnp.where(null, 0, directions * lax.rsqrt(values))
    lower = jnp.linalg.cholesky(basis.T @ hessian @ basis + jnp.diag(null))
    root = lax.linalg.triangular_solve(lower, basis, lower=True, transpose_a=True)
    reached = vectors**2 @ null > tolerances(own).null
    return Information(root * inside[:, None], response.T, directions * null, reached | ~inside)


@pytree
class Covariance:
    """`factor · H⁻¹ + directions · middle · directionsᵀ`, in θ. It serves NumPy and JAX alike.

    A sandwich has no first term, and gives NaN for a variance where `middle` is below `floor`.
    Along the columns of `null` nothing is determined.
    """

    uncertainty: Uncertainty
    factor: Array
    directions: Array
    middle: Array
    floor: Array | None
    null: Array

    def matrix(self) -> Any:
        """That of the user's parameters."""
        directions = self.uncertainty.coordinates.uncentred(self.directions)
        matrix = (
            self.factor * self.uncertainty.unblanked() + directions @ self.middle @ directions.T
        )
        return blanked(matrix, self.variances() == np.inf)

    def variances(self) -> Any:
        """Its diagonal."""
        uncentred = self.uncertainty.coordinates.uncentred
        return self._sum(
            self.uncertainty.variances(), *map(uncentred, (self.directions, self.null))
        )

    def variances_of(self, Z: Any) -> Any:
        """The variance of each entry of `Z θ`."""
        plain = self.uncertainty.curvature.variances(Z)
        plain = namespace(plain).where(self.uncertainty.escapes(Z), np.inf, plain)
        return self._sum(plain, Z @ self.directions, Z @ self.null)

    def of(self, Z: Any) -> Any:
        """The covariance of `Z θ`, if all of that is determined."""
        directions, plain = Z @ self.directions, self.uncertainty.curvature.solve(Z) @ Z.T
        return self.factor * plain + directions @ self.middle @ directions.T

    def _sum(self, plain: Any, directions: Any, null: Any) -> Any:
        xp = namespace(plain, directions)
        open_ = (plain == np.inf) | ((null**2).sum(axis=1) > tolerances(plain).null * plain)
        added = abs((directions @ self.middle * directions).sum(axis=1))
        if self.floor is not None:
            added = xp.where(added < self.floor * (directions**2).sum(axis=1), np.nan, added)
        return xp.where(open_, np.inf, self.factor * xp.where(open_, 0, plain) + added)
