"""How often reduced monotonic regression finds a false trend, and its bootstrap coverage.

Each fit is calibrated on its own data. Its significance level to stay is then applied to further
permutations of those data, each by full backward elimination without the calibration's shortcuts.
"""

import argparse
import warnings
from dataclasses import replace

import numpy as np

import steadfit as sf
from steadfit.solvers.step_selection import eliminate_steps

SAMPLE_SIZES = (10, 30, 200, 2_000, 10_000, 100_000)
TRIALS_PER_FIT = 100

RESPONSES = {
    "Gaussian": lambda rng, n: rng.standard_normal(n),
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "t(3)": lambda rng, n: rng.standard_t(3, n),
    "binary, 5% events": lambda rng, n: rng.binomial(1, 0.05, n),
    "Poisson(1)": lambda rng, n: rng.poisson(1.0, n),
    "one huge value": lambda rng, n: rng.standard_normal(n) + 1e3 * (rng.permutation(n) == 0),
}
PREDICTORS = {
    "untied": lambda rng, n: np.arange(n),
    "5 values": lambda rng, n: np.arange(n) % 5,
    "rounded normal": lambda rng, n: np.round(15 * rng.standard_normal(n)),
    "half zeros": lambda rng, n: np.maximum(np.arange(n) - n // 2, 0),
}
CASES = [
    *((response, "untied", {}) for response in RESPONSES),
    ("Gaussian", "5 values", {}),
    ("lognormal", "rounded normal", {}),
    ("binary, 5% events", "rounded normal", {}),
    ("lognormal", "half zeros", {"method": "up"}),
    ("lognormal", "untied", {"method": "down"}),
    ("lognormal", "untied", {"alpha": 0.01}),
    ("lognormal", "untied", {"alpha": 0.2}),
    ("Gaussian", "untied", {"weights": "w"}),
    ("Gaussian", "untied", {"null": "normal"}),
    ("lognormal", "untied", {"null": "normal"}),
]
MEAN_FUNCTIONS = {
    "flat": lambda x: 0 * x,
    "two steps of 2 SD": lambda x: 2.0 * (x > 0.3) + 2.0 * (x > 0.7),
    "one step of 0.5 SD": lambda x: 0.5 * (x > 0.5),
    "line rising 3 SD": lambda x: 3 * x,
}


def estimate_false_trend_rate(response, predictor, options, n, run_count, rng):
    """Return the fraction of data sets without a trend that get more than one level."""
    trend_count, fit_count = 0, max(run_count // TRIALS_PER_FIT, 1)
    for seed in range(fit_count):
        weights = rng.lognormal(size=n) if "weights" in options else np.ones(n)
        y = RESPONSES[response](rng, n) / np.sqrt(weights)
        data = {"x": PREDICTORS[predictor](rng, n), "y": y, "w": weights}
        fit = sf.redmon("y ~ x", data, seed=seed, **options)
        trend_count += len(fit.cuts) > 0
        problem, log_sls = fit.estimate.problem, fit.estimate.log_sls
        sqrt_weights = np.sqrt(problem.rows.weights)
        errors = fit.observed[fit.estimate.sort_order] * sqrt_weights
        for _ in range(TRIALS_PER_FIT - 1):
            # The normal null is not conditional on the responses, so it gets fresh ones.
            resampled = (
                RESPONSES[response](rng, n) if fit.null == "normal" else rng.permutation(errors)
            )
            rows = replace(problem.rows, y=problem.rows.scaling.transform(resampled / sqrt_weights))
            path = eliminate_steps(replace(problem, rows=rows), fit.method).path
            trend_count += path.min_log_p <= log_sls
    return trend_count / (fit_count * TRIALS_PER_FIT)


def print_false_trend_rates(run_count):
    run_counts = [
        max(run_count // (1 if n <= 2_000 else 2 if n <= 10_000 else 5), 100) for n in SAMPLE_SIZES
    ]
    print("| Response | Predictor | Options |", *(f"n = {n:,} |" for n in SAMPLE_SIZES))
    print("|---|---|---|" + "---|" * len(SAMPLE_SIZES))
    for case_index, (response, predictor, options) in enumerate(CASES):
        rates = [
            estimate_false_trend_rate(
                response, predictor, options, n, count, np.random.default_rng([case_index, n])
            )
            for n, count in zip(SAMPLE_SIZES, run_counts, strict=True)
        ]
        options_text = ", ".join(f"`{name}={value!r}`" for name, value in options.items())
        print(
            f"| {response} | {predictor} | {options_text} |",
            *(f"{r:.1%} |" for r in rates),
            flush=True,
        )
    print("| Data sets | | |", *(f"{count:,} |" for count in run_counts))


def print_bootstrap_coverage(run_count, n=200):
    print(f"\n| Truth, n = {n} | Trend detected | Mean levels | Mean 95% band coverage | Minimum |")
    print("|---|---|---|---|---|")
    x = np.linspace(0, 1, n)
    for case_index, (name, mean_function) in enumerate(MEAN_FUNCTIONS.items()):
        rng, levels, covered = np.random.default_rng(case_index), [], []
        for seed in range(run_count):
            fit = sf.redmon(
                "y ~ x", {"x": x, "y": mean_function(x) + rng.standard_normal(n)}, seed=seed
            )
            band = fit.bootstrap(200, seed=seed).band
            levels.append(len(fit.levels))
            covered.append(
                (band["lower"] <= mean_function(x)) & (mean_function(x) <= band["upper"])
            )
        coverage, detection_rate = np.mean(covered, axis=0), np.mean(np.array(levels) > 1)
        cells = f"{detection_rate:.0%} | {np.mean(levels):.2f} | "
        cells += f"{coverage.mean():.0%} | {coverage.min():.0%}"
        print(f"| {name} | {cells} |", flush=True)
    print(f"| Data sets | {run_count} | | | |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    run_count = parser.parse_args().runs
    warnings.simplefilter("ignore", sf.SteadfitWarning)
    print_false_trend_rates(run_count)
    print_bootstrap_coverage(max(run_count // 50, 2))
