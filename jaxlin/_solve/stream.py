"""Fitting data that arrives in batches: the same solver steps, driven by Python."""

import dataclasses
import functools
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, NamedTuple, overload

import jax
import jax.numpy as jnp

from jaxlin._input.data import LABEL_RULES, Data
from jaxlin._input.limits import check_size
from jaxlin._linalg.lanes import precise
from jaxlin._linalg.rows import combine
from jaxlin._linalg.subspace import preconditioner
from jaxlin._model.model import Model, Params, check_model, noise_is_free
from jaxlin._solve import careful, exact, minimise, newton
from jaxlin._solve.batches import Batches
from jaxlin._solve.compiling import compiled
from jaxlin._solve.fit import Fit, noise_scale, package
from jaxlin._solve.local import local, local_and_hessian
from jaxlin._solve.problem import Census, Problem, assemble, census_of, rows_of
from jaxlin._solve.space import root, space_from
from jaxlin._solve.status import report


class Request(NamedTuple):
    """Asks for `problem.total(fn, *args)`, with the whole stream as the problem's rows."""

    fn: Callable[..., Any]
    problem: Problem
    args: tuple = ()


@overload
def fit_stream(
    model: Model, batches: Callable[[], Iterable], *, progress: bool | None = None
) -> Fit: ...
@overload
def fit_stream(
    model: Sequence[Model], batches: Callable[[], Iterable], *, progress: bool | None = None
) -> list[Fit]: ...
def fit_stream(
    model: Model | Sequence[Model], batches: Callable[[], Iterable], *, progress: bool | None = None
) -> Fit | list[Fit]:
    """`fit` for data larger than memory, in O(batch × d + d²).

    A well-conditioned Gaussian fit takes two passes, and others take one pass a Newton step.

    Args:
        model: A model with a smooth likelihood, or a list of them, which share the passes.
        batches: A function that returns a fresh iterator of `(X, y[, weights[, offset]])`.
            Batches may differ in size and order, but every pass must give the same rows.
        progress: Whether to show a bar. `None` shows one for a long pass.

    Examples:
        >>> import jaxlin as jl
        >>> parts = [([[1], [2]], [1, 3]), ([[4]], [3])]
        >>> result = jl.fit_stream(jl.Model(jl.gaussian()), lambda: iter(parts))
        >>> round(float(result.coef[0]), 4)
        0.5714
    """
    models: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
    for each in models:
        check_model(each, None)
        if each.likelihood.smoothed is not None:
            raise ValueError("fit_stream needs a smooth likelihood. Use huber() for laplace().")
    stream = Batches(batches, {each.likelihood.support for each in models}, progress)
    jobs = [_Job(each, stream) for each in models]
    while active := [job for job in jobs if job.result is None]:
        for chunk in stream:
            for job in active:
                job.absorb(chunk)
        for job in active:
            job.advance()
    fits = [job.result for job in jobs if job.result is not None]
    for result in fits:
        report(result.status, result.model, None)
    return fits if isinstance(model, list | tuple) else fits[0]


class _Job:
    """One model's way through the passes. The first pass also takes the census."""

    def __init__(self, model: Model, stream: Batches) -> None:
        self.model, self.stream = model, stream
        self.plan: Generator[Request, Any, Fit] | None = None
        self.result: Fit | None = None
        self.sums: Any = None
        self.census: Any = None

    def absorb(self, chunk: Data) -> None:
        if self.stream.passes == 1:
            self.census = _count(self.model, chunk, self.census)
        if self.plan is None:
            d = chunk.X.shape[1]
            check_model(self.model, d)
            check_size((d, d), chunk.X.dtype, purpose="fit_stream", remedy="Use fewer features.")
            self.sample = jax.tree.map(lambda column: column[:1], chunk)
            self.plan = self._plan()
            self.request = next(self.plan)
        jax.block_until_ready(self.sums)  # or a fast source would queue every chunk in memory
        fn, problem, args = self.request
        self.sums = _add_chunk(fn, problem, chunk, args, self.sums)

    def advance(self) -> None:
        assert self.plan is not None
        if self.model.likelihood.support == "binary" and self.census.minus & self.census.unsigned:
            raise ValueError(
                f"y mixes −1 with other codings across batches. {LABEL_RULES['binary']}"
            )
        try:
            self.request, self.sums = self.plan.send(self.sums), None
        except StopIteration as end:
            self.result = end.value

    def _problem(self, centre: jax.Array | None = None) -> Problem:
        """The problem as far as the census has got, with one row to stand for the stream."""
        return _assemble(self.model, self.sample, self.census, centre)

    def _plan(self) -> Generator[Request, Any, Fit]:
        """`minimise`, with every sum over rows yielded so that models can share the passes."""
        problem = self._problem()  # about the first chunk's centre, the best known so far
        centre, start = problem.rows.centre, problem.origin
        if minimise.starts_from_least_squares(problem):
            squares = minimise.as_least_squares(problem, jnp.ones_like(problem.weight))
            measured = yield Request(local_and_hessian, squares, (start,))
            candidate = compiled(exact.steadied)(self._problem(centre), measured)
            saved = yield Request(minimise.loss_saved, problem, (candidate,))
            start = minimise.better_start(problem, candidate, saved)

        fast = newton.init(start)
        while not fast.done:
            measured = yield Request(newton.measure, problem, (fast,))
            problem = self._problem(centre)
            fast = compiled(newton.step)(problem, fast, measured)
        solution, rss = minimise.from_attempt(problem, newton.finish(fast)), measured[0].misfit

        if problem.valid and not fast.certified:
            first_guess, problem = problem.to_params(start), self._problem()
            triangle, inverse = compiled(preconditioner)((yield Request(root, problem)).matrix())
            whitened = (yield Request(root, problem, (inverse,))).matrix()
            space = compiled(space_from)(problem, compiled(jnp.matmul)(whitened, triangle))
            state = careful.init(problem, space, problem.to_theta(first_guess))
            while careful.unfinished(state, minimise.MAX_STEPS):
                sums = yield Request(careful.measure, problem, (state,))
                state = compiled(careful.step)(problem, state, sums)
            solution = compiled(careful.finish)(problem, space, state)
            if noise_is_free(self.model):
                rss = (yield Request(local, problem, (solution.theta,))).misfit
        return self._fit(problem, minimise.judged(solution, problem.valid), rss)

    def _fit(self, problem: Problem, solution: careful.Solution, rss: jax.Array) -> Fit:
        assert self.stream.first is not None
        data = dataclasses.replace(self.stream.first, offset=0 if self.stream.has_offset else None)
        coef = problem.to_params(solution.theta).coef
        params = Params(coef, solution.intercept if self.model.intercept else None)
        noise = noise_scale(solution, rss, problem.weight) if noise_is_free(self.model) else None
        return package(self.model, data, problem, solution, params, noise)


@jax.jit
@precise
def _count(model: Model, chunk: Data, so_far: Census | None) -> Census:
    census = census_of(model.likelihood.support, rows_of(chunk, model.intercept))
    return census if so_far is None else combine(so_far, census)


@jax.jit
def _assemble(model: Model, sample: Data, census: Census, centre: jax.Array | None) -> Problem:
    return assemble(model, rows_of(sample, model.intercept), census, centre)


@functools.partial(jax.jit, static_argnums=0)
@precise
def _add_chunk(fn: Callable, problem: Problem, chunk: Data, args: tuple, so_far: Any) -> Any:
    rows = rows_of(chunk, problem.rows.intercept)
    rows = dataclasses.replace(rows, y=problem.likelihood.coded(rows.y), centre=problem.rows.centre)
    sums = problem.replace(rows=rows).total(fn, *args)
    return sums if so_far is None else combine(so_far, sums)
