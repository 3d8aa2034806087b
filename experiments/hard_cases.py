"""Which libraries get small, hard problems right?

Runs each case in tests/cases through jaxlin, scikit-learn and statsmodels. Each is given the
same model, and otherwise keeps its defaults. Nothing is random, so the seed has no effect.

A case with an optimum is met if the coefficients and the intercept are within the case's
tolerance of its high-precision answer. Where there are many optima that answer has the least
norm, and any other is reported as "other optimum". A separable case is met by raising or warning
about separation, convergence or a single class. jaxlin must also report the expected status.
"""

import json
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from sklearn import linear_model

import jaxlin as jl
from experiments._common import Report, finish, printed, start, status_name
from jaxlin._extras import needs

with needs("experiments"):
    import statsmodels.api as sm

CASES = Path(__file__).parent.parent / "tests" / "cases"
ALARM = re.compile("separa|converge|one class", re.IGNORECASE)
DOUBT = re.compile("converge|singular|condition|rank|overflow", re.IGNORECASE)


class Case(NamedTuple):
    name: str
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    gaussian: bool
    noise_scale: float
    prior_scale: float | None
    intercept: bool
    expect: dict[str, Any]

    @property
    def penalty(self) -> float:
        """Ridge's `λ = σ²/r²`, or the prior's precision for labels."""
        noise = self.noise_scale if self.gaussian else 1
        return 0.0 if self.prior_scale is None else (noise / self.prior_scale) ** 2


class Answer(NamedTuple):
    coef: Any
    intercept: Any
    status: str | None = None


def load(path: Path) -> Case:
    case = json.loads(path.read_text())
    real = "float64" if case["dtype"] == "float64" else "float32"
    return Case(
        X=np.array(case["X"], case["dtype"]),
        y=np.array(case["y"], real),
        weights=None if case["weights"] is None else np.array(case["weights"], real),
        gaussian=case["likelihood"] == "gaussian",
        **{k: case[k] for k in ("name", "noise_scale", "prior_scale", "intercept", "expect")},
    )


def with_jaxlin(case: Case) -> Answer:
    with jax.enable_x64(case.X.dtype == np.float64):
        model = jl.Model(
            jl.gaussian(case.noise_scale) if case.gaussian else jl.bernoulli(),
            None if case.prior_scale is None else jl.gaussian_prior(case.prior_scale),
            intercept=case.intercept,
        )
        fit = jl.fit(model, case.X, case.y, weights=case.weights)
        return Answer(np.asarray(fit.coef), float(fit.intercept), status_name(fit.status))


def with_scikit_learn(case: Case) -> Answer:
    if not case.gaussian:
        model = linear_model.LogisticRegression(C=1 / case.penalty if case.penalty else np.inf)
    else:
        model = (
            linear_model.Ridge(case.penalty) if case.penalty else linear_model.LinearRegression()
        )
    model.set_params(fit_intercept=case.intercept).fit(case.X, case.y, sample_weight=case.weights)
    return Answer(np.ravel(model.coef_), np.ravel(model.intercept_)[0])


def with_statsmodels(case: Case) -> Answer:
    (n, d), y, weights = case.X.shape, case.y, case.weights
    X = sm.add_constant(case.X, prepend=False, has_constant="add") if case.intercept else case.X
    if case.gaussian:
        model = sm.OLS(y, X) if weights is None else sm.WLS(y, X, weights)
    elif weights is None and not case.penalty:
        model = sm.Logit(y, X)
    else:
        model = sm.GLM(y, X, sm.families.Binomial(), freq_weights=weights)
    if case.penalty:  # its objective is a mean over rows, and the intercept goes unpenalised
        alpha = np.where(np.arange(X.shape[1]) < d, case.penalty / n, 0)
        params = model.fit_regularized(alpha=alpha, L1_wt=0).params
    else:
        params = (model.fit(disp=False) if isinstance(model, sm.Logit) else model.fit()).params
    return Answer(params[:d], params[d:].sum())


LIBRARIES = {
    "jaxlin": with_jaxlin,
    "scikit-learn": with_scikit_learn,
    "statsmodels": with_statsmodels,
}


def error_of(answer: Answer, case: Case) -> float:
    """The larger relative error: the coefficients' in norm, or the intercept's."""
    coef, intercept = np.array(case.expect["coef"]), case.expect["intercept"]
    errors = [np.linalg.norm(answer.coef - coef) / np.linalg.norm(coef)]
    if case.intercept:
        centre = np.average(case.X.astype(float), axis=0, weights=case.weights)
        size = abs(intercept) + np.abs(centre * coef).sum()
        errors.append(abs(float(answer.intercept) - intercept) / size)
    return float(np.max(errors))


def same_scores(answer: Answer, case: Case) -> bool:
    X = case.X.astype(float)
    wanted = X @ case.expect["coef"] + (case.expect["intercept"] or 0)
    gap = X @ answer.coef + answer.intercept - wanted
    return bool(np.linalg.norm(gap) <= case.expect["rtol"] * np.linalg.norm(wanted))


def judge(library: Callable[[Case], Answer], case: Case) -> tuple[str, float]:
    """The outcome in a word or two, and the error if there is one."""
    expected = case.expect["status"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            answer = library(case)
        except Exception as error:  # refusing is an outcome like any other
            told = expected == "separable" and ALARM.search(repr(error))
            return "met" if told else "raises", np.nan
    said = " ".join(repr(warning.message) for warning in caught)
    if answer.status not in (None, expected):
        return "wrong status", np.nan
    if expected == "separable":
        return "met" if ALARM.search(said) else "no warning", np.nan
    error = error_of(answer, case)
    if error <= case.expect["rtol"]:
        return "met", error
    if expected == "rank_deficient" and same_scores(answer, case):
        return "other optimum", error
    return "off, warns" if DOUBT.search(said) else "off", error


def measure(seed: int) -> pd.DataFrame:
    """A row for each case and library."""
    del seed
    cases = [load(path) for path in sorted(CASES.glob("*.json"))]
    if not cases:
        raise SystemExit(f"There are no cases in {CASES}. Run this from a checkout of jaxlin.")
    rows = [
        (case.name, case.expect["status"], case.expect["rtol"], name, *judge(library, case))
        for case in cases
        for name, library in LIBRARIES.items()
    ]
    return pd.DataFrame(rows, columns=["case", "expect", "allowed", "library", "outcome", "error"])


def draw(cells: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(8, 1 + 0.27 * len(cells)), layout="constrained")
    ax = figure.subplots()
    good, bad = (to_rgba(colour, 0.35) for colour in jl.plot.COLORS[:2])
    ax.imshow(np.where((cells == "met").to_numpy()[..., None], good, bad), aspect="auto")
    for (i, j), text in np.ndenumerate(cells.to_numpy()):
        ax.text(j, i, text, ha="center", va="center", fontsize="small")
    ax.set_xticks(range(cells.shape[1]), cells.columns)
    ax.set_yticks(range(len(cells)), cells.index)
    ax.set_title("Hard cases, with each library's defaults (numbers are relative errors)", size=10)
    return figure


def report(frame: pd.DataFrame) -> Report:
    off = frame.outcome.str.startswith("off")
    text = frame.outcome.mask(off, frame.outcome + frame.error.map(" ({:.0e})".format))
    cells = frame.assign(text=text).pivot(index="case", columns="library", values="text")
    table = frame.drop_duplicates("case")[["case", "expect", "allowed"]].join(cells, on="case")

    def count(chosen: pd.Series) -> str:
        totals = chosen.groupby(frame.library).sum()
        return ", ".join(f"{name} {total}" for name, total in totals.items())

    far_off = (frame.outcome == "off") & (frame.error > 0.01)
    finding = (
        f"Cases met, of {len(cells)}: {count(frame.outcome == 'met')}. Some misses are only a "
        "loose default tolerance, or another optimum. Those that are silent and off by over 1%, "
        "or that pass over separation: "
        f"{count(far_off | (frame.outcome == 'no warning'))}."
    )
    return Report(printed(table), finding, frame, draw(cells))


def main(argv: Sequence[str] | None = None) -> None:
    options = start(__doc__, argv)
    finish("hard_cases", report(measure(options.seed)), options.out)


if __name__ == "__main__":
    main()
