"""Many classes: softmax regression."""

from numbers import Integral

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import xlogy

from jaxlin._model.families.declare import family
from jaxlin._model.likelihood import Likelihood


def categorical(classes: int, *, reference: int | None = None) -> Likelihood:
    """Softmax regression. Labels are 0 to `classes − 1`, or rows of probabilities.

    Args:
        classes: The number of classes, K. `coef` is (d, K), and `intercept` (K,).
        reference: A class whose score is held at 0, as R does. Without one, coefficients that
            the prior leaves free to shift sum to zero over the classes.
    """
    if not _is_integer(classes):
        raise TypeError(f"classes must be their number, as in categorical(3), not {classes!r}.")
    if classes < 2:
        raise ValueError(f"classes must be 2 or more, not {classes}.")
    if reference is not None and not (_is_integer(reference) and 0 <= reference < classes):
        raise ValueError(f"reference must be a class from 0 to {classes - 1}, not {reference!r}.")
    return family(
        _categorical,
        {},
        mean=_softmax,
        support="classes",
        scores=int(classes),
        targets=int(classes),
        log_concave=True,
        shift_invariant=reference is None,
        reference=None if reference is None else int(reference),
        variance=_variance,
        saturated=_saturated,
    )


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _log_softmax(score: Array) -> Array:
    """`gₖ − log1p(Σ exp(gⱼ))`, for the gaps `g` to the top score, summed over the other classes.

    Leaving the top class out of the sum means that no derivative ever forms `1 − p` for it.
    """
    top = jnp.arange(len(score)) == jnp.argmax(score)
    gap = jnp.where(top, 0, score - jnp.where(top, score, 0).sum())
    return gap - jnp.log1p(jnp.where(top, 0, jnp.exp(gap)).sum())


def _categorical(score: Array, y: Array) -> Array:
    return (y * _log_softmax(score)).sum()


def _softmax(score: Array) -> Array:
    return jnp.exp(_log_softmax(score))


def _variance(score: Array, y: Array) -> Array:
    """`p (1 − p)` for each class."""
    log_p = _log_softmax(score)
    return -jnp.exp(log_p) * jnp.expm1(log_p)


def _saturated(y: Array) -> Array:
    return xlogy(y, y).sum()
