"""Lasso paths. The peers' `alpha` is jaxlin's rate over the number of rows."""

from functools import partial
from typing import Any

import jax
import numpy as np

import jaxlin as jl
from experiments.benchmarks.workloads.common import (
    FOLDS,
    Setting,
    Workload,
    data,
    folds_of,
    sklearn,
    squared_error,
)

ACTIVE = 20  # features that matter
TOL = 1e-9


def sparse(setting: Setting, n: int, d: int, *, binary: bool = False) -> tuple:
    """Data with a few true coefficients, in as many rows as make equal folds."""
    X, rng = data(setting, n, d, binary=False)[0], np.random.default_rng([setting.seed, 2])
    X = X[: len(X) - len(X) % FOLDS]
    used = X[:, rng.permutation(X.shape[1])[:ACTIVE]]
    score = used / used.std(axis=0) @ rng.normal(size=used.shape[1]) * 2 / ACTIVE**0.5 + 0.5
    y = score + rng.logistic(size=len(X)) > 0 if binary else score + rng.normal(size=len(X))
    return X, y.astype(X.dtype)


def rates(setting: Setting, X: Any, y: Any, count: int, least: float) -> np.ndarray:
    """Falling from the rate at which every coefficient vanishes, to `least` times that."""
    return np.abs((y - y.mean()) @ X).max() * np.geomspace(1, least, int(count * setting.lanes))


def lasso(rate: Any) -> jl.Model:
    return jl.Model(jl.gaussian(1.0), jl.laplace_prior(rate=rate))


def by_lars(X: Any, y: Any, grid: np.ndarray) -> np.ndarray:
    """The exact path, which is linear between its knots."""
    from sklearn.linear_model import lars_path

    X, alphas = X - X.mean(axis=0), grid / len(y)
    options = {"method": "lasso", "alpha_min": 0.99 * alphas[-1], "max_iter": 10_000}
    knots, _, coefs = lars_path(X, y - y.mean(), Gram="auto", copy_X=False, **options)
    place = np.interp(-alphas, -knots, np.arange(len(knots)))
    before = np.minimum(place.astype(int), len(knots) - 2)
    return (coefs[:, before] + (place - before) * (coefs[:, before + 1] - coefs[:, before])).T


def by_coordinate_descent(X: Any, y: Any, grid: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import lasso_path

    X, y = X - X.mean(axis=0), y - y.mean()
    return lasso_path(X, y, alphas=grid / len(y), tol=TOL, max_iter=100_000)[1].T


def by_skglm(X: Any, y: Any, grid: np.ndarray, estimator: str = "Lasso") -> np.ndarray:
    import skglm

    model, X = getattr(skglm, estimator)(tol=TOL, warm_start=True), np.asfortranarray(X)
    fits = (model.set_params(alpha=rate / len(y)).fit(X, y) for rate in grid)
    return np.array([fit.coef_.flatten() for fit in fits])


PATHS = {"lars_path": by_lars, "lasso_path": by_coordinate_descent, "skglm": by_skglm}


def path(
    setting: Setting, n: int = 10_000, d: int = 200, count: int = 100, least: float = 1e-3
) -> Workload:
    X, y = sparse(setting, n, d)
    grid = rates(setting, X, y, count, least)

    def ours(X: Any, y: Any, rate: Any) -> Any:
        return jl.fit(lasso(rate), X, y, solver=setting.solver).coef

    peers = {name: partial(solve, X, y, grid) for name, solve in PATHS.items()}
    return Workload(jax.vmap(ours, (None, None, 0)), (X, y, grid), peers, 1e-6)


def cross_validation(setting: Setting) -> Workload:
    X, y = sparse(setting, 10_000, 200)
    grid, (folds, splits) = rates(setting, X, y, 100, 1e-3), folds_of(setting, len(y))

    def ours(X: Any, y: Any, folds: Any, rate: Any) -> Any:
        return jl.cross_validate(lasso(rate), X, y, folds=folds, solver=setting.solver).loss

    def by_sklearn() -> Any:
        model = sklearn("LassoCV", alphas=grid / len(splits[0][0]), cv=splits, tol=1e-7)
        return model.fit(X, y).mse_path_

    def by_fold(solve: Any) -> Any:
        def error(seen: Any, target: Any, test: Any) -> Any:
            fitted = solve(seen, target, grid) @ (X[test] - seen.mean(axis=0)).T + target.mean()
            return np.mean((fitted - y[test]) ** 2, axis=1)

        return np.transpose([error(X[train], y[train], test) for train, test in splits])

    peers = {"LassoCV": by_sklearn}
    peers |= {f"{name} loop": partial(by_fold, PATHS[name]) for name in ("lars_path", "skglm")}
    swept = jax.vmap(ours, (None, None, None, 0))
    return Workload(swept, (X, y, folds, grid), peers, 1e-6, answer=squared_error)


def logistic_path(setting: Setting) -> Workload:
    X, y = sparse(setting, 5_000, 100, binary=True)
    grid = rates(setting, X, y, 30, 1e-2)

    def ours(X: Any, y: Any, rate: Any) -> Any:
        model = jl.Model(jl.bernoulli(), jl.laplace_prior(rate=rate))
        return jl.fit(model, X, y, solver=setting.solver).coef

    def by_sklearn(solver: str, **options: Any) -> Any:
        model = sklearn("LogisticRegression", solver=solver, l1_ratio=1, max_iter=5000, **options)
        if model.get_params().get("penalty") == "l2":  # before scikit-learn 1.8
            model.set_params(penalty="l1")
        return [model.set_params(C=1 / rate).fit(X, y).coef_.copy() for rate in grid]

    peers = {
        "saga": partial(by_sklearn, "saga", tol=1e-7, warm_start=True),
        # liblinear penalises its intercept, unless that column is made huge.
        "liblinear": partial(by_sklearn, "liblinear", tol=TOL, intercept_scaling=1e6),
        "skglm": partial(by_skglm, X, y, grid, "SparseLogisticRegression"),
    }
    return Workload(jax.vmap(ours, (None, None, 0)), (X, y, grid), peers, 1e-6, aside="skglm")
