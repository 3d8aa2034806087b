"""A quick share of `experiments.verdicts`: random problems, each judged by SciPy."""

import numpy as np
import pytest

import jaxlin as jl
from experiments._judge import COUNTS, LABELS, LOSSES, fault
from experiments.verdicts import draw, verdict

SEEDS = range(60)


@pytest.mark.parametrize("name", LOSSES)
def test_verdicts_are_true(name):
    verdicts = {seed: verdict(draw(name, seed), always_prior=True) for seed in SEEDS}
    assert {seed: v.fault for seed, v in verdicts.items() if v.fault} == {}
    seen = {v.status for v in verdicts.values()}
    assert jl.Status.CONVERGED in seen
    assert (jl.Status.SEPARABLE in seen) == (name in (*LABELS, *COUNTS, "categorical"))


@pytest.mark.parametrize("name", LOSSES)
def test_the_judge_rejects_false_verdicts(name):
    problem, origin = draw(name, 1), np.zeros(10 if name == "categorical" else 5)
    assert "can fall" in fault(problem, "CONVERGED", origin)
    assert "there is a minimum" in fault(problem, "SEPARABLE", origin)


@pytest.mark.parametrize("name", [*LABELS, *COUNTS, "categorical"])
def test_the_judge_finds_separation_that_no_prior_mends(name):
    problem = draw(name, 1)
    assert "separable" in fault(problem._replace(y=0 * problem.y), "CONVERGED", np.zeros(5))
