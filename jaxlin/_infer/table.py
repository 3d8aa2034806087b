"""The result of `summary`, and how it is shown."""

import dataclasses
import html
from typing import Any

import numpy as np
from jax import Array

from jaxlin._extras import needs
from jaxlin._fit.report import ADVICE
from jaxlin._fit.result import Fit
from jaxlin._jax.pytree import pytree, static, traced
from jaxlin._model.model import Params, estimates_noise
from jaxlin._model.status import HasStatus, Status

LEAST_P_VALUE = 1e-30  # not far below this, float32 gives 0


@pytree
class Style:
    names: tuple[str, ...] = static()
    sandwich: bool = static()


@pytree
class Summary(HasStatus):
    """The result of `summary`. It prints as a table, unless the fit failed.

    Attributes:
        fit: The fit that is summarised.
        stderr: Standard errors, or under a prior posterior deviations; `inf` if undetermined.
        lower: The lower ends of the confidence or credible intervals.
        upper: Their upper ends.
        statistic: t or z, and `None` under a prior.
        p_value: Two-sided, and `None` under a prior.
        log_likelihood: At the estimate.
        aic: `2·dof − 2·log_likelihood`. As in statsmodels, an estimated noise scale is not counted.
        bic: `log(n)·dof − 2·log_likelihood`.
        r_squared: R² if Gaussian, McFadden's for labels and counts, and else Cox and Snell's.
        dof: The effective number of parameters: the sum of the leverages.
        n: The total weight.
        level: The probability inside each interval.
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

    def to_frame(self) -> Any:
        """A pandas frame with a row for each parameter, the intercept last. NaN unless `ok`."""
        with needs("frames"):
            import pandas as pd
        if np.ndim(self.status):
            raise ValueError("This summary is batched. Pick one lane first, with jax.tree.map.")
        return pd.DataFrame(self._columns(), index=pd.Index(self._terms(), name="term"))

    def _terms(self) -> list[str]:
        return [*self.names, *["intercept"] * self.fit.model.intercept]

    def _columns(self) -> dict[str, np.ndarray]:
        fields = ("estimate", "stderr", "statistic", "p_value", "lower", "upper")
        present = {name: p for name in fields if (p := getattr(self, name)) is not None}
        return {
            name: np.where(
                self.ok, np.append(p.coef, [] if p.intercept is None else p.intercept), np.nan
            )
            for name, p in present.items()
        }

    def _parts(self) -> tuple[str, list[list[str]], list[str]]:
        """A title, the cells with their header, and the lines below."""
        if traced(self) or np.ndim(self.status):
            return f"Summary with batch shape {np.shape(self.status)}", [], []
        model, status = self.fit.model, Status(int(self.status))
        note = [] if status == Status.CONVERGED else [f"{status.name}: {ADVICE[status]}"]
        if not self.ok:
            return "No estimates", [], note
        bayesian, tail = model.prior is not None, 50 * (1 - float(self.level))
        family = getattr(model.likelihood.density, "__name__", "custom").strip("_<>")
        kind = "credible" if bayesian else "confidence"
        title = (
            f"{'MAP' if bayesian else 'MLE'} fit of a {family} likelihood to {float(self.n):,.10g} "
            f"rows, with {100 * float(self.level):.4g}% {kind} intervals"
        )
        spread = (
            "posterior sd" if bayesian else "sandwich se" if self._style.sandwich else "std error"
        )
        tests = [] if bayesian else ["t" if estimates_noise(model) else "z", "p-value"]
        header = ["", "estimate", spread, *tests, f"{tail:.4g}%", f"{100 - tail:.4g}%"]
        columns = self._columns()
        body = [
            [term, *(_cell(name, values[j]) for name, values in columns.items())]
            for j, term in enumerate(self._terms())
        ]
        return title, [header, *body], [*self._statistics(), *note]

    def _statistics(self) -> list[str]:
        likelihood, n, dof = self.fit.model.likelihood, float(self.n), float(self.dof)
        r_squared = "McFadden R²" if likelihood.support != "real" else "Cox-Snell R²"
        second = f"{'R²' if likelihood.quadratic else r_squared} {float(self.r_squared):.4f}"
        second += f"   effective parameters {dof:.4g}"
        if estimates_noise(self.fit.model):
            noise = float(likelihood.hyper["scale"]) * (n / (n - dof)) ** 0.5
            second += f"   residual sd {noise:.5g} on {n - dof:.7g} df"
        values = {"log-likelihood": self.log_likelihood, "AIC": self.aic, "BIC": self.bic}
        return ["   ".join(f"{name} {float(v):.2f}" for name, v in values.items()), second]

    def __repr__(self) -> str:
        title, cells, lines = self._parts()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        rows = [
            "  ".join([term.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])])
            for term, *numbers in cells
        ]
        rule = ["─" * len(row) for row in rows[:1]]
        return "\n".join([title, *rule, *rows, *rule, *lines])

    def _repr_html_(self) -> str:
        title, cells, lines = self._parts()

        def row(values: list[str], tag: str) -> str:
            term, *numbers = map(html.escape, values)
            cells = "".join(f"<{tag}>{number}</{tag}>" for number in numbers)
            return f"<tr><th>{term}</th>{cells}</tr>"

        rows = "".join(row(values, "td" if i else "th") for i, values in enumerate(cells))
        table = f"<table>{rows}</table>" if rows else ""
        footer = "<br>".join(map(html.escape, lines))
        return f"<div><p>{html.escape(title)}</p>{table}<p>{footer}</p></div>"


def _cell(column: str, value: float) -> str:
    if column == "p_value" and value < LEAST_P_VALUE:
        return f"<{LEAST_P_VALUE}"
    return f"{value:.{3 if column in ('statistic', 'p_value') else 5}g}"
