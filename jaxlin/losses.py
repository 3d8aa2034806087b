"""Losses as plain array functions: each is `f(score, y)`, one value a row.

Class labels may be 0/1, booleans or ±1. To minimise a loss, negate it and pass it to
`jaxlin.likelihood`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlin._labels import by_name, check_alignment, column_names, offers, unmasked, unwrapped
from jaxlin._warnings import warn

__all__ = ["absolute", "cross_entropy", "perceptron", "sign", "squared", "zero_one"]


def squared(score: ArrayLike, y: ArrayLike) -> Array:
    """`(score − y)²`, whose minimiser is the conditional mean.

    Examples:
        >>> squared([1.0, 2.0], [3.0, 2.0]).tolist()
        [4.0, 0.0]
    """
    score, y = _floats(score, y)
    return (score - y) ** 2


def absolute(score: ArrayLike, y: ArrayLike) -> Array:
    """`|score − y|`, whose minimiser is the conditional median."""
    score, y = _floats(score, y)
    return jnp.abs(score - y)


def sign(score: ArrayLike) -> Array:
    """The sign rule: +1, −1, or 0 on the boundary."""
    return jnp.sign(_array(score))


def zero_one(score: ArrayLike, y: ArrayLike) -> Array:
    """1 where the predicted class is wrong. A score of exactly 0 predicts the negative class.

    Its gradient is zero almost everywhere, so no gradient method can learn from it. A label
    that is a fraction gives the share of that row which is wrong.
    """
    score, y = _floats(score, y)
    positive = _zero_or_one(y)
    return jnp.where(jnp.isnan(score), jnp.nan, jnp.where(score > 0, 1 - positive, positive))


def cross_entropy(score: ArrayLike, y: ArrayLike) -> Array:
    """`−y log σ(score) − (1 − y) log σ(−score)`, or `log(1 + exp(−y·score))` for ±1 labels.

    Its derivatives of every order keep their relative accuracy in both tails.
    """
    score, y = _floats(score, y)
    certain_and_right = jnp.isinf(score) & (_zero_or_one(y) == (score > 0))
    return jnp.where(certain_and_right, 0, _finite_cross_entropy(score, y))


def perceptron(score: ArrayLike, y: ArrayLike) -> Array:
    """`max(0, −y·score)` for ±1 labels. A step of SGD on it is the perceptron's update.

    A score of 0 counts as a mistake, with slope `−y`, so that training moves from zero.
    """
    score, y = _floats(score, y)
    margin = (2 * _zero_or_one(y) - 1) * score
    return jnp.where(margin > 0, 0.0, -margin)


def _floats(score: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    check_alignment(score=score, y=y)
    if (names := column_names(score)) and set(names) == set(column_names(y) or ()):
        y = by_name(y, names)
    score, y = 1.0 * _array(score), 1.0 * _array(y)
    if y.ndim == 2 and y.shape[1] == 1 and score.shape == y.shape[:1]:
        y = y[:, 0]  # a column of targets, which would otherwise broadcast to (n, n)
    elif y.ndim == 1 and score.shape == (*y.shape, 1) and y.shape != (1,):
        message = "score is a column, so each score meets every y. For pairs, pass score[:, 0]."
        warn(message)
    return score, y


def _array(value: ArrayLike) -> Array:
    value = unmasked(value)
    if offers(value, "to_numpy") or column_names(value):
        array = np.asarray(value)
        if array.dtype == object:  # nullable columns; only pandas can convert its own NA
            array = np.asarray((value if offers(value, "iloc") else array).astype(float))  # type: ignore[union-attr]
        value = array
    return jnp.asarray(unwrapped(value))


def _zero_or_one(y: Array) -> Array:
    """Labels in [0, 1], and NaN for what is no label."""
    return jnp.where(y == -1, 0.0, jnp.where((y >= 0) & (y <= 1), y, jnp.nan))


def _finite_cross_entropy(score: Array, y: Array) -> Array:
    positive = _zero_or_one(y)
    if_negative, if_positive = _softplus_both_ways(score)
    return positive * if_positive + (1 - positive) * if_negative


# Plain autodiff finds σ′ as σ(1 − σ), which cancels to 0 in the upper tail. Carrying σ(s) and
# σ(−s) side by side needs no subtraction, and costs one exponential.
@jax.custom_jvp
def _softplus_both_ways(s: Array) -> tuple[Array, Array]:
    shared = jnp.log1p(jnp.exp(-jnp.abs(s)))
    return jnp.maximum(s, 0) + shared, jnp.maximum(-s, 0) + shared


@jax.custom_jvp
def _sigmoid_both_ways(s: Array) -> tuple[Array, Array]:
    small = jnp.exp(-jnp.abs(s))
    large = 1 / (1 + small)
    return jnp.where(s > 0, 1.0, small) * large, jnp.where(s > 0, small, 1.0) * large


@_softplus_both_ways.defjvp
def _softplus_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple:
    (s,), (ds,) = primals, tangents
    p, q = _sigmoid_both_ways(s)
    return _softplus_both_ways(s), (p * ds, -q * ds)


@_sigmoid_both_ways.defjvp
def _sigmoid_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple:
    (s,), (ds,) = primals, tangents
    p, q = _sigmoid_both_ways(s)
    return (p, q), (p * q * ds, -p * q * ds)
