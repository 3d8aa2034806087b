"""A likelihood averaged over K jointly Gaussian scores, by a fixed quasi-random rule."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._model.likelihood import Likelihood

NODES = 2**11
ROWS_AT_ONCE = 32


@functools.cache
def _nodes(scores: int) -> np.ndarray:
    """Sobol points as standard normal ones, mirrored, with exactly the right covariance."""
    from scipy.stats import qmc  # here, as it is slow to import

    half = qmc.MultivariateNormalQMC(np.zeros(scores), seed=0).random(NODES // 2)
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return np.vstack([half, -half])


def _over_nodes(fn: Callable[..., Any], score: Array, covariance: Array, *y: Array) -> Any:
    """`fn(scores at all nodes, *y)` for each row."""
    nodes, identity = (
        _nodes(score.shape[1]).astype(score.dtype),
        np.eye(score.shape[1], dtype=score.dtype),
    )

    def one_row(row: tuple) -> Any:
        score, covariance, *y = row
        info = jnp.finfo(score.dtype)  # a held score, or a free shift, has no variance
        floor = 8 * len(score) * info.eps * jnp.trace(covariance) + info.tiny**0.5
        return fn(score + nodes @ jnp.linalg.cholesky(covariance + floor * identity).T, *y)

    return lax.map(one_row, (score, covariance, *y), batch_size=ROWS_AT_ONCE)


def mean(likelihood: Likelihood, score: Array, covariance: Array) -> Array:
    return _over_nodes(lambda s: likelihood.means(s).mean(axis=0), score, covariance)


def loss(likelihood: Likelihood, score: Array, covariance: Array, y: Array) -> Array:
    def average(scores: Array, y: Array) -> Array:
        return np.log(NODES).item() - jax.nn.logsumexp(-likelihood.loss(scores, y))

    return _over_nodes(average, score, covariance, y)


def mean_quantiles(likelihood: Likelihood, score: Array, covariance: Array, tail: Array) -> Any:
    levels = jnp.stack([tail, 1 - tail]).astype(score.dtype)
    return _over_nodes(
        lambda s: tuple(jnp.quantile(likelihood.means(s), levels, 0)), score, covariance
    )
