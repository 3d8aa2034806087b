"""A model, and a point in its parameter space."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._jax.pytree import Replaceable, pytree, static, traced
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.prior import Prior


@pytree
class Model(Replaceable):
    """A likelihood and a prior. Its hyperparameters are pytree leaves.

    Attributes:
        likelihood: Such as `gaussian()`, `bernoulli()` or your own `likelihood(...)`.
        prior: Such as `gaussian_prior(1.0)` or `laplace_prior(1.0)`, or `None` for maximum
            likelihood.
        intercept: Whether the score has an intercept. Its prior is flat, unless a
            `correlated_prior` covers it.
    """

    likelihood: Likelihood
    prior: Prior | None = None
    intercept: bool = static(default=True)


@pytree
class Params:
    """The parameters of `score = X @ coef + intercept`.

    Attributes:
        coef: Shape (d,), or (d, K) with K scores.
        intercept: A number, or K of them, or `None` in a model without one.
    """

    coef: Any
    intercept: Any = None


def check_model(model: Any, d: int | None, *, tunes_noise: bool = False) -> None:
    """Raise unless `model` can be fitted to `d` features.

    The checks are here, not in the constructor, because JAX rebuilds a pytree from any leaves.
    """
    if not isinstance(model, Model):
        raise TypeError(
            f"model must be a Model, as in Model(gaussian()), not {type(model).__name__}."
        )
    if not isinstance(model.likelihood, Likelihood):
        raise TypeError(
            "The model's likelihood must come from a call such as gaussian(), bernoulli() or "
            f"likelihood(log_prob), not be {model.likelihood!r}."
        )
    if not isinstance(model.intercept, bool):
        raise TypeError(f"intercept must be True or False, not {model.intercept!r}.")
    if d == 0 and not model.intercept:
        raise ValueError(
            "X has no columns and the model has no intercept: there is nothing to fit. For a null "
            "model keep the intercept, even beside cut points: compare does not count it twice."
        )
    if model.prior is None:
        return
    if not isinstance(model.prior, Prior):
        raise TypeError(
            "prior must be None or come from gaussian_prior(), laplace_prior(), "
            f"correlated_prior() or prior(log_prob), not be {model.prior!r}."
        )
    if model.prior.kinked and model.likelihood.smoothed is not None:
        raise ValueError(
            "A prior with a kink, such as laplace_prior(), needs a smooth likelihood. Use huber() "
            "in place of laplace(), or gaussian_prior() with quantile()."
        )
    if d is not None:
        model.prior.check_shape(d, model.likelihood.scores, model.intercept)
    if model.likelihood.estimates_noise and model.likelihood.unknown and not tunes_noise:
        raise ValueError(
            "Under a prior, the fit depends on the noise scale, which is unknown. Give a scale, "
            "as in gaussian(1.0), or call tune to estimate it."
        )


def in_order(model: Model, names: tuple[str, ...] | None) -> Model:
    """The model for columns with these names."""
    return model.replace(prior=model.prior and model.prior.in_order(names))


def estimates_noise(model: Model) -> bool:
    """Whether a fit estimates least squares' noise. Under a prior, an estimate counts as known."""
    return model.prior is None and model.likelihood.estimates_noise


def check_params(name: str, params: Any, model: Model, d: int) -> Params:
    """`params` as arrays, if they suit a model of `d` features."""
    if not isinstance(params, Params):
        raise TypeError(
            f"{name} must be Params(coef, intercept), such as a fit's params, "
            f"not {type(params).__name__}."
        )
    if (params.intercept is not None) != model.intercept:
        wanted = "a number, as the model has one" if model.intercept else "None, as it has none"
        raise ValueError(f"{name}.intercept must be {wanted}.")
    params, scores = as_arrays(params), model.likelihood.score_shape
    shapes = params.coef.shape, scores if params.intercept is None else params.intercept.shape
    if shapes != ((d, *scores), scores):
        raise ValueError(
            f"{name} must hold {d} coefficients and at most one intercept for each score, not "
            f"shapes {shapes[0]} and {shapes[1]}."
        )
    return params


def as_arrays(params: Params) -> Params:
    def array(value: Any) -> Any:
        if value is None or isinstance(value, jax.Array):
            return value
        return jnp.asarray(value) if traced(value) else np.asarray(value, float)

    return Params(array(params.coef), array(params.intercept))
