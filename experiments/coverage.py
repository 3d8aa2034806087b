"""Do 90% intervals cover the truth 90% of the time, for MLE and MAP, as the data grow?

Draws true coefficients from a standard normal, simulates data, and counts how often each
coefficient's interval holds it: with no prior, the right prior, and one that is too tight.
A sample with no estimate gives no interval, and counts as a miss.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

import jaxlin as jl
from experiments._common import MLE_FIRST, Report, finish, panels, printed, start, tick_each

LEVEL, FEATURES, REPEATS = 0.9, 5, 400
SIZES = np.array([10, 20, 40, 80, 160, 320])
PRIORS = {"MLE": np.inf, "right prior": 1.0, "tight prior": 0.25}


def noisy(key: Array, score: Array) -> Array:
    return score + jax.random.normal(key, score.shape)


def labels(key: Array, score: Array) -> Array:
    return jax.random.bernoulli(key, jax.nn.sigmoid(score))


def simulate(likelihood: Any, respond: Callable[[Array, Array], Array], key: Array) -> Any:
    """Coverage over training sizes and priors. A smaller sample is a larger one, weighted."""

    def once(key: Array, size: Array, scale: Array) -> dict[str, Array]:
        truth_key, X_key, y_key = jax.random.split(key, 3)
        truth = jax.random.normal(truth_key, (FEATURES,))
        X = jax.random.normal(X_key, (SIZES[-1], FEATURES))
        model = jl.Model(likelihood, jl.gaussian_prior(scale), intercept=False)
        weights = jnp.arange(len(X)) < size
        table = jl.summary(model, X, respond(y_key, X @ truth), weights=weights, level=LEVEL)
        covered = table.ok & (table.lower.coef <= truth) & (truth <= table.upper.coef)
        return {"coverage": covered.mean(), "no estimate": ~table.ok}

    def at(size: Array, scale: Array) -> dict[str, Array]:
        repeats = jax.vmap(lambda key: once(key, size, scale))(jax.random.split(key, REPEATS))
        stderr = repeats["coverage"].std(ddof=1) / REPEATS**0.5
        return jax.tree.map(jnp.mean, repeats) | {"stderr": stderr}

    return jl.sweep(at, {"size": SIZES, "scale": list(PRIORS.values())})


def measure(seed: int) -> dict[str, Any]:
    key = jax.random.key(seed)
    return {
        "Gaussian": simulate(jl.gaussian(1.0), noisy, key),
        "Logistic": simulate(jl.bernoulli(), labels, key),
    }


def report(grids: dict[str, Any]) -> Report:
    figure, axes = panels(1, len(grids))
    for (title, grid), ax in zip(grids.items(), axes, strict=True):
        ax.axhline(LEVEL, color="grey", linewidth=1)
        for j, name in enumerate(PRIORS):
            coverage = grid.values["coverage"][:, j, None]
            jl.plot.sweep_curve(grid, coverage, along="size", label=name, color=MLE_FIRST[j], ax=ax)
        if (missing := grid.values["no estimate"][:, 0, None]).any():
            style = {"color": MLE_FIRST[0], "linestyle": ":", "marker": "x"}
            jl.plot.sweep_curve(
                grid, missing, along="size", label="share with no MLE", ax=ax, **style
            )
        ax.set(title=title, xlabel="training rows", ylim=(-0.02, 1))
        ax.set_ylabel(f"share of {LEVEL:.0%} intervals that cover")
        ax.legend(loc="center right", bbox_to_anchor=(1, 0.62) if missing.any() else (1, 0.2))
        tick_each(ax, SIZES)

    frame = pd.concat(grid.to_frame().assign(likelihood=title) for title, grid in grids.items())
    frame["prior"] = frame.scale.map({scale: name for name, scale in PRIORS.items()})
    table = frame.pivot(index=["likelihood", "size"], columns="prior", values="coverage")
    table["no MLE"] = frame[frame.prior == "MLE"].set_index(["likelihood", "size"])["no estimate"]
    finding = f"Coverage from {SIZES[0]} to {SIZES[-1]} rows. " + " ".join(
        f"{title}: "
        + ", ".join(
            f"{name} {table[name][title].iloc[0]:.0%} to {table[name][title].iloc[-1]:.0%}"
            for name in PRIORS
        )
        + "."
        for title in grids
    )
    note = f"The standard error of a coverage is at most {frame.stderr.max():.2g}."
    return Report(f"{printed(table.reset_index())}\n{note}", finding, frame, figure)


def main(argv: Sequence[str] | None = None) -> None:
    options = start(__doc__, argv)
    finish("coverage", report(measure(options.seed)), options.out)


if __name__ == "__main__":
    main()
