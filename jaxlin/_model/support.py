"""The targets that a likelihood can explain.

The functions use only operators and `xp`, so they serve NumPy on the host and JAX in a stage.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

RAREST = 1e-4  # the least share of a class, or mean count, that a solver starts from


def identity(xp: Any, mean: Any) -> Any:
    return mean


class Support(NamedTuple):
    """A kind of target.

    Attributes:
        contains: Whether each finite target is allowed.
        rule: What to tell a user whose target is not.
        observed: Each coded target as one number, whose mean `link` turns into a typical score.
        link: The usual link. It only chooses where solvers start, so it need not be the true one.
        near: Targets that are typical, given that mean. A score that rules one out is no start.
        continuous: Whether the likelihood is a density, and not a probability.
        tells: Whether each target says anything of its score, if some may not.
        columns: What to tell a user whose `y` has the wrong number of columns.
    """

    contains: Callable[[Any], Any]
    rule: str
    observed: Callable[[Any], Any] = lambda y: y
    link: Callable[[Any, Any], Any] = identity
    near: Callable[[Any, Any], Any] = lambda xp, mean: xp.stack([xp.floor(mean), xp.ceil(mean)])
    continuous: bool = False
    tells: Callable[[Any], Any] | None = None
    columns: str = ""


def _whole(y: Any) -> Any:
    return (y >= 0) & (y % 1 == 0)


def _logit(xp: Any, share: Any) -> Any:
    share = xp.clip(share, RAREST, 1 - RAREST)
    return xp.log(share / (1 - share))


def _log(xp: Any, mean: Any) -> Any:
    return xp.log(xp.where(mean > 0, mean, RAREST))


def _are_classes(y: Any) -> Any:
    return (y >= 0).all(axis=-1) & (abs(y.sum(axis=-1) - 1) < 1e-4)


SUPPORTS = {
    "real": Support(lambda y: y == y, "", continuous=True),
    "binary": Support(
        lambda y: (y == -1) | ((y >= 0) & (y <= 1)),
        "Labels must be 0/1, booleans, ±1, or fractions in [0, 1], in one coding. "
        "Recode them, as in y == positive_class. For more classes use categorical().",
        link=_logit,
        columns="For rows of (successes, trials), use binomial().",
    ),
    "count": Support(
        _whole,
        "Counts must be whole numbers of at least 0. For rates, pass the counts with "
        "offset=log(exposure).",
        link=_log,
    ),
    "positive": Support(
        lambda y: y > 0,
        "It must be above 0.",
        link=_log,
        near=lambda _, mean: mean[None],
        continuous=True,
    ),
    "trials": Support(
        lambda y: _whole(y).all(axis=-1) & (y[..., 0] <= y[..., 1]),
        "Each row must be (successes, trials): whole numbers, with 0 ≤ successes ≤ trials.",
        observed=lambda y: y[..., 0] / (y[..., 1] + (y[..., 1] == 0)),
        link=_logit,
        near=lambda xp, mean: xp.array([[1, 2]], mean.dtype),
        tells=lambda y: y[..., 1] > 0,
        columns="They are (successes, trials). For one label a row, use bernoulli().",
    ),
    "weighted": Support(
        lambda y: y[..., 1] > 0,
        "Each row must be (value, precision), with a precision above 0.",
        observed=lambda y: y[..., 0],
        continuous=True,
        columns="They are (value, precision): in a formula, write pair(value, precision).",
    ),
    "classes": Support(
        _are_classes,
        "Labels must be whole numbers from 0 to classes − 1, or rows of probabilities that sum "
        "to 1. jaxlin.frames.design encodes text labels.",
        link=lambda xp, shares: _log(xp, shares) - _log(xp, shares).mean(),
    ),
}


def by_row(flags: Any, ndim: int) -> Any:
    """Whether all of each row's flags hold, where the rows take up `ndim` dimensions."""
    return flags.all(axis=tuple(range(ndim, flags.ndim))) if flags.ndim > ndim else flags


def outside(support: str, y: Any) -> Any:
    """Which rows hold a target that none may. Whether −1 may stand beside the rest is apart."""
    return ~(by_row(abs(y) < np.inf, 1) & by_row(SUPPORTS[support].contains(y), 1))


class Coding(NamedTuple):
    """What binary labels show of their coding. Each flag of two tables combines by `or`."""

    minus: Any  # some row with weight has the label −1
    unsigned: Any  # some row with weight has a label other than ±1
    any_minus: Any

    @property
    def mixed(self) -> Any:
        return self.minus & self.unsigned

    @property
    def signed(self) -> Any:
        return self.any_minus & ~self.unsigned


def coding(support: str, y: Any, live: Any) -> Coding:
    if support != "binary":
        return Coding(*[np.bool_(False)] * 3)
    return Coding((live & (y == -1)).any(), (live & (abs(y) != 1)).any(), (y == -1).any())
