import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import compilations, flat, sample

import jaxlin as jl

X, Y = sample()
FRAME = pd.DataFrame({"x": X[:, 0], "y": Y})
LINE = jl.Model(jl.gaussian())


class Source:
    """Ragged batches, some empty, that count their passes."""

    def __init__(self, *columns, seed=0):
        self.columns, self.passes, self.rng = columns, 0, np.random.default_rng(seed)

    def __call__(self):
        self.passes += 1
        n = len(self.columns[0])
        edges = [0, 0, *np.sort(self.rng.integers(0, n, 9)), n]
        return (tuple(c[a:b] for c in self.columns) for a, b in itertools.pairwise(edges))


def test_models_share_passes_over_sorted_awkward_data():
    X, y = sample("binary", n=70_000)
    X, y = X[np.argsort(y)] * [1e-6, 1, 1] + [0, 1.75e9, 0], np.sort(y)
    X[:40_000, 2] = 0
    weights, offset = np.arange(len(y)) % 3.0, X[:, 2] ** 2 / 9
    X[0] = np.nan
    models = [LINE, jl.Model(jl.bernoulli(), jl.gaussian_prior(1.0)), jl.Model(jl.student_t())]
    source = Source(X, y, weights, offset)
    fits = jl.fit_stream(models, source, progress=False)
    alone = [Source(*source.columns) for _ in models]
    for model, own in zip(models, alone, strict=True):
        jl.fit_stream(model, own, progress=False)
    assert source.passes == max(own.passes for own in alone)
    for model, streamed in zip(models, fits, strict=True):
        whole = jl.fit(model, X, y, weights=weights, offset=offset)
        assert jax.tree.structure(streamed) == jax.tree.structure(whole)
        assert_allclose(flat(streamed.params), flat(whole.params), rtol=1e-7)
        assert_allclose(jax.tree.leaves(streamed.model), jax.tree.leaves(whole.model), rtol=1e-7)


def test_a_gaussian_fit_takes_two_passes_and_new_sizes_do_not_compile(capsys):
    jl.fit_stream(LINE, Source(X, Y))
    source = Source(*sample(n=777), seed=1)
    with compilations() as seen:
        jl.fit_stream(LINE, source, progress=True)
    assert source.passes == 2 and not seen
    assert "pass 2" in capsys.readouterr().err


@pytest.mark.parametrize("model", [LINE, jl.Model(jl.bernoulli(), jl.gaussian_prior(1.0))])
def test_a_start_at_the_answer_saves_passes(model):
    X, y = sample("binary", n=70_000)
    cold, warm = Source(X, y), Source(X, y)
    expected = jl.fit_stream(model, cold, progress=False)
    found = jl.fit_stream(model, warm, init=expected.params, progress=False)
    assert_allclose(flat(found.params), flat(expected.params), rtol=1e-7)
    assert warm.passes < cold.passes


def test_a_logistic_fit_takes_one_pass_a_step():
    source = Source(X, 1.0 * (Y > 0))
    assert jl.fit_stream(jl.Model(jl.bernoulli()), source).steps == source.passes < 8


def fresh_noise():
    rng = np.random.default_rng(0)
    return lambda: [(X, Y + 1e-9 * rng.normal(size=60))]


def spent():
    parts = iter([(X, Y)])
    return lambda: parts


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        (iter([(X, Y)]), "must be a function"),
        (spent(), "pass 2: it is spent"),
        (lambda: [], "yielded nothing"),
        (lambda: [X], "batch 0 must be a tuple"),
        (lambda: [(X, Y), (X[:, :2], Y)], "batch 1 has 2 columns"),
        (lambda: [(X, Y), (X, Y[1:])], "In batch 1: y must have shape"),
        (lambda: [(X, Y, 0 * Y)], "weights are all 0"),
        (lambda: [(X, Y), (np.where(X[5, 1] == X, np.inf, X), Y)], "batch 1, row 5, column 1"),
        (fresh_noise(), "different data on pass 2"),
        (lambda: [jl.frames.design("y ~ 0 + x", FRAME)], "removes the intercept"),
    ],
)
def test_bad_batches(batches, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jl.fit_stream(LINE, batches)


def test_models_of_different_shapes_cannot_share_a_stream():
    with pytest.raises(ValueError, match="once for each kind"):
        jl.fit_stream([LINE, jl.Model(jl.categorical(2))], lambda: [(X, Y > 0)])


def test_the_users_exception_arrives_unchanged():
    failure = ValueError("disk on fire")

    def batches():
        yield X, Y
        raise failure

    with pytest.raises(ValueError) as caught:
        jl.fit_stream(LINE, batches)
    assert caught.value is failure


def test_normalised_weights_warn_under_a_prior():
    X, y = sample()
    weights, model = np.full(len(y), 1 / len(y)), jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1.0))
    with pytest.warns(UserWarning, match="weights sum to 1"):
        jl.fit_stream(model, lambda: ((X[k::2], y[k::2], weights[k::2]) for k in range(2)))


def test_batches_that_differ_in_form():
    frame, offset = pd.DataFrame(X, columns=list("abc")), np.ones(20)
    parts = [
        (X[:20], Y[:20], None, offset),
        (frame[20:40], Y[20:40]),
        (frame[40:][list("cba")], Y[40:]),
    ]
    with pytest.warns(UserWarning, match="Only some batches have an offset"):
        streamed = jl.fit_stream(LINE, lambda: iter(parts))
    assert_allclose(streamed.coef, jl.fit(LINE, X, Y, offset=np.r_[offset, np.zeros(40)]).coef)


def test_names_and_the_labels_type_come_from_all_batches():
    frame, high = pd.DataFrame(X, columns=list("abc")), Y > 0.3
    parts = [(X[high], high[high]), (frame[~high], np.full((~high).sum(), -1))]
    streamed = jl.fit_stream(jl.Model(jl.bernoulli()), lambda: parts)
    assert streamed.names == ("a", "b", "c") and set(jl.classify(streamed, X).tolist()) == {-1, 1}


def test_a_transformation_is_refused_with_the_remedy():
    X, y = sample()

    def slope(scale, stretch):
        model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(scale))
        return jl.fit_stream(model, lambda: iter([(stretch * X, y)])).coef[0]

    for attempt in (jax.grad(slope), jax.grad(slope, 1), jax.jit(slope, static_argnums=(0, 1))):
        with pytest.raises(TypeError, match="list of models"):
            attempt(1.0, 1.0)


def test_no_models_give_no_fits():
    assert jl.fit_stream([], lambda: iter([sample()])) == []


def test_a_column_that_the_first_batch_lacks_is_named_once():
    frame = pd.DataFrame(X, columns=list("abc"))
    parts = [(frame[:20][["a", "b"]], Y[:20]), (frame[20:40], Y[20:40]), (frame[40:], Y[40:])]
    with pytest.warns(UserWarning, match=r"batch 1 has the columns \['c'\]") as seen:
        assert jl.fit_stream(LINE, lambda: parts).names == ("a", "b")
    assert len(seen) == 1


def test_targets_of_several_columns_go_by_name():
    model, y = jl.Model(jl.categorical(2)), pd.DataFrame({"low": Y < 0, "high": Y >= 0})
    parts = [(X[:30], y[:30]), (X[30:], y[30:][["high", "low"]])]
    assert_allclose(jl.fit_stream(model, lambda: parts).coef, jl.fit(model, X, y).coef)


@pytest.mark.parametrize("formula", ["center(y) ~ x", "I(y / y.std()) ~ x", "y ~ center(x)"])
def test_designs_that_each_learnt_their_own_statistics_are_refused(formula):
    parts = [jl.frames.design(formula, rows) for rows in (FRAME[:30], FRAME[30:])]
    for before in ([], [(X[:, :1], Y)]):
        with pytest.raises(ValueError, match="learnt other statistics"):
            jl.fit_stream(LINE, lambda before=before: before + parts)
    fit = jl.fit_stream(LINE, lambda: [parts[0], parts[0].transform(FRAME[30:])])
    assert_allclose(fit.coef, jl.fit(LINE, parts[0].transform(FRAME)).coef)
    with pytest.warns(UserWarning, match="learnt other statistics"):
        jl.loss(fit, parts[1])
