"""A posterior as the prior for the data that come next."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._infer.uncertainty import Uncertainty, triangular
from jaxlin._jax.control import escalate
from jaxlin._jax.stages import stage
from jaxlin._linalg.semidefinite import null_space, split
from jaxlin._model.model import Params
from jaxlin._model.priors.correlated import CorrelatedPrior, from_parts


def as_prior(uncertainty: Uncertainty, mean: Params, before: Any) -> CorrelatedPrior:
    """It has the dtype of the prior `before`, so that it can be a loop's carry."""
    if uncertainty.coordinates.shiftable is None:
        found, singular = _of_full_rank(uncertainty, mean)
        found = escalate(singular, found, _of_any_rank, uncertainty, mean)
    else:
        found = _of_any_rank(uncertainty, mean)
    if not isinstance(before, CorrelatedPrior):
        return found
    dtype = jax.dtypes.canonicalize_dtype(before.root.dtype)
    return jax.tree.map(lambda a: a if a.dtype == dtype else a.astype(dtype), found)


@stage
def _of_full_rank(uncertainty: Uncertainty, mean: Params) -> tuple[CorrelatedPrior, Array]:
    """Invert the covariance's root while the data are centred, where that loses no digits."""
    coordinates, triangle = uncertainty.coordinates, triangular(uncertainty.curvature)
    identity, none = jnp.eye(len(triangle), dtype=triangle.dtype), jnp.zeros_like(triangle[0])
    rounding = 16 * len(triangle) * jnp.finfo(triangle.dtype).eps
    singular = jnp.any(jnp.diag(triangle) ** 2 <= rounding**2 * jnp.sum(triangle**2, axis=0))
    root = lax.linalg.triangular_solve(
        triangle, coordinates.centred(identity), left_side=True, transpose_a=True
    )
    found = CorrelatedPrior(coordinates.joined(mean), root, identity, none, none)
    return found, singular | uncertainty.curvature.undetermined.any()


@stage
def _of_any_rank(uncertainty: Uncertainty, mean: Params) -> CorrelatedPrior:
    """What the data left undetermined is flat, and what has no variance otherwise is pinned."""
    c, uncentred = uncertainty.curvature, uncertainty.coordinates.uncentred
    open_ = uncentred(c.null_part(jnp.diag(c.undetermined).astype(c.basis.dtype)).T)
    lengths = jnp.sum(open_**2, axis=0)
    seen = null_space(jnp, open_ / jnp.where(lengths > 0, lengths, 1) @ open_.T)
    identity = jnp.eye(len(seen), dtype=seen.dtype)
    seen = jnp.where(c.undetermined.any(), seen, identity)
    flat = identity - seen
    covariance = seen @ uncertainty.unblanked() @ seen
    root, null, *_ = split(jnp, covariance, 8 * jnp.finfo(seen.dtype).eps)
    vector = uncertainty.coordinates.joined(mean)
    return from_parts(jnp, vector, root @ seen + 0 * covariance, null - flat, flat)
