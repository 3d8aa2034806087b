import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import (
    Lasso,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
)
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from support import compilations, sample

import jaxlin as jl
from jaxlin._study.study import Cells

KEY = jax.random.key(0)


def split(row, n, largest, repeats):
    order = np.asarray(jax.random.permutation(jax.random.split(KEY, repeats)[row.repeat], n))
    return order[: row.size], order[largest:]


def test_cells_match_scikit_learn_on_the_same_splits():
    X, y = sample(d=5)
    X = X * [1, 10, 100, 1, 1] + 3
    study = jl.mle_vs_map(
        jl.gaussian(), X, y, key=KEY, sizes=[4, 40], scales=[0.3, np.inf], repeats=2
    )
    frame = study.to_frame()
    assert len(frame) == 8 and len(study.to_frame(tuned=True)) == 4
    for row in frame.itertuples():
        order = np.asarray(jax.random.permutation(jax.random.split(KEY)[row.repeat], 60))
        train, pool, test = order[: row.size], order[:40], order[40:]
        noise = np.mean((LinearRegression().fit(X[pool], y[pool]).predict(X[pool]) - y[pool]) ** 2)
        ridge = Ridge(noise / row.scale**2) if row.scale < np.inf else LinearRegression()
        peer = make_pipeline(StandardScaler(), ridge).fit(X[train], y[train])
        error = np.mean((peer.predict(X[test]) - y[test]) ** 2)
        assert_allclose([row.test_error, row.coef_norm], [error, np.linalg.norm(ridge.coef_)])
        assert_allclose(row.test_loss, (error / noise + np.log(2 * np.pi * noise)) / 2)
        assert row.status == (row.size == 4 and row.scale == np.inf)


def test_lanes_with_no_mle_are_counted_and_the_tuned_prior_helps():
    X, y = sample("binary", n=150, d=8)
    study = jl.mle_vs_map(jl.bernoulli(), X, y, key=KEY, repeats=5)
    assert study.sizes[0] < 8 and study.sizes[-1] == 120 and study.scales[-1] == np.inf
    separable = np.sum(study.status[:, -1] == jl.Status.SEPARABLE, axis=1)
    assert separable[0] == 5 and separable[-1] == 0
    assert [int(line.split()[2]) for line in str(study).splitlines()[2:-6]] == separable.tolist()
    assert study.tuned.test_loss[-3].mean() < study.cells.test_loss[-3, -1].mean()


def test_separable_sets_are_scored_by_the_widest_margin():
    X, y = sample("binary", n=300, d=4)
    X, options = X * [1, 10, 100, 1] + 3, {"sizes": [1, 3, 7, 60], "scales": [1.0, np.inf]}
    study = jl.mle_vs_map(jl.bernoulli(), X, 2 * y - 1, key=KEY, repeats=6, **options)
    frame = study.to_frame()
    separable = frame.status == jl.Status.SEPARABLE
    assert (np.isinf(frame.coef_norm) == separable).all()
    assert (frame.test_loss.isna() == separable).all() and "widest margin" in str(study)
    assert (frame.train_loss[separable] == 0).all()
    kinds = set()
    for row in frame.itertuples():
        train, test = split(row, 300, 60, 6)
        if np.ptp(y[train]) == 0:
            peer = DummyClassifier()
        elif row.status == jl.Status.SEPARABLE:
            peer = SVC(kernel="linear", C=1e8, tol=1e-8)
        else:
            peer = LogisticRegression(C=row.scale**2, tol=1e-10)
        kinds.add(type(peer))
        fitted = make_pipeline(StandardScaler(), peer).fit(X[train], y[train])
        errors = [1 - fitted.score(X[rows], y[rows]) for rows in (train, test)]
        assert_allclose([row.train_error, row.test_error], errors, atol=1e-12)
    assert len(kinds) == 3 and np.isfinite(study.tuned.test_error).all()


@pytest.mark.parametrize("kind", ["binary", "count"])
def test_under_partial_separation_the_overlapping_rows_keep_their_mle(kind):
    X, y = sample(kind, n=120, d=2)
    rare = np.arange(120) % 6 == 0
    X, y = np.column_stack([X, rare]), y * ~rare
    likelihood = jl.bernoulli() if kind == "binary" else jl.poisson()
    study = jl.mle_vs_map(likelihood, X, y, key=KEY, sizes=[60], scales=[np.inf], repeats=2)
    for row in study.to_frame().itertuples():
        train, test = split(row, 120, 60, 2)
        common = train[~rare[train]]
        peer = LogisticRegression(C=np.inf) if kind == "binary" else PoissonRegressor(alpha=0)
        peer.set_params(tol=1e-12).fit(X[common, :2], y[common])
        predicted = peer.predict(X[test, :2]) * ~rare[test]
        mean = (
            peer.predict_proba(X[common, :2])[:, 1]
            if kind == "binary"
            else peer.predict(X[common, :2])
        )
        law = stats.bernoulli(mean) if kind == "binary" else stats.poisson(mean)
        assert_allclose(row.train_loss, -law.logpmf(y[common]).sum() / 60)
        assert row.status == jl.Status.SEPARABLE
        assert_allclose(row.test_error, np.mean((predicted - y[test]) ** 2), rtol=1e-6)


def test_the_study_under_jit_in_float32():
    X, y = (a.astype("float32") for a in sample("binary"))

    def errors(key):
        options = {"sizes": [5, 30], "scales": [1.0, np.inf], "repeats": 2}
        return jl.mle_vs_map(jl.bernoulli(), X, y, key=key, **options).cells

    inside, outside = jax.jit(errors)(KEY), errors(KEY)
    assert inside.test_error.dtype == "float32" and np.isinf(inside.coef_norm).any()
    assert_allclose(inside, outside, rtol=1e-4)


def test_any_function_of_a_scale_is_a_prior_and_inf_is_still_the_mle():
    X, y = sample()

    def prior(scale):
        return jl.gaussian_prior(scale * np.array([2.0, 2.0, 0.0]))

    options = {"sizes": [30], "scales": [0.1, np.inf], "repeats": 1, "standardize": False}
    study = jl.mle_vs_map(jl.gaussian(1.0), X, y, key=KEY, prior=prior, **options)
    for row, peer, d in zip(
        study.to_frame().itertuples(), (Ridge(25), LinearRegression()), (2, 3), strict=True
    ):
        train, test = split(row, 60, 30, 1)
        predicted = peer.fit(X[train, :d], y[train]).predict(X[test, :d])
        assert_allclose(row.test_error, np.mean((predicted - y[test]) ** 2))


def test_the_lasso_is_tuned_by_loo():
    X, y = sample(d=5)
    options = {"sizes": [30], "scales": [0.2, np.inf], "repeats": 2, "standardize": False}
    study = jl.mle_vs_map(jl.gaussian(1.0), X, y, key=KEY, prior=jl.laplace_prior, **options)
    for row in study.to_frame(tuned=True).itertuples():
        train, test = split(row, 60, 30, 2)
        peer = Lasso(1 / (30 * row.scale), tol=1e-12).fit(X[train], y[train])
        assert_allclose(row.test_error, np.mean((peer.predict(X[test]) - y[test]) ** 2), rtol=1e-6)


def test_many_classes():
    X, y = load_iris(return_X_y=True)
    options = {"sizes": [2, 20], "scales": [1.0, np.inf], "repeats": 2}
    study = jl.mle_vs_map(jl.categorical(3), X, y, key=KEY, **options)
    assert np.isfinite(study.cells.test_error).all() and "zero-one" in str(study)
    assert np.all(study.status[0] == jl.Status.SEPARABLE)
    for row in study.to_frame().query("size == 20 and scale == 1").itertuples():
        train, test = split(row, 150, 20, 2)
        peer = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10))
        assert_allclose(row.test_error, 1 - peer.fit(X[train], y[train]).score(X[test], y[test]))


def test_the_classes_that_have_rows_are_fitted_where_one_has_none():
    """Two classes of softmax at scale s are logistic regression at s·√2."""
    X, y = load_iris(return_X_y=True)
    study = jl.mle_vs_map(jl.categorical(3), X, y, key=KEY, sizes=[4], scales=[1.0], repeats=8)
    rows = study.to_frame().query("scale == 1").itertuples()
    splits = [(row, *split(row, 150, 4, 8)) for row in rows]
    lacking = [(row, train, test) for row, train, test in splits if len(set(y[train])) == 2]
    assert len(lacking) > 2
    for row, train, test in lacking:
        peer = make_pipeline(StandardScaler(), LogisticRegression(C=2, tol=1e-10))
        assert_allclose(row.test_error, 1 - peer.fit(X[train], y[train]).score(X[test], y[test]))
        assert_allclose(row.train_loss, log_loss(y[train], peer.predict_proba(X[train])), 1e-5)
        assert row.coef_norm == np.inf


def test_targets_of_two_columns():
    (X, y), precision = sample(), np.linspace(0.5, 2, 60)
    options = {"sizes": [30], "scales": [np.inf], "repeats": 1}
    study = jl.mle_vs_map(jl.weighted_gaussian(), X, np.c_[y, precision], key=KEY, **options)
    (row,) = study.to_frame().itertuples()
    train, test = split(row, 60, 30, 1)
    peer = LinearRegression().fit(X[train], y[train], precision[train])
    assert_allclose(row.test_error, np.mean((peer.predict(X[test]) - y[test]) ** 2))


def test_bad_input_is_refused_before_anything_compiles():
    X, y = sample("binary")
    with compilations() as seen:
        with pytest.raises(ValueError, match="y is 2 in row 7"):
            jl.mle_vs_map(jl.bernoulli(), X, np.where(np.arange(60) == 7, 2, y), key=KEY)
        with pytest.raises(ValueError, match="fits, and the limit is"):
            jl.mle_vs_map(jl.gaussian(), X, y, key=KEY, repeats=10**9)
        with pytest.raises(TypeError, match="function of a scale"):
            jl.mle_vs_map(jl.bernoulli(), X, y, key=KEY, prior=jl.gaussian_prior(1.0))
    assert not seen


@pytest.mark.parametrize(
    "options", [{"sizes": [60]}, {"sizes": [0.5]}, {"scales": [-1]}, {"repeats": 0}]
)
def test_bad_grids(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        jl.mle_vs_map(jl.gaussian(), *sample(), key=KEY, **options)


def test_a_labelled_prior_is_matched_to_the_columns():
    X, mean = sample()[0], pd.Series({"c": 3.0, "a": 1.0, "b": 2.0})
    frame, options = pd.DataFrame(X, columns=list("abc")), {"sizes": [20], "scales": [0.0]}
    options |= {"prior": lambda scale: jl.gaussian_prior(scale, mean=mean), "standardize": False}
    study = jl.mle_vs_map(jl.gaussian(1.0), frame, X @ [1, 2, 3], key=KEY, repeats=2, **options)
    assert_allclose(study.cells.test_error, 0, atol=1e-20)


@pytest.mark.parametrize("gap", [1e-4, 1e4])
def test_the_scales_suit_the_distance_from_the_priors_mean(gap):
    X, noise = sample()[0], np.random.default_rng(0).normal(size=60)
    y, options = X.sum(axis=1) + noise * 1e-3, {"sizes": [20], "repeats": 2, "standardize": False}
    study = functools.partial(jl.mle_vs_map, jl.gaussian(1e-3), X, key=KEY, **options)
    about_mean = study(y, prior=functools.partial(jl.gaussian_prior, mean=1 + gap))
    about_zero = study(y - (1 + gap) * X.sum(axis=1))
    assert_allclose(about_mean.scales, about_zero.scales)
    assert_allclose(about_mean.tuned.test_error, about_zero.tuned.test_error, rtol=1e-5)


def test_normalised_weights_warn():
    X, y = sample()
    with pytest.warns(UserWarning, match="sum to 1"), pytest.raises(ValueError, match="repeats"):
        jl.mle_vs_map(jl.gaussian(1.0), X, y, key=KEY, weights=np.full(60, 1 / 60), repeats=0)


def test_rows_with_no_trials_are_left_out():
    X, live = sample()[0], np.arange(60) % 3 > 0
    y = np.c_[1 + np.arange(60) % 7, np.full(60, 8)] * live[:, None]
    whole, part = (
        jl.mle_vs_map(jl.binomial(), X[k], y[k], key=KEY, sizes=[20], scales=[1.0], repeats=2)
        for k in (..., live)
    )
    assert_allclose(whole.cells.test_error, part.cells.test_error)


def test_a_default_scale_in_the_wrong_units_warns():
    X, y = sample()
    with pytest.warns(UserWarning, match="scale has its default"):
        jl.mle_vs_map(jl.huber(), X, 50 * y, key=KEY, sizes=[20], scales=[1.0], repeats=2)


def _poisson(score, y):
    return y * score - jnp.exp(score)


def _squares(score, y):
    return -jnp.sum((score - y) ** 2) / 2


@pytest.mark.parametrize(
    ("likelihood", "name"),
    [
        (jl.likelihood(_poisson, support="count"), "log-loss"),
        (jl.likelihood(_poisson), "log-loss"),
        (jl.quantile(0.9), "log-loss"),
        (jl.likelihood(_squares, targets=2, scores=2), "log-loss"),
        (jl.likelihood(_squares), "squared"),
        (jl.laplace(2.0), "squared"),
    ],
)
def test_a_score_that_is_no_mean_has_no_squared_error(likelihood, name):
    X, y = sample("count")
    targets = y if likelihood.targets == 1 else np.c_[y, -y]
    options = {"key": KEY, "sizes": [30], "scales": [1.0], "repeats": 2, "standardize": False}
    study = jl.mle_vs_map(likelihood, X, targets, **options)
    assert f"Held-out {name} error" in str(study)
    for row in study.to_frame().itertuples():
        train, test = split(row, 60, 30, 2)
        fit = jl.fit(jl.Model(likelihood, jl.gaussian_prior(1.0)), X[train], targets[train])
        score = jl.score(fit, X[test])
        losses = -likelihood.log_prob(score, targets[test])
        errors = (score - y[test]) ** 2 if name == "squared" else losses
        assert_allclose(row.test_error, errors.mean(), rtol=1e-6)


def test_a_separable_repeat_has_the_worst_log_loss():
    own, options = jl.likelihood(_poisson, support="count"), {"sizes": [4], "scales": [np.inf]}
    study = jl.mle_vs_map(own, *sample("count"), key=KEY, repeats=8, **options)
    separable = np.asarray(study.status) == jl.Status.SEPARABLE
    assert separable.any() and np.all(np.asarray(study.cells.test_error)[separable] == np.inf)
    assert "count as inf" in str(study) and "widest margin" not in str(study)


def test_a_frequency_table_warns():
    X, y = np.repeat(np.eye(4)[:, 1:], 2, axis=0), np.arange(8) % 2
    with (
        pytest.warns(UserWarning, match="frequency table"),
        pytest.raises(ValueError, match="repeats"),
    ):
        jl.mle_vs_map(jl.bernoulli(), X, y, key=KEY, weights=np.arange(3, 11), repeats=0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("X", [sample()[0], np.sign(sample()[0][:, :2])])
def test_whole_weights_on_single_rows_do_not_warn(X):
    y, weights = sample("binary")[1], 1 + np.arange(60) % 5
    with pytest.raises(ValueError, match="repeats"):
        jl.mle_vs_map(jl.bernoulli(), X, y, key=KEY, weights=weights, repeats=0)


def test_a_formula_with_no_intercept_gets_advice_that_the_study_takes():
    X, y = sample()
    design = jl.frames.design("y ~ 0 + x", pd.DataFrame({"x": X[:, 0], "y": y}))
    with pytest.raises(ValueError, match="mle_vs_map fits an intercept"):
        jl.mle_vs_map(jl.gaussian(), design, key=KEY)


def test_the_table_claims_no_score_or_scale_that_it_lacks():
    blank = np.full((1, 2, 3), np.nan)
    cells = Cells(*[blank] * 6, np.full(blank.shape, int(jl.Status.SEPARABLE)))
    text = str(jl.Study(np.array([5]), np.array([1, np.inf]), cells, None, "positive"))
    assert text.splitlines()[2].split() == ["5", "nan", "3", "0", "nan", "-", "-", "3"]
    assert "widest margin" not in text and "has no estimate" in text


def test_a_training_set_of_tied_targets_is_scored_like_any_other():
    X, y, key = np.array([[1.0], [2], [4]]), np.array([1.0, 3, 3]), jax.random.key(0)
    study = jl.mle_vs_map(jl.gaussian(), X, y, key=key, sizes=[2], scales=[np.inf], repeats=12)
    assert study.ok.all()
    assert_allclose(np.unique(np.round(study.cells.test_error, 6)), [16 / 9, 4, 16], rtol=1e-6)


def test_float32_owns_up_to_the_rank_of_high_powers():
    x = np.linspace(0, 1, 30, dtype="f4")
    X, options = jl.features.polynomial(x, 11), {"sizes": [24], "scales": [np.inf], "repeats": 2}
    study = jl.mle_vs_map(jl.gaussian(1.0), X, np.sin(6 * x), key=jax.random.key(0), **options)
    assert "64-bit" in str(study)
    with pytest.warns(jl.FitWarning, match="float32's rounding"):
        jl.fit(jl.Model(jl.gaussian()), X, x)


SMALL = {"key": jax.random.key(0), "sizes": [10, 30], "repeats": 2, "progress": False}


def test_imprecise_rows_do_not_widen_the_scales():
    X, y = sample(n=80)
    precision = np.where(np.arange(80) % 5, 1, 1e-8)
    noisy = y + (precision**-0.5 - 1) * np.random.default_rng(1).normal(size=80)
    exact, rough = (
        jl.mle_vs_map(jl.weighted_gaussian(), X, np.c_[values, precisions], **SMALL)
        for values, precisions in ((y, np.ones(80)), (noisy, precision))
    )
    assert_allclose(rough.scales, exact.scales)
    assert np.all(rough.tuned.scale < 10 * exact.tuned.scale)


def test_the_noise_of_tied_targets_allows_for_precisions_and_offsets():
    X, offset = sample(n=80)
    y, offset = np.zeros(80), offset.round()
    y[jax.random.permutation(jax.random.split(SMALL["key"], 2)[0], 80)[-2:]] = 1
    plain, other = (
        jl.mle_vs_map(jl.weighted_gaussian(), X, np.c_[y + o, np.full(80, p)], offset=o, **SMALL)
        for o, p in ((0 * offset, 1), (offset, 1e4))
    )
    assert_allclose(other.tuned.test_loss[:, 0], plain.tuned.test_loss[:, 0])


def test_traced_rows_with_no_trials_are_not_scored():
    X, score = sample(n=80)
    trials = 30 * (np.arange(80) % 3 > 0)
    y = np.c_[np.round(trials * stats.logistic.cdf(score / 3)), trials]

    def errors(weights):
        study = jl.mle_vs_map(jl.binomial(), X, y, weights=weights, scales=[1.0], **SMALL)
        return study.cells.test_error

    assert_allclose(*jax.vmap(errors)(np.stack([np.ones(80), trials > 0])))


def test_a_prior_on_the_intercepts_holds_an_absent_class():
    X, y = sample("binary", n=80)

    def prior(scale):
        return jl.correlated_prior(scale**2 * jnp.eye(X.shape[1] + 1))

    y[jax.random.permutation(jax.random.split(SMALL["key"], 2)[0], 80)[-2:]] = 2
    study = jl.mle_vs_map(jl.categorical(3), X, y, prior=prior, scales=[1.0, np.inf], **SMALL)
    assert study.cells.status[1, :, 0].tolist() == [jl.Status.CONVERGED, jl.Status.SEPARABLE]


@pytest.mark.parametrize("classes", [2, 3])
def test_an_outcome_that_an_offset_rules_out_has_no_part_in_the_margin(classes):
    X, rng = sample(d=2)[0], np.random.default_rng(0)
    offset = -1e9 * np.eye(classes)[rng.integers(classes, size=60)] * (rng.random((60, 1)) < 0.4)
    y = (X @ rng.normal(size=(2, classes)) + offset).argmax(axis=1)
    likelihood = jl.categorical(3) if classes == 3 else jl.bernoulli()
    offset = offset if classes == 3 else offset[:, 1] - offset[:, 0]
    study = jl.mle_vs_map(
        likelihood, X, y, offset=offset, key=KEY, sizes=[40], scales=[1e3, np.inf], repeats=2
    )
    assert (study.status[0, 1] == jl.Status.SEPARABLE).all()
    assert not study.cells.train_error.any() and not study.cells.train_loss[0, 1].any()
    assert_allclose(study.cells.test_error[0, 1], study.cells.test_error[0, 0], atol=0.051)


def test_a_density_of_classes_is_scored_by_its_own_likeliest():
    def reversed_softmax(score, y):
        return y @ jax.nn.log_softmax(-score)

    own = jl.likelihood(reversed_softmax, scores=3, support="classes")
    X, y = load_iris(return_X_y=True)
    mine, usual = (
        jl.mle_vs_map(each, X, y, key=KEY, sizes=[60], scales=[1.0], repeats=2).cells.test_error
        for each in (own, jl.categorical(3))
    )
    assert_allclose(mine, usual)


def test_64_bit_mode_may_be_turned_on_between_studies():
    """JAX remembers how it converted a module's array, whatever the mode is later."""
    study = functools.partial(
        jl.mle_vs_map, jl.gaussian(), *sample(n=61), key=KEY, sizes=[20], repeats=2
    )
    with jax.enable_x64(False):
        single = study()
    assert_allclose(study().to_frame().test_error, single.to_frame().test_error, rtol=1e-3)
