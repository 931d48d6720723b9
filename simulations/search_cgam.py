"""False alarms and power of the forward search for `cgam`, and for `wps` with a link.

python simulations/search_cgam.py [--runs N]

Each data set has 200 rows. Power takes a quarter of the runs.
"""

from functools import partial

import numpy as np
from scipy.special import expit
from simulation_utils import estimate_false_alarm_rate, estimate_power, parse_run_count, print_table

import steadfit as sf

ROW_COUNT = 200
ADDITIVE_FORMULA = "y ~ s.incr(a) + s.conv(b) + z"
MODELS = {
    "cgam, Gaussian": (sf.cgam, ADDITIVE_FORMULA, "gaussian"),
    "cgam, Poisson": (sf.cgam, ADDITIVE_FORMULA, "poisson"),
    "cgam, gamma": (sf.cgam, ADDITIVE_FORMULA, "gamma"),
    "cgam, negative binomial": (sf.cgam, ADDITIVE_FORMULA, "negbin"),
    "cgam, binary": (sf.cgam, ADDITIVE_FORMULA, "binomial"),
    "wps, Poisson": (sf.wps, "y ~ ii(a, b) + z", "poisson"),
}
# The fraction of rows that is contaminated, and the range of their predictors.
CONTAMINATIONS = {"4% scattered": (0.04, (0.0, 1.0)), "10% in a patch": (0.1, (0.4, 0.6))}


def sample_response(family, eta, is_outlier, rng):
    """An outlier is shifted by 7 standard deviations, or has 4 (negbin: 8) times the mean."""
    if family == "gaussian":
        return eta + 0.2 * (rng.standard_normal(len(eta)) + 7 * is_outlier)
    if family == "binomial":
        return 1 * (rng.random(len(eta)) < expit(2 * eta - 2))
    mean = 5 * np.exp(eta) * np.where(is_outlier, 8 if family == "negbin" else 4, 1)
    if family == "gamma":
        return rng.gamma(30, mean / 30)
    return rng.poisson(rng.gamma(20, mean / 20) if family == "negbin" else mean)


def simulate_fit(fitter, formula, family, rng, contamination=(0, (0, 1))):
    is_outlier = np.arange(ROW_COUNT) < round(contamination[0] * ROW_COUNT)
    shape = (2, ROW_COUNT)
    a, b = np.where(is_outlier, rng.uniform(*contamination[1], shape), rng.random(shape))
    z = rng.standard_normal(ROW_COUNT)
    y = sample_response(family, 1.5 * expit(12 * (a - 0.5)) + b**2 + 0.2 * z, is_outlier, rng)
    return fitter(formula, {"a": a, "b": b, "z": z, "y": y}, family=family)


def generate_table_rows(run_count):
    for name, model in MODELS.items():
        scenario, cells = partial(simulate_fit, *model), []
        for contamination in CONTAMINATIONS.values():
            if model[2] == "binomial":
                cells.append("-")
                continue
            recall, precision = estimate_power(
                partial(scenario, contamination=contamination),
                round(contamination[0] * ROW_COUNT),
                max(run_count // 4, 1),
            )
            cells.append(f"{recall:.0%} / {precision:.0%}")
        yield name, estimate_false_alarm_rate(scenario, run_count), *cells


if __name__ == "__main__":
    power_headers = (f"{name}: recall / precision" for name in CONTAMINATIONS)
    print_table(
        ["Model", "False alarms", *power_headers], generate_table_rows(parse_run_count(100))
    )
