"""scikit-learn estimators, for pipelines, grid searches and cross-validation.

They compute in float64, whatever JAX's 64-bit setting, and take and return NumPy arrays. Rows are
padded to a few sizes, so folds of similar size share one compiled program.
"""

from collections.abc import Callable
from typing import Any, Literal, Self

import jax
import numpy as np

import jaxlin as jl
from jaxlin._extras import needs
from jaxlin._infer.predict import class_odds, decision
from jaxlin._infer.predictive import check_mean
from jaxlin._input.designs import check_formula, check_not_design, encoding_of, schema_of
from jaxlin._input.padding import padded, repeating
from jaxlin._input.tables import per_feature, vector
from jaxlin._input.validity import check_encoding
from jaxlin._labels import (
    by_name,
    by_position,
    check_alignment,
    column_names,
    feature_order,
    index_names,
    index_of,
    unmasked,
)
from jaxlin._model.families.declare import UNIT
from jaxlin._model.likelihood import Likelihood
from jaxlin._model.model import in_order

with needs("estimators"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import Tags
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["Classifier", "Regressor"]

_LABELS = ("binary", "classes")
_FLOATS = (np.float64, np.float32)
# So many spare rows of so few features cost next to nothing, even if the data are wide.
_SPARE_ROWS, _FEW_FEATURES = 256, 64
_CHEAP_HESSIAN = 2**23  # multiplications


class _Estimator(BaseEstimator):
    """What the two estimators share: their parameters, the fit and the score."""

    coef_: np.ndarray
    intercept_: Any
    prior_scale_: Any
    _columns: tuple[str, ...] | None = None
    _encoding: np.ndarray | None = None

    def __init__(
        self,
        likelihood: Likelihood | None = None,
        *,
        prior: Callable[[Any], jl.Prior] | None = None,
        prior_scale: Any = 1.0,
        tune: Literal["evidence", "loo"] | None = None,
        per_feature: bool = False,
        fit_intercept: bool = True,
    ) -> None:
        self.likelihood = likelihood
        self.prior = prior
        self.prior_scale = prior_scale
        self.tune = tune
        self.per_feature = per_feature
        self.fit_intercept = fit_intercept

    def _model(self, X: Any, default: Likelihood, supports: tuple[str, ...]) -> jl.Model:
        """The model that the parameters describe, if they are valid."""
        likelihood = default if self.likelihood is None else self.likelihood
        if not isinstance(likelihood, Likelihood):
            raise TypeError(
                "likelihood must be None, or come from a call such as jaxlin.huber() or "
                f"jaxlin.probit(), not be {likelihood!r}."
            )
        if likelihood.support not in supports:
            raise ValueError(
                f"{type(self).__name__} cannot use a likelihood whose support is "
                f'"{likelihood.support}". Use Classifier for labels, Regressor for one number a '
                "row, and else jaxlin.fit."
            )
        if self.tune not in (None, "evidence", "loo"):
            raise ValueError(f'tune must be None, "evidence" or "loo", not {self.tune!r}.')
        if self.per_feature and not self.tune:
            raise ValueError('per_feature=True needs tune="evidence" or tune="loo".')
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise TypeError(f"fit_intercept must be True or False, not {self.fit_intercept!r}.")
        scale = unmasked(self.prior_scale)
        if (order := feature_order(index_names(scale), column_names(X), "prior_scale")) is not None:
            scale = scale.iloc[order]
        if not (self.prior is None or callable(self.prior)):
            raise TypeError(
                "prior must be None, or a function from a scale to a prior, such as "
                f"jaxlin.laplace_prior, not {self.prior!r}. Give the scale as prior_scale."
            )
        prior = None if self._flat else (self.prior or jl.gaussian_prior)(scale)
        return in_order(jl.Model(likelihood, prior, bool(self.fit_intercept)), column_names(X))

    @property
    def _flat(self) -> bool:
        return self.prior_scale is None or bool(np.all(np.asarray(self.prior_scale) == np.inf))

    def _read(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> tuple[Any, Any, Any]:
        """The training arrays, once their labels agree. scikit-learn would go by position."""
        check_formula(X, y, intercept=self.fit_intercept)
        if (schema := schema_of(X)) and schema.offset:
            raise ValueError("The formula has an offset, which estimators lack. Use jaxlin.fit.")
        _check_rows(X, y, sample_weight)
        self.__dict__.pop("coef_", None)  # if this fit fails, the last one's columns are gone
        self._columns, self._encoding = column_names(X), encoding_of(X, ())
        X, y = validate_data(self, unmasked(X), y, dtype=_FLOATS, **options)
        return X, y, _weights(sample_weight, len(y))

    def _fit(
        self, model: jl.Model, X: np.ndarray, y: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, Any]:
        """Set the attributes that both estimators have, and return `coef` and `intercept`."""
        size = _bucket(*X.shape)
        X, y = (repeating(part, 0, size).astype(float, copy=False) for part in (X, y))
        weights = padded(weights.astype(float), size)
        with jax.enable_x64(True):
            if self.tune:
                result = jl.tune(
                    model, X, y, weights=weights, criterion=self.tune, per_feature=self.per_feature
                )
            else:
                result = jl.fit(model, X, y, weights=weights, solver=_solver(model, *X.shape))
            result = jax.tree.map(lambda a: np.array(a, subok=True), result)
        self.model_, self.status_ = result.model, jl.Status(result.status)
        if model.prior is None:
            self.prior_scale_ = np.inf
        elif self.tune:
            self.prior_scale_ = np.array(result.model.prior.scale)[()]
        else:
            scale = per_feature("prior_scale", self.prior_scale, self._columns)
            self.prior_scale_ = np.array(scale, float)[()]
        return np.asarray(result.coef), np.array(result.intercept)

    def _apply(self, link: Callable[[Likelihood, Any], jax.Array], X: Any) -> np.ndarray:
        """`link(likelihood, score)` for each row. NumPy finds the scores, with no compiling."""
        _check_complete("X", X)
        check_encoding(self._encoding, encoding_of(X, (), self._columns))
        if not (hasattr(self, "feature_names_in_") or by_position(column_names(X), self._columns)):
            X = by_name(X, self._columns)  # scikit-learn checks only names that it recorded
        X = validate_data(self, unmasked(X), reset=False, dtype=_FLOATS)
        score = X @ self.coef_.T + self.intercept_
        score = score.reshape(len(X), *self.model_.likelihood.score_shape)
        with jax.enable_x64(True):
            values = link(self.model_.likelihood, repeating(score, 0, _bucket(len(score), 1)))
        return np.array(values)[: len(score)]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")


class Regressor(RegressorMixin, _Estimator):
    """A linear model of real numbers or counts. With no arguments it is `Ridge(alpha=1)`.

    Args:
        likelihood: Any for one number a row, such as `huber()` or `poisson()`. `None` is
            Gaussian noise, whose scale is 1 under a fixed prior, and otherwise estimated.
        prior: A function from a scale to a prior: `laplace_prior` is the lasso. `None` is Gaussian.
        prior_scale: Its scale, for a Gaussian the standard deviation: one number, or one a
            feature. `None` or `inf` is maximum likelihood. Ridge's `alpha` is `prior_scale**-2`.
        tune: "evidence" or "loo" chooses the prior's scale from the data, as `jaxlin.tune` does.
        per_feature: Tune each feature's scale, not one factor for all.
        fit_intercept: Whether the score has an intercept, whose prior is flat.

    Attributes:
        coef_: Shape (d,), or (K, d) for a likelihood with K scores.
        intercept_: A float, or K of them. It is 0 without an intercept.
        prior_scale_: `prior_scale`, or after tuning `model_.prior.scale`. Tuning sets the noise
            scale in `model_` too, and Ridge's `alpha` is then `(noise / prior_scale_)**2`.
        model_: The `Model`, with what was tuned or estimated, for `jaxlin.summary` and the like.
            Their errors go by its noise scale, so they warn if the default of 1 is far out.
        status_: How the fit ended, as a `Status`.
        n_features_in_: The number of features, d.
        feature_names_in_: Their names, if `X` was a frame.

    Examples:
        >>> line = Regressor(prior_scale=None).fit([[1], [2], [4]], [1, 3, 3])
        >>> line.predict([[7]]).round(4)
        array([5.])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to `X`, (n, d), and `y`, (n,). A weight counts repeats of its row."""
        noise = None if self.tune or self._flat else UNIT
        model = self._model(X, jl.gaussian(noise), supports=("real", "count", "positive"))
        X, y, weights = self._read(X, y, sample_weight, y_numeric=True)
        coef, intercept = self._fit(model, X, y, weights)
        self.coef_, self.intercept_ = coef.T, intercept if intercept.ndim else float(intercept)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The mean response, (n,)."""
        check_is_fitted(self)
        check_mean(self.model_.likelihood)
        return self._apply(_mean, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions."""
        _check_rows(X, y, sample_weight)
        return super().score(X, y, sample_weight)


class Classifier(ClassifierMixin, _Estimator):
    """A linear model of any number of classes. With no arguments it is `LogisticRegression(C=1)`.

    Args:
        likelihood: Any for labels, such as `probit()`. `None` is `bernoulli()` for two classes,
            and else `categorical`.
        prior: A function from a scale to a prior: `laplace_prior` is the lasso. `None` is Gaussian.
        prior_scale: Its scale, for a Gaussian the standard deviation: one number, or one a
            feature. `None` or `inf` is maximum likelihood. scikit-learn's `C` is `prior_scale**2`.
        tune: "evidence" or "loo" chooses the prior's scale from the data, as `jaxlin.tune` does.
        per_feature: Tune each feature's scale, not one factor for all.
        fit_intercept: Whether the score has an intercept, whose prior is flat.

    Attributes:
        classes_: The labels, sorted. Of two, the second is the positive class.
        coef_: Shape (K, d) under `categorical`, and else (1, d).
        intercept_: Shape (1,) or (K,), and 0 without an intercept.
        prior_scale_: `prior_scale`, or after tuning `model_.prior.scale`.
        model_: The `Model`, with what was tuned, for `jaxlin.summary` and the like.
        status_: How the fit ended, as a `Status`.
        n_features_in_: The number of features, d.
        feature_names_in_: Their names, if `X` was a frame.

    Examples:
        >>> passing = Classifier().fit([[1], [2], [4], [5]], ["fail", "fail", "pass", "pass"])
        >>> passing.predict([[0], [6]]).tolist()
        ['fail', 'pass']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to `X`, (n, d), and any labels `y`, (n,). A weight counts repeats of its row."""
        model = self._model(X, jl.bernoulli(), supports=_LABELS)
        X, y, weights = self._read(X, y, sample_weight)
        check_classification_targets(y)
        classes = np.unique(y[weights != 0])
        if len(classes) < 2:
            raise ValueError("y has one class only, among the rows with weight. It needs two.")
        if self.likelihood is None and len(classes) > 2:
            model = model.replace(likelihood=jl.categorical(len(classes)))
        if len(classes) != max(model.likelihood.scores, 2):
            limit = "Only binary classification is supported by" * (model.likelihood.scores == 1)
            raise ValueError(
                f"{limit or f'There are {model.likelihood.scores} classes in'} this likelihood, "
                f"but y has {len(classes)} classes. Leave likelihood as None, for softmax."
            )
        coef, intercept = self._fit(model, X, np.searchsorted(classes, y), weights)
        self.classes_, self.coef_ = classes, coef.reshape(len(coef), -1).T
        self.intercept_ = np.atleast_1d(intercept)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """For two classes the log-odds of `classes_[1]`, (n,), and else their scores, (n, K)."""
        check_is_fitted(self)
        return self._apply(_log_odds, X)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class, (n,). A tie goes to the earlier of `classes_`."""
        odds = self.decision_function(X)
        return self.classes_[odds.argmax(axis=1) if odds.ndim > 1 else (odds > 0).astype(int)]

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, accurate far into the tails."""
        odds = self.decision_function(X)
        if odds.ndim == 1:
            return -np.logaddexp(0, np.outer(odds, [1, -1]))
        odds = odds - odds.max(axis=1, keepdims=True)
        return odds - np.logaddexp.reduce(odds, axis=1, keepdims=True)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, (n, K)."""
        return np.exp(self.predict_log_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose class is predicted."""
        _check_rows(X, y, sample_weight)
        return super().score(X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = getattr(self.likelihood, "scores", 3) > 2
        return tags


@jax.jit
def _mean(likelihood: Any, score: jax.Array) -> jax.Array:
    return likelihood.means(score)


@jax.jit
def _log_odds(likelihood: Likelihood, score: jax.Array) -> jax.Array:
    if likelihood.scores == 1:
        return decision(likelihood, score)
    odds = class_odds(likelihood, score)
    return odds[:, 1] - odds[:, 0] if likelihood.scores == 2 else odds


def _solver(model: jl.Model, n: int, d: int) -> Any:
    """For one small fit of K classes, Newton's method compiles sooner and leaves more digits."""
    scores = model.likelihood.scores
    return jl.newton() if scores > 1 and max(n, d) * (d * scores) ** 2 <= _CHEAP_HESSIAN else None


def _check_rows(X: Any, y: Any, sample_weight: Any) -> None:
    check_alignment(X=X, y=y, sample_weight=sample_weight)
    for name, values in (("X", X), ("y", y), ("sample_weight", sample_weight)):
        _check_complete(name, values)


def _check_complete(name: str, values: Any) -> None:
    """scikit-learn would take a masked value, a missing time or Arrow category for a value."""
    check_not_design(name, values)
    dtypes = values.dtypes if index_of(values) is not None and values.ndim == 2 else ()
    kinds = {getattr(t, "kind", None) for t in (getattr(values, "dtype", None), *dtypes)}
    masked = isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values)
    nulls = isinstance(count := getattr(values, "null_count", 0), int) and count > 0
    if masked or nulls or (kinds & {"m", "M"} and np.any(np.asarray(values != values))):
        raise ValueError(f"{name} has missing or masked values. Fill them in, or drop those rows.")


def _weights(sample_weight: Any, n: int) -> np.ndarray:
    """One weight a row. The fit itself refuses those that are negative or not finite."""
    weights = vector("sample_weight", 1 if sample_weight is None else sample_weight, n, scalar=True)
    if not weights.any():
        raise ValueError("sample_weight is zero for every row: there is nothing to fit.")
    return np.broadcast_to(weights, n)


def _bucket(n: int, d: int) -> int:
    """The size that `n` rows are padded to: under an eighth more, unless the table is small."""
    step = max(2 ** n.bit_length() // 16, _SPARE_ROWS if d <= _FEW_FEATURES else 1)
    return n + -n % step
