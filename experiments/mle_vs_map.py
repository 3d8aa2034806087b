"""When does a prior help, and by how much?

Compares maximum likelihood with Gaussian priors on held-out rows, as the training set grows:
least squares on the diabetes data, and logistic regression on the first ten features of the
breast-cancer data. With all thirty, every training set is separable, and so has no MLE.
"""

import gc
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import pandas as pd

import jaxlin as jl
from experiments._common import Report, breast_cancer, diabetes, finish, panels, start

FEATURES = 10
PROBLEMS = {"Diabetes": (jl.gaussian, diabetes), "Breast cancer": (jl.bernoulli, breast_cancer)}


def measure(seed: int) -> dict[str, Any]:
    """A study of each data set, by title."""

    def study(name: str) -> tuple[str, Any]:
        likelihood, load = PROBLEMS[name]
        X, y = load()
        X = X.iloc[:, :FEATURES]
        result = jl.mle_vs_map(likelihood(), X, y, key=jax.random.key(seed), progress=False)
        return f"{name}, {X.shape[1]} features", result

    print("Compiling and running the studies...", flush=True)
    with ThreadPoolExecutor() as pool:  # most of the time is compiling, which threads can overlap
        return dict(pool.map(study, PROBLEMS))


def finding(title: str, study: Any) -> str:
    flat = np.flatnonzero(np.isinf(study.scales))[0]
    mle = np.median(np.asarray(study.cells.test_error)[:, flat], axis=-1)
    tuned = np.median(study.tuned.test_error, axis=-1)
    peak = np.argmax(mle / tuned)
    sentence = (
        f"{title}: the prior helps most at {study.sizes[peak]} training rows, where MLE's "
        f"held-out error is {mle[peak] / tuned[peak]:.3g} times the tuned prior's; at "
        f"{study.sizes[-1]} rows the ratio is {mle[-1] / tuned[-1]:.3g}."
    )
    separable = np.mean(np.asarray(study.status)[:, flat] == jl.Status.SEPARABLE, axis=-1)
    if separable.any():
        sentence += (
            " A separable training set has no MLE, and is scored at the limit of MAP, the widest "
            f"margin: that is {separable[peak]:.0%} of them at {study.sizes[peak]} rows, and "
            f"{separable[-1]:.0%} at {study.sizes[-1]}."
        )
    return sentence


def report(studies: dict[str, Any]) -> Report:
    figure, axes = panels(len(studies), 3)
    for (title, study), (by_size, by_scale, outcomes) in zip(studies.items(), axes, strict=True):
        jl.plot.study(study, ax=by_size).set_title(title)
        jl.plot.study(study, by="scale", ax=by_scale).set_title("Which prior?")
        jl.plot.study_outcomes(study, ax=outcomes).set_title("Is there an MLE?")
    frames = [
        study.to_frame(tuned=tuned).assign(data=title, tuned=tuned)
        for title, study in studies.items()
        for tuned in (False, True)
    ]
    return Report(
        table="\n\n".join(f"{title}\n{study}" for title, study in studies.items()),
        finding=" ".join(finding(title, study) for title, study in studies.items()),
        frame=pd.concat(frames),
        figure=figure,
    )


def main(argv: Sequence[str] | None = None) -> None:
    options = start(__doc__, argv)
    finish("mle_vs_map", report(measure(options.seed)), options.out)


if __name__ == "__main__":
    gc.freeze()  # a run this short frees nothing much, and looking would take a tenth of its time
    gc.disable()
    main()
