"""The posterior over the parameters: exact for a Gaussian likelihood, and Laplace's otherwise."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from jaxlin._infer import predictive
from jaxlin._infer.new_rows import NewRows, check_level, new_rows, over_lanes
from jaxlin._infer.spread import Spread, spread_of
from jaxlin._input.data import Data, read
from jaxlin._input.limits import check_size
from jaxlin._jax.pytree import pytree
from jaxlin._model.model import Model, Params, noise_is_free
from jaxlin._solve import smooth
from jaxlin._solve.compiling import compiled
from jaxlin._solve.fit import Fit, Solved, Solver, solve, verb
from jaxlin._solve.problem import Problem
from jaxlin._solve.status import HasStatus


@pytree
class Posterior(HasStatus):
    """The result of `posterior`: a Gaussian centred on `fit.params`.

    Attributes:
        fit: The mode.
        log_evidence: `log p(y | X)`, with all its constants. A flat coefficient has density 1,
            so it compares only between models whose flat coefficients are the same: never rank
            a flat prior against proper ones by it. It is NaN if the integral has no value.
    """

    fit: Fit
    log_evidence: Array
    _spread: Spread = dataclasses.field(repr=False)

    @property
    def status(self) -> Array:  # type: ignore[override]
        """That of the fit."""
        return self.fit.status

    @property
    def cov(self) -> Array:
        """The covariance, with the intercept last. An undetermined variance is `inf`."""
        p = self._spread.grain.shape[-1]
        remedy = "Use sample, interval or summary, which need none."
        check_size((p, p), self.log_evidence.dtype, purpose="cov", remedy=remedy)
        return compiled(_covariance)(self)

    def sample(self, key: Array, n: int) -> Params:
        """Draw `n` parameter sets. `coef` has shape (*batch, n, d), and NaN where undetermined."""
        return over_lanes(lambda one: one._spread.sample(one.fit.params, key, n), self)

    def interval(
        self, X: Any, *, level: float = 0.95, observation: bool = False, offset: Any = None
    ) -> tuple[Array, Array]:
        """Central credible intervals on the response scale, as (lower, upper).

        Args:
            X: The rows to predict.
            level: The probability inside each interval.
            observation: Cover a new observation, with its noise, and not just the mean.
            offset: As for `predict`.
        """
        check_level(level)
        likelihood = self.fit.model.likelihood
        if observation and not (likelihood.quadratic or likelihood.cdf):
            raise ValueError(
                "An interval for a new observation needs a likelihood that is quadratic or has "
                "a cdf. For labels, predict gives the whole distribution."
            )
        if not observation:
            predictive.check_mean(likelihood)
        core = _observation_interval if observation else _mean_interval
        return compiled(core)(self, new_rows(self.fit, X, offset), (1 - level) / 2)

    def _scores(self, rows: NewRows) -> tuple[Array, Array]:
        """The mean and variance of each row's score, for one lane."""
        return rows.scores(self.fit.params), self._spread.variance(rows.X)


def _covariance(result: Posterior) -> Array:
    return over_lanes(lambda one: one._spread.covariance(), result)


def _mean_interval(result: Posterior, rows: NewRows, tail: Array) -> tuple[Array, Array]:
    def one_lane(one: Posterior) -> tuple[Array, Array]:
        (score, variance), likelihood = one._scores(rows), one.fit.model.likelihood
        reach = -ndtri(tail).astype(score.dtype) * jnp.sqrt(variance)
        assert likelihood.mean is not None
        ends = [likelihood.rowwise(likelihood.mean, end) for end in (score - reach, score + reach)]
        return jnp.minimum(*ends), jnp.maximum(*ends)

    return over_lanes(one_lane, result)


def _observation_interval(result: Posterior, rows: NewRows, tail: Array) -> tuple[Array, Array]:
    def one_lane(one: Posterior) -> tuple[Array, Array]:
        levels = jnp.stack([tail, 1 - tail])[:, None]
        lower, upper = predictive.quantile(one.fit.model.likelihood, *one._scores(rows), levels)
        return lower, upper

    return over_lanes(one_lane, result)


def posterior(
    model: Model,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    solver: Solver | None = None,
    init: Params | None = None,
) -> Posterior:
    """Fit, and take the Gaussian whose precision is the objective's Hessian there.

    The arguments are those of `fit`. `predict` and `loss` integrate over the result. An unknown
    noise scale is fixed at its estimate; `summary` allows for its uncertainty.

    Examples:
        >>> import jaxlin as jl
        >>> model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1.0), intercept=False)
        >>> round(float(jl.posterior(model, [[1.0], [2.0]], [1.0, 2.0]).cov[0, 0]), 4)
        0.1667
    """
    data = read(model, X, y, weights, offset)
    check_curvature(model, "posterior")
    return verb(posterior_of, model, data, solver, init)


def check_curvature(model: Model, purpose: str) -> None:
    if model.likelihood.smoothed is not None:
        raise ValueError(
            f"{purpose} needs curvature, and a likelihood with a kink, such as laplace(), has "
            "none. Use huber(), cross_validate, or a bootstrap over weights."
        )


def posterior_of(data: Data, model: Model, solver: Solver, init: Params | None) -> Posterior:
    solved = solve(data, model, solver, init)
    spread, problem = spread_of(solved), solved.problem
    if noise_is_free(model):
        scale = solved.fit.model.likelihood.hyper["scale"]
        spread = spread.scaled(scale**2)
        problem = problem.replace(likelihood=problem.likelihood.with_scale(scale))
    evidence = log_evidence(solved._replace(problem=problem), spread.curvature.factor.log_det)
    sound = solved.fit.ok & ~spread.curvature.loose.any()
    return Posterior(solved.fit, evidence * jnp.where(sound, 1, jnp.nan), spread)


def log_evidence(solved: Solved, log_det: Array) -> Array:
    """Laplace's formula. The prior's normaliser is inside `log_det`, but for flat coordinates."""
    problem, theta = solved.problem, solved.theta
    flat = jnp.sum(problem.precision == 0, dtype=theta.dtype)
    joint = log_likelihood(problem, smooth.scores(problem, theta)) - problem.prior_loss(theta)
    return joint + (flat * math.log(math.tau) - log_det) / 2


def log_likelihood(problem: Problem, score: Array) -> Array:
    return -smooth.total_loss(smooth.opened(problem), score)
