"""Choosing the prior, and an unknown noise scale, from the data.

A grid that the data set, not the caller's start, finds the right valley, and a gradient search
finds its floor. The search variable is `u`, with `scale = unit · |sinh u|`. That is logarithmic
for large scales, and makes a scale of 0 an ordinary smooth minimum.

With unknown noise the coefficients depend only on the ratio of the two scales. So the search
fixes the noise at 1, and both criteria then give the best noise in closed form.

Once a fit separates the labels, `loo`'s single step grows ever more hopeful as the prior widens,
and shows valleys that refits do not. So only the first counts, and only until the fit is `CERTAIN`.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._infer.climb import settle
from jaxlin._infer.loo import left_out
from jaxlin._infer.posterior import check_curvature, log_evidence
from jaxlin._input.data import Data, read
from jaxlin._jax.pytree import pytree, static, traced
from jaxlin._linalg.lanes import precise, select, sparse_jvp
from jaxlin._model.model import Model, Params
from jaxlin._model.prior import gaussian_prior
from jaxlin._solve import smooth
from jaxlin._solve.curvature import Curvature, curvature
from jaxlin._solve.fit import Fit, Solved, Solver, solve, verb
from jaxlin._solve.local import local
from jaxlin._solve.minimise import DEFAULT
from jaxlin._solve.problem import Problem, by_table, pose
from jaxlin._solve.status import Status

GRID = 30
NEGLIGIBLE = 1e-3  # a scale this many `unit`s small is 0
CERTAIN = 1e-4  # a loss so small that, if every row has it, the prior counts as flat
PATIENCE = 400


@pytree
class Goal:
    criterion: str = static()
    per_feature: bool = static()
    tunes_noise: bool = static()


def tune(
    model: Model,
    X: Any,
    y: Any,
    *,
    criterion: str = "evidence",
    per_feature: bool = False,
    weights: Any = None,
    offset: Any = None,
    solver: Solver | None = None,
    init: Params | None = None,
) -> Fit:
    """Find the best prior scale, and return the fit whose `model` has it.

    An unknown noise scale is tuned too. An optimum at the boundary is exactly 0 or `inf`. Flat
    and pinned coefficients stay so. The other arguments are those of `fit`.

    Args:
        criterion: "evidence" maximises `log_evidence`, and "loo" minimises `loo`'s mean loss.
        per_feature: Free each feature's scale, not one factor for all. The optimum is then local.

    Examples:
        >>> import jaxlin as jl
        >>> model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(100.0), intercept=False)
        >>> round(float(jl.tune(model, [[1.0]], [5.0]).model.prior.scale ** 2), 1)
        24.0
    """
    data = read(model, X, y, weights, offset, estimates_noise=True)
    check_curvature(model, "tune")
    if criterion not in ("evidence", "loo"):
        raise ValueError(f'criterion must be "evidence" or "loo", not {criterion!r}.')
    precision = np.zeros(1) if model.prior is None else model.prior.precision
    if not data.X.shape[1] or not (traced(precision) or _tunable(precision).any()):
        raise ValueError(
            "There is nothing to tune: the model has no prior, or every scale is 0 or inf. Start "
            "from any finite scale, as in gaussian_prior(1.0)."
        )
    goal = Goal(
        criterion, bool(per_feature), model.likelihood.unknown or model.likelihood.estimated
    )
    return verb(_tune, model, data, solver, init, goal)


def _tunable(precision: Any) -> Any:
    return (precision > 0) & (precision < np.inf)


class Task(NamedTuple):
    data: Data
    model: Model
    goal: Goal
    unit: Array  # for each prior scale, the size at which it begins to matter

    def at(self, factor: Array) -> Model:
        """The model whose tunable scales are `unit · factor`."""
        assert self.model.prior is not None
        given, edge = self.model.prior, (factor == 0) | (factor == jnp.inf)
        scale = jnp.where(edge, lax.stop_gradient(factor), self.unit * jnp.where(edge, 1, factor))
        precision = jnp.where(
            _tunable(given.precision), gaussian_prior(scale).precision, given.precision
        )
        return dataclasses.replace(
            self.model, prior=dataclasses.replace(given, precision=precision)
        )

    def cost(self, factor: Array) -> Array:
        return self.cost_and_doubt(factor)[0]

    def cost_and_doubt(self, factor: Array) -> tuple[Array, Array]:
        solved = solve(self.data, self.at(factor), DEFAULT, None)
        cost, doubt = _assess(solved, self.goal)[0], _doubt(solved, self.goal)
        usable = solved.fit.ok & ~jnp.isnan(cost) & (doubt > CERTAIN / 2)
        return jnp.where(usable, cost, jnp.inf), doubt


def _doubt(solved: Solved, goal: Goal) -> Array:
    """The worst training loss, where separated labels can mislead the criterion; else `inf`."""
    problem, theta = lax.stop_gradient((solved.problem, solved.theta))
    if goal.criterion != "loo" or problem.likelihood.support != "binary":
        return jnp.full((), jnp.inf, theta.dtype)
    rows, losses = problem.rows, smooth.row_terms(problem, smooth.scores(problem, theta))[0]
    return jnp.where(rows.keep & (rows.y % 1 != 0), jnp.inf, losses).max()


def _assess(solved: Solved, goal: Goal, noiseless: Array | bool = False) -> tuple[Array, Array]:
    """The cost to minimise, and the noise variance that goes with it."""
    problem, theta = smooth.opened(solved.problem), solved.theta
    weights = problem.rows.weights
    if goal.criterion == "loo":
        score, _, total_loss = left_out(solved)
        variance = smooth.misfit(problem, score) / weights.sum()
        if goal.tunes_noise:
            return weights.sum() * jnp.log(variance) / 2, variance
        return total_loss, variance
    misfit = smooth.misfit(problem, smooth.scores(problem, theta))
    log_det, rank, shrinkage = curvature(solved.problem, theta, solved.fit.ok, _determinant)
    flat = jnp.minimum(jnp.sum(problem.precision == 0), rank)
    # With no noise, the only draws from the prior are the combinations that the data determine.
    freedom = jnp.where(noiseless, jnp.round(rank - shrinkage), weights.sum()) - flat
    variance = (jnp.where(noiseless, 0, misfit) + 2 * problem.prior_loss(theta)) / freedom
    if goal.tunes_noise:
        return (freedom * jnp.log(variance) + log_det) / 2, variance
    return -log_evidence(solved, log_det), variance


def _determinant(problem: Problem, theta: Array, at: Curvature) -> tuple[Array, Array, Array]:
    basis, gain, log_det = at.factor
    return log_det, at.rank, problem.penalty @ basis**2 @ gain


def _tune(data: Data, model: Model, solver: Solver, init: Params | None, goal: Goal) -> Fit:
    if goal.tunes_noise:
        model = dataclasses.replace(model, likelihood=model.likelihood.with_scale(np.float32(1)))
    unit, top = _range(data, model, goal)
    task = Task(data, model, goal, unit)
    factor, converged = _search(*lax.stop_gradient((task, top)))
    # Unknown noise that tends to 0 leaves the prior's own scale finite.
    noiseless = (factor == jnp.inf) & (goal.tunes_noise and goal.criterion == "evidence")
    factor = _optimal(task, jnp.where(noiseless, top, factor), noiseless.any())
    solved = solve(data, task.at(factor), solver, init)
    fit, given = solved.fit, model.prior
    assert fit.model.prior is not None and given is not None
    if goal.tunes_noise:
        variance, precision = _assess(solved, goal, noiseless.all())[1], fit.model.prior.precision
        free = _tunable(precision)
        precision = jnp.where(free, jnp.where(free, precision, 1) / variance, precision)
        noise = jnp.where(noiseless.all(), 0, jnp.sqrt(variance))
        prior = dataclasses.replace(given, precision=precision)
        tuned = Model(model.likelihood.with_scale(noise, estimated=True), prior, model.intercept)
        fit = dataclasses.replace(fit, model=tuned)
    status = jnp.where(fit.ok & ~converged, int(Status.MAX_STEPS), fit.status)
    runaway = _doubt(solved, goal) < CERTAIN
    status = jnp.where(runaway, int(Status.SEPARABLE), status)
    flat = task.at(jnp.full_like(factor, jnp.inf)).prior
    status = jnp.where(_tunable(given.precision).any(), status, int(Status.INVALID_INPUT))
    blank = jnp.where(status == Status.INVALID_INPUT, jnp.nan, 0)
    params = jax.tree.map(lambda a: a + blank, fit.params)
    model = dataclasses.replace(fit.model, prior=select(runaway, flat, fit.model.prior))
    return dataclasses.replace(fit, model=model, status=status, params=params)


def _range(data: Data, model: Model, goal: Goal) -> tuple[Array, Array]:
    """Each scale's `unit`, and the factor beyond which the prior is as good as flat."""
    problem = lax.stop_gradient(pose(model, data))
    assert model.prior is not None
    sums = by_table(lambda problem: problem.total(local, problem.origin))(problem)
    extent = problem.extent[: len(problem.rows.centre)]
    extent *= extent**2 > jnp.finfo(extent.dtype).eps * 1e3 * problem.grain[: len(extent)]
    stiffness = jnp.where(sums.stiffness > 0, sums.stiffness, problem.weight)
    natural = lax.rsqrt(stiffness) / extent
    free = _tunable(model.prior.precision)
    shape = jnp.where(free, model.prior.precision, 1).astype(natural.dtype) ** -0.5
    if goal.per_feature:
        shape = jnp.where(extent > 0, natural, 1)
    ratio = lax.stop_gradient(jnp.where(free & (extent > 0), natural / shape, jnp.nan))
    least, most = jnp.nan_to_num(jnp.nanmin(ratio), nan=1), jnp.nan_to_num(jnp.nanmax(ratio), nan=1)
    headroom = jnp.sqrt(problem.weight) * jnp.finfo(natural.dtype).eps ** -0.6
    return shape * least, most / least * headroom


@jax.jit
@precise
def _search(task: Task, top: Array) -> tuple[Array, Array]:
    """The best factor, or one for each feature, and whether the search converged."""
    goal = task.goal
    grid = jnp.geomspace(0.03, top, GRID, dtype=top.dtype)
    costs, doubts = jax.vmap(task.cost_and_doubt)(jnp.append(grid, 0))  # the top stands for inf
    risen = (costs[1:GRID] > costs[: GRID - 1]) & (doubts[1:GRID] < jnp.log(2))
    costs = costs.at[1:GRID].add(jnp.where(jnp.cumsum(risen) > 0, jnp.inf, 0))
    best = grid[jnp.argmin(costs[:GRID])]
    start = jnp.full(len(task.unit) if goal.per_feature else 1, jnp.arcsinh(best))
    if goal.per_feature:  # every feature starts with room to matter, and can still be pruned
        start = jnp.clip(start, 2, 8)

    def cost(u: Array) -> Array:
        return task.cost(jnp.abs(jnp.sinh(u if goal.per_feature else u[0])))

    u, least, converged = settle(cost, start, jnp.arcsinh(top), PATIENCE)
    factor = jnp.abs(jnp.sinh(u))
    if goal.per_feature:
        flat = (factor > jnp.finfo(top.dtype).eps ** -0.3) & (goal.criterion == "loo")
        return jnp.where(factor < NEGLIGIBLE, 0, jnp.where(flat, jnp.inf, factor)), converged
    slack = 64 * jnp.finfo(top.dtype).eps * (1 + jnp.abs(least))
    at_top, at_zero = (costs[-2:] <= least + slack) & (costs[-2:] < jnp.inf)
    factor = jnp.where(at_zero, 0, jnp.where(at_top, jnp.inf, factor[0]))
    return factor, converged | at_zero | at_top


@jax.custom_jvp
def _optimal(task: Task, factor: Array, at_limit: Array) -> Array:
    """The factor as a function of the task, by the implicit function theorem."""
    return factor


@functools.partial(_optimal.defjvp, symbolic_zeros=True)
@precise
def _optimal_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    task, found, at_limit = primals
    factor, inside = _optimal(*primals), _tunable(found) & ~at_limit
    inside &= _tunable(task.model.prior.precision) if found.ndim else True

    def slope(task: Task, change: Array) -> Array:
        def cost(change: Array) -> Array:
            moved = jnp.where(inside, factor, 1) * jnp.exp(change.reshape(found.shape))
            return task.cost(jnp.where(inside, moved, found))

        return jax.grad(cost)(change)

    zero = jnp.zeros(found.size, found.dtype)
    bend = jax.jacfwd(slope, argnums=1)(task, zero) + jnp.diag(1.0 * ~inside.ravel())
    _, push = sparse_jvp(lambda task: slope(task, zero), (task,), tangents[:1])
    response = jnp.linalg.solve(bend.astype(found.dtype), push).reshape(found.shape)
    return factor, -jnp.where(inside, factor, 0) * response
