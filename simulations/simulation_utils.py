"""Error-rate estimation and table output that the simulation scripts share.

A scenario is a function that takes a random generator and returns a fit. Any contaminated rows
come first in its data.
"""

import argparse
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import steadfit as sf

SAMPLE_SIZES = (50, 200, 2000)

Scenario = Callable[[np.random.Generator], Any]


def run_searches(
    scenario: Scenario, run_count: int, seed: int = 0, **options: Any
) -> Iterator[Any]:
    """Search `run_count` data sets. `options` go to `forward_search`."""
    for run_index in range(run_count):
        with warnings.catch_warnings(action="ignore", category=sf.SteadfitWarning):
            fit = scenario(np.random.default_rng([seed, run_index]))
        yield sf.forward_search(fit, **options)


def estimate_false_alarm_rate(
    scenario: Scenario, run_count: int, seed: int = 1, **options: Any
) -> float:
    """Return the fraction of clean data sets in which any row is flagged."""
    return (
        sum(bool(result.outliers) for result in run_searches(scenario, run_count, seed, **options))
        / run_count
    )


def estimate_power(
    scenario: Scenario, outlier_count: int, run_count: int, seed: int = 2, **options: Any
) -> tuple[float, float]:
    """Return recall and precision over all runs. The first `outlier_count` rows are outliers."""
    true_positive_count = flagged_count = 0
    for result in run_searches(scenario, run_count, seed, **options):
        is_flagged = result.is_outlier.to_numpy()
        true_positive_count, flagged_count = (
            true_positive_count + is_flagged[:outlier_count].sum(),
            flagged_count + is_flagged.sum(),
        )
    return true_positive_count / (
        outlier_count * run_count
    ), true_positive_count / flagged_count if flagged_count else np.nan


def parse_run_count(default: int) -> int:
    """Read `--runs` from the command line."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=default)
    return parser.parse_args().runs


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is ready. Floats are proportions."""
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        cells = (f"{cell:.1%}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
    print()


def format_recall_and_precision(scenario, contaminate, outlier_fraction, n, run_count):
    outlier_count = round(outlier_fraction * n)
    result = estimate_power(
        partial(scenario, n=n, contaminate=partial(contaminate, outlier_count=outlier_count)),
        outlier_count,
        max(run_count // 4, 1),
    )
    return " / ".join("-" if np.isnan(value) else f"{value:.0%}" for value in result)


def print_error_rates(clean_scenarios, base_scenario, contaminations):
    """Print false alarm rates for `clean_scenarios`, and power for each of `contaminations`."""
    run_count = parse_run_count(200)
    run_counts = dict(
        zip(SAMPLE_SIZES, (run_count, run_count, max(run_count // 5, 1)), strict=True)
    )
    header = [f"n = {n:,}" for n in SAMPLE_SIZES]
    print_table(
        ["Clean data: false alarms", *header],
        (
            [
                name,
                *(
                    estimate_false_alarm_rate(partial(scenario, n=n), count)
                    for n, count in run_counts.items()
                ),
            ]
            for name, scenario in clean_scenarios.items()
        ),
    )
    print_table(
        ["Contaminated rows: recall / precision", *header],
        (
            [
                name,
                *(
                    format_recall_and_precision(base_scenario, *case, n, count)
                    for n, count in run_counts.items()
                ),
            ]
            for name, case in contaminations.items()
        ),
    )
