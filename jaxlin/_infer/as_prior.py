"""A posterior as the prior for the data that come next."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._infer.covariance_root import is_singular, triangular
from jaxlin._infer.uncertainty import Uncertainty
from jaxlin._jax.control import escalate
from jaxlin._jax.derivatives import differentiated_as
from jaxlin._jax.pytree import select
from jaxlin._jax.stages import stage
from jaxlin._linalg.semidefinite import null_space, split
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
    end = np.full((), len(found.mean) * model.intercept, found.root.dtype)
    found = found.replace(intercept_end=end)
    if not isinstance(model.prior, CorrelatedPrior):
        return found
    dtype = jax.dtypes.canonicalize_dtype(model.prior.root.dtype)
    return jax.tree.map(lambda a: a if a.dtype == dtype else a.astype(dtype), found)


def _inverted(uncertainty: Uncertainty, mean: Params) -> tuple[CorrelatedPrior, Array]:
    """Invert the covariance's root while the data are centred, where that loses no digits."""
    coordinates, triangle = uncertainty.coordinates, triangular(uncertainty.curvature)
    identity, none = jnp.eye(len(triangle), dtype=triangle.dtype), jnp.zeros_like(triangle[0])
    singular = is_singular(triangle, 16 * len(triangle) * jnp.finfo(triangle.dtype).eps)
    root = _whitening(triangle, coordinates)
    found = CorrelatedPrior(coordinates.joined(mean), root, identity, none, none)
    return found, singular | uncertainty.curvature.undetermined.any()


def _whitening(triangle: Array, coordinates: Coordinates) -> Array:
    """The precision's root in the user's parameters, from that of θ's covariance."""
    to_theta = _to_theta(coordinates, triangle)
    return lax.linalg.triangular_solve(triangle, to_theta, left_side=True, transpose_a=True)


def _to_theta(coordinates: Coordinates, like: Array) -> Array:
    return coordinates.anchored(coordinates.centred(jnp.eye(len(like), dtype=like.dtype)))


def _inverted_safely(uncertainty: Uncertainty, mean: Params) -> tuple[CorrelatedPrior, Array]:
    """A singular root is not used, but its NaN would flow back into a gradient."""
    fixed = lax.stop_gradient(uncertainty)
    return _inverted(select(_inverted(fixed, mean)[1], fixed, uncertainty), mean)


_of_full_rank = stage(differentiated_as(_inverted, _inverted_safely))


@stage
def _of_any_rank(uncertainty: Uncertainty, mean: Params, model: Model) -> CorrelatedPrior:
    """What was pinned stays so, and what the data left undetermined is flat."""
    c, coordinates = uncertainty.curvature, uncertainty.coordinates
    penalty, many = penalty_of(model, coordinates.centre), c.undetermined.any()
    identity = jnp.eye(len(c.basis), dtype=c.basis.dtype)
    free = penalty.free(identity).T
    pinned = _pins(free, coordinates)
    filled = _filled(c.root(), jnp.where(many, identity, identity - free))
    whitening = _whitening(jnp.linalg.qr(filled, mode="r"), coordinates)
    root = jnp.where(many, _hessian_root(c, coordinates), whitening) + 0 * c.variance.sum()
    held = jnp.hstack([root.T, pinned])
    flat = split(jnp, held @ held.T, 8 * jnp.finfo(root.dtype).eps, root=held).null
    return from_parts(jnp, coordinates.joined(mean), root, pinned, jnp.where(many, flat, 0))


def _filled(root: Array, pins: Array) -> Array:
    """A covariance's root, with some variance along its pins, which leaves the rest's precision."""
    sizes = jnp.linalg.norm(lax.stop_gradient(root), axis=0)
    sizes = jnp.where(sizes > 0, sizes, 1)
    across = lax.stop_gradient(pins) * sizes
    return jnp.vstack([root, across / sizes[:, None] * sizes])


def _pins(free: Array, coordinates: Coordinates) -> Array:
    """The projector on what is held: by the prior, or as softmax's shift or reference."""
    free = coordinates.replace(centre=0 * coordinates.centre).uncentred(free)
    return null_space(jnp, free @ free.T)


def _hessian_root(c: Curvature, coordinates: Coordinates) -> Array:
    """A square root of the Hessian in the user's parameters, for a curvature that has a `dual`."""
    identity = jnp.eye(len(c.basis), dtype=c.basis.dtype)
    held = c.prior_variance > 0
    of_prior = c.null_part(identity) * held * lax.rsqrt(jnp.where(held, c.prior_variance, 1))
    turn = c.dual.T @ c.basis + jnp.diag(~jnp.any(c.dual != 0, axis=0))  # basis = span · turn
    of_data = jnp.linalg.solve(turn, c.dual.T).T
    of_data *= lax.rsqrt(jnp.where(c.variance > 0, c.variance, 1))
    tall = jnp.hstack([of_data, of_prior]).T @ _to_theta(coordinates, identity)
    return jnp.linalg.qr(lax.stop_gradient(tall))[0].T @ tall
