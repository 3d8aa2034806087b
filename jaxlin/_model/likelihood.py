"""A likelihood: the log-density of one row, and what is declared about it."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlin._jax.pytree import hyperparameter, pytree, static, traced

RowFunction = Callable[..., Any]
SUPPORTS = ("real", "binary", "count", "positive", "trials", "weighted", "classes")


@pytree
class Likelihood:
    """Made by `likelihood`, whose arguments these fields hold.

    `estimated` marks a noise scale that came from the data.
    """

    hyper: dict[str, Any]
    density: RowFunction = static()
    mean: RowFunction | None = static(repr=False)
    cdf: RowFunction | None = static(repr=False)
    smoothed: RowFunction | None = static(repr=False)
    support: str = static()
    quadratic: bool = static()
    positive: tuple[str, ...] = static(repr=False)
    estimated: bool = static(default=False)
    estimate: Sequence[str] = static(default=(), repr=False)
    targets: int = static(default=1, repr=False)
    scores: int = static(default=1, repr=False)
    log_concave: bool = static(default=False, repr=False)
    noise: str | None = static(default=None, repr=False)
    variance: RowFunction | None = static(default=None, repr=False)
    response: RowFunction | None = static(default=None, repr=False)
    saturated: RowFunction | None = static(default=None, repr=False)
    dispersion: str | None = static(default=None, repr=False)
    limits: Sequence[str] = static(default=(), repr=False)
    shift_invariant: bool = static(default=False, repr=False)
    reference: int | None = static(default=None, repr=False)

    def log_prob(self, score: ArrayLike, y: ArrayLike) -> Array:
        """The log-density of each row. `score` and `y` broadcast."""
        if self.unknown:
            raise ValueError(
                "The noise scale is unknown. Give one, as in gaussian(1.0), or use the "
                "model of a fit, which holds the estimate."
            )
        return _log_prob(self, jnp.asarray(score), jnp.asarray(y))

    @property
    def unknown(self) -> bool:
        """Whether the noise scale is still to be estimated."""
        return "scale" in self.hyper and self.hyper["scale"] is None

    def __deepcopy__(self, memo: dict) -> "Likelihood":
        """Share the functions: a copy of a jitted one is a new function, and compiles anew."""
        return dataclasses.replace(self, hyper=copy.deepcopy(self.hyper, memo))

    def with_scale(self, scale: Any, *, estimated: bool = False) -> "Likelihood":
        return dataclasses.replace(self, hyper={**self.hyper, "scale": scale}, estimated=estimated)

    def rowwise(self, function: RowFunction, *columns: Array) -> Array:
        """Apply one of the declared functions of one row to arrays of rows."""

        def one_row(*values: Array) -> Array:
            result = jnp.asarray(function(*values, **self.hyper))
            if result.shape:
                raise ValueError(
                    f"A likelihood's functions must give one number for one row, not shape "
                    f"{result.shape}. To vary a hyperparameter use jax.vmap; to vary rows, weights."
                )
            return result.astype(jnp.result_type(*columns))

        return jnp.vectorize(one_row)(*columns)

    @jax.jit  # traced once, however many solvers ask
    def terms(self, score: Array, y: Array) -> tuple[Array, Array, Array]:
        """Each row's loss `−log p`, and its slope and curvature in the score."""
        ones = jnp.ones_like(score)

        def loss_and_slope(score: Array) -> tuple[Array, Array]:
            return jax.jvp(lambda s: -self.rowwise(self.density, s, y), (score,), (ones,))

        (loss, slope), (_, curvature) = jax.jvp(loss_and_slope, (score,), (ones,))
        return loss, slope, curvature

    def coded(self, y: Array) -> Array:
        """Targets as `density` receives them: a label of −1 becomes 0."""
        return jnp.where(y == -1, 0, y) if self.support == "binary" else y


@jax.jit
def _log_prob(likelihood: Likelihood, score: Array, y: Array) -> Array:
    dtype = jnp.result_type(1.0 * score, y, jnp.float32)
    score, y = jnp.broadcast_arrays((1.0 * score).astype(dtype), y.astype(dtype))
    return likelihood.rowwise(likelihood.density, score, likelihood.coded(y))


def likelihood(
    log_prob: RowFunction,
    *,
    hyper: Mapping[str, Any] | None = None,
    mean: RowFunction | None = None,
    support: str = "real",
    quadratic: bool = False,
    positive: Sequence[str] = (),
    cdf: RowFunction | None = None,
    smoothed: RowFunction | None = None,
    estimate: Sequence[str] = (),
    targets: int = 1,
    scores: int = 1,
    log_concave: bool = False,
    noise: str | None = None,
    variance: RowFunction | None = None,
    response: RowFunction | None = None,
    saturated: RowFunction | None = None,
    dispersion: str | None = None,
    limits: Sequence[str] = (),
    shift_invariant: bool = False,
    reference: int | None = None,
) -> Likelihood:
    """Make a likelihood from the log-density of one row.

    Define the functions once, outside any loop: a new function object compiles anew.

    Args:
        log_prob: `log_prob(score, y, **hyper)`, written with `jax.numpy`.
        hyper: Hyperparameters by name. They can be mapped over and differentiated.
        mean: `mean(score, **hyper)`, the expected response. `predict` needs it.
        support: "real", "binary" or "count". A binary `log_prob` receives labels as 0/1.
        quadratic: Whether `log_prob` is quadratic in the score, so that `exact()` applies.
        positive: The hyperparameters that are invalid unless above zero.
        cdf: `cdf(score, y, **hyper)`. It gives intervals for a new observation.
        smoothed: For a density with a kink, `smoothed(score, y, width, **hyper)`: a smooth one
            that tends to it as `width` falls to 0. `fit` follows it to the limit.

    Examples:
        >>> import jax
        >>> def probit(score, y):
        ...     return jax.scipy.special.log_ndtr((2 * y - 1) * score)
        >>> own = likelihood(probit, mean=jax.scipy.special.ndtr, support="binary")
        >>> round(float(own.log_prob(0.0, 1)), 4)
        -0.6931
    """
    if not callable(log_prob):
        raise TypeError(f"log_prob must be a function of (score, y), not {log_prob!r}.")
    if support not in SUPPORTS:
        raise ValueError(f"support must be one of {SUPPORTS}, not {support!r}.")
    leaves = {
        name: None if value is None else hyperparameter(name, value)
        for name, value in (hyper or {}).items()
    }
    if missing := set(positive) - set(leaves):
        raise ValueError(f"positive names {sorted(missing)}, which hyper does not hold.")
    made = Likelihood(
        leaves,
        log_prob,
        mean,
        cdf,
        smoothed,
        support,
        quadratic,
        tuple(positive),
        False,
        tuple(estimate),
        targets,
        scores,
        log_concave,
        noise,
        variance,
        response,
        saturated,
        dispersion,
        tuple(limits),
        shift_invariant,
        reference,
    )
    for name, valid in validity(made).items():
        if not traced(valid) and not valid:
            rule = "finite and above 0" if name in positive else "a number"
            raise ValueError(f"{name} must be {rule}, not {leaves[name]}.")
    return made


def validity(likelihood: Likelihood) -> dict[str, Any]:
    """Whether each known hyperparameter is valid."""
    return {
        name: (
            (value > 0) & ((value < np.inf) | (name in likelihood.limits))
            if name in likelihood.positive
            else value == value
        ).all()
        for name, value in likelihood.hyper.items()
        if value is not None
    }
