"""Small inputs that break other libraries, with answers from 80-digit arithmetic."""

import contextlib

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import CASES, assert_meets, case_problem, flat

import jaxlin as jl


def warns_unless_converged(case):
    status = case["expect"]["status"].upper()
    fine = status == "CONVERGED"
    return contextlib.nullcontext() if fine else pytest.warns(jl.FitWarning, match=status)


@pytest.mark.parametrize("name", CASES)
def test_under_jit_and_vmap(name):
    with jax.enable_x64(CASES[name]["dtype"] == "float64"):
        model, X, y, weights = case_problem(CASES[name])
        lanes = jax.jit(jax.vmap(lambda y: jl.fit(model, X, y, weights=weights)))(np.stack([y, y]))
        assert_meets(CASES[name], *jax.tree.map(lambda a: a[1], (lanes.status, lanes.params)))


@pytest.mark.parametrize(
    "name", ["constant_f32_logit", "dummy_trap_ols", "int32_ols", "quasi_rare_dummy"]
)
def test_called_plainly(name):
    with jax.enable_x64(CASES[name]["dtype"] == "float64"), warns_unless_converged(CASES[name]):
        model, X, y, weights = case_problem(CASES[name])
        result = jl.fit(model, X, y, weights=weights)
    assert_meets(CASES[name], result.status, result.params)


@pytest.mark.parametrize(
    "name",
    [name for name, case in CASES.items() if case["dtype"] == "float64"],
)
def test_streamed_in_small_batches(name):
    model, X, y, weights = case_problem(CASES[name])
    columns = (X, y) if weights is None else (X, y, weights)
    with warns_unless_converged(CASES[name]):
        result = jl.fit_stream(
            model, lambda: (tuple(c[i : i + 4] for c in columns) for i in range(0, len(y), 4))
        )
    assert_meets(CASES[name], result.status, result.params)


@pytest.mark.parametrize("name", [n for n, case in CASES.items() if "loo_mse" in case["expect"]])
def test_leave_one_out(name):
    with jax.enable_x64(CASES[name]["dtype"] == "float64"):
        model, X, y, weights = case_problem(CASES[name])
        score = np.asarray(jl.loo(model, X, y, weights=weights).score, float)
    expect = CASES[name]["expect"]
    assert_allclose(np.mean((score - y) ** 2), expect["loo_mse"], rtol=expect["rtol"])


def test_a_large_residual_costs_no_digits():
    """Like NIST's Wampler5: a quintic under noise that is exactly orthogonal to it."""
    X = np.arange(21.0)[:, None] ** np.arange(1, 6)
    noise = 1e6 * np.convolve(np.arange(15) % 4 - 1.0, [1, -6, 15, -20, 15, -6, 1])
    result = jl.fit(jl.Model(jl.gaussian(3.0)), X, 1 + X.sum(axis=1) + noise)
    assert_allclose(flat(result.params), 1, rtol=4e-15)
