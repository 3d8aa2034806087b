"""How accurate and how well calibrated is a linear probe, as its width passes its rows?

Fits softmax to random Fourier features of 300 of scikit-learn's digits (Alpaydin and Kaynak,
1998), and scores the other 1,497. MAP takes the scale with the least 5-fold loss on the training
rows. Once the features separate those rows there is no MLE, so its curves end there: where a solver
happens to stop says nothing of the model.
"""

from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from tqdm import tqdm

import jaxlin as jl
from experiments._common import (
    MLE_FIRST,
    Report,
    finish,
    panels,
    printed,
    start,
    status_name,
    tick_each,
)

ROWS, CLASSES, LENGTHSCALE, BINS = 300, 10, 40.0, 10
WIDTHS = (2, 4, 8, 16, 64, 256, 512)
SCALES = np.geomspace(1, 300, 11)


def calibration_error(probabilities: np.ndarray, y: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over ten bins of confidence."""
    confidence = probabilities.max(axis=1)
    gaps = confidence - (probabilities.argmax(axis=1) == y)
    return np.abs(np.bincount((confidence * BINS).astype(int), gaps)).sum() / len(y)


def probe(features: np.ndarray, y: np.ndarray, folds: jax.Array) -> list[dict]:
    X, labels, new = features[:ROWS], y[:ROWS], features[ROWS:]

    def model(scale: jax.Array) -> jl.Model:
        return jl.Model(jl.categorical(CLASSES), jl.gaussian_prior(scale))

    losses = jax.vmap(lambda s: jl.cross_validate(model(s), X, labels, folds=folds).mean_loss)(
        SCALES
    )
    scales = np.array([np.inf, SCALES[np.nanargmin(losses)]])
    fits = jax.vmap(lambda scale: jl.fit(model(scale), X, labels))(scales)
    return [
        {
            "fit": name,
            "scale": scale,
            "status": status_name(status),
            "accuracy": np.mean(p.argmax(axis=1) == y[ROWS:]) if ok else np.nan,
            "calibration error": calibration_error(p, y[ROWS:]) if ok else np.nan,
        }
        for name, scale, status, ok, p in zip(
            ("MLE", "MAP"),
            scales,
            fits.status,
            fits.ok,
            np.asarray(jl.predict(fits, new)),
            strict=True,
        )
    ]


def measure(seed: int) -> pd.DataFrame:
    X, y = load_digits(return_X_y=True)
    order, (map_key, fold_key) = (
        np.random.default_rng(seed % 2**64).permutation(len(y)),
        jax.random.split(jax.random.key(seed)),
    )
    X, y = X[order], y[order]
    widest = np.asarray(jl.features.random_fourier(map_key, X, WIDTHS[-1], lengthscale=LENGTHSCALE))
    folds = jl.kfold(fold_key, ROWS, 5, stratify=y[:ROWS])
    return pd.DataFrame(
        {"width": width} | row
        for width in tqdm(WIDTHS, "widths", disable=None, leave=False)
        for row in probe(widest[:, :width] * (WIDTHS[-1] / width) ** 0.5, y, folds)
    )


def report(frame: pd.DataFrame) -> Report:
    figure, axes = panels(1, 2)
    mle, best = frame[frame.fit == "MLE"], frame[frame.fit == "MAP"]
    separable = mle.width[mle.status == "separable"].min()
    for measure, ax in zip(("accuracy", "calibration error"), axes, strict=True):
        ax.axvspan(separable, WIDTHS[-1], color="0.92", label="separable: no MLE")
        ax.axvline(ROWS, color="grey", linewidth=1, linestyle=":", label="as wide as the rows")
        for name, part, color in zip(("MLE", "MAP"), (mle, best), MLE_FIRST, strict=False):
            ax.plot(part.width, part[measure], "o-", markersize=4, color=color, label=name)
        ax.set(xscale="log", xlabel="random features", ylabel=f"held-out {measure}")
        tick_each(ax, WIDTHS)
    axes[0].legend()
    last = best.iloc[-1]
    finding = (
        f"From {separable} features on, the {ROWS} training rows are separable, wholly or in part, "
        f"and have no MLE. MAP goes on: at {last.width} features its accuracy is "
        f"{last.accuracy:.1%}, and its calibration error {last['calibration error']:.3f}."
    )
    return Report(printed(frame), finding, frame, figure)


def main(argv: Sequence[str] | None = None) -> None:
    options = start(__doc__, argv)
    finish("probes", report(measure(options.seed)), options.out)


if __name__ == "__main__":
    main()
