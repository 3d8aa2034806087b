"""The problem of minimising a quadratic plus `Σ rate · |θ|`, and its optimality conditions.

A rate of 0 is no penalty, and `inf` pins a coordinate at 0. Gradients are judged after dividing by
the columns' *norms*, the roots of the Hessian's diagonal, so nothing depends on units.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

ROUNDING = 8  # epsilons: what a sum may have lost, relative to the sizes of its terms


def rounding(like: Array) -> float:
    return ROUNDING * float(jnp.finfo(like.dtype).eps)


def length(v: Array) -> Array:
    """As a product it is one operation, where `norm` is three."""
    return jnp.sqrt(v @ v)


def norms_of(diagonal: Array) -> Array:
    return jnp.sqrt(jnp.abs(diagonal) + jnp.finfo(diagonal.dtype).tiny)


def beside_ridge(noise: Array, diagonal: Array, ridge: Array) -> Array:
    """A gradient's `noise` over the norms that a ridge has grown. The rounding is the data's."""
    return noise * norms_of(diagonal) / norms_of(diagonal + ridge)


def soft_threshold(value: Array, threshold: Array) -> Array:
    """The proximal map of `threshold · |θ|`."""
    return value - jnp.clip(value, -threshold, threshold)


def subgradient(gradient: Array, theta: Array, rate: Array) -> Array:
    """The objective's least subgradient: zero exactly where the optimality conditions hold."""
    at_zero = soft_threshold(gradient, rate)
    return jnp.where(theta == 0, at_zero, gradient + jnp.copysign(rate, theta))


class Quadratic(NamedTuple):
    """`gradient · (θ − at) + (θ − at)ᵀ hessian (θ − at) / 2`, with a semidefinite Hessian.

    Attributes:
        hessian: (p, p), or anything with `hessian @ v`, `diagonal()` and `block(places)`.
        noise: The rounding in each entry of `gradient`, over its column's norm.
        drift: How many times that may hide a tie.
        rough: Whether it is so poor a model that a minimiser with many non-zeros need not be exact.
    """

    hessian: Any
    gradient: Array
    at: Array
    noise: Array
    drift: Any = 1
    rough: Any = False

    @property
    def norms(self) -> Array:
        return norms_of(self.hessian.diagonal())

    def gradient_at(self, theta: Array) -> Array:
        return self.gradient + self.hessian @ (theta - self.at)


class Conditions(NamedTuple):
    """The optimality conditions of a quadratic with these rates, as far as rounding shows them."""

    rate: Array
    norms: Array
    floor: Array  # the noise at θ = 0
    drift: Any = 1

    @classmethod
    def of(cls, quadratic: Quadratic, rate: Array) -> "Conditions":
        norms = quadratic.norms
        at = rounding(rate) * length(norms * quadratic.at)
        return cls(
            rate, norms, jnp.broadcast_to(quadratic.noise + at, norms.shape), quadratic.drift
        )

    def noise(self, theta: Array) -> Array:
        return self.floor + self.blur(theta)

    def blur(self, theta: Array) -> Array:
        """The part of the noise that comes from rounding θ. All coordinates share it."""
        return rounding(theta) * length(self.norms * theta)

    def excess(self, gradient: Array, theta: Array) -> Array:
        """By how much `|gradient|` exceeds the rate at each zero, and `inf` elsewhere."""
        return jnp.where(theta == 0, (jnp.abs(gradient) - self.rate) / self.norms, jnp.inf)

    def violation(self, gradient: Array, theta: Array) -> Array:
        return jnp.abs(subgradient(gradient, theta, self.rate)) / self.norms

    def hold(self, gradient: Array, theta: Array) -> Array:
        """Whether they hold at every coordinate, should all the roundings have added up."""
        worst = self.floor + rounding(theta) * self.norms @ jnp.abs(theta)
        return jnp.all(self.violation(gradient, theta) <= 2 * worst)


class Minimum(NamedTuple):
    """Where a search ended.

    Attributes:
        optimal: Whether the conditions hold.
        dependent: (p,), coordinates that may be able to replace others at no cost.
        inflation: The largest variance inflation factor among the non-zeros.
    """

    theta: Array
    optimal: Array
    dependent: Array
    inflation: Array
