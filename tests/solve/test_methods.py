"""Each hard case through each method alone. A method gives the right answer, or declines."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import CASES, assert_meets, case_problem

import jaxlin as jl
from jaxlin._fit.compounds import Rotated
from jaxlin._fit.driver import minimise
from jaxlin._fit.plan import plan
from jaxlin._fit.solvers import DEFAULT
from jaxlin._input.data import read
from jaxlin._methods.careful import Careful
from jaxlin._methods.dual import Dual, DualRefinement
from jaxlin._methods.lbfgs import LBFGS
from jaxlin._methods.newton import Newton
from jaxlin._methods.normal_equations import AccurateRefinement, NormalEquations, Refinement
from jaxlin._problem.assemble import make_problem

TALL_SQUARES = [(NormalEquations,), (NormalEquations, Refinement), (AccurateRefinement,), (Newton,)]
WIDE_SQUARES = [(Dual,), (DualRefinement,), (Rotated((NormalEquations, Refinement)),)]
SMOOTH = [(Newton,), (LBFGS,), (LBFGS, Newton)]
MANY = 4096


def problem_of(case, repeated=False):
    """Repeated rows share their weight, and so leave the answer as it was."""
    model, X, y, weights = case_problem(case)
    weights, copies = np.ones(len(y), y.dtype) if weights is None else weights, 1
    if repeated:
        copies = 2 ** int(np.log2(MANY / len(y)))
        X, y, weights = (
            np.tile(X, (copies, 1)),
            np.tile(y, copies),
            np.tile(weights / copies, copies),
        )
    given = read(model, X, y, weights)
    return given, make_problem(model, given.data)


def fast_plans(case, problem):
    if case["likelihood"] != "gaussian":
        return SMOOTH
    return WIDE_SQUARES if problem.wide else TALL_SQUARES


def check(case, given, solution):
    if solution.status != jl.Status.UNCERTIFIED:
        assert_meets(case, solution.status, given.params(solution.params))


@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_right_or_declined(name, repeated):
    case = CASES[name]
    with jax.enable_x64(case["dtype"] == "float64"):
        given, problem = problem_of(case, repeated)
        for methods in fast_plans(case, problem):
            check(case, given, minimise(problem, methods, None, 200))
        for methods in [(Careful,), plan(problem, DEFAULT, (given.n, given.d))]:
            solution = minimise(problem, methods, None, 200)
            assert_meets(case, solution.status, given.params(solution.params))


@pytest.mark.parametrize("methods", WIDE_SQUARES)
def test_wide_methods(methods):
    case = CASES["loo_wide_tiny_ridge"]
    model, X, y, _ = case_problem(case)
    given = read(model, X, y, pad=False)
    problem = make_problem(model, given.data)
    assert problem.wide
    check(case, given, minimise(problem, methods, None, 200))


@pytest.mark.parametrize(
    ("method", "name"),
    [
        (NormalEquations, "dummy_trap_ols"),
        (AccurateRefinement, "dummy_trap_ols"),
        (Newton, "quasi_rare_dummy"),
        (LBFGS, "separated_oblique"),
    ],
)
def test_a_forced_certificate_is_caught(method, name):
    @jax.tree_util.register_pytree_node_class
    class Credulous(method):
        def tree_flatten(self):
            return tuple(vars(self).values()), None

        @classmethod
        def tree_unflatten(cls, _, leaves):
            return cls(*leaves)

        def finish(self, problem, state, before):
            found = super().finish(problem, state, before)
            return found._replace(status=jnp.int32(jl.Status.CONVERGED))

    given, problem = problem_of(CASES[name])
    with pytest.raises(AssertionError):
        check(CASES[name], given, minimise(problem, (Credulous,), None, 200))


def test_fast_declines_what_it_cannot_vouch_for():
    model, X, y, _ = case_problem(CASES["quasi_rare_dummy"])
    with pytest.warns(jl.FitWarning, match="UNCERTIFIED"):
        result = jl.fit(model, X, y, solver=jl.fast())
    assert not result.ok and np.isfinite(result.coef).all()
    assert list(jl.Status)[-1] == jl.Status.UNCERTIFIED


def nearly_collinear(gap):
    """The two columns' small difference drives `y`, so a wide prior is best."""
    X = np.random.default_rng(0).normal(size=(600, 5))
    y = X[:, 0] + X[:, 1] + X[:, 4]
    X[:, 1] = X[:, 0] + gap * X[:, 1]
    return jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1e4)), X[:, :4], y


@pytest.mark.filterwarnings("ignore::jaxlin.FitWarning")
@pytest.mark.parametrize(
    ("verb", "number"),
    [
        (jl.loo, lambda result: result.mean_loss),
        (jl.posterior, lambda result: result.log_evidence),
        (jl.summary, lambda result: result.stderr.coef),
        (jl.diagnose, lambda result: result.leverage),
        (jl.tune, lambda result: result.model.prior.scale),
        (functools.partial(jl.tune, criterion="loo"), lambda result: result.model.prior.scale),
    ],
)
def test_fast_declines_a_curvature_that_it_cannot_vouch_for(verb, number):
    sound, doubtful = nearly_collinear(0.3), nearly_collinear(3e-4)
    assert jl.fit(*doubtful, solver=jl.fast()).ok and verb(*doubtful).ok
    declined = verb(*doubtful, solver=jl.fast())
    assert declined.status == jl.Status.UNCERTIFIED
    assert isinstance(declined, jl.Fit) or np.isnan(number(declined)).all()
    accepted = verb(*sound, solver=jl.fast())
    assert accepted.ok and np.allclose(number(accepted), number(verb(*sound)))
