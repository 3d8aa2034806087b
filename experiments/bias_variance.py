"""How does the prior's scale trade bias against variance?

Fits ridge regression to many noisy copies of one synthetic problem with known coefficients, and
sets the squared bias and the variance of the estimates beside their closed forms.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxlin as jl
from experiments._common import Report, finish, panels, printed, start

ROWS, FEATURES, COPIES = 30, 20, 2000
NOISE, TRUE_SCALE = 1.0, 0.3
SCALES = np.append(np.logspace(-2, 1, 16), np.inf)
PARTS = ("bias²", "variance", "total")


def closed_form(X: Array, truth: Array, scale: Array) -> tuple[Array, Array]:
    """With `XᵀX = V diag(e) Vᵀ` and `λ = σ²/r²`: `‖λ Vᵀw / (e + λ)‖²` and `σ² Σ e / (e + λ)²`."""
    e, V = jnp.linalg.eigh(X.T @ X)
    penalty = (NOISE / scale) ** 2
    bias = penalty * (V.T @ truth) / (e + penalty)
    return bias @ bias, NOISE**2 * jnp.sum(e / (e + penalty) ** 2)


def measure(seed: int) -> Any:
    """A sweep over the prior's scale."""
    random = np.random.default_rng(seed % 2**64)
    X = jnp.asarray(random.normal(size=(ROWS, FEATURES)))
    truth = jnp.asarray(random.normal(0, TRUE_SCALE, FEATURES))
    copies = X @ truth + random.normal(0, NOISE, (COPIES, ROWS))

    def at(scale: Array) -> dict[str, Any]:
        model = jl.Model(jl.gaussian(NOISE), jl.gaussian_prior(scale), intercept=False)
        fits = jax.vmap(lambda y: jl.fit(model, X, y))(copies)
        simulated = jnp.sum((fits.coef.mean(axis=0) - truth) ** 2), fits.coef.var(axis=0).sum()
        sources = {"simulated": simulated, "exact": closed_form(X, truth, scale)}
        return {"status": fits.status.max()} | {
            source: dict(zip(PARTS, (bias, variance, bias + variance), strict=True))
            for source, (bias, variance) in sources.items()
        }

    return jl.sweep(at, {"scale": SCALES})


def report(grid: Any) -> Report:
    figure, ax = panels(1, 1)
    for part, colour in zip(PARTS, jl.plot.COLORS, strict=False):
        for source, style in (
            ("exact", {"label": part, "marker": ""}),
            ("simulated", {"linestyle": ""}),
        ):
            values = grid.values[source][part]
            jl.plot.sweep_curve(grid, values, color=colour, ax=ax, **style)
    ax.set(xlabel="prior scale (∞ is MLE)", ylabel="squared error of the coefficients")
    ax.set_title("Closed form (lines), simulation (dots)")

    simulated, exact = (np.asarray(grid.values[s]["total"]) for s in ("simulated", "exact"))
    best = simulated.argmin()
    finding = (
        f"The error is least at a prior scale of {SCALES[best]:.2g} (the true coefficients were "
        f"drawn with {TRUE_SCALE}), where it is {simulated[best] / simulated[-1]:.0%} of MLE's. "
        f"The simulated total is within {np.abs(simulated / exact - 1).max():.1%} of the closed "
        "form at every scale."
    )
    frame = grid.to_frame()
    return Report(printed(frame.drop(columns="status")), finding, frame, figure)


def main(argv: Sequence[str] | None = None) -> None:
    options = start(__doc__, argv)
    finish("bias_variance", report(measure(options.seed)), options.out)


if __name__ == "__main__":
    main()
