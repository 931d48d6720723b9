"""False alarms and power of the forward search for linear models.

python simulations/search.py [--runs N]
"""

from functools import partial

import numpy as np
import pandas as pd
from simulation_utils import estimate_false_alarm_rate, estimate_power, parse_run_count, print_table

import steadfit as sf


def create_gaussian_data(rng, n, columns=2):
    data = pd.DataFrame(rng.standard_normal((n, columns))).add_prefix("x")
    return data.assign(y=data.sum(axis=1) + rng.standard_normal(n))


def fit_linear_model(data, **options):
    terms = data.columns.drop(["y", "w"], errors="ignore")
    return sf.lm("y ~ " + " + ".join(terms), data, **options)


def simulate_gaussian(rng, n, columns=2):
    return fit_linear_model(create_gaussian_data(rng, n, columns))


def simulate_skewed_predictors(rng, n):
    data = pd.DataFrame(rng.lognormal(size=(n, 2))).add_prefix("x")
    return fit_linear_model(data.assign(y=data.x0 + rng.standard_normal(n)))


def simulate_classes(rng, n):
    levels = rng.choice(list("abcde"), n, p=[0.4, 0.3, 0.2, 0.07, 0.03])
    return fit_linear_model(
        create_gaussian_data(rng, n, 1).assign(g=levels, h=rng.choice(list("uv"), n))
    )


def simulate_weighted(rng, n):
    data = create_gaussian_data(rng, n).assign(w=rng.lognormal(size=n))
    return fit_linear_model(
        data.assign(y=data.x0 + rng.standard_normal(n) / np.sqrt(data.w)), weights="w"
    )


def simulate_rounded(rng, n, unit=0.5):
    data = create_gaussian_data(rng, n, 1).assign(g=rng.choice(list("uv"), n))
    return fit_linear_model(data.assign(y=np.round((data.y - data.x0) / unit)))


def simulate_rounded_groups(rng, n, unit=0.5):
    y = np.round(rng.standard_normal(n) / unit)
    return fit_linear_model(pd.DataFrame({"g": rng.choice(list("abc"), n), "y": y}))


def simulate_heavy_tails(rng, n):
    data = create_gaussian_data(rng, n)
    return fit_linear_model(data.assign(y=data.x0 + rng.standard_t(5, n)))


def simulate_shifted(rng, n, outlier_count, shift):
    data = create_gaussian_data(rng, n)
    data.loc[: outlier_count - 1, "y"] += shift
    return fit_linear_model(data)


def simulate_masked_cluster(rng, n, outlier_count):
    """A cluster of high leverage, ten SDs off the plane, which biases the full-data fit."""
    data = create_gaussian_data(rng, n)
    data.loc[: outlier_count - 1, "x0"] = 4 + 0.5 * rng.standard_normal(outlier_count)
    data.loc[: outlier_count - 1, "y"] = (
        data.x1[:outlier_count] - 6 + rng.standard_normal(outlier_count)
    )
    return fit_linear_model(data)


CLEAN_SCENARIOS = {
    "Two normal predictors": simulate_gaussian,
    "Nine normal predictors": partial(simulate_gaussian, columns=9),
    "Log-normal predictors": simulate_skewed_predictors,
    "Two classes, one with rare levels": simulate_classes,
    "Log-normal weights": simulate_weighted,
    "Response rounded to half an SD": simulate_rounded,
    "The same, in a one-way layout": simulate_rounded_groups,
    "Errors t(5), so not normal": simulate_heavy_tails,
}
# The scenario, and the fraction of the rows that it contaminates (0 for one row).
CONTAMINATIONS = {
    "One row moved by 6 SDs": (partial(simulate_shifted, shift=6), 0),
    "10% moved by 4 SDs": (partial(simulate_shifted, shift=4), 0.1),
    "10% moved by 6 SDs": (partial(simulate_shifted, shift=6), 0.1),
    "40% moved by 10 SDs": (partial(simulate_shifted, shift=10), 0.4),
    "20% in a masked cluster": (simulate_masked_cluster, 0.2),
}


def main():
    run_count = parse_run_count(300)
    sizes = (20, 50, 200, 2000)
    print(f"Clean data sets with any row flagged, of {run_count} each.\n")
    print_table(
        ["Data", *(f"n = {n:,}" for n in sizes)],
        (
            [name, *(estimate_false_alarm_rate(partial(scenario, n=n), run_count) for n in sizes)]
            for name, scenario in CLEAN_SCENARIOS.items()
        ),
    )

    def format_power(scenario, n, outlier_fraction):
        outlier_count = max(round(outlier_fraction * n), 1)
        recall, precision = estimate_power(
            partial(scenario, n=n, outlier_count=outlier_count), outlier_count, run_count // 5
        )
        return "none flagged" if np.isnan(precision) else f"{recall:.0%} / {precision:.0%}"

    print(f"Recall / precision, over {run_count // 5} data sets each.\n")
    print_table(
        ["Outliers", *(f"n = {n:,}" for n in sizes)],
        (
            [name, *(format_power(scenario, n, outlier_fraction) for n in sizes)]
            for name, (scenario, outlier_fraction) in CONTAMINATIONS.items()
        ),
    )


if __name__ == "__main__":
    main()
