"""Newton's method on the profile of a few hyperparameters, with their boundaries.

On the log scale a boundary is infinitely far, and Newton's steps towards it do not shrink. So a
step that is as long as the last doubles the stride, and one that gains nothing is a limit. Towards
an inflection, as at a skew of 0, they halve. A stride of two would land on its very centre,
and one of three takes the search past it.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.pytree import select
from jaxlin._jax.stages import stage
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods.method import BACKTRACK, Solution
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.status import Status, is_ok
from jaxlin._model.support import SUPPORTS
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.problem import Problem
from jaxlin._problem.profile import Joint, marked, negligible, to_phi

PATIENCE = 100
RESTARTS = 3
LONGEST = 2.0  # a first step on the log scale
STEADY = 0.8  # of the last step: one that is not shrinking
HALVING, CLOSE = 0.4, 1e-3  # the least near an inflection, and a row's decrement there
BLUR = 0.2  # of the bound on a curvature's error: what it does to the profile's, as measured
NUDGE = 0.5  # standard errors
SETTLED = 0.3  # a change in the Hessian's log-determinant; near an inflection it is log 2


class Search(NamedTuple):
    """The next fit is at `phi + step`, and starts from `theta + step @ response`."""

    phi: Array
    step: Array
    newton: Array  # the step that was planned, before its stride
    stride: Array
    value: Array
    log_det: Array
    theta: Array
    response: Array
    origin: Array  # where φ began
    status: Array
    last: Array  # whether the next fit is the answer
    turns: Array
    running: Array

    @property
    def trial(self) -> Array:
        return self.phi + self.step


@stage
def begin(problem: Problem, theta: Array) -> Search:
    phi = to_phi(problem.likelihood)
    phi, zero, one = jnp.where(jnp.isfinite(phi), phi, 0), jnp.zeros_like(phi), jnp.ones_like(phi)
    still, worst = jnp.zeros((len(phi), len(theta)), phi.dtype), jnp.full((), jnp.inf, phi.dtype)
    status, no = jnp.int32(Status.MAX_STEPS), jnp.bool_(False)
    return Search(
        phi, zero, zero, one, worst, worst, theta, still, phi, status, no, jnp.int32(0), ~no
    )


@stage
def advance(
    problem: Problem,
    search: Search,
    fit: Solution | None,
    sums: Joint,
    curvature: Curvature | None,
    held: Array | np.ndarray | None = None,
) -> Search:
    """Accept the trial and plan a step from it, or go back.

    With no `fit`, θ stays where it is, as do the places of φ that are then `held`.
    """
    likelihood, tol, phi = problem.likelihood, tolerances(problem), search.trial
    theta, ok = (search.theta, True) if fit is None else (fit.theta, is_ok(fit.status))
    hessian, response, blur = sums.hessian, jnp.zeros_like(search.response), 0 * search.stride[0]
    if curvature is not None:
        profiled = sums.profiled(curvature)
        hessian, response = select(jnp.isfinite(profiled[0]).all(), profiled, (hessian, response))
        blur = jnp.fmin(BLUR * curvature.error, tol.half)
    positive = marked(likelihood, likelihood.positive)

    weight = _telling_weight(problem, sums)
    slight = jnp.abs(sums.gradient) <= tol.eps**0.5 * weight
    rising = -sums.gradient >= 0.9 * jnp.abs(jnp.diag(hessian))
    at_limit = marked(likelihood, likelihood.limits) & slight & rising if held is None else held
    newton, convex, singular, log_det = _newton(likelihood, sums, hessian, ~at_limit, blur)
    decrement = -sums.gradient @ newton / weight
    steady = newton * search.newton >= STEADY * search.newton**2 + jnp.finfo(phi.dtype).tiny
    settled = jnp.abs(log_det - search.log_det) < SETTLED
    stride, step = _stride(search, newton, positive, steady, ~settled & (decrement < CLOSE))

    small = _is_small(search, newton, positive)
    converged = convex & small.all() & (decrement <= tol.newton_step**2)
    converged &= positive.all() | settled
    futile = _is_futile(problem, search, sums, newton, steady & ~small, decrement)
    edge = _boundary(problem, search, sums, futile)
    status = jnp.where(singular, int(Status.RANK_DEFICIENT), int(Status.CONVERGED))
    status = jnp.where(converged, status, search.status)
    ends, value = jnp.any(edge != 0), sums.loss + problem.penalty.value(theta)
    if fit is None:  # the fits to come could not tell an inflection from its very centre
        aside = jnp.nan_to_num(NUDGE * jnp.abs(jnp.diag(hessian)) ** -0.5, posinf=0)
        phi += jnp.where(converged & ~positive, aside, 0)
    forward = search._replace(
        phi=phi,
        step=jnp.where(
            ends, edge, jnp.where(converged, jnp.where(at_limit, jnp.inf, newton), step)
        ),
        newton=newton,
        stride=stride,
        value=value,
        log_det=log_det,
        theta=theta,
        response=response,
        status=jnp.where(ends, int(Status.SEPARABLE), status).astype(jnp.int32),
        last=converged,
        running=~ends,
    )
    begun = search.value < jnp.inf
    back = search._replace(
        step=BACKTRACK * search.step, stride=jnp.ones_like(stride), running=begun
    )
    level = value <= search.value + tol.eps**0.75 * (jnp.abs(value) + problem.weight)
    better = ok & level & jnp.isfinite(value + newton).all()
    following = select(better | (ends & ~(value > search.value)), forward, back)
    if fit is not None and not likelihood.log_concave:
        # θ may have no minimum at a poor φ, as when a small size leaves no zeros to inflate.
        again = ~(ok | begun) & jnp.isfinite(value + step).all() & (search.turns < RESTARTS)
        following = select(again, search._replace(phi=phi, step=step), following)
    following = select(search.last, search._replace(running=jnp.bool_(False)), following)
    turns = search.turns + 1
    return following._replace(turns=turns, running=following.running & (turns < PATIENCE))


def _telling_weight(problem: Problem, sums: Joint) -> Array:
    """An outcome that is all but certain, as a rare count's 0 is, says nothing of φ."""
    if SUPPORTS[problem.likelihood.support].continuous:
        return problem.weight
    return jnp.fmin(jnp.maximum(jnp.abs(sums.loss), 1), problem.weight)


def _stride(
    search: Search, newton: Array, positive: np.ndarray, steady: Array, bending: Array
) -> tuple[Array, Array]:
    """The stride, and the step that it makes of Newton's. On the log scale both have a bound."""
    ratio, most = newton / search.newton, _far(newton) / 3
    halving = ~positive & bending & (ratio > HALVING)
    stride = jnp.maximum(jnp.where(steady, 2 * search.stride, 1), jnp.where(halving, 3, 1))
    longest = jnp.max(jnp.where(positive, jnp.abs(newton), 0))
    step = stride * newton * jnp.minimum(1, LONGEST / longest)
    return stride, jnp.where(positive, jnp.clip(step, -most, most), step)


def _is_small(search: Search, newton: Array, positive: np.ndarray) -> Array:
    """Off the log scale nothing gives the units, so a step far shorter than the last is small."""
    unit = jnp.where(positive, 1, jnp.abs(search.trial) + jnp.abs(search.origin))
    shrunk = ~positive & (10 * jnp.abs(newton) <= jnp.abs(search.newton))
    return shrunk | (jnp.abs(newton) <= unit * tolerances(newton).newton_step)


def _is_futile(
    problem: Problem, search: Search, sums: Joint, newton: Array, going: Array, decrement: Array
) -> Array:
    """Whether a place's steps are still `going`, but gain nothing.

    A location that runs away loses its own curvature, and after a long stride all of it. One that
    drifts because θ can make up for it does not, so that one must have grown vast.
    """
    positive = marked(problem.likelihood, problem.likelihood.positive)
    own, tol = jnp.abs(jnp.diag(sums.hessian)), tolerances(problem)
    growth, nothing = jnp.abs(search.trial) / (jnp.abs(search.origin) + 1), tol.eps**0.75
    flat = newton**2 * own <= nothing * problem.weight
    away = positive | (growth > jnp.where(flat, 1, 1 / tol.half))
    vanished = ~positive & (search.stride > 1) & (sums.gradient == 0) & (own == 0)
    return (going & away & (decrement <= nothing)) | vanished


def _newton(
    likelihood: Likelihood, sums: Joint, hessian: Array, moving: Any, blur: Array
) -> tuple[Array, ...]:
    """`−|H|⁺ gradient`; whether `H` is semidefinite, and singular; and its log-determinant.

    An eigenvalue within the `blur` of the fit's curvature still guides a step, but proves nothing.
    """
    own = jnp.abs(jnp.diag(sums.hessian))
    scale = jnp.where(moving & (own > 0), own, 1) ** -0.5
    scaled = jnp.where(
        moving[:, None] & moving, scale[:, None] * hessian * scale, jnp.diag(~moving)
    )
    values, vectors = jnp.linalg.eigh(jnp.nan_to_num(scaled))
    along = jnp.where(moving, scale * sums.gradient, 0) @ vectors
    # A direction with no curvature is a redundancy if it has no slope either.
    floor = negligible(likelihood, vectors)
    null = (jnp.abs(values) <= floor) & (along**2 <= floor * tolerances(own).eps ** 0.4 * own.sum())
    step = vectors @ jnp.where(null, 0, along / jnp.maximum(jnp.abs(values), floor))
    log_det = jnp.log(jnp.where(null, 1, jnp.abs(values))).sum()
    return -scale * step, jnp.all(null | (values > 0)), jnp.any(null | (values < blur)), log_det


def _boundary(problem: Problem, search: Search, sums: Joint, futile: Array) -> Array:
    """±inf for a hyperparameter that runs away, and 0 for the rest.

    That is one whose steps gain nothing, or that has narrowed the density to the scores' rounding.
    A noise scale can run only to 0.
    """
    likelihood, tol, travelled = (
        problem.likelihood,
        tolerances(problem),
        search.trial - search.origin,
    )
    if likelihood.smoothed is None:
        narrow = jnp.sqrt(sums.curvature / problem.weight) * tol.eps**0.85
    else:
        narrow = (
            sums.slope / problem.weight * (tol.eps**0.85 if likelihood.noise else 16 * tol.kink)
        )
    named = [likelihood.noise] if likelihood.noise in likelihood.estimate else likelihood.positive
    suspects, limits = marked(likelihood, named), marked(likelihood, likelihood.limits)
    distance = jnp.where(suspects & ~limits, jnp.abs(travelled), -1)
    far = (distance > _far(distance)) & ~(sums.gradient * travelled > 0)
    collapsed = (narrow * sums.score >= problem.weight) & (distance == distance.max())
    # A start in the wrong units is as narrow, but its slope pulls hard to widen it.
    noise, slope = marked(likelihood, [likelihood.noise]), sums.gradient / problem.weight
    collapsed &= jnp.where(noise, slope > -0.5, jnp.abs(slope) < 2)
    if likelihood.linked:  # there a vast score is θ running off, unless φ has gone far too
        collapsed &= distance > RESTARTS * LONGEST
    runs = (futile & ~(limits & (travelled > 0))) | far
    away = (runs & ~(noise & (travelled > 0))) | (collapsed & (distance >= 0))
    return jnp.where(away, jnp.where((travelled > 0) & ~noise, jnp.inf, -jnp.inf), 0)


def _far(like: Array) -> float:
    """The logarithm of a value whose cube leaves the floating-point numbers."""
    return -math.log(jnp.finfo(like.dtype).tiny) / 3
