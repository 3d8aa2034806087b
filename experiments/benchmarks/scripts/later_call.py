"""Print the median seconds for a plain call on five new rows."""

import time

import jax
import numpy as np

import jaxlin as jl

jax.config.update("jax_enable_x64", True)
rng, times = np.random.default_rng(0), []
for _ in range(200):
    X, y, start = rng.normal(size=(5, 2)), rng.normal(size=5), time.perf_counter()
    jax.block_until_ready(jl.fit(jl.Model(jl.gaussian()), X, y).coef)
    times.append(time.perf_counter() - start)
print(np.median(times))
