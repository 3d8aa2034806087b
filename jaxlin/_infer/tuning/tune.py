"""Choosing the prior, and an unknown noise scale, from the data.

A grid that the data set, not the caller's start, finds the right valley, and a search finds its
floor. The variable is `u`, and the prior is widened by `unit · |sinh u|`. That is logarithmic for
large scales, and makes a scale of 0 an ordinary smooth minimum.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._fit.fit import request, verb
from jaxlin._fit.implicit import outer_response
from jaxlin._fit.result import Fit, placed_model
from jaxlin._fit.solve import Request, Solved, solve, solve_problem
from jaxlin._fit.solvers import DEFAULT, Solver, is_fast
from jaxlin._infer.checks import check_curvature
from jaxlin._infer.tuning import kinked, limits, line_search, quasi_newton, smooth
from jaxlin._infer.tuning.criteria import Assessment, Goal, assess
from jaxlin._infer.tuning.smooth import tunable
from jaxlin._jax.derivatives import constant, underived, with_jvp
from jaxlin._jax.pytree import Static, placed, traced
from jaxlin._model.model import Model, Params
from jaxlin._model.prior import Prior, times
from jaxlin._problem.assemble import make_problem, with_prior
from jaxlin._problem.problem import Problem

NEGLIGIBLE = 1e-3, 0.1  # a scale below so many posterior widths, and so many `unit`s, is 0
STARTS = math.sinh(2), math.sinh(8)
PATIENCE = 1000


def tune(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    criterion: str = "evidence",
    per_feature: bool = False,
    weights: Any = None,
    offset: Any = None,
    solver: Solver | None = None,
    init: Params | None = None,
) -> Fit:
    """Find the best prior scale, and return the fit whose `model` has it.

    It searches one factor that widens the whole prior, or for your own prior its one `positive`
    hyperparameter. An unknown noise scale is tuned too. An optimum at the boundary is exactly 0 or
    `inf`. Flat and pinned coefficients stay so. A grid of one or two scales a decade finds the
    valleys, so a narrower dip can be missed. The other arguments are those of `fit`.

    Args:
        criterion: "evidence" maximises `log_evidence`, and "loo" minimises `loo`'s mean loss.
        per_feature: Free each feature's scale, not one factor for all. The optimum is then local.

    Examples:
        >>> import jaxlin as jl
        >>> model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(100.0), intercept=False)
        >>> round(float(jl.tune(model, [[1.0]], [5.0]).model.prior.scale ** 2), 1)
        24.0
    """
    asked = request(model, X, y, weights, offset, solver, init, tunes_noise=True)
    check_curvature(asked, "tune", on_face=True)
    if criterion not in ("evidence", "loo"):
        raise ValueError(f'criterion must be "evidence" or "loo", not {criterion!r}.')
    if not isinstance(per_feature, bool | np.bool_ | int):
        raise TypeError(f"per_feature must be True or False, not {per_feature!r}.")
    scale = np.zeros(()) if model.prior is None else model.prior.scale
    if not asked.input.d or not (traced(scale) or tunable(np.asarray(scale)).any()):
        raise ValueError(
            "There is nothing to tune: the model has no prior, or every scale is 0 or inf. Start "
            "from any finite scale, as in gaussian_prior(1.0)."
        )
    goal = Goal(criterion, bool(per_feature), model.likelihood.estimates_noise)
    if model.prior is not None:
        _check(model.prior, goal)
    fit = verb(functools.partial(_tune, goal), asked, counts_rows=True, tuned=True)
    if model.prior is not None and model.prior.kinked:
        kinked.check_choice(model.prior, asked.input.table, fit)
    if goal.may_be_noiseless:
        limits.check_noise_left(asked.input, fit)
    return fit


def _check(prior: Prior, goal: Goal) -> None:
    if prior.kinked:
        kinked.check(prior, goal)
    if goal.per_feature and prior.dense:
        raise ValueError(
            "This prior has no scale for each feature. Use per_feature=False, or gaussian_prior()."
        )
    if goal.tunes_noise and prior.curved:
        raise ValueError(
            "Tuning your own prior needs a known noise scale. Give one, as in gaussian(1.0)."
        )


class Task(NamedTuple):
    problem: Problem
    prior: Prior
    unit: Array  # the widening at which the prior begins to matter
    goal: Goal
    solver: Any
    shape: Static
    init: Params | None

    def at(self, factor: Array) -> Prior:
        return self.prior.widened(times(factor, self.unit))

    def solved(self, factor: Array) -> Solved:
        problem = with_prior(self.problem, self.at(factor))
        return solve_problem(problem, self.solver, self.shape.value, self.init)

    def assessed(self, factor: Array) -> Assessment:
        return assess(self.solved(factor), self.goal)


def _tune(goal: Goal, asked: Request) -> Fit:
    given, model = asked.input, asked.model
    assert model.prior is not None
    prior = model.prior.widened(np.ones(given.d)) if goal.per_feature else model.prior
    likelihood = model.likelihood.with_scale(np.ones(())) if goal.tunes_noise else model.likelihood
    model = model.replace(likelihood=likelihood, prior=prior)
    problem, shape = make_problem(model, given.data), Static((given.n, given.d))
    solver = asked.solver if is_fast(asked.solver) else DEFAULT
    if prior.kinked:
        unit, top, valid = kinked.span(problem, goal)
        problem, spread = problem.replace(valid=valid), np.ones((), problem.dtype)
    else:
        unit, top, spread = smooth.span(problem, prior, goal, solver, shape, asked.init)
    task = Task(problem, prior, unit, goal, solver, shape, asked.init)
    factor, noiseless, converged = _search(task, top, spread)
    # Under a kink the cost jumps where a feature enters, and is often least just there.
    factor = underived(factor, task) if prior.kinked else _optimal(task, factor, noiseless)

    tuned = task.at(factor)
    asked = asked._replace(model=model.replace(prior=tuned))
    solved = solve(asked, with_prior(problem, tuned), infers=goal.criterion == "evidence")
    found = assess(solved, goal, noiseless)
    fit = solved.fit(given)
    end = limits.end_of(factor, top, Static(prior.curved))
    status, params, widening, noise = limits.conclude(
        fit.status, fit.params, prior.scale, found, end, noiseless, converged, goal, solved.fast
    )
    if goal.per_feature and goal.may_be_noiseless:
        widening = limits.to_own_sizes(end, fit.coef, tuned, tuned.scale, widening)
    likelihood = (
        likelihood.with_scale(noise, estimated=True) if goal.tunes_noise else fit.model.likelihood
    )
    if prior.kinked:  # the scale of an L1 penalty goes with the noise's variance
        tuned = tuned.widened(widening)
    if goal.per_feature:  # so that each scale finds its column again
        tuned = tuned.replace(names=tuned.names or given.names)
    model = model.replace(likelihood=likelihood, prior=tuned.widened(widening))
    return fit.replace(model=placed_model(model), status=placed(status), params=placed(params))


@constant
def _search(task: Task, top: Array, spread: Any) -> tuple[Array, Any, Array]:
    """The best factor or factors, whether the noise vanishes there, and whether that converged."""
    factor, ends, converged = line_search.search(
        lambda f: task.assessed(f)[::2], top, spread, jagged=task.prior.kinked
    )
    if task.goal.per_feature:
        return _search_each(task, factor, top)
    if task.prior.curved:  # which has no limits at 0 and inf
        return factor, np.False_, converged
    has_limit = smooth.has_flat_limit(task.problem, ends)
    factor, noiseless = limits.at_ends(factor, ends, top, task.goal, has_limit)
    return factor, noiseless, converged


def _search_each(task: Task, shared: Array, top: Array) -> tuple[Array, Any, Array]:
    """Every feature starts with room to matter, and can still be pruned.

    Each is measured in its posterior's width there. In `unit`s, which ignore the other features,
    the cost could be a million times flatter for a useless feature than for a useful one.
    """
    start = jnp.full(len(task.unit), jnp.clip(shared, *STARTS))
    width = smooth.narrowed(start, task.solved(start).point)
    cost = jax.value_and_grad(lambda u: task.assessed(width * jnp.abs(jnp.sinh(u))).cost)
    first, limit = jnp.arcsinh(start / width), jnp.arcsinh(top / width)
    u, converged = quasi_newton.settle(cost, first, limit, PATIENCE)
    factor = width * jnp.abs(jnp.sinh(u))
    flat = (factor > jnp.finfo(top.dtype).eps ** -0.3) & (task.goal.criterion == "loo")
    pruned = (factor < NEGLIGIBLE[0] * width) & (factor < NEGLIGIBLE[1])
    pruned |= task.problem.column_max[: len(factor)] == 0  # where every scale is as good
    return jnp.where(pruned, 0, jnp.where(flat, jnp.inf, factor)), np.False_, converged


def _optimal_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The implicit function theorem, on the slope of the cost."""
    task, found, at_limit = primals
    factor, inside = _optimal(*primals), tunable(found) & ~at_limit
    inside &= tunable(task.prior.scale) if found.ndim else True

    def slope(task: Task, change: Array) -> Array:
        def cost(change: Array) -> Array:
            moved = jnp.where(inside, factor, 1) * jnp.exp(change.reshape(found.shape))
            return task.assessed(jnp.where(inside, moved, found)).cost

        return jax.grad(cost)(change)

    zero = jnp.zeros(found.size, found.dtype)
    change = outer_response(slope, task, tangents[0], zero, inside.ravel())
    return factor, jnp.where(inside, factor, 0) * change.reshape(found.shape)


_optimal = with_jvp(lambda task, factor, at_limit: factor, _optimal_jvp)
