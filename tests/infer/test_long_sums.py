"""Totals over many rows keep their digits, even where most terms are equal."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from support import flat, sorted_ratings, with_constant

import jaxlin as jl

N = 200_000
random = np.random.default_rng(0)
X = (random.random((N, 2)) < 0.5).astype(np.float32)
LABELS = (random.random(N) < 0.3).astype(np.float32)
LOGIT = jl.Model(jl.bernoulli())


def test_a_likelihood_ratio_finds_nothing_in_noise():
    peer = sm.Logit(LABELS, sm.add_constant(X.astype(float))).fit(disp=0)
    small, large = (jl.summary(LOGIT, columns, LABELS) for columns in (X[:, :0], X))
    assert large.log_likelihood.dtype == np.float32
    assert_allclose(large.log_likelihood, peer.llf, rtol=5e-7)
    assert_allclose(jl.compare(small, large).statistic, peer.llr, atol=0.15)


def test_an_f_test_finds_a_small_effect_on_a_rating():
    rating = (
        np.random.default_rng(1).integers(1, 5, N) + X[:, 0] * (np.arange(N) % 40 == 0)
    ).astype("f4")
    peer = sm.OLS(rating, sm.add_constant(X.astype(float))).fit()
    small, large = (jl.summary(jl.Model(jl.gaussian()), part, rating) for part in (X[:, :0], X))
    assert_allclose(jl.compare(small, large).statistic, peer.fvalue, atol=0.15)


def test_the_evidence_of_no_effect():
    model = LOGIT.replace(prior=jl.gaussian_prior(0.0))
    short, long = (jl.posterior(model, X.astype(t), LABELS.astype(t)) for t in ("f4", "f8"))
    assert_allclose(short.log_evidence, long.log_evidence, rtol=1e-6)


def test_compare_warns_where_float32_cannot_hold_the_difference():
    weights = np.full(100, 1e5, np.float32)
    x, y = np.float32(np.arange(100) % 2)[:, None], np.float32(np.arange(100) < 50)
    small, large = (jl.summary(LOGIT, part, y, weights=weights) for part in (x[:, :0], x))
    with pytest.warns(UserWarning, match="float32 rounds the log-likelihoods"):
        jl.compare(small, large)


def test_cell_means_with_no_intercept():
    cells = np.float32(X[:, :1] == [0, 1])
    prices = cells @ np.float32([9.99, 14.99]) - 2 * LABELS
    model, means = (
        jl.Model(jl.gaussian(), intercept=False),
        cells.T @ prices.astype(float) / cells.sum(0),
    )
    assert_allclose(jl.fit(model, cells, prices).coef, means, rtol=5e-5)
    assert_allclose(jl.fit_stream(model, lambda: [(cells, prices)]).coef, means, rtol=5e-5)


def test_many_targets_on_sorted_dummies():
    (dummies, y), signs = sorted_ratings(), np.float32([1, -1] * 20)[:, None]
    fits = jax.vmap(lambda y: jl.fit(jl.Model(jl.gaussian(1.0)), dummies, y))(signs * y)
    exact = np.linalg.lstsq(with_constant(dummies), y.astype(float))[0]
    assert fits.ok.all()
    assert_allclose(flat(fits.params), signs * exact, atol=1e-4 * np.linalg.norm(exact))


def test_robust_errors_on_sorted_dummies():
    dummies, y = sorted_ratings()
    peer = sm.OLS(y.astype(float), with_constant(dummies)).fit(cov_type="HC0")
    table = jl.summary(jl.Model(jl.gaussian()), dummies, y, sandwich="HC0")
    assert_allclose(flat(table.stderr), peer.bse, rtol=1e-4)


def test_the_size_of_many_small_counts_is_found():
    counts = np.random.default_rng(1).negative_binomial(20, 20 / (21 + X[:, 0] / 2))
    short, long = (
        jl.fit(jl.Model(jl.negative_binomial()), X.astype(t), counts.astype(t))
        for t in ("f4", "f8")
    )
    assert_allclose(*(fit.model.likelihood.hyper["size"] for fit in (short, long)), rtol=1e-2)


def test_clustered_errors_do_not_depend_on_the_order_of_rows():
    groups, order = np.minimum(np.arange(N) % 80, 39), np.argsort(LABELS)
    mixed, ordered = (
        jl.summary(LOGIT, X[rows], LABELS[rows], groups=groups[rows]).stderr.intercept
        for rows in (slice(None), order)
    )
    assert_allclose(ordered, mixed, rtol=1e-3)


@pytest.mark.parametrize("criterion", ["evidence", "loo"])
def test_tune_keeps_a_slight_effect_on_large_prices(criterion):
    prices = 250_000 + 300 * X[:, 0] + 20_000 * np.random.default_rng(1).normal(size=N)
    model = jl.Model(jl.gaussian(), jl.gaussian_prior(1.0))
    short, long = (
        jl.tune(model, X.astype(t), prices.astype(t), criterion=criterion) for t in ("f4", "f8")
    )
    assert long.coef[0] > 150
    assert_allclose(short.coef, long.coef, atol=45)  # half a standard error


@pytest.mark.filterwarnings("ignore::jaxlin.FitWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_lasso_on_all_dummies_may_have_its_rows_sorted_by_label(dtype):
    model = LOGIT.replace(prior=jl.laplace_prior(rate=1.0))
    for rng in map(np.random.default_rng, range(4)):
        dummies = np.eye(4, dtype=dtype)[rng.integers(0, 4, 4000)]
        y = (dummies @ rng.normal(0, 0.4, 4) + rng.logistic(size=4000) > 0).astype(dtype)
        mixed, ordered = (jl.fit(model, dummies[i], y[i]) for i in (slice(None), np.argsort(y)))
        assert mixed.ok and ordered.ok
        assert_allclose(jl.score(ordered, np.eye(4)), jl.score(mixed, np.eye(4)), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_lasso_on_all_dummies_sees_its_tie(dtype):
    """With two effects above 0 and two below, a common shift costs nothing."""
    model = jl.Model(jl.gaussian(1.0), jl.laplace_prior(rate=1.0))
    for rng in map(np.random.default_rng, range(6)):
        dummies = np.eye(4)[rng.integers(0, 4, 4000)]
        y = np.round(3 + dummies @ [0.6, -0.2, 0.2, -0.6] + rng.normal(size=4000))
        with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
            fit = jl.fit(model, dummies[np.argsort(y)].astype(dtype), np.sort(y).astype(dtype))
        assert fit.coef.dtype == dtype
        assert abs(fit.coef.sum()) < 100 * np.finfo(dtype).eps
