"""The entries of a plan that run methods on other problems, made from the one at hand."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._fit.driver import Plan, follow, iterate
from jaxlin._jax.lanes import everything
from jaxlin._jax.stages import glue
from jaxlin._methods import faces, separation
from jaxlin._methods.careful import Careful
from jaxlin._methods.method import UNCERTIFIED, Compound, Method, Solution, unsolved
from jaxlin._model.kinked import Face
from jaxlin._model.status import Status
from jaxlin._problem import wide
from jaxlin._problem.one_vs_rest import one_vs_rest
from jaxlin._problem.problem import Problem


@dataclasses.dataclass(frozen=True)
class Rotated(Compound):
    """These methods, on a wide problem that is first rotated into n features."""

    methods: Plan
    pivoted: bool = False

    together = True

    def run(self, problem: Problem, before: Solution, max_steps: Any) -> Solution:
        smaller, lift = wide.rotated(problem, self.pivoted)
        mean = problem.penalty.mean
        start = smaller.penalty.held(wide.rotate(lift.T, before.start - mean))
        found = follow(self.methods, smaller, jnp.nan_to_num(start), max_steps)
        theta = mean + wide.rotate(lift, found.theta)
        # With no prior the n features may have one minimiser, but the d have many.
        many, seen = problem.shared_precision == 0, jnp.sum(lift**2, axis=1)[: len(problem.present)]
        doubtful = many | ~wide.keeps_digits(problem, theta, seen)
        converged = found.status == int(Status.CONVERGED)
        status = jnp.where(converged & doubtful, UNCERTIFIED, found.status)
        return before.ended(problem, theta, status, steps=found.steps)


@dataclasses.dataclass(frozen=True)
class ByFaces(Compound):
    """This method, on one face of a kinked penalty after another."""

    method: type[Careful]

    apart = staticmethod(everything)

    def run(self, problem: Problem, before: Solution, max_steps: Any) -> Solution:
        def fit(face: Face, start: Solution) -> tuple[Solution, Array]:
            method = self.method.prepare(problem.replace(penalty=face), start)
            face, ray = faces.pushed(face, method.space, problem.projection)
            on_face = problem.replace(penalty=face)
            return iterate(self.method, on_face, start, max_steps, prepared=method), ray

        return faces.search(fit, problem, before)


@dataclasses.dataclass(frozen=True)
class OneVsRest(Compound):
    """Where a fit of K classes stalls: this method on each class in turn, to find separation."""

    method: type[Method]

    apart = staticmethod(everything)

    @staticmethod
    def needed(solution: Solution) -> Array:
        return _has_stalled(solution.status)

    def run(self, problem: Problem, before: Solution, max_steps: Any) -> Solution:
        separable = int(Status.SEPARABLE)

        def runs_away(k: Array) -> Array:
            binary = one_vs_rest(problem, k)
            found = iterate(self.method, binary, unsolved(binary), max_steps).status == separable
            if problem.likelihood.may_vanish:
                found &= ~problem.total(separation.rises_with_class, before.theta, k)
            return found

        found = lax.map(runs_away, jnp.arange(len(problem.level))).any()
        return before._replace(status=jnp.where(found, separable, before.status))


_has_stalled = glue(lambda _, status: status == int(Status.MAX_STEPS))
