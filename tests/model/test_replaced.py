"""Models and fits are plain dataclasses of arrays, and users change their fields."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from support import sample

import jaxlin as jl

X, Y = sample()


@pytest.mark.parametrize("intercept", [np.arange(3.0), np.ones(1), 2.0, None])
def test_a_fit_with_many_parameters_predicts_for_each(intercept):
    """There are as many as features, so a product the wrong way round would go unnoticed."""
    fit = jl.fit(jl.Model(jl.bernoulli(), intercept=intercept is not None), X, Y > 0)
    many = dataclasses.replace(fit, params=jl.Params(X[:3].tolist(), intercept))
    score = (X @ X[:3].T + (0 if intercept is None else intercept)).T
    assert_allclose(jl.score(many, X), score)
    assert_allclose(jl.predict(many, X), expit(score))
    assert_allclose(jl.loss(many, X, Y > 0), np.logaddexp(0, -np.sign(Y) * score))
    assert_allclose(jl.classify(many, X), score > 0)


def normal(score, y, scale):
    return jax.scipy.stats.norm.logpdf(y, score, scale)


def own_gaussian(scale):
    return jl.likelihood(normal, hyper={"scale": scale}, quadratic=True)


@pytest.mark.parametrize("make", [jl.gaussian, own_gaussian])
@pytest.mark.parametrize(("before", "after"), [(None, 2.0), (1.0, None)])
def test_a_replaced_scale_counts_as_if_it_had_been_given(make, before, after):
    replaced = dataclasses.replace(make(before), hyper={"scale": after})
    assert jax.tree.structure(make(before).with_scale(after)) == jax.tree.structure(make(after))
    found, expected = (
        jl.posterior(jl.Model(each), X, Y) for each in (replaced, jl.gaussian(after))
    )
    assert_allclose(found.cov, expected.cov)


def test_an_unknown_scale_may_leave_out_its_normaliser():
    def squares(score, y, scale):
        return -(((y - score) / scale) ** 2) / 2

    own = jl.likelihood(squares, hyper={"scale": None}, quadratic=True)
    found, expected = (jl.posterior(jl.Model(each), X, Y) for each in (own, jl.gaussian()))
    assert_allclose(found.cov, expected.cov)


def test_a_fit_holds_only_jax_arrays():
    model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(np.ones(3)))
    for fit in jl.fit(model, X, Y), jl.posterior(model, X, Y).fit, jl.tune(model, X, Y):
        assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(fit.model))
        assert isinstance(fit.model.prior.scale, jax.Array)
    default = jl.fit(jl.Model(jl.huber()), X, Y).model.likelihood.hyper["scale"]
    assert round(default.block_until_ready(), 2) == 1 and default.at[()].add(1) == 2


def test_shapes_may_be_symbolic():
    def mapped(X):
        features = jl.features.constant(jl.features.polynomial(X, 2))
        return features, jl.losses.squared(X[:, 0], X[:, 1])

    def path(scale):
        return jl.fit(jl.Model(jl.gaussian(1.0), jl.gaussian_prior(scale)), X, Y).coef

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), float)
    for found, expected in zip(
        jax.export.export(jax.jit(mapped))(rows).call(X), mapped(X), strict=True
    ):
        assert_allclose(found, expected)
    assert jax.eval_shape(jax.vmap(path), rows).shape == rows.shape


def test_a_scale_with_an_exponent_is_not_taken_for_a_deviation():
    def density(score, y, scale, power):
        return jax.scipy.stats.norm.logpdf(y, score, scale**power)

    own = jl.likelihood(density, hyper={"scale": None, "power": 0.5}, quadratic=True)
    found, usual = (jl.fit(jl.Model(each), X, Y).model.likelihood for each in (own, jl.gaussian()))
    assert_allclose(found.hyper["scale"], usual.hyper["scale"] ** 2)
