"""Which methods to try, in order. It goes by shapes and declared properties alone."""

from typing import NamedTuple

import numpy as np

from jaxlin._fit.solvers import Direct
from jaxlin._input.limits import check_size
from jaxlin._methods.careful import Careful
from jaxlin._methods.dual import Dual, DualRefinement
from jaxlin._methods.kinks import Kinks
from jaxlin._methods.lbfgs import LBFGS
from jaxlin._methods.method import Method
from jaxlin._methods.newton import Newton
from jaxlin._methods.normal_equations import AccurateRefinement, NormalEquations, Refinement
from jaxlin._methods.proximal import ProximalNewton, ProximalStep
from jaxlin._methods.starts import GivenStart, LeastSquaresStart
from jaxlin._model.model import Model
from jaxlin._problem.problem import Problem

ALWAYS_REFINE = 1024  # entries of Z up to which least squares gets every digit
HESSIAN_IS_CHEAP = 2**18  # n·p² up to which Newton beats its cheaper, more numerous imitations


class Narrowed(NamedTuple):
    """These methods, on a wide problem that is first rotated into n features."""

    methods: tuple[type[Method], ...]


class ByFaces(NamedTuple):
    """This method, on one face of a kinked penalty after another."""

    method: type[Method]


Plan = tuple[type[Method] | Narrowed | ByFaces, ...]


def plan(problem: Problem, solver: Direct, shape: tuple[int, int], started: bool = False) -> Plan:
    """The methods for a problem whose `shape` is (n, d) without padding."""
    likelihood = problem.likelihood
    if solver.name == "exact" and not likelihood.quadratic:
        raise ValueError(
            "exact() needs a likelihood that is quadratic in the score, such as gaussian(). "
            "Use newton(), or leave the solver to jaxlin."
        )
    last: type[Method] | ByFaces
    if problem.penalty.kinked:
        fast, last = _proximal(problem, started), ByFaces(Careful)
    elif likelihood.smoothed is None:
        fast, last = _fast(problem, solver, shape), Careful
    else:
        fast, last = (), Kinks
    if solver.name != "fast":
        return (*fast, last)
    if not fast:
        raise ValueError(
            "fast() has no method for a likelihood with a kink, or for more features than rows "
            "under a prior with a scale for each. Leave the solver to jaxlin."
        )
    return fast


def starts(problem: Problem, started: bool) -> Plan:
    """What comes before those methods. `started` says whether the caller gave a start."""
    likelihood = problem.likelihood
    if likelihood.support != "real":
        return (GivenStart,) if started else ()
    robust = not likelihood.quadratic and likelihood.scores == likelihood.targets == 1
    return (LeastSquaresStart,) if robust and not (started or problem.wide) else ()


def _fast(problem: Problem, solver: Direct, shape: tuple[int, int]) -> Plan:
    n, d = shape
    least_squares = problem.gram is not None and solver.name != "newton"
    if not problem.wide:
        if least_squares and n * (d + 1) <= ALWAYS_REFINE and solver.name != "fast":
            return (AccurateRefinement,)
        return (NormalEquations, Refinement) if least_squares else _smooth(problem, solver, n, d)
    if not problem.isotropic:
        return ()
    if not least_squares:
        return (Narrowed(_smooth(problem, solver, n, n)),)
    rotated = () if solver.name == "fast" else (Narrowed((NormalEquations, Refinement)),)
    return (Dual, DualRefinement, *rotated)


def _proximal(problem: Problem, started: bool) -> Plan:
    """A first step from the null model, unless some other start is better."""
    likelihood = problem.likelihood
    elsewhere = started or bool(likelihood.estimate) or likelihood.support == "real"
    return (
        (ProximalStep, ProximalNewton)
        if likelihood.quadratic or not elsewhere
        else (ProximalNewton,)
    )


def _smooth(problem: Problem, solver: Direct, n: int, d: int) -> tuple[type[Method], ...]:
    p = d * problem.likelihood.scores
    dear = n * p * p > HESSIAN_IS_CHEAP and p >= 8 and d <= n and not problem.likelihood.quadratic
    # Estimating a hyperparameter takes Hessians anyway, and its fits start close.
    wanted = solver.name != "newton" and not problem.likelihood.estimate
    shared = wanted and problem.stream is None and problem.penalty.independent
    return (LBFGS, Newton) if dear and shared else (Newton,)


def check_fit_size(model: Model, n: int, d: int, dtype: np.dtype) -> None:
    """With many scores a fit can do without the Hessian, unless the prior is dense."""
    if model.prior is not None and model.prior.dense:
        return check_curvature_fits(d, d, model.likelihood.scores, dtype)
    return check_curvature_fits(n, d, 1, dtype)


def check_curvature_fits(n: int, d: int, scores: int, dtype: np.dtype, verb: str = "") -> None:
    """Refuse a Hessian, or for wide data its basis, that is too large."""
    without = "Use fit and cross_validate" if scores > 1 else "Use solver=descent(optimizer, tol=0)"
    check_size(
        (min(n, d) * scores, d * scores),
        dtype,
        purpose=f"{verb or 'Fitting'} with curvature, on {n:,} rows of {d:,} features,",
        remedy=f"{without}, which needs none, or fewer features.",
    )
