"""The limit of MAP, against an SVM, a linear program and a general quadratic program."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog, minimize
from sklearn.datasets import load_breast_cancer
from sklearn.svm import SVC
from support import with_constant

from jaxlin._study.margin import _centring, limit


def direction(X, y, classes=2, reference=0):
    held = y[:, None] == np.arange(classes)
    return limit(X, held, np.zeros((X.shape[1] + 1, classes)), reference).direction


def constraints(X, y, classes):
    eye = np.eye(classes)
    rows = zip(with_constant(X), y, strict=True)
    return np.array(
        [np.kron(x, eye[c] - eye[k]) for x, c in rows for k in range(classes) if k != c]
    )


def separated(A):
    """The most constraints that one θ makes strict."""
    m, p = A.shape
    bounds = [(None, None)] * p + [(0, 1)] * m
    cost = np.r_[np.zeros(p), -np.ones(m)]
    return linprog(cost, np.c_[-A, np.eye(m)], np.zeros(m), bounds=bounds).x[p:] > 0.5


@pytest.mark.parametrize(("n", "d"), [(2, 1), (5, 40), (30, 29), (60, 5), (300, 20)])
def test_two_classes_give_the_hard_margin_svm(n, d):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, d))
    y = X[:, 0] > np.median(X[:, 0])
    svm = SVC(kernel="linear", C=1e9, tol=1e-9).fit(X, y)
    for unit, shift in ((1, 0), (1e-6, 0), (1e6, 1e10)):
        theta = direction(X * unit + shift, y)[:, 1]
        assert_allclose(theta[:-1] * unit, svm.coef_[0], atol=1e-4 * abs(svm.coef_).max())
        assert_allclose(
            with_constant(X * unit + shift) @ theta, svm.decision_function(X), atol=1e-3
        )


def test_a_thin_margin_in_unlike_units():
    X, y = load_breast_cancer(return_X_y=True)
    theta, sign = direction(X, y)[:, 1], 2 * y - 1
    margins = sign * (with_constant(X) @ theta)
    assert_allclose(margins.min(), 1, rtol=1e-5)
    support = (sign[:, None] * with_constant(X))[margins < 1 + 1e-5]
    multipliers = np.linalg.lstsq(support.T, np.append(theta[:-1], 0))[0]
    assert multipliers.min() > 0
    assert_allclose(multipliers @ support, np.append(theta[:-1], 0), atol=1e-4 * abs(theta).max())


@pytest.mark.parametrize("seed", range(60))
def test_any_overlap_and_any_number_of_classes(seed):
    rng = np.random.default_rng(seed)
    classes, d, n = rng.integers(2, 5), rng.integers(1, 5), rng.integers(5, 16)
    X = 1.0 * rng.integers(-1, 2, (n, d)) if seed % 2 else rng.normal(size=(n, d))
    y = np.argmax(X @ rng.normal(size=(d, classes)) + rng.normal(size=(n, classes)) / 2, axis=1)
    y[:classes] = np.arange(classes)
    A, theta = constraints(X, y, classes), direction(X, y, classes, None)
    strict, margins = separated(A), A @ theta.ravel()
    assert np.all(margins[strict] > 1 - 1e-7) and np.all(abs(margins[~strict]) < 1e-7)
    peer = minimize(
        lambda t: t[:-classes] @ t[:-classes],
        np.zeros(A.shape[1]),
        jac=lambda t: np.r_[2 * t[:-classes], np.zeros(classes)],
        constraints={"type": "ineq", "fun": lambda t: A @ t - strict + 1e-9, "jac": lambda t: A},
        method="SLSQP",
        options={"ftol": 1e-12, "maxiter": 1000},
    )
    assert_allclose(theta[:-1].ravel(), peer.x[:-classes], atol=1e-4 * (1 + abs(peer.x).max()))


def test_a_class_with_no_rows_never_leads():
    theta = direction(np.array([[0.0], [2.0]]), np.array([0, 2]), 3, None)
    assert_allclose(theta, [[-0.5, 0, 0.5], [0.5, -np.inf, -0.5]], atol=1e-9)
    assert_allclose(direction(np.ones((3, 1)), np.ones(3)), [[0, 0], [-np.inf, 0]])


def test_an_intercept_that_the_margin_leaves_free_is_centred():
    slack = np.array([0, 0, 0, 0, 6.0, 2.0])
    own, other = np.array([[0, 1, 2, 3, 0, 2], [1, 0, 3, 2, 3, 1]])
    shift = _centring(slack, own, other, np.zeros(6, bool), np.ones(4, bool))
    assert_allclose(slack + shift[own] - shift[other], [0, 0, 0, 0, 4, 4])


def test_only_what_the_overlap_determines_is_kept_of_the_last_iterate():
    X, held = np.array([[0.0, 0], [0, 0], [1, 0]]), np.eye(2, dtype=bool)[[0, 1, 1]]
    finite, widest = limit(X, held, np.array([[0, 35.0], [0, 7], [0, 0.5]]), 0)
    assert_allclose(widest[:, 1], [1, 0, 0], atol=1e-9)
    assert_allclose(finite[:, 1], [0, 0, 0.5], atol=1e-3)
