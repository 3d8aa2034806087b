"""From a fit to its `Covariance`, and the errors of its estimated hyperparameters."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxlin._fit.solve import Solved
from jaxlin._infer import sandwich
from jaxlin._infer.covariance import Covariance, Information, information
from jaxlin._infer.sandwich import Hypers, Meat
from jaxlin._infer.uncertainty import Uncertainty, places, uncertainty_of
from jaxlin._jax.pytree import Static
from jaxlin._jax.stages import glue
from jaxlin._model.model import estimates_noise
from jaxlin._problem.curvature import Curvature, square_root
from jaxlin._problem.profile import joint, marked


class Errors(NamedTuple):
    """`freedom` is that of Student's t, if least squares estimated its noise.

    `redundant` counts the hyperparameters that the scores, or the others, can stand in for.
    """

    covariance: Covariance
    hyper_stderr: dict[str, Array]
    freedom: Array | None
    clusters: Array | None
    redundant: Array


def errors(
    solved: Solved, at: Curvature, n: Array, d: int, kind: str | None, groups: Array | None
) -> Errors:
    """The model's own errors, or a sandwich of this `kind`, for the first `d` features."""
    problem, likelihood = solved.problem, solved.problem.likelihood
    noisy = estimates_noise(solved.model)
    if likelihood.estimate:
        found = information(likelihood, joint(problem, solved.theta), at)
    else:
        found = _of_noise(n if noisy else None, at.basis)
        if noisy:
            likelihood = solved.model.likelihood.replace(positive=solved.model.likelihood.estimate)
    hypers = Hypers(likelihood, found)
    meat = kind and sandwich.meat(problem, solved.theta, at, hypers, groups, Static(kind))
    kept = places(problem.coordinates, d)
    return _combined(uncertainty_of(solved, at, d), at, kept, hypers, meat, n if noisy else None)


@glue
def _of_noise(xp: Any, n: Array | None, basis: Array) -> Information:
    """The logarithm of a Gaussian's scale has information 2n, and does not move θ."""
    m = int(n is not None)
    zeros = xp.zeros((m, m), basis.dtype)
    root = zeros if n is None else zeros + (2 * n) ** -0.5
    return Information(root, xp.zeros((len(basis), m), basis.dtype), zeros, xp.zeros(m, bool))


@glue
def _combined(
    xp: Any,
    uncertainty: Uncertainty,
    at: Curvature,
    kept: Array,
    hypers: Hypers,
    meat: Meat | None,
    n: Array | None,
) -> Errors:
    """`n` is the total weight if least squares estimated its noise."""
    likelihood, (root, response, null, undetermined) = hypers
    directions, m, dtype = response @ root, len(root), at.basis.dtype
    factor, middle, freedom = xp.ones((), dtype), xp.eye(m, dtype=dtype), None
    if n is not None:
        freedom = (n - at.rank).astype(dtype)
        factor = likelihood.noise_scale**2 * n / freedom
    if meat is not None:
        directions = xp.hstack([at.basis * square_root(at.variance), directions])
        factor, middle = 0 * factor, meat.matrix
        if freedom is not None and meat.clusters is not None:
            freedom = xp.minimum(freedom, meat.clusters - 1)
    floor, open_ = meat and meat.floor, (response @ null)[kept]
    covariance = Covariance(uncertainty, factor, directions[kept], middle, floor, open_)

    own = middle[len(middle) - m :, len(middle) - m :]
    deviations = xp.where(undetermined, np.inf, square_root((root @ own * root).sum(axis=1)))
    stderr, blank = {}, 0 * uncertainty.curvature.variance.sum()
    for name in likelihood.estimate:
        value = likelihood.hyper[name]
        deviation = deviations[np.flatnonzero(marked(likelihood, [name]))].reshape(value.shape)
        stderr[name] = deviation * (value if name in likelihood.positive else 1) + blank
    redundant = (null != 0).any(axis=0).sum().astype(dtype)
    return Errors(covariance, stderr, freedom, meat and meat.clusters, redundant)
