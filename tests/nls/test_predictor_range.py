"""Predictors with a large offset, and inputs that are infinite where the curve is finite."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfit as sf

PEAK = [0.03, 0.09, 0.33, 0.95, 1.69, 2.02, 1.58, 0.83, 0.31, 0.05, 0.02]
DOSES = pd.DataFrame(
    {"x": [0, 0, 0.1, 0.3, 1, 3, 10, 30, 100], "y": [99, 102, 97, 91, 74, 46, 21, 9, 6]}
)
HILL_PARAMS = [3.9632432, 100.2793532, 2.3998394, 1.0942658]  # R's nls, on the power form.
HILL_FORMULA = "y ~ low + (high - low) / (1 + exp(h * (log(x) - log(ec50))))"
ELAPSED = np.arange(31.0)
NOISE = np.random.default_rng(0).standard_normal(31)


@pytest.mark.parametrize(("origin", "step"), [(2_000, 1), (1.7e9, 1), (1.7e12, 100), (1.7e18, 1e9)])
def test_location_parameter_may_be_an_epoch_time(origin, step):
    data = {"x": origin + step * np.arange(11), "y": PEAK}
    start = {"a": 1, "m": origin + 4 * step, "w": 3 * step}
    fit = sf.nls("y ~ a * exp(-((x - m) / w)^2)", data, start=start)
    expected = [2.0160273796, 4.9243094784, 2.2064659685]  # R's nls, on x from 0 to 10.
    assert_allclose((fit.params - [0, origin, 0]) / [1, step, step], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("curve", "start", "origin", "y"),
    [
        ("a * exp(b * x)", {"a": 1, "b": 0}, 1990, 5 * np.exp(0.1 * ELAPSED)),
        ("a * exp(b * x)", {"a": 1, "b": 0.01}, 1990, 90 * np.exp(-0.08 * ELAPSED)),
        ("a * exp(b * x)", {"a": 1, "b": 0.1}, 1990, 50 * np.exp(0.03 * ELAPSED)),
        ("c + a * b^x", {"c": 0, "a": 1, "b": 1.01}, 1990, 20 + 5 * 1.1**ELAPSED),
        ("SSexp(x)", None, 1990, 5 * np.exp(0.13 * ELAPSED)),
        ("SSasymp(x)", None, 1990, 90 - 80 * np.exp(-0.1 * ELAPSED)),
        ("SSlogis(x)", None, 1.7e12, 90 / (1 + np.exp((15 - ELAPSED) / 3))),
        ("SSfpl(x)", None, 1.7e9, 9 + 90 / (1 + np.exp((15 - ELAPSED) / 3))),
    ],
)
def test_fit_does_not_depend_on_the_predictor_origin(curve, start, origin, y):
    fit = sf.nls(f"y ~ {curve}", {"x": origin + ELAPSED, "y": y + NOISE}, start=start)
    expected = sf.nls(f"y ~ {curve}", {"x": ELAPSED, "y": y + NOISE}, start=start)
    limits = fit.predict(interval="confidence")
    assert_allclose(limits, expected.predict(interval="confidence"), rtol=1e-4)


def test_unrepresentable_parameter_is_an_error_that_names_the_offset():
    data = {"year": 1990 + ELAPSED, "y": np.exp(0.6 * ELAPSED) + NOISE}
    with pytest.raises(sf.SteadfitError, match=r"write \(year - 1990\)"):
        sf.nls("y ~ a * exp(b * year)", data, start={"a": 1, "b": 0.01})


def test_zero_dose_takes_the_limit_of_the_curve():
    fit = sf.nls(HILL_FORMULA, DOSES, start={"low": 5, "high": 100, "ec50": 2, "h": 1})
    assert_allclose(fit.params, HILL_PARAMS, rtol=1e-6)
    row = fit.predict({"x": [0]}, interval="confidence").iloc[0]
    assert_allclose(row, [fit.params["high"], *fit.conf_int().loc["high"]])
    assert sf.forward_search(fit).outliers == []


def test_self_starting_curve_accepts_zero_dose():
    high, low, middle, width = sf.nls("y ~ SSfpl(log(x))", DOSES).params
    assert_allclose([low, high, np.exp(middle), 1 / width], HILL_PARAMS, rtol=1e-6)


@pytest.mark.parametrize(
    ("curve", "first_dose", "message"),
    [
        ("a + b * log(x)", 0, r"log\(x\) is infinite in row 0, where x is 0"),
        ("a / (1 + exp(b * log(x)))", -1, r"log\(x\) is undefined in row 0"),
        ("a / (1 + b * x)", np.inf, "x is infinite in row 0"),
    ],
)
def test_nonfinite_input_raises_error(curve, first_dose, message):
    with pytest.raises(sf.SteadfitError, match=message):
        sf.nls(f"y ~ {curve}", DOSES.assign(x=[first_dose, *DOSES.x[1:]]), start={"a": 1, "b": 1})
