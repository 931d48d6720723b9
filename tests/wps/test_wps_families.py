"""`wps` in GLM families, the test of its directions, and the coverage of its limits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from support import load_reference

import steadfit as sf


def generate_data(row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.random((row_count, 3)), columns=["a", "b", "z"])
    eta = 3 * data.a * data.b + data.b - 1
    return data.assign(
        y=eta + rng.normal(0, 0.3, row_count),
        event=1 * (rng.random(row_count) < special.expit(2 * eta)),
        n=rng.poisson(8 * np.exp(eta + data.z)),
    )


def test_binomial_cells_match_hand_calculation():
    # The risks are 10%, 60%, 20% and 40%: the second exceeds the last, so those two are pooled.
    data = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "ill": [1, 6, 2, 4]}
    fit = sf.wps("cbind(ill, 10 - ill) ~ ii(a, b)", data)
    assert_allclose(fit.fittedvalues, [0.1, 0.5, 0.2, 0.5])
    assert_allclose(fit.unconstrained.predict(data), [0.1, 0.6, 0.2, 0.4])
    # The score statistic of 6 against 4 events in 10, at a risk of one half.
    assert fit.direction_test()["chisq"] == pytest.approx(2 * 1**2 / 2.5)
    limits = fit.predict(data, interval="confidence", scale="link").loc[0]
    assert limits["fit"] - limits["lower"] == pytest.approx(1.959964 / np.sqrt(0.9), rel=1e-5)


@pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
def test_poisson_surface_with_offset_matches_mgcv():
    formula = "ozone ~ di(wind, temp, knots=((2, 10, 21), (57, 78, 97))) + offset(log(solar))"
    air, expected = sf.datasets.load("airquality"), load_reference("cgam")["surface"]
    fit = sf.wps(formula, air, family="poisson", pen=0)
    assert expected["active"] > 0
    assert_allclose([fit.fittedvalues, fit.predict(air)], [expected["fitted"]] * 2, rtol=1e-4)


def test_any_two_values_are_binomial_by_default():
    data = generate_data()
    expected = sf.wps("event ~ ii(a, b)", data, family="binomial").fittedvalues
    for values in (data.event + 1, data.event.map({0: "no", 1: "yes"}), data.event == 1):
        assert_allclose(sf.wps("event ~ ii(a, b)", data.assign(event=values)).predict(), expected)
    assert sf.wps("event ~ ii(a, b)", data, family="gaussian").family == "gaussian"


def test_gaussian_offset_is_subtracted_from_the_response():
    data = generate_data()
    fit = sf.wps("y ~ ii(a, b)", data.assign(y=data.y + data.z), offset="z")
    assert_allclose(fit.predict(data) - data.z, sf.wps("y ~ ii(a, b)", data).fittedvalues)


@pytest.mark.parametrize("response", ["y", "event"])
def test_reversed_direction_is_reported(response):
    data = generate_data()
    assert sf.wps(f"{response} ~ ii(a, b)", data).direction_test()["p"] > 0.05
    with pytest.warns(sf.SteadfitWarning, match="contradict.*decreasing in b"):
        fit = sf.wps(f"{response} ~ id(a, b)", data)
    assert fit.direction_test()["p"] < 1e-6


@pytest.mark.filterwarnings("ignore:The data contradict")
def test_limits_cover_a_crease():
    rng, covered = np.random.default_rng(1), []
    for _ in range(60):
        a, b = rng.random((2, 1000))
        y = 4 * np.maximum(a + b - 1, 0) + rng.normal(0, 0.5, 1000)
        fit = sf.wps("y ~ ii(a, b)", {"a": a, "b": b, "y": y})
        covered.append(fit.predict({"a": [0.5], "b": [0.5]}, interval="confidence").lower[0] <= 0)
    assert np.mean(covered) >= 0.75


def test_search_of_counts_flags_the_inflated_ones():
    data = generate_data(120)
    data.loc[:2, "n"] = 5 * data.n + 30
    fit = sf.wps("n ~ ii(a, b, numknots=5) + z", data, family="quasipoisson")
    search = sf.forward_search(fit)
    assert search.outliers == [0, 1, 2]
    assert_allclose(search.params.iloc[-1], fit.params, rtol=1e-5)
    assert "surface" in search.impact.index
