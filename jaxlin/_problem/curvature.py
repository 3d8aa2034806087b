"""The inverse Hessian at a fit, which derivatives, posteriors and leverages all need."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxlin._input.limits import check_size
from jaxlin._jax.stages import namespace


class Curvature(NamedTuple):
    """`H⁻¹ = basis · diag(variance) · basisᵀ + Π · diag(prior_variance) · Πᵀ`, in θ.

    `Π = I − span · dualᵀ` projects on the null space of `Z`, where the prior alone has a say.
    That term is zero unless columns are dependent or d > n, and spares those a d × d matrix.
    The methods serve NumPy and JAX alike.

    Attributes:
        basis: (p, k).
        variance: (k,), and 0 for a column that is not in use.
        log_det: `log det H − Σ log precision`, summed where the precision is above 0.
        span: (p, k): the span of `basis`, in columns that do not mix large features with small.
        dual: (p, k), with `dualᵀ span = I`. Both may be zeros if there is no null space.
        prior_variance: (p,), and 0 at the places that the basis spans.
        undetermined: (p,), the places that neither data nor prior determine.
        error: The relative error of the factor.
    """

    basis: Array
    variance: Array
    log_det: Array
    span: Array
    dual: Array
    prior_variance: Array
    undetermined: Array
    error: Array

    @property
    def rank(self) -> Array:
        return (self.variance > 0).sum()

    @property
    def has_null_space(self) -> Array:
        """Whether `basis` leaves some direction to the prior, or undetermined."""
        return ((self.prior_variance > 0) | self.undetermined).any()

    def unseen(self, v: Any) -> Any:
        """`v Π`: the part of each row of `v` that lies outside the span of the data's rows."""
        return v - (v @ self.span) @ self.dual.T

    def null_part(self, v: Any) -> Any:
        """`v Πᵀ`: the part of each row of `v`, as parameters, that changes no score."""
        return v - (v @ self.dual) @ self.span.T

    def solve(self, v: Any) -> Any:
        """`v H⁻¹`."""
        return self.solve_in_span(v) + self.solve_in_null_space(v)

    def solve_in_span(self, v: Any) -> Any:
        return (v @ self.basis * self.variance) @ self.basis.T

    def solve_in_null_space(self, v: Any) -> Any:
        return self.null_part(self.prior_variance * self.unseen(v))

    def variances(self, v: Any) -> Any:
        """`v H⁻¹ vᵀ` for each row of `v`. For rows of `Z`, times `h`, that is the leverage."""
        return (v @ self.basis) ** 2 @ self.variance + self.unseen(v) ** 2 @ self.prior_variance

    def root(self) -> Any:
        """`R`, of shape (k + p, p), with `RᵀR = H⁻¹`."""
        xp = namespace(*self)
        null = self.null_part(xp.diag(square_root(self.prior_variance)))
        return xp.concatenate([(self.basis * square_root(self.variance)).T, null])

    def scaled(self, variance: Any) -> "Curvature":
        """That of least squares with no prior, had its noise this variance and not 1."""
        log_det = self.log_det - self.rank * namespace(variance).log(variance)
        return self._replace(
            variance=self.variance * variance, log_det=log_det.astype(self.log_det.dtype)
        )


def square_root(variance: Any) -> Any:
    """A square root whose gradient at 0 is not NaN."""
    xp = namespace(variance)
    return xp.where(variance == 0, variance, xp.sqrt(xp.where(variance == 0, 1, variance)))


def check_curvature_fits(n: int, d: int, scores: int, dtype: np.dtype, verb: str = "") -> None:
    """Refuse a Hessian, or for wide data its basis, that is too large."""
    without = "solver=descent(optimizer, tol=0)"
    if scores > 1:
        without = "fit or cross_validate, by default, under gaussian_prior or laplace_prior"
    check_size(
        (min(n, d) * scores, d * scores),
        dtype,
        purpose=f"{verb or 'Fitting'} with curvature, on {d:,} features,",
        remedy=f"Use {without}, which needs none, or fewer features.",
    )
