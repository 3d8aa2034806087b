"""A likelihood averaged over K jointly Gaussian scores, by a fixed quasi-random rule."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.control import while_loop
from jaxlin._linalg.balanced import tempered_step
from jaxlin._linalg.factor import Factor
from jaxlin._model.likelihood import Likelihood

NODES = 2**11
ROWS_AT_ONCE = 32
STEPS, LEAST_GAIN = 50, 1e-3  # of the search for a peak, which only places the nodes
LENGTHS = 0.25 ** np.arange(12)


@functools.cache
def _nodes(scores: int) -> np.ndarray:
    """Sobol points as standard normal ones, mirrored, with exactly the right covariance."""
    from scipy.stats import qmc  # here, as it is slow to import

    half = qmc.MultivariateNormalQMC(np.zeros(scores), seed=0).random(NODES // 2)
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return np.vstack([half, -half])


def _each_row(fn: Callable[..., Any], score: Array, covariance: Array, *y: Array) -> Any:
    """`fn(score, root, nodes, *y)`, where the scores at the nodes are `score + nodes @ root.T`."""
    scores, info = score.shape[1], jnp.finfo(score.dtype)
    nodes, identity = _nodes(scores).astype(score.dtype), np.eye(scores, dtype=score.dtype)

    def one_row(row: tuple) -> Any:
        score, covariance, *y = row
        # A held score, or a free shift, has no variance. Each score may have its own units.
        floor = 8 * scores * info.eps * jnp.diag(covariance) + info.tiny**0.5
        return fn(score, jnp.linalg.cholesky(covariance + floor * identity), nodes, *y)

    return lax.map(one_row, (score, covariance, *y), batch_size=ROWS_AT_ONCE)


def over_nodes(fn: Callable[[Array], Any], score: Array, covariance: Array) -> Any:
    """`fn(scores at all nodes)` for each row."""
    return _each_row(lambda score, root, nodes: fn(score + nodes @ root.T), score, covariance)


def mean(likelihood: Likelihood, score: Array, covariance: Array) -> Array:
    return over_nodes(lambda s: likelihood.means(s).mean(axis=0), score, covariance)


def loss(likelihood: Likelihood, score: Array, covariance: Array, y: Array) -> Array:
    """`−log E p(y | s)`."""
    if not likelihood.quadratic:
        return _each_row(functools.partial(_sampled_loss, likelihood), score, covariance, y)
    value, g, h = likelihood.terms(score, y)
    step, widening = tempered_step(covariance, h, g)
    return value + (jnp.linalg.slogdet(widening)[1] - jnp.sum(g * step, axis=1)) / 2


class Integrand(NamedTuple):
    """`p(y | score + root z) N(z)` for one row, which is `exp(−cost(z))` but for N's constant."""

    likelihood: Likelihood
    score: Array
    root: Array
    y: Array

    def cost(self, z: Array) -> Array:
        loss = self.likelihood.loss(self.score + z @ self.root.T, self.y)
        return loss + jnp.sum(z**2, axis=-1) / 2

    def local(self, z: Array) -> tuple[Array, Factor]:
        """The cost's gradient, and its Hessian's factor with the loss's curvature made positive."""
        _, g, h = self.likelihood.terms(self.score + self.root @ z, self.y)
        values, vectors = jnp.linalg.eigh(self.root.T @ h @ self.root)
        values = 1 + jnp.abs(values)
        return z + g @ self.root, Factor(vectors, 1 / values, jnp.log(values).sum())

    def peak(self) -> Array:
        """By Newton's method, with the best of several lengths for each step."""

        def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            z, _, steps = state
            gradient, factor = self.local(z)
            step = factor.solve(gradient)
            trials = jnp.vstack([z, z - LENGTHS.astype(z.dtype)[:, None] * step])
            costs = self.cost(trials)
            best = jnp.argmin(jnp.where(jnp.isnan(costs), jnp.inf, costs))
            return trials[best], costs[0] - costs[best], steps + 1

        zero = jnp.zeros_like(self.score)
        first = zero, zero[0] + jnp.inf, jnp.int32(0)
        return while_loop(lambda s: (s[1] > LEAST_GAIN) & (s[2] < STEPS), advance, first)[0]


def _sampled_loss(
    likelihood: Likelihood, score: Array, root: Array, nodes: Array, y: Array
) -> Array:
    """Importance sampling, since a sharp likelihood or an unlikely `y` would meet no plain node.

    Half the nodes come from Laplace's approximation to the integrand. The others have the
    posterior's own width, which bounds the weights.
    """
    integrand = Integrand(likelihood, score, root, y)
    fixed = lax.stop_gradient(integrand)
    peak = fixed.peak()
    (basis, variance, log_det), centre = fixed.local(peak)[1], peak * likelihood.log_concave
    z = jnp.vstack([peak + nodes @ (basis * jnp.sqrt(variance)).T, centre + nodes])
    narrow = (log_det - ((z - peak) @ basis) ** 2 @ (1 / variance)) / 2
    proposal = jnp.logaddexp(narrow, -jnp.sum((z - centre) ** 2, axis=1) / 2)
    return math.log(NODES) - jax.nn.logsumexp(-integrand.cost(z) - proposal)


def mean_quantiles(likelihood: Likelihood, score: Array, covariance: Array, tail: Array) -> Any:
    levels = jnp.stack([tail, 1 - tail]).astype(score.dtype)
    return over_nodes(
        lambda s: tuple(jnp.quantile(likelihood.means(s), levels, 0)), score, covariance
    )
