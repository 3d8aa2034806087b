import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxlin import losses

POINTS = np.array([[0, 2], [-2, 0], [1, -1]])


def test_squared_and_absolute():
    score, y = 1 + 0.57 * np.array([1, 2, 4]), [1, 3, 3]
    assert_allclose(losses.squared(score, y), [0.3249, 0.7396, 0.0784])
    assert_allclose(losses.absolute(score, np.c_[y]), [0.57, 0.86, 0.28])


def test_sign_rule():
    assert_array_equal(losses.sign(POINTS @ [-0.6, 0.6]), [1, 1, -1])
    assert losses.sign(0.0) == 0


@pytest.mark.parametrize("y", [[1, 1, -1], [1, 1, 0], [True, True, False]])
def test_zero_one_has_no_gradient(y):
    w = np.array([0.5, 1])
    assert_array_equal(losses.zero_one(POINTS @ w, y), [0, 1, 0])
    assert_array_equal(jax.grad(lambda w: losses.zero_one(POINTS @ w, y).sum())(w), 0)


def test_a_score_of_zero_predicts_the_negative_class():
    assert_array_equal(losses.zero_one([0.0, 0.0], [0, 1]), [0, 1])


def test_cross_entropy_in_both_codings():
    score, y = np.array([-3.0, 0.0, 2.0]), np.array([1, -1, -1])
    assert_allclose(losses.cross_entropy(score, y), np.log1p(np.exp(-y * score)))
    assert_allclose(losses.cross_entropy(score, y > 0), np.log1p(np.exp(-y * score)))
    assert np.isnan(losses.cross_entropy(0.0, 2))


def test_cross_entropy_of_a_certain_prediction():
    found = losses.cross_entropy([[np.inf], [-np.inf]], [[1, 0, -1, 0.5, 2]])
    assert_array_equal(found, [[0, np.inf, np.inf, np.inf, np.nan], [np.inf, 0, 0, np.inf, np.nan]])


@pytest.mark.parametrize("score", [20.0, -20.0, 60.0, np.float32(20)])
@pytest.mark.parametrize("y", [0, 1])
def test_curvature_survives_in_both_tails(score, y):
    curvature = jax.hessian(losses.cross_entropy)(score, np.float32(y))
    assert_allclose(curvature, np.exp(-abs(score)), rtol=1e-6)


def test_slopes_at_zero():
    assert jax.grad(losses.cross_entropy)(0.0, 1.0) == -0.5
    assert jax.grad(losses.perceptron)(0.0, -1.0) == 1


def test_labels_and_masks_are_respected():
    frame = pd.DataFrame({"a": [1.0, 2], "b": [3.0, 4]})
    assert_array_equal(losses.squared(frame, frame[["b", "a"]]), 0)
    assert_array_equal(losses.squared([1, 1], np.ma.masked_equal([3, -9], -9)), [4, np.nan])
    assert_array_equal(losses.sign(np.ma.masked_equal([3, -9], -9)), [1, np.nan])
    with pytest.raises(ValueError, match="index"):
        losses.squared(frame.a, frame.a[::-1])


def test_a_column_of_scores_warns_that_it_broadcasts():
    with pytest.warns(UserWarning, match="each score meets every y"):
        assert losses.squared(np.ones((3, 1)), np.ones(3)).shape == (3, 3)


def test_large_integers_do_not_wrap():
    with jax.enable_x64(False):
        assert_allclose(losses.absolute([0.0], np.array([5_000_000_000])), 5e9)


@pytest.mark.parametrize("values", [[True, None], [1, None], [1.0, None]], ids=str)
@pytest.mark.parametrize(
    "column",
    [
        lambda v: pd.Series(pd.array(v)),
        lambda v: pd.DataFrame({"y": pd.array(v)}),
        pl.Series,
        lambda v: pl.DataFrame({"y": v}),
        pa.array,
        lambda v: pa.table({"y": v}),
    ],
)
def test_a_missing_label_has_no_loss(column, values):
    assert_array_equal(losses.zero_one([1.0, 1.0], column(values)), [0, np.nan])
