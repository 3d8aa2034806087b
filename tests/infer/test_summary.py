from functools import partial

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from support import flat, sample, with_constant

import jaxlin as jl
from jaxlin._infer.distributions import joint_tail


@pytest.mark.parametrize(
    ("likelihood", "peer", "dataset", "sandwich"),
    [
        (jl.gaussian(), sm.OLS, "longley", False),
        (jl.gaussian(), sm.OLS, "stackloss", True),
        (jl.bernoulli(), sm.Logit, "spector", True),
        (jl.probit(), sm.Probit, "spector", False),
        (jl.poisson(), sm.Poisson, "cpunish", False),
    ],
)
def test_tables_match_statsmodels(likelihood, peer, dataset, sandwich):
    data = getattr(sm.datasets, dataset).load_pandas()
    X, y, options = data.exog, data.endog, {"cov_type": "HC0" if sandwich else "nonrobust"}
    options |= {"use_t": True} if peer is sm.OLS else {"disp": 0, "tol": 1e-12, "maxiter": 200}
    expected = peer(y.to_numpy(), with_constant(X)).fit(**options)
    table = jl.summary(jl.Model(likelihood), X, y, level=0.9, sandwich=sandwich)
    columns = [
        expected.params,
        expected.bse,
        expected.tvalues,
        expected.pvalues,
        *expected.conf_int(0.1).T,
    ]
    assert_allclose(table.to_frame().T, columns, rtol=1e-6)
    assert list(table.to_frame().index) == [*X.columns, "intercept"]
    r_squared = expected.rsquared if peer is sm.OLS else expected.prsquared
    assert_allclose(
        [table.log_likelihood, table.aic, table.bic, table.r_squared],
        [expected.llf, expected.aic, expected.bic, r_squared],
        rtol=1e-6,
    )


def test_weights_count_rows():
    X, y = np.arange(8.0)[:, None], np.array([0, 2, 1, 4, 3, np.nan, 1e300, 9])
    model = jl.Model(jl.gaussian())
    padded = jl.summary(model, X, y, weights=np.r_[np.ones(5), 0, 0, 0])
    assert_allclose(padded.stderr.coef, 0.12**0.5)
    counts = np.array([2, 1, 3, 1, 1, 0, 0, 0])
    weighted = jl.summary(model, X, y, weights=counts)
    repeated = jl.summary(model, X.repeat(counts, 0), y.repeat(counts), weights=np.ones(8))
    assert str(weighted) == str(repeated)
    with pytest.raises(ValueError, match="too few rows for a variance"):
        jl.summary(model, X, y, weights=np.r_[1, 1, np.zeros(6)])


def test_a_prior_gives_credible_intervals_and_no_p_values():
    (X, y), names = sample(n=5, d=7), ["<b>x</b>", *"abcdef"]
    table = jl.summary(jl.Model(jl.gaussian(1.0), jl.gaussian_prior(0.5)), X, y, names=names)
    Z = with_constant(X)
    cov = np.linalg.inv(Z.T @ Z + np.diag([4] * 7 + [0]))
    assert_allclose(flat(table.stderr), np.diag(cov) ** 0.5)
    assert_allclose(table.dof, np.trace(cov @ Z.T @ Z))
    assert table.p_value is None and "p_value" not in table.to_frame()
    assert "credible" in str(table) and "posterior sd" in str(table)
    assert "&lt;b&gt;x&lt;/b&gt;" in table._repr_html_() and "<b>" not in table._repr_html_()


def test_a_separable_fit_prints_no_table():
    X, _ = sample()
    with pytest.warns(jl.FitWarning):
        table = jl.summary(jl.Model(jl.bernoulli()), X, X[:, 0] > 0)
    assert "SEPARABLE" in str(table) and "x0" not in str(table)
    assert "<table>" not in table._repr_html_()
    assert table.to_frame().isna().all(axis=None)


def test_under_vmap_and_grad():
    X, y = sample()
    upper = jax.value_and_grad(
        lambda c: jl.summary(jl.Model(jl.gaussian()), X, c * y).upper.coef[0]
    )
    value, slope = jax.jit(jax.vmap(upper))(np.array([1.0, 2.0]))
    assert_allclose(slope, value[0])


def test_grouped_counts_warn_of_the_sandwich_and_print_no_zero_p_value():
    X, y = sample("binary")
    with pytest.warns(UserWarning, match="numbers of trials"):
        table = jl.summary(
            jl.Model(jl.bernoulli()), X, (1 + y) / 3, weights=np.full(60, 3e4), sandwich=True
        )
    assert "<1e-30" in str(table)


def test_weighted_proportions_say_what_is_not_the_binomials():
    X, y = sample("binary")
    model, trials, successes = jl.Model(jl.bernoulli()), np.full(60, 3.0), 1 + y
    table = jl.summary(model, X, successes / trials, weights=trials)
    counted = jl.summary(jl.Model(jl.binomial()), X, np.c_[successes, trials])
    assert_allclose(flat(table.stderr), flat(counted.stderr))
    assert_allclose(table.deviance, counted.deviance)
    assert "use binomial()" in str(table)
    with pytest.warns(UserWarning, match="trials, this dispersion"):
        assert table.dispersion < counted.dispersion / 3
    with pytest.warns(UserWarning, match="trials, these residuals"):
        jl.diagnose(model, X, successes / trials, weights=trials)
    repeats = jl.summary(model, X, y, weights=trials)
    assert "binomial" not in str(repeats) and repeats.dispersion > 0


def test_compare_warns_of_an_offset_that_the_smaller_model_forgot():
    model, (X, y) = jl.Model(jl.gaussian()), sample()
    offset = y / 2
    larger = jl.summary(model, X, y, offset=offset)
    with pytest.warns(UserWarning, match="Only the larger model has an offset"):
        jl.compare(jl.summary(model, X[:, :1], y), larger)
    assert jl.compare(jl.summary(model, X[:, :1], y, offset=offset), larger).df == 2
    pinned = jl.summary(model, X[:, :2], y, offset=X[:, 2])  # which is nested
    assert jl.compare(pinned, jl.summary(model, X, y)).df == 1


def test_a_level_in_a_list_of_one_prints_as_the_number_does():
    model, (X, y) = jl.Model(jl.gaussian()), sample("real")
    assert repr(jl.summary(model, X, y, level=[0.9])) == repr(jl.summary(model, X, y, level=0.9))


@pytest.mark.parametrize("others", [slice(1, None), slice(2, None)])
def test_float32_notices_that_a_few_of_many_rows_differ(others):
    X, y = (np.float32(a) for a in sample(n=20_000))
    first, second = np.zeros((2, len(y)), np.float32)
    first[:-2], second[others] = 0.1, 0.1
    model, y[:2] = jl.Model(jl.gaussian()), y[-2:] + 1
    smaller, larger = (jl.summary(model, X, y, weights=w) for w in (first, second))
    with pytest.raises(ValueError, match="not of the same rows"):
        jl.compare(smaller, larger)
    shuffled = jl.summary(model, X[::-1, :2], y[::-1], weights=second[::-1])
    assert jl.compare(shuffled, larger).df == 1


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-4), (np.float64, 1e-9)])
def test_joint_tails_hold_for_any_number_of_rows(dtype, rtol):
    grid = np.meshgrid([0, 1e-6, 0.5, 1.1, 2.5, 9], [1, 2, 7, 200], [1, 5, 300, 2e5, 2e7])
    f, df, freedom = (a.ravel().astype(dtype) for a in grid)
    exact = np.float64([f, df, freedom])
    for tail in (partial(joint_tail, np), jax.jit(partial(joint_tail, jax.numpy))):
        assert_allclose(tail(f, df, freedom), stats.f.sf(*exact), rtol, 1e-30)
        assert_allclose(tail(f * df, df), stats.chi2.sf(exact[0] * exact[1], exact[1]), rtol, 1e-30)


def test_a_row_of_no_weight_needs_no_group_and_names_may_be_generated():
    (X, y), model, weights = sample(), jl.Model(jl.gaussian()), np.arange(60) > 0
    groups = np.arange(60) % 7
    expected = jl.summary(model, X[1:], y[1:], groups=groups[1:])
    for labels in (np.where(weights, groups, np.nan), [None, *map(str, groups[1:])]):
        table = jl.summary(model, X, y, weights=weights, groups=labels)
        assert_allclose(table.stderr.coef, expected.stderr.coef)
    assert table.test(name for name in table.names).df == 3


def test_the_order_of_a_long_sum_is_no_difference_in_the_rows():
    (X, y), model, weights = sample("binary", 20_000), jl.Model(jl.gaussian()), np.full(20_000, 0.1)
    order = np.argsort(y)
    smaller = jl.summary(model, X[order, :2], y[order], weights=weights)
    assert jl.compare(smaller, jl.summary(model, X, y, weights=weights)).df == 1


def test_a_p_value_is_level_at_the_estimate():
    table = jl.summary(jl.Model(jl.gaussian()), *sample())
    slope = jax.grad(lambda coef: table.test(lambda p: p.coef - coef).p_value)(table.fit.coef)
    assert_allclose(slope, 0)


def test_a_far_origin_does_not_hide_that_the_targets_differ():
    (X, y), model = sample(), jl.Model(jl.gaussian())
    smaller = jl.summary(model, X[:, :2], 1e9 + y + (np.arange(len(y)) == 0))
    with pytest.raises(ValueError, match="targets differ"):
        jl.compare(smaller, jl.summary(model, X, 1e9 + y))
