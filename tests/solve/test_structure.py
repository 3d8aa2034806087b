"""What makes sweeps fast, tested on the compiled program and never on the clock."""

import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import compilations, largest_array, program, sample

import jaxlin as jl
from jaxlin._input.data import read
from jaxlin._jax import lanes
from jaxlin._jax.devices import on_cpu
from jaxlin._jax.pytree import Static
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods import lbfgs
from jaxlin._problem.assemble import make_problem
from jaxlin._problem.factoring import Point, curvature
from jaxlin._problem.products import SEGMENT

N, D, LANES = 1500, 24, 37
SCALES = np.logspace(-2, 1, LANES)


def test_new_values_do_not_compile():
    X, y = sample()
    jl.fit(jl.Model(jl.gaussian(1), jl.gaussian_prior(1)), X, y)
    with compilations() as seen:
        for value in (2, 0.5, np.float32(3)):
            jl.fit(jl.Model(jl.gaussian(value), jl.gaussian_prior(precision=value)), X + value, y)
    assert not seen


@pytest.mark.parametrize("verb", [jl.fit, jl.loo])
def test_ridge_lanes_share_the_work_on_x(verb):
    def lane(X, y, scale):
        return verb(jl.Model(jl.gaussian(scale), jl.gaussian_prior(1 / scale)), X, y * scale)

    text = program(jax.vmap(lane, (None, None, 0)), *sample(n=N, d=D), SCALES)
    assert largest_array(text) < 4 * LANES * N
    assert not re.search(rf"f64\[{LANES},({D}|{D + 1}),({D}|{D + 1})\]\S* (dot|custom-call)", text)
    decompositions = re.findall(r".*custom-call.*ges(?:dd|vd).*", text)
    assert decompositions and not any("while" in line for line in decompositions)


@pytest.mark.parametrize("solver", [None, jl.fast()])
def test_targets_share_their_leverages(solver):
    def lane(X, y, scale):
        model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(scale))
        return jl.loo(model, X, y, solver=solver).mean_loss

    X, Y = sample(n=N, d=D)[0], np.zeros((7, N))
    nested = jax.vmap(jax.vmap(lane, (None, None, 0)), (None, 0, None))
    text = jax.jit(nested).lower(X, Y, SCALES).as_text()
    products = re.findall(rf"dot_general.*\(tensor<(\w+)>, tensor<{N}x{D + 1}xf64>\)", text)
    assert f"{LANES}x{D + 1}xf64" in products and f"7x{LANES}x{D + 1}xf64" not in products


def test_a_posterior_under_jit_factors_once():
    def covariance(X, y, prior):
        return jl.posterior(jl.Model(jl.gaussian(1.0), prior), X, y, solver=jl.fast()).cov

    text = program(covariance, *sample(), jl.correlated_prior(np.eye(3)))
    assert len(re.findall(r'custom_call_target="\S*(potrf|cholesky)', text)) == 1


def test_folds_and_priors_build_no_array_of_lanes_by_n_by_d(monkeypatch):
    monkeypatch.setattr(lanes, "ACCELERATOR_ROOM", lanes.CPU_ROOM)
    X, y = sample("binary", N, D)
    folds = jl.kfold(jax.random.key(0), N, 3)

    def lane(X, y, scale):
        return jl.cross_validate(
            jl.Model(jl.bernoulli(), jl.gaussian_prior(scale)), X, y, folds=folds
        )

    text = program(jax.vmap(lane, (None, None, 0)), X, y, SCALES)
    assert largest_array(text) <= 3 * LANES * (N if on_cpu() else N + -N % SEGMENT)


def test_folds_that_step_together_match_separate_fits():
    X, y = sample("binary", N, D)
    folds, scales = jl.kfold(jax.random.key(0), N, 3), np.array([0.1, np.inf, 0, -1])

    def lane(scale, solver=None):
        model = jl.Model(jl.bernoulli(), jl.gaussian_prior(scale, mean=0.3))
        return jl.cross_validate(model, X, y, folds=folds, solver=solver)

    together = jax.jit(jax.vmap(lane))(scales)
    separate = [lane(scale, jl.newton()).fit.coef for scale in scales[:3]]
    assert_allclose(together.fit.coef[:3], separate, atol=1e-8)
    assert together.status.tolist() == [jl.Status.CONVERGED] * 3 + [jl.Status.INVALID_INPUT]


def test_rare_labels_renew_the_gram_matrix(monkeypatch):
    X, y = sample(n=6000, d=60)
    y = 1.0 * (y > np.quantile(y, 0.985))

    def fits(solver, scales=(1.0, 10.0)):
        def lane(scale):
            return jl.fit(jl.Model(jl.bernoulli(), jl.gaussian_prior(scale)), X, y, solver=solver)

        return jax.vmap(lane)(np.array(scales))

    renewed, compiled = fits(jl.fast()), jax.jit(lambda: fits(jl.fast()))()
    assert renewed.ok.all() and compiled.steps.tolist() == renewed.steps.tolist()
    for found in (renewed, compiled):
        assert_allclose(found.coef, fits(jl.newton()).coef, atol=1e-7)
    monkeypatch.setattr(lbfgs.LBFGS, "renew", first_gram_only(lbfgs.LBFGS.renew))
    assert renewed.steps.max() < 0.8 * fits(jl.fast()).steps.max()


def first_gram_only(renew):
    return lambda self, problem, state: state if state.steps else renew(self, problem, state)


def test_nested_lanes_match_separate_fits():
    X, y = sample("binary", N, D)
    weights, scales = np.random.default_rng(0).poisson(1, (2, N)) * 1.0, np.array([0.1, np.inf, 0])

    def lane(weights, scale, solver=None):
        model = jl.Model(jl.bernoulli(), jl.gaussian_prior(scale))
        return jl.fit(model, X, y, weights=weights, solver=solver).coef

    nested = jax.jit(jax.vmap(jax.vmap(lane, (None, 0)), (0, None)))(weights, scales)
    assert_allclose(nested, [[lane(w, s, jl.newton()) for s in scales] for w in weights], atol=1e-9)


def test_only_hard_lanes_of_a_large_problem_escalate():
    X, y = sample(n=N, d=D)
    twins = np.c_[X[:, :-1], X[:, 0] + 1e-9 * X[:, -1]]
    fits = jax.jit(jax.vmap(lambda X: jl.fit(jl.Model(jl.gaussian()), X, y)))(np.stack([X, twins]))
    assert fits.steps[0] == 1 < fits.steps[1]
    assert_allclose(fits.coef[1, -1] * 1e-9, fits.coef[0, -1], rtol=1e-5)


def test_wide_data_needs_no_d_by_d_matrix():
    X, y = sample(n=20, d=3000)

    def lane(X, scale):
        return jl.fit(jl.Model(jl.gaussian(1.0), jl.gaussian_prior(scale)), X, y).coef

    compiled = jax.jit(jax.vmap(lane, (None, 0))).lower(X, np.ones(2)).compile()
    assert largest_array(compiled.as_text()) < 3 * X.size
    Z = X - X.mean(0)
    expected = [Z.T @ np.linalg.solve(Z @ Z.T + np.eye(20), y), np.linalg.pinv(Z, 1e-10) @ y]
    assert_allclose(compiled(X, np.array([1, np.inf])), expected, atol=1e-12)


def test_many_sound_float32_columns_keep_the_shared_factorisation():
    n, d, rng = 2000, 200, np.random.default_rng(0)
    correlation = 0.7 ** np.abs(np.subtract.outer(np.arange(d), np.arange(d)))
    X = (rng.normal(size=(n, d)) @ np.linalg.cholesky(correlation).T).astype(np.float32)
    model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1.0))
    problem = jax.jit(make_problem)(model, read(model, X, X[:, 0]).data)
    fast = curvature(Point(problem, np.zeros(d + 1, X.dtype), np.True_, fast=Static(True)))
    Z = np.c_[X - X.mean(axis=0, dtype=float), np.ones(n)]
    hessian = Z.T @ Z + np.diag(np.r_[np.ones(d), 0])
    root = np.asarray(fast.basis, float) * np.sqrt(fast.variance)
    error = np.linalg.norm(root.T @ hessian @ root - np.eye(d + 1), 2)
    assert error < fast.error < tolerances(X).factor
