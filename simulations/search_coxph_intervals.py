"""False alarms and power of the forward search for start-stop data, and coverage with clusters.

    python simulations/search_coxph_intervals.py [--runs N]

False alarms take N data sets in each cell. Power uses a quarter, and coverage five times as many.
"""

from functools import partial

import numpy as np
import pandas as pd
from simulation_utils import estimate_false_alarm_rate, parse_run_count, print_table, run_searches

import steadfit as sf

SUBJECT_COUNT = 150
OUTLIER_COUNT = 5
# Steps of several units keep this script short. The adaptive verdict locates its own boundary.
STRIDE = 10


def draw_subjects(rng, count):
    x, arm = rng.standard_normal(count), np.arange(count) % 2
    return pd.DataFrame({"id": np.arange(count), "x": x, "arm": arm})


def fit_intervals(data, cluster="id"):
    return sf.coxph("Surv(start, stop, event) ~ x + arm", data, cluster=cluster)


def simulate_delayed_entry(rng):
    """Gompertz ages at death, observed for 15 years from an entry age between 50 and 80."""
    data, start = draw_subjects(rng, SUBJECT_COUNT), rng.uniform(50, 80, SUBJECT_COUNT)
    rate = 1e-4 * np.exp(0.7 * data.x - 0.5 * data.arm)
    age = np.log(np.exp(0.09 * start) + 0.09 * rng.exponential(1 / rate)) / 0.09
    stop = np.minimum(age, start + 15)
    return fit_intervals(data.assign(start=start, stop=stop, event=age <= stop))


def simulate_visits(rng, survivor_count=0):
    """One terminal event, with x measured at up to eight visits. Survivors are at high risk."""
    data = draw_subjects(rng, SUBJECT_COUNT)
    data.loc[: survivor_count - 1, "x"] = 3.0
    data = data.loc[data.index.repeat(8)].reset_index(drop=True)
    data["x"] += rng.normal(0, 0.5, len(data))
    start = data.index % 8 + 0.0
    gap = rng.exponential(np.exp(1.8 - data.x + 0.5 * data.arm))
    gap[data.id < survivor_count] = np.inf
    data = data.assign(start=start, stop=start + np.minimum(gap, 1), event=gap <= 1)
    return fit_intervals(data[data.groupby("id").event.cumsum() == data.event])


def draw_recurrent_events(rng, frailty, count=SUBJECT_COUNT, outlier_rate=None):
    """A Poisson process for each subject, with about two events in its follow-up."""
    data, end = draw_subjects(rng, count), rng.uniform(1, 3, count)
    rate = np.exp(0.4 * data.x - 0.5 * data.arm).to_numpy() * frailty(rng, count)
    if outlier_rate:
        rate[:OUTLIER_COUNT] = outlier_rate
    data = data.loc[data.index.repeat(rng.poisson(rate * end) + 1)].reset_index(drop=True)
    event = data.id.duplicated(keep="last")
    stop = end[data.id] * np.where(event, rng.random(len(data)), 1.0)
    data = data.assign(stop=stop[np.lexsort((stop, data.id))], event=event)
    return data.assign(start=data.groupby("id").stop.shift(fill_value=0.0))


def simulate_recurrent_events(rng, frailty, **options):
    return fit_intervals(draw_recurrent_events(rng, frailty, **options))


def simulate_sites(rng):
    """Terminal events at 20 sites, whose log hazards have an SD of 0.4."""
    data = draw_subjects(rng, 2 * SUBJECT_COUNT).assign(id=lambda data: data.id // 15, start=0.0)
    time = rng.exponential(np.exp(0.5 * data.arm - data.x + rng.normal(0, 0.4, 20)[data.id]))
    return fit_intervals(data.assign(stop=np.minimum(time, 2), event=time <= 2))


def simulate_miscoded_visits(rng):
    """The first interval of some subjects has x entered as 99."""
    data = draw_recurrent_events(rng, FRAILTIES["no frailty"])
    data.loc[data.index[~data.id.duplicated()][:OUTLIER_COUNT], "x"] = 99
    return fit_intervals(data)


FRAILTIES = {
    "no frailty": lambda rng, count: np.ones(count),
    "gamma frailty of variance 0.5": lambda rng, count: rng.gamma(2, 0.5, count),
    "log-normal frailty of SD 0.7": lambda rng, count: rng.lognormal(-0.245, 0.7, count),
}
CLEAN_SCENARIOS = {
    "Delayed entry": simulate_delayed_entry,
    "A covariate measured at each visit": simulate_visits,
    **{
        f"Recurrent events, {name}": partial(simulate_recurrent_events, frailty=frailty)
        for name, frailty in FRAILTIES.items()
    },
    "20 sites of 15 subjects": simulate_sites,
}
CONTAMINATED_SCENARIOS = {
    "High-risk subjects who survive all visits": partial(
        simulate_visits, survivor_count=OUTLIER_COUNT
    ),
    "A covariate entered as 99 in one row": simulate_miscoded_visits,
    **{
        f"Ten times the event rate, {name}": partial(
            simulate_recurrent_events, frailty=FRAILTIES[name], outlier_rate=10
        )
        for name in list(FRAILTIES)[:2]
    },
}
UNITS = ("row", "group")


def format_power(scenario, unit, run_count):
    """Return recall and precision by subject. A subject is found if any of its rows is flagged."""
    true_count = flagged_count = 0
    for search in run_searches(scenario, run_count, 2, unit=unit, stride=STRIDE):
        subjects = search.fit.sample.to_frame().id
        flagged = np.unique(subjects[search.outliers])
        true_count += np.count_nonzero(flagged < OUTLIER_COUNT)
        flagged_count += len(flagged)
    precision = f"{true_count / flagged_count:.0%}" if flagged_count else "-"
    return f"{true_count / (OUTLIER_COUNT * run_count):.0%} / {precision}"


def estimate_coverage_and_size(count, cluster, run_count):
    """Return the coverage of 95% limits for `arm`, and the size of the global 5% `ph_test`."""
    results = []
    for run_index in range(run_count):
        rng = np.random.default_rng([3, run_index])
        data = draw_recurrent_events(rng, FRAILTIES["gamma frailty of variance 0.5"], count)
        fit = fit_intervals(data, cluster)
        lower, upper = fit.conf_int().loc["arm"]
        results.append([lower < -0.5 < upper, fit.ph_test().loc["GLOBAL", "p"] < 0.05])
    return np.mean(results, axis=0).tolist()


def main():
    run_count, header = parse_run_count(200), ["By row", "By group"]
    estimate_rate = partial(estimate_false_alarm_rate, run_count=run_count, stride=STRIDE)
    print_table(
        ["Clean data: false alarms", *header],
        (
            [name, *(estimate_rate(scenario, unit=unit) for unit in UNITS)]
            for name, scenario in CLEAN_SCENARIOS.items()
        ),
    )
    print_table(
        ["Contaminated subjects: recall / precision", *header],
        (
            [name, *(format_power(scenario, unit, max(run_count // 4, 1)) for unit in UNITS)]
            for name, scenario in CONTAMINATED_SCENARIOS.items()
        ),
    )
    print_table(
        ["Subjects", "`cluster`", "Coverage of 95% limits", "Size of the 5% `ph_test`"],
        (
            [count, cluster, *estimate_coverage_and_size(count, cluster, 5 * run_count)]
            for count, cluster in ((SUBJECT_COUNT, None), (SUBJECT_COUNT, "id"), (30, "id"))
        ),
    )


if __name__ == "__main__":
    main()
