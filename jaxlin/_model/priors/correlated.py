"""A Gaussian prior with a full matrix, which may be singular."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlin._jax.pytree import pytree, static, traced
from jaxlin._jax.stages import glue, stage
from jaxlin._labels import Names, by_position, column_names, feature_order, index_names
from jaxlin._linalg.semidefinite import axes_of, split
from jaxlin._model.coupled import CoupledPenalty, coupled, log_det
from jaxlin._model.hyper import hyperparameter
from jaxlin._model.penalty import Layout
from jaxlin._model.prior import Prior, as_floats
from jaxlin._warnings import warn

CLEAR_GAP = 10  # between the eigenvalues that are rounding and those that are real
INTERCEPTS = "intercept", "const", "constant", "bias"
FAR_INTERCEPT = 100  # times a slope's variance, as from a column that is far from 0


@pytree
class CorrelatedPrior(Prior):
    """Made by `correlated_prior`. A root keeps twice the digits that the matrix would.

    Attributes:
        root: (m, m), with `rootᵀ root` the precision along the axes that have one.
        axes: Orthonormal columns, (m, m).
        pinned: (m,), 1 for an axis with no variance, and else 0.
        flat: (m,), 1 for an axis with no precision, and else 0.
        intercept_end: m, if the last row is known to be an intercept's. Otherwise the size decides.
    """

    mean: Any
    root: Any
    axes: Any
    pinned: Any
    flat: Any
    names: Names | None = static(default=None)
    intercept_end: Any = 0.0

    dense: ClassVar[bool] = True

    @property
    def covariance(self) -> Any:
        """Zero along what is pinned, and left at zero along what is flat."""
        return _covariance(self)

    @property
    def precision(self) -> Any:
        """Zero along what is flat, and left at zero along what is pinned."""
        return _precision(self)

    @property
    def scale(self) -> Any:
        """The root of the largest variance."""
        return _scale(self)

    def widened(self, factor: Any) -> "CorrelatedPrior":
        return _widened(self, factor)

    def log_prob(self, coef: ArrayLike) -> Array:
        """The log-density of m values. A flat axis adds 0, as does one on its pin."""
        coef = jnp.asarray(coef)
        if coef.shape[-1:] != self.mean.shape[-1:]:
            raise ValueError(f"The prior covers {len(self.mean)} values, not shape {coef.shape}.")
        return _log_prob(self, coef)

    def log_density(self, params: Any, reference: int | None) -> Array:
        table = params.coef.reshape(len(params.coef), -1)
        if self.covers_intercept(len(table), table.shape[1], params.intercept is not None):
            table = jnp.vstack([table, params.intercept.reshape(1, -1)])
        if len(table) != len(self.mean):
            held = np.arange(table.shape[1]) == reference  # its part of the prior is ignored
            return self.log_prob(jnp.where(held, self.mean.reshape(table.shape), table).ravel())
        return self.log_prob(
            (table if reference is None else jnp.delete(table, reference, 1)).T
        ).sum()

    def covers_intercept(self, d: int, scores: int, intercept: bool) -> bool:
        return intercept and len(self.mean) in (d + 1, (d + 1) * scores)

    def penalty(self, layout: Layout) -> CoupledPenalty:
        covered = self.covers_intercept(len(layout.present), len(layout.held), layout.intercept)
        return coupled(layout, covered, self.mean, self.root, self.axes, self.pinned, self.flat)

    def is_valid(self) -> Any:
        unit = abs((self.axes**2).sum(axis=0) - 1) < 1e-2  # an optimiser may have moved them
        return (abs(self.root) < np.inf).all() & ((abs(self.mean) < np.inf) & unit).all()

    def is_proper(self) -> Any:
        return (self.flat == 0).all()

    def check_shape(self, d: int, scores: int = 1, intercept: bool = False) -> None:
        sizes = sorted({d, d + intercept, d * scores, (d + intercept) * scores})
        if np.shape(self.root) not in [(m, m) for m in sizes]:
            raise ValueError(
                f"The prior's matrix has shape {np.shape(self.root)}, but for {d} features and "
                f"intercept={intercept} its size must be {' or '.join(map(str, sizes))}. To try "
                "many, use jax.vmap."
            )
        if not intercept or self.covers_intercept(d, scores, intercept):
            return
        if not traced(end := self.intercept_end) and np.all(np.asarray(end) == len(self.mean)):
            raise ValueError(
                f"The prior is the posterior of a model with fewer than {d} features, so a column "
                "would get its intercept's prior. Encode every batch in the same way, as by one "
                "design's transform."
            )

    def in_order(self, names: Names | None) -> "CorrelatedPrior":
        if self.names is None or names is None:
            return self
        others = [label for label in self.names if label not in names]
        if len(others) == 1 == len(self.names) - len(names) and not by_position(self.names, names):
            if others[0].strip("()_").lower() in INTERCEPTS:
                names = (*names, others[0])
            elif others[0] == self.names[-1]:
                warn(
                    f"X has no column {others[0]!r}, so the prior's row of that name covers the "
                    'intercept. Drop it from the matrix, or if that is meant name it "intercept".'
                )
        order = feature_order(self.names[: len(names)], names)
        if order is None:
            return self
        order = np.r_[order, len(order) : len(self.mean)]
        moved = {"mean": self.mean[order], "root": self.root[:, order], "axes": self.axes[order]}
        return self.replace(**moved, names=(*names, *self.names[len(names) :]))


@glue
def _precision(xp: Any, prior: CorrelatedPrior) -> Any:
    proper = prior.axes * (1 - prior.pinned - prior.flat)
    root = prior.root @ proper @ proper.T
    return root.T @ root


@glue
def _covariance(xp: Any, prior: CorrelatedPrior) -> Any:
    rest = prior.pinned + prior.flat
    triangle = xp.linalg.qr(xp.vstack([prior.root @ prior.axes * (1 - rest), xp.diag(rest)]), "r")
    root = xp.linalg.solve(triangle.T, (prior.axes * (1 - rest)).T)
    return root.T @ root


@glue
def _scale(xp: Any, prior: CorrelatedPrior) -> Any:
    largest = xp.diag(_covariance(prior)).max()
    return xp.where(
        largest > 0, xp.sqrt(largest + (largest == 0)), xp.where(prior.flat.any(), np.inf, 0)
    )


@glue
def _widened(xp: Any, prior: CorrelatedPrior, factor: Any) -> CorrelatedPrior:
    proper, edge = 1 - prior.pinned - prior.flat, (factor == 0) | (factor == np.inf)
    return prior.replace(
        root=xp.where(edge, 0, prior.root / xp.where(edge, 1, factor)),
        pinned=prior.pinned + proper * (factor == 0),
        flat=prior.flat + proper * (factor == np.inf),
    )


@stage
def _log_prob(prior: CorrelatedPrior, values: Array) -> Array:
    dtype = as_floats(values).dtype
    gap, proper = values - prior.mean, (prior.pinned + prior.flat) == 0
    rounding = jnp.finfo(dtype).eps ** 0.5 * jnp.linalg.norm(abs(values) + abs(prior.mean), axis=-1)
    off = jnp.max(abs(gap @ prior.axes) * prior.pinned, axis=-1) > rounding
    normaliser = log_det(prior.root, prior.axes, proper) - proper.sum() * math.log(math.tau)
    density = (normaliser - jnp.sum((gap @ prior.root.T) ** 2, axis=-1)) / 2
    return jnp.where(off, -jnp.inf, density).astype(dtype)


def from_parts(xp: Any, mean: Any, root: Any, pinned: Any, flat: Any) -> CorrelatedPrior:
    """`pinned` and `flat` are projectors."""
    axes, *flags = axes_of(xp, pinned, flat)
    return CorrelatedPrior(mean, root, axes, *(flag.astype(root.dtype) for flag in flags))


@glue
def _made(xp: Any, covariance: Any, precision: Any, mean: Any, eps: Any) -> tuple:
    """The prior, which is NaN if the matrix is unfit, the two measures of that, and its `gap`."""
    matrix = precision if covariance is None else covariance
    root, null, least, asymmetry, gap = split(xp, matrix, eps)
    faults = xp.stack([asymmetry, -least]) > eps**0.5
    root = root + 0 * matrix + xp.where(faults.any(), np.nan, 0).astype(root.dtype)
    mean = xp.zeros(len(matrix), matrix.dtype) + mean.astype(matrix.dtype)
    if covariance is None:
        return from_parts(xp, mean, root @ matrix, 0 * null, null), faults, gap
    return from_parts(xp, mean, root, null, 0 * null), faults, gap


def correlated_prior(
    covariance: Any = None, *, precision: Any = None, mean: Any = 0.0
) -> CorrelatedPrior:
    """A Gaussian prior with a full matrix.

    The matrix is (d, d), or (d + 1, d + 1) to cover the intercept, last. With K scores those apply
    to each score, and one of the size and order of a posterior's `cov` covers them all. A frame's
    labels are matched to the columns of `X`, and "intercept" or "const" may stand anywhere.

    Args:
        covariance: If it is singular, its null space is pinned to the mean.
        precision: Give this or `covariance`. If it is singular, as a smoothing penalty is, the
            prior is flat along its null space.
        mean: One number, or one for each row of the matrix.

    Examples:
        >>> import jaxlin as jl
        >>> alike = jl.correlated_prior(precision=[[1, -1], [-1, 1]])
        >>> model = jl.Model(jl.gaussian(1.0), alike, intercept=False)
        >>> [round(float(c), 4) for c in jl.fit(model, [[1, 0], [0, 1]], [3, 0]).coef]
        [2.0, 1.0]
    """
    if (covariance is None) == (precision is None):
        raise TypeError("Give exactly one of covariance and precision, as a matrix.")
    name, given = ("precision", precision) if covariance is None else ("covariance", covariance)
    matrix, centre = hyperparameter(name, given), hyperparameter("mean", mean)
    if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1]:
        raise ValueError(
            f"The prior's {name} must be a square matrix, not shape {matrix.shape}. For "
            "independent coefficients use gaussian_prior; to try many, use jax.vmap."
        )
    if centre.shape not in ((), matrix.shape[:1]):
        raise ValueError(
            f"The prior's mean must be one number or {len(matrix)}, not {centre.shape}."
        )
    for label, value in ((name, matrix), ("mean", centre)):
        if not traced(value) and not np.isfinite(value).all():
            raise ValueError(f"The prior's {label} must be finite. A zero pins, or is flat.")
    names = index_names(given) or index_names(mean)
    if (order := feature_order(index_names(given) and column_names(given), names)) is not None:
        matrix = matrix[:, order]
    if (order := feature_order(index_names(mean), names, "The prior's mean")) is not None:
        centre = centre[order]

    dtype = matrix.dtype if traced(given) else np.asarray(given).dtype
    eps = float(jnp.finfo(dtype if dtype.kind == "f" else float).eps)
    if covariance is not None:  # a fit in float32 could not resolve the root of a smaller variance
        eps = max(eps, _working_eps() ** 1.25)
    matrices = (None, matrix) if covariance is None else (matrix, None)
    prior, faults, gap = _made(*matrices, centre, np.asarray(eps, matrix.dtype))
    if not traced(faults) and faults[0]:
        raise ValueError(f"The prior's {name} is not symmetric. For a root R, pass R.T @ R.")
    if not traced(faults) and faults[1]:
        least = np.linalg.eigvalsh(matrix)[0]
        raise ValueError(
            f"The prior's {name} has a negative eigenvalue, {least:.3g}, so it describes no "
            "Gaussian. It must be positive semidefinite."
        )
    if not traced((matrix, prior)):
        _check_resolved(prior, np.diag(matrix), float(gap), eps, covariance is None)
    return prior.replace(names=names, intercept_end=np.zeros((), prior.root.dtype))


def _working_eps() -> float:
    return float(np.finfo(jax.dtypes.canonicalize_dtype(float)).eps)


def _check_resolved(prior: Any, diagonal: Any, gap: float, eps: float, is_precision: bool) -> None:
    """Warn of a singular matrix whose null space rounding leaves in doubt."""
    if is_precision and gap < CLEAR_GAP:
        warn(
            "The precision's least eigenvalues are lost in its rounding, so the prior is flat "
            "along more directions than it may mean to be. Pass a float64 NumPy array, or use "
            "fewer coefficients or differences of a lower order.",
        )
    used = diagonal[diagonal > 0]
    oblique = np.sum(prior.pinned) > len(diagonal) - len(used)
    # In float32 a year's slope and the intercept, which is last, look perfectly correlated.
    tied = eps > 1e-8 and np.any(prior.axes[-1] * prior.pinned) and np.sum(prior.pinned) == 1
    if oblique and tied and diagonal[-1] > FAR_INTERCEPT * used.min():
        warn(
            "In float32 this covariance is singular, and pins its last place to the others. If it "
            "is a posterior's, use as_prior(), which keeps the digits, or centre the features.",
        )
    elif oblique and used.min() < max(eps, _working_eps()) * used.max():
        warn(
            "The covariance is singular, and its scales are so far apart that rounding blurs what "
            "it pins. Bring the features, and so the covariance, to similar units.",
        )
