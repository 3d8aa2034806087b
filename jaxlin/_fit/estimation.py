"""Estimating hyperparameters with the coefficients: fits in turn with Newton steps on φ."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._fit.driver import Plan, minimise
from jaxlin._fit.implicit import final_width, optimum, outer_response, smooth
from jaxlin._jax.control import while_loop
from jaxlin._jax.derivatives import constant, with_jvp
from jaxlin._jax.pytree import Static
from jaxlin._jax.stages import stage
from jaxlin._methods import hyper_newton
from jaxlin._methods.hyper_newton import Search
from jaxlin._methods.method import Solution, unsolved
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.status import Status, has_no_numbers, is_ok
from jaxlin._problem import objective
from jaxlin._problem.factoring import Point, frozen
from jaxlin._problem.problem import Problem, over_rows
from jaxlin._problem.profile import at_phi, from_phi, joint, marked


def estimate(
    problem: Problem, methods: Plan, start: Array | None, max_steps: Any, fast: Static
) -> tuple[dict[str, Array], Solution]:
    """The estimates by name, which are differentiable, and the solution that goes with them."""
    phi, solution = _search(problem, Static(methods), start, max_steps, fast)
    return _values(problem.likelihood, _optimal(problem, phi, solution, fast)), solution


_values = stage(from_phi)


def _at(problem: Problem, phi: Array) -> Problem:
    return problem.replace(
        likelihood=problem.likelihood.with_hyper(_values(problem.likelihood, phi))
    )


@constant
def _search(
    problem: Problem, methods: Static, start: Array | None, max_steps: Any, fast: Static
) -> tuple[Array, Solution]:
    def alone(held: np.ndarray, search: Search) -> Search:
        sums = joint(_at(problem, _trial(search, problem.valid)[0]), search.theta)
        return hyper_newton.advance(problem, search, None, sums, None, held)

    def in_turn(state: tuple[Search, Solution]) -> tuple[Search, Solution]:
        search, before = state
        phi, theta, valid = _trial(search, problem.valid)
        at = _at(problem, phi).replace(valid=valid)
        fit = minimise(at, methods.value, theta, max_steps)
        curvature = None if at.likelihood.smoothed else frozen(Point.at(at, fit, fast))
        sums = joint(at, fit.theta)
        return hyper_newton.advance(problem, search, fit, sums, curvature), _counted(fit, before)

    first = unsolved(problem, start)
    search = hyper_newton.begin(problem, first.theta)
    if _needs_units(problem.likelihood):
        search = _in_units(problem, search)
    for held in _held_at_first(problem.likelihood):
        ended = while_loop(lambda search: search.running, functools.partial(alone, held), search)
        search = _again(search, ended)
    return _concluded(problem, first, *while_loop(lambda s: s[0].running, in_turn, (search, first)))


def _needs_units(likelihood: Likelihood) -> bool:
    """A user's density may overflow, or lose its digits, a hundred scales out in a tail."""
    single = likelihood.scores == likelihood.targets == 1 and not likelihood.linked
    scales = {*likelihood.estimate} & {*likelihood.positive}
    return single and likelihood.may_vanish and likelihood.noise in scales


@over_rows
def _in_units(problem: Problem, search: Search) -> Search:
    """A noise scale that is still at 1 starts at the residuals' size instead."""
    size = jnp.log(problem.total(_residuals, search.theta) / problem.weight)
    unset = marked(problem.likelihood, {problem.likelihood.noise}) & (search.phi == 0)
    return search._replace(phi=jnp.where(unset & jnp.isfinite(size), size, search.phi))


def _residuals(block: Problem, theta: Array) -> Array:
    return block.rows.sum(jnp.abs(block.rows.y - block.rows.scores(theta)))


def _held_at_first(likelihood: Likelihood) -> list[np.ndarray]:
    """What stays put in each search for the units of y, which comes before any fit.

    In the wrong units every row is far out in a tail, where a shape could stand in for the scale.
    """
    if likelihood.linked:
        return []
    limits = marked(likelihood, likelihood.limits)
    shapes = marked(likelihood, {*likelihood.positive} - {likelihood.noise}) | limits
    apart = likelihood.noise in likelihood.estimate and (shapes != limits).any()
    return [shapes, limits] if apart else [limits]


@stage
def _trial(search: Search, valid: Array) -> tuple[Array, Array, Array]:
    """φ, a start for θ, and whether to fit. A lane that is done would repeat its last fit."""
    theta = search.theta + jnp.nan_to_num(search.step, posinf=0) @ search.response
    return search.trial, theta, valid & search.running


@stage
def _again(fresh: Search, ended: Search) -> Search:
    return fresh._replace(phi=ended.phi)


@stage
def _counted(fit: Solution, before: Solution) -> Solution:
    return fit._replace(steps=fit.steps + before.steps)


@stage
def _concluded(problem: Problem, first: Solution, search: Search, fit: Solution) -> tuple:
    """A boundary overrules whatever the last fit made of it. Otherwise the worse status stands."""
    boundary = search.status == int(Status.SEPARABLE)
    status = jnp.where(is_ok(fit.status), jnp.maximum(fit.status, search.status), fit.status)
    theta = jnp.where(jnp.isfinite(fit.theta).all(), fit.theta, search.theta)
    params = jax.tree.map(
        lambda a, b: jnp.where(jnp.isnan(a), b, a), fit.params, problem.coordinates.to_params(theta)
    )
    status = jnp.where(boundary, search.status, status)
    fit = fit._replace(status=first.status).ended(problem, theta, status, params=params)
    return search.trial + jnp.where(has_no_numbers(fit.status), jnp.nan, 0), fit


def _optimal_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The profile's gradient stays zero. It holds the fit, which has its own derivative."""
    problem, found, solution, fast = primals
    phi, kinked = _optimal(*primals), problem.likelihood.smoothed is not None
    width = final_width(_at(problem, found), solution.theta) if kinked else None

    def slope(problem: Problem, phi: Array) -> Array:
        return _slope(problem, phi, optimum(_at(problem, phi), solution, fast)[0], width)

    change = outer_response(slope, problem, tangents[0], phi, jnp.isfinite(found))
    return phi, change * jnp.where(is_ok(solution.status), 1, jnp.nan)


_optimal = with_jvp(lambda problem, phi, solution, fast: phi, _optimal_jvp)


@stage
def _slope(problem: Problem, phi: Array, theta: Array, width: Array | None) -> Array:
    gradient = jax.jacfwd(lambda phi: objective.value(smooth(at_phi(problem, phi), width), theta))
    return jnp.where(jnp.isfinite(phi), gradient(phi), 0)
