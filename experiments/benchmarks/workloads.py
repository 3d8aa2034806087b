"""The workloads: each as a jaxlin user would write it, and as each peer does it best."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.signal import lfilter
from scipy.special import expit

import jaxlin as jl

CORRELATION = 0.7
VARIANTS = ("plain", "float32", "scaled", "rare")


class Setting(NamedTuple):
    seed: int = 0
    variant: str = "plain"
    rows: float = 1.0  # multiplies the number of rows
    lanes: float = 1.0
    features: float = 1.0


class Workload(NamedTuple):
    """`ours(*arguments)` and each of `peers` give the same array, within `agreement`."""

    ours: Callable[..., Any]
    arguments: tuple
    peers: dict[str, Callable[[], Any]]
    agreement: float
    compared: Callable[[Any], Any] = np.asarray


def data(setting: Setting, n: int, d: int, *, binary: bool, sets: tuple = ()) -> tuple:
    """Gaussian features with correlation 0.7^|i−j|, and coefficients of variance 4/d."""
    rng = np.random.default_rng(setting.seed)
    n, d = int(n * setting.rows), int(d * setting.features)
    X, gain = np.empty((*sets, n, d)), (1 - CORRELATION**2) ** 0.5
    for part in np.array_split(X.reshape(-1, d), 20):
        noise = rng.normal(size=part.shape)
        noise[:, 0] /= gain
        part[:] = lfilter([gain], [1, -CORRELATION], noise)
    score = (X @ rng.normal(size=(*sets, d, 1)))[..., 0] * 2 / d**0.5 + 0.5
    if binary:
        latent = score + rng.logistic(size=score.shape)
        cut = np.quantile(latent, 0.99, -1, keepdims=True) if setting.variant == "rare" else 0
        y = 1.0 * (latent > cut)
    else:
        y = score + rng.normal(size=score.shape)
    if setting.variant == "scaled":
        X *= np.logspace(-3, 3, d)
    dtype = np.float32 if setting.variant == "float32" else np.float64
    return X.astype(dtype, copy=False), y.astype(dtype)


def penalties(setting: Setting, count: int) -> np.ndarray:
    return np.logspace(-2, 4, int(count * setting.lanes))


def ridge(penalty: Any) -> jl.Model:
    return jl.Model(jl.gaussian(1.0), jl.gaussian_prior(precision=penalty))


def logistic(penalty: Any) -> jl.Model:
    return jl.Model(jl.bernoulli(), jl.gaussian_prior(precision=penalty))


def sklearn(name: str, **options: Any) -> Any:
    from sklearn import linear_model

    return getattr(linear_model, name)(**options)


def glum(name: str = "GeneralizedLinearRegressor", **options: Any) -> Any:
    import glum

    return getattr(glum, name)(l1_ratio=0, **options)


def ridge_path(setting: Setting, n: int = 20_000, d: int = 200) -> Workload:
    (X, y), grid = data(setting, n, d, binary=False), penalties(setting, 100)
    ours = jax.vmap(lambda X, y, penalty: jl.fit(ridge(penalty), X, y).coef, (None, None, 0))
    peers = {"Ridge loop": lambda: [sklearn("Ridge", alpha=a).fit(X, y).coef_ for a in grid]}
    return Workload(ours, (X, y, grid), peers, 1e-9)


def ridge_loo(setting: Setting) -> Workload:
    (X, y), grid = data(setting, 20_000, 200, binary=False), penalties(setting, 100)

    def squared_error(X: Any, y: Any, penalty: Any) -> Any:
        return 2 * jl.loo(ridge(penalty), X, y).mean_loss - jnp.log(2 * jnp.pi)

    def peer(mode: str) -> Any:
        model = sklearn("RidgeCV", alphas=grid, gcv_mode=mode, store_cv_results=True)
        return model.fit(X, y).cv_results_.mean(axis=0)

    peers = {f"RidgeCV {mode}": partial(peer, mode) for mode in ("svd", "auto")}
    return Workload(jax.vmap(squared_error, (None, None, 0)), (X, y, grid), peers, 1e-8)


def logistic_cv(setting: Setting) -> Workload:
    (X, y), grid = data(setting, 10_000, 100, binary=True), penalties(setting, 32)
    folds = np.asarray(jl.kfold(jax.random.key(setting.seed), len(y), 5))
    splits = [(np.flatnonzero(~held), np.flatnonzero(held)) for held in folds]

    def losses(X: Any, y: Any, folds: Any, penalty: Any) -> Any:
        return jl.cross_validate(logistic(penalty), X, y, folds=folds).loss

    def peer(solver: str, tol: float) -> Any:
        options = {"cv": splits, "scoring": "neg_log_loss", "refit": False, "max_iter": 1000}
        model = sklearn(
            "LogisticRegressionCV", Cs=1 / grid[::-1], solver=solver, tol=tol, **options
        )
        return -model.fit(X, y).scores_[1].T[::-1]

    def glum_path() -> Any:
        def fold(train: Any, test: Any) -> Any:
            model = glum(
                family="binomial",
                alpha=grid[::-1] / len(train),
                alpha_search=True,
                gradient_tol=1e-7,
            )
            model.fit(X[train], y[train])
            score = X[test] @ model.coef_path_.T + model.intercept_path_
            return np.logaddexp(0, (1 - 2 * y[test, None]) * score).mean(axis=0)[::-1]

        return np.transpose([fold(*split) for split in splits])

    peers = {
        "LogisticRegressionCV newton-cholesky": partial(peer, "newton-cholesky", 1e-7),
        "LogisticRegressionCV lbfgs": partial(peer, "lbfgs", 1e-7),
        "glum path": glum_path,
    }
    return Workload(jax.vmap(losses, (None, None, None, 0)), (X, y, folds, grid), peers, 1e-6)


def logistic_peers(X: Any, y: Any) -> dict[str, Callable[[], Any]]:
    """Each solver at the loosest power of ten that can agree to 1e-6."""

    def by_sklearn(solver: str, tol: float) -> Any:
        return sklearn("LogisticRegression", solver=solver, tol=tol).fit(X, y).coef_[0]

    def by_glum() -> Any:
        return glum(family="binomial", alpha=1 / len(y), gradient_tol=1e-7).fit(X, y).coef_

    return {
        "newton-cholesky": partial(by_sklearn, "newton-cholesky", 1e-8),
        "lbfgs": partial(by_sklearn, "lbfgs", 1e-8),
        "glum": by_glum,
    }


def small_logistics(setting: Setting) -> Workload:
    Xs, ys = data(setting, 200, 10, binary=True, sets=(int(2000 * setting.lanes),))

    def loop(name: str) -> Any:
        return [logistic_peers(X, y)[name]() for X, y in zip(Xs, ys, strict=True)]

    peers = {f"{name} loop": partial(loop, name) for name in ("newton-cholesky", "lbfgs", "glum")}
    return Workload(jax.vmap(lambda X, y: jl.fit(logistic(1.0), X, y).coef), (Xs, ys), peers, 1e-6)


def sgd_rates(setting: Setting) -> Workload:
    X, y = data(setting, 10_000, 20, binary=True)
    rates, epochs = np.logspace(-4, 0, int(64 * setting.lanes)).astype(X.dtype), 5

    def ours(X: Any, y: Any, key: Any, rate: Any) -> Any:
        solver = jl.descent(
            optax.sgd(rate), max_steps=epochs * len(y), batch_size=1, key=key, tol=0
        )
        result = jl.fit(jl.Model(jl.bernoulli()), X, y, solver=solver)
        return jnp.append(result.coef, result.intercept)

    def peer(rate: float) -> Any:
        options = {"learning_rate": "constant", "max_iter": epochs, "tol": None, "random_state": 0}
        model = sklearn("SGDClassifier", loss="log_loss", penalty=None, eta0=rate, **options)
        model.fit(X, y)
        return np.append(model.coef_, model.intercept_)

    def best_loss(thetas: Any) -> Any:
        p = expit(np.asarray(thetas) @ np.c_[X, np.ones(len(y))].T * (2 * y - 1))
        return np.nanmin(-np.log(p).mean(axis=1))

    arguments = (X, y, jax.random.key(setting.seed), rates)
    peers = {"SGDClassifier loop": lambda: [peer(float(rate)) for rate in rates]}
    return Workload(jax.vmap(ours, (None, None, None, 0)), arguments, peers, 1e-2, best_loss)


def one_logistic(setting: Setting) -> Workload:
    X, y = data(setting, 200_000, 50, binary=True)
    return Workload(
        lambda X, y: jl.fit(logistic(1.0), X, y).coef, (X, y), logistic_peers(X, y), 1e-6
    )


def one_mle(setting: Setting) -> Workload:
    X, y = data(setting, 200_000, 50, binary=True)

    def by_statsmodels() -> Any:
        from statsmodels.api import Logit

        return Logit(y, np.c_[X, np.ones(len(y))]).fit(disp=0).params[:-1]

    def by_sklearn() -> Any:
        model = sklearn("LogisticRegression", C=np.inf, solver="newton-cholesky", tol=1e-8)
        return model.fit(X, y).coef_[0]

    peers = {"newton-cholesky": by_sklearn, "statsmodels": by_statsmodels}
    return Workload(lambda X, y: jl.fit(jl.Model(jl.bernoulli()), X, y).coef, (X, y), peers, 1e-6)


def one_ridge(setting: Setting, n: int = 200_000, d: int = 100) -> Workload:
    X, y = data(setting, n, d, binary=False)
    peers = {"Ridge": lambda: sklearn("Ridge").fit(X, y).coef_}
    if d < n:
        peers["glum"] = lambda: glum(family="normal", alpha=1 / len(y)).fit(X, y).coef_
    return Workload(lambda X, y: jl.fit(ridge(1.0), X, y).coef, (X, y), peers, 1e-9)


WORKLOADS: dict[str, Callable[[Setting], Workload]] = {
    "ridge_loo": ridge_loo,
    "logistic_cv": logistic_cv,
    "small_logistics": small_logistics,
    "sgd_rates": sgd_rates,
    "one_logistic": one_logistic,
    "one_ridge": one_ridge,
    "ridge_path": ridge_path,
    "ridge_point": partial(one_ridge, n=20_000, d=200),
    "one_mle": one_mle,
    "wide_ridge": partial(one_ridge, n=200, d=20_000),
}
