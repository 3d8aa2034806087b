"""From a model and checked data to a `Problem`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._input.data import Data
from jaxlin._jax.lanes import lane_stage
from jaxlin._jax.pytree import Static, traced
from jaxlin._jax.stages import glue, stage
from jaxlin._linalg.gram import Gram, inner_products, spectrum
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import Model, estimates_noise
from jaxlin._model.prior import Layout, Penalty, Prior
from jaxlin._model.priors.gaussian import GaussianPrior
from jaxlin._problem import statistics
from jaxlin._problem.blocks import Blocks
from jaxlin._problem.problem import Problem
from jaxlin._problem.rows import Rows
from jaxlin._problem.statistics import Columns, Targets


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
    problem = _make(likelihood, prior, data, Static(form))
    given = {k: getattr(data, k) for k in ("X", "y", "weights", "offset")}
    rest = {k: v for k, v in given.items() if getattr(problem.rows, k) is None}
    return problem.replace(rows=problem.rows.replace(**rest))


def working_model(model: Model) -> tuple[Likelihood, Prior]:
    """Unknown hyperparameters become 1, as does noise that is found later. No prior is flat."""
    likelihood = model.likelihood
    if likelihood.estimates_noise:
        unknown = likelihood.unknown or estimates_noise(model)
        known = np.ones(()) if unknown else likelihood.hyper[likelihood.estimate[0]]
        likelihood = likelihood.with_scale(known)
    elif likelihood.unknown:
        ones = {name: np.ones(()) for name, value in likelihood.hyper.items() if value is None}
        likelihood = likelihood.with_hyper(ones)
    return likelihood, model.prior or GaussianPrior(np.zeros(()), np.zeros(()))


@stage
def _make(likelihood: Likelihood, prior: Prior, data: Data, form: Static) -> Problem:
    """The problem, but for the arrays that it shares with `data`: a stage would copy them."""
    rows = rows_of(likelihood, data, form.value.intercept)
    fixed = lax.stop_gradient(rows)
    anchor = statistics.anchor_row(fixed.X, fixed.weights)
    found = (
        statistics.columns(fixed.X, fixed.weights, anchor),
        statistics.targets(likelihood, fixed),
    )
    problem = assemble(likelihood, prior, rows, data.present, anchor, *found, form.value)
    if form.value.gram:
        shared = fixed.X, fixed.weights, problem.rows.centre, problem.present
        problem = problem.replace(gram=_gram(*shared, form))
    made = {k: getattr(problem.rows, k) for k in ("X", "y", "weights", "offset")}
    return problem.replace(
        rows=problem.rows.replace(**{k: None for k, v in made.items() if v is getattr(data, k)})
    )


def rows_of(likelihood: Likelihood, data: Data, intercept: bool) -> Rows:
    """The rows as they were given: not centred, and with their own labels."""
    (n, d), dtype = data.X.shape, data.X.dtype
    # The compiler would take seconds to fold a reduction over constants.
    one, zero = lax.optimization_barrier((jnp.ones((), dtype), jnp.zeros((), dtype)))
    weights = jnp.full(n, one) if data.weights is None else data.weights
    offset = zero if data.offset is None else data.offset
    if not offset.ndim:
        offset = jnp.full((n, *likelihood.score_shape), offset)
    return Rows(data.X, data.y, weights, offset, jnp.zeros(d, dtype), intercept)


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


def with_prior(problem: Problem, prior: Prior) -> Problem:
    """The problem under another prior of the same kind and shape."""
    form = Static(Form(problem.rows.intercept, problem.isotropic))
    penalty, shiftable = _penalty_alone(
        problem.likelihood, prior, problem.present, problem.rows.centre, form
    )
    return problem.replace(penalty=penalty, shiftable=shiftable)


def _gram_of(X: Array, weights: Array, centre: Array, present: Array, form: Static) -> Gram:
    rows = Rows(X, weights, weights, weights, centre, form.value.intercept)
    if X.shape[1] > X.shape[0] and form.value.isotropic:
        matrix, present = kernel(rows), jnp.ones(len(X), bool)
    else:
        matrix = rows.total(lambda block: block.square(block.weights))
    return Gram(matrix, spectrum(matrix, present) if form.value.path else None)


_gram = lane_stage(_gram_of, lambda *args: args)


def kernel(rows: Rows) -> Array:
    """`S Z Zᵀ S` for `S = √weights` and the centred features, but raised along `S·1`.

    Centring makes that a null vector. No residual has a part along it, so any value serves.
    """
    root = jnp.sqrt(rows.weights)
    matrix = rows.across(Blocks.total, lambda block: inner_products(block * root[:, None]))
    if not rows.intercept:
        return matrix
    return matrix + jnp.outer(root, root) * jnp.trace(matrix) / rows.weights.sum() / len(root)
