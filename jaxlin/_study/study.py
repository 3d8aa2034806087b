"""The result of `mle_vs_map`, and how it is shown."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxlin._extras import needs
from jaxlin._jax.pytree import pytree, static, traced
from jaxlin._model.status import HasStatus, Status, is_ok

SEPARABLE_NOTE = (
    "separable repeats have no MLE: they are scored at the limit of MAP as the prior widens,",
    "  the widest margin, where coef_norm is inf and test_loss is NaN",
)
INFINITE_NOTE = ("separable repeats have no estimate, and count as inf",)
ROUNDED_NOTE = "float32 reads high powers as dependent, and so tames their MLE: try 64-bit mode"
UNSCORED_NOTE = "nan: some repeat has no estimate to score, or its fit failed"


class Cells(NamedTuple):
    """Arrays of one shape. Losses are mean negative log-likelihoods.

    Errors are zero-one for labels, squared where a mean is predicted, and otherwise the losses.
    Where `status` is `SEPARABLE` there is no estimate: `coef_norm` is `inf`, `test_loss` is NaN,
    and the rest are those of the limit of MAP as the prior widens. They too are NaN if it is a
    hyperparameter that has no estimate. As a `test_error`, such a loss counts as `inf`.
    """

    scale: Array
    train_loss: Array
    test_loss: Array
    train_error: Array
    test_error: Array
    coef_norm: Array
    status: Array


@pytree
class Study(HasStatus):
    """The result of `mle_vs_map`. It prints as a table of held-out error by training size.

    Attributes:
        sizes: The training sizes.
        scales: The prior scales; `inf` is MLE.
        cells: `scale`, `train_loss`, `test_loss`, `train_error`, `test_error`, `coef_norm` and
            `status`, each of shape (sizes, scales, repeats).
        tuned: The same, of shape (sizes, repeats), for the prior that the training rows alone
            pick. `None` for a likelihood with no curvature.
        support: The likelihood's.
    """

    sizes: Any
    scales: Any
    cells: Cells
    tuned: Cells | None
    support: str = static()
    _by_loss: Any = dataclasses.field(default=None, repr=False)

    @property
    def status(self) -> Array:  # type: ignore[override]
        """Of shape (sizes, scales, repeats)."""
        return self.cells.status

    @property
    def error_name(self) -> str:
        """The kind of error in the cells: "zero-one", "squared" or "log-loss"."""
        if np.any(self._by_loss):
            return "log-loss"
        return "zero-one" if self.support in ("binary", "classes") else "squared"

    def to_frame(self, *, tuned: bool = False) -> Any:
        """A pandas frame with a row for each size, scale and repeat, or for each tuned fit."""
        with needs("frames"):
            import pandas as pd
        cells = self.tuned if tuned else self.cells
        if cells is None:
            raise ValueError("This study has no tuned prior: its likelihood has no curvature.")
        at = np.indices(cells.status.shape).reshape(cells.status.ndim, -1)
        columns = {name: np.ravel(values) for name, values in cells._asdict().items()}
        scale = columns.pop("scale")
        scale = scale if tuned else np.asarray(self.scales)[at[1]]
        return pd.DataFrame(
            {"size": np.asarray(self.sizes)[at[0]], "scale": scale, "repeat": at[-1], **columns}
        )

    def __repr__(self) -> str:
        if traced(self) or np.ndim(self.status) != 3:
            return f"Study of shape {np.shape(self.status)}"
        error, status = np.asarray(self.cells.test_error), np.asarray(self.status)
        rows = [
            ["size", "MLE", "no MLE", "many MLEs", "best MAP", "at scale", "tuned MAP", "no MAP"]
        ]
        flat, proper = (
            np.flatnonzero(np.isinf(self.scales)),
            np.flatnonzero(np.isfinite(self.scales)),
        )
        for i, size in enumerate(self.sizes):
            row, failures = [str(size), *["-"] * 7], [0]
            for j in flat[:1]:
                many = np.sum(status[i, j] == Status.RANK_DEFICIENT)
                row[1:4] = f"{np.median(error[i, j]):.5g}", str(_failures(status[i, j])), str(many)
            for j in sorted(
                proper, key=lambda j: np.nan_to_num(np.median(error[i, j]), nan=np.inf)
            )[:1]:
                best = np.median(error[i, j])
                row[4:6] = f"{best:.5g}", "-" if np.isnan(best) else f"{self.scales[j]:.3g}"
                failures.append(_failures(status[i, j]))
            if self.tuned is not None:
                row[6] = f"{np.median(np.asarray(self.tuned.test_error)[i]):.5g}"
                failures.append(_failures(np.asarray(self.tuned.status)[i]))
            rows.append([*row[:7], str(max(failures))])
        separable = INFINITE_NOTE if self.error_name == "log-loss" else SEPARABLE_NOTE
        notes = [*separable] * bool(np.any((status == Status.SEPARABLE) & ~np.isnan(error)))
        dependent = np.any(status[np.argmax(self.sizes)] == Status.RANK_DEFICIENT)
        notes += [ROUNDED_NOTE] * bool(dependent and error.dtype == np.float32)
        notes += [UNSCORED_NOTE] * any("nan" in row for row in rows)
        return "\n".join(
            [
                f"Held-out {self.error_name} error: the median of all {status.shape[-1]} repeats",
                *("".join(cell.rjust(11) for cell in row)[5:] for row in rows),
                "no MLE, no MAP: repeats with no optimum found",
                *notes,
                "many MLEs: repeats with many optima, scored at the one of least norm",
                "best MAP: one scale of the grid, picked with hindsight",
                "tuned MAP: a scale for each repeat, picked from its training rows alone",
            ]
        )


def _failures(status: Any) -> int:
    return int(np.sum(~is_ok(np.asarray(status))))
