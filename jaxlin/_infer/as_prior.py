"""A posterior as the prior for the data that come next."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._infer.uncertainty import Uncertainty, triangular
from jaxlin._jax.control import escalate
from jaxlin._jax.derivatives import differentiated_as
from jaxlin._jax.pytree import select
from jaxlin._jax.stages import stage
from jaxlin._linalg.semidefinite import Split, null_space, split
from jaxlin._model.model import Model, Params
from jaxlin._model.priors.correlated import CorrelatedPrior, from_parts
from jaxlin._problem.assemble import penalty_of
from jaxlin._problem.coordinates import Coordinates
from jaxlin._problem.curvature import Curvature


def as_prior(uncertainty: Uncertainty, mean: Params, model: Model) -> CorrelatedPrior:
    """It has the dtype of the model's prior, so that it can be a loop's carry."""
    if uncertainty.coordinates.shiftable is None:
        found, singular = _of_full_rank(uncertainty, mean)
        found = escalate(singular, found, _of_any_rank, uncertainty, mean, model)
    else:
        found = _of_any_rank(uncertainty, mean, model)
    if not isinstance(model.prior, CorrelatedPrior):
        return found
    dtype = jax.dtypes.canonicalize_dtype(model.prior.root.dtype)
    return jax.tree.map(lambda a: a if a.dtype == dtype else a.astype(dtype), found)


def _inverted(uncertainty: Uncertainty, mean: Params) -> tuple[CorrelatedPrior, Array]:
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


def _inverted_safely(uncertainty: Uncertainty, mean: Params) -> tuple[CorrelatedPrior, Array]:
    """A singular root is not used, but its NaN would flow back into a gradient."""
    fixed = lax.stop_gradient(uncertainty)
    return _inverted(select(_inverted(fixed, mean)[1], fixed, uncertainty), mean)


_of_full_rank = stage(differentiated_as(_inverted, _inverted_safely))


@stage
def _of_any_rank(uncertainty: Uncertainty, mean: Params, model: Model) -> CorrelatedPrior:
    """What was pinned stays so, and what the data left undetermined is flat."""
    c, coordinates = uncertainty.curvature, uncertainty.coordinates
    pinned, many = _pins(model, coordinates), c.undetermined.any()
    whitening = _split_by_root(coordinates.uncentred(c.root().T)).whitening
    root = jnp.where(many, _hessian_root(c, coordinates), whitening) + 0 * c.variance.sum()
    flat = jnp.where(many, _split_by_root(jnp.hstack([root.T, pinned])).null, 0)
    return from_parts(jnp, coordinates.joined(mean), root, pinned, flat)


def _split_by_root(root: Array) -> Split:
    return split(jnp, root @ root.T, 8 * jnp.finfo(root.dtype).eps, root=root)


def _pins(model: Model, coordinates: Coordinates) -> Array:
    """The projector on what is held: by the prior, or as softmax's shift or reference."""
    penalty = penalty_of(model, coordinates.centre)
    free = penalty.free(jnp.eye(len(penalty.mean), dtype=penalty.mean.dtype)).T
    free = coordinates.replace(centre=0 * coordinates.centre).uncentred(free)
    return null_space(jnp, free @ free.T)


def _hessian_root(c: Curvature, coordinates: Coordinates) -> Array:
    """A square root of the Hessian in the user's parameters, for a curvature that has a `dual`."""
    identity = jnp.eye(len(c.basis), dtype=c.basis.dtype)
    held = c.prior_variance > 0
    of_prior = c.null_part(identity) * held * lax.rsqrt(jnp.where(held, c.prior_variance, 1))
    to_theta = coordinates.anchored(coordinates.centred(identity))
    turn = c.dual.T @ c.basis + jnp.diag(~jnp.any(c.dual != 0, axis=0))  # basis = span · turn
    of_data = jnp.linalg.solve(turn, c.dual.T).T
    of_data *= lax.rsqrt(jnp.where(c.variance > 0, c.variance, 1))
    tall = jnp.hstack([of_data, of_prior]).T @ to_theta
    return jnp.linalg.qr(lax.stop_gradient(tall))[0].T @ tall
