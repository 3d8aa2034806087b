"""Whether labels that lie apart leave an optimum depends on the density, not on the labels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.linear_model import LogisticRegression

import jaxlin as jl

x = np.linspace(-1, 1, 21)[:, None] + 0.01
SMOOTHING = 0.01


def smoothed(y, classes):
    return (1 - SMOOTHING) * y + SMOOTHING / classes


def bernoulli_of(p):
    return lambda score, y: y * jnp.log(p(score)) + (1 - y) * jnp.log(1 - p(score))


def softmax_of(targets):
    return jl.likelihood(
        lambda score, y: targets(y) @ jax.nn.log_softmax(score),
        support="classes",
        scores=3,
        shift_invariant=True,
        log_concave=True,
    )


SMOOTHED_SOFTMAX = softmax_of(lambda y: smoothed(y, 3))
SMOOTHED_LOGIT = jl.likelihood(
    lambda score, y: bernoulli_of(jax.nn.sigmoid)(score, smoothed(y, 2)), support="binary"
)


def grades(classes):
    return np.digitize(x[:, 0], np.linspace(-1, 1, classes + 1)[1:-1])


@pytest.mark.parametrize("likelihood", [SMOOTHED_LOGIT, SMOOTHED_SOFTMAX])
def test_smoothed_labels_have_an_optimum(likelihood):
    classes = max(likelihood.scores, 2)
    y = grades(classes)
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
        result = jl.fit(jl.Model(likelihood), np.hstack([x, x]), y)
    peer = LogisticRegression(C=np.inf, solver="newton-cg", tol=1e-12).fit(
        np.repeat(x, classes, axis=0),
        np.tile(np.arange(classes), len(x)),
        smoothed(np.eye(classes)[y], classes).ravel(),
    )
    score = np.asarray(jl.score(result.params, np.hstack([x, x])))
    score = score if classes > 2 else np.column_stack([0 * score, score])
    assert_allclose(special.softmax(score, axis=1), peer.predict_proba(x), atol=1e-7)


@pytest.mark.parametrize(
    ("likelihood", "status"),
    [(SMOOTHED_SOFTMAX, jl.Status.MAX_STEPS), (softmax_of(lambda y: y), jl.Status.SEPARABLE)],
)
def test_a_class_apart_from_the_rest_runs_away_only_if_the_density_lets_it(likelihood, status):
    y = np.where(grades(3) == 2, 2, np.arange(len(x)) % 2)
    with pytest.warns(jl.FitWarning):
        result = jl.fit(jl.Model(likelihood), x, y, solver=jl.newton(max_steps=4))
    assert result.status == status


@pytest.mark.parametrize(
    "p",
    [jax.nn.sigmoid, lambda score: 0.5 + jnp.arctan(score) / np.pi],
    ids=["NaN far out", "never level"],
)
def test_a_density_that_rewards_certainty_is_separable(p):
    model = jl.Model(jl.likelihood(bernoulli_of(p), support="binary"))
    with pytest.warns(jl.FitWarning, match="SEPARABLE"):
        jl.fit(model, x, grades(2))


def test_the_textbook_density_on_separable_labels_gets_advice_that_works():
    def textbook(score, y):
        p = jax.nn.sigmoid(score)
        return y * jnp.log(p) + (1 - y) * jnp.log(1 - p)

    def advised(score, y):
        return -jl.losses.cross_entropy(score, y)

    X = np.random.default_rng(0).normal(size=(60, 2))
    with pytest.warns(jl.FitWarning, match='MAX_STEPS.*support="binary"'):
        jl.fit(jl.Model(jl.likelihood(textbook)), X, X[:, 0] > 0.2)
    with pytest.warns(jl.FitWarning, match="SEPARABLE"):
        jl.fit(jl.Model(jl.likelihood(advised, support="binary")), X, X[:, 0] > 0.2)


def test_a_level_of_one_label_has_no_optimum_under_a_heavy_tailed_link():
    def cauchit(score, y):
        return jnp.log(0.5 + jnp.arctan((2 * y - 1) * score) / np.pi)

    rng, model = np.random.default_rng(0), jl.Model(jl.likelihood(cauchit))
    X, level = rng.normal(size=(40, 60, 3)), np.arange(60) < 6
    X[..., 2], y = level, level | (X[..., 0] + rng.normal(size=(40, 60)) > 0)
    status = np.asarray(jax.vmap(lambda X, y: jl.fit(model, X, y).status)(X, 1.0 * y))
    assert set(status) <= {jl.Status.SEPARABLE, jl.Status.MAX_STEPS}
