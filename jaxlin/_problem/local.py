"""The objective near a point θ: the sums over rows that the fast methods need."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.derivatives import constant
from jaxlin._jax.stages import stage
from jaxlin._jax.tracing import building
from jaxlin._linalg.factor import Factor
from jaxlin._linalg.tolerances import tolerances
from jaxlin._linalg.triangles import diagonal_of
from jaxlin._problem.blocks import block_rows
from jaxlin._problem.problem import GramFactor, Problem


class Local(NamedTuple):
    """Weighted sums of each row's loss, slope `g` and curvature `h`. No prior is in them."""

    gradient: Array  # Zᵀ g
    loss: Array
    slope: Array  # Σ |g|
    curvature: Array  # Σ |h|
    squares: Array  # Σ g² / h: for a Gaussian, RSS / σ²


def diagonal(h: Array) -> Array:
    """Each score's own curvature."""
    return h if h.ndim == 1 else jnp.diagonal(h, axis1=1, axis2=2)


def hvp(h: Array, change: Array) -> Array:
    """What a change in each row's scores does to its slopes."""
    return h * change if h.ndim == 1 else jnp.sum(h * change[:, None], axis=2)


def damped(h: Array, damping: Array) -> Array:
    """`h`, with `damping` added to each score's own curvature."""
    return h + (damping if h.ndim == 1 else damping[..., None] * jnp.eye(h.shape[1], dtype=h.dtype))


def flat_damping(g: Array, h: Array) -> Array:
    """A little curvature where a loss is straight, as Huber's is, and minimisers may not be one."""
    return jnp.where(diagonal(h) == 0, tolerances(g).flat * g**2, 0)


def local(block: Problem, theta: Array) -> Local:
    return _local_and_curvatures(block, theta)[0]


def loss_at(block: Problem, theta: Array) -> Array:
    return block.rows.sum(block.likelihood.loss(block.rows.scores(theta), block.rows.y))


def own_curvatures(block: Problem, theta: Array) -> Array:
    """`Σ |h|` for each score apart, as they may differ in their units."""
    return jnp.abs(diagonal(_local_and_curvatures(block, theta)[1])).sum(axis=0)


def local_and_hessian(block: Problem, theta: Array) -> tuple[Local, Array]:
    sums, h = _local_and_curvatures(block, theta)
    if block.likelihood.log_concave and h.ndim == 1:
        return sums, block.rows.square(jnp.maximum(h, 0))
    return sums, block.rows.gram(h)


def _local_and_curvatures(block: Problem, theta: Array) -> tuple[Local, Array]:
    rows = block.rows
    loss, g, h = block.likelihood.terms(rows.scores(theta), rows.y)
    own = diagonal(h)
    sums = (rows.sum(v).sum() for v in (loss, jnp.abs(g), jnp.abs(own), g * (g / own)))
    return Local(rows.transpose(rows.weighted(g)), *sums), rows.weighted(h)


def common_curvature(problem: Problem) -> Array:
    """The curvature that least squares should have in every row. It does not depend on `y`."""
    zero = jnp.zeros((), problem.dtype)
    return problem.likelihood.terms(zero, zero + 1)[2]


def is_uniform(problem: Problem) -> Array:
    """Whether every row has it. Rows that agree at one score might disagree at another."""
    # The compiler would take seconds to fold a reduction over constants.
    h, y = lax.optimization_barrier(common_curvature(problem)), problem.rows.y
    gaps = [jnp.abs(problem.likelihood.terms(score, y)[2] - h) for score in (0 * y, y + 1)]
    close = jnp.maximum(*gaps) <= 8 * jnp.finfo(h.dtype).eps * h
    return (h > 0) & jnp.all(close | ~problem.rows.live)


def inflation(problem: Problem, factor: Factor, hessian_diagonal: Array, curvature: Array) -> Array:
    """Each coordinate's variance inflation, given the data's part of the Hessian and its `Σ |h|`.

    It is `inf` if the Hessian may be singular. Equal terms, as from dummies, all round one way,
    so a sum's error can grow with the length of a block and with the number of blocks.
    """
    squares = hessian_diagonal + curvature * problem.noise_floor
    result = factor.inflation(problem.penalty.norms(squares))
    length = jnp.minimum(problem.count, block_rows(len(problem.present)))
    drift = jnp.finfo(result.dtype).eps * (length + problem.count / length) / 4
    return jnp.where(drift * result.sum() < 1, result, jnp.inf)


def rare_floor(problem: Problem, hessian_diagonal: Array, curvature: Array) -> Array:
    """A diagonal whose largest `inflation`, if sound, keeps a step's rounding below `newton_step`.

    A gradient rounds with its column's typical entry, but a step moves scores by the largest. For
    a rare level the two are far apart, and a step of mere rounding could pass for the last one.
    """
    tol, largest = tolerances(problem), problem.per_place(problem.column_max, 1)
    typical_sum = jnp.sqrt(curvature) * jnp.sqrt(jnp.abs(hessian_diagonal))
    return tol.factor / tol.newton_step * typical_sum * largest


def gram_factor(problem: Problem) -> GramFactor:
    assert problem.gram is not None
    if problem.factored is not None:
        return problem.factored
    h, (matrix, spectrum) = common_curvature(problem), problem.gram
    if spectrum is None:
        factor = problem.penalty.factor(problem.penalty.mean, h * matrix)
    else:
        factor = spectrum.factor(h, problem.shared_precision)
    inflations = inflation(problem, factor, h * diagonal_of(matrix), h * problem.weight)
    return GramFactor(factor, inflations, h)


def with_gram_factor(problem: Problem) -> Problem:
    """In a caller's program, factor once for all stages. XLA would not see that they repeat it."""
    if problem.gram is None or problem.wide or problem.penalty.kinked or not building():
        return problem
    return problem.replace(factored=_gram_factor(problem))


_gram_factor = constant(stage(gram_factor))


def kernel_factor(problem: Problem) -> tuple[Factor, Array, Array]:
    """For wide ridge: the dual matrix's factor, the common curvature, and the factor's error."""
    assert problem.gram is not None
    h, precision, kernel = common_curvature(problem), problem.shared_precision, problem.gram
    factor = kernel.factor(h, jnp.full(len(kernel.matrix), precision), precision)
    # A column that is all rounding, as one with a huge mean is, counts as noise in every row.
    squares = diagonal_of(kernel.matrix) + problem.rows.weights * problem.column_floor.sum()
    return factor, h, kernel.error(factor, h, factor.inflation(jnp.sqrt(h * squares)).sum())
