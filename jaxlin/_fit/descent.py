"""Running `descent`, and giving it an honest status.

A small gradient proves nothing: it is also what plateaus, saddles and separable data give. So
the default solver says whether an optimum exists, and its curvature turns a gradient into a
distance that does not depend on the features' units.
"""

import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._fit.driver import minimise
from jaxlin._fit.objective import objective_at
from jaxlin._fit.plan import plan, starts
from jaxlin._fit.preconditioning import preconditioner
from jaxlin._fit.result import History
from jaxlin._fit.solvers import DEFAULT, MAX_STEPS
from jaxlin._input.data import Data
from jaxlin._jax.control import escalate
from jaxlin._jax.derivatives import underived
from jaxlin._jax.pytree import pytree, select
from jaxlin._jax.stages import conventional, stage
from jaxlin._jax.tracing import transformed
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods import descent
from jaxlin._methods.careful import Careful
from jaxlin._methods.descent import Descent, Setup
from jaxlin._methods.kinks import magnitudes
from jaxlin._methods.method import Solution, unsolved
from jaxlin._model.model import Model, Params
from jaxlin._model.prior import Prior
from jaxlin._model.status import Status, is_ok
from jaxlin._problem import objective
from jaxlin._problem.assemble import make_problem
from jaxlin._problem.coordinates import Coordinates
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.factoring import Point, frozen
from jaxlin._problem.local import local
from jaxlin._problem.problem import Problem, over_rows
from jaxlin._problem.totals import Largest

LENIENCE = 8  # how far `StoppingRule`, which is exact only at the optimum, may be out


@pytree
class StoppingRule:
    """Whether a Newton step from a gradient in `Params` would change no score by `allowed`."""

    curvature: Curvature
    coordinates: Coordinates
    column_max: Array
    allowed: Array
    usable: Any
    zeros: Array | None  # places at a kink, where the least subgradient has to vanish

    def __call__(self, gradient: Array) -> Array:
        centred = self.coordinates.pulled_back(gradient)
        reach = jnp.abs(self.curvature.solve(centred)) @ self.column_max
        settled = True if self.zeros is None else ~jnp.any(self.zeros & (gradient != 0))
        return self.usable & settled & (reach <= self.allowed)


def descend(
    model: Model, data: Data, problem: Problem, init: Params | None, solver: Descent
) -> tuple[Solution, History | None]:
    """Run an optimiser and judge where it ended. A new optimiser compiles only its own steps."""

    def pipeline(plain: Problem, problem: Problem, init: Any, prior: Any) -> Any:
        start = _start(plain, init)
        basis = preconditioner(problem, plain, start) if solver.precondition else None
        reference, rule = _reference(problem, solver.tol) if solver.stops else (None, None)
        theta, run, path = _steps(solver)(plain, Setup(start, basis, rule), solver)
        solution = _ended(problem, plain, start, theta, run.steps)
        if reference is not None:
            solution = _verdict(problem, solution, run.stopped, reference, rule)
        return solution, None if path is None else _history(plain, prior, path)

    if model.likelihood.estimate and not model.likelihood.estimates_noise:
        raise ValueError(
            f"descent fits only the coefficients, so give {model.likelihood.estimate[0]} a value, "
            "or leave the solver to jaxlin. To learn it with optax, differentiate objective."
        )
    if solver.precondition and problem.penalty.kinked:
        raise ValueError(
            "precondition=True mixes the coefficients, so it has no proximal step for a prior with "
            "a kink. Standardise X instead, or leave the solver to jaxlin."
        )
    args = make_problem(model, data, plain=True), problem, init, model.prior
    if not solver.stops:
        return pipeline(*args)
    solution, history = pipeline(*lax.stop_gradient(args))
    return solution, history and underived(history, args)


_PROGRAMS: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


def _steps(solver: Descent) -> Callable[..., Any]:
    """`descent.run`, as a program that is freed with its optimiser."""
    if transformed():  # the optimiser may close over a tracer, which must not enter a cache
        return conventional(descent.run)
    init, update = solver.optimizer.init, solver.optimizer.update
    if (known := _PROGRAMS.get(update)) is None or known[0]() is not init:
        current: list[Any] = []  # holds the optimiser only while it is traced

        def run(problem: Problem, setup: Setup, options: Descent) -> Any:
            return descent.run(problem, setup, options.replace(optimizer=current[-1]))

        known = _PROGRAMS[update] = weakref.ref(init), jax.jit(conventional(run)), current

    def call(problem: Problem, setup: Setup, solver: Descent) -> Any:
        known[2].append(solver.optimizer)
        try:
            with jax.debug_nans(False), jax.debug_infs(False):
                return known[1](problem, setup, solver.replace(optimizer=None))
        finally:
            known[2].pop()

    return call


@stage
def _start(plain: Problem, init: Params | None) -> Array:
    zero = jnp.zeros_like(plain.penalty.mean)
    return plain.penalty.held(zero if init is None else plain.coordinates.joined(init))


def _reference(problem: Problem, tol: Array | None) -> tuple[Solution, StoppingRule]:
    n, d = problem.rows.X.shape
    methods = starts(problem, False) + plan(problem, DEFAULT, (n, d))
    reference = minimise(problem, methods, None, MAX_STEPS)
    point = Point.at(problem, reference)
    if problem.likelihood.smoothed is not None:
        point = point._replace(ok=np.bool_(False))
    zeros = point.problem.penalty.pinned if problem.penalty.kinked else None
    sizes, allowed = _allowance(problem, reference.theta, tol)
    return reference, StoppingRule(
        frozen(point), problem.coordinates, sizes, allowed, point.ok, zeros
    )


@over_rows
def _allowance(problem: Problem, theta: Array, tol: Array | None) -> tuple:
    sums = problem.total(local, theta)
    unit = jnp.nan_to_num(problem.unit(sums.slope, sums.curvature), posinf=0)
    if problem.likelihood.smoothed is not None:  # straight pieces say nothing of y's units
        unit = jnp.minimum(unit, problem.total(magnitudes, theta).residual / problem.weight)
    size = unit + jnp.abs(theta) @ problem.per_place(problem.column_max, 0)
    allowed = size * (tolerances(theta).descent if tol is None else tol.astype(size.dtype))
    return _sizes(problem), allowed + problem.rounding(theta)


def _sizes(problem: Problem) -> Array:
    """What each place's unit does to a score. A constant column's moves the intercept instead."""
    varies = problem.column_max**2 > problem.column_floor
    return problem.per_place(jnp.where(varies, problem.column_max, abs(problem.rows.centre)), 1)


@stage
def _ended(problem: Problem, plain: Problem, start: Array, last: Array, steps: Array) -> Solution:
    params, finite = plain.coordinates.split(last), jnp.isfinite(objective.value(plain, last))
    status = jnp.where(finite, int(Status.MAX_STEPS), int(Status.DIVERGED))
    theta = problem.penalty.held(problem.coordinates.to_theta(params))  # softmax's shift may drift
    return unsolved(problem, start).ended(problem, theta, status, params=params, steps=steps)


def _verdict(
    problem: Problem, ended: Solution, stopped: Array, reference: Solution, rule: Any
) -> Solution:
    verdict, elsewhere = _compared(problem, ended, stopped, reference, rule.allowed)
    if problem.likelihood.smoothed is not None:
        return verdict
    return escalate(elsewhere, verdict, _polished, problem, ended, stopped, rule.allowed)


def _polished(problem: Problem, ended: Solution, stopped: Array, allowed: Array) -> Solution:
    """The optimiser may have found another local minimum."""
    n, d = problem.rows.X.shape
    careful = plan(problem, DEFAULT, (n, d), True) if problem.penalty.kinked else (Careful,)
    nearest = minimise(problem, careful, ended.theta, MAX_STEPS)
    return _compared(problem, ended, stopped, nearest, allowed)[0]


@over_rows
def _compared(
    problem: Problem, ended: Solution, stopped: Array, reference: Solution, allowed: Array
) -> tuple[Solution, Array]:
    """The solution with the status that it has earned, and whether it stopped somewhere else."""
    change = reference.theta - ended.theta
    in_scores = problem.rows.total(lambda b: Largest(b.masked(jnp.abs(b.times(change))).max()))
    determined = ~problem.penalty.flat | (reference.status == int(Status.CONVERGED))
    in_places = jnp.abs(change) * _sizes(problem) * determined  # similar columns cancel in scores
    distance = jnp.maximum(in_scores.value, in_places.max())
    near = is_ok(reference.status) & (distance <= jnp.where(stopped, LENIENCE, 1) * allowed)
    running = ended.status == int(Status.MAX_STEPS)
    adopted = running & (near | (reference.status == int(Status.SEPARABLE)))
    status = jnp.where(adopted, reference.status, ended.status)
    if problem.shiftable is not None:
        ended = ended._replace(params=problem.coordinates.to_params(ended.theta))
    least_norm = reference._replace(steps=ended.steps)
    verdict = select(
        status == int(Status.RANK_DEFICIENT), least_norm, ended._replace(status=status)
    )
    return verdict, running & stopped & ~near


@stage
def _history(plain: Problem, prior: Prior | None, path: Array) -> History:
    params = jax.vmap(plain.coordinates.split)(path)
    return History(params, lax.map(lambda point: objective_at(plain, prior, point), params))
