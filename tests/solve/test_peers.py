"""Fits on real data, against scikit-learn, statsmodels and a linear program."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from sklearn import datasets, linear_model
from support import flat, sample, with_constant

import jaxlin as jl

DIABETES = datasets.load_diabetes(return_X_y=True, scaled=False)
CANCER = datasets.load_breast_cancer(return_X_y=True)


def test_ridge_path_with_weights():
    X, y = DIABETES
    weights, penalties = np.arange(len(y)) % 4, np.array([0, 1e-2, 1, 1e5])

    def ridge(penalty):
        model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(precision=penalty))
        return jl.fit(model, X, y, weights=weights)

    path = jax.jit(jax.vmap(ridge))(penalties)
    for i, penalty in enumerate(penalties):
        peer = linear_model.Ridge(penalty, solver="svd").fit(X, y, sample_weight=weights)
        assert_allclose(flat(path.params)[i], [*peer.coef_, peer.intercept_], rtol=1e-9)
        assert_allclose(jl.predict(path, X)[i], peer.predict(X), rtol=1e-9)


@pytest.mark.parametrize("solver", [None, jl.newton()])
def test_logistic_on_unscaled_features(solver):
    X, y = CANCER
    result = jl.fit(jl.Model(jl.bernoulli(), jl.gaussian_prior(precision=0.5)), X, y, solver=solver)
    peer = linear_model.LogisticRegression(C=2, solver="newton-cholesky", tol=1e-13).fit(X, y)
    assert_allclose(flat(result.params), [*peer.coef_[0], *peer.intercept_], rtol=1e-7)
    assert_allclose(
        jl.loss(result, X, y), -peer.predict_log_proba(X)[np.arange(len(y)), y], atol=1e-7
    )
    assert_array_equal(jl.classify(result, X), peer.predict(X))


def own_probit(score, y):
    return jax.scipy.special.log_ndtr((2 * y - 1) * score)


def test_a_users_probit():
    data = sm.datasets.spector.load()
    result = jl.fit(jl.Model(jl.likelihood(own_probit, support="binary")), data.exog, data.endog)
    peer = sm.Probit(data.endog, with_constant(data.exog)).fit(disp=0, tol=1e-12)
    assert_allclose(flat(result.params), peer.params, rtol=1e-9)
    assert result.names == ("GPA", "TUCE", "PSI")
    with pytest.raises(ValueError, match="no mean"):
        jl.predict(result, data.exog)


def test_absolute_loss_reaches_the_linear_programs_optimum():
    X, y = sample(n=41)
    ys = np.stack([y, y.round(), 1e6 + y, np.r_[1e9, y[1:]], X @ [1, 2, 3], 0 * y, 1e-9 * y])
    fits = jax.jit(jax.vmap(lambda y: jl.fit(jl.Model(jl.laplace(2.0)), X, y)))(ys)
    assert fits.ok.all()
    Z, identity = with_constant(X), np.eye(41)
    for theta, y in zip(flat(fits.params), ys, strict=True):
        size = np.median(np.abs(y - np.median(y))) or 1
        best = optimize.linprog(
            np.r_[np.zeros(4), np.ones(82)],
            A_eq=np.c_[Z, identity, -identity],
            b_eq=y / size,
            bounds=[(None, None)] * 4 + [(0, None)] * 82,
        )
        excess = np.abs(Z @ theta - y).sum() - np.abs(Z @ best.x[:4] * size - y).sum()
        assert excess <= 1e-10 * np.median(np.abs(y)) + 1e-15 * np.abs(y).sum() + 1e-20


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("level", [0.5, 0.9, 0.99, 1e-6])
def test_quantiles_of_small_noise_on_large_targets(dtype, level):
    X, y = (part.astype(dtype) for part in sample(n=900))
    large, Z, far = 1e-3 / np.finfo(dtype).eps, with_constant(X), max(level, 1e-4)
    for target in (y, y + large, y + large * X[:, 0], np.r_[1e7, y[1:]]):
        result = jl.fit(jl.Model(jl.quantile(level)), X, target.astype(dtype))
        residual = target.astype(dtype) - Z.astype(float) @ flat(result.params)
        dual = optimize.linprog(-residual, A_eq=Z.T, b_eq=np.zeros(4), bounds=(far - 1, far))
        left = Z @ dual.eqlin.marginals  # what the linear program would still add to each score
        assert np.abs(left).max() < 0.01


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_laplace_scale_is_found_beside_a_large_mean(dtype):
    X, y = (part.astype(dtype) for part in sample(n=900))
    fits = (jl.fit(jl.Model(jl.laplace(None)), X, y + m) for m in (0, 1e-3 / np.finfo(dtype).eps))
    assert_allclose(*(one.model.likelihood.hyper["scale"] for one in fits), rtol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_wide_quantiles_solve_the_dual_problem(seed):
    X, y = sample(n=20, d=30, seed=seed)
    y, kernel = 5 * y, X @ X.T
    result = jl.fit(jl.Model(jl.quantile(0.9), jl.gaussian_prior(1.0)), X, y)
    dual = optimize.minimize(
        lambda a: (a @ kernel @ a / 2 - a @ y, kernel @ a - y),
        np.zeros(20),
        jac=True,
        bounds=[(-0.1, 0.9)] * 20,
        constraints=optimize.LinearConstraint(np.ones(20), 0, 0),
        options={"ftol": 1e-13},
    )
    assert_allclose(result.coef, dual.x @ X, atol=1e-5)


def test_a_kinked_loss_that_is_not_one_of_residuals():
    def smoothed(score, y, width):
        return -jnp.hypot(jnp.log(y) - score, width)

    X, y = sample(n=41)
    own = jl.likelihood(lambda s, y: -jnp.abs(jnp.log(y) - s), smoothed=smoothed, log_concave=True)
    wanted = jl.fit(jl.Model(jl.laplace()), X, y).coef
    assert_allclose(jl.fit(jl.Model(own), X, np.exp(y)).coef, wanted, atol=1e-8)


def test_absolute_loss_in_float32_with_thousands_of_ties():
    table = sm.datasets.randhie.load_pandas().data
    X, y = table.drop(columns="mdvis").to_numpy(), table.mdvis.to_numpy(float)
    result = jl.fit(jl.Model(jl.laplace()), X.astype(np.float32), y.astype(np.float32))
    Z = with_constant(X)
    dual = optimize.linprog(-y, A_eq=Z.T, b_eq=np.zeros(10), bounds=(-1, 1))
    assert result.status == jl.Status.CONVERGED
    assert_allclose(np.abs(Z @ flat(result.params) - y).sum(), -dual.fun, rtol=1e-6)


def test_the_median_of_an_even_count():
    result = jl.fit(jl.Model(jl.laplace()), np.zeros((4, 0)), [1, 2, 5, 100])
    assert 2 <= result.intercept <= 5


@pytest.mark.parametrize("likelihood", [jl.huber(1.0, 0.5), jl.student_t(3, 0.5)])
def test_robust_fits_far_from_zero(likelihood):
    X, _ = sample()
    y = 1e4 + X @ [300, -200, 100] + stats.t(2).rvs(60, random_state=0)
    y[:5] += 500
    model = jl.Model(likelihood)
    result = jl.fit(model, X, y)
    assert_allclose(flat(result.params), [300, -200, 100, 1e4], atol=0.6)
    assert np.abs(flat(jax.grad(jl.objective(model, X, y))(result.params))).max() < 1e-8
