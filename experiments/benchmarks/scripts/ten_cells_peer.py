"""Ten ordinary notebook cells, with statsmodels and scikit-learn."""

import numpy as np
import statsmodels.api as sm
from sklearn.datasets import load_diabetes
from sklearn.linear_model import BayesianRidge, Ridge, RidgeCV

X, y = load_diabetes(return_X_y=True)
label, Z, penalty = 1.0 * (y > np.median(y)), sm.add_constant(X, prepend=False), (50 / 250) ** 2

print(sm.OLS(y, Z).fit().params)
print(sm.OLS(y, Z[:, 1:]).fit().params)
print(sm.OLS(y[20:], Z[20:]).fit().params)
print(sm.OLS(y, Z).fit().summary())
print(Ridge(penalty).fit(X, y).coef_)
print(RidgeCV([penalty]).fit(X, y).best_score_)
print(BayesianRidge().fit(X, y).coef_)
print(sm.Logit(label, Z).fit(disp=0).params)
print(sm.Logit(label, Z).fit(disp=0).summary())
print(BayesianRidge().fit(X, y).predict(X[:5], return_std=True))
