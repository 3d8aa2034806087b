"""The result of `summary`."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxlin._extras import needs
from jaxlin._fit.result import Fit
from jaxlin._infer import printing
from jaxlin._infer.checks import check_tested
from jaxlin._infer.covariance import Covariance
from jaxlin._infer.new_rows import over_lanes
from jaxlin._infer.wald import Test, linearised, wald
from jaxlin._input.limits import check_size
from jaxlin._jax.meshes import on_any_mesh
from jaxlin._jax.pytree import Replaceable, Static, pytree, static
from jaxlin._jax.stages import glue
from jaxlin._model.model import Params
from jaxlin._model.status import HasStatus
from jaxlin._warnings import warn


@pytree
class Style:
    """The names of features, of each term's features by position, and of scores."""

    names: tuple[str, ...] = static()
    terms: tuple[tuple[str, tuple[int, ...]], ...] = static()
    classes: tuple[str, ...] = static()
    sandwich: str | None = static()
    proportions: bool = static(default=False)  # see `has_proportions`
    labels: tuple[str, ...] = static(default=())  # of a design's two classes, the negative first


class Details(NamedTuple):
    """`exact` says whether the errors come from residuals that are only rounding."""

    covariance: Covariance
    freedom: Array | None
    clusters: Array | None
    deviance: Array | None
    dispersion: Array | None
    exact: Array
    tail: Array
    moments: Array
    redundant: Any = 0  # as in `Errors`


@pytree
class Summary(HasStatus, Replaceable):
    """The result of `summary`. It prints as a table, unless the fit failed.

    Attributes:
        fit: The fit that is summarised.
        stderr: Standard errors, or under a prior posterior deviations; `inf` if undetermined.
        lower: The lower ends of the confidence or credible intervals.
        upper: Their upper ends.
        statistic: t or z, and `None` under a prior.
        p_value: Two-sided, and `None` under a prior. NaN if the fit is exact.
        log_likelihood: At the estimate.
        aic: `2·k − 2·log_likelihood`, where k is `dof` plus the estimated hyperparameters. As in
            statsmodels, least squares' noise scale is not counted.
        bic: `log(n)·k − 2·log_likelihood`.
        r_squared: R² if Gaussian, McFadden's for labels and counts, and else Cox and Snell's.
        dof: The effective number of coefficients: the sum of the leverages.
        n: The total weight, less that of rows with no trials.
        level: The probability inside each interval.
        hyper_stderr: The estimated hyperparameters' errors, by name and in their own units; `inf`
            for one that is at its limit.
    """

    fit: Fit
    stderr: Params
    lower: Params
    upper: Params
    statistic: Params | None
    p_value: Params | None
    log_likelihood: Array
    aic: Array
    bic: Array
    r_squared: Array
    dof: Array
    n: Array
    level: Array
    hyper_stderr: dict[str, Array]
    _details: Details = dataclasses.field(repr=False)
    _style: Style = dataclasses.field(repr=False)

    @property
    def estimate(self) -> Params:
        """The fitted parameters."""
        return self.fit.params

    @property
    def status(self) -> Array:  # type: ignore[override]
        """That of the fit."""
        return self.fit.status

    @property
    def names(self) -> tuple[str, ...]:
        """The features' names."""
        return self._style.names

    @property
    def cov(self) -> Array:
        """The covariance behind `stderr`: of `coef.ravel()`, then the intercept."""
        size = self._details.covariance.directions.shape[-2]
        shape = (*np.shape(self.status), size, size)
        check_size(
            shape, self.n.dtype, purpose="cov", remedy="Use stderr or test, which need none."
        )
        return over_lanes(lambda one: _matrix(one._details.covariance), self)

    @property
    def deviance(self) -> Array:
        """Twice the log-likelihood's gap to the saturated fit's. For a Gaussian it is the RSS."""
        if self._details.deviance is None:
            raise ValueError("This likelihood has no deviance. Pass saturated=... to likelihood().")
        return self._details.deviance

    @property
    def dispersion(self) -> Array:
        """Pearson's statistic over the residual degrees of freedom. For counts it should be 1."""
        if self._details.dispersion is None:
            raise ValueError(
                "This likelihood has no dispersion. Pass mean=... and variance=... to likelihood()."
            )
        if self._style.proportions:
            warn(printing.PROPORTIONS.format("this dispersion is far too small"))
        return self._details.dispersion

    def test(self, what: str | Sequence[str] | Callable[[Params], Any]) -> Test:
        """Estimate some values, and test whether all are zero, with this summary's errors.

        Args:
            what: A column's name, a formula's term, "intercept", or a list of those. Or any
                function of `Params`, written with `jax.numpy`, for the delta method.

        Examples:
            >>> import jaxlin as jl
            >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0], [4, 1]], [0, 2, 1, 4, 3]
            >>> table = jl.summary(jl.Model(jl.gaussian()), X, y)
            >>> round(float(table.test(lambda p: p.coef[0] + p.coef[1]).stderr), 3)
            0.353
        """
        what = list(what) if isinstance(what, Iterator) else what
        chosen: Any = None if callable(what) else self._places(what)

        def one_lane(one: Summary) -> Test:
            details, shaped = one._details, lambda values: values.reshape(np.shape(chosen))
            if callable(what):
                estimate, jacobian, shaped = linearised(what, one.estimate)
            else:
                estimate, jacobian = _selected(details.covariance, one.estimate, np.ravel(chosen))
            found = wald(estimate, jacobian, details.covariance, details.tail, details.freedom)
            values = ("estimate", "stderr", "lower", "upper")
            found = found.replace(**{name: shaped(getattr(found, name)) for name in values})
            return _verdict(found, details.exact, Static(one.statistic is None))

        test = on_any_mesh(lambda table: over_lanes(one_lane, table), self)
        check_tested(self.status, test.statistic)
        return test

    def _places(self, what: Any) -> np.ndarray:
        """Where `cov` has the named parameters."""
        if not isinstance(what, str):
            if (
                not np.iterable(what)
                or not all(isinstance(name, str) for name in what)
                or not list(what)
            ):
                raise TypeError(f"test takes names or a function of Params, not {what!r}.")
            shape = (-1, *self.fit.model.likelihood.score_shape)
            return np.concatenate([self._places(name).reshape(shape) for name in what])
        names, terms = [*self.names, *["intercept"] * self.fit.model.intercept], self._style.terms
        rows = np.arange(len(names) * self.fit.model.likelihood.scores)
        rows = rows.reshape(-1, *self.fit.model.likelihood.score_shape)
        columns = [j for j, name in enumerate(names) if _spelling(name) == _spelling(what)]
        columns = [j for j in columns if names[j] == what] or columns
        if len(columns) == 1:
            return rows[columns[0]]
        for term, features in terms if not columns else ():
            if _spelling(term) == _spelling(what):
                return rows[list(features)]
        raise ValueError(
            f"{what!r} names {len(columns) or 'no'} columns. Give one of "
            f"{list(dict.fromkeys([*dict(terms), *names]))}, or a function of Params."
        )

    @property
    def _hyper_count(self) -> Any:
        sizes = (math.prod(np.shape(v)[np.ndim(self.status) :]) for v in self.hyper_stderr.values())
        return sum(sizes) - self._details.redundant

    def to_frame(self) -> Any:
        """A pandas frame with a row for each parameter, the intercept last. NaN unless `ok`."""
        with needs("frames"):
            import pandas as pd
        if np.ndim(self.status):
            raise ValueError("This summary is batched. Pick one lane first, with jax.tree.map.")
        terms, columns = printing.columns(self)
        return pd.DataFrame(columns, index=pd.Index(terms, name="term"))

    def __repr__(self) -> str:
        return printing.as_text(self)

    def _repr_html_(self) -> str:
        return printing.as_html(self)


def _spelling(term: str) -> list[str]:
    """Neither spaces nor the order of an interaction's factors matter."""
    return sorted("".join(term.split()).split(":"))


_matrix = glue(lambda _, covariance: covariance.matrix())


@glue
def _selected(xp: Any, covariance: Covariance, params: Params, places: Array) -> tuple[Any, Any]:
    vector = covariance.uncertainty.coordinates.joined(params)
    return vector[places], (places[:, None] == xp.arange(len(vector))).astype(vector.dtype)


@glue
def _verdict(xp: Any, test: Test, exact: Array, bayesian: Static) -> Test:
    judged = jax.tree.map(lambda a: xp.where(exact, np.nan, a), (test.statistic, test.p_value))
    statistic, p_value = (None, None) if bayesian.value else judged
    return test.replace(statistic=statistic, p_value=p_value)
