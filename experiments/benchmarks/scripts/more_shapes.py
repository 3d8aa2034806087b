"""Print the seconds for a logistic `fit` and `predict` on 30 more shapes, and for the first."""

import time

import jax
import numpy as np

import jaxlin as jl

jax.config.update("jax_enable_x64", True)
rng, times = np.random.default_rng(0), []
for n, d in zip(rng.integers(100, 1001, 31), rng.integers(2, 17, 31), strict=True):
    X = rng.normal(size=(n, d))
    y = X @ rng.normal(size=d) / d**0.5 + rng.logistic(size=n) > 0
    start = time.perf_counter()
    jax.block_until_ready(jl.predict(jl.fit(jl.Model(jl.bernoulli()), X, y), X))
    times.append(time.perf_counter() - start)
print(sum(times[1:]), times[0])
