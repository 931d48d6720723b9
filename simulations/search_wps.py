"""False alarms and power of the forward search for warped-plane splines.

python simulations/search_wps.py [--runs N]

The noise has SD 0.2. At 2,000 rows, a fifth of the runs are made. Power takes an eighth as many.
"""

from functools import partial

import numpy as np
from simulation_utils import estimate_false_alarm_rate, estimate_power, parse_run_count, print_table

import steadfit as sf

SURFACES = {
    "warped plane": lambda a, b: 2 * a * b + a,
    "sigmoid ridge": lambda a, b: 3 / (1 + np.exp(-8 * (a + b - 1))),
}
# The fraction of rows that is contaminated, the range of their predictors, and their shift in SDs.
CONTAMINATIONS = {
    "4% scattered, 6 SD": (0.04, (0.0, 1.0), 6),
    "10% in a patch, 8 SD": (0.1, (0.3, 0.7), 8),
    "10% at one spot, 8 SD": (0.1, (0.58, 0.62), -8),
}


def simulate_fit(surface, row_count, rng, contamination=(0, (0, 1), 0)):
    outlier_fraction, predictor_range, shift = contamination
    is_outlier = np.arange(row_count) < round(outlier_fraction * row_count)
    a, b = np.where(
        is_outlier, rng.uniform(*predictor_range, (2, row_count)), rng.random((2, row_count))
    )
    z = rng.standard_normal(row_count)
    y = surface(a, b) + 0.5 * z + 0.2 * (rng.standard_normal(row_count) + shift * is_outlier)
    return sf.wps("y ~ ii(a, b) + z", {"a": a, "b": b, "z": z, "y": y})


def generate_table_rows(run_count):
    for name, surface in SURFACES.items():
        for row_count in (50, 200, 2_000):
            scenario, clean_run_count = (
                partial(simulate_fit, surface, row_count),
                run_count if row_count < 2_000 else run_count // 5,
            )
            result = [
                estimate_power(
                    partial(scenario, contamination=contamination),
                    round(contamination[0] * row_count),
                    max(clean_run_count // 8, 1),
                )
                for contamination in CONTAMINATIONS.values()
            ]
            cells = (f"{recall:.0%} / {precision:.0%}" for recall, precision in result)
            yield (
                name,
                f"{row_count:,}",
                clean_run_count,
                estimate_false_alarm_rate(scenario, max(clean_run_count, 1)),
                *cells,
            )


if __name__ == "__main__":
    power_headers = (f"{name}: recall / precision" for name in CONTAMINATIONS)
    print_table(
        ["Surface", "n", "Runs", "False alarms", *power_headers],
        generate_table_rows(parse_run_count(200)),
    )
