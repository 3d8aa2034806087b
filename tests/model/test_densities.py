import chex
import jax
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import expit
from support import sample

import jaxlin as jl

SCORE, Y, LABEL, COUNT = np.array([[-1.0, 0.0, 2.5], [0.3, -2.0, 9.0], [1, 0, 1], [0, 2, 11]])


@pytest.mark.parametrize(
    ("likelihood", "y", "expected"),
    [
        (jl.gaussian(2), Y, stats.norm(SCORE, 2).logpdf(Y)),
        (jl.bernoulli(), LABEL, stats.bernoulli(expit(SCORE)).logpmf(LABEL)),
        (jl.bernoulli(), 2 * LABEL - 1, stats.bernoulli(expit(SCORE)).logpmf(LABEL)),
        (jl.probit(), LABEL, stats.bernoulli(stats.norm.cdf(SCORE)).logpmf(LABEL)),
        (jl.poisson(), COUNT, stats.poisson(np.exp(SCORE)).logpmf(COUNT)),
        (jl.student_t(3, 2), Y, stats.t(3, SCORE, 2).logpdf(Y)),
        (jl.laplace(2), Y, stats.laplace(SCORE, 2).logpdf(Y)),
    ],
)
def test_log_prob(likelihood, y, expected):
    assert_allclose(likelihood.log_prob(SCORE, y), expected, rtol=1e-12)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-4), (np.float64, 1e-12)])
def test_poisson_keeps_its_digits_at_large_counts(dtype, rtol):
    y = np.repeat([0, 99, 101, 3000, 442_413], 4).astype(dtype)
    score = (np.log(y + 1) + np.tile([0, 1e-3, -0.9, 4], 5)).astype(dtype)
    with mpmath.workdps(40):
        pairs = [(mpmath.mpf(float(s)), int(k)) for s, k in zip(score, y, strict=True)]
        expected = [float(k * s - mpmath.exp(s) - mpmath.loggamma(k + 1)) for s, k in pairs]
    loss, slope, curvature = jl.poisson().terms(score, y)
    mean = np.exp(score.astype(float))
    assert_allclose(-loss, expected, rtol=rtol)
    assert_allclose(slope + y, mean, rtol=rtol)
    assert_allclose(curvature, mean, rtol=rtol)


@pytest.mark.parametrize("likelihood", [jl.huber(0.8, 2.0), jl.student_t(5, 2.0)])
def test_cdf_is_the_integral_of_a_normalised_density(likelihood):
    for end in (-4.0, 0.5, 1.5, 7.0):
        area, _ = integrate.quad(
            lambda y: np.exp(likelihood.log_prob(1.0, y)), -np.inf, end, epsabs=0, epsrel=1e-7
        )
        assert_allclose(
            likelihood.rowwise(likelihood.cdf, np.ones(1), np.full(1, end)), area, rtol=1e-6
        )


def test_prior():
    coef, prior = np.array([0.5, 3.0, 1.0]), jl.gaussian_prior([2, np.inf, 0], mean=1)
    assert_allclose(prior.log_prob(coef), stats.norm(1, 2).logpdf(0.5))
    assert prior.log_prob(coef + 1) == -np.inf
    assert_allclose(prior.precision, [0.25, 0, np.inf])


def test_flat_prior_has_derivatives():
    coef = np.array([1.0, 2.0])
    assert jax.grad(lambda p: jl.gaussian_prior(precision=p).log_prob(coef))(0.0) == -2.5
    assert jax.grad(lambda s: jl.gaussian_prior(s).log_prob(coef))(np.inf) == 0


class TestVariants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_objective(self):
        X, y = sample()
        weights, offset = np.arange(60.0) % 3, X[:, 0] ** 2
        params = jl.Params(np.array([0.1, 0.2, 0.3]), 0.5)
        expected = -weights @ stats.norm(X @ params.coef + 0.5 + offset, 2).logpdf(y)
        expected -= stats.norm(0, 3).logpdf(params.coef).sum()
        X[0], y[3] = np.nan, 1e300

        def value(model, X, y):
            f = jl.objective(model, X, y, weights=weights, offset=offset)
            return jax.value_and_grad(f)(params)

        got, gradient = self.variant(value)(jl.Model(jl.gaussian(2), jl.gaussian_prior(3)), X, y)
        assert_allclose(got, expected)
        chex.assert_tree_all_finite(gradient)

    @chex.variants(with_jit=True, without_jit=True)
    def test_fit_zeroes_the_objectives_gradient(self):
        model, (X, y) = jl.Model(jl.bernoulli(), jl.gaussian_prior(1.0)), sample("binary")
        result = self.variant(jl.fit)(model, X, y)
        gradient = jax.grad(jl.objective(model, X, y))(result.params)
        chex.assert_shape(result.coef, (3,))
        assert max(np.abs(g).max() for g in jax.tree.leaves(gradient)) < 1e-9


def test_targets_outside_the_support_get_no_probability():
    found = jl.categorical(3).log_prob(np.zeros((3, 3)), [5, -1, 1])
    assert_allclose(found, [np.nan, np.nan, -np.log(3)])
    assert jl.negative_binomial(2.0).log_prob(0.0, -1) == stats.nbinom(2, 0.5).logpmf(-1)


def test_numpys_float32_and_a_python_number_do_not_widen_objective():
    f = jl.objective(jl.Model(jl.gaussian(1.0)), np.float32([[0.1], [0.7]]), np.float32([0.3, 0.2]))
    assert f(jl.Params(np.float32([0.3]), 0.1)).dtype == np.float32


def test_objective_has_the_digits_of_parameters_that_are_wider_than_the_data():
    X, y = np.float32([[0.1], [0.7], [1.3]]), np.float32([0.3, 0.2, 1.9])
    found = jl.objective(jl.Model(jl.gaussian(1.0)), X, y)(jl.Params(np.array([0.3]), 0.1))
    residuals = np.float64(y) - 0.3 * np.float64(X[:, 0]) - 0.1
    assert_allclose(found, (residuals @ residuals + 3 * np.log(2 * np.pi)) / 2, rtol=1e-14)
