"""A proximal step for any optax optimiser that turns each slope into a step of its own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def proximal_step(
    update: Callable[[Any], tuple[Any, Any]], gradient: Any, rate: Any
) -> tuple[Any, Any]:
    """The next position and optimiser state. `update` maps a gradient to both, ignoring the kink.

    A coefficient ends above 0 if it would with the slope `gradient + rate`, below 0 if it would
    with `gradient − rate`, and otherwise at 0. For SGD that is soft thresholding. The optimiser
    remembers the subgradient that leads there, so its momentum dies away at the minimiser.
    """

    try:
        above = update(jax.tree.map(jnp.add, gradient, rate))[0]
    except (TypeError, ValueError) as error:
        if not any(name in str(error) for name in ("value", "_fn")):
            raise
        raise ValueError(
            "Under a prior with a kink, descent takes proximal steps, which an optimiser that "
            "searches along the objective cannot. Use optax.sgd or optax.adam, or leave the solver "
            "to jaxlin."
        ) from error
    below = update(jax.tree.map(jnp.subtract, gradient, rate))[0]

    def subgradient(slope: Any, rate: Any, above: Any, below: Any) -> Any:
        between = (above + below) / jnp.where(above < below, below - above, 1)
        return slope + rate * jnp.where(above > 0, 1, jnp.where(below < 0, -1, between))

    def end(above: Any, below: Any) -> Any:
        return jnp.where(above <= 0, jnp.minimum(below, 0), above)

    _, state = update(jax.tree.map(subgradient, gradient, rate, above, below))
    return jax.tree.map(end, above, below), state
