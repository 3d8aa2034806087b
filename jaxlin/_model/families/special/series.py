"""What is left of `log Γ` and `log1p` after their leading terms, found without subtracting."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

# B₂ₖ / (2k (2k − 1)), for the Bernoulli numbers B.
STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
NEAR_ZERO = 0.25  # beyond it, `x − log1p(x)` loses at most three bits


def is_double(x: Array) -> bool:
    return jnp.finfo(x.dtype).bits > 32


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """`Σ coefficients[k] · xᵏ` by Horner's rule, unrolled so that it fuses into one kernel."""
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def stirling_error(u: Array) -> Array:
    """`δ(x) = log Γ(x) − (x − ½) log x + x − ½ log 2π` at `x = 1/u`. It is smooth at `u = 0`.

    A small `x` is first raised by `N`, through `Γ(x + N) = x (x + 1) ⋯ (x + N − 1) Γ(x)`. Only
    logarithms are needed, so derivatives cost far less than those of `gammaln`.
    """
    shift = 8 if is_double(u) else 3
    small = u > 1 / shift
    x = 1 / jnp.where(small, u, 1)
    raised = 1 / (x + shift)
    product = math.prod((1 - k * raised for k in range(2, shift)), start=1 - raised)
    correction = (x + 0.5) * jnp.log1p(shift * u) - shift - jnp.log(product)
    v = jnp.where(small, raised, u)
    return v * polynomial(STIRLING, v * v) + jnp.where(small, correction, 0)


def log1p_remainder(x: Array, log1p: Array) -> Array:
    """`(x − log(1 + x)) / x²`, which is ½ at 0.

    The caller gives `log(1 + x)`, which it can form without rounding `1 + x` to 0. Near `x = 0`
    that is not used: there `log(1 + x) = 2 atanh(w)` with `w = x / (2 + x)`, a series in `w²`.
    """
    near = jnp.abs(x) < NEAR_ZERO
    small, large = jnp.where(near, x, 0), jnp.where(near, 1, x)
    k = 1 / (2 + small)
    w, terms = small * k, 9 if is_double(x) else 4
    series = k - 2 * k * k * w * polynomial([1 / (2 * j + 3) for j in range(terms)], w * w)
    return jnp.where(near, series, (1 - log1p / large) / large)


def poisson_peak(count: Array) -> Array:
    """The Poisson log-density of a count at its own mean: `−½ log(2π count) − δ(count)`, or 0."""
    safe = jnp.where(count == 0, 1, count)
    return jnp.where(count == 0, 0, -jnp.log(math.tau * safe) / 2 - stirling_error(1 / safe))


def poisson_drop(count: Array, excess: Array, log_ratio: Array) -> Array:
    """How far below `poisson_peak` the log-density lies at `mean = count + excess`.

    That is `excess − count · log_ratio`, for `log_ratio = log(mean / count)`: half the deviance.
    """
    near = jnp.abs(excess) < NEAR_ZERO * count
    x = jnp.where(near, excess, 0) / jnp.where(near, count, 1)
    far = excess - count * jnp.where(count == 0, 0, log_ratio)
    return jnp.where(near, excess * x * log1p_remainder(x, x), far)
