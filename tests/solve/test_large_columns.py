"""Raw incomes and populations, where rounding could hide what only the prior holds."""

import functools
import warnings

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import helmert
from scipy.special import log_softmax, softmax
from support import exact_ridge, sample, with_constant

import jaxlin as jl

K = 3
PRECISIONS = [("float64", 1e8, 1e-8), ("float32", 1e5, 1e-4)]


def people(size, dtype):
    rng = np.random.default_rng(0)
    z = rng.normal(size=200)
    X = np.column_stack([size * np.exp(0.7 * z), rng.integers(18, 80, 200), rng.random(200) < 0.3])
    return X.astype(dtype), np.argmax(np.outer(z, [-1, 0, 1]) + rng.gumbel(size=(200, K)), axis=1)


def in_contrasts(X, y):
    """Under a unit prior, by Newton's method on standardised columns and K − 1 contrasts."""
    Q, Y, spread = helmert(K).T, np.eye(K)[y], X.std(axis=0, dtype=float)
    Z = with_constant((X - X.mean(axis=0, dtype=float)) / spread)
    precision, theta = np.repeat([*spread**-2, 0], K - 1), np.zeros((Z.shape[1], K - 1))
    for _ in range(20):
        score = Z @ theta @ Q.T
        p = softmax(score, axis=1)
        g, h = (p - Y) @ Q, Q.T @ (p[:, :, None] * (np.eye(K) - p[:, None])) @ Q
        H = np.einsum("ni,nab,nj->iajb", Z, h, Z).reshape(theta.size, -1) + np.diag(precision)
        theta -= np.linalg.solve(H, (Z.T @ g).ravel() + precision * theta.ravel()).reshape(-1, 2)
    q = np.einsum("ni,iajb,nj->nab", Z, np.linalg.inv(H).reshape(theta.shape * 2), Z)
    left_out = score + np.linalg.solve(np.eye(K - 1) - q @ h, q @ g[..., None])[..., 0] @ Q.T
    volume = np.log(precision[:-2]).sum() + np.log(K * (2 * np.pi) ** 2) - np.linalg.slogdet(H)[1]
    joint = np.sum(Y * log_softmax(score, axis=1)) - precision @ theta.ravel() ** 2 / 2
    draws = np.random.default_rng(0).multivariate_normal(score[0] @ Q, q[0], 10**5)
    return {
        "coef": (theta @ Q.T)[:-1] / spread[:, None],
        "evidence": joint + volume / 2,
        "loo": -np.sum(Y * log_softmax(left_out, axis=1)) / len(y),
        "predictive": softmax(draws @ Q.T, axis=1).mean(axis=0),
    }


def assert_rows_close(found, expected, tol):
    sizes = np.abs(expected).max(axis=1, keepdims=True)
    assert_allclose(found / sizes, expected / sizes, atol=tol)


def normal(coef):
    return jax.scipy.stats.norm.logpdf(coef)


@pytest.mark.parametrize(("dtype", "size", "tol"), [*PRECISIONS, ("float32", 1e12, 1e-4)])
def test_softmax_under_a_gaussian_prior(dtype, size, tol):
    (X, y), model = people(size, dtype), jl.Model(jl.categorical(K), jl.gaussian_prior(1.0))
    expected = in_contrasts(X, y)
    with jax.enable_x64(dtype == "float64"):
        found = jl.posterior(model, X, y)
        assert_rows_close(found.fit.coef, expected["coef"], tol)
        assert_allclose(found.log_evidence, expected["evidence"], rtol=tol)
        assert_allclose(jl.predict(found, X[:1])[0], expected["predictive"], atol=1e-3)
        assert_allclose(np.diag(found.cov)[:K], 1 / K, rtol=tol)
        assert_allclose(jl.loo(model, X, y).mean_loss, expected["loo"], rtol=tol)


def test_its_derivatives():
    X, y = people(1e8, float)
    change = X * (np.arange(len(X)) == 0)[:, None]

    def coef(X, mean):
        return jl.fit(jl.Model(jl.categorical(K), jl.gaussian_prior(1.0, mean=mean)), X, y).coef

    up, down = (in_contrasts(X + h * change, y)["coef"] for h in (1e-4, -1e-4))
    slope = functools.partial(jax.jvp, coef, (X, 0.0))
    assert_rows_close(slope((change, 0.0))[1], (up - down) / 2e-4, 1e-6)
    assert_allclose(slope((0 * X, 1.0))[1], 1)


@pytest.mark.parametrize("prior", [jl.correlated_prior(np.eye(3)), jl.prior(normal)])
def test_softmax_under_a_dense_prior(prior):
    (X, y), model = people(1e8, float), jl.Model(jl.categorical(K), prior)
    expected = in_contrasts(X, y)
    coef, slope = jax.jvp(lambda X: jl.fit(model, X, y).coef, (X,), (X,))
    assert_rows_close(coef, expected["coef"], 1e-8)
    assert_allclose(jl.loo(model, X, y).mean_loss, expected["loo"], rtol=1e-7)
    assert jnp.isnan(slope).all()


@pytest.mark.parametrize("size", [1e4, 1e6])
@pytest.mark.parametrize("precision", [0.0, 1.0])
def test_softmax_under_the_lasso_in_float32(precision, size):
    X, y = people(size, "float32")
    model = jl.Model(jl.categorical(K), jl.laplace_prior(1.0, precision=precision))
    expected = np.asarray(jl.fit(model, X.astype(float), y).coef)
    with jax.enable_x64(False):
        found = np.asarray(jl.fit(model, X, y).coef)
    assert_array_equal(found == 0, expected == 0)
    assert_rows_close(found, expected, 1e-3)


@pytest.mark.parametrize(("dtype", "size", "tol"), PRECISIONS)
@pytest.mark.parametrize("kind", ["wide", "wide twins", "twins", "total"])
def test_ridges_errors_beside_a_null_space(kind, dtype, size, tol):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(11, 70) if "wide" in kind else (100, 5))
    X[:, :2] = np.round(size * X[:, :2])
    if kind == "twins":
        X[:, 2] = X[:, 3]
    if kind == "wide twins":
        X[:, 2] = X[:, 0]
    if kind == "total":
        X[:, 2] = X[:, 0] + X[:, 1]
    X, y = X.astype(dtype), rng.normal(size=len(X)).astype(dtype)
    with mpmath.workdps(50):
        Z = mpmath.matrix(with_constant(X).tolist())
        cov = (Z.T * Z + mpmath.diag([1] * X.shape[1] + [0])) ** -1
    stderr = np.sqrt(np.diag(np.array(cov.tolist(), float)))
    model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1.0))
    with jax.enable_x64(dtype == "float64"):
        assert_allclose(jl.summary(model, X, y).stderr.coef, stderr[:-1], rtol=tol)
        found = np.sqrt(np.diag(jl.posterior(model, X, y).cov))
    assert_allclose(found[:-1], stderr[:-1], rtol=tol)
    assert_allclose(found[-1], stderr[-1], rtol=100 * tol)  # the columns' rounded means enter it


@pytest.mark.parametrize("seed", range(4))
def test_an_intercept_in_a_dummy_trap_has_no_finite_error(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.eye(3)[rng.integers(0, 3, 200)], rng.normal(1e5, 5, (200, 2))])
    with jax.enable_x64(False), pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
        stderr = jl.summary(jl.Model(jl.gaussian()), X, rng.normal(size=200)).stderr
    assert stderr.intercept == np.inf and np.isfinite(stderr.coef[3:]).all()


def test_a_scale_for_each_feature_is_tuned_in_float32():
    X, _ = people(1e13, "float32")
    y = np.log(X[:, 0]) + np.random.default_rng(1).normal(size=len(X)).astype("float32")
    model = jl.Model(jl.gaussian(), jl.gaussian_prior(1.0))
    expected = jl.tune(model, X.astype(float), y.astype(float), per_feature=True).model.prior.scale
    with jax.enable_x64(False):
        found = jl.tune(model, X, y, per_feature=True).model.prior.scale
    assert_allclose(found[0], expected[0], rtol=1e-2)


def with_a_total(size, n, d, seed):
    """Whole numbers, of which the first column is the sum of the next five."""
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(n, d))
    X = np.round(size * abs(Z))
    X[:, 0] = X[:, 1:6].sum(axis=1)
    return X, Z @ rng.normal(size=d) / d**0.5 + rng.logistic(size=n)


@pytest.mark.parametrize(("dtype", "size"), [("float32", 100), ("float64", 1e7)])
@pytest.mark.parametrize("likelihood", [jl.bernoulli(), jl.categorical(K)], ids=["two", "three"])
def test_the_coefficient_of_a_total_is_that_of_its_parts_together(likelihood, dtype, size):
    """Ridge leaves nothing in the null space, where an error would change no score."""
    for seed in range(6):
        X, latent = with_a_total(size, 600, 30, seed)
        y = np.digitize(latent, [-0.5, 0.5][: max(likelihood.scores - 1, 1)])
        with jax.enable_x64(dtype == "float64"):
            coef = np.asarray(jl.fit(jl.Model(likelihood, jl.gaussian_prior(1.0)), X, y).coef)
        assert_allclose(coef[0], coef[1:6].sum(axis=0), atol=1e-4 * abs(coef[:6]).max())


def test_lbfgs_vouches_for_just_the_lanes_whose_prior_holds_a_total():
    X, latent = with_a_total(100, 600, 30, 0)
    X[:, 7] *= 1e4  # large, but in no relation

    def status(scale):
        model = jl.Model(jl.bernoulli(), jl.gaussian_prior(scale))
        return jl.fit(model, X, latent > 0, solver=jl.fast()).status

    with jax.enable_x64(False):
        found = jax.vmap(status)(np.array([0.01, 1.0]))
    assert found.tolist() == [jl.Status.CONVERGED, jl.Status.UNCERTIFIED]


@pytest.mark.parametrize("noise", [1e-2, 1e-3, 1e-4])
def test_wide_data_of_nearly_low_rank_in_float32(noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 3)) @ rng.normal(size=(3, 80)) / 2 + noise * rng.normal(size=(40, 80))
    X, y = X.astype("float32"), X[:, 0] + rng.normal(size=40)
    centred = X - X.mean(axis=0, dtype=float)
    cov = np.linalg.inv(centred.T @ centred + np.eye(80))
    model, expected = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1.0)), centred @ cov[0]
    with jax.enable_x64(False):
        assert_allclose(jl.posterior(model, X, y).cov[:80, :80], cov, atol=1e-5)
        slope = jax.grad(lambda y: jl.fit(model, X, y).coef[0])(y)
    assert_allclose(slope, expected, atol=3e-3 * abs(expected).max())


@pytest.mark.parametrize("shape", [(40, 60), (100, 150)], ids=["square once padded", "wide"])
@pytest.mark.parametrize(
    ("dtype", "size", "tol"),
    [("float32", 1e4, 2e-2), ("float64", 1e5, 1e-8), ("float64", 1e9, 1e-6)],
)
def test_a_total_beside_its_parts_and_many_dummies(shape, dtype, size, tol):
    """No score shows an error in the total. Some ten roundings of a dummy's coefficient remain."""
    model, (n, d) = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1.0)), shape
    for seed in range(4):
        rng = np.random.default_rng(seed)
        parts = np.round(rng.lognormal(0, 0.5, (n, 2)) * size)
        X = np.c_[parts, parts.sum(axis=1), rng.random((n, d - 3)) < 0.2]
        with jax.enable_x64(dtype == "float64"):
            coef = np.asarray(jl.fit(model, X, parts @ [3, 1] / size + rng.normal(size=n)).coef)
        assert abs(coef[0] + coef[1] - coef[2]) < tol * abs(coef[:3]).max()


def test_wide_softmax_with_no_hessian_and_one_huge_column():
    X, y = np.float32(np.random.default_rng(0).normal(size=(100, 900))), np.arange(100) % 12
    X[:, 3] *= 1e7
    model = jl.Model(jl.categorical(12), jl.gaussian_prior(1.0))
    found = jl.fit(model, X, y)
    scores = X.astype(float) @ np.asarray(found.coef, float) + np.asarray(found.intercept, float)
    residuals = np.eye(12)[y] - jax.nn.softmax(scores)
    small = np.arange(900) != 3
    assert found.coef.dtype == "float32" and found.status == jl.Status.CONVERGED
    assert_allclose(found.coef[small], (X.T @ residuals)[small], atol=2e-5)


def test_an_interval_on_wide_data_with_large_means_in_float32():
    rng = np.random.default_rng(0)
    X, y = np.float32(1e4 + rng.normal(size=(12, 80))), np.float32(rng.normal(size=12))
    belief = jl.posterior(jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1e3)), X, y)
    lower, upper = belief.interval(X)  # a row that is fitted exactly is known to within its noise
    assert_allclose(upper - lower, 2 * 1.959964, rtol=1e-3)


def powers(n, degree, top):
    rng = np.random.default_rng(1)
    x = rng.uniform(0, top, n)
    y = np.sin(2 * np.pi * x / top) + 0.3 * rng.normal(size=n)
    return np.float32(x[:, None] ** np.arange(1, degree + 1)), np.float32(y)


@pytest.mark.parametrize(
    ("n", "degree", "top", "scale"),
    [(10, 8, 3, 100), (10, 9, 10, 1), (30, 9, 3, 1), (30, 12, 3, 1), (60, 9, 10, 100)],
)
def test_ridge_keeps_powers_that_fade_into_rounding(n, degree, top, scale):
    X, y = powers(n, degree, top)
    fit = jl.fit(jl.Model(jl.gaussian(0.25), jl.gaussian_prior(scale)), X, y)
    expected = exact_ridge(X, y.astype(float), (0.25 / scale) ** 2)[:-1]
    assert np.linalg.norm(fit.coef - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("years", [2, 7])
def test_a_slope_in_the_year_for_every_group_is_still_a_clear_relation(years):
    rng = np.random.default_rng(0)
    dummies, year = np.eye(3)[np.arange(60) % 3], 2003 + rng.integers(0, years, (60, 1))
    X, y = np.float32(np.c_[dummies, dummies * year, year]), np.float32(rng.normal(size=60))
    fit = jl.fit(jl.Model(jl.gaussian(0.25), jl.gaussian_prior(1e4)), X, y)
    expected = exact_ridge(X, y.astype(float), (0.25 / 1e4) ** 2)[:-1]
    assert np.linalg.norm(fit.coef - expected) < 1e-4 * np.linalg.norm(expected)


def test_ridge_keeps_more_powers_than_rows_with_no_padding():
    X, y = powers(8, 9, 3)
    fit = jax.jit(jl.fit)(jl.Model(jl.gaussian(0.25), jl.gaussian_prior(1e4)), X, y)
    expected = exact_ridge(X, y.astype(float), (0.25 / 1e4) ** 2)[:-1]
    assert fit.ok and np.linalg.norm(fit.coef - expected) < 1e-2 * np.linalg.norm(expected)


@pytest.mark.parametrize(("degree", "top", "precision"), [(7, 10, 0), (8, 3, 0), (8, 10, 1e-4)])
def test_a_lasso_finds_powers_whose_gradient_is_only_rounding(degree, top, precision):
    X, y = powers(30, degree, top)
    model = jl.Model(jl.gaussian(0.25), jl.laplace_prior(100.0, precision=precision))
    expected = jl.fit(model, X.astype(float), y.astype(float)).coef
    assert_allclose(jl.fit(model, X, y).coef, expected, rtol=1e-2)


@pytest.mark.parametrize(
    ("n", "degree", "top", "scale"),
    [(10, 9, 5, 100), (10, 12, 3, 100), (30, 9, 10, 100), (30, 10, 5, 1), (30, 12, 3, 100)],
)
def test_a_lasso_keeps_powers_that_fade_into_rounding(n, degree, top, scale):
    X, y = powers(n, degree, top)
    model = jl.Model(jl.gaussian(0.25), jl.laplace_prior(scale))
    fit, expected = jl.fit(model, X, y), jl.fit(model, X.astype(float), y.astype(float)).coef
    assert fit.status == jl.Status.CONVERGED
    assert np.linalg.norm(fit.coef - expected) < 1e-2 * np.linalg.norm(expected)


@pytest.mark.filterwarnings("ignore::jaxlin.FitWarning")
@pytest.mark.parametrize("scale", [1, 1e2, 1e4, 1e6])
def test_a_copy_among_such_columns_is_right_or_not_ok(scale):
    """No score shows an error along the copy, where rounding's curvature shortens every step."""
    X, y = powers(30, 7, 10)
    X = np.column_stack([X, X[:, 4]])
    fit = jl.fit(jl.Model(jl.gaussian(0.25), jl.gaussian_prior(scale)), X, y)
    expected = exact_ridge(X, y.astype(float), (0.25 / scale) ** 2)[:-1]
    assert fit.ok or scale > 1
    assert not fit.ok or np.abs(fit.coef / expected - 1).max() < 1e-2


def three_years():
    rng, year = np.random.default_rng(0), 2008 + np.arange(300) % 3
    y = rng.poisson(np.where(year == 2009, 120, 100))
    return np.float32(np.c_[year, year**2]), np.float32(y)


@pytest.mark.parametrize("rate", [1e-2, 1e-4])
def test_a_lasso_tells_a_year_from_its_square_and_warns_that_they_cancel(rate):
    (X, y), model = three_years(), jl.Model(jl.poisson(), jl.laplace_prior(rate=rate))
    with pytest.warns(UserWarning, match="terms of a score cancel, so in float32"):
        fit = jl.fit(model, X, y)
    assert_allclose(fit.coef, jl.fit(model, X.astype(float), y.astype(float)).coef, rtol=1e-4)


def test_the_first_rows_of_a_sorted_stream_do_not_set_the_spread_of_y():
    year = np.linspace(1990, 2020, 300_000, dtype=np.float32)
    with warnings.catch_warnings(action="error"):
        batch = year[:, None], np.exp((year - 1990) / 3)
        assert jl.fit_stream(jl.Model(jl.gaussian()), lambda: [batch]).ok


@pytest.mark.parametrize("n", [19_900, 20_000])
def test_every_other_row_does_not_set_the_spread_of_y(n):
    rng, model = np.random.default_rng(0), jl.Model(jl.gaussian())
    dose = np.arange(n) % 2 * rng.uniform(1, 10, n)
    X, y = np.float32(20_000 + dose)[:, None], np.float32(100 * dose + rng.normal(size=n))
    with warnings.catch_warnings(action="error"):
        assert jl.fit(model, X, y).ok and jl.fit_stream(model, lambda: [(X, y)]).ok


def test_draws_of_a_tiny_coefficient_leave_the_others_alone():
    X, y = (np.float32(a) for a in sample())
    units, model = np.float32([1, 1e19, 1]), jl.Model(jl.gaussian())
    plain, scaled = (jl.posterior(model, Z, y).sample(jax.random.key(0), 3) for Z in (X, X * units))
    assert_allclose(scaled.coef * units, plain.coef, atol=1e-3)


def test_a_stream_also_warns_that_terms_cancel():
    (X, y), model = three_years(), jl.Model(jl.poisson(), jl.gaussian_prior(1e6))
    with pytest.warns(UserWarning, match="terms of a score cancel"):
        jl.fit_stream(model, lambda: [(X[:1], y[:1]), (X[1:], y[1:])])


def test_large_precisions_do_not_hide_that_terms_cancel():
    X, y = three_years()
    with pytest.warns(UserWarning, match="terms of a score cancel"):
        model = jl.Model(jl.weighted_gaussian(1.0), jl.gaussian_prior(1e6))
        jl.fit(model, X, np.c_[y, np.full_like(y, 1e6)])


def test_a_response_that_is_all_in_the_offset_is_no_cancellation():
    X = np.random.default_rng(0).normal(size=(50, 4))
    with warnings.catch_warnings(action="error"):
        fit = jl.fit(jl.Model(jl.gaussian(1.0)), X[:, :3], np.ones(50), offset=X @ [1, 2, 3, 1e-3])
    assert_allclose(fit.coef, [-1, -2, -3], atol=1e-3)


def test_only_scores_that_rounding_spoils_are_warned_of():
    (X, y), model = three_years(), jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1e6))
    with pytest.warns(UserWarning, match="held-out losses"):
        jl.cross_validate(model, X, y, folds=np.arange(300) % 2 == np.arange(2)[:, None])
    with warnings.catch_warnings(action="error"):
        jl.fit(model, X.astype(float), y)
        jl.fit(model, (X[:, :1] - 2009) ** np.float32([1, 2]), y)
        jl.fit(model, X[:, 1:], 8 * X[:, 1])  # its scores are as rounded as y itself


def test_one_row_is_no_cancellation():
    model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1.0, mean=0.1))
    with warnings.catch_warnings(action="error"):
        assert jl.fit(model, [[2020.0, 40]], [0.3]).ok


def test_a_coefficient_may_be_too_large_to_square():
    X, y = map(np.float32, sample())
    found = jl.fit(jl.Model(jl.gaussian()), X * np.float32(1e-21), y)
    assert_allclose(1e-21 * found.coef, np.linalg.lstsq(with_constant(X), y)[0][:3], rtol=1e-4)
