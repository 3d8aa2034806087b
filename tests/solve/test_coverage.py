"""Directions that only the prior holds, on tables large enough for L-BFGS.

No training score shows an error along them, but a prediction for a new level does.
"""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import PoissonRegressor

import jaxlin as jl

N, D, SITES = 5003, 20, 4
SITE = np.arange(N) * SITES // N
FOLDS = np.arange(SITES)[:, None] == SITE
SETTINGS = [(np.float32, 10.0), (np.float64, 1e3)]


def sites(seed, dtype):
    """The first site has no dummy, so its fold lacks the direction of their sum."""
    rng = np.random.default_rng(seed)
    X, coef = rng.normal(size=(N, D)), 0.1 * rng.normal(size=D)
    X[:, : SITES - 1], coef[: SITES - 1] = FOLDS[1:].T, rng.normal(size=SITES - 1)
    return X.astype(dtype), X @ coef, rng


@pytest.mark.parametrize(("dtype", "scale"), SETTINGS)
@pytest.mark.parametrize("seed", range(3))
def test_a_fold_may_hold_out_a_whole_level(dtype, scale, seed):
    X, score, rng = sites(seed, dtype)
    y = rng.poisson(np.exp(score))
    found = jl.cross_validate(jl.Model(jl.poisson(), jl.gaussian_prior(scale)), X, y, folds=FOLDS)
    assert found.ok
    for held, coef in zip(FOLDS, found.fit.coef, strict=True):
        peer = PoissonRegressor(alpha=scale**-2 / sum(~held), solver="newton-cholesky", tol=1e-12)
        assert_allclose(coef, peer.fit(X[~held].astype(float), y[~held]).coef_, atol=1e-3)


def test_nested_lanes_in_one_program_agree_with_newton():
    X, score, rng = sites(0, np.float64)
    y, weights = score > rng.logistic(size=N), 1.0 * np.stack([np.arange(N) % 4 > 0, SITE < 3])

    def fit(scale, weights, solver=None):
        model = jl.Model(jl.bernoulli(), jl.gaussian_prior(scale))
        return jl.fit(model, X, y, weights=weights, solver=solver or jl.fast())

    scales = np.array([0.1, 1e4])
    lanes = jax.jit(jax.vmap(jax.vmap(fit, (None, 0)), (0, None)))(scales, weights)
    assert lanes.ok.all()
    for i, j in np.ndindex(2, 2):
        assert_allclose(lanes.coef[i, j], fit(scales[i], weights[j], jl.newton()).coef, atol=1e-6)


def _unless_missing(score, y):
    return -y[1] * jl.losses.cross_entropy(score, y[0])


@pytest.mark.parametrize(("dtype", "scale"), [(np.float32, 30.0), (np.float64, 1e4)])
@pytest.mark.parametrize("silenced_by", ["trials", "offset", "own"])
def test_a_column_of_rows_that_say_nothing_keeps_the_priors_mean(dtype, scale, silenced_by):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X, heard = rng.normal(size=(N, D)).astype(dtype), np.arange(N) >= 100
        X[:, 0] = ~heard
        y = heard & (X @ rng.normal(size=D) / 5 > rng.logistic(size=N))
        likelihood, y, offset = {
            "trials": (jl.binomial(), np.c_[y, heard], None),
            "offset": (jl.bernoulli(), y, np.where(heard, 0, -100).astype(dtype)),
            "own": (
                jl.likelihood(_unless_missing, targets=2, log_concave=True),
                np.c_[y, heard],
                None,
            ),
        }[silenced_by]
        fit = jl.fit(jl.Model(likelihood, jl.gaussian_prior(scale)), X, y, offset=offset)
        assert fit.ok and abs(fit.coef[0]) < 1e-2


def _multinomial(score, counts):
    return counts @ jax.nn.log_softmax(jax.numpy.pad(score, (0, 1)))


@pytest.mark.parametrize(("dtype", "scale"), [(np.float32, 30.0), (np.float64, 1e4)])
@pytest.mark.parametrize("silenced_by", ["counts", "offset"])
def test_so_does_one_with_several_scores(dtype, scale, silenced_by):
    rng = np.random.default_rng(0)
    X, heard = rng.normal(size=(N, D)).astype(dtype), np.arange(N)[:, None] >= 100
    X[:, :1] = ~heard
    y = np.eye(3, dtype=dtype)[
        (X @ rng.normal(size=(D, 3)) / 5 + rng.gumbel(size=(N, 3))).argmax(1)
    ]
    if silenced_by == "counts":
        likelihood = jl.likelihood(_multinomial, scores=2, targets=3, log_concave=True)
        y, offset = y * heard, None
    else:  # only one class is on offer
        likelihood, offset = jl.categorical(3), np.where(heard | (y > 0), 0, -100).astype(dtype)
    fit = jl.fit(jl.Model(likelihood, jl.gaussian_prior(scale)), X, y, offset=offset)
    assert fit.ok and np.abs(fit.coef[0]).max() < 1e-2


def test_lanes_inside_shard_map():
    X, score, rng = sites(0, np.float64)
    y, mesh = rng.poisson(np.exp(score)), jax.sharding.Mesh(np.array(jax.devices()[:1]), "lanes")

    def coefs(scale):
        model = jl.Model(jl.poisson(), jl.gaussian_prior(scale))
        return jl.cross_validate(model, X, y, folds=FOLDS, solver=jl.fast()).fit.coef

    specs = {"in_specs": jax.P("lanes"), "out_specs": jax.P("lanes")}
    found = jax.jit(jax.shard_map(jax.vmap(coefs), mesh=mesh, **specs))(np.array([0.1, 10.0]))
    assert_allclose(found[1], coefs(10.0), atol=1e-8)
