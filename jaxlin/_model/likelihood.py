"""A likelihood: the log-density of one row, and what is declared about it."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxlin._jax.pytree import Replaceable, pytree, static
from jaxlin._jax.stages import stage, traced_once
from jaxlin._labels import unwrapped
from jaxlin._model.hyper import validity
from jaxlin._model.support import SUPPORTS, identity

RowFunction = Callable[..., Any]


@pytree
class Likelihood(Replaceable):
    """Made by `likelihood`, whose arguments these fields hold.

    `hyper` holds `None` for a number that is yet to be estimated. One that has a value is estimated
    if it is `marked`. A density of your own `may_vanish` at some scores, where its slopes look
    sound, so methods watch its value too.
    """

    hyper: dict[str, Any]
    density: RowFunction = static()
    support: str = static()
    quadratic: bool = static()
    marked: tuple[str, ...] = static(repr=False)
    targets: int = static(repr=False)
    scores: int = static(repr=False)
    log_concave: bool = static(repr=False)
    positive: tuple[str, ...] = static(repr=False)
    limits: tuple[str, ...] = static(repr=False)
    noise: str | None = static(repr=False)
    dispersion: str | None = static(repr=False)
    shift_invariant: bool = static(repr=False)
    reference: int | None = static(repr=False)
    mean: RowFunction | None = static(repr=False)
    cdf: RowFunction | None = static(repr=False)
    smoothed: RowFunction | None = static(repr=False)
    variance: RowFunction | None = static(repr=False)
    response: RowFunction | None = static(repr=False)
    saturated: RowFunction | None = static(repr=False)
    may_vanish: bool = static(default=True, repr=False)

    def log_prob(self, score: ArrayLike, y: ArrayLike) -> Array:
        """The log-density of each row. `score` and `y` broadcast."""
        if self.unknown:
            name = next(name for name, value in self.hyper.items() if value is None)
            raise ValueError(
                f"The {'noise scale' if name == self.noise else name} is unknown. Give one, as in "
                "gaussian(1.0), or use the model of a fit, which holds the estimate."
            )
        score, y = (unwrapped(a) if hasattr(a, "ndim") else jnp.asarray(a) for a in (score, y))
        return _log_prob(self, score, y)

    @property
    def estimate(self) -> tuple[str, ...]:
        """The names of the hyperparameters to fit with the coefficients."""
        unknown = [name for name, value in self.hyper.items() if value is None]
        return tuple(sorted({*self.marked, *unknown})) if unknown else self.marked

    @property
    def may_close(self) -> bool:
        """Whether any function is the user's, and so may close over a traced value."""
        return not all(
            inspect.isfunction(fn) and str(fn.__module__).startswith(("jaxlin.", "jax."))
            for fn in vars(self).values()
            if callable(fn)
        )

    @property
    def unknown(self) -> bool:
        """Whether some hyperparameter has no value until it is estimated."""
        return any(value is None for value in self.hyper.values())

    @property
    def estimates_noise(self) -> bool:
        """Whether this is least squares with a noise scale to estimate, which has a closed form."""
        return self.quadratic and self.estimate == (self.noise,)

    @property
    def estimated(self) -> bool:
        """Whether that noise scale came from data."""
        return self.estimates_noise and not self.unknown

    @property
    def noise_scale(self) -> Any:
        """The value of the hyperparameter that `noise` names, or `None`."""
        return None if self.noise is None else self.hyper[self.noise]

    @property
    def estimates(self) -> dict[str, Any]:
        return {name: self.hyper[name] for name in self.estimate}

    @property
    def locations(self) -> tuple[str, ...]:
        """The estimated hyperparameters that have no sign, such as cut points."""
        return tuple(name for name in self.estimate if name not in self.positive)

    @property
    def linked(self) -> bool:
        """Whether scores are usually logarithms or log-odds, and so have no units."""
        return SUPPORTS[self.support].link is not identity

    @property
    def robust(self) -> bool:
        """Whether the loss may go straight or flat away from `y`, at a distance that is unknown."""
        return self.support == "real" and not self.quadratic

    @property
    def classifies(self) -> bool:
        """Whether the targets are labels."""
        return self.support in ("binary", "classes")

    @property
    def score_shape(self) -> tuple[int, ...]:
        return () if self.scores == 1 else (self.scores,)

    @property
    def target_shape(self) -> tuple[int, ...]:
        """The shape of one row's target, as `density` receives it."""
        if self.support == "classes":
            return (self.scores,)
        return () if self.targets == 1 else (self.targets,)

    def __deepcopy__(self, memo: dict) -> "Likelihood":
        """Share the functions: a copy of a jitted one is a new function, and compiles anew."""
        return self.replace(hyper=copy.deepcopy(self.hyper, memo))

    def with_hyper(self, values: dict[str, Any]) -> "Likelihood":
        """Those that were estimated still are."""
        marked = tuple(name for name in self.estimate if name in self.marked or name in values)
        return self.replace(hyper=self.hyper | values, marked=marked)

    def with_scale(self, scale: Any, *, estimated: bool = False) -> "Likelihood":
        """The same with this noise scale, which counts as known unless it was `estimated`."""
        noise = self.noise or "scale"
        others = tuple(name for name in self.estimate if name != noise)
        marked = tuple(sorted((*others, noise))) if estimated else others
        return self.replace(hyper=self.hyper | {noise: scale}, marked=marked)

    def rowwise(self, function: RowFunction, score: Array, *y: Array, shape: tuple = ()) -> Array:
        """Apply a declared function of one row's score, and perhaps its target, to many rows."""

        def one_row(*values: Array) -> Array:
            result = jnp.asarray(function(*values, **self.hyper))
            if result.ndim > len(shape):
                raise ValueError(
                    f"A likelihood's functions must give one number for one row, not shape "
                    f"{result.shape}. To vary a hyperparameter use jax.vmap; to vary rows, weights."
                )
            return result.astype(score.dtype)

        cores = ["(k)" if self.score_shape else "()", "(m)" if self.target_shape else "()"]
        signature = f"{','.join(cores[: 1 + len(y)])}->{'(j)' if shape else '()'}"
        return jnp.vectorize(one_row, signature=signature)(score, *y)

    def means(self, score: Array) -> Array:
        """Each row's mean response. With K scores that may be a number or a vector."""
        assert self.mean is not None
        one_row = jax.ShapeDtypeStruct(self.score_shape, score.dtype)
        shape = jax.eval_shape(self.mean, one_row, **self.hyper).shape if self.score_shape else ()
        return self.rowwise(self.mean, score, shape=shape)

    @property
    def mean_is_score(self) -> bool:
        """Whether `mean` is declared, and hands back the very array that it is given."""
        probe = jnp.zeros(self.score_shape)
        return self.mean is not None and self.mean(probe, **self.hyper) is probe

    def loss(self, score: Array, y: Array) -> Array:
        """Each row's `−log p`, for coded targets."""
        return -self.rowwise(self.density, score, y)

    def slopes(self, score: Array, y: Array) -> tuple[Array, Array]:
        """Each row's loss, and its slope in the score."""
        if self.scores == 1:
            return jax.jvp(lambda s: self.loss(s, y), (score,), (jnp.ones_like(score),))
        loss, pull_back = jax.vjp(lambda s: self.loss(s, y), score)
        return loss, pull_back(jnp.ones_like(loss))[0]

    def slopes_along(self, score: Array, y: Array, v: Array) -> tuple[Array, Array]:
        """Each row's slope, and its curvature times `v`. No K × K matrix is formed."""
        return jax.jvp(lambda s: self.slopes(s, y)[1], (score,), (v,))

    @traced_once
    def terms(self, score: Any, y: Any) -> tuple[Array, Array, Array]:
        """Each row's loss, slope and curvature. With K scores those are (K,) and (K, K)."""

        def along(direction: Array) -> tuple[Array, Array, Array]:
            tangent = jnp.zeros_like(score) + direction
            (loss, g), (_, h) = jax.jvp(lambda s: self.slopes(s, y), (score,), (tangent,))
            return loss, g, h

        if self.scores == 1:
            return along(jnp.ones((), score.dtype))
        return jax.vmap(along, out_axes=(None, None, -1))(jnp.eye(self.scores, dtype=score.dtype))

    def coded(self, xp: Any, y: Any) -> Any:
        """Targets as `density` receives them: the label −1 becomes 0."""
        return xp.where(y == -1, 0, y) if self.support == "binary" else y

    def validity(self) -> dict[str, Any]:
        """Whether each known hyperparameter is valid."""
        return validity(self.hyper, self.positive, self.limits)


@stage
def _log_prob(likelihood: Likelihood, score: Any, y: Any) -> Array:
    dtype = jnp.result_type(1.0 * score, y, jnp.float32)
    score, y = (1.0 * score).astype(dtype), y.astype(dtype)
    if likelihood.support == "classes" and y.ndim < score.ndim:
        named = y[..., None] == jnp.arange(likelihood.scores)
        y = jnp.where(named.any(axis=-1, keepdims=True), named, jnp.nan).astype(dtype)
    return -likelihood.loss(score, likelihood.coded(jnp, y))
