"""Replacing each separable fit of the study by the limit of MAP, which the data alone decide."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin._jax.pytree import traced
from jaxlin._jax.stages import namespace
from jaxlin._linalg.tolerances import tolerances
from jaxlin._model.status import Status
from jaxlin._study.fits import Fits
from jaxlin._study.margin import Limit, limit
from jaxlin._study.splits import Dataset
from jaxlin.features import Standardizer

# The targets whose likelihood can rise for ever as a score runs away.
SUPPORTS = ("binary", "trials", "count", "classes")


def limits(
    likelihood: Any,
    prior: Any,
    rows: Dataset,
    orders: Any,
    sizes: Any,
    scaling: Standardizer,
    fits: Fits,
) -> Limit | None:
    """A `Limit` in the shape of `fits.theta`. Its direction is 0 unless the fit is separable."""
    if likelihood.support not in SUPPORTS:
        return None
    run = functools.partial(_on_host, likelihood.support, likelihood.reference)
    arguments = (
        _flat_features(prior),
        rows,
        orders,
        sizes,
        scaling,
        fits._replace(likelihood=None),
    )
    if not traced(arguments):
        return run(*arguments)
    like = jax.ShapeDtypeStruct(fits.theta.shape, fits.theta.dtype)
    found = jax.pure_callback(
        run, Limit(like, like), *lax.stop_gradient(arguments), vmap_method="sequential"
    )
    separable = (fits.status == Status.SEPARABLE)[..., None, None]
    return found._replace(finite=jnp.where(separable, found.finite, fits.theta))


def _flat_features(prior: Any) -> Any:
    """The features that the prior leaves free at every scale, as far as it declares them."""
    return np.False_ if prior.dense else prior.scale == np.inf


def _on_host(support: str, reference: int | None, *arguments: Any) -> Limit:
    flat, rows, orders, sizes, scaling, fits = jax.tree.map(np.asarray, arguments)
    held = _held(support, rows.y)
    implicit = int(support != "classes")  # one score is class 1's, and class 0's is held at 0
    finite, direction = fits.theta.copy(), np.zeros_like(fits.theta)
    for repeat, size, prior in np.argwhere(fits.status == Status.SEPARABLE):
        at, train = (repeat, size, prior), orders[repeat, : sizes[size]]
        train = train[(rows.weights[train] > 0) & held[train].any(axis=1)]
        X = (rows.X[train].astype(float) - scaling.mean[at[:2]]) / scaling.scale[at[:2]]
        is_mle = fits.scale[at] == np.inf
        last = np.pad(fits.theta[at].astype(float), ((0, 0), (implicit, 0)))
        fixed, allowed = 0 if implicit else reference, possible(rows.offset[train])
        found = limit(X * (is_mle | flat), held[train], last, fixed, allowed)
        direction[at] = np.diff(found.direction) if implicit else found.direction
        if is_mle:  # otherwise the prior decides the finite part
            finite[at] = found.finite[:, implicit:]
    return Limit(finite, direction)


def possible(offset: Any) -> Any:
    """The classes that each row's offset does not rule out, (n, K). One score has two."""
    if offset.ndim == 1:
        offset = namespace(offset).column_stack([0 * offset, offset])
    return offset >= offset.max(axis=1, keepdims=True) - tolerances(offset).mask


def _held(support: str, y: np.ndarray) -> np.ndarray:
    """The classes that each row holds. A count's score cannot run to `+inf`: it holds class 0."""
    if support == "classes":
        return y > 0
    if support == "trials":
        return np.column_stack([y[:, 0] < y[:, 1], y[:, 0] > 0])
    return np.column_stack([(y < 1) | (support == "count"), y > 0])
