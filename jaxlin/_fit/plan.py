"""Which methods to try, in order. It goes by shapes and declared properties alone."""

import numpy as np

from jaxlin._fit.compounds import ByFaces, OneVsRest, Rotated
from jaxlin._fit.driver import Plan
from jaxlin._fit.solvers import Direct
from jaxlin._methods.careful import Careful
from jaxlin._methods.corners import Corners, may_be_sharp
from jaxlin._methods.dual import Dual, DualRefinement
from jaxlin._methods.kinks import Kinks
from jaxlin._methods.lbfgs import LBFGS
from jaxlin._methods.method import Method
from jaxlin._methods.newton import Newton
from jaxlin._methods.normal_equations import AccurateRefinement, NormalEquations, Refinement
from jaxlin._methods.proximal import ProximalNewton, ProximalStep
from jaxlin._methods.separated import Separated, Unfinished
from jaxlin._methods.starts import GivenStart, LeastSquaresStart, NullRestart
from jaxlin._methods.ties import Ties
from jaxlin._methods.truncated_newton import TruncatedNewton
from jaxlin._model.model import Model
from jaxlin._problem.curvature import check_curvature_fits
from jaxlin._problem.problem import Problem

ALWAYS_REFINE = 1024  # entries of Z up to which least squares gets every digit
HESSIAN_IS_CHEAP = 2**18  # n·p² up to which Newton beats its cheaper, more numerous imitations
FACTORED = 512  # coefficients of K classes, beyond which conjugate gradients beat a factorisation
LARGEST_HESSIAN = 2**23  # entries, beyond which a fit with K scores does without


def plan(problem: Problem, solver: Direct, shape: tuple[int, int], started: bool = False) -> Plan:
    """The methods for a problem whose `shape` is (n, d) without padding."""
    likelihood = problem.likelihood
    if solver.name == "exact" and not likelihood.quadratic:
        raise ValueError(
            "exact() needs a likelihood that is quadratic in the score, such as gaussian(). "
            "Use newton(), or leave the solver to jaxlin."
        )
    fast = _fast(problem, solver, shape, started)
    if solver.name != "fast":
        return (*fast, *_before_careful(problem), *_careful(problem, solver))
    if not fast:
        raise ValueError(
            "fast() has no method for a likelihood with a kink, or for more features than rows "
            "under a prior with a scale for each. Leave the solver to jaxlin."
        )
    return fast


def _before_careful(problem: Problem) -> Plan:
    if problem.penalty.kinked:
        return (Ties,)
    may_overflow = problem.likelihood.linked and not problem.likelihood.classifies
    return (NullRestart,) if may_overflow and not problem.penalty.curved else ()


def _careful(problem: Problem, solver: Direct) -> Plan:
    """The methods that give every lane a status."""
    likelihood, penalty, (n, d) = problem.likelihood, problem.penalty, problem.rows.X.shape
    if _too_many_scores(problem, solver):
        if penalty.kinked:
            return (Unfinished,)
        if problem.wide and problem.isotropic:
            return (Rotated((TruncatedNewton,), pivoted=True), Unfinished)
        check_curvature_fits(d, d, 1, problem.dtype)
        return (TruncatedNewton, Unfinished)
    check_curvature_fits(n, d, likelihood.scores, problem.dtype)
    if likelihood.smoothed is not None:
        return (Kinks,)
    careful = Corners if may_be_sharp(problem) else Careful
    if penalty.kinked:
        return (ByFaces(careful),)
    classes = likelihood.support == "classes" and likelihood.log_concave and problem.stream is None
    return (Careful, OneVsRest(Careful)) if classes else (careful,)


def _too_many_scores(problem: Problem, solver: Direct) -> bool:
    """Whether to do without the Hessian, which only a convex problem in memory can."""
    likelihood, (n, d) = problem.likelihood, problem.rows.X.shape
    large = likelihood.scores > 1 and min(n, d) * d * likelihood.scores**2 > LARGEST_HESSIAN
    convex = likelihood.log_concave and likelihood.smoothed is None and not problem.penalty.dense
    return large and convex and solver.name != "newton"


def starts(problem: Problem, started: bool) -> Plan:
    """What comes before those methods. `started` says whether the caller gave a start."""
    likelihood = problem.likelihood
    if not likelihood.robust:
        return (GivenStart,) if started and not likelihood.quadratic else ()
    single = likelihood.scores == likelihood.targets == 1
    return (LeastSquaresStart,) if single and not (started or problem.wide) else ()


def _fast(problem: Problem, solver: Direct, shape: tuple[int, int], started: bool) -> Plan:
    n, d = shape
    if problem.penalty.kinked:
        return _proximal(problem, started)
    if problem.likelihood.smoothed is not None:
        return ()
    least_squares = problem.gram is not None and solver.name != "newton"
    if not problem.wide:
        if least_squares and n * (d + 1) <= ALWAYS_REFINE and solver.name != "fast":
            return (AccurateRefinement,)
        return (NormalEquations, Refinement) if least_squares else _smooth(problem, solver, n, d)
    if not problem.isotropic:
        return ()
    if not least_squares:
        return (Rotated(_smooth(problem, solver, n, n)),)
    rotated = () if solver.name == "fast" else (Rotated((NormalEquations, Refinement)),)
    return (Dual, DualRefinement, *rotated)


def _proximal(problem: Problem, started: bool) -> Plan:
    """A first step from the null model, unless some other start is better."""
    likelihood = problem.likelihood
    if not likelihood.quadratic and (started or likelihood.estimate or likelihood.robust):
        return (ProximalNewton,)
    return (ProximalStep, ProximalNewton)


def _smooth(problem: Problem, solver: Direct, n: int, d: int) -> tuple[type[Method], ...]:
    if _too_many_scores(problem, solver):
        return (LBFGS,)
    p = d * problem.likelihood.scores
    dear = n * p * p > HESSIAN_IS_CHEAP and p >= 8 and d <= n and not problem.likelihood.quadratic
    # Estimating a hyperparameter takes Hessians anyway, and its fits start close.
    wanted = solver.name != "newton" and not problem.likelihood.estimate
    shared = wanted and problem.stream is None and problem.penalty.independent
    if not (dear and shared):
        return (Newton,)
    if problem.likelihood.support != "classes":
        return (LBFGS, Newton)
    convex = problem.likelihood.log_concave
    return (LBFGS, Separated, TruncatedNewton if convex and p > FACTORED else Newton)


def check_fit_size(model: Model, n: int, d: int, dtype: np.dtype) -> None:
    """With many scores a fit can do without the Hessian, unless the prior is dense."""
    if model.prior is not None and model.prior.dense:
        return check_curvature_fits(d, d, model.likelihood.scores, dtype)
    return check_curvature_fits(n, d, 1, dtype)
