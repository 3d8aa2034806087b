"""What every prior offers: a density to users, and its `Penalty` to solvers."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlin._jax.pytree import Replaceable
from jaxlin._jax.stages import glue
from jaxlin._labels import Names, feature_order, index_names
from jaxlin._model.hyper import hyperparameter
from jaxlin._model.penalty import Layout, Penalty


class Prior(Replaceable):
    """A prior on the coefficients, as `gaussian_prior` makes. Its numbers are pytree leaves."""

    # As in `Penalty`.
    kinked: ClassVar[bool] = False
    curved: ClassVar[bool] = False
    dense: ClassVar[bool] = False

    names: Names | None = None  # the labels that its values came with

    @property
    def scale(self) -> Any:
        """The width, in the units of a coefficient: one number, or one a feature."""
        raise NotImplementedError

    def widened(self, factor: Any) -> "Prior":
        """The prior with its `scale` times `factor`. What is flat or pinned stays so."""
        raise NotImplementedError

    def log_prob(self, coef: ArrayLike) -> Array:
        """The log-density of all coefficients."""
        raise NotImplementedError

    def log_density(self, params: Any, reference: int | None) -> Array:
        """`log_prob` of a model's parameters, summed over its scores but for a `reference`."""
        coef = params.coef if reference is None else jnp.delete(params.coef, reference, axis=1)
        return self.log_prob(coef.T).sum()

    def penalty(self, layout: Layout) -> Penalty:
        """The prior as solvers see it."""
        raise NotImplementedError

    def is_valid(self) -> Any:
        """Whether the numbers are valid, for when a transformation hid them from the factory."""
        raise NotImplementedError

    def is_proper(self) -> Any:
        """Whether it is flat in none of the parameters that it covers."""
        return np.True_

    def has_fixed_part(self) -> Any:
        """Whether `widened` leaves some penalty as it is."""
        return False

    def covers_intercept(self, d: int, scores: int, intercept: bool) -> bool:
        return False

    def per_feature(self) -> dict[str, str]:
        """The fields that may hold one number for each feature, and the names that users know."""
        return {}

    @property
    def isotropic(self) -> bool:
        """Whether the penalty is one precision times `|coef − mean|² / 2`."""
        return False

    def check_shape(self, d: int, scores: int = 1, intercept: bool = False) -> None:
        for field, name in self.per_feature().items():
            if (shape := np.shape(getattr(self, field))) not in ((), (d,)):
                raise ValueError(
                    f"The prior's {name} has shape {shape}, but there are {d} features. Give one "
                    "number or one a feature; to try many, use jax.vmap."
                )

    def in_order(self, names: Names | None) -> "Prior":
        """The prior for columns with these names, if its own values came with labels."""
        order = feature_order(self.names, names)
        if order is None:
            return self
        values = {field: getattr(self, field) for field in self.per_feature()}
        return self.replace(**{k: v[order] for k, v in values.items() if v.ndim}, names=names)


def labelled(**values: Any) -> tuple[list[Any], Names | None]:
    """A prior's arguments as leaves, and their labels. Series follow the order of the first."""
    labels = {name: index_names(value) for name, value in values.items()}
    names, leaves = next(filter(None, labels.values()), None), []
    for name, value in values.items():
        leaf, order = hyperparameter(name, value), feature_order(labels[name], names, name)
        if names and leaf.ndim and not labels[name]:
            raise ValueError(f"Give {name} as a series with the same labels too, or label none.")
        leaves.append(leaf if order is None else leaf[order])
    return leaves, names


def as_floats(coef: Array) -> Array:
    """Coefficients as a `log_prob` needs them: with a last axis, and in float32 or wider."""
    return jnp.atleast_1d(coef).astype(jnp.promote_types((1.0 * coef).dtype, jnp.float32))


@glue
def times(xp: Any, value: Any, factor: Any) -> Any:
    """`value · factor`, unless either is 0 or `inf`. The first that is then decides."""
    fixed, edge = ((a == 0) | (a == np.inf) for a in (value, factor))
    product = xp.where(fixed | edge, 1, value) * xp.where(fixed | edge, 1, factor)
    return xp.where(fixed, value, xp.where(edge, factor, product))
