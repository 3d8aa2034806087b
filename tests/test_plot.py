"""The pictures show the right numbers, name what failed, and leave matplotlib as it was."""

import dataclasses
import types

import jax
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import jaxlin as jl
from jaxlin import plot
from jaxlin._study.study import Cells, Study

random = np.random.default_rng(0)
X = pd.DataFrame(random.normal(size=(20, 2)), columns=["area", "age"])
y = pd.Series(X @ [1.0, -2.0] + random.normal(size=20), name="price")
RIDGE = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(0.3), intercept=False)


@pytest.fixture(autouse=True)
def tidy():
    style = {key: mpl.rcParams[key] for key in mpl.rcParams if key != "backend"}
    yield
    for number in plt.get_fignums():
        figure = plt.figure(number)
        figure.draw_without_rendering()
        assert figure.axes[0].get_xlabel() and figure.axes[0].get_ylabel()
    plt.close("all")
    assert all(mpl.rcParams[key] == value for key, value in style.items())


@pytest.fixture(scope="module")
def ridge():
    return jl.fit(RIDGE, X, y)


@pytest.fixture(scope="module")
def descent():
    return jl.fit(RIDGE, X, y, solver=jl.descent(optax.sgd(0.2), max_steps=9, tol=0, record=True))


def line(ax, label):
    return next(one for one in ax.lines if one.get_label() == label).get_xydata()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_candidate_lines_and_residuals():
    ax = plot.regression(jl.Params([0.57], 1.0), [1, 2, 4], [1, 3, 3], residuals=True)
    squares = [np.ptp(ends[:, 1]) ** 2 for ends in ax.collections[1].get_segments()]
    assert_allclose(squares, [0.3249, 0.7396, 0.0784])
    ax = plot.regression(jl.Params(np.array([[1.0], [2.0]]), np.zeros(2)), X.area, y)
    assert_allclose(line(ax, "candidate 2") @ [2, -1], 0, atol=1e-12)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("area", "price")


def test_bands_and_noise():
    posterior = jl.posterior(jl.Model(jl.gaussian(1.0)), X[["age"]], y)
    ax = plot.regression(posterior, X[["age"]], y, noise=True, level=0.9)
    band = next(c for c in ax.collections if c.get_label() == "90% for the mean")
    lower, upper = posterior.interval(line(ax, "fit")[:, :1], level=0.9)
    heights = band.get_paths()[0].vertices[:, 1]
    assert_allclose([heights.min(), heights.max()], [lower.min(), upper.max()])
    assert {"90% for a new observation", "density of y"} < set(legend(ax))


def test_plane_matches_columns_by_name(ridge):
    ax = plot.plane(ridge, X[["age", "area"]], y)
    assert_allclose(ax.lines[0].get_data_3d()[2][1::3], X @ np.asarray(ridge.coef))
    assert ax.get_xlabel() == "area"


def test_boundary_and_calibration():
    fit = jl.fit(jl.Model(jl.bernoulli(), jl.gaussian_prior(1.0)), X, y > 0)
    ax = plot.boundary(fit, X, y > 0)
    assert_allclose(jl.score(fit, ax.collections[1].get_paths()[0].vertices), 0, atol=1e-3)
    arrow = np.subtract(ax.texts[0].xy, ax.texts[0].xyann)
    assert_allclose(arrow / np.linalg.norm(arrow), fit.coef / np.linalg.norm(fit.coef))
    bins = line(plot.calibration(fit, X, np.sign(y), bins=4), "fit")
    assert_allclose(bins.mean(axis=0), [jl.predict(fit, X).mean(), np.mean(y > 0)])
    failed = dataclasses.replace(fit, status=np.array(jl.Status.SEPARABLE))
    sides = plot.boundary(failed, X, y > 0)
    assert "boundary (separable)" in legend(sides)
    assert len(ax.figure.axes) == 2 and len(sides.figure.axes) == 1  # no scale of probabilities
    assert_allclose(jl.score(fit, sides.collections[1].get_paths()[0].vertices), 0, atol=1e-3)


@pytest.mark.parametrize("bins", [2, 3, 10, 100])
def test_calibration_keeps_ties_together(bins):
    tied = X.assign(area=np.arange(20) < 8, age=0.0)
    labels = pd.Series(np.r_[np.arange(8) < 2, np.arange(12) < 9])
    fit = jl.fit(jl.Model(jl.bernoulli(), jl.gaussian_prior(1.0)), tied, labels)
    assert_allclose(line(plot.calibration(fit, tied, labels, bins=bins), "fit")[:, 1], [0.25, 0.75])
    with pytest.raises(ValueError, match="index"):
        plot.calibration(fit, tied, labels[::-1])


def test_points_are_matched_by_label():
    params = jl.Params(np.array([1.0, 0.0]), np.array(0.0))
    with pytest.raises(ValueError, match="index"):
        plot.plane(params, X, y.sort_values())
    ax = plot.boundary(params, X[["age", "area"]], y > 0, features=jl.features.standardizer(X))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("area", "age")
    ax = plot.regression(jl.Params(np.ones(1)), pd.DataFrame({"name": y}), y.to_frame("name"))
    assert ax.get_xlabel() == "name"


def test_absurd_pictures_are_refused():
    with pytest.raises(ValueError, match="1,000,000 curves, and the limit is"):
        plot.regression(jl.Params(np.ones((10**6, 1))), X.area, y)
    with pytest.raises(ValueError, match=r"14,400 × 1,000,000 .* the limit is"):
        plot.boundary(jl.Params(np.ones(10**6)), X, y > 0, features=np.asarray)


def test_functions():
    score, loss = line(plot.loss_curves(y=1), "absolute").T
    assert_allclose(loss, abs(score - 1))
    score, p = line(plot.sigmoid(), "sigmoid").T
    assert_allclose(p, 1 / (1 + np.exp(-score)))
    _, ax = plt.subplots()
    assert plot.cross_entropy(ax=ax) is ax
    p, loss = line(ax, "negative label").T
    assert_allclose(np.exp(-loss), 1 - p)


def test_surfaces_and_convergence(ridge, descent):
    ax = plot.loss_surface(RIDGE, X, y, paths=descent)
    assert_allclose(line(ax, "path (max steps)"), descent.history.params.coef)
    assert_allclose(line(ax, "minimum")[0], ridge.coef)
    ax = plot.prior_and_likelihood(RIDGE, X, y)
    assert_allclose(line(ax, "MLE")[0], np.linalg.lstsq(X, y)[0])
    for contours in ax.collections:
        assert np.linalg.norm(contours.get_paths()[2].vertices - ridge.coef, axis=1).min() < 0.05
    ax = plot.convergence(descent, minimum=1.0)
    assert_allclose(line(ax, "descent")[:, 1], descent.history.objective - 1)


def test_a_labelled_priors_contours_follow_the_columns():
    prior = jl.gaussian_prior(pd.Series({"b": 2.0, "a": 0.2}))
    model, frame = RIDGE.replace(prior=prior), pd.DataFrame(np.asarray(X), columns=["a", "b"])
    bold = plot.prior_and_likelihood(model, frame, y).collections[1].get_paths()[2].vertices
    assert_allclose(
        np.hypot(*(bold / [0.2, 2]).T),
        np.hypot(*jl.fit(model, frame, y).coef / np.array([0.2, 2])),
        rtol=0.02,
    )


def test_a_path_that_runs_away_is_cut_short_and_says_so():
    solver = jl.descent(optax.sgd(2.0), max_steps=30, tol=0, record=True)
    ax = plot.loss_surface(RIDGE, X, y, paths=jl.fit(RIDGE, X, y, solver=solver))
    assert 2 < len(line(ax, "path (runs away)")) < 10


def test_coefficients():
    table = jl.summary(RIDGE, X, y)
    ax = plot.coefficients(table)
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    assert_allclose(ends.T, [table.lower.coef, table.upper.coef])
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["area", "age"]


def test_regularization_path(ridge):
    models = [
        jl.Model(jl.gaussian(1.0), jl.gaussian_prior(r), False) for r in (0.0, 0.1, 1.0, np.inf)
    ]
    fits = jax.tree.map(lambda *a: np.stack(a), *(jl.fit(model, X, y) for model in models))
    ax = plot.regularization_path(fits)
    assert_allclose(line(ax, "age")[:, 1], fits.coef[:, 1])
    assert "enters" not in legend(ax)
    assert {"0", "∞"} < {tick.get_text() for tick in ax.get_xticklabels()}


def test_a_path_marks_where_each_feature_enters(ridge):
    scales, thresholds = np.geomspace(0.1, 10, 9), np.array([2.0, 0.5])
    coef = np.maximum(thresholds - 1 / scales[:, None], 0)
    model = dataclasses.replace(RIDGE, prior=jl.gaussian_prior(scales))
    params = jl.Params(coef)
    ax = plot.regularization_path(
        dataclasses.replace(ridge, model=model, params=params, status=np.zeros(9, int))
    )
    marks = [one.get_xydata() for one in ax.lines if len(one.get_xdata()) == 1]
    assert_allclose(np.vstack(marks), [[scales[scales <= 1 / t].max(), 0] for t in thresholds])
    assert "enters" in legend(ax)


def test_the_boundary_of_many_classes_has_a_region_for_each(ridge, monkeypatch):
    slopes = np.array([[1.0, -1.0, 0.0], [0.0, 0.0, 1.0]])
    monkeypatch.setattr(plot._inputs, "response", lambda _, X: softmax(X @ slopes, axis=1))
    likelihood = dataclasses.replace(RIDGE.likelihood, support="classes")
    fit = dataclasses.replace(ridge, model=dataclasses.replace(RIDGE, likelihood=likelihood))
    labels = np.argmax(X.to_numpy() @ slopes, axis=1)
    for given in (labels, np.eye(3)[labels]):
        ax = plot.boundary(fit, X, given)
        regions = [c.get_paths()[0] for c in ax.collections if getattr(c, "filled", False)]
        assert_allclose(np.transpose([r.contains_points(X) for r in regions]), np.eye(3)[labels])
        assert legend(ax) == ["boundary", "class 0", "class 1", "class 2"]
    with pytest.raises(ValueError, match="from 0 to 2"):
        plot.boundary(fit, X, labels + 1)


def test_diagnostics():
    peer = sm.OLS(y, X).fit()
    influence = peer.get_influence()
    result = types.SimpleNamespace(
        fitted=peer.fittedvalues,
        residual=peer.resid,
        studentized=influence.resid_studentized_external,
        leverage=influence.hat_matrix_diag,
        cooks_distance=influence.cooks_distance[0],
    )
    panels = plot.diagnostics(result).figure.axes
    quantiles = stats.norm.ppf((stats.rankdata(result.studentized) - 0.5) / 20)
    expected = [
        (result.fitted, result.residual),
        (quantiles, result.studentized),
        (np.arange(20), result.cooks_distance),
        (result.leverage, result.studentized),
    ]
    for ax, points in zip(panels, expected, strict=True):
        assert_allclose(ax.collections[-1].get_offsets().T, points)
    assert panels[3].texts[0].get_text() == str(result.cooks_distance.argmax())
    result.studentized[4], result.status, (_, ax) = np.nan, jl.Status.MAX_STEPS, plt.subplots()
    assert plot.diagnostics(result, ax=ax) is ax
    assert legend(ax) == ["rows (max steps)", "no value"]
    with pytest.raises(ValueError, match="kind must be"):
        plot.diagnostics(result, kind="qq")


def test_sweeps_mark_failed_lanes():
    def point(a, b):
        return {"product": a * b, "status": (a * b == 300) * int(jl.Status.MAX_STEPS)}

    grid = jl.sweep(point, {"a": [1, 10, 100], "b": [1, 2, 3]})
    ax = plot.sweep_curve(grid, "product", along="a", label="median")
    assert_allclose(line(ax, "median"), [[1, 2], [10, 20], [100, 200]])
    assert_allclose(line(ax, "max steps in under half"), [[100, 200]])
    assert ax.get_xscale() == "log"
    ax = plot.sweep_heatmap(grid, "product")
    assert_allclose(ax.images[0].get_array(), grid.values["product"].T)
    assert_allclose(line(ax, "max steps"), [[2, 2]])
    with pytest.raises(ValueError, match="along must name 1"):
        plot.sweep_curve(grid, "product")
    with pytest.raises(ValueError, match="one number for each point"):
        plot.sweep_heatmap(grid)


def test_a_lane_that_blows_up_does_not_set_the_scale():
    error = np.array([[9, 1e-6, 1e-9, 1e8, 1e9], [8, 2, 1, 3, 1e20]])
    axes = {"momentum": [0.0, 0.9], "rate": [0.01, 0.1, 0.3, 1.0, 3.0]}
    failing = jl.sweep(lambda momentum, rate: {"status": int(jl.Status.MAX_STEPS)}, axes)
    sound = jl.sweep(lambda momentum, rate: {"status": int(jl.Status.CONVERGED)}, axes)

    def drawn(grid, values, **options):
        ax = plot.sweep_curve(grid, values, along="rate", label="error", **options)
        return line(ax, "error")[:, 1]

    assert_allclose(drawn(failing, error[0]), [9, 1e-6, 1e-9, np.nan, np.nan])
    assert_allclose(drawn(failing, -error[1]), [-8, -2, -1, -3, np.nan])
    assert_allclose(drawn(sound, error[0]), error[0])
    assert_allclose(drawn(failing, error[0], ax=plt.figure().add_subplot(yscale="log")), error[0])
    for along, expected in ((("rate", "momentum"), error), (("momentum", "rate"), error.T)):
        image = plot.sweep_heatmap(failing, error, along=along).images[0]
        assert_allclose(image.get_array().filled(0), expected * (expected < 10))
    falling = jl.sweep(
        lambda **_: {"status": int(jl.Status.MAX_STEPS)}, axes | {"rate": axes["rate"][::-1]}
    )
    image = plot.sweep_heatmap(falling, error[:, ::-1]).images[0]
    assert_allclose(image.get_array().filled(0).T, (error * (error < 10))[:, ::-1])
    assert_allclose(plot.sweep_heatmap(failing, error, log=True).images[0].get_array(), error.T)


def test_a_failure_is_marked_wherever_the_result_is_returned():
    def point(scale):
        fit = jl.fit(jl.Model(jl.bernoulli(), jl.gaussian_prior(scale)), X, X.age > 0)
        return {"fit": fit, "size": abs(fit.coef).sum()}

    ax = plot.sweep_curve(jl.sweep(point, {"scale": [0.1, 10, np.inf]}), "size", label="size")
    assert_allclose(line(ax, "separable"), line(ax, "size")[-1:])


def test_a_curve_of_unreliable_loo_warns():
    wide = np.random.default_rng(0).normal(size=(20, 12))
    axes = {"scale": [0.1, 1.0, 10.0]}
    grid = jl.sweep(
        lambda scale: jl.loo(RIDGE.replace(prior=jl.laplace_prior(scale)), wide, y), axes
    )
    with pytest.warns(UserWarning, match="not reliable"):
        plot.sweep_curve(grid, "mean_loss")


def test_infinite_lanes_keep_their_rank():
    table = np.array([[1, 2, np.inf], [0, np.inf, np.inf], [-np.inf, 3, 4], [np.nan, 5, 7]])
    grid = jl.sweep(lambda a, b, c: 0, {"a": range(4), "b": [0], "c": range(3)})
    curve = line(plot.sweep_curve(grid, table[:, None], along="a", label="f"), "f")
    assert_allclose(curve[:, 1], [2, np.nan, 3, 6])
    image = plot.sweep_heatmap(grid, table[:, None], along=("a", "b")).images[0].get_array()
    assert_allclose(image.filled(np.nan), [curve[:, 1]])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("short", [[0, 0.1, 1, 10, np.inf], [0, 1, 2, 3, np.inf]])
def test_overlaid_curves_share_their_ends(order, short):
    ax = plt.subplot()
    for name, scales in [("long", [0.01, 1, 100, 1000, np.inf]), ("short", short)][::order]:
        grid = jl.sweep(lambda a, b: jax.numpy.tanh(a) + b, {"a": scales, "b": [0, 1]})
        plot.sweep_curve(grid, along="a", label=name, ax=ax)
    places = {label.get_text(): label.get_position()[0] for label in ax.get_xticklabels()}
    assert places["0"] < 0.01 and places["∞"] > 1000
    assert_allclose(line(ax, "long")[:, 0], [0.01, 1, 100, 1000, places["∞"]])
    assert_allclose(line(ax, "short")[:, 0], [places["0"], *short[1:-1], places["∞"]])
    assert all(band.get_paths()[0].vertices[:, 0].max() == places["∞"] for band in ax.collections)


def test_convergence_shows_no_more_than_it_knows():
    def run(scale, steps):
        solver = jl.descent(optax.sgd(0.2), max_steps=steps, tol=0, record=True)
        return jl.fit(RIDGE.replace(prior=jl.gaussian_prior(scale)), X, y, solver=solver)

    ax = plot.convergence(short := run(0.3, 5))
    assert "not settled" in ax.get_ylabel() and np.nanmin(line(ax, "descent")[:, 1]) > 1e-3
    ax = plot.convergence({"narrow": run(0.3, 200), "wide": run(3.0, 200)})
    assert max(line(ax, name)[-1, 1] for name in ("narrow", "wide")) < 1e-12
    assert ax.get_ylabel() == "objective − least seen"
    with pytest.warns(UserWarning, match="a history falls to"):
        plot.convergence(short, minimum=short.history.objective[2])


def test_a_surface_that_goes_lower_calls_its_minimum_local():
    x = np.r_[np.linspace(-1, 1, 12), [4] * 4]
    response = np.r_[x[:12] + 0.05 * np.cos(7 * x[:12]), [-2] * 4]
    model = jl.Model(jl.student_t(df=1.0, scale=0.2))
    assert jl.fit(model, x[:, None], response).coef < 0
    assert len(line(plot.loss_surface(model, x[:, None], response), "local minimum")) == 1


def test_study_keeps_lanes_with_no_mle():
    error, status = np.arange(16.0).reshape(2, 2, 4), np.zeros((2, 2, 4), int)
    status[0, 1, 1:] = status[0, 0, 0] = jl.Status.SEPARABLE
    cells = Cells(*[error] * 6, status)
    tuned = Cells(*(a[:, 0] for a in cells))
    study = Study(np.array([5, 50]), np.array([1, np.inf]), cells, tuned, "binary")
    ax = plot.study(study)
    assert_allclose(line(ax, "MLE, or widest margin"), [[5, 5.5], [50, 13.5]])
    assert legend(ax)[-1] == "separable in under half"
    assert_allclose(line(ax, "separable"), [[5, 5.5]])
    assert_allclose(line(plot.study(study, by="scale"), "50 rows")[:, 1], [9.5, 13.5])
    assert [bar.get_height() for bar in plot.study_outcomes(study).containers[1]] == [0.75, 0]
    shade = next(c for c in ax.collections if c.get_label() == "share with no MLE")
    assert shade.get_paths()[0].vertices[:, 1].max() == 0.75
    loss = np.where(status, np.nan, error)
    study = dataclasses.replace(study, cells=cells._replace(test_loss=loss))
    assert_allclose(line(plot.study(study, measure="test_loss"), "MLE")[:, 1], [np.nan, 13.5])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda fit: plot.regression(fit, X, y), r"shape \(n, 1\)"),
        (lambda fit: plot.plane(fit, X, y[:3]), "y must have shape"),
        (lambda fit: plot.boundary(fit, X, y), "a fit to labels"),
        (lambda fit: plot.boundary(jl.Params(np.ones((2, 3))), X, y > 0), "K classes pass the fit"),
        (lambda fit: plot.loss_surface(jl.Model(jl.gaussian()), X, y), "two parameters"),
        (lambda fit: plot.sigmoid(ax=[]), "one matplotlib Axes"),
        (plot.convergence, "record=True"),
        (plot.coefficients, "jaxlin.summary"),
        (plot.regularization_path, "one batch dimension"),
        (plot.sweep_curve, "jaxlin.sweep"),
        (plot.diagnostics, "jaxlin.diagnose"),
        (plot.study, "mle_vs_map"),
    ],
)
def test_wrong_input_says_what_to_do(ridge, draw, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw(ridge)


def test_a_curve_that_leaves_an_offset_out_says_so():
    fit = jl.fit(RIDGE, X[["area"]], y, offset=X.age)
    ax = plot.regression(fit, X.area, y, residuals=True)
    assert legend(ax) == ["fit, at offset 0", "residuals, at offset 0"]
    with pytest.warns(UserWarning, match="X is 'age', but the fit is of 'area'"):
        plot.regression(fit, X.age, y)


def test_labels_and_classes_that_a_picture_cannot_show():
    with pytest.raises(ValueError, match="y must hold labels"):
        plot.boundary(jl.Params([1.0, 2.0], 0.0), X, 1 + (y > 0))
    fit = jl.fit(jl.Model(jl.categorical(3), jl.gaussian_prior(1.0)), X, np.arange(20) % 3)
    for picture in (plot.regression, plot.plane):
        with pytest.raises(ValueError, match="one score a row"):
            picture(fit, X, y)


def test_labelled_parameters_and_paths_follow_the_columns():
    params = jl.Params(pd.Series({"age": -2.0, "area": 1.0}), 0.0)
    assert_allclose(plot.plane(params, X, y).lines[0].get_data_3d()[2][1::3], X @ [1, -2])
    solver = jl.descent(optax.sgd(0.1), max_steps=30, tol=0, record=True)
    path = jl.fit(RIDGE, X[["age", "area"]], y, solver=solver)
    ax = plot.loss_surface(RIDGE, X, y, paths=path, ax=plt.figure().gca())
    assert_allclose(line(ax, "path (max steps)")[-1], path.coef[::-1])
    with pytest.raises(ValueError, match="'age'"):
        plot.regression({name: jl.fit(RIDGE, X[[name]], y) for name in X}, X[["area"]], y)


def test_pictures_of_labels_heed_their_coding_and_any_offset():
    model, signs = jl.Model(jl.bernoulli(), jl.gaussian_prior(1.0)), np.sign(y)
    ax = plot.regression(jl.fit(model, X[["age"]], signs), X[["age"]], signs)
    assert set(ax.collections[0].get_offsets()[:, 1]) == {0, 1}
    shifted = jl.fit(model, X, signs, offset=np.ones(20))
    assert "boundary, at offset 0" in legend(
        plot.boundary(shifted, X, signs, ax=plt.figure().gca())
    )


def test_a_design_that_learnt_otherwise_warns():
    frame = X.assign(y=y, high=np.where(y > 0, "yes", "no"))
    one, other = (jl.frames.design("y ~ center(age)", part) for part in (frame, frame[:9]))
    with pytest.warns(UserWarning, match="learnt other"):
        plot.regression(jl.fit(jl.Model(jl.gaussian()), one), other.X, other.y)
    one, other = (jl.frames.design("high ~ area", frame, positive=p) for p in ("yes", "no"))
    with pytest.warns(UserWarning, match="learnt other"):
        plot.calibration(jl.fit(jl.Model(jl.bernoulli()), one), other)


def test_a_surface_takes_other_unknowns_at_their_estimates():
    model, counts = jl.Model(jl.negative_binomial()), np.arange(20) % 7 * 3
    best = jl.fit(model, X[["age"]], counts)
    ax = plot.loss_surface(model, X[["age"]], counts)
    assert_allclose(line(ax, "minimum")[0], [*best.coef, best.intercept])
    with pytest.raises(ValueError, match="one score a row"):
        plot.loss_surface(jl.Model(jl.categorical(3)), X[["age"]], counts % 3)


def normal(coef, scale):
    return jax.scipy.stats.norm.logpdf(coef, scale=scale)


@pytest.mark.parametrize(
    "prior",
    [
        lambda scale: jl.correlated_prior(scale**2 * np.eye(2)),
        lambda scale: jl.prior(normal, hyper={"scale": scale}, positive=["scale"]),
    ],
)
def test_the_path_of_any_prior(ridge, prior):
    scales = np.array([0.1, 0.3, 1.0])
    fits = jax.vmap(lambda scale: jl.fit(RIDGE.replace(prior=prior(scale)), X, y))(scales)
    path = line(plot.regularization_path(fits), "area")
    assert_allclose(path[1], [0.3, ridge.coef[0]])


@pytest.mark.parametrize("status", list(jl.Status)[2:])
def test_every_failure_is_marked(ridge, status):
    fits = jax.tree.map(lambda a: np.stack([a, 2 * a]), ridge).replace(status=np.array([0, status]))
    assert status.name.lower().replace("_", " ") in legend(plot.regularization_path(fits))


def test_calibration_counts_each_of_a_binomials_trials():
    trials = np.arange(20) % 4
    counts = np.column_stack([np.minimum(trials, np.arange(20) % 3), trials])
    rows = np.repeat(np.arange(20), trials)
    labels = np.concatenate([np.arange(total) < won for won, total in counts])
    fit = jl.fit(jl.Model(jl.binomial()), X, counts)
    each = jl.fit(jl.Model(jl.bernoulli()), X.iloc[rows], labels)
    grouped = plot.calibration(fit, X, counts, bins=4)
    apart = plot.calibration(each, X.iloc[rows], labels, bins=4, ax=plt.subplots()[1])
    assert_allclose(line(grouped, "fit"), line(apart, "fit"))
    assert_allclose(*(ax.collections[0].get_segments() for ax in (grouped, apart)))
    with pytest.raises(ValueError, match="successes ≤ trials"):
        plot.calibration(fit, X, counts[:, ::-1])


def test_calibration_counts_a_weight_as_repeats():
    fit = jl.fit(jl.Model(jl.bernoulli(), jl.gaussian_prior(1.0)), X, y > 0)
    weights = np.arange(20) % 4
    rows = np.repeat(np.arange(20), weights)
    weighted = plot.calibration(fit, X, y > 0, weights=weights, bins=4)
    repeated = plot.calibration(fit, X.iloc[rows], y.iloc[rows] > 0, bins=4, ax=plt.subplots()[1])
    assert_allclose(line(weighted, "fit"), line(repeated, "fit"))
    assert_allclose(*(ax.collections[0].get_segments() for ax in (weighted, repeated)))
    with pytest.raises(ValueError, match="not negative"):
        plot.calibration(fit, X, y > 0, weights=weights - 1)


def test_diagnostics_leave_out_rows_of_no_weight():
    rows = jl.diagnose(jl.Model(jl.gaussian()), X, y, weights=np.arange(20) % 4)
    for kind in ("residuals", "influence", "quantiles"):
        ax = plot.diagnostics(rows, kind=kind, ax=plt.subplots()[1])
        assert ax.get_legend() is None and ax.collections[-1].get_offsets().count() == 2 * 15


def test_quantiles_count_a_rows_repeats():
    repeats = 1 + 30 * (abs(y - y.mean()) < y.std())
    rows = jl.diagnose(jl.Model(jl.gaussian()), X, y, weights=repeats)
    drawn = plot.diagnostics(rows, kind="quantiles").collections[0].get_offsets()[:, 0]
    ranks = stats.rankdata(np.repeat(rows.studentized, repeats))
    assert_allclose(np.repeat(drawn, repeats), stats.norm.ppf((ranks - 0.5) / len(ranks)))


def test_the_priors_centre_is_in_view_when_it_covers_the_intercept():
    prior = jl.correlated_prior(0.2 * np.eye(2), mean=[1.0, 30.0])
    ax = plot.prior_and_likelihood(jl.Model(jl.gaussian(1.0), prior), X[["age"]], y)
    assert ax.viewLim.contains(1, 30)


def test_a_heatmap_tells_close_ticks_apart():
    axes = {"year": [2001.0, 2002.0], "level": [0.9, 0.9995, 0.9999, np.inf]}
    ax = plot.sweep_heatmap(jl.sweep(lambda year, level: year / level, axes))
    assert [t.get_text() for t in ax.get_xticklabels()] == ["2001", "2002"]
    assert [t.get_text() for t in ax.get_yticklabels()] == ["0.9", "0.9995", "0.9999", "∞"]


def test_a_spline_is_drawn_within_its_bounds():
    data = jl.frames.design("price ~ bs(area, df=4)", X.join(y))
    fit = jl.fit(jl.Model(jl.gaussian()), data)
    ax = plot.regression(
        fit, X.area, y, features=lambda x: data.transform(pd.DataFrame({"area": x[:, 0]})).X
    )
    ends = [X.area.argmin(), X.area.argmax()]
    assert_allclose(line(ax, "fit")[[0, -1], 1], np.asarray(jl.predict(fit, data))[ends])


def test_surfaces_take_a_design_and_an_unknown_hyperparameter():
    data = jl.frames.design("price ~ area", X.join(y))
    model = jl.Model(jl.student_t(scale=None), jl.gaussian_prior(0.5))
    best = jl.fit(model, data)
    for draw, label in ((plot.loss_surface, "minimum"), (plot.prior_and_likelihood, "MAP")):
        ax = draw(model, data, ax=plt.subplots()[1])
        assert_allclose(line(ax, label), [[best.coef[0], best.intercept]])


def test_a_run_that_only_climbs_is_drawn_whole():
    solver = jl.descent(optax.sgd(2.0), max_steps=30, tol=0, record=True)
    run = jl.fit(RIDGE, X, y, solver=solver)
    rise = run.history.objective - run.history.objective[0]
    assert_allclose(line(plot.convergence(run), "descent")[1:, 1], rise[1:])


def test_equal_leverages_do_not_show_their_rounding():
    rows = jl.diagnose(jl.Model(jl.gaussian()), np.eye(4)[np.arange(20) % 4, 1:], y)
    left, right = plot.diagnostics(rows, kind="influence").get_xlim()
    assert left <= 0 < 0.2 < right


@pytest.mark.parametrize("units", [1, 1000])
def test_a_surfaces_sides_go_by_the_columns_units_and_not_the_estimates(units):
    exact = X @ [2, 0.01]
    for draw in (plot.loss_surface, plot.prior_and_likelihood):
        ax = draw(RIDGE, X * [1, units], exact, ax=plt.subplots()[1])
        assert_allclose(np.ptp(ax.get_xlim()) / np.ptp(ax.get_ylim()), units, rtol=0.5)


def test_contours_ring_a_minimum_beside_a_steep_wall():
    x = np.linspace(0, 4, 20)[:, None]
    ax = plot.loss_surface(jl.Model(jl.poisson()), x, np.round(np.exp(3 + x[:, 0] / 2)))
    rings = ax.collections[0].get_paths()[:2]
    assert all(np.linalg.norm(r.vertices - [0.5, 3], axis=1).max() < 1.5 for r in rings)
    with pytest.raises(ValueError, match="pins a parameter"):
        plot.loss_surface(RIDGE.replace(prior=jl.gaussian_prior(np.array([0.0, 1.0]))), X, y)


def about_an_exponential(score, y):
    return jax.scipy.stats.norm.logpdf(y, jax.numpy.exp(score))


@pytest.mark.parametrize(
    "likelihood", [jl.quantile(0.9), jl.likelihood(about_an_exponential, mean=jax.numpy.exp)]
)
def test_a_density_is_drawn_whole(likelihood):
    fit = jl.fit(jl.Model(likelihood), X[["age"]], y + 9)
    shape = plot.regression(fit, X[["age"]], y + 9, noise=True).collections[1].get_paths()[0]
    (x, low), (_, high) = shape.vertices.min(axis=0), shape.vertices.max(axis=0)
    targets, score = np.linspace(low, high, 999), jl.score(fit, [[x]])[0]
    assert np.trapezoid(np.exp(likelihood.log_prob(score, targets)), targets) > 0.99


def test_names_from_the_data_are_drawn_as_written(ridge):
    odd = X.set_axis(["$$", "_age"], axis=1)
    ax = plot.coefficients(jl.summary(RIDGE, odd, y, names=["$25k-$50k", "m$^2$"]))
    assert [t.get_text() for t in ax.get_yticklabels()] == [r"\$25k-\$50k", "m$^2$"]
    ax = plot.coefficients(jl.summary(RIDGE, odd, y))
    assert ax.get_yticklabels()[0].get_text() == r"\$\$"
    plot.plane(jl.Params(np.ones(2)), odd, y.rename("$ ^ $"))
    fits = jax.vmap(lambda s: jl.fit(RIDGE.replace(prior=jl.gaussian_prior(s)), odd, y))
    assert legend(plot.regularization_path(fits(np.array([0.1, 0.3, 1])))) == [" _age", r"\$\$"]


@pytest.mark.parametrize("log", [None, False, True])
def test_an_infinite_end_leaves_an_axis_linear(log):
    values = np.r_[-np.inf, -3.0:4, np.inf]
    ax = plot.sweep_curve(jl.sweep(lambda a: jax.numpy.tanh(a), {"a": values}), log=log, label="f")
    ticks = dict(zip((t.get_text() for t in ax.get_xticklabels()), ax.get_xticks(), strict=True))
    assert ax.get_xscale() == "linear"
    assert_allclose(line(ax, "f")[:, 0], [ticks["−∞"], *values[1:-1], ticks["∞"]])


def test_labels_do_not_collide():
    wide = jl.sweep(lambda a: 1 / (1 + a), {"a": np.r_[0, np.logspace(-6, 6, 13), np.inf]})
    fine = jl.sweep(lambda a, b: a * b, {"a": np.logspace(-4, -1, 9), "b": [1, 2]})
    many = jl.summary(RIDGE, pd.DataFrame(np.tile(X, 25)).add_prefix("long name " * 9), y)
    for labels in (plot.sweep_curve(wide).xaxis, (ax := plot.coefficients(many)).yaxis):
        labels.figure.draw_without_rendering()
        boxes = [label.get_window_extent() for label in labels.get_ticklabels()]
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert ax.get_window_extent().width > 3 * ax.figure.dpi
    assert all(label.get_rotation() for label in plot.sweep_heatmap(fine).get_xticklabels())


def test_a_logarithmic_heatmap_says_what_it_cannot_show():
    grid = jl.sweep(lambda a, b: a - b, {"a": [1, 2, 3], "b": [1, 2]})
    with pytest.warns(UserWarning, match="3 of 6 cells"):
        plot.sweep_heatmap(grid, log=True)
    with pytest.raises(ValueError, match="No value is above 0"):
        plot.sweep_heatmap(grid, lambda values: values - 2, log=True)


def test_a_training_error_of_zero_takes_no_logarithm():
    error = np.array([1e-28, 1e-25, 50, 3000]).reshape(2, 2, 1)
    cells = Cells(*[error] * 6, np.zeros(error.shape, int))
    study = Study(np.array([5, 50]), np.array([1, np.inf]), cells, None, "real")
    assert plot.study(study, measure="train_error").get_yscale() == "linear"
    assert plot.study(study).get_yscale() == "log"


def test_features_may_give_a_design_with_an_offset():
    data = jl.frames.design("price ~ center(area) + offset(age)", X.join(y))
    fit = jl.fit(jl.Model(jl.gaussian()), data)
    ax = plot.regression(
        fit, X.area, y, features=lambda x: data.transform(pd.DataFrame({"area": x[:, 0], "age": 7}))
    )
    x, height = line(ax, "fit, at offset 0").T
    assert_allclose(height, fit.intercept + fit.coef * (x - X.area.mean()))


def test_calibration_ignores_what_a_row_of_no_weight_holds():
    fit = jl.fit(jl.Model(jl.bernoulli(), jl.gaussian_prior(1.0)), X, y > 0)
    labels = np.r_[np.nan, y[1:] > 0]
    hidden = plot.calibration(fit, X, labels, weights=np.isfinite(labels))
    assert_allclose(line(hidden, "fit"), line(plot.calibration(fit, X[1:], labels[1:]), "fit"))


@pytest.mark.parametrize("scales", [[0.1, 1, 1000], [0, 0.01, 100]])
def test_a_few_scales_that_end_in_infinity_are_logarithmic(scales):
    grid = jl.sweep(lambda a: jax.numpy.tanh(a), {"a": [*scales, np.inf]})
    assert plot.sweep_curve(grid).get_xscale() == "log"


def test_a_long_tail_does_not_flatten_the_data():
    fit = jl.fit(jl.Model(jl.quantile(0.99)), X[["age"]], y)
    plain, noisy = (plot.regression(fit, X[["age"]], y, noise=flag) for flag in (False, True))
    assert np.ptp(noisy.get_ylim()) < 3.01 * np.ptp(plain.get_ylim())


def test_a_sweep_over_no_prior_is_labelled_and_a_square_grid_is_queried():
    axes = {"scale": [None, 0.1, 10.0], "shift": [0.0, 1, 2]}
    grid = jl.sweep(lambda scale, shift: (scale or 0) + shift, axes, static=["scale"])
    ax = plot.sweep_curve(grid, along="scale")
    assert [label.get_text() for label in ax.get_xticklabels()] == ["None", "0.1", "10.0"]
    with pytest.warns(UserWarning, match="keepdims"):
        plot.sweep_curve(grid, lambda values: values.mean(axis=1), along="scale")


@pytest.mark.filterwarnings("ignore::jaxlin.FitWarning")
def test_neither_an_explosion_nor_a_separable_fit_sets_a_surfaces_window():
    def path(model, y, rate):
        solver = jl.descent(optax.sgd(rate), max_steps=5, tol=0, record=True)
        return jl.fit(model, X, y, solver=solver)

    paths = {"slow": path(RIDGE, y, 0.1), "wild": path(RIDGE, y, 1e4)}
    windows = (plot.loss_surface(RIDGE, X, y, paths=p).axis() for p in (paths, paths["slow"]))
    assert_allclose(*windows)
    logit = jl.Model(jl.bernoulli(), intercept=False)
    run = path(logit, X.age > 0, 0.1)
    assert np.ptp(plot.loss_surface(logit, X, X.age > 0, paths=run).get_ylim()) < 2 * run.coef[1]


@pytest.mark.parametrize("scale", [0.01, 100, np.inf])
def test_contours_show_under_any_prior(scale):
    ax = plot.prior_and_likelihood(RIDGE.replace(prior=jl.gaussian_prior(scale)), X, y)
    for contours in ax.collections[: 1 + (scale < np.inf)]:
        sizes = [np.ptp(p.vertices, axis=0).max() for p in contours.get_paths() if len(p)]
        assert max(sizes) > np.ptp(ax.get_xlim()) / 5


def test_draws_beside_their_posterior_are_probabilities_too():
    belief = jl.posterior(jl.Model(jl.bernoulli(), jl.gaussian_prior(1.0)), X[["age"]], y > 0)
    results = {"mode": belief.fit, "draw": belief.fit.params}
    ax = plot.regression(results, X.age, y > 0)
    assert_allclose(line(ax, "draw"), line(ax, "mode"))
    with pytest.raises(ValueError, match="features="):
        plot.regression(jl.fit(RIDGE, np.asarray(X), y), X.age, y)


def test_a_second_call_keeps_the_names_of_the_first():
    model = jl.Model(jl.gaussian())
    ax = plot.coefficients({"both": jl.summary(model, X, y)})
    plot.coefficients({"one": jl.summary(model, X[["age"]], y)}, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["area", "age"]
    assert_allclose(line(ax, "one")[0, 1], 1)
    ax = plt.figure().gca()
    for names in (["ridge", "lasso"], ["none", "ridge"]):
        grid = jl.sweep(lambda prior: len(prior), {"prior": names}, static=["prior"])
        plot.sweep_curve(grid, ax=ax, label=names[0])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["ridge", "lasso", "none"]
    assert_allclose(line(ax, "none"), [[0, 5], [2, 4]])


@pytest.mark.parametrize(
    "change", [{"prior": jl.laplace_prior(1 / 0.3)}, {"likelihood": jl.gaussian(2.0)}]
)
def test_each_model_converges_to_its_own_minimum(change, descent):
    solver = jl.descent(optax.sgd(0.2), max_steps=9, tol=0, record=True)
    fits = {"ridge": descent, "other": jl.fit(RIDGE.replace(**change), X, y, solver=solver)}
    together = plot.convergence(fits)
    for name, fit in fits.items():
        assert_allclose(line(together, name), line(plot.convergence({name: fit}), name))
