import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import flat, sample

import jaxlin as jl
from jaxlin._study import chunks


@pytest.mark.parametrize("batch_size", [None, 1, 4, 11])
def test_chunks_cover_the_grid_in_order(batch_size):
    keys, rows, traces = jax.random.split(jax.random.key(0), 3), np.arange(10.0).reshape(5, 2), []

    def fn(key, power, row):
        traces.append(power)
        return {"row": row**power, "draw": jax.random.uniform(key)}

    grid = jl.sweep(
        fn, {"row": rows, "power": [1, 2], "key": keys}, static=["power"], batch_size=batch_size
    )
    assert traces == [1, 2] and list(grid.axes) == ["row", "power", "key"]
    assert_array_equal(grid.values["row"][:, 1, 2], rows**2)
    assert_array_equal(grid.values["draw"][4, 0], jax.vmap(jax.random.uniform)(keys))
    frame = grid.to_frame()
    assert list(frame) == ["row", "power", "key", "draw", "value.row[0]", "value.row[1]"]
    assert_array_equal(frame["value.row[1]"], rows[frame.row, 1] ** frame.power)


def test_a_sweep_of_fits(capsys):
    X, y = sample()

    def fit(noise, scale):
        return jl.fit(jl.Model(jl.gaussian(noise), jl.gaussian_prior(scale)), X, y)

    grid = jl.sweep(fit, {"noise": [1.0, 2.0, -1.0], "scale": [0.1, np.inf]}, progress=True)
    assert "points" in capsys.readouterr().err
    assert_allclose(flat(grid.values.params)[1, 0], flat(fit(2, 0.1).params))
    assert grid.to_frame().status.tolist() == [0, 0, 0, 0, 5, 5]
    assert jl.predict(grid.values, X).shape == (3, 2, 60)


def test_the_default_chunk_bounds_memory(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2**20)
    boxes, run = [], chunks.Program.__call__
    monkeypatch.setattr(
        chunks.Program, "__call__", lambda self, at: boxes.append(self.memory()) or run(self, at)
    )
    values = np.random.default_rng(0).normal(size=10_001)
    grid = jl.sweep(lambda a: jnp.median(a * values), {"a": np.arange(100.0)})
    assert len(boxes) > 1 and max(boxes) <= 2**20
    assert_allclose(grid.values, np.arange(100) * np.median(values))


@pytest.mark.parametrize(
    ("axes", "static", "message"),
    [
        ({"a": 1.0}, (), "sequence"),
        ({"a": []}, (), "one or more"),
        ({"a": ["x"]}, (), "static"),
        ({"a": [1]}, ["b"], "static names"),
        ({"a": [1, 2]}, ["a"], "change shape"),
    ],
)
def test_bad_axes(axes, static, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jl.sweep(lambda a: jnp.zeros(a), axes, static=static)
