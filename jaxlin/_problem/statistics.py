"""What a first look at the rows shows. Two tables' statistics merge by `totals.combine`."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.devices import on_cpu
from jaxlin._linalg.tolerances import tolerances
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.support import SUPPORTS, Coding, by_row, coding, outside
from jaxlin._problem.blocks import Blocks, block_rows, strip_count
from jaxlin._problem.rows import Rows, finite
from jaxlin._problem.totals import Largest

RUNS, RUNS_IN_ALL = 8, 2**9  # in a block; in the table, as far as their size allows
MASKED = 4  # how far the mean offset may lie below that of the rows with events
RUN_ENTRIES = (2**9, 2**15)  # the least and the most


class Columns(NamedTuple):
    """Of `X − anchor`, over the rows with weight. About one row, a constant is exactly 0."""

    moment: Array
    largest: Largest


def columns(X: Array, weights: Array, anchor: Array) -> Columns:
    """A block is cut into a few runs, which combine entry by entry, as the blocks then do.

    That is several times as fast as reducing each column, and stores nothing for each lane and row.
    """
    d, (blocks, runs) = X.shape[1], _in_runs(*X.shape)
    shape = blocks.strips, runs, blocks.size // runs

    def of_block(i: Array) -> Columns:
        share = jnp.where(blocks.fresh(i), blocks.cut(i, weights), 0).reshape(*shape, 1)
        gaps = jnp.where(share > 0, blocks.cut(i, X).reshape(*shape, d) - anchor, 0)
        return Columns((share * gaps).sum(axis=1), Largest(jnp.abs(gaps).max(axis=1)))

    moment, largest = blocks.total(of_block)
    return Columns(moment.sum(axis=(0, 1)), Largest(largest.value.max(axis=(0, 1))))


def _in_runs(n: int, d: int) -> tuple[Blocks, int]:
    """The blocks, and the runs in each. For an accelerator, or few rows, each row is a run."""
    strips = strip_count(n)
    if not on_cpu() or n <= 4 * RUNS * strips:
        blocks = Blocks(n, block_rows(d))
        return blocks, blocks.size
    length = int(np.clip(n * d // RUNS_IN_ALL, *RUN_ENTRIES)) // max(d, 1) + 1
    return Blocks(n, RUNS * length * strips, multiple=RUNS), RUNS


def anchor_row(X: Array, weights: Array | None) -> Array:
    """The first of the heaviest rows. Each strip offers one, since indexing would gather `X`."""
    (n, d), strips = X.shape, strip_count(len(X))
    place: Any = np.int32(0)
    if weights is not None:  # `argmax` is slower
        place = jnp.where(weights == weights.max(), jnp.arange(n, dtype=jnp.int32), n - 1).min()
    if strips == 1:
        return lax.dynamic_index_in_dim(X, place, keepdims=False)
    strip, place = divmod(place, n // strips)
    offered = lax.dynamic_index_in_dim(X.reshape(strips, n // strips, d), place, 1, keepdims=False)
    return jnp.where(np.arange(strips)[:, None] == strip, offered, 0).sum(axis=0)


class Targets(NamedTuple):
    """Of everything but `X`. The sums are weighted."""

    weight: Array
    rows: Array
    observed: Array
    offset: Array
    offset_of_events: Array  # weighted by the observed counts too
    invalid: Array
    coding: Coding


def targets(likelihood: Likelihood, rows: Rows) -> Targets:
    """`rows.y` is as the user coded it."""
    support, weights, live = likelihood.support, rows.weights, rows.live
    bad = outside(support, rows.y) | ~by_row(jnp.isfinite(rows.offset), 1)
    observed = SUPPORTS[support].observed(likelihood.coded(jnp, rows.y))
    events = observed if observed.shape == rows.offset.shape else 0

    def total(values: Array) -> Array:
        """Unlike `rows.sum` it masks by no weights, so it copies nothing for each fold."""
        return jnp.tensordot(weights, finite(values), 1)

    return Targets(
        weight=weights.sum(),
        rows=live.sum(dtype=weights.dtype),
        observed=total(observed),
        offset=total(rows.offset),
        offset_of_events=total(events * rows.offset),
        invalid=jnp.any((live & bad) | ~((weights >= 0) & (weights < jnp.inf))),
        coding=coding(support, rows.y, live),
    )


def level(likelihood: Likelihood, found: Targets) -> Array:
    """A typical score, less the offset. For a robust loss, the mean target need not show one."""
    if likelihood.robust or found.observed.shape != found.offset.shape:
        return jnp.zeros_like(found.offset)
    score = _typical_score(likelihood, found.observed / found.weight)
    if likelihood.reference is not None:
        score -= score[likelihood.reference]
    offset = found.offset / found.weight
    if not SUPPORTS[likelihood.support].continuous:  # a vast negative offset rules an event out
        offset = jnp.fmax(offset, found.offset_of_events / found.observed - MASKED)
    if likelihood.linked:
        offset = jnp.where(jnp.abs(offset) < tolerances(offset).mask, offset, 0)
    score -= offset
    return finite(score)


def _typical_score(likelihood: Likelihood, mean: Array) -> Array:
    """The usual link of the mean target, unless a user's density speaks for another.

    Other links need a score above 0, as the identity does, or below 0, as a probability's log does.
    A measurement has units too, so there a possible score may be far off, and the likeliest wins.
    """
    support = SUPPORTS[likelihood.support]
    usual = support.link(jnp, mean)
    if not (likelihood.may_vanish and likelihood.linked) or likelihood.score_shape:
        return usual
    powers = (1, -1, -2) if support.continuous else (1,)
    scores = jnp.stack([usual, *(sign * mean**power for power in powers for sign in (1, -1))])
    loss = likelihood.loss(scores[:, None], support.near(jnp, mean)).sum(axis=1)
    rank = jnp.where(jnp.isfinite(loss), loss if support.continuous else 0, jnp.inf)
    return scores[rank.argmin()]
