"""Linear models from the log-density of one row, as pure JAX functions.

`jaxlin.frames`, `jaxlin.plot` and `jaxlin.estimators` need extras, and load when first used.
"""

import importlib
from types import ModuleType

from jaxlin import features, losses
from jaxlin._fit.fit import fit
from jaxlin._fit.objective import objective
from jaxlin._fit.report import FitWarning
from jaxlin._fit.result import Fit, History
from jaxlin._fit.solvers import descent, exact, fast, newton
from jaxlin._fit.stream import fit_stream
from jaxlin._infer.compare import compare
from jaxlin._infer.cross_validation import CrossValidation, cross_validate
from jaxlin._infer.diagnose import diagnose
from jaxlin._infer.kfold import kfold
from jaxlin._infer.loo import Loo, loo
from jaxlin._infer.posterior import Posterior, posterior
from jaxlin._infer.predict import classify, loss, predict, score
from jaxlin._infer.summary import summary
from jaxlin._infer.table import Summary
from jaxlin._infer.target_weights import target_weights
from jaxlin._infer.tuning.tune import tune
from jaxlin._model.declare import likelihood
from jaxlin._model.families import (
    bernoulli,
    binomial,
    categorical,
    gamma,
    gaussian,
    huber,
    laplace,
    negative_binomial,
    poisson,
    probit,
    quantile,
    student_t,
    weighted_gaussian,
)
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import Model, Params
from jaxlin._model.prior import Prior
from jaxlin._model.priors.correlated import correlated_prior
from jaxlin._model.priors.gaussian import gaussian_prior
from jaxlin._model.priors.laplace import laplace_prior
from jaxlin._model.priors.own import prior
from jaxlin._model.status import Status
from jaxlin._study.mle_vs_map import mle_vs_map
from jaxlin._study.study import Study
from jaxlin._study.sweep import Sweep, sweep

__version__ = "0.1.0"

__all__ = [
    "CrossValidation",
    "Fit",
    "FitWarning",
    "History",
    "Likelihood",
    "Loo",
    "Model",
    "Params",
    "Posterior",
    "Prior",
    "Status",
    "Study",
    "Summary",
    "Sweep",
    "bernoulli",
    "binomial",
    "categorical",
    "classify",
    "compare",
    "correlated_prior",
    "cross_validate",
    "descent",
    "diagnose",
    "exact",
    "fast",
    "features",
    "fit",
    "fit_stream",
    "gamma",
    "gaussian",
    "gaussian_prior",
    "huber",
    "kfold",
    "laplace",
    "laplace_prior",
    "likelihood",
    "loo",
    "loss",
    "losses",
    "mle_vs_map",
    "negative_binomial",
    "newton",
    "objective",
    "poisson",
    "posterior",
    "predict",
    "prior",
    "probit",
    "quantile",
    "score",
    "student_t",
    "summary",
    "sweep",
    "target_weights",
    "tune",
    "weighted_gaussian",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("frames", "plot", "estimators"):
        return importlib.import_module(f"jaxlin.{name}")
    raise AttributeError(f"module 'jaxlin' has no attribute {name!r}")
