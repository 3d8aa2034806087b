"""What the workloads share: their settings, their data and their peers' constructors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.signal import lfilter

import jaxlin as jl

CORRELATION = 0.7
FOLDS = 5
VARIANTS = ("plain", "float32", "scaled", "rare")


class Setting(NamedTuple):
    seed: int = 0
    variant: str = "plain"
    rows: float = 1.0  # multiplies the number of rows
    lanes: float = 1.0
    features: float = 1.0
    fast: bool = False

    @property
    def solver(self) -> Any:
        return jl.fast() if self.fast else None

    @property
    def dtype(self) -> type:
        return np.float32 if self.variant == "float32" else np.float64


def flattened(result: Any) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(result)])


class Workload(NamedTuple):
    """`answer(ours(*arguments))` and each of `peers` agree, within `agreement`, once `compared`.

    Making one must not touch JAX's compiler, or the first call would not be the first.
    """

    ours: Callable[..., Any]
    arguments: tuple
    peers: dict[str, Callable[[], Any]]  # the likely fastest first
    agreement: float
    compared: Callable[[Any], Any] = flattened
    answer: Callable[[Any], Any] = lambda result: result  # untimed, on NumPy arrays
    aside: str | None = None  # a peer that is timed and shown, but is never the one compared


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
    return X.astype(setting.dtype, copy=False), y.astype(setting.dtype)


def penalties(setting: Setting, count: int) -> np.ndarray:
    return np.logspace(-2, 4, int(count * setting.lanes))


def new_scores(setting: Setting, X: np.ndarray, count: int) -> np.ndarray:
    """(n, count) more scores of the size that `data` gives, whatever the columns' units."""
    coef = np.random.default_rng([setting.seed, 1]).normal(size=(X.shape[1], count))
    return X @ (coef / X.std(axis=0)[:, None]) * 2 / X.shape[1] ** 0.5


def folds_of(setting: Setting, n: int) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """The same folds twice: as jaxlin's masks, and as scikit-learn's (train, test) indices."""
    fold = np.random.default_rng(setting.seed).permutation(n) % FOLDS
    masks = fold == np.arange(FOLDS)[:, None]
    return masks, [(np.flatnonzero(~held), np.flatnonzero(held)) for held in masks]


def squared_error(loss: np.ndarray) -> np.ndarray:
    """That which gives this loss under `gaussian(1.0)`."""
    return 2 * loss - np.log(2 * np.pi)


def sklearn(name: str, **options: Any) -> Any:
    from sklearn import linear_model

    return getattr(linear_model, name)(**options)


def glum(name: str = "GeneralizedLinearRegressor", **options: Any) -> Any:
    import glum

    return getattr(glum, name)(l1_ratio=0, **options)


def logistic_regression_cv(
    X: Any, y: Any, splits: list, grid: np.ndarray, solver: str, tol: float = 1e-7
) -> Any:
    """The held-out loss for each penalty and fold, along a path from the strongest penalty."""
    options = {"cv": splits, "scoring": "neg_log_loss", "refit": False, "max_iter": 1000}
    model = sklearn("LogisticRegressionCV", Cs=1 / grid[::-1], solver=solver, tol=tol, **options)
    return -model.fit(X, y).scores_[1].T[::-1]
