"""False alarms and power of the forward search for Cox models.

    python simulations/search_coxph.py [--runs N]

False alarms take N data sets at 50 and 200 rows, and N / 5 at 2,000. Power uses a quarter.
"""

from functools import partial

import numpy as np
import pandas as pd
from simulation_utils import print_error_rates

import steadfit as sf


def simulate_survival(
    rng, n, *, effect=1.0, columns=2, follow_up=6.0, periods=0, strata=1, contaminate=None
):
    """Exponential times with the log hazard `effect` * (x0 + x1 / 2), censored at random."""
    x, stratum = rng.standard_normal((n, columns)), np.arange(n) % strata
    time = rng.exponential(np.exp(-effect * (x[:, 0] + x[:, 1] / 2)))
    censoring_time = rng.exponential(follow_up, n)
    if contaminate:
        contaminate(rng, x, time, censoring_time)
    if periods:
        time, censoring_time = np.ceil(time * periods / 2), np.full(n, periods)
    data = pd.DataFrame(x).add_prefix("x")
    formula = "Surv(time, event) ~ " + " + ".join(data)
    data = data.assign(
        time=np.minimum(time, censoring_time) * (1 + stratum),
        event=time <= censoring_time,
        s=stratum,
    )
    return sf.coxph(formula, data, strata="s")


def simulate_two_arm_trial(rng, n):
    """A trial with class effects only, which ends at a fixed time."""
    arm, site = np.arange(n) % 2, rng.integers(3, size=n)
    time = rng.weibull(1.5, n) * np.exp(0.5 * arm + 0.2 * site)
    data = {"time": np.minimum(time, 2.5), "event": time < 2.5, "arm": arm, "site": site}
    return sf.coxph("Surv(time, event) ~ arm + C(site)", data)


def add_masked_cluster(rng, x, time, censoring_time, outlier_count):
    """A tight cluster of high risk with long survival times."""
    x[:outlier_count, 0] = 2.5 + 0.2 * rng.standard_normal(outlier_count)
    time[:outlier_count], censoring_time[:outlier_count] = rng.uniform(3, 5, outlier_count), np.inf


def miscode_covariate(rng, x, time, censoring_time, outlier_count):
    """A covariate was entered as 99."""
    x[:outlier_count, 0] = 99
    time[:outlier_count], censoring_time[:outlier_count] = (
        rng.uniform(0.3, 2, outlier_count),
        np.inf,
    )


def inflate_times(rng, x, time, censoring_time, outlier_count):
    """Ordinary rows whose times were entered 30 times too long."""
    time[:outlier_count], censoring_time[:outlier_count] = (
        30 * time[:outlier_count],
        30 * censoring_time[:outlier_count],
    )


def add_early_events(rng, x, time, censoring_time, outlier_count):
    """A cluster of low risk whose events come first."""
    x[:outlier_count, 0] = -2.5 + 0.2 * rng.standard_normal(outlier_count)
    time[:outlier_count], censoring_time[:outlier_count] = (
        rng.uniform(0, 0.005, outlier_count),
        np.inf,
    )


CLEAN_SCENARIOS = {
    "Two covariates, 20% censored": simulate_survival,
    "Effects three times as strong": partial(simulate_survival, effect=3.0),
    "Eight covariates": partial(simulate_survival, columns=8),
    "80% censored": partial(simulate_survival, follow_up=0.17),
    "Six distinct times": partial(simulate_survival, periods=6),
    "Ten strata": partial(simulate_survival, strata=10),
    "Class effects, fixed end": simulate_two_arm_trial,
}
CONTAMINATIONS = {
    "Masked cluster, 4%": (add_masked_cluster, 0.04),
    "Masked cluster, 15%": (add_masked_cluster, 0.15),
    "Covariate miscoded, 2%": (miscode_covariate, 0.02),
    "Times 30 times too long, 4%": (inflate_times, 0.04),
    "Early events at low risk, 4%": (add_early_events, 0.04),
}


if __name__ == "__main__":
    print_error_rates(CLEAN_SCENARIOS, simulate_survival, CONTAMINATIONS)
