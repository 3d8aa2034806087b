"""The lasso and the elastic net, against scikit-learn and their optimality conditions."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate
from sklearn.linear_model import ElasticNet, Lasso
from support import central_difference, flat, sample

import jaxlin as jl
from jaxlin._fit.driver import minimise
from jaxlin._fit.fit import request
from jaxlin._linalg.least_norm import least_norm
from jaxlin._methods.proximal import ProximalNewton
from jaxlin._methods.ties import Ties
from jaxlin._problem.assemble import make_problem

UNIT = jl.gaussian(1.0)


def lasso(rate, likelihood=UNIT, **options):
    return jl.Model(likelihood, jl.laplace_prior(rate=rate, **options))


def assert_optimal(result, X, y, rate, weights=None):
    """The conditions, from the gradient of the likelihood alone."""
    likelihood = result.model.likelihood.replace(marked=())
    slopes = jax.grad(jl.objective(jl.Model(likelihood), X, y, weights=weights))(result.params)
    coef, slope = np.asarray(result.coef).T, np.asarray(slopes.coef).T
    assert_allclose(slopes.intercept, 0, atol=1e-6)
    assert_allclose((slope + rate * np.sign(coef))[coef != 0], 0, atol=1e-6)
    assert np.all((abs(slope) <= rate + 1e-6)[coef == 0])


@pytest.mark.parametrize("precision", [0.0, 3.0])
@pytest.mark.parametrize("shape", [(60, 10), (30, 100)])
def test_the_path_is_scikit_learns(shape, precision):
    (X, y), n = sample(n=shape[0], d=shape[1]), shape[0]
    vanishing = abs(X.T @ (y - y.mean())).max()
    rates = vanishing * np.array([0.3, 1, 0.02, 2, 0.999])
    fits = jax.vmap(lambda rate: jl.fit(lasso(rate, precision=precision), X, y))(rates)
    assert (fits.status == jl.Status.CONVERGED).all()
    for rate, coef in zip(rates, fits.coef, strict=True):
        peer = ElasticNet(
            (rate + precision) / n, l1_ratio=rate / (rate + precision), tol=1e-14, max_iter=10**6
        )
        expected = peer.fit(X, y).coef_
        assert_allclose(coef, expected, atol=1e-9)
        assert_array_equal(coef == 0, abs(expected) < 1e-14)


@pytest.mark.parametrize(
    ("likelihood", "kind"),
    [
        (jl.bernoulli(), "binary"),
        (jl.negative_binomial(), "count"),
        (jl.huber(), "real"),
        (jl.student_t(), "real"),
        (jl.categorical(3), 3),
        (jl.categorical(4), 4),
    ],
)
def test_every_smooth_likelihood_with_weights_and_a_rate_for_each_feature(likelihood, kind):
    X, y = sample(kind if isinstance(kind, str) else "real", d=10)
    y = y if isinstance(kind, str) else np.digitize(y, [-0.5, 0.5, 1.5][: kind - 1])
    rate, weights = np.r_[0, np.linspace(1, 9, 9)], np.arange(60) % 3
    result = jl.fit(lasso(rate, likelihood), X, y, weights=weights)
    assert 0 < np.sum(result.coef == 0) < result.coef.size
    assert_optimal(result, X, y, rate, weights)


def test_softmax_on_all_dummies_has_the_least_norm_within_a_few_steps():
    """Adding to all of one class's dummies changes nothing, and nor does shifting one dummy."""
    rng = np.random.default_rng(0)
    X = np.c_[np.eye(4)[rng.integers(4, size=400)], rng.random(400) < 0.3]
    y = np.digitize(X @ [0.5, -0.7, 0, 0.2, 0.3] + rng.logistic(size=400), [-1, 1])
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
        result = jl.fit(lasso(1.0, jl.categorical(3)), X, y)
    assert result.steps < 40
    assert_optimal(result, X, y, 1.0)
    limit = jl.fit(lasso(1.0, jl.categorical(3), precision=1e-5), X, y)
    assert_allclose(result.coef, limit.coef, atol=1e-5)


@pytest.mark.parametrize("dummies", [False, True])
def test_softmax_with_more_non_zeros_than_a_small_working_set(dummies):
    rng, rates = np.random.default_rng(0), np.array([3, 0.1])
    X = np.eye(10)[rng.integers(10, size=(1000, 14))] if dummies else rng.normal(size=(1000, 140))
    X = X.reshape(1000, 140)
    y = np.argmax(X[:, :5] @ rng.normal(size=(5, 4)) + rng.gumbel(size=(1000, 4)), axis=1)
    path = jax.vmap(lambda rate: jl.fit(lasso(rate, jl.categorical(4)), X, y))(rates)
    assert path.ok.all() and path.steps.max() < 25 and np.count_nonzero(path.coef[1]) > 320
    for rate, coef, fitted in zip(rates, np.array(path.coef), jl.predict(path, X), strict=True):
        pull = X.T @ (np.eye(4)[y] - fitted)
        assert np.abs(pull).max() <= rate + 1e-8
        assert_allclose(pull[coef != 0], rate * np.sign(coef[coef != 0]), atol=1e-8)


@pytest.mark.parametrize("unit", [1, 1e9])
def test_softmax_sees_a_tie_between_a_total_and_its_parts(unit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 4))
    y = (X[:, :3] + rng.gumbel(size=(400, 3))).argmax(axis=1)
    X = np.c_[X[:, 2:], X[:, :2] * unit, X[:, :2].sum(axis=1) * unit]
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
        result = jl.fit(lasso(1.0, jl.categorical(3)), X, y)
    coef, move = np.asarray(result.coef), np.outer([0, 0, 1, 1, -1], [0, 0, 1e-3 / unit])
    others = [coef + way - np.median(coef + way, axis=1, keepdims=True) for way in (move, -move)]
    assert_allclose(min(abs(other[2:]).sum() for other in others), abs(coef[2:]).sum(), rtol=1e-9)


def encoded(seed, n=60):
    """Two full sets of dummies, a copy, a negated copy and a multiple."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(n, 2))
    X = np.c_[np.eye(2)[np.arange(n) % 2], np.eye(4)[rng.integers(4, size=n)], numbers]
    X = np.c_[X, numbers * [1, -1], 2 * numbers[:, 0]]
    return X, X @ rng.normal(size=X.shape[1]) / 2 + rng.normal(size=n)


@pytest.mark.parametrize("likelihood", [UNIT, jl.huber(scale=2.0), jl.bernoulli()])
def test_ties_are_settled_without_a_search_as_a_vanishing_ridge_settles_them(likelihood):
    for seed in range(8):
        X, y = encoded(seed)
        y, rate = (y > np.median(y) if likelihood.classifies else y), 0.1 * 1.5**seed
        asked = request(lasso(rate, likelihood), X, y, None, None, None, None)
        problem = make_problem(asked.model, asked.input.data)
        found = minimise(problem, (ProximalNewton, Ties), None, 200)
        coef = asked.input.params(found.params).coef
        limit = jl.fit(lasso(rate, likelihood, precision=1e-7), X, y).coef
        assert found.status == jl.Status.RANK_DEFICIENT
        assert_allclose(coef, limit, atol=1e-5)
        assert_array_equal(coef == 0, abs(limit) < 1e-6)


def test_columns_that_only_the_gram_matrix_takes_for_copies_are_no_tie():
    X, y = sample(d=4)
    result = jl.fit(lasso(1.0), np.c_[X, X[:, 0] * (1 + 1e-13) + 1e-9 * X[::-1, 1]], y)
    assert result.status == jl.Status.CONVERGED
    assert np.count_nonzero(result.coef[np.array([0, 4])]) == 1


def test_rounding_in_the_gram_matrix_does_not_pass_a_copy_as_costly():
    rng, ones = np.random.default_rng(0), np.ones(7, np.float32)
    X = rng.normal(size=(50, 6, 6)) * np.geomspace(1, 0.01, 6)[:, None]
    X = np.concatenate([X, X[..., :1]], axis=2).astype(np.float32)
    copy = np.arange(7) == 6
    found = jax.jit(jax.vmap(lambda X: least_norm(X.T @ X, ones * ~copy, copy, ones, ones > 0)))(X)
    seen = np.linalg.norm(X @ found.probes, axis=1)[:, 0] > 1e-4
    assert (found.tied[:, 6] | ~found.sound | seen).all()


def test_a_copy_of_a_column_does_not_change_the_tuned_rate():
    X, y = sample(d=10)
    y = X[:, 0] + np.random.default_rng(1).normal(size=len(y))
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
        shared = jl.tune(lasso(1.0), np.c_[X, X[:, 0]], y, criterion="loo")
    alone = jl.tune(lasso(1.0), X, y, criterion="loo")
    assert_allclose(shared.model.prior.rate, alone.model.prior.rate, rtol=1e-4)
    assert_allclose(shared.coef[np.array([0, 10])], alone.coef[0] / 2, rtol=1e-4)


def test_tune_minimises_the_loss_that_loo_gives_on_rare_levels():
    rng, shares = np.random.default_rng(66), (1 / np.arange(1, 15) ** 1.3, 1 / np.arange(1, 9) ** 2)
    dummies = [np.eye(len(p))[rng.choice(len(p), 60, p=p / p.sum())] for p in shares]
    X = np.column_stack([*dummies, rng.normal(size=60)])
    y = X @ np.append(rng.normal(size=22), 1) + rng.normal(size=60) / 2
    noise = jl.gaussian(0.5)
    with pytest.warns(jl.FitWarning):
        tuned = jl.tune(lasso(1.0, noise), X, y, criterion="loo").model.prior.rate
        rates = tuned, *np.geomspace(0.01, 10, 20)
        losses = [jl.loo(lasso(rate, noise), X, y).mean_loss for rate in rates]
    assert losses[0] == min(losses)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_rate_tuned_to_zero_has_no_derivative_and_numpy_does_not_complain():
    X = np.random.default_rng(0).normal(size=(40, 3))

    def rate(y):
        return jl.tune(lasso(1.0), X, y, criterion="loo").model.prior.rate

    value, slope = jax.value_and_grad(rate)(X @ [1.0, 2.0, 3.0])
    assert value == 0 and np.isnan(slope).all()


def test_tune_looks_beyond_a_wild_column_that_enters_first():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 6))
    y = X[:, :5] @ [3, -2, 2, 1, 1] + rng.normal(size=100)
    X[:, 5] = np.append(99999, rng.normal(500, 150, 100)[1:])
    assert_allclose(jl.tune(lasso(1.0), X, y, criterion="loo").coef, [3, -2, 2, 1, 1, 0], atol=0.3)


def test_a_column_with_a_ridge_stands_in_for_copies_with_none():
    """It takes over until its own slope, 0.5 + coef, reaches their rate."""
    X, y = sample(d=1)
    model = lasso(np.array([1, 1, 0.5]), precision=np.array([0, 0, 1.0]))
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
        result = jl.fit(model, np.tile(X, 3), y + 5 * X[:, 0])
    rest = jl.fit(lasso(1.0), X, y + 5 * X[:, 0]).coef[0] - 0.5
    assert_allclose(result.coef, [rest / 2, rest / 2, 0.5])


def test_statuses():
    X, y = sample(d=4)
    twins = np.c_[X, X[:, 0]]
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
        shared = jl.fit(lasso(1.0), twins, y)
    assert_allclose(shared.coef[np.array([0, 4])], jl.fit(lasso(1.0), X, y).coef[0] / 2)
    assert not jl.fit(lasso(1e3), twins, y).coef.any()
    assert jl.fit(lasso(1.0, precision=0.1), twins, y).status == jl.Status.CONVERGED
    assert_allclose(jl.fit(lasso(0.0), X, y).coef, jl.fit(jl.Model(UNIT), X, y).coef)
    assert jl.fit(lasso(0.01, jl.bernoulli()), X, X[:, 0] > 0).ok
    for rate, labels in [(0.0, X[:, 0] > 0), (1.0, 0 * y)]:
        with pytest.warns(jl.FitWarning, match="SEPARABLE"):
            jl.fit(lasso(rate, jl.bernoulli()), X, labels)


def test_units_and_float32():
    (X, y), units = sample(d=10), np.logspace(-4, 4, 10)
    expected = jl.fit(lasso(5.0), X, y).coef
    assert_allclose(
        jl.fit(lasso(5 * units), (X + 100) * units, y).coef * units, expected, rtol=1e-8
    )
    assert_allclose(jl.fit(lasso(5.0), X.astype("f4"), y.astype("f4")).coef, expected, rtol=1e-3)


@pytest.mark.parametrize(("likelihood", "kind"), [(UNIT, "real"), (jl.bernoulli(), "binary")])
def test_derivatives_and_streams(likelihood, kind):
    X, y = sample(kind, d=10)
    direction = 1.0, np.random.default_rng(1).normal(size=X.shape)

    def coef(args):
        return jl.fit(lasso(args[0], likelihood), args[1], y).coef

    slopes = jax.jvp(coef, ((3.0, X),), (direction,))[1]
    assert_allclose(slopes, central_difference(coef, (3.0, X), direction), atol=1e-7)
    streamed = jl.fit_stream(lasso(3.0, likelihood), lambda: [(X[:25], y[:25]), (X[25:], y[25:])])
    assert_allclose(streamed.coef, coef((3.0, X)), rtol=1e-7)


def test_choosing_the_rate():
    X, y = sample(d=10)
    X[:, 3:] = np.random.default_rng(1).normal(size=(60, 7))
    left_out, weights = jl.loo(lasso(5.0), X, y), 1 - np.eye(60)
    refits = jax.vmap(lambda w: jl.fit(lasso(5.0), X, y, weights=w))(weights)
    exact = np.isclose(left_out.score, np.diag(jl.score(refits, X)), rtol=1e-9)
    assert_array_equal(left_out.reliable, exact)
    assert 0.2 < exact.mean() < 1

    tuned = jl.tune(lasso(1.0), X, y, criterion="loo").model
    grid = jax.vmap(lambda rate: jl.loo(lasso(rate), X, y).mean_loss)(np.geomspace(0.1, 100, 40))
    assert jl.loo(tuned, X, y).mean_loss < grid.min() + 0.02 * np.ptp(grid)

    folds = np.asarray(jl.kfold(jax.random.key(0), 60, 3))
    peer = Lasso(5 / 40, tol=1e-14).fit(X[~folds[1]], y[~folds[1]])
    held_out = jl.cross_validate(lasso(5.0), X, y, folds=folds).score[folds[1]]
    assert_allclose(held_out, peer.predict(X[folds[1]]))


@pytest.mark.parametrize("optimizer", [optax.sgd(0.3), optax.sgd(0.1, 0.8), optax.adam(0.03)])
def test_descent_takes_proximal_steps(optimizer):
    X, y = sample(d=10)
    result = jl.fit(lasso(5.0), X, y, solver=jl.descent(optimizer, max_steps=5000, tol=1e-7))
    assert_allclose(flat(result.params), flat(jl.fit(lasso(5.0), X, y).params), rtol=1e-3)


def test_the_estimators():
    X, y = sample(d=10)
    ours = jl.estimators.Regressor(prior=jl.laplace_prior, prior_scale=1 / 6).fit(X, y)
    assert_allclose(ours.coef_, Lasso(0.1, tol=1e-14).fit(X, y).coef_, rtol=1e-8)


@pytest.mark.parametrize(("rate", "precision"), [(2, 0), (2, 1e-3), (2, 3), (0, 3)])
def test_the_density_is_normalised(rate, precision):
    log_prob = jax.jit(jl.laplace_prior(rate=rate, precision=precision).log_prob)
    assert_allclose(integrate.quad(lambda c: jnp.exp(log_prob(c)), 0, np.inf)[0], 0.5)


def on_its_face(X, y, coef, rate, precision):
    """The minimiser in float64, given its signs, which the optimality conditions then confirm."""
    X, y, kept = X - X.mean(axis=0), y - y.mean(), coef != 0
    exact, hessian = np.zeros(len(coef)), X.T @ X + precision * np.eye(len(coef))
    exact[kept] = np.linalg.solve(hessian[kept][:, kept], (y @ X - rate * np.sign(coef))[kept])
    assert_array_equal(np.sign(exact), np.sign(coef))
    assert abs((y - X @ exact) @ X)[~kept].max() <= rate
    return exact


@pytest.mark.parametrize("precision", [0.0, 1.0])
@pytest.mark.parametrize("kind", ["plain", "correlated", "large"])
def test_the_far_end_of_a_wide_path_in_float32(kind, precision):
    """The non-zeros fill the rank, so one enters only as another leaves, or under a ridge."""
    for seed in range(10):
        rng = np.random.default_rng(seed)
        Z = rng.normal(size=(50, 120))
        y = Z[:, :8] @ rng.normal(size=8) + rng.normal(size=50)
        X = {"plain": Z, "correlated": 10 * Z.cumsum(axis=1), "large": 1000 * abs(Z)}[kind]
        X, y = (a.astype("float32").astype(float) for a in (X, y))
        rate = float(np.float32(1e-3 * abs((y - y.mean()) @ X).max()))
        with jax.enable_x64(False):
            coef = np.asarray(jl.fit(lasso(rate, precision=precision), X, y).coef)
        assert_allclose(coef, on_its_face(X, y, coef, rate, precision), atol=1e-3 * abs(coef).max())


@pytest.mark.parametrize("precision", [1e8, 1e12])
def test_a_strong_ridge_drops_no_coefficient_in_float32(precision):
    X, y = (a.astype("float32").astype(float) for a in sample(n=50, d=120))
    with jax.enable_x64(False):
        coef = np.asarray(jl.fit(lasso(4.0, precision=precision), X, y).coef)
    assert_allclose(coef, on_its_face(X, y, coef, 4.0, precision), atol=1e-5 * abs(coef).max())


def wide(seed, n=30, d=100):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n + 1000, d))
    y = X[:, :3].sum(axis=1) + rng.normal(size=len(X)) / 2
    return X[:n], y[:n], X[n:], y[n:]


def test_loo_does_not_flatter_a_fit_that_interpolates():
    X, y, *_ = wide(0)
    X[-8:] = X[0]  # so that not every row can be fitted
    for likelihood, target in ((UNIT, y), (jl.poisson(), np.round(np.exp(2 + y / 4)))):
        with pytest.warns(UserWarning, match="fit many rows exactly"):
            left_out = jl.loo(lasso(1e-3, likelihood), X, target)
        assert left_out.mean_loss == np.inf and not left_out.reliable[1:-8].any()


def test_loo_still_returns_rare_levels_to_zero():
    X, y, *_ = wide(0)
    X = np.column_stack([X[:, :3], np.eye(30)[:, :12], np.zeros((30, 85))])
    left_out, weights = jl.loo(lasso(1e-3), X, y), 1 - np.eye(30)
    refits = jax.vmap(lambda w: jl.score(jl.fit(lasso(1e-3), X, y, weights=w), X))(weights)
    assert_allclose(left_out.score, np.diag(refits), atol=0.01)


def test_tune_on_wide_data_predicts_new_rows():
    for seed in range(3):
        X, y, new_X, new_y = wide(seed)
        tuned = jl.tune(lasso(1.0), X, y, criterion="loo")
        assert np.count_nonzero(tuned.coef) < 27
        assert np.mean((jl.predict(tuned, new_X) - new_y) ** 2) < new_y.var() / 3


def test_tune_warns_if_it_ends_with_nearly_a_feature_a_row():
    X, *_ = wide(0, 30, 28)
    with pytest.warns(UserWarning, match="false dip"):
        jl.tune(lasso(1.0), X, X.sum(axis=1), criterion="loo")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("hard", ["units", "collinear"])
def test_tune_reaches_the_columns_that_enter_last(hard, dtype):
    eps, (Z, _) = np.finfo(dtype).eps, sample(d=4)
    if hard == "units":
        X, y = Z[:, :3] * [100 / eps, 1, 1], Z[:, :3] @ [1, 3, -2] + Z[:, 3]
    else:
        X, y = Z[:, :1] + 1e-3 * Z[:, :3], Z[:, 0] + 1e-3 * (Z[:, 1] - Z[:, 2]) + 1e-4 * Z[:, 3]
    X, y = X.astype(dtype), y.astype(dtype)
    tuned = jl.tune(lasso(1.0, jl.gaussian()), X, y, criterion="loo")
    least_squares = jl.loo(jl.Model(jl.gaussian()), X, y).score
    assert tuned.model.likelihood.noise_scale < 1.01 * np.sqrt(np.mean((y - least_squares) ** 2))


def test_a_large_mean_of_y_keeps_no_feature_out_in_float32():
    X, y = sample(n=70, d=150)
    X, y = np.float32(X), np.round(64 * y) / 64  # so that the shift is exact
    peer = Lasso(alpha=2 / 70, tol=1e-12, max_iter=10**5).fit(np.float64(X), y)
    assert_allclose(jl.fit(lasso(2.0), X, np.float32(y + 1e5)).coef, peer.coef_, atol=1e-4)
