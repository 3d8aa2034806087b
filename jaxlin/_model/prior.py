"""What every prior offers: a density to users, and a penalty to solvers."""

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlin._jax.pytree import Replaceable, pytree
from jaxlin._jax.stages import glue
from jaxlin._labels import Names, feature_order, index_names
from jaxlin._linalg.factor import Factor, cholesky
from jaxlin._model.hyper import hyperparameter


class Layout(NamedTuple):
    """The places in θ, the vector that solvers work on: `coef.ravel()`, then any intercepts.

    Attributes:
        xp: NumPy or `jax.numpy`.
        present: For each column of `X`, whether it is the user's and not padding.
        held: For each score, whether it is held at 0.
        shifts: Whether adding one number to all scores changes no likelihood.
    """

    xp: Any
    present: Any
    intercept: bool
    held: Any
    shifts: bool
    dtype: Any

    def broadcast(self, values: Any, absent: float = 0, intercept: float = 0) -> Any:
        """One number, or one a feature, for every place. A held score's count as `absent`."""
        xp, values = self.xp, self.xp.asarray(values, self.dtype)
        if values.ndim:
            values = xp.concatenate([values, xp.zeros(len(self.present) - len(values), self.dtype)])
        rows = xp.where(self.present, values, absent)
        if self.intercept:
            rows = xp.concatenate([rows, xp.full(1, intercept, self.dtype)])
        return rows if len(self.held) == 1 else xp.where(self.held, absent, rows[:, None]).ravel()


@pytree
class Penalty(Replaceable):
    """A prior as a function of θ. This one is `Σ precision · (θ − mean)² / 2`; others add to it.

    Attributes:
        precision: (p,): 0 where there is no such term, and `inf` where θ is pinned to its mean.
        mean: (p,).
        kinked: Whether it has a corner at 0, and so no curvature there.
        curved: Whether its curvature changes with θ. If not, nor `kinked`, it is least at `mean`.
        dense: Whether it needs a p × p matrix, however few the rows. It then has a `root`.
    """

    precision: Array
    mean: Array

    kinked: ClassVar[bool] = False
    curved: ClassVar[bool] = False
    dense: ClassVar[bool] = False

    @property
    def independent(self) -> bool:
        """Whether that sum is the whole penalty."""
        return type(self) is Penalty

    @property
    def pinned(self) -> Array:
        return self.precision == jnp.inf

    @property
    def flat(self) -> Array:
        """The places that nothing holds."""
        return self.precision == 0

    @property
    def improper(self) -> Array:
        """The number of dimensions that `value` and `log_det` leave without a normaliser."""
        return jnp.sum(self.flat)

    @property
    def origin(self) -> Array:
        """Where the coefficients go that the data say nothing about."""
        return jnp.where(self.flat, 0, self.mean)

    @property
    def finite_precision(self) -> Array:
        """The precision, with 0 for a pinned coefficient, which never moves."""
        return jnp.where(self.pinned, 0, self.precision)

    def free(self, change: Array) -> Array:
        """The part of a change to θ that the pins allow."""
        return jnp.where(self.pinned, 0, change)

    def unresisted(self, rays: Array) -> Array:
        """The part of each column of `rays` along which the penalty never rises."""
        return jnp.where(self.flat[:, None], rays, 0)

    def held(self, theta: Array) -> Array:
        """θ, moved onto its pins."""
        return jnp.where(self.pinned, self.mean, theta)

    def value(self, theta: Array) -> Array:
        """`−log p(θ)`, without the normaliser."""
        return self.finite_precision @ (theta - self.mean) ** 2 / 2

    def gradient(self, theta: Array) -> Array:
        return self.finite_precision * (theta - self.mean)

    def face(self, theta: Array) -> "Penalty":
        """The smooth penalty that this one is near θ, so long as zeros stay at any kink."""
        return self

    def factor(self, theta: Array, hessian: Array) -> Factor:
        """The factor of the data's `hessian` plus this penalty's at θ."""
        return cholesky(hessian, self.precision)

    def hessian_times(self, theta: Array, basis: Array) -> Array:
        """The Hessian at θ, times a matrix."""
        return self.finite_precision[:, None] * basis

    def hessian_in(self, theta: Array, basis: Array) -> Array:
        """`basisᵀ H basis`."""
        return basis.T @ self.hessian_times(theta, basis)

    def free_axes(self) -> Array:
        """The axes that `pinned` speaks of."""
        return jnp.eye(len(self.mean), dtype=self.mean.dtype)

    def norms(self, squares: Array) -> Array:
        """The sizes that `factor` rounds relative to, given the diagonal of the data's Hessian."""
        return jnp.sqrt(squares)

    def log_det(self) -> Any:
        """That of any precision which `factor` leaves in its determinant."""
        return 0

    def holds_over(self, theta: Array, step: Array, tolerance: float) -> Any:
        """Whether the curvature at θ holds over a step, so that Newton's model is right."""
        return True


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
def times(xp: Any, precision: Any, factor: Any) -> Any:
    """`precision · factor`, unless either is 0 or `inf`. The first that is then decides."""
    fixed, edge = ((value == 0) | (value == np.inf) for value in (precision, factor))
    product = xp.where(fixed | edge, 1, precision) * xp.where(fixed | edge, 1, factor)
    return xp.where(fixed, precision, xp.where(edge, factor, product))
