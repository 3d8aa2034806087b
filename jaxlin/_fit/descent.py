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
from jaxlin._fit.nearness import Allowance, StoppingRule, allowance_at
from jaxlin._fit.objective import objective_at
from jaxlin._fit.plan import plan, starts
from jaxlin._fit.preconditioning import preconditioner
from jaxlin._fit.result import History
from jaxlin._fit.solvers import DEFAULT, MAX_STEPS
from jaxlin._input.data import Data
from jaxlin._jax.control import escalate
from jaxlin._jax.derivatives import underived
from jaxlin._jax.pytree import select
from jaxlin._jax.stages import conventional, stage
from jaxlin._jax.tracing import transformed
from jaxlin._methods import descent
from jaxlin._methods.careful import Careful
from jaxlin._methods.descent import Descent, Setup
from jaxlin._methods.method import Solution, unsolved
from jaxlin._methods.starts import starting_at
from jaxlin._model.model import Model, Params
from jaxlin._model.prior import Prior
from jaxlin._model.status import Status, is_ok
from jaxlin._problem import objective
from jaxlin._problem.assemble import make_problem
from jaxlin._problem.factoring import Point, frozen
from jaxlin._problem.problem import Problem, over_rows
from jaxlin._problem.subproblem import at_the_median
from jaxlin._problem.totals import Largest

LENIENCE = 8  # how far `StoppingRule`, which is exact only at the optimum, may be out


def descend(
    model: Model, data: Data, problem: Problem, init: Params | None, solver: Descent
) -> tuple[Solution, History | None]:
    """Run an optimiser and judge where it ended. A new optimiser compiles only its own steps."""

    def pipeline(plain: Problem, problem: Problem, init: Any, prior: Any) -> Any:
        start = _start(plain, init)
        basis = preconditioner(problem, plain, start) if solver.precondition else None
        reference, rule = _reference(problem, init, solver.tol) if solver.stops else (None, None)
        theta, run, path = _steps(solver)(plain, Setup(start, basis, rule), solver)
        solution = _ended(problem, plain, start, theta, run.steps)
        if reference is not None and rule is not None:
            solution = _verdict(problem, solution, run.stopped, reference, rule.allowance)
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


def _solved(problem: Problem, init: Params | None) -> Solution:
    (n, d), started = problem.rows.X.shape, init is not None
    methods = starts(problem, started) + plan(problem, DEFAULT, (n, d), started)
    start = None if init is None else starting_at(problem, init)
    return minimise(problem, methods, start, MAX_STEPS)


def _reference(
    problem: Problem, init: Params | None, tol: Array | None
) -> tuple[Solution, StoppingRule]:
    """A density of the user's may be 0 at the default start, and then only `init` serves."""
    reference = _solved(problem, None)
    if init is not None and (problem.penalty.curved or problem.likelihood.may_vanish):
        failed = reference.status >= int(Status.MAX_STEPS)
        reference = escalate(failed, reference, _solved, problem, init)
    point = Point.at(problem, reference)
    if problem.likelihood.smoothed is not None:
        point = point._replace(ok=np.bool_(False))
    allowance = allowance_at(problem, reference.theta, tol)
    return reference, StoppingRule(frozen(point), problem.coordinates, allowance, point.ok)


@stage
def _ended(problem: Problem, plain: Problem, start: Array, last: Array, steps: Array) -> Solution:
    params, finite = plain.coordinates.split(last), jnp.isfinite(objective.value(plain, last))
    status = jnp.where(finite, int(Status.MAX_STEPS), int(Status.DIVERGED))
    theta = problem.penalty.held(problem.coordinates.to_theta(params))  # softmax's shift may drift
    return unsolved(problem, start).ended(problem, theta, status, params=params, steps=steps)


def _verdict(
    problem: Problem, ended: Solution, stopped: Array, reference: Solution, allowance: Allowance
) -> Solution:
    verdict, elsewhere = _compared(problem, ended, stopped, reference, allowance)
    if problem.likelihood.smoothed is not None:
        return verdict
    return escalate(elsewhere, verdict, _polished, problem, ended, stopped, allowance)


def _polished(problem: Problem, ended: Solution, stopped: Array, allowance: Allowance) -> Solution:
    """The optimiser may have found another local minimum."""
    n, d = problem.rows.X.shape
    careful = plan(problem, DEFAULT, (n, d), True) if problem.penalty.kinked else (Careful,)
    nearest = minimise(problem, careful, ended.theta, MAX_STEPS)
    return _compared(problem, ended, stopped, nearest, allowance)[0]


@over_rows
def _compared(
    problem: Problem, ended: Solution, stopped: Array, reference: Solution, allowance: Allowance
) -> tuple[Solution, Array]:
    """The solution with the status that it has earned, and whether it stopped somewhere else."""
    theta = at_the_median(problem, ended.theta) if problem.penalty.kinked else ended.theta
    change = reference.theta - theta
    in_scores = problem.rows.total(lambda b: Largest(b.masked(jnp.abs(b.times(change))).max()))
    determined = ~problem.penalty.flat | (reference.status == int(Status.CONVERGED))
    in_places = jnp.abs(change) * allowance.sizes * determined  # similar columns cancel in scores
    distance = jnp.array([in_scores.value, in_places.max(), allowance.in_prior(change)]).max()
    allowed = jnp.where(stopped, LENIENCE, 1) * allowance.allowed
    near = is_ok(reference.status) & (distance <= allowed)
    running = ended.status == int(Status.MAX_STEPS)
    adopted = running & (near | (reference.status == int(Status.SEPARABLE)))
    status = jnp.where(adopted, reference.status, ended.status)
    if problem.shiftable is not None:
        theta = jnp.where(near, theta, ended.theta)
        ended = ended._replace(theta=theta, params=problem.coordinates.to_params(theta))
    least_norm = reference._replace(steps=ended.steps)
    verdict = select(
        status == int(Status.RANK_DEFICIENT), least_norm, ended._replace(status=status)
    )
    return verdict, running & stopped & ~near


@stage
def _history(plain: Problem, prior: Prior | None, path: Array) -> History:
    params = jax.vmap(plain.coordinates.split)(path)
    return History(params, lax.map(lambda point: objective_at(plain, prior, point), params))
