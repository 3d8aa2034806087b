"""Every experiment explains itself, and one runs from end to end."""

import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from experiments import bias_variance, honest_intervals

SCRIPTS = sorted(path.stem for path in Path(bias_variance.__file__).parent.glob("[!_]*.py"))


@pytest.mark.parametrize("name", SCRIPTS)
def test_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        importlib.import_module(f"experiments.{name}").main(["--help"])
    text = capsys.readouterr().out
    assert "?" in text and "--seed" in text


def test_bias_and_variance_match_their_closed_forms(tmp_path, capsys):
    bias_variance.main(["--seed", "1", "--out", str(tmp_path)])
    frame = pd.read_csv(tmp_path / "bias_variance.csv")
    np.testing.assert_allclose(frame["simulated.total"], frame["exact.total"], rtol=0.1)
    image = tmp_path / "bias_variance.png"
    assert image.read_bytes().startswith(b"\x89PNG")
    assert str(image) in capsys.readouterr().out


def test_honest_intervals_cover_where_naive_ones_do_not():
    coverage = honest_intervals.measure(seed=1, repeats=200).set_index("errors").coverage
    assert (coverage[["Poisson", "least squares", "HC1"]] < 0.85).all()
    assert coverage[["negative binomial", "HC1, clustered"]].between(0.9, 0.99).all()
