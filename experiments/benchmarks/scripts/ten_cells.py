"""Ten ordinary notebook cells."""

import jax
import numpy as np
from sklearn.datasets import load_diabetes

import jaxlin as jl

jax.config.update("jax_enable_x64", True)
X, y = load_diabetes(return_X_y=True)
label = y > np.median(y)
ols, logistic = jl.Model(jl.gaussian()), jl.Model(jl.bernoulli())
ridge = jl.Model(jl.gaussian(50.0), jl.gaussian_prior(250.0))

print(jl.fit(ols, X, y).coef)
print(jl.fit(ols, X[:, 1:], y).coef)
print(jl.fit(ols, X[20:], y[20:]).coef)
print(jl.summary(ols, X, y))
print(jl.fit(ridge, X, y).coef)
print(jl.loo(ridge, X, y).mean_loss)
print(jl.tune(jl.Model(jl.gaussian(), jl.gaussian_prior(1.0)), X, y).coef)
print(jl.fit(logistic, X, label).coef)
print(jl.summary(logistic, X, label))
print(jl.posterior(ridge, X, y).interval(X[:5]))
