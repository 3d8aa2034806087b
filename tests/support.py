"""Data and independent answers that several test files use."""

import contextlib
import gc
import json
import math
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from scipy.special import expit

import jaxlin as jl

CASES = {
    path.stem: json.loads(path.read_text())
    for path in sorted((Path(__file__).parent / "cases").glob("*.json"))
}


def case_problem(case):
    real = "float64" if case["dtype"] == "float64" else "float32"
    model = jl.Model(
        jl.gaussian(case["noise_scale"]) if case["likelihood"] == "gaussian" else jl.bernoulli(),
        None if case["prior_scale"] is None else jl.gaussian_prior(case["prior_scale"]),
        intercept=case["intercept"],
    )
    weights = None if case["weights"] is None else np.array(case["weights"], real)
    return model, np.array(case["X"], case["dtype"]), np.array(case["y"], real), weights


def assert_meets(case, status, params):
    expect = case["expect"]
    assert status == jl.Status[expect["status"].upper()]
    if expect["coef"] is not None:
        error = np.linalg.norm(np.asarray(params.coef, float) - expect["coef"])
        assert error <= expect["rtol"] * np.linalg.norm(expect["coef"])
    if expect["intercept"] is not None:
        np.testing.assert_allclose(params.intercept, expect["intercept"], rtol=expect["rtol"])


def sample(kind="real", n=60, d=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    score = X @ rng.normal(size=d) / math.sqrt(d) + 0.3
    y = {
        "real": score + rng.normal(size=n),
        "binary": 1.0 * (rng.random(n) < expit(score)),
        "count": 1.0 * rng.poisson(np.exp(score)),
    }
    return X, y[kind]


def sorted_ratings(n=60_000, levels=6):
    """Dummies and whole numbers, in order, so that a sum over the rows has long equal runs."""
    rng = np.random.default_rng(1)
    X = np.eye(levels)[rng.integers(0, levels, n)][:, 1:]
    y = np.round(X @ rng.normal(size=levels - 1) + rng.normal(size=n))
    return np.float32(X[np.argsort(y)]), np.float32(np.sort(y))


def flat(params):
    """The coefficients, then any intercept."""
    if params.intercept is None:
        return np.asarray(params.coef)
    return np.concatenate([params.coef, np.asarray(params.intercept)[..., None]], axis=-1)


def with_constant(X):
    return np.column_stack([X, np.ones(len(X))])


def exact_ridge(X, y, precision, weights=None):
    """Ridge with an intercept in 120 digits. Precision 0 becomes 1e-60, which gives least norm."""
    with mpmath.workdps(120):
        Z = mpmath.matrix(with_constant(X).tolist())
        weighted = Z.T * mpmath.diag([1] * len(y) if weights is None else list(weights))
        precisions = np.broadcast_to(precision, X.shape[1]).tolist()
        penalty = [max(mpmath.mpf(p), mpmath.mpf("1e-60")) for p in precisions]
        hessian = weighted * Z + mpmath.diag([*penalty, 0])
        return np.array(list(mpmath.lu_solve(hessian, weighted * mpmath.matrix(list(y)))), float)


def exact_loo(X, y, precision, weights=1):
    """Each row's score under `exact_ridge`, with one repeat of that row left out."""
    refits = [exact_ridge(X, y, precision, np.maximum(weights - out, 0)) for out in np.eye(len(y))]
    return np.sum(with_constant(X) * refits, axis=1)


def central_difference(fn, x, direction, step=1e-5):
    ahead, behind = (
        fn(jax.tree.map(lambda a, b, sign=sign: a + sign * step * b, x, direction))
        for sign in (1, -1)
    )
    return jax.tree.map(lambda a, b: (a - b) / (2 * step), ahead, behind)


@contextlib.contextmanager
def compilations():
    """A list that gains a function's name whenever XLA compiles."""
    seen = []

    def listen(event, _seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            seen.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@contextlib.contextmanager
def checking_leaks():
    """JAX's check collects garbage after each trace, which takes minutes among many old objects."""
    gc.freeze()
    try:
        with jax.checking_leaks():
            yield
    finally:
        gc.unfreeze()


def program(fn, *args):
    """The optimised HLO, which unlike a jaxpr shows what was hoisted and shared."""
    return jax.jit(fn).lower(*args).compile().as_text()


def largest_array(text):
    return max(
        math.prod(map(int, dims.split(","))) for dims in re.findall(r"f\d\d\[([\d,]+)\]", text)
    )


def _ordinal(score, y, cuts):
    below = jnp.concatenate([jnp.zeros(1), jax.nn.sigmoid(cuts - score), jnp.ones(1)])
    return jnp.log(jnp.take(jnp.diff(below), y.astype(int)))


def ordinal(classes):
    """Proportional odds, as the guide writes it."""
    cuts = np.arange(classes - 1.0)
    return jl.likelihood(_ordinal, hyper={"cuts": cuts}, estimate=["cuts"], support="count")
