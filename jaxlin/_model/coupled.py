"""A quadratic penalty with a full matrix, whose pins need not lie along the places of θ."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.control import cond
from jaxlin._jax.pytree import pytree
from jaxlin._linalg.factor import Factor, cholesky
from jaxlin._linalg.semidefinite import axes_of, null_space
from jaxlin._model.penalty import Layout, Penalty


@pytree
class CoupledPenalty(Penalty):
    """`|root (θ − mean)|² / 2`. The orthonormal `axes` are each pinned, flat or neither.

    `outside` marks an intercept that the prior does not cover. Such a place is its own axis, so
    `precision`, which is otherwise 0, can pin it.
    """

    root: Array
    axes: Array
    pinned_axes: Array
    flat_axes: Array
    outside: Array

    dense: ClassVar[bool] = True

    @property
    def pinned(self) -> Array:
        """By axis."""
        return self.pinned_axes | (self.precision == jnp.inf)

    @property
    def flat(self) -> Array:
        return self.outside & (self.precision == 0)

    @property
    def improper(self) -> Array:
        return jnp.sum(self.flat_axes & ~self.pinned)

    @property
    def origin(self) -> Array:
        return self.mean - self._along(self.flat_axes, self.mean)

    def _along(self, chosen: Array, v: Array) -> Array:
        return (v @ self.axes * chosen) @ self.axes.T

    def free(self, change: Array) -> Array:
        return change - self._along(self.pinned, change)

    def unresisted(self, rays: Array) -> Array:
        """Without the axes' rounding, which would move rows that the ray leaves alone."""
        free = self._along(self.flat_axes & ~self.pinned, rays.T).T
        rounding = 64 * jnp.finfo(rays.dtype).eps * jnp.abs(free).max(axis=0)
        return jnp.where(jnp.abs(free) > rounding, free, 0)

    def held(self, theta: Array) -> Array:
        return theta - self._along(self.pinned, theta - self.mean)

    def value(self, theta: Array) -> Array:
        return jnp.sum((self.root @ (theta - self.mean)) ** 2) / 2

    def gradient(self, theta: Array) -> Array:
        return self.root @ (theta - self.mean) @ self.root

    def hessian_times(self, theta: Array, basis: Array) -> Array:
        return self.root.T @ (self.root @ basis)

    def hessian_in(self, theta: Array, basis: Array) -> Array:
        return (self.root @ basis).T @ (self.root @ basis)

    def free_axes(self) -> tuple[Array, Array]:
        """Only what a pin ties together turns, since turning mixes columns of different units."""
        pins = self.axes * self.pinned @ self.axes.T
        axes, pinned, _ = axes_of(jnp, pins, 0 * pins)
        return axes, ~pinned

    def _turned(self, turn: Callable[[Array], Array], value: Array) -> Array:
        """A change to or from the `axes`, which only a pin needs."""
        return cond(self.pinned_axes.any(), lambda: turn(value), lambda: value)

    def factor(self, theta: Array, hessian: Array) -> Factor:
        """From the last axis to the first, which leaves the very triangle that draws need."""
        axes, pins = self.axes, jnp.where(self.pinned, jnp.inf, self.precision)
        whole = self._turned(lambda m: axes.T @ m @ axes, hessian + self.root.T @ self.root)
        basis, variance, log_det = cholesky(jnp.flip(whole), jnp.flip(pins))
        return Factor(self._turned(axes.dot, jnp.flip(basis)), jnp.flip(variance), log_det)

    def norms(self, squares: Array) -> Array:
        mixing, own = jnp.abs(self.axes), jnp.sqrt(squares + jnp.sum(self.root**2, axis=0))
        return self._turned(lambda v: mixing @ (v @ mixing), own)

    def turning(self) -> Array:
        pins = self.axes * self.pinned_axes
        cosines = lax.stop_gradient(pins).T @ pins + jnp.diag(~self.pinned_axes)
        return 2 * jnp.linalg.slogdet(cosines)[1]

    def log_det(self) -> Array:
        return log_det(self.root, self.axes, ~self.pinned & ~self.flat_axes, self.outside)


def log_det(root: Array, axes: Array, proper: Array, outside: Any = False) -> Array:
    """That of `rootᵀ root` along the `proper` axes. If all inside are, they do not matter."""
    axes = jnp.where(jnp.all(proper | outside), lax.stop_gradient(axes), axes)
    triangle = jnp.linalg.qr(jnp.vstack([root @ axes * proper, jnp.diag(~proper)]), mode="r")
    return 2 * jnp.log(jnp.abs(jnp.diag(triangle))).sum()


def coupled(layout: Layout, covered: bool, *parts: Any) -> CoupledPenalty:
    """The penalty from a `CorrelatedPrior`'s parts, which may have `covered` the intercept."""
    xp, scores = layout.xp, len(layout.held)
    mean, root, axes, pinned, flat = (xp.asarray(part, layout.dtype) for part in parts)
    size, places = (len(layout.present) + covered) * scores, layout.broadcast(0.0)
    if len(mean) < size:  # the same for each score
        root, axes = (xp.kron(m, xp.eye(scores, dtype=layout.dtype)) for m in (root, axes))
        mean, pinned, flat = (xp.repeat(v, scores) for v in (mean, pinned, flat))
    if layout.shifts or layout.held.any():
        mean, axes, pinned, flat = _identified(layout, mean, axes, pinned, flat)
    more, outside = len(places) - size, np.arange(len(places)) >= size
    return CoupledPenalty(
        precision=xp.where(outside, layout.broadcast(0.0, absent=np.inf), 0),
        mean=xp.pad(mean, (0, more)),
        root=xp.pad(root, (0, more)),
        axes=xp.pad(axes, (0, more)) + xp.diag(outside),
        pinned_axes=xp.pad(pinned > 0, (0, more)),
        flat_axes=xp.pad(flat > 0, (0, more)) | outside,
        outside=xp.asarray(outside),
    )


def _identified(layout: Layout, mean: Any, axes: Any, pinned: Any, flat: Any) -> tuple:
    """Pin at 0 a reference's scores, or else every shift of all scores that is flat."""
    xp, scores = layout.xp, len(layout.held)
    pins, resisted = axes * pinned @ axes.T, axes * (1 - flat) @ axes.T
    identity, rows = xp.eye(len(mean), dtype=mean.dtype), len(mean) // scores
    if layout.shifts:
        contrasts = np.kron(np.eye(rows), np.eye(scores) - 1 / scores).astype(mean.dtype)
        added = null_space(xp, resisted + contrasts)
    else:
        added = np.diag(np.tile(layout.held, rows)).astype(mean.dtype)
    pins, flats = identity - null_space(xp, pins + added), null_space(xp, resisted + added)
    return mean - added @ mean, *axes_of(xp, pins, flats)
