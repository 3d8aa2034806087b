"""K scores a row."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy import optimize, special
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from support import central_difference, largest_array, program, sample, with_constant

import jaxlin as jl
from jaxlin._fit import plan

MLE = jl.Model(jl.categorical(3))


def labelled(n=200, d=4, classes=3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    return X, np.argmax(
        X @ rng.normal(size=(d, classes)) / d**0.5 + rng.gumbel(size=(n, classes)), 1
    )


def softmax(scale, classes=3):
    return jl.Model(jl.categorical(classes), jl.gaussian_prior(scale))


def peer(X, y, scale):
    return LogisticRegression(C=scale**2, solver="newton-cg", tol=1e-13, max_iter=1000).fit(X, y)


@pytest.mark.parametrize("shape", [(200, 4), (2000, 12), (20, 70)])
def test_penalised_fits_are_scikit_learns(shape):
    X, y = labelled(*shape)
    result, expected = jl.fit(softmax(0.5), X, y), peer(X, y, 0.5)
    assert_allclose(result.coef, expected.coef_.T, atol=1e-7)
    assert_allclose(jl.predict(result, X), expected.predict_proba(X), atol=1e-7)
    assert_allclose(result.intercept.sum(), 0, atol=1e-12)
    assert np.array_equal(jl.classify(result, X), expected.predict(X))


def test_two_classes_are_the_logit():
    X, y = sample("binary")

    def evidence(model):
        return jl.posterior(model, X, y).log_evidence

    def logit(scale):
        return jl.Model(jl.bernoulli(), jl.gaussian_prior(scale * 2**0.5))

    ours = jax.value_and_grad(lambda s: evidence(softmax(s, 2)))(0.7)
    assert_allclose(ours, jax.value_and_grad(lambda s: evidence(logit(s)))(0.7))
    assert_allclose(jl.loo(softmax(0.7, 2), X, y).loss, jl.loo(logit(0.7), X, y).loss)
    scales = [jl.tune(model, X, y).model.prior.scale for model in (softmax(1.0, 2), logit(1.0))]
    assert_allclose(scales[0] * 2**0.5, scales[1], rtol=1e-5)


def test_every_route_gives_one_fit():
    X, y = labelled()
    expected, units = jl.fit(MLE, X, y), np.array([1e-5, 1, 1e3, 1e7])
    descent = jl.descent(optax.sgd(1.0), precondition=True)
    for coef in (
        jl.fit(MLE, X, np.eye(3)[y], solver=jl.newton()).coef,
        jl.fit(MLE, (X + 1e3) * units, y).coef * units[:, None],
        jl.fit(MLE, X, y, solver=descent).coef,
        jl.fit_stream(MLE, lambda: [(X[:70], y[:70]), (X[70:], y[70:])]).coef,
    ):
        assert_allclose(coef, expected.coef, atol=1e-7)
    assert_allclose(expected.coef.sum(axis=1), 0, atol=1e-12)


def test_statuses():
    X, y = labelled()
    with pytest.warns(jl.FitWarning, match="SEPARABLE: the data"):
        jl.fit(MLE, X, np.where(X[:, 0] > 1, 2, y % 2))
    with pytest.warns(jl.FitWarning, match="class 1 has no rows"):
        jl.fit(softmax(1.0), X, y, weights=y != 1)
    with pytest.warns(jl.FitWarning, match="class 1 has no rows"):
        jl.cross_validate(softmax(1.0), X, y, folds=np.stack([y == 1, np.arange(200) < 9]))
    with pytest.warns(jl.FitWarning, match="class 2 has no rows"):
        jl.fit_stream(softmax(1.0), lambda: [(X, y % 2)])
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
        jl.fit(MLE, X[:, [0, 0, 1]], y)
    with pytest.raises(ValueError, match="y is 3 in row 5"):
        jl.fit(MLE, X, np.where(np.arange(200) == 5, 3, y))


def test_one_separable_class_among_nearly_separable_ones():
    X, y = load_digits(return_X_y=True)
    rows = np.random.default_rng(0).permutation(len(y))[:300]
    key = jax.random.split(jax.random.key(0))[0]
    features = 8 * np.asarray(jl.features.random_fourier(key, X[rows], 1024, lengthscale=40.0))
    with pytest.warns(jl.FitWarning, match="SEPARABLE"):
        jl.fit(jl.Model(jl.categorical(10)), features[:, :16], y[rows])


def test_derivatives_and_leave_one_out():
    X, y = labelled()

    def coef(args):
        return jl.fit(softmax(args[0]), args[1], y).coef

    direction = 1.0, np.random.default_rng(1).normal(size=X.shape)
    slopes = jax.jvp(coef, ((0.5, X),), (direction,))[1]
    assert_allclose(slopes, central_difference(coef, (0.5, X), direction), atol=1e-7)
    refit = jl.score(jl.fit(softmax(0.5), X[1:], y[1:]), X[:1])[0]
    full = jl.score(jl.fit(softmax(0.5), X, y), X[:1])[0]
    assert abs(jl.loo(softmax(0.5), X, y).score[0] - refit).max() < 0.05 * abs(full - refit).max()


def varying_noise(score, y):
    return norm.logpdf(y, score[0], jnp.exp(score[1] / 2))


def test_a_mean_and_a_log_variance():
    X, noise = sample(n=200, d=2)
    y, Z = X[:, 0] + noise * np.exp(X[:, 1] / 2), with_constant(X)
    result = jl.fit(jl.Model(jl.likelihood(varying_noise, scores=2)), X, y)
    cost = jax.jit(jax.value_and_grad(lambda v: -varying_noise((Z @ v.reshape(3, 2)).T, y).sum()))
    best = optimize.minimize(cost, np.zeros(6), jac=True, tol=1e-10).x
    assert_allclose(np.vstack([result.coef, result.intercept]).ravel(), best, atol=1e-6)


@pytest.mark.parametrize("scale", [30.0, np.inf])
def test_a_large_problem_is_fitted_with_no_hessian(scale, monkeypatch):
    X, y = labelled(500, 8)
    expected = jl.fit(softmax(scale), X, y).coef
    monkeypatch.setattr(plan, "LARGEST_HESSIAN", 0)
    assert_allclose(jl.fit(softmax(scale), X, y).coef, expected, atol=1e-7)
    with pytest.warns(jl.FitWarning, match="class 0 has no rows"):
        jl.fit(softmax(scale), X, y, weights=y != 0)
    if scale == np.inf:
        with pytest.warns(jl.FitWarning, match="SEPARABLE"):
            jl.fit(softmax(scale), X, X[:, :3].argmax(axis=1))
        for columns, labels in [(X, np.where(X[:, 0] > 1, 2, y % 2)), (X[:, [0, *range(7)]], y)]:
            with pytest.warns(jl.FitWarning):
                assert not jl.fit(softmax(scale), columns, labels).ok


@pytest.mark.parametrize("seed", range(4))
def test_wide_classes_are_separable_without_a_hessian(seed):
    """Centring leaves one of the n rotated features as pure rounding."""
    X, y = load_digits(return_X_y=True)
    rows, key = np.random.default_rng(seed).permutation(len(y))[:300], jax.random.key(seed)
    X = jl.features.random_fourier(jax.random.split(key)[0], X[rows], 512, lengthscale=40.0)
    y = y[rows]
    with pytest.warns(jl.FitWarning, match="SEPARABLE"):
        result = jl.fit(softmax(np.inf, 10), X, y)
    assert np.array_equal(jl.classify(result, X), y) and np.abs(result.coef).max() < 1e8


def test_the_hessian_of_a_large_problem_is_never_formed_or_is_refused():
    X, y = jax.ShapeDtypeStruct((2000, 512), float), jax.ShapeDtypeStruct((2000,), int)
    text = program(lambda X, y: jl.fit(softmax(1.0, 100), X, y).coef, X, y)
    assert largest_array(text) <= 2 * 2000 * 512
    for verb in (jl.posterior, jl.loo, jl.summary, jl.tune):
        with pytest.raises(ValueError, match=r"21 GB.*cross_validate"):
            jax.eval_shape(lambda X, y, verb=verb: verb(softmax(1.0, 100), X, y), X, y)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_conjugate_gradients_do_not_overlook_partial_separation(dtype):
    """One dummy is never 1 in class 0. Its slope and curvature vanish together."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 60))
    y = np.argmax(X @ rng.normal(size=(60, 10)) * 0.04 + rng.gumbel(size=(1500, 10)), axis=1)
    X[:, 0] = 0
    X[np.concatenate([np.flatnonzero(y == k)[:5] for k in range(1, 10)]), 0] = 1
    with pytest.warns(jl.FitWarning, match="SEPARABLE"):
        jl.fit(jl.Model(jl.categorical(10)), X.astype(dtype), y)


def test_a_fold_that_lacks_a_class_has_no_loss():
    X, y = labelled()
    with pytest.warns(jl.FitWarning, match="class 2 has no rows"):
        found = jl.cross_validate(softmax(1.0), X, y, folds=np.stack([y == 2, np.arange(200) < 9]))
    assert np.isnan(found.loss).tolist() == [True, False]
    assert np.array_equal(np.isnan(found.score[:9]).any(axis=1), y[:9] == 2)


def test_a_reference_ignores_its_part_of_a_full_prior():
    (X, y), B = labelled(), np.random.default_rng(1).normal(size=(15, 15))
    prior = jl.correlated_prior(precision=B @ B.T, mean=np.ones(15))
    model = jl.Model(jl.categorical(3, reference=1), prior)
    slopes = jax.grad(jl.objective(model, X, y))(jl.fit(model, X, y).params)
    assert_allclose(np.vstack([slopes.coef, slopes.intercept])[:, [0, 2]], 0, atol=1e-8)


@pytest.mark.usefixtures("on_the_cpu")
def test_a_lasso_stores_no_matrix_for_each_row():
    (X, y), model = labelled(9000, 20, 30), jl.Model(jl.categorical(30), jl.laplace_prior(1.0))
    fitted = program(lambda X, y: jl.fit(model, X, y, solver=jl.fast()).coef, X, y)
    assert largest_array(fitted) < 9000 * 30 * 30


def test_a_centre_for_each_class_keeps_the_steps_few():
    """About one common centre, L-BFGS takes 31."""
    X = labelled(4000, 40)[0]
    score = 2 * X @ np.random.default_rng(1).normal(size=(40, 10)) / 40**0.5
    y = np.argmax(score + np.random.default_rng(2).gumbel(size=score.shape), 1)
    result = jl.fit(softmax(1.0, 10), X, y, solver=jl.fast())
    assert result.steps <= 24
    assert_allclose(result.coef, peer(X, y, 1.0).coef_.T, atol=1e-7)


def crowd():
    """So many coefficients that conjugate gradients follow L-BFGS."""
    return labelled(1500, 60, 10)


@pytest.mark.filterwarnings("ignore::jaxlin.FitWarning")
@pytest.mark.parametrize(("dtype", "scales"), [("f4", [10, 1e4, 1e5]), ("f8", [1e3, 1e9, 1e10])])
def test_a_wide_prior_does_not_hide_a_separated_dummy(dtype, scales):
    X, y = crowd()
    X[:, 0] = 0
    X[np.flatnonzero(y != 2)[:40], 0] = 1
    fits = [jl.fit(softmax(scale, 10), X.astype(dtype), y, solver=jl.fast()) for scale in scales]
    assert fits[0].ok
    for scale, result in zip(scales, fits, strict=True):
        p = special.softmax(X @ np.asarray(result.coef) + np.asarray(result.intercept), axis=1)
        balance = p[:, 2] @ X[:, 0] * scale**2 / -float(result.coef[0, 2])
        assert not result.ok or abs(np.log(balance)) < 0.1


@pytest.mark.filterwarnings("ignore::jaxlin.FitWarning")
@pytest.mark.parametrize("rare", [0, 7])
def test_a_class_with_hardly_any_weight_is_fitted_too(rare):
    (X, y), model = crowd(), softmax(np.ones(60), 10)
    for weight in (1e-3, 1e-8, 1e-10):
        weights = np.where(y == rare, weight, 1).astype("f4")
        result = jl.fit(model, X.astype("f4"), y, weights=weights, solver=jl.fast())
        assert result.ok or weight < 1e-3
        if result.ok:
            expected = weights @ (y == rare)
            assert_allclose(weights @ jl.predict(result, X)[:, rare], expected, rtol=0.01)


def test_a_class_that_only_its_own_rows_allow_is_separable():
    X, y = labelled()
    with pytest.warns(jl.FitWarning, match="SEPARABLE"):
        jl.fit(softmax(1.0), X, y, offset=-1e9 * np.outer(y != 2, [0, 0, 1]))


def test_your_own_softmax_is_told_to_declare_its_shift():
    def density(score, y):
        return jax.nn.log_softmax(score) @ y

    def own(**declared):
        likelihood = jl.likelihood(density, scores=3, targets=3, log_concave=True, **declared)
        return jl.fit(softmax(1.0).replace(likelihood=likelihood), X, np.eye(3)[y])

    X, y = labelled()
    with pytest.warns(jl.FitWarning, match="shift_invariant=True"):
        own()
    assert_allclose(own(shift_invariant=True).coef, jl.fit(softmax(1.0), X, y).coef, atol=1e-9)
