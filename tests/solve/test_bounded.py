"""Densities that are 0 beyond some edge, where autodiff shows only a level floor."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from support import flat

import jaxlin as jl


def arch(coef):
    return stats.beta.logpdf(coef, 2.0, 2.0, loc=-1, scale=2)


def half_normal(coef):
    return jnp.where(coef >= 0, -(coef**2) / 2, -jnp.inf)


def truncated(score, y):
    return jnp.where(abs(y - score) < 2, -((y - score) ** 2) / 2, -jnp.inf)


def delayed(score, y):
    return stats.gamma.logpdf(y - score, 3.0)


def table(n, d):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, d)), rng


def by_scipy(model, X, y, start):
    objective = jl.objective(model, X, y)
    cost = jax.jit(lambda theta: objective(jl.Params(theta[:-1], theta[-1])))
    return minimize(cost, start, method="Nelder-Mead", tol=1e-10).x


@pytest.mark.parametrize("solver", [None, jl.fast()])
def test_a_step_beyond_a_priors_edge_is_cut_back(solver):
    X, rng = table(40, 2)
    y, model = X @ [2, -0.3] + rng.normal(size=40), jl.Model(jl.gaussian(1.0), jl.prior(arch))
    result = jl.fit(model, X, y, solver=solver)
    assert_allclose(flat(result.params), by_scipy(model, X, y, np.zeros(3)), atol=1e-6)


def test_a_minimum_on_the_edge_is_not_converged():
    X, rng = table(40, 2)
    model = jl.Model(jl.gaussian(1.0), jl.prior(half_normal))
    with pytest.warns(jl.FitWarning, match="MAX_STEPS"):
        assert (jl.fit(model, X, X @ [2, -2] + rng.normal(size=40)).coef >= 0).all()


@pytest.mark.parametrize("shape", [(200, 2), (4000, 10)])  # for Newton's method, and for L-BFGS
@pytest.mark.parametrize("log_concave", [False, True])
def test_rows_that_no_fit_can_explain_are_not_dropped(shape, log_concave):
    X, rng = table(*shape)
    model = jl.Model(jl.likelihood(truncated, log_concave=log_concave), jl.gaussian_prior(1.0))
    with pytest.warns(jl.FitWarning, match="DIVERGED"):
        jl.fit(model, X, rng.normal(size=len(X)))


@pytest.mark.parametrize("shape", [(200, 2), (4000, 10)])
def test_a_minimum_inside_a_likelihoods_edge_is_found(shape):
    X, rng = table(*shape)
    y = X[:, 0] + rng.gamma(3, size=len(X))
    model = jl.Model(jl.likelihood(delayed, log_concave=True), jl.gaussian_prior(1.0))
    result = jl.fit(model, X, y, init=jl.Params(np.zeros(shape[1]), -5.0))
    noise = y - jl.score(result, X)
    slopes = 2 / noise - 1
    assert noise.min() > 0
    assert_allclose([*(slopes @ X + result.coef), slopes.sum()], 0, atol=1e-5 * len(X))


def all_truncated(score, y):
    return truncated(score, y).sum()


def test_nor_are_such_rows_dropped_with_too_many_scores_for_a_hessian():
    X, rng = table(300, 100)
    own = jl.likelihood(all_truncated, scores=30, targets=30, log_concave=True)
    model, y = jl.Model(own, jl.gaussian_prior(0.1)), rng.uniform(-1, 1, (300, 30))
    assert jl.fit(model, X, y).ok
    y[0, 0] = 10
    with pytest.warns(jl.FitWarning, match="MAX_STEPS"):
        jl.fit(model, X, y)


def test_every_fit_that_tune_tries_starts_from_init():
    X, rng = table(200, 2)
    y = X[:, 0] + rng.gamma(3, size=200)
    model = jl.Model(jl.likelihood(delayed, log_concave=True), jl.gaussian_prior(1.0))
    expected = jl.tune(model, X, y + 10, init=jl.Params(np.zeros(2), 5.0)).model.prior.scale
    found = jl.tune(model, X, y - 3, init=jl.Params(np.zeros(2), -8.0)).model.prior.scale
    assert_allclose(found, expected, rtol=1e-4)


def test_a_stream_starts_from_init():
    X, rng = table(200, 2)
    y = X[:, 0] + rng.gamma(3, size=200) - 3
    model, init = jl.Model(jl.likelihood(delayed, log_concave=True)), jl.Params(np.zeros(2), -8.0)
    parts = [(X[:70], y[:70]), (X[70:], y[70:])]
    result = jl.fit_stream(model, lambda: iter(parts), init=init)
    assert_allclose(flat(result.params), by_scipy(model, X, y, flat(init)), atol=1e-6)
    with pytest.raises(ValueError, match="init must hold 2"):
        jl.fit_stream(model, lambda: iter(parts), init=jl.Params(np.zeros(3), 0.0))


@pytest.mark.parametrize(
    "model", [jl.Model(jl.likelihood(truncated)), jl.Model(jl.gaussian(1.0), jl.prior(half_normal))]
)
def test_no_posterior_is_centred_where_a_density_is_zero(model):
    X = table(40, 2)[0]
    y = X @ [1, 0.5]
    assert np.isfinite(jl.posterior(model, X, y, at=jl.Params(np.ones(2), 0.0)).log_evidence)
    with pytest.raises(ValueError, match="where a density is 0"):
        jl.posterior(model, X, y, at=jl.Params(np.array([1, -1.0]), 0.0))
