"""Do 95% intervals still cover when counts are overdispersed, or rows come in clusters?

Simulates each many times, and counts how often the interval for a slope holds the truth: from the
naive model, and from the ones that allow for what it ignores.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

import jaxlin as jl
from experiments._common import Report, caption, finish, panels, printed, start

REPEATS, ROWS, GROUPS, SLOPE, SIZE = 1000, 400, 50, 0.5, 1.5


def overdispersed(key: Array) -> dict[str, jl.Summary]:
    """Poisson counts whose rates vary as a gamma distribution of shape 1.5."""
    x_key, rate_key, y_key = jax.random.split(key, 3)
    X = jax.random.normal(x_key, (ROWS, 1))
    rate = jnp.exp(1.5 + SLOPE * X[:, 0]) * jax.random.gamma(rate_key, SIZE, (ROWS,)) / SIZE
    y = jax.random.poisson(y_key, rate)
    return {
        "Poisson": jl.summary(jl.Model(jl.poisson()), X, y),
        "Poisson, HC3": jl.summary(jl.Model(jl.poisson()), X, y, sandwich="HC3"),
        "negative binomial": jl.summary(jl.Model(jl.negative_binomial()), X, y),
    }


def clustered(key: Array) -> dict[str, jl.Summary]:
    """Half the variance of the feature, and of the noise, is shared within a group."""
    groups, (own_key, shared_key) = np.arange(ROWS) % GROUPS, jax.random.split(key)
    shared = jax.random.normal(shared_key, (GROUPS, 2))[groups]
    x, noise = (jax.random.normal(own_key, (ROWS, 2)) + shared).T
    data = jl.Model(jl.gaussian()), x[:, None], SLOPE * x + noise
    return {
        "least squares": jl.summary(*data),
        "HC1": jl.summary(*data, sandwich="HC1"),
        "HC1, clustered": jl.summary(*data, sandwich="HC1", groups=groups),
    }


def coverage(simulate: Callable[[Array], dict], key: Array, repeats: int) -> dict[str, float]:
    """A fit that fails gives no interval, and counts as a miss."""
    tables = jax.vmap(simulate)(jax.random.split(key, repeats))
    return {
        name: float(np.mean(t.ok & (t.lower.coef[:, 0] <= SLOPE) & (t.upper.coef[:, 0] >= SLOPE)))
        for name, t in tables.items()
    }


def measure(seed: int, repeats: int = REPEATS) -> pd.DataFrame:
    rows = [
        {"data": simulate.__name__, "errors": name, "coverage": share}
        for simulate in (overdispersed, clustered)
        for name, share in coverage(simulate, jax.random.key(seed), repeats).items()
    ]
    frame = pd.DataFrame(rows).sort_values(["data", "coverage"], ascending=[False, True])
    return frame.assign(stderr=(frame.coverage * (1 - frame.coverage) / repeats) ** 0.5)


def report(frame: pd.DataFrame) -> Report:
    figure, axes = panels(1, 2)
    caption(figure, "Bars span two standard errors of the simulation, each way")
    findings = []
    for (title, part), ax in zip(frame.groupby("data", sort=False), axes, strict=True):
        ax.axvline(0.95, color="grey", linewidth=1)
        ax.errorbar(part.coverage, part.errors, xerr=2 * part.stderr, fmt="o")
        ax.set(title=f"{title} rows", xlabel="share of 95% intervals that cover", xlim=(0.5, 1))
        ax.margins(y=0.3)
        shares = (f"{row.errors} {row.coverage:.1%}" for row in part.itertuples())
        findings.append(f"With {title} rows: {'; '.join(shares)}.")
    return Report(printed(frame), " ".join(findings), frame, figure)


def main(argv: Sequence[str] | None = None) -> None:
    options = start(__doc__, argv)
    finish("honest_intervals", report(measure(options.seed)), options.out)


if __name__ == "__main__":
    main()
