"""Errors, tests and diagnostics, against autodiff of the joint likelihood and against refits."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from support import central_difference, flat, ordinal, sample, with_constant

import jaxlin as jl

OLS, NB = jl.Model(jl.gaussian()), jl.Model(jl.negative_binomial())


def counts(n=60):
    X, _ = sample(n=n)
    rng = np.random.default_rng(1)
    return X, 1.0 * rng.negative_binomial(2, 2 / (2 + np.exp(1 + X[:, 0] / 2)))


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(
    ("family", "name"),
    [
        (jl.negative_binomial, "size"),
        (jl.gaussian, "scale"),
        (lambda s=None: jl.student_t(4, s), "scale"),
    ],
)
def test_the_sandwich_is_that_of_the_joint_likelihood(family, name, grouped):
    (X, y), weights, groups = counts(), np.arange(60) % 3, np.arange(60) // 2
    table = jl.summary(
        jl.Model(family()), X, y, weights=weights, sandwich=True, groups=groups if grouped else None
    )

    def log_probs(v):
        return family(v[-1]).log_prob(with_constant(X) @ v[:-1], y)

    at = np.append(flat(table.estimate), table.fit.model.likelihood.hyper[name])
    rows = np.asarray(jax.jit(jax.jacfwd(log_probs))(at))
    bread = np.linalg.inv(jax.jit(jax.hessian(lambda v: weights @ log_probs(v)))(at))
    sums = (rows * weights[:, None]).reshape(30, 2, -1).sum(axis=1)
    cov = bread @ (sums.T @ sums * 30 / 29 if grouped else rows.T * weights @ rows) @ bread
    assert_allclose(table.cov, cov[:-1, :-1], rtol=1e-6)
    assert_allclose(table.hyper_stderr[name], cov[-1, -1] ** 0.5, rtol=1e-6)


@pytest.mark.parametrize("sandwich", [False, "HC1", "HC3"])
def test_weights_are_repeats(sandwich):
    (X, y), weights = counts(30), np.arange(30) % 3
    repeated = X.repeat(weights, 0), y.repeat(weights)
    X[0], y[0] = np.nan, -1
    ours, theirs = (
        jl.summary(NB, X, y, weights=weights, sandwich=sandwich),
        jl.summary(NB, *repeated, sandwich=sandwich),
    )
    for field in ("cov", "deviance", "dispersion", "bic", "r_squared"):
        assert_allclose(getattr(ours, field), getattr(theirs, field), rtol=1e-6)
    for a, b in zip(
        jax.tree.leaves(jl.diagnose(NB, X, y, weights=weights))[:5],
        jax.tree.leaves(jl.diagnose(NB, *repeated))[:5],
        strict=True,
    ):
        assert_allclose(np.repeat(a, weights), b, rtol=1e-6)


def test_softmax_errors_match_statsmodels():
    (X, _), y = sample(), np.random.default_rng(0).integers(0, 3, 60)
    model, groups = jl.Model(jl.categorical(3, reference=0)), np.arange(60) // 2
    peer = sm.MNLogit(y, with_constant(X)).fit(disp=0, cov_type="HC0", tol=1e-12)
    table = jl.summary(model, X, y, sandwich=True)
    assert_allclose(table.to_frame().stderr, peer.bse.ravel(), rtol=1e-6)
    assert_allclose([table.r_squared, table.aic], [peer.prsquared, peer.aic], rtol=1e-6)
    two, logit = jl.Model(jl.categorical(2, reference=0)), jl.Model(jl.bernoulli())
    for options in ({"sandwich": "HC3"}, {"groups": groups}):
        ours, theirs = (jl.summary(m, X, y > 0, **options) for m in (two, logit))
        assert_allclose(ours.to_frame(), theirs.to_frame(), rtol=1e-6)
        assert_allclose(ours.dispersion, theirs.dispersion)


def test_diagnostics_use_the_expected_information():
    X, y = sample("binary")
    family = sm.families.Binomial(sm.families.links.Probit())
    peer = sm.GLM(y, with_constant(X), family).fit(tol=1e-13).get_influence(observed=False)
    rows = jl.diagnose(jl.Model(jl.probit()), X, y)
    assert_allclose(rows.leverage, peer.hat_matrix_diag, rtol=1e-6)
    assert_allclose(rows.studentized, peer.resid_studentized, rtol=1e-6)
    assert_allclose(rows.cooks_distance, peer.cooks_distance[0], rtol=1e-6)


def test_a_row_that_stands_alone():
    X, y = sample()
    X[:, 2] = np.arange(60) == 7
    rows = jl.diagnose(OLS, X, y)
    assert_allclose(rows.leverage[7], 1)
    assert np.flatnonzero(np.isnan(rows.cooks_distance)).tolist() == [7]
    with pytest.warns(UserWarning, match="leverage 1"):
        table = jl.summary(OLS, X, y, sandwich="HC3")
    assert np.isnan(table.stderr.coef).all() and "leverage 1" in str(table)


@pytest.mark.parametrize("family", [jl.gaussian(), jl.poisson()])
def test_a_dummy_for_one_group_has_no_clustered_error(family):
    """Each group's gradients sum to 0. In a balanced panel the slope's error does not enter."""
    groups, period = np.divmod(np.arange(60), 5)
    X, y = np.column_stack([period, np.eye(12)[groups, 1:]]), counts()[1] + 1
    with pytest.warns(UserWarning, match="no variation"):
        table = jl.summary(jl.Model(family), X, y, groups=groups)
    assert np.isnan(table.p_value.coef[1:]).all() and "no variation" in str(table)
    kind = sm.families.Gaussian() if family.quadratic else sm.families.Poisson()
    options = {"groups": groups, "use_correction": False}
    peer = sm.GLM(y, with_constant(X), kind).fit(cov_type="cluster", cov_kwds=options)
    assert_allclose(table.stderr.coef[0], np.sqrt(peer.cov_params()[0, 0] * 12 / 11), rtol=1e-6)
    for names in ("x1", ["x1", "x2"]):
        with pytest.warns(UserWarning, match="statistic is NaN"):
            assert np.isnan(table.test(names).p_value)


@pytest.mark.filterwarnings("ignore:weights sum")
def test_clustered_errors_do_not_depend_on_the_weights_units():
    (X, y), groups = sample(), np.arange(60) // 2
    with jax.enable_x64(False):
        plain, light = (
            jl.summary(jl.Model(jl.gaussian(1.0)), X, y, weights=np.full(60, w), groups=groups)
            for w in (1.0, 1e-8)
        )
    assert_allclose(light.stderr.coef, plain.stderr.coef, rtol=1e-4, equal_nan=False)


@pytest.mark.parametrize(("dtype", "unit"), [(np.float32, 1e-3), (np.float64, 1e-9), (float, 1e9)])
@pytest.mark.parametrize("groups", [None, np.arange(60) % 10], ids=["rows", "groups"])
def test_sandwich_errors_are_in_the_units_of_y(dtype, unit, groups):
    X, y = sample(n=60)
    table = jl.summary(
        OLS, X.astype(dtype), (unit * y).astype(dtype), sandwich="HC1", groups=groups
    )
    options = ("HC1", None) if groups is None else ("cluster", {"groups": groups})
    peer = sm.OLS(y, with_constant(X)).fit("pinv", *options)
    assert_allclose(flat(table.stderr), unit * peer.bse, rtol=1e-4)
    assert_allclose(table.test("x0").p_value, table.p_value.coef[0], rtol=1e-2)


def test_a_row_whose_variance_underflows_keeps_its_influence():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 1))
    y = 2 * X[:, 0] > rng.logistic(size=len(X))
    X[0], y[0], model = 999, False, jl.Model(jl.bernoulli())
    p, Z = np.asarray(jl.predict(jl.fit(model, X, y), X)), with_constant(X)
    expected = Z[0] @ np.linalg.solve(Z.T * (p * (1 - p)) @ Z, Z[0]) / 2
    assert_allclose(jl.diagnose(model, X, y).cooks_distance[0], expected, rtol=1e-6)


def test_a_total_that_is_wrong_in_one_row_leaves_it_alone():
    for seed in range(80, 95):
        rng = np.random.default_rng(seed)
        X = 1.0 * rng.integers(0, 10**7, (30, 4))
        X[:, 0] = X[:, 1:].sum(axis=1) + (np.arange(30) == 0)
        assert np.isnan(jl.diagnose(OLS, X, rng.normal(size=30)).cooks_distance[0])


def test_the_rounding_of_a_long_sum_is_no_clustered_error():
    rng = np.random.default_rng(0)
    groups, y = rng.integers(2, size=100_000), np.sort(rng.integers(50, size=100_000))
    with jax.enable_x64(False), pytest.warns(UserWarning, match="no variation"):
        assert np.isnan(jl.summary(OLS, 1.0 * groups[:, None], y, groups=groups).stderr.coef)


def test_levels_of_one_row_have_no_sandwich_error():
    level, y = np.minimum(np.arange(60), 2), sample()[1]
    with pytest.warns(UserWarning, match="no variation"):
        stderr = jl.summary(OLS, np.eye(3)[level, 1:], y, sandwich=True).stderr
    assert np.isnan(stderr.coef[0]) and np.isnan(stderr.intercept)
    assert_allclose(stderr.coef[1], y[2:].std() / 58**0.5)


def test_a_limit_gives_the_simpler_models_errors():
    X, _ = sample()
    y = 3.0 + (np.arange(60) % 2)
    limit, plain = jl.summary(NB, X, y), jl.summary(jl.Model(jl.poisson()), X, y)
    assert limit.fit.model.likelihood.hyper["size"] == limit.hyper_stderr["size"] == np.inf
    assert_allclose(
        [limit.cov, jl.summary(NB, X, y, sandwich=True).cov],
        [plain.cov, jl.summary(plain.fit.model, X, y, sandwich=True).cov],
        rtol=1e-7,
    )
    assert jl.compare(plain, limit).p_value > 0.999


def test_an_intercept_beside_cut_points_is_undetermined():
    (X, y), likelihood = sample(), ordinal(3)
    y = np.digitize(y, [0, 1])
    proper = jl.summary(jl.Model(likelihood, intercept=False), X, y)
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT.*stand in for cuts"):
        table = jl.summary(jl.Model(likelihood), X, y)
    assert_allclose(table.stderr.coef, proper.stderr.coef, rtol=1e-5)
    assert table.stderr.intercept == np.inf and np.isinf(table.hyper_stderr["cuts"]).all()


@pytest.mark.parametrize("n", [60, 5000])
@pytest.mark.parametrize(("likelihood", "kind"), [(jl.gaussian(), "real"), (jl.poisson(), "count")])
def test_r_squared_is_centred_if_the_columns_span_a_constant(likelihood, kind, n):
    X, y = sample(kind, n)
    first, bare = np.arange(n) % 2, jl.Model(likelihood, intercept=False)
    expected = jl.summary(jl.Model(likelihood), np.c_[X, first], y).r_squared
    assert_allclose(jl.summary(bare, np.c_[X, 3 * first, 1 - first], y).r_squared, expected)
    if kind == "real":
        assert_allclose(jl.summary(bare, X, y).r_squared, sm.OLS(y, X).fit().rsquared)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n", [60, 5000])
def test_an_exact_fit_has_no_p_values(n, dtype):
    X, noise = (a.astype(dtype) for a in sample(n=n))
    for y in (0.1 + 0.7 * X[:, 0], 1e4 + 0 * noise):
        with pytest.warns(UserWarning, match="exact"):
            table = jl.summary(OLS, X, y)
        with pytest.warns(UserWarning, match="statistic is NaN"):
            assert np.isnan([*table.p_value.coef, table.test("x1").p_value]).all()
    assert np.isnan(table.r_squared) and "exact" in str(table)
    faint = X[:, 0] + 300 * np.finfo(dtype).eps * noise
    assert np.isfinite(jl.summary(OLS, X, faint).p_value.coef).all()


def test_contrasts_of_aliased_columns():
    (X, y), level = sample(), np.arange(60) % 3
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
        table = jl.summary(OLS, np.c_[np.eye(3)[level], X], y)
    proper = jl.summary(OLS, np.c_[np.eye(3)[level, 1:], X], y).test(["x0", "x1"])
    pairs = table.test(lambda p: p.coef[:3] - jnp.roll(p.coef[:3], 1))
    assert pairs.df == 2
    assert_allclose([pairs.statistic, pairs.stderr[1]], [proper.statistic, proper.stderr[0]])
    with pytest.warns(UserWarning, match="statistic is NaN"):
        assert table.test("x0").stderr == np.inf and np.isnan(table.test("x0").p_value)


def test_a_test_takes_names_terms_and_functions():
    X, y = sample()
    frame = pd.DataFrame({"y": y, "x": X[:, 0], "g": list("abc") * 20})
    table = jl.summary(OLS, jl.frames.design("y ~ x * g", frame), level=0.9)
    one = table.test("x")
    assert_allclose([one.lower, one.p_value], [table.lower.coef[0], table.p_value.coef[0]])
    assert table.test(["g", "g : x", "x", "x"]).df == 5
    assert_allclose(table.test("intercept").stderr, table.stderr.intercept)
    assert_allclose(
        table.test(lambda p: {"ratio": jnp.exp(p.coef)}).stderr["ratio"],
        np.exp(table.estimate.coef) * table.stderr.coef,
    )
    with pytest.raises(ValueError, match=r"'h' names no columns.*'x:g'"):
        table.test("h")
    with pytest.raises(TypeError, match=r"jax\.numpy"):
        table.test(lambda p: np.exp(p.coef))
    few = jl.summary(OLS, X, y, groups=np.arange(60) % 3)
    with pytest.warns(UserWarning, match="more groups than restrictions"):
        assert np.isnan(few.test(["x0", "x1", "x2"]).p_value)
    assert "so few groups" in str(few)


def test_compare_refuses_what_is_not_nested_on_the_same_rows():
    X, y = sample()
    small, large = jl.summary(OLS, X[:, :1], y), jl.summary(OLS, X, y)
    assert jl.compare(small, jl.summary(OLS, X[::-1], y[::-1])).df == 2
    for other, cause in [
        (jl.summary(OLS, X[1:], y[1:]), "numbers of rows"),
        (jl.summary(OLS, X, y + 0.01 * X[:, 0]), "targets"),
        (
            jl.summary(jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1.0)), X, y),
            "maximum likelihood",
        ),
        (jl.summary(jl.Model(jl.bernoulli()), X, y > 0), "density"),
    ]:
        with pytest.raises(ValueError, match=cause):
            jl.compare(small, other)
    with pytest.raises(ValueError, match="smaller model first"):
        jl.compare(large, small)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sandwich": "no"}, "sandwich must be"),
        ({"sandwich": "HC3", "groups": np.arange(60)}, "HC1"),
        ({"groups": np.zeros(60)}, "one group"),
        ({"groups": np.arange(59)}, "a label for each row"),
        ({"groups": [None, *"a" * 59]}, "missing"),
        ({"groups": pd.Series(np.arange(60), np.arange(60)[::-1])}, "different orders"),
    ],
)
def test_bad_options(options, message):
    X, y = sample()
    with pytest.raises(ValueError, match=message):
        jl.summary(OLS, pd.DataFrame(X), y, **options)


def test_under_jit_and_vmap():
    (X, y), groups = sample(), 10 * (np.arange(60) // 3)

    def numbers(y, groups):
        small, large = (jl.summary(OLS, X[:, :d], y, solver=jl.fast()) for d in (1, 3))
        robust = jl.summary(OLS, X, y, groups=groups, solver=jl.fast())
        tests = jl.compare(small, large), robust.test(["x0", "x2"])
        return [t.p_value for t in tests], jl.diagnose(OLS, X, y, solver=jl.fast()).studentized

    lanes = jax.jit(jax.vmap(numbers, (0, None)))(np.stack([y, -2 * y]), groups)
    for ours, theirs in zip(*map(jax.tree.leaves, (lanes, numbers(y, groups))), strict=True):
        assert_allclose(ours[0], theirs, rtol=1e-7)
    batch = jax.vmap(lambda y: jl.summary(OLS, X, y))(np.stack([y, 2 * y]))
    assert_allclose(batch.test("x1").stderr, batch.stderr.coef[:, 1])
    assert batch.cov.shape == (2, 4, 4)


def test_diagnostics_have_gradients_beside_rows_with_no_answer():
    (X, y), weights = sample(n=30), 2.0 * (np.arange(30) != 1)
    X[:, 0], weights[0], y[1] = np.arange(30) == 0, 1, np.nan
    free = np.arange(30) > 1

    def influence(change):
        moved = y + change * X[:, 1]
        rows = jl.diagnose(OLS, X, moved + change * X[:, 2] ** 2, weights=weights + change * free)
        return rows.studentized[5] + rows.cooks_distance[5]

    assert_allclose(jax.grad(influence)(0.0), central_difference(influence, 0.0, 1.0), rtol=1e-6)


def test_a_wild_row_is_studentized_as_a_refit_has_it_or_as_infinite():
    X, y = sample(n=30)
    rest = jl.summary(OLS, X[1:], y[1:])
    z, noise = with_constant(X)[0], rest.fit.model.likelihood.hyper["scale"] ** 2 * 29 / 25
    expected = (1e5 - z @ flat(rest.fit.params)) / np.sqrt(noise + z @ rest.cov @ z)
    found = [jl.diagnose(OLS, X, np.r_[wild, y[1:]]).studentized[0] for wild in (1e5, 1e9, -1e12)]
    assert_allclose(found, [expected, np.inf, -np.inf], rtol=1e-5)


def test_an_interval_has_a_gradient_beside_a_row_with_no_variance():
    def upper(scale):
        model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(scale), intercept=False)
        return jl.posterior(model, *sample()).interval(np.outer([0, 1], np.ones(3)))[1].sum()

    assert_allclose(jax.grad(upper)(1.0), central_difference(upper, 1.0, 1.0), rtol=1e-6)


@pytest.mark.parametrize("likelihood", [jl.gaussian(1.0), jl.poisson()], ids=["real", "counts"])
def test_wide_data_with_no_prior_and_no_intercept_determine_nothing(likelihood):
    """The n features that such data are rotated into have full rank."""
    X, y = sample(n=12, d=80)[0], 1.0 + np.arange(12) % 3
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
        belief = jl.posterior(jl.Model(likelihood, intercept=False), X, y)
    assert_allclose(belief.fit.coef, np.linalg.pinv(X) @ (y if likelihood.quadratic else np.log(y)))
    assert np.isnan(belief.log_evidence) and np.all(np.diag(belief.cov) == np.inf)


def test_no_residual_is_studentized_where_the_other_rows_fit_exactly():
    X, y = sample(n=5)
    assert np.isnan(jl.diagnose(jl.Model(jl.gaussian()), X, y).studentized).all()


def test_r_squared_under_jit_with_offsets_that_explain_nothing():
    (X, y), offset = sample("count"), 30 * np.random.default_rng(0).normal(size=60)

    def r_squared(offset):
        return jl.summary(jl.Model(jl.poisson()), X, y, offset=offset).r_squared

    assert_allclose(jax.jit(r_squared)(offset), r_squared(offset), equal_nan=False)


def test_two_targets_need_a_response_for_residuals():
    own = jl.likelihood(
        lambda s, y: -y[1] * s - y[0] * jax.numpy.exp(-s),
        targets=2,
        mean=jax.numpy.exp,
        variance=lambda s, y: jax.numpy.exp(2 * s),
    )
    X, y = sample()
    times = np.c_[np.exp(y), np.arange(60) % 4 > 0]
    assert jl.summary(jl.Model(own), X, times).ok
    with pytest.raises(ValueError, match="response="):
        jl.diagnose(jl.Model(own), X, times)


@pytest.mark.parametrize(("dtype", "degree"), [("f8", 4), ("f4", 2)])
@pytest.mark.filterwarnings("ignore:The terms of a score cancel")
def test_correlated_estimates_are_no_repeated_restrictions(dtype, degree):
    year, noise = 2010 + np.arange(60.0) % 11, sample()[1]
    centred, powers = year[:, None] - 2015, np.arange(1, degree + 1)
    y = centred[:, 0] ** 2 / 10 + noise
    table = jl.summary(OLS, (year[:, None] ** powers).astype(dtype), y.astype(dtype))
    peer = sm.OLS(y, with_constant(centred**powers)).fit()
    for test in (table.test(table.names), table.test(lambda p: jnp.tile(p.coef, 2))):
        assert test.df == degree
        assert_allclose(test.statistic, peer.fvalue, rtol=5e-3)


def test_restrictions_that_only_rounding_tells_apart_give_no_statistic():
    X, y = (a.astype("f4") for a in sample())
    table = jl.summary(OLS, X[:, :1] + np.float32(2e5), y)
    with pytest.warns(UserWarning, match="centred columns"):
        assert np.isnan(table.test(["x0", "intercept"]).statistic)


def test_values_of_many_shapes_keep_their_labels():
    table = jl.summary(OLS, *sample())
    assert table.test(lambda p: [p.coef[:2], p.intercept]).df == 3
    assert table.test(lambda p: [[p.coef[0], p.intercept], {"a": p.intercept}]).df == 2
    lines = str(table.test(lambda p: {"z": p.coef[0], "a": p.coef[1]})).splitlines()
    assert lines[2].split()[:2] == ["z", f"{table.estimate.coef[0]:.5g}"]
    with pytest.raises(TypeError, match=r"jax\.numpy"):
        table.test(lambda p: math.exp(p.intercept))
    with pytest.raises(ValueError, match="level must be one number"):
        jl.summary(OLS, *sample(), level=[0.9, 0.95])


@pytest.mark.parametrize("df", [2.0, 2.01, 4.0])
def test_cooks_distance_under_heavy_tails_follows_refits(df):
    X = sample(n=300)[0]
    y = X[:, 0] + np.random.default_rng(3).standard_t(df, 300)
    model = jl.Model(jl.student_t(df, 1.0))
    table, distance = jl.summary(model, X, y), jl.diagnose(model, X, y).cooks_distance
    refits = jax.vmap(lambda w: jl.fit(model, X, y, weights=w).params)(1 - np.eye(300))
    moves = np.c_[refits.coef, refits.intercept] - flat(table.estimate)
    expected = np.sum(moves @ np.linalg.inv(table.cov) * moves, axis=1) / 4
    assert_allclose(distance.sum(), expected.sum(), rtol=0.15)


@pytest.mark.parametrize("mean", [jnp.reciprocal, jnp.square])
def test_a_mean_that_is_not_monotone_never_gets_a_false_interval(mean):
    X, y = sample(n=60)[0][:, :1], sample(n=60)[1]
    plain = jl.posterior(jl.Model(jl.likelihood(unit_normal, mean=jnp.positive)), X, y)
    belief = jl.posterior(jl.Model(jl.likelihood(unit_normal, mean=mean)), X, y)
    root = -plain.fit.intercept / plain.fit.coef
    new = np.array([root + 0.01, root + 50])
    (lower, upper), scores = belief.interval(new), np.array(plain.interval(new))
    assert scores[0, 0] < 0 < scores[1, 0] and (lower[0], upper[0]) == (-np.inf, np.inf)
    assert_allclose([lower[1], upper[1]], np.sort(mean(scores[:, 1])))


def unit_normal(score, y):
    return -((y - score) ** 2) / 2


@pytest.mark.filterwarnings("ignore:The terms of a score cancel")
def test_noise_beside_large_terms_is_not_rounding():
    year = 2015 + np.arange(60.0) % 6
    y = 0.2 * (year - 2017.5) ** 2 + np.random.default_rng(0).normal(size=60)
    table = jl.summary(OLS, np.c_[year, year**2].astype("f4"), y.astype("f4"))
    peer = sm.OLS(y, with_constant(np.c_[year, (year - 2017.5) ** 2])).fit()
    assert_allclose(table.statistic.coef[1], peer.tvalues[1], rtol=1e-2)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_sum_of_large_terms_is_exact_but_for_their_rounding(dtype):
    X = (1000 + sample()[0]).astype(dtype)
    y = X @ np.array([0.7, -1.3, 0.6], dtype)
    with pytest.warns(UserWarning, match="exact"):
        assert np.isnan(jl.summary(OLS, X, y).p_value.coef).all()
    with pytest.warns(UserWarning, match="exact"):
        rows = jl.diagnose(OLS, X, y)
    assert np.isnan([rows.studentized, rows.cooks_distance]).all()
    assert_allclose(rows.leverage.sum(), 4, rtol=1e-4)


def test_a_posterior_with_no_residual_says_why_it_is_nan():
    with pytest.warns(UserWarning, match="no residual degrees"):
        assert np.isnan(jl.posterior(OLS, [[0.0], [1.0]], [1.0, 3.0]).cov).all()


@pytest.mark.filterwarnings("ignore:weights sum")
@pytest.mark.parametrize("total", [0.3, 3.5])
def test_weights_that_leave_no_residual_are_named_as_the_cause(total):
    (X, y), folds = sample(), jl.kfold(jax.random.key(0), 60, 3)
    weights, cause = np.full(60, total / 60), "no residual degrees.*weighted_gaussian"
    for find in [
        lambda: jl.diagnose(OLS, X, y, weights=weights).cooks_distance,
        lambda: jl.diagnose(jl.Model(jl.gamma()), X, np.exp(y), weights=weights).cooks_distance,
        lambda: jl.loo(OLS, X, y, weights=weights).mean_loss,
        lambda: jl.cross_validate(OLS, X, y, weights=weights, folds=folds).mean_loss,
        lambda: jl.posterior(OLS, X, y, weights=weights).cov,
    ]:
        with pytest.warns(UserWarning, match=cause):
            assert np.isnan(find()).all()
    with pytest.raises(ValueError, match=cause):
        jl.summary(OLS, X, y, weights=weights)


def test_weights_that_count_as_less_than_one_row_warn():
    with pytest.warns(UserWarning, match="weights sum to 0.6,"):
        jl.summary(jl.Model(jl.gaussian(1.0)), *sample(), weights=np.full(60, 0.01))


def test_a_position_past_the_end_is_not_read_as_the_last():
    table = jl.summary(OLS, *sample())
    for slip in (lambda p: p.coef[1] - p.coef[3], lambda p: p.coef[jnp.array([1, 2, 3])]):
        with pytest.raises(IndexError, match="count from 0"):
            table.test(slip)
    assert_allclose(table.test(lambda p: p.coef.at[2].get()).stderr, table.stderr.coef[2])
    each = jax.vmap(lambda j: table.test(lambda p: p.coef[j]).stderr)(jnp.arange(3))
    assert_allclose(each, table.stderr.coef)


def test_the_ordinal_recipe_fails_for_a_grade_beyond_its_cuts():
    X, y = sample()
    grades = np.digitize(y, np.quantile(y, [0.25, 0.5, 0.75]))
    with pytest.warns(jl.FitWarning, match="DIVERGED"):
        jl.fit(jl.Model(ordinal(3), None, False), X, grades)


def test_a_cut_point_that_the_intercept_repeats_is_counted_once():
    (X, y), likelihood = sample(), ordinal(3)
    grades, proper = np.digitize(y, np.quantile(y, [0.3, 0.7])), jl.Model(likelihood, None, False)
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
        null, doubled = (jl.summary(jl.Model(likelihood), X[:, :d], grades) for d in (0, 3))
    expected = jl.summary(proper, X, grades)
    assert_allclose([doubled.aic, doubled.bic], [expected.aic, expected.bic])
    assert jl.compare(jl.summary(proper, X[:, :2], grades), doubled).df == 1
    assert jl.compare(null, expected).df == 3


@pytest.mark.parametrize("grouped", [False, True])
def test_rows_with_no_trials_count_for_nothing(grouped):
    X, live = sample()[0], np.arange(60) < 20
    y, groups = np.c_[np.arange(60) % 7, np.full(60, 8)] * live[:, None], np.arange(60) // 2
    whole, part = (
        jl.summary(
            jl.Model(jl.binomial()),
            X[k],
            y[k],
            sandwich="HC1",
            groups=groups[k] if grouped else None,
        )
        for k in (..., live)
    )
    assert str(whole) == str(part)


def test_a_row_with_no_trials_does_not_hide_that_columns_span_a_constant():
    X, y = np.eye(3)[[0, 0, 1, 1, 2], :2], np.array([[8, 10], [9, 10], [7, 10], [9, 10], [0, 0]])
    table = jl.summary(jl.Model(jl.binomial(), intercept=False), X, y)
    assert_allclose(table.r_squared, jl.summary(jl.Model(jl.binomial()), X[:, :1], y).r_squared)


def test_compare_tells_standardised_responses_apart():
    X, y = sample()
    one, other = ((v - v.mean()) / v.std() for v in (y, X[:, 0] ** 2))
    with pytest.raises(ValueError, match="targets differ"):
        jl.compare(jl.summary(OLS, X[:, :1], one), jl.summary(OLS, X, other))


def test_compare_tells_responses_apart_beside_large_precisions():
    X, y = map(np.float32, sample(n=40))
    model, precision = jl.Model(jl.weighted_gaussian()), np.full(40, 1e4, np.float32)
    smaller = jl.summary(model, X[:, :2], np.c_[y / 100, precision])
    assert jl.compare(smaller, jl.summary(model, X[::-1], np.c_[y[::-1] / 100, precision])).df == 1
    with pytest.raises(ValueError, match="not of the same rows"):
        jl.compare(smaller, jl.summary(model, X, np.c_[y / 200, precision]))


@pytest.mark.parametrize("unit", [1e-6, 1e8])
def test_the_f_test_keeps_its_digits_in_any_units(unit):
    for seed in range(5):
        X = np.random.default_rng(seed).normal(size=(5000, 4)).astype("f4")
        X, y = X[:, :3], unit * (X[:, 0] + X[:, 3])
        found = jl.compare(jl.summary(OLS, X[:, :2], y), jl.summary(OLS, X, y))
        peer = sm.OLS(y.astype(float), with_constant(X).astype(float)).fit()
        assert_allclose(found.statistic, peer.tvalues[2] ** 2, atol=3e-3)


@pytest.mark.parametrize(("origin", "wild"), [(300, 0), (0, 9999)])
def test_a_default_scale_is_warned_of_whatever_the_largest_residual(origin, wild):
    X, y = sample(n=60)
    X, y = np.float32(X), np.float32(origin + y / 100 + wild * (np.arange(60) == 0))
    with pytest.warns(UserWarning, match="default of 1"):
        jl.summary(jl.Model(jl.huber()), X, y, offset=0 * y)


def test_rows_with_no_trials_have_no_residual_and_make_no_group():
    X, live = sample()[0], np.arange(60) % 3 > 0
    model, y = jl.Model(jl.binomial()), np.c_[np.arange(60) % 7, np.full(60, 8)] * live[:, None]
    hidden = jl.diagnose(model, X, y, weights=live)
    assert_allclose(jl.diagnose(model, X, y).studentized, hidden.studentized, equal_nan=True)
    with pytest.raises(ValueError, match="one group"):
        jl.summary(model, X, y, groups=live)


def test_one_far_rows_rounding_does_not_pass_for_the_others_noise():
    X, noise = sample()[0][:, :1].copy(), np.random.default_rng(0).normal(size=60)
    y = X[:, 0] + noise
    X[0] = y[0] = 9_999_999
    with pytest.warns(UserWarning, match="Leverage is 1"):
        found = jl.diagnose(OLS, X.astype("f4"), y.astype("f4")).studentized
    assert_allclose(found[1:], jl.diagnose(OLS, X, y).studentized[1:], atol=0.1)


def naive_sigmoid(score):
    return jnp.exp(score) / (1 + jnp.exp(score))


def test_a_mean_that_saturates_does_not_turn():
    X, y = (a.astype("f4") for a in sample("binary"))
    likelihood = jl.likelihood(jl.bernoulli().density, mean=naive_sigmoid, support="binary")
    belief = jl.posterior(jl.Model(likelihood), X, y)
    new = np.outer(np.linspace(0, 30, 200), belief.fit.coef / np.sum(belief.fit.coef**2))
    assert np.isfinite(belief.interval(new.astype("f4"))).all()


def test_cooks_distance_at_weight_1_has_the_mean_of_its_two_slopes():
    def total(extra):
        weights = jnp.ones(len(X)).at[0].add(extra)
        return jl.diagnose(jl.Model(jl.gaussian()), X, y, weights=weights).cooks_distance.sum()

    X, y = sample()
    assert_allclose(jax.jacfwd(total)(0.0), (total(1e-6) - total(-1e-6)) / 2e-6, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:The terms of a score cancel")
@pytest.mark.parametrize("squared", [False, True])
def test_float32_keeps_the_p_values_of_years_whose_terms_cancel(squared):
    X, noise = sample()[0], sample(seed=1)[0][:, 0]
    year = 2010.0 + np.arange(60) % 11
    X[:, 0], X[:, 1] = year, year**2 if squared else X[:, 1]
    y = ((year - 2015) ** 2 if squared else 1e4 * (year - 2000)) + noise
    found = jl.summary(OLS, np.float32(X), np.float32(y)).p_value.coef[2]
    assert_allclose(found, sm.OLS(y, with_constant(X)).fit().pvalues[2], atol=0.01)


@pytest.mark.parametrize("transform", [lambda fn: fn, jax.jit], ids=["plain", "jit"])
def test_a_level_that_float32_rounds_to_one_has_its_own_intervals(transform):
    X, y = map(np.float32, sample())

    def lower_ends(X, y):
        table = jl.summary(OLS, X, y, level=1 - 1e-8)
        band = jl.posterior(OLS, X, y).interval(X[:1], level=1 - 1e-8)
        return table.lower.coef[0], table.test("x0").lower, band[0][0]

    with jax.enable_x64(False):
        found = transform(lower_ends)(X, y)
    peer = sm.OLS(y, with_constant(X)).fit()
    band = peer.get_prediction(with_constant(X)).conf_int(alpha=1e-8)
    assert_allclose(found, [*[peer.conf_int(1e-8)[0, 0]] * 2, band[0, 0]], rtol=1e-3)


def test_float32_names_an_outlier_whose_influence_it_cannot_measure():
    X, y = sample()
    X[7, 0] = 1e3
    peer = sm.OLS(y, with_constant(X)).fit().get_influence().cooks_distance[0]
    assert_allclose(jl.diagnose(OLS, X, y).cooks_distance, peer, rtol=1e-6)
    with pytest.warns(UserWarning, match=r"Leverage is 1.*\[7\]"):
        assert np.isnan(jl.diagnose(OLS, np.float32(X), np.float32(y)).cooks_distance[7])
