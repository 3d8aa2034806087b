"""Losses and links as functions of one number. These pictures need no data."""

from collections.abc import Callable, Mapping
from itertools import cycle
from typing import Any

import jax
import numpy as np

from jaxlin import losses
from jaxlin.plot import _canvas as canvas
from jaxlin.plot import _inputs as inputs
from jaxlin.plot._canvas import Axes

Loss = Callable[[Any, Any], Any]
RESOLUTION = 601


def loss_curves(
    functions: Loss | Mapping[str, Loss] | None = None,
    *,
    y: float = 0.0,
    reach: float = 3.0,
    ax: Axes | None = None,
) -> Axes:
    """Losses against the score, for one target.

    Args:
        functions: An `f(score, y)`, such as those in `jaxlin.losses`, or a mapping from labels
            to them. The default is squared against absolute loss.
        y: The target. Use 1 for a classifier's losses: the score is then the margin.
        reach: The scores run this far on each side of 0.
        ax: Where to draw.
    """
    if functions is None:
        functions = {"squared": losses.squared, "absolute": losses.absolute}
    named = inputs.labelled(functions, getattr(functions, "__name__", "loss"))
    if not all(map(callable, named.values())):
        raise TypeError("functions must be an f(score, y), or a mapping from labels to them.")
    scores = np.linspace(-reach, reach, RESOLUTION)
    ax = canvas.axes(ax)
    for (label, function), dashes in zip(named.items(), cycle(["-", "--", "-.", ":"])):
        values = function(scores, np.full_like(scores, y))
        ax.plot(scores, values, color=canvas.next_color(ax), linestyle=dashes, label=label)
    ax.set(xlabel=f"score, when y = {y:g}", ylabel="loss")
    canvas.legend(ax)
    return ax


def sigmoid(*, ax: Axes | None = None) -> Axes:
    """The sigmoid beside the step of the sign rule, which it softens."""
    scores = np.linspace(-6, 6, RESOLUTION)
    ax = canvas.axes(ax)
    ax.plot(scores, jax.nn.sigmoid(scores), color=canvas.BLUE, label="sigmoid")
    ax.plot([-6, 0, 0, 6], [0, 0, 1, 1], color=canvas.ORANGE, linestyle="--", label="sign rule")
    ax.set(xlabel="score", ylabel="probability of the positive class")
    canvas.legend(ax)
    return ax


def cross_entropy(*, ax: Axes | None = None) -> Axes:
    """Cross-entropy against confidence, for each label: being sure and wrong costs most."""
    p = np.linspace(0.005, 0.995, RESOLUTION)
    ax = canvas.axes(ax)
    ax.plot(p, -np.log(p), color=canvas.BLUE, label="positive label")
    ax.plot(p, -np.log1p(-p), color=canvas.ORANGE, linestyle="--", label="negative label")
    ax.set(xlabel="predicted probability of the positive class", ylabel="cross-entropy")
    canvas.legend(ax)
    return ax
