"""How a fit ended, and how the caller hears of it."""

import enum
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxlin._input.data import Data, explain_invalid
from jaxlin._jax.pytree import traced
from jaxlin._model.model import Model
from jaxlin._solve.objective import NO_WEIGHT


class Status(enum.IntEnum):
    """How a fit ended. A result's `status` is an integer array that compares with these.

    Attributes:
        CONVERGED: `coef` is the minimiser; a strict local one if the density is not log-concave.
        RANK_DEFICIENT: There are many minimisers, and `coef` is the one of least norm.
        SEPARABLE: There is no finite minimiser, and `coef` is the last iterate.
        MAX_STEPS: The solver ran out of steps or of progress, and `coef` is the last iterate.
        DIVERGED: The iterates or the objective left the finite numbers, and `coef` is NaN.
        INVALID_INPUT: The data or a hyperparameter is invalid, and `coef` is NaN.
    """

    CONVERGED = 0
    RANK_DEFICIENT = 1
    SEPARABLE = 2
    MAX_STEPS = 3
    DIVERGED = 4
    INVALID_INPUT = 5


class FitWarning(UserWarning):
    """A fit on concrete values ended with a status other than `CONVERGED`."""


class HasStatus:
    """The part that all results share."""

    status: Any

    @property
    def ok(self) -> jax.Array:
        """Whether a minimiser was found: `CONVERGED` or `RANK_DEFICIENT`."""
        return self.status <= int(Status.RANK_DEFICIENT)


ADVICE = {
    Status.RANK_DEFICIENT: "the columns of X are linearly dependent (duplicated, constant, a full "
    "set of dummies, or more columns than rows), so many coefficients fit equally well. These have "
    "the least norm. Drop the redundant columns, or add a prior. A Model has its own intercept, so "
    "X needs no column of ones.",
    Status.SEPARABLE: "the data are separable, wholly or in part, so the objective falls for ever "
    "as coefficients grow, and those returned are no estimate. Add a prior, such as "
    "gaussian_prior(1.0). No prior helps if y holds one class only, or only zero counts.",
    Status.MAX_STEPS: "the solver stopped short of a minimum. With descent, raise max_steps, "
    "change the learning rate, or set precondition=True. Otherwise try 64-bit mode, an init, or "
    "solver=newton(max_steps=1000). If the likelihood is your own, check that it gives "
    "log p(y | score), not a loss, and takes (score, y) in that order.",
    Status.DIVERGED: "the objective or the coefficients left the finite numbers. Lower the "
    "learning rate, rescale the data, or give an init at which the log-density is finite.",
    Status.INVALID_INPUT: "The input is invalid: a hyperparameter is NaN or out of range, init "
    "is not finite, or values are so large that their sum overflows. Correct or rescale them.",
}


def report(status: Any, model: Model, data: Data | None, *, quiet: bool = False) -> None:
    """Raise for invalid input and warn once of the worst other failure, if `status` is concrete."""
    if traced(status):
        return
    statuses = np.asarray(status)
    worst = Status(statuses.max())
    if worst == Status.INVALID_INPUT:
        if data is not None:
            explain_invalid(model.likelihood.support, data)
        weightless = data is not None and data.weights is not None and not data.weights.any()
        raise ValueError(NO_WEIGHT if weightless else ADVICE[worst])
    if worst != Status.CONVERGED and not (quiet and worst == Status.MAX_STEPS):
        share = f" in {np.sum(statuses == worst)} of {statuses.size} fits" if statuses.ndim else ""
        warnings.warn(f"{worst.name}{share}: {ADVICE[worst]}", FitWarning, _depth_of_caller())


def _depth_of_caller() -> int:
    """The stack level of the nearest frame outside this package."""
    package, frame, depth = f"{Path(__file__).parent.parent}{os.sep}", sys._getframe(1), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, depth = frame.f_back, depth + 1
    return depth
