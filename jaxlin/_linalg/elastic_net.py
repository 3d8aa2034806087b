"""Minimising `quadratic + Σ ridge · θ²/2 + Σ rate · |θ|`, by the solver that suits the Hessian.

Lanes that share the quadratic form a *path*: they go from the largest rate to the least, each from
where the last ended. So all of them together cost about what the least rate does alone.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap, sequential_vmap

from jaxlin._jax.control import escalate, while_loop
from jaxlin._jax.lanes import all_mapped, one_at_a_time
from jaxlin._jax.meshes import varying_like
from jaxlin._jax.stages import conventional
from jaxlin._linalg import active_set, fista, working_set
from jaxlin._linalg.l1 import Minimum, Quadratic, beside_ridge

WORKING_SETS = 320, 2048  # the sizes to try
SPARE = 3 * working_set.LEAST_ROOM  # places beyond the rank, which the lasso's non-zeros never pass


class Ridged(NamedTuple):
    """A Hessian that is never formed, plus `diag(ridge)`."""

    hessian: Any
    ridge: Array

    def __matmul__(self, v: Array) -> Array:
        return self.hessian @ v + self.ridge * v

    def diagonal(self) -> Array:
        return self.hessian.diagonal() + self.ridge

    def block(self, places: Array) -> Array:
        return self.hessian.block(places) + jnp.diag(self.ridge[places])


@custom_vmap
@conventional
def minimise(quadratic: Quadratic, ridge: Array, rate: Array) -> Minimum:
    """The minimiser, from `quadratic.at`. A Hessian that is no array must also offer `rank`."""
    return _from(quadratic.at, quadratic, ridge, rate)


@minimise.def_vmap
def _lanes(_size: int, mapped: Any, *args: Any) -> tuple[Minimum, Minimum]:
    if any(jax.tree.leaves(mapped[0])):
        found = one_at_a_time(minimise, mapped, args)
    else:
        found = sequential_vmap(conventional(_path))(*args)
    return all_mapped(found)


def _ridged(quadratic: Quadratic, ridge: Array) -> Quadratic:
    hessian = quadratic.hessian
    noise = beside_ridge(quadratic.noise, hessian.diagonal(), ridge)
    hessian = hessian + jnp.diag(ridge) if isinstance(hessian, Array) else Ridged(hessian, ridge)
    gradient = quadratic.gradient + ridge * quadratic.at
    return quadratic._replace(hessian=hessian, gradient=gradient, noise=noise)


def _from(start: Array, quadratic: Quadratic, ridge: Array, rate: Array) -> Minimum:
    whole = _ridged(quadratic, ridge)
    if isinstance(whole.hessian, Array):
        return active_set.minimise(whole, rate, active_set.factored(whole.hessian, start))[0]

    enough = min(len(rate), quadratic.hessian.rank + SPARE)
    sizes = sorted({min(size, enough) for size in WORKING_SETS})
    rough = jnp.asarray(quadratic.rough)
    start = jnp.where(working_set.overflows(start * (ridge == 0), enough) & ~rough, 0, start)
    found = working_set.minimise(whole, rate, start, sizes[0])

    def outgrew(found: Minimum, size: int) -> Array:
        return ~found.optimal & working_set.overflows(found.theta, size)

    left = outgrew(found, sizes[0])
    if len(sizes) > 1:
        larger = partial(working_set.minimise, whole, rate, size=sizes[1])
        found = escalate(left & ~rough, found, larger, found.theta, together=True)
        left &= rough | outgrew(found, sizes[1])
    steps = partial(fista.minimise, whole, rate, ridge=ridge)
    return escalate(left, found, steps, found.theta, together=True)


def _path(quadratic: Quadratic, ridge: Array, rate: Array) -> Minimum:
    """`ridge`, `rate` or both have a row for each lane. One that fails is no start for the next."""
    one_matrix = ridge.ndim == 1 and isinstance(quadratic.hessian, Array)
    shared = _ridged(quadratic, ridge) if one_matrix else quadratic
    ridges, rates = jnp.broadcast_arrays(ridge, rate)
    sizes = [jnp.where(v < jnp.inf, v, 0).sum(axis=1) for v in (ridges, rates)]
    order = jnp.lexsort(sizes)[::-1]

    def solve(start: Any, lane: Array) -> tuple[Any, Minimum]:
        if not one_matrix:
            found = _from(start, quadratic, ridges[lane], rates[lane])
            return jnp.where(found.optimal, found.theta, start), found
        found, end = active_set.minimise(shared, rates[lane], start)  # with the factorisation
        # Unlike a branch, a loop of one turn or none does not copy the basis.
        fresh = (jnp.bool_(True), active_set.empty(start.theta))
        return while_loop(lambda s: ~s[0], lambda _: fresh, (found.optimal, end))[1], found

    typed = varying_like(lambda: (quadratic, ridge, rate))
    first = active_set.empty(quadratic.at) if one_matrix else quadratic.at
    in_order = lax.scan(solve, typed(first), order)[1]
    return jax.tree.map(lambda a: a.at[order].set(a), in_order)
