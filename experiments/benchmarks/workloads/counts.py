"""Overdispersed counts."""

from functools import partial
from typing import Any

import numpy as np

import jaxlin as jl
from experiments.benchmarks.workloads.common import Setting, Workload, data, new_scores

SIZE = 2.0


def negative_binomial(setting: Setting) -> Workload:
    """The answer is the coefficients and the estimated size."""
    X, rng = data(setting, 100_000, 30, binary=False)[0], np.random.default_rng(setting.seed)
    mean = np.exp(1 + new_scores(setting, X, 1)[:, 0] / 4)
    y = rng.negative_binomial(SIZE, SIZE / (SIZE + mean)).astype(X.dtype)

    def ours(X: Any, y: Any) -> Any:
        fit = jl.fit(jl.Model(jl.negative_binomial()), X, y, solver=setting.solver)
        return fit.coef, fit.model.likelihood.hyper["size"]

    def peer(method: str, **options: Any) -> Any:
        from statsmodels.discrete.discrete_model import NegativeBinomial

        model = NegativeBinomial(y, np.c_[X, np.ones(len(y))], check_rank=False)
        params = model.fit(method=method, maxiter=500, disp=0, **options).params
        return params[:-2], 1 / params[-1]

    peers = {
        "statsmodels newton": partial(peer, "newton"),
        "statsmodels lbfgs": partial(peer, "lbfgs", pgtol=1e-8, factr=10),
        "statsmodels bfgs": partial(peer, "bfgs", gtol=1e-7),
    }
    return Workload(ours, (X, y), peers, 1e-6)
