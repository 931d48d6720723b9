"""Warped-plane splines, their search and the fan, from a data frame to fitted values."""

from functools import partial

import numpy as np
import pandas as pd
from harness import Case, Peer

import steadfit as sf

FORMULA = "y ~ ii(a, b) + z"
DIFFERENT_PENALTY_REASON = "it has other knots and another penalty"


def create_data(row_count, kind="plain"):
    rng = np.random.default_rng(row_count)
    (a, b), (z, noise) = rng.random((2, row_count)), rng.standard_normal((2, row_count))
    if kind == "irregular":  # Tied, sorted, and with heavy tails.
        a, b, noise = np.sort(a).round(2), b.round(1), rng.standard_t(2, row_count)
    if kind == "outliers":
        noise[: row_count * 2 // 5] += 15
    y = 3 / (1 + np.exp(-8 * (a + b - 1))) + 0.7 * z + 0.5 * noise
    data = pd.DataFrame({"a": a, "b": b, "z": z, "y": y})
    if kind == "irregular":
        return data.assign(w=rng.uniform(0.2, 5, row_count), g=rng.integers(100, size=row_count))
    return data


def create_fit_function(formula, **options):
    return lambda data: sf.wps(formula, data, **options).fittedvalues


def run_search(data):
    return len(sf.forward_search(sf.wps(FORMULA, data)).outliers)


def create_pygam_peer(target):
    code = """x = data[["a", "b", "z"]]
answer = LinearGAM(te(0, 1, constraints="monotonic_inc") + l(2)).fit(x, data.y).predict(x)"""
    setup = "from pygam import LinearGAM, l, te"
    return Peer("pyGAM", "Python", setup, code, None, DIFFERENT_PENALTY_REASON, target)


def create_cgam_peer(term="", options="", **peer_options):
    """Without `pvf = FALSE`, cgam also simulates a test of flatness, and takes far longer."""
    call = f"cgam(y ~ s.incr.incr(a, b{term}) + z, data = data, pvf = FALSE{options})"
    return Peer("R cgam", "R", "library(cgam)", f"answer <- {call}$muhat", **peer_options)


# cgam penalises slopes in the predictors' units: with gaps of 0.1, its 0.01 is our 1.
KNOTS = tuple(k / 10 for k in range(11))
EQUIVALENT_CGAM_PEER = create_cgam_peer(
    ", knots = list(k1 = 0:10 / 10, k2 = 0:10 / 10)", ", pen = 0.01"
)
FORMULA_40_KNOTS = "y ~ ii(a, b, numknots=(40, 40)) + z"
R_FAN_CODE = """library(forward)
answer <- fwdsco(exp(y / 3) ~ a + b + z, data = data, trace = FALSE)$ScoreTest
answer <- answer[nrow(answer), ]"""

CASES = [
    Case(
        "100 rows", partial(create_data, 100), create_fit_function(FORMULA), [create_pygam_peer(2)]
    ),
    Case(
        "1,000 rows",
        partial(create_data, 1_000),
        create_fit_function(FORMULA),
        [create_pygam_peer(10)],
    ),
    Case(
        "4,000 rows",
        partial(create_data, 4_000),
        create_fit_function(FORMULA),
        [
            create_cgam_peer(
                tolerance=None, incomparable_reason=DIFFERENT_PENALTY_REASON, target=300
            ),
            create_pygam_peer(10),
        ],
    ),
    Case(
        "2,000 rows, given knots and penalty",
        partial(create_data, 2_000),
        create_fit_function(f"y ~ ii(a, b, knots=({KNOTS}, {KNOTS})) + z", pen=1),
        [EQUIVALENT_CGAM_PEER],
    ),
    Case(
        "40,000 rows", partial(create_data, 40_000), create_fit_function(FORMULA)
    ),  # pyGAM takes too long.
    Case(
        "1,000,000 rows",
        partial(create_data, 1_000_000),
        create_fit_function(FORMULA),
        max_seconds=1,
    ),
    Case(
        "100,000 tied, sorted, weighted, heavy-tailed rows, 100 levels",
        partial(create_data, 100_000, "irregular"),
        create_fit_function(f"{FORMULA} + C(g)", weights="w"),
    ),
    Case(
        "40 by 40 knots",
        partial(create_data, 5_000),
        create_fit_function(FORMULA_40_KNOTS),
        max_seconds=2,
    ),
    Case(
        "40 by 40 knots, no penalty",
        partial(create_data, 5_000),
        create_fit_function(FORMULA_40_KNOTS, pen=0),
        max_seconds=2,
    ),
    Case(
        "60 by 60 knots, GCV",
        partial(create_data, 20_000),
        create_fit_function(FORMULA_40_KNOTS.replace("40", "60"), pen="gcv"),
    ),
    Case("Search, 1,000 rows", partial(create_data, 1_000), run_search, max_seconds=2),
    Case(
        "Search, 1,000 rows, 40% outliers",
        partial(create_data, 1_000, "outliers"),
        run_search,
        max_seconds=2,
    ),
    Case("Search, 100,000 rows", partial(create_data, 100_000), run_search, max_seconds=60),
    Case(
        "Fan of five powers, 500 rows",
        partial(create_data, 500),
        lambda data: sf.fan_search(sf.lm("exp(y / 3) ~ a + b + z", data)).scores.iloc[-1],
        [Peer("R forward", "R", *R_FAN_CODE.split("\n", 1))],
    ),
]
