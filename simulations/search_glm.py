"""False alarms and power of the forward search for generalized linear models.

python simulations/search_glm.py [--runs N]

N is the number of clean data sets at n = 50 and 200. There are a fifth as many at n = 2,000, and
the power takes a tenth of each count.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special
from simulation_utils import estimate_false_alarm_rate, estimate_power, parse_run_count, print_table

import steadfit as sf

SAMPLE_SIZES = (50, 200, 2_000)


def create_covariates(rng, n, outlier_count, is_masked):
    """Two normal covariates. A masked cluster has extreme values of x1."""
    data = pd.DataFrame(rng.standard_normal((n, 2)), columns=["x1", "x2"])
    if is_masked:
        data.iloc[:outlier_count, 0] = 2.5 + 0.2 * rng.standard_normal(outlier_count)
    return data, np.arange(n) < outlier_count


def simulate_counts(rng, data, is_outlier, level=3.0, factor=0.135, shape=None):
    mean = np.exp(level + 0.3 * data.x1 + 0.2 * data.x2) * np.where(is_outlier, factor, 1)
    gamma_multiplier = (
        1 if shape is None else np.where(is_outlier, 1, rng.gamma(shape, 1 / shape, len(data)))
    )
    return sf.glm(
        "y ~ x1 + x2", data.assign(y=rng.poisson(mean * gamma_multiplier)), family="poisson"
    )


def simulate_binomial(rng, data, is_outlier, trials=40, spread=0.0):
    eta = 0.5 * data.x1 + spread * rng.standard_normal(len(data))
    successes = rng.binomial(trials, np.where(is_outlier, 0.05, special.expit(eta)))
    data = data.assign(yes=successes, no=trials - successes)
    return sf.glm("cbind(yes, no) ~ x1 + x2", data, family="binomial")


def simulate_gamma(rng, data, is_outlier, shape=20, factor=6):
    y = (
        np.exp(0.4 * data.x1)
        * rng.gamma(np.where(is_outlier, 20, shape))
        / np.where(is_outlier, 20 / factor, shape)
    )
    return sf.glm("y ~ x1 + x2", data.assign(y=y), family="gamma", link="log")


def simulate_gaussian(rng, data, is_outlier):
    y = np.exp(3 + 0.3 * data.x1) + rng.standard_normal(len(data)) + 8 * is_outlier
    return sf.glm("y ~ x1 + x2", data.assign(y=y), link="log")


# Each model, with the change to its contaminated rows.
MODELS = {
    ("Poisson, mean 20", "mean times 0.135"): simulate_counts,
    ("Poisson, mean 1.3", "mean times 10"): partial(simulate_counts, level=0.3, factor=10),
    ("Negative binomial (shape 5), as Poisson", "mean times 6"): partial(
        simulate_counts, factor=6, shape=5
    ),
    ("Binomial, 40 trials", "probability 0.05"): simulate_binomial,
    ("Overdispersed binomial, 40 trials", "probability 0.05"): partial(
        simulate_binomial, spread=0.4
    ),
    ("Binary", "probability 0.05"): partial(simulate_binomial, trials=1),
    ("Gamma, shape 20", "mean times 6"): simulate_gamma,
    ("Gamma, shape 1", "mean times 30"): partial(simulate_gamma, shape=1, factor=30),
    ("Gaussian, log link", "+ 8 SD"): simulate_gaussian,
}


def create_scenario(model, n, outlier_count=0, is_masked=False):
    return lambda rng: model(rng, *create_covariates(rng, n, outlier_count, is_masked))


def generate_table_rows(run_count):
    for (name, contamination), model in MODELS.items():
        for n in SAMPLE_SIZES:
            clean_run_count = run_count if n < 1_000 else run_count // 5
            power_run_count = max(clean_run_count // 10, 1)
            false_alarm_rate = estimate_false_alarm_rate(create_scenario(model, n), clean_run_count)
            scattered_power = estimate_power(
                create_scenario(model, n, n // 50), n // 50, power_run_count
            )
            masked_power = estimate_power(
                create_scenario(model, n, n // 10, True), n // 10, power_run_count
            )
            cells = (
                f"{recall:.0%} / {precision:.0%}".replace("nan%", "-")
                for recall, precision in (scattered_power, masked_power)
            )
            yield name, contamination, f"{n:,}", clean_run_count, false_alarm_rate, *cells


if __name__ == "__main__":
    header = ["Model", "Contaminated rows", "n", "Runs", "False alarms"]
    header += ["2% scattered: recall / precision", "10% masked: recall / precision"]
    print_table(header, generate_table_rows(parse_run_count(200)))
