"""K-fold cross-validation as one `vmap` over weights."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._input.arrays import check_key, numbers
from jaxlin._input.data import Data, filled, read
from jaxlin._jax.pytree import pytree, traced
from jaxlin._model.model import Model, Params, noise_is_free
from jaxlin._solve import smooth
from jaxlin._solve.fit import Fit, Solver, solve, verb
from jaxlin._solve.minimise import Direct, for_subsets
from jaxlin._solve.problem import pose
from jaxlin._solve.status import HasStatus, Status


@pytree
class CrossValidation(HasStatus):
    """The result of `cross_validate`.

    Attributes:
        loss: Each fold's mean negative log-likelihood on its held-out rows.
        mean_loss: The mean over all held-out rows.
        stderr: Its standard error, from the spread between folds.
        fit: The fits, with a leading dimension for the folds.
        status: The worst of the folds' statuses.
    """

    loss: Array
    mean_loss: Array
    stderr: Array
    fit: Fit
    status: Array


def cross_validate(
    model: Model,
    X: Any,
    y: Any,
    *,
    folds: Any,
    weights: Any = None,
    offset: Any = None,
    solver: Solver | None = None,
    init: Params | None = None,
) -> CrossValidation:
    """Fit without each fold, and take the loss on it.

    `folds` is boolean, (k, n), and true where a row is held out; `kfold` makes it. The other
    arguments are those of `fit`. Weights apply to both fitting and scoring.

    Examples:
        >>> import jax, jaxlin as jl
        >>> X, y = [[0], [1], [2], [3]], [0.1, 0.9, 2.1, 2.9]
        >>> folds = jl.kfold(jax.random.key(0), 4, 2)
        >>> jl.cross_validate(jl.Model(jl.gaussian(1.0)), X, y, folds=folds).loss.shape
        (2,)
    """
    data = read(model, X, y, weights, offset)
    return verb(_cross_validate, model, data, solver, init, _checked(folds, data))


def _checked(folds: Any, data: Data) -> Any:
    folds, n = numbers("folds", folds), len(data.y)
    if folds.ndim != 2 or folds.shape[1] != n or not len(folds) or folds.dtype != bool:
        raise ValueError(
            f"folds must be boolean, of shape (k, {n}) and true where a row is held out, not "
            f"{folds.dtype} of shape {folds.shape}. Make them with kfold(key, {n}, k)."
        )
    if not traced((folds, data.weights)):
        live = np.ones(n, bool) if data.weights is None else np.asarray(data.weights) != 0
        for name, masks in (("held-out", np.asarray(folds)), ("training", ~np.asarray(folds))):
            for k in np.flatnonzero(~(masks & live).any(axis=1) & live.any()):
                raise ValueError(
                    f"folds[{k}] has an empty {name} set: none of its rows has any weight. "
                    "Each fold must hold out some rows, and keep some."
                )
    return folds


def _cross_validate(
    data: Data, model: Model, solver: Solver, init: Params | None, folds: Array
) -> CrossValidation:
    whole, weights = pose(model, data), filled(data).weights

    training, axes = jnp.where(folds, 0, weights), None
    if isinstance(solver, Direct) and init is None:
        solver, axes = for_subsets(whole, training, solver)

    def fit_to(weights: Array, solver: Solver) -> Fit:
        return solve(dataclasses.replace(data, weights=weights), model, solver, init).fit

    def total_loss(fit: Fit, held: Array) -> Array:
        problem = whole.replace(likelihood=fit.model.likelihood) if noise_is_free(model) else whole
        return smooth.loss_over(problem, whole.to_theta(fit.params), held)

    fits = jax.vmap(fit_to, (0, axes))(training, solver)
    totals, sizes = jax.vmap(total_loss)(fits, folds), folds @ weights
    valid = whole.valid & jnp.all(sizes > 0)
    loss = totals / sizes * jnp.where(valid, 1, jnp.nan)
    mean = sizes @ loss / sizes.sum()
    stderr = jnp.sqrt(sizes @ (loss - mean) ** 2 / sizes.sum() / (len(folds) - 1))
    status = jnp.where(valid, fits.status.max(), int(Status.INVALID_INPUT))
    return CrossValidation(loss, mean, stderr, fits, status)


def kfold(key: Array, n: int, k: int, *, stratify: Any = None, groups: Any = None) -> Array:
    """Random folds for `cross_validate`: boolean, (k, n), with each row held out once.

    Args:
        key: A JAX random key.
        n: The number of rows.
        k: The number of folds.
        stratify: A class for each row. Every fold then gets its share of each class.
        groups: A group for each row. A group's rows then stay in one fold.
    """
    check_key(key)
    if not all(hasattr(v, "__index__") for v in (n, k)) or not 2 <= k <= n:
        raise ValueError(f"k must be a whole number from 2 to the number of rows, not {k} of {n}.")
    classes = np.zeros(n, int) if stratify is None else _codes("stratify", stratify, n)
    if groups is None:
        order = jax.random.permutation(key, n)
        order = order[jnp.argsort(jnp.asarray(classes)[order], stable=True)]
        fold = jnp.zeros(n, int).at[order].set(jnp.arange(n) % k)
    else:
        fold = _by_group(key, k, classes, _codes("groups", groups, n))
    return fold == jnp.arange(k)[:, None]


def _codes(name: str, labels: Any, n: int) -> Any:
    if np.shape(labels) not in ((n,), (n, 1)):
        raise ValueError(f"{name} must have shape ({n},), one label a row, not {np.shape(labels)}.")
    if traced(labels):
        return labels.ravel()
    labels = np.asarray(labels).ravel()
    if any(label is None or str(label) in ("nan", "<NA>", "NaT") for label in set(labels.tolist())):
        raise ValueError(f"{name} has missing values. Give every row a label.")
    return np.unique(labels, return_inverse=True)[1]


def _by_group(key: Array, k: int, classes: Any, groups: Any) -> Array:
    """Deal out the groups, largest first, each to the fold that has least of its classes."""
    if traced((classes, groups)):
        raise ValueError("Grouped folds need concrete labels: make them outside jit and vmap.")
    if groups.max() + 1 < k:
        raise ValueError(f"groups has only {groups.max() + 1} groups, too few for {k} folds.")
    counts = np.zeros((groups.max() + 1, classes.max() + 1))
    np.add.at(counts, (groups, classes), 1)
    shares = jnp.asarray(counts / counts.sum(axis=0))
    order = jax.random.permutation(key, len(counts))
    order = order[jnp.argsort(-shares[order].sum(axis=1), stable=True)]

    def deal(held: Array, share: Array) -> tuple[Array, Array]:
        fold = jnp.argmin(jnp.where(held.any(axis=1), held @ share, -1))
        return held.at[fold].add(share), fold

    _, folds = lax.scan(deal, jnp.zeros((k, shares.shape[1])), shares[order])
    return jnp.zeros(len(counts), int).at[order].set(folds)[groups]
