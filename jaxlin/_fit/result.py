"""The result of `fit`."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxlin._input.tables import Table
from jaxlin._jax.pytree import Replaceable, placed, pytree, static, traced, with_leaves
from jaxlin._jax.stages import glue, stage
from jaxlin._jax.tracing import transformed
from jaxlin._model.families.declare import DefaultScale
from jaxlin._model.model import Model, Params
from jaxlin._model.status import HasStatus, Status
from jaxlin._warnings import warn


class History(NamedTuple):
    """The start and each iterate of a descent, the last repeated after it stops.

    The objective takes least squares' unknown noise as 1. Only `tol=0` gives it derivatives.
    """

    params: Params
    objective: Array


@pytree
class Fit(HasStatus, Replaceable):
    """The result of `fit`. Under `vmap` every array gains the leading dimensions of `status`.

    Attributes:
        model: The model, with any estimated hyperparameters filled in.
        params: The minimiser.
        status: A `Status`, as an integer array. `ok` says whether it is a success.
        steps: How many steps the solver took.
        history: `params` and `objective` along the path, for `descent(..., record=True)`.
        names: The columns of the frame that `X` was, or `None`.
    """

    model: Model
    params: Params
    status: Array
    steps: Array
    history: History | None
    _classes: Array | None = dataclasses.field(repr=False)  # each class, as its label was coded
    names: tuple[str, ...] | None = static()
    _has_offset: bool = static(repr=False)
    _encoding: Any = dataclasses.field(default=None, repr=False)  # that of a design

    @property
    def coef(self) -> Array:
        """Shape (d,), or (d, K) with K scores."""
        return self.params.coef

    @property
    def intercept(self) -> Array:
        """Zero in a model without one."""
        if self.params.intercept is not None:
            return self.params.intercept
        scores = self.model.likelihood.score_shape
        shape = (*np.shape(self.coef)[: -1 - len(scores)], *scores)
        return jax.device_put(np.zeros(shape, self.coef.dtype))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"dtypes": _dtypes(self.params)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """With 64-bit mode off, JAX rounds an array as it is unpickled, and says nothing."""
        vars(self).update(state)
        if vars(self).pop("dtypes", None) not in (None, _dtypes(self.params)):
            warn(
                "This fit was made in float64, and loading it has rounded it to float32, which "
                "can ruin its predictions. Turn on 64-bit mode in this process too. For worker "
                "processes, set JAX_ENABLE_X64=1 in the environment."
            )

    def __repr__(self) -> str:
        status: Any = self.status
        if isinstance(status, Array) and not traced(status) and not status.ndim:
            status = Status(int(status)).name
        fields = {"status": status, "steps": self.steps, "names": self.names, **vars(self.params)}
        return f"Fit({', '.join(f'{k}={v}' for k, v in fields.items() if v is not None)})"


def _dtypes(tree: Any) -> list:
    return [getattr(leaf, "dtype", None) for leaf in jax.tree.leaves(tree)]


def package(
    model: Model,
    table: Table,
    params: Params,
    outcome: Any,
    signed: Array,
    history: History | None = None,
) -> Fit:
    """A `Fit` with the `status` and `steps` of `outcome`."""
    classes, likelihood = None, model.likelihood
    if likelihood.support == "binary":
        classes = _coded(signed, np.array([[0, 1], [-1, 1]]).astype(table.labels))
    elif likelihood.support == "classes":
        fits = table.y.ndim == 1 and (table.labels.kind != "b" or likelihood.scores == 2)
        classes = np.arange(likelihood.scores).astype(table.labels if fits else np.int32)
    about = table.names, table.offset is not None, table.encoding
    return Fit(placed_model(model), params, outcome.status, outcome.steps, history, classes, *about)


def placed_model(model: Model) -> Model:
    """With JAX arrays, but for a default scale, which its next fit is to check again."""
    leaves = enumerate(jax.tree.leaves(model))
    loose = {i: a for i, a in leaves if not isinstance(a, Array | DefaultScale)}
    if not loose:
        return model
    numbers = not (transformed() or any(map(np.ndim, loose.values())))
    return with_leaves(model, (_passed_through if numbers else placed)(loose))


_passed_through = stage(lambda numbers: numbers)  # in a quarter of the time of `device_put`
_coded = glue(lambda xp, signed, codings: xp.where(signed, codings[1], codings[0]))
