"""The objective that every solver minimises, as a function for the user."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._input.data import Data, Input, read
from jaxlin._jax.meshes import is_explicit, on_any_mesh
from jaxlin._jax.stages import stage
from jaxlin._model.model import Model, Params, in_order
from jaxlin._model.prior import Prior
from jaxlin._problem.assemble import make_problem
from jaxlin._problem.objective import block_loss
from jaxlin._problem.problem import Problem


def objective(
    model: Model, X: Any, y: Any = None, *, weights: Any = None, offset: Any = None
) -> Callable[[Params], Array]:
    """The function `params ↦ −Σᵢ weightᵢ · log p(yᵢ | scoreᵢ) − log p(coef)`.

    Minimise it with optax, or negate it for a sampler. It includes every normalising constant,
    so it needs known hyperparameters. Under a transformation, invalid input makes it NaN.

    Examples:
        >>> import jaxlin as jl
        >>> f = jl.objective(jl.Model(jl.bernoulli()), [[1.0], [2.0]], [0, 1])
        >>> round(float(f(jl.Params([0.0], 0.0))), 4)
        1.3863
    """
    given = read(model, X, y, weights, offset, pad=False, copy=True)
    if model.likelihood.unknown:
        raise ValueError(
            "objective needs a known noise scale, and a value for any other hyperparameter. Give "
            "one, as in gaussian(1.0)."
        )
    model = in_order(model, given.names)
    model = model.replace(likelihood=model.likelihood.replace(marked=()))
    explicit = any(map(is_explicit, jax.tree.leaves(given.data)))
    problem = None if explicit else make_problem(model, given.data, plain=True)
    return functools.partial(_checked_objective, problem, model, given)


def _checked_objective(
    problem: Problem | None, model: Model, given: Input, params: Params
) -> Array:
    """Unlike a closure, it pickles. On an explicit mesh a kept `problem` would gather X."""
    raw, params, data = params, given.checked("params", params, model), given.data
    pairs = (raw.coef, params.coef), (raw.intercept, params.intercept)
    dtype = jnp.result_type(data.X, *(made for value, made in pairs if _may_be_wide(value)))
    if dtype.itemsize > data.X.dtype.itemsize:  # or finite differences would find it flat
        problem, data = None, jax.tree.map(lambda a: a.astype(dtype), data)
    if problem is None:
        return on_any_mesh(_from_the_data, model, data, params)
    return objective_at(problem, model.prior, params)


def _may_be_wide(value: Any) -> bool:
    """Checking makes float64 of NumPy's float32 too, and of a Python number, which has no dtype."""
    untyped = value is None or type(value) in (int, float)
    return not untyped and getattr(value, "dtype", None) != np.float32


def _from_the_data(model: Model, data: Data, params: Params) -> Array:
    return objective_at(make_problem(model, data, plain=True), model.prior, params)


@stage
def objective_at(problem: Problem, prior: Prior | None, params: Params) -> Array:
    """For a `plain` problem."""
    total = problem.total(block_loss, problem.coordinates.joined(params))
    if prior is not None:
        total -= prior.log_density(params, problem.likelihood.reference).astype(total.dtype)
    return jnp.where(problem.valid, total, np.nan)
