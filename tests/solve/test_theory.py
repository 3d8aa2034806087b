"""The worked numbers of the course material."""

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from support import flat, sample, with_constant

import jaxlin as jl

HOUSES = np.array([[2104, 3], [1600, 3], [2400, 3], [1416, 2], [3000, 4]])
PRICES = np.array([400, 330, 369, 232, 540])
KEY = jax.random.key(0)


def test_least_squares_is_the_gaussian_mle():
    result = jl.fit(jl.Model(jl.gaussian()), [[1], [2], [4]], [1, 3, 3])
    assert_allclose(flat(result.params), [4 / 7, 1])
    assert_allclose(result.model.likelihood.hyper["scale"] ** 2, 8 / 21)
    assert result.model.likelihood.estimated


def test_no_residual_freedom_leaves_the_noise_unknown():
    result = jl.fit(jl.Model(jl.gaussian()), [[1], [2], [4]], [1, 3, 3], weights=[1, 1, 0])
    assert_allclose(flat(result.params), [2, -1])
    assert np.isnan(result.model.likelihood.hyper["scale"])


def test_normal_equation_and_weighted_sum_of_targets():
    model, Z = jl.Model(jl.gaussian()), with_constant(HOUSES)
    result = jl.fit(model, HOUSES, PRICES)
    assert_allclose(flat(result.params), np.linalg.solve(Z.T @ Z, Z.T @ PRICES))
    weights = jl.target_weights(model, HOUSES, [[2000, 3]])
    assert_allclose(weights @ PRICES, jl.predict(result, [[2000, 3]]))
    assert_allclose(weights.sum(), 1)


def test_textbook_ridge_penalises_the_constant():
    Z = jl.features.constant(HOUSES)
    result = jl.fit(jl.Model(jl.gaussian(6), jl.gaussian_prior(3), intercept=False), Z, PRICES)
    assert_allclose(result.coef, np.linalg.solve(Z.T @ Z + 4 * np.eye(3), Z.T @ PRICES))
    assert result.params.intercept is None and result.intercept == 0


def test_a_cubed_residual_has_no_minimiser():
    cubed = jl.likelihood(lambda score, y: -((score - y) ** 3))
    with pytest.warns(jl.FitWarning, match="MAX_STEPS|DIVERGED"):
        jl.fit(jl.Model(cubed), *sample())


@pytest.mark.parametrize(
    ("likelihood", "y", "error"),
    [(jl.gaussian(1.0), 3.0, lambda s: 3 - s), (jl.bernoulli(), -1, lambda s: -(1 - expit(-s)))],
)
def test_sgd_takes_the_textbook_step(likelihood, y, error):
    x, w = np.array([1.0, -2.0]), np.zeros(2)
    solver = jl.descent(optax.sgd(0.1), batch_size=1, key=KEY, max_steps=3, tol=0)
    result = jl.fit(jl.Model(likelihood, intercept=False), [x, x], [y, y], solver=solver)
    for _ in range(3):
        w += 0.1 * error(w @ x) * x
    assert_allclose(result.coef, w)


def test_the_perceptron_ends_with_no_mistakes():
    X, _ = sample()
    y = np.sign(X[:, 0])
    X[:, 0] += y / 4
    rule = jl.likelihood(lambda score, y: -jl.losses.perceptron(score, y), support="binary")
    solver = jl.descent(optax.sgd(1.0), batch_size=1, key=KEY, tol=0, record=True)
    result = jl.fit(jl.Model(rule), X, y, solver=solver)
    assert abs(result.history.params.intercept[1]) == 1
    assert (jl.classify(result, X) == y).all()


def test_target_weights_take_a_design_and_refuse_what_is_not_linear():
    homes = pd.DataFrame({"price": PRICES, "area": np.asarray(HOUSES)[:, 0]})
    data, model = jl.frames.design("price ~ area", homes), jl.Model(jl.gaussian(1.0))
    weights = jl.target_weights(model, data, data)
    assert_allclose(weights @ data.y, jl.predict(jl.fit(model, data), data))
    for other in (model.replace(prior=jl.laplace_prior(1.0)), jl.Model(jl.weighted_gaussian())):
        with pytest.raises(ValueError, match="linear in y only"):
            jl.target_weights(other, HOUSES, HOUSES)


def test_target_weights_refuse_a_likelihood_that_transforms_y():
    bent = jl.likelihood(lambda score, y: -((jax.numpy.arcsinh(y) - score) ** 2), quadratic=True)
    with pytest.raises(ValueError, match="linear in y"):
        jl.target_weights(jl.Model(bent), HOUSES, HOUSES)


def test_target_weights_need_no_offset_for_the_new_rows():
    frame = pd.DataFrame({"y": [1.0, 3, 2], "x": [0.0, 1, 3], "o": [5.0, 0, 1]})
    model = jl.Model(jl.gaussian())
    data, X = jl.frames.design("y ~ x + offset(o)", frame), np.c_[frame["x"]]
    assert_allclose(jl.target_weights(model, data, X), jl.target_weights(model, X, X))
