"""Nonlinear least squares, from a data frame to standard errors, and its forward search."""

from functools import partial

import numpy as np
import pandas as pd
from harness import Case, Peer

import steadfit as sf

LOGISTIC = "A + (B - A) / (1 + exp((xmid - x) / scal))"
START = {"A": 5, "B": 80, "xmid": 4, "scal": 1.5}
LOGISTIC_WITH_SLOPE, START_WITH_SLOPE = f"{LOGISTIC} + c * z", START | {"c": 0}


def create_data(row_count, outlier_fraction=0.0, df=30):
    rng = np.random.default_rng(row_count)
    x, z = np.sort(rng.uniform(0, 10, row_count)), rng.standard_normal(row_count)
    y = (
        10
        + 80 / (1 + np.exp(5 - x))
        + 3 * rng.standard_t(df, row_count)
        + 40 * (rng.random(row_count) < outlier_fraction)
    )
    return pd.DataFrame({"x": x, "z": z, "y": y, "w": rng.uniform(0.2, 5, row_count)})


def format_r_list(start):
    return "list(" + ", ".join(f"{name} = {value}" for name, value in start.items()) + ")"


def create_fit_case(name, data, weights=None, target=2.0):
    def run_steadfit(data):
        fit = sf.nls(f"y ~ {LOGISTIC}", data, start=START, weights=weights)
        return [*fit.params, *fit.bse]

    r_weights = f", weights = {weights}" if weights else ""
    r_call = f"nls(y ~ {LOGISTIC}, data, {format_r_list(START)}{r_weights})"
    r_code = f"answer <- coef(summary({r_call}))[, 1:2]"
    python_code = (
        f"params, covariance = curve_fit(lambda x, {', '.join(START)}: {LOGISTIC}, data.x.values, "
        f"data.y.values, {[*START.values()]}, {'data.w.values ** -0.5' if weights else None})\n"
        "answer = [*params, *np.diag(covariance) ** 0.5]"
    )
    setup = "from numpy import exp; from scipy.optimize import curve_fit"
    peers = [
        Peer("R nls", "R", "", r_code, 1e-5, target=target),
        Peer("SciPy curve_fit", "Python", setup, python_code, 1e-5, target=target),
    ]
    return Case(name, data, run_steadfit, peers)


# The same subset sizes as our search visits. It has no robust start and gives no verdict.
R_REFIT_CODE = f"""start <- {format_r_list(START_WITH_SLOPE)}
rows <- order(data$w)
for (m in 503:1000) start <- coef(nls(y ~ {LOGISTIC_WITH_SLOPE}, data[rows[1:m], ], start))
answer <- start"""


def run_search(data):
    return sf.forward_search(
        sf.nls(f"y ~ {LOGISTIC_WITH_SLOPE}", data, start=START_WITH_SLOPE)
    ).params.iloc[-1]


CASES = [
    create_fit_case("1,000 rows", partial(create_data, 1_000), target=None),
    create_fit_case("100,000 rows", partial(create_data, 100_000)),
    create_fit_case("100,000 weighted rows, heavy tails", partial(create_data, 100_000, df=2), "w"),
    create_fit_case("1,000,000 rows", partial(create_data, 1_000_000)),
    Case(
        "Self-starting, 100,000 rows",
        partial(create_data, 100_000),
        lambda data: sf.nls("y ~ SSfpl(x)", data).params,
        [Peer("R nls", "R", "", "answer <- coef(nls(y ~ SSfpl(x, A, B, xmid, scal), data))", 1e-5)],
    ),
    Case(
        "Search, 1,000 rows, 5 parameters",
        partial(create_data, 1_000, 0.02),
        run_search,
        [Peer("R nls at each step", "R", "", R_REFIT_CODE, 1e-5, target=4.0)],
    ),
    Case(
        "Search, 100,000 rows, 40% outliers", partial(create_data, 100_000, 0.4), run_search, (), 60
    ),
]
