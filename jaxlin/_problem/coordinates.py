"""The one packing of `Params` into θ, the vector that methods work on.

θ is `coef.ravel()`, then the scores at the centre of the data if there is an intercept. Centring
keeps a column's mean from swamping its spread.
"""

from typing import Any

from jax import Array

from jaxlin._jax.pytree import Replaceable, pytree, static
from jaxlin._jax.stages import namespace
from jaxlin._model.model import Params


@pytree
class Coordinates(Replaceable):
    """A linear map between θ and the parameters. Its methods serve NumPy and JAX alike.

    Attributes:
        centre: (d,).
        shiftable: For softmax, the features and intercept whose K values may all shift together,
            as no prior holds them. θ has the first of those at 0, and `Params` their sum.
    """

    centre: Array
    shiftable: Array | None
    intercept: bool = static()
    score_shape: tuple[int, ...] = static()

    def table(self, theta: Any) -> Any:
        """θ, of shape (p, ...), with a row for each column of `Z`."""
        return theta.reshape(len(self.centre) + self.intercept, *self.score_shape, *theta.shape[1:])

    def design(self, X: Any) -> Any:
        """`Z` for new rows."""
        xp, centred = namespace(X, self.centre), X - self.centre
        return xp.column_stack([centred, xp.ones(len(X), X.dtype)]) if self.intercept else centred

    def uncentred(self, theta: Any) -> Any:
        """θ, or a basis (p, k) of changes to it, as the user's parameters in the same order."""
        return self._zero_sum(self._moved(self.table(theta), -1)).reshape(theta.shape)

    def pulled_back(self, gradient: Any) -> Any:
        """Gradients in the user's parameters, (p, ...), as gradients in θ."""
        table, xp = self._zero_sum(self.table(gradient)), namespace(gradient, self.centre)
        if self.intercept:
            table = xp.concatenate(
                [table[:-1] - xp.tensordot(self.centre, table[-1], 0), table[-1:]]
            )
        return table.reshape(gradient.shape)

    def _zero_sum(self, table: Any) -> Any:
        if self.shiftable is None:
            return table
        return table - (table.mean(1, keepdims=True).T * self.shiftable).T

    def balanced(self, theta: Any) -> Any:
        """θ, shifted so that its scores are those of the user's parameters."""
        if self.shiftable is None:
            return theta
        return self.centred(self.uncentred(theta))

    def centred(self, vector: Any) -> Any:
        """The user's parameters, or a basis (p, k) of changes to them, about the centre."""
        return self._moved(self.table(vector), 1).reshape(vector.shape)

    def moved_by(self, shift: Any, theta: Any) -> Any:
        """The θ that has the same scores about `centre + shift`."""
        return self.anchored(self.replace(centre=shift).centred(theta))

    def anchored(self, theta: Any) -> Any:
        """θ, or a basis, with the first of each set of values that may shift at 0."""
        if self.shiftable is None:
            return theta
        table = self.table(theta)
        return (table - (table[:, :1].T * self.shiftable).T).reshape(theta.shape)

    def contrasts(self, theta: Any) -> Any:
        """θ, or a basis, less any shift of all K scores, which softmax does not see.

        K equal values leave exact zeros. Their rounding, times a large column, could swamp all.
        """
        if self.shiftable is None:
            return theta
        table = self.table(theta) - self.table(theta)[:, :1]
        return (table - table.mean(1, keepdims=True)).reshape(theta.shape)

    def _moved(self, table: Any, sign: int) -> Any:
        if not self.intercept:
            return table
        xp = namespace(table, self.centre)
        row = xp.append(sign * self.centre, xp.ones(1, self.centre.dtype))
        intercept = xp.tensordot(row, table, 1)
        return xp.concatenate([table[:-1], intercept[None]])

    def split(self, vector: Any) -> Params:
        """Values in the order of θ, as `Params`."""
        table = self.table(vector)
        return Params(table[:-1], table[-1]) if self.intercept else Params(table)

    def joined(self, params: Params) -> Any:
        """The reverse of `split`."""
        xp = namespace(params.coef, params.intercept)
        parts = [params.coef, params.intercept] if self.intercept else [params.coef]
        return xp.concatenate([xp.ravel(part).astype(self.centre.dtype) for part in parts])

    def to_params(self, theta: Any) -> Params:
        return self.split(self.uncentred(theta))

    def to_theta(self, params: Params) -> Any:
        return self.anchored(self.centred(self.joined(params)))
