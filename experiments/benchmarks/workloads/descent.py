"""Stochastic gradient descent."""

from typing import Any

import jax
import numpy as np
import optax

import jaxlin as jl
from experiments.benchmarks.workloads.common import Setting, Workload, data, sklearn

EPOCHS = 5


def sgd_rates(setting: Setting) -> Workload:
    X, y = data(setting, 10_000, 20, binary=True)
    rates = np.logspace(-4, 0, int(64 * setting.lanes)).astype(X.dtype)

    def ours(X: Any, y: Any, seed: Any, rate: Any) -> Any:
        options = {"max_steps": EPOCHS * len(y), "batch_size": 1, "tol": 0}
        solver = jl.descent(optax.sgd(rate), key=jax.random.key(seed), **options)
        result = jl.fit(jl.Model(jl.bernoulli()), X, y, solver=solver)
        return result.coef, result.intercept

    def peer(rate: float) -> Any:
        options = {"learning_rate": "constant", "max_iter": EPOCHS, "tol": None, "random_state": 0}
        model = sklearn("SGDClassifier", loss="log_loss", penalty=None, eta0=rate, **options)
        model.fit(X, y)
        return np.append(model.coef_, model.intercept_)

    def best_loss(thetas: Any) -> Any:
        margin = np.asarray(thetas) @ np.c_[X, np.ones(len(y))].T * (2 * y - 1)
        return np.nanmin(np.logaddexp(0, -margin).mean(axis=1))

    peers = {"SGDClassifier loop": lambda: [peer(float(rate)) for rate in rates]}
    swept, arguments = jax.vmap(ours, (None, None, None, 0)), (X, y, setting.seed, rates)
    return Workload(swept, arguments, peers, 1e-2, compared=best_loss, answer=np.column_stack)
