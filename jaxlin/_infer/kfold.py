"""Random folds."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._input.arrays import check_key
from jaxlin._input.groups import group_codes
from jaxlin._input.limits import check_size
from jaxlin._jax.pytree import traced, whole_number
from jaxlin._jax.stages import stage
from jaxlin._labels import check_alignment
from jaxlin._warnings import warn

BLUR = 0.25


def kfold(key: Array, n: int, k: int, *, stratify: Any = None, groups: Any = None) -> Array:
    """Random folds for `cross_validate`: boolean, (k, n), with each row held out once.

    Args:
        key: A JAX random key.
        n: The number of rows.
        k: The number of folds.
        stratify: A class for each row. Every fold then gets its share of each class.
        groups: A group for each row. A group's rows then stay in one fold.
    """
    check_key(key)
    n = whole_number("n", n, "It is the number of rows, such as len(X).")
    k = whole_number("k", k, 'It sets a shape, so sweep over it with static=["k"].' * traced(k))
    if not 2 <= k <= n:
        raise ValueError(f"k must be a whole number from 2 to the number of rows, not {k} of {n}.")
    check_size((k, n), np.dtype(bool), purpose="kfold", remedy="Use fewer folds, or loo.")
    check_alignment(stratify=stratify, groups=groups)
    classes = np.zeros(n, int) if stratify is None else group_codes("stratify", stratify, n)
    if stratify is not None and not traced(classes) and np.sum(np.bincount(classes) == 1) > n / 2:
        warn(
            "Most rows of stratify are alone in their class, so another key gives much the same "
            "folds. To stratify by a continuous y, cut it into a few bins first."
        )
    if groups is None:
        return _by_row(key, classes, np.arange(k))
    return _by_group(key, k, classes, group_codes("groups", groups, n))


@stage
def _by_row(key: Array, classes: Any, folds: Any) -> Array:
    """Shuffle the rows, and deal out each class in turn."""
    order = jax.random.permutation(key, len(classes))
    order = order[jnp.argsort(classes[order], stable=True)]
    return (
        jnp.zeros_like(order).at[order].set(jnp.arange(len(order)) % len(folds)) == folds[:, None]
    )


def _by_group(key: Array, k: int, classes: Any, groups: Any) -> Array:
    """Deal out the groups, large ones first, each to the fold that has least of its classes."""
    if traced((classes, groups)):
        raise ValueError("Grouped folds need concrete labels: make them outside jit and vmap.")
    if groups.max() + 1 < k:
        raise ValueError(f"groups has only {groups.max() + 1} groups, too few for {k} folds.")
    counts = np.zeros((groups.max() + 1, classes.max() + 1))
    np.add.at(counts, (groups, classes), 1)
    return _deal(key, counts / counts.sum(axis=0), groups, np.arange(k))


@stage
def _deal(key: Array, shares: Array, groups: Array, folds: Any) -> Array:
    """The sizes are blurred for sorting, or groups that all differ would ignore the key."""
    order = jax.random.permutation(key, len(shares))
    order = order[jnp.argsort(-shares[order].sum(axis=1) * np.linspace(1, BLUR, len(shares)))]

    def deal(held: Array, share: Array) -> tuple[Array, Array]:
        fold = jnp.argmin(jnp.where(held.any(axis=1), held @ share, -1))
        return held.at[fold].add(share), fold

    _, dealt = lax.scan(deal, jnp.zeros((len(folds), shares.shape[1])), shares[order])
    return jnp.zeros_like(dealt).at[order].set(dealt)[groups] == folds[:, None]
