"""The estimators follow scikit-learn's conventions, and match the model functions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import steadfit as sf
from steadfit.sklearn import (
    ForwardSearchRegressor,
    ReducedMonotonicBinner,
    ReducedMonotonicRegressor,
    ShapeConstrainedRegressor,
    WarpedPlaneRegressor,
)

CARS, RUBBER, HBK = map(sf.datasets.load, ("cars", "rubber", "hbk"))


def get_expected_failed_checks(estimator):
    reason = "30 features on 9 rows are aliased with the splines"
    is_surface = isinstance(estimator, WarpedPlaneRegressor | ShapeConstrainedRegressor)
    return {"check_sample_weight_equivalence_on_dense_data": reason} if is_surface else {}


@pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
@parametrize_with_checks(
    [
        ReducedMonotonicRegressor(feature=0),
        ReducedMonotonicBinner(alpha=0.2),
        WarpedPlaneRegressor(),
        ShapeConstrainedRegressor(),
        ForwardSearchRegressor(),
    ],
    expected_failed_checks=get_expected_failed_checks,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_steps_in_a_pipeline_are_those_of_redmon():
    scaled = make_column_transformer((StandardScaler(), ["speed"]))
    pipeline = make_pipeline(scaled, ReducedMonotonicRegressor()).fit(CARS, CARS["dist"])
    assert_allclose(pipeline.predict(CARS), sf.redmon("dist ~ speed", CARS).fittedvalues)


@pytest.mark.filterwarnings("ignore:The data contradict")
def test_a_grid_search_finds_the_directions_of_a_surface():
    grid = {"directions": [("up", "up"), ("down", "up"), ("down", "down")]}
    search = GridSearchCV(WarpedPlaneRegressor(), grid, cv=KFold(3, shuffle=True, random_state=0))
    features = RUBBER[["hard", "tens"]]
    search.fit(features, RUBBER["loss"])
    assert search.best_params_["directions"] == ("down", "down")
    assert_allclose(search.predict(features), sf.wps("loss ~ dd(hard, tens)", RUBBER).fittedvalues)


def test_further_features_of_a_surface_are_linear():
    x = np.random.default_rng(0).random((60, 3))
    y = x[:, 0] * x[:, 1] + 2 * x[:, 2] + 1e-4 * (-1) ** np.arange(60)
    model = WarpedPlaneRegressor(numknots=(2, 2), pen=0).fit(x, y)
    assert_allclose(model.coef_, [2], atol=1e-3)


def test_scalar_numknots_applies_to_both_features():
    model = WarpedPlaneRegressor(numknots=3).fit(RUBBER[["hard", "tens"]], -RUBBER["loss"])
    assert model.knot_values_.shape == (3, 3)


@pytest.mark.filterwarnings("ignore:The data contradict")
def test_integer_weights_equal_repeated_rows_for_a_surface():
    x, y, counts = RUBBER[["hard", "tens"]].to_numpy(), RUBBER["loss"], np.arange(30) % 4
    model = WarpedPlaneRegressor(directions=("down", "down"))
    weighted = model.fit(x, y, sample_weight=counts).predict(x)
    assert_allclose(model.fit(x.repeat(counts, 0), y.repeat(counts)).predict(x), weighted, 1e-6)


@pytest.mark.parametrize("names", [["a b", "class", "C"], ["y", "`", "x0"], ["pi", "TRUE", "é"]])
def test_the_search_gives_the_clean_fit_under_any_column_names(names):
    features = HBK[["X1", "X2", "X3"]].set_axis(names, axis=1)
    model = ForwardSearchRegressor().fit(features, HBK["Y"])
    clean_fit = sf.lm("Y ~ X1 + X2 + X3", HBK.iloc[10:])
    assert_allclose([model.intercept_, *model.coef_], clean_fit.params)
    assert_allclose(model.predict(features), features @ model.coef_ + model.intercept_)


@pytest.mark.parametrize(
    ("weighting", "scale", "option"),
    [("auto", 1, "freq"), ("auto", 0.5, "weights"), ("precision", 1, "weights")],
)
def test_integer_weights_are_frequencies_by_default(weighting, scale, option):
    weights = scale * (1 + np.arange(50) % 3)
    model = ReducedMonotonicRegressor(weighting=weighting)
    model.fit(CARS[["speed"]], CARS["dist"], sample_weight=weights)
    direct = sf.redmon("dist ~ speed", CARS.assign(w=weights), **{option: "w"})
    assert (model.fit_.nobs, model.fit_.sls) == (direct.nobs, direct.sls)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ReducedMonotonicRegressor(), "takes one feature, but X has 2"),
        (ReducedMonotonicRegressor(feature=2), "feature must be at most 1"),
        (WarpedPlaneRegressor(directions="up"), "directions needs one value for each"),
        (WarpedPlaneRegressor(directions=("up", "flat")), "directions must be one of"),
        (ForwardSearchRegressor(weighting="counts"), "weighting must be one of"),
    ],
)
def test_invalid_options_are_named_in_the_error(model, message):
    with pytest.raises(sf.SteadfitError, match=message):
        model.fit(RUBBER[["hard", "tens"]], RUBBER["loss"])


@pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
@pytest.mark.parametrize(
    "model", [ForwardSearchRegressor(), WarpedPlaneRegressor(numknots=2, pen=0)]
)
@pytest.mark.parametrize(("first_level", "expected"), [(0, (1 + 2 + 6) / 3), (1, 1)])
def test_one_hot_level_absent_from_training_is_predicted(model, first_level, expected):
    rng = np.random.default_rng(0)
    levels = np.arange(60) % 3
    x = np.column_stack([rng.random((60, 2)), np.eye(4)[levels, first_level:]])
    y = x[:, 0] + x[:, 1] + np.array([1, 2, 6])[levels] + 1e-4 * rng.uniform(-1, 1, 60)
    new = np.column_stack([np.full((4, 2), 0.5), np.eye(4)[:, first_level:]])
    assert_allclose(model.fit(x, y).predict(new), 1 + np.array([1, 2, 6, expected]), atol=1e-3)


def test_binomial_surface_predicts_the_probabilities_of_wps():
    births = sf.datasets.load("birthwt")
    features = births[["lwt", "age", "smoke"]]
    model = WarpedPlaneRegressor(directions=("down", "down"), family="binomial")
    expected = sf.wps("low ~ dd(lwt, age) + smoke", births).fittedvalues
    np.testing.assert_allclose(model.fit(features, births["low"]).predict(features), expected)
