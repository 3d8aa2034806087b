"""A linear prediction as a weighted sum of the training targets."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._fit.fit import fit
from jaxlin._infer.predict import score
from jaxlin._model.model import Model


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
    if isinstance(model, Model) and not model.likelihood.quadratic:
        raise ValueError(
            "Predictions are linear in y only for a quadratic likelihood, such as gaussian()."
        )
    checked = fit(model, X, jnp.zeros(len(X), bool), weights=weights)
    y = jnp.zeros(len(X), checked.coef.dtype)
    return jax.jacrev(lambda y: score(fit(model, X, y, weights=weights), X_new))(y)
