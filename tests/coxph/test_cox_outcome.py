"""Tied times, the event's definition, outcome leakage and infinite estimates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfit as sf

LUNG = sf.datasets.load("lung")
DURATIONS = np.array([1, 1, 1, 2, 2, 2, 3, 3, 3, 5, 5, 6])
DATA = pd.DataFrame(
    {"status": [1, 1, 0, 1, 1, 1, 1, 0, 1, 1, 1, 0], "x": [1, 0, 1, 1, 0, 1, 0, 1, 0, 1, 0, 0]}
)
FORMULA = "Surv(time, status) ~ x"
R_COEFFICIENT = 0.20676003972  # survival::coxph on DURATIONS, with Efron's ties.


@pytest.mark.parametrize(
    ("origin_days", "step_seconds"), [(45_300, 900), (45_300, 1), (2_460_000, 60)]
)
@pytest.mark.parametrize("units_per_day", [1e-6, 24, 86_400])
def test_differences_of_serial_dates_are_tied(origin_days, step_seconds, units_per_day):
    start_seconds = np.random.default_rng(0).integers(86_400, size=12)
    start = origin_days + start_seconds / 86_400
    end = origin_days + (start_seconds + step_seconds * DURATIONS) / 86_400
    assert len(set(end - start)) > len(set(DURATIONS))
    fit = sf.coxph(FORMULA, DATA.assign(time=(end - start) * units_per_day))
    assert fit.params["x"] == pytest.approx(R_COEFFICIENT)
    times = np.array([1, 2, 3, 5, 6])
    expected = sf.coxph(FORMULA, DATA.assign(time=DURATIONS)).survival(times=times)
    assert_allclose(fit.survival(times=times * step_seconds / 86_400 * units_per_day), expected)


@pytest.mark.parametrize(
    "time", [1.7e9 + DURATIONS, 1e-12 * DURATIONS, 1e4**DURATIONS, [*DURATIONS[:-1], 1e15]]
)
def test_distinct_times_stay_distinct(time):
    assert sf.coxph(FORMULA, DATA.assign(time=time)).params["x"] == pytest.approx(R_COEFFICIENT)


@pytest.mark.parametrize(
    ("formula", "options", "column"),
    [
        ("Surv(time, status) ~ sex + sex:log(time)", {}, "time"),
        ("Surv(time / 365, status) ~ I(TIME > 200)", {}, "time"),
        ("Surv(time + 100 - age, status) ~ time", {}, "time"),
        ("Surv(time, status == 1) ~ age:status", {}, "status"),
        ("Surv(time, status) ~ age", {"strata": "status"}, "status"),
        ("Surv(time, status) ~ age", {"offset": "time"}, "time"),
    ],
)
def test_outcome_as_predictor_raises(formula, options, column):
    with pytest.raises(sf.SteadfitError, match=f"{column} defines the {column}"):
        sf.coxph(formula, LUNG, **options)


def test_time_origin_is_a_valid_covariate():
    fit = sf.coxph("Surv(exit - age, status) ~ age", LUNG.assign(exit=LUNG.age + LUNG.time / 365))
    assert_allclose(fit.params, sf.coxph("Surv(time, status) ~ age", LUNG).params)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("time, status", "status == 1"),
        ("time, status == 0", "status == 0"),
        ("time, 1 - status", "1 - status == 1"),
        ("time, died", "died == True"),
        ("time", "every row"),
    ],
)
def test_summary_names_the_event(response, expected):
    fit = sf.coxph(f"Surv({response}) ~ age", LUNG.assign(died=LUNG.status == 1))
    assert fit.event == fit.to_dict()["event"] == expected
    assert f"Event {expected}" in " ".join(str(fit.summary()).replace(":", "").split())


def test_level_without_events_has_a_hazard_ratio_of_zero():
    group = np.where(LUNG.status == 0, np.where(LUNG.age > 65, "c", "a"), "a")
    data = LUNG.assign(group=np.where((group == "a") & (LUNG.sex == 2), "b", group))
    with pytest.warns(sf.SteadfitWarning, match="Unbounded"):
        fit = sf.coxph("Surv(time, status) ~ group", data)
    expected = sf.coxph("Surv(time, status) ~ group", data[data.group != "c"]).params.iloc[0]
    assert_allclose(fit.hazard_ratios()["hazard_ratio"], [np.exp(expected), 0], rtol=1e-6)
    assert_allclose(fit.pairwise("group")["estimate"], [-expected, np.inf, np.inf], rtol=1e-6)
