"""Convex losses with straight tails, such as Huber's, whose corner may be sharp beside the noise.

Few rows then have any curvature, and Newton's method finds the rest one at a time. So the corner is
widened, and narrowed again as a kink's is. With `c` times the noise scale and the weights, the
corner is `c` times as wide, and the tails pull as hard as before.
"""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.pytree import pytree
from jaxlin._jax.stages import stage
from jaxlin._linalg.tolerances import tolerances
from jaxlin._methods import careful
from jaxlin._methods.kinks import Kinks, Path, magnitudes, may_be_additive
from jaxlin._methods.method import Solution
from jaxlin._model.likelihood import Likelihood, RowFunction
from jaxlin._model.status import Status
from jaxlin._problem.problem import Problem
from jaxlin._problem.space import find_space

SHARP = 25  # a typical residual, in corners, up to which widening saves no steps


def may_be_sharp(problem: Problem) -> bool:
    likelihood = problem.likelihood
    convex = likelihood.log_concave and likelihood.robust and likelihood.noise is not None
    return convex and may_be_additive(problem)


@pytree
class Corners(Kinks):
    """The last width is the loss's own, so the answer is exact.

    Attributes:
        corner: That width: the tails' slope over the middle's curvature. Vast if there is none.
        depth: The loss that a row gains across it. The careful method expects about 1.
    """

    corner: Array
    depth: Array

    @classmethod
    def prepare(cls, problem: Problem, before: Solution) -> Self:
        shape = _shape(problem.likelihood, problem.level)
        return cls(find_space(problem), problem.total(magnitudes, before.start), *shape)

    def at_width(self, problem: Problem, width: Array) -> Problem:
        likelihood, factor = problem.likelihood, width / self.corner
        likelihood = likelihood.with_scale(factor * likelihood.noise_scale)
        likelihood = likelihood.replace(density=Divided(likelihood.density))
        return problem.replace(
            likelihood=likelihood.with_hyper({"_depth": self.depth}),
            rows=problem.rows.replace(weights=factor * self.depth * problem.rows.weights),
            weight=factor * self.depth * problem.weight,
        )

    def least_damping(self, block: Problem, score: Array, g: Array, h: Array) -> Array:
        """A share of `slope / residual`. One of the corner's curvature would swamp the prior."""
        straight = (h == 0) & (g != 0)
        return jnp.where(straight, tolerances(g).flat * jnp.abs(g / (score - block.rows.y)), 0)

    def first_width(self, problem: Problem, spread: Array) -> Array:
        return jnp.where(spread / SHARP > self.corner, spread, self.corner)

    def last_width(self, *_: Any) -> Array:  # type: ignore[override]
        return self.corner

    def is_last(self, width: Array, last: Array) -> Array:
        return width == last

    def enough(self, problem: Problem, slope: Array, width: Array) -> Array:
        return jnp.where(width > self.corner, super().enough(problem, slope, width), 0)

    def outcome(self, problem: Problem, path: Path) -> careful.State:
        """A corner that the scores' rounding hides would give false derivatives."""
        search = path.search
        rounding = tolerances(problem).eps * problem.reach(search.theta.high)
        hidden = (path.earlier > 0) & (self.corner < rounding)
        return search._replace(status=jnp.where(hidden, int(Status.MAX_STEPS), search.status))


@dataclasses.dataclass(frozen=True)
class Divided:
    density: RowFunction

    def __call__(self, score: Array, y: Array, _depth: Array, **hyper: Array) -> Array:
        return self.density(score, y, **hyper) / _depth


@stage
def _shape(likelihood: Likelihood, like: Array) -> tuple[Array, Array]:
    far = float(jnp.finfo(like.dtype).max) ** 0.25
    residuals = jnp.array([0, -far, far], like.dtype) * likelihood.noise_scale
    _, g, h = likelihood.terms(residuals, jnp.zeros_like(residuals))
    slope = jnp.abs(g).max()
    corner = slope / h[0]
    found = (corner > 0) & (SHARP * corner < residuals[-1])
    return jnp.where(found, corner, far**3), jnp.where(found, slope * corner, 1)
