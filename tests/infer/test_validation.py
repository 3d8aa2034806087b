import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from support import (
    central_difference,
    checking_leaks,
    compilations,
    exact_loo,
    sample,
    with_constant,
)

import jaxlin as jl

KEY = jax.random.key(0)


@pytest.mark.parametrize("shape", [(12, 3), (7, 10)])
def test_gaussian_loo_equals_refits_at_any_leverage(shape):
    X, y = sample("real", *shape)
    X[:, 0] = np.arange(len(y)) == 1
    weights, precisions = (
        np.r_[0.5, 1, 3, 0, np.ones(len(y) - 4)],
        np.array([1, 1e-7, 1e-13, 1e-19, 0]),
    )

    def lane(precision):
        return jl.loo(
            jl.Model(jl.gaussian(1.0), jl.gaussian_prior(precision=precision)),
            X,
            y,
            weights=weights,
        )

    result = jax.jit(jax.vmap(lane))(precisions)
    for precision, score in zip(precisions, result.score, strict=True):
        assert_allclose(score, exact_loo(X, y, precision, weights), atol=1e-6)
    assert result.reliable[0].all() and not result.reliable[-1, 1]
    repeated = np.asarray(result.loss[0])
    assert_allclose(result.mean_loss[0], np.average(repeated, weights=weights))
    assert_allclose(
        result.stderr[0] ** 2, np.cov(repeated, aweights=weights, ddof=0) / (weights.sum() - 1)
    )


@pytest.mark.parametrize(("level", "scale"), [(0, np.inf), (100, np.inf), (0, 1e4)])
def test_a_row_may_be_alone_in_breaking_a_relation_between_columns(level, scale):
    model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(scale))
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X, y = level + rng.normal(size=(12, 3)), rng.normal(size=12)
        X[:, 0] = 0.3 * X[:, 1] + X[:, 2]
        X[0, 0] += 0.01
        found, centre = jl.loo(model, X, y), X[1:].mean(axis=0)
        U, s, Vt = np.linalg.svd(X[1:] - centre, full_matrices=False)
        coef = (y[1:] @ U * s / (s**2 + scale**-2))[:2] @ Vt[:2]
        assert_allclose(found.score[0], y[1:].mean() + (X[0] - centre) @ coef, atol=1e-6)
        assert found.reliable[0] == (scale < np.inf)


def test_a_year_does_not_make_a_far_row_of_another_column_stand_alone():
    X, y = sample("real", 40, 3)
    X[:, 2], X[0, 0] = 2020 + X[:, 2].round(), 3e4
    found = jl.loo(jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1.0)), *map(np.float32, (X, y)))
    assert_allclose(found.score[0], exact_loo(X, y, 1.0)[0], rtol=1e-3)


def test_a_large_mean_hides_the_residuals_of_wide_data():
    X, y = sample("real", 7, 10)
    both = jl.likelihood(_squares, scores=2, targets=2, quadratic=True)
    model, Y = jl.Model(both, jl.gaussian_prior(1e4)), np.c_[y, -y]
    expected = exact_loo(X, y, 1e-8)
    assert_allclose(jl.loo(model, X, Y).score[:, 0], expected, atol=1e-4)
    with pytest.warns(UserWarning, match="Some results are NaN"):
        assert not jl.loo(model, X, Y + 1e7).reliable.any()

    @jax.grad
    def slope(weights, y):
        return jl.loo(model.replace(likelihood=jl.gaussian(1.0)), X, y, weights=weights).mean_loss

    assert np.isfinite(slope(np.full(7, 0.9), y)).all()
    assert np.isnan(slope(np.full(7, 0.9), y + 1e7)).all()


def _squares(score, y):
    return -((y - score) ** 2).sum() / 2


def test_fast_declines_a_leverage_near_one():
    X, y = sample("real", 60, 3)
    X[:, 0] = np.arange(len(y)) == 1

    def left_out(precision, solver=None):
        model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(precision=precision))
        return jl.loo(model, X, y, solver=solver)

    found = jax.vmap(lambda precision: left_out(precision, jl.fast()))(np.array([1, 1e-9]))
    assert_array_equal(found.status, [jl.Status.CONVERGED, jl.Status.UNCERTIFIED])
    assert_allclose(found.mean_loss, [left_out(1.0).mean_loss, np.nan])
    assert np.isfinite(left_out(1e-9).mean_loss)


def test_loo_on_wide_data_survives_a_vast_mean():
    X, y = sample("real", 7, 10)
    y, model = np.round(64 * y) / 64, jl.Model(jl.gaussian(1.0), jl.gaussian_prior(10.0))
    near, far = (jl.loo(model, X, y + mean).score - mean for mean in (0, 2.0**30))
    assert_allclose(far, near, rtol=0, atol=2e-6)


def test_logistic_loo_is_near_real_refits_and_flags_where_it_is_not():
    X, y = sample("binary", n=300, d=5)
    model = jl.Model(jl.bernoulli(), jl.gaussian_prior(3.0))
    refits = jl.cross_validate(model, X, y, folds=np.eye(300, dtype=bool))
    result = jl.loo(model, X, y)
    assert_allclose(result.mean_loss, refits.mean_loss, rtol=1e-3)
    assert_allclose(result.stderr, refits.stderr, rtol=1e-2)
    assert result.reliable.all()
    X[:, 0], y[:2] = np.arange(300) < 2, [0, 1]
    assert_array_equal(jl.loo(model, X, y).reliable, np.arange(300) >= 2)


def test_a_step_beyond_a_robust_likelihoods_scale_is_not_reliable():
    X, y = sample("real", n=40, d=5)
    model = jl.Model(jl.huber(scale=0.03))
    result = jl.loo(model, X, y)
    step = np.abs(result.score - jl.score(jl.fit(model, X, y), X))
    assert 0 < np.sum(step > 0.03) < 40 and not result.reliable[step > 0.03].any()


@pytest.mark.parametrize("verb", [jl.loo, jl.posterior, jl.summary])
def test_a_flat_stretch_says_why_nothing_can_be_inferred(verb):
    model, X, y = jl.Model(jl.huber(scale=0.1)), [[0], [0], [1], [1]], [0, 10, 20, 40]
    with pytest.warns(UserWarning, match="no curvature"):
        result = verb(model, X, y)
    assert result.ok and np.isnan(result.score if verb is jl.loo else result.cov).all()


def ridge_loo(X, y, precision):
    return jl.loo(jl.Model(jl.gaussian(1.0), jl.gaussian_prior(precision=precision)), X, y)


@pytest.mark.parametrize("shape", [(5000, 20), (7, 10)], ids=["blocks", "high leverage"])
def test_a_plain_sweep_of_the_mean_loss_stores_no_row(shape, monkeypatch):
    (X, y), precisions = sample("real", *shape), np.array([1e-9, 1.0, 100])
    whole = jax.vmap(lambda precision: ridge_loo(X, y, precision))(precisions)
    assert_allclose(whole.stderr, np.std(whole.loss, axis=1, ddof=1) / len(y) ** 0.5)

    def averages(precision):
        result = ridge_loo(X, y, precision)
        return result.mean_loss, result.stderr

    monkeypatch.setattr("jaxlin._infer.loo.left_out", None)
    assert_allclose(jax.vmap(averages)(precisions), (whole.loss.mean(axis=1), whole.stderr))


@pytest.mark.parametrize("targets_outside", [True, False])
@pytest.mark.usefixtures("on_the_cpu")
def test_many_targets_go_in_groups(targets_outside):
    """The last group overlaps the one before, whichever `vmap` is cut."""
    (X, _), precisions = sample("real", 600, 3), np.array([0.1, 10, 1000])
    Y, Z = np.random.default_rng(1).normal(size=(600, 3701)), with_constant(X)

    def lane(y, precision):
        return ridge_loo(X, y, precision).mean_loss

    axes = [(None, 0), (1, None)][:: 1 if targets_outside else -1]
    lowered = jax.jit(jax.vmap(jax.vmap(lane, axes[0]), axes[1])).lower(Y, precisions)
    assert "precision = [DEFAULT" not in lowered.as_text()
    program = lowered.compile()
    found = program(Y, precisions)
    for precision, losses in zip(precisions, found.T if targets_outside else found, strict=True):
        hat = Z @ np.linalg.solve(Z.T @ Z + np.diag([*[precision] * 3, 0]), Z.T)
        left_out = (Y - hat @ Y) / (1 - np.diag(hat))[:, None]
        assert_allclose(losses, np.mean(left_out**2 + np.log(2 * np.pi), axis=0) / 2, rtol=1e-11)
    products = [line for line in program.as_text().splitlines() if " dot(" in line]
    of_loo = [line for line in products if "_in_one_pass" in line]
    assert of_loo and not any("f64[11103,600]" in line.split(" dot(")[0] for line in of_loo)


def test_a_field_may_be_read_first_inside_another_transformation():
    (X, y), precisions = sample(), np.array([0.1, 10])

    def lane(precision):
        result = ridge_loo(X, y, precision)
        inside = jax.jit(lambda: result.score)(), jax.grad(lambda a: a * result.mean_loss)(1.0)
        return inside, (result.score, result.mean_loss)

    with checking_leaks():
        inside, outside = jax.vmap(lane)(precisions)
    jax.tree.map(assert_allclose, inside, outside)
    assert_allclose(outside[0][1], ridge_loo(X, y, 10).score)

    def total(precisions):
        return jax.vmap(lambda precision: ridge_loo(X, y, precision).mean_loss)(precisions).sum()

    slope = central_difference(total, precisions, np.ones(2))
    assert_allclose(jax.grad(total)(precisions).sum(), slope, rtol=1e-5)


def test_folds_of_a_long_table_score_their_own_rows():
    (X, y), rng = sample(n=5000, d=20), np.random.default_rng(0)
    folds, weights = rng.random((3, len(y))) < [[0.01], [0.3], [0.9]], rng.poisson(1, len(y))
    X[weights == 0] = np.nan

    def lane(scale):
        model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(scale))
        result = jl.cross_validate(model, X, y, folds=folds, weights=weights)
        return result.loss, result.fit.params

    with compilations() as seen:
        (loss, _), params = jax.vmap(lane)(np.array([1.0, 0.1]))
    assert not any("held_out_scores" in name for name in seen)
    score = params.coef[0] @ np.nan_to_num(X).T + params.intercept[0, :, None]
    each = ((score - y) ** 2 + np.log(2 * np.pi)) / 2
    assert_allclose(loss, np.average(each, axis=1, weights=folds * weights))


def test_cross_validation_matches_scikit_learn():
    (X, y), weights = sample("binary"), np.arange(60.0) % 3
    folds, dirty = np.asarray(jl.kfold(KEY, 60, 4)), np.where(weights[:, None] > 0, X, np.nan)
    model = jl.Model(jl.bernoulli(), jl.gaussian_prior(1.0))
    result = jl.cross_validate(model, dirty, y, weights=weights, folds=folds)
    for held, loss in zip(folds, result.loss, strict=True):
        peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y, weights * ~held)
        assert_allclose(loss, log_loss(y, peer.predict_proba(X), sample_weight=weights * held))
    assert_allclose(result.mean_loss, np.average(result.loss, weights=folds @ weights))
    assert result.fit.coef.shape == (4, 3) and result.status.shape == ()

    with pytest.warns(jl.FitWarning, match="SEPARABLE"):
        rare = jl.cross_validate(model, X, 1.0 * (np.arange(60) == 1), weights=weights, folds=folds)
    assert not rare.ok and rare.fit.ok.sum() == 3


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (np.zeros(60, bool), r"shape \(k, 60\)"),
        (np.eye(60), "boolean"),
        (np.zeros((2, 60), bool), "empty held-out"),
        (np.ones((2, 60), bool), "empty training"),
    ],
)
def test_bad_folds(folds, message):
    with pytest.raises(ValueError, match=message):
        jl.cross_validate(jl.Model(jl.gaussian()), *sample(), folds=folds)


def test_groups_of_different_sizes_get_random_and_even_folds():
    groups = np.repeat(np.arange(30), np.arange(5, 35))
    draws = [np.asarray(jl.kfold(jax.random.key(i), 585, 5, groups=groups)) for i in range(5)]
    assert len({frozenset(fold.tobytes() for fold in folds) for folds in draws}) == 5
    assert np.sum(draws, axis=2).max() < 1.15 * 585 / 5


def test_loo_of_several_scores_gives_no_number_that_is_only_rounding():
    def several(score, y):
        return -((y - score) ** 2).sum() / 2

    (X, y), pair = sample(), jl.likelihood(several, scores=2, targets=2, quadratic=True)
    X[:, 2], Y = np.arange(len(X)) == 7, np.c_[y, y[::-1]]
    with pytest.warns(UserWarning, match="NaN"):
        found = jl.loo(jl.Model(pair), X, Y)
    assert np.flatnonzero(~found.reliable).tolist() == [7] and np.isnan(found.score[7]).all()
    one = jl.loo(jl.Model(jl.gaussian(1.0)), X, y)
    assert_allclose(np.delete(found.score[:, 0], 7), np.delete(one.score, 7))


def test_kfold():
    labels, groups = np.where(np.arange(60) % 4, "common", "rare"), np.arange(60) // 6
    plain, stratified = jl.kfold(KEY, 60, 7), jl.kfold(KEY, 60, 5, stratify=labels)
    grouped = jl.kfold(KEY, 60, 5, groups=groups, stratify=labels)
    for folds in (plain, stratified, grouped):
        assert_array_equal(folds.sum(axis=0), 1)
    assert set(plain.sum(axis=1).tolist()) == {8, 9}
    assert_array_equal(stratified[:, labels == "rare"].sum(axis=1), 3)
    assert all(len(set(groups[np.asarray(held)])) == 2 for held in grouped)
    assert (plain != jl.kfold(jax.random.key(1), 60, 7)).any()
    with pytest.warns(UserWarning, match="alone in their class"):
        jl.kfold(KEY, 60, 5, stratify=np.linspace(0, 1, 60))
    with pytest.raises(ValueError, match="too few"):
        jl.kfold(KEY, 60, 11, groups=groups)
    with pytest.raises(ValueError, match=r"len\(X\)"):
        jl.kfold(KEY, np.ones((60, 2)), 5)
    with pytest.raises(ValueError, match="static="):
        jl.sweep(lambda k: jl.kfold(KEY, 60, k), {"k": [2, 3]})
    with pytest.raises(ValueError, match="at least two rows"):
        jl.loo(jl.Model(jl.gaussian(1.0)), [[1.0]], [1.0])


def test_rows_with_no_trials_do_not_lower_the_mean_loss():
    X, live = sample()[0], np.arange(60) % 3 > 0
    model, y = jl.Model(jl.binomial()), np.c_[np.arange(60) % 7, np.full(60, 8)] * live[:, None]
    folds = np.arange(60) // 20 == np.arange(3)[:, None]
    for verb in (
        lambda k: jl.loo(model, X[k], y[k]),
        lambda k: jl.cross_validate(model, X[k], y[k], folds=folds[:, k]),
    ):
        whole, part = verb(...), verb(live)
        assert_allclose([whole.mean_loss, whole.stderr], [part.mean_loss, part.stderr])
    with pytest.raises(ValueError, match="empty held-out"):
        jl.cross_validate(model, X, y, folds=[~live])
    with pytest.raises(ValueError, match="at least two rows"):
        jl.loo(model, X[:2], y[:2])


def test_repeating_the_folds_does_not_shrink_the_error():
    (X, y), model, folds = sample(), jl.Model(jl.gaussian(1.0)), jl.kfold(KEY, 60, 3)
    once, twice, lone = (
        jl.cross_validate(model, X, y, folds=each)
        for each in (folds, np.vstack([folds, folds]), folds[:1])
    )
    assert_allclose([once.stderr, twice.stderr], np.std(once.loss, ddof=1) / 3**0.5)
    assert np.isnan(lone.stderr)
    for splits in (KFold(3), KFold(3).split(X)):
        with pytest.raises(TypeError, match="boolean masks"):
            jl.cross_validate(model, X, y, folds=splits)


def test_groups_of_one_size_are_dealt_in_the_order_that_the_key_shuffles_them():
    key, groups = jax.random.key(0), np.arange(12) // 2
    fold = jl.kfold(key, 12, 3, groups=groups).argmax(axis=0)[::2]
    assert fold[jax.random.permutation(key, 6)].tolist() == [0, 1, 2, 0, 1, 2]
