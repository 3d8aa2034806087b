"""Links that allow only some scores, so that the usual start may be an impossible one."""

import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from jax.scipy import stats
from numpy.testing import assert_allclose
from support import flat, sample, with_constant

import jaxlin as jl

pytestmark = pytest.mark.filterwarnings("ignore:The .* link function does not respect the domain")
families, links = sm.families, sm.families.links
rng = np.random.default_rng(0)
X = rng.uniform(size=(300, 2))
signal = X @ [1, 0.5]
rare = rng.poisson(0.3 + 0.4 * signal)
successes = rng.binomial(5, np.exp(0.2 * signal - 0.6))


def relative_risk(score, y):
    return jnp.where(y == 1, score, jnp.log(-jnp.expm1(score)))


def risk_difference(score, y):
    return jnp.log(jnp.where(y == 1, score, 1 - score))


def relative_risk_of_trials(score, y):
    return y[0] * score + (y[1] - y[0]) * jnp.log(-jnp.expm1(score))


def additive_rate(score, y):
    return stats.poisson.logpmf(y, score)


def inverse_mean(score, y):
    return jnp.log(score) - score * y


def inverse_squared_mean(score, y):
    return jnp.sqrt(score) - score * y / 2


ADDITIVE = jl.likelihood(additive_rate, support="count")
CASES = {
    "log-binomial": (
        jl.likelihood(relative_risk, support="binary"),
        1.0 * (rng.random(300) < np.exp(0.2 * signal - 0.6)),
        families.Binomial,
        links.Log,
    ),
    "identity binomial": (
        jl.likelihood(risk_difference, support="binary"),
        1.0 * (rng.random(300) < 0.15 + 0.2 * signal),
        families.Binomial,
        links.Identity,
    ),
    "log-binomial trials": (
        jl.likelihood(relative_risk_of_trials, support="trials", targets=2),
        np.column_stack([successes, np.full(300, 5)]),
        families.Binomial,
        links.Log,
    ),
    "identity Poisson": (ADDITIVE, rare, families.Poisson, links.Identity),
    "inverse gamma": (
        jl.likelihood(inverse_mean, support="positive"),
        rng.exponential(1e-3 / (1 + signal)),
        families.Gamma,
        links.InversePower,
    ),
}


@pytest.mark.parametrize(("own", "y", "family", "link"), CASES.values(), ids=CASES)
def test_a_fit_needs_no_init(own, y, family, link):
    theirs = y if y.ndim == 1 else np.column_stack([y[:, 0], y[:, 1] - y[:, 0]])
    peer = sm.GLM(theirs, sm.add_constant(X, prepend=False), family(link())).fit(tol=1e-13)
    assert_allclose(flat(jl.fit(jl.Model(own), X, y).params), peer.params, rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-6, 1e3, 1e9])
@pytest.mark.parametrize(
    ("log_prob", "family", "power"),
    [(inverse_mean, families.Gamma, 1), (inverse_squared_mean, families.InverseGaussian, 2)],
)
def test_nor_do_the_units_of_y_matter(log_prob, family, power, unit):
    y = np.random.default_rng(2).gamma(9, 1 / 9 / (1 + signal))
    peer = sm.GLM(y, sm.add_constant(X, prepend=False), family()).fit(tol=1e-13)
    found = jl.fit(jl.Model(jl.likelihood(log_prob, support="positive")), X, unit * y)
    assert found.ok
    assert_allclose(flat(found.params) * unit**power, peer.params, rtol=1e-6)


@pytest.mark.parametrize("rows", [300, 30_000])  # padded, and not
def test_the_null_model_starts_from_init(rows):
    group, y = np.arange(rows) % 2, np.resize(rare, rows)
    model, dummies = jl.Model(ADDITIVE, intercept=False), np.eye(2)[group]
    means = np.array([y[group == k].mean() for k in (0, 1)])
    fitted, null = (additive_rate(mean, y).sum() for mean in (means[group], y.mean()))
    table = jl.summary(model, dummies, y, init=jl.Params(np.ones(2)))
    assert_allclose(table.r_squared, 1 - fitted / null, rtol=1e-6)


def test_so_it_does_with_several_scores():
    def linear_spread(score, y):
        return stats.norm.logpdf(y, score[0], jnp.where(score[1] > 0, score[1], jnp.nan))

    y = np.random.default_rng(1).normal(signal, 1 + signal)
    model = jl.Model(jl.likelihood(linear_spread, scores=2))
    table = jl.summary(model, X, y, init=jl.Params(np.zeros((2, 2)), np.array([0, 2.0])))
    null = stats.norm.logpdf(y, y.mean(), y.std()).sum()
    assert_allclose(table.r_squared, -np.expm1(2 * (null - table.log_likelihood) / 300), rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-2, 1e-6])
def test_a_loss_that_levels_off_beyond_its_minimum_is_not_separable(unit):
    def log_link(score, y, sd):
        return -(((y - jnp.exp(score)) / sd) ** 2) / 2

    X, noise = sample()
    X[:, 1] = X[:, 0] + X[:, 1] / 100
    y = np.exp(2 + X @ [0.2, 0.1, -0.2]) + noise / 2
    peer = sm.GLM(y, with_constant(X), sm.families.Gaussian(sm.families.links.Log()))
    found = jl.fit(jl.Model(jl.likelihood(log_link, hyper={"sd": unit})), X, unit * y)
    assert_allclose(found.coef, peer.fit(tol=1e-13).params[:3], atol=1e-5)


def odds_quotient(score, y):
    p = jnp.exp(score) / (1 + jnp.exp(score))
    return jnp.log(jnp.where(y > 0, 1 - p, p))


def failures_until_two(score, y):
    return stats.nbinom.logpmf(y, 2.0, 2 / (2 + jnp.exp(score)))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("log_prob", [odds_quotient, failures_until_two])
def test_a_slope_that_cancels_in_the_tail_does_not_hide_separation(log_prob, dtype):
    rng, level = np.random.default_rng(0), np.arange(60) < 8
    X, y = np.c_[rng.normal(size=60), level].astype(dtype), rng.poisson(1, 60) * ~level
    model = jl.Model(jl.likelihood(log_prob))
    with pytest.warns(jl.FitWarning, match="SEPARABLE"):
        jl.fit(model, X, y)
    y[0] = 1
    assert jl.fit(model, X, y).ok
