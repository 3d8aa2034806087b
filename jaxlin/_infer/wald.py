"""Wald's test of any function of the parameters, by the delta method."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.tree_util import all_leaves, keystr

from jaxlin._infer.covariance import Covariance
from jaxlin._infer.distributions import critical_value, joint_tail
from jaxlin._infer.uncertainty import Uncertainty
from jaxlin._jax.pytree import Replaceable, pytree, static, traced
from jaxlin._jax.stages import conventional, glue
from jaxlin._linalg.semidefinite import fixed
from jaxlin._linalg.tolerances import tolerances
from jaxlin._linalg.triangles import left_svd
from jaxlin._model.model import Params
from jaxlin._problem.curvature import square_root

RESOLVED = 100  # epsilons, below which rounding is over 1% of what tells restrictions apart


@pytree
class Test(Replaceable):
    """The result of `Summary.test`, or of `compare`, which has only the first three fields.

    Attributes:
        statistic: F if least squares estimated its noise, and else χ². `None` under a prior.
        df: The number of independent restrictions.
        p_value: For all values being zero. `None` under a prior.
        estimate: Each value.
        stderr: Its standard error; `inf` if the data do not determine it.
        lower: The lower end of its interval, at the summary's level.
        upper: The upper end.
    """

    __test__ = False  # despite its name, this is nothing for pytest to collect

    statistic: Any
    df: Any
    p_value: Any
    estimate: Any = None
    stderr: Any = None
    lower: Any = None
    upper: Any = None
    _name: str = static(default="χ²")

    def __repr__(self) -> str:
        if traced(self) or np.ndim(self.df):
            return f"Test with batch shape {np.shape(self.df)}"
        lines = []
        if self.estimate is not None:
            parts = self.estimate, self.stderr, self.lower, self.upper
            columns = [np.concatenate([np.ravel(a) for a in jax.tree.leaves(p)]) for p in parts]
            head = "".join(f"{name:>12}" for name in ("estimate", "stderr", "lower", "upper"))
            rows = ["".join(f"{v:12.5g}" for v in row) for row in zip(*columns, strict=True)]
            labels = ["", *_labels(self.estimate)]
            width = max(map(len, labels))
            lines = [a.ljust(width) + b for a, b in zip(labels, [head, *rows], strict=True)]
        if self.statistic is not None:
            statistic, df, p = map(float, (self.statistic, self.df, self.p_value))
            lines.append(f"{self._name} {statistic:.5g} on {df:g} df, p-value {p:.3g}")
        return "\n".join(lines)


def _labels(values: Any) -> list[str]:
    """Each number's key, if the values are more than one array."""
    leaves = jax.tree.leaves_with_path(values)
    return [keystr(path, simple=True, separator=".") for path, a in leaves for _ in np.ravel(a)]


def linearised(fn: Callable[[Params], Any], params: Params) -> tuple[Array, Array, Callable]:
    """The function's values as a vector, its Jacobian, and what gives a vector their shape."""

    def values(params: Params) -> Any:
        found = fn(params)
        flat = isinstance(found, list | tuple) and all_leaves(found)
        if flat and len(set(map(jnp.shape, found))) == 1:
            found = jnp.stack(found)
        return jax.tree.map(lambda a: jnp.asarray(a, params.coef.dtype), found)

    _check_indices(fn, params)
    vector, unravel = ravel_pytree(params)
    estimate, shaped = ravel_pytree(conventional(values)(params))
    jacobian = jax.jacrev if len(estimate) < len(vector) else jax.jacfwd
    try:
        slopes = conventional(jacobian(lambda v: ravel_pytree(values(unravel(v)))[0]))(vector)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise TypeError(
            "test differentiates the function, so write it with jax.numpy, as in "
            "lambda p: jnp.exp(p.coef)."
        ) from error
    return estimate, slopes, shaped


def _check_indices(fn: Callable[[Params], Any], params: Params) -> None:
    """JAX reads an index past the end as the last, and would test that coefficient instead.

    NumPy's arrays do not, as far as the function gets before it makes or needs one of JAX's.
    """
    ones = jax.tree.map(lambda a: np.ones(a.shape, a.dtype), params)
    try:
        with np.errstate(all="ignore"):
            conventional(fn)(ones)
    except IndexError as error:
        raise IndexError(
            f"{error}. Positions in p.coef count from 0, and the intercept is p.intercept."
        ) from error
    except (AttributeError, TypeError, ValueError):
        return  # such as `.at`, which NumPy lacks


@glue
def wald(
    xp: Any, estimate: Array, jacobian: Array, covariance: Covariance, tail: Array, freedom: Any
) -> Test:
    """For `estimate` (r,), and its Jacobian (r, p) in the user's parameters."""
    Z = covariance.uncertainty.coordinates.pulled_back(jacobian.T).T
    stderr = square_root(covariance.variances_of(Z))
    reach = critical_value(xp, tail.astype(Z.dtype), freedom) * stderr

    whitening, real = _whitened(xp, jacobian, Z, covariance.uncertainty)
    inner = covariance.of(whitening @ Z)
    size = fixed(xp, xp.trace(inner)) / xp.maximum(real.sum(), 1).astype(Z.dtype)
    inner, gaps = inner / size + xp.diag(~real), whitening @ estimate

    # Fewer clusters than restrictions leave the sandwich singular.
    identity, finite = xp.eye(len(real), dtype=Z.dtype), xp.isfinite(inner).all()
    least = xp.linalg.eigvalsh(fixed(xp, xp.where(finite, inner, identity)))[0]
    sound = finite & (least > 1e3 * tolerances(Z).eps) & (stderr < np.inf).all() & real.any()
    if covariance.floor is not None:
        sound &= least * size > covariance.floor
    statistic = gaps @ xp.linalg.solve(xp.where(sound, inner, identity), gaps) / size
    df = real.sum().astype(Z.dtype)
    statistic = xp.where(sound, statistic / (1 if freedom is None else df), np.nan)
    p_value = joint_tail(xp, statistic, df, freedom).astype(Z.dtype)
    lower, upper = (end.astype(Z.dtype) for end in (estimate - reach, estimate + reach))
    name = "χ²" if freedom is None else "F"
    return Test(statistic, df.astype(np.int32), p_value, estimate, stderr, lower, upper, _name=name)


def _whitened(xp: Any, jacobian: Array, Z: Array, uncertainty: Uncertainty) -> tuple[Array, Array]:
    """Uncorrelated combinations of the restrictions, and which of them are `real`.

    One that follows from the others counts for nothing. It must seem to both before and after
    whitening, where distinct coefficients with correlated estimates can look alike.
    """
    curvature, coordinates, tol = uncertainty.curvature, uncertainty.coordinates, tolerances(Z)
    root = curvature.basis * square_root(curvature.variance)
    slopes = coordinates.replace(centre=0 * coordinates.centre).pulled_back(jacobian.T).T
    _, before = _spectrum(xp, slopes * xp.linalg.norm(coordinates.uncentred(root), axis=1))
    vectors, after = _spectrum(xp, Z @ root)
    real = (after > tol.rank) | (xp.arange(len(after)) < (before > tol.rank).sum())
    resolved = xp.where(after > RESOLVED * tol.eps, after, np.nan)
    return (vectors / xp.where(real, resolved, np.inf)).T, real


def _spectrum(xp: Any, rows: Array) -> tuple[Array, Array]:
    """The singular values of the rows at unit length, and the combinations that have them."""
    rows = fixed(xp, xp.nan_to_num(rows))
    lengths = xp.linalg.norm(rows, axis=1, keepdims=True)
    lengths = xp.where(lengths > 0, lengths, np.inf)
    vectors, values = left_svd(rows / lengths)
    return vectors / lengths, values
