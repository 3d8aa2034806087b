"""A linear prediction as a weighted sum of the training targets."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._fit.fit import fit
from jaxlin._infer.predict import score
from jaxlin._input.designs import Encoded
from jaxlin._model.model import Model
from jaxlin._problem.assemble import is_least_squares


def target_weights(model: Model, X: Any, X_new: Any, *, weights: Any = None) -> Array:
    """The matrix `A`, of shape (m, n), for which predictions at `X_new` are `A @ y`.

    Row j holds `x_jᵀ (XᵀX + λI)⁻¹ xᵢ` for each training row i, and sums to 1 with an intercept.
    It is the derivative of the prediction in `y`, and is computed as that. A prior mean or an
    offset adds a term to the prediction that does not involve `y`.

    Examples:
        >>> import jaxlin as jl
        >>> A = jl.target_weights(jl.Model(jl.gaussian()), [[0.0], [2.0]], [[0.5]])
        >>> [round(float(a), 4) for a in A[0]]
        [0.75, 0.25]
    """
    if isinstance(model, Model) and not _is_linear(model):
        raise ValueError(
            "Predictions are linear in y only for a quadratic likelihood of one target, such as "
            "gaussian(), and a Gaussian prior or none."
        )
    n = len(X.X if isinstance(X, Encoded) else X)
    y = jnp.zeros(n, fit(model, X, jnp.zeros(n, bool), weights=weights).coef.dtype)
    return jax.jacrev(lambda y: score(fit(model, X, y, weights=weights), X_new))(y)


def _is_linear(model: Model) -> bool:
    gaussian = model.prior is None or not (model.prior.kinked or model.prior.curved)
    return gaussian and is_least_squares(model.likelihood)
