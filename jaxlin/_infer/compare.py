"""Comparing nested models: the F test, and the likelihood ratio."""

from typing import Any

import numpy as np

from jaxlin._infer.distributions import joint_tail
from jaxlin._infer.table import Summary
from jaxlin._infer.wald import Test
from jaxlin._jax.pytree import placed, traced
from jaxlin._jax.stages import glue
from jaxlin._model.model import estimates_noise
from jaxlin._model.support import SUPPORTS
from jaxlin._warnings import warn

LONG_SUM = 1e-10  # the rounding of a total in float64, which unlike float32 has no compensation
OTHER_ROWS = (
    "The two summaries are not of the same rows: their {} differ. Fit both models to the same y "
    'and weights. With missing="drop", first drop the rows that either formula would.'
)


def compare(smaller: Summary, larger: Summary) -> Test:
    """Test whether a model needs what a larger one adds, from their summaries.

    It is the F test if least squares estimated its noise, and else the likelihood ratio. That the
    first model is nested in the second is your claim. If it lies on the second's boundary, as
    `poisson()` does for `negative_binomial()`, the p-value is about twice too large.

    Examples:
        >>> import jaxlin as jl, numpy as np
        >>> x, y, line = np.arange(5.0)[:, None], [0, 2, 1, 4, 3], jl.Model(jl.gaussian())
        >>> jl.compare(jl.summary(line, x[:, :0], y), jl.summary(line, x, y))
        F 5.3333 on 1 df, p-value 0.104
    """
    _check_kinds(smaller, larger)
    test, same_n, same_y, worse, blurred = _compared(smaller, larger)
    if traced(test):
        return test
    if not np.all(same_n & same_y):
        raise ValueError(OTHER_ROWS.format("targets" if np.all(same_n) else "numbers of rows"))
    if np.any((test.df <= 0) & np.asarray(smaller.ok) & np.asarray(larger.ok)):
        raise ValueError(
            "The second model has no more parameters than the first, so the first is not nested "
            "in it. Give the smaller model first. For models that are not nested, compare aic."
        )
    if larger.fit._has_offset and not smaller.fit._has_offset:
        warn(
            "Only the larger model has an offset, so the smaller is not nested in it, unless its "
            "coefficients can undo that. Give both the offset."
        )
    if np.any(worse):
        warn("The larger model fits worse, so the smaller is not nested in it.")
    if np.any(blurred):
        warn(
            "With so many rows, float32 rounds the log-likelihoods by a good part of their "
            "difference. Use 64-bit mode, or larger.test(terms)."
        )
    if smaller._style.sandwich or larger._style.sandwich:
        warn(
            "compare relies on the likelihood, and ignores sandwich and clustered errors. To "
            "allow for those, use larger.test(terms)."
        )
    return placed(test)


def _check_kinds(smaller: Any, larger: Any) -> None:
    for table in (smaller, larger):
        if not isinstance(table, Summary):
            raise TypeError(f"compare takes two results of summary, not a {type(table).__name__}.")
        if table.fit.model.prior is not None:
            raise ValueError(
                "compare is for maximum likelihood. Under a prior, compare posterior's "
                "log_evidence, or loo's mean_loss."
            )
    first, second = (table.fit.model.likelihood for table in (smaller, larger))
    if SUPPORTS[first.support].continuous != SUPPORTS[second.support].continuous:
        raise ValueError(
            "One likelihood is a density and the other a probability, so neither is nested in the "
            "other. Compare their predictions with cross_validate."
        )
    if first.target_shape != second.target_shape:
        raise ValueError(OTHER_ROWS.format("targets"))


@glue
def _compared(xp: Any, smaller: Summary, larger: Summary) -> tuple[Any, ...]:
    """The test, and whether: n agrees, y agrees, the larger is worse, and rounding blurs it."""
    n, dtype = larger.n, larger.n.dtype
    eps = max(np.finfo(table.n.dtype).eps for table in (smaller, larger))
    summed = max(16 * eps, LONG_SUM)  # any looser, and float32 would miss a dropped row
    same_n = abs(smaller.n - n) <= summed * n
    # Each column of y has its own units and origin.
    ours, theirs = (t._details.moments.reshape(*t.n.shape, 3, -1) for t in (smaller, larger))
    allowed = 4 * summed * theirs[..., 1:2, :] + 64 * eps * abs(theirs[..., :1, :])
    same_y = (abs(ours - theirs) <= allowed).all(axis=(-2, -1))

    df = xp.round(larger.dof + larger._hyper_count - smaller.dof - smaller._hyper_count)
    noisy = estimates_noise(smaller.fit.model) and estimates_noise(larger.fit.model)
    ratio, size = _ratio(xp, smaller, larger, noisy)
    worse, blurred = ratio < -1e3 * eps * (size + n), 2 * eps * size > xp.maximum(ratio, 1) / 10
    statistic, freedom = xp.maximum(ratio, 0), None
    if noisy:
        freedom = n - larger.dof
        statistic = xp.expm1(statistic / n) * freedom / df  # RSS₀ / RSS₁ is exp(ratio / n)
    usable = same_n & same_y & (df > 0) & ~larger._details.exact
    statistic = xp.where(usable, statistic, np.nan).astype(dtype)
    p_value = joint_tail(xp, statistic, df, freedom).astype(dtype)
    df, name = xp.nan_to_num(df).astype(np.int32), "χ²" if freedom is None else "F"
    return Test(statistic, df, p_value, _name=name), same_n, same_y, worse, blurred & usable


def _ratio(xp: Any, smaller: Summary, larger: Summary, noisy: bool) -> tuple[Any, Any]:
    """Twice the gain in log-likelihood, and the size of the terms whose rounding it has.

    Least squares' sums of squares give it without the n·log(unit of y) that both totals hold.
    """
    first, second = (table.fit.model.likelihood for table in (smaller, larger))
    if noisy and first.density == second.density and first.scores == 1:
        return larger.n * xp.log(smaller.deviance / larger.deviance), larger.n
    return 2 * (larger.log_likelihood - smaller.log_likelihood), abs(larger.log_likelihood)
