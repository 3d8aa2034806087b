"""The middle of the sandwich `H⁻¹ (Σ ψ ψᵀ) H⁻¹`, where ψ is a row's gradient or a cluster's.

It is measured in a basis that whitens the joint information, so the bread is that basis.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._infer.covariance import Information
from jaxlin._jax.lanes import everything
from jaxlin._jax.pytree import Static
from jaxlin._linalg.compensated import segment_sum
from jaxlin._linalg.tolerances import tolerances
from jaxlin._model.likelihood import Likelihood
from jaxlin._problem import objective
from jaxlin._problem.curvature import Curvature, square_root
from jaxlin._problem.problem import Problem, over_rows
from jaxlin._problem.products import outer_sum
from jaxlin._problem.profile import from_phi, to_phi

KINDS = ("HC0", "HC1", "HC3")


class Hypers(NamedTuple):
    """The likelihood at its estimates, and the information about them."""

    likelihood: Likelihood
    information: Information


class Meat(NamedTuple):
    """`matrix` is (k + m, k + m), with its correction for small samples.

    Its eigenvalues below `floor` are rounding: there the gradients vanish, or cancel in each group.
    """

    matrix: Array
    floor: Array
    clusters: Array | None


def _meat(
    problem: Problem,
    theta: Array,
    at: Curvature,
    hypers: Hypers,
    groups: Array | None,
    kind: Static,
) -> Meat:
    weights, rank = problem.telling.weights, at.rank.astype(theta.dtype)
    n, spare = weights.sum(), weights.sum() - rank
    # In least squares, θ's places of ψ are in the units of y, and the noise's has none.
    of_theta = slice(len(at.variance))

    def gradients(block: Problem) -> Array:
        return _gradients(block, theta, at, hypers, kind.value == "HC3")

    def floor(squares: Array) -> Array:
        return tolerances(theta).cancelled * squares[of_theta].sum() / jnp.maximum(rank, 1)

    def products(block: Problem) -> Array:
        psi = gradients(block)
        return outer_sum(block.rows.weights[:, None] * psi, psi)

    if groups is None:
        matrix = problem.total(products)
        least = floor(matrix.diagonal())
        return Meat(matrix * (n / spare if kind.value == "HC1" else 1), least, None)
    psi = weights[:, None] * problem.each(gradients)
    sums = segment_sum(psi, groups)
    count = jnp.sum(jax.ops.segment_sum(weights, groups, len(groups)) > 0, dtype=theta.dtype)
    factor = count / jnp.where(count > 1, count - 1, jnp.nan)
    matrix = outer_sum(sums, sums) * factor * ((n - 1) / spare if kind.value == "HC1" else 1)
    whole = sums.sum(axis=0)[of_theta]  # it should be 0, so it shows the rounding of θ and of sums
    least = floor(jnp.sum(psi**2, axis=0) + matrix.diagonal()) + 4 * whole @ whole
    return Meat(matrix, least, count)


meat = over_rows(_meat, everything)


def _gradients(block: Problem, theta: Array, at: Curvature, hypers: Hypers, hc3: bool) -> Array:
    """Each row's ψ, (n, k + m). HC3 takes the slope where the row's score would be without it."""
    rows, score, scores = block.rows, objective.row_scores(block, theta), block.likelihood.scores
    _, g, h = objective.row_terms(block, score)
    basis = block.seen(at.basis) * square_root(at.variance)
    U = rows.whitened(basis).reshape(len(g), scores, -1)
    g = g.reshape(len(g), scores, 1)
    if hc3:
        share = rows.one_repeat[:, None, None]
        complement = (
            jnp.eye(scores, dtype=g.dtype) - share * h.reshape(-1, scores, scores) @ U @ U.mT
        )
        inverse = 1 / complement if scores == 1 else jnp.linalg.inv(complement)
        alone = jnp.trace(jnp.abs(inverse), axis1=1, axis2=2) * tolerances(g).complement > 1
        g = inverse @ g * jnp.where(alone, jnp.nan, 1)[:, None, None]
    psi, (likelihood, information) = jnp.sum(U * g, axis=1), hypers
    if not likelihood.estimate:
        return psi

    def losses(phi: Array) -> Array:
        moved = likelihood.with_hyper(from_phi(likelihood, phi))
        return objective.row_losses(block.replace(likelihood=moved), score)

    direct = jax.jacfwd(losses)(to_phi(likelihood))
    through_theta = rows.whitened(information.response).reshape(len(g), scores, -1) * g
    profiled = jnp.where(jnp.isfinite(direct), direct, 0) + through_theta.sum(axis=1)
    return jnp.hstack([psi, profiled @ information.root])
