"""False alarms and power of the forward search for mixed models, by row and by group.

python simulations/search_lme.py [--runs N]

N data sets are drawn for each false-alarm rate up to 200 rows, and half as many at 2,000 rows.
Power takes a quarter of these numbers.
"""

from functools import partial

import numpy as np
import pandas as pd
from simulation_utils import estimate_false_alarm_rate, estimate_power, parse_run_count, print_table

import steadfit as sf

RANDOM_EFFECTS = {"slopes": "1 + x1 | g", "nested": "1 | site/g", "crossed": ["1 | g", "1 | item"]}


def simulate_mixed_model(
    rng, n, per_group=10, kind="intercept", sd=2.0, outlier_count=0, contamination="rows"
):
    """The residual SD is 1. Contaminated rows are spread over all groups, or fill the first."""
    group_count = n // per_group
    g = (
        np.arange(n) // per_group
        if contamination in ("level", "slope", "scatter")
        else np.arange(n) % group_count
    )
    if kind == "unequal":
        g = (group_count * rng.random(n) ** 3).astype(int)
    x1, x2, noise = rng.standard_normal((3, n))
    is_outlier, item, effects = (
        np.arange(n) < outlier_count,
        rng.integers(8, size=n),
        rng.standard_normal((4, n)),
    )
    if contamination == "cluster":
        x1[is_outlier] = 2.5 + 0.2 * rng.standard_normal(outlier_count)
    y = x1 + x2 + sd * effects[0, g] + noise
    if kind == "slopes":
        y += effects[1, g] * x1
    elif kind == "nested":
        y += sd * effects[2, g % max(group_count // 5, 2)]
    elif kind == "crossed":
        y += effects[3, item]
    shifts = {
        "rows": 6 * rng.choice([-1, 1], n),
        "cluster": -6,
        "level": 6 * np.sqrt(sd**2 + 1 / per_group),
        "slope": 6 * x1,
        "scatter": 3 * noise,
    }
    columns = {"x1": x1, "x2": x2, "g": g, "site": g % max(group_count // 5, 2), "item": item}
    data = pd.DataFrame(columns).assign(y=y + is_outlier * shifts[contamination])
    return sf.lme("y ~ x1 + x2", data, random=RANDOM_EFFECTS.get(kind, "1 | g"))


CLEAN_SCENARIOS = {
    "Groups of 10": {},
    "Groups of 5": {"per_group": 5},
    "Pairs": {"per_group": 2},
    "No variance between groups": {"per_group": 5, "sd": 0.0},
    "Very unequal groups": {"per_group": 5, "kind": "unequal"},
    "Correlated slopes": {"per_group": 5, "kind": "slopes"},
    "Nested in sites": {"per_group": 5, "kind": "nested"},
    "Crossed with 8 items": {"per_group": 5, "kind": "crossed"},
}
# The fraction of the rows that is contaminated, with at least one row or group.
ROW_CONTAMINATIONS = {
    "One row, 6 SD": (0.0, {"per_group": 5}),
    "10% of rows, 6 SD either way": (0.1, {"per_group": 5}),
    "10% masked cluster, 6 SD": (0.1, {"contamination": "cluster"}),
    "20% masked cluster, 6 SD": (0.2, {"contamination": "cluster"}),
    "10% masked cluster, slopes": (0.1, {"contamination": "cluster", "kind": "slopes"}),
    "10% masked cluster, crossed": (0.1, {"contamination": "cluster", "kind": "crossed"}),
}
GROUP_CONTAMINATIONS = {
    "One group, 6 SD": (0.0, {"contamination": "level"}),
    "20% of groups, 6 SD one way": (0.2, {"contamination": "level"}),
    "10% of groups, slope off by 6 SD": (0.1, {"contamination": "slope", "kind": "slopes"}),
    "10% of groups, 4 times the scatter": (0.1, {"contamination": "scatter"}),
    "10% of groups in sites, 6 SD": (0.1, {"contamination": "level", "kind": "nested"}),
}
SAMPLE_SIZES = (50, 200, 2_000)


def resolve_search_unit(unit, options):
    return "site:g" if unit == "group" and options.get("kind") == "nested" else unit


def generate_false_alarm_rows(unit, run_counts):
    for name, options in CLEAN_SCENARIOS.items():
        search_unit = resolve_search_unit(unit, options)
        scenarios = {n: partial(simulate_mixed_model, n=n, **options) for n in SAMPLE_SIZES}
        yield [
            name,
            *(
                estimate_false_alarm_rate(scenarios[n], run_counts[n], unit=search_unit)
                for n in SAMPLE_SIZES
            ),
        ]


def generate_power_rows(unit, contaminations, run_counts):
    min_outlier_count = 5 if unit == "group" else 1
    for name, (outlier_fraction, options) in contaminations.items():
        cells = []
        for n in SAMPLE_SIZES:
            outlier_count = max(round(outlier_fraction * n), min_outlier_count)
            scenario = partial(
                simulate_mixed_model,
                n=n,
                outlier_count=outlier_count,
                **({"per_group": 5} if min_outlier_count > 1 else {}) | options,
            )
            result = estimate_power(
                scenario,
                outlier_count,
                max(run_counts[n] // 4, 1),
                unit=resolve_search_unit(unit, options),
            )
            cells.append("{:.0%} / {:.0%}".format(*result))
        yield [name, *cells]


if __name__ == "__main__":
    base_run_count = parse_run_count(200)
    run_counts = {
        n: base_run_count if n <= 200 else max(base_run_count // 2, 1) for n in SAMPLE_SIZES
    }
    header = [f"n = {n:,}" for n in SAMPLE_SIZES]
    for unit, contaminations in (("row", ROW_CONTAMINATIONS), ("group", GROUP_CONTAMINATIONS)):
        print_table(
            [f"False alarms, by {unit}", *header], generate_false_alarm_rows(unit, run_counts)
        )
        print_table(
            [f"Recall / precision, by {unit}", *header],
            generate_power_rows(unit, contaminations, run_counts),
        )
