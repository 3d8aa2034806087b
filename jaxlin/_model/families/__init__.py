"""The built-in likelihoods. Each is declared through `likelihood`, as a user's would be."""

from jaxlin._model.families.binary import bernoulli, binomial, probit
from jaxlin._model.families.classes import categorical
from jaxlin._model.families.counts import negative_binomial, poisson
from jaxlin._model.families.positive import gamma
from jaxlin._model.families.quantiles import laplace, quantile
from jaxlin._model.families.real import gaussian, weighted_gaussian
from jaxlin._model.families.robust import huber, student_t

__all__ = [
    "bernoulli",
    "binomial",
    "categorical",
    "gamma",
    "gaussian",
    "huber",
    "laplace",
    "negative_binomial",
    "poisson",
    "probit",
    "quantile",
    "student_t",
    "weighted_gaussian",
]
