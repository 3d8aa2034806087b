"""Likelihoods averaged over a Gaussian score, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from support import compilations, sample

import jaxlin as jl
from jaxlin._infer import intervals, joint_predictive, predictive
from jaxlin._linalg.roots import least_count, zero_of
from jaxlin._model import families

LEVELS = np.array([[0.025], [0.5], [0.975]])
Z = stats.norm.ppf((np.arange(40_000) + 0.5) / 40_000)  # equally likely scores
quantile = jax.jit(predictive.quantile)


def averaged_cdf(cdf, score, variance, y):
    return cdf(y[..., None], score[:, None] + variance[:, None] ** 0.5 * Z).mean(axis=-1)


@pytest.mark.parametrize(
    ("likelihood", "cdf", "dtype"),
    [
        (jl.poisson(), lambda y, s: stats.poisson.cdf(y, np.exp(s)), "float32"),
        (jl.poisson(), lambda y, s: stats.poisson.cdf(y, np.exp(s)), "float64"),
        (
            families.negative_binomial(2.0),
            lambda y, s: stats.nbinom.cdf(y, 2, 2 / (2 + np.exp(s))),
            "float32",
        ),
    ],
)
def test_counts_with_large_means_and_wide_posteriors(likelihood, cdf, dtype):
    rows = [(-3, 0.01), (1, 0), (15.4, 3e-9), (15.4, 0.01), (6, 1), (-2, 9), (3, 49)]
    score, variance = np.array(rows, dtype).T
    with jax.enable_x64(dtype == "float64"):
        got = np.asarray(quantile(likelihood, score, variance, LEVELS), float)
    at, below = (averaged_cdf(cdf, score, variance.astype(float), y) for y in (got, got - 1))
    assert_array_equal(got % 1, 0)
    assert np.all(at > LEVELS - 5e-4) and np.all(below < LEVELS + 5e-4)


@pytest.mark.parametrize(
    ("likelihood", "cdf"),
    [
        (families.gamma(50.0), lambda y, s: stats.gamma.cdf(y, 50, scale=np.exp(s) / 50)),
        (jl.student_t(3.0, 0.1), lambda y, s: stats.t.cdf(y, 3, s, 0.1)),
    ],
)
def test_continuous_quantiles(likelihood, cdf):
    score, variance = np.array([(0, 0), (-20, 0.01), (3, 100.0), (0, np.inf)]).T
    got = np.asarray(quantile(likelihood, score, variance, LEVELS))
    assert_allclose(averaged_cdf(cdf, score[:3], variance[:3], got[:, :3]) - LEVELS, 0, atol=2e-5)
    assert_array_equal(got[::2, 3], [0 if likelihood.support == "positive" else -np.inf, np.inf])


def test_a_quantile_has_its_gradient():
    def upper(theta):
        likelihood = jl.huber(scale=theta[2])
        return predictive.quantile(likelihood, theta[:1], theta[1:2], LEVELS[2:])[0, 0]

    points = np.array([1.0, 4.0, 0.5]) + 1e-4 * np.r_[np.zeros((1, 3)), np.eye(3), -np.eye(3)]
    value, gradient = jax.jit(jax.vmap(jax.value_and_grad(upper)))(points)
    assert_allclose(gradient[0], (value[1:4] - value[4:]) / 2e-4, rtol=2e-3)


def test_gaussian_noise_needs_no_loop():
    def everything(likelihood, score, variance):
        return (
            predictive.mean(likelihood, score, variance),
            predictive.loss(likelihood, score, variance, score),
            intervals.central(likelihood, score, variance, np.array(0.025), True, None),
        )

    arguments = jl.gaussian(2.0), np.ones(2), np.array([5, np.inf])
    assert "while" not in jax.jit(everything).lower(*arguments).as_text()
    mean, loss, ends = jax.jit(everything)(*arguments)
    assert_array_equal(mean, [1, np.nan])
    assert_allclose(loss[0], -stats.norm(1, 3).logpdf(1))
    assert_allclose(np.array(ends)[:, 0], stats.norm(1, 3).interval(0.95))


def test_a_quadratic_likelihood_with_its_own_link_is_averaged():
    own = jl.likelihood(
        lambda s, y: -((jnp.log(y) - s) ** 2) / 2, mean=lambda s: jnp.exp(s), quadratic=True
    )
    assert_allclose(jax.jit(predictive.mean)(own, np.ones(1), np.full(1, 4.0)), np.exp(3))


def test_roots_near_far_and_absent():
    targets = np.array([0.0, 1e-20, -3.0, 1e200, np.inf, -np.inf, np.nan])
    got = jax.jit(lambda t: zero_of(lambda x, t: x - t, jnp.zeros_like(t), t))(targets)
    assert_allclose(got, [*targets[:4], np.nan, np.nan, np.nan], rtol=1e-15)
    got = jax.jit(lambda t: least_count(lambda x, t: x - t, t, t))(targets)
    assert_array_equal(got, [0, 1, 0, 1e200, np.inf, 0, np.nan])


def log_normal(score, y, scale):
    return jax.scipy.stats.norm.logpdf(jnp.log(y), score, scale) - jnp.log(y)


def test_a_likelihood_that_is_quadratic_about_log_y_is_least_squares_on_log_y():
    X, y = sample()
    declared = {"hyper": {"scale": None}, "support": "positive", "quadratic": True}
    declared["variance"] = lambda s, y, scale: jnp.expm1(scale**2) * jnp.exp(2 * s + scale**2)
    own = jl.likelihood(log_normal, mean=lambda s, scale: jnp.exp(s + scale**2 / 2), **declared)
    fits = (jl.Model(own), X, np.exp(y)), (jl.Model(jl.gaussian()), X, y)
    ours, theirs = (jl.posterior(*one).interval(X, observation=True) for one in fits)
    assert_allclose(np.log(ours), theirs, atol=1e-10)
    ours, theirs = (jl.diagnose(*one) for one in fits)
    for name in ("residual", "leverage", "studentized", "cooks_distance"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-10)
    assert_allclose(ours.fitted, jl.predict(jl.fit(*fits[0]), X))


def test_an_interval_stays_where_the_target_can_be():
    own = jl.likelihood(lambda s, y: -((jnp.log(y / (1 - y)) - s) ** 2) / 8, quadratic=True)
    ends = intervals.central(own, np.ones(1), np.array([5.0]), np.array(0.025), True, None)
    assert_allclose(np.ravel(ends), special.expit(stats.norm(1, 3).interval(0.95)))


def test_a_quadratic_likelihood_of_another_target_and_no_mean():
    own = jl.likelihood(lambda s, y: -((3 - y / 2 - s) ** 2) / 8, quadratic=True)
    ends = intervals.central(own, np.ones(2), np.array([5, np.inf]), np.array(0.025), True, None)
    assert_allclose(np.transpose(ends), [stats.norm(4, 6).interval(0.95), [-np.inf, np.inf]])


def test_a_search_for_many_peaks_ends():
    """Near a zero, two compiled copies of one slope can differ in sign."""
    rng = np.random.default_rng(0)
    score = rng.normal(size=120)
    y = 1.0 * rng.poisson(np.exp(score))
    optimised = jax.jit(predictive.loss, compiler_options={"xla_backend_optimization_level": 3})
    found = optimised(jl.poisson(), score, np.full(120, 0.05**2), y)
    z, weights = special.roots_hermitenorm(20, mu=False)
    chances = stats.poisson.pmf(y[:, None], np.exp(score[:, None] + 0.05 * z))
    assert_allclose(found, -np.log(chances @ weights / weights.sum()))


def test_a_log_link_under_a_very_wide_posterior():
    mean = jax.jit(predictive.mean)(jl.poisson(), np.ones(2), np.array([225, np.inf]))
    assert_allclose(mean, [np.exp(1 + 225 / 2), np.nan])


@pytest.mark.parametrize(
    ("one", "quadratic", "tol"),
    [(jl.gaussian(0.1), True, 1e-10), (jl.gaussian(0.1), False, 2e-3), (jl.poisson(), False, 0.03)],
)
def test_independent_scores_have_the_sum_of_their_losses(one, quadratic, tol):
    """Each likelihood is far sharper than the posterior."""
    rng = np.random.default_rng(0)
    score, variance = rng.normal(size=(20, 3)), rng.uniform(0.01, 9, (20, 3))
    y = 1.0 * rng.poisson(np.exp(score + variance**0.5 * rng.normal(size=(20, 3))))
    several = jl.likelihood(
        lambda s, y: -one.loss(s, y).sum(), scores=3, targets=3, quadratic=quadratic
    )
    found = jax.jit(joint_predictive.loss)(several, score, variance[..., None] * np.eye(3), y)
    assert_allclose(found, jax.jit(predictive.loss)(one, score, variance, y).sum(axis=1), atol=tol)


def test_the_loss_of_a_very_unlikely_class_and_its_gradient():
    """Softmax of two scores is the sigmoid of their difference."""

    def of_two(gap, variance):
        score, covariance = jnp.array([[gap, 0]]), variance * jnp.array([[[2, 1], [1, 1]]])
        return joint_predictive.loss(jl.categorical(2), score, covariance, np.eye(2)[:1])[0]

    def of_one(gap, variance):
        return predictive.loss(jl.bernoulli(), gap[None], variance[None], np.ones(1))[0]

    points = np.array([[1.0, 0.5], [-20, 9], [-60, 100]]).T
    found, expected = (
        jax.jit(jax.vmap(jax.value_and_grad(fn, (0, 1))))(*points) for fn in (of_two, of_one)
    )
    assert_allclose(jax.tree.leaves(found), jax.tree.leaves(expected), atol=5e-3)


def complementary_log_log(score, y):
    return y * jnp.log(-jnp.expm1(-jnp.exp(score))) - (1 - y) * jnp.exp(score)


def test_a_posterior_classifies_by_its_average_probabilities():
    (X, latent), new = sample(n=12), 3 * np.random.default_rng(1).normal(size=(400, 3))
    skewed = jl.likelihood(
        complementary_log_log, support="binary", mean=lambda s: -jnp.expm1(-jnp.exp(s))
    )
    for likelihood, cuts in [(skewed, [0]), (jl.categorical(3), [-0.5, 0.5])]:
        y = np.digitize(latent - np.median(latent), cuts)
        belief = jl.posterior(jl.Model(likelihood, jl.gaussian_prior(2.0)), X, y)
        chances = np.asarray(jl.predict(belief, new))
        expected = chances.argmax(axis=1) if chances.ndim > 1 else chances > 0.5
        assert_array_equal(jl.classify(belief, new), expected)
        assert np.any(jl.classify(belief.fit, new) != expected)


def test_intervals_of_many_rows_go_in_pieces_that_share_one_program():
    X, y = sample()
    belief = jl.posterior(jl.Model(jl.student_t()), X, y)
    few = belief.interval(X[:5], observation=True)
    with compilations() as compiled:
        many = belief.interval(np.tile(X[:5], (14, 1)), observation=True)
    assert not any("_of_observation" in name for name in compiled)
    assert_allclose(many, np.tile(few, 14))


def test_a_posterior_of_several_scores_on_no_rows():
    X, y = sample()[0], np.arange(60) % 3
    belief = jl.posterior(jl.Model(jl.categorical(3), jl.gaussian_prior(1.0)), X, y)
    assert jl.classify(belief, X[:0]).shape == jl.loss(belief, X[:0], y[:0]).shape == (0,)
    assert jl.predict(belief, X[:0]).shape == belief.interval(X[:0])[0].shape == (0, 3)


def _beta(score, y):
    return jax.scipy.stats.beta.logpdf(y, 30 * jax.nn.sigmoid(score), 30 * jax.nn.sigmoid(-score))


def _beta_cdf(score, y):
    return jax.scipy.special.betainc(30 * jax.nn.sigmoid(score), 30 * jax.nn.sigmoid(-score), y)


def test_a_cdf_may_be_nan_beyond_its_support_but_not_within_it():
    score, levels = jnp.array([-1.0, 0.0, 2.0]), jnp.array([[0.025], [0.975]])
    own = jl.likelihood(_beta, cdf=_beta_cdf, support="positive")
    a = 30 / (1 + np.exp(-score))
    found = predictive.quantile(own, score, 0 * score, levels)
    assert_allclose(found, stats.beta.ppf(levels, a, 30 - a), rtol=1e-4)
    broken = jl.likelihood(_censored, cdf=lambda score, y: jnp.nan * (y - score))
    assert np.isnan(predictive.quantile(broken, score, 0 * score + 1, levels)).all()


def _censored(score, y):
    normal = jax.scipy.stats.norm
    return jnp.where(y > 0, normal.logpdf(y, score), normal.logcdf(-score))


def test_an_interval_takes_in_a_censored_value():
    own = jl.likelihood(_censored, cdf=lambda s, y: (y >= 0) * jax.scipy.stats.norm.cdf(y, s))
    score = jnp.array([-0.7, 0.3, 1.1])
    lower, upper = predictive.quantile(own, score, 0 * score, jnp.array([[0.025], [0.975]]))
    assert np.all((lower <= 0) & (lower > -1e-12))
    assert_allclose(upper, score + stats.norm.ppf(0.975), rtol=1e-5)


def _naive_cloglog(score, y):
    chance = 1 - jnp.exp(-jnp.exp(score))
    return y * jnp.log(chance) + (1 - y) * jnp.log(1 - chance)


def test_a_density_may_be_nan_only_where_the_posterior_has_no_weight():
    """This one is NaN from a score of about 3.6."""
    own, z = jl.likelihood(_naive_cloglog, support="binary"), np.linspace(-8, 8, 1601)
    found = predictive.loss(own, jnp.ones(2), jnp.array([0.3, 1.0]) ** 2, jnp.ones(2))
    chance = np.average(-np.expm1(-np.exp(1 + 0.3 * z)), weights=stats.norm.pdf(z))
    assert_allclose(found, [-np.log(chance), np.nan], rtol=1e-6)


def test_a_robust_interval_has_its_gradient_inside_a_stage():
    X, y = sample()
    belief = jl.posterior(jl.Model(jl.student_t(4.0, 1.0)), X, y)

    def lower(shift):
        return belief.interval(X[:1] + shift, observation=True)[0][0]

    assert_allclose(jax.grad(lower)(0.0), (lower(0.01) - lower(-0.01)) / 0.02, rtol=1e-3)


def test_a_tail_too_thin_for_float32_warns():
    X, y = (np.float32(a) for a in sample())
    belief = jl.posterior(jl.Model(jl.student_t(3.0, 1.0)), X, y)
    ends = np.array(belief.interval(X[:1], level=0.9999, observation=True))
    assert_allclose(ends.mean(), jl.predict(belief, X[:1]), atol=1e-3 * np.ptp(ends))
    with pytest.warns(UserWarning, match="too near 1 there for float32"):
        belief.interval(X[:1], level=1 - 1e-7, observation=True)
