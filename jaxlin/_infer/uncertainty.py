"""A fit's `Curvature` as the covariance of the user's own parameters, and of new scores."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._fit.solve import Solved
from jaxlin._infer.covariance_root import unique_root
from jaxlin._jax.pytree import Replaceable, Static, pytree
from jaxlin._jax.stages import glue, namespace
from jaxlin._linalg.semidefinite import fixed
from jaxlin._model.model import Params
from jaxlin._model.status import Status, is_ok
from jaxlin._problem.coordinates import Coordinates
from jaxlin._problem.curvature import Curvature, square_root

SMALL = 2**10  # parameters, up to which draws come from the covariance's Cholesky factor


@pytree
class Uncertainty(Replaceable):
    """A covariance, kept as factors for centred data: that is accurate, and never d × d if d > n.

    Its methods, but for `sample`, serve NumPy and JAX alike.

    Attributes:
        rounding: For each column of `Z`, the size of a value that could be rounding.
        unbounded: Whether the data are separable, so that nothing is determined.
    """

    curvature: Curvature
    coordinates: Coordinates
    rounding: Array
    unbounded: Array

    def design(self, X: Any) -> Any:
        """The derivative in θ of each score of each row: (n, p), or (n·K, p) with K scores."""
        Z, shape, xp = (
            self.coordinates.design(X),
            self.coordinates.score_shape,
            namespace(X, self.rounding),
        )
        if not shape:
            return Z
        balanced = self.coordinates.balanced(xp.eye(len(self.curvature.basis), dtype=Z.dtype))
        return xp.tensordot(Z, self.coordinates.table(balanced), 1).reshape(-1, len(balanced))

    def variance(self, X: Any) -> Any:
        """The variance of each row's score, or with K scores the covariance of their contrasts."""
        Z, shape, xp = self.design(X), self.coordinates.score_shape, namespace(X, self.rounding)
        if not shape:
            return xp.where(self.escapes(Z), np.inf, self.curvature.variances(Z))
        c, contrasts = self.curvature, self.coordinates.contrasts
        parts = [Z @ contrasts(c.basis), c.unseen(contrasts(Z.T).T)]
        variances = xp.append(c.variance, c.prior_variance)
        root = xp.hstack(parts).reshape(len(X), *shape, len(variances))
        covariance = root * variances @ root.swapaxes(1, 2)
        open_ = self.escapes(Z).reshape(len(X), *shape).any(axis=1)
        return xp.where(open_[:, None, None], np.inf, covariance)

    def escapes(self, Z: Any) -> Any:
        """Which rows reach, by more than rounding, where neither data nor prior have a say."""
        c, eps = self.curvature, np.finfo(Z.dtype).eps
        rounding = abs(Z) + (abs(Z) @ abs(c.span)) @ abs(c.dual).T
        escapes = abs(c.unseen(Z)) > eps**0.5 * rounding + self.rounding
        return (escapes & c.undetermined).any(axis=1) | self.unbounded

    def _at_origin(self) -> Any:
        return self.design(0 * self.coordinates.centre[None])

    def undetermined(self) -> Any:
        """(p,): which parameters have no finite variance."""
        flags, xp = self.curvature.undetermined | self.unbounded, namespace(self.rounding)
        if self.coordinates.shiftable is not None:
            table = self.coordinates.table(flags)
            flags = (table | table.any(axis=1, keepdims=True)).ravel()
        if not self.coordinates.intercept:
            return flags
        intercept = self.escapes(self._at_origin())
        return xp.concatenate([flags[: -len(intercept)], intercept])

    def variances(self) -> Any:
        """The diagonal of `covariance`, without the rest."""
        c, xp = self.curvature, namespace(self.rounding)
        variances = self.coordinates.uncentred(c.basis) ** 2 @ c.variance + _null_variances(c)
        if self.coordinates.intercept:
            intercept = c.variances(self._at_origin())
            variances = xp.concatenate([variances[: -len(intercept)], intercept])
        return xp.where(self.undetermined(), np.inf, variances)

    def covariance(self) -> Any:
        return blanked(self.unblanked(), self.undetermined())

    def unblanked(self) -> Any:
        """The same, with numbers that mean nothing where it is undetermined."""
        c, xp = self.curvature, namespace(self.rounding)
        identity = xp.eye(len(c.basis), dtype=c.basis.dtype)
        seen, null = map(self.coordinates.uncentred, (c.basis, c.null_part(identity).T))
        return seen * c.variance @ seen.T + null * c.prior_variance @ null.T

    def sample(self, mean: Params, key: Array, n: int) -> Params:
        c, (p, k) = self.curvature, self.curvature.basis.shape
        if p <= SMALL:
            changes = jax.random.normal(key, (n, p), c.basis.dtype) @ unique_root(c)
        else:
            normal = jax.random.normal(key, (n, k + p), c.basis.dtype)
            changes = normal[:, :k] * square_root(c.variance) @ c.basis.T
            changes += c.null_part(normal[:, k:] * square_root(c.prior_variance))
        changes = jnp.where(self.undetermined(), jnp.nan, self.coordinates.uncentred(changes.T).T)
        return jax.vmap(self.coordinates.split)(self.coordinates.joined(mean) + changes)


def _null_variances(c: Curvature) -> Any:
    """The diagonal of `Π · diag(prior_variance) · Πᵀ`, without the p × p matrix.

    Its last term is tiny for a large column. A sum of squares keeps it, but has no derivative.
    """
    xp, root = namespace(*c), c.dual * square_root(c.prior_variance)[:, None]
    plain = (c.span @ (c.dual.T * c.prior_variance @ c.dual) * c.span).sum(axis=1)
    squares = ((fixed(xp, c.span) @ xp.linalg.qr(fixed(xp, root), mode="r").T) ** 2).sum(axis=1)
    share = (c.span * c.dual).sum(axis=1)
    return c.prior_variance * (1 - 2 * share) + squares + (plain - fixed(xp, plain))


def blanked(covariance: Any, undetermined: Any) -> Any:
    """An undetermined parameter has variance `inf`, and covariances NaN."""
    xp = namespace(covariance)
    blank = xp.where(xp.eye(len(covariance), dtype=bool), np.inf, np.nan).astype(covariance.dtype)
    return xp.where(undetermined[:, None] | undetermined, blank, covariance)


def places(coordinates: Coordinates, d: int) -> np.ndarray:
    """Where θ holds the first `d` features and the intercept."""
    width, scores = len(coordinates.centre), int(np.prod(coordinates.score_shape))
    return np.r_[: d * scores, width * scores : (width + coordinates.intercept) * scores]


def uncertainty_of(solved: Solved, found: Curvature, d: int) -> Uncertainty:
    """That of the first `d` features and the intercept. It is NaN unless the fit is `ok`."""
    problem = solved.problem
    parts = found, problem.coordinates, problem.column_max, solved.solution.status
    return _unpadded(*parts, Static(d))


@glue
def _unpadded(
    xp: Any, c: Curvature, coordinates: Coordinates, column_max: Any, status: Any, d: Static
) -> Uncertainty:
    width, scores = len(column_max), int(np.prod(coordinates.score_shape))
    rows = np.r_[: d.value, width : width + coordinates.intercept]
    magnitude = xp.append(column_max + abs(coordinates.centre), xp.ones(1, column_max.dtype))
    rounding = xp.repeat(16 * np.finfo(magnitude.dtype).eps * magnitude[rows], scores)
    if d.value < width:
        kept = places(coordinates, d.value)
        used = xp.argsort(c.variance == 0, stable=True)[: len(kept)]
        c = c._replace(
            basis=c.basis[kept][:, used],
            variance=c.variance[used],
            span=c.span[kept][:, used],
            dual=c.dual[kept][:, used],
            prior_variance=c.prior_variance[kept],
            undetermined=c.undetermined[kept],
        )
        shiftable = None if coordinates.shiftable is None else coordinates.shiftable[rows]
        coordinates = coordinates.replace(centre=coordinates.centre[: d.value], shiftable=shiftable)
    c = c._replace(
        variance=c.variance * xp.where(is_ok(status), 1, np.nan).astype(c.variance.dtype)
    )
    return Uncertainty(c, coordinates, rounding, status == int(Status.SEPARABLE))
