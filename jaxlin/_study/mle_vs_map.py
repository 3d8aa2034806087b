"""When does a prior help, and by how much? Training size × prior scale × repeats."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxlin._input.arrays import check_key, numbers
from jaxlin._input.limits import check_count, check_size
from jaxlin._jax.pytree import placed, traced, whole_number
from jaxlin._jax.stages import glue
from jaxlin._jax.tracing import building
from jaxlin._labels import Names
from jaxlin._model.hyper import hyperparameter
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import Model
from jaxlin._model.priors.gaussian import gaussian_prior
from jaxlin._progress import progress_bar
from jaxlin._study import chunks, splits
from jaxlin._study.fits import CANDIDATES, PriorOf, Repeats, criterion, fit_priors, with_noise
from jaxlin._study.grid import Grid
from jaxlin._study.measures import lacks_mean, measure
from jaxlin._study.separable import limits
from jaxlin._study.study import Cells, Study

LARGEST_SHARE = 0.8
SCALES = np.logspace(-2, 2, 9).tolist()  # times a typical coefficient
MOST_FITS = 10**8
WORKING_COPIES = 8  # of its scores and of its Hessian, that a fit holds at once


def mle_vs_map(
    likelihood: Likelihood,
    X: Any,
    y: Any = None,
    *,
    key: Array,
    sizes: Any = None,
    scales: Any = None,
    repeats: int = 20,
    prior: PriorOf = gaussian_prior,
    standardize: bool = True,
    weights: Any = None,
    offset: Any = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
) -> Study:
    """Compare maximum likelihood with priors of many scales on held-out rows.

    Each repeat shuffles the rows, trains on the first `size` of them, and tests on those beyond
    the largest size. Every prior sees the same splits. The study also tries the prior that a
    practitioner could choose: the scale, of 17, with most evidence on the training rows, or
    with the least `loo` loss if the prior has a kink.

    A separable training set has no MLE. Its errors are those of the limit of MAP as a Gaussian
    prior widens: the maximum-margin classifier with a free intercept, and on that classifier's
    boundary the MLE of any rows that overlap. A class with no training rows is never predicted.
    The status stays `SEPARABLE`, `coef_norm` is `inf`, and `test_loss` is NaN.

    Args:
        likelihood: Any likelihood. Least squares' unknown noise is estimated once a repeat, from
            that repeat's largest training set, or if that leaves none is the targets' spread. Any
            other hyperparameter is estimated by each fit.
        X: Features, (n, d), or a design.
        y: Targets, as for `fit`.
        key: The random key for the splits.
        sizes: Training sizes. By default they run from below d to 80% of the rows.
        scales: Prior scales, where `inf` is MLE. The default suits the data, and includes `inf`.
        repeats: The number of splits.
        prior: A function from a scale to a prior. At scale `inf` the prior is always flat.
        standardize: Scale the features by each training set's own statistics. The prior's scale
            and mean are then in those units.
        weights: As for `fit`. They also weigh the losses; a split keeps a row's repeats together.
            Rows of weight 0 are dropped first. Traced weights cannot drop rows, so those then
            count towards `sizes`, and the splits differ.
        offset: As for `fit`.
        mesh: Devices to spread the work over.
        progress: As for `sweep`.
    """
    if isinstance(likelihood, Model):
        raise TypeError("mle_vs_map supplies the priors, so pass model.likelihood, not the Model.")
    check_key(key)
    rows, names = splits.read(likelihood, X, y, weights, offset)
    repeats = whole_number("repeats", repeats)
    if not callable(prior):
        raise TypeError(
            f"prior must be a function of a scale, as gaussian_prior is, not {prior!r}."
        )
    prior = _in_order(prior, names)
    prior(1.0).check_shape(rows.X.shape[1], likelihood.scores, True)
    sizes = _sizes(sizes, *rows.X.shape)
    scales = _scales(scales, Model(likelihood, prior(1.0)), rows, standardize)
    protocol = splits.Protocol(repeats, int(sizes.max()), bool(standardize))
    lanes = _splits_at_once(protocol, rows, len(sizes), len(scales) + len(CANDIDATES))

    def each(fn: Callable[[Any], Any], values: Any, advance: chunks.Advance = lambda _: 0) -> Any:
        if mesh is None and not building():
            return chunks.in_stages(fn, Grid([values], lanes), advance)
        return chunks.over_grid(fn, [values], lanes, mesh, advance)

    orders, estimated = splits.shuffles(protocol, key, rows), None
    # On one axis, since each level of `vmap` traces every stage again.
    pairs = np.array(list(itertools.product(range(repeats), sizes)))
    with progress_bar(progress, len(pairs), "points") as bar:
        if likelihood.unknown and likelihood.quadratic:
            estimated = each(functools.partial(with_noise, protocol, likelihood, rows), orders)
        shared = protocol, Repeats(orders, likelihood, estimated), prior, rows, scales
        fitted = each(functools.partial(fit_priors, *shared), pairs, bar.update)
    fits, scaling = _by_repeat(fitted, protocol)
    found = limits(likelihood, prior(1.0), rows, orders, sizes, scaling, fits)
    by_loss = lacks_mean(likelihood)
    cells = measure(protocol, rows, orders, sizes, scaling, fits, found, by_loss)
    grid, tuned = placed(_apart(cells)) if criterion(likelihood, prior) else (cells, None)
    return Study(sizes, scales, grid, tuned, likelihood.support, by_loss)


def _in_order(prior: PriorOf, names: Names | None) -> PriorOf:
    """The fits see bare arrays, so a prior with labels is matched to the columns here."""
    return (lambda scale: prior(scale).in_order(names)) if prior(1.0).names else prior


@glue
def _by_repeat(_: Any, tree: Any, protocol: splits.Protocol) -> Any:
    """From one axis of splits to two, of repeats and sizes."""
    repeats = protocol.repeats
    return jax.tree.map(lambda a: a.reshape(repeats, len(a) // repeats, *a.shape[1:]), tree)


@glue
def _apart(_: Any, cells: Cells) -> tuple[Cells, Cells]:
    """The cells of the given scales, and those of the tuned prior, which come last."""
    return Cells(*(a[:, :-1] for a in cells)), Cells(*(a[:, -1] for a in cells))


def _splits_at_once(
    protocol: splits.Protocol, rows: splits.Dataset, sizes: int, priors: int
) -> int:
    """How many training sets fit in a chunk. A study that could never finish is refused."""
    (n, d), scores, count = rows.X.shape, math.prod(rows.offset.shape[1:]), protocol.repeats * sizes
    purpose, remedy = "This study", "Use fewer repeats, sizes or scales."
    check_count(count * priors, MOST_FITS, "fits", purpose=purpose, remedy=remedy)
    for shape in ((protocol.repeats, n), (count * priors, (d + 1) * scores)):
        check_size(shape, rows.X.dtype, purpose=purpose, remedy=remedy)
    one_fit = protocol.largest * scores + ((d + 1) * scores) ** 2
    entries = WORKING_COPIES * (protocol.largest * d + priors * one_fit)
    return min(max(chunks.CHUNK_BYTES // (entries * rows.X.dtype.itemsize), 1), chunks.MOST_LANES)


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


def _scales(scales: Any, model: Model, rows: splits.Dataset, standardize: bool) -> Any:
    if scales is None:
        typical = splits.typical_coefficient(model, rows, standardize)
        xp, typical = (jnp, typical) if traced(typical) else (np, float(typical))
        return xp.append(xp.array(SCALES) * 10.0 ** xp.round(xp.log10(typical)), np.inf)
    scales = hyperparameter("scales", numbers("scales", scales))
    if scales.ndim != 1 or not scales.size or not (traced(scales) or np.all(scales >= 0)):
        raise ValueError(f"scales must be a list of numbers from 0 to inf, not {scales}.")
    return scales
