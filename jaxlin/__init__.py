"""Linear models from the log-density of one row, as pure JAX functions.

`jaxlin.frames`, `jaxlin.plot` and `jaxlin.estimators` need extras, and load when first used.
"""

import importlib
from types import ModuleType

from jaxlin import features, losses
from jaxlin._infer.cross_validation import cross_validate, kfold
from jaxlin._infer.loo import loo
from jaxlin._infer.posterior import posterior
from jaxlin._infer.predict import classify, loss, predict, score
from jaxlin._infer.summary import summary
from jaxlin._infer.target_weights import target_weights
from jaxlin._infer.tune import tune
from jaxlin._model.families import bernoulli, gaussian, huber, laplace, poisson, probit, student_t
from jaxlin._model.likelihood import likelihood
from jaxlin._model.model import Model, Params
from jaxlin._model.prior import gaussian_prior
from jaxlin._solve.descent import descent
from jaxlin._solve.fit import Fit, fit
from jaxlin._solve.minimise import exact, newton
from jaxlin._solve.objective import objective
from jaxlin._solve.status import FitWarning, Status
from jaxlin._solve.stream import fit_stream
from jaxlin._study.mle_vs_map import mle_vs_map
from jaxlin._study.sweep import sweep

__all__ = [
    "Fit",
    "FitWarning",
    "Model",
    "Params",
    "Status",
    "bernoulli",
    "classify",
    "cross_validate",
    "descent",
    "exact",
    "features",
    "fit",
    "fit_stream",
    "gaussian",
    "gaussian_prior",
    "huber",
    "kfold",
    "laplace",
    "likelihood",
    "loo",
    "loss",
    "losses",
    "mle_vs_map",
    "newton",
    "objective",
    "poisson",
    "posterior",
    "predict",
    "probit",
    "score",
    "student_t",
    "summary",
    "sweep",
    "target_weights",
    "tune",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("frames", "plot", "estimators"):
        return importlib.import_module(f"jaxlin.{name}")
    raise AttributeError(f"module 'jaxlin' has no attribute {name!r}")
