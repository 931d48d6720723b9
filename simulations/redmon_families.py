"""False trends and power of reduced monotonic regression in each family, with covariates.

Every data set gets its own fit with the default options. `step` is the size of one step at the
median of x, on the scale of the link.
"""

import argparse
import warnings
from unittest import mock

import numpy as np
from scipy import special

import steadfit as sf

POWER_RUN_SHARE = 0.1


def draw_confounder(rng, x, correlation):
    """Return a covariate of unit variance with this `correlation` with the uniform `x`."""
    noise = np.sqrt(1 - correlation**2) * rng.standard_normal(len(x))
    return correlation * np.sqrt(12) * (x - 0.5) + noise


def create_spread_case(draw_errors, compute_sd):
    def create_case(rng, x, step):
        return "y ~ x", {"y": step + compute_sd(x) * draw_errors(rng, len(x))}, {}

    return create_case


def draw_normal(rng, n):
    return rng.standard_normal(n)


def create_weighted_rate_case(family):
    def create_case(rng, x, step):
        years = rng.exponential(2, len(x)) + 0.01
        rates = rng.poisson(0.1 * years * np.exp(step)) / years
        return "y ~ x", {"y": rates, "years": years}, {"weights": "years", "family": family}

    return create_case


def create_count_case(rate, shape, correlation=None):
    """Counts whose rate has a gamma frailty of this `shape`, if it is finite."""

    def create_case(rng, x, step):
        years, z = rng.uniform(0.1, 2, len(x)), draw_confounder(rng, x, correlation or 0)
        frailty = rng.gamma(shape, 1 / shape, len(x)) if shape < np.inf else 1.0
        y = rng.poisson(rate * years * frailty * np.exp(step + 0.6 * z * bool(correlation)))
        options = {"offset": "log(years)", "adjust": "z" if correlation else None}
        return "y ~ x", {"y": y, "years": years, "z": z}, options | {"family": "poisson"}

    return create_case


def create_proportion_case(concentration):
    def create_case(rng, x, step):
        trials, risk = rng.integers(10, 80, len(x)), special.expit(step - 1.2)
        if concentration < np.inf:
            risk = rng.beta(concentration * risk, concentration * (1 - risk))
        events = rng.binomial(trials, risk)
        return "cbind(y, others) ~ x", {"y": events, "others": trials - events}, {}

    return create_case


def create_confounded_case(family, correlation):
    def create_case(rng, x, step):
        n, z = len(x), draw_confounder(rng, x, correlation)
        eta, data = step + 0.8 * z * bool(correlation), {"z": z}
        options = {"family": family, "adjust": "z" if correlation else None}
        if family == "cox":
            time, censoring_time = rng.weibull(1.5, n) * np.exp(-eta / 1.5), rng.uniform(0, 2, n)
            data |= {"time": np.minimum(time, censoring_time), "y": time <= censoring_time}
            return "Surv(time, y) ~ x", data, options
        draw_response = {
            "gaussian": lambda: eta + rng.standard_normal(n),
            "binomial": lambda: rng.binomial(1, special.expit(eta - 1.5)),
            "gamma": lambda: rng.gamma(1.5, np.exp(eta)),
        }[family]
        return "y ~ x", data | {"y": draw_response()}, options

    return create_case


# The name, the number of rows, and a function that returns the formula, the data and the options.
CASES = [
    ("Gaussian, SD from 1 to 3", 300, create_spread_case(draw_normal, lambda x: 1 + 2 * x)),
    ("Gaussian, SD from 1 to 3", 60, create_spread_case(draw_normal, lambda x: 1 + 2 * x)),
    (
        "Gaussian, SD three times larger at both ends",
        300,
        create_spread_case(draw_normal, lambda x: 1 + 8 * (x - 0.5) ** 2),
    ),
    (
        "Gaussian, SD tripled in the top tenth",
        300,
        create_spread_case(draw_normal, lambda x: 1 + 2 * (x > 0.9)),
    ),
    (
        "Exponential errors, SD from 1 to 3",
        300,
        create_spread_case(lambda rng, n: rng.exponential(size=n) - 1, lambda x: 1 + 2 * x),
    ),
    ("Rates through `weights`", 500, create_weighted_rate_case("auto")),
    ('The same, `family="gaussian"`', 500, create_weighted_rate_case("gaussian")),
    ("Poisson with an offset", 300, create_count_case(1, np.inf)),
    ("Negative binomial counts, shape 1", 300, create_count_case(4, 1)),
    ("The same, with a confounder, r = 0.7", 300, create_count_case(4, 1, 0.7)),
    ("A table of negative binomial counts, shape 10", 12, create_count_case(40, 10)),
    ("A table of binomial counts", 6, create_proportion_case(np.inf)),
    ("Beta-binomial counts, correlation 0.09", 50, create_proportion_case(10)),
    ("Gaussian, confounder with r = 0.7", 300, create_confounded_case("gaussian", 0.7)),
    ("Gaussian, confounder with r = 0.97", 300, create_confounded_case("gaussian", 0.97)),
    ("Binary", 300, create_confounded_case("binomial", 0)),
    ("Binary, confounder with r = 0.7", 300, create_confounded_case("binomial", 0.7)),
    ("Gamma", 100, create_confounded_case("gamma", 0)),
    ("Gamma, confounder with r = 0.7", 300, create_confounded_case("gamma", 0.7)),
    ("Cox", 100, create_confounded_case("cox", 0)),
    ("Cox, confounder with r = 0.7", 300, create_confounded_case("cox", 0.7)),
]


def estimate_trend_rate(create_case, row_count, step_size, run_count, rng):
    trend_count = 0
    for seed in range(run_count):
        x = rng.random(row_count)
        formula, data, options = create_case(rng, x, step_size * (x > np.median(x)))
        trend_count += len(sf.redmon(formula, data | {"x": x}, seed=seed, **options).cuts) > 0
    return trend_count / run_count


def print_rates(run_count, seed):
    print("| Data | Rows | False trends | Power for a step of 1 |\n|---|--:|--:|--:|")
    power_run_count = max(int(POWER_RUN_SHARE * run_count), 1)
    for case_index, (name, row_count, create_case) in enumerate(CASES):
        rng = np.random.default_rng([seed, case_index])
        rate = estimate_trend_rate(create_case, row_count, 0.0, run_count, rng)
        power = estimate_trend_rate(create_case, row_count, 1.0, power_run_count, rng)
        print(f"| {name} | {row_count} | {rate:.1%} | {power:.0%} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=10_000, help="simulations per calibration")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sf.SteadfitWarning)
    target = "steadfit.models.redmon.options.compute_draw_count"
    with mock.patch(target, return_value=arguments.draws):
        print_rates(arguments.runs, arguments.seed)
