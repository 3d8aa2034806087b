"""Logistic regression."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxlin as jl
from experiments.benchmarks.workloads.common import (
    Setting,
    Workload,
    data,
    folds_of,
    glum,
    logistic_regression_cv,
    penalties,
    sklearn,
)

SOLVERS = ("newton-cholesky", "lbfgs")


def logistic(penalty: Any) -> jl.Model:
    return jl.Model(jl.bernoulli(), jl.gaussian_prior(precision=penalty))


def logistic_peers(X: Any, y: Any) -> dict[str, Callable[[], Any]]:
    """Each solver at the loosest power of ten that can agree to 1e-6."""

    def by_sklearn(solver: str, tol: float) -> Any:
        return sklearn("LogisticRegression", solver=solver, tol=tol).fit(X, y).coef_[0]

    def by_glum() -> Any:
        return glum(family="binomial", alpha=1 / len(y), gradient_tol=1e-7).fit(X, y).coef_

    return {
        "newton-cholesky": partial(by_sklearn, "newton-cholesky", 1e-8),
        "lbfgs": partial(by_sklearn, "lbfgs", 1e-8),
        "glum": by_glum,
    }


def one(setting: Setting) -> Workload:
    X, y = data(setting, 200_000, 50, binary=True)

    def ours(X: Any, y: Any) -> Any:
        return jl.fit(logistic(1.0), X, y, solver=setting.solver).coef

    return Workload(ours, (X, y), logistic_peers(X, y), 1e-6)


def one_mle(setting: Setting) -> Workload:
    X, y = data(setting, 200_000, 50, binary=True)

    def by_statsmodels() -> Any:
        from statsmodels.api import Logit

        return Logit(y, np.c_[X, np.ones(len(y))]).fit(disp=0).params[:-1]

    def by_sklearn() -> Any:
        model = sklearn("LogisticRegression", C=np.inf, solver="newton-cholesky", tol=1e-8)
        return model.fit(X, y).coef_[0]

    def ours(X: Any, y: Any) -> Any:
        return jl.fit(jl.Model(jl.bernoulli()), X, y, solver=setting.solver).coef

    peers = {"newton-cholesky": by_sklearn, "statsmodels": by_statsmodels}
    return Workload(ours, (X, y), peers, 1e-6)


def many_small(setting: Setting) -> Workload:
    Xs, ys = data(setting, 200, 10, binary=True, sets=(int(2000 * setting.lanes),))

    def ours(X: Any, y: Any) -> Any:
        return jl.fit(logistic(1.0), X, y, solver=setting.solver).coef

    def loop(name: str) -> Any:
        return [logistic_peers(X, y)[name]() for X, y in zip(Xs, ys, strict=True)]

    peers = {f"{name} loop": partial(loop, name) for name in (*SOLVERS, "glum")}
    return Workload(jax.vmap(ours), (Xs, ys), peers, 1e-6)


def bootstrap(setting: Setting) -> Workload:
    (X, y), rng = data(setting, 5_000, 20, binary=True), np.random.default_rng(setting.seed)
    draws = rng.multinomial(len(y), np.full(len(y), 1 / len(y)), int(200 * setting.lanes))
    weights = draws.astype(X.dtype)

    def ours(X: Any, y: Any, weights: Any) -> Any:
        return jl.fit(logistic(1.0), X, y, weights=weights, solver=setting.solver).coef

    def loop(solver: str) -> Any:
        model = sklearn("LogisticRegression", solver=solver, tol=1e-8, warm_start=True)
        return [model.fit(X, y, sample_weight=each).coef_.copy() for each in weights]

    peers = {f"{solver} loop": partial(loop, solver) for solver in SOLVERS}
    return Workload(jax.vmap(ours, (None, None, 0)), (X, y, weights), peers, 1e-6)


def cross_validation(setting: Setting) -> Workload:
    (X, y), grid = data(setting, 10_000, 100, binary=True), penalties(setting, 32)
    folds, splits = folds_of(setting, len(y))

    def ours(X: Any, y: Any, folds: Any, penalty: Any) -> Any:
        return jl.cross_validate(logistic(penalty), X, y, folds=folds, solver=setting.solver).loss

    def glum_fold(train: Any, test: Any) -> Any:
        alphas = grid[::-1] / len(train)
        model = glum(family="binomial", alpha=alphas, alpha_search=True, gradient_tol=1e-7)
        model.fit(X[train], y[train])
        score = X[test] @ model.coef_path_.T + model.intercept_path_
        return np.logaddexp(0, (1 - 2 * y[test, None]) * score).mean(axis=0)[::-1]

    # With rare labels, lbfgs stops short of agreeing even at a tolerance of 1e-9.
    solvers, tol = (SOLVERS, 1e-8) if setting.variant == "rare" else (SOLVERS[::-1], 1e-7)
    by_sklearn = partial(logistic_regression_cv, X, y, splits, grid, tol=tol)
    peers = {f"LogisticRegressionCV {s}": partial(by_sklearn, s) for s in solvers}
    peers["glum path"] = lambda: np.transpose([glum_fold(*split) for split in splits])
    return Workload(jax.vmap(ours, (None, None, None, 0)), (X, y, folds, grid), peers, 1e-6)
