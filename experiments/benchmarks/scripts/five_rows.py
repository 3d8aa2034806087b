"""Import, and fit five rows."""

import jax

import jaxlin as jl

jax.config.update("jax_enable_x64", True)
X, y = [[2104, 3], [1600, 3], [2400, 3], [1416, 2], [3000, 4]], [400, 330, 369, 232, 540]
print(jl.fit(jl.Model(jl.gaussian()), X, y).coef)
