"""Named hyperparameters, as likelihoods and priors hold and check them."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._jax.pytree import traced


def hyperparameter(name: str, value: Any) -> Any:
    """Give `1`, `1.0` and `np.float32(1)` one type, so that they share one compiled program."""
    if traced(value):
        array = value if isinstance(value, jax.Array) else jnp.asarray(value)
        if not jnp.issubdtype(array.dtype, jnp.floating):
            return array.astype(float)
        return array if array.dtype.itemsize >= 4 else array.astype(np.float32)  # it gets squared
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked values. Fill them in.")
    if (dtype := np.asarray(value).dtype).kind not in "biuf" and dtype != jnp.bfloat16:
        raise TypeError(f"{name} must be a real number or an array of them, not {value!r}.")
    return np.array(value, np.float64)


def names_in(argument: str, names: Sequence[str], hyper: dict[str, Any]) -> tuple[str, ...]:
    names = (names,) if isinstance(names, str) else tuple(names)
    if missing := set(names) - set(hyper):
        raise ValueError(f"{argument} names {sorted(missing)}, which hyper does not hold.")
    return names


def validity(hyper: dict[str, Any], positive: Sequence[str], limits: Sequence[str] = ()) -> dict:
    """Whether each known value is valid. The `positive` ones may be `inf` only as `limits`."""

    def valid(name: str, value: Any) -> Any:
        if name not in positive:
            return value == value
        return (value > 0) & ((value < np.inf) | (name in limits))

    return {name: valid(name, value).all() for name, value in hyper.items() if value is not None}


def check_hyper(
    hyper: dict[str, Any], positive: Sequence[str], limits: Sequence[str] = (), whose: str = ""
) -> None:
    for name, valid in validity(hyper, positive, limits).items():
        if not traced(valid) and not valid:
            rule = "above 0" if name in limits else "finite and above 0"
            rule = rule if name in positive else "a number"
            raise ValueError(f"{whose}{name} must be {rule}, not {hyper[name]}.")
