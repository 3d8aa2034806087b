"""An honest status for `descent`.

A small gradient proves nothing: it is also what plateaus, saddles and separable data give. So
the default solver says whether an optimum exists, and its curvature turns a gradient into a
distance that does not depend on the features' units.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.pytree import pytree
from jaxlin._linalg.lanes import escalate, precise, select
from jaxlin._linalg.rows import Largest
from jaxlin._linalg.tolerances import tolerances
from jaxlin._model.model import Params
from jaxlin._solve import careful, descent, smooth
from jaxlin._solve.careful import Solution
from jaxlin._solve.compiling import outside_transformations
from jaxlin._solve.curvature import Curvature, frozen
from jaxlin._solve.descent import Course, Descent
from jaxlin._solve.local import local, rounding
from jaxlin._solve.minimise import DEFAULT, MAX_STEPS, as_least_squares, judged, minimise
from jaxlin._solve.problem import Problem, by_table
from jaxlin._solve.status import Status

LENIENCE = 8  # how far the gauge, which is exact only at the optimum, may be out


class History(NamedTuple):
    """The start and each iterate of a descent, the last repeated after it stops."""

    params: Params
    objective: Array


@pytree
class Gauge:
    """Whether a Newton step from an uncentred gradient would change no score by `allowed`."""

    curvature: Curvature
    centre: Array
    extent: Array
    allowed: Array
    usable: Array

    def __call__(self, gradient: Array) -> Array:
        d = len(self.centre)
        centred = gradient.at[:d].add(-self.centre * gradient[d:].sum())
        return self.usable & (jnp.abs(self.curvature.solve(centred)) @ self.extent <= self.allowed)


def descend(problem: Problem, init: Params | None, solver: Descent) -> tuple[Solution, Any]:
    """Run an optimiser and judge where it ended. The pieces compile apart, so that a new
    optimiser compiles only its own steps."""
    if solver.stops:
        problem, init = lax.stop_gradient((problem, init))
    plain, start = _prepare(problem, init)
    basis = _whitening(problem, start) if solver.precondition else None
    reference, gauge = _reference(problem, solver.tol) if solver.stops else (None, None)
    # An optimiser may close over a traced learning rate, which must not enter jit's cache.
    run = _compiled_run if outside_transformations() else descent.run
    theta, state, path = run(plain, Course(start, basis, gauge), solver)
    if solver.stops:
        theta, path = lax.stop_gradient((theta, path))
    solution = _ended(problem, plain, start, theta, state.steps)
    if reference is not None:
        solution = _verdict(problem, solution, state.stopped, reference, gauge)
    return solution, None if path is None else _history(plain, path)


_compiled_run = jax.jit(descent.run)


@jax.jit
def _prepare(problem: Problem, init: Params | None) -> tuple[Problem, Array]:
    plain = descent.uncentred(problem)
    start = (
        jnp.zeros(problem.extent.shape, problem.extent.dtype)
        if init is None
        else plain.to_theta(init)
    )
    return plain, jnp.where(plain.pinned, plain.mean, start)


@jax.jit
@precise
def _whitening(problem: Problem, start: Array) -> Array:
    """A basis in which the mean objective would have unit curvature, were all rows alike."""
    problem, start = lax.stop_gradient((problem, start))
    theta = problem.to_theta(descent.uncentred(problem).to_params(start))
    h = by_table(lambda p, t: p.total(local, t).stiffness)(problem, theta) / problem.weight
    factor = frozen(as_least_squares(problem, jnp.where(h > 0, h, 1)), theta, problem.valid).factor
    basis = factor.basis * jnp.sqrt(factor.gain * problem.weight)
    return basis.at[-1].add(-problem.rows.centre @ basis[:-1]) if problem.rows.intercept else basis


@jax.jit
@precise
def _reference(problem: Problem, tol: Array | None) -> tuple[Solution, Gauge]:
    reference = minimise(problem, None, DEFAULT)
    theta, d = reference.theta, len(problem.rows.centre)
    usable = (reference.status <= Status.RANK_DEFICIENT) & (problem.likelihood.smoothed is None)
    sums = by_table(lambda p, t: p.total(local, t))(problem, theta)
    size = jnp.nan_to_num(sums.unit, posinf=0) + (jnp.abs(theta) * problem.extent)[:d].sum()
    allowed = size * (tolerances(theta).descent if tol is None else tol.astype(size.dtype))
    allowed += rounding(problem, theta)
    curvature = frozen(problem, theta, usable)
    return reference, Gauge(curvature, problem.rows.centre, problem.extent, allowed, usable)


@jax.jit
@precise
def _ended(problem: Problem, plain: Problem, start: Array, last: Array, steps: Array) -> Solution:
    params = plain.to_params(last)
    finite = jnp.isfinite(smooth.value(plain, last))
    status = jnp.where(finite, jnp.int32(Status.MAX_STEPS), jnp.int32(Status.DIVERGED))
    intercept = jnp.zeros_like(problem.weight) if params.intercept is None else params.intercept
    solution = Solution(problem.to_theta(params), intercept, status, steps, jnp.int32(len(last)))
    return judged(solution, problem.valid & jnp.isfinite(start).all())


@jax.jit
@precise
def _verdict(
    problem: Problem, ended: Solution, stopped: Array, reference: Solution, gauge: Gauge
) -> Solution:
    def near(other: Solution) -> Array:
        gap = by_table(_largest_change)(problem, other.theta - ended.theta)
        return (other.status <= Status.RANK_DEFICIENT) & (gap <= LENIENCE * gauge.allowed)

    running = ended.status == Status.MAX_STEPS
    if problem.likelihood.smoothed is None:  # it may have found another local minimum
        elsewhere = running & stopped & ~near(reference)
        reference = escalate(elsewhere, reference, careful.solve, problem, ended.theta, MAX_STEPS)
    arrived = running & near(reference)
    adopted = arrived | (running & (reference.status == Status.SEPARABLE))
    ended = ended._replace(status=jnp.where(adopted, reference.status, ended.status))
    least_norm = reference._replace(steps=ended.steps)
    return select(ended.status == Status.RANK_DEFICIENT, least_norm, ended)


def _largest_change(problem: Problem, change: Array) -> Array:
    """The most that `change` does to a score, or to a coefficient that the prior holds."""
    in_scores = problem.rows.total(lambda b: Largest(jnp.abs(b.scores(change) * b.keep).max()))
    held = jnp.where(problem.precision > 0, jnp.abs(change) * problem.extent, 0)
    return jnp.maximum(in_scores.value, held.max())


@jax.jit
@precise
def _history(plain: Problem, path: Array) -> History:
    values = lax.map(lambda theta: smooth.value(plain, theta), path)
    if plain.prior is not None:  # the normalising constant
        values -= plain.prior.log_prob(plain.mean[: len(plain.rows.centre)])
    return History(jax.vmap(plain.to_params)(path), values)
