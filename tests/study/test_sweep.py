import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import compilations, flat, sample

import jaxlin as jl
from jaxlin._jax.tracing import building, known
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
    boxes, run = [], chunks.Program.boxes
    monkeypatch.setattr(
        chunks.Program, "boxes", lambda self, *a: boxes.append(self.memory()) or run(self, *a)
    )
    values = np.random.default_rng(0).normal(size=10_001)
    grid = jl.sweep(lambda a: jnp.median(a * values), {"a": np.arange(100.0)})
    assert 0 < max(boxes) <= 2**20
    assert_allclose(grid.values, np.arange(100) * np.median(values))


def guarded(a, ran):
    """Like a verb: a long fallback, which is left out where the values show no need of it."""
    ran.append(None if building() else known(a).shape)
    if not building():
        return a

    def fallback():
        return functools.reduce(lambda b, _: jnp.sin(b), range(2000), a)

    return jax.lax.cond(jnp.zeros((), bool), fallback, lambda: a)


def test_a_fallback_that_no_lane_needs_is_not_compiled():
    ran, axes = [], {"key": jax.random.split(jax.random.key(0), 2), "a": np.arange(7.0)}
    grid = jl.sweep(lambda key, a: (key, guarded(a, ran)), axes, batch_size=4)
    assert ran == [None, *[(4,)] * 4]
    assert_array_equal(grid.values[1], [axes["a"]] * 2)
    assert_array_equal(*map(jax.random.key_data, (grid.values[0][:, 6], axes["key"])))
    with compilations() as seen:
        jl.sweep(lambda a: guarded(a, []), {"a": np.arange(7.0)}, batch_size=4)
    assert not seen


def test_chunks_under_plain_vmap_bound_memory(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2**20)
    ran, values = [], np.linspace(0, 1, 10_000)
    grid = jl.sweep(lambda a: (guarded(a, ran) * values).max(), {"a": np.arange(40.0)})
    ((lanes,),) = set(ran[1:])
    assert 1 < lanes <= 2**20 / values.nbytes
    assert_allclose(grid.values, np.arange(40))


def test_many_small_calls_or_many_chunks_are_one_program():
    def chatty(a):
        return sum(jnp.sin(a * np.arange(k)).sum() for k in range(1, 20))

    with compilations() as seen:
        jl.sweep(chatty, {"a": np.arange(6.0)}, batch_size=2)
    assert len(seen) == 1
    ran = []
    jl.sweep(lambda a: guarded(a, ran), {"a": np.arange(200.0)}, batch_size=1)
    assert ran == [None]


def test_a_function_that_compiles_on_every_call_is_compiled_whole():
    def doubled_thrice(a):
        return jax.lax.fori_loop(0, 3, lambda _, b: 2 * b, guarded(a, []))

    with compilations() as seen:
        grid = jl.sweep(doubled_thrice, {"a": np.arange(20.0)}, batch_size=1)
    assert len(seen) < 10
    assert_array_equal(grid.values, 8 * np.arange(20))


@pytest.mark.parametrize("transform", [jax.grad, lambda f: jax.jit(jax.grad(f))])
def test_a_sweep_under_transformations(transform):
    def total(b):
        axes = {"a": np.arange(5.0)}
        return jl.sweep(lambda a: guarded(a, []) * b**2, axes, batch_size=2).values.sum()

    assert transform(total)(3.0) == 60


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_a_sweep_under_the_current_mesh(transform):
    mesh = jax.make_mesh((1,), ("lanes",))
    with jax.set_mesh(mesh):
        run = transform(lambda b: jl.sweep(lambda a: a * b, {"a": jnp.ones(3)}, mesh=mesh).values)
        assert_array_equal(run(jnp.array(2.0)) + jnp.ones(3), [3, 3, 3])


def test_absurd_grids_are_refused():
    with pytest.raises(ValueError, match="10,000,000,000 points, and the limit is 100,000,000"):
        jl.sweep(lambda a, b: a * b, {"a": np.arange(1e5), "b": np.arange(1e5)})
    with pytest.raises(ValueError, match="1,000,000 static points"):
        jl.sweep(lambda a: a, {"a": range(10**6)}, static=["a"])
    with pytest.raises(ValueError, match=r"8,000 GB, and the limit is"):
        jl.sweep(lambda a: jnp.full(10**6, a), {"a": np.arange(1e6)})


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


def test_an_axis_that_python_must_read_points_to_static():
    with pytest.raises(TypeError, match="name it in static"):
        jl.sweep(lambda a: 1 if a > 0 else 2, {"a": [0, 1]})


def test_static_axes_of_keys_and_of_scalars():
    axes = {"key": jax.random.split(jax.random.key(0), 2), "a": [jnp.array(0.5), jnp.array(2.0)]}
    grid = jl.sweep(lambda key, a: a + 0 * jax.random.normal(key), axes, static=["key", "a"])
    assert grid.to_frame().to_numpy().tolist() == [[k, a, a] for k in (0, 1) for a in (0.5, 2)]


def test_an_axis_is_not_relabelled_by_the_callers_array():
    grid = jl.sweep(lambda a: a, {"a": (a := np.ones(2))})
    a *= 10
    assert_array_equal(grid.axes["a"], [1, 1])


def test_axes_and_results_as_users_hold_them():
    axes = {"a": pd.Series([1.0, 2], index=[5, 6]), "limit": [None, "auto", 10]}
    table = jl.sweep(lambda a, limit: (a, jax.random.key(7)), axes, static="limit").to_frame()
    assert table.iloc[-3:].to_numpy().tolist() == [[2, v, 2, 0, 7] for v in axes["limit"]]
    with pytest.raises(ValueError, match="change shape or structure"):
        jl.sweep(lambda name: {name: 1.0}, {"name": ["a", "b"]}, static="name")


def test_large_integers_do_not_wrap():
    large = np.array([5_000_000_000])
    with jax.enable_x64(False):
        assert_allclose(jl.sweep(lambda a: 1.0 * a, {"a": large}).values, large)
        assert_allclose(*(jl.gaussian(1e9).log_prob(5e9, y) for y in (large, 1.0 * large)))


def test_series_in_different_orders_are_refused():
    scale = pd.Series({"a": 1.0, "b": 2.0})
    with pytest.raises(ValueError, match="differ in their labels"):
        jl.sweep(jnp.sum, {"a": [scale, scale[::-1]]})


def test_a_list_of_devices_is_no_mesh():
    with pytest.raises(TypeError, match=r"Mesh\(jax.devices"):
        jl.sweep(lambda a: a, {"a": [1, 2]}, mesh=jax.devices())


def test_the_current_mesh_may_be_given_in_the_abstract():
    with jax.set_mesh(jax.sharding.Mesh(jax.devices(), "points")):
        result = jl.sweep(lambda a: 2 * a, {"a": [1, 2]}, mesh=jax.sharding.get_abstract_mesh())
    assert result.values.tolist() == [2, 4]


def test_static_axes_of_dates_and_of_dtypes_in_a_frame():
    days = list(np.array(["2020-01-01", "2021-01-01"], "datetime64[ns]"))
    axes = {"day": days, "dtype": [np.dtype("f4")]}
    frame = jl.sweep(lambda day, dtype: 1.0, axes, static=list(axes)).to_frame()
    assert frame.day.dt.year.tolist() == [2020, 2021] and frame.dtype.tolist() == [0, 0]


def test_large_integers_neither_merge_nor_wrap_as_results():
    with jax.enable_x64(False):
        with pytest.raises(ValueError, match="'time' are too large for JAX"):
            jl.sweep(lambda time: time, {"time": 2**40 + np.arange(3)})
        grid = jl.sweep(lambda k: np.int64(2) ** k, {"k": [40]}, static=["k"])
    assert grid.values.tolist() == [2**40]


def test_a_frame_needs_one_sweep():
    grids = jax.vmap(lambda b: jl.sweep(lambda a: a * b, {"a": [1.0, 2.0]}))(np.array([3.0, 5.0]))
    with pytest.raises(ValueError, match="several sweeps"):
        grids.to_frame()
    assert jax.tree.map(lambda a: a[1], grids).to_frame().values.tolist() == [[1, 5], [2, 10]]
