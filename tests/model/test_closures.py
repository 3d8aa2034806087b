"""A density that closes over a traced value acts as one that has it in `hyper`."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from support import sample

import jaxlin as jl

X, Y = sample()
PARAMS = jl.Params(np.array([0.5, -1.0, 0.2]), 0.3)
RESIDUAL = Y - X @ PARAMS.coef - PARAMS.intercept
SHIFTS = np.array([0.5, 2.0])


@dataclasses.dataclass(frozen=True)
class Shifted:
    """It holds its value as a network's layer would, where no search of a closure finds it."""

    by: object

    def __call__(self, score, y):
        return jax.scipy.stats.norm.logpdf(y, score + self.by)


def shifted(by):
    def mean(score):
        return score + by

    return jl.Model(jl.likelihood(Shifted(by), mean=mean, quadratic=True))


def in_a_scan(fn):
    return lambda value: jax.lax.scan(lambda _, v: (None, fn(v)), None, value[None])[1][0]


@pytest.mark.parametrize("within", [lambda fn: fn, jax.jit, in_a_scan])
def test_the_objective_and_the_density_have_derivatives_in_it(within):
    def total(by):
        model = shifted(by)
        return jl.objective(model, X, Y)(PARAMS) + model.likelihood.log_prob(0.0, 3.0)

    expected = -np.sum(RESIDUAL - 0.5) + 2.5
    assert_allclose(jax.grad(within(total))(jnp.array(0.5)), expected)


def test_fits_and_predictions_follow_it():
    def answers(by):
        fit = jl.fit(shifted(by), X, Y)
        return fit.intercept, jl.predict(fit, X)[0]

    theta = np.linalg.lstsq(np.c_[X, np.ones(len(X))], Y)[0]
    for by in (SHIFTS, np.array([1, 3])):
        intercepts, means = jax.vmap(answers)(by)
        assert_allclose(intercepts, theta[-1] - by)
        assert_allclose(means, X[0] @ theta[:-1] + theta[-1])
    assert_allclose(jax.jacfwd(answers)(0.5), [-1, 0], atol=1e-12)


def test_a_prior_follows_it_beside_its_own_hyperparameters():
    def density(coef, centre, scales):
        return jax.scipy.stats.norm.logpdf(coef, centre, scales.sum())

    def log_prob(scales):
        own = jl.prior(functools.partial(density, scales=scales), hyper={"centre": 1.0})
        return own.log_prob(PARAMS.coef)

    value, slopes = jax.value_and_grad(log_prob)(SHIFTS)
    assert_allclose(value, norm.logpdf(PARAMS.coef, 1, 2.5).sum())
    assert_allclose(slopes, np.sum((PARAMS.coef - 1) ** 2 / 2.5**3 - 1 / 2.5))


def test_a_model_that_leaves_jit_keeps_the_value_and_no_tracer():
    with jax.checking_leaks():
        likelihood = jax.jit(shifted)(2.0).likelihood
    assert_allclose(likelihood.log_prob(np.float32(0), np.float32(1)), norm.logpdf(1, 2), 1e-6)


def test_keys_and_functions_that_go_unused_are_left_alone():
    def log_prob(key, scale):
        def density(score, y, df):
            return -((y - score - jax.random.normal(key)) ** 2) / scale / df

        own = jl.likelihood(density, hyper={"df": 2.0}, mean=jax.nn.sigmoid)  # it takes no df
        return own.log_prob(0.0, 1.0)

    for key in (jax.random.key(2**31 + 1), jax.random.PRNGKey(2**31 + 1)):
        assert_allclose(jax.jit(log_prob)(key, 3.0), -((1 - jax.random.normal(key)) ** 2) / 6)


def test_inside_shard_map_it_is_warned_of():
    def made(by):
        shifted(by)
        return by

    mesh, lanes = (
        jax.sharding.Mesh(np.array(jax.devices()[:1]), "i"),
        jax.sharding.PartitionSpec("i"),
    )
    with pytest.warns(UserWarning, match="pass it in hyper"):
        jax.jit(jax.shard_map(jax.vmap(made), mesh=mesh, in_specs=lanes, out_specs=lanes))(SHIFTS)
