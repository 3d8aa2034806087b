"""`likelihood`: declaring a density, with the checks of what is declared."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxlin._jax.pytree import whole_number
from jaxlin._model.hyper import check_hyper, hyperparameter, names_in
from jaxlin._model.likelihood import Likelihood, RowFunction
from jaxlin._model.support import SUPPORTS


def likelihood(
    log_prob: RowFunction,
    *,
    hyper: Mapping[str, Any] | None = None,
    mean: RowFunction | None = None,
    support: str = "real",
    quadratic: bool = False,
    positive: Sequence[str] = (),
    cdf: RowFunction | None = None,
    smoothed: RowFunction | None = None,
    estimate: Sequence[str] = (),
    targets: int = 1,
    scores: int = 1,
    log_concave: bool = False,
    limits: Sequence[str] = (),
    noise: str | None = None,
    variance: RowFunction | None = None,
    response: RowFunction | None = None,
    saturated: RowFunction | None = None,
    dispersion: str | None = None,
    shift_invariant: bool = False,
    reference: int | None = None,
) -> Likelihood:
    """Make a likelihood from the log-density of one row.

    Only `log_prob` is needed. A verb that needs more says which argument to add. Define the
    functions once, outside any loop: a new function object compiles anew.

    Args:
        log_prob: `log_prob(score, y, **hyper)`, written with `jax.numpy`.
        hyper: Hyperparameters by name. They can be mapped over and differentiated. `None` is one
            number to estimate.
        mean: `mean(score, **hyper)`, the expected response. `predict` needs it.
        support: "real", "positive", "count", "binary" (`log_prob` receives labels as 0/1),
            "classes" (it receives a row of probabilities), or for two targets "trials"
            (successes, trials) or "weighted" (value, precision). "binary" implies Bernoulli's
            variance and deviance: for a density of fractions, such as a beta, say "positive".
        quadratic: Whether `log_prob` is quadratic in the score, so that `exact()` applies.
        positive: The hyperparameters that are invalid unless above zero.
        cdf: `cdf(score, y, **hyper)`. It gives intervals for a new observation.
        smoothed: For a density with a kink, `smoothed(score, y, width, **hyper)`: a smooth one
            that tends to it as `width` falls to 0. `fit` passes that by name.
        estimate: The hyperparameters to fit with the coefficients. Their values in `hyper` give
            the shape and the start.
        targets: How many numbers make one row's target. With m > 1, `y` is (n, m).
        scores: How many scores a row has. With K > 1, `coef` is (d, K).
        log_concave: Whether `−log_prob` is convex in the score.
        limits: The positive hyperparameters for which `inf` is valid, and gives the limit.
        noise: The hyperparameter that is the scale of additive noise, in the units of `y`. An
            estimate of it starts from the residuals, unless `hyper` gives a start other than 1.
        variance: `variance(score, y, **hyper)`, that of the response, for Pearson's residuals.
        response: `response(y)`, the observed counterpart of `mean`, if that is not `y` itself.
        saturated: `saturated(y, **hyper)`, the highest `log_prob` of any score, for the deviance.
        dispersion: The hyperparameter that the deviance and Pearson's statistic take as 1.
        shift_invariant: Whether adding one number to all K scores changes nothing, as in softmax.
        reference: The score that is held at 0.

    Examples:
        >>> import jax
        >>> def probit(score, y):
        ...     return jax.scipy.special.log_ndtr((2 * y - 1) * score)
        >>> own = likelihood(probit, mean=jax.scipy.special.ndtr, support="binary")
        >>> round(float(own.log_prob(0.0, 1)), 4)
        -0.6931
    """
    if not callable(log_prob):
        raise TypeError(f"log_prob must be a function of (score, y), not {log_prob!r}.")
    targets, scores = whole_number("targets", targets), whole_number("scores", scores)
    _check_shapes(support, targets, scores, reference)
    values = {k: v if v is None else hyperparameter(k, v) for k, v in (hyper or {}).items()}
    if smoothed is not None and "width" in values:
        raise ValueError("smoothed receives its own width by that name. Rename the one in hyper.")
    made = Likelihood(
        values,
        log_prob,
        support,
        bool(quadratic),
        marked=tuple(sorted(set(names_in("estimate", estimate, values)))),
        targets=targets,
        scores=scores,
        log_concave=bool(log_concave or quadratic),
        positive=names_in("positive", positive, values),
        limits=names_in("limits", limits, values),
        noise=noise and names_in("noise", noise, values)[0],
        dispersion=dispersion and names_in("dispersion", dispersion, values)[0],
        shift_invariant=bool(shift_invariant),
        reference=reference,
        mean=mean,
        cdf=cdf,
        smoothed=smoothed,
        variance=variance,
        response=response,
        saturated=saturated,
        may_vanish=not quadratic,
    )
    check_hyper(values, made.positive, made.limits)
    names = made.estimate or tuple(values.keys() & {"scale"})
    if quadratic and noise is None and len(names) == 1 and _is_a_deviation(made, names[0]):
        return made.replace(noise=names[0])
    return made


def _check_shapes(support: str, targets: int, scores: int, reference: int | None) -> None:
    if support not in SUPPORTS:
        raise ValueError(f"support must be one of {tuple(SUPPORTS)}, not {support!r}.")
    if support in ("trials", "weighted") and targets != 2:
        raise ValueError(f'support="{support}" has two numbers a row, so it needs targets=2.')
    if support == "binary" and targets > 1:
        raise ValueError(
            'support="binary" has one label a row. For several, say support="count", or map '
            "bernoulli() over them with jax.vmap."
        )
    if support == "classes" and scores < 2:
        raise ValueError('support="classes" needs a score for each class: give scores=2 or more.')
    if reference is not None and (scores == 1 or reference not in range(scores)):
        raise ValueError(f"reference must be one of several scores, from 0 to {scores - 1}.")


def _is_a_deviation(made: Likelihood, name: str) -> bool:
    """Whether this hyperparameter acts as a Gaussian's standard deviation does.

    A `scale` of `None` may leave out its `−log scale`, and is taken on trust if it cannot be tried.
    """
    by_convention = name == "scale" and made.unknown
    if made.scores > 1 or np.ndim(made.hyper[name]):
        return False
    # At 1, another hyperparameter could hide that it is the exponent of this one.
    others = {key: np.full(np.shape(v), 1.25, np.float32) for key, v in made.hyper.items()}
    y, score = np.full(made.target_shape, 0.75, np.float32), np.float32(0.25)
    try:
        with jax.core.eval_context():
            (loss, g, h), (wider_loss, _, wider_h) = (
                map(float, made.replace(hyper=others | {name: np.float32(value)}).terms(score, y))
                for value in (1, 2)
            )
    except Exception:  # it may close over a tracer, or need float64; a fit reports a real fault
        return by_convention
    normaliser = wider_loss - loss + 3 / 8 * g**2 / (h or np.nan)
    miss = min(abs(normaliser - np.log(2)), abs(normaliser) if by_convention else np.inf)
    return bool(abs(4 * wider_h - h) < 1e-4 * h and miss < 1e-4)
