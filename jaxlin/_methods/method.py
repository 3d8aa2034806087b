"""The protocol of a method: `prepare`, `init`, then `measure` and `step` in turn, then `finish`."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._jax.stages import UNOPTIMISED, stage
from jaxlin._model.model import Params
from jaxlin._model.status import Status, has_no_numbers
from jaxlin._problem.problem import Problem, shared_rows

BACKTRACK = 0.25  # what is left of a step that was too long
DIVERGED, UNCERTIFIED = int(Status.DIVERGED), int(Status.UNCERTIFIED)


class Solution(NamedTuple):
    """Where the methods so far have got to.

    Attributes:
        params: θ as the user's parameters, perhaps computed before θ was rounded.
        pending: Whether the status is `UNCERTIFIED`, so that the next method should run.
        start: A sound place for a method to begin, whatever became of those before.
        squares: `Σ weight · g² / h` at θ or one small step before, or NaN if it was not measured.
        dependent: Under a kinked penalty, the places that may tie with others, if that is the
            only doubt about θ.
    """

    theta: Array
    params: Params
    status: Array
    pending: Array
    steps: Array
    rank: Array
    start: Array
    squares: Array
    dependent: Array | None = None

    def resumed(self) -> Array:
        """The last iterate, if that is finite."""
        return jnp.where(jnp.isfinite(self.theta).all(), self.theta, self.start)

    def ended(
        self, problem: Problem, theta: Array, status: Any, overflow: int = DIVERGED, **changes: Any
    ) -> "Solution":
        """The solution at θ. Invalid input and `overflow` overrule `status`."""
        given, coordinates = changes.pop("params", None), problem.coordinates
        params = given or coordinates.to_params(theta)
        # An intercept that comes from θ takes in every coefficient, and so speaks for them all.
        whole = given is not None or params.intercept is None
        finite = jnp.isfinite(coordinates.joined(params) if whole else params.intercept).all()
        status = jnp.where(finite | (status == UNCERTIFIED), status, overflow)
        valid = problem.valid & (self.status != int(Status.INVALID_INPUT))
        status = jnp.where(valid, status, int(Status.INVALID_INPUT)).astype(jnp.int32)
        blank = jnp.where(has_no_numbers(status), jnp.nan, 0)
        theta, params = jax.tree.map(lambda a: a + blank, (theta, params))
        pending = status == UNCERTIFIED
        return self._replace(theta=theta, params=params, status=status, pending=pending, **changes)

    def certified(self, problem: Problem, theta: Array, flag: Array, **changes: Any) -> "Solution":
        """The end of a fast method, which vouches for θ only where `flag` holds."""
        status = jnp.where(flag, int(Status.CONVERGED), UNCERTIFIED)
        return self.ended(problem, theta, status, overflow=UNCERTIFIED, **changes)


@functools.partial(stage, sized_by=lambda problem, *_: problem.penalty)
def unsolved(problem: Problem, start: Array | None = None) -> Solution:
    """What the first method receives."""
    sound = True if start is None else jnp.isfinite(start).all()
    status = jnp.where(sound, UNCERTIFIED, int(Status.INVALID_INPUT)).astype(jnp.int32)
    start = problem.levelled(problem.penalty.start) if start is None else start
    rank = jnp.sum(~problem.penalty.pinned, dtype=jnp.int32)
    params, nothing = problem.coordinates.to_params(start), jnp.full((), jnp.nan, start.dtype)
    first = Solution(start, params, status, jnp.bool_(True), jnp.int32(0), rank, start, nothing)
    return (
        first._replace(dependent=jnp.zeros(len(start), bool)) if problem.penalty.kinked else first
    )


class Entry:
    """What the driver needs to know of each entry of a plan.

    Attributes:
        apart: Picks the arguments in which lanes must agree to be vectorised.
        together: Whether, as a fallback, it runs on all lanes at once or on those that need it.
        light: Whether nearly all its time goes on passes, so that the rest needs no optimiser.
        unoptimised: As in `stage`. A few passes of matrix products are slow to repay optimising.
    """

    apart: ClassVar[Callable[..., Any]] = staticmethod(shared_rows)
    together: ClassVar[bool] = False
    light: ClassVar[bool] = False
    unoptimised: ClassVar[int] = UNOPTIMISED

    @staticmethod
    def needed(solution: Solution) -> Array:
        return solution.pending


class Compound(Entry):
    """An entry that runs methods in a way of its own."""

    def run(self, problem: Problem, before: Solution, max_steps: Any) -> Solution:
        raise NotImplementedError


class Method(Entry):
    """A method is a pytree that holds what stays constant during a run, such as a factorisation.

    Its state is any pytree, with the fields `running` and `steps` unless `once`. `measure` sees
    the rows one block at a time, so the same code serves memory, a mesh and a stream.

    Attributes:
        once: Whether it takes one step. Outside a loop, lanes share what does not differ.
    """

    once: ClassVar[bool] = False

    @classmethod
    def prepare(cls, problem: Problem, before: Solution) -> Self:
        """It may make passes, by `problem.total`."""
        return cls()

    def init(self, problem: Problem, before: Solution) -> Any:
        raise NotImplementedError

    def renew(self, problem: Problem, state: Any) -> Any:
        """What comes before each pass: a pipeline, whose stages may make passes of their own."""
        return state

    def measure(self, block: Problem, state: Any) -> Any:
        """Sums over one block of rows."""
        raise NotImplementedError

    def step(self, problem: Problem, state: Any, sums: Any) -> Any:
        raise NotImplementedError

    def finish(self, problem: Problem, state: Any, before: Solution) -> Solution:
        """A true status, or `UNCERTIFIED`."""
        raise NotImplementedError


def overshot(gradient: Array, step: Array, slope: Array) -> Array:
    """Whether the objective climbs about as steeply after the step as it fell before it."""
    return ~(gradient @ step <= -0.9 * slope)


def retreat(state: Any, sums: Any) -> Any:
    """Shorten the step, ever faster, and add the curvature that would have made it that short."""
    shrink = jnp.maximum(state.length / 2, 1e-3)
    damping = -state.slope / (shrink * sums.moved)
    usable = (damping > 0) & (damping < jnp.inf) & (state.length < 1)
    return state._replace(
        step=shrink * state.step,
        slope=shrink * state.slope,
        length=shrink * state.length,
        pure=jnp.bool_(False),
        damping=jnp.where(usable, damping, state.damping),
        streak=jnp.zeros_like(state.streak),
    )
