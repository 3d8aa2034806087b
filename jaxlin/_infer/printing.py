"""How a `Summary` is shown."""

import html
from typing import TYPE_CHECKING

import numpy as np

from jaxlin._fit.report import advice
from jaxlin._infer.distributions import joint_tail
from jaxlin._jax.pytree import traced
from jaxlin._model.model import estimates_noise
from jaxlin._model.status import Status
from jaxlin._model.support import SUPPORTS

if TYPE_CHECKING:
    from jaxlin._infer.table import Summary

LEAST_P_VALUE = 1e-30  # not far below this, float32 gives 0
OVERDISPERSED, BEYOND_CHANCE = 1.5, 1e-3  # a dispersion, and its p-value
FEW_CLUSTERS = 30
WHY_EXACT = (
    "Is y constant, or computed from the columns of X? If not, centre those, or use 64-bit mode."
)
EXACT_FIT = (
    "The fit is exact but for rounding, so the errors mean nothing and there are no p-values. "
    + WHY_EXACT
)
PROPORTIONS = (
    "Each weight counts as that many copies of a fractional label. If the weights are numbers of "
    "trials, {}: use binomial()."
)
NO_SANDWICH = (
    "Some sandwich errors are NaN, since the rows or groups show no variation in those estimates. "
    "That happens to a dummy for one group, and to a level that is fitted exactly. In float32, "
    "so can a variation that is merely small."
)
NO_HC3 = (
    'A row has leverage 1, as the only one of its level does, so sandwich="HC3" has no value. Use '
    '"HC1", or find the row with diagnose.'
)


def unsound_errors(table: "Summary") -> str | None:
    """Why the errors of a fit that is `ok` are missing or mean nothing, if they do."""
    kind, details = table._style.sandwich, table._details
    if details.exact:
        return EXACT_FIT
    if not (kind and table.ok):
        return None
    if np.isnan(details.covariance.middle).any():
        return NO_HC3 if kind == "HC3" else None
    return NO_SANDWICH if np.isnan(columns(table)[1]["stderr"]).any() else None


def columns(table: "Summary", *, intercept: bool = True) -> tuple[list[str], dict[str, np.ndarray]]:
    """Each parameter's name, and the numbers by field. A reference class has no rows."""
    model, classes = table.fit.model, table._style.classes
    names = [*table.names, *["intercept"] * (intercept and model.intercept)]
    shown = [k for k in range(model.likelihood.scores) if k != model.likelihood.reference]

    def values(field: str) -> np.ndarray:
        params = getattr(table, field)
        rows = np.append(params.coef, params.intercept if model.intercept else [])
        return rows.reshape(-1, model.likelihood.scores)[: len(names), shown].ravel()

    fields = ("estimate", "stderr", "statistic", "p_value", "lower", "upper")
    numbers = {f: np.where(table.ok, values(f), np.nan) for f in fields if getattr(table, f)}
    return [f"{name}: {classes[k]}" if classes else name for name in names for k in shown], numbers


def _parts(table: "Summary") -> tuple[str, list[list[str]], list[str]]:
    """A title, the cells with their header, and the lines below."""
    if traced(table) or np.ndim(table.status):
        return f"Summary with batch shape {np.shape(table.status)}", [], []
    model, status = table.fit.model, Status(int(table.status))
    note = [] if status == Status.CONVERGED else [f"{status.name}: {advice(status, table)}"]
    if not table.ok:
        return "No estimates", [], note
    bayesian, tail = model.prior is not None, 50 * (1 - float(table.level))
    family = getattr(model.likelihood.density, "__name__", "custom").strip("_<>")
    kind = "credible" if bayesian else "confidence"
    title = (
        f"{'MAP' if bayesian else 'MLE'} fit of a {family} likelihood to {float(table.n):,.10g} "
        f"rows, with {100 * float(table.level):.4g}% {kind} intervals"
    )
    error = "posterior sd" if bayesian else "sandwich se" if table._style.sandwich else "std error"
    tests = [] if bayesian else ["t" if estimates_noise(model) else "z", "p-value"]
    header = ["", "estimate", error, *tests, f"{tail:.4g}%", f"{100 - tail:.4g}%"]
    terms, numbers = columns(table)
    body = [
        [term, *(_cell(name, values[j]) for name, values in numbers.items())]
        for j, term in enumerate(terms)
    ]
    labels = table._style.labels
    coding = [f"Response: 1 for {labels[1]}, 0 for {labels[0]}"] if labels else []
    lines = [*coding, *_statistics(table), *_errors(table), *_cautions(table), *note]
    return title, [header, *body], lines


def _cell(column: str, value: float) -> str:
    if column == "p_value" and value < LEAST_P_VALUE:
        return f"<{LEAST_P_VALUE}"
    return f"{value:.{3 if column in ('statistic', 'p_value') else 5}g}"


def _statistics(table: "Summary") -> list[str]:
    likelihood, n, dof = table.fit.model.likelihood, float(table.n), float(table.dof)
    kind = "Cox-Snell R²" if SUPPORTS[likelihood.support].continuous else "McFadden R²"
    first = {"log-likelihood": table.log_likelihood, "AIC": table.aic, "BIC": table.bic}
    second = f"{'R²' if likelihood.quadratic else kind} {float(table.r_squared):.4f}"
    second += f"   effective parameters {dof:.4g}"
    lines = ["   ".join(f"{name} {float(value):.2f}" for name, value in first.items()), second]
    if estimates_noise(table.fit.model):
        noise = float(likelihood.noise_scale) * (n / (n - dof)) ** 0.5
        return [lines[0], f"{second}   residual sd {noise:.5g} on {n - dof:.7g} df"]
    deviance, dispersion = table._details.deviance, table._details.dispersion
    if likelihood.support in ("count", "trials", "positive") and not (
        deviance is None or dispersion is None
    ):
        lines.append(
            f"deviance {float(table.deviance):.5g}   dispersion {float(table.dispersion):.4g}"
        )
    for name, stderr in table.hyper_stderr.items():
        pairs = zip(np.ravel(likelihood.hyper[name]), np.ravel(stderr), strict=True)
        cells = (f"{v:.5g} (std error {e:.3g})" if v < np.inf else "inf" for v, e in pairs)
        lines.append(f"{name} {', '.join(cells)}")
    return lines


def _errors(table: "Summary") -> list[str]:
    kind, clusters, freedom = table._style.sandwich, table._details.clusters, table._details.freedom
    if table.fit.model.prior is not None:
        return []
    if kind is None:
        return ["Errors: from the model's observed information"]
    if clusters is None:
        return [f"Errors: {kind} sandwich"]
    line = f"Errors: {kind} sandwich, clustered in {int(clusters):,} groups"
    return [line if freedom is None else f"{line}, with t on {float(freedom):g} df"]


def _cautions(table: "Summary") -> list[str]:
    likelihood, details, lines = table.fit.model.likelihood, table._details, []
    if reason := unsound_errors(table):
        lines.append(reason)
    if table._style.proportions:
        lines.append(PROPORTIONS.format("the log-likelihood, AIC, BIC and R² are not theirs"))
    if details.clusters is not None and details.clusters < FEW_CLUSTERS:
        lines.append("With so few groups, clustered errors tend to be too small.")
    if likelihood.support in ("count", "trials") and not likelihood.estimate:
        dispersion = float(np.nan if details.dispersion is None else details.dispersion)
        df = float(table.n - table.dof)
        if dispersion > OVERDISPERSED and joint_tail(np, dispersion * df, df) < BEYOND_CHANCE:
            better = "negative_binomial(), or " * (likelihood.support == "count")
            lines.append(
                f"Strong overdispersion: the variance is {dispersion:.3g} times the model's. "
                + (
                    "These errors allow for it, but the likelihood and AIC do not."
                    if table._style.sandwich
                    else f"These errors are too small. Use {better}sandwich=True."
                )
            )
    return lines


def as_text(table: "Summary") -> str:
    title, cells, lines = _parts(table)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rows = [
        "  ".join([term.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])])
        for term, *numbers in cells
    ]
    rule = ["─" * len(row) for row in rows[:1]]
    return "\n".join([title, *rule, *rows, *rule, *lines])


def as_html(table: "Summary") -> str:
    title, cells, lines = _parts(table)

    def row(values: list[str], tag: str) -> str:
        term, *numbers = map(html.escape, values)
        cells = "".join(f"<{tag}>{number}</{tag}>" for number in numbers)
        return f"<tr><th>{term}</th>{cells}</tr>"

    rows = "".join(row(values, "td" if i else "th") for i, values in enumerate(cells))
    footer = "<br>".join(map(html.escape, lines))
    return (
        f"<div><p>{html.escape(title)}</p>{rows and f'<table>{rows}</table>'}<p>{footer}</p></div>"
    )
