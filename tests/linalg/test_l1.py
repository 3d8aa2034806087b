"""The solvers of a quadratic plus an L1 penalty, against scikit-learn and the definition."""

from typing import NamedTuple

import jax
import numpy as np
import pytest
from sklearn.linear_model import ElasticNet, lars_path

from jaxlin._linalg import active_set, fista, working_set
from jaxlin._linalg.l1 import Quadratic

P = 24


class Columns(NamedTuple):
    X: jax.Array
    ridge: float = 0.0

    def __matmul__(self, v):
        return (self.X @ v) @ self.X + self.ridge * v

    def diagonal(self):
        return (self.X**2).sum(axis=0) + self.ridge

    def block(self, places):
        return self.X[:, places].T @ self.X[:, places] + self.ridge * np.eye(len(places))


def design(kind, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(12 if kind in ("wide", "binary") else 80, P))
    X = {
        "correlated": 0.1 * X + rng.normal(size=(len(X), 1)),
        "scaled": X * np.logspace(-6, 6, P),
        "duplicated": X[:, rng.integers(0, P // 2, P)] * rng.choice([1, -1, 2, 0], P),
        "binary": 1.0 * (X > 0),
        "low rank": X[:, :4] @ rng.normal(size=(4, P)),
    }.get(kind, X)
    signal = X[:, :4] / (X[:, :4].std(axis=0) + 1e-9) @ rng.normal(size=4)
    return X, np.round(signal + rng.normal(size=len(X)))


def least_squares(hessian, X, y):
    return Quadratic(hessian, -y @ X, np.zeros(X.shape[1]), 2e-15 * np.linalg.norm(y))


def assert_optimal(X, y, rate, theta):
    pull, slack = (y - X @ theta) @ X, 1e-11 * np.linalg.norm(X, axis=0) * np.linalg.norm(y)
    assert np.all(np.abs(pull) <= rate + slack)
    assert np.all((np.abs(pull - np.copysign(rate, theta)) <= slack) | (theta == 0))


solve, factored = jax.jit(active_set.minimise), jax.jit(active_set.factored)


@pytest.mark.parametrize("kind", ["plain", "correlated", "wide"])
def test_active_set_follows_lars(kind):
    X, y = design(kind, 0)
    knots, _, coefs = lars_path(X, y, method="lasso")
    point = active_set.empty(np.zeros(P))
    knots, coefs = (np.concatenate([a[:1], (a[1:] + a[:-1]) / 2]) for a in (knots, coefs.T))
    for knot, coef in zip(knots, coefs, strict=True):
        found, point = solve(least_squares(X.T @ X, X, y), np.full(P, knot * len(y)), point)
        assert found.optimal and not found.dependent.any()
        np.testing.assert_allclose(found.theta, coef, atol=1e-9)
        np.testing.assert_array_equal(found.theta == 0, np.abs(coef) < 1e-12)


@pytest.mark.parametrize("kind", ["correlated", "scaled", "duplicated", "binary", "low rank"])
def test_active_set_ends_from_any_start_with_flat_and_pinned_coordinates(kind):
    for seed in range(10):
        (X, y), rng = design(kind, seed), np.random.default_rng(seed)
        quadratic, point = least_squares(X.T @ X, X, y), active_set.empty(np.zeros(P))
        for share in rng.permutation(np.geomspace(1, 1e-5, 6)):
            rate = share * np.abs(y @ X).max() * rng.choice([0, 1, np.inf], P, p=[0.1, 0.8, 0.1])
            guess = rng.normal(size=P) / (X.std(axis=0) + 1)
            for start in (point, factored(X.T @ X, guess)):
                found, point = solve(quadratic, rate, start)
                assert found.optimal
                assert_optimal(X, y, rate, np.asarray(found.theta))


def test_a_non_zero_that_cannot_be_active_is_reported_as_dependent():
    for rng in map(np.random.default_rng, range(20)):
        X = np.concatenate([np.eye(12)[rng.permutation(240) % 12] for _ in range(2)], axis=1)
        X, rate = X - X.mean(axis=0), np.full(P, 0.1)
        theta = rng.permutation(np.resize([1.0, -1], 12))[np.arange(P) % 12]
        gradient = -rate * np.sign(theta) + 4e-13 * rng.normal(size=P)
        quadratic = Quadratic(X.T @ X, gradient, theta, np.float64(1e-13))
        found, point = solve(quadratic, rate, active_set.empty(theta))
        left_out = (found.theta != 0) & ~point.active
        assert left_out.any() and found.dependent[left_out].all()


def test_an_unbounded_problem_is_not_optimal():
    quadratic = Quadratic(np.ones((P, P)), np.arange(1.0 * P), np.zeros(P), np.float64(0))
    assert not solve(quadratic, np.ones(P), active_set.empty(np.zeros(P)))[0].optimal


@pytest.mark.parametrize(("ridge", "share"), [(0.0, 0.01), (50.0, 0.05)])
def test_many_coordinates_need_no_square_matrix(ridge, share):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 600))
    y = X[:, :5].sum(axis=1) + rng.normal(size=30)
    rate, quadratic = (
        np.full(600, share * np.abs(y @ X).max()),
        least_squares(Columns(X, ridge), X, y),
    )
    penalty = {"alpha": (rate[0] + ridge) / 30, "l1_ratio": rate[0] / (rate[0] + ridge)}
    theirs = ElasticNet(**penalty, fit_intercept=False, tol=1e-13, max_iter=10**6).fit(X, y).coef_
    found = jax.jit(working_set.minimise, static_argnums=3)(quadratic, rate, np.zeros(600), 50)
    assert found.optimal == (np.count_nonzero(theirs) < 50) == (ridge == 0)
    if ridge:
        found = jax.jit(fista.minimise)(quadratic, rate, found.theta, np.full(600, ridge))
    assert found.optimal and not found.dependent.any()
    np.testing.assert_allclose(found.theta, theirs, atol=1e-8)
    np.testing.assert_array_equal(found.theta == 0, theirs == 0)
