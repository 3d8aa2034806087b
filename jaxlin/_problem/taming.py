"""Rows of weight 0, for functions that JAX may differentiate.

The derivative in such a weight is real, so the row is kept if its numbers are tame. Any other would
turn `0 × value` into NaN, in every gradient.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxlin._jax.derivatives import differentiated_as, moving, sparse_jvp, with_jvp, zero_tangent
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.support import by_row
from jaxlin._problem.rows import per_row


class Tamed(NamedTuple):
    """Scores and targets, with those of a row that is `kept` in place of any that is not."""

    kept: Array
    score: Array
    y: Array

    def only(self, values: Any) -> Any:
        return _only(self.kept, values, 0)


def tamed(likelihood: Likelihood, score: Array, y: Array, live: Array, also: Any = True) -> Tamed:
    """A row of weight 0 must `also` pass any test of the caller's."""
    fixed = lax.stop_gradient((likelihood, score, y))
    kept = live | (_is_tame(*fixed) & _is_smooth(likelihood, *fixed[1:]) & also)
    # No constant could stand in: a beta density is infinite at y = 1.
    first = kept & (jnp.arange(len(kept)) == jnp.argmax(kept))
    fillers = (_only(first, a, 0).sum(axis=0) + ~kept.any() for a in fixed[1:])
    return Tamed(kept, *map(partial(_only, kept), (score, y), fillers))


def guarded(terms: Callable[[Likelihood, Array, Array], Any]) -> Callable[[Any, Array], Any]:
    """`terms` of a problem's rows at given scores, and 0 for one that is not kept.

    Only a derivative needs the `safe` form. But a rule that says so would be blind to any values
    that a user's density closes over, and give them a derivative of 0.
    """

    def plain(likelihood: Likelihood, score: Array, y: Array, live: Array) -> Any:
        return _only(live | _is_tame(likelihood, score, y), terms(likelihood, score, y), 0)

    def safe(likelihood: Likelihood, *rows: Array) -> Any:
        seen = tamed(likelihood, *rows)
        return seen.only(terms(likelihood, seen.score, seen.y))

    either = differentiated_as(plain, safe)
    return lambda problem, score: (safe if problem.likelihood.may_close else either)(
        problem.likelihood, score, problem.rows.y, problem.rows.live
    )


def without_overflow(problem: Any, score: Array) -> Array:
    """The scores, with NaN for a row of weight 0 whose curvature overflows before its loss does.

    That of a user's `log(pdf)` can. Only what needs curvatures may ask, since not all have one.
    """
    if not problem.likelihood.may_vanish:
        return score
    h = Likelihood.terms(*lax.stop_gradient((problem.likelihood, score, problem.rows.y)))[2]
    return _only(problem.rows.live | by_row(jnp.isfinite(h), 1), score, jnp.nan)


def _is_tame(likelihood: Likelihood, score: Array, y: Array) -> Array:
    large = jnp.finfo(score.dtype).max ** 0.5
    return (jnp.abs(likelihood.loss(score, y)) < large) & by_row(jnp.abs(score) < large, 1)


def _is_smooth(likelihood: Likelihood, score: Array, y: Array) -> Any:
    """A density may be finite at the edge of its support, as a gamma of shape 1 is at 0.

    Only the hyperparameters that move are tried, since others may have no derivative. The rule
    that learns which do may not close over a tracer, so it gets the density's as `consts`.
    """
    if not (likelihood.may_vanish and likelihood.hyper):
        return True
    # JAX keeps a function's traces, and what they close over, for as long as the function lives.
    trace = jax.make_jaxpr(lambda *args: Likelihood.loss(*args))(likelihood, score, y)
    jaxpr = trace.jaxpr

    def loss(args: tuple, consts: list) -> Array:
        return jaxpr_as_fun(ClosedJaxpr(jaxpr, consts))(*jax.tree.leaves(args))[0]

    def rule(primals: tuple, tangents: tuple) -> tuple[Array, SymbolicZero]:
        found = smooth(*primals)
        if along := jax.tree.map(jnp.ones_like, moving(tangents[0][0])):
            found &= jnp.isfinite(sparse_jvp(loss, lax.stop_gradient(primals), along)[1])
        return found, zero_tangent(found)

    smooth = with_jvp(lambda args, _: jnp.ones(len(args[1]), bool), rule)
    return smooth((likelihood, score, y), trace.consts)


def _only(kept: Array, values: Any, otherwise: Any) -> Any:
    return jax.tree.map(lambda a: jnp.where(per_row(kept, a), a, otherwise), values)
