"""Seeded families of hard problems. Each family is one `vmap`, padded with rows of weight 0."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from support import exact_ridge, flat, sample, with_constant

import jaxlin as jl

LIKELIHOODS = {
    "gaussian": (jl.gaussian(0.7), "real"),
    "bernoulli": (jl.bernoulli(), "binary"),
    "probit": (jl.probit(), "binary"),
    "poisson": (jl.poisson(), "count"),
    "student_t": (jl.student_t(5, 1.0), "real"),
    "huber": (jl.huber(), "real"),
}


@jax.jit
def fit_each(likelihood, Xs, ys, weights, scales):
    def lane(X, y, weights, scale):
        return jl.fit(jl.Model(likelihood, jl.gaussian_prior(scale)), X, y, weights=weights)

    return jax.vmap(lane)(Xs, ys, weights, scales)


def padded(X, y, weights=None, n=400, fill=np.nan):
    weights = np.ones(len(y)) if weights is None else weights
    extra = n - len(y)
    return (
        np.r_[np.full((extra, X.shape[1]), fill), X],
        np.r_[np.full(extra, fill), y],
        np.r_[np.zeros(extra), weights],
    )


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, "f8") for name in LIKELIHOODS), ("gaussian", "f4"), ("bernoulli", "f4")],
)
def test_the_answer_changes_only_as_the_mathematics_says(name, dtype):
    likelihood, kind = LIKELIHOODS[name]
    (X, y), rng = sample(kind, n=80), np.random.default_rng(1)
    X = (X * 64).round() / 64  # so that shifting and rescaling are exact
    order, counts = rng.permutation(80), rng.integers(0, 4, 80)
    units, shift = (
        2.0 ** np.array([-30, 0, 40]),
        np.array([0, 2.0**40 if dtype == "f8" else 2.0**14, 0]),
    )
    problems = [
        padded(X, y),
        padded(X[order], y[order], fill=1e30),
        padded(X + shift, y),
        padded(X * units, y, fill=-np.inf),
        padded(X, y, counts),
        padded(X.repeat(counts, 0), y.repeat(counts)),
    ]
    columns = [np.stack(column).astype(dtype) for column in zip(*problems, strict=True)]
    for scale in (np.inf, 0.5):
        scales = np.full((6, 3), scale)
        scales[3] /= units
        fits = fit_each(likelihood, *columns, scales)
        assert_array_equal(fits.status, jl.Status.CONVERGED)
        close = functools.partial(assert_allclose, rtol=0, atol=1e-9 if dtype == "f8" else 1e-4)
        close(flat(fits.params)[1], flat(fits.params)[0])
        close(fits.coef[2], fits.coef[0])
        close(fits.coef[3] * units, fits.coef[0])
        close(flat(fits.params)[4], flat(fits.params)[5])

    # A duplicated or constant column: the least-norm answer splits or drops its coefficient.
    line = np.c_[X[:, :1], 0 * X[:, 1:]]
    problems = [
        padded(A, y) for A in (line, line + 0.7, X[:, [0, 0, 0]], X[:, :1] * [3, 4, 0], line, line)
    ]
    columns = [np.stack(column).astype(dtype) for column in zip(*problems, strict=True)]
    fits = fit_each(likelihood, *columns, np.full((6, 3), np.inf))
    assert_array_equal(fits.status, jl.Status.RANK_DEFICIENT)
    shares = np.array([[1, 0, 0], [1 / 3] * 3, [3 / 25, 4 / 25, 0]])
    close(fits.coef[1:4], fits.coef[0, 0] * shares)


@pytest.mark.parametrize("shape", [(30, 6), (300, 6), (6, 9)])
@pytest.mark.parametrize("per_feature", [False, True])
def test_least_squares_matches_exact_arithmetic(shape, per_feature):
    rng, (n, d), problems = np.random.default_rng(2), shape, []
    for trial in range(24):
        X = rng.integers(-99, 99, shape).astype(float)
        if trial % 2:
            X[:, :3] = np.eye(3)[np.arange(n) % 3]
        if trial % 3 == 0:
            X[:, 4] = 4 * X[:, 3]
        X[:, 3:] *= 2.0 ** rng.integers(-25, 25, d - 3) if trial % 4 < 2 else 1
        scale = rng.choice([np.inf, 1e6, 1.0], d if per_feature else None)
        problems.append((X, rng.normal(size=n), rng.integers(1, 4, n) * 1.0, scale))
    fits = fit_each(jl.gaussian(1.0), *map(np.stack, zip(*problems, strict=True)))
    assert fits.ok.all()
    for (X, y, weights, scale), coef, status in zip(problems, fits.coef, fits.status, strict=True):
        expected = exact_ridge(X, y, scale**-2.0, weights)[:-1]
        assert np.linalg.norm((coef - expected) * X.std(0)) < 1e-9 * np.linalg.norm(
            expected * X.std(0)
        )
        assert np.linalg.norm(coef - expected) < 1e-7 * np.linalg.norm(expected)
        loose = with_constant((X / np.abs(X).max(0))[:, np.broadcast_to(np.isinf(scale), d)])
        assert status == (np.linalg.matrix_rank(loose) < loose.shape[1])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("n", "d"), [(200_000, 3), (50_000, 70)])
def test_a_dummy_trap_is_seen_among_many_rows(dtype, n, d):
    rng = np.random.default_rng(0)
    level = np.sort(rng.integers(0, d, n))
    X, y = np.eye(d, dtype=dtype)[level], (3 * level / d + rng.normal(size=n)).astype(dtype)
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
        result = jl.fit(jl.Model(jl.gaussian(1.0)), X, y)
    means = np.array([y[level == k].mean(dtype=float) for k in range(d)])
    assert_allclose(result.coef, means - means.mean(), atol=1000 * np.finfo(dtype).eps)


def separable(X, y):
    signed = with_constant(X) * (2 * y - 1)[:, None]
    best = linprog(-signed.sum(axis=0), A_ub=-signed, b_ub=np.zeros(len(y)), bounds=(-1, 1))
    return -best.fun > 1e-6


@pytest.mark.parametrize(
    ("name", "dtype"), [("bernoulli", "f8"), ("bernoulli", "f4"), ("probit", "f8")]
)
def test_separation_agrees_with_a_linear_program(name, dtype):
    rng, problems = np.random.default_rng(3), []
    for trial in range(500):
        n = rng.integers(6, 31)
        X = [rng.normal(size=(n, 3)), rng.integers(-2, 3, (n, 3)), rng.random((n, 3)) < 0.3][
            trial % 3
        ]
        X = X.astype("f4").astype(float)
        problems.append((X, 1.0 * (X @ rng.normal(size=3) + rng.logistic(size=n) * 0.8 > 0)))
    expected = np.array([separable(*problem) for problem in problems])
    assert 0.35 < expected.mean() < 0.65
    columns = zip(*(padded(*problem, n=30) for problem in problems), strict=True)
    fits = fit_each(
        LIKELIHOODS[name][0], *(np.stack(c).astype(dtype) for c in columns), np.full(500, np.inf)
    )
    assert_array_equal(fits.status == jl.Status.SEPARABLE, expected)
    assert_array_equal(fits.ok, ~expected)


def test_the_last_iterate_on_separable_data_separates_it():
    Xs = np.random.default_rng(0).normal(size=(500, 30, 3))
    ys = 1.0 * (Xs[..., 0] > 0)
    fits = fit_each(jl.bernoulli(), Xs, ys, np.ones((500, 30)), np.full(500, np.inf))
    assert_array_equal(np.einsum("knd,kd->kn", Xs, fits.coef) + fits.intercept[:, None] > 0, ys)


def test_a_weak_prior_on_separable_data_has_an_optimum():
    X, _ = sample(n=30)
    y, scales = 1.0 * (X[:, 0] > 0), np.logspace(0, 12, 500)
    fits = fit_each(jl.bernoulli(), *(np.stack([a] * 500) for a in (X, y, np.ones(30))), scales)
    assert_array_equal(fits.status, jl.Status.CONVERGED)
    margins = (flat(fits.params) @ with_constant(X).T) * (2 * y - 1)
    pull = (2 * y - 1) * jax.nn.sigmoid(-margins) @ X
    assert_allclose(fits.coef, pull * scales[:, None] ** 2, rtol=1e-6)


def test_poisson_from_any_start_and_with_no_counts():
    (X, y), model = sample("count"), jl.Model(jl.poisson())
    flagged = np.c_[X[:, :2], (y == 0) & (X[:, 2] > 0)]
    lane = jax.jit(
        lambda X, y, start: jl.fit(model, X, y, init=jl.Params(start * np.ones(3), start))
    )
    expected = lane(X, y, 0.0)
    for start in (-300.0, 8.0, 1e4):
        assert_allclose(flat(lane(X, y, start).params), flat(expected.params), rtol=1e-9)
    assert_allclose(lane(X, 1e9 * y, 0.0).coef, expected.coef, rtol=1e-9)
    assert lane(flagged, y, 0.0).status == lane(X, 0 * y, 0.0).status == jl.Status.SEPARABLE


def test_a_saddle_is_left_behind():
    X, y = np.zeros((2, 0)), np.array([-10.0, 10.0])
    result = jl.fit(jl.Model(jl.student_t(1, 1)), X, y, init=jl.Params(np.zeros(0), 0.0))
    assert_allclose(abs(result.intercept), 99**0.5)


def test_pinned_coefficients_act_as_an_offset():
    X, y = sample("binary")
    prior = jl.gaussian_prior([0, np.inf, np.inf], mean=2.0)
    pinned = jl.fit(jl.Model(jl.bernoulli(), prior), X, y)
    shifted = jl.fit(jl.Model(jl.bernoulli()), X[:, 1:], y, offset=2 * X[:, 0])
    assert_allclose(flat(pinned.params), [2, *flat(shifted.params)], rtol=1e-9)
    with pytest.raises(ValueError, match="offset=0"):
        jl.predict(shifted, X[:, 1:])


def test_a_wrong_claim_to_be_quadratic_is_caught():
    (X, y), logit = sample("binary", n=400), jl.bernoulli()
    claimed = jl.likelihood(logit.density, support="binary", quadratic=True)
    result = jl.fit(jl.Model(claimed), X, y)
    assert np.abs(flat(jax.grad(jl.objective(jl.Model(logit), X, y))(result.params))).max() < 1e-9
