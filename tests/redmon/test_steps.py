"""`redmon`: hand calculations, R references, invariances and regression tests."""

import json
import pickle
import sqlite3

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import load_reference

import steadfit as sf

CARS = sf.datasets.load("cars")


def generate_data(n=150, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.integers(60, size=n) / 7
    return pd.DataFrame({"x": x, "y": x / 2 + rng.exponential(size=n), "k": rng.integers(1, 4, n)})


def test_fit_matches_hand_calculation():
    # Levels 2, 4 and 11, of two rows each, have SSE 2 + 2 + 2. The merges cost 4 and 256 / 3.
    data = {"x": [6, 1, 3, 2, 5, 4], "y": [10, 3, 5, 1, 12, 3]}
    fit = sf.redmon("y ~ x", data, sls=0.05)
    assert fit.isotonic.tolist() == [11, 2, 4, 2, 11, 4]
    assert_allclose(fit.path["F"], [4 / (6 / 3), 256 / 3 / (10 / 4)])
    assert fit.path["merged"].tolist() == [True, False]
    assert fit.cuts.tolist() == [4.5]
    assert_allclose(fit.levels, [[4, 1, 4, 3, (8 / 3) ** 0.5], [2, 5, 6, 11, 2**0.5]])
    assert_allclose(fit.resid, [-1, 0, 2, -2, 1, 0])
    assert_allclose([fit.deviance, fit.scale, fit.rsquared], [10, 2.5, 256 / 286])


@pytest.mark.parametrize(
    ("name", "formula", "sls", "direction"),
    [
        ("cars", "dist ~ speed", 0.003, "up"),
        ("airquality", "Ozone ~ Wind", 0.002, "down"),
        ("mtcars", "mpg ~ disp", 0.01, "down"),
    ],
)
def test_every_merge_matches_r(name, formula, sls, direction):
    fit, expected = (
        sf.redmon(formula, sf.datasets.load(name), sls=sls),
        load_reference("redmon")[name],
    )
    assert fit.direction == direction
    assert_allclose(fit.isotonic, expected["isotonic"], rtol=1e-12)
    for column in ("cut", "F", "p"):
        assert_allclose(fit.path[column], expected[column], rtol=1e-8)
    for column in ("mean", "sd"):
        assert_allclose(fit.levels[column], np.array(expected[column], float), rtol=1e-12)


@pytest.mark.parametrize("null", ["permutation", "normal"])
@pytest.mark.parametrize("n", [150, 6000])
@pytest.mark.parametrize(("x_scale", "y_scale"), [(1e-30, 1e40), (-3, 1), (2, -1e-40), (-1, -7)])
def test_fit_is_invariant_to_row_order_units_and_signs(null, n, x_scale, y_scale):
    data = generate_data(n)
    fit = sf.redmon("y ~ x", data, null=null)
    transformed = data.assign(x=x_scale * (data.x + 5), y=y_scale * (data.y - 9)).sample(frac=1)
    transformed_fit = sf.redmon("y ~ x", transformed, null=null)
    assert_allclose(
        transformed_fit.fittedvalues.sort_index() / y_scale + 9, fit.fittedvalues, rtol=1e-10
    )
    assert_allclose([transformed_fit.sls, transformed_fit.pvalue], [fit.sls, fit.pvalue], rtol=1e-6)
    assert (transformed_fit.direction == "up") == (x_scale * y_scale > 0)


def test_frequencies_equal_repeated_rows_in_fit_and_bootstrap():
    data = generate_data()
    frequency_fit = sf.redmon("y ~ x", data, freq="k")
    expanded_fit = sf.redmon(
        "y ~ x", data.loc[data.index.repeat(data.k)].sample(frac=1, random_state=0)
    )
    assert_allclose(frequency_fit.levels, expanded_fit.levels, rtol=1e-10)
    assert_allclose(
        [frequency_fit.sls, frequency_fit.pvalue],
        [expanded_fit.sls, expanded_fit.pvalue],
        rtol=1e-9,
    )
    assert_allclose(frequency_fit.bootstrap(30).band, expanded_fit.bootstrap(30).band, rtol=1e-10)


def test_large_frequencies_are_not_expanded():
    data = {"x": [1, 1, 2, 2, 3, 3], "y": [0, 1] * 3, "k": np.array([2, 1, 2, 1, 1, 3]) * 10**8}
    fit = sf.redmon("y ~ x", data, freq="k")
    assert fit.levels["n"].tolist() == [6 * 10**8, 4 * 10**8]
    assert_allclose(fit.levels["mean"], [1 / 3, 3 / 4])
    assert fit.bootstrap(20).cuts["same"].tolist() == [1.0]


def test_precision_weights_give_the_weighted_tests():
    data = generate_data()
    fit = sf.redmon("y ~ x", data, weights="k")
    steps = " + ".join(f"I(x > {cut})" for cut in fit.cuts)
    linear = sf.lm(f"y ~ {steps}", data, weights="k")
    assert_allclose(fit.fittedvalues, linear.fittedvalues)
    assert_allclose(fit.path.loc[len(fit.levels), "p"], linear.pvalues.iloc[1:].max(), rtol=1e-7)
    assert fit.null == "permutation"
    rescaled = sf.redmon("y ~ x", data.assign(k=data.k * 1e35), weights="k")
    assert_allclose(rescaled.sls, fit.sls, rtol=1e-6)
    few_rows = sf.redmon("y ~ x", data[:6], weights="k")
    assert few_rows.null == "normal"
    assert "assume Gaussian level means" in " ".join(few_rows.summary().split())


def test_zero_frequency_drops_row():
    data = {"x": [1, 2, 3, 4], "y": [1, 99, 2, 3], "k": [1, 0, 1, 1]}
    with pytest.warns(sf.SteadfitWarning, match='null="normal"'):
        fit = sf.redmon("y ~ x", data, freq="k")
    assert (fit.isotonic.tolist(), fit.nobs) == ([1, 2, 3], 3)


def test_frequencies_do_not_merge_distinct_levels():
    data = {"x": [1, 1, 2, 2], "y": [0, 1, 10, 11], "k": [50] * 4}
    assert sf.redmon("y ~ x", data, freq="k").levels["mean"].tolist() == [0.5, 10.5]


def test_opposite_direction_warns():
    x = np.arange(1, 21)
    with pytest.warns(sf.SteadfitWarning, match="opposite trend"):
        fit = sf.redmon("y ~ x", {"x": x, "y": -x}, method="up")
    assert (len(fit.levels), fit.pvalue) == (1, 1)
    assert "opposite trend" in fit.summary()


def test_close_cuts_are_printed_distinctly_and_exported_exactly():
    x = np.repeat([0.0301, 0.0304, 0.0309], 10)
    fit = sf.redmon("y ~ x", {"x": x, "y": np.repeat([0, 5, 9], 10) + np.arange(30) % 2})
    assert all(text in fit.summary() for text in ("0.0301", "0.0304", "0.03025", "0.03065"))
    assert json.loads(json.dumps(fit.to_dict()))["cuts"] == fit.cuts.tolist()
    assert fit.tables()["levels"]["cut_above"].iloc[0] == (0.0301 + 0.0304) / 2


def test_cuts_and_levels_reproduce_predictions_in_sql():
    fit = sf.redmon("dist ~ speed", CARS)
    means, speeds = fit.levels["mean"].tolist(), [-5.0, 12.49, 12.5, 20.0, 23.5, 1e9]
    cases = " ".join(f"WHEN :x < {c} THEN {m}" for c, m in zip(fit.cuts, means, strict=False))
    database = sqlite3.connect(":memory:")
    query = f"SELECT CASE {cases} ELSE {means[-1]} END"
    scored = [database.execute(query, {"x": speed}).fetchone()[0] for speed in speeds]
    database.close()
    assert scored == fit.predict({"speed": speeds}).tolist()


def test_cut_separates_adjacent_floats():
    x = np.repeat([1.0, np.nextafter(1.0, 2)], 10)
    data = {"x": x, "y": np.arange(20) // 10 * 9 + np.arange(20) % 2}
    fit = sf.redmon("y ~ x", data)
    assert fit.predict(data).tolist() == fit.fittedvalues.tolist() == [0.5] * 10 + [9.5] * 10


def test_exact_fit_keeps_steps_and_constant_response_has_none():
    x = np.arange(30)
    assert len(sf.redmon("y ~ x", {"x": x, "y": x // 10 * 0.1 + 1e6}).levels) == 3
    with pytest.warns(sf.SteadfitWarning, match="y is constant"):
        fit = sf.redmon("y ~ x", {"x": x, "y": np.full(30, 0.1)})
    assert (fit.levels["mean"].tolist(), fit.pvalue, len(fit.path)) == ([0.1], 1, 0)


def test_missing_rows_are_dropped_and_output_stays_aligned():
    data = CARS.astype(float).set_axis(list("ab") * 25)
    data.iloc[3, 0] = data.iloc[7, 1] = np.nan
    fit = pickle.loads(pickle.dumps(sf.redmon("dist ~ log(speed)", data)))
    rows = fit.tables()["rows"]
    assert list(rows) == ["isotonic", "fitted", "residual"]
    assert np.flatnonzero(rows["isotonic"].isna()).tolist() == [3, 7]
    assert np.flatnonzero(fit.predict(data).isna()).tolist() == [3]


def test_refit_matches_direct_fit_of_subset():
    rows = np.r_[0:40, 5:10]
    refitted = sf.redmon("dist ~ speed", CARS).refit(rows)
    direct = sf.redmon("dist ~ speed", CARS.iloc[rows])
    assert_allclose(refitted.levels, direct.levels)
    assert refitted.sls == pytest.approx(direct.sls)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + k", {}, "fit_each.*wps"),
        ("y ~ x:k", {}, "fit_each.*wps"),
        ("y ~ 1", {}, "one predictor"),
        ("y ~ x - 1", {}, "one predictor"),
        ("y ~ g", {}, "g is a class variable"),
        ("y ~ C(k)", {}, "class variable"),
        ("y ~ one", {}, "one is constant"),
        ("y ~ x", {"alpha": 0.1, "sls": 0.01}, "not both"),
        ("y ~ x", {"alpha": 1e-9}, "alpha must be at least"),
        ("y ~ x", {"sls": 1}, "sls must lie"),
        ("y ~ x", {"method": "rising"}, "method must be"),
        ("y ~ x", {"null": "t"}, "null must be"),
        ("y ~ x", {"seed": -1}, "seed must be"),
    ],
)
def test_invalid_input_raises_descriptive_error(formula, options, message):
    with pytest.raises(sf.SteadfitError, match=message):
        sf.redmon(formula, generate_data().assign(g=list("abc") * 50, one=1), **options)


def test_predict_rejects_interval():
    with pytest.raises(sf.SteadfitError, match="bootstrap"):
        sf.redmon("dist ~ speed", CARS).predict(CARS, interval="confidence")
