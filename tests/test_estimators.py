"""Compiling is what takes time here, so the tests share the shapes of scikit-learn's checks."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import jaxlin as jl
from jaxlin.estimators import Classifier, Regressor, _bucket

rng = np.random.default_rng(0)
X = rng.normal(size=(61, 3))
y = X @ [1.0, -0.5, 0.0] + 0.5 + rng.normal(size=61)
labels = np.where(y > 0.5, "yes", "no")
counts = rng.poisson(np.exp(X[:, 0] / 2))
weights = rng.integers(0, 4, size=61)


def logistic(C=1.0):
    return LogisticRegression(C=C, solver="newton-cholesky", tol=1e-12)


def cloglog(score, y):
    return y * jnp.log(-jnp.expm1(-jnp.exp(score))) - (1 - y) * jnp.exp(score)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", [Regressor, Classifier])
def test_scikit_learns_checks(kind):
    check_estimator(kind())


def test_regressor_is_ridge_in_float64_with_the_setting_off():
    ridge = Ridge(alpha=4).fit(X, y, weights)
    with jax.enable_x64(False):
        ours = pickle.loads(pickle.dumps(Regressor(prior_scale=0.5).fit(X, y, weights)))
        assert_allclose(ours.predict(X), ridge.predict(X), rtol=1e-11, strict=True)
        assert jnp.ones(1).dtype == np.float32
    assert_allclose(ours.coef_, ridge.coef_, rtol=1e-11, strict=True)
    assert (type(ours.coef_), type(ours.intercept_)) == (np.ndarray, float)
    assert (ours.prior_scale_, ours.status_) == (0.5, jl.Status.CONVERGED)


def test_classifier_is_logistic_regression_in_float64_with_the_setting_off():
    peer = logistic(C=4).fit(X, labels, weights)
    with jax.enable_x64(False):
        ours = Classifier(prior_scale=2).fit(X, labels, weights)
        for name in ("decision_function", "predict_proba", "predict_log_proba"):
            assert_allclose(getattr(ours, name)(X), getattr(peer, name)(X), rtol=1e-8, strict=True)
    assert_allclose(ours.coef_, peer.coef_, rtol=1e-8, strict=True)
    assert_allclose(ours.intercept_, peer.intercept_, rtol=1e-8, strict=True)
    assert_array_equal(ours.predict(X), peer.predict(X))
    assert np.isfinite(ours.predict_log_proba(1e6 * X)).all()


def test_grid_search_over_a_pipeline_compiles_once(caplog):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    pipeline = make_pipeline(StandardScaler(), Classifier()).set_output(transform="pandas")
    grid = {"classifier__prior_scale": [0.01, 1, 100.0]}
    pipeline.fit(frame, labels).predict(frame)
    with jax.log_compiles():
        search = GridSearchCV(pipeline, grid, scoring="neg_log_loss").fit(frame, labels)
    assert "Compiling" not in caplog.text
    assert search.best_estimator_[-1].feature_names_in_.tolist() == ["a", "b", "c"]
    peer = make_pipeline(StandardScaler(), logistic(C=search.best_estimator_[-1].prior_scale_ ** 2))
    assert_allclose(
        search.best_score_, cross_val_score(peer, X, labels, scoring="neg_log_loss").mean()
    )


def test_feature_names_are_checked():
    check_dataframe_column_names_consistency("Regressor", Regressor())


def test_tuning_maximises_the_evidence_of_the_real_rows():
    tuned = Regressor(tune="evidence").fit(X, y)
    noise, scale = tuned.model_.likelihood.hyper["scale"], tuned.prior_scale_
    ridge = Ridge(alpha=(noise / scale) ** 2).fit(X, y)
    assert_allclose(tuned.predict(X), ridge.predict(X))
    # MacKay's fixed point, with one degree of freedom spent on the intercept.
    spectrum = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2
    dof = np.sum(spectrum / (spectrum + ridge.alpha))
    assert_allclose(scale**2, ridge.coef_ @ ridge.coef_ / dof, rtol=1e-5)
    assert_allclose(noise**2, np.sum((y - ridge.predict(X)) ** 2) / (len(y) - 1 - dof), rtol=1e-5)


def test_counts_without_an_intercept():
    ours = Regressor(jl.poisson(), fit_intercept=False)
    peer = PoissonRegressor(alpha=1 / 61, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    assert_allclose(clone(ours).fit(X, counts).predict(X), peer.fit(X, counts).predict(X))
    with pytest.raises(ValueError, match=r"y is 0\.5 in row 60\."):
        ours.fit(X, [*counts[:-1], 0.5])


def test_an_asymmetric_link_by_maximum_likelihood():
    ours = Classifier(jl.likelihood(cloglog, support="binary"), prior_scale=np.inf).fit(X, labels)
    chance = -np.expm1(-np.exp(X @ ours.coef_[0] + ours.intercept_))
    assert_allclose(ours.predict_proba(X)[:, 1], chance)
    assert_array_equal(ours.predict(X) == "yes", chance > 0.5)
    assert (ours.model_.prior, ours.prior_scale_) == (None, np.inf)
    with pytest.warns(jl.FitWarning, match="SEPARABLE"):
        assert ours.fit(X, X[:, 0] > 0).status_ == jl.Status.SEPARABLE


@pytest.mark.parametrize(
    ("estimator", "target", "sample_weight", "message"),
    [
        (Regressor(jl.bernoulli()), y, None, "Use Classifier"),
        (Classifier(jl.poisson()), labels, None, "Regressor for one number"),
        (Regressor(jl.huber), y, None, "come from a call"),
        (Regressor(jl.gaussian()), y, None, "noise scale"),
        (Regressor(tune="cv"), y, None, "tune must be"),
        (Regressor(tune="loo", prior_scale=None), y, None, "nothing to tune"),
        (Regressor(per_feature=True), y, None, "needs tune"),
        (Regressor(prior_scale=-1), y, None, "0 or more"),
        (Regressor(prior_scale=[1, 2]), y, None, "3 features"),
        (Regressor(fit_intercept="no"), y, None, "True or False"),
        (Regressor(), y, np.ones(256), r"sample_weight must have shape \(61,\)"),
        (Regressor(), y, np.where(np.arange(61) == 7, -1, 1), r"is -1 in row 7\."),
        (Classifier(), labels, labels == "yes", "one class"),
        (Classifier(jl.probit()), counts, None, "Only binary"),
        (Classifier(jl.categorical(3)), labels, None, "3 classes in this likelihood"),
    ],
)
def test_refusals(estimator, target, sample_weight, message):
    with pytest.raises((ValueError, TypeError), match=message):
        estimator.fit(X, target, sample_weight)
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_padding_is_slight_on_large_or_wide_data():
    for d, sizes in [(3, range(2048, 10**6, 997)), (5000, range(1, 5000))]:
        assert all(n <= _bucket(n, d) < 1.125 * n for n in sizes)
    assert len({_bucket(n, 3) for n in range(1, 10**5)}) < 60


@pytest.mark.parametrize(("kind", "target"), [(Regressor, y), (Classifier, labels)])
def test_rows_are_matched_by_label(kind, target):
    frame, series = pd.DataFrame(X), pd.Series(target)
    fitted = kind().fit(frame, series)
    for method in (kind().fit, fitted.score):
        for arguments, message in [
            ((frame, series[::-1]), "index"),
            ((frame, series, pd.Series(weights)[::-1]), "index"),
            ((np.ma.masked_greater(X, 1), target), "masked"),
            ((X, np.ma.masked_array(target, y > 1)), "masked"),
        ]:
            with pytest.raises(ValueError, match=message):
                method(*arguments)
    assert fitted.score(frame[[2, 0, 1]], series) == pytest.approx(fitted.score(X, target))
    with pytest.raises(ValueError, match="masked"):
        fitted.predict(np.ma.masked_greater(X, 1))


@pytest.mark.parametrize("names", [("X", "transform", "columns"), ("iloc", "toarray", "dtype")])
@pytest.mark.parametrize("make", [pd.DataFrame, pa.table])
def test_a_priors_scale_is_matched_by_label(make, names):
    frame = make(dict(zip(names, X.T, strict=True)))
    scale = pd.Series([0.1, 1.0, 10.0], names)
    fitted = Regressor(prior_scale=scale[::-1]).fit(frame, y)
    assert_allclose(fitted.predict(frame), Regressor(prior_scale=scale.values).fit(X, y).predict(X))


@pytest.mark.parametrize("scale", [0.0, pd.Series(0.0, list("bca"))])
def test_a_priors_own_labels_are_matched_too(scale):
    mean = pd.Series({"c": 3.0, "a": 1.0, "b": 2.0})
    pinned = Regressor(prior=lambda scale: jl.gaussian_prior(scale, mean=mean), prior_scale=scale)
    assert_allclose(pinned.fit(pd.DataFrame(X, columns=list("abc")), y).coef_, [1, 2, 3])


def test_many_classes_are_softmax():
    names = np.array(["low", "middle", "high"])[np.digitize(y, np.quantile(y, [0.3, 0.7]))]
    ours = Classifier().fit(X, names)
    theirs = LogisticRegression(solver="newton-cg", tol=1e-12).fit(X, names)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()


def test_a_design_that_learnt_otherwise_warns():
    frame = pd.DataFrame({"x": X[:, 0], "y": y})
    one, other = (jl.frames.design("y ~ center(x)", part) for part in (frame, frame[:9]))
    with pytest.warns(UserWarning, match="learnt other"):
        Regressor().fit(one.X, one.y).predict(other.X)


def test_a_prior_that_cannot_be_tuned_still_fits():
    def normal(coef, scale):
        return jax.scipy.stats.norm.logpdf(coef, scale=scale)

    own = Regressor(prior=lambda s: jl.prior(normal, hyper={"scale": s}), prior_scale=0.5).fit(X, y)
    assert_allclose(own.coef_, Ridge(4).fit(X, y).coef_)
    assert own.prior_scale_ == 0.5


@pytest.mark.filterwarnings("error")
def test_errors_warn_where_they_rest_on_the_default_noise():
    fitting, far_out = (Regressor().fit(X, scale * y).model_ for scale in (1, 50))
    jl.summary(fitting, X, y), jl.fit(far_out, X, 50 * y)
    with pytest.warns(UserWarning, match='default of 1.*tune="evidence"'):
        jl.summary(pickle.loads(pickle.dumps(far_out)), X, 50 * y)


def _varying_noise(score, y):
    return jax.scipy.stats.norm.logpdf(y, score[0], jnp.exp(score[1]))


@pytest.mark.parametrize("intercept", [False, True])
def test_a_regressor_may_have_several_scores(intercept):
    own = jl.likelihood(_varying_noise, scores=2, mean=lambda score: score[0])
    made = Regressor(own, fit_intercept=intercept).fit(X, y)
    fit = jl.fit(jl.Model(own, jl.gaussian_prior(1.0), intercept), X, y)
    assert_allclose(made.coef_, fit.coef.T, atol=1e-6)
    assert_allclose(made.predict(X), jl.predict(fit, X), atol=1e-6)


def test_a_missing_category_or_time_is_not_a_value():
    labels = pa.array(["a", None, *"ab" * 29, "b"]).dictionary_encode()
    times = np.where(np.arange(61) == 3, np.timedelta64("NaT", "D"), np.arange(61).astype("m8[D]"))
    line = Regressor().fit(X[:, :1], y)
    for call in (
        lambda: Classifier().fit(X, labels),
        lambda: Regressor().fit(X, times),
        lambda: Regressor().fit(pd.DataFrame({"wait": times}), y),
        lambda: line.predict(times[:, None]),
    ):
        with pytest.raises(ValueError, match="missing or masked"):
            call()


def test_a_failed_refit_leaves_no_stale_coefficients():
    frame = pd.DataFrame(X, columns=list("abc"))
    line = Regressor().fit(frame, y)
    with pytest.raises(ValueError, match="weights"):
        line.fit(frame[list("cba")], y, sample_weight=-np.ones(61))
    with pytest.raises(NotFittedError):
        line.predict(frame[list("cba")])


def test_one_prior_scale_is_a_plain_number():
    for tune in None, "evidence":
        assert isinstance(Regressor(tune=tune).fit(X, y).prior_scale_, float)
