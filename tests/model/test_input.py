import pickle
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import flat, sample

import jaxlin as jl

X, Y = sample("binary")
LOGIT = jl.Model(jl.bernoulli())


def changed(array, at, value):
    array = np.array(array, float)
    array[at] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X[:, 0]}, r"X must have shape \(n, d\).*X\[:, None\]"),
        ({"X": [[1, 2], [3]]}, "X must be rectangular"),
        ({"X": X.astype(str)}, "X must hold real numbers"),
        ({"X": X + 1j}, "X must hold real numbers"),
        ({"X": X[:0], "y": Y[:0]}, "no rows"),
        ({"X": changed(X, (4, 2), np.nan)}, "X is nan in row 4, column 2"),
        ({"X": np.ma.masked_greater(X, 1.9)}, "X is nan in row"),
        ({"y": Y[1:]}, r"y must have shape \(60,\)"),
        ({"y": np.c_[Y, Y]}, "jax.vmap"),
        ({"y": changed(Y, 7, np.inf)}, "y is inf in row 7"),
        ({"y": Y + 1}, "y is 2 in row .*Recode"),
        ({"y": changed(Y, 0, -1)}, "one coding"),
        ({"weights": changed(Y, 5, -1)}, "weights is -1 in row 5"),
        ({"weights": 0 * Y}, "weights are all 0"),
        ({"offset": changed(Y, 2, np.nan)}, "offset is nan in row 2"),
        ({"model": jl.bernoulli()}, "model must be a Model"),
        ({"model": jl.Model(jl.bernoulli)}, "come from a call"),
        ({"model": jl.Model(jl.bernoulli(), 1.0)}, "prior must be"),
        ({"model": jl.Model(jl.bernoulli(), jl.gaussian_prior([1, 2]))}, "3 features"),
        ({"model": jl.Model(jl.gaussian(), jl.gaussian_prior(1))}, "Give a scale.*tune"),
        ({"solver": optax.sgd(0.1)}, "descent"),
        ({"solver": jl.exact()}, "quadratic"),
        ({"init": np.zeros(3)}, "init must be Params"),
        ({"init": jl.Params(np.zeros(3))}, "init.intercept"),
        ({"X": pd.DataFrame(X), "y": pd.Series(Y)[::-1]}, "different orders"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jl.fit(**{"model": LOGIT, "X": X, "y": Y} | arguments)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jl.gaussian(-1), "scale must be"),
        (lambda: jl.gaussian(0), "scale must be"),
        (lambda: jl.gaussian([1, 2]), "one number"),
        (lambda: jl.student_t(-1), "df must be"),
        (lambda: jl.gaussian_prior(-1), "scale must be 0 or more"),
        (lambda: jl.gaussian_prior(precision=np.nan), "precision must be"),
        (lambda: jl.gaussian_prior(1, precision=1), "exactly one"),
        (lambda: jl.likelihood(min, support="integer"), "support"),
        (lambda: jl.descent(optax.sgd(1), batch_size=2), "key"),
        (lambda: jl.kfold(0, 10, 2), r"jax.random.key\(0\)"),
        (lambda: jl.mle_vs_map(jl.bernoulli(), X, Y, key=0), r"jax.random.key\(0\)"),
        (lambda: jl.mle_vs_map(LOGIT, X, Y, key=jax.random.key(0)), "model.likelihood"),
        (lambda: jl.fit(LOGIT, X, jl.frames.design("a", pd.DataFrame({"a": Y}))), "its y"),
        (lambda: jl.objective(jl.Model(jl.gaussian()), X, Y), "known noise"),
        (lambda: jl.objective(jl.Model(jl.poisson()), X, Y - 0.5), "Counts must be"),
    ],
)
def test_bad_descriptions(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_every_form_of_the_same_data_gives_one_fit():
    expected, frozen = flat(jl.fit(LOGIT, X, Y).params), X.copy()
    frozen.flags.writeable = False
    for features, labels in [
        (X.tolist(), Y.tolist()),
        (jnp.asarray(X), Y[:, None]),
        (np.asfortranarray(X), 2 * Y - 1),
        (frozen.astype(object), Y),
        (frozen, Y > 0),
    ]:
        result = jl.fit(LOGIT, features, labels)
        assert_allclose(flat(result.params), expected, rtol=1e-12)
        classes = jl.classify(result, X)
        assert classes.dtype == np.asarray(labels).dtype
        assert set(classes.tolist()) == set(np.ravel(labels).tolist())
    assert_array_equal(jl.predict(pickle.loads(pickle.dumps(result)), X), jl.predict(result, X))


def test_an_objective_pickles_for_a_samplers_workers():
    objective = jl.objective(jl.Model(jl.bernoulli()), [[1.0], [2.0]], [0, 1])
    loaded = pickle.loads(pickle.dumps(objective))
    assert_allclose(loaded(jl.Params([1.0], 0.0)), np.logaddexp(0, [1, -2]).sum())


def test_a_float64_fit_is_not_rounded_silently_where_64_bit_mode_is_off():
    seconds = 1.7e9 + np.arange(30.0)[:, None]
    result = jl.fit(jl.Model(jl.gaussian()), seconds, np.sqrt(np.arange(30)))
    expected, stored = np.array(jl.predict(result, seconds)), pickle.dumps(result)
    kept = jax.tree.map(np.array, result.params)
    both = jax.tree.map(lambda a: np.stack([a, -a]), kept)
    with jax.enable_x64(False):
        assert_allclose(jl.score(kept, seconds), expected, rtol=1e-6)
        assert_allclose(jl.score(both, seconds), [expected, -expected], rtol=1e-6)
        with pytest.warns(UserWarning, match="rounded it to float32"):
            pickle.loads(stored)


def test_an_intercept_with_an_axis_of_one_adds_none_to_the_scores():
    X, coef = np.arange(10.0).reshape(5, 2), np.arange(6.0).reshape(2, 3)
    assert jl.score(jl.Params(coef[:, 0], np.ones(1)), X).tolist() == (X @ coef[:, 0] + 1).tolist()
    assert jl.score(jl.Params(coef, np.ones((1, 3))), X).tolist() == (X @ coef + 1).tolist()


def test_a_bad_lane_is_invalid_and_leaves_the_others_alone():
    def lane(X, y, weights, scale):
        return jl.fit(jl.Model(jl.bernoulli(), jl.gaussian_prior(scale)), X, y, weights=weights)

    good = [np.stack([a] * 8) for a in (X, Y, np.ones(60), np.inf)]
    Xs, ys, weights, scales = (a.copy() for a in good)
    Xs[1, 0, 0], ys[2, 0], weights[3, 0], weights[4], scales[5] = np.nan, 2, -1, 0, -1
    ys[6] = X[:, 0] > 0
    mapped = jax.jit(jax.vmap(lane))
    before, after = mapped(*good), mapped(Xs, ys, weights, scales)
    assert after.status.tolist() == [0, 5, 5, 5, 5, 5, 2, 0]
    assert np.isnan(after.coef[1:6]).all()
    assert_array_equal(after.coef[::7], before.coef[::7])


@pytest.mark.parametrize(
    "column",
    [
        1730000000000 + 1000 * np.arange(60),
        1.75e9 + np.arange(60),
        1e300 * X[:, 0],
        1e-60 * X[:, 0],
    ],
)
def test_host_data_that_float32_would_ruin_is_refused(column):
    with jax.enable_x64(False), pytest.raises(ValueError, match=r"X, column 1,.*jax_enable_x64"):
        jl.fit(LOGIT, np.c_[np.arange(60), column], Y)


def test_traced_integers_that_float32_would_ruin_are_invalid():
    with jax.enable_x64(False):
        seconds = np.int32([0, 1_750_000_000])[:, None, None] + np.arange(60, dtype="i4")[:, None]
        result = jax.jit(jax.vmap(lambda X: jl.fit(jl.Model(jl.gaussian()), X, Y)))(seconds)
    assert result.status.tolist() == [jl.Status.CONVERGED, jl.Status.INVALID_INPUT]


def test_computation_follows_the_inputs_dtype():
    result = jl.fit(jl.Model(jl.bernoulli(), jl.gaussian_prior(1.0)), X.astype("f2"), Y.astype(int))
    assert result.coef.dtype == result.intercept.dtype == np.float32


def test_a_warning_names_the_remedy_and_the_callers_line():
    with pytest.warns(jl.FitWarning, match="SEPARABLE.*Add a prior") as caught:
        jl.fit(LOGIT, X, 1.0 * (X[:, 0] > 0))
    assert [warning.filename for warning in caught] == [__file__]


def test_a_matrix_that_cannot_fit_is_refused_at_once():
    shapes = jax.ShapeDtypeStruct((300_000, 200_000), "f4"), jax.ShapeDtypeStruct((300_000,), "f4")
    with pytest.raises(ValueError, match=r"200,000 × 200,000 matrix of 160 GB.*descent"):
        jax.eval_shape(lambda X, y: jl.fit(LOGIT, X, y), *shapes)


def test_a_fit_prints_its_status_by_name():
    result = jl.fit(LOGIT, X, Y)
    assert repr(result).startswith(f"Fit(status=CONVERGED, steps={result.steps}, coef=[")
    assert "status=[0 0]" in repr(jax.tree.map(lambda a: jnp.stack([a, a]), result))


def test_a_square_coef_says_how_it_is_read():
    coef, X = np.array([[1.0, 2], [3, 4]]), np.array([[1.0, 0]])
    with pytest.warns(UserWarning, match="read as a row for each lane"):
        assert jl.score(jl.Params(coef), X).tolist() == [[1], [3]]


def test_counts_are_whole_numbers():
    assert jl.newton(max_steps=np.int64(5)).max_steps == 5
    for count in (2.5, 0, "3"):
        with pytest.raises(ValueError, match="max_steps must be a fixed whole number"):
            jl.newton(max_steps=count)


def test_an_objective_keeps_its_own_copy_of_the_rows():
    """JAX shares the memory of a large array, if that is aligned to 64 bytes."""
    buffer = np.random.default_rng(0).normal(size=4508)
    X = buffer[-buffer.ctypes.data % 64 // 8 :][:4500].reshape(1500, 3)
    objective = jl.objective(jl.Model(jl.gaussian(1.0)), X, X[:, 0].copy())
    before = float(objective(jl.Params(np.ones(3), 0.0)))
    X *= 2
    assert objective(jl.Params(np.ones(3), 0.0)) == before


def test_folds_with_an_index_must_agree_with_the_rows():
    frame = pd.DataFrame({"x": np.arange(6.0), "g": [0, 0, 0, 1, 1, 1]})
    g = frame.g[[0, 3, 1, 4, 2, 5]]
    for folds in ([g == 0, g == 1], pd.get_dummies(g).T):
        with pytest.raises(ValueError, match="X and folds have the same index in different"):
            jl.cross_validate(jl.Model(jl.gaussian(1.0)), frame[["x"]], frame.x, folds=folds)


def test_a_column_may_be_named_x():
    X, params = np.arange(6.0).reshape(2, 3), jl.Params(np.ones((3, 4)), np.zeros(4))
    np.testing.assert_allclose(
        jl.score(params, pd.DataFrame(X, columns=list("XYZ"))), X @ params.coef
    )


def test_a_warning_names_a_fill_value():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 2)), np.arange(60) % 2
    X[3, 1] = 1e20
    with pytest.warns(jl.FitWarning, match=r"column 1: its 1e\+20 in row 3 dwarfs"):
        jl.fit(jl.Model(jl.bernoulli()), X, y)


def test_a_status_is_named_from_an_array():
    for array in (np.array(2, np.int32), jax.numpy.array(2)):
        assert jl.Status(array) is jl.Status.SEPARABLE
    with pytest.raises(ValueError, match="not a valid Status"):
        jl.Status(np.array(9))


def test_columns_that_share_a_fill_value_warn_under_a_prior():
    X = np.float32(np.random.default_rng(0).normal(size=(60, 3)))
    y = X[:, 0] - X[:, 1]
    X[3, :2] = -999_999_999
    with pytest.warns(UserWarning, match="column 0: its -1e.09 in row 3 .* blurs the two"):
        jl.fit(jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1.0)), X, y)


def test_a_row_in_other_units_warns_where_it_spoils_a_wide_fit():
    X = np.float32(np.random.default_rng(0).normal(size=(30, 100)))
    y = X[:, 0] - X[:, 1]
    X[3] *= 1e6
    with pytest.warns(UserWarning) as caught:
        jl.fit(jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1.0)), X, y)
    assert any("in row 3 dwarfs the rest" in str(each.message) for each in caught)


def test_narrow_bumps_are_no_fill_values():
    x = np.linspace(0, 1, 60)
    X = np.exp(-(((x[:, None] - np.linspace(0, 1, 5)) / 0.03) ** 2))
    with warnings.catch_warnings(action="error"):
        jl.fit(
            jl.Model(jl.gaussian(1.0), jl.gaussian_prior([0, 1, 1, 1, 1])),
            np.float32(X),
            np.float32(x),
        )
