"""Do evidence, leave-one-out and k-fold cross-validation choose the same prior?

Draws many small training sets from the diabetes and breast-cancer data. On each, every criterion
picks a prior scale from one grid, and the remaining rows judge the choice. Only ten features
are used: on all thirty, labels are separable, and the evidence rises for ever with the scale.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

import jaxlin as jl
from experiments._common import (
    Report,
    breast_cancer,
    caption,
    diabetes,
    finish,
    panels,
    printed,
    start,
)

ROWS, FEATURES, REPEATS, FOLDS = 100, 10, 20, 5
SCALES = np.logspace(-1.6, 1.2, 22)
CRITERIA = ("evidence", "leave-one-out", f"{FOLDS}-fold")
TRUTH = "held-out rows"
DIABETES_NOISE = 0.7  # in standard deviations of the target


def compare(likelihood: Any, X: Any, y: Any, key: Array) -> Any:
    """Each criterion as a loss per row, over repeats and scales."""
    X, y = jnp.asarray(X.to_numpy()[:, :FEATURES]), jnp.asarray(y.to_numpy())

    def at(key: Array, scale: Array) -> dict[str, Array]:
        order_key, fold_key = jax.random.split(key)
        train, test = jnp.split(jax.random.permutation(order_key, len(y)), [ROWS])
        standardize = jl.features.standardizer(X[train])
        problem = jl.Model(likelihood, jl.gaussian_prior(scale)), standardize(X[train]), y[train]
        posterior, loo = jl.posterior(*problem), jl.loo(*problem)
        folded = jl.cross_validate(*problem, folds=jl.kfold(fold_key, ROWS, FOLDS))
        losses = -posterior.log_evidence / ROWS, loo.mean_loss, folded.mean_loss
        return dict(zip(CRITERIA, losses, strict=True)) | {
            TRUTH: jl.loss(posterior.fit, standardize(X[test]), y[test]).mean(),
            "status": jnp.stack([posterior.status, loo.status, folded.status]).max(),
        }

    return jl.sweep(at, {"key": jax.random.split(key, REPEATS), "scale": SCALES})


def measure(seed: int) -> dict[str, Any]:
    key, (X, y) = jax.random.key(seed), diabetes()
    return {
        "Diabetes": compare(jl.gaussian(DIABETES_NOISE), X, y / y.std(), key),
        "Breast cancer": compare(jl.bernoulli(), *breast_cancer(), key),
    }


def choices(title: str, grid: Any) -> list[dict[str, Any]]:
    """What each criterion chose, and how much held-out loss that cost over the best scale."""
    held_out = np.asarray(grid.values[TRUTH])
    chosen = {name: np.nanargmin(grid.values[name], axis=1) for name in (*CRITERIA, TRUTH)}
    return [
        {
            "data": title,
            "criterion": name,
            "median scale": np.median(SCALES[index]),
            "lowest": SCALES[index].min(),
            "highest": SCALES[index].max(),
            "at edge": np.mean((index == 0) | (index == len(SCALES) - 1)),
            "near evidence": np.mean(np.abs(index - chosen["evidence"]) <= 1),
            "regret": np.mean(held_out[np.arange(REPEATS), index] - held_out.min(axis=1)),
        }
        for name, index in chosen.items()
    ]


def report(grids: dict[str, Any]) -> Report:
    figure, axes = panels(1, len(grids))
    for (title, grid), ax in zip(grids.items(), axes, strict=True):
        for name in (*CRITERIA, TRUTH):
            loss = np.asarray(grid.values[name])
            excess = loss - np.nanmin(loss, axis=1, keepdims=True)
            jl.plot.sweep_curve(grid, excess, along="scale", label=name, ax=ax)
        ax.set(title=f"{title}, {ROWS} rows", ylim=(-0.005, 0.15), xlabel="prior scale")
        ax.set_ylabel("loss per row, above its minimum")
    caption(figure, f"Median and 10–90% band of {REPEATS} training sets")

    table = pd.DataFrame([row for title, grid in grids.items() for row in choices(title, grid)])
    finding = " ".join(
        f"{title}: the criteria's median scales run from {rows['median scale'].min():.2g} to "
        f"{rows['median scale'].max():.2g}, and their regret from {rows.regret.min():.2g} "
        f"({rows.criterion[rows.regret.idxmin()]}) to {rows.regret.max():.2g} "
        f"({rows.criterion[rows.regret.idxmax()]})."
        for title, rows in table[table.criterion != TRUTH].groupby("data", sort=False)
    )
    notes = (
        "at edge: the share of choices at an end of the grid, whose optimum may lie beyond it\n"
        f"near evidence: the share of {REPEATS} training sets where the choice is within a factor "
        f"of {SCALES[1] / SCALES[0]:.2f} of the evidence's\n"
        "regret: mean held-out loss per row, above that of the best scale in hindsight"
    )
    frame = pd.concat(grid.to_frame().assign(data=title) for title, grid in grids.items())
    return Report(f"{printed(table)}\n{notes}", finding, frame, figure)


def main(argv: Sequence[str] | None = None) -> None:
    options = start(__doc__, argv)
    finish("choosing_the_prior", report(measure(options.seed)), options.out)


if __name__ == "__main__":
    main()
