"""False alarms and power of the forward search for nonlinear least squares.

python simulations/search_nls.py [--runs N]
"""

import numpy as np
from simulation_utils import print_error_rates

import steadfit as sf


def simulate_michaelis_menten(rng, n, contaminate=None):
    """Michaelis-Menten, with few rows on the rising part."""
    x, noise = rng.uniform(0.02, 1, n), rng.standard_normal(n)
    if contaminate:
        contaminate(rng, x, noise)
    data = {"x": x, "y": 200 * x / (0.06 + x) + 5 * noise}
    return sf.nls("y ~ V * x / (K + x)", data, start={"V": 150, "K": 0.1})


def simulate_dose_response(rng, n):
    """Four-parameter logistic, replicated at ten doses."""
    x = np.arange(n) % 10 - 4.5
    data = {"x": x, "y": 10 + 80 / (1 + np.exp(-x / 0.8)) + 4 * rng.standard_normal(n)}
    return sf.nls("y ~ SSfpl(x)", data)


def simulate_steep_logistic(rng, n):
    """A logistic curve that rises within a tenth of the range."""
    x = np.linspace(0, 10, n)
    data = {"x": x, "y": 50 / (1 + np.exp((5 - x) / 0.25)) + 2 * rng.standard_normal(n)}
    return sf.nls("y ~ SSlogis(x)", data)


def simulate_decay(rng, n):
    """Exponential decay, with most rows near the asymptote."""
    x = np.linspace(0, 20, n)
    return sf.nls("y ~ SSasymp(x)", {"x": x, "y": 2 + 10 * np.exp(-x) + rng.normal(0, 0.4, n)})


def simulate_weighted_growth(rng, n):
    """Exponential growth with errors in proportion to the mean."""
    mean = 3 * np.exp(0.8 * (x := rng.uniform(0, 5, n)))
    data = {"x": x, "y": mean * rng.normal(1, 0.1, n), "w": mean**-2}
    return sf.nls("y ~ SSexp(x)", data, weights="w")


def add_masked_cluster(rng, x, noise, outlier_count):
    """A cluster at the end of the curve, nine standard deviations low."""
    x[:outlier_count] = rng.uniform(0.9, 1.1, outlier_count)
    noise[:outlier_count] -= 9


def add_scattered_outliers(rng, x, noise, outlier_count):
    noise[:outlier_count] += 6 * rng.choice([-1, 1], outlier_count)


CLEAN_SCENARIOS = {
    "Michaelis-Menten": simulate_michaelis_menten,
    "Four-parameter logistic, ten doses": simulate_dose_response,
    "Steep logistic": simulate_steep_logistic,
    "Fast decay": simulate_decay,
    "Weighted growth": simulate_weighted_growth,
}
CONTAMINATIONS = {
    "Masked cluster, 9 SD, 10%": (add_masked_cluster, 0.1),
    "Masked cluster, 9 SD, 30%": (add_masked_cluster, 0.3),
    "Scattered, 6 SD, 4%": (add_scattered_outliers, 0.04),
}

if __name__ == "__main__":
    print_error_rates(CLEAN_SCENARIOS, simulate_michaelis_menten, CONTAMINATIONS)
