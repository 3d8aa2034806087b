"""What a first look at the rows shows. Two tables' statistics merge by `blocks.combine`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.lanes import lane_stage
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.support import SUPPORTS, Coding, by_row, coding, outside
from jaxlin._problem.blocks import Blocks, Largest, block_rows
from jaxlin._problem.rows import Rows

ONE_BLOCK, LEAST_BLOCKS = 2**16, 16  # entries of `X`; blocks, of any larger one


class Columns(NamedTuple):
    """Of `X − anchor`, over the rows with weight. About one row, a constant is exactly 0."""

    moment: Array
    largest: Largest


def _columns(X: Array, weights: Array, anchor: Array) -> Columns:
    """Blocks combine entry by entry, which is several times as fast as reducing each."""

    def entries(X: Array, weights: Array) -> Columns:
        gaps = jnp.where(weights[:, None] > 0, X - anchor, 0)
        return Columns(weights[:, None] * gaps, Largest(jnp.abs(gaps)))

    def of_block(i: Array) -> Columns:
        return entries(blocks.cut(i, X), jnp.where(blocks.fresh(i), blocks.cut(i, weights), 0))

    n, d = X.shape
    blocks = Blocks(n, min(block_rows(d, least=1), -(-n // LEAST_BLOCKS)))
    moment, largest = entries(X, weights) if X.size <= ONE_BLOCK else blocks.total(of_block)
    return Columns(jnp.ones(len(moment), X.dtype) @ moment, Largest(largest.value.max(axis=0)))


# It sees nothing but `X` and the weights, so that lanes which differ in the rest share it.
columns = lane_stage(_columns, lambda *args: args)


def anchor_row(X: Array, weights: Array) -> Array:
    """The heaviest row."""
    places = jnp.arange(len(X), dtype=jnp.int32)
    place = jnp.where(weights == weights.max(), places, len(X) - 1).min()  # `argmax` is slower
    if jax.device_count() == 1:
        return lax.dynamic_index_in_dim(X, place, keepdims=False)
    return jnp.where(places[:, None] == place, X, 0).sum(axis=0)  # indexing would gather `X`


class Targets(NamedTuple):
    """Of everything but `X`. The sums are weighted."""

    weight: Array
    rows: Array
    observed: Array
    offset: Array
    invalid: Array
    coding: Coding


def targets(likelihood: Likelihood, rows: Rows) -> Targets:
    """`rows.y` is as the user coded it."""
    support, weights, live = likelihood.support, rows.weights, rows.live
    bad = outside(support, rows.y) | ~by_row(jnp.isfinite(rows.offset), 1)
    return Targets(
        weight=weights.sum(),
        rows=live.sum(dtype=weights.dtype),
        observed=rows.sum(SUPPORTS[support].observed(likelihood.coded(jnp, rows.y))),
        offset=rows.sum(rows.offset),
        invalid=jnp.any((live & bad) | ~((weights >= 0) & (weights < jnp.inf))),
        coding=coding(support, rows.y, live),
    )


def level(likelihood: Likelihood, found: Targets) -> Array:
    """A typical score, less the offset. Of a real target nothing is known unless it is Gaussian."""
    unknown = likelihood.support == "real" and not likelihood.quadratic
    if unknown or found.observed.shape != found.offset.shape:
        return jnp.zeros_like(found.offset)
    score = SUPPORTS[likelihood.support].link(jnp, found.observed / found.weight)
    if likelihood.reference is not None:
        score -= score[likelihood.reference]
    score -= found.offset / found.weight
    return jnp.where(jnp.isfinite(score), score, 0)
