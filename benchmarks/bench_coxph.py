"""Cox models, from a data frame to standard errors, and their forward search."""

from functools import partial

import numpy as np
import pandas as pd
from harness import Case, Peer

import steadfit as sf


def create_data(row_count, covariate_count=4, periods=0, outlier_count=0):
    rng = np.random.default_rng(row_count + covariate_count)
    data = pd.DataFrame(rng.standard_normal((row_count, covariate_count))).add_prefix("x")
    time = rng.exponential(np.exp(-data.x0 - 0.5 * data.x1))
    censoring_time = rng.exponential(4, row_count)
    data.iloc[:outlier_count, 0] = 2.5 + 0.2 * rng.standard_normal(outlier_count)
    time[:outlier_count], censoring_time[:outlier_count] = rng.uniform(3, 5, outlier_count), np.inf
    observed = np.minimum(time, censoring_time)
    return data.assign(
        time=np.ceil(observed * periods) if periods else observed,
        event=(time <= censoring_time) * 1,
        g=np.array([f"g{k:02d}" for k in range(50)])[rng.integers(50, size=row_count)],
        site=rng.integers(max(row_count // 20, 1), size=row_count),
        w=rng.uniform(0.2, 5, row_count),
    )


def create_interval_data(row_count, covariate_count=4):
    """Recurrent events: five consecutive intervals per subject, with time-varying covariates."""
    rng, shape = np.random.default_rng(row_count), (row_count // 5, 5)
    data = pd.DataFrame(rng.standard_normal((row_count, covariate_count))).add_prefix("x")
    frailty = rng.gamma(4, 1 / 4, shape[0]).repeat(5)
    gap = rng.exponential(np.exp(-0.5 * data.x0 - 0.25 * data.x1) / frailty)
    limit = rng.uniform(0.2, 2, row_count)
    length = np.minimum(gap, limit).reshape(shape) + 1e-4
    bounds = np.cumsum(np.column_stack([rng.uniform(0, 1, shape[0]), length]), axis=1)
    return data.assign(
        start=bounds[:, :-1].ravel(),
        stop=bounds[:, 1:].ravel(),
        event=(gap <= limit) * 1,
        id=np.arange(shape[0]).repeat(5),
    )


def create_level_data(row_count, level_count):
    levels = np.random.default_rng(0).integers(level_count, size=row_count)
    return create_data(row_count).assign(g=[f"g{level:03d}" for level in levels])


def build_formula(covariate_count):
    return "Surv(time, event) ~ " + " + ".join(f"x{k}" for k in range(covariate_count))


def create_fit_case(name, data, formula, target=2.0, other_peers=(), r_arguments="", **options):
    def run_steadfit(data):
        fit = sf.coxph(formula, data, **options)
        return [*fit.params.iloc[:2], *fit.bse.iloc[:2]]

    code = f"fit <- coxph({formula}{r_arguments}, data = data); "
    code += "answer <- coef(summary(fit))[1:2, c(1, 3)]"
    # R merges times that differ by less than 1e-8 of their mean, which moves the fifth digit.
    peer = Peer("R survival", "R", "library(survival)", code, 1e-4, target=target)
    return Case(name, data, run_steadfit, [peer, *other_peers])


LIFELINES = Peer(
    "lifelines",
    "Python",
    "from lifelines import CoxPHFitter; data = data[['time', 'event', 'x0', 'x1', 'x2', 'x3']]",
    "fit = CoxPHFitter().fit(data, 'time', 'event')\n"
    "answer = [*fit.params_.iloc[:2], *fit.standard_errors_.iloc[:2]]",
    1e-4,
)

# The same subset sizes as our search visits. It has no robust start and gives no verdict.
R_REFIT_CODE = f"""subset_rows <- 1:503
for (m in 503:1000) {{
  fit <- coxph({build_formula(5)}, data[subset_rows, ], x = TRUE)
  p_value <- cox.zph(fit)$table["GLOBAL", "p"]
  subset_rows <- c(subset_rows, m + 1)
}}
answer <- c(coef(fit), p_value)"""


def run_search(data, test_every_step):
    result = sf.forward_search(sf.coxph(build_formula(5), data))
    p_value = result.proportionality(None if test_every_step else len(data))["GLOBAL"].iloc[-1]
    return [*result.params.iloc[-1], p_value]


def search_formula(data, formula, unit="row", **options):
    return [*sf.forward_search(sf.coxph(formula, data, **options), unit=unit).params.iloc[-1, :2]]


FORMULA = build_formula(4)
INTERVAL_FORMULA = FORMULA.replace("time", "start, stop")
CASES = [
    create_fit_case("1,000 rows", partial(create_data, 1_000), FORMULA, None),
    create_fit_case("100,000 rows", partial(create_data, 100_000), FORMULA, 3.0, [LIFELINES]),
    create_fit_case("1,000,000 rows", partial(create_data, 1_000_000), FORMULA, 3.0),
    create_fit_case(
        "100,000 weighted rows, about 100 distinct times",
        partial(create_data, 100_000, periods=4),
        FORMULA,
        r_arguments=", weights = w, robust = FALSE",
        weights="w",
    ),
    create_fit_case(
        "100,000 rows, 5,000 strata",
        partial(create_data, 100_000),
        FORMULA,
        r_arguments=" + strata(site)",
        strata="site",
    ),
    create_fit_case(
        "50,000 rows, a class of 50 levels", partial(create_data, 50_000), f"{FORMULA} + g"
    ),
    create_fit_case(
        "10,000 rows, 200 covariates", partial(create_data, 10_000, 200), build_formula(200)
    ),
    create_fit_case(
        "Discrete ties, 2,000 rows",
        partial(create_data, 2_000, periods=40),
        FORMULA,
        r_arguments=', ties = "exact"',
        ties="discrete",
    ),
    create_fit_case(
        "100,000 start-stop rows, 20,000 clusters",
        partial(create_interval_data, 100_000),
        INTERVAL_FORMULA,
        3.0,
        r_arguments=", cluster = id",
        cluster="id",
    ),
    Case(
        "Search with the proportionality test at every step, 1,000 rows",
        partial(create_data, 1_000, 5, outlier_count=20),
        partial(run_search, test_every_step=True),
        [
            Peer(
                "R coxph and cox.zph at each step",
                "R",
                "library(survival)",
                R_REFIT_CODE,
                1e-5,
                "",
                20,
            )
        ],
    ),
    Case(
        "Search, 1,000 rows",
        partial(create_data, 1_000, 5, outlier_count=20),
        partial(run_search, test_every_step=False),
    ),
    Case(
        "Search, 100,000 rows, 2% outliers",
        partial(create_data, 100_000, 5, outlier_count=2_000),
        partial(run_search, test_every_step=False),
        max_seconds=10,
    ),
    Case(
        "Search, 2,000 rows, a class of 100 levels",
        partial(create_level_data, 2_000, 100),
        partial(search_formula, formula=f"{FORMULA} + g"),
    ),
    Case(
        "Search, 2,000 rows, 103 covariates",
        partial(create_data, 2_000, 103),
        partial(search_formula, formula=build_formula(103)),
    ),
    Case(
        "Search by row, 100,000 start-stop rows, 20,000 clusters",
        partial(create_interval_data, 100_000),
        partial(search_formula, formula=INTERVAL_FORMULA, cluster="id"),
        max_seconds=10,
    ),
    Case(
        "Search by group, 100,000 start-stop rows, 20,000 clusters",
        partial(create_interval_data, 100_000),
        partial(search_formula, formula=INTERVAL_FORMULA, unit="group", cluster="id"),
        max_seconds=10,
    ),
]
