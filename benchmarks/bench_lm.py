"""Linear models, from a data frame to standard errors."""

from functools import partial

import numpy as np
import pandas as pd
from fixed_effects_peers import create_fixed_effects_peers
from harness import Case, Peer

import steadfit as sf


def create_data(row_count, covariate_count=4, level_count=20):
    rng = np.random.default_rng(row_count + level_count)
    data = pd.DataFrame(rng.standard_normal((row_count, covariate_count))).add_prefix("x")
    group = rng.integers(level_count, size=row_count)
    return data.assign(
        y=data.sum(axis=1) + group / level_count + rng.standard_t(3, row_count),
        g=np.array([f"g{k:04d}" for k in range(level_count)])[group],
        h=rng.choice(list("abcde"), row_count),
        w=rng.uniform(0.2, 5, row_count),
    )


def create_fit_case(name, data, formula, weights=None, target=2.0):
    def run_steadfit(data):
        return sf.lm(formula, data, weights=weights).bse[["x0", "x1"]]

    r_code = f"lm({formula}, data, weights = {weights or 'NULL'})"
    python_code = f"smf.wls({formula!r}, data, weights={'data.w' if weights else 1.0}).fit()"
    peers = [
        Peer(
            "R lm", "R", "", f'answer <- coef(summary({r_code}))[c("x0", "x1"), 2]', target=target
        ),
        Peer(
            "statsmodels",
            "Python",
            "import statsmodels.formula.api as smf",
            f"answer = {python_code}.bse[['x0', 'x1']]",
        ),
    ]
    return Case(name, data, run_steadfit, peers)


FORMULA = "y ~ x0 + x1 + x2 + x3 + g"
WIDE_FORMULA = "y ~ " + " + ".join(f"x{k}" for k in range(200))
R_TYPE3_CODE = """fit <- lm(y ~ x0 + g * h, data, contrasts = list(g = contr.sum, h = contr.sum))
answer <- c(Anova(fit, type = 3)[2:5, "F value"], summary(emmeans(fit, "g"))$emmean)"""


def compute_standard_errors(data):
    return sf.lm(FORMULA, data).bse[["x0", "x1"]]


def compute_anova_and_lsmeans(data):
    fit = sf.lm("y ~ x0 + g * h", data)
    return [*fit.anova()["F"], *fit.lsmeans("g")["estimate"]]


CASES = [
    create_fit_case("1,000 rows, 20 levels", partial(create_data, 1_000), FORMULA, target=None),
    create_fit_case(
        "100,000 weighted rows, 20 levels", partial(create_data, 100_000), FORMULA, "w"
    ),
    create_fit_case(
        "1,000,000 rows, 20 levels", partial(create_data, 1_000_000), FORMULA, target=3.0
    ),
    create_fit_case("50,000 rows, 200 covariates", partial(create_data, 50_000, 200), WIDE_FORMULA),
    Case(
        "1,000,000 rows, 1,000 levels",
        partial(create_data, 1_000_000, level_count=1_000),
        compute_standard_errors,
        create_fixed_effects_peers("feols", FORMULA),
        max_megabytes=2_000,
    ),
    Case(
        "1,000,000 rows, 100,000 levels",
        partial(create_data, 1_000_000, level_count=100_000),
        compute_standard_errors,
        create_fixed_effects_peers("feols", FORMULA, target=None),
    ),
    Case(
        "Summary, 50,000 rows, 4,990 levels",
        partial(create_data, 50_000, level_count=4_990),
        lambda data: len(str(sf.lm(FORMULA, data).summary())),
        max_seconds=1,
    ),
    Case(
        "Type III tests and LS-means, 100,000 rows, 100 cells",
        partial(create_data, 100_000),
        compute_anova_and_lsmeans,
        [Peer("R car and emmeans", "R", "library(car); library(emmeans)", R_TYPE3_CODE)],
    ),
]
