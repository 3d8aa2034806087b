import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from support import sample

from jaxlin import features


def test_constant_and_polynomial():
    X, _ = sample()
    assert_array_equal(features.constant([2, 3]), [[1, 2], [1, 3]])
    expected = PolynomialFeatures(3, include_bias=False).fit_transform(X)
    assert_allclose(features.polynomial(X, 3), expected)
    assert_allclose(jax.jit(lambda X: features.polynomial(X, 3))(X), expected)
    assert_allclose(features.polynomial(X, 2, interactions=False), np.c_[X, X**2])
    with pytest.raises(ValueError, match="degree"):
        features.polynomial(X, 0)


def test_standardizer_uses_only_weighted_training_rows():
    (X, _), (new, _) = sample(), sample(seed=1)
    X[:, 1], weights = 0.7, np.arange(60.0) % 3
    expected = StandardScaler().fit(X, sample_weight=weights).transform(new)
    X[weights == 0] = np.nan
    assert_allclose(features.standardizer(X, weights=weights)(new), expected)
    under_jit = jax.jit(lambda w: features.standardizer(X, weights=w)(new))
    assert_allclose(under_jit(weights), expected)


def test_timestamps_are_centred_before_they_become_float32():
    with jax.enable_x64(False):
        seconds = 1_750_000_000 + np.arange(3)
        assert_allclose(features.standardizer(seconds)(seconds)[:, 0], np.r_[-1, 0, 1] * 1.5**0.5)
