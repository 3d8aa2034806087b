import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from scipy.special import expit
from support import flat, sample, with_constant

import jaxlin as jl


@pytest.mark.parametrize(
    ("shape", "scale"), [((20, 3), 0.7), ((5, 8), 0.7), ((5, 8), np.linspace(0, 2, 8))]
)
def test_gaussian_posterior_is_exact(shape, scale):
    (X, y), new = sample("real", *shape), sample("real", 4, shape[1], seed=1)[0]
    result = jl.posterior(jl.Model(jl.gaussian(1.5), jl.gaussian_prior(scale, mean=0.2)), X, y)
    prior, Z = np.diag(np.r_[np.ones(shape[1]) * scale**2, 1e7]), with_constant(X)
    marginal = Z @ prior @ Z.T + 1.5**2 * np.eye(len(y))
    cov = prior - prior @ Z.T @ np.linalg.solve(marginal, Z @ prior)
    flat_intercept = np.log(2 * np.pi * 1e7) / 2
    evidence = stats.multivariate_normal(0.2 * X.sum(1), marginal).logpdf(y) + flat_intercept
    assert_allclose(result.log_evidence, evidence, atol=1e-5)
    assert_allclose(result.cov, cov, atol=1e-5)

    draws = flat(result.sample(jax.random.key(0), 40_000))
    assert_allclose(np.cov(draws.T), cov, atol=0.04 * cov.max())
    mean, variance = (
        jl.predict(result, new),
        np.diag(with_constant(new) @ cov @ with_constant(new).T),
    )
    assert_allclose(mean, jl.score(result, new))
    assert_allclose(
        result.interval(new, level=0.9), stats.norm(mean, variance**0.5).interval(0.9), atol=1e-5
    )
    predictive = stats.norm(mean, (variance + 1.5**2) ** 0.5)
    assert_allclose(result.interval(new, observation=True), predictive.interval(0.95), atol=1e-5)
    assert_allclose(jl.loss(result, new, y[:4]), -predictive.logpdf(y[:4]), atol=1e-5)


def test_laplace_evidence_and_probabilities_match_quadrature():
    X, y = sample("binary", n=300, d=1)
    result = jl.posterior(jl.Model(jl.bernoulli(), jl.gaussian_prior(2.0), intercept=False), X, y)
    w = np.linspace(-3, 3, 2001)
    joint = np.prod(expit(np.outer(w, X[:, 0] * (2 * y - 1))), axis=1) * stats.norm(0, 2).pdf(w)
    assert_allclose(result.log_evidence, np.log(integrate.trapezoid(joint, w)), atol=5e-3)

    new, belief = (
        np.array([[0.0], [1.0], [200.0]]),
        stats.norm(result.fit.coef[0], result.cov[0, 0] ** 0.5),
    )
    expected = [integrate.trapezoid(expit(x * w) * belief.pdf(w), w) for x in new[:, 0]]
    assert_allclose(jl.predict(result, new), expected, rtol=1e-4)
    assert_allclose(jl.loss(result, new, [1, 1, 1]), -np.log(expected), atol=1e-6)
    with pytest.raises(ValueError, match="predict gives the whole distribution"):
        result.interval(new, observation=True)


@pytest.mark.parametrize(
    ("likelihood", "kind"), [(jl.poisson(), "count"), (jl.student_t(), "real")]
)
def test_intervals_for_new_observations_match_simulation(likelihood, kind):
    (X, y), rng = sample(kind), np.random.default_rng(0)
    result = jl.posterior(jl.Model(likelihood), X, y)
    scores = jl.score(result.sample(jax.random.key(0), 200_000), 2 * X[:5])
    draws = (
        rng.poisson(np.exp(scores)) if kind == "count" else scores + rng.standard_t(4, scores.shape)
    )
    expected = np.quantile(draws, [0.1, 0.9], axis=0)
    assert_allclose(result.interval(2 * X[:5], level=0.8, observation=True), expected, atol=0.03)


def test_what_is_undetermined_has_infinite_variance():
    X, y = sample()
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
        result = jl.posterior(jl.Model(jl.gaussian(1.0)), X[:, [0, 0, 1]], y)
    reduced = np.linalg.inv(with_constant(X[:, :2]).T @ with_constant(X[:, :2]))
    assert_allclose(np.diag(result.cov), [np.inf, np.inf, reduced[1, 1], reduced[2, 2]])
    _, upper = result.interval([[1.0, 1, 5], [1, 2, 5]])
    assert_array_equal(np.isinf(upper), [False, True])
    assert np.isnan(result.log_evidence)


def test_batched_results_and_weights_as_repeats():
    (X, y), counts = sample("binary", n=30), np.arange(30) % 3
    Xs, ys = np.stack([X, X.repeat(counts, 0), X]), np.stack([y, y.repeat(counts), X[:, 0] > 0])
    weights = np.stack([counts, np.ones(30), np.ones(30)])
    lanes = jax.jit(
        jax.vmap(lambda X, y, w: jl.posterior(jl.Model(jl.bernoulli()), X, y, weights=w))
    )
    result = lanes(Xs, ys, weights)
    for value in (result.cov, result.log_evidence, jl.predict(result, X), result.interval(X)[0]):
        assert_allclose(value[0], value[1], rtol=1e-8)
    assert result.status[2] == jl.Status.SEPARABLE and np.isinf(np.diag(result.cov[2])).all()
    assert result.sample(jax.random.key(0), 7).coef.shape == (3, 7, 3)


@pytest.mark.parametrize(("kind", "shape"), [("binary", (30, 3)), ("real", (5, 8))])
def test_gradients_of_evidence_and_loo(kind, shape):
    (X, y), rng = sample(kind, *shape), np.random.default_rng(0)
    dX, dw = rng.normal(size=shape), rng.normal(size=shape[0])

    def criteria(t):
        likelihood = jl.bernoulli() if kind == "binary" else jl.gaussian(1 + t[3])
        problem = jl.Model(likelihood, jl.gaussian_prior(0.8 + t[0])), X + t[1] * dX, y
        weights = 1.5 + t[2] * dw
        evidence = jl.posterior(*problem, weights=weights).log_evidence
        return (jnp.stack([evidence, jl.loo(*problem, weights=weights).mean_loss]),) * 2

    points = 1e-5 * np.r_[np.zeros((1, 4)), np.eye(4), -np.eye(4)]
    jacobian, value = jax.jit(jax.vmap(jax.jacrev(criteria, has_aux=True)))(points)
    assert_allclose(jacobian[0].T, (value[1:5] - value[5:]) / 2e-5, atol=1e-6)


@pytest.mark.parametrize("verb", [jl.posterior, jl.loo, jl.summary, jl.tune])
def test_absolute_loss_has_no_curvature(verb):
    with pytest.raises(ValueError, match="needs curvature"):
        verb(jl.Model(jl.laplace(), jl.gaussian_prior(1)), *sample())


def test_parameters_that_the_prior_excludes_are_refused():
    model, (X, y) = jl.Model(jl.gaussian(1.0), jl.gaussian_prior([1.0, 1.0, 0.0])), sample()
    assert jl.posterior(model, X, y, at=jl.Params(np.array([1.0, 1.0, 0.0]), 0.0)).ok
    with pytest.raises(ValueError, match="pinned"):
        jl.posterior(model, X, y, at=jl.Params(np.ones(3), 0.0))
