"""Softmax regression with ten classes."""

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
    logistic_regression_cv,
    new_scores,
    penalties,
    sklearn,
)

CLASSES = 10
SOLVERS = ("lbfgs", "newton-cg", "newton-cholesky")


def softmax(penalty: Any) -> jl.Model:
    return jl.Model(jl.categorical(CLASSES), jl.gaussian_prior(precision=penalty))


def labelled(setting: Setting, n: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    """Labels drawn from the model: the largest score, after Gumbel noise."""
    X, rng = data(setting, n, d, binary=False)[0], np.random.default_rng(setting.seed)
    return X, np.argmax(new_scores(setting, X, CLASSES) + rng.gumbel(size=(len(X), CLASSES)), 1)


def one(setting: Setting) -> Workload:
    X, y = labelled(setting, 20_000, 256)

    def ours(X: Any, y: Any) -> Any:
        return jl.fit(softmax(1.0), X, y, solver=setting.solver).coef

    def peer(solver: str) -> Any:
        model = sklearn("LogisticRegression", solver=solver, tol=1e-9, max_iter=2000)
        return model.fit(X, y).coef_.T

    return Workload(ours, (X, y), {solver: partial(peer, solver) for solver in SOLVERS}, 1e-5)


def cross_validation(setting: Setting) -> Workload:
    (X, y), grid = labelled(setting, 5_000, 128), penalties(setting, 12)
    folds, splits = folds_of(setting, len(y))

    def ours(X: Any, y: Any, folds: Any, penalty: Any) -> Any:
        return jl.cross_validate(softmax(penalty), X, y, folds=folds, solver=setting.solver).loss

    by_sklearn = partial(logistic_regression_cv, X, y, splits, grid)
    peers = {f"LogisticRegressionCV {s}": partial(by_sklearn, s) for s in SOLVERS[:2]}
    return Workload(jax.vmap(ours, (None, None, None, 0)), (X, y, folds, grid), peers, 1e-5)
