"""Mixed models, from a data frame to standard errors, and their searches."""

from functools import partial

import numpy as np
import pandas as pd
from harness import Case, Peer

import steadfit as sf


def create_data(row_count, group_count, item_count=50, covariate_count=4, is_irregular=False):
    """With `is_irregular`: very unequal groups in sorted order, heavy tails and weights."""
    rng = np.random.default_rng(row_count + group_count)
    data = pd.DataFrame(rng.standard_normal((row_count, covariate_count))).add_prefix("x")
    g, item = rng.integers(group_count, size=row_count), rng.integers(item_count, size=row_count)
    noise, w = rng.standard_normal(row_count), np.ones(row_count)
    if is_irregular:
        g, w = (
            np.sort((group_count * rng.random(row_count) ** 4).astype(int)),
            rng.uniform(0.2, 5, row_count),
        )
        noise = rng.standard_t(3, row_count) / np.sqrt(w)
    intercept, slope, sites = rng.standard_normal((3, group_count))
    y = data.sum(axis=1) + intercept[g] + noise
    return data.assign(
        y=y,
        sloped=y + (0.5 * slope + 0.2 * intercept)[g] * data.x0,
        nested=y + sites[g // 20],
        crossed=y + 0.7 * rng.standard_normal(item_count)[item],
        g=g,
        site=g // 20,
        item=item,
        w=w,
    )


def build_fixed_formula(response, covariate_count=4):
    return f"{response} ~ " + " + ".join(f"x{k}" for k in range(covariate_count))


def create_fit_case(name, data, formula, random, weights=None, target=2.0, other_peers=()):
    def run_steadfit(data):
        return sf.lme(formula, data, random=random, weights=weights).bse

    lmer_formula = formula + "".join(f" + ({term})" for term in random)
    # Without its check of the derivatives, lme4 is at its fastest.
    options = f"weights = {weights or 'NULL'}, control = lmerControl(calc.derivs = FALSE)"
    code = f"answer <- sqrt(diag(as.matrix(vcov(lmer({lmer_formula}, data, {options})))))"
    peer = Peer("R lme4", "R", "library(lme4)", code, 1e-3, target=target)
    return Case(name, data, run_steadfit, [peer, *other_peers])


STATSMODELS = Peer(
    "statsmodels",
    "Python",
    "import statsmodels.formula.api as smf",
    f"answer = smf.mixedlm({build_fixed_formula('y')!r}, data, groups='g').fit().bse_fe",
    1e-3,
)
MIXEDLM_RS = Peer(
    "mixedlm-rs",
    "Python",
    "from mixedlm_rs import mixedlm",
    f"answer = mixedlm({build_fixed_formula('y')!r}, data, groups='g').fit().bse_fe",
    1e-3,
    target=2.0,
)
LMERTEST = Peer(
    "R lmerTest",
    "R",
    "library(lmerTest)",
    f"answer <- coef(summary(lmer({build_fixed_formula('sloped')} + (x0 | g), data)))[1:2, 'df']",
    1e-3,
)


def compute_satterthwaite_df(data):
    return (
        sf.lme(build_fixed_formula("sloped"), data, random="x0 | g")
        .coefficient_table()["df"]
        .iloc[:2]
    )


create_default_data = partial(create_data, 100_000, 2_000)
CASES = [
    create_fit_case(
        "Intercept, 1,000 rows, 50 groups",
        partial(create_data, 1_000, 50),
        build_fixed_formula("y"),
        ["1 | g"],
    ),
    create_fit_case(
        "Intercept, 100,000 rows, 2,000 groups",
        create_default_data,
        build_fixed_formula("y"),
        ["1 | g"],
        target=5.0,
        other_peers=[STATSMODELS, MIXEDLM_RS],
    ),
    create_fit_case(
        "Intercept, 1,000,000 rows, 200,000 groups",
        partial(create_data, 1_000_000, 200_000),
        build_fixed_formula("y"),
        ["1 | g"],
        other_peers=[MIXEDLM_RS],
    ),
    create_fit_case(
        "Slopes, 100,000 rows, 2,000 groups",
        create_default_data,
        build_fixed_formula("sloped"),
        ["1 + x0 | g"],
    ),
    create_fit_case(
        "Nested, 100,000 rows, 100 sites",
        create_default_data,
        build_fixed_formula("nested"),
        ["1 | site/g"],
    ),
    create_fit_case(
        "Crossed, 100,000 rows, 2,000 by 50 levels",
        create_default_data,
        build_fixed_formula("crossed"),
        ["1 | g", "1 | item"],
    ),
    create_fit_case(
        "Crossed, 50,000 rows, 2,000 by 800 levels",
        partial(create_data, 50_000, 2_000, 800),
        build_fixed_formula("crossed"),
        ["1 | g", "1 | item"],
    ),
    create_fit_case(
        "Unequal sorted groups, weights, heavy tails, 100,000 rows",
        partial(create_default_data, is_irregular=True),
        build_fixed_formula("y"),
        ["1 | g"],
        "w",
    ),
    create_fit_case(
        "100 covariates, 20,000 rows",
        partial(create_data, 20_000, 500, covariate_count=100),
        build_fixed_formula("y", 100),
        ["1 | g"],
    ),
    Case(
        "Satterthwaite's df, slopes, 20,000 rows",
        partial(create_data, 20_000, 500),
        compute_satterthwaite_df,
        [LMERTEST],
    ),
]


def create_contaminated_data(row_count, group_count):
    data = create_data(row_count, group_count)
    data.loc[: row_count // 50 - 1, "y"] += 8
    return data


def run_search(data, unit="row", response="y", random="1 | g"):
    fit = sf.lme(build_fixed_formula(response), data, random=random)
    return sf.forward_search(fit, unit=unit).params.iloc[-1]


# The same steps as ours, from half the rows on, but with no start, ranking or verdict.
R_REFIT_CODE = f"""rows <- order(abs(resid(lm({build_fixed_formula("y")}, data))))
for (m in 528:1000) fit <- lme({build_fixed_formula("y")}, data[rows[1:m], ], ~ 1 | g)
answer <- fixef(fit)"""

CASES += [
    Case(
        "Search, 1,000 rows, 50 groups",
        partial(create_contaminated_data, 1_000, 50),
        run_search,
        [Peer("R nlme, a refit a step", "R", "library(nlme)", R_REFIT_CODE, 1e-4, target=20.0)],
    ),
    Case(
        "Search with slopes, 1,000 rows",
        partial(create_data, 1_000, 50),
        partial(run_search, response="sloped", random="1 + x0 | g"),
    ),
    Case(
        "Search by group, 10,000 rows, 200 groups",
        partial(create_data, 10_000, 200),
        partial(run_search, unit="group"),
    ),
    Case(
        "Search, 100,000 rows, 2,000 groups",
        partial(create_contaminated_data, 100_000, 2_000),
        run_search,
        max_seconds=60,
        repeat=False,
    ),
    Case(
        "Search by group, 100,000 rows, 2,000 groups",
        create_default_data,
        partial(run_search, unit="group"),
        max_seconds=60,
        repeat=False,
    ),
]
