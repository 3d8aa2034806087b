"""Whether a classifier's probabilities can be believed."""

from typing import Any

import numpy as np

from jaxlin._infer.predict import predict
from jaxlin._input.arrays import numbers
from jaxlin._input.designs import encoding_of
from jaxlin._input.tables import aligned, target_of, vector
from jaxlin._input.validity import check_encoding, check_values
from jaxlin._jax.pytree import whole_number
from jaxlin._model.families import binomial
from jaxlin._model.support import SUPPORTS
from jaxlin.plot import _canvas as canvas
from jaxlin.plot import _inputs as inputs
from jaxlin.plot._canvas import Axes

TIE_ULPS = 16  # equal rows can get predictions that differ by rounding


def calibration(
    result: Any,
    X: Any,
    y: Any = None,
    *,
    bins: int = 10,
    weights: Any = None,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The share of positive labels against the predicted probability, with 95% Wilson intervals.

    Args:
        result: A fit or a posterior, or a mapping from labels to these.
        X: Features, best held out, or a design.
        y: Their labels, or for `binomial` their (successes, trials). After a design, pass the
            design, or its `y`, which codes each class by its position.
        bins: How many groups of equal size to sort the rows into. Rows with the same prediction
            stay together, so there may be fewer.
        weights: How many times each row counts, as in `fit`.
        offset: As for `predict`.
        ax: Where to draw.
    """
    bins = whole_number("bins", bins)
    encoding = encoding_of(X, y)
    y, weights, offset = aligned(X, y=target_of(X, y), weights=weights, offset=offset)
    results, curves = inputs.labelled(result, "fit"), {}
    fits = {name: inputs.fit_of(one) for name, one in results.items()}
    grouped = all(fit and fit.model.likelihood.support == "trials" for fit in fits.values())
    for fit in () if grouped else fits.values():
        inputs.check_binary(fit)
    labels, weights = _shares(np.asarray(numbers("y", y), float), weights, grouped)
    for name, one in results.items():
        if (fit := fits[name]) and encoding is not None:  # `predict` checks the columns' part
            check_encoding(fit._encoding, encoding * [0, 1])
        inputs.check_single(one.status)
        predicted = np.asarray(predict(one, X, offset=offset))
        if predicted.shape != labels.shape:
            raise ValueError(f"y must have shape {predicted.shape}, one a row, not {labels.shape}.")
        curves[canvas.with_failures(name, one.status)] = predicted

    ax = canvas.axes(ax)
    ax.plot([0, 1], [0, 1], color=canvas.GREY, linestyle="--", linewidth=1, label="perfect")
    for name, predicted in curves.items():
        groups = _bins(predicted, weights, min(bins, len(labels)))
        count = np.array([weights[g].sum() for g in groups])
        x, share = ([weights[g] @ v[g] for g in groups] / count for v in (predicted, labels))
        color = canvas.next_color(ax)
        ax.plot(x, share, color=color, marker="o", markersize=4, label=name)
        ax.vlines(x, *_wilson(share, count), color=color, linewidth=1, alpha=0.6)
    ax.set(xlabel="predicted probability", ylabel="share of positive labels")
    canvas.legend(ax)
    return ax


def _shares(y: np.ndarray, weights: Any, grouped: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each row's share of positive labels, and how many labels it stands for."""
    if not grouped:
        weights = _weights(weights, y.size)
        return inputs.binary_labels(np.where(weights > 0, y.ravel(), 0)), weights
    y, weights = vector("y", y, len(y), shapes=((2,),)), _weights(weights, len(y))
    check_values(binomial(), np.empty((len(y), 0)), y, weights)
    y = np.where(weights[:, None] > 0, y, 0)
    return SUPPORTS["trials"].observed(y), _weights(weights * y[:, 1], len(y))


def _weights(weights: Any, n: int) -> np.ndarray:
    weights = np.ones(n) if weights is None else np.asarray(vector("weights", weights, n), float)
    if not (np.all(weights >= 0) and 0 < weights.sum() < np.inf):
        raise ValueError("weights must be finite and not negative, and some must be above 0.")
    return weights


def _bins(predicted: np.ndarray, weights: np.ndarray, count: int) -> list[np.ndarray]:
    """Rows in order of prediction, cut evenly. A cut inside a tie moves to its nearer end."""
    order = np.argsort(predicted)
    order = order[weights[order] > 0]
    ranked, n = predicted[order], len(order)
    rounding = TIE_ULPS * np.spacing(ranked[1:])
    ends = np.r_[0, 1 + np.flatnonzero(np.diff(ranked) > rounding), n]
    below = np.r_[0, np.cumsum(weights[order])][ends]
    even = below[-1] * np.arange(1, count) / count
    cuts = ends[np.searchsorted((below[:-1] + below[1:]) / 2, even, side="right")]
    return np.split(order, np.setdiff1d(cuts, [0, n]))


def _wilson(share: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    k = 1.96**2 / count
    reach = np.sqrt(k * share * (1 - share) + k**2 / 4)
    return (share + k / 2 - reach) / (1 + k), (share + k / 2 + reach) / (1 + k)
