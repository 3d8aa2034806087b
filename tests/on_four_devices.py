"""Checks that need four devices. `test_devices.py` runs each in a process of its own."""

import re
import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from scipy.special import expit
from support import flat, largest_array, sample, sorted_ratings, with_constant

import jaxlin as jl
from jaxlin._jax import devices

COLLECTIVE = re.compile(r" (all-gather|all-reduce|all-to-all|collective-permute)(-start)?\(")


def check_messages(text, d):
    messages = [COLLECTIVE.split(line)[0] for line in text.splitlines() if COLLECTIVE.search(line)]
    assert messages
    for message in messages:
        assert largest_array(message.replace("s64", "f64") + "f64[1]") <= 8 * (d + 1) ** 2, message


def check_program(verb, model, X, y):
    """No device holds all of `X`, and no message holds more than a few d × d matrices."""
    compiled = jax.jit(verb).lower(model, X, y).compile()
    text, (n, d) = compiled.as_text(), X.shape
    for shape in set(re.findall(r" = (\S+)", text)):
        assert largest_array(shape + "f64[1]") <= n * (d + 2) / 4, shape
    check_messages(text, d)
    return compiled


def rows(kind):
    mesh = jax.make_mesh((4,), ("rows",), axis_types=(AxisType[kind],))
    n = 12_000 if kind == "Auto" else 3000  # several blocks, and one

    def shard(*arrays):
        return jax.device_put(arrays, NamedSharding(mesh, PartitionSpec("rows")))

    def everything(model, X, y):
        return jl.posterior(model, X, y), jl.loo(model, X, y).mean_loss

    X, y = sample(n=n, d=6)
    X[:, 0] = X[:, 1]
    assert_allclose(jl.features.standardizer(*shard(X)).scale, X.std(axis=0))
    ridge = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(np.inf))
    result, loss = check_program(everything, ridge, *shard(X, y))(ridge, *shard(X, y))
    assert result.status == jl.Status.RANK_DEFICIENT  # so the careful path ran
    Z, inverse = with_constant(X), np.linalg.pinv(with_constant(X), 1e-10)
    assert_allclose(flat(result.fit.params), inverse @ y, rtol=1e-9)
    left_out = (y - Z @ (inverse @ y)) / (1 - np.sum(Z * inverse.T, axis=1))
    assert_allclose(loss, np.mean(left_out**2 + np.log(2 * np.pi)) / 2, rtol=1e-9)

    logit, (X, y) = jl.Model(jl.bernoulli()), sample("binary", n=n, d=14)
    check_program(jl.fit, logit, *shard(X, y))
    result = jl.fit(logit, *shard(X, y))
    assert_allclose(result.coef, jl.fit(logit, X, y).coef, rtol=1e-9)
    assert_allclose(jl.predict(result, *shard(X)), jl.predict(result, X))

    def held_out(folds, X, y):
        return jl.cross_validate(logit, X, y, folds=folds.T, solver=jl.fast()).loss

    folds = np.arange(n)[:, None] % 3 == np.arange(2)
    loss = check_program(held_out, *shard(folds, X, y))(*shard(folds, X, y))
    assert_allclose(loss, held_out(folds, X, y), rtol=1e-9)

    def shrunk(scale, X, y):
        return jl.fit(logit.replace(prior=jl.gaussian_prior(scale)), X, y, solver=jl.fast()).coef

    path, scales = jax.vmap(shrunk, (0, None, None)), np.array([0.1, 1])
    assert_allclose(path(scales, *shard(X, y)), path(scales, X, y), rtol=1e-6)

    # What a verb gave is on the mesh too, and the next verb takes it.
    belief = jl.posterior(logit, *shard(X, y), at=result.params)
    again = jl.fit(logit.replace(prior=belief.as_prior()), *shard(X, y), init=result.params)
    assert_allclose(again.coef, result.coef, rtol=1e-7)
    assert_allclose(belief.interval(*shard(X)), belief.interval(X), rtol=1e-9)
    table = jl.summary(logit, *shard(X, y))
    assert_allclose(table.test(lambda p: p.coef[0]).stderr, table.stderr.coef[0], rtol=1e-9)
    streamed = jl.fit_stream(logit, lambda: [shard(X, y)])
    assert_allclose(streamed.coef, result.coef, rtol=1e-7)
    matrix = jl.target_weights(ridge, *shard(X), X[:2])
    assert_allclose(matrix, with_constant(X[:2]) @ np.linalg.pinv(with_constant(X)), atol=1e-12)

    point, by_rows = jl.Params(np.ones(14), 0.0), shard(X, y)
    with jax.set_mesh(mesh):
        slope = jax.grad(jl.objective(logit, *by_rows))(point)
    assert_allclose(slope.coef, X.T @ (expit(X.sum(axis=1)) - y), rtol=1e-9)
    if kind == "Explicit":
        grid = jl.sweep(lambda scale: shrunk(scale, *by_rows), {"scale": scales}, mesh=mesh)
        assert_allclose(grid.values, path(scales, X, y), rtol=1e-6)


def models():
    """Estimated hyperparameters, a kinked prior and many classes, each against one device."""
    mesh = jax.make_mesh((4,), ("rows",), axis_types=(AxisType.Auto,))
    (X, y), rng = sample(n=5000, d=14), np.random.default_rng(1)
    counts = 1.0 * rng.poisson(np.exp(y / 2))
    for model, target in [
        (jl.Model(jl.negative_binomial()), counts),
        (jl.Model(jl.gaussian(1.0), jl.laplace_prior(rate=500.0)), y),
        (jl.Model(jl.categorical(3), jl.gaussian_prior(1.0)), np.digitize(y, [0, 1])),
    ]:
        arrays = jax.device_put((X, target), NamedSharding(mesh, PartitionSpec("rows")))
        spread, alone = jl.fit(model, *arrays), jl.fit(model, X, target)
        assert spread.ok and len(spread.coef.sharding.device_set) == 4
        assert np.array_equal(spread.coef == 0, alone.coef == 0)
        for ours, theirs in zip(
            *(jax.tree.leaves((f.params, f.model)) for f in (spread, alone)), strict=True
        ):
            assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9)


def accelerator():
    """Programs shaped for a GPU: their long blocks keep float32's digits, and stay in place."""
    import statsmodels.api as sm  # here, since the other checks' processes need no peer
    from sklearn.linear_model import LogisticRegression

    devices.platform = lambda: "gpu"
    mesh = jax.make_mesh((4,), ("rows",), axis_types=(AxisType.Auto,))
    (X, y), ols = sorted_ratings(), jl.Model(jl.gaussian())
    peer = sm.OLS(y.astype(float), with_constant(X)).fit(cov_type="HC0")
    sharded = jax.device_put((X, y), NamedSharding(mesh, PartitionSpec("rows")))
    for arrays in (X, y), sharded:
        table = jl.summary(ols, *arrays, sandwich="HC0")
        assert_allclose(flat(table.fit.params), peer.params, atol=2e-5)
        assert_allclose(flat(table.stderr), peer.bse, rtol=2e-5)

    def classes(X, y):
        model = jl.Model(jl.categorical(3), jl.gaussian_prior(1.0))
        return jl.fit(model, X, y.clip(0, 2), solver=jl.fast()).coef

    arrays = [array.astype(float) for array in sharded]
    compiled = jax.jit(classes).lower(*arrays).compile()
    check_messages(compiled.as_text(), d=3 * X.shape[1])
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(np.float64(X), y.clip(0, 2))
    assert_allclose(compiled(*arrays), peer.coef_.T, atol=1e-6)


def lanes():
    (X, y), mesh = sample(), jax.make_mesh((2, 2), ("a", "b"))
    grid = jl.sweep(
        lambda a, b: a * b, {"a": np.arange(7), "b": np.arange(5)}, mesh=mesh, batch_size=3
    )
    assert_allclose(grid.values, np.outer(np.arange(7), np.arange(5)))
    assert len(grid.values.sharding.device_set) == 4
    held = jax.device_put((y, jax.random.split(jax.random.key(0), 5), y[:3]), jax.devices()[1])

    def draw(key, scale):
        return jax.random.choice(key, held[0]) * scale

    axes = {"key": held[1], "scale": held[2]}
    assert_allclose(jl.sweep(draw, axes, mesh=mesh).values, jl.sweep(draw, axes).values)
    options = {"key": jax.random.key(0), "sizes": [3, 20, 30], "repeats": 3}
    spread, alone = (jl.mle_vs_map(jl.gaussian(), X, y, mesh=m, **options) for m in (mesh, None))
    assert_allclose(spread.cells.test_loss, alone.cells.test_loss, rtol=1e-9)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", 4)
    checks = {"lanes": lanes, "models": models, "accelerator": accelerator}
    checks.get(sys.argv[1], lambda: rows(sys.argv[1]))()
