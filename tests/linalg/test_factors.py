"""The products and factorisations that go by pieces, against NumPy's."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxlin._linalg.secants import MEMORY, Secants
from jaxlin._linalg.triangles import lower_factor, whitening
from jaxlin._linalg.tridiagonal import tridiagonal
from jaxlin._problem.products import inner_products


@pytest.mark.parametrize("p", [1, 32, 101, 128, 301, 400])
def test_pieces_make_the_whole(p):
    vectors = np.random.default_rng(p).normal(size=(p, 2 * p + 3))
    matrix = vectors @ vectors.T
    assert_allclose(jax.jit(inner_products)(vectors), matrix, atol=1e-11)
    lower = jax.jit(lower_factor)(matrix)
    assert_allclose(lower, np.linalg.cholesky(matrix), atol=1e-11)
    assert_allclose(jax.jit(whitening)(lower), np.linalg.inv(lower).T, atol=1e-12)


@pytest.mark.parametrize("shape", [(17, 4096), (101, 1281), (139, 500)])
def test_segments_leave_no_entry_out(shape):
    vectors = np.random.default_rng(0).integers(-9, 10, shape).astype(float)
    assert np.array_equal(jax.jit(inner_products)(vectors), vectors @ vectors.T)


@pytest.mark.parametrize("place", [0, 150, 300])
def test_a_negative_pivot_in_any_piece_spoils_the_whole_diagonal(place):
    matrix = np.diag(np.where(np.arange(301) == place, -1.0, 1.0))
    assert np.isnan(np.diag(jax.jit(lower_factor)(matrix))).all()


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("d", [1, 2, 20, 60])
def test_one_reduction_solves_for_any_curvature_and_precision_in_any_units(d, intercept):
    rng = np.random.default_rng(d)
    X = (rng.normal(size=(300, d)) + 1) * 10 ** rng.uniform(-1, 9, d)
    present = np.arange(d) != 5
    X[:, 5:7] = 0  # one column of padding, and one that only the prior holds
    Z = np.c_[X, np.ones((300, int(intercept)))]
    gram, kept = Z.T @ Z, np.append(present, np.ones(int(intercept), bool))
    reduced = jax.jit(tridiagonal)(gram, present)
    for h, precision in [(1.0, 1e-3), (0.1, 1e6)]:
        hessian = h * gram + np.diag(precision * (np.arange(len(gram)) < d))
        norms = np.sqrt(np.diag(hessian))
        theta = kept * rng.normal(size=len(gram)) / norms
        found = reduced.solve(h, precision, hessian @ theta)
        assert_allclose(found * norms, theta * norms, atol=1e-4)


@pytest.mark.parametrize("count", [0, 3, MEMORY + 2])
def test_secants_give_the_bfgs_updates_of_the_last_pairs(count):
    rng, p = np.random.default_rng(0), 9
    hessian, first, v = np.diag(np.arange(1.0, p + 1)), rng.uniform(1, 2, p), rng.normal(size=p)
    moves = rng.normal(size=(count, p))
    turns = moves @ hessian * np.where(np.arange(count) == count - 2, -1, 1)[:, None]
    secants, inverse = Secants.empty(v), np.diag(first)
    for move, turn in zip(moves, turns, strict=True):
        secants = secants.after(move, turn)
    for move, turn in zip(moves[-MEMORY:], turns[-MEMORY:], strict=True):
        if (curvature := move @ turn) > 0:
            left = np.eye(p) - np.outer(move, turn) / curvature
            inverse = left @ inverse @ left.T + np.outer(move, move) / curvature
    assert_allclose(secants.solve(lambda v: first * v, v), inverse @ v)
