"""What keeps a first answer quick, by counting compilations and kernels."""

import gc
import re
import weakref
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from support import compilations, program, sample

import jaxlin as jl
from jaxlin._input import padding
from jaxlin._input.data import read
from jaxlin._jax import stages
from jaxlin._methods import method

OLS, SCALES = jl.Model(jl.gaussian()), np.array([0.1, 1, 10])
FALLBACKS = re.compile("Careful|_one_lane|_carefully|Kinks")


def ridge(scale, likelihood=None):
    return jl.Model(likelihood or jl.gaussian(1.0), jl.gaussian_prior(scale))


@pytest.mark.parametrize("kind", ["real", "binary"])
def test_no_fallback_is_compiled_unless_a_lane_needs_it(kind):
    (X, y), likelihood = sample(kind, 4100, 3), jl.bernoulli() if kind == "binary" else None

    def loss(scale, X=X):
        return jl.loo(ridge(scale, likelihood), X, y).mean_loss

    with compilations() as seen:
        loss(1.0), jax.vmap(loss)(SCALES), jax.vmap(jax.grad(loss))(SCALES)
        jl.sweep(loss, {"scale": SCALES[:2]})
    assert seen and not FALLBACKS.search(" ".join(seen))
    with compilations() as seen:
        jax.vmap(lambda scale: jl.fit(ridge(scale, likelihood), X[:, [0, 0, 1]], y))(
            np.array([1, np.inf])
        )
    assert FALLBACKS.search(" ".join(seen))


@pytest.mark.parametrize(("flat", "optimised"), [(2, False), (1000, True)])
def test_a_fallback_is_optimised_only_if_many_lanes_need_it(flat, optimised):
    (X, y), scales = sample("real", 1000, 3), np.where(np.arange(1024) < flat, np.inf, 1.0)
    with mock.patch.object(stages, "_program", wraps=stages._program) as made:
        fits = jax.vmap(lambda scale: jl.fit(ridge(scale), X[:, [0, 0, 1]], y))(scales)
    assert np.sum(fits.status == jl.Status.RANK_DEFICIENT) == flat
    chosen = {call.args[0].__name__: call.args[-2] for call in made.call_args_list}
    assert chosen["_one_lane"] == optimised


def test_this_compiler_knows_the_options_for_a_gpu():
    """It refuses an unknown one on any device."""
    options = stages.quick_options(1, True, "gpu")
    assert options and jax.jit(abs, compiler_options=options)(-1) == 1


@pytest.mark.usefixtures("on_the_cpu")
def test_a_float32_stage_still_sums_as_a_tree():
    """Float64 does without, to compile sooner. With 64-bit mode off, NumPy's becomes float32."""
    total, tenths = stages.stage(lambda terms: terms.sum()), np.full(100_000, 0.1)
    assert_allclose(total(tenths), 10_000, rtol=1e-11)
    assert_allclose(total(tenths.astype("f4")), 10_000, rtol=1e-6)
    with jax.enable_x64(False):
        assert_allclose(total(tenths), 10_000, rtol=1e-6)


def test_a_sharper_error_is_compiled_only_where_the_rough_one_is_too_large():
    X, y = sample("real", 2100, 3)
    alike = X[:, :1] + 1e-3 * X
    for table, needed in ((X, False), (alike, True)):
        with mock.patch.object(stages, "_program", wraps=stages._program) as made:
            cov = jl.posterior(ridge(10.0), table, y).cov
        assert ("_sharper" in {call.args[0].__name__ for call in made.call_args_list}) == needed
        Z = np.column_stack([table, np.ones(len(y))])
        assert_allclose(cov, np.linalg.inv(Z.T @ Z + np.diag([0.01] * 3 + [0])), rtol=1e-6)


def test_many_scores_pad_their_rows_and_not_their_columns():
    (X, _), model = sample(n=60, d=3), ridge(1.0, jl.categorical(5))
    given = read(model, X, np.arange(60) % 5, None, None, pad=True)
    assert given.data.X.shape == (64, 3)


def test_verbs_share_their_stages():
    X, y = sample("binary", 1000, 17)
    model = jl.Model(jl.probit())
    with compilations() as first:
        jl.fit(model, X, y)
    with compilations() as later:
        jl.summary(model, X, y), jl.posterior(model, X, y), jl.loo(model, X, y)
    assert len(first) <= 3 and not set(first) & set(later) and len(later) <= 7


def test_lanes_with_their_own_rows_trace_a_stage_once():
    X, y = sample("real", 61, 5)
    model = ridge(1.0, jl.likelihood(lambda score, y: -jnp.cosh(score - y)))  # not yet traced
    with mock.patch.object(method, "Solution", wraps=method.Solution) as made_by_unsolved:
        jax.vmap(lambda X: jl.fit(model, X, y).coef)(np.stack([X, X + 1]))
    assert made_by_unsolved.call_count == 1


def test_dropping_rows_or_columns_compiles_nothing():
    def cells(X, y):
        table = jl.summary(OLS, X, y)
        return jl.predict(table.fit, X), jl.loo(OLS, X, y), jl.posterior(OLS, X, y).interval(X)

    X, y = sample(n=240, d=8)
    cells(X, y)
    with compilations() as seen:
        cells(X[30:], y[30:]), cells(X[:, 1:], y)
    assert not seen


@pytest.mark.filterwarnings("ignore::jaxlin.FitWarning")
@pytest.mark.parametrize(("model", "shape"), [(OLS, (9, 3)), (OLS, (4, 6)), (ridge(2.0), (4, 6))])
def test_padding_is_invisible(model, shape, monkeypatch):
    (X, y), key = sample(n=shape[0], d=shape[1]), jax.random.key(0)

    def everything():
        belief = jl.posterior(model, X, y)
        table = [] if model is OLS and shape[0] < shape[1] else jl.summary(model, X, y).to_frame()
        numbers = belief.cov, belief.sample(key, 2), belief.log_evidence, belief.status
        return jax.tree.leaves((belief.fit.params, numbers, jl.loo(model, X, y), np.array(table)))

    padded = everything()
    monkeypatch.setattr(padding, "MOST_ENTRIES", 0)
    for ours, theirs in zip(padded, everything(), strict=True):
        assert ours.shape == theirs.shape
        assert_allclose(ours, theirs, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("verb", [jl.fit, jl.summary, jl.posterior, jl.loo, jl.diagnose])
def test_invalid_input_raises_before_anything_compiles(verb):
    X, y = sample("count", 5000, 7)
    with compilations() as seen:
        for name, arguments in {"X": (np.where(X < 3, X, np.inf), y), "y": (X, -y)}.items():
            with pytest.raises(ValueError, match=f"^{name} is"):
                verb(jl.Model(jl.poisson()), *arguments)
    assert not seen


def kernels(model, kind, solver):
    text = program(lambda X, y: jl.fit(model, X, y, solver=solver).coef, *sample(kind, 2000, 20))
    return len(re.findall(r" (fusion|dot|custom-call)\(", text))


@pytest.mark.parametrize(
    ("model", "kind", "caps"),
    [(ridge(1.0), "real", (110, 135)), (ridge(1.0, jl.bernoulli()), "binary", (200, 265))],
)
@pytest.mark.usefixtures("on_the_cpu")
def test_fast_leaves_the_fallbacks_out(model, kind, caps):
    """After jax 0.9, XLA makes more kernels of the same program: it wraps products and sums."""
    lean, most = kernels(model, kind, jl.fast()), caps[not jax.__version__.startswith("0.9.")]
    assert lean <= most and 1.5 * lean < kernels(model, kind, None)


def test_a_program_dies_with_its_optimiser():
    optimizer = optax.adam(0.1)
    jl.fit(OLS, *sample(), solver=jl.descent(optimizer, max_steps=2, tol=0))
    alive = weakref.ref(optimizer.update)
    del optimizer
    gc.collect()
    assert alive() is None


def test_a_sweep_reuses_the_passes_of_a_plain_call():
    X, y = sample("real", 9000, 15)
    jl.fit(ridge(1.0), X, y)
    with compilations() as seen:
        jax.vmap(lambda scale: jl.fit(ridge(scale), X, y).coef)(SCALES)
    assert seen and not re.search("_columns|_square", " ".join(seen))
