"""What do outliers do to squared, Huber and absolute loss?

Fits a line to noisy points, of which a growing share have been thrown far upwards, and measures
the distance from the true slope and intercept.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

import jaxlin as jl
from experiments._common import Report, finish, lane, panels, printed, start

ROWS, REPEATS = 100, 100
SLOPE, INTERCEPT, THROW = 2.0, 1.0, 20.0
SHARES = np.array([0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4])
SHOWN = 5  # the position in SHARES of the example
LIKELIHOODS = {"squared": jl.gaussian, "Huber": jl.huber, "absolute": jl.laplace}


class Runs(NamedTuple):
    """Fits over repeats and shares for each loss, and the data of one of them."""

    sweeps: dict[str, Any]
    example: tuple[Array, Array]


def sample(key: Array, share: Any) -> tuple[Array, Array]:
    x, noise, throw = jax.random.normal(key, (3, ROWS))
    thrown = jnp.arange(ROWS) < jnp.round(share * ROWS)
    return x[:, None], INTERCEPT + SLOPE * x + noise + thrown * THROW * (1 + throw / 4)


def measure(seed: int) -> Runs:
    keys = jax.random.split(jax.random.key(seed), REPEATS)

    def fits(model: jl.Model) -> Any:
        axes = {"key": keys, "share": SHARES}
        return jl.sweep(lambda key, share: jl.fit(model, *sample(key, share)), axes)

    sweeps = {name: fits(jl.Model(make(scale=1.0))) for name, make in LIKELIHOODS.items()}
    return Runs(sweeps, sample(keys[0], SHARES[SHOWN]))


def distance(fit: jl.Fit) -> np.ndarray:
    return np.hypot(fit.coef[..., 0] - SLOPE, fit.intercept - INTERCEPT)


def loss_of(likelihood: Any) -> Any:
    return lambda score, y: likelihood.log_prob(y, y) - likelihood.log_prob(score, y)


def report(runs: Runs) -> Report:
    figure, (shapes, example, errors) = panels(1, 3)
    losses = {name: loss_of(make(scale=1.0)) for name, make in LIKELIHOODS.items()}
    jl.plot.loss_curves(losses, ax=shapes).set_title("The losses")
    lines = {name: lane(grid.values, 0, SHOWN) for name, grid in runs.sweeps.items()}
    jl.plot.regression(lines, *runs.example, ax=example).set_title(f"{SHARES[SHOWN]:.0%} outliers")
    for name, grid in runs.sweeps.items():
        jl.plot.sweep_curve(grid, distance, along="share", label=name, ax=errors)
    errors.set(yscale="log", xlabel="share of outliers", ylabel="distance from the true line")
    errors.set_title(f"Median and 10–90% of {REPEATS} samples")

    frame = pd.concat(
        grid.to_frame()[["key", "share", "status"]].assign(
            loss=name, distance=distance(grid.values).ravel()
        )
        for name, grid in runs.sweeps.items()
    )
    table = frame.pivot_table("distance", "share", "loss", "median")[list(LIKELIHOODS)]
    failed = (frame.status > jl.Status.RANK_DEFICIENT).groupby(frame.share).sum()

    def at(share: float) -> str:
        return ", ".join(f"{name} {value:.2g}" for name, value in table.loc[share].items())

    finding = (
        f"Median distance from the true slope and intercept on clean data: {at(0)}. "
        f"With {SHARES[SHOWN]:.0%} outliers: {at(SHARES[SHOWN])}."
    )
    return Report(printed(table.assign(failed=failed).reset_index()), finding, frame, figure)


def main(argv: Sequence[str] | None = None) -> None:
    options = start(__doc__, argv)
    finish("outliers", report(measure(options.seed)), options.out)


if __name__ == "__main__":
    main()
