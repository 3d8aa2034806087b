import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.linear_model import BayesianRidge
from support import central_difference, exact_loo, sample

import jaxlin as jl


def test_the_deepest_valley_need_not_hold_the_lowest_point_of_the_grid():
    rng = np.random.default_rng(132)
    units = np.where(np.arange(12) < rng.integers(1, 12), 1, 10.0 ** rng.uniform(0.5, 3))
    X = rng.normal(size=(60, 12)) * units
    y = X @ (rng.normal(size=12) / units * rng.choice([0.2, 0.3, 0.5])) + rng.normal(size=60)
    U, s, _ = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    scales = np.geomspace(1e-6, 10, 20_000)
    variances = 1 + np.outer(scales, s) ** 2
    costs = np.sum((y @ U) ** 2 / variances + np.log(variances), axis=1)
    found = jl.tune(jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1.0)), X, y)
    assert_allclose(found.model.prior.scale, scales[costs.argmin()], rtol=1e-3)


def test_evidence_matches_bayesian_ridge_from_any_start():
    X, y = sample(d=5)
    priors = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    peer = BayesianRidge(fit_intercept=False, tol=1e-13, max_iter=10_000, **priors).fit(X, y)

    def tuned(y, start):
        return jl.tune(jl.Model(jl.gaussian(), jl.gaussian_prior(start), intercept=False), X, y)

    for start in (1e-8, 1.0, 1e8):
        result = tuned(y, start)
        assert_allclose(result.model.prior.precision, peer.lambda_, rtol=1e-6)
        assert_allclose(result.model.likelihood.hyper["scale"] ** -2, peer.alpha_, rtol=1e-6)
        assert_allclose(result.coef, peer.coef_, rtol=1e-6)

    unrelated = tuned(y - X @ np.linalg.lstsq(X, y)[0], 1.0)
    assert unrelated.model.prior.scale == 0 and not unrelated.coef.any()
    noiseless = tuned(X @ np.ones(5), 1.0)
    assert noiseless.model.likelihood.hyper["scale"] == 0
    assert_allclose(noiseless.model.prior.scale, 1, rtol=0.01)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_noise_free_targets_in_a_dummy_trap_give_the_scale_of_the_least_norm_fit(dtype):
    rng = np.random.default_rng(0)
    dummies = np.eye(3)[rng.integers(0, 3, 60)]
    X, coef = np.c_[rng.normal(size=(60, 2)), dummies], np.array([1, -2, 1, 0, -1])
    model = jl.Model(jl.gaussian(), jl.gaussian_prior(1.0))
    tuned = jl.tune(model, X.astype(dtype), (X @ coef + 3).astype(dtype)).model
    assert tuned.likelihood.hyper["scale"] == 0
    assert_allclose(tuned.prior.scale**2, coef @ coef / 4, rtol=1e-3)  # four directions are seen


def test_loo_multiplies_the_scales_and_reports_infinity():
    (X, y), shape = sample("binary"), np.array([1.0, 3.0, np.inf])

    def model(factor):
        return jl.Model(jl.bernoulli(), jl.gaussian_prior(factor * shape))

    best = minimize_scalar(
        lambda t: float(jl.loo(model(np.exp(t)), X, y).mean_loss),
        bounds=(-4, 3),
        options={"xatol": 1e-8},
    )
    assert_allclose(
        jl.tune(model(100), X, y, criterion="loo").model.prior.scale,
        np.exp(best.x) * shape,
        rtol=1e-4,
    )
    noiseless = jax.nn.sigmoid(X @ np.ones(3))
    assert np.isinf(jl.tune(model(1), X, noiseless, criterion="loo").model.prior.scale).all()

    # On separable labels one step finds a false valley at a scale near 1e8.
    y, factors = 1.0 * (X[:, 0] > 0), np.logspace(0, 3, 13)
    chosen = jl.tune(model(1), X, y, criterion="loo").model.prior.scale[0]
    refits = jax.vmap(
        lambda factor: jl.cross_validate(model(factor), X, y, folds=np.eye(len(y)) > 0).mean_loss
    )(np.append(factors, chosen))
    assert refits[-1] < 1.1 * refits.min()
    with pytest.warns(jl.FitWarning, match="SEPARABLE.*ran to its limit"):
        runaway = jl.tune(model(1), X + 6 * np.outer(y, [1, 0, 0]), y, criterion="loo")
    assert np.isinf(runaway.model.prior.scale).all()


def test_per_feature_scales_have_a_closed_form_for_orthogonal_features():
    units, signal = np.array([1e-4, 1, 1e3, 1]), np.array([5, 0.5, 300, -1.5])
    X = np.linalg.qr(sample(d=4)[0])[0]
    model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1.0), intercept=False)
    result = jl.tune(model, X * units, X @ signal, per_feature=True)
    assert_allclose(
        result.model.prior.scale * units, np.maximum(signal**2 - 1, 0) ** 0.5, rtol=1e-5
    )


def test_per_feature_scales_settle_on_correlated_columns():
    """Laplace's evidence is stationary in each kept scale, and falls as a pruned one opens."""
    X, y = load_breast_cancer(return_X_y=True)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    model = jl.Model(jl.bernoulli(), jl.gaussian_prior(1.0))
    scale = np.array(jl.tune(model, X, y, per_feature=True).model.prior.scale)
    assert 15 < np.sum(scale == 0) < 25

    def evidence(scale):
        return jl.posterior(jl.Model(jl.bernoulli(), jl.gaussian_prior(scale)), X, y).log_evidence

    moved = [
        np.where(j, s * f + 0.05 * (s == 0), scale)
        for j, s in zip(np.eye(30), scale, strict=True)
        for f in (0.99, 1.01)
    ]
    assert max(map(evidence, moved)) < evidence(scale)


def test_on_separable_labels_the_evidence_takes_its_first_peak():
    X, y = load_wine(return_X_y=True)
    X, y = (X - X.mean(axis=0)) / X.std(axis=0), y == 1

    def cost(log_scale):
        model = jl.Model(jl.bernoulli(), jl.gaussian_prior(np.exp(log_scale)))
        return -jl.posterior(model, X, y).log_evidence

    peak = minimize_scalar(cost, bounds=(0, 5), method="bounded")
    assert cost(20.0) < peak.fun  # the flat intercept's doing
    tuned = jl.tune(jl.Model(jl.bernoulli(), jl.gaussian_prior(1.0)), X, y)
    assert_allclose(tuned.model.prior.scale, np.exp(peak.x), rtol=1e-2)


def normal_by_scale(coef, scale):
    return jax.scipy.stats.norm.logpdf(coef, scale=scale)


def normal_by_precision(coef, scale):
    return normal_by_scale(coef, scale**-0.5)


@pytest.mark.parametrize("density", [None, normal_by_scale, normal_by_precision])
def test_evidence_that_runs_to_the_widest_prior_is_no_estimate(density):
    X = sample(d=2)[0]
    y = X[:, 0] > 0
    own = density and jl.prior(density, hyper={"scale": 1.0}, positive=["scale"])
    model = jl.Model(jl.bernoulli(), own or jl.gaussian_prior(1.0))
    with pytest.warns(jl.FitWarning, match="SEPARABLE.*best under the widest prior"):
        tuned = jl.tune(model, X + np.outer(y, [6, 0]), y, per_feature=not own).model
    assert np.all(tuned.prior.scale == (0 if density is normal_by_precision else np.inf))


def test_with_no_noise_each_scale_is_its_coefficients_size():
    X, coef = sample(d=4)[0], np.array([3, 0, -1, 0.3])
    model = jl.Model(jl.gaussian(), jl.gaussian_prior(1.0))
    tuned = jl.tune(model, X, X @ coef, per_feature=True)
    assert_allclose(tuned.model.prior.scale, np.abs(coef), atol=1e-9)


def test_the_evidence_waits_for_a_column_in_small_units():
    """The fit separates the labels while the evidence still falls, short of its true peak."""
    X, y = np.random.default_rng(11).normal(size=(30, 3)), np.arange(30) % 2
    X[:, 0] = 1e-4 * (X[:, 0] + 6 * y - 3)
    model = jl.Model(jl.bernoulli(), jl.gaussian_prior(1.0), intercept=False)
    tuned = jl.tune(model, X, y).model
    grid = jax.vmap(
        lambda s: jl.posterior(model.replace(prior=jl.gaussian_prior(s)), X, y).log_evidence
    )(np.logspace(-3, 7, 21))
    assert jl.posterior(tuned, X, y).log_evidence >= grid.max() - 1e-3


def test_the_tuned_scale_is_differentiable():
    X, y = sample(n=12, d=2)

    def scale(stretch):
        model = jl.Model(jl.gaussian(0.3), jl.gaussian_prior(1.0))
        return jl.tune(model, X, y * stretch).model.prior.scale

    fn = jax.jit(jax.value_and_grad(scale))
    assert_allclose(fn(1.0)[1], central_difference(fn, 1.0, 1.0, 1e-3)[0], rtol=1e-4)


@pytest.mark.parametrize(
    "prior", [None, jl.gaussian_prior(np.inf), jl.gaussian_prior([0, 0, np.inf])]
)
def test_nothing_to_tune(prior):
    with pytest.raises(ValueError, match="nothing to tune"):
        jl.tune(jl.Model(jl.gaussian(), prior), *sample())


def wide(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(12, 16))
    return X, X @ rng.normal(size=16) * 0.3 + rng.normal(size=12)


@pytest.mark.parametrize("seed", [1, 2, 5])
def test_loo_on_wide_data_does_not_depend_on_how_the_prior_was_written(seed):
    def best(prior):
        tuned = jl.tune(jl.Model(jl.gaussian(1.0), prior), *wide(seed), criterion="loo")
        return jl.loo(tuned.model, *wide(seed)).mean_loss

    assert_allclose(best(jl.correlated_prior(np.eye(16))), best(jl.gaussian_prior(1.0)), rtol=1e-7)


def test_loo_on_wide_data_is_exact_under_a_very_wide_correlated_prior():
    (X, y), root = wide(5), 1e6 * np.tril(0.5 ** np.subtract.outer(range(16), range(16)))
    found = jl.loo(jl.Model(jl.gaussian(1.0), jl.correlated_prior(root @ root.T)), X, y)
    assert_allclose(found.score, exact_loo(X @ root, y, 1), atol=1e-7)


def test_loo_on_wide_data_keeps_the_ratios_of_scales_however_large():
    (X, y), scale = wide(5), np.logspace(17, 19, 16)
    found = jl.loo(jl.Model(jl.gaussian(1.0), jl.gaussian_prior(scale)), X, y)
    assert_allclose(found.score, exact_loo(X, y, scale**-2), atol=1e-7)


def test_loo_says_when_rounding_hides_the_prior():
    with pytest.warns(UserWarning, match="very wide"):
        result = jl.loo(
            jl.Model(jl.gaussian(1.0), jl.correlated_prior(1e18 * np.eye(16))), *wide(1)
        )
    assert np.isnan(result.mean_loss) and not result.reliable.any()


def test_a_wide_lasso_stays_a_lasso_where_the_least_rate_is_best():
    X = np.random.default_rng(0).normal(size=(20, 50))
    model = jl.Model(jl.gaussian(1.0), jl.laplace_prior(1.0))
    tuned = jl.tune(model, X, X[:, :3] @ [3, -2, 2], criterion="loo")
    assert 1e3 < tuned.model.prior.scale < np.inf and np.count_nonzero(tuned.coef) < 20


def tuned_scale(likelihood, X, y, mean=0.0, **options):
    result = jl.tune(jl.Model(likelihood, jl.gaussian_prior(1.0, mean=mean)), X, y, **options)
    return result.model.prior.scale


def test_a_robust_likelihood_is_tuned_alike_in_any_units_and_at_any_level():
    X, y = sample()
    plain = tuned_scale(jl.huber(scale=1.0), X, y)
    for unit, level in ((1e-6, 20), (1e10, 20), (1, 1e6)):
        found = tuned_scale(jl.huber(scale=unit), X, (y + level) * unit)
        assert_allclose(found / unit, plain, rtol=1e-4)


def test_the_search_reaches_a_strong_signal_and_a_far_mean():
    """With little noise the best scale is the coefficients' own distance from the mean."""
    X, noise = sample(d=2)[0], 1e-11 * np.random.default_rng(1).normal(size=60)
    for likelihood in (jl.gaussian(1e-11), jl.gaussian()):
        assert_allclose(tuned_scale(likelihood, X, X @ [1, 2] + noise), 2.5**0.5, rtol=1e-3)
    assert_allclose(tuned_scale(jl.poisson(), X, np.arange(60) % 4, mean=15.0), 15, rtol=0.02)


def test_the_flat_prior_is_not_taken_for_a_limit_that_it_is_not():
    """A duplicated column is shared out by the prior's scales, however wide they are."""
    rng = np.random.default_rng(3)
    X = rng.normal(size=(20, 2))[:, [0, 1, 0]]
    y, scales = X @ [1, 2, 1.0] + rng.normal(size=20), np.array([1, 1, 0.01])
    model, widest = (jl.Model(jl.gaussian(1.0), jl.gaussian_prior(k * scales)) for k in (1, 1e5))
    found = jl.tune(model, X, y, criterion="loo")
    assert_allclose(found.coef, jl.fit(widest, X, y).coef, rtol=1e-6)


@pytest.mark.parametrize("criterion", ["evidence", "loo"])
def test_float32_reaches_the_weak_directions_of_collinear_columns(criterion):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 60)
    X, y = np.vander(x, 8)[:, :-1], 20 * np.sin(12 * x) + rng.normal(size=60)
    model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1.0))
    narrow, wide = (
        jl.tune(model, X.astype(dtype), y.astype(dtype), criterion=criterion).model.prior.scale
        for dtype in (np.float32, np.float64)
    )
    assert 1e4 < wide < 1e6
    assert_allclose(narrow, wide, rtol=0.3)


def test_each_features_scale_keeps_its_columns_name():
    X, y = sample(d=5)
    frame = pd.DataFrame(X, columns=list("abcde"))
    tuned = jl.tune(jl.Model(jl.gaussian(), jl.gaussian_prior(1.0)), frame, y, per_feature=True)
    assert_allclose(jl.fit(tuned.model, frame.iloc[:, ::-1], y).coef[::-1], tuned.coef, atol=1e-9)


def test_noise_that_the_evidence_explains_away_is_reported():
    X, model = sample(n=12, d=30)[0], jl.Model(jl.gaussian(), jl.gaussian_prior(1.0))
    y = np.linalg.svd(X - X.mean(axis=0))[0][:, 0]  # which only signal, not noise, favours
    with pytest.warns(UserWarning, match="greatest with no noise"):
        assert_allclose(jl.predict(jl.tune(model, X, y), X), y, atol=1e-8)


def test_an_empty_column_is_pruned():
    X, y = sample(d=5)
    model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(np.array([1, 1, 1, 1, np.inf])))
    found = jl.tune(model, X * [1, 1, 1, 0, 1], y, per_feature=True)
    assert found.model.prior.scale[3:].tolist() == [0, np.inf]


@pytest.mark.parametrize("criterion", ["evidence", "loo"])
def test_a_constant_y_is_named_as_the_reason_that_nothing_can_be_tuned(criterion):
    (X, y), model = sample(), jl.Model(jl.gaussian(), jl.gaussian_prior(1.0))
    with pytest.warns(jl.FitWarning, match="y is constant"):
        found = jl.tune(model, X, 0 * y + 3.1, criterion=criterion)
    assert not found.ok and np.all(found.coef == 0)
