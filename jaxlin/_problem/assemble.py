"""From a model and checked data to a `Problem`."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._input.data import Data
from jaxlin._jax.derivatives import constant
from jaxlin._jax.pytree import Static, traced
from jaxlin._jax.stages import UNOPTIMISED, glue, shared, stage
from jaxlin._linalg.gram import Gram
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import Model, estimates_noise
from jaxlin._model.penalty import Layout, Penalty
from jaxlin._model.prior import Prior
from jaxlin._model.priors.gaussian import GaussianPrior
from jaxlin._problem import grams, statistics
from jaxlin._problem.problem import Problem
from jaxlin._problem.rows import Rows
from jaxlin._problem.statistics import Columns, Targets

SHARED = ("X", "y", "weights", "offset")  # what `Rows` may take from `Data` unchanged


class Form(NamedTuple):
    """The static choices in making a problem.

    Attributes:
        plain: Whether θ is the user's own parameters, uncentred and free to shift.
        gram: Whether to form the Gram matrix.
        path: Whether lanes may differ in the prior alone, and so should share a spectrum.
    """

    intercept: bool
    isotropic: bool
    plain: bool = False
    gram: bool = False
    path: bool = False


def is_least_squares(likelihood: Likelihood) -> bool:
    """Whether all rows may have one constant curvature, so that `H = h·G + prior`."""
    return likelihood.quadratic and likelihood.scores == likelihood.targets == 1


def make_problem(model: Model, data: Data, *, plain: bool = False, gram: bool = True) -> Problem:
    """The problem of fitting `model` to `data`. It is differentiable in both."""
    likelihood, prior = working_model(model)
    n, d = data.X.shape
    gram &= is_least_squares(likelihood) and not plain and d > 0 and not prior.curved
    gram &= d <= n or prior.isotropic or prior.dense
    path = gram and prior.isotropic and model.prior is not None and traced(model)
    form = Form(model.intercept, prior.isotropic, plain, gram, path)
    at_once = _make_each if traced(data.X) else _make_at_once
    make = _make if data.X.size > UNOPTIMISED else at_once
    return _with_data(make(likelihood, prior, data, Static(form)), data)


def working_model(model: Model) -> tuple[Likelihood, Prior]:
    """Unknown hyperparameters, and noise that is found later, become 1. `None` is a flat prior."""
    likelihood = model.likelihood
    if likelihood.estimates_noise:
        unknown = likelihood.unknown or estimates_noise(model)
        known = np.ones(()) if unknown else likelihood.noise_scale
        likelihood = likelihood.with_scale(known)
    elif likelihood.unknown:
        ones = {name: np.ones(()) for name, value in likelihood.hyper.items() if value is None}
        likelihood = likelihood.with_hyper(ones)
    return likelihood, model.prior or GaussianPrior(np.zeros(()), np.zeros(()))


def _make(likelihood: Likelihood, prior: Prior, data: Data, form: Static) -> Problem:
    """The problem, but for the arrays that it shares with `data`: a stage would copy them.

    On large data its parts are stages of their own, so that only the passes need the optimiser.
    """
    problem = _without_gram(likelihood, prior, data, _columns(data.X, data.weights), form)
    if not form.value.gram:
        return problem
    rows = grams.design_only(_with_data(problem, data).rows)
    return problem.replace(gram=_gram(rows, problem.present, form))


# Lanes with tables of their own read each entry once. A shared table is read again for each lane.
_make_at_once, _make_each = stage(_make), stage(_make, unoptimised=2**22)


def _with_data(problem: Problem, data: Data) -> Problem:
    rest = {k: getattr(data, k) for k in SHARED if getattr(problem.rows, k) is None}
    return problem.replace(rows=problem.rows.replace(**rest))


@constant
@shared
@stage
def _columns(X: Array, weights: Array | None) -> tuple[Array, Columns]:
    anchor = statistics.anchor_row(X, weights)
    return anchor, statistics.columns(X, _or_filled(weights, 1, X.shape[:1], X.dtype), anchor)


@functools.partial(
    stage, sized_by=lambda likelihood, prior, data, *_: (prior, data.replace(X=None))
)
def _without_gram(
    likelihood: Likelihood, prior: Prior, data: Data, columns: tuple[Array, Columns], form: Static
) -> Problem:
    rows = rows_of(likelihood, data, form.value.intercept)
    targets = statistics.targets(likelihood, lax.stop_gradient(rows))
    problem = assemble(likelihood, prior, rows, data.present, *columns, targets, form.value)
    given = [k for k in SHARED if getattr(problem.rows, k) is getattr(data, k)]
    weight = rows.weights.sum()  # as in `targets`, but with its derivative
    return problem.replace(rows=problem.rows.replace(**dict.fromkeys(given)), weight=weight)


@constant
def _gram(rows: Rows, present: Array, form: Static) -> Gram:
    n, d = rows.X.shape
    if d > n and form.value.isotropic:
        return grams.diagonalised(grams.kernel(rows), np.ones(n, bool), form.value.path)
    return grams.diagonalised(grams.square(rows), present, form.value.path)


def rows_of(likelihood: Likelihood, data: Data, intercept: bool) -> Rows:
    """The rows as they were given: not centred, and with their own labels."""
    X, (n, d) = data.X, data.X.shape
    offset = _or_filled(data.offset, 0, (n, *likelihood.score_shape), X.dtype)
    weights = _or_filled(data.weights, 1, (n,), X.dtype)
    return Rows(X, data.y, weights, offset, jnp.zeros(d, X.dtype), intercept)


def _or_filled(given: Array | None, default: float, shape: tuple, dtype: Any) -> Array:
    if given is None:  # the compiler would take seconds to fold a reduction over constants
        given = lax.optimization_barrier(jnp.full((), default, dtype))
    return given if given.ndim else jnp.full(shape, given)


def assemble(
    likelihood: Likelihood,
    prior: Prior,
    rows: Rows,
    present: Array | None,
    anchor: Array,
    columns: Columns,
    targets: Targets,
    form: Form,
) -> Problem:
    """A problem from its rows and their statistics."""
    likelihood, prior = jax.tree.map(lambda a: jnp.asarray(a, anchor.dtype), (likelihood, prior))
    present = jnp.ones(len(anchor), bool) if present is None else present
    covered = prior.covers_intercept(len(anchor), likelihood.scores, form.intercept)
    centred = form.intercept and not form.plain and not covered
    shift = columns.moment / targets.weight if centred else -anchor
    valid = prior.is_valid() & ~targets.invalid & ~targets.coding.mixed
    valid &= jnp.isfinite(columns.moment + anchor).all() & (targets.weight > 0)
    for flag in likelihood.validity().values():
        valid &= flag
    penalty, shiftable = _penalty(jnp, likelihood, prior, present, anchor, Static(form))
    info = jnp.finfo(anchor.dtype)
    return Problem(
        likelihood,
        penalty,
        rows.replace(y=likelihood.coded(jnp, rows.y), centre=anchor + shift),
        present,
        shiftable,
        column_max=columns.largest.value + jnp.abs(shift),
        column_floor=info.eps * (anchor + shift) ** 2 + info.tiny / info.eps,
        level=statistics.level(likelihood, targets),
        weight=targets.weight,
        count=targets.rows,
        valid=valid,
        signed=jnp.asarray(targets.coding.signed),
        gram=None,
        factored=None,
        isotropic=form.isotropic,
    )


def _penalty(
    xp: Any, likelihood: Likelihood, prior: Prior, present: Any, like: Any, form: Static
) -> tuple[Penalty, Any]:
    """Where softmax is free to shift, the first class's place is pinned at 0."""
    place = np.arange(likelihood.scores)
    shifts = likelihood.shift_invariant and not form.value.plain
    held = place == likelihood.reference
    penalty = prior.penalty(Layout(xp, present, form.value.intercept, held, shifts, like.dtype))
    if not shifts:
        return penalty, None
    shiftable = penalty.flat.reshape(-1, len(place)).all(axis=1)
    pins = (shiftable[:, None] & (place == 0)).ravel()
    precision, mean = xp.where(pins, np.inf, penalty.precision), xp.where(pins, 0, penalty.mean)
    return penalty.replace(precision=precision, mean=mean), shiftable


_penalty_alone = glue(_penalty)


def penalty_of(model: Model, like: Array) -> Penalty:
    """The model's penalty, for as many features as `like` has entries, and in its dtype."""
    likelihood, prior = working_model(model)
    form = Static(Form(model.intercept, prior.isotropic))
    return _penalty_alone(likelihood, prior, np.ones(len(like), bool), like, form)[0]


def with_prior(problem: Problem, prior: Prior) -> Problem:
    """The problem under another prior of the same kind and shape."""
    form = Static(Form(problem.rows.intercept, problem.isotropic))
    penalty, shiftable = _penalty_alone(
        problem.likelihood, prior, problem.present, problem.rows.centre, form
    )
    return problem.replace(penalty=penalty, shiftable=shiftable)
