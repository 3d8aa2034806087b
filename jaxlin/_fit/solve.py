"""What every verb starts with: make the problem, follow its plan, attach derivatives."""

from typing import Any, NamedTuple

from jax import Array

from jaxlin._fit.cautions import check_closures, check_far_entry, check_inferred, check_scale
from jaxlin._fit.descent import descend
from jaxlin._fit.driver import minimise
from jaxlin._fit.estimation import estimate
from jaxlin._fit.implicit import optimum
from jaxlin._fit.noise import with_noise
from jaxlin._fit.plan import plan, starts
from jaxlin._fit.result import Fit, History, package
from jaxlin._fit.solvers import Direct, Solver, is_fast
from jaxlin._input.data import Input
from jaxlin._jax.pytree import Static, placed
from jaxlin._jax.stages import glue
from jaxlin._methods.method import Solution
from jaxlin._methods.starts import starting_at
from jaxlin._model.model import Model, Params, estimates_noise
from jaxlin._model.status import Status, is_ok
from jaxlin._problem.assemble import make_problem
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.factoring import THOROUGH, Point, curvature
from jaxlin._problem.local import with_gram_factor
from jaxlin._problem.problem import Problem


class Request(NamedTuple):
    """The arguments that all verbs take, checked."""

    model: Model
    input: Input
    solver: Solver
    init: Params | None


class Solved(NamedTuple):
    """A fit's insides, with their padding. All of it is differentiable.

    Attributes:
        problem: With the estimated hyperparameters, but for least squares' noise scale, which is 1.
        fast: As in `Point`.
        model: With all of the estimates.
    """

    problem: Problem
    solution: Solution
    fast: Static = THOROUGH
    history: History | None = None
    model: Any = None

    @property
    def theta(self) -> Array:
        return self.solution.theta

    @property
    def point(self) -> Point:
        return Point.at(self.problem, self.solution, self.fast)

    @property
    def fitted_problem(self) -> Problem:
        """`problem`, with the estimated noise scale too."""
        if not estimates_noise(self.model):
            return self.problem
        likelihood = self.problem.likelihood.with_scale(self.model.likelihood.noise_scale)
        return self.problem.replace(likelihood=likelihood)

    def fit(self, given: Input) -> Fit:
        params, signed = given.params(self.solution.params), self.problem.signed
        return package(self.model, given.table, params, self.solution, signed, self.history)

    def vouched(self, inferred: Array) -> "Solved":
        """If the curvature has left `inferred` NaN, warn, or under `fast()` be `UNCERTIFIED`."""
        if not self.fast.value:
            curved = self.problem.penalty.curved
            check_inferred(self.problem.likelihood, curved, self.solution.status, inferred)
            return self
        status = placed(_unless_nan(self.solution.status, inferred))
        return self._replace(solution=self.solution._replace(status=status))

    def with_curvature(self) -> tuple["Solved", Curvature]:
        found = curvature(self.point)
        return self.vouched(found.log_det), found

    def differentiable(self) -> "Solved":
        theta, params = optimum(self.problem, self.solution, self.fast)
        return self._replace(solution=self.solution._replace(theta=theta, params=params))


@glue
def _unless_nan(xp: Any, status: Array, inferred: Array) -> Array:
    return xp.where(is_ok(status) & xp.isnan(inferred).any(), int(Status.UNCERTIFIED), status)


def solve(asked: Request, problem: Problem | None = None, *, infers: bool = False) -> Solved:
    """`infers` says whether the verb goes on to an uncertainty."""
    model, given, solver, init = asked
    seeks_optimum = isinstance(solver, Direct) or solver.stops
    if seeks_optimum:
        check_closures(model)
    if problem is None:
        problem = make_problem(model, given.data, gram=seeks_optimum)
    if isinstance(solver, Direct):
        solved = solve_problem(problem, solver, (given.n, given.d), init)
    else:
        solution, history = descend(model, given.data, problem, init, solver)
        solved = Solved(problem, solution, history=history)
        solved = solved.differentiable() if solver.stops else solved
    check_scale(model.likelihood, given.table, solved.solution, infers)
    check_far_entry(given.table, solved.solution, model.intercept)
    estimates = solved.problem.likelihood.estimates
    model = model.replace(likelihood=model.likelihood.with_hyper(estimates))
    if estimates_noise(model):
        model = with_noise(model, solved.problem, solved.solution)
    return solved._replace(model=model)


def solve_problem(
    problem: Problem, solver: Direct, shape: tuple[int, int], init: Params | None = None
) -> Solved:
    """`shape` is (n, d) without padding."""
    start = None if init is None else starting_at(problem, init)
    first = starts(problem, started=init is not None)
    methods = plan(problem, solver, shape, started=init is not None)
    fast = Static(is_fast(solver))
    if not problem.likelihood.estimate:
        problem = with_gram_factor(problem)
        solution = minimise(problem, first + methods, start, solver.max_steps)
    else:
        start = minimise(problem, first, start, solver.max_steps).start if first else start
        estimates, solution = estimate(problem, methods, start, solver.max_steps, fast)
        problem = problem.replace(likelihood=problem.likelihood.with_hyper(estimates))
    return Solved(problem, solution, fast).differentiable()
