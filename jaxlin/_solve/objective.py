"""The objective that every solver minimises, written as plainly as it is defined."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._input.data import Data, explain_invalid, filled, outside_support, read
from jaxlin._jax.pytree import traced
from jaxlin._model.model import Model, Params, check_params, is_valid

NO_WEIGHT = "weights are all 0, so no row is left to fit. Give some row a weight above 0."


def objective(
    model: Model, X: Any, y: Any, *, weights: Any = None, offset: Any = None
) -> Callable[[Params], Array]:
    """The function `params ↦ −Σᵢ weightᵢ · log p(yᵢ | scoreᵢ) − log p(coef)`.

    Minimise it with optax, or negate it for a sampler. It includes every normalising constant,
    so it needs a known noise scale. Under a transformation, invalid input makes it NaN.

    Examples:
        >>> import jaxlin as jl
        >>> f = jl.objective(jl.Model(jl.bernoulli()), [[1.0], [2.0]], [0, 1])
        >>> round(float(f(jl.Params([0.0], 0.0))), 4)
        1.3863
    """
    data = read(model, X, y, weights, offset)
    if model.likelihood.unknown:
        raise ValueError("objective needs a known noise scale. Give one, as in gaussian(1.0).")
    explain_invalid(model.likelihood.support, data)
    if data.weights is not None and not traced(data.weights) and not data.weights.any():
        raise ValueError(NO_WEIGHT)
    data = jax.tree.map(jnp.asarray, data)

    def evaluate(params: Params) -> Array:
        params = check_params("params", params, data.X.shape[1], model.intercept)
        return objective_at(model, data, params)

    return evaluate


@jax.jit
def objective_at(model: Model, data: Data, params: Params) -> Array:
    data, likelihood = filled(data), model.likelihood
    finite = jnp.isfinite(data.X)
    score = jnp.matmul(jnp.where(finite, data.X, 0), params.coef, precision="highest")
    score += data.offset + (0 if params.intercept is None else params.intercept)
    sound = finite.all(axis=1) & ~outside_support(likelihood.support, data.y)
    # A row of weight 0 keeps its derivative in that weight, unless what it holds would overflow.
    tame = jnp.abs(likelihood.log_prob(score, data.y)) < jnp.finfo(score.dtype).max ** 0.5
    used = sound & (tame | (data.weights != 0))
    stand_in = jnp.argmax(used)
    score, y = (jnp.where(used, column, column[stand_in]) for column in (score, data.y))
    total = -jnp.sum(jnp.where(used, data.weights, 0) * likelihood.log_prob(score, y))
    if model.prior is not None:
        total -= model.prior.log_prob(params.coef)
    live = data.weights > 0
    valid = is_valid(model) & live.any() & jnp.all((data.weights == 0) | (live & sound))
    if likelihood.support == "binary":
        valid &= ~(jnp.any(live & (data.y == -1)) & jnp.any(live & (jnp.abs(data.y) != 1)))
    return jnp.where(valid, total, jnp.nan)
