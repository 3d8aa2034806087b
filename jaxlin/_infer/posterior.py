"""The posterior over the parameters: exact for a Gaussian likelihood, and Laplace's otherwise."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._fit.fit import request, verb
from jaxlin._fit.result import Fit
from jaxlin._fit.solve import Request, solve
from jaxlin._fit.solvers import Solver, is_fast
from jaxlin._infer import intervals
from jaxlin._infer.adopt import adopt
from jaxlin._infer.as_prior import as_prior
from jaxlin._infer.checks import check_curvature, check_noise, tail_of
from jaxlin._infer.evidence import log_evidence
from jaxlin._infer.new_rows import NewRows, applied, new_rows, over_lanes, scores
from jaxlin._infer.uncertainty import Uncertainty, uncertainty_of
from jaxlin._input.arrays import check_key
from jaxlin._input.limits import check_size
from jaxlin._jax.pytree import Static, pytree, whole_number
from jaxlin._jax.stages import glue, stage
from jaxlin._model.model import Model, Params, estimates_noise
from jaxlin._model.prior import Prior
from jaxlin._model.status import HasStatus, is_ok
from jaxlin._problem.curvature import Curvature
from jaxlin._problem.problem import Problem, over_rows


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
    _uncertainty: Uncertainty = dataclasses.field(repr=False)
    _weight: Array = dataclasses.field(repr=False)

    @property
    def status(self) -> Array:  # type: ignore[override]
        """That of the fit."""
        return self.fit.status

    @property
    def cov(self) -> Array:
        """Of `coef.ravel()`, then the intercept. An undetermined variance is `inf`."""
        shape = (*np.shape(self.status), *self._uncertainty.rounding.shape[-1:] * 2)
        remedy = "Use sample, interval or summary, which need none."
        check_size(shape, self.log_evidence.dtype, purpose="cov", remedy=remedy)
        return over_lanes(lambda one: _covariance(one._uncertainty), self)

    def sample(self, key: Array, n: int) -> Params:
        """Draw `n` parameter sets. `coef` has shape (*batch, n, d), and NaN where undetermined.

        Lanes share the key, and so the noise. For independent draws, `vmap` over keys as well.
        """
        check_key(key)
        n = n if n == 0 else whole_number("n", n)
        shape = (*np.shape(self.status), n, self._uncertainty.rounding.shape[-1])
        check_size(shape, self.log_evidence.dtype, purpose="sample", remedy="Draw fewer at once.")
        return over_lanes(
            lambda one: _sample(one._uncertainty, one.fit.params, key, Static(n)), self
        )

    def interval(
        self, X: Any, *, level: float = 0.95, observation: bool = False, offset: Any = None
    ) -> tuple[Array, Array]:
        """Central credible intervals on the response scale, as (lower, upper).

        Where least squares estimated its noise with no prior, they use Student's t. Where a
        `mean` of your own turns or has a pole within the score's interval, the mean's is infinite.

        Args:
            X: The rows to predict.
            level: The probability inside each interval.
            observation: Cover a new observation, with its noise, and not just the mean. Under
                `weighted_gaussian`, it is one of precision 1.
            offset: As for `predict`.
        """
        tail = tail_of(level)
        intervals.check(self.fit.model.likelihood, observation, X)
        rows = new_rows(self.fit, X, offset)
        intervals.check_resolved(self.fit.model.likelihood, observation, tail, self.fit.coef.dtype)

        def one_lane(rows: NewRows, one: Posterior) -> tuple[Array, Array]:
            model, counts = one.fit.model, (one._weight, one._uncertainty.curvature.variance)
            noise = counts if estimates_noise(model) else None
            return intervals.central(model.likelihood, *one._scores(rows), tail, observation, noise)

        return applied(one_lane, rows, self)

    def as_prior(self) -> Prior:
        """This posterior as a `correlated_prior` over all parameters, for the data that come next.

        It has the structure of any `correlated_prior` of its size, so it can be the carry of a
        `lax.scan`. It holds no names: later columns must come in the same order.
        """
        return over_lanes(
            lambda one: as_prior(one._uncertainty, one.fit.params, one.fit.model), self
        )

    def _scores(self, rows: NewRows) -> tuple[Array, Array]:
        """The mean and variance of each row's score, for one lane."""
        return scores(rows, self.fit.params), _variance(self._uncertainty, rows.X)


_covariance = glue(lambda _, uncertainty: uncertainty.covariance())
_variance = glue(lambda _, uncertainty, X: uncertainty.variance(X).astype(X.dtype))
_sample = stage(lambda uncertainty, mean, key, n: uncertainty.sample(mean, key, n.value))


def posterior(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    at: Params | None = None,
    weights: Any = None,
    offset: Any = None,
    solver: Solver | None = None,
    init: Params | None = None,
) -> Posterior:
    """Fit, and take the Gaussian whose precision is the objective's Hessian there.

    The arguments are those of `fit`. `predict` and `loss` integrate over the result. Estimated
    hyperparameters are fixed at their estimates; `summary` allows for their uncertainty.

    Args:
        at: Parameters to centre it on, with no fit, such as a trained network's last layer.

    Examples:
        >>> import jaxlin as jl
        >>> model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1.0), intercept=False)
        >>> round(float(jl.posterior(model, [[1.0], [2.0]], [1.0, 2.0]).cov[0, 0]), 4)
        0.1667
    """
    if at is not None and ((solver is not None and not is_fast(solver)) or init is not None):
        raise ValueError("With at=params nothing is fitted, so leave out solver and init.")
    asked = request(model, X, y, weights, offset, solver, init, may_be_empty=True)
    check_curvature(asked, "posterior")
    at = None if at is None else asked.input.checked("at", at, model)
    result = verb(_posterior, asked, at, counts_rows=True)
    check_noise(asked, result.status, result.fit.model.likelihood.noise_scale)
    return result


def _posterior(asked: Request, at: Params | None) -> Posterior:
    solved, found = solve(asked, infers=True).with_curvature() if at is None else adopt(asked, at)
    problem = solved.fitted_problem
    if estimates_noise(asked.model):
        found = _scaled(found, problem.likelihood.noise_scale)
    evidence = _evidence(
        problem, solved.theta, solved.solution.status, found.log_det, found.undetermined
    )
    uncertainty = uncertainty_of(solved, found, asked.input.d)
    return Posterior(solved.fit(asked.input), evidence, uncertainty, problem.weight)


@glue
def _scaled(xp: Any, found: Curvature, noise: Array) -> Curvature:
    return found.scaled(noise**2)


@over_rows
def _evidence(problem: Problem, theta: Array, status: Array, log_det: Array, many: Array) -> Array:
    sound = is_ok(status) & ~many.any()
    return log_evidence(problem, theta, log_det) * jnp.where(sound, 1, jnp.nan)
