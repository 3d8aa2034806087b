"""`fit`, its result, and the steps that every verb shares with it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._input.data import Data, read
from jaxlin._jax.pytree import pytree, static, traced
from jaxlin._linalg.lanes import precise
from jaxlin._linalg.tolerances import tolerances
from jaxlin._model.model import Model, Params, check_params, noise_is_free
from jaxlin._solve import smooth
from jaxlin._solve.careful import Solution
from jaxlin._solve.compiling import call
from jaxlin._solve.descent import Descent
from jaxlin._solve.implicit import optimum
from jaxlin._solve.minimise import DEFAULT, Direct, minimise
from jaxlin._solve.problem import Problem, pose
from jaxlin._solve.referee import History, descend
from jaxlin._solve.status import HasStatus, Status, report

Solver = Direct | Descent
Result = TypeVar("Result", bound=HasStatus)


@pytree
class Fit(HasStatus):
    """The result of `fit`. Under `vmap` every array gains the leading dimensions of `status`.

    Attributes:
        model: The model, with the noise scale filled in if it was estimated.
        params: The minimiser.
        status: A `Status`, as an integer array. `ok` says whether it is a success.
        steps: How many steps the solver took.
        history: `params` and `objective` along the path, for `descent(..., record=True)`.
        names: The columns of the frame that `X` was, or `None`.
    """

    model: Model
    params: Params
    status: Array
    steps: Array
    history: History | None
    _classes: Array | None = dataclasses.field(repr=False)  # the negative and positive label
    names: tuple[str, ...] | None = static()
    _has_offset: bool = static(repr=False)

    @property
    def coef(self) -> Array:
        """Shape (d,)."""
        return self.params.coef

    @property
    def intercept(self) -> Array:
        """Zero in a model without one."""
        if self.params.intercept is None:
            return jnp.zeros(self.coef.shape[:-1], self.coef.dtype)
        return self.params.intercept

    def __repr__(self) -> str:
        status: Any = self.status
        if isinstance(status, Array) and not traced(status) and not status.ndim:
            status = Status(int(status)).name
        fields = {"status": status, "steps": self.steps, "names": self.names, **vars(self.params)}
        return f"Fit({', '.join(f'{k}={v}' for k, v in fields.items() if v is not None)})"


def fit(
    model: Model,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    solver: Solver | None = None,
    init: Params | None = None,
) -> Fit:
    """Find the MLE, or under a prior the MAP estimate.

    It composes with `jit`, `vmap` and `grad` in the data and in every hyperparameter.

    Args:
        model: What to fit.
        X: Features, (n, d): an array, nested lists or a numeric frame.
        y: Targets, (n,).
        weights: How many times each row counts. Weight 0 removes a row, whatever it holds.
        offset: A known term added to each row's score.
        solver: `exact()`, `newton()` or `descent(...)`. `None` takes the fastest sound method.
        init: Where an iterative solver starts.

    Raises:
        ValueError: For a wrong shape, or invalid concrete values. Under a transformation,
            invalid values give `Status.INVALID_INPUT` in their lane.

    Warns:
        FitWarning: On concrete values, for any status but `CONVERGED`.

    Examples:
        >>> import jaxlin as jl
        >>> result = jl.fit(jl.Model(jl.gaussian()), [[1], [2], [4]], [1, 3, 3])
        >>> round(float(result.coef[0]), 4), round(float(result.intercept), 4)
        (0.5714, 1.0)
    """
    return verb(_fit, model, read(model, X, y, weights, offset), solver, init)


def _fit(data: Data, model: Model, solver: Solver, init: Params | None) -> Fit:
    return solve(data, model, solver, init).fit


def verb(
    core: Callable[..., Result], model: Model, data: Data, solver: Any, init: Any, *options: Any
) -> Result:
    """Check the solver and the start, run `core` compiled, and report a concrete failure."""
    solver = DEFAULT if solver is None else solver
    if not isinstance(solver, Solver):
        raise TypeError(
            "solver must be None, exact(), newton() or descent(optimizer), not "
            f"{type(solver).__name__}. Wrap an optax optimiser in descent(...)."
        )
    if init is not None:
        init = check_params("init", init, data.X.shape[1], model.intercept)
    descends = isinstance(solver, Descent)
    result = call(core, data, model, solver, init, *options, whole=not descends)
    report(result.status, model, data, quiet=isinstance(solver, Descent) and not solver.stops)
    return result


class Solved(NamedTuple):
    """A fit with what inference needs of its insides. All of it is differentiable."""

    fit: Fit
    problem: Problem  # with a noise scale of 1, if that was estimated
    theta: Array


def solve(data: Data, model: Model, solver: Solver, init: Params | None) -> Solved:
    problem, history, implicit = pose(model, data), None, True
    if isinstance(solver, Descent):
        solution, history = descend(problem, init, solver)
        implicit = solver.stops
    else:
        solution = minimise(problem, None if init is None else problem.to_theta(init), solver)
    theta, params, noise = _conclude(problem, solution, implicit, noise_is_free(model))
    return Solved(package(model, data, problem, solution, params, noise, history), problem, theta)


@functools.partial(jax.jit, static_argnums=(2, 3))
@precise
def _conclude(
    problem: Problem, solution: Solution, implicit: bool, estimates_noise: bool
) -> tuple[Array, Params, Array | None]:
    theta = optimum(problem, solution.theta, solution.status) if implicit else solution.theta
    params = problem.to_params(theta)
    if params.intercept is not None:  # the solver's value, with this formula's derivative
        motion = params.intercept - lax.stop_gradient(params.intercept)
        params = Params(params.coef, lax.stop_gradient(solution.intercept) + motion)
    if not estimates_noise:
        return theta, params, None
    rss = smooth.misfit(problem, smooth.scores(problem, theta))
    return theta, params, noise_scale(solution, rss, jnp.sum(problem.rows.weights))


def noise_scale(solution: Solution, rss: Array, weight: Array) -> Array:
    """`√(RSS/n)`, or NaN where the fit has used up every degree of freedom."""
    spare = weight - solution.rank > tolerances(rss).factor * weight
    known = spare & (solution.status < Status.DIVERGED)
    return jnp.sqrt(rss / weight) * jnp.where(known, 1, jnp.nan)


def package(
    model: Model,
    data: Data,
    problem: Problem,
    solution: Solution,
    params: Params,
    noise: Array | None,
    history: History | None = None,
) -> Fit:
    if noise is not None:
        model = Model(model.likelihood.with_scale(noise, estimated=True), None, model.intercept)
    classes = None
    if model.likelihood.support == "binary":
        labels = jnp.where(problem.signed, np.array([-1, 1]), np.array([0, 1]))
        classes = labels.astype(data.labels)
    has_offset = data.offset is not None
    return Fit(
        model, params, solution.status, solution.steps, history, classes, data.names, has_offset
    )
