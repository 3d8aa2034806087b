"""What each family declares, against SciPy's distributions."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

from jaxlin._model import families

SCORE, Y, COUNT = np.array([[-1.0, 0.0, 2.5], [0.3, -2.0, 9.0], [0, 2, 11]])
MEAN, TRIALS = np.exp(SCORE), COUNT + np.array([3, 0, 4])


def declared(likelihood, name, *columns, dtype="float64", **hyper):
    """One declared function of a row, over columns. A hyperparameter given here is a column too."""
    columns = [np.asarray(column, dtype) for column in columns]
    hyper = {
        key: np.broadcast_to(np.asarray(value, dtype), len(columns[0]))
        for key, value in (likelihood.hyper | hyper).items()
    }
    return np.asarray(jax.jit(jax.vmap(getattr(likelihood, name)))(*columns, **hyper))


def negative_binomial(mean, size):
    return stats.nbinom(size, size / (size + mean))


# A likelihood, its targets, and its distribution given the score.
CASES = {
    "gaussian": (families.gaussian(2), Y, lambda s: stats.norm(s, 2)),
    "student_t": (families.student_t(3, 2), Y, lambda s: stats.t(3, s, 2)),
    "laplace": (families.laplace(2), Y, lambda s: stats.laplace(s, 2)),
    "quantile": (families.quantile(0.2, 2), Y, lambda s: stats.laplace_asymmetric(0.5, s, 5)),
    "bernoulli": (families.bernoulli(), COUNT % 2, lambda s: stats.bernoulli(special.expit(s))),
    "probit": (families.probit(), COUNT % 2, lambda s: stats.bernoulli(special.ndtr(s))),
    "poisson": (families.poisson(), COUNT, lambda s: stats.poisson(np.exp(s))),
    "negative_binomial": (
        families.negative_binomial(1.5),
        COUNT,
        lambda s: negative_binomial(np.exp(s), 1.5),
    ),
    "gamma": (families.gamma(2.5), abs(Y), lambda s: stats.gamma(2.5, scale=np.exp(s) / 2.5)),
}


@pytest.mark.parametrize("name", CASES)
def test_declarations(name):
    likelihood, y, given = CASES[name]

    def log_prob(score, y):
        return getattr(given(score), "logpmf" if hasattr(given(0), "pmf") else "logpdf")(y)

    def peak(y):
        search = {"bounds": (-30, 30), "options": {"xatol": 1e-9}}
        with np.errstate(all="ignore"):
            return -optimize.minimize_scalar(lambda s: -log_prob(s, y), **search).fun

    assert_allclose(declared(likelihood, "density", SCORE, y), log_prob(SCORE, y), rtol=1e-12)
    assert_allclose(declared(likelihood, "variance", SCORE, y), given(SCORE).var(), rtol=1e-12)
    assert_allclose(declared(likelihood, "saturated", y), [*map(peak, y)], atol=1e-6)
    centre = given(SCORE).ppf(0.2) if name == "quantile" else given(SCORE).mean()
    assert_allclose(declared(likelihood, "mean", SCORE), centre, atol=1e-12)
    if likelihood.cdf:
        assert_allclose(declared(likelihood, "cdf", SCORE, y), given(SCORE).cdf(y), rtol=1e-10)


def test_binomial():
    likelihood, y = families.binomial(), np.c_[COUNT, TRIALS]
    given = stats.binom(TRIALS, special.expit(SCORE))
    assert_allclose(declared(likelihood, "density", SCORE, y), given.logpmf(COUNT))
    assert_allclose(declared(likelihood, "variance", SCORE, y), given.var() / TRIALS**2)
    assert_allclose(declared(likelihood, "response", y), COUNT / TRIALS)
    peak = stats.binom.logpmf(COUNT, TRIALS, COUNT / TRIALS)
    assert_allclose(declared(likelihood, "saturated", y), peak)


def test_weighted_gaussian():
    likelihood, y = families.weighted_gaussian(2), np.c_[Y, MEAN]
    given = stats.norm(SCORE, 2 / MEAN**0.5)
    assert_allclose(declared(likelihood, "density", SCORE, y), given.logpdf(Y))
    assert_allclose(declared(likelihood, "variance", SCORE, y), given.var())
    assert_allclose(declared(likelihood, "saturated", y), given.logpdf(SCORE))
    assert_allclose(likelihood.response(y[0]), Y[0])


def test_categorical():
    likelihood, score, y = families.categorical(3), [SCORE, Y], [[0, 1, 0], [0.2, 0.3, 0.5]]
    p = special.softmax(score, axis=1)
    assert_allclose(declared(likelihood, "density", score, y), (y * np.log(p)).sum(axis=1))
    assert_allclose(declared(likelihood, "mean", score), p)
    assert_allclose(declared(likelihood, "variance", score, y), p * (1 - p))
    assert_allclose(declared(likelihood, "saturated", y), -stats.entropy(y, axis=1))
    assert likelihood.shift_invariant and not families.categorical(3, reference=0).shift_invariant


def test_hubers_variance():
    likelihood = families.huber(0.8, 2.0)
    y = np.linspace(-100, 100, 20_001)
    moment = integrate.simpson(y**2 * np.exp(declared(likelihood, "density", 0 * y, y)), x=y)
    assert_allclose(declared(likelihood, "variance", SCORE, Y), moment)


def test_a_smoothed_quantile_loss_tends_to_the_pinball():
    likelihood = families.quantile(0.9, 2.0)
    smooth = declared(likelihood, "smoothed", SCORE, Y, np.full(3, 1e-10))
    assert_allclose(smooth, declared(likelihood, "density", SCORE, Y), rtol=1e-8)


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-4), ("float64", 1e-10)])
@pytest.mark.parametrize("name", ["negative_binomial", "gamma", "student_t"])
def test_cdfs_hold_at_any_size(name, dtype, rtol):
    axes = [-3, 1, 6, 15.5], [0.1, 1, 7, 1e3, 1e5, np.inf], [1e-6, 0.02, 0.45, 0.5, 0.9, 0.999]
    score, size, level = (axis.ravel().astype(dtype).astype(float) for axis in np.meshgrid(*axes))
    finite, mean = np.minimum(size, 1e5), np.exp(score)
    if name == "student_t":
        hyper, given = {"df": np.maximum(size, 0.5), "scale": 1}, stats.t(np.maximum(size, 0.5))
        score, y = 0 * score, given.ppf(level).astype(dtype).astype(float)
        expected, sharpness = given.cdf(y), 1
    elif name == "gamma":
        hyper, given = {"shape": finite}, stats.gamma(finite, scale=mean / finite)
        y = np.maximum(given.ppf(level), 1e-30).astype(dtype).astype(float)
        expected, sharpness = given.cdf(y), finite
    else:
        hyper, given, plain = {"size": size}, negative_binomial(mean, finite), stats.poisson(mean)
        y = np.floor(np.where(size == np.inf, plain.ppf(level), given.ppf(level)).astype(dtype))
        expected = np.where(size == np.inf, plain.cdf(y), given.cdf(y))
        sharpness = np.minimum(size, mean)
    got = declared(getattr(families, name)(), "cdf", score, y, dtype=dtype, **hyper)
    # Rounding the score alone moves a cdf by its ulp, over the distribution's width in the score.
    assert_allclose((got / expected - 1) / (1 + sharpness**0.5), 0, atol=rtol)


@pytest.mark.parametrize(
    "likelihood", [families.poisson(), families.gamma(2), families.student_t()]
)
def test_cdfs_reach_their_ends(likelihood):
    score, y = [0, 0, 1e3, -1e3], [-1e300, 1e300, 1, 1]
    assert_allclose(declared(likelihood, "cdf", score, y), [0, 1, 0, 1], atol=1e-11)


def test_a_traced_level_out_of_range_is_nan():
    def density(level):
        likelihood = families.quantile(level)
        return likelihood.density(0.0, 1.0, **likelihood.hyper)

    got = jax.jit(jax.vmap(density))(np.array([0, 0.5, 1, 90]))
    assert_allclose(got, [np.nan, np.log(0.25) - 0.5, np.nan, np.nan])


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: families.quantile(90), ValueError, "between 0 and 1"),
        (lambda: families.quantile([0.1, 0.9]), ValueError, "jax.vmap"),
        (lambda: families.negative_binomial(0), ValueError, "size"),
        (lambda: families.gamma(np.inf), ValueError, "shape"),
        (lambda: families.categorical(1), ValueError, "2 or more"),
        (lambda: families.categorical(["a", "b"]), TypeError, "their number"),
        (lambda: families.categorical(3, reference=3), ValueError, "from 0 to 2"),
    ],
)
def test_bad_arguments(make, error, words):
    with pytest.raises(error, match=words):
        make()
