"""A density that closes over a traced value: right where that can be followed, else warned of."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.scipy.special import betainc
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from support import central_difference, sample

import jaxlin as jl

X, Y = sample()
PARAMS = jl.Params(np.array([0.5, -1.0, 0.2]), 0.3)
RESIDUAL = Y - X @ PARAMS.coef - PARAMS.intercept


@dataclasses.dataclass(frozen=True, eq=False)
class Shifted:
    """It holds its value as a network's layer would, where no search of a closure finds it."""

    by: object

    def __call__(self, score, y, scale=1.0):
        return norm.logpdf(y, score + self.by, scale)


def shifted(by, **declared):
    return jl.Model(jl.likelihood(Shifted(by), mean=lambda score, **_: score + by, **declared))


def in_a_scan(fn):
    return lambda value: jax.lax.scan(lambda _, v: (None, fn(v)), None, value[None])[1][0]


@pytest.mark.parametrize("within", [lambda fn: fn, jax.jit, in_a_scan])
def test_the_objective_and_the_density_have_derivatives_in_it(within):
    def total(values):
        model = shifted(values[0], hyper={"scale": values[1]})
        return jl.objective(model, X, Y)(PARAMS) + model.likelihood.log_prob(0.0, 3.0)

    gaps = RESIDUAL - 0.5
    expected = [2.5 - gaps.sum(), np.sum(1 - gaps**2) + 2.5**2 - 1]
    assert_allclose(jax.grad(within(total))(jnp.array([0.5, 1.0])), expected)


def test_so_have_predictions_and_unrolled_steps():
    fit = jl.fit(shifted(0.0), X, Y)

    def answers(by):
        moved, steps = (
            fit.replace(model=shifted(by)),
            jl.descent(optax.sgd(0.1), max_steps=3, tol=0),
        )
        after = jl.fit(moved.model, X, Y, solver=steps).intercept
        return jnp.array([jl.predict(moved, X)[0], jl.loss(moved, X, Y)[0], after])

    assert_allclose(jax.jacrev(answers)(0.5), central_difference(jax.jit(answers), 0.5, 1), 1e-6)


def test_so_has_a_prior():
    def total(scale):
        own = jl.prior(functools.partial(norm.logpdf, scale=scale))
        return jl.objective(jl.Model(jl.gaussian(1.0), own), X, Y)(PARAMS)

    assert_allclose(jax.grad(total)(2.0), np.sum(1 / 2 - PARAMS.coef**2 / 8))


def test_a_hyperparameter_that_stays_still_needs_no_derivative():
    def density(score, y, shape):
        return jnp.log(betainc(shape, shape, jax.nn.sigmoid(score - y)))

    total = jl.objective(jl.Model(jl.likelihood(density, hyper={"shape": 2.0})), X, Y)
    along = jl.Params(np.zeros(3), 1.0)
    assert_allclose(jax.grad(total)(PARAMS).intercept, central_difference(total, PARAMS, along))


def test_under_jit_least_squares_still_estimates_its_noise():
    def noise(by):
        model = shifted(by, hyper={"scale": None}, quadratic=True)
        return jl.fit(model, X, Y).model.likelihood.hyper["scale"]

    expected = jl.fit(jl.Model(jl.gaussian()), X, Y).model.likelihood.hyper["scale"]
    assert_allclose(jax.jit(noise)(2.0), expected)


@pytest.mark.parametrize("transform", [jax.grad, jax.vmap])
@pytest.mark.parametrize("of_prior", [False, True])
def test_a_fit_warns_that_it_cannot_follow(of_prior, transform):
    def fitted(scale):
        def density(value, y=0.0):
            return -(((value - y) / scale.sum()) ** 2)

        parts = (jl.gaussian(1.0), jl.prior(density)) if of_prior else (jl.likelihood(density),)
        return jl.fit(jl.Model(*parts), X, Y).intercept

    with pytest.raises(UserWarning, match="pass it in hyper"):  # the suite makes warnings errors
        transform(fitted)(np.array([1.0, 2.0]))


def test_no_built_in_pays_for_closures():
    made = jl.gaussian(), jl.bernoulli(), jl.probit(), jl.poisson(), jl.student_t(), jl.huber()
    made += jl.laplace(), jl.negative_binomial(), jl.gamma(), jl.quantile(0.3), jl.binomial()
    assert not any(each.may_close for each in (*made, jl.weighted_gaussian(), jl.categorical(3)))
