"""What the families' declarations share."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._model.declare import likelihood
from jaxlin._model.likelihood import Likelihood


class DefaultScale(np.ndarray):
    """A scale that the user did not choose. It is an array like any other, but a fit checks it."""

    @property
    def at(self) -> Any:
        """It stays among the JAX arrays of a fit, and so answers as they do."""
        return jnp.asarray(self).at

    def block_until_ready(self) -> "DefaultScale":
        return self

    def __round__(self, digits: int | None = None) -> Any:
        return round(float(self), digits)


UNIT: Any = float("1")  # a new object, which is recognised by its identity


def family(log_prob: Callable[..., Array], hyper: dict[str, Any], **declared: Any) -> Likelihood:
    """A likelihood whose hyperparameters are each one positive number, or `None` to estimate."""
    made = likelihood(log_prob, hyper=hyper, positive=tuple(hyper), **declared)
    for name, value in made.hyper.items():
        if value is not None and value.ndim:
            raise ValueError(
                f"{name} must be one number, not shape {value.shape}. To try many, use "
                "jax.vmap; to trust some rows more than others, use weights."
            )
    defaults = (name for name, value in hyper.items() if value is UNIT)
    made = made.with_hyper({name: np.ones(()).view(DefaultScale) for name in defaults})
    return made.replace(may_vanish=False)


def additive(log_prob: Callable[..., Array], hyper: dict[str, Any], **declared: Any) -> Likelihood:
    """A family for `y = score + scale · noise`."""
    return family(log_prob, hyper, mean=identity, noise="scale", **declared)


def identity(score: Array, **_: Array) -> Array:
    return score


def exp(score: Array, **_: Array) -> Array:
    return jnp.exp(score)
