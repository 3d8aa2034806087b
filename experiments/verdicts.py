"""Is a fit's status true? Seeded random problems, each judged by SciPy alone.

The problems have mixed units, heavy tails, rare dummies, weights and offsets, and half have a
prior. `ok` must mean a minimum, a problem that has one must be `ok` even if it has a whole flat
stretch of them, and `SEPARABLE` must agree with a linear program.
"""

import argparse
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy import special

import jaxlin as jl
from experiments import _flags, _judge
from experiments._judge import CLASSES, COUNTS, LABELS, LOSSES, Problem, fault

ROWS, FEATURES = 64, 4
TWO_COLUMNS = ("binomial", "weighted_gaussian")


class Verdict(NamedTuple):
    status: jl.Status
    fault: str | None


def features(rng: np.random.Generator, n: int) -> np.ndarray:
    """Columns of size about 1: Gaussian, heavy-tailed, dummies or tied, and seldom a duplicate."""
    kinds = (
        lambda: rng.normal(size=n),
        lambda: rng.standard_t(2, n),
        lambda: rng.random(n) < 0.5,
        lambda: rng.permutation(n) < 2,
        lambda: rng.integers(-2, 3, n),
    )
    chosen = rng.choice(len(kinds), FEATURES, p=[0.4, 0.2, 0.15, 0.15, 0.1])
    X = np.column_stack([kinds[kind]() for kind in chosen]).astype(float)
    if rng.random() < 0.05:
        X[:, -1] = X[:, 0]
    return X


def responses(
    rng: np.random.Generator, name: str, score: np.ndarray, trials: np.ndarray
) -> np.ndarray:
    """Real responses have noise from a third to thirty times what the likelihood expects."""
    n = len(score)
    if name in ("bernoulli", "probit"):
        return 1.0 * (rng.random(n) < special.expit(score))
    if name == "binomial":
        return rng.binomial(trials.astype(int), special.expit(score)) / trials
    if name == "categorical":
        return 1.0 * np.argmax(
            np.outer(score, rng.normal(size=CLASSES)) + rng.gumbel(size=(n, CLASSES)), 1
        )
    if name == "gamma":
        return np.exp(np.clip(score, -8, 8)) * rng.gamma(10 ** rng.uniform(-0.5, 1), size=n)
    if name in COUNTS:
        return 1.0 * rng.poisson(np.exp(np.clip(score + rng.uniform(-2, 3), -8, 8)))
    y = score + 10 ** rng.uniform(-0.5, 1.5) * rng.standard_t(rng.choice([1.5, 3, 100]), n)
    return np.round(y) if rng.random() < 0.2 else y


def draw(name: str, seed: int, rows: int = ROWS) -> Problem:
    """One problem, padded to `rows` with rows of weight 0."""
    rng = np.random.default_rng([seed % 2**64, list(LOSSES).index(name)])
    n = max(int(rng.choice([rows // 6, rows // 3, rows // 2, rows])), 1)
    X, units = features(rng, n), 10 ** (rng.uniform(-3, 3, FEATURES) * rng.integers(2))
    offset = rng.normal(size=n) * (rng.random() < 0.3)
    coef = rng.normal(size=FEATURES) * 10 ** rng.uniform(-1, 0.3)
    trials = 1.0 + rng.poisson(2, n) if name in TWO_COLUMNS else np.ones(n)
    y = responses(rng, name, X @ coef + rng.normal() + offset, trials)
    weights = (np.ones(n), 1.0 + rng.poisson(1, n), rng.lognormal(size=n))[rng.choice([0, 0, 1, 2])]
    scale = 1.0 if name in (*LABELS, *COUNTS, "gamma", "categorical") else 10 ** rng.uniform(-3, 3)
    precision = (units / scale) ** 2 * 10 ** rng.uniform(-2, 2) * (seed % 2)
    X = (X + 10 * rng.integers(2, size=FEATURES) * (rng.random() < 0.3)) * units
    padded = (
        np.concatenate([part, np.zeros((rows - n, *part.shape[1:]))])
        for part in (X, scale * y, weights, scale * offset, trials)
    )
    return Problem(name, *padded, precision=precision, scale=scale)


def model(problem: Problem, *, always_prior: bool) -> jl.Model:
    """With `always_prior`, no prior is written as precision 0, so one program serves both."""
    hyper = {
        "gaussian": (problem.scale,),
        "student_t": (_judge.DF, problem.scale),
        "huber": (_judge.DELTA, problem.scale),
        "laplace": (problem.scale,),
        "quantile": (_judge.LEVEL, problem.scale),
        "weighted_gaussian": (problem.scale,),
        "negative_binomial": (_judge.SIZE,),
        "gamma": (_judge.SHAPE,),
    }
    if problem.name == "categorical":
        likelihood = jl.categorical(CLASSES, reference=0)
    else:
        likelihood = getattr(jl, problem.name)(*hyper.get(problem.name, ()))
    has_prior = always_prior or problem.precision.any()
    return jl.Model(
        likelihood, jl.gaussian_prior(precision=problem.precision) if has_prior else None
    )


def verdict(problem: Problem, *, always_prior: bool = False) -> Verdict:
    """Fit with jaxlin's defaults, and judge the result."""
    y, classes = problem.y, problem.name == "categorical"
    if problem.name in TWO_COLUMNS:
        y = np.c_[np.round(y * problem.trials) if problem.name == "binomial" else y, problem.trials]
    options = {"weights": problem.weights, "offset": None if classes else problem.offset}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = jl.fit(model(problem, always_prior=always_prior), problem.X, y, **options)
    status, params = jl.Status(int(fit.status)), np.concatenate([fit.coef, fit.intercept[None]])
    return Verdict(
        status, fault(problem, status.name, params[:, 1:].ravel() if classes else params)
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("likelihoods", nargs="*", help=f"of {', '.join(LOSSES)}; default: all")
    parser.add_argument("--seed", type=int, default=0, help="that of the first problem")
    parser.add_argument("--problems", type=_flags.count, default=500, help="for each likelihood")
    parser.add_argument(
        "--rows", type=_flags.count, default=ROWS, help="the most that a problem has"
    )
    options = parser.parse_args(argv)
    if unknown := set(options.likelihoods) - set(LOSSES):
        parser.error(f"no such likelihood: {', '.join(sorted(unknown))}")
    jax.config.update("jax_enable_x64", True)
    seeds, faults = range(options.seed, options.seed + options.problems), []
    print(f"{'likelihood':17} converged rank-deficient separable other | false verdicts")
    for name in options.likelihoods or LOSSES:
        verdicts = {seed: verdict(draw(name, seed, options.rows)) for seed in seeds}
        counts = Counter(min(status, jl.Status.MAX_STEPS) for status, _ in verdicts.values())
        false = [f"{name}, seed {seed}: {v.fault}" for seed, v in verdicts.items() if v.fault]
        cells = f"{counts[0]:9} {counts[1]:14} {counts[2]:9} {counts[3]:5}"
        print(f"{name:17} {cells} | {len(false):14}", flush=True)
        faults += false
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
