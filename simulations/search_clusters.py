"""False alarms and power of the search by cluster, and of negative binomial and Firth fits by row.

python simulations/search_clusters.py [--runs N]

N is the number of clean data sets. The power takes a quarter as many.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special
from simulation_utils import estimate_false_alarm_rate, estimate_power, parse_run_count, print_table

import steadfit as sf

FORMULA = "y ~ arm + x"
FAULTY_CLUSTER_COUNT = 2
FAULTY_ROW_COUNT = 6
ROW_COUNT = 120


def fit_clusters(rng, cluster_count, size, family, *, shift=0.0, scale=1.0, spread=0.0):
    """The first clusters are shifted by `shift` between-cluster SDs, or their noise is scaled.

    `spread` is the SD of the logarithm of each cluster's own error SD.
    """
    site = np.repeat(np.arange(cluster_count), size)
    data = pd.DataFrame({"site": site, "arm": site % 2, "x": rng.normal(size=len(site))})
    is_faulty, noise = site < FAULTY_CLUSTER_COUNT, rng.normal(size=len(site))
    effects = np.where(is_faulty & (shift > 0), shift, rng.normal(size=cluster_count)[site])
    eta = 0.3 * data.arm + 0.3 * data.x + 0.4 * effects
    if family == "gaussian":
        scales = np.exp(spread * rng.normal(size=cluster_count))[site] * scale**is_faulty
        return sf.lm(FORMULA, data.assign(y=eta + 0.5 * scales * noise), cluster="site")
    if family == "binomial":
        y = (rng.random(len(site)) < special.expit(eta - 1)) * 1
    else:
        y = rng.poisson(
            np.exp(1.5 + eta) * (rng.gamma(8, 1 / 8, len(site)) ** (family == "negbin"))
        )
    return sf.glm(FORMULA, data.assign(y=y), family=family, cluster="site")


def fit_rows(rng, theta=None, *, is_faulty=False):
    """Counts with this `theta`, or else rare events. Faulty rows have 12 times their mean count,
    or a covariate that is 8 SDs too low for their event.
    """
    data = pd.DataFrame({"arm": np.arange(ROW_COUNT) % 2, "x": rng.normal(size=ROW_COUNT)})
    faulty_rows = (np.arange(ROW_COUNT) < FAULTY_ROW_COUNT) & is_faulty
    if theta is None:
        y = (rng.random(ROW_COUNT) < special.expit(1.5 * data.x - 2)) | faulty_rows
        data = data.assign(y=y * 1, x=data.x - 8 * faulty_rows)
        return sf.glm(FORMULA, data, family="binomial", method="firth")
    factors = np.where(faulty_rows, 12, rng.gamma(theta, 1 / theta, ROW_COUNT))
    y = rng.poisson(np.exp(1.5 + 0.3 * data.arm + 0.3 * data.x) * factors)
    return sf.glm(FORMULA, data.assign(y=y), family="negbin")


def format_power(scenario, faulty_row_count, run_count, **options):
    result = estimate_power(scenario, faulty_row_count, max(run_count // 4, 1), **options)
    return " / ".join("-" if np.isnan(value) else f"{value:.0%}" for value in result)


def measure_clusters(run_count, family, cluster_count, size, spread):
    scenario = partial(
        fit_clusters, cluster_count=cluster_count, size=size, family=family, spread=spread
    )
    measure = partial(
        format_power,
        faulty_row_count=FAULTY_CLUSTER_COUNT * size,
        run_count=run_count,
        unit="group",
    )
    return [
        f"{family}{', unequal SDs' if spread else ''}",
        f"{cluster_count} of {size}",
        estimate_false_alarm_rate(scenario, run_count, unit="group"),
        estimate_false_alarm_rate(scenario, run_count // 2),
        measure(partial(scenario, shift=7)),
        measure(partial(scenario, scale=4)) if family == "gaussian" else "",
    ]


def main():
    run_count = parse_run_count(60)
    designs = [
        ("gaussian", 12, 12, 0.0),
        ("gaussian", 50, 6, 0.0),
        ("gaussian", 25, 20, 0.3),
        ("poisson", 25, 6, 0.0),
        ("negbin", 25, 6, 0.0),
        ("binomial", 16, 12, 0.0),
    ]
    print_table(
        ["Model", "Clusters", "False alarms", "By row", "Level", "Scatter"],
        (measure_clusters(run_count, *design) for design in designs),
    )
    scenarios = {"negbin, theta 1": 1, "negbin, theta 5": 5, "Firth": None}
    print_table(
        ["Model", "False alarms", "Recall / precision"],
        (
            [
                name,
                estimate_false_alarm_rate(partial(fit_rows, theta=theta), run_count),
                format_power(
                    partial(fit_rows, theta=theta, is_faulty=True), FAULTY_ROW_COUNT, run_count
                ),
            ]
            for name, theta in scenarios.items()
        ),
    )


if __name__ == "__main__":
    main()
