import copy
import datetime
import itertools
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from jaxlin.frames import design

HOMES = {
    "price": [10.0, 20.0, 30.0, 45.0],
    "floor area": [1, 2, 3, 6],
    "town": ["Ely", "Ayr", "Ely", "Rye"],
    "rooms": [2, 3, 3, 2],
    "garden": [True, False, True, True],
    "sold": ["yes", "no", "no", "yes"],
}
FORMS = {
    "pandas": pd.DataFrame,
    "nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "arrow": lambda data: pd.DataFrame(data).convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda data: pd.DataFrame(data, dtype=object),
    "index": lambda data: pd.DataFrame(data).rename(index=lambda i: -(i // 2)),
    "polars": lambda data: pl.DataFrame(data, strict=False),
}


@pytest.fixture(params=FORMS)
def make(request):
    return FORMS[request.param]


def homes(**changes):
    return pd.DataFrame(HOMES | changes)


def test_every_form_gives_the_same_design(make):
    frame = make(HOMES)
    d = design("np.log(price) ~ center(`floor area`) + town + C(rooms) + garden:rooms", frame)
    assert d.names == d.X.columns
    assert d.names == (
        "center(`floor area`)", "town[T.Ely]", "town[T.Rye]", "C(rooms)[T.3]", "garden:rooms",
    )  # fmt: skip
    assert d.X.tolist() == [[-2, 1, 0, 0, 2], [-1, 0, 0, 1, 0], [0, 1, 0, 1, 3], [3, 0, 1, 0, 2]]
    assert_allclose(d.y, np.log(HOMES["price"]))
    assert (d.X.dtype, d.y.dtype, type(d.y), d.classes) == (float, float, np.ndarray, None)
    assert frame.equals(make(HOMES))


def test_transform_keeps_the_training_encoding(make):
    formula = "scale(price) ~ poly(`floor area`, 2) + bs(`floor area`, df=3) + town * C(rooms)"
    train = pickle.loads(pickle.dumps(design(formula, homes())))
    last = {name: values[3:] for name, values in reversed(HOMES.items())}
    new = train.transform(make(last | {"C": [None]}))
    assert_allclose(new.X, train.X[3:])
    assert_allclose(new.y, train.y[3:])
    del last["price"]
    assert train.transform(make(last)).y is None


@pytest.mark.parametrize("kind", [datetime.date, datetime.datetime])
def test_dates_are_levels_as_their_text_is(make, kind):
    days = [kind(2024, 10, 1), kind(2023, 12, 31), None, kind(2024, 2, 1), kind(2024, 10, 1)]
    text = pd.DataFrame({"day": ["2024-10-01", "2023-12-31", "", "2024-02-01", "2024-10-01"]})
    train = design("C(day)", make({"day": days}), missing="drop")
    assert train.names == ("C(day)[T.2024-02-01]", "C(day)[T.2024-10-01]")
    assert train.X.tolist() == train.transform(text).X.tolist() == [[0, 1], [0, 0], [1, 0], [0, 1]]
    with pytest.raises(ValueError, match="unseen categories '2025-01-01'"):
        train.transform(make({"day": [kind(2025, 1, 1)]}))


def test_dates_match_however_each_frame_holds_them():
    text = pd.Series(["2024-10-01", "2023-12-31", None, "2024-02-01", "2024-10-01"])
    times = pd.to_datetime(text)
    forms = [text, times, times.dt.date]
    frames = [day.to_frame("day") for day in forms + [day.astype("category") for day in forms]]
    for old, new in itertools.product(frames, repeat=2):
        found = design("C(day)", old, missing="drop").transform(new[1:])
        assert found.X.tolist() == [[0, 0], [1, 0], [0, 1]]


def test_periods_and_hours_are_levels_and_nothing_else():
    times = pd.Series(pd.date_range("2024-03-31", periods=3, freq="12h"))
    frame = pd.DataFrame({"t": times, "quarter": times.dt.to_period("Q")})
    assert design("C(quarter) + C(t, Treatment('2024-04-01'))", frame).X.tolist() == [
        [0, 1, 0], [0, 0, 1], [1, 0, 0],
    ]  # fmt: skip
    for formula in ("C(t > '2024-04')", "C(t) + t"):  # as text, they would mean something else
        with pytest.raises(ValueError, match=r"'t' holds datetime.*write C\(t\) alone"):
            design(formula, frame)


@pytest.mark.parametrize("name", ["price", "town", "rooms", "garden"])
def test_missing_values(make, name):
    frame = make(HOMES | {name: [HOMES[name][0], None, *HOMES[name][2:]]})
    formula = "price ~ center(`floor area`) + town + C(rooms) + garden"
    with pytest.raises(ValueError, match=f"'{name}' is missing.*row 1.*missing=\"drop\""):
        design(formula, frame)
    d, clean = design(formula, frame, missing="drop"), design(formula, homes().drop(index=1))
    assert (d.rows.tolist(), d.names) == ([0, 2, 3], clean.names)
    assert_array_equal(d.X, clean.X)
    assert d.y.tolist() == [10, 30, 45]
    assert design("`floor area` ~ sold", frame).rows.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("bad", [-1, 0, np.inf])
def test_values_that_a_transform_spoils(bad):
    frame = homes(x=[1, bad, 10, 100])
    with pytest.raises(ValueError, match=r"(log10\(x\)|'x') is missing or infinite in 1 of 4"):
        design("price ~ center(np.log10(x))", frame)
    d = design("price ~ center(rooms) + center(np.log10(x))", frame, missing="drop")
    assert_allclose(d.X, [[-1 / 3, -1], [2 / 3, 0], [-1 / 3, 1]])
    assert d.transform(frame[:2]).rows.tolist() == [0]
    with pytest.raises(ValueError, match="missing or infinite"):
        d.transform(frame, missing="raise")


@pytest.mark.parametrize(
    ("response", "positive", "classes", "y"),
    [
        ("sold", None, ("no", "yes"), [1, 0, 0, 1]),
        ("sold", "no", ("yes", "no"), [0, 1, 1, 0]),
        ("garden", None, (False, True), [1, 0, 1, 1]),
        ("garden", False, (True, False), [0, 1, 0, 0]),
        ("C(rooms)", None, (2, 3), [0, 1, 1, 0]),
        ("rooms", 2, (3, 2), [1, 0, 0, 1]),
        ("I(town == 'Ely')", None, (False, True), [1, 0, 1, 0]),
    ],
)
def test_two_classes(make, response, positive, classes, y):
    d = design(f"{response} ~ price", make(HOMES), positive=positive)
    assert (d.classes, d.positive, d.y.dtype, d.y.tolist()) == (classes, classes[1], bool, y)
    assert f"positive={d.positive!r}" in repr(d)
    assert d.transform(homes()[:1]).y.tolist() == y[:1]


def test_declared_levels_keep_their_order_and_unused_ones_go():
    levels = ["Rye", "Wem", "Ely", "Ayr"]
    for frame in (
        homes(town=pd.Categorical(HOMES["town"], levels)),
        pl.DataFrame(HOMES).cast({"town": pl.Enum(levels)}),
    ):
        d = design("price ~ town", frame)
        assert d.names == ("town[T.Ely]", "town[T.Ayr]")
        assert d.X.tolist() == d.transform(homes()).X.tolist() == [[1, 0], [0, 1], [1, 0], [0, 0]]
    d = design("price ~ town", pl.DataFrame(HOMES).cast({"town": pl.Categorical}))
    assert d.names == ("town[T.Ely]", "town[T.Rye]")
    d = design("price ~ rooms", homes().astype({"rooms": "category"}))
    assert d.transform(homes()).X.tolist() == [[0], [1], [1], [0]]


@pytest.mark.parametrize(
    "text",
    [
        ["1,234", "2,000", "15", "7"],
        [" 3.5", "1e3", "-2", ".5"],
        ["12%", "5 %", "$3", "4,5 €"],
        ["1.5", "n/a", "2.5", "3"],
        ["2024-01-05", "2024-01-06", "5/1/2024", "2024-01-08 10:00"],
    ],
)
def test_numbers_and_dates_as_text(make, text):
    frame = make(HOMES | {"x": text})
    for formula in ("price ~ x", "price ~ np.log(x)", "x ~ price"):
        with pytest.raises(ValueError, match=r"'x' holds (numbers|dates) as text.*C\(x\)"):
            design(formula, frame)
    assert design("price ~ C(x)", frame).X.shape == (4, 3)


@pytest.mark.parametrize(
    ("formula", "x", "expected"),
    [
        ("price ~ I(x**2)", np.int8([100, 1, 2, 3]), [10000, 1, 4, 9]),
        ("price ~ x", [Decimal("1.5")] * 4, [1.5] * 4),
        ("price ~ x", ["a", " b", "b ", "a "], [0, 1, 1, 0]),
        ("price ~ C(x, contr.treatment('b'))", list("abba"), [1, 0, 0, 1]),
        ("price ~ abs(Q('x'))", [-1, 2, -3, 4], [1, 2, 3, 4]),
        ("price ~ np.where(x, 'b', 'a')", [True, False, True, True], [1, 0, 1, 1]),
        ("~ x", [1, 2, 3, 4], [1, 2, 3, 4]),
    ],
)
def test_one_feature(formula, x, expected):
    for frame in (homes(x=x), pl.DataFrame(HOMES | {"x": x})):
        assert design(formula, frame).X.T.tolist() == [expected]


def test_dot_and_awkward_names():
    frame = pd.DataFrame({"a.b": [1, 2], "scale": [3, 4], "Intercept": [5, 6], "y": [0, 1]})
    d = design("center(y) ~ .", frame)
    assert (d.names, d.X.tolist()) == (("a.b", "scale", "Intercept"), [[1, 3, 5], [2, 4, 6]])
    assert design("y ~ 1", frame).X.shape == (2, 0)


@pytest.mark.parametrize(
    ("formula", "changes", "message"),
    [
        ("price ~ scale(room)", {}, "no column 'room'; did you mean 'rooms'"),
        ("price ~ floor area", {}, "backticks"),
        ("town ~ price", {"town": "Ely"}, "'town' needs two classes, but has 1"),
        ("price + rooms ~ town", {}, "several responses"),
        ("price ~ rooms | town", {}, "several parts"),
        ("price ~ np.log(town)", {}, r"Cannot compute np.log\(town\)"),
        ("price ~ C(town, levels=['Ayr', 'Ely'])", {}, "unseen categories 'Rye'"),
        ("price ~ x", {"x": pd.date_range("2024", periods=4)}, "'x' holds datetime"),
        ("price ~ x", {"x": [datetime.date(2024, 1, 1)] * 4}, "'x' holds date"),
        ("price ~ x", {"x": [1, 2.5, "n/a", 4]}, "numbers as text.*'n/a'"),
        ("price ~ x", {"x": ["a", " ", "b", "a"]}, "'x' is missing"),
        ("price ~ scale(x)", {"x": [1] * 4}, r"scale\(x\). All rows have one value"),
        ("price ~ .", {"1": [1, 2, 3, 4]}, "column '1'"),
    ],
)
def test_refusals(formula, changes, message):
    with pytest.raises(ValueError, match=message):
        design(formula, homes(**changes))


def test_bad_arguments():
    with pytest.raises(ValueError, match="'maybe' is not a class of 'sold'"):
        design("sold ~ price", homes(), positive="maybe")
    with pytest.raises(ValueError, match="missing must be"):
        design("sold ~ price", homes(), missing="skip")
    with pytest.raises(ValueError, match="no rows"):
        design("sold ~ price", homes()[:0])
    with pytest.raises(ValueError, match=r"lag\(price\) is not finite"):
        design("sold ~ lag(price)", homes(), missing="drop")
    with pytest.raises(TypeError, match="collect"):
        design("sold ~ price", pl.LazyFrame(HOMES))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"town": ["Wem"] * 4}, "'town' has unseen categories 'Wem'"),
        ({"rooms": [2, 3, 9, 2]}, r"'C\(rooms\)' has unseen categories 9"),
        ({"sold": ["Yes"] * 4}, "'sold' has unseen categories 'Yes'"),
        ({"price": ["1"] * 4}, "'price' held numbers in training"),
    ],
)
def test_new_rows_that_do_not_fit(make, changes, message):
    d = design("sold ~ price + town + C(rooms)", homes(), missing="drop")
    with pytest.raises(ValueError, match=message):
        d.transform(make(HOMES | changes))


def test_columns_follow_rows_only():
    frame = homes()
    d = design("price ~ rooms + garden", frame)
    X = d.X
    kept = [X[:2], X[d.y > 15], X[[2, 0]], X[[2, 0], :], X[1:, ...], X.copy(), copy.copy(X)]
    kept += [copy.deepcopy(X), pickle.loads(pickle.dumps(X))]
    assert {part.columns for part in kept} == {("rooms", "garden")}
    scaled, swapped = X.copy(), X.copy()
    scaled *= 2
    swapped[:] = X[:, ::-1]
    lost = [X[:, ::-1], X[..., [1, 0]], X[0], X[None], X[:2].T, X @ np.eye(2), np.roll(X, 1, 1)]
    assert {getattr(part, "columns", None) for part in [*lost, X + 1, scaled, swapped]} == {None}
    assert type(X.sum()) is np.float64
    assert jax.jit(lambda X: X.sum(axis=0))(X).tolist() == [10, 3]
    d.y[:] = 0
    assert frame.equals(homes())


def test_polars_needs_no_pyarrow():
    script = f"""
import sys; sys.modules["pyarrow"] = None
import polars as pl
from jaxlin.frames import design
frame = pl.DataFrame({HOMES}).cast({{"town": pl.Categorical}})
assert design("sold ~ price + town + garden", frame).X[0].tolist() == [10, 1, 0, 1]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


# With the core. Every fit has 4 rows of `floor area` and `garden`, so that little is compiled.

LINE = jl.Model(jl.gaussian())
FEATURES = ["floor area", "garden"]


def features(**changes):
    return {name: HOMES[name] for name in FEATURES} | changes


def least_squares():
    """The fitted values of `price`."""
    Z = np.column_stack([*features().values(), np.ones(4)])
    return Z @ np.linalg.lstsq(Z, HOMES["price"])[0]


def test_a_design_names_the_summary_and_predicts():
    d = design("price ~ center(`floor area`) + C(garden)", homes())
    table = jl.summary(LINE, d.X, d.y)
    assert table.names == d.names == tuple(table.to_frame().index[:-1])
    assert all(name in str(table) for name in d.names)
    new = pl.DataFrame(features()).reverse()
    assert_allclose(jl.predict(table.fit, d.transform(new).X), least_squares()[::-1], rtol=1e-5)


def test_numeric_frames_go_straight_into_a_fit(make):
    frame = make(HOMES)
    result = jl.fit(LINE, frame[FEATURES], frame["price"])
    assert result.names == tuple(FEATURES)
    for new in (frame[FEATURES], frame[FEATURES[::-1]], frame):
        assert_allclose(jl.predict(result, new), least_squares(), rtol=1e-5)
    with pytest.raises(ValueError, match="garden"):
        jl.predict(result, frame[["floor area", "rooms"]])


@pytest.mark.parametrize(
    ("garden", "error", "message"),
    [
        ([1, 0, None, 1], ValueError, r"row 2, column 1 \('garden'\)"),
        ([True, False, None, True], ValueError, r"row 2, column 1 \('garden'\)"),
        (HOMES["town"], TypeError, "'garden'"),
        (["1", "0", "1", "1"], TypeError, "'garden'"),
        ([datetime.date(2020, 1, day) for day in range(1, 5)], TypeError, "'garden'"),
        ([datetime.datetime(2020, 1, day) for day in range(1, 5)], TypeError, "'garden'"),
        ([datetime.timedelta(day) for day in range(1, 5)], TypeError, "'garden'"),
    ],
    ids=["missing", "missing flag", "text", "digits", "dates", "times", "durations"],
)
def test_the_core_names_a_bad_column(make, garden, error, message):
    good, bad, price = make(features()), make(features(garden=garden)), make(HOMES)["price"]
    with pytest.raises(error, match=message):
        jl.fit(LINE, bad, price)
    result = jl.fit(LINE, good, price)
    with pytest.raises(error, match=message):
        jl.predict(result, bad)


def test_formulas_in_threads_leave_warnings_on():
    frame = pd.DataFrame({"y": np.arange(200.0), "x": np.arange(200.0) % 7, "g": list("ab") * 100})
    with warnings.catch_warnings(action="error"), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: design("y ~ np.log(x) + g", frame, missing="drop"), range(16)))
        with pytest.raises(UserWarning):
            warnings.warn("heard", stacklevel=1)
