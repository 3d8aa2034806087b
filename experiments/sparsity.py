"""Which prior wins, as the true coefficients go from dense to sparse?

Simulates 60 rows of 40 features, of which only some matter, with the signal's strength fixed. Ridge
and the lasso each take the scale with the least leave-one-out loss on the training rows. The error
is the squared distance to the true coefficients, which is the excess error on a new row.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxlin as jl
from experiments._common import (
    MLE_FIRST,
    Report,
    caption,
    finish,
    panels,
    printed,
    start,
    tick_each,
)

ROWS, FEATURES, SIGNAL, REPEATS = 60, 40, 2.0, 40
ACTIVE = np.array([1, 2, 4, 8, 16, 28, 40])
SCALES = np.geomspace(0.02, 2, 21)
PRIORS = {"ridge": jl.gaussian_prior, "lasso": jl.laplace_prior}


def errors(key: Array, active: Array) -> dict[str, Array]:
    X_key, noise_key = jax.random.split(key)
    X = jax.random.normal(X_key, (ROWS, FEATURES))
    truth = (jnp.arange(FEATURES) < active) * SIGNAL / active**0.5
    y, noise = X @ truth + jax.random.normal(noise_key, (ROWS,)), jl.gaussian(1.0)

    def tuned(prior: Any) -> jl.Fit:
        losses = jax.vmap(lambda s: jl.loo(jl.Model(noise, prior(s)), X, y).mean_loss)(SCALES)
        return jl.fit(jl.Model(noise, prior(jnp.asarray(SCALES)[jnp.nanargmin(losses)])), X, y)

    fits = {"MLE": jl.fit(jl.Model(noise), X, y)} | {k: tuned(prior) for k, prior in PRIORS.items()}
    return {k: jnp.where(f.ok, jnp.sum((f.coef - truth) ** 2), jnp.nan) for k, f in fits.items()}


def measure(seed: int) -> jl.Sweep:
    keys = jax.random.split(jax.random.key(seed), REPEATS)
    return jl.sweep(errors, {"key": keys, "active": ACTIVE}, progress=False)


def report(grid: jl.Sweep) -> Report:
    figure, ax = panels(1, 1)
    for name, color in zip(("MLE", *PRIORS), MLE_FIRST, strict=False):
        jl.plot.sweep_curve(grid, name, along="active", label=name, color=color, ax=ax)
    ax.set(xlabel=f"features that matter, of {FEATURES}", ylabel="squared error", yscale="log")
    tick_each(ax, ACTIVE)
    caption(figure, f"Median and 10–90% band of {REPEATS} data sets")
    frame = grid.to_frame()
    table = frame.groupby("active")[["MLE", *PRIORS]].median()
    finding = " ".join(
        f"With {k} of {FEATURES} features in use, the median error is "
        + ", ".join(f"{error:.2g} for {name}" for name, error in table.loc[k].items())
        + "."
        for k in ACTIVE[[0, -1]]
    )
    return Report(printed(table.reset_index()), finding, frame, figure)


def main(argv: Sequence[str] | None = None) -> None:
    options = start(__doc__, argv)
    finish("sparsity", report(measure(options.seed)), options.out)


if __name__ == "__main__":
    main()
