"""Repeated measures: the type I error of the treatment test, and the error rates of the search."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from simulation_utils import (
    estimate_false_alarm_rate,
    estimate_power,
    parse_run_count,
    print_table,
)

import steadfit as sf

SD = np.array([1.0, 1.4, 2.0, 2.6, 3.5])
VISITS = np.arange(len(SD))
COVARIANCE = np.outer(SD, SD) * (0.3 + 0.7 * 0.65 ** np.abs(VISITS[:, None] - VISITS))
FORMULA = "y ~ base + arm * C(visit)"
UNSTRUCTURED = {"repeated": "us(visit | id)"}
MODELS = {
    "us, Kenward-Roger": UNSTRUCTURED | {"ddf": "kenward-roger"},
    "us, Satterthwaite": UNSTRUCTURED,
    "ar1 (wrong), HC2": {"repeated": "ar1(visit | id)", "cov_type": "HC2"},
    "Random intercept (wrong)": {"random": "1 | id"},
}
TESTS_PER_SEARCH = 10  # A test is cheaper than a search, so it gets this many times the runs.


def create_trial(rng, subject_count):
    """No treatment effect. A subject drops out more often after a low response."""
    errors = rng.multivariate_normal(np.zeros(len(SD)), COVARIANCE, subject_count)
    leaves = rng.random(errors.shape) < np.where(errors < -0.5 * SD, 0.15, 0.03)
    subjects, visits = np.nonzero(leaves.cumsum(axis=1) - leaves == 0)
    base = rng.standard_normal(subject_count)[subjects]
    arms = np.where(subjects % 2, "drug", "placebo")
    response = 0.5 * base + errors[subjects, visits]
    return pd.DataFrame({"id": subjects, "visit": visits, "arm": arms, "base": base, "y": response})


def estimate_type_1_errors(options, subject_count, run_count):
    """Return the rejection rates at 5%: of the difference at the last visit, and of arm:visit."""
    p_values = []
    for run_index in range(run_count):
        data = create_trial(np.random.default_rng([7, run_index]), subject_count)
        fit = sf.lme(FORMULA, data, **options)
        arm, *interactions = (name for name in fit.params.index if name.startswith("arm"))
        difference = fit.estimate({arm: 1, interactions[-1]: 1})
        p_values.append([difference["p"].iloc[0], fit.contrast(interactions)["p"]])
    return (np.array(p_values) < 0.05).mean(axis=0).tolist()


def fit_trial(rng, subject_count, shifted_count=0, unit="row"):
    """Shift one row of each of the first subjects by 6 SDs, or all their rows by 5."""
    data = create_trial(rng, subject_count)
    rows = data[data["id"] < shifted_count]
    if unit == "row":
        rows = rows.sample(frac=1, random_state=rng).drop_duplicates("id")
    data.loc[rows.index, "y"] += (6 if unit == "row" else 5) * SD[rows["visit"]]
    data = pd.concat([data.loc[rows.index], data.drop(rows.index)], ignore_index=True)
    return sf.lme(FORMULA, data, **UNSTRUCTURED)


def estimate_search_rates(unit, subject_count, run_count):
    clean = partial(fit_trial, subject_count=subject_count)
    false_alarm_rate = estimate_false_alarm_rate(clean, run_count, unit=unit)
    count, power_run_count = subject_count // 10, max(run_count // 4, 1)
    shifted = partial(clean, shifted_count=count, unit=unit)
    if unit == "row":
        return false_alarm_rate, *map(float, estimate_power(shifted, count, power_run_count))
    flagged = np.concatenate(
        [
            sf.forward_search(shifted(np.random.default_rng([2, k])), unit=unit).outlying_groups
            for k in range(power_run_count)
        ]
    )
    hit_count = int((flagged < count).sum())
    return false_alarm_rate, hit_count / (count * power_run_count), hit_count / max(len(flagged), 1)


if __name__ == "__main__":
    runs = parse_run_count(20)
    warnings.simplefilter("ignore", sf.SteadfitWarning)
    print_table(
        ["Unit", "Subjects", "False alarms", "Recall", "Precision"],
        ([unit, 50, *estimate_search_rates(unit, 50, runs)] for unit in ("row", "group")),
    )
    print_table(
        ["Type I error, 30 subjects", "Last visit", "Arm by visit"],
        (
            [name, *estimate_type_1_errors(options, 30, TESTS_PER_SEARCH * runs)]
            for name, options in MODELS.items()
        ),
    )
