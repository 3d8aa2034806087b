"""A linear prediction as a weighted sum of the training targets."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._fit.fit import fit
from jaxlin._infer.predict import score
from jaxlin._input.designs import Encoded, schema_of
from jaxlin._jax.meshes import on_any_mesh
from jaxlin._jax.pytree import traced
from jaxlin._jax.stages import stage
from jaxlin._linalg.tolerances import tolerances
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import Model, check_model
from jaxlin._problem.assemble import is_least_squares, working_model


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
    check_model(model, None)
    if np.ndim(X_new) == 1:
        raise ValueError("X_new must have shape (m, d). For one row, pass X_new[None, :].")
    linear = _is_linear(model)
    if not traced(linear) and not linear:
        raise ValueError(
            "Predictions are linear in y only for a likelihood that is quadratic in the score "
            "and in its one target, such as gaussian(), and a Gaussian prior or none."
        )
    matrix = on_any_mesh(_derivative, model, X, X_new, weights)
    return jnp.where(linear, matrix, jnp.nan) if traced(linear) else matrix


def _derivative(model: Model, X: Any, X_new: Any, weights: Any) -> Array:
    n = len(X.X if isinstance(X, Encoded) else X)
    y = jnp.zeros(n, fit(model, X, jnp.zeros(n, bool), weights=weights).coef.dtype)
    offset = None if (schema := schema_of(X_new)) and schema.offset else 0  # it has no part in A
    return jax.jacrev(lambda y: score(fit(model, X, y, weights=weights), X_new, offset=offset))(y)


def _is_linear(model: Model) -> Any:
    gaussian = model.prior is None or not (model.prior.kinked or model.prior.curved)
    least_squares = is_least_squares(model.likelihood)
    return gaussian and least_squares and _is_linear_in_y(working_model(model)[0])


@stage
def _is_linear_in_y(likelihood: Likelihood) -> Array:
    """A log-normal's slope is not, though its loss is quadratic in the score."""
    y = jnp.array([0.0, 1.0, -3.0, 1e3])
    _, g, h = likelihood.terms(0 * y, y)
    best = -g / h  # the score that fits each y best
    line = best[0] + y * (best[-1] - best[0]) / y[-1]
    return jnp.all(abs(best - line) <= tolerances(best).half * (abs(line) + abs(best[0])))
