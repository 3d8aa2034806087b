"""Any optax optimiser as a solver: its options, and the steps themselves."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.pytree import hyperparameter, pytree, static, traced
from jaxlin._linalg.lanes import precise, select
from jaxlin._linalg.rows import Rows
from jaxlin._model.model import Params
from jaxlin._solve import smooth
from jaxlin._solve.problem import Problem

if TYPE_CHECKING:
    import optax

ROWS_DRAWN_AT_ONCE = 2**16


@pytree
class Descent:
    """Made by `descent`, whose arguments these fields hold. `stops` is false for `tol=0`."""

    tol: Any
    key: Any
    optimizer: Any = static()
    max_steps: int = static()
    batch_size: int | None = static()
    stops: bool = static()
    record: bool = static()
    precondition: bool = static()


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
            near 1 suits any units.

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
    for name, count in (
        ("max_steps", max_steps),
        ("batch_size", 1 if batch_size is None else batch_size),
    ):
        if traced(count) or not hasattr(count, "__index__") or count < 1:
            raise ValueError(f"{name} must be a fixed whole number of at least 1, not {count!r}.")
    if batch_size is not None and not hasattr(key, "dtype"):
        raise ValueError("batch_size needs a key to draw batches with: pass key=jax.random.key(0).")
    if tol is not None and not traced(tol) and not tol >= 0:
        raise ValueError(f"tol must be 0 or more, not {tol}.")
    return Descent(
        tol=None if tol is None else hyperparameter("tol", tol),
        key=key,
        optimizer=optimizer,
        max_steps=int(max_steps),
        batch_size=None if batch_size is None else int(batch_size),
        stops=traced(tol) or bool(tol != 0),
        record=record,
        precondition=precondition,
    )


class Run(NamedTuple):
    position: Any
    optimizer_state: Any
    steps: Array
    stopped: Array


class Course(NamedTuple):
    """What the steps need to know beforehand. Vectors are for uncentred data.

    Attributes:
        start: (p,).
        basis: (p, k), the coordinates to optimise in, or `None` for the parameters themselves.
        gauge: A pytree that is a function: whether a gradient is small enough to stop.
    """

    start: Array
    basis: Array | None
    gauge: Callable[[Array], Array] | None


def uncentred(problem: Problem) -> Problem:
    """The problem in the user's own parameters, in which an optimiser's steps are defined."""
    centre = jnp.zeros(problem.rows.centre.shape, problem.rows.centre.dtype)
    return smooth.opened(problem.replace(rows=dataclasses.replace(problem.rows, centre=centre)))


@precise
def run(problem: Problem, course: Course, solver: Descent) -> tuple[Array, Run, Array | None]:
    """Take the steps on an uncentred problem. Returns the last θ, the run, and any path."""
    import optax  # here, so that a script which never descends does not wait for it

    optimizer = optax.with_extra_args_support(solver.optimizer)
    total_weight = jnp.sum(problem.rows.weights)

    def theta_at(position: Any) -> Array:
        if course.basis is not None:
            return course.start + course.basis @ position
        coef, intercept = position.coef, position.intercept
        theta = coef if intercept is None else jnp.append(coef, intercept)
        return theta if problem.prior is None else jnp.where(problem.pinned, problem.mean, theta)

    def mean_loss(position: Any, batch: Array | None) -> Array:
        theta = theta_at(position)
        if batch is None:
            return smooth.value(problem, theta) / total_weight
        prior = 0 if problem.prior is None else problem.prior_loss(theta) / total_weight
        return _batch_loss(problem, theta, batch) + prior

    def update(state: Run, batch: Array | None) -> tuple[Run, Array | None]:
        value_fn = functools.partial(mean_loss, batch=batch)
        value, grad = jax.value_and_grad(value_fn)(state.position)
        change, optimizer_state = optimizer.update(
            grad, state.optimizer_state, state.position, value=value, grad=grad, value_fn=value_fn
        )
        position = optax.apply_updates(state.position, change)
        following = Run(position, optimizer_state, state.steps + 1, state.stopped)
        following = jax.tree.map(lambda new, old: new.astype(old.dtype), following, state)
        if solver.stops or solver.max_steps % length:
            following = select(state.stopped | (state.steps >= solver.max_steps), state, following)
        return following, theta_at(following.position) if solver.record else None

    def epoch(state: Run, number: Array) -> tuple[Run, Array | None]:
        state, path = lax.scan(update, state, _draw(problem, solver, number, length), length=length)
        if course.gauge is not None:
            theta = theta_at(state.position)
            stopped = course.gauge(smooth.gradient(problem, theta)) | ~jnp.isfinite(theta).all()
            state = state._replace(stopped=stopped)
        return state, path

    epochs, length = _schedule(len(problem.rows.y), solver)
    position = _first_position(problem, course)
    state = jax.tree.map(
        jnp.asarray, Run(position, optimizer.init(position), jnp.int32(0), jnp.bool_(False))
    )
    if solver.stops and not solver.record:
        state = lax.while_loop(
            lambda state: ~state.stopped & (state.steps < solver.max_steps),
            lambda state: epoch(state, state.steps // length)[0],
            state,
        )
        return theta_at(state.position), state, None
    state, path = lax.scan(epoch, state, jnp.arange(epochs, dtype=jnp.int32))
    if path is not None:
        path = jnp.vstack(
            [theta_at(position), path.reshape(epochs * length, -1)[: solver.max_steps]]
        )
    return theta_at(state.position), state, path


def _first_position(problem: Problem, course: Course) -> Any:
    if course.basis is not None:
        return jnp.zeros(course.basis.shape[1], course.start.dtype)
    start = course.start
    return Params(start[:-1], start[-1]) if problem.rows.intercept else Params(start)


def _schedule(n: int, solver: Descent) -> tuple[int, int]:
    """How many epochs, of how many steps. Convergence is tested once an epoch."""
    if solver.batch_size is None:
        return solver.max_steps, 1
    longest = max(min(n, ROWS_DRAWN_AT_ONCE) // solver.batch_size, 1)
    epochs = -(-solver.max_steps // longest)
    return epochs, min(longest, solver.max_steps)


def _draw(problem: Problem, solver: Descent, epoch: Array, length: int) -> Array | None:
    """Row numbers, (length, batch_size), each as likely as its weight says."""
    if solver.batch_size is None:
        return None
    cumulative = jnp.cumsum(lax.stop_gradient(problem.rows.weights))
    key, most = (
        jax.random.fold_in(solver.key, epoch),
        max(min(len(cumulative), ROWS_DRAWN_AT_ONCE) // solver.batch_size, 1),
    )
    uniform = jax.random.uniform(key, (most, solver.batch_size), cumulative.dtype)[:length]
    return jnp.searchsorted(cumulative, cumulative[-1] * (1 - uniform))


def _batch_loss(problem: Problem, theta: Array, batch: Array) -> Array:
    rows, likelihood = problem.rows, problem.likelihood
    X, y, offset = (
        a.at[batch].get(mode="promise_in_bounds") for a in (rows.X, rows.y, rows.offset)
    )
    every = jnp.ones(len(batch), bool)
    score = Rows(
        X, y, jnp.ones_like(y), offset, every, jnp.zeros_like(rows.centre), rows.intercept
    ).scores(theta)
    return -likelihood.rowwise(likelihood.density, score + offset, y).mean()
