"""JAX's other modes and platforms, and optax's other optimisers."""

import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from optax import contrib
from support import sample

import jaxlin as jl
from jaxlin._jax.pytree import placed
from jaxlin._linalg.subspace import pivots

X, Y = sample("binary")
SCALES = np.array([1.0, 2.0])


def evidence(scale, likelihood=None, X=X):
    model = jl.Model(likelihood or jl.bernoulli(), jl.gaussian_prior(scale))
    return jl.posterior(model, X, Y).log_evidence


@pytest.mark.parametrize("likelihood", [jl.gaussian(1.0), jl.bernoulli()])
def test_it_lowers_for_every_platform_with_full_precision(likelihood):
    fn = jax.vmap(jax.grad(lambda s, X: evidence(s, likelihood, X), (0, 1)), (0, None))
    traced = jax.jit(fn).trace(SCALES.astype("f4"), X.astype("f4"))
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    ("likelihood", "prior", "shape"),
    [
        (jl.bernoulli(), jl.gaussian_prior, (2000, 20)),
        (jl.bernoulli(), jl.laplace_prior, (60, 3)),
        (jl.gaussian(1.0), jl.gaussian_prior, (10, 60)),
    ],
    ids=["L-BFGS", "proximal", "dual"],
)
def test_the_other_fast_methods_lower_for_every_platform(likelihood, prior, shape):
    X, y = sample("binary", *shape)
    fn = jax.vmap(lambda s: jl.fit(jl.Model(likelihood, prior(s)), X, y, solver=jl.fast()).coef)
    lowered = jax.jit(fn).trace(SCALES).lower(lowering_platforms=("cuda", "tpu"))
    assert "lapack" not in lowered.as_text()


def test_the_pivots_off_the_cpu_are_lapacks():
    matrix = sample(n=5, d=8)[0] * np.logspace(-3, 3, 8)[[3, 0, 7, 1, 6, 2, 5, 4]]
    assert_array_equal(pivots(matrix)[:5], scipy.linalg.qr(matrix, pivoting=True)[2][:5])


def test_debugging_and_strict_modes():
    def everything():
        model, y = jl.Model(jl.bernoulli()), Y > 0
        table, belief = (
            jl.summary(model, X, y, groups=np.arange(60) // 2),
            jl.posterior(model, X, y),
        )
        verbs = (
            jl.loo(model, X, y).mean_loss,
            jl.diagnose(model, X, y).leverage,
            table.test("x0").df,
        )
        return *verbs, table.stderr, belief.interval(X), jax.vmap(jax.grad(evidence))(SCALES)

    expected = everything()
    with (
        jax.debug_nans(True),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
    ):
        found = everything()
    jax.tree.map(assert_allclose, found, expected)


def test_inside_shard_map():
    mesh, lanes = jax.sharding.Mesh(np.array(jax.devices()[:1]), "lanes"), jax.P("lanes")
    fn = jax.vmap(jax.grad(evidence))
    found = jax.jit(jax.shard_map(fn, mesh=mesh, in_specs=lanes, out_specs=lanes))(SCALES)
    assert_allclose(found, fn(SCALES))


def optimisers():
    """Every factory that needs no more than a learning rate, and the wrappers."""
    for module in (optax, contrib):
        for name, factory in vars(module).items():
            if inspect.isfunction(factory) and not name.startswith(("_", "scale_")):
                parameters = inspect.signature(factory).parameters
                needed = {k for k, p in parameters.items() if p.default is p.empty}
                if "learning_rate" in parameters and needed <= {"learning_rate"}:
                    yield name, lambda factory=factory: factory(learning_rate=0.02)
    sgd = optax.sgd(0.1)
    yield "sam", lambda: contrib.sam(sgd, optax.sgd(0.01), opaque_mode=True)
    yield "mechanize", lambda: contrib.mechanize(sgd)
    yield "schedule_free", lambda: contrib.schedule_free(sgd, 0.1)
    yield "reduce_on_plateau", lambda: optax.chain(sgd, contrib.reduce_on_plateau())
    yield "polyak_sgd", optax.polyak_sgd
    yield "multi_steps", lambda: optax.MultiSteps(sgd, 2)


OPTIMISERS = dict(optimisers())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", OPTIMISERS)
def test_every_optimiser_descends(name):
    model, start = jl.Model(jl.bernoulli()), jl.Params(jnp.full(3, 2.0), jnp.array(2.0))
    solver = jl.descent(OPTIMISERS[name](), max_steps=40, tol=0, record=True)
    values = jl.fit(model, X, Y, solver=solver, init=start).history.objective
    assert values[-1] < values[0]


@pytest.mark.parametrize(
    "optimizer", [optax.lookahead(optax.sgd(0.1), 5, 0.5), contrib.dpsgd(0.1, 1.0, 1.0, 0)]
)
def test_optimisers_that_descent_cannot_drive(optimizer):
    with pytest.raises(ValueError, match="descent cannot use this optimiser"):
        jl.fit(jl.Model(jl.bernoulli()), X, Y, solver=jl.descent(optimizer, tol=0))


def test_results_are_placed_whichever_axes_vmap_maps():
    lanes = np.arange(6.0).reshape(2, 3)
    found = jax.vmap(lambda a, b: placed((a, b, np.ones(1))), (0, 1))(lanes, lanes.T)
    assert all(isinstance(leaf, jax.Array) for leaf in found)
    assert np.array_equal(found[0], found[1])


def test_jit_may_close_over_jax_arrays_of_any_dtype():
    """Inside `jit`, arithmetic on such an array gives a tracer, though the array is none."""
    rows, counts = jnp.asarray(np.round(3 * X), int), jnp.arange(len(X)) % 3
    level, steps, scales = jnp.asarray(0.9), jnp.asarray(50), jnp.asarray(SCALES)

    def interval(scale):
        model, solver = jl.Model(jl.poisson(), jl.gaussian_prior(scale)), jl.newton(max_steps=steps)
        return jl.posterior(model, rows, counts, solver=solver).interval(rows, level=level)

    def others():
        solver = jl.descent(optax.sgd(0.01), tol=level)
        study = jl.mle_vs_map(jl.gaussian(1.0), X, Y, key=jax.random.key(0), scales=scales)
        return jl.fit(jl.Model(jl.poisson()), rows, counts, solver=solver), study.cells.scale

    assert_allclose(jax.jit(interval)(1.0), interval(1.0), rtol=1e-9)
    assert jax.eval_shape(others)[1].shape[1] == len(scales)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_a_scale_in_half_precision_is_only_a_number(dtype):
    def coef(scale):
        return jl.fit(jl.Model(jl.gaussian(0.01), jl.gaussian_prior(scale)), X, Y).coef

    scales = jnp.array([2**-9, 2**13], dtype)
    expected = [coef(float(scale)) for scale in scales]
    assert_allclose(jax.vmap(coef)(scales), expected, rtol=1e-6)
    assert_allclose(coef(scales[0]), expected[0])


@pytest.mark.usefixtures("on_the_cpu")
def test_lanes_take_their_svds_in_turn():
    """A batch of them deadlocks jaxlib 0.9 on one core."""
    fn = jax.vmap(lambda X, scale: evidence(scale, jl.gaussian(1.0), X))
    text = jax.jit(fn).lower(np.stack([X, 2 * X]), SCALES).as_text()
    batches = re.findall(r"lapack_.gesdd.*num_batch_dims = \"(\d)\"", text)
    assert batches and set(batches) == {"0"}
