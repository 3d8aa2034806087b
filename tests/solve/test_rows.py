import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import sample, with_constant

from jaxlin._problem import statistics
from jaxlin._problem.rows import Rows
from jaxlin._problem.totals import Moments


def test_blocks_count_every_row_once():
    X, y = sample(n=10_007)
    weights, centre, theta = np.abs(y), X[0], np.arange(4.0)
    rows, Z = Rows(X, y, weights, 0 * y, centre, True), with_constant(X - centre)

    @jax.jit
    def passes(rows):
        gram = rows.total(lambda block: block.gram(block.weights))
        root = rows.total(lambda block: block.root(np.eye(4)))
        return gram, root.matrix(), rows.each(lambda block: block.scores(theta))

    gram, root, scores = passes(rows)
    assert_allclose(gram, Z.T * weights @ Z)
    assert_allclose(root.T @ root, gram)
    assert_allclose(scores, Z @ theta)


@pytest.mark.parametrize("shape", [(1, 3), (31, 2), (33, 0), (5003, 7), (41, 900)])
def test_column_statistics_see_each_row_with_weight_once(shape):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=shape), np.r_[2.0, rng.poisson(1, shape[0] - 1)]
    gaps, X[weights == 0] = (X - X[0])[weights > 0], np.nan
    moment, largest = jax.jit(statistics.columns)(X, weights, X[0])
    assert_allclose(moment, weights[weights > 0] @ gaps, atol=1e-10)
    assert_allclose(largest.value, np.abs(gaps).max(axis=0))


def test_moments_of_blocks_keep_a_small_spread_about_a_large_mean():
    X, y = sample(n=10_007)
    y, weights = y + 1e8, np.abs(X[:, 0]) * (np.arange(len(y)) > 3000)
    rows = Rows(X, y, weights, 0 * y, X[0], True)
    found = jax.jit(lambda rows: rows.total(lambda block: Moments.of(block.y, block.weights)))(rows)
    assert_allclose(found.mean, np.average(y, weights=weights), rtol=1e-14)
    assert_allclose(found.squares / found.weight, np.cov(y, aweights=weights, ddof=0), rtol=1e-6)


@pytest.mark.parametrize("share", [0, 0.2, 1])
def test_a_total_over_chosen_rows_has_the_right_value_and_slopes(share):
    X, y = sample(n=10_007)
    chosen, weights = np.random.default_rng(0).random(len(y)) < share, np.maximum(y, 0)

    def total(X, weights):
        rows = Rows(X, y, weights, 0 * y, np.zeros(3), False)
        return rows.total_of(chosen, lambda block: (block.X[:, 0] * block.y) @ block.weights)

    value, (in_X, in_weights) = jax.jit(jax.value_and_grad(total, (0, 1)))(X, weights)
    assert_allclose(value, (chosen * weights) @ (X[:, 0] * y))
    assert_allclose(in_X[:, 0], chosen * weights * y)
    assert_allclose(in_weights, chosen * X[:, 0] * y)
