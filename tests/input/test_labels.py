"""Labelled data is matched by its labels. Nothing here compiles."""

import datetime

import jax
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from jaxlin._input.arrays import numbers
from jaxlin._input.designs import check_formula
from jaxlin._input.groups import group_codes
from jaxlin._input.limits import check_size
from jaxlin._input.tables import aligned, per_feature, predictors, shaped
from jaxlin._labels import feature_order, index_names
from jaxlin.frames import design

X, Y = np.arange(8.0).reshape(4, 2), np.array([1.0, 0, 3, 2])
FRAMES = [
    pd.DataFrame,
    pl.DataFrame,
    pa.table,
    pa.record_batch,
    lambda d: nw.from_native(pl.DataFrame(d)),
]
AWKWARD = ["X", "transform", "columns", "column_names", "iloc", "toarray", "collect", "index", "*"]


@pytest.mark.parametrize("make", FRAMES)
def test_any_frame_with_any_names(make):
    values = np.arange(4.0 * len(AWKWARD)).reshape(-1, 4)
    frame = make(dict(zip(AWKWARD, values, strict=True)))
    table = shaped(frame, Y)
    assert table.names == tuple(AWKWARD)
    assert_array_equal(table.X, values.T)
    picked, _, names = predictors(frame, names=("*", "X"))
    assert (picked.T.tolist(), names) == (values[[-1, 0]].tolist(), ("*", "X"))


def test_a_series_may_have_any_labels():
    assert numbers("y", pd.Series(1.0, AWKWARD)).tolist() == [1] * len(AWKWARD)


@pytest.mark.parametrize("make", FRAMES)
def test_missing_values_and_dates_are_no_numbers(make):
    frame = make({"a": [1, None], "b": [True, None], "c": [1, 2]})
    assert_array_equal(numbers("X", frame), [[1, 1, 1], [np.nan, np.nan, 2]])
    for value in (datetime.date(2020, 1, 1), datetime.timedelta(1), "1"):
        with pytest.raises(TypeError, match="'b'"):
            numbers("X", make({"a": [1], "b": [value]}))


@pytest.mark.parametrize(
    "value",
    [
        np.ma.masked_equal([[1, 2], [3, -9]], -9),
        list(np.ma.masked_equal([[1, 2], [3, -9]], -9)),
        np.array([[1, 2], [3, np.ma.masked]], object),
        pd.DataFrame({"a": [1, 3], "b": pd.Categorical([2, None])}),
        pa.table({"a": [1, 3], "b": pa.array([2, None]).dictionary_encode()}),
        pa.table({"a": [1, 3], "b": pa.array([2, None]).dictionary_encode()}).to_pandas(
            types_mapper=pd.ArrowDtype
        ),
    ],
)
def test_a_masked_value_is_nan(value):
    assert_array_equal(numbers("X", value), [[1, 2], [3, np.nan]])


@pytest.mark.parametrize("name", ["y", "weights", "offset"])
@pytest.mark.parametrize(
    ("rows", "index"),
    [
        (range(4), [1, 0, 2, 3]),
        (range(4), range(1, 5)),
        ([0, 2, 3, 5], [0, 1, 3, 5]),
        (list("abcd"), list("efgh")),
        ([1, 1, 2, 2], [1, 2, 1, 2]),
    ],
)
def test_indexes_that_disagree(name, rows, index):
    with pytest.raises(ValueError, match=f"X and {name} have .*index"):
        shaped(pd.DataFrame(X, rows), **{"y": Y, name: pd.Series(Y, index)})


def test_rows_with_no_labels_go_by_position():
    for index in ([7, 0, 9, 2], list("abcd"), range(10, 14)):
        assert_array_equal(shaped(pd.DataFrame(X), pd.Series(Y, index)).y, Y)
    with pytest.raises(ValueError, match="y and groups"):
        aligned(X, y=pd.Series(Y), groups=pd.Series(Y)[::-1])


def test_values_for_each_feature():
    assert per_feature("init", pd.Series({"b": 2, "a": 1}), ("a", "b")).tolist() == [1, 2]
    assert per_feature("init", pd.Series([2, 1]), ("a", "b")).tolist() == [2, 1]
    assert index_names(pd.Series([2, 1])) is None
    assert feature_order(("b", "a"), None) is None
    assert feature_order(("1", "0"), ("0", "1")).tolist() == [1, 0]
    for labels in (("a", "c"), ("a",), ("a", "b", "c"), ("a", "a")):
        with pytest.raises(ValueError, match=r"index.*columns"):
            feature_order(labels, ("a", "b"))


def test_group_codes():
    for labels in (
        ["b", "a ", "b", "a"],
        pd.Series(list("baba"), dtype="category"),
        pl.Series(list("baba")),
        pa.array(list("baba")),
        [2**60 + 1, 2**60, 2**60 + 1, 2**60],
        ["1", 1, "1", 1],
        np.array([5, 3, 5, 3], "datetime64[D]"),
    ):
        assert group_codes("groups", labels, 4).tolist() == [1, 0, 1, 0]
    for labels in (["a", " "], [1, np.nan], pd.array([True, None]), np.ma.masked_equal([1, 2], 2)):
        with pytest.raises(ValueError, match="groups is missing or masked in row 1"):
            group_codes("groups", labels, 2)
    assert jax.eval_shape(lambda g: group_codes("groups", g, 4), np.arange(4)).shape == (4,)


def test_shapes_of_targets_and_offsets():
    assert shaped(X, X, y_shapes=((2,),)).y.shape == (4, 2)
    assert shaped(X, Y[:, None], y_shapes=((), (3,))).y.shape == (4,)
    assert shaped(X, Y, offset=X, score_shape=(2,)).offset.shape == (4, 2)
    for arguments, message in [
        ({"y": X}, rf"jax.vmap\(.*in_axes=1\).*targets={X.shape[1]}"),
        ({"y": Y, "y_shapes": ((2,),)}, r"y must have shape \(4, 2\)"),
        ({"y": Y, "offset": Y, "score_shape": (4,)}, r"offset must have shape \(4, 4\)"),
        ({}, "y is missing"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            shaped(X, **arguments)


FRAME = pd.DataFrame({"y": Y, "x": [1, None, 3, 4], "t": [5.0, 6, 7, 8]}, index=[9, 4, 6, 1])


def test_a_design_stands_for_its_arrays():
    d = design("y ~ x + offset(t)", FRAME, missing="drop")
    for weights in (FRAME.t, FRAME.t.tolist(), FRAME.dropna().t, [5, 7, 8]):
        table = shaped(d, weights=weights)
        assert table.weights.tolist() == table.offset.tolist() == [5, 7, 8]
    assert (table.y.tolist(), table.names, table.terms) == ([1, 3, 2], ("x",), (("x", ("x",)),))
    assert shaped(d.X[:2], d.y[:2], offset=0).terms == table.terms
    new = d.transform(FRAME[["x", "t"]])
    assert predictors(new)[1].tolist() == [5, 7, 8]
    for attempt, message in [
        (lambda: shaped(new), "y is missing"),
        (lambda: shaped(d, weights=FRAME.t.sort_index()), "different orders"),
        (lambda: shaped(d, weights=FRAME.dropna().t.sort_index()), "different orders"),
        (lambda: shaped(d, offset=d.offset), "offset already"),
        (lambda: shaped(d.X, d.y), "offset=design.offset"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            attempt()


def test_a_formula_that_meant_another_model():
    d = design("cbind(y, t) ~ 0 + t", FRAME)
    for given in ((d,), (d.X, d.y)):
        check_formula(*given, intercept=False, trials=True)
        with pytest.raises(ValueError, match="intercept=False"):
            check_formula(*given, intercept=True, trials=True)
        with pytest.raises(ValueError, match=r"pair\(a, b\)"):
            check_formula(*given, intercept=False)


def test_a_refusal_gives_the_size_and_the_limit():
    for shape, size in [(np.int32([10**5, 10**5]), "80 GB"), ((10**400, 1), r"8.0e\+391 GB")]:
        with pytest.raises(ValueError, match=f"of {size}, and the limit is 8.6 GB. Less."):
            check_size(shape, np.dtype(float), purpose="It", remedy="Less.")


def test_large_masked_groups_stay_apart():
    assert group_codes("groups", np.ma.array(2**60 + np.arange(4)), 4).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("frame", FRAMES[:2])
def test_a_column_of_vectors_is_named(frame):
    for vectors in (X.tolist(), list(X)):
        with pytest.raises(TypeError, match=r"column 1 \('e'\), holds several numbers"):
            numbers("X", frame({"a": Y, "e": vectors}))


@pytest.mark.parametrize("dtype", [np.longdouble, ">f8"])
def test_labels_come_back_in_a_dtype_that_jax_has(dtype):
    assert shaped(X, Y.astype(dtype)).labels == np.float64
