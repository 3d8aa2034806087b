"""How a fit ended."""

import enum
from typing import Any

import jax

from jaxlin._jax.stages import glue


class Status(enum.IntEnum):
    """How a fit ended. A result's `status` is an integer array that compares with these.

    Attributes:
        CONVERGED: `coef` is the minimiser; a strict local one if the density is not log-concave.
        RANK_DEFICIENT: There are many minimisers, and `coef` is the one of least norm.
        SEPARABLE: There is no finite minimiser, and `coef` is the last iterate.
        MAX_STEPS: The solver ran out of steps or of progress, and `coef` is the last iterate.
        DIVERGED: The iterates or the objective left the finite numbers, and `coef` is NaN.
        INVALID_INPUT: The data or a hyperparameter is invalid, and `coef` is NaN.
        UNCERTIFIED: `fast()` could not vouch for its answer, and `coef` is the last iterate.
    """

    CONVERGED = 0
    RANK_DEFICIENT = 1
    SEPARABLE = 2
    MAX_STEPS = 3
    DIVERGED = 4
    INVALID_INPUT = 5
    UNCERTIFIED = 6

    @classmethod
    def _missing_(cls, value: Any) -> "Status | None":
        """So that `Status(fit.status)` takes an array, whichever way Python looks up members."""
        return next((s for s in cls if getattr(value, "shape", None) == () and value == s), None)


def is_ok(status: Any) -> Any:
    return status <= int(Status.RANK_DEFICIENT)


def has_no_numbers(status: Any) -> Any:
    return (status == int(Status.DIVERGED)) | (status == int(Status.INVALID_INPUT))


ok = glue(lambda _, status: is_ok(status))


class HasStatus:
    """The part that all results share."""

    status: Any

    @property
    def ok(self) -> jax.Array:
        """Whether a minimiser was found: `CONVERGED` or `RANK_DEFICIENT`."""
        return jax.device_put(ok(self.status))
