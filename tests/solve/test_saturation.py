"""Rows far out in a loss's straight tail, where there is slope but no curvature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import sample

import jaxlin as jl

LOGISTIC_NOISE = jl.likelihood(
    lambda score, y: -2 * jl.losses.cross_entropy(y - score, 0.5), log_concave=True
)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("likelihood", [jl.categorical(3), jl.poisson(), jl.bernoulli()])
def test_an_offset_of_any_size_rules_an_event_out(likelihood, dtype):
    rng, classes = np.random.default_rng(0), likelihood.scores
    X, y = rng.normal(size=(60, 2)).astype(dtype), rng.integers(max(classes, 2), size=60)
    impossible = (y == 0) & (X[:, 0] > 0)
    mask = impossible if classes == 1 else np.outer(impossible, [0, 0, 1])
    model = jl.Model(likelihood, jl.gaussian_prior(1.0))
    sizes = [40, 700, 1e4, 1e9, np.finfo(dtype).max]
    mild, *vast = (jl.fit(model, X, y, offset=(-size * mask).astype(dtype)) for size in sizes)
    for result in vast:
        assert result.steps < 25
        assert_allclose(
            jl.score(result.params, X), jl.score(mild.params, X), atol=np.finfo(dtype).eps ** 0.5
        )


@pytest.mark.parametrize("shape", [(20, 2), (3000, 12)])
@pytest.mark.parametrize("likelihood", [jl.bernoulli(), jl.poisson(), LOGISTIC_NOISE])
def test_a_start_with_no_curvature_is_not_taken_for_the_optimum(likelihood, shape):
    model = jl.Model(likelihood, jl.gaussian_prior(0.3), intercept=False)
    for seed in range(4):
        rng, n = np.random.default_rng(seed), shape[0]
        X, y = rng.normal(size=shape) + 1, rng.integers(2, size=n)
        if likelihood.support == "real":
            y = (2 * y - 1) * rng.uniform(100, 300, n)
        result = jl.fit(model, X, y, offset=-30)
        gradient = jax.grad(jl.objective(model, X, y, offset=-30))(result.params)
        assert_allclose(gradient.coef, 0, atol=1e-5 * n)


def test_scores_too_vast_to_move_are_not_converged():
    X, y = np.linspace(-1, 1, 20)[:, None], np.arange(20) % 2
    with pytest.warns(jl.FitWarning, match="MAX_STEPS"):
        jl.fit(jl.Model(jl.bernoulli(), jl.gaussian_prior(1.0)), X, y, offset=1e30)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rows_that_are_ruled_out_do_not_hide_separation(dtype):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 2)).astype(dtype), np.arange(60) % 2
    X[:, 1] = np.arange(60) < 10
    model = jl.Model(jl.bernoulli())
    with pytest.warns(jl.FitWarning, match="SEPARABLE"):
        jl.fit(model, X, y, offset=(-1e9 * X[:, 1] * (1 - y)).astype(dtype))
    assert jl.fit(model, X, y, offset=5000).ok


def tweedie(score, y):
    return -2 * y * jnp.exp(-score / 2) - 2 * jnp.exp(score / 2)


def zero_inflated(score, y):
    count = y * score[0] - jnp.exp(score[0]) + jax.nn.log_sigmoid(-score[1])
    return jnp.where(y == 0, jnp.logaddexp(jax.nn.log_sigmoid(score[1]), count), count)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_own_likelihoods_with_no_minimiser_are_not_ok(dtype):
    group = np.arange(120) < 8
    for seed in range(4):
        X, y = sample("count", n=120, seed=seed)
        X, y = np.c_[X, group].astype(dtype), (y * ~group).astype(dtype)
        with pytest.warns(jl.FitWarning, match="SEPARABLE"):
            jl.fit(jl.Model(jl.likelihood(tweedie)), X, y)
        with pytest.warns(jl.FitWarning, match="MAX_STEPS|SEPARABLE"):
            jl.fit(jl.Model(jl.likelihood(zero_inflated, scores=2, support="count")), X, y)


def test_a_cell_with_no_trials_leaves_its_coefficient_undetermined():
    X = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 1]])
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
        result = jl.fit(jl.Model(jl.binomial()), X, [[3, 10], [5, 10], [6, 10], [0, 0]])
    assert_allclose(result.coef, [np.log(7 / 3), np.log(7 / 2), 0], atol=1e-12)


@pytest.mark.parametrize("weights", [None, [1, 1, 0]])
def test_a_table_with_no_trials_says_so(weights):
    y = [[0, 0], [0, 0], [0, 0] if weights is None else [1, 2]]
    with pytest.warns(jl.FitWarning, match="no row has any trials"):
        assert not jl.fit(jl.Model(jl.binomial()), [[0], [1], [2]], y, weights=weights).ok


@pytest.mark.parametrize("likelihood", [jl.poisson(), jl.gamma(2.0)])
@pytest.mark.parametrize("mean", [3.0, -3.0])
def test_a_weak_priors_mean_may_overflow(likelihood, mean):
    rng = np.random.default_rng(0)
    X = np.float32(rng.gamma(2, 20, (60, 1)))
    y = np.float32(1 + rng.poisson(np.exp(X[:, 0] / 100)))
    fit = jl.fit(jl.Model(likelihood, jl.gaussian_prior(100.0, mean=mean)), X, y)
    assert fit.ok and abs(fit.coef[0] - jl.fit(jl.Model(likelihood), X, y).coef[0]) < 1e-6


def test_a_priors_mean_may_balance_a_pin():
    rng = np.random.default_rng(0)
    age, gap = rng.uniform(200, 800, 60), rng.normal(size=60)
    prior = jl.gaussian_prior(np.array([0, 0.1]), mean=np.array([1.0, -1]))
    fit = jl.fit(jl.Model(jl.poisson(), prior), np.c_[age, age - gap], rng.poisson(np.exp(gap)))
    assert fit.steps < 10 and abs(fit.coef[1] + 1) < 0.01


@pytest.mark.parametrize("prior", [None, jl.laplace_prior(np.array([1, 1, np.inf]))])
def test_a_step_of_rounding_does_not_certify_a_rare_level_of_one_label(prior):
    """Weights stand in for a long table: the level has one row in 60,000."""
    rng, level = np.random.default_rng(0), np.arange(60) == 0
    X, weights = rng.normal(size=(300, 60, 3)), np.where(level, 1, 1000)
    X[..., 2], y = level, level | (X[..., 0] + rng.normal(size=(300, 60)) > 0)
    model = jl.Model(jl.probit(), prior)
    fits = jax.vmap(lambda X, y: jl.fit(model, X, y, weights=weights))(np.float32(X), np.float32(y))
    assert set(np.asarray(fits.status)) == {jl.Status.SEPARABLE}
