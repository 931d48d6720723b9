"""False alarms and power of the forward search for reduced monotonic regression.

python simulations/search_redmon.py [--runs N]

The verdict depends only on isotonic fits, not on the significance level to stay. Calibrating that
level would dominate the run time, so every fit here uses the same null distribution.
"""

from functools import partial
from unittest.mock import patch

import numpy as np
from simulation_utils import estimate_false_alarm_rate, estimate_power, parse_run_count, print_table

import steadfit as sf
from steadfit.models.redmon.options import RedmonOptions

SAMPLE_SIZES = {50: 1.0, 200: 0.6, 2_000: 0.1}  # Row count: fraction of the runs.
MEAN_FUNCTIONS = {
    "no trend": lambda x: 0 * x,
    "two steps of 4 SD": lambda x: 4.0 * (x > 0.3) + 4.0 * (x > 0.6),
    "line rising 30 SD": lambda x: 30 * x,
}
# The fraction of rows contaminated, their range of x, and their shift in standard deviations.
CONTAMINATIONS = {
    "2% scattered, 8 SD": (0.02, (0.1, 0.9), (-8, 8)),
    "10% in a cluster, 6 SD": (0.1, (0.75, 0.85), (-6,)),
    "30% in a cluster, 12 SD": (0.3, (0.6, 0.95), (-12,)),
}


def simulate_fit(mean_function, n, contamination, rng):
    x, errors = rng.random(n), rng.standard_normal(n)
    if contamination is not None:
        outlier_fraction, x_range, shifts = contamination
        outlier_count = round(outlier_fraction * n)
        x[:outlier_count] = rng.uniform(*x_range, outlier_count)
        errors[:outlier_count] += rng.choice(shifts, outlier_count)
    return sf.redmon("y ~ x", {"x": x, "y": mean_function(x) + errors})


def generate_false_alarm_rows(run_count):
    for name, mean_function in MEAN_FUNCTIONS.items():
        rates = (
            estimate_false_alarm_rate(
                partial(simulate_fit, mean_function, n, None), scale_run_count(run_count, n), seed=n
            )
            for n in SAMPLE_SIZES
        )
        yield name, *rates
    yield "Data sets", *(scale_run_count(run_count, n) for n in SAMPLE_SIZES)


def generate_power_rows(run_count):
    mean_function = MEAN_FUNCTIONS["two steps of 4 SD"]
    for name, contamination in CONTAMINATIONS.items():
        result = (
            estimate_power(
                partial(simulate_fit, mean_function, n, contamination),
                round(contamination[0] * n),
                scale_run_count(run_count, n),
            )
            for n in SAMPLE_SIZES
        )
        yield name, *(f"{recall:.0%} / {precision:.0%}" for recall, precision in result)
    yield "Data sets", *(scale_run_count(run_count, n) for n in SAMPLE_SIZES)


def scale_run_count(run_count, n):
    return max(round(run_count * SAMPLE_SIZES[n]), 2)


def record_null_distribution():
    """Return the null distribution of one fit of 200 Gaussian rows."""
    x, y = np.random.default_rng(0).standard_normal((2, 200))
    simulate_null = RedmonOptions.simulate_null
    with patch.object(RedmonOptions, "simulate_null", autospec=True) as spy:
        spy.side_effect = simulate_null
        sf.redmon("y ~ x", {"x": x, "y": y})
    return simulate_null(*spy.call_args.args)


if __name__ == "__main__":
    run_count, columns = parse_run_count(500), [f"n = {n:,}" for n in SAMPLE_SIZES]
    null = record_null_distribution()
    with patch.object(RedmonOptions, "simulate_null", lambda *_: null):
        print_table(["False alarms", *columns], generate_false_alarm_rows(run_count))
        print_table(
            ["Recall / precision, two steps", *columns], generate_power_rows(run_count // 8)
        )
