"""When does a prior help, and by how much? Training size × prior scale × repeats."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxlin import features, losses
from jaxlin._infer.new_rows import NewRows
from jaxlin._infer.posterior import posterior_of
from jaxlin._infer.predict import decision
from jaxlin._infer.tune import tune
from jaxlin._input.arrays import check_key, numbers
from jaxlin._input.data import Data, explain_invalid, filled, read
from jaxlin._jax.pytree import traced
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import Model
from jaxlin._model.prior import gaussian_prior
from jaxlin._solve.fit import Fit, fit, solve
from jaxlin._solve.minimise import DEFAULT
from jaxlin._study.study import Cells, Study
from jaxlin._study.sweep import sweep

LARGEST_SHARE = 0.8
SCALES = np.logspace(-2, 2, 9)  # times a typical coefficient
CANDIDATES = np.logspace(-2.5, 1.5, 17)


def mle_vs_map(
    likelihood: Likelihood,
    X: Any,
    y: Any,
    *,
    key: Array,
    sizes: Any = None,
    scales: Any = None,
    repeats: int = 20,
    standardize: bool = True,
    weights: Any = None,
    offset: Any = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
) -> Study:
    """Compare maximum likelihood with Gaussian priors on held-out rows.

    Each repeat shuffles the rows, trains on the first `size` of them, and tests on those beyond
    the largest size. Every prior sees the same splits. The study also tries the prior that a
    practitioner could choose: the scale, of 17, with most evidence on the training rows.

    Args:
        likelihood: Any likelihood. An unknown noise scale is estimated once a repeat, from that
            repeat's largest training set.
        X: Features, (n, d).
        y: Targets, (n,).
        key: The random key for the splits.
        sizes: Training sizes. By default they run from below d to 80% of the rows.
        scales: Prior scales, where `inf` is MLE. The default suits the data, and includes `inf`.
        repeats: The number of splits.
        standardize: Scale the features by each training set's own statistics.
        weights: As for `fit`. They also weigh the losses; a split keeps a row's repeats together.
        offset: As for `fit`.
        mesh: Devices to spread the work over.
        progress: As for `sweep`.
    """
    if isinstance(likelihood, Model):
        raise TypeError("mle_vs_map supplies the priors, so pass model.likelihood, not the Model.")
    check_key(key)
    data = read(Model(likelihood), X, y, weights, offset)
    explain_invalid(likelihood.support, data)
    if not isinstance(repeats, int | np.integer) or repeats < 1:
        raise ValueError(f"repeats must be a whole number of at least 1, not {repeats!r}.")
    if data.weights is not None and not traced(data.weights):
        data = jax.tree.map(lambda a, live=data.weights > 0: a[live] if a.ndim else a, data)
    data = jax.jit(filled)(data)
    sizes, scales = _sizes(sizes, *data.X.shape), _scales(scales, likelihood, data, standardize)
    largest = int(sizes.max())

    def cell(key: Array, size: Array) -> tuple[Cells, Cells | None]:
        order = jax.random.permutation(key, len(data.y))
        pool, test = (
            jax.tree.map(lambda a, rows=rows: a[rows], data) for rows in jnp.split(order, [largest])
        )
        known = _with_noise(likelihood, _split(pool, test, largest, standardize)[0])
        return _compare(known, *_split(pool, test, size, standardize), scales)

    axes = {"key": jax.random.split(key, repeats), "size": sizes}
    grid, tuned = sweep(cell, axes, mesh=mesh, progress=progress).values
    grid, tuned = jax.tree.map(lambda a: jnp.moveaxis(a, 0, -1), (grid, tuned))
    return Study(sizes, scales, grid, tuned, likelihood.support)


def _sizes(sizes: Any, n: int, d: int) -> np.ndarray:
    if sizes is None:
        largest = max(int(LARGEST_SHARE * n), 1)
        spaced = np.geomspace(min(max(d // 2, 2), largest // 2 + 1), largest, 9).round()
        # Least squares is at its worst with as many rows as parameters, d + 1.
        sizes = np.unique(np.clip([*spaced, d - 1, d + 1, d + 3], spaced[0], largest))
    sizes = np.asarray(numbers("sizes", sizes))
    usable = (sizes >= 1) & (sizes < n) & (sizes % 1 == 0)
    if sizes.ndim != 1 or not sizes.size or not usable.all():
        raise ValueError(
            f"sizes must be a list of whole numbers from 1 to {n - 1}, so that some of the {n} "
            f"rows are held out, not {sizes}."
        )
    return sizes.astype(int)


def _scales(scales: Any, likelihood: Likelihood, data: Data, standardize: bool) -> Any:
    if scales is None:
        typical = jax.jit(_typical_coefficient, static_argnums=2)(likelihood, data, standardize)
        return np.append(SCALES * 10.0 ** np.round(np.log10(float(typical))), np.inf)
    scales = numbers("scales", scales).astype(float)
    if scales.ndim != 1 or not scales.size or not (traced(scales) or np.all(scales >= 0)):
        raise ValueError(f"scales must be a list of numbers from 0 to inf, not {scales}.")
    return scales


def _typical_coefficient(likelihood: Likelihood, data: Data, standardize: bool = False) -> Array:
    """The size of coefficient with which a typical feature would explain a typical target."""
    spread = jnp.exp(jnp.log(features.standardizer(data.X, weights=data.weights).scale).mean())
    spread = jnp.ones_like(spread) if standardize else spread
    if likelihood.support != "real":
        return 1 / spread
    return features.standardizer(data.y - data.offset, weights=data.weights).scale[0] / spread


def _split(pool: Data, test: Data, size: Any, standardize: bool) -> tuple[Data, Data]:
    """The first `size` rows of the pool, by weight, and the test rows, on the former's scale."""
    train = dataclasses.replace(pool, weights=pool.weights * (jnp.arange(len(pool.y)) < size))
    if not standardize:
        return train, test
    transform = features.standardizer(train.X, weights=train.weights)
    train, test = (dataclasses.replace(part, X=transform(part.X)) for part in (train, test))
    return train, test


def _with_noise(likelihood: Likelihood, train: Data) -> Likelihood:
    """Estimate unknown noise from residuals, or by evidence where few would be left."""
    if not likelihood.unknown:
        return dataclasses.replace(likelihood, estimated=False)
    n, d = train.X.shape
    columns = {"weights": train.weights, "offset": train.offset}
    if n >= 2 * (d + 1):
        result = fit(Model(likelihood), train.X, train.y, **columns)
    else:
        result = tune(
            Model(likelihood, gaussian_prior(1.0)), train.X, train.y, criterion="loo", **columns
        )
    return likelihood.with_scale(result.model.likelihood.hyper["scale"])


def _compare(
    likelihood: Likelihood, train: Data, test: Data, scales: Any
) -> tuple[Cells, Cells | None]:
    has_evidence = likelihood.smoothed is None

    def one_prior(scale: Array) -> tuple[Cells, Any]:
        model = Model(likelihood, gaussian_prior(scale))
        if not has_evidence:
            return _measure(solve(train, model, DEFAULT, None).fit, scale, train, test), None
        result = posterior_of(train, model, DEFAULT, None)
        return _measure(result.fit, scale, train, test), result.log_evidence

    if not has_evidence:
        return jax.vmap(one_prior)(jnp.asarray(scales, train.X.dtype))[0], None
    candidates = CANDIDATES * _typical_coefficient(likelihood, train)
    cells, evidence = jax.vmap(one_prior)(jnp.append(scales, candidates).astype(train.X.dtype))
    best = len(scales) + jnp.argmax(jnp.nan_to_num(evidence[len(scales) :], nan=-jnp.inf))
    return jax.tree.map(lambda a: a[: len(scales)], cells), jax.tree.map(lambda a: a[best], cells)


def _measure(result: Fit, scale: Array, train: Data, test: Data) -> Cells:
    likelihood = result.model.likelihood

    def loss_and_error(part: Data) -> list[Array]:
        score = NewRows(part.X, part.y, part.offset).scores(result.params)
        if likelihood.support == "binary":
            error = losses.zero_one(decision(likelihood, score), part.y)
        else:
            mean = score if likelihood.mean is None else likelihood.rowwise(likelihood.mean, score)
            error = losses.squared(mean, part.y)
        values = (-likelihood.log_prob(score, part.y), error)
        return [
            part.weights @ jnp.where(part.weights > 0, v, 0) / part.weights.sum() for v in values
        ]

    (train_loss, train_error), (test_loss, test_error) = map(loss_and_error, (train, test))
    norm = jnp.linalg.norm(result.coef)
    return Cells(scale, train_loss, test_loss, train_error, test_error, norm, result.status)
