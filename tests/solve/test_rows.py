import jax
import numpy as np
from numpy.testing import assert_allclose
from support import sample, with_constant

from jaxlin._problem.rows import Rows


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
