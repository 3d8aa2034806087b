"""A look for plain separation, in one pass, where the careful method's Hessian is dear."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.pytree import pytree
from jaxlin._methods import separation
from jaxlin._methods.method import Method, Solution
from jaxlin._model.status import Status
from jaxlin._problem.problem import Problem


class State(NamedTuple):
    theta: Array
    separable: Array


@pytree
class Separated(Method):
    """`SEPARABLE` if the last iterate already separates the classes, or one has no rows."""

    absent: Array

    once = together = True
    otherwise = Status.UNCERTIFIED

    @classmethod
    def prepare(cls, problem: Problem, before: Solution) -> Self:
        return cls(separation.absent_classes(problem))

    def init(self, problem: Problem, before: Solution) -> State:
        return State(before.theta, jnp.bool_(False))

    def measure(self, block: Problem, state: State) -> separation.Evidence:
        return separation.examine_iterate(block, state.theta, self.absent)

    def step(self, problem: Problem, state: State, sums: separation.Evidence) -> State:
        return State(state.theta, sums.separable)

    def finish(self, problem: Problem, state: State, before: Solution) -> Solution:
        status = jnp.where(state.separable, int(Status.SEPARABLE), int(self.otherwise))
        return before.ended(problem, state.theta, status)


@pytree
class Unfinished(Separated):
    """The same as the last word, where that Hessian is too large to form."""

    otherwise = Status.MAX_STEPS
