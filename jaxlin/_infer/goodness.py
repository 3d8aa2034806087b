"""How well a fit explains its rows: the deviance, and Pearson's statistic."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import xlogy

from jaxlin._linalg.tolerances import tolerances
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.support import by_row
from jaxlin._problem import objective, taming
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.local import diagonal
from jaxlin._problem.problem import Problem, over_rows
from jaxlin._problem.rows import Rows
from jaxlin._problem.totals import weighted_sum

ROUNDING = 4  # epsilons of a score's terms, up to which a residual is no residual


class Goodness(NamedTuple):
    """Weighted sums over the rows. Those that the likelihood does not define are `None`."""

    n: Array
    log_likelihood: Array
    deviance: Array | None
    pearson: Array | None
    observations: Array  # the independent numbers in y
    squares: Array  # Σ g² / h
    rounding: Array  # what rounding alone could make of `squares`
    gradient: Array
    moments: Array  # y's mean and two deviations, by which `compare` recognises the rows


def tamed(likelihood: Likelihood, rows: Rows, score: Array) -> taming.Tamed:
    """A row of weight 0 needs a tame residual and a variance too."""
    fixed, also = lax.stop_gradient((likelihood, score, rows.y)), jnp.ones(len(score), bool)
    for probe, most in ((pearson, tolerances(score).tame), (variances, jnp.inf)):
        if (values := probe(*fixed)) is not None:
            also &= by_row(jnp.abs(values) < most, 1)
    return taming.tamed(likelihood, score, rows.y, rows.live, also)


@over_rows
def goodness(problem: Problem, fitted: Likelihood, theta: Array) -> Goodness:
    """`fitted` is the problem's likelihood, with any noise scale at its estimate."""
    rows, plain = problem.telling, undispersed(fitted)
    score = problem.each(objective.row_scores, theta)
    n = weighted_sum(rows.weights, jnp.ones_like(rows.weights))
    y, seen = rows.masked(rows.y, 1), tamed(plain, rows, score)

    def total(values: Array | None) -> Array | None:
        return None if values is None else weighted_sum(rows.weights, seen.only(values)).sum()

    _, g, h = objective.row_terms(problem, score)
    h, residuals = jnp.abs(diagonal(h)), pearson(plain, seen.score, seen.y)
    mean = rows.accurate_sum(y) / n
    deviation = jnp.sqrt(rows.accurate_sum((y - mean) ** 2) / n)
    gap = rows.accurate_sum(jnp.abs(y - mean)) / n
    free = fitted.scores - 1 if fitted.support == "classes" else 1
    return Goodness(
        n=n,
        log_likelihood=-objective.total_loss(problem.replace(likelihood=fitted), score),
        deviance=total(_deviances(plain, seen.score, seen.y)),
        pearson=total(None if residuals is None else residuals**2),
        observations=n * free,
        squares=weighted_sum(rows.weights, g**2 / jnp.where(h > 0, h, 1)).sum(),
        rounding=_rounding(*lax.stop_gradient((problem, theta, score, h))),
        gradient=problem.total(objective.block_gradient, theta),
        moments=lax.stop_gradient(jnp.stack([mean, deviation, gap])),
    )


def _rounding(problem: Problem, theta: Array, score: Array, h: Array) -> Array:
    """It goes by the mean row's, or one far row's would cover all the others' residuals."""
    rows, sizes = problem.telling, jnp.abs(problem.coordinates.table(theta))
    centred = problem.each(lambda block: jnp.abs(block.rows.design) @ sizes)
    stored = jnp.abs(rows.centre) * (problem.dtype == float or problem.total(_rounded))
    uncentred = stored @ sizes[: len(stored)]  # the caller's own terms
    each = tolerances(theta).eps * (ROUNDING * (centred + jnp.abs(score)) + uncentred)
    return jnp.sum(rows.sum(jnp.sqrt(h) * each) ** 2) / rows.weights.sum()


def _rounded(block: Problem) -> Array:
    """The columns that fill float32's digits. Years and their squares lose none of theirs."""
    X, info = block.rows.masked(block.rows.X), jnp.finfo(block.dtype)
    return jnp.any(lax.reduce_precision(X, info.nexp, info.nmant - 1) != X, axis=0)


def is_exact(found: Goodness, at: Curvature, likelihood: Likelihood) -> Array:
    """Whether the residuals are only rounding. What one more Newton step would remove is too."""
    floor = found.rounding if likelihood.quadratic else tolerances(found.n).factor ** 2 * found.n
    return found.squares - at.variances(found.gradient) <= floor


def undispersed(likelihood: Likelihood) -> Likelihood:
    """With a Gaussian's scale, or a gamma's shape, at 1."""
    name = likelihood.dispersion or (likelihood.noise if likelihood.quadratic else None)
    return likelihood.with_hyper({name: jnp.ones_like(likelihood.hyper[name])} if name else {})


def _deviances(likelihood: Likelihood, score: Array, y: Array) -> Array | None:
    if likelihood.quadratic and likelihood.scores == 1:
        _, g, h = likelihood.terms(score, y)
        return g**2 / h
    if (saturated := likelihood.saturated) is not None:
        best = likelihood.rowwise(lambda _, y, **hyper: saturated(y, **hyper), score, y)
    elif likelihood.support == "binary":
        best = xlogy(y, y) + xlogy(1 - y, 1 - y)
    else:
        return None
    return 2 * (best + likelihood.loss(score, y))


def variances(likelihood: Likelihood, score: Array, y: Array) -> Array | None:
    """That of each row's response: as declared, or as it follows for labels."""
    transformed = likelihood.quadratic and likelihood.scores == 1 and not likelihood.mean_is_score
    if likelihood.mean is None or transformed:
        return None
    if likelihood.variance is not None:
        shape = likelihood.means(score).shape[1:]
        variance = likelihood.rowwise(likelihood.variance, score, y, shape=shape)
        if likelihood.noise is None:
            return variance
        # A tail so heavy that there is no variance still has a scale.
        return jnp.where(variance < jnp.inf, variance, likelihood.noise_scale**2)
    if likelihood.support == "binary":
        return likelihood.means(score) * (1 - likelihood.means(score))
    return None


def pearson(likelihood: Likelihood, score: Array, y: Array) -> Array | None:
    """`(response − mean) / √variance`. Among classes it is `(y − p) / √p`, as for a table.

    A quadratic likelihood has it on the scale of the score, which for a log-normal is `log y`.
    """
    if (variance := variances(likelihood, score, y)) is None:
        if not (likelihood.quadratic and likelihood.scores == 1):
            return None
        _, g, h = likelihood.terms(score, y)
        return -g / jnp.sqrt(h)
    mean, response = likelihood.means(score), likelihood.response
    observed = (
        y if response is None else likelihood.rowwise(lambda _, y, **__: response(y), score, y)
    )
    if observed.shape != mean.shape:  # nothing says which target the mean is of
        return None
    variance, gap = mean if likelihood.support == "classes" else variance, observed - mean
    certain = (variance == 0) & (gap == 0)
    return gap / jnp.sqrt(jnp.where(certain, 1, variance))
