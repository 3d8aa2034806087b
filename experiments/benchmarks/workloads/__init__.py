"""The workloads: each as a jaxlin user would write it, and as each peer does it best."""

from collections.abc import Callable
from functools import partial

from experiments.benchmarks.workloads import counts, descent, lasso, logistic, loops, ridge, softmax
from experiments.benchmarks.workloads.common import VARIANTS, Setting, Workload, data

__all__ = ["GROUPS", "VARIANTS", "WORKLOADS", "Setting", "Workload", "data"]

WORKLOADS: dict[str, Callable[[Setting], Workload]] = {
    "ridge_path": ridge.path,
    "ridge_loo": ridge.leave_one_out,
    "small_logistics": logistic.many_small,
    "logistic_cv": logistic.cross_validation,
    "rare_logistic_cv": lambda setting: logistic.cross_validation(setting._replace(variant="rare")),
    "bootstrap": logistic.bootstrap,
    "sgd_rates": descent.sgd_rates,
    "one_logistic": logistic.one,
    "one_mle": logistic.one_mle,
    "one_ridge": ridge.one,
    "ridge_point": partial(ridge.one, n=20_000, d=200),
    "wide_ridge": partial(ridge.one, n=200, d=20_000),
    "many_targets": ridge.many_targets,
    "negative_binomial": counts.negative_binomial,
    "one_softmax": softmax.one,
    "softmax_cv": softmax.cross_validation,
    "lasso_path": lasso.path,
    "lasso_cv": lasso.cross_validation,
    "wide_lasso": partial(lasso.path, n=200, d=5_000, count=50, least=1e-2),
    "logistic_lasso": lasso.logistic_path,
    "few_shot": loops.few_shot,
    "thompson": loops.thompson,
}

GROUPS = {
    "sweeps": ("ridge_path", "ridge_loo", "small_logistics", "logistic_cv"),
    "softmax": ("one_softmax", "softmax_cv"),
    "lasso": ("lasso_path", "lasso_cv", "wide_lasso", "logistic_lasso"),
    "loops": ("few_shot", "thompson"),
}
