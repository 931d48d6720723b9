"""Searches of awkward designs, each before a dense one of its size, and of 100,000 rows.

An awkward design should take at most five times as long as its dense counterpart.
"""

from functools import partial

import numpy as np
import pandas as pd
from harness import Case
from scipy import special

import steadfit as sf

COVARIATES = "x0 + x1 + x2 + x3"


def create_data(row_count, covariate_count=4, level_count=10):
    rng = np.random.default_rng(row_count)
    data = pd.DataFrame(rng.standard_normal((row_count, covariate_count))).add_prefix("x")
    eta, errors, rows = data.x0 + data.x1 / 2, rng.standard_normal(row_count), np.arange(row_count)
    mean, times = np.exp(1 + 0.3 * eta), 5 * rng.random(row_count)
    variables = {
        "g": pd.Categorical(rng.integers(level_count, size=row_count)),
        "subject": rows // 4,
        "visit": pd.Categorical(rows % 4),
        "time": times,
        "y": eta + errors,
        "correlated": eta + errors + rng.standard_normal(row_count)[rows // 4],
        "decay": 3 * np.exp(-times / 2) + errors / 5,
        "event": 1 * (rng.random(row_count) < special.expit(eta)),
        "rare": 1 * (rng.random(row_count) < mean / 12),
        "count": rng.poisson(mean),
        "claims": rng.negative_binomial(3, 3 / (3 + mean)),
        "cost": rng.gamma(5, mean / 5),
    }
    return pd.concat([data, pd.DataFrame(variables)], axis=1)


def run_search(fit_model, formula, options, data):
    return len(sf.forward_search(fit_model(formula, data, **options)).outliers)


def create_pair(name, fit_model, formula, row_count, rank, level_count=10, **options):
    """Return the case of `formula`, and that of `rank` dense columns under the default link."""
    data = partial(create_data, row_count, rank - 1, level_count)
    dense_formula = formula.split("~")[0] + "~ " + " + ".join(f"x{j}" for j in range(rank - 1))
    dense_options = {key: value for key, value in options.items() if key != "link"}
    return [
        Case(name, data, partial(run_search, fit_model, formula, options)),
        Case(f"{name}: dense", data, partial(run_search, fit_model, dense_formula, dense_options)),
    ]


def create_large_case(name, fit_model, formula, **options):
    search = partial(run_search, fit_model, formula, options)
    return Case(f"{name}, 100,000 rows", partial(create_data, 100_000), search, max_seconds=10)


binary_glm = partial(sf.glm, family="binomial")
CASES = [
    *create_pair("lm, spline, 20,000 rows", sf.lm, "y ~ spline(x0, knots=8)", 20_000, 12),
    *create_pair("lm, 500 levels, 5,000 rows", sf.lm, "y ~ x0 + x1 + g", 5_000, 502, 500),
    *create_pair("Logit, spline, 2,000 rows", binary_glm, "event ~ spline(x0, knots=8)", 2_000, 12),
    *create_pair("Logit, 100 levels, 2,000 rows", binary_glm, "event ~ x0 + g", 2_000, 101, 100),
    *create_pair("Log link, 1,000 rows", binary_glm, "rare ~ x0 + x1", 1_000, 3, link="log"),
    create_large_case("Logit", binary_glm, f"event ~ {COVARIATES}"),
    create_large_case("Poisson", sf.glm, f"count ~ {COVARIATES}", family="poisson"),
    create_large_case("Negative binomial", sf.glm, f"claims ~ {COVARIATES}", family="negbin"),
    create_large_case("Gamma", sf.glm, f"cost ~ {COVARIATES}", family="gamma", link="log"),
    create_large_case("Gaussian glm", sf.glm, f"y ~ {COVARIATES}", family="gaussian"),
    create_large_case("lme", sf.lme, f"correlated ~ {COVARIATES}", random="1 | subject"),
    create_large_case(
        "Repeated measures", sf.lme, "correlated ~ x0 + x1 + visit", repeated="us(visit | subject)"
    ),
    create_large_case("nls", sf.nls, "decay ~ a * exp(-k * time)", start={"a": 2, "k": 1}),
    create_large_case("wps", sf.wps, "y ~ ii(x0, x1)"),
    create_large_case("cgam", sf.cgam, "y ~ s.incr(x0) + s(x1)"),
    create_large_case("redmon", sf.redmon, "y ~ x0"),
]
