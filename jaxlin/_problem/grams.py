"""The Gram matrix of the weighted rows, which serves every lane that shares them."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.lanes import everything, lane_stage
from jaxlin._jax.stages import shared
from jaxlin._linalg.gram import Gram, spectrum
from jaxlin._problem.blocks import Blocks
from jaxlin._problem.products import inner_products
from jaxlin._problem.rows import Rows


def design_only(rows: Rows) -> Rows:
    """Without the targets and offsets, so that lanes which differ in those share the work."""
    return rows.replace(y=rows.weights, offset=rows.weights)


def _square(rows: Rows) -> Array:
    """`Zᵀ diag(weights) Z`."""
    return rows.total(lambda block: block.square(block.weights))


def _kernel(rows: Rows) -> Array:
    """`S Z Zᵀ S` for `S = √weights` and the centred features, but raised along `S·1`.

    Centring makes that a null vector. No residual has a part along it, so any value serves.
    """
    root = jnp.sqrt(rows.weights)
    matrix = rows.across(Blocks.total, lambda block: inner_products(block * root[:, None]))
    if not rows.intercept:
        return matrix
    return matrix + jnp.outer(root, root) * jnp.trace(matrix) / rows.weights.sum() / len(root)


square, kernel = shared(lane_stage(_square, everything)), shared(lane_stage(_kernel, everything))
_spectrum = shared(lane_stage(spectrum, everything))


def diagonalised(matrix: Array, present: Any, wanted: bool) -> Gram:
    return Gram(matrix, _spectrum(matrix, present) if wanted else None)
