"""False alarms and power of the forward search for step fits in each family, with a covariate.

    python simulations/search_redmon_families.py [--runs N]

False alarms take N data sets at 60 rows and N / 2 at 200. Power takes N / 4 at 200 rows.
"""

from functools import partial
from unittest import mock

import numpy as np
from scipy import special
from simulation_utils import estimate_false_alarm_rate, estimate_power, parse_run_count, print_table

import steadfit as sf
from steadfit.search.adapters.redmon.likelihood import LikelihoodAdapter
from steadfit.search.engine.model import Step
from steadfit.solvers.status import Status

OUTLIER_COUNT = 4
DRAW_COUNT = 100  # The calibration has no effect on the flags.


def rank_without_steps(adapter, subset, warm_start):
    """Replace `fit_subset`. The subset's steps take most of its time, and are only reported."""
    ranks = adapter.rank_rows(adapter.find_sorted_rows(subset), None, None)
    distances, residuals = (values[adapter.sorted_indices] for values in ranks)
    return Step(Status.CONVERGED, distances, deletion_residuals=residuals)


def simulate_steps(rng, n, family, step_size=1.5, outlier_count=0):
    """One step at x = 0.5 and a confounder z. The outliers come first, at x in (0.55, 0.95)."""
    x = np.append(rng.uniform(0.55, 0.95, outlier_count), rng.random(n - outlier_count))
    z = x - 0.5 + rng.standard_normal(n)
    eta, is_outlier = step_size * (x > 0.5) + 0.5 * z, np.arange(n) < outlier_count
    data, formula, options = {"x": x, "z": z}, "y ~ x", {"family": family}
    match family:
        case "gaussian":
            data["y"] = eta + rng.standard_normal(n) + 7 * is_outlier
        case "gamma":
            data["y"] = rng.gamma(4, np.exp(eta)) * 10.0**is_outlier
        case "poisson" | "negative binomial":
            years = rng.uniform(0.5, 2, n)
            frailty = 1 if family == "poisson" else rng.gamma(5, 0.2, n)
            data |= {"y": rng.poisson(2 * years * frailty * np.exp(eta) * 8**is_outlier)}
            data["years"], options = years, {"family": "poisson", "offset": "log(years)"}
        case "binary":
            data["y"], options = rng.binomial(1, special.expit(eta - 1)), {}
        case "binomial":
            data["y"] = rng.binomial(30, special.expit(eta - 1 - 4 * is_outlier))
            formula = "cbind(y, 30 - y) ~ x"
        case "cox":
            # An outlier survives until its cumulative hazard is 15 to 25.
            hazards = np.where(is_outlier, rng.uniform(15, 25, n), rng.exponential(size=n))
            time = hazards * np.exp(-eta)
            censoring_time = np.where(is_outlier, np.inf, rng.exponential(4, n))
            data |= {"time": np.minimum(time, censoring_time), "y": time <= censoring_time}
            formula = "Surv(time, y) ~ x"
    return sf.redmon(formula, data, adjust="z", **options)


def estimate_rates(family, run_count):
    scenario = partial(simulate_steps, family=family)
    rates = [
        estimate_false_alarm_rate(partial(scenario, n=n), count)
        for n, count in ((60, run_count), (200, run_count // 2))
    ]
    if family == "binary":  # Either outcome is plausible at these risks.
        return [family, *rates, "-"]
    contaminated = partial(scenario, n=200, outlier_count=OUTLIER_COUNT)
    power = estimate_power(contaminated, OUTLIER_COUNT, run_count // 4)
    return [family, *rates, " / ".join("-" if np.isnan(p) else f"{p:.0%}" for p in power)]


if __name__ == "__main__":
    run_count = parse_run_count(200)
    families = ("gaussian", "gamma", "poisson", "negative binomial", "binomial", "binary", "cox")
    with (
        mock.patch("steadfit.models.redmon.options.compute_draw_count", return_value=DRAW_COUNT),
        mock.patch.object(LikelihoodAdapter, "fit_subset", rank_without_steps),
    ):
        print_table(
            ["Response", "False alarms, n = 60", "n = 200", "Recall / precision, n = 200"],
            (estimate_rates(family, run_count) for family in families),
        )
