"""Import, and fit five rows, with scikit-learn."""

from sklearn.linear_model import LinearRegression

X, y = [[2104, 3], [1600, 3], [2400, 3], [1416, 2], [3000, 4]], [400, 330, 369, 232, 540]
print(LinearRegression().fit(X, y).coef_)
