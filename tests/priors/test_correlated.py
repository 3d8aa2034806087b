"""Priors with a full matrix, and data in turn, against closed forms."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats
from support import central_difference, flat, sample, with_constant

import jaxlin as jl

NOISE = jl.gaussian(0.7)


def covariance(m, rank=None, seed=0):
    root = np.random.default_rng(seed).normal(size=(m, rank or 2 * m))
    return root @ root.T / m


def kernel(lengthscale, m=4):
    return jnp.exp(-(jnp.subtract.outer(jnp.arange(m), jnp.arange(m)) ** 2) / lengthscale**2 / 2)


def roughness(m, order=2):
    differences = np.diff(np.eye(m), order, axis=0)
    return differences.T @ differences


def conditioned(Z, y, mean, cov):
    """A Gaussian process's formulas, which never invert the prior's covariance."""
    marginal = Z @ cov @ Z.T + 0.49 * np.eye(len(y))
    gain = np.linalg.solve(marginal, Z @ cov).T
    evidence = stats.multivariate_normal(Z @ mean, marginal).logpdf(y)
    return mean + gain @ (y - Z @ mean), cov - gain @ Z @ cov, evidence


@pytest.mark.parametrize(
    ("n", "cov"),
    [
        (60, covariance(4)),
        (2, covariance(4)),
        (60, covariance(4, rank=2)),
        (60, np.diag([1, 0, 4, 0.0])),
        (60, np.zeros((4, 4))),
        (60, np.asarray(kernel(8.0, 30))),
    ],
    ids=["full", "wide", "singular", "pins", "zero", "smooth kernel"],
)
def test_the_posterior_is_the_closed_form(n, cov):
    (X, y), mean = sample(n=n, d=len(cov) - 1), np.linspace(-1, 1, len(cov))
    model = jl.Model(NOISE, jl.correlated_prior(cov, mean=mean))
    belief, expected = jl.posterior(model, X, y), conditioned(with_constant(X), y, mean, cov)
    assert belief.status == jl.Status.CONVERGED
    assert_allclose(flat(belief.fit.params), expected[0], atol=1e-9)
    assert_allclose(belief.cov, expected[1], atol=1e-9)
    assert_allclose(belief.log_evidence, expected[2], rtol=1e-9)
    assert_allclose(model.prior.covariance, cov, atol=1e-12)
    left_out = conditioned(with_constant(X)[1:], y[1:], mean, cov)[0]
    assert_allclose(jl.loo(model, X, y).score[0], with_constant(X)[0] @ left_out, atol=1e-9)


@pytest.mark.parametrize("strength", [0, 3.0, 1e14])
def test_a_smoothing_penalty_is_flat_along_lines(strength):
    X, y = sample(d=4)
    X += 100
    result = jl.fit(jl.Model(NOISE, jl.correlated_prior(precision=strength * roughness(4))), X, y)
    lines = linalg.null_space(roughness(4)) if strength > 1e9 else np.eye(4)
    Z = (X - X.mean(axis=0)) @ lines / 0.7
    hessian = Z.T @ Z + (strength < 1e9) * strength * lines.T @ roughness(4) @ lines
    assert_allclose(result.coef, lines @ np.linalg.solve(hessian, Z.T @ y / 0.7), rtol=1e-9)


def test_what_neither_data_nor_prior_see_is_undetermined():
    X, y = sample(d=4)
    model = jl.Model(NOISE, jl.correlated_prior(precision=roughness(4, 1)))
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
        result = jl.fit(model, X - X.mean(axis=1, keepdims=True), y)
    assert_allclose(result.coef.sum(), 0, atol=1e-12)
    with pytest.warns(jl.FitWarning, match="SEPARABLE"):
        jl.fit(model.replace(likelihood=jl.bernoulli()), X, X.sum(axis=1) > 0)
    assert jl.fit(model.replace(likelihood=jl.bernoulli()), X, X[:, 0] > 0).ok


@pytest.mark.parametrize("scales", [[0.5, 2, 1], [np.inf, 2, 1]])
@pytest.mark.parametrize(
    "likelihood",
    [jl.student_t(), jl.categorical(3), jl.categorical(3, reference=1), jl.quantile(0.3)],
    ids=["student_t", "softmax", "reference", "quantile"],
)
def test_a_diagonal_matrix_is_the_independent_prior(likelihood, scales):
    X, y = sample()
    y = np.digitize(y, [0, 1]) if likelihood.scores > 1 else y
    priors = (
        jl.gaussian_prior(scales),
        jl.correlated_prior(precision=np.diag(np.power(scales, -2.0))),
    )
    theirs, ours = (jl.Model(likelihood, prior) for prior in priors)
    params = jl.fit(theirs, X, y).params
    assert_allclose(jl.fit(ours, X, y).coef, params.coef, atol=1e-7)
    assert_allclose(jl.objective(ours, X, y)(params), jl.objective(theirs, X, y)(params))
    if likelihood.smoothed is None:
        a, b = jl.posterior(ours, X, y), jl.posterior(theirs, X, y)
        assert_allclose(a.cov, b.cov, atol=1e-7)
        assert np.isinf(scales[0]) or np.isclose(a.log_evidence, b.log_evidence, rtol=1e-9)


@pytest.mark.parametrize(
    "make",
    [
        lambda t: jl.correlated_prior(kernel(t[0]), mean=t[1]),
        lambda t: jl.correlated_prior(t[0] * jnp.eye(4)),
        lambda t: jl.correlated_prior(jnp.outer(v := t[0] ** jnp.arange(4), v), mean=t[1]),
        lambda t: jl.correlated_prior(precision=t[1] * jnp.outer(v := t[0] ** jnp.arange(4), v)),
    ],
    ids=["kernel", "repeated eigenvalues", "turning pins", "turning flats"],
)
def test_derivatives_in_the_matrix(make):
    (X, y), at, direction = sample("binary"), np.array([1.3, 0.4]), np.array([1.0, 0.7])

    def outputs(t):
        belief = jl.posterior(jl.Model(jl.bernoulli(), make(t)), X, y)
        return jnp.concatenate([belief.fit.coef, belief.cov.ravel(), belief.log_evidence[None]])

    slopes = jax.jvp(outputs, (at,), (direction,))[1]
    assert_allclose(slopes, central_difference(outputs, at, direction), rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("noise", [0.7, None])
def test_tune_widens_the_whole_matrix(noise):
    (X, y), cov = sample(), covariance(4)
    tuned = jl.tune(jl.Model(jl.gaussian(noise), jl.correlated_prior(cov)), X, y).model
    Z = with_constant(X)

    def cost(v):
        variance = np.exp(v[1]) if noise is None else noise**2
        marginal = np.exp(v[0]) * Z @ cov @ Z.T + variance * np.eye(60)
        return -stats.multivariate_normal(0 * y, marginal).logpdf(y)

    best = np.exp(optimize.minimize(cost, [0, 0], method="Nelder-Mead", tol=1e-10).x)
    assert_allclose(tuned.prior.covariance, best[0] * cov, rtol=1e-4)
    assert_allclose(tuned.likelihood.hyper["scale"], noise or best[1] ** 0.5, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariance": [[1, 0.5], [0.4, 1]]}, "not symmetric"),
        ({"precision": [[1, 1.001], [1.001, 1]]}, "negative eigenvalue, -0.001"),
        ({"covariance": np.diag([1e-8, -1e-9])}, "negative eigenvalue"),
        ({"covariance": [1.0, 2.0]}, "square matrix"),
        ({"covariance": np.diag([1, np.inf])}, "finite"),
        ({"covariance": np.eye(2), "mean": np.ones(3)}, "mean"),
        ({"covariance": np.eye(5)}, "must be 3 or 4"),
    ],
)
def test_bad_matrices(options, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(jl.Model(NOISE, jl.correlated_prior(**options)), *sample())


def test_a_bad_matrix_spoils_only_its_lane():
    def status(scale):
        return jl.fit(jl.Model(NOISE, jl.correlated_prior(scale * np.eye(3))), *sample()).status

    assert jax.vmap(status)(np.array([1, -1, 0, np.nan])).tolist() == [0, 5, 0, 5]


@pytest.mark.parametrize("make", ["gaussian", "laplace", "correlated"])
def test_a_prior_is_matched_to_columns_by_its_labels(make):
    (X, y), names, order = sample(), list("abc"), list("cab")
    frame, scales = pd.DataFrame(X, columns=names), pd.Series([0.01, 0.1, 1], names)
    matrix = pd.DataFrame(covariance(3) / 100, names, names)
    factory, plain, shuffled = {
        "gaussian": (jl.gaussian_prior, scales, scales[order]),
        "laplace": (jl.laplace_prior, scales, scales[order]),
        "correlated": (jl.correlated_prior, matrix, matrix.loc[order, names[::-1]]),
    }[make]
    expected, model = (
        jl.fit(jl.Model(NOISE, factory(plain.to_numpy())), X, y),
        jl.Model(NOISE, factory(shuffled)),
    )
    assert_allclose(jl.fit(model, frame, y).coef, expected.coef)
    assert_allclose(jl.fit_stream(model, lambda: [(frame, y)]).coef, expected.coef)
    with pytest.raises(ValueError, match="has the index"):
        jl.fit(model, frame.rename(columns={"a": "z"}), y)


@pytest.mark.filterwarnings("ignore:RANK_DEFICIENT")
@pytest.mark.parametrize(
    ("prior", "first"),
    [
        (None, 20),
        (None, 2),
        (jl.gaussian_prior([1, 0, np.inf], mean=0.2), 20),
        (jl.gaussian_prior(2.0), 2),
        (jl.correlated_prior(covariance(4, rank=3)), 0),
    ],
    ids=["flat", "undetermined", "pinned", "wide", "no rows"],
)
def test_data_in_turn_equals_data_at_once(prior, first):
    X, y = sample()
    X = X * [1, 100, 0.01] + [0, 2000, 0]
    early = jl.posterior(jl.Model(NOISE, prior), X[:first], y[:first])
    late = jl.posterior(jl.Model(NOISE, early.as_prior()), X[first:], y[first:])
    whole = jl.posterior(jl.Model(NOISE, prior), X, y)
    assert_allclose(flat(late.fit.params), flat(whole.fit.params), rtol=1e-7)
    assert_allclose(late.cov, whole.cov, rtol=1e-6, atol=1e-13)
    if early.status == jl.Status.CONVERGED:
        assert_allclose(early.log_evidence + late.log_evidence, whole.log_evidence, rtol=1e-7)


def in_turn(prior, X, y):
    for rows in np.split(np.arange(len(y)), len(y) // 2):
        belief = jl.posterior(jl.Model(NOISE, prior), X[rows], y[rows])
        prior = belief.as_prior()
    return belief


@pytest.mark.filterwarnings("ignore:RANK_DEFICIENT")
@pytest.mark.parametrize(
    "prior",
    [
        jl.gaussian_prior([1, 0, 100], mean=0.2),
        jl.gaussian_prior([np.inf, np.inf, 0]),
        jl.gaussian_prior(np.inf),
        jl.correlated_prior(np.diag([1, 0, 1.0])),
        jl.correlated_prior(covariance(4, rank=2) * np.outer([1, 0, 1, 1], [1, 0, 1, 1])),
    ],
    ids=["pinned", "pinned and flat", "flat", "singular", "of low rank"],
)
def test_many_small_updates_keep_what_is_pinned_or_flat(prior):
    plain, y = sample(n=20)
    late = plain * [1e3, 1, 1e-3] * np.where(np.arange(20)[:, None] < 8, [1, 0, 1], 1)
    for X in (plain, late, plain + np.array([1e6, 0, 0])):
        whole = jl.fit(jl.Model(NOISE, prior), X, y)
        assert_allclose(jl.score(in_turn(prior, X, y), X), jl.score(whole, X), atol=1e-6)


def updated(model, X, y, cuts):
    for rows in np.split(np.arange(len(y)), cuts):
        with warnings.catch_warnings(action="ignore", category=jl.FitWarning):  # too few rows yet
            belief = jl.posterior(model, X[rows], y[rows])
        model = model.replace(prior=belief.as_prior())
    return belief


def ages_and_years(seed, n, first_year=1990):
    rng = np.random.default_rng(seed)
    X = np.c_[np.eye(3)[rng.permutation(np.arange(n) % 3)][:, :2], rng.normal(size=n)]
    return np.c_[X, rng.integers(20, 70, n), rng.integers(first_year, 2020, n)], rng.normal(size=n)


def test_a_pin_beside_flat_columns_in_large_units_survives_single_rows():
    model = jl.Model(NOISE, jl.gaussian_prior([np.inf, np.inf, 0, 1, np.inf]))
    for seed in range(30):
        X, y = ages_and_years(seed, 12)
        in_turn, at_once = updated(model, X, y, range(1, 12)), jl.posterior(model, X, y)
        assert_allclose(in_turn.cov, at_once.cov, rtol=1e-5, atol=1e-9)


def test_a_pin_stays_exact_beside_flat_columns_in_float32():
    model = jl.Model(NOISE, jl.gaussian_prior([np.inf, np.inf, 0, np.inf, np.inf]))
    for seed in range(60):
        belief = updated(model, *map(np.float32, ages_and_years(seed, 16)), [4, 8, 12])
        assert belief.ok and belief.cov[2, 2] == 0


def test_a_pin_does_not_lose_the_best_known_direction_in_float32():
    X, y = map(np.float32, ages_and_years(0, 520))
    X[:500, 4], model = 2020, jl.Model(NOISE, jl.gaussian_prior([1, 1, 0, 1, 1]))
    in_turn, at_once = updated(model, X, y, [500]), jl.posterior(model, X, y)
    assert_allclose(in_turn.interval(X[:3]), at_once.interval(X[:3]), atol=0.01)


def test_a_softmax_with_a_year_is_updated_in_float32():
    X, y = ages_and_years(0, 400, first_year=2015)
    X, y, model = np.float32(X), np.digitize(y, [-0.5, 0.5]), jl.Model(jl.categorical(3))
    in_turn, at_once = updated(model, X, y, [200]), jl.posterior(model, X, y)
    assert in_turn.status == jl.Status.CONVERGED
    assert_allclose(jl.predict(in_turn.fit, X), jl.predict(at_once.fit, X), atol=0.03)


def test_a_key_gives_the_same_draw_under_grad_beside_a_tie():
    def draw(scale, X, y):
        prior = jl.correlated_prior(scale * linalg.block_diag(np.eye(3) - 1 / 3, 1))
        return jl.posterior(jl.Model(NOISE, prior), X, y).sample(jax.random.key(0), 1).coef[0, 3]

    for seed in range(10):
        data = 1.0, *sample(d=4, seed=seed)
        assert_allclose(jax.value_and_grad(draw)(*data)[0], draw(*data), atol=1e-7)


@pytest.mark.parametrize("tied", [np.ones((2, 2)), np.eye(2) - 0.5])
def test_draws_and_their_derivative_keep_all_the_variance_beside_a_tie(tied):
    X, y = sample(d=4)

    def spread(scale, X):
        prior = jl.correlated_prior(scale * linalg.block_diag(tied, np.eye(2)))
        belief = jl.posterior(jl.Model(NOISE, prior), X, y)
        return belief.sample(jax.random.key(0), 20_000).coef.var(axis=0), jnp.diag(belief.cov)[:4]

    for seed in range(10):
        assert_allclose(*spread(0.01, np.random.default_rng(seed).normal(size=X.shape)), rtol=0.05)
    assert_allclose(*jax.jacrev(spread)(0.01, X), rtol=0.1)


def test_the_gradient_through_updates_with_a_pin_is_that_of_one_fit():
    (X, y), prior = sample(n=4), jl.correlated_prior(np.diag([1, 0, 1, 1.0]))
    whole = jax.grad(lambda X: jl.fit(jl.Model(NOISE, prior), X, y).coef.sum())(X)
    assert_allclose(jax.grad(lambda X: in_turn(prior, X, y).fit.coef.sum())(X), whole, atol=1e-9)


@pytest.mark.parametrize("likelihood", [jl.categorical(3), jl.categorical(3, reference=0)])
def test_a_softmax_posterior_is_its_own_prior(likelihood):
    X, y = sample()
    belief = jl.posterior(jl.Model(likelihood, jl.gaussian_prior(1.0)), X, np.digitize(y, [0, 1]))
    again = jl.posterior(jl.Model(likelihood, belief.as_prior()), X[:0], y[:0])
    assert_allclose(again.fit.coef, belief.fit.coef, atol=1e-9)
    assert_allclose(again.cov, belief.cov, atol=1e-9)


def test_the_posterior_is_the_carry_of_a_scan():
    (X, y), start = sample(), jl.correlated_prior(covariance(4))

    def learn(prior, batch):
        belief = jl.posterior(jl.Model(NOISE, prior), *batch, solver=jl.fast())
        return belief.as_prior(), belief.log_evidence

    first, nothing = learn(start, (X[:0], y[:0]))
    last, evidences = jax.lax.scan(learn, first, (X[:, None], y[:, None]))
    expected = conditioned(with_constant(X), y, np.zeros(4), covariance(4))
    for ours, theirs in zip(
        (last.mean, last.covariance, nothing + evidences.sum()), expected, strict=True
    ):
        assert_allclose(ours, theirs, rtol=1e-9)


def test_draws_do_not_depend_on_how_the_prior_was_written():
    (X, y), scales, key = sample(), np.array([0.5, 1, 2]), jax.random.key(0)

    def draws(make, scales):
        model = jl.Model(jl.gaussian(1.0), make(scales), intercept=False)
        return jl.posterior(model, X, y).sample(key, 2).coef

    def dense(scales):
        return jl.correlated_prior(jnp.diag(scales**2))

    assert_allclose(draws(dense, scales), draws(jl.gaussian_prior, scales))
    slope = jax.jvp(lambda scales: draws(dense, scales), (scales,), (np.ones(3),))[1]
    expected = central_difference(lambda scales: draws(dense, scales), scales, np.ones(3))
    assert_allclose(slope, expected, atol=1e-8)


def test_no_rows_need_a_proper_prior():
    X, y = np.zeros((0, 2)), np.zeros(0)
    alone = jl.Model(jl.poisson(), jl.gaussian_prior([2, 3], mean=0.5), intercept=False)
    belief = jl.posterior(alone, X, y)
    assert_allclose([belief.fit.coef, np.diag(belief.cov)], [[0.5, 0.5], [4, 9]])
    for model in (alone.replace(intercept=True), alone.replace(prior=jl.gaussian_prior(np.inf))):
        with pytest.raises(ValueError, match="no rows"):
            jl.fit(model, X, y)
    with pytest.raises(ValueError, match="no rows"):
        jl.loo(alone, X, y)
    lanes = jax.vmap(lambda s: jl.fit(alone.replace(prior=jl.gaussian_prior(s)), X, y).status)
    assert lanes(np.array([1, np.inf])).tolist() == [0, jl.Status.INVALID_INPUT]


@pytest.mark.parametrize("n", [60, 2])
def test_a_posterior_at_given_parameters(n):
    (X, y), at = sample("binary", n), jl.Params(np.array([0.3, -1, 2]), np.array(0.5))
    model = jl.Model(jl.bernoulli(), jl.gaussian_prior(2.0))
    belief, cost = jl.posterior(model, X, y, at=at), jl.objective(model, X, y)
    hessian = jax.jit(jax.hessian(lambda v: cost(jl.Params(v[:3], v[3]))))(flat(at))
    assert belief.ok and belief.fit.steps == 0
    assert_allclose(flat(belief.fit.params), flat(at))
    assert_allclose(belief.cov, np.linalg.inv(hessian), rtol=1e-9)
    volume = np.linalg.slogdet(hessian / (2 * np.pi))[1] / 2
    assert_allclose(belief.log_evidence, -cost(at) - volume)
    if n > 2:
        evidence = lambda at: jl.posterior(model, X, y, at=at).log_evidence  # noqa: E731
        assert_allclose(
            jax.jvp(evidence, (at,), (at,))[1], central_difference(evidence, at, at), rtol=1e-6
        )
        with pytest.warns(jl.FitWarning, match="curve upwards"):
            jl.posterior(jl.Model(jl.student_t()), X, y + 100, at=at)


@pytest.mark.filterwarnings("error")
def test_a_null_space_that_rounding_leaves_in_doubt_is_warned_of():
    jl.correlated_prior(precision=roughness(200))
    with pytest.warns(UserWarning, match="lost in its rounding"):
        jl.correlated_prior(precision=roughness(200).astype(np.float32))
    units = np.outer([1e-6, 1, 1e6], [1e-6, 1, 1e6])
    jl.correlated_prior(covariance(3) * units), jl.correlated_prior(np.diag([1e-12, 0, 1e12]))
    with pytest.warns(UserWarning, match="blurs what it pins"):
        jl.correlated_prior(covariance(3, rank=2) * units)


def test_a_rank_deficient_posterior_keeps_its_estimated_noise():
    X, y = sample()
    X, y = X[:, [0, 1, 0]], 10 * y
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
        belief = jl.posterior(jl.Model(jl.gaussian()), X, y)
    root, Z = belief.as_prior().root, with_constant(X)
    noise = belief.fit.model.likelihood.hyper["scale"]
    assert_allclose(root.T @ root, Z.T @ Z / noise**2, atol=1e-10)


@pytest.mark.parametrize("length", [3, 5, 10])
def test_a_smooth_kernel_in_float32(length):
    """Given in float64, its eigenvalues go on far below what the fit can resolve."""
    (X, y), place = sample(n=200, d=60), np.arange(60)
    kernel, centred = np.exp(-((place - place[:, None]) ** 2) / 2 / length**2), X - X.mean(axis=0)
    dual = np.linalg.solve(centred @ kernel @ centred.T + np.eye(200), y - y.mean())
    with jax.enable_x64(False):
        found = jl.fit(jl.Model(jl.gaussian(1.0), jl.correlated_prior(kernel)), X, y)
    assert_allclose(found.coef, kernel @ centred.T @ dual, atol=1e-5)


def test_a_prior_so_stiff_that_it_hides_the_data_gives_no_answer():
    """However strong, a penalty on second differences leaves a straight line to the data."""
    X, y = sample(n=200, d=30)
    differences, line = np.diff(np.eye(30), 2, axis=0), np.c_[np.ones(30), np.arange(30)]
    prior = jl.correlated_prior(precision=differences.T @ differences)
    expected = line @ np.linalg.lstsq(with_constant(X @ line), y)[0][:2]

    def fitted(factor):
        return jl.fit(jl.Model(jl.gaussian(1.0), prior.widened(factor)), *map(np.float32, (X, y)))

    fits = jax.vmap(fitted)(10.0 ** -np.arange(4, 10))
    assert fits.coef.dtype == "float32" and fits.ok[0] and fits.status[-1] == jl.Status.MAX_STEPS
    assert abs(fits.coef[fits.ok] - expected).max() < 1e-2 * abs(expected).max()


def test_a_prior_that_is_trained_as_a_pytree_keeps_its_axes():
    (X, y), model = sample(d=4), jl.Model(NOISE, jl.correlated_prior(covariance(4)))
    slopes = jax.grad(lambda model: jl.posterior(model, X, y).log_evidence)(model).prior
    assert np.any(slopes.root) and not np.any(slopes.axes)
    stretched = model.prior.replace(axes=1.02 * model.prior.axes)
    with pytest.raises(ValueError, match="The prior is invalid"):
        jl.posterior(model.replace(prior=stretched), X, y)


def test_a_level_of_zeros_that_the_prior_leaves_free_is_separable():
    differences, level = np.diff(np.eye(6)[[0, 2, 3]], axis=0), np.arange(60) % 4
    prior = jl.correlated_prior(precision=differences.T @ differences)
    for rng in map(np.random.default_rng, range(5)):
        X, y = np.c_[np.eye(4)[level], rng.normal(size=(60, 2))], rng.poisson(2, 60) * (level != 1)
        with pytest.warns(jl.FitWarning, match="SEPARABLE"):
            jl.fit(jl.Model(jl.poisson(), prior, intercept=False), X, y)


def test_a_mean_for_a_difference_does_not_start_a_large_column_far_out():
    rng, difference = np.random.default_rng(0), np.eye(6)[:1] - np.eye(6)[1:2]
    X, y = rng.normal(size=(60, 6)) * [1, 300, 1, 1, 1, 1], rng.poisson(2, 60)
    prior = jl.correlated_prior(precision=difference.T @ difference, mean=2 * np.eye(6)[0])
    result = jl.fit(jl.Model(jl.poisson(), prior, intercept=False), X, y)
    pull = (result.coef[0] - result.coef[1] - 2) * difference[0]
    assert_allclose(X.T @ (np.exp(X @ result.coef) - y) + pull, 0, atol=1e-6)


def test_the_intercepts_label_may_stand_anywhere_and_a_dropped_columns_warns():
    (X, y), names, order = sample(), [*"abc", "const"], ["const", *"cab"]
    frame, matrix = pd.DataFrame(X, columns=names[:3]), pd.DataFrame(covariance(4), names, names)
    expected = jl.fit(jl.Model(NOISE, jl.correlated_prior(matrix.to_numpy())), X, y)
    found = jl.fit(jl.Model(NOISE, jl.correlated_prior(matrix.loc[order, order])), frame, y)
    assert_allclose(flat(found.params), flat(expected.params))
    with pytest.warns(UserWarning, match="X has no column 'c'"):
        jl.fit(jl.Model(NOISE, jl.correlated_prior(matrix.iloc[:3, :3])), frame[["a", "b"]], y)


@pytest.mark.parametrize(("centre", "spread"), [(2020, 1), (40.7, 0.02)])
def test_a_posteriors_covariance_that_float32_makes_singular_warns(centre, spread):
    X, y = sample(d=1)
    cov = jl.posterior(jl.Model(NOISE), centre + spread * X, y).cov
    with pytest.warns(UserWarning, match="as_prior"):
        jl.correlated_prior(np.asarray(cov, "f4"))


@pytest.mark.parametrize("smooth", [False, True])
def test_two_derivatives_hold_as_a_singular_covariance_turns(smooth):
    """A Gaussian kernel is singular only by rounding, and its root is then vast."""
    rng = np.random.default_rng(0)
    X, B, C = rng.normal(size=(200, 30)), *rng.normal(size=(2, 30, 3))
    y = X @ np.sin(np.arange(30) / 4) + rng.normal(size=200)

    def covariance(t):
        return kernel(t / 2**0.5, 30) if smooth else (B + C * t / 6) @ (B + C * t / 6).T

    def ours(t):
        model = jl.Model(jl.gaussian(1.0), jl.correlated_prior(covariance(t)), intercept=False)
        found = jl.posterior(model, X, y)
        return found.log_evidence + 100 * found.fit.coef[5]

    def exact(t):
        marginal = X @ covariance(t) @ X.T + np.eye(200)
        coef = covariance(t) @ X.T @ jnp.linalg.solve(marginal, y)
        return jax.scipy.stats.multivariate_normal.logpdf(y, 0 * y, marginal) + 100 * coef[5]

    found, expected = (jax.value_and_grad(jax.grad(f))(6.25) for f in (ours, exact))
    assert_allclose(found, expected, rtol=1e-5)


def test_a_new_column_does_not_inherit_the_intercepts_posterior():
    X, y = sample(d=4)
    prior = jl.posterior(jl.Model(NOISE), X[:, :3], y).as_prior()
    with pytest.raises(ValueError, match="fewer than 4 features"):
        jl.fit(jl.Model(NOISE, prior), X, y)
    own_constant = jl.fit(jl.Model(NOISE, prior, intercept=False), with_constant(X[:, :3]), y)
    assert_allclose(own_constant.coef, prior.mean)


@pytest.mark.parametrize("unit", [1e-5, 4e4])
def test_data_in_turn_is_as_good_in_any_units_of_y(unit):
    """In each batch the year is constant, so that at first only the prior holds it."""
    X, y = sample(d=2)
    X, y = np.float32(np.c_[X, 2010 - np.arange(60) // 20]), np.float32(unit * y)
    prior = jl.correlated_prior((30 * unit) ** 2 * np.eye(4))
    for rows in np.split(np.arange(60), 3):
        belief = jl.posterior(jl.Model(jl.gaussian(unit), prior), X[rows], y[rows])
        prior = belief.as_prior()
    Z = with_constant(X)
    cov = np.linalg.inv(Z.T @ Z + np.eye(4) / 30**2)
    deviations = unit * np.sqrt(np.diag(cov))
    assert_allclose((prior.mean - cov @ Z.T @ y) / deviations, 0, atol=0.01)
    assert_allclose(np.sqrt(np.diag(belief.cov)), deviations, rtol=0.01)


def test_precisions_give_the_units_of_y_as_a_scale_does():
    X, y = np.eye(3, dtype="f4")[np.arange(60) % 3], np.float32(4e4 * sample()[1])
    prior = jl.correlated_prior(1e12 * np.eye(4))
    targets = np.float32(np.c_[y, np.full(60, 4e4**-2)])
    found = jl.posterior(jl.Model(jl.weighted_gaussian(1.0), prior), X, targets)
    marginal = 1e12 * with_constant(X) @ with_constant(X).T + 4e4**2 * np.eye(60)
    assert_allclose(found.log_evidence, stats.multivariate_normal(cov=marginal).logpdf(y), 1e-5)


def test_vast_counts_that_hide_the_prior_on_a_total_are_reported():
    parts = np.float32(sample(d=2)[0])
    X, y = np.c_[parts, parts.sum(axis=1)], np.round(1e7 * np.exp(parts @ np.float32([0.3, 0.0])))
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT.*too wide"):
        found = jl.fit(jl.Model(jl.poisson(), jl.correlated_prior(1e6 * np.eye(3))), X, y)
    assert_allclose(found.coef, [0.2, -0.1, 0.1], atol=1e-4)


def test_a_prior_that_the_rounding_of_copied_columns_hides_is_reported():
    X, y = map(np.float32, sample(d=2))
    model = jl.Model(jl.gaussian(1e-7), jl.correlated_prior(covariance(4)))
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT.*too wide"):
        found = jl.fit(model, np.c_[X, X], y)
    expected = np.linalg.lstsq(with_constant(X), y)[0]
    assert_allclose(found.coef[:2] + found.coef[2:], expected[:2], rtol=1e-4)
