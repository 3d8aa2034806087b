"""The default solver: try the fastest method, and escalate the lanes that it cannot certify."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._input.limits import check_size
from jaxlin._jax.pytree import pytree, static
from jaxlin._linalg.lanes import escalate, precise
from jaxlin._model.families import gaussian
from jaxlin._solve import careful, kinks, quasi_newton, wide
from jaxlin._solve import exact as normal_equations
from jaxlin._solve import newton as plain_newton
from jaxlin._solve.careful import Solution
from jaxlin._solve.local import Attempt, local_and_hessian
from jaxlin._solve.problem import Problem, by_table
from jaxlin._solve.status import Status

MAX_STEPS = 200
HOPELESS = 1000  # loss a row by which a start may be worse than the origin
ALWAYS_REFINE = 1024  # entries of Z up to which least squares goes straight to the careful path
HESSIAN_IS_CHEAP = 2**18  # n·p² up to which Newton beats its cheaper, more numerous imitations


@pytree
class Direct:
    """A solver that uses curvature: `exact()`, `newton()`, or the default."""

    max_steps: Any
    method: str = static()
    head_start: tuple[Attempt, Array] | None = None  # and the centre that its θ is about


DEFAULT = Direct(MAX_STEPS, "default")


def exact() -> Direct:
    """Least squares and ridge at any rank, to the limit of the dtype.

    It needs a likelihood that is declared `quadratic`, and is the default for those.
    """
    return Direct(MAX_STEPS, "exact")


def newton(*, max_steps: int = MAX_STEPS) -> Direct:
    """Safeguarded Newton's method, for any smooth likelihood. It needs no tuning or scaling."""
    if not isinstance(max_steps, int) or max_steps < 1:
        raise ValueError(f"max_steps must be a whole number of at least 1, not {max_steps!r}.")
    return Direct(max_steps, "newton")


@jax.jit
@precise
def minimise(problem: Problem, start: Array | None, solver: Direct) -> Solution:
    """The minimiser and its status. Nothing here is differentiated: see `implicit`."""
    n, d = problem.rows.X.shape
    check_size(
        (min(n, d), d),
        problem.extent.dtype,
        purpose=f"Fitting {n:,} rows of {d:,} features with curvature",
        remedy="Use solver=descent(optimizer, tol=0), which needs none, or fewer features.",
    )
    if solver.method == "exact" and not problem.likelihood.quadratic:
        raise ValueError(
            "exact() needs a likelihood that is quadratic in the score, such as gaussian(). "
            "Use newton(), or leave the solver to jaxlin."
        )
    return by_table(_minimise)(*lax.stop_gradient((problem, start, solver)))


def _minimise(problem: Problem, start: Array | None, solver: Direct) -> Solution:
    valid = problem.valid if start is None else problem.valid & jnp.isfinite(start).all()
    start = _default_start(problem) if start is None else _unless_hopeless(problem, start)
    start = jnp.where(problem.pinned, problem.mean, start)
    attempt = _attempt(problem.replace(valid=valid), start, solver)
    solution = from_attempt(problem, attempt)
    last_resort = careful.solve if problem.likelihood.smoothed is None else kinks.solve
    needed = valid & ~attempt.certified
    return judged(escalate(needed, solution, last_resort, problem, start, solver.max_steps), valid)


def from_attempt(problem: Problem, attempt: Attempt) -> Solution:
    intercept = problem.to_params(attempt.theta).intercept
    intercept = jnp.zeros_like(problem.weight) if intercept is None else intercept
    converged, rank = jnp.int32(Status.CONVERGED), jnp.int32(len(attempt.theta))
    return Solution(attempt.theta, intercept, converged, attempt.steps, rank)


def judged(solution: Solution, valid: Array) -> Solution:
    """Mark invalid input and overflow, and blank their numbers."""
    finite = jnp.isfinite(solution.theta).all() & jnp.isfinite(solution.intercept)
    status = jnp.where(finite, solution.status, int(Status.DIVERGED))
    status = jnp.where(valid, status, int(Status.INVALID_INPUT))
    blank = jnp.where(status >= Status.DIVERGED, jnp.nan, 0)
    theta, intercept = solution.theta + blank, solution.intercept + blank
    return solution._replace(theta=theta, intercept=intercept, status=status)


def _attempt(problem: Problem, start: Array, solver: Direct) -> Attempt:
    """The fastest method that suits the shapes and the declared properties."""
    likelihood, n, p = problem.likelihood, len(problem.rows.y), len(start)
    solved_at_once = likelihood.quadratic and solver.method != "newton"
    attempt = Attempt(start, jnp.int32(0), jnp.bool_(False))
    if likelihood.smoothed is not None or (solved_at_once and n * p <= ALWAYS_REFINE):
        return attempt
    if problem.wide:
        if not wide.can_narrow(problem):
            return attempt
        smaller, lift = wide.narrowed(problem)
        attempt = _attempt(smaller, (start - problem.mean) @ lift, solver)
        return attempt._replace(theta=problem.mean + lift @ attempt.theta)
    if solved_at_once:
        return normal_equations.attempt(problem) if problem.rows.centre.size else attempt
    if solver.head_start is not None:
        attempt, centre = solver.head_start
        shift = (problem.rows.centre - centre) @ attempt.theta[: len(centre)]
        attempt = attempt._replace(theta=attempt.theta.at[len(centre) :].add(shift))
    elif _hessian_is_dear(problem, solver):
        attempt = quasi_newton.attempt(problem, start, problem.rows.weights)
    needed = problem.valid & ~attempt.certified
    fallback = attempt._replace(steps=jnp.int32(0))
    final = escalate(
        needed, fallback, plain_newton.attempt, problem, attempt.theta, solver.max_steps
    )
    return final._replace(steps=attempt.steps + final.steps)


def _hessian_is_dear(problem: Problem, solver: Direct) -> bool:
    n, d = problem.rows.X.shape
    return solver.method == "default" and n * d * d > HESSIAN_IS_CHEAP and 8 <= d <= n


def for_subsets(whole: Problem, weights: Array, solver: Direct) -> tuple[Direct, Direct | None]:
    """A solver for each row of `weights`, (k, n), and its `vmap` axes.

    Lanes with their own weights go one at a time. Subsets of one table can do better: they take
    their L-BFGS steps together, in one matrix product, and hand the result on as a head start.
    """
    plain = whole.likelihood.support != "real" and not whole.likelihood.quadratic
    if not (plain and _hessian_is_dear(whole, solver)):
        return solver, None

    def together(whole: Problem, weights: Array) -> Attempt:
        start = whole.mean  # unlike the origin, it is the same for every prior scale
        return jax.vmap(quasi_newton.attempt, (None, None, 0))(whole, start, weights)

    attempts = jax.jit(by_table(together))(*lax.stop_gradient((whole, weights)))
    axes: Any = (0, None)
    head_start = (attempts, whole.rows.centre)
    return Direct(solver.max_steps, solver.method, head_start), Direct(None, solver.method, axes)


def _unless_hopeless(problem: Problem, start: Array) -> Array:
    """Newton's method descends an exponential one unit a step, so the origin can be far nearer."""
    if problem.likelihood.support == "real":
        return start
    sound = problem.total(loss_saved, start) > -HOPELESS * problem.weight
    return jnp.where(sound, start, problem.origin)


def _default_start(problem: Problem) -> Array:
    if not starts_from_least_squares(problem) or problem.wide:
        return problem.origin
    squares = as_least_squares(problem, jnp.ones_like(problem.weight))
    candidate = normal_equations.steadied(squares, squares.total(local_and_hessian, problem.origin))
    return better_start(problem, candidate, problem.total(loss_saved, candidate))


def starts_from_least_squares(problem: Problem) -> bool:
    """Far from the data a robust loss has no curvature to steer by, and may have false minima."""
    return problem.likelihood.support == "real" and not problem.likelihood.quadratic


def as_least_squares(problem: Problem, h: Array) -> Problem:
    """The same rows and prior, with Gaussian noise whose curvature is `h`."""
    return problem.replace(likelihood=gaussian().with_scale(h**-0.5))


def loss_saved(problem: Problem, theta: Array) -> Array:
    """How much lower one block's loss is at θ than at the origin."""
    rows = problem.rows
    before, after = (
        problem.likelihood.terms(rows.scores(point) + rows.offset, rows.y)[0]
        for point in (problem.origin, theta)
    )
    return rows.sum(jnp.where(jnp.isnan(before), jnp.inf, before) - after)


def better_start(problem: Problem, candidate: Array, saved: Array) -> Array:
    return jnp.where(saved > problem.prior_loss(candidate), candidate, problem.origin)
