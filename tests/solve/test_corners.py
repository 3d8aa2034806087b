"""Huber's loss with a corner far narrower than the residuals, as for prices at scale 1."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import flat, with_constant

import jaxlin as jl


def prices(seed, unit=1e5, n=150, d=8):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) * np.exp(rng.normal(size=d))
    return X, unit * (X @ (rng.normal(size=d) * (np.arange(d) % 2)) + rng.standard_t(3, n) + 5)


def pull(result, X, y, corner=1.345):
    """`Zᵀψ` for `ψ` between −1 and 1, which the prior's gradient must balance."""
    Z = with_constant(X)
    return Z.T @ np.clip((y - Z @ flat(result.params)) / corner, -1, 1)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("delta", "scale"), [(1.345, 1.0), (1e-6, 1e6)])
def test_the_slopes_balance(delta, scale, seed):
    X, y = prices(seed)
    result = jl.fit(jl.Model(jl.huber(delta, scale)), X, y)
    assert_allclose(pull(result, X, y, delta * scale), 0, atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape", [(150, 8), (12, 16)])
@pytest.mark.parametrize("delta", [1.0, 1e-6])
def test_under_ridge(delta, shape, seed):
    (X, y), precision = prices(seed, 1e6, *shape), 1e-5 * delta**2
    model = jl.Model(jl.huber(delta, 1 / delta), jl.gaussian_prior(precision=precision))
    result = jl.fit(model, X, y)
    balance = np.append(precision * result.coef, 0) / delta**2
    assert_allclose(pull(result, X, y, 1), balance, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_under_the_lasso(seed):
    X, y = prices(seed, 1e7)
    result = jl.fit(jl.Model(jl.huber(), jl.laplace_prior(rate=8 * 1.345)), X, y)
    slopes, kept = pull(result, X, y), np.asarray(result.coef) != 0
    assert 0 < kept.sum() < len(kept) and np.all(np.abs(slopes[:-1][~kept]) <= 8)
    assert_allclose(slopes[:-1][kept], 8 * np.sign(result.coef[kept]), atol=1e-4)


def test_over_a_stream():
    X, y = prices(0, n=60, d=4)
    batches = [(X[:25], y[:25]), (X[25:], y[25:])]
    result = jl.fit_stream(jl.Model(jl.huber()), lambda: iter(batches), progress=False)
    assert_allclose(pull(result, X, y), 0, atol=1e-6)


def test_its_derivative():
    X, y = prices(0)
    model, change = jl.Model(jl.huber()), stats.norm.rvs(size=len(y), random_state=0)
    result, slope = jax.jvp(lambda y: jl.fit(model, X, y).coef, (y,), (change,))
    assert_allclose(slope, (jl.fit(model, X, y + 1e-3 * change).coef - result) / 1e-3, rtol=1e-4)


def test_a_corner_below_rounding_says_so():
    X, y = prices(0, 1e17)
    with pytest.warns(jl.FitWarning, match="MAX_STEPS.*scale"):
        result = jl.fit(jl.Model(jl.huber(), jl.gaussian_prior(1e9)), X, y)
    assert not result.ok


def test_a_loss_with_no_straight_tails_is_left_as_it_is():
    def quartic(score, y, scale):
        r = (y - score) / scale
        return -(r**2) - r**4

    X, y = prices(0, 1e3)
    own = jl.likelihood(quartic, hyper={"scale": 1.0}, noise="scale", log_concave=True)
    Z = with_constant(np.column_stack([X, X[:, 0]]))
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
        r = y - Z @ flat(jl.fit(jl.Model(own), Z[:, :-1], y).params)
    assert_allclose(Z.T @ (2 * r + 4 * r**3) / np.sum(np.abs(r) ** 3), 0, atol=1e-9)


@pytest.mark.parametrize("verb", [jl.fit, jl.loo, jl.diagnose, jl.posterior, jl.summary, jl.tune])
def test_every_verb_warns_of_a_default_scale_that_hides_the_outliers(verb):
    X, y = prices(0, 1e-3)
    y[:5] += 0.5
    with pytest.warns(UserWarning, match="not robust") as caught:
        verb(jl.Model(jl.huber(), jl.gaussian_prior(1.0)), X, y)
    assert len(caught) == 1 and caught[0].filename == __file__


@pytest.mark.parametrize("unit", [0.01, 50])
@pytest.mark.parametrize("verb", [jl.diagnose, jl.posterior, jl.summary, jl.tune])
def test_a_default_scale_is_no_measure_of_the_noise(verb, unit, recwarn):
    X, y = prices(0, 1)
    noise, prior = np.random.default_rng(0).normal(size=len(y)), jl.gaussian_prior(1.0)
    verb(jl.Model(jl.huber(), prior), X, noise)
    verb(jl.Model(jl.huber(scale=1.0), prior), X, unit * noise)
    jl.fit(jl.Model(jl.huber(), prior), X, unit * noise)
    assert not recwarn
    with pytest.warns(UserWarning, match="errors, intervals and the evidence depend on the units"):
        verb(jl.Model(jl.huber(), prior), X, unit * noise)


def test_few_rows_do_not_cast_doubt_on_a_default_scale_that_is_right(recwarn):
    for rng in map(np.random.default_rng, range(20)):
        jl.summary(jl.Model(jl.huber()), rng.normal(size=(20, 5)), rng.normal(size=20))
    assert not recwarn


def test_an_exact_fit_with_many_minimisers():
    for seed in range(5):
        X, y = prices(seed, unit=1, n=6)
        with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
            found = jl.fit(jl.Model(jl.huber()), X, y)
        assert_allclose(found.coef, np.linalg.lstsq(X - X.mean(axis=0), y)[0], atol=1e-10)


def test_rounding_does_not_pass_for_the_curvature_of_a_flat_stretch():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(60, 4))
        X = np.column_stack([X, X[:, 0] + (np.arange(60) < 2)])
        y = np.append([20, -10], rng.normal(size=58))  # only these two tell those columns apart
        with pytest.warns(UserWarning, match="no curvature"):
            belief = jl.posterior(jl.Model(jl.huber(scale=0.5)), X, y)
        assert belief.ok and np.isnan(belief.cov).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_end_of_a_flat_stretch_has_no_curvature_either(dtype):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = np.column_stack([rng.normal(size=(60, 3)), np.arange(60) < 2])
        y = X[:, 0] + rng.normal(size=60) + rng.uniform(8, 40) * (np.arange(60) == 0)
        y[5:9] += 30 * rng.normal(size=4)
        with pytest.warns(UserWarning, match="no curvature"):
            belief = jl.posterior(jl.Model(jl.huber(scale=1.0)), X.astype(dtype), y.astype(dtype))
        assert belief.ok and np.isnan(belief.cov).all()


def test_one_far_row_does_not_make_a_slight_curvature_count_as_rounding():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3))
    X[0, 0] = 1e5
    X[:, 1] = X[:, 0] + 0.01 * X[:, 1]
    X, y = np.float32(X), np.float32(X[:, 2] + rng.normal(size=5000))
    belief = jl.posterior(jl.Model(jl.huber(scale=1.0)), X, y)
    Z = with_constant(X)
    inverse = np.linalg.inv(np.linalg.qr(Z[abs(y - Z @ flat(belief.fit.params)) < 1.345])[1])
    assert_allclose(np.diag(belief.cov), np.sum(inverse**2, axis=1), rtol=1e-2)


def biweight(score, y):
    return 4 * (1 - jnp.minimum((y - score) ** 2 / 24, 1)) ** 3


def test_a_group_on_a_plateau_is_named_as_a_cause():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(60, 3)), np.arange(60) < 2])
    with pytest.warns(jl.FitWarning, match="loss levels off"):
        jl.fit(jl.Model(jl.likelihood(biweight)), X, np.append([20, -10], rng.normal(size=58)))
