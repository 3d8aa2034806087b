import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import checking_leaks, compilations, flat, sample

import jaxlin as jl

X, Y = sample("binary")
MODEL, KEY = jl.Model(jl.bernoulli(), jl.gaussian_prior(2.0)), jax.random.key(0)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.lbfgs(),
        optax.sgd(1.0, momentum=0.5),
        optax.adam(optax.cosine_decay_schedule(0.1, 900)),
    ],
)
def test_any_optimiser_converges(optimizer):
    result = jl.fit(MODEL, X, Y, solver=jl.descent(optimizer))
    assert result.steps < 1000
    assert_allclose(flat(result.params), flat(jl.fit(MODEL, X, Y).params), atol=1e-7)


def test_statuses_are_honest():
    solver = jl.descent(optax.sgd(2.0))

    def status(X, y, scale):
        with pytest.warns(jl.FitWarning):
            result = jl.fit(jl.Model(jl.bernoulli(), jl.gaussian_prior(scale)), X, y, solver=solver)
        return jl.Status(int(result.status)), result

    assert status(X * [1, 1, 1e-12], Y, np.inf)[0] == jl.Status.MAX_STEPS  # a plateau
    assert status(1e3 * X, 1.0 * (X[:, 0] > 0), np.inf)[0] == jl.Status.SEPARABLE
    with compilations() as seen:
        diverged, result = status(X, Y, 1e-3)
        assert diverged == jl.Status.DIVERGED
        deficient, twins = status(X[:, [0, 0, 1]] * [1, 0.5, 1], Y, np.inf)
    assert len(seen) <= 1  # at most the curvature for dependent columns
    assert np.isnan(result.coef).all()
    assert deficient == jl.Status.RANK_DEFICIENT
    assert_allclose(twins.coef[0], 2 * twins.coef[1])


def test_a_sweep_of_learning_rates():
    def run(rate):
        return jl.fit(MODEL, X, Y, solver=jl.descent(optax.sgd(rate), max_steps=300, record=True))

    with checking_leaks():
        fits = jax.vmap(run)(np.array([1e-12, 2.0]))
    assert fits.status.tolist() == [jl.Status.MAX_STEPS, jl.Status.CONVERGED]
    path, values, steps = flat(fits.history.params)[1], fits.history.objective[1], fits.steps[1]
    assert path.shape == (301, 4) and not path[0].any()
    assert_array_equal(path[steps:], np.tile(flat(fits.params)[1], (301 - steps, 1)))
    assert_allclose(values[3], jl.objective(MODEL, X, Y)(jl.Params(path[3, :3], path[3, 3])))


def test_preconditioning_handles_any_units():
    awkward = X * [1e-4, 1, 1e5] + [0, 2000, 0]
    result = jl.fit(MODEL, awkward, Y, solver=jl.descent(optax.sgd(1.0), precondition=True))
    assert result.steps < 60
    assert_allclose(result.coef, jl.fit(MODEL, awkward, Y).coef, rtol=1e-5)


def test_preconditioning_handles_large_counts_from_the_log_of_their_mean():
    model, counts = jl.Model(jl.poisson()), np.round(1000 * np.exp(X[:, 0] / 5 + Y / 10))
    solver, init = jl.descent(optax.sgd(1.0), precondition=True), np.log(counts.mean())
    result = jl.fit(model, X, counts, solver=solver, init=jl.Params(np.zeros(3), init))
    assert_allclose(result.coef, jl.fit(model, X, counts).coef, atol=1e-6)


def test_batches_follow_the_weights_and_the_key():
    weights, dirty = np.arange(60.0) % 3 * (1 + 3 * Y), X.copy()
    dirty[weights == 0] = np.nan

    def run(key):
        optimizer = optax.sgd(optax.linear_schedule(0.5, 0.0, 3000))
        solver = jl.descent(optimizer, max_steps=3001, batch_size=16, key=key, tol=0)
        return jl.fit(MODEL, dirty, Y, weights=weights, solver=solver)

    fits = jax.jit(jax.vmap(run))(jax.random.split(KEY)[np.array([0, 0, 1])])
    assert_array_equal(fits.steps, 3001)
    assert_allclose(fits.coef[0], jl.fit(MODEL, X, Y, weights=weights).coef, atol=0.1)
    assert (fits.coef[0] == fits.coef[1]).all() and (fits.coef[0] != fits.coef[2]).all()


def test_a_maximum_is_not_convergence():
    model, solver = jl.Model(jl.student_t(1, 1)), jl.descent(optax.sgd(1.0))
    data = np.zeros((2, 0)), [-10.0, 10.0]
    with pytest.warns(jl.FitWarning, match="MAX_STEPS"):
        jl.fit(model, *data, solver=solver, init=jl.Params(np.zeros(0), 0.0))
    for start in (-9.0, 9.0):
        result = jl.fit(model, *data, solver=solver, init=jl.Params(np.zeros(0), start))
        assert_allclose(result.intercept, np.sign(start) * 99**0.5)


def test_a_constant_column_must_reach_its_optimum_too():
    data, solver = (
        (np.c_[X[:, :2], np.full(len(X), 100.0)], Y),
        jl.descent(optax.adam(0.01), tol=1e-4),
    )
    assert abs(jl.fit(MODEL, *data).coef[2]) < 1e-12
    with pytest.warns(jl.FitWarning, match="MAX_STEPS"):
        assert abs(jl.fit(MODEL, *data, solver=solver).coef[2]) > 1e-3


def test_preconditioned_steps_are_the_same_in_a_sweep():
    X, y = sample()
    solver = jl.descent(optax.adam(0.1), max_steps=3, precondition=True, record=True)

    def path(scale):
        model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(scale))
        return jl.fit(model, X, y, solver=solver).history.params.coef

    with pytest.warns(jl.FitWarning, match="MAX_STEPS"):
        alone = path(0.5)
    assert_allclose(jax.vmap(path)(np.array([0.5, 2.0]))[0], alone, atol=1e-12)


def test_equal_scores_do_not_excuse_wrong_coefficients_on_similar_columns():
    X, y = sample()
    X = np.c_[X[:, :2], X[:, 1] + 1e-6 * X[:, 2]]
    model = jl.Model(jl.gaussian(1.0))
    assert np.abs(jl.fit(model, X, y).coef).max() > 1e4
    with pytest.warns(jl.FitWarning, match="MAX_STEPS"):
        result = jl.fit(model, X, y, solver=jl.descent(optax.sgd(0.1), tol=1e-5))
    assert np.abs(result.coef).max() < 10


def test_a_run_that_never_stopped_is_held_to_its_tolerance():
    X, y = sample()
    model = jl.Model(jl.laplace())
    best, solver = jl.fit(model, X, y), jl.descent(optax.sgd(0.0), max_steps=1, tol=1e-3)
    residuals = y - X @ best.coef - best.intercept
    size = np.abs(residuals).mean() + np.abs(best.coef) @ np.abs(X - X.mean(0)).max(0)

    def status(unit, tolerances):
        start = jl.Params(unit * best.coef, unit * (best.intercept + tolerances * 1e-3 * size))
        return jl.fit(model, X, unit * y, solver=solver, init=start).status

    for unit in (1.0, 1e-6):
        assert status(unit, 0.4) == jl.Status.CONVERGED
        with pytest.warns(jl.FitWarning, match="MAX_STEPS"):
            status(unit, 3.0)


def test_a_shift_of_all_classes_is_no_distance_under_a_partly_flat_matrix():
    model = jl.Model(jl.categorical(3), jl.correlated_prior(precision=np.diag([0, 1, 1.0])))
    labels = np.arange(len(X)) % 3
    result = jl.fit(model, X, labels, solver=jl.descent(optax.adam(0.05), tol=1e-5))
    assert_allclose(result.coef, jl.fit(model, X, labels).coef, atol=1e-4)


@pytest.mark.parametrize("size", [0, 1e-8])
@pytest.mark.parametrize(
    "prior",
    [
        jl.gaussian_prior(1.0, mean=3.0),
        jl.laplace_prior(1.0),
        jl.correlated_prior(covariance=np.eye(3) + 0.5),
    ],
)
def test_a_coefficient_that_only_its_prior_sees_must_arrive_too(prior, size):
    model, faint = jl.Model(jl.bernoulli(), prior), X * [1, 1, size]
    best = jl.fit(model, faint, Y)
    start = jl.Params(best.coef + np.array([0, 0, 9.0]), best.intercept)
    with pytest.warns(jl.FitWarning, match="MAX_STEPS"):
        jl.fit(model, faint, Y, solver=jl.descent(optax.sgd(0.0), max_steps=1), init=start)
    result = jl.fit(model, faint, Y, solver=jl.descent(optax.sgd(2.0), max_steps=3000), init=start)
    assert_allclose(result.coef, best.coef, atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_softmax_lasso_stops_though_two_classes_have_many_equal_shifts(classes):
    model, start = jl.Model(jl.categorical(classes), jl.laplace_prior(1.0)), np.zeros((3, classes))
    y = (Y + (X[:, 0] > 0)) % classes
    best, solver = jl.fit(model, X, y), jl.descent(optax.sgd(1.0))
    for shift in (0.0, 3.0):
        result = jl.fit(model, X, y, solver=solver, init=jl.Params(start + shift, start[0]))
        assert result.steps < 1000
        assert_allclose(result.coef, best.coef, atol=1e-6)


def test_batches_never_hold_a_row_of_weight_zero():
    weights = np.random.default_rng(0).random(300_000, np.float32) * (np.arange(300_000) % 2)
    weights, y = weights.astype(np.float32), np.float32(weights == 0)
    solver = jl.descent(optax.sgd(1.0), max_steps=4, batch_size=2**14, key=KEY, tol=0)
    result = jl.fit(jl.Model(jl.gaussian(1.0)), y[:, None], y, weights=weights, solver=solver)
    assert not flat(result.params).any()


@pytest.mark.parametrize("bad", [{"tol": [0.1, 0.2]}, {"batch_size": 2, "key": np.int64(0)}])
def test_bad_options_are_named(bad):
    with pytest.raises(ValueError, match=r"tol must be one number|needs a key"):
        jl.descent(optax.sgd(1.0), **bad)
