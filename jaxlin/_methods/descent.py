"""The steps of any optax optimiser, on a problem in the user's own parameters."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.meshes import varying_like
from jaxlin._jax.pytree import Replaceable, pytree, select, static
from jaxlin._linalg.l1 import subgradient
from jaxlin._methods.proximal_descent import proximal_step
from jaxlin._model.model import Params
from jaxlin._model.penalty import Penalty
from jaxlin._problem import objective
from jaxlin._problem.problem import Problem
from jaxlin._problem.subproblem import kinked

ROWS_DRAWN_AT_ONCE = 2**16
UNUSABLE = {  # by the name of the optimiser's state
    "LookaheadState": "lookahead keeps two sets of parameters",
    "DifferentiallyPrivateAggregateState": "it needs a gradient for each row, and not their mean",
}


@pytree
class Descent(Replaceable):
    """Made by `descent`, whose arguments these fields hold. `stops` is false for `tol=0`."""

    tol: Any
    key: Any
    optimizer: Any = static()
    max_steps: int = static()
    batch_size: int | None = static()
    stops: bool = static()
    record: bool = static()
    precondition: bool = static()


class Run(NamedTuple):
    position: Any
    optimizer_state: Any
    steps: Array
    stopped: Array


class Setup(NamedTuple):
    """What the steps need to know beforehand. Vectors are for uncentred data.

    Attributes:
        start: (p,).
        basis: (p, k), the coordinates to optimise in, or `None` for the parameters themselves.
        near: A pytree that is a function: whether a gradient is small enough to stop.
    """

    start: Array
    basis: Array | None
    near: Callable[[Array], Array] | None


def run(problem: Problem, setup: Setup, solver: Descent) -> tuple[Array, Run, Array | None]:
    """Take the steps. Returns the last θ, the run, and any path."""
    import optax  # here, so that a script which never descends does not wait for it

    optimizer = optax.with_extra_args_support(solver.optimizer)
    total_weight = jnp.sum(problem.rows.weights)
    penalty = kinked(problem) if problem.penalty.kinked else None
    if penalty is not None:  # the optimiser gets the smooth part
        problem = problem.replace(penalty=penalty.without_kink())

    def theta_at(position: Any) -> Array:
        if setup.basis is not None:
            return setup.start + setup.basis @ position
        return problem.penalty.held(problem.coordinates.joined(position))

    def mean_loss(position: Any, batch: Array | None) -> Array:
        if batch is None:
            return objective.value(problem, theta_at(position)) / total_weight
        if setup.basis is None and problem.penalty.independent:
            params, prior = _held_apart(problem, position)
        else:
            theta = theta_at(position)
            params, prior = problem.coordinates.split(theta), problem.penalty.value(theta)
        return _batch_loss(problem, params, batch) + prior / total_weight

    def update(state: Run, batch: Array | None) -> tuple[Run, Array | None]:
        value_fn = functools.partial(mean_loss, batch=batch)
        value, grad = jax.value_and_grad(value_fn)(state.position)

        def moved(slope: Any, **extras: Any) -> tuple[Any, Any]:
            change, memory = optimizer.update(
                slope, state.optimizer_state, state.position, **extras
            )
            return optax.apply_updates(state.position, change), memory

        if penalty is None:
            position, optimizer_state = moved(
                grad, **_extras(optimizer.update, state.optimizer_state, value, grad, value_fn)
            )
        else:
            rate = problem.coordinates.split(penalty.free(penalty.rate) / total_weight)
            position, optimizer_state = proximal_step(moved, grad, rate)
        following = Run(position, optimizer_state, state.steps + 1, state.stopped)
        following = jax.tree.map(lambda new, old: new.astype(old.dtype), following, state)
        if solver.stops or solver.max_steps % length:
            following = select(state.stopped | (state.steps >= solver.max_steps), state, following)
        return following, theta_at(following.position) if solver.record else None

    def epoch(state: Run, number: Array) -> tuple[Run, Array | None]:
        batches = None if cumulative is None else _draw(cumulative, solver, number)[:length]
        state, path = lax.scan(update, state, batches, length=length)
        if setup.near is not None:
            theta = theta_at(state.position)
            gradient = objective.gradient(problem, theta)
            if penalty is not None:
                gradient = subgradient(gradient, theta, penalty.threshold)
            stopped = setup.near(gradient) | ~jnp.isfinite(theta).all()
            state = state._replace(stopped=stopped)
        return state, path

    epochs, length = _schedule(len(problem.rows.y), solver)
    cumulative = None if solver.batch_size is None else _cumulative(problem.rows.weights)
    position = _first_position(problem, setup)
    memory = optimizer.init(position)
    _check_usable(memory)
    state = jax.tree.map(jnp.asarray, Run(position, memory, jnp.int32(0), jnp.bool_(False)))
    state = varying_like(lambda: (update(state, None), setup.near, solver.key))(state)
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


def _first_position(problem: Problem, setup: Setup) -> Any:
    if setup.basis is not None:
        return jnp.zeros(setup.basis.shape[1], setup.start.dtype)
    params = problem.coordinates.split(setup.start)
    return jax.tree.map(jnp.atleast_1d, params)  # SM3 needs an axis


def _extras(update: Callable, memory: Any, value: Array, grad: Any, value_fn: Callable) -> dict:
    """What an optimiser asks for beside the gradient. Some refuse anything more."""
    if "grad_fn" in inspect.signature(update).parameters:  # SAM
        return {"grad_fn": lambda at, _: jax.grad(value_fn)(at)}
    extras = {"value": value, "grad": grad, "value_fn": value_fn}
    return extras | {"obj_fn": value_fn} if _holds(memory, "HutchinsonState") else extras


def _holds(memory: Any, name: str) -> bool:
    """Whether an optimiser's state has a part of this type."""
    parts = jax.tree.leaves(memory, is_leaf=lambda part: type(part).__name__ == name)
    return any(type(part).__name__ == name for part in parts)


def _check_usable(memory: Any) -> None:
    for name, reason in UNUSABLE.items():
        if _holds(memory, name):
            raise ValueError(
                f"descent cannot use this optimiser: {reason}. Write the loop yourself, around "
                "jaxlin.objective."
            )


def _schedule(n: int, solver: Descent) -> tuple[int, int]:
    """How many epochs, of how many steps. Convergence is tested once an epoch."""
    if solver.batch_size is None:
        return solver.max_steps, 1
    longest = _longest_epoch(n, solver.batch_size)
    epochs = -(-solver.max_steps // longest)
    return epochs, min(longest, solver.max_steps)


def _longest_epoch(n: int, batch_size: int) -> int:
    return max(min(n, ROWS_DRAWN_AT_ONCE) // batch_size, 1)


def _cumulative(weights: Array) -> Array:
    """JAX sums in a tree, whose rounding could give a row of weight 0 a step of its own."""
    weights = lax.stop_gradient(weights)
    return lax.cummax(jnp.where(weights > 0, jnp.cumsum(weights), 0))


def _draw(cumulative: Array, solver: Descent, epoch: Array) -> Array:
    """Row numbers for the longest epoch, each as likely as its weight says."""
    assert solver.batch_size is not None
    shape = _longest_epoch(len(cumulative), solver.batch_size), solver.batch_size
    key = jax.random.fold_in(solver.key, epoch)
    uniform = jax.random.uniform(key, shape, cumulative.dtype)
    return jnp.searchsorted(cumulative, cumulative[-1] * (1 - uniform))


def _held_apart(problem: Problem, position: Params) -> tuple[Params, Array]:
    """The parameters on their pins, and the penalty. Packing θ would slow a small step."""
    split, penalty = problem.coordinates.split, problem.penalty
    parts = map(jax.tree.leaves, (position, split(penalty.precision), split(penalty.mean)))
    held, value = [], jnp.zeros((), problem.dtype)
    for given, precision, mean in zip(*parts, strict=True):
        part = Penalty(precision.ravel(), mean.ravel())
        held.append(part.held(given.ravel()).reshape(mean.shape))
        value += part.value(held[-1].ravel())
    return Params(*held), value


def _batch_loss(problem: Problem, params: Params, batch: Array) -> Array:
    whole = map(jnp.asarray, (problem.rows.X, problem.rows.y, problem.rows.offset))
    X, y, score = (a.at[batch].get(mode="promise_in_bounds") for a in whole)
    score += X @ params.coef + (0 if params.intercept is None else params.intercept)
    return problem.likelihood.loss(score, y).mean()
