"""Ridge regression."""

from functools import partial
from typing import Any

import jax
import numpy as np

import jaxlin as jl
from experiments.benchmarks.workloads.common import (
    Setting,
    Workload,
    data,
    glum,
    new_scores,
    penalties,
    sklearn,
    squared_error,
)


def ridge(penalty: Any) -> jl.Model:
    return jl.Model(jl.gaussian(1.0), jl.gaussian_prior(precision=penalty))


def one(setting: Setting, n: int = 200_000, d: int = 100) -> Workload:
    X, y = data(setting, n, d, binary=False)

    def ours(X: Any, y: Any) -> Any:
        return jl.fit(ridge(1.0), X, y, solver=setting.solver).coef

    peers = {"Ridge": lambda: sklearn("Ridge").fit(X, y).coef_}
    if d < n:
        peers["glum"] = lambda: glum(family="normal", alpha=1 / len(y)).fit(X, y).coef_
    return Workload(ours, (X, y), peers, 1e-9)


def path(setting: Setting) -> Workload:
    (X, y), grid = data(setting, 20_000, 200, binary=False), penalties(setting, 100)

    def ours(X: Any, y: Any, penalty: Any) -> Any:
        return jl.fit(ridge(penalty), X, y, solver=setting.solver).coef

    peers = {"Ridge loop": lambda: [sklearn("Ridge", alpha=a).fit(X, y).coef_ for a in grid]}
    return Workload(jax.vmap(ours, (None, None, 0)), (X, y, grid), peers, 1e-9)


def _mean_losses(setting: Setting) -> Any:
    """Leave-one-out's mean loss for each penalty."""

    def ours(X: Any, y: Any, penalty: Any) -> Any:
        return jl.loo(ridge(penalty), X, y, solver=setting.solver).mean_loss

    return jax.vmap(ours, (None, None, 0))


def leave_one_out(setting: Setting) -> Workload:
    (X, y), grid = data(setting, 20_000, 200, binary=False), penalties(setting, 100)

    def peer(mode: str) -> Any:
        model = sklearn("RidgeCV", alphas=grid, gcv_mode=mode, store_cv_results=True)
        return model.fit(X, y).cv_results_.mean(axis=0)

    peers = {f"RidgeCV {mode}": partial(peer, mode) for mode in ("svd", "auto")}
    return Workload(_mean_losses(setting), (X, y, grid), peers, 1e-8, answer=squared_error)


def many_targets(setting: Setting) -> Workload:
    """The answer is each target's error at its best penalty."""
    X, grid = data(setting, 3_000, 300, binary=False)[0], np.logspace(-2, 4, 20)
    scores = new_scores(setting, X, int(1000 * setting.lanes))
    Y = (scores + np.random.default_rng(setting.seed).normal(size=scores.shape)).astype(X.dtype)

    def peer(mode: str) -> Any:
        model = sklearn("RidgeCV", alphas=grid, gcv_mode=mode, alpha_per_target=True)
        return -model.fit(X, Y).best_score_

    def best(losses: np.ndarray) -> np.ndarray:
        return squared_error(losses.min(axis=1))

    peers = {f"RidgeCV {mode}": partial(peer, mode) for mode in ("auto", "svd")}
    ours = jax.vmap(_mean_losses(setting), (None, 1, None))
    return Workload(ours, (X, Y, grid), peers, 1e-8, answer=best)
