import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from support import central_difference, sample

import jaxlin as jl

FAMILIES = {
    "gaussian": (jl.gaussian, "real"),
    "bernoulli": (lambda _: jl.bernoulli(), "binary"),
    "student_t": (lambda scale: jl.student_t(4, scale), "real"),
    "laplace": (jl.laplace, "real"),
}
INPUTS = ["scale", "mean", "noise", "weights", "offset", "y", "X"]


def setting(name, solver, shape):
    """A fit as a function of one number for each input, which moves it in a random direction."""
    family, kind = FAMILIES[name]
    (X, y), rng = sample(kind, *shape), np.random.default_rng(1)
    y = y * 0.8 + 0.1 if kind == "binary" else y
    n, d = shape
    base = [0.8, np.full(d, 0.1), 1.3, rng.uniform(1, 2, n), rng.normal(size=n) / 9, y, X]
    directions = [rng.normal(size=np.shape(value)) / 3 for value in base]

    def fn(t):
        scale, mean, noise, weights, offset, y, X = (
            b + t[i] * directions[i] for i, b in enumerate(base)
        )
        model = jl.Model(family(noise), jl.gaussian_prior(scale, mean=mean))
        result = jl.fit(model, X, y, weights=weights, offset=offset, solver=solver)
        return jnp.sin(result.coef).sum() + result.intercept

    return fn


@pytest.mark.parametrize(
    ("name", "solver", "shape"),
    [
        ("gaussian", jl.exact(), (20, 3)),
        ("gaussian", jl.newton(), (20, 3)),
        ("gaussian", None, (6, 9)),
        ("bernoulli", None, (20, 3)),
        ("student_t", jl.newton(), (20, 3)),
        ("laplace", None, (21, 3)),
    ],
)
def test_every_input_to_second_order(name, solver, shape):
    """One program holds vmap, jacfwd, grad and hessian; each order is checked against the last."""
    fn = setting(name, solver, shape)

    def orders(t):
        def with_value(t):
            value, gradient = jax.value_and_grad(fn)(t)
            return (value, gradient), (value, gradient)

        (forward, hessian), (value, gradient) = jax.jacfwd(with_value, has_aux=True)(t)
        return value, gradient, forward, hessian

    step = 1e-5
    points = step * np.r_[np.zeros((1, 7)), np.eye(7), -np.eye(7)]
    value, gradient, forward, hessian = jax.jit(jax.vmap(orders))(points)
    assert_allclose(gradient[0], (value[1:8] - value[8:]) / (2 * step), atol=2e-6)
    assert_allclose(forward[0], gradient[0], atol=1e-9)
    if name != "laplace":
        assert_allclose(hessian[0], (gradient[1:8] - gradient[8:]) / (2 * step), atol=1e-6)


def test_a_kinked_fit_that_a_prior_holds_has_its_gradient_in_the_rows_at_the_kink():
    (X, y), direction = sample(n=21), np.random.default_rng(1).normal(size=(21, 3))
    model = jl.Model(jl.quantile(0.3), jl.gaussian_prior(0.1))

    def total(t):
        return jl.fit(model, X + t * direction, y + 1e5).coef.sum()

    assert_allclose(jax.grad(total)(0.0), (total(1e-4) - total(-1e-4)) / 2e-4, rtol=1e-4)


def test_repeated_singular_values_and_a_flat_prior():
    X, y = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]]), np.array([1, 2, 3, 5])

    def total(X, precision):
        model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(precision=precision), intercept=False)
        return jl.fit(model, X, y).coef.sum()

    in_X, in_precision = jax.jit(jax.vmap(jax.grad(total, (0, 1)), (None, 0)))(
        X, np.array([0.0, 1, np.inf])
    )
    assert_allclose(in_X[:, 0, 1], [1.125, 0.76, 0])
    assert_allclose(in_precision, [8 / 16, 8 / 25, 0])


def test_zero_weights_beside_padding():
    X, y = np.array([[1], [2], [3], [np.nan], [1e300]]), np.array([1, 3, 2, np.nan, 1e300])
    slope = lambda w: jl.fit(jl.Model(jl.gaussian(), intercept=False), X, y, weights=w).coef[0]  # noqa: E731
    assert_allclose(
        jax.jit(jax.grad(slope))(np.array([1.0, 1, 0, 0, 0])), [-0.08, 0.08, -1.32, 0, 0]
    )


def test_a_failed_lane_alone_has_no_derivative():
    X, y = sample("binary")

    def slope(y, offset):
        return jl.fit(jl.Model(jl.bernoulli()), X, y, offset=offset * X[:, 0]).coef[0]

    ys = np.stack([y, X[:, 0] > 0, y + 1])
    assert_allclose(jax.jit(jax.vmap(jax.grad(slope, 1), (0, None)))(ys, 0.0), [-1, np.nan, np.nan])


@pytest.mark.parametrize(("d", "solver"), [(3, None), (3, jl.fast()), (80, None)])
def test_a_failed_lane_that_is_left_out_adds_nothing_to_a_shared_gradient(d, solver):
    X, y = sample("binary", n=12, d=d)

    def task(scale, X, labels):
        fit = jl.fit(jl.Model(jl.bernoulli(), jl.gaussian_prior(scale)), X, labels, solver=solver)
        return jl.loss(fit, X, y).mean(), fit.ok

    def total(scale, X, kept):
        losses, ok = jax.vmap(task, (None, None, 0))(scale, X, np.stack([y, 0 * y]))
        return jnp.where(ok | kept, losses, 0).sum()

    gradient, direction = jax.grad(total, (0, 1)), (1.0, sample(n=12, d=d, seed=1)[0])
    slope = sum(map(np.vdot, gradient(1.5, X, False), direction))
    assert_allclose(slope, central_difference(lambda a: task(*a, y)[0], (1.5, X), direction), 1e-6)
    assert all(np.isnan(part).all() for part in gradient(1.5, X, True))


@pytest.mark.parametrize("prior", [jl.gaussian_prior, jl.laplace_prior])
def test_an_invalid_scale_has_no_derivative(prior):
    def slope(scale):
        return jl.fit(jl.Model(jl.gaussian(1.0), prior(scale)), *sample()).coef[0]

    found = jax.vmap(jax.grad(slope))(np.array([1, 0, np.inf, -1, np.nan]))
    assert np.isnan(found).tolist() == [False, False, False, True, True]


def beta(score, y, phi):
    return jax.scipy.stats.beta.logpdf(y, *(phi * jax.nn.sigmoid(s) for s in (score, -score)))


def test_padding_does_not_reach_a_density_that_is_infinite_at_0_and_1():
    X, y = sample()
    declared = jl.likelihood(beta, hyper={"phi": None}, positive=["phi"], support="positive")

    def slope(scale):
        return jl.fit(jl.Model(declared, jl.gaussian_prior(scale)), X, 1 / (1 + np.exp(-y))).coef[0]

    assert_allclose(jax.grad(slope)(0.5), (slope(0.5001) - slope(0.4999)) / 2e-4, rtol=1e-5)


def test_least_norm_is_differentiable_while_its_rank_holds():
    X, y = sample(n=4, d=6)

    def total(X, y):
        return jl.fit(jl.Model(jl.gaussian(1.0)), X, y).coef.sum()

    def by_pseudoinverse(X, y):
        return (jnp.linalg.pinv(X - X.mean(0), rtol=1e-10) @ y).sum()

    gradient = jax.jit(jax.grad(total, (0, 1)))
    for got, expected in zip(gradient(X, y), jax.grad(by_pseudoinverse, (0, 1))(X, y), strict=True):
        assert_allclose(got, expected, atol=1e-10)
    X[1] = X[0]
    in_X, in_y = gradient(X, y)
    assert np.isnan(in_X).all()
    assert_allclose(in_y, jax.grad(by_pseudoinverse, 1)(X, y), atol=1e-10)


def test_a_learning_rate_can_be_learned():
    (X, y), model = sample(), jl.Model(jl.gaussian(1.0))

    def final_loss(rate):
        solver = jl.descent(optax.sgd(rate), max_steps=5, tol=0)
        return jl.loss(jl.fit(model, X, y, solver=solver), X, y).mean()

    fn = jax.jit(jax.value_and_grad(final_loss))
    assert_allclose(fn(0.1)[1], central_difference(fn, 0.1, 1.0)[0], rtol=1e-7)


@pytest.mark.parametrize("likelihood", [jl.bernoulli(), jl.categorical(2)], ids=["one", "two"])
def test_the_preconditioner_is_differentiated_with_the_steps(likelihood):
    (X, y), optimizer = sample("binary"), optax.adam(0.1, eps_root=1e-8)
    solver = jl.descent(optimizer, max_steps=3, tol=0, precondition=True)

    def slope(inputs):
        scale, X, weights = inputs
        model = jl.Model(likelihood, jl.gaussian_prior(scale))
        return jl.fit(model, X, y, weights=weights, solver=solver).coef.ravel()[-1]

    at, direction = (0.3, X + 1, np.ones(60)), (1.0, *sample(seed=1))
    found = jax.jvp(slope, (at,), (direction,))[1]
    assert_allclose(found, central_difference(slope, at, direction), rtol=1e-6)


@pytest.mark.parametrize("likelihood", [jl.gaussian(), jl.poisson(), jl.huber(), jl.binomial()])
def test_statistics_have_the_derivative_in_a_weight_of_zero(likelihood):
    (X, y), weights, first = sample("count"), np.r_[0, 0, 2, np.full(57, 0.5)], np.eye(60)[0]
    model, y[:2], X[1] = jl.Model(likelihood), (3, np.nan), np.nan
    if likelihood.support == "trials":
        y = np.column_stack([y, y + np.arange(60) % 3])
    solver = jl.descent(optax.sgd(0.3), max_steps=3, tol=0, precondition=True)

    def numbers(weights):
        table, rows = (verb(model, X, y, weights=weights) for verb in (jl.summary, jl.diagnose))
        early = jl.fit(model, X, y, weights=weights, solver=solver).coef[0]
        influence = rows.leverage[0], rows.studentized[2], rows.cooks_distance[2]
        return jnp.stack([table.deviance, table.dispersion, *influence, early])

    one_sided = (numbers(weights + 1e-7 * first) - numbers(weights)) / 1e-7
    found = jax.jacrev(numbers)(weights)
    assert np.isfinite(found).all()
    assert_allclose(found[:, 0], one_sided, rtol=1e-4, atol=1e-8)  # the difference's rounding


def test_a_history_that_was_not_differentiated_says_so():
    def slopes(scale):
        solver = jl.descent(optax.sgd(0.5), max_steps=200, record=True)
        fit = jl.fit(jl.Model(jl.gaussian(1.0), jl.gaussian_prior(scale)), *sample(), solver=solver)
        return fit.coef[0], fit.history.params.coef[-1, 0]

    assert np.isnan(jax.jacfwd(slopes)(0.5)).tolist() == [False, True]
    assert_allclose(jax.grad(lambda s: slopes(s)[0])(0.5), jax.jacfwd(slopes)(0.5)[0])


def in_float32(fn, *args):
    with jax.enable_x64(False):
        return jax.tree.map(np.asarray, fn(*(np.float32(a) for a in args)))


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("solver", [None, jl.fast()], ids=["default", "fast"])
@pytest.mark.parametrize("scale", [1.0, 300.0])
def test_a_wide_ridge_head_in_float32_has_the_gradient_of_its_dual_form(solver, scale):
    X, y = (np.float32(a).astype(float) for a in sample("real", 25, 64))
    query = np.float32(np.linspace(-1, 1, 64))

    def ours(X, y):
        model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(scale), intercept=False)
        return query @ jl.fit(model, X, y, solver=solver).coef

    def dual(X, y):
        return query @ X.T @ jnp.linalg.solve(X @ X.T + np.eye(25) / scale**2, y)

    found, expected = in_float32(jax.grad(ours, (0, 1)), X, y), jax.grad(dual, (0, 1))(X, y)
    assert max(map(distance, found, expected)) < 1e-4


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_each_rows_influence_in_a_dummy_trap_under_a_wide_prior_in_float32(mode):
    rng, scale = np.random.default_rng(0), 1000.0
    X, y = np.eye(4)[rng.integers(4, size=300)], np.float32(rng.normal(size=300)).astype(float)
    model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(scale))
    found = in_float32(mode(lambda w: jl.fit(model, X, y, weights=w).coef), np.ones(300))

    u, s, vt = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    hat = (vt[:3].T * s[:3] / (s[:3] ** 2 + scale**-2)) @ u[:, :3].T
    residuals = y - y.mean() - (X - X.mean(axis=0)) @ hat @ y
    assert distance(found, hat * residuals) < 1e-4


@pytest.mark.parametrize("features", ["independent", "of low rank"])
def test_fast_differentiates_a_wide_head_with_an_intercept_in_float32(features):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(25, 512)), rng.normal(size=25)
    if features == "of low rank":
        X = np.maximum(X[:, :8] @ rng.normal(size=(8, 64)) / 3 + 0.2, 0)

    def ours(X, scale):
        model = jl.Model(jl.gaussian(0.5), jl.gaussian_prior(scale))
        return jl.fit(model, X, y.astype(X.dtype), solver=jl.fast()).coef.sum()

    def dual(X, scale):
        Z = X - X.mean(axis=0)
        return jnp.sum(
            Z.T @ jnp.linalg.solve(Z @ Z.T + (0.5 / scale) ** 2 * np.eye(25), y - y.mean())
        )

    found, expected = jax.grad(ours)(X.astype("f4"), 2.0), jax.grad(dual)(X, 2.0)
    assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


def test_the_influence_of_adding_a_row_to_wide_data():
    (X, y), weights = sample(n=12, d=80), 1.0 * (np.arange(12) != 5)
    Z, model = np.c_[X, np.ones(12)], jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1.0))

    def by_hand(w):
        return jnp.linalg.solve(Z.T * w @ Z + np.diag(np.arange(81) < 80), Z.T @ (w * y))[:80]

    found = jax.jacrev(lambda w: jl.fit(model, X, y, weights=w).coef)(weights)
    assert_allclose(found, jax.jacfwd(by_hand)(weights), atol=1e-9)
