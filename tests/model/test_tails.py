"""Densities and their derivatives against mpmath, where textbook formulas cancel or overflow."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mpmath import mp
from numpy.testing import assert_allclose

from jaxlin._model import families

PRECISIONS = pytest.mark.parametrize(("dtype", "rtol"), [("float32", 2e-4), ("float64", 1e-11)])
SCORES = [-80.0, -40, -20, -12, -8, -5.1, -4.9, -3.1, -2.9, -0.3, 0, 1, 4, 9, 20, 80]
WILD = [0, 1e-6, -0.7, 3, 1e3, -1e9, 1e15, 1e30]


def log_sigmoid(s):
    return -mp.log1p(mp.exp(-s))


def log_ndtr(s):
    return mp.log(mp.ncdf(s)) if s < 0 else mp.log1p(-mp.ncdf(-s))


def binomial(s, y):
    k, n = y
    return mp.log(mp.binomial(n, k)) + k * log_sigmoid(s) + (n - k) * log_sigmoid(-s)


def negative_binomial(s, y, size):
    ways = mp.loggamma(y + size) - mp.loggamma(size) - mp.loggamma(y + 1)
    return ways + y * log_sigmoid(s - mp.log(size)) + size * log_sigmoid(mp.log(size) - s)


def gamma(s, y, shape):
    return shape * (mp.log(shape * y) - s - y * mp.exp(-s)) - mp.loggamma(shape) - mp.log(y)


def student_t(s, y, df, scale=1):
    area = mp.sqrt(df) * mp.beta(df / 2, 0.5) * scale
    return -(df + 1) / 2 * mp.log1p(((y - s) / scale) ** 2 / df) - mp.log(area)


def huber(s, y, delta, scale):
    r, edge = abs(y - s) / scale, mp.exp(-(delta**2) / 2)
    area = mp.sqrt(2 * mp.pi) * mp.erf(delta / mp.sqrt(2)) + 2 * edge / delta
    return -(r**2 / 2 if r <= delta else delta * (r - delta / 2)) - mp.log(area * scale)


CASES = {
    "bernoulli": (families.bernoulli(), lambda s, y: log_sigmoid((2 * y - 1) * s), SCORES, [0, 1]),
    "probit": (families.probit(), lambda s, y: log_ndtr((2 * y - 1) * s), [*SCORES, -1e4], [0, 1]),
    "binomial": (families.binomial(), binomial, SCORES, [(0, 5), (5, 5), (2, 9), (4.2e6, 1e7)]),
    "poisson": (
        families.poisson(),
        lambda s, y: y * s - mp.exp(s) - mp.loggamma(y + 1),
        [*SCORES, 15.4],
        [0, 3, 150, 5e6],
    ),
    "negative_binomial": (
        families.negative_binomial(2.5),
        negative_binomial,
        [*SCORES, 15.4, 200],
        [0, 3, 150, 5e6],
    ),
    "gamma": (families.gamma(3.0), gamma, SCORES[1:], [1e-9, 0.7, 5e6]),
    "student_t": (families.student_t(4.0, 2.0), student_t, [0.0], WILD),
    "huber": (families.huber(1.25, 2.0), huber, [0.0], WILD),
}


def derivatives(fn, x):
    """An elementwise function's value, slope and curvature."""
    ones = jnp.ones_like(x)
    (value, slope), (_, curvature) = jax.jvp(lambda x: jax.jvp(fn, (x,), (ones,)), (x,), (ones,))
    return value, slope, curvature


def exact(fn, x):
    """The same for one number, to far more digits than cancel."""
    with mp.workdps(200):
        x, h = mp.mpf(float(x)), mp.mpf(10) ** -30
        behind, value, ahead = (fn(x + step) for step in (-h, 0, h))
        values = value, (ahead - behind) / (2 * h), (ahead - 2 * value + behind) / h**2
        return [float(value) for value in values]


def big(value):
    return [*map(big, value)] if np.ndim(value) else mp.mpf(float(value))


def grid(dtype, *axes):
    return [np.array(axis, dtype) for axis in zip(*itertools.product(*axes), strict=True)]


@PRECISIONS
@pytest.mark.parametrize("name", CASES)
def test_slope_and_curvature_in_the_score(name, dtype, rtol):
    likelihood, reference, *axes = CASES[name]
    score, y = grid(dtype, *axes)
    hyper = {key: np.asarray(value, dtype) for key, value in likelihood.hyper.items()}

    def one_row(score, y):
        forward = derivatives(lambda s: likelihood.density(s, y, **hyper), score)
        return jnp.stack([*forward, jax.grad(likelihood.density)(score, y, **hyper)])

    got, known = jax.jit(jax.vmap(one_row))(score, y), {k: big(v) for k, v in hyper.items()}
    expected = [
        exact(lambda s, y=y: reference(s, big(y), **known), s)
        for s, y in zip(score, y, strict=True)
    ]
    assert got.dtype == dtype
    tiny = max(1e4 * np.finfo(dtype).tiny, 1e-100)
    assert_allclose(got, np.array(expected)[:, [0, 1, 2, 1]], rtol=rtol, atol=tiny)


@PRECISIONS
@pytest.mark.parametrize(
    ("likelihood", "reference", "name", "scores", "ys"),
    [
        (families.negative_binomial(), negative_binomial, "size", [-3, 1.2, 6], [0, 1, 9, 450]),
        (families.student_t(None), student_t, "df", [0.0], [0, 0.2, -1.5, 4, 300]),
        (families.gamma(), gamma, "shape", [0.0], [0.2, 1, 1.0007, 5]),
    ],
    ids=["size", "df", "shape"],
)
def test_derivatives_in_a_log_hyperparameter(likelihood, reference, name, scores, ys, dtype, rtol):
    score, y, log = grid(dtype, scores, ys, [-5, -1, 0.5, 2, 3, 6, 12, 25])
    others = {"scale": np.ones((), dtype)} if name == "df" else {}

    def one_row(score, y, log):
        def density(score, log):
            return likelihood.density(score, y, **{name: jnp.exp(log)}, **others)

        mixed = jax.grad(jax.grad(density, 1))(score, log)
        return jnp.stack([*derivatives(lambda log: density(score, log), log), mixed])

    def expected(score, y, log):
        def density(score, log):
            return reference(score, big(y), mp.exp(log))

        mixed = exact(lambda s: mp.diff(lambda log: density(s, log), big(log), h=1e-30), score)[1]
        return [*exact(lambda log: density(big(score), log), log), mixed]

    got, want = jax.jit(jax.vmap(one_row))(score, y, log), np.array([*map(expected, score, y, log)])
    # A derivative can pass through 0, so each is judged against the largest of a row's three.
    size = np.column_stack([abs(want[:, 0]), *3 * [abs(want[:, 1:]).max(axis=1)]])
    assert_allclose((got - want) / size, 0, atol=rtol)


@pytest.mark.parametrize(
    ("limit", "plain"),
    [
        (families.negative_binomial(np.inf), families.poisson()),
        (families.student_t(np.inf, 2.0), families.gaussian(2.0)),
    ],
)
def test_infinity_is_the_limit(limit, plain):
    score, y = grid("float64", [-30, 0, 2, 30], [0, 1, 7, 5e6])

    @jax.jit
    def results(likelihood):
        def density(score):
            return jax.vmap(lambda s, y: likelihood.density(s, y, **likelihood.hyper))(score, y)

        return *derivatives(density, score), jax.grad(lambda s: density(s).sum())(score)

    assert_allclose(results(limit), results(plain), rtol=1e-13, atol=1e-15)


@PRECISIONS
def test_softmax_with_one_probability_near_one(dtype, rtol):
    density = families.categorical(3).density
    score, y = grid(dtype, [(0, 0, 0), (1, 1, -2), (-5, 35, 3), (1e4, 9970, 9990)], np.eye(3))
    got = jax.jit(
        jax.vmap(lambda *row: (*jax.value_and_grad(density)(*row), jax.hessian(density)(*row)))
    )(score, y)
    with mp.workdps(60):
        for s, label, value, slope, hessian in zip(score, y, *got, strict=True):
            p = np.array([mp.exp(each) for each in big(s)])
            p /= p.sum()
            assert_allclose(value, float(mp.log(p[label.argmax()])), rtol=rtol)
            assert_allclose(slope, (label.astype(int) - p).astype(float), rtol=rtol)
            assert_allclose(hessian, (np.outer(p, p) - np.diag(p)).astype(float), rtol=rtol)


@PRECISIONS
def test_a_smoothed_kink_keeps_its_curvature_far_away(dtype, rtol):
    y, one = np.array(WILD[:-1], dtype), np.ones((), dtype)
    smoothed = families.laplace().smoothed
    got = jax.jit(lambda y: derivatives(lambda s: smoothed(s, y, one / 64, one), 0 * y))(y)

    def reference(r):
        t = (1 + mp.hypot(1, 64 * r)) / 64
        return mp.log(64 * t) / 64 - t - mp.log(2)

    expected = [exact(lambda s, y=each: reference(big(y) - s), 0) for each in y]
    assert_allclose(np.transpose(got), expected, rtol=rtol, atol=1e-100)
