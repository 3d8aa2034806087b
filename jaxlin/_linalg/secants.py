"""The L-BFGS inverse Hessian: a first guess, corrected by the last few steps."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxlin._linalg.triangles import diagonal_of

MEMORY = 6


class Secants(NamedTuple):
    moves: Array  # the last steps, newest first
    changes: Array  # the changes in gradient that they caused
    products: Array  # the lower half of `moves @ changes.T`

    @classmethod
    def empty(cls, theta: Array) -> "Secants":
        none = jnp.zeros((MEMORY, len(theta)), theta.dtype)
        return cls(none, none, jnp.zeros((MEMORY, MEMORY), theta.dtype))

    def after(self, move: Array, change: Array) -> "Secants":
        moves, changes = (
            jnp.vstack([move, self.moves[:-1]]),
            jnp.vstack([change, self.changes[:-1]]),
        )
        older = jnp.pad(self.products[:-1, :-1], ((1, 0), (0, 0)))
        return Secants(moves, changes, jnp.column_stack([moves @ change, older]))

    def scaled(self, factor: Array) -> "Secants":
        """Those of `factor · H`."""
        return Secants(self.moves, factor * self.changes, factor * self.products)

    def solve(self, first_guess: Callable[[Array], Array], v: Array) -> Array:
        """`H⁻¹ v`. Each of the usual two loops is a triangular solve.

        A pair that shows no positive curvature is skipped.
        """
        curvatures = diagonal_of(self.products)
        used = curvatures > 0
        lower = jnp.where(used[:, None] & used, self.products, jnp.eye(MEMORY, dtype=v.dtype))
        alpha = solve_triangular(lower, jnp.where(used, self.moves @ v, 0), lower=True)
        guess = first_guess(v - alpha @ self.changes)
        left = jnp.where(used, curvatures * alpha - self.changes @ guess, 0)
        return guess + solve_triangular(lower, left, lower=True, trans=1) @ self.moves
