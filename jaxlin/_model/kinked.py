"""A penalty with a kink at 0, and the smooth penalties that it is made of."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.pytree import pytree
from jaxlin._model.penalty import Penalty


@pytree
class Face(Penalty):
    """A kinked penalty where no sign changes: its zeros are pinned, and it adds `slope · θ`."""

    slope: Array

    def unresisted(self, rays: Array) -> Array:
        return jnp.where((self.flat & (self.slope == 0))[:, None], rays, 0)

    def has_left(self, theta: Array) -> Array:
        return jnp.any(self.flat & (self.slope * theta < 0))

    def value(self, theta: Array) -> Array:
        return super().value(theta) + self.slope @ theta

    def gradient(self, theta: Array) -> Array:
        return super().gradient(theta) + self.slope


@pytree
class KinkedPenalty(Penalty):
    """`Σ precision · θ²/2 + Σ rate · |θ|`. The mean is 0, and a rate of `inf` pins."""

    rate: Array

    kinked: ClassVar[bool] = True

    @property
    def pinned(self) -> Array:
        return (self.precision == jnp.inf) | (self.rate == jnp.inf)

    @property
    def flat(self) -> Array:
        return (self.precision == 0) & (self.rate == 0)

    @property
    def ridge(self) -> Array:
        """The finite precisions. Lanes that differ only in the rate share them."""
        return jnp.where(self.precision == jnp.inf, 0, self.precision)

    @property
    def threshold(self) -> Array:
        """The rate, with `inf` at every pin: the gradient that a zero can withstand."""
        return jnp.where(self.pinned, jnp.inf, self.rate)

    def value(self, theta: Array) -> Array:
        return super().value(theta) + self.free(self.rate) @ (theta * jnp.sign(theta))

    def rise(self, theta: Array, to: Array) -> Array:
        """The change in `value`, term by term, so that a small one keeps its digits."""
        smooth = self.ridge @ ((to - theta) * (to + theta)) / 2
        return smooth + self.free(self.rate) @ (jnp.abs(to) - jnp.abs(theta))

    def gradient(self, theta: Array) -> Array:
        """The kink adds nothing at a zero."""
        return super().gradient(theta) + self.free(self.rate) * jnp.sign(theta)

    def without_kink(self) -> Penalty:
        return Penalty(jnp.where(self.pinned, jnp.inf, self.precision), self.mean)

    def face(self, theta: Array) -> Face:
        """The smooth penalty that this one is near θ, so long as zeros stay at the kink."""
        sign = jnp.sign(lax.stop_gradient(theta))
        pinned = self.pinned | ((sign == 0) & (self.rate > 0))
        slope = jnp.where(pinned, 0, self.rate) * sign
        return Face(jnp.where(pinned, jnp.inf, self.precision), self.mean, slope)
