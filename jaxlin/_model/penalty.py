"""A prior as solvers see it: a penalty on θ."""

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.pytree import Replaceable, pytree
from jaxlin._linalg.factor import Factor, cholesky


class Layout(NamedTuple):
    """The places in θ, the vector that solvers work on: `coef.ravel()`, then any intercepts.

    Attributes:
        xp: NumPy or `jax.numpy`.
        present: For each column of `X`, whether it is the user's and not padding.
        held: For each score, whether it is held at 0.
        shifts: Whether adding one number to all scores changes no likelihood.
    """

    xp: Any
    present: Any
    intercept: bool
    held: Any
    shifts: bool
    dtype: Any

    def broadcast(self, values: Any, absent: float = 0) -> Any:
        """One number, or one a feature, for every place. A held score's count as `absent`."""
        xp, values = self.xp, self.xp.asarray(values, self.dtype)
        if values.ndim:
            values = xp.concatenate([values, xp.zeros(len(self.present) - len(values), self.dtype)])
        rows = xp.where(self.present, values, absent)
        if self.intercept:
            rows = xp.concatenate([rows, xp.zeros(1, self.dtype)])
        return rows if len(self.held) == 1 else xp.where(self.held, absent, rows[:, None]).ravel()


@pytree
class Penalty(Replaceable):
    """A prior as a function of θ. This one is `Σ precision · (θ − mean)² / 2`; others add to it.

    Attributes:
        precision: (p,): 0 where there is no such term, and `inf` where θ is pinned to its mean.
        mean: (p,).
        kinked: Whether it has a corner at 0, and so no curvature there.
        curved: Whether its curvature changes with θ. If not, nor `kinked`, it is least at `mean`.
        dense: Whether it needs a p × p matrix, however few the rows. It then has a `root`.
    """

    precision: Array
    mean: Array

    kinked: ClassVar[bool] = False
    curved: ClassVar[bool] = False
    dense: ClassVar[bool] = False

    @property
    def independent(self) -> bool:
        """Whether that sum is the whole penalty."""
        return type(self) is Penalty

    @property
    def pinned(self) -> Array:
        return self.precision == jnp.inf

    @property
    def flat(self) -> Array:
        """The places that nothing holds."""
        return self.precision == 0

    @property
    def improper(self) -> Array:
        """The number of dimensions that `value` and `log_det` leave without a normaliser."""
        return jnp.sum(self.flat)

    @property
    def origin(self) -> Array:
        """Where the coefficients go that the data say nothing about."""
        return self.start

    @property
    def start(self) -> Array:
        """Where solvers begin. A dense penalty's `origin` may mix columns of different units."""
        return jnp.where(self.flat, 0, self.mean)

    @property
    def finite_precision(self) -> Array:
        """The precision, with 0 for a pinned coefficient, which never moves."""
        return jnp.where(self.pinned, 0, self.precision)

    def free(self, change: Array) -> Array:
        """The part of a change to θ that the pins allow."""
        return jnp.where(self.pinned, 0, change)

    def unresisted(self, rays: Array) -> Array:
        """The part of each column of `rays` along which the penalty never rises."""
        return jnp.where(self.flat[:, None], rays, 0)

    def held(self, theta: Array) -> Array:
        """θ, moved onto its pins."""
        return jnp.where(self.pinned, self.mean, theta)

    def value(self, theta: Array) -> Array:
        """`−log p(θ)`, without the normaliser."""
        gap = theta - self.mean  # whose square may overflow where nothing holds it
        return (self.finite_precision * gap) @ gap / 2

    def gradient(self, theta: Array) -> Array:
        return self.finite_precision * (theta - self.mean)

    def factor(self, theta: Array, hessian: Array) -> Factor:
        """The factor of the data's `hessian` plus this penalty's at θ."""
        return cholesky(hessian, self.precision)

    def hessian_times(self, theta: Array, basis: Array) -> Array:
        """The Hessian at θ, times a matrix."""
        return self.finite_precision[:, None] * basis

    def hessian_in(self, theta: Array, basis: Array) -> Array:
        """`basisᵀ H basis`."""
        return basis.T @ self.hessian_times(theta, basis)

    def free_axes(self) -> tuple[Array, Array]:
        """Orthonormal columns, and which of them span what is free."""
        return jnp.eye(len(self.mean), dtype=self.mean.dtype), ~self.pinned

    def norms(self, squares: Array) -> Array:
        """The sizes that `factor` rounds relative to, given the diagonal of the data's Hessian."""
        return jnp.sqrt(squares)

    def turning(self) -> Array | float:
        """The log of the squared volume that `free` leaves of a fixed basis, as the pins turn.

        It is 0, and so is its first derivative, but not its second.
        """
        return 0.0

    def log_det(self) -> Any:
        """That of any precision which `factor` leaves in its determinant."""
        return 0

    def holds_over(self, theta: Array, step: Array, tolerance: float) -> Any:
        """Whether the curvature at θ holds over a step, so that Newton's model is right."""
        return True

    def has_left(self, theta: Array) -> Any:
        """Whether θ is beyond where this penalty stands for the prior, and may fall for ever."""
        return False
