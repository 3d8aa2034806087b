"""Fitting data that arrives in batches: the same plan and driver, with Python making the passes.

Several models share each pass. So a fit stops when it needs a sum that it lacks, and starts again
once the pass has been made. It then finds its earlier sums remembered, and gets one pass further.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, overload

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxlin._fit.cautions import check_cancellation, check_total_weight
from jaxlin._fit.report import report
from jaxlin._fit.result import Fit
from jaxlin._fit.solve import Request, solve
from jaxlin._fit.solvers import DEFAULT
from jaxlin._input.batches import UNTRACEABLE, Batches
from jaxlin._input.data import Data, Input
from jaxlin._jax.pytree import Static, traced
from jaxlin._jax.stages import stage
from jaxlin._jax.tracing import building
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import Model, Params, check_model, in_order
from jaxlin._model.support import SUPPORTS
from jaxlin._problem import statistics
from jaxlin._problem.assemble import Form, assemble, rows_of, working_model
from jaxlin._problem.curvature import check_curvature_fits
from jaxlin._problem.problem import Problem
from jaxlin._problem.totals import Running, combine
from jaxlin._warnings import warn


@overload
def fit_stream(
    model: Model,
    batches: Callable[[], Iterable],
    *,
    init: Params | None = None,
    progress: bool | None = None,
) -> Fit: ...
@overload
def fit_stream(
    model: Sequence[Model],
    batches: Callable[[], Iterable],
    *,
    init: Params | None = None,
    progress: bool | None = None,
) -> list[Fit]: ...
def fit_stream(
    model: Model | Sequence[Model],
    batches: Callable[[], Iterable],
    *,
    init: Params | None = None,
    progress: bool | None = None,
) -> Fit | list[Fit]:
    """`fit` for data larger than memory, in O(batch × d + d²).

    A well-conditioned Gaussian fit takes two passes, and others take one pass a Newton step.

    Args:
        model: A model with a smooth likelihood, or a list of them, which share the passes.
        batches: A function that returns a fresh iterator of `(X, y[, weights[, offset]])`, or
            of designs.
            Batches may differ in size and order, but every pass must give the same rows.
        init: Where every model starts. Checking that it is not hopeless can take a pass.
        progress: Whether to show a bar. `None` shows one for a long pass.

    Examples:
        >>> import jaxlin as jl
        >>> parts = [([[1], [2]], [1, 3]), ([[4]], [3])]
        >>> result = jl.fit_stream(jl.Model(jl.gaussian()), lambda: iter(parts))
        >>> round(float(result.coef[0]), 4)
        0.5714
    """
    models: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
    if building() or traced((models, init)):
        raise TypeError(UNTRACEABLE)
    for each in models:
        check_model(each, None)
        if each.likelihood.smoothed is not None:
            raise ValueError("fit_stream needs a smooth likelihood. Use huber() for laplace().")
    stream = Batches(batches, models, progress)
    jobs = [_Job(each, stream, init) for each in models]
    while active := [job for job in jobs if job.result is None]:
        for chunk in stream:
            for job in active:
                job.absorb(chunk)
        for job in active:
            job.end_pass()
    if len(stream.offsets) > 1:
        warn("Only some batches have an offset. If 0 is meant for the rest, pass it.")
    fits = [job.result for job in jobs if job.result is not None]
    for job, result in zip(jobs, fits, strict=True):
        targets = job.statistics[1]
        report(result, result.model, None, counts=functools.partial(np.asarray, targets.observed))
        check_cancellation(stream.sample(), result)
        if result.model.prior is not None:
            check_total_weight(float(targets.weight), float(targets.rows))
    return fits if isinstance(model, list | tuple) else fits[0]


class _NeedsPass(Exception):
    """Its arguments are those of the `Problem.total` that cannot be answered yet."""


class _Job:
    """One model's way through the passes. The first also gathers the rows' statistics."""

    def __init__(self, model: Model, stream: Batches, init: Params | None) -> None:
        self.model, self.stream, self.init = model, stream, init
        self.result: Fit | None = None
        self.remembered: list[Any] = []
        self.statistics: Any = None
        self.sums: Any = None

    def absorb(self, chunk: Data) -> None:
        if self.statistics is None:
            d = chunk.X.shape[1]
            check_model(self.model, d)
            assert self.stream.first is not None
            self.model = in_order(self.model, self.stream.first.names)
            self.likelihood, self.prior = working_model(self.model)
            self.form = Static(Form(self.model.intercept, self.prior.isotropic))
            check_curvature_fits(d, d, self.likelihood.scores, chunk.X.dtype)
            self.anchor, self.empty = (
                np.asarray(chunk.X)[0].copy(),
                jax.tree.map(lambda a: np.asarray(a)[:0].copy(), chunk),
            )
        first = self.statistics is None
        if self.stream.passes == 1:
            self.statistics = _gather(self.likelihood, chunk, self.anchor, self.statistics)
        if first:  # begin about this chunk's centre, the best known so far
            self.problem = self._assembled()
            self._resume()
        if self.result is None:
            jax.block_until_ready(self.sums)  # or a fast source would queue every chunk in memory
            problem, fn, *args = self.wanted
            self.sums = _add_chunk(Partial(fn), problem, chunk, args, self.sums)

    def end_pass(self) -> None:
        self.remembered.append(self.sums and self.sums.total)
        if self.stream.passes == 1:
            if self.statistics[1].coding.mixed:
                raise ValueError(
                    f"y mixes −1 with other codings across batches. {SUPPORTS['binary'].rule}"
                )
            early, self.problem = self.problem, self._assembled()
            gap = np.abs(np.asarray(early.rows.centre) - np.asarray(self.problem.rows.centre))
            if np.all(gap <= np.asarray(early.column_max)):
                column_max = np.asarray(self.problem.column_max) + gap
                self.problem = self.problem.replace(
                    rows=early.rows, level=early.level, column_max=column_max
                )
            else:  # the first chunk was far from typical, so its sums would lose digits
                self.remembered.clear()
        self._resume()

    def _assembled(self) -> Problem:
        return _assemble(
            self.likelihood, self.prior, self.empty, self.anchor, self.statistics, self.form
        )

    def _resume(self) -> None:
        assert self.stream.first is not None
        sums, self.sums, self.result = iter(self.remembered), None, None

        def total(*wanted: Any) -> Any:
            for found in sums:
                return found
            raise _NeedsPass(*wanted)

        table = self.stream.first._replace(offset=0 if any(self.stream.offsets) else None)
        given = Input(self.empty, table, self.stream.rows or 1, len(self.anchor))
        init = None if self.init is None else given.checked("init", self.init, self.model)
        asked = Request(self.model, given, DEFAULT, init)
        try:
            self.result = solve(asked, self.problem.replace(stream=total)).fit(given)
        except _NeedsPass as stop:
            self.wanted = stop.args


@stage
def _gather(likelihood: Likelihood, chunk: Data, anchor: Array, so_far: Any) -> Any:
    rows = rows_of(likelihood, chunk, False)
    found = statistics.columns(rows.X, rows.weights, anchor), statistics.targets(likelihood, rows)
    return found if so_far is None else combine(so_far, found)


@stage
def _assemble(
    likelihood: Any, prior: Any, empty: Data, anchor: Array, found: Any, form: Static
) -> Problem:
    rows, (columns, targets) = rows_of(likelihood, empty, form.value.intercept), found
    return assemble(likelihood, prior, rows, None, anchor, columns, targets, form.value)


@stage
def _add_chunk(fn: Callable, problem: Problem, chunk: Data, args: list, so_far: Any) -> Any:
    y = problem.likelihood.coded(jax.numpy, chunk.y)
    rows = problem.rows.replace(X=chunk.X, y=y, weights=chunk.weights, offset=chunk.offset)
    sums = problem.replace(rows=rows).total(fn, *args)
    return Running.of(sums) if so_far is None else so_far.plus(sums)
