"""`fit`, and the steps that every verb shares with it."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from jaxlin._fit import solvers
from jaxlin._fit.cautions import check_cancellation, check_weights
from jaxlin._fit.plan import check_fit_size
from jaxlin._fit.report import class_counts, report
from jaxlin._fit.result import Fit
from jaxlin._fit.solve import Request, solve
from jaxlin._fit.solvers import Direct, Solver
from jaxlin._input.data import Data, read
from jaxlin._jax.meshes import on_any_mesh
from jaxlin._jax.stack import with_room
from jaxlin._methods.descent import Descent
from jaxlin._model.model import Model, Params, in_order
from jaxlin._model.status import HasStatus

Result = TypeVar("Result", bound=HasStatus)


def fit(
    model: Model,
    X: Any,
    y: Any = None,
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
        X: Features, (n, d): an array, nested lists or a numeric frame. A `frames.Design` stands
            for `X`, `y` and `offset`.
        y: Targets, (n,), or (n, m) for a likelihood with m targets.
        weights: How many times each row counts. Weight 0 removes a row, whatever it holds.
        offset: A known term added to each row's score.
        solver: `exact()`, `newton()`, `fast()` or `descent(...)`. `None` takes the fastest sound
            method.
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
    return verb(_fit, request(model, X, y, weights, offset, solver, init, may_be_empty=True))


def request(
    model: Model, X: Any, y: Any, weights: Any, offset: Any, solver: Any, init: Any, **options: bool
) -> Request:
    solver = solvers.checked(solver)
    # An optimiser's steps and draws are defined on the user's own shapes.
    given = read(model, X, y, weights, offset, pad=isinstance(solver, Direct), **options)
    if isinstance(solver, Direct) or solver.stops:
        check_fit_size(model, given.n, given.d, given.data.X.dtype)
    init = None if init is None else given.checked("init", init, model)
    return Request(in_order(model, given.names), given, solver, init)


def verb(
    core: Callable[..., Result],
    asked: Request,
    *arrays: Any,
    counts_rows: bool = False,
    tuned: bool = False,
    folds: Any = False,
) -> Result:
    """Run `core(asked, *arrays)` on whatever mesh holds them, and report a concrete failure.

    `counts_rows` says whether its answer depends on the total weight even without a prior, and
    `tuned` whether it chooses the prior.
    """
    model, given, solver, init = asked

    def run(model: Model, data: Data, solver: Solver, init: Params | None, *arrays: Any) -> Result:
        return core(Request(model, given.replace(data=data), solver, init), *arrays)

    result = with_room(on_any_mesh, run, model, given.data, solver, init, *arrays)
    quiet = isinstance(solver, Descent) and not solver.stops
    counts = functools.partial(class_counts, given.table, asked.model.likelihood.scores, folds)
    report(result, asked.model, given.table, quiet=quiet, tuned=tuned, counts=counts)
    check_cancellation(given.table, result)
    if counts_rows or asked.model.prior is not None:
        check_weights(given.table.weights)
    return result


def _fit(asked: Request) -> Fit:
    return solve(asked).fit(asked.input)
