import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import sample

import jaxlin as jl

KEY = jax.random.key(0)


def test_cells_match_scikit_learn_on_the_same_splits():
    X, y = sample(d=5)
    X = X * [1, 10, 100, 1, 1] + 3
    study = jl.mle_vs_map(
        jl.gaussian(), X, y, key=KEY, sizes=[4, 40], scales=[0.3, np.inf], repeats=2
    )
    frame = study.to_frame()
    assert len(frame) == 8 and len(study.to_frame(tuned=True)) == 4
    for row in frame.itertuples():
        order = np.asarray(jax.random.permutation(jax.random.split(KEY)[row.repeat], 60))
        train, pool, test = order[: row.size], order[:40], order[40:]
        noise = np.mean((LinearRegression().fit(X[pool], y[pool]).predict(X[pool]) - y[pool]) ** 2)
        ridge = Ridge(noise / row.scale**2) if row.scale < np.inf else LinearRegression()
        peer = make_pipeline(StandardScaler(), ridge).fit(X[train], y[train])
        error = np.mean((peer.predict(X[test]) - y[test]) ** 2)
        assert_allclose([row.test_error, row.coef_norm], [error, np.linalg.norm(ridge.coef_)])
        assert_allclose(row.test_loss, (error / noise + np.log(2 * np.pi * noise)) / 2)
        assert row.status == (row.size == 4 and row.scale == np.inf)


@pytest.mark.slow
def test_lanes_with_no_mle_are_counted_and_the_tuned_prior_helps():
    X, y = sample("binary", n=150, d=8)
    study = jl.mle_vs_map(jl.bernoulli(), X, y, key=KEY, repeats=5)
    assert study.sizes[0] < 8 and study.sizes[-1] == 120 and study.scales[-1] == np.inf
    separable = np.sum(study.status[:, -1] == jl.Status.SEPARABLE, axis=1)
    assert separable[0] == 5 and separable[-1] == 0
    assert [int(line.split()[2]) for line in str(study).splitlines()[2:-4]] == separable.tolist()
    assert study.tuned.test_loss[-3].mean() < study.cells.test_loss[-3, -1].mean()


@pytest.mark.parametrize(
    "options", [{"sizes": [60]}, {"sizes": [0.5]}, {"scales": [-1]}, {"repeats": 0}]
)
def test_bad_grids(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        jl.mle_vs_map(jl.gaussian(), *sample(), key=KEY, **options)
