import pickle

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel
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


def test_a_standardizer_matches_columns_by_name():
    frame = pd.DataFrame({"x": [1.0, 3], "z": [1000.0, 3000]})
    standardize = features.standardizer(frame)
    mean, scale = standardize
    assert (mean.tolist(), scale.tolist()) == ([2, 2000], [1, 1000])
    for copy in (jax.tree.map(np.array, standardize), pickle.loads(pickle.dumps(standardize))):
        for new in (frame[["z", "x"]], pa.table(frame[["z", "x"]]), pd.DataFrame(frame.values)):
            assert copy(new).tolist() == [[-1, -1], [1, 1]]
    with pytest.raises(ValueError, match="column"):
        standardize(frame.rename(columns={"x": "w"}))
    with pytest.raises(ValueError, match="index"):
        features.standardizer(frame, weights=frame.x[::-1])


def test_missing_values_stay_missing():
    masked = np.ma.masked_equal([1.0, 3, -999], -999)
    for values in (masked, pd.array([1, 3, None]), np.array([1, 3, "NaT"], "timedelta64[s]")):
        assert_array_equal(features.polynomial(values, 2), [[1, 1], [3, 9], [np.nan] * 2])
        assert features.standardizer(values, weights=[1, 1, 0]).mean == 2
        with pytest.raises(ValueError, match="masked"):
            features.standardizer(values)


def test_random_fourier_approximates_the_gaussian_kernel():
    X, key, lengthscale = sample()[0][:8], jax.random.key(0), np.array([1.0, 2, 4])

    def expand(X, key=key):
        return features.random_fourier(key, X, 20_000, lengthscale=lengthscale)

    phi = expand(X)
    assert_allclose(phi @ phi.T, rbf_kernel(X / lengthscale, gamma=0.5), atol=0.03)
    assert_allclose(expand(X[3:4]), phi[3:4], atol=1e-15)
    assert_allclose(jax.jit(expand)(X.astype("float32")), phi, atol=1e-7)
    assert not np.allclose(expand(X, jax.random.key(1)), phi)
    with pytest.raises(ValueError, match="lengthscale"):
        features.random_fourier(key, X, 5, lengthscale=0)


@pytest.mark.parametrize(
    "expand",
    [
        lambda X: features.polynomial(X, 50),
        lambda X: features.polynomial(X, np.int32(9_000)),
        lambda X: features.polynomial(X, 10**9, interactions=False),
        lambda X: features.random_fourier(jax.random.key(0), X, 10**9),
    ],
)
def test_absurd_requests_are_refused(expand):
    with pytest.raises(ValueError, match="the limit is"):
        expand(np.ones((10, 100)))


def test_a_standardizer_converts_the_unit_of_times():
    days = np.array(["2020-01-01", "2020-01-11"], "datetime64[D]")
    standardize = features.standardizer(days)
    assert_allclose(standardize(days.astype("datetime64[ns]")).ravel(), [-1, 1])


@pytest.mark.parametrize("convert", [np.asarray, jax.numpy.asarray])
def test_a_standardizer_sums_narrow_floats_widely(convert):
    X = np.random.default_rng(0).normal(5, 2, (70_000, 2)).astype(np.float16)
    mean, scale = features.standardizer(convert(X))
    assert mean.dtype == scale.dtype == np.float16
    assert_allclose([mean, scale], [X.mean(0, float), X.std(0, float)], rtol=1e-3)


def test_a_jax_argument_leaves_host_data_at_its_precision():
    seconds = 1.7e9 + np.arange(60.0)
    with jax.enable_x64(False):
        standardize = features.standardizer(seconds, weights=jax.numpy.ones(60))
        waves = features.random_fourier(
            jax.random.key(0), seconds, 1, lengthscale=jax.numpy.ones(())
        )
    assert_allclose(standardize(seconds).std(), 1)
    assert len(np.unique(waves)) == 60


def test_a_standardizer_refuses_an_infinite_weight():
    with pytest.raises(ValueError, match="weights finite"):
        features.standardizer([1.0, 2.0], weights=[1, np.inf])


def test_a_changed_standardizer_still_goes_by_name():
    frame = pd.DataFrame({"a": [1.0, 3.0], "b": [10.0, 30.0]})
    centre = features.standardizer(frame)._replace(scale=np.ones(2))
    assert centre(frame[["b", "a"]]).tolist() == [[-1, -10], [1, 10]]


def test_host_times_are_not_rounded_beside_a_traced_argument():
    times, key = 1.7e9 + 5 * np.arange(20.0), jax.random.key(0)
    for fn, argument in (
        (lambda scale: features.random_fourier(key, times, 4, lengthscale=scale), np.ones(2)),
        (lambda weights: features.standardizer(times, weights=weights), np.ones((2, 20))),
    ):
        assert_allclose(jax.vmap(fn)(argument)[0][0], fn(argument[0])[0], rtol=1e-4)
        with jax.enable_x64(False), pytest.raises(ValueError, match="does not survive"):
            jax.vmap(fn)(argument)


def test_a_column_that_varies_only_by_rounding_is_constant():
    X = np.c_[np.random.default_rng(0).dirichlet(np.ones(3), 50).sum(axis=1), 1.7e9 + np.arange(50)]
    assert np.ptp(X[:, 0]) > 0
    assert_allclose(features.standardizer(X).scale, StandardScaler().fit(X).scale_)


def test_a_standardizer_has_the_derivative_in_a_weight_of_zero():
    x, weights = np.array([1, 2, 4, 10, np.nan, 1e300]), np.array([1.0, 1, 1, 0, 0, 0])
    found = jax.jacrev(lambda w: tuple(features.standardizer(x, weights=w)))(weights)
    gaps, variance = x[:4] - x[:3].mean(), x[:3].var()
    assert_allclose(found[0][0, :4], gaps / 3)
    assert_allclose(found[1][0, :4], (gaps**2 - variance) / 3 / (2 * variance**0.5))
    assert np.isfinite(found).all()


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_a_standardizer_takes_values_whose_squares_float32_cannot_hold(unit):
    x = jax.numpy.asarray([unit, 3 * unit, 1e9], np.float32)
    mean, scale = features.standardizer(x, weights=[1, 1, 0])
    assert_allclose([mean[0], scale[0]], [2 * unit, unit], rtol=1e-6)


def test_a_standardizer_checks_jax_arrays_too():
    with pytest.raises(ValueError, match="at least 0"):
        features.standardizer(jax.numpy.arange(3.0), weights=[1, -1, 1])
    with jax.enable_x64(False), pytest.warns(UserWarning, match="do not survive"):
        features.standardizer(1_700_000_000 + jax.numpy.arange(60))
