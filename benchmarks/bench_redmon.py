"""Reduced monotonic regression with its default calibration, and its search."""

import time
from functools import partial

import numpy as np
import pandas as pd
from harness import Case, Peer

import steadfit as sf

MILLION = 1_000_000


def create_data(row_count, noise_sd=1.0, shape="gaussian"):
    rng = np.random.default_rng(row_count)
    x, errors = rng.random(row_count), rng.standard_normal(row_count)
    if shape == "sorted":
        x.sort()
    if shape == "tied":
        x = np.round(rng.standard_normal(row_count) / 6 + 0.5, 2)
    y = 2 * x + noise_sd * (rng.standard_t(2, row_count) if shape == "heavy" else errors)
    if shape == "binary":
        y = (rng.random(row_count) < 0.02 + 0.1 * x) * 1.0
    weights, counts = (
        rng.lognormal(size=row_count),
        rng.integers(1, 2_000_000_000 // row_count, row_count),
    )
    return pd.DataFrame({"x": x, "y": y, "w": weights, "k": counts})


def create_contaminated_data(row_count, outlier_fraction):
    """Two steps, and a cluster of low rows near the top."""
    rng, is_outlier = (
        np.random.default_rng(row_count),
        np.arange(row_count) < outlier_fraction * row_count,
    )
    x = np.where(is_outlier, rng.uniform(0.6, 0.95, row_count), rng.random(row_count))
    y = 4.0 * (x > 0.3) + 4.0 * (x > 0.6) + rng.standard_normal(row_count) - 16 * is_outlier
    return pd.DataFrame({"x": x, "y": y})


def fit_cuts(data, **options):
    return sf.redmon("y ~ x", data, **options).cuts[:20]


def create_optbinning_peers(target):
    setup = "from optbinning import ContinuousOptimalBinning as Binning"
    code = (
        'answer = Binning(monotonic_trend="ascending", max_pvalue=0.05)'
        ".fit(data.x.values, data.y.values).splits"
    )
    incomparable_reason = "it merges at most 20 bins of a tree, at a nominal level"
    return [Peer("optbinning", "Python", setup, code, None, incomparable_reason, target)]


BINARY_OPTBINNING = Peer(
    "optbinning",
    "Python",
    "from optbinning import OptimalBinning",
    'answer = OptimalBinning(monotonic_trend="ascending", max_pvalue=0.05)'
    ".fit(data.x.values, data.y.values).splits",
    None,
    "it merges at most 20 bins of a tree, at a nominal level",
    3.0,
)


def create_adjusted_data(row_count):
    """A smooth trend, a confounder and a class variable, with a response for each family."""
    rng = np.random.default_rng(row_count)
    x, group = rng.random(row_count), rng.integers(4, size=row_count)
    z = 2 * x - 1 + rng.standard_normal(row_count)
    eta = 2 * x + 0.5 * z + 0.2 * group - 1.5
    time, censoring_time = rng.exponential(np.exp(-eta)), rng.exponential(2, row_count)
    responses = {
        "gaussian": eta + rng.standard_normal(row_count),
        "binomial": rng.binomial(1, 1 / (1 + np.exp(-eta))),
        "poisson": rng.poisson(np.exp(eta)),
        "gamma": rng.gamma(2, np.exp(eta)),
        "time": np.minimum(time, censoring_time),
        "event": time <= censoring_time,
    }
    return pd.DataFrame(responses | {"x": x, "z": z, "group": group})


def fit_adjusted_cuts(family, adjust, data):
    response = "Surv(time, event)" if family == "cox" else family
    return sf.redmon(f"{response} ~ x", data, family=family, adjust=adjust).cuts


def fit_isotonic(data):
    return sf.redmon("y ~ x", data, method="up").isotonic.iloc[:1000]


ISOTONIC = Peer(
    "scikit-learn, the isotonic fit alone",
    "Python",
    "from sklearn.isotonic import IsotonicRegression",
    "answer = IsotonicRegression().fit(data.x, data.y).predict(data.x[:1000])",
    target=None,
)


def check_time_scaling(frames):
    """Fails if ten times the rows cost more than 13 times the time."""
    seconds = np.zeros((4, 2))
    for repeat, size in np.ndindex(seconds.shape):
        start = time.perf_counter()
        fit_cuts(frames[size])
        seconds[repeat, size] = time.perf_counter() - start
    small_seconds, large_seconds = seconds.min(axis=0)
    if large_seconds > 13 * small_seconds:
        raise SystemExit(f"MISSED: {large_seconds / small_seconds:.1f} times the time")


def create_scaling_case(name, noise_sd):
    return Case(
        f"100,000 and 1,000,000 {name} rows, 4 times each: the larger within 13 times the smaller",
        lambda: [create_data(row_count, noise_sd) for row_count in (MILLION // 10, MILLION)],
        check_time_scaling,
        repeat=False,
    )


def run_search(data):
    return len(sf.forward_search(sf.redmon("y ~ x", data, method="up")).outliers)


CASES = [
    Case(
        "200 rows",
        partial(create_data, 200),
        fit_cuts,
        create_optbinning_peers(None),
        max_seconds=0.02,
    ),
    Case("200 tied rows", partial(create_data, 200, shape="tied"), fit_cuts),
    Case("200 weighted rows", partial(create_data, 200), partial(fit_cuts, weights="w")),
    Case("100,000 rows", partial(create_data, 100_000), fit_cuts, create_optbinning_peers(2.0)),
    Case("1,000,000 rows", partial(create_data, MILLION), fit_cuts, create_optbinning_peers(3.0)),
    Case(
        "1,000,000 rows, isotonic fit included",
        partial(create_data, MILLION),
        fit_isotonic,
        [ISOTONIC],
    ),
    Case(
        "1,000,000 nearly noiseless rows",
        partial(create_data, MILLION, 1e-9),
        fit_cuts,
        create_optbinning_peers(2.0),
    ),
    *(
        Case(
            f"1,000,000 rows, {name}",
            partial(create_data, MILLION, shape=shape),
            fit_cuts,
            create_optbinning_peers(2.0),
        )
        for shape, name in [("sorted", "sorted"), ("tied", "tied x"), ("heavy", "t(2) errors")]
    ),
    Case(
        "1,000,000 rows, binomial",
        partial(create_data, MILLION, shape="binary"),
        fit_cuts,
        [BINARY_OPTBINNING],
    ),
    *(
        Case(
            f"10,000 rows, {family}" + (", with covariates" if adjust else ""),
            partial(create_adjusted_data, 10_000),
            partial(fit_adjusted_cuts, family, adjust),
            max_seconds=2,
        )
        for family, adjust in [
            ("cox", None),
            *(
                (name, "z + C(group)")
                for name in ("gaussian", "binomial", "poisson", "gamma", "cox")
            ),
        ]
    ),
    Case("1,000,000 weighted rows", partial(create_data, MILLION), partial(fit_cuts, weights="w")),
    Case(
        "100,000 rows counted a billion times",
        partial(create_data, 100_000),
        partial(fit_cuts, freq="k"),
    ),
    Case("10,000,000 rows", partial(create_data, 10 * MILLION), fit_cuts, repeat=False),
    create_scaling_case("noisy", 1.0),
    create_scaling_case("nearly noiseless", 1e-9),
    Case(
        "Bootstrap, 1,000 resamples of 1,000 rows",
        partial(create_data, 1_000),
        lambda data: sf.redmon("y ~ x", data).bootstrap().levels,
    ),
    Case(
        "Search, 1,000 rows",
        partial(create_contaminated_data, 1_000, 0.05),
        run_search,
        max_seconds=2,
    ),
    Case(
        "Search, 1,000 rows, 40% outliers",
        partial(create_contaminated_data, 1_000, 0.4),
        run_search,
        max_seconds=2,
    ),
    Case(
        "Search, 100,000 rows",
        partial(create_contaminated_data, 100_000, 0.05),
        run_search,
        max_seconds=60,
    ),
]
