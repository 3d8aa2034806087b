"""The solvers that a user can ask for. `plan` turns the direct ones into methods."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from jaxlin._jax.pytree import pytree, static, traced, whole_number
from jaxlin._methods.descent import Descent
from jaxlin._model.hyper import hyperparameter

if TYPE_CHECKING:
    import optax

MAX_STEPS = 200


@pytree
class Direct:
    """A solver that uses curvature: `exact()`, `newton()`, `fast()` or the default."""

    max_steps: Any
    name: str = static()


Solver = Direct | Descent
DEFAULT = Direct(MAX_STEPS, "default")


def checked(solver: Any) -> Solver:
    if not isinstance(solver, Solver | None):
        raise TypeError(
            "solver must be None, exact(), newton(), fast() or descent(optimizer), not "
            f"{type(solver).__name__}. Wrap an optax optimiser in descent(...)."
        )
    return DEFAULT if solver is None else solver


def is_fast(solver: Solver) -> bool:
    return isinstance(solver, Direct) and solver.name == "fast"


def exact() -> Direct:
    """Least squares and ridge at any rank, to the limit of the dtype.

    It needs a likelihood that is declared `quadratic`, and is the default for those.
    """
    return Direct(MAX_STEPS, "exact")


def newton(*, max_steps: int = MAX_STEPS) -> Direct:
    """Safeguarded Newton's method, for any smooth likelihood. It needs no tuning or scaling."""
    return Direct(whole_number("max_steps", max_steps), "newton")


def fast() -> Direct:
    """The default's fast methods alone, for use inside your own `jit` or training loop.

    Under `jit` the default compiles its fallbacks too, as it cannot know that none is needed.
    With `fast()` a lane that would need one is `UNCERTIFIED`: not `ok`, with its last iterate.
    The curvature may need one though the fit does not. A verb that uses it is then `UNCERTIFIED`,
    and a derivative through the fit is NaN.
    """
    return Direct(MAX_STEPS, "fast")


def descent(
    optimizer: "optax.GradientTransformation",
    *,
    max_steps: int = 1000,
    tol: float | None = None,
    batch_size: int | None = None,
    key: Array | None = None,
    record: bool = False,
    precondition: bool = False,
) -> Descent:
    """Minimise the objective divided by the total weight with an optax optimiser, from zero.

    Each new optimiser object compiles once, so sweep learning rates with `jax.vmap`.

    Args:
        optimizer: Any optax optimiser, L-BFGS and schedules included.
        max_steps: The most updates to make.
        tol: Stop within this relative distance of the optimum, in any units of the features.
            `None` suits the dtype. 0 takes all `max_steps`, judges nothing, and differentiates
            through the steps, so that a learning rate can be learned.
        batch_size: Rows a step, drawn with replacement in proportion to weight. `None` is all.
        key: The random key for drawing batches.
        record: Keep the start and every iterate in the fit's `history`.
        precondition: Optimise in coordinates that whiten the features, where a learning rate
            near 1 suits any units of `X`. They go by the curvature at the start, so under a log
            link give an `init` whose intercept is the log of the mean of `y`.

    Examples:
        >>> import jaxlin as jl, optax
        >>> solver = jl.descent(optax.sgd(0.5), max_steps=1, tol=0)
        >>> model = jl.Model(jl.gaussian(1.0), intercept=False)
        >>> jl.fit(model, [[1.0]], [3.0], solver=solver).coef.tolist()
        [1.5]
    """
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(
            f"optimizer must come from optax, as in optax.adam(0.1), not {optimizer!r}."
        )
    max_steps = whole_number("max_steps", max_steps)
    batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
    if batch_size is not None and not isinstance(key, Array | np.ndarray):
        raise ValueError("batch_size needs a key to draw batches with: pass key=jax.random.key(0).")
    tol = None if tol is None else hyperparameter("tol", tol)
    if tol is not None and (np.size(tol) != 1 or not (traced(tol) or tol >= 0)):
        raise ValueError(f"tol must be one number, 0 or more, not {tol}.")
    return Descent(
        tol=tol,
        key=key,
        optimizer=optimizer,
        max_steps=max_steps,
        batch_size=batch_size,
        stops=traced(tol) or bool(tol != 0),
        record=record,
        precondition=precondition,
    )
