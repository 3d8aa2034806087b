"""The lasso's minimiser of least norm, from any one of them and the columns' Gram matrix.

Take a minimiser, and independent columns that span its non-zeros. Any other that depends on those
gives a direction that changes no score. If `Σ rate · |θ|` is level along it too, that is a *tie*.
The minimisers are what the ties reach before a sign changes, so the least is a projection onto a
polytope. Its dual has a multiplier for each sign, and the active-set method finds those.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._linalg import active_set
from jaxlin._linalg.l1 import Quadratic, length, norms_of, rounding
from jaxlin._linalg.tolerances import tolerances
from jaxlin._linalg.triangles import diagonal_of, lower_factor, whitening


class LeastNorm(NamedTuple):
    """A Gram matrix has half the digits, so none of this holds unless the data do not see `probes`.

    Attributes:
        tied: The dependent coordinates that could move at no cost.
        probes: (p, 2): a blend of the directions, and the move, each over the size of its terms.
    """

    theta: Array
    tied: Array
    probes: Array
    sound: Array


def least_norm(
    gram: Array, theta: Array, dependent: Array, rate: Array, counted: Array
) -> LeastNorm:
    """`dependent` marks the coordinates to try, and `counted` those that are in the norm."""
    norms, precision = norms_of(diagonal_of(gram)), tolerances(theta).factor
    active = ((theta != 0) | (rate == 0)) & ~dependent
    basis = active_set.factored(gram, active.astype(theta.dtype)).basis
    null = jnp.diag(dependent) - basis.T @ (basis @ (gram * dependent))
    # An entry that is only noise would tie together columns in very different units.
    null = jnp.where(jnp.abs(null) * norms[:, None] > precision * norms, null, 0)

    rate = jnp.where(active | dependent, rate, 0)
    saved = (rate * jnp.sign(theta)) @ null
    cost, terms = rate * (theta == 0) - jnp.abs(saved), rate[:, None] * jnp.abs(null)
    tied = dependent & (jnp.abs(cost) <= tolerances(theta).resolved * terms.max(axis=0))
    sign = jnp.sign(jnp.where(tied & (theta == 0), -saved, theta)) * (rate > 0)
    least, found = _projected(theta, null * tied, tied, sign, counted)

    blend = jnp.where(dependent, 1 + jnp.cos(jnp.arange(len(theta), dtype=theta.dtype)) / 2, 0)
    spans = norms @ jnp.abs(null)
    blend = null @ jnp.where(dependent, blend / spans, 0) / length(blend)
    size = norms @ (jnp.abs(theta) * counted * (least != theta))
    probes = jnp.stack([blend, (least - theta) / jnp.where(size > 0, size, 1)], axis=1)

    # What the Gram matrix's own rounding can do to a cost, where the active columns are alike.
    blur = rounding(theta) * spans * (jnp.abs(basis @ (rate * jnp.sign(theta)) @ basis) @ norms)
    clear = ~dependent | tied | (cost > precision * terms.sum(axis=0) + blur)
    return LeastNorm(least, tied, probes, found & clear.all())


def _projected(
    theta: Array, ties: Array, tied: Array, sign: Array, counted: Array
) -> tuple[Array, Array]:
    """The least `θ + ties · t` that goes against no `sign`, and whether it was found."""
    squares = (ties.T * counted) @ ties + jnp.diag(~tied)
    ties = ties @ whitening(lower_factor(squares))
    moves = counted & jnp.any(ties != 0, axis=1)
    free, edges = theta - ties @ (theta * moves @ ties), sign[:, None] * ties

    # No entry of the answer passes `size`. So this rate, less an equal slope, only bars negatives.
    size, hessian = length(theta * moves), edges @ edges.T
    noise = rounding(theta) * size
    dual = Quadratic(hessian, sign * free - size, 0 * theta, noise / norms_of(diagonal_of(hessian)))
    bounded = moves & (sign != 0)
    found, _ = active_set.minimise(
        dual, jnp.where(bounded, size, jnp.inf), active_set.empty(0 * theta)
    )
    least = free + ties @ (found.theta @ edges)
    vanishes = bounded & ((found.theta > 0) | (sign * least <= noise))
    sound = rounding(theta) * diagonal_of(squares).max() <= tolerances(theta).factor
    return jnp.where(vanishes, 0, least), found.optimal & sound
