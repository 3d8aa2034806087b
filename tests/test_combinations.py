"""Every likelihood × prior × verb works, or raises with a remedy, as the manual's table says."""

import re
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from jax.scipy.stats import cauchy

import jaxlin as jl

LIKELIHOODS = {
    "Gaussian, noise known": [jl.gaussian(1.0), jl.weighted_gaussian(1.0)],
    "Gaussian, noise unknown": [jl.gaussian(), jl.weighted_gaussian()],
    "Smooth": [
        jl.bernoulli(),
        jl.probit(),
        jl.binomial(),
        jl.poisson(),
        jl.huber(),
        jl.student_t(),
    ],
    "Smooth, with an estimate": [jl.negative_binomial(), jl.gamma()],
    "K scores": [jl.categorical(3)],
    "With a kink": [jl.laplace(), jl.quantile(0.3)],
}
PRIORS = {
    "None": None,
    "Gaussian": jl.gaussian_prior(1.0),
    "Correlated": jl.correlated_prior(np.eye(2) + 0.5),
    "Your own": jl.prior(cauchy.logpdf, hyper={"scale": 1.0}, positive=["scale"]),
    "Laplace": jl.laplace_prior(1.0),
}
FOLDS, SGD = np.arange(12) % 2 == np.arange(2)[:, None], jl.descent(optax.sgd(0.1), tol=0)
VERBS = {
    "F": [jl.fit, partial(jl.cross_validate, folds=FOLDS)],
    "G": [lambda *args, solver: jl.fit(*args, solver=SGD)],
    "L": [jl.loo],
    "P": [jl.posterior, jl.summary],
    "D": [jl.diagnose],
    "E": [jl.tune],
    "T": [partial(jl.tune, criterion="loo")],
}
REMEDY = re.compile(r"\b(Use|Give|give|Start|Pass|use|Drop)\b")


def documented():
    page = (Path(__file__).parents[1] / "docs" / "priors.md").read_text(encoding="utf-8")
    rows = [line.strip("| ").split(" | ") for line in page.splitlines() if line.startswith("| ")]
    header = next(row for row in rows if row[0] == "Likelihood")
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows if row[0] in LIKELIHOODS}


def problem(likelihood):
    rng = np.random.default_rng(0)
    y = 1.0 + np.arange(12) % 2 - (likelihood.support == "binary")
    if likelihood.support == "classes":
        y = np.arange(12) % 3
    return rng.normal(size=(12, 2)), np.c_[y, y + 1] if likelihood.support in (
        "trials",
        "weighted",
    ) else y


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_each_cell(kind, prior):
    """Tracing shows whether a cell works. `fast()` leaves out the fallbacks, which all share."""
    expected, solver = documented()[kind][prior].split(), None if "kink" in kind else jl.fast()
    for likelihood in LIKELIHOODS[kind]:
        model, (X, y) = jl.Model(likelihood, PRIORS[prior]), problem(likelihood)
        for letter, verbs in VERBS.items():
            for verb in verbs:
                try:
                    jax.eval_shape(partial(verb, model, solver=solver), X, y)
                except ValueError as error:
                    assert letter not in expected and REMEDY.search(str(error)), (letter, error)
                else:
                    assert letter in expected, letter
