"""A prior from any smooth log-density of one coefficient."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxlin._jax.pytree import pytree, static
from jaxlin._jax.stages import glue, stage
from jaxlin._linalg.factor import Factor, cholesky
from jaxlin._linalg.tolerances import tolerances
from jaxlin._model.hyper import check_hyper, hyperparameter, names_in, validity
from jaxlin._model.penalty import Layout, Penalty
from jaxlin._model.prior import Prior, as_floats


@pytree
class OwnPrior(Prior):
    """Made by `prior`, whose arguments these fields hold."""

    hyper: dict[str, Any]
    density: Callable[..., Any] = static()
    positive: tuple[str, ...] = static()

    may_close: ClassVar[bool] = True
    dense: ClassVar[bool] = True
    curved: ClassVar[bool] = True

    @property
    def scale(self) -> Any:
        """The one hyperparameter that is listed in `positive`."""
        if len(self.positive) != 1 or np.ndim(self.hyper[self.positive[0]]):
            raise ValueError(
                "The scale of your own prior is its one positive hyperparameter. List exactly one "
                'number, as in prior(log_prob, hyper={"scale": 1.0}, positive=["scale"]).'
            )
        return self.hyper[self.positive[0]]

    def widened(self, factor: Any) -> "OwnPrior":
        return self.replace(hyper=self.hyper | {self.positive[0]: _times(self.scale, factor)})

    def log_prob(self, coef: ArrayLike) -> Array:
        """The log-density of all coefficients."""
        return _log_prob(self, jnp.asarray(coef))

    def each(self, coef: Array) -> Array:
        """The log-density of each."""

        def of_one(value: Array) -> Array:
            result = jnp.asarray(self.density(value, **self.hyper))
            if result.ndim:
                raise ValueError(
                    "A prior's log_prob must give one number for one coefficient, not shape "
                    f"{result.shape}. To vary a hyperparameter use jax.vmap; to give features "
                    "different scales, rescale their columns."
                )
            return result.astype(coef.dtype)

        return jnp.vectorize(of_one)(coef)

    def penalty(self, layout: Layout) -> "SmoothPenalty":
        prior = jax.tree.map(lambda a: layout.xp.asarray(a, layout.dtype), self)
        pins = layout.broadcast(0.0, absent=np.inf)
        return SmoothPenalty(pins, layout.broadcast(0.0), prior, layout.broadcast(1.0) > 0)

    def is_valid(self) -> Any:
        return functools.reduce(
            operator.and_, validity(self.hyper, self.positive).values(), np.True_
        )


_times = glue(lambda _, value, factor: value * factor)


@stage
def _log_prob(prior: OwnPrior, coef: Array) -> Array:
    return prior.each(as_floats(coef)).sum(-1)


@pytree
class SmoothPenalty(Penalty):
    """`−Σ log_prob(θ)` where it `applies`. That holds its own normaliser."""

    prior: OwnPrior
    applies: Array

    dense: ClassVar[bool] = True
    curved: ClassVar[bool] = True

    @property
    def flat(self) -> Array:
        return (self.precision == 0) & ~self.applies

    @property
    def improper(self) -> Array:
        return jnp.sum(~self.pinned)

    @property
    def root(self) -> Array:
        """Only its pattern matters: it shows which places the prior determines."""
        own = jnp.abs(self.curvatures(self.mean)) + self.stiffness(self.mean)
        return jnp.diag(jnp.sqrt(jnp.where((own > 0) & (own < jnp.inf), own, 1)) * self.applies)

    def value(self, theta: Array) -> Array:
        possible = lax.stop_gradient(theta[self.applies.argmax()])  # no constant is sure to be
        densities = self.prior.each(jnp.where(self.applies, theta, possible))
        return -jnp.where(self.applies, densities, 0).sum()

    def gradient(self, theta: Array) -> Array:
        return jax.grad(self.value)(theta)

    def curvatures(self, theta: Array) -> Array:
        return jax.jvp(self.gradient, (theta,), (jnp.ones_like(theta),))[1]

    def hessian_times(self, theta: Array, basis: Array) -> Array:
        return self.curvatures(theta)[:, None] * basis

    def factor(self, theta: Array, hessian: Array) -> Factor:
        return cholesky(hessian + jnp.diag(self.curvatures(theta)), self.precision)

    def stiffness(self, theta: Array) -> Array:
        """A curvature to damp steps with, which a straight tail has too. There it is slope / θ."""
        slope = jnp.minimum(abs(self.gradient(theta)), tolerances(theta).tame)
        return slope**2 / (1 + slope * abs(theta))

    def damping(self, theta: Array, share: Array | float = 0) -> Array:
        """That `share` of the `stiffness`, and a little more where the penalty is straight."""
        stiffness, own, tol = self.stiffness(theta), self.curvatures(theta), tolerances(theta)
        rounding = 16 * tol.eps * self.gradient(theta) ** 2
        straight = (-rounding <= own) & (own < tol.flat * stiffness)
        return (share + tol.flat * straight) * stiffness

    def holds_over(self, theta: Array, step: Array, tolerance: float) -> Any:
        """Two straight tails have the same curvature, so the step must be short too."""
        before, after, slope = *map(self.curvatures, (theta, theta + step)), self.gradient(theta)
        short = abs(slope * step) <= tolerance * (1 + abs(slope * theta))
        return jnp.all(short & (abs(after - before) <= tolerance * (abs(before) + slope**2)))


def prior(
    log_prob: Callable[..., Any],
    *,
    hyper: Mapping[str, Any] | None = None,
    positive: Sequence[str] = (),
) -> OwnPrior:
    """Make a prior from the log-density of one coefficient. The intercept's prior is flat.

    If it is not log-concave, a fit is a local minimum, found from zero or from `init`.
    Define the function once, outside any loop: a new function object compiles anew.

    Args:
        log_prob: A smooth `log_prob(coef, **hyper)`, written with `jax.numpy`. The evidence needs
            its normalising constant.
        hyper: Hyperparameters by name. They can be mapped over and differentiated.
        positive: Those that are invalid unless above zero. If there is one, `tune` searches it.

    Examples:
        >>> import jax.scipy.stats
        >>> def cauchy(coef, scale):
        ...     return jax.scipy.stats.cauchy.logpdf(coef, scale=scale)
        >>> own = prior(cauchy, hyper={"scale": 2.5}, positive=["scale"])
        >>> round(float(own.log_prob([0.0])), 4)
        -2.061
    """
    if not callable(log_prob):
        raise TypeError(f"log_prob must be a function of one coefficient, not {log_prob!r}.")
    values = {name: hyperparameter(name, value) for name, value in (hyper or {}).items()}
    positive = names_in("positive", positive, values)
    check_hyper(values, positive, whose="The prior's ")
    return OwnPrior(values, log_prob, positive)
