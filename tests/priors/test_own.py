"""A user's own prior, against SciPy's optimiser and against the Gaussian."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.scipy.stats import beta, cauchy, logistic, norm
from numpy.testing import assert_allclose
from scipy import optimize
from support import central_difference, flat, sample, with_constant

import jaxlin as jl


def heavy(coef, scale):
    return cauchy.logpdf(coef, scale=scale)


def bell(coef, scale):
    return norm.logpdf(coef, scale=scale)


def by_precision(coef, scale):
    return norm.logpdf(coef, scale=scale**-0.5)


def own(density, scale):
    return jl.prior(density, hyper={"scale": scale}, positive=["scale"])


@pytest.mark.parametrize(("n", "scale"), [(60, 2.5), (60, 0.05), (60, 1e-6), (4, 1.0)])
def test_a_fit_is_a_strict_local_minimum(n, scale):
    X, y = sample("binary", n, 5)
    theta = flat(jl.fit(jl.Model(jl.bernoulli(), own(heavy, scale)), X, y).params)

    def cost(v):
        score = with_constant(X) @ v
        return jnp.sum(jnp.logaddexp(0, score) - y * score) - heavy(v[:-1], scale).sum()

    slope, hessian = jax.jit(jax.grad(cost)), jax.jit(jax.hessian(cost))
    assert np.linalg.eigvalsh(hessian(theta))[0] > 0
    assert_allclose(theta, optimize.root(slope, theta, jac=hessian, tol=1e-14).x, rtol=1e-7)


@pytest.mark.parametrize("likelihood", [jl.gaussian(1.0), jl.categorical(3)])
def test_the_gaussian_written_out_is_the_gaussian(likelihood):
    X, y = sample()
    y = np.digitize(y, [0, 1])
    ours, theirs = (
        jl.Model(likelihood, own(bell, 0.5)),
        jl.Model(likelihood, jl.gaussian_prior(0.5)),
    )
    a, b = jl.posterior(ours, X, y), jl.posterior(theirs, X, y)
    assert_allclose(a.cov, b.cov, atol=1e-9)
    assert_allclose(a.log_evidence, b.log_evidence)
    assert_allclose(jl.loo(ours, X, y).score, jl.loo(theirs, X, y).score, atol=1e-8)


@pytest.mark.parametrize("units", [1e-4, 1e4])
@pytest.mark.parametrize(("density", "power"), [(bell, 1), (by_precision, -2)])
def test_tune_searches_the_positive_hyperparameter(density, power, units):
    (X, y), noise = sample(), jl.gaussian(1.0)
    expected = jl.tune(jl.Model(noise, jl.gaussian_prior(1.0)), X * units, y).model.prior.scale
    tuned = jl.tune(jl.Model(noise, own(density, 1.0)), X * units, y).model.prior
    assert_allclose(tuned.hyper["scale"], expected**power, rtol=1e-4)


def test_derivatives():
    X, y = sample("binary")

    def outputs(scale):
        belief = jl.posterior(jl.Model(jl.bernoulli(), own(heavy, scale)), X, y)
        return jnp.append(belief.fit.coef, belief.log_evidence)

    assert_allclose(jax.jacrev(outputs)(0.5), central_difference(outputs, 0.5, 1.0), rtol=1e-6)


def two_wells(coef):
    return -((coef**2 - 1) ** 2)


def test_a_start_on_a_saddle_moves_off_it():
    X, y = sample()
    X[:, 2] = 0
    result = jl.fit(jl.Model(jl.gaussian(1.0), jl.prior(two_wells)), X, y)
    assert_allclose(abs(result.coef[2]), 1)


def test_a_kink_is_no_false_minimum():
    with pytest.warns(jl.FitWarning, match="MAX_STEPS"):
        jl.fit(jl.Model(jl.gaussian(1.0), jl.prior(lambda coef: -1e3 * jnp.abs(coef))), *sample())


def straight_tails(coef, scale):
    size = jnp.abs(coef / scale)
    return -jnp.where(size < 1, size**2 / 2, size - 0.5)


def nearly_straight(coef, scale):
    return logistic.logpdf(coef, scale=scale)


SLOPES = {straight_tails: lambda z: np.clip(z, -1, 1), nearly_straight: lambda z: np.tanh(z / 2)}


@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-7), (np.float32, 0.05)])
@pytest.mark.parametrize("density", SLOPES)
def test_straight_tails_share_out_dependent_columns_at_a_minimum(density, dtype, atol):
    model = jl.Model(jl.gaussian(0.5), own(density, 0.1))
    for seed in range(12):
        X, y = sample(n=(60, 6)[seed % 2], d=7, seed=seed)
        X, y = np.column_stack([X, X[:, 0] * (1 + seed % 3)]).astype(dtype), (10 * y).astype(dtype)
        fit = jl.fit(model, X, y)
        theta, Z = flat(fit.params).astype(float), with_constant(X)
        prior = np.append(10 * SLOPES[density](10 * theta[:-1]), 0)
        assert_allclose(4 * Z.T @ (y - Z @ theta), prior, atol=atol)


def test_a_flat_stretch_of_the_prior_has_no_errors_or_derivatives():
    X, y = sample()
    X, y = np.column_stack([X, X[:, 0]]), y + 10 * X[:, 0]

    def model(scale):
        return jl.Model(jl.gaussian(0.5), own(straight_tails, scale))

    with pytest.warns(UserWarning, match="straight tails"):
        belief = jl.posterior(model(0.1), X, y)
    assert belief.ok and np.isnan(belief.log_evidence) and np.isnan(belief.cov).all()
    assert np.isnan(jax.grad(lambda scale: jl.fit(model(scale), X, y).coef[0])(0.1))


def test_a_curvature_too_faint_to_resolve_gives_no_false_errors():
    X, y = sample()
    X, y = np.float32(np.column_stack([X, X[:, 0]])), np.float32(y + 4 * X[:, 0])
    believe = jax.jit(
        lambda s: jl.posterior(jl.Model(jl.gaussian(0.5), own(nearly_straight, s)), X, y)
    )
    for scale in np.float32([0.3, 0.15, 0.12, 0.1, 0.08]):
        belief = believe(scale)
        right = scale * np.cosh(belief.fit.coef[::3].mean() / 2 / scale)
        found = np.sqrt(belief.cov[0, 0])
        assert np.isclose(found, right, rtol=0.02) or (scale < 0.3 and np.isnan(found))


def about_one(coef, scale):
    return nearly_straight(coef - 1, scale)


def test_a_prior_holds_every_coefficient_though_0_is_far_in_its_tail():
    X, y = map(np.float32, sample(n=6, d=8))
    fit = jl.fit(jl.Model(jl.gaussian(1.0), own(about_one, 0.03)), X, y)
    assert fit.status == jl.Status.CONVERGED
    pull = X.T @ (y - with_constant(X) @ flat(fit.params))
    assert_allclose(pull, np.tanh((fit.coef - 1) / 0.06) / 0.03, atol=1e-3)


def steep(coef, scale):
    return -(coef - 1) / scale - jnp.exp((1 - coef) / scale)


def test_a_slope_whose_square_overflows_is_descended():
    X, y = sample(n=6, d=8)
    model = jl.Model(jl.gaussian(1.0), own(steep, 0.015))
    single = jl.fit(model, np.float32(X), np.float32(y))
    assert_allclose(single.coef, jl.fit(model, X, y).coef, rtol=1e-5)


def spike(coef, scale):
    return jnp.log(jnp.log1p(2 / ((coef / scale) ** 2 + 0.01)))


def test_steps_do_not_hop_to_and_fro_over_a_spike():
    model = jl.Model(jl.huber(scale=0.5), own(spike, 0.01))
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(60, 8))
        y = X @ rng.normal(size=8) * 3 + 0.5 * rng.standard_t(2, 60)
        assert jl.fit(model, np.float32(X), np.float32(y)).ok


def test_a_gradient_needs_no_density_beyond_the_coefficients():
    X, y = sample()
    start = jl.Params(np.full(3, 0.5), np.zeros(()))

    def total(shape):
        prior = own(within_a_unit, shape)
        return jl.fit(jl.Model(jl.gaussian(1.0), prior), X, y, init=start).coef.sum()

    assert_allclose(jax.grad(total)(2.5), central_difference(total, 2.5, 1.0), rtol=1e-6)


def within_a_unit(coef, scale):
    return beta.logpdf(coef, scale, scale)


def test_bad_declarations():
    with pytest.raises(ValueError, match="above 0"):
        own(heavy, -1.0)
    with pytest.raises(ValueError, match="one number for one coefficient"):
        jl.fit(jl.Model(jl.gaussian(1.0), own(heavy, np.ones(3))), *sample())
    with pytest.raises(ValueError, match="List exactly one"):
        jl.tune(jl.Model(jl.gaussian(1.0), jl.prior(two_wells)), *sample())


def smooth_l1(coef, scale):
    return -4 * jnp.sqrt(coef**2 + scale**2)


@pytest.mark.parametrize(("density", "scale", "seed"), [(heavy, 0.1, 18), (smooth_l1, 0.01, 0)])
def test_loo_doubts_a_step_over_which_the_prior_bends(density, scale, seed):
    rng, model = np.random.default_rng(seed), jl.Model(jl.gaussian(1.0), own(density, scale))
    X = rng.normal(size=(20, 8))
    y = X @ [1, 0.8, 0.6, 0.5, 0.4, 0, 0, 0] + rng.normal(size=20)
    found, start = jl.loo(model, X, y), jl.fit(model, X, y).params
    refits = jl.cross_validate(model, X, y, folds=np.eye(20, dtype=bool), init=start)
    error = abs(found.score - refits.score)
    assert error.max() > 0.9 and found.reliable.any() and error[found.reliable].max() < 0.05


def above_zero(coef):
    return jax.scipy.stats.gamma.logpdf(coef, 3.0)


@pytest.mark.parametrize("precondition", [False, True])
def test_descent_converges_under_a_prior_that_rules_out_zero(precondition):
    (X, y), model = sample(), jl.Model(jl.gaussian(1.0), jl.prior(above_zero))
    init, solver = (
        jl.Params(np.full(3, 0.5), 0.0),
        jl.descent(optax.sgd(0.05), precondition=precondition),
    )
    fits = jax.vmap(lambda y: jl.fit(model, X, y, init=init, solver=solver))(np.stack([y, 2 * y]))
    assert fits.ok.all()
    assert_allclose(fits.coef[0], jl.fit(model, X, y, init=init).coef, rtol=1e-5)


def test_a_poor_init_is_kept_where_the_default_start_is_impossible():
    (X, y), model = sample("count"), jl.Model(jl.poisson(), jl.prior(above_zero))
    poor, good = (jl.fit(model, 3 * X, y, init=jl.Params(np.full(3, v), 0.0)) for v in (1.5, 0.1))
    assert_allclose(poor.coef, good.coef)
