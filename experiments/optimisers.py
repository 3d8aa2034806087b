"""How do the solvers compare on one problem, and how much does the learning rate matter?

Fits ridge regression on two strongly correlated features of the diabetes data, with the exact
solver, Newton's method, L-BFGS, and gradient descent, SGD and Adam at many learning rates.
Where SGD ends is largely luck, so each rate shows its median run of many.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
import pandas as pd
from jax import Array

import jaxlin as jl
from experiments._common import Report, diabetes, finish, lane, panels, printed, start, status_name

STEPS, BATCH, SHUFFLES = 600, 16, 31
RATES = np.logspace(-3, 0.6, 19)
RESOLUTION = 1e-12  # gaps in the objective below this are rounding


class Runs(NamedTuple):
    """Fits that need no learning rate, and sweeps of those that do."""

    fits: dict[str, jl.Fit]
    sweeps: dict[str, Any]


def problem() -> tuple[jl.Model, pd.DataFrame, pd.Series]:
    X, y = diabetes()
    X = X[["s1", "s2"]].set_axis(["total cholesterol", "LDL"], axis=1)
    model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1.0), intercept=False)
    return model, (X - X.mean()) / X.std(), (y - y.mean()) / y.std()


def measure(seed: int) -> Runs:
    fit = partial(jl.fit, *problem())
    descent = partial(jl.descent, max_steps=STEPS, record=True)

    def full_batch(optimizer: Callable[[Array], Any], rate: Array) -> jl.Fit:
        return fit(solver=descent(optimizer(rate)))

    def median_sgd(rate: Array) -> jl.Fit:
        def run(key: Array) -> jl.Fit:
            return fit(solver=descent(optax.sgd(rate), batch_size=BATCH, key=key))

        runs = jax.vmap(run)(jax.random.split(jax.random.key(seed), SHUFFLES))
        middle = jax.vmap(jl.objective(*problem()))(runs.params).argsort()[SHUFFLES // 2]
        return jax.tree.map(lambda leaf: leaf[middle], runs)

    at_a_rate: dict[str, Callable[..., jl.Fit]] = {
        "gradient descent": partial(full_batch, optax.sgd),
        "SGD": median_sgd,
        "Adam": partial(full_batch, optax.adam),
    }
    solvers = {"exact": jl.exact(), "Newton": jl.newton(), "L-BFGS": descent(optax.lbfgs())}
    return Runs(
        {name: fit(solver=solver) for name, solver in solvers.items()},
        {name: jl.sweep(fn, {"rate": RATES}) for name, fn in at_a_rate.items()},
    )


def report(runs: Runs) -> Report:
    objective = jl.objective(*problem())
    minimum = float(objective(runs.fits["exact"].params))

    def row(name: str, rate: float, fit: jl.Fit) -> dict[str, Any]:
        gap = np.maximum(objective(fit.params) - minimum, RESOLUTION).item()
        outcome = {"steps": int(fit.steps), "gap": gap, "status": status_name(fit.status)}
        return {"solver": name, "rate": rate} | outcome

    fits = {(name, np.nan): fit for name, fit in runs.fits.items()} | {
        (name, rate): lane(grid.values, i)
        for name, grid in runs.sweeps.items()
        for i, rate in enumerate(RATES)
    }
    frame = pd.DataFrame([row(*key, fit) for key, fit in fits.items()])
    ranked = frame.assign(short=frame.status != "converged").sort_values(["short", "steps", "gap"])
    ranked = ranked.dropna(subset="gap").drop_duplicates("solver")
    best = frame.loc[ranked.index]
    every = list(fits.values())
    paths = {name: every[i] for i, name in best.solver.items() if every[i].history is not None}
    paths = {name: paths[name] for name in [*runs.sweeps, "L-BFGS"]}

    figure, (surface, progress, rates) = panels(1, 3)
    jl.plot.loss_surface(*problem(), paths=paths, ax=surface).set_title("Paths at the best rates")
    noisy = next(line for line in surface.lines if line.get_label().startswith("SGD"))
    noisy.set(zorder=1.5, alpha=0.35)
    surface.legend(loc="lower left", fontsize="x-small")
    jl.plot.convergence(paths, minimum=minimum, ax=progress).set_title("Progress")
    progress.set_xscale("symlog", linthresh=1)
    progress.set_xlim(left=0)
    ceiling = 1e3
    for (name, grid), width in zip(runs.sweeps.items(), (5, 2.5, 1), strict=True):  # they overlap
        gaps = frame.gap[frame.solver == name].clip(upper=ceiling).to_numpy()
        jl.plot.sweep_curve(grid, gaps, label=name, linewidth=width, ax=rates)
    rates.set(yscale="log", xlabel="learning rate", title=f"After at most {STEPS} steps")
    rates.set_ylabel(f"gap, capped at {ceiling:g}")
    legend = rates.get_legend()
    legend.set_loc("upper left")
    legend.set_bbox_to_anchor((1, 1))

    done = best[best.status == "converged"]
    steps = ", ".join(f"{r.solver} in {r.steps}" for r in done.itertuples())
    counts = frame[frame.status == "converged"].solver.value_counts()
    tolerant = ", ".join(f"{name} at {counts.get(name, 0)}" for name in runs.sweeps)
    finding = (
        f"Steps to converge, at the best learning rate: {steps}. Of {len(RATES)} learning rates, "
        f"those that converge within {STEPS} steps: {tolerant}."
    )
    table = f"{printed(best)}\ngap: the objective above its minimum, floored at {RESOLUTION:g}"
    return Report(table, finding, frame, figure)


def main(argv: Sequence[str] | None = None) -> None:
    options = start(__doc__, argv)
    finish("optimisers", report(measure(options.seed)), options.out)


if __name__ == "__main__":
    main()
