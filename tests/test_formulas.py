"""A formula means what a user of R or statsmodels meant, or raises with the remedy."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import patsy
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import ordinal

import jaxlin as jl
from jaxlin.frames import design

ROWS = pd.DataFrame(
    {
        "y": [9.0, 11, 19, 21, 29, 31],
        "x": [1.0, 2, 3, 6, 5, 7],
        "z": [4.0, 1, 8, 2, 2, 3],
        "g": list("aabbcc"),
        "h": list("uvuvuv"),
        "p": [True, True, False, False, True, False],
        "q": [True, False, True, False, True, True],
    }
)
X, Z, P, Q = (ROWS[name].to_numpy(float) for name in "xzpq")
SIZES = ["small", "mid", "large"]


def column(formula, frame=ROWS):
    (values,) = design(formula, frame).X.T
    return np.asarray(values)


@pytest.mark.parametrize(
    "terms",
    ["0 + g", "g + h - 1", "0 + g:h", "0 + x", "0 + x:g", "0 + p", "0 + g + p", "g * x", "g / x",
     "(x + z + g)**2", "(x + z)**50", "g * h - g:h", "(x + z) * x", "C(g, Sum) + x"],
)  # fmt: skip
def test_columns_are_those_of_statsmodels(terms):
    d = design(f"y ~ {terms}", ROWS)
    theirs = patsy.dmatrix(terms, ROWS, return_type="dataframe")
    theirs = theirs.drop(columns="Intercept", errors="ignore")
    assert sorted(d.X.T.tolist()) == sorted(theirs.T.to_numpy().tolist())
    assert_array_equal(d.transform(ROWS[4:5]).X, d.X[4:5])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ x^3", r"I\(x\*\*3\)"),
        ("y ~ x**0.5", r"I\(x\*\*0.5\)"),
        ("y ~ x**z", r"I\(x\*\*z\)"),
        ("y ~ x**-1", r"I\("),
        ("y ~ g + np.log(x)**2", r"I\(np.log\(x\)\*\*2\)"),
        ("y ~ x + x:x", r"I\(x\*\*2\)"),
        ("y ~ g * x * x", r"I\(x\*\*2\)"),
        ("y ~ x - z", r"I\(a - z\)"),
        ("y ~ -x", r"I\("),
        ("y ~ . - typo", "'typo' is not among"),
        ("y ~ x / 2", r"I\("),
        ("y ~ x + 2", r"I\("),
        ("y**2 ~ x", r"I\("),
        ("y - 1 ~ x", r"I\("),
        ("-y ~ x", r"I\("),
        ("y ~ I(x^2)", r"\*\*, not \^"),
        ("y ~ I(p^2)", r"\*\*, not \^"),
        ("y ~ I(g * 2)", "needs numbers"),
        ("y ~ x + C(x > 0)", "two levels"),
        ("y ~ C('__' + g)", "Rename"),
        ("y ~ poly(z, 5)", "distinct values, 5"),
        ("y ~ factor(g)", r"Write C\("),
        ("y ~ sqrt(x)", r"Write np.sqrt\("),
        ("y ~ I(x.mean())", "one value a row"),
        ("y ~ I(np.log(x - 1.5) > 0)", "missing or infinite in 1 of 6"),
        ("y ~ x:offset(z)", "no coefficient"),
        ("y ~ offset(g)", "column of numbers"),
        ("poly(y, 2) ~ x", "must be one column"),
        ("cbind(y, x, z) ~ g", "must be one column"),
        ("cbind(y / 2, x) ~ g", r"row 0.*pair\(a, b\)"),
        ("cbind(y, x - y) ~ g", "not counts"),
        ("y + x ~ g", r"cbind\(successes, failures\)"),
    ],
)
def test_nothing_vanishes_or_changes_its_meaning(formula, message):
    with pytest.raises(ValueError, match=message):
        design(formula, ROWS)


def test_terms_may_be_removed():
    assert design("y ~ . - g - h - p - q - y", ROWS).names == ("x", "z")


@pytest.mark.parametrize(
    "term",
    ["I(x - x.mean())", "I((x - np.mean(x)) / np.std(x))", "I(x / max(x))", "I(x > x.median())",
     "I(x - x[p].mean())", "I(x / len(x))", "np.clip(x, *np.quantile(x, [0.2, 0.8]))",
     "C(np.digitize(x, np.quantile(x, [0.3, 0.6])))", "I(x - g.map(x.groupby(g).mean()))",
     "scale(np.log(x / x.sum()))", "scale(x):center(z)", "cr(x, df=3)", "cc(x, df=3)", "poly(x, 2)",
     "bs(x, df=4)", "hashed(g, levels=4)", "np.max([x, z], axis=0)", "g.str.upper()"],
)  # fmt: skip
def test_a_row_does_not_depend_on_its_neighbours(term):
    train = pickle.loads(pickle.dumps(design(f"I(y - y.mean()) ~ {term}", ROWS)))
    for rows in ([3], [5, 0], [1, 1, 2, 2, 3, 3]):
        new = train.transform(ROWS.iloc[rows])
        assert_allclose(new.X, train.X[rows], atol=1e-14)
        assert_allclose(new.y, train.y[rows])


@pytest.mark.parametrize(
    "term",
    ["x.rank()", "np.cumsum(x)", "I(lag(x).fillna(0))", "I(x.groupby(g).transform('mean'))",
     "I(x - np.r_[0, x[:-1]])", "I(g.astype('category').cat.codes)", "np.arange(len(x))",
     "np.sort(z)"],
)  # fmt: skip
def test_a_term_that_needs_other_rows_cannot_encode_new_ones(term):
    train = design(f"y ~ {term}", ROWS)
    assert train.X.shape == (6, 1)
    with pytest.raises(ValueError, match=r"rows beside it.*column of the frame"):
        train.transform(ROWS[:1])


@pytest.mark.parametrize("missing", ["raise", "drop"])
@pytest.mark.parametrize(
    ("term", "row"), [("x.shift(1)", 0), ("lag(x)", 0), ("x.shift(-2)", 4), ("I(x.diff() > 0)", 0)]
)
def test_a_lag_names_its_own_gap_and_advice_that_works(term, row, missing):
    with pytest.raises(ValueError, match=f"at row {row}, .*column of the frame first"):
        design(f"y ~ {term}", ROWS, missing=missing)


def test_ordered_categories_keep_the_training_order():
    frame = pd.DataFrame({"size": pd.Categorical(["small", "large"], SIZES, ordered=True)})
    backwards = pd.Categorical(SIZES, SIZES[::-1], ordered=True)
    enum = pl.DataFrame({"size": ["small", "large"]}, {"size": pl.Enum(SIZES)})
    for training in (
        frame,
        enum,
        pa.table(frame),
        pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    ):
        train = design("~ I(size >= 'mid') + I(size.cat.codes * 100)", training)
        for new in (pd.DataFrame({"size": backwards}), pl.DataFrame({"size": SIZES})):
            assert train.transform(new).X.tolist() == [[0, 0], [1, 100], [1, 200]]
        with pytest.raises(ValueError, match="unseen categories 'vast'"):
            train.transform(pd.DataFrame({"size": ["vast"]}))
    equal = design("~ I(size == 'large')", frame)
    assert equal.transform(pd.DataFrame({"size": ["vast", "large"]})).X.tolist() == [[0], [1]]


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(p + q)", P + Q),
        ("I(p - q)", P - Q),
        ("I(-p)", -P),
        ("I((x > 2) + (z > 2))", 1.0 * (X > 2) + (Z > 2)),
        ("I(p & ~q)", P * (1 - Q)),
        ("np.add(p, q)", P + Q),
        ("np.exp(p)", np.exp(P)),
        ("exp10(x)", 10**X),
        ("I(x.map(lambda v: v**2))", X**2),
        ("I([a * b for a, b in zip(x, z)])", X * Z),
        ("I(rooms * 2)", 2 * Z),
        ("I(rooms > 2)", Z > 2),
        ("np.log(rooms)", np.log(Z)),
        ("scale(scale, ddof=0)", (X - X.mean()) / X.std()),
        ("I(center(`x $`) + center(`x %`))", X + Z - np.mean(X + Z)),
    ],
)
def test_arithmetic_is_on_numbers(term, expected):
    extra = {"rooms": pd.Categorical(Z.astype("int8")), "scale": X, "x $": X, "x %": Z}
    assert_allclose(column(f"y ~ {term}", ROWS.assign(**extra)), expected, rtol=1e-14)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_long_integers_stay_distinct(make):
    t = 2**60 + np.array([0, 1, 2, 1])
    frame = make({"t": t, "end": t + np.array([3, 4, 5, 6]), "wide": t * [1, 2, 3, 4]})
    levels = design("~ C(t)", frame)
    assert levels.names == (f"C(t)[T.{2**60 + 1}]", f"C(t)[T.{2**60 + 2}]")
    assert levels.transform(make({"t": t[2:3]})).X.tolist() == [[0, 1]]
    assert column("~ I(end - t)", frame).tolist() == [3, 4, 5, 6]
    assert column("~ I(t - t.min())", frame).tolist() == [0, 1, 2, 1]
    assert column(f"~ I(t == {2**60 + 1})", frame).tolist() == [0, 1, 0, 1]
    assert_allclose(column("~ np.log(wide)", frame), np.log(t * [1.0, 2, 3, 4]))
    assert_allclose(column("~ wide", frame), t * [1.0, 2, 3, 4])
    for term in ("t", "center(t)", "I(t / 2)"):
        with pytest.raises(ValueError, match="Subtract a whole number"):
            design(f"~ {term}", frame)


def test_no_other_conversion_merges_values():
    for values in ([1e19, 2e19, 3e19], [Decimal(f"1.0000000000000000000{k}") for k in "123"]):
        assert design("~ C(v)", pd.DataFrame({"v": values})).X.shape == (3, 2)
    with pytest.raises(ValueError, match="1 and '1'"):
        design("~ C(v)", pd.DataFrame({"v": [1, "1", "a"]}))


def test_categories_are_cleaned_as_text_is():
    text = {"town": ["Ayr", "Ayr ", "Ely", " Ely", "", None]}
    coded = pd.DataFrame(text).astype("category")
    for frame in (coded, pa.table(coded), pl.DataFrame(text).cast(pl.Categorical), pa.table(text)):
        d = design("~ town", frame, missing="drop")
        assert (d.names, d.X.ravel().tolist()) == (("town[T.Ely]",), [0, 0, 1, 1])
        assert_array_equal(d.transform(coded).X, d.X)
    declared = pd.DataFrame({"town": pd.Categorical(["Ayr", "Ely "], ["Ely ", "Ayr"])})
    assert design("~ town", declared).names == ("town[T.Ayr]",)


def test_terms_and_offsets():
    d = design("y ~ g * x + offset(np.log(z)) + offset(p) + poly(z, 2)", ROWS)
    assert d.terms == {
        "g": ("g[T.b]", "g[T.c]"),
        "x": ("x",),
        "poly(z, 2)": ("poly(z, 2)[1]", "poly(z, 2)[2]"),
        "g:x": ("g[T.b]:x", "g[T.c]:x"),
    }
    assert_allclose(d.offset, np.log(Z) + P)
    assert_allclose(d.transform(ROWS[2:4].drop(columns="y")).offset, d.offset[2:4])
    assert design("y ~ x", ROWS).offset is None
    assert design("y ~ offset(np.log(x - 1))", ROWS, missing="drop").rows[0] == 1


def test_two_columns():
    assert design("cbind(x, y - x) ~ g", ROWS).y.tolist() == ROWS[["x", "y"]].to_numpy().tolist()
    assert design("cbind(p, 1 - p) ~ g", ROWS).y.tolist() == [[p, 1] for p in P]
    d = design("pair(y, 1 / z**2) ~ .", ROWS[["y", "z", "x"]])
    assert d.names == ("x",)
    assert_allclose(d.transform(ROWS[1:]).y, np.c_[ROWS.y, Z**-2][1:])


def test_many_classes():
    d = design("g ~ x", ROWS)
    assert (d.classes, d.positive, d.y.tolist()) == (("a", "b", "c"), None, [0, 0, 1, 1, 2, 2])
    assert d.transform(ROWS[5:]).y.tolist() == [2]
    assert design("C(g, levels=['c', 'a', 'b']) ~ x", ROWS).y.tolist() == [1, 1, 2, 2, 0, 0]
    sizes = pd.DataFrame({"size": pd.Categorical(SIZES, SIZES), "x": 1})
    assert design("size ~ x", sizes).classes == tuple(SIZES)
    with pytest.raises(ValueError, match="against the rest"):
        design("g ~ x", ROWS, positive="a")


@pytest.mark.parametrize(
    "terms",
    ["C(i)", "C(i % 300):C(i // 300)", "poly(i, 10**9, raw=True)", "bs(i, df=10**8)",
     "hashed(i, levels=10**9)", "hashed(i, 200):hashed(-i, 200)", "C(i, levels=range(10**9))",
     "cr(i, 10**5)", f"({'+'.join(f'I(i + {k})' for k in range(40))})**20"],
)  # fmt: skip
def test_absurd_requests_are_refused(terms):
    with pytest.raises(ValueError, match=r"needs .*\d.*, and the limit is \d"):
        design(f"~ {terms}", pd.DataFrame({"i": range(60_000)}))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_float32_is_compared_as_stored_and_computed_in_float64(make):
    stored = np.float32([0.1, 0.2, 0.1, 3e7])
    frame = make({"y": [1.0, 2, 3, 4], "q": stored})
    assert column("y ~ I(q > 0.1)", frame).tolist() == [0, 1, 0, 1]
    assert column("y ~ I(q == 0.1)", frame).tolist() == [1, 0, 1, 0]
    wide = stored.astype(float)
    assert_array_equal(column("y ~ I(q - q.mean())", frame), wide - wide.mean())


def test_a_formula_may_fill_what_is_missing():
    frame = ROWS.assign(x=[1, np.nan, 3, 8, np.nan, 4])
    train = design("y ~ x.fillna(x.mean()) + x.isna()", frame)
    assert train.X.T.tolist() == [[1, 4, 3, 8, 4, 4], [0, 1, 0, 0, 1, 0]]
    assert train.transform(frame[1:2]).X.tolist() == [[4, 1]]
    assert design("y ~ x + np.isnan(x)", frame, missing="drop").rows.tolist() == [0, 2, 3, 5]


def test_a_running_sum_over_dropped_rows_warns():
    with pytest.warns(UserWarning, match="without those that were dropped"):
        design("y ~ np.cumsum(x)", ROWS.assign(y=[1, np.nan, 3, 4, 5, 6]), missing="drop")


@pytest.mark.parametrize("likelihood", [jl.gaussian(), jl.poisson(), jl.huber()])
@pytest.mark.parametrize("y", [[1, 2, 4, 4, 2, 1], [10, 40] * 3, list("abcabc")])
def test_classes_are_not_fitted_as_amounts(likelihood, y):
    with pytest.raises(ValueError, match="likelihood is for amounts"):
        jl.fit(jl.Model(likelihood), design("y ~ x", ROWS.assign(y=pd.Categorical(y))))


@pytest.mark.parametrize(
    ("formula", "changes"),
    [
        ("h ~ scale(x)", {"x": X + 1}),
        ("h ~ z:I(x - x.mean())", {"x": X + 1}),
        ("h ~ g", {"g": list("aabbcd")}),
        ("h ~ x", {"h": list("vwvwvw")}),
    ],
)
def test_a_design_made_afresh_is_not_taken_for_the_fitted_one(formula, changes):
    train = design(formula, ROWS)
    fit = jl.fit(jl.Model(jl.bernoulli(), jl.gaussian_prior(1.0)), train)
    with pytest.warns(UserWarning, match="learnt other statistics, levels or classes"):
        jl.loss(fit, design(formula, ROWS.assign(**changes)))
    for same in (train.transform(ROWS[:3]), design(f"{formula} + scale(z)", ROWS)):
        assert_allclose(jl.loss(fit, same)[:3], jl.loss(fit, train)[:3])


def test_batches_must_share_one_design():
    batches = [design("y ~ scale(x)", part) for part in (ROWS[:3], ROWS[3:])]
    with pytest.raises(ValueError, match="batch 1 learnt other statistics"):
        jl.fit_stream(jl.Model(jl.gaussian()), lambda: [(d.X, d.y) for d in batches])


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_new_rows_may_all_be_gone_but_training_rows_may_not(library):
    formula, gaps = "p ~ scale(x) + g + offset(z)", ROWS.assign(x=np.nan)
    train = design(formula, ROWS, missing="drop")
    with pytest.warns(UserWarning, match="'x' is missing or infinite in every row, so no rows"):
        dropped = train.transform(library(gaps))
    for none in (dropped, train.transform(library(ROWS)[:0])):
        assert none.X.shape == (0, 3) and none.X.columns == train.names
        assert none.y.dtype == bool and none.y.shape == none.offset.shape == none.rows.shape == (0,)
    with pytest.raises(ValueError, match="every row"):
        train.transform(gaps, missing="raise")
    with pytest.raises(ValueError, match="every row"):
        design(formula, gaps, missing="drop")


def test_a_record_batch_is_a_frame():
    formula = "p ~ scale(x) * g"
    assert_array_equal(design(formula, pa.record_batch(ROWS)).X, design(formula, ROWS).X)


def test_a_stream_skips_a_batch_with_no_complete_row():
    model, train = jl.Model(jl.gaussian()), design("y ~ x + z", ROWS, missing="drop")
    parts = [ROWS[:0], ROWS[:3], ROWS.assign(z=np.nan), ROWS[3:]]
    with pytest.warns(UserWarning, match="no rows are left"):
        streamed = jl.fit_stream(model, lambda: map(train.transform, parts))
    assert_allclose(streamed.coef, np.linalg.lstsq(np.c_[X, Z, np.ones(6)], ROWS.y)[0][:2])


def test_knots_may_come_in_any_order_but_not_from_beyond_the_rows():
    train = design("y ~ bs(x, knots=[5, 2.5])", ROWS)
    assert_allclose(train.X, patsy.dmatrix("bs(x, knots=[2.5, 5]) - 1", ROWS), atol=1e-12)
    assert_allclose(train.transform(ROWS[2:3]).X, train.X[2:3])
    with pytest.raises(ValueError, match="knots must lie between 1 and 7"):
        design("y ~ bs(x, knots=[3, 8])", ROWS)
    assert design("y ~ bs(x, knots=[3, 8], upper_bound=9)", ROWS).X.shape == (6, 5)


@pytest.mark.parametrize(
    ("term", "values", "expected"),
    [
        ("I(v == ' a')", [" a", "b", "a"], [1, 0, 1]),
        ("v.isin([' a', 'c'])", [" a", "b", "c"], [1, 0, 1]),
        ("v.str.contains(' b')", ["a b", "ab", "b"], [1, 0, 0]),
        ("v.replace(' ', '', regex=True)", ["a b", "ab", "c"], [0, 0, 1]),
        ("I(v + ' b' == 'a b')", ["a", "b", "c"], [1, 0, 0]),
        ("v.between(0.1, 0.2)", np.float32([0.1, 0.2, 0.3]), [1, 1, 0]),
        ("v.eq(0.1)", np.float32([0.1, 0.2, 0.3]), [1, 0, 0]),
        ("v.map({'a': 1, 'b': 2, 'c': 4})", pd.Categorical(list("cab")), [4, 1, 2]),
        ("v.fillna(0)", [True, None, False], [1, 0, 0]),
        ("v.fillna('none')", pd.Categorical(["u", None, "u"]), [0, 1, 0]),
        ("np.where(v.isna(), -1, np.where(v > 2, 1, 0))", [1, None, 3], [0, -1, 1]),
        ("np.where(v.isna(), 'a', np.where(v > 2, 'b', 'a'))", [1, None, 3], [0, 0, 1]),
    ],
)
def test_a_term_means_the_same_however_its_column_is_stored(term, values, expected):
    assert_array_equal(column(f"y ~ {term}", ROWS[:3].assign(v=values)), expected)


def test_a_name_that_python_would_respell():
    frame = ROWS.rename(columns={"x": "dose_\N{MICRO SIGN}g"})
    assert_allclose(column("y ~ np.log(dose_\N{MICRO SIGN}g)", frame), np.log(X))


@pytest.mark.parametrize(
    ("term", "cause"),
    [("np.maximum(x, z, y)", "too many arguments"), ("scale(0 * x + 0.1)", "no spread")],
)
def test_a_call_that_would_give_a_plausible_wrong_column_raises(term, cause):
    with pytest.raises(ValueError, match=cause):
        design(f"y ~ {term}", ROWS)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_new_rows_may_have_a_response_that_is_all_missing(library):
    new = design("y ~ x", ROWS).transform(library({"y": [None, None], "x": [1.0, 2.0]}))
    assert new.y is None and new.X.tolist() == [[1], [2]]


def test_folds_may_cover_the_rows_that_a_design_dropped():
    data = design("y ~ x", ROWS.assign(x=[1, None, 3, 6, 5, 7]), missing="drop")
    folds, model = np.arange(6) % 3 == np.arange(3)[:, None], jl.Model(jl.gaussian(1.0))
    whole, kept = (jl.cross_validate(model, data, folds=f) for f in (folds, folds[:, data.rows]))
    assert_array_equal(whole.loss, kept.loss)


def test_filling_one_column_leaves_the_others_checked():
    frame = ROWS.assign(x=[1, np.nan, 3, 8, np.nan, 4], g=["a", "a", None, "b", "b", "a"])
    with pytest.raises(ValueError, match="Column 'g' is missing"):
        design("y ~ I(x.fillna(0) * g.isin(['a']))", frame)
    frame = frame.assign(z=[np.nan, 7, np.nan, np.nan, 9, 2])
    with pytest.raises(ValueError, match="Column 'z' is missing"):
        design("y ~ I(x.fillna(0) + np.digitize(z, [5]))", frame)
    for term in (
        "x.fillna(z)",
        "np.where(x.isna(), z, x)",
        "x.where(x.notna(), other=z)",
        "z.mask(x.notna(), x)",
    ):
        assert_array_equal(column(f"y ~ {term}", frame), [1, 7, 3, 8, 9, 4])


def test_a_model_with_no_intercept_warns_if_the_formula_left_it_a_level(recwarn):
    origin = jl.Model(jl.gaussian(), intercept=False)
    for terms in ("x + g", "C(p, Sum)", "g:h"):
        with pytest.warns(UserWarning, match=r"leaves a level of .* Add '0 \+'"):
            jl.objective(origin.replace(likelihood=jl.gaussian(1.0)), design(f"y ~ {terms}", ROWS))
    data = design("y ~ g", ROWS)
    with pytest.warns(UserWarning, match="leaves a level of g"):
        jl.estimators.Regressor(fit_intercept=False).fit(data.X, data.y)
    assert_allclose(jl.fit(origin, design("y ~ 0 + g", ROWS)).coef, [10, 20, 30])
    assert_allclose(jl.fit(origin, np.asarray(data.X), data.y).coef, [20, 30])
    assert jl.fit(origin, design("y ~ x:g", ROWS)).ok
    graded = jl.Model(ordinal(2), jl.gaussian_prior(1.0), intercept=False)
    assert jl.fit(graded, design("q ~ g", ROWS)).ok and not recwarn


@pytest.mark.parametrize(
    ("labels", "positive", "likelihood"),
    [([0, 1, 1, 0, 1, 0], 0, jl.bernoulli()), ([1, 2, 1, 3, 2, 3], None, jl.categorical(3))],
)
def test_labels_that_are_numbers_are_not_taken_for_their_positions(
    labels, positive, likelihood, recwarn
):
    frame = ROWS.assign(y=labels)
    data = design("C(y) ~ x", frame, positive=positive)
    fit, new = jl.fit(jl.Model(likelihood, jl.gaussian_prior(1.0)), data), data.transform(frame[:3])
    with pytest.warns(UserWarning, match="own labels"):
        jl.loss(fit, new, frame.y[:3])
    assert_array_equal(jl.loss(fit, new, new.y), jl.loss(fit, new))
    signed = design("C(y) ~ x", ROWS.assign(y=2 * P - 1))
    assert jl.fit(jl.Model(jl.bernoulli()), signed, 2 * P - 1).ok and not recwarn


def test_an_interval_says_that_it_ignores_a_new_rows_precision(recwarn):
    data = design("pair(y, z) ~ x", ROWS)
    belief = jl.posterior(jl.Model(jl.weighted_gaussian()), data)
    with pytest.warns(UserWarning, match="precision 1"):
        held = belief.interval(data, observation=True)
    assert_array_equal(held, belief.interval(data.X, observation=True))
    assert np.isfinite(belief.interval(data)).all() and not recwarn


def test_habits_from_other_tools_get_their_remedy():
    labels, counts = design("p ~ x", ROWS), design("cbind(x, z) ~ g", ROWS)
    logit, splits = jl.Model(jl.bernoulli()), [([0, 1, 2, 3], [4, 5]), ([2, 3, 4, 5], [0, 1])]
    classifier = jl.estimators.Classifier().fit(labels.X, labels.y)
    for attempt, remedy in [
        (lambda: jl.fit(jl.Model(jl.binomial()), labels), r"use bernoulli\(\)"),
        (lambda: jl.fit(logit, counts), r"for binomial\(\)"),
        (lambda: jl.fit(logit, counts.X, np.asarray(counts.y)), r"use binomial\(\)"),
        (lambda: jl.fit(jl.Model(jl.weighted_gaussian()), labels.X, X), r"pair\(value"),
        (lambda: jl.cross_validate(logit, labels, folds=splits), r"not \(train, test\)"),
        (lambda: classifier.predict(labels), "whole design"),
        (lambda: classifier.fit(labels, labels.y), "whole design"),
        (lambda: design("y ~ pd.cut(x, 3)", ROWS), "no other module"),
    ]:
        with pytest.raises((ValueError, TypeError), match=remedy):
            attempt()


def test_grades_that_were_only_sorted_as_text_warn():
    frame, prior = ROWS.assign(y=SIZES * 2), jl.gaussian_prior(1.0)
    graded = jl.Model(ordinal(3), prior, intercept=False)
    for formula, table in [
        ("y ~ x", frame),
        ("C(y) ~ x", frame),
        ("y ~ x", frame.astype({"y": "category"})),
        ("y ~ x", pl.DataFrame({"y": SIZES * 2, "x": X})),
    ]:
        with pytest.warns(UserWarning, match=r"'large', 'mid', 'small'.* only alphabetical"):
            jl.objective(graded, design(formula, table))
    for formula, table in [
        (f"C(y, levels={sorted(SIZES)}) ~ x", frame),
        ("y ~ x", frame.assign(y=pd.Categorical(frame.y, sorted(SIZES), ordered=True))),
        ("y ~ x", frame.assign(y=pd.Categorical(frame.y, SIZES))),
        ("C(y) ~ x", frame.assign(y=[1, 2, 3] * 2)),
    ]:
        jl.objective(graded, design(formula, table))
    jl.objective(jl.Model(jl.categorical(3), prior), design("y ~ x", frame))


@pytest.mark.parametrize(
    "term",
    ["code.astype(str).str[:-2]", "code.astype('string').str[2:]", "(code // 100).astype(str)",
     "code.map(str)", "code.apply(lambda v: str(v)[2:])", "code.map('#{}'.format)",
     "[str(v)[1:] for v in code]", "code.round(-2).astype(str)", "(code + x).astype(str)"],
)  # fmt: skip
@pytest.mark.parametrize("dtype", [int, float])
def test_numbers_are_spelt_as_in_pandas(term, dtype):
    frame = ROWS.assign(code=np.array([101, 102, 211, 212, 301, 101], dtype))
    expected = pd.get_dummies(list(eval(term, dict(frame))), drop_first=True, dtype=float)
    d = design(f"y ~ C({term})", frame)
    assert_array_equal(d.X, expected)
    assert [name.split("[T.")[-1][:-1] for name in d.names] == list(expected)
    for other in (int, float):
        assert_array_equal(d.transform(frame[2:4].astype({"code": other})).X, d.X[2:4])


@pytest.mark.parametrize("term", ["x.ffill()", "x.bfill()", "x.interpolate()"])
@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_a_gap_is_filled_from_its_neighbours_but_never_in_new_rows(term, missing):
    x = pd.Series(np.arange(500.0) ** 2).mask(lambda x: x == 9)
    frame = pd.DataFrame({"x": x, "y": 1.0})
    d = design(f"y ~ {term}", frame, missing=missing)
    assert_array_equal(d.X[:, 0], eval(term, {"x": x}))
    with pytest.raises(ValueError, match="depends on the rows beside it"):
        d.transform(frame[4:])


def test_new_rows_may_hold_the_training_numbers_as_categories():
    d = design("y ~ C(z) + x + p", ROWS)
    assert_array_equal(d.transform(ROWS.astype("category").drop(columns="y")).X, d.X)


@pytest.mark.parametrize(
    "term", ["x > 1 & p", "p & x > 2", "x == 1 | p", "x > 1 & z < 5", "g == 'a' & h == 'u'"]
)
def test_comparisons_beside_and_or_need_their_brackets(term):
    with pytest.raises(ValueError, match="each comparison needs brackets"):
        design(f"y ~ I({term})", ROWS)


def test_a_compared_conjunction_or_bit_mask_is_still_allowed():
    assert_array_equal(column("y ~ I((p & q) == False)"), 1 - P * Q)
    assert_array_equal(column("y ~ I((p & k) == 1)", ROWS.assign(k=Q.astype(int))), P * Q)
    assert_array_equal(column("y ~ I((x.astype(int) & 2) > 0)"), X.astype(int) & 2 > 0)


def test_codes_that_depend_on_the_levels_present_cannot_encode_new_rows():
    rows = ROWS.assign(g=list("abbbba"))
    train = design("y ~ I(g.astype('category').cat.codes)", rows)
    with pytest.raises(ValueError, match="depends on the rows beside it"):
        train.transform(rows[1:3])


def test_a_dotted_name_is_a_column_before_it_is_an_attribute():
    rows = ROWS.assign(**{"x.size": Z, "x.mean": 0, "Sepal.Length": X})
    assert_allclose(column("y ~ I(x / x.size)", rows), X / Z)
    assert_allclose(column("y ~ I(x - x.mean())", rows), X - X.mean())
    assert_allclose(column("y ~ np.log(Sepal.Length / Sepal.Length.max())", rows), np.log(X / 7))


@pytest.mark.parametrize("dtype", [object, "category"])
def test_new_rows_whose_text_was_read_as_numbers_get_their_training_values(dtype):
    rows = ROWS.assign(code=pd.Series(["0", "07", "1.5", "low", "mid", "high"], dtype=dtype))
    read = pd.DataFrame({"code": [0, 7, 1.5]})
    for formula in ("y ~ I(code != '0') + I(code == '07')", "y ~ C(code)"):
        train = design(formula, rows)
        assert_array_equal(train.transform(read).X, train.X[:3])
    with pytest.raises(ValueError, match="unseen categories '1', '8', '2\\.5'"):
        train.transform(read + 1)
    assert design("y ~ I(code == 'low')", rows).transform(read + 1).X.sum() == 0


def test_a_number_in_new_rows_matches_no_text_but_its_own():
    long = 2**53 + 1
    train = design("y ~ C(code)", ROWS.assign(code=[str(long), "1", "01", "0", "a", "a"]))
    assert_array_equal(train.transform(pd.DataFrame({"code": [long]})).X, train.X[:1])
    for value, message in ((long - 1, "unseen"), (False, "unseen"), (1, "could be '1' or '01'")):
        with pytest.raises(ValueError, match=message):
            train.transform(pd.DataFrame({"code": [value]}))


def test_new_rows_of_text_do_not_pass_for_categories_of_numbers():
    train = design("y ~ I(x == 1)", ROWS.astype({"x": "category"}))
    with pytest.raises(ValueError, match="held numbers in training"):
        train.transform(pd.DataFrame({"x": ["1", "?"]}))


def test_new_rows_may_be_cut_by_the_training_bins_and_no_others():
    train = design("y ~ bin", ROWS.assign(bin=pd.qcut(X, 3)))
    assert_array_equal(train.transform(pd.DataFrame({"bin": X})).X, train.X)
    for other in (pd.qcut(Z, 3), X + 1):
        with pytest.raises(ValueError, match="unseen categories"):
            train.transform(pd.DataFrame({"bin": other}))


def test_a_scaled_column_is_not_taken_for_the_frames_own():
    train = design("y ~ x:2", ROWS)
    assert train.names == ("x:2",) and np.array_equal(train.X[:, 0], 2 * X)
    with pytest.raises(ValueError, match=r"design\.transform"):
        jl.predict(jl.fit(jl.Model(jl.gaussian()), train), ROWS)


def test_two_columns_in_c_and_rows_beyond_a_spline_say_what_to_write():
    with pytest.raises(ValueError, match=r"C\(a\):C\(b\)"):
        design("y ~ C(g, h)", ROWS)
    beyond = pd.DataFrame({"x": [7.0, 9.0]})
    with pytest.raises(ValueError, match="9 lies beyond the spline's bounds, 1 to 7"):
        design("y ~ bs(x, df=4)", ROWS).transform(beyond)
    end, clipped = design('y ~ bs(x, df=4, extrapolation="clip")', ROWS).transform(beyond).X
    assert_array_equal(clipped, end)


def test_a_table_names_the_positive_class_and_numbers_as_text_are_no_indicator():
    rows = ROWS.assign(sold=np.where(Q, "Yes", "no"), dose=pd.Categorical(np.where(Q, "5", "10")))
    line, sold = jl.Model(jl.gaussian()), design("sold ~ x", rows)
    assert "1 for no, 0 for Yes" in str(jl.summary(line, sold))
    assert "1 for" not in str(jl.summary(line, sold, rows.y))
    with pytest.raises(ValueError, match="likelihood is for amounts"):
        jl.fit(line, design("dose ~ x", rows))
