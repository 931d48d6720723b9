"""Generalized linear models, from a data frame to standard errors, and their forward search."""

import warnings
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
    eta = data.sum(axis=1) * 0.4 / covariate_count**0.5 + group / level_count
    return data.assign(
        g=np.array([f"g{k:04d}" for k in range(level_count)])[group],
        count=rng.poisson(np.exp(eta)),
        event=(rng.logistic(size=row_count) < eta) * 1,
        cost=rng.gamma(0.7, np.exp(eta)) + 1e-6,
        w=rng.uniform(0.2, 5, row_count),
    )


def create_separated_data(row_count):
    """Ten of 300 levels have no event, so their estimates are infinite."""
    data = create_data(row_count, level_count=300)
    return data.assign(event=data.event * (data.g < "g0290"))


def fit_separated(data):
    with warnings.catch_warnings(action="ignore", category=sf.SteadfitWarning):
        return sf.glm("event ~ x0 + x1 + g", data, family="binomial").bse[["x0", "x1"]]


def create_glum_peer(response, columns, family, link, weights):
    scaled_weights = f"data.{weights} / data.{weights}.mean()" if weights else None
    code = f"""
model = GeneralizedLinearRegressor(
    family={family!r}, link={link!r}, alpha=0, drop_first=True, gradient_tol=1e-8)
x, y, w = data[{columns!r}], data[{response!r}], {scaled_weights}
model.fit(x, y, sample_weight=w)
answer = model.std_errors(x, y, sample_weight=w, robust=False, expected_information=True,
    dispersion={1 if family != "gamma" else None})[1:3]
answer = answer * (1 - (len(model.coef_) + 1) / len(y)) ** 0.5
"""
    setup = "from glum import GeneralizedLinearRegressor\ndata['g'] = data.g.astype('category')"
    # glum counts weights as repeats, so they are given mean 1, and its n / (n - p) is undone.
    return Peer("glum", "Python", setup, code, tolerance=1e-4)


def create_fit_case(
    name,
    data,
    response,
    family,
    link,
    columns,
    *,
    weights=None,
    r_target=2.0,
    include_glum=True,
    extra_peers=(),
):
    formula = f"{response} ~ {' + '.join(columns)}"

    def run_steadfit(data):
        return sf.glm(formula, data, family=family, link=link, weights=weights).bse[["x0", "x1"]]

    r_call = (
        f"glm({formula}, {family.replace('gamma', 'Gamma')}('{link}'), data, {weights or 'NULL'})"
    )
    code = f'answer <- coef(summary({r_call}))[c("x0", "x1"), 2]'
    # R reports the information of its penultimate iteration.
    peers = [Peer("R glm", "R", "", code, 1e-3, target=r_target)] if r_target != 0 else []
    peers += [create_glum_peer(response, columns, family, link, weights)] if include_glum else []
    return Case(name, data, run_steadfit, [*peers, *extra_peers])


def create_overdispersed_data(row_count, level_count):
    data, rng = create_data(row_count, level_count=level_count), np.random.default_rng(0)
    return data.assign(count=rng.poisson(np.exp(1 + 0.3 * data.x0) * rng.gamma(2, 0.5, row_count)))


def create_negbin_case(name, level_count):
    formula = "count ~ x0 + x1 + x2 + x3 + g"

    def run_steadfit(data):
        fit = sf.glm(formula, data, family="negbin")
        return [fit.params["x0"], fit.bse["x0"], fit.theta, fit.theta_se]

    code = f"""fit <- glm.nb({formula}, data)
answer <- c(coef(summary(fit))["x0", 1:2], fit$theta, fit$SE.theta)"""
    peer = Peer("R glm.nb", "R", "library(MASS)", code, 1e-5, target=10.0)
    data = partial(create_overdispersed_data, 100_000, level_count)
    return Case(name, data, run_steadfit, [peer])


def create_clustered_data(row_count):
    return create_data(row_count).assign(subject=np.arange(row_count) // 10)


def fit_clustered(data):
    fit = sf.glm("count ~ x0 + x1 + x2 + x3 + g", data, family="poisson", cluster="subject")
    return fit.bse[["x0", "x1"]]


def create_search_data(row_count, outlier_fraction=0.0):
    """Five columns. The first `outlier_fraction` of the rows is a masked cluster."""
    rng = np.random.default_rng(row_count)
    data = pd.DataFrame(rng.standard_normal((row_count, 4))).add_prefix("x")
    is_outlier = np.arange(row_count) < outlier_fraction * row_count
    data.loc[is_outlier, "x0"] = 2.5 + 0.2 * rng.standard_normal(is_outlier.sum())
    eta = 0.2 * data.sum(axis=1)
    return data.assign(
        count=rng.poisson(np.exp(3 + eta - 2 * is_outlier)),
        event=(rng.logistic(size=row_count) < 3 * eta) * 1,
        cost=rng.gamma(20, np.exp(eta + 2 * is_outlier)),
    )


def create_search_case(name, data, response, family, link=None, peers=(), **limits):
    def run_steadfit(data):
        fit = sf.glm(f"{response} ~ x0 + x1 + x2 + x3", data, family=family, link=link)
        result = sf.forward_search(fit)
        return result.params.iloc[-1] if result.outliers is not None else None

    return Case(name, data, run_steadfit, peers, **limits)


DEFAULT_COLUMNS = ["x0", "x1", "x2", "x3", "g"]
WIDE_COLUMNS = [f"x{k}" for k in range(100)]
FWDGLM = Peer(
    "R fwdglm",
    "R",
    "library(forward)",
    "search <- fwdglm(count ~ x0 + x1 + x2 + x3, poisson, data, trace = FALSE)\n"
    "answer <- tail(search$Coefficients, 1)",
    target=20.0,
)
VCOVCL = Peer(
    "R glm, vcovCL",
    "R",
    "library(sandwich)",
    "fit <- glm(count ~ x0 + x1 + x2 + x3 + g, poisson, data)\n"
    'answer <- sqrt(diag(vcovCL(fit, data$subject)))[c("x0", "x1")]',
    1e-3,
)

CASES = [
    create_fit_case(
        "Poisson, 1,000 rows",
        partial(create_data, 1_000),
        "count",
        "poisson",
        "log",
        DEFAULT_COLUMNS,
        r_target=None,
    ),
    create_fit_case(
        "Poisson, 1,000,000 rows, 24 columns",
        partial(create_data, 1_000_000),
        "count",
        "poisson",
        "log",
        DEFAULT_COLUMNS,
        r_target=5.0,
    ),
    create_fit_case(
        "Logit, 100,000 rows",
        partial(create_data, 100_000),
        "event",
        "binomial",
        "logit",
        DEFAULT_COLUMNS,
    ),
    create_fit_case(
        "Probit, 100,000 rows",
        partial(create_data, 100_000),
        "event",
        "binomial",
        "probit",
        DEFAULT_COLUMNS,
        include_glum=False,
    ),
    create_fit_case(
        "Skewed gamma, 100,000 weighted rows",
        partial(create_data, 100_000),
        "cost",
        "gamma",
        "log",
        DEFAULT_COLUMNS,
        weights="w",
    ),
    create_fit_case(
        "Logit, 50,000 rows, 100 covariates",
        partial(create_data, 50_000, 100),
        "event",
        "binomial",
        "logit",
        WIDE_COLUMNS,
    ),
    create_fit_case(
        "Poisson, 200,000 rows, 1,000 levels",
        partial(create_data, 200_000, level_count=1_000),
        "count",
        "poisson",
        "log",
        DEFAULT_COLUMNS,
        r_target=0,
        extra_peers=create_fixed_effects_peers("fepois", "count ~ x0 + x1 + x2 + x3 + g", 1e-4),
    ),
    Case(
        "Logit, 200,000 rows, 10 of 300 levels separated",
        partial(create_separated_data, 200_000),
        fit_separated,
    ),
    create_negbin_case("Negative binomial, 100,000 rows, 6 columns", 2),
    create_negbin_case("Negative binomial, 100,000 rows, 24 columns", 20),
    Case(
        "Poisson, 100,000 rows in 10,000 clusters",
        partial(create_clustered_data, 100_000),
        fit_clustered,
        [VCOVCL],
    ),
    create_search_case(
        "Poisson search, 1,000 rows",
        partial(create_search_data, 1_000),
        "count",
        "poisson",
        peers=[FWDGLM],
    ),
    create_search_case(
        "Gamma search, 1,000 rows", partial(create_search_data, 1_000), "cost", "gamma", "log"
    ),
    create_search_case(
        "Binary search, 1,000 rows", partial(create_search_data, 1_000), "event", "binomial"
    ),
    create_search_case(
        "Poisson search, 10,000 rows, 40% outliers",
        partial(create_search_data, 10_000, 0.4),
        "count",
        "poisson",
    ),
    create_search_case(
        "Poisson search, 100,000 rows",
        partial(create_search_data, 100_000, 0.01),
        "count",
        "poisson",
        max_seconds=60,
        repeat=False,
    ),
    create_search_case(
        "Binary search, 100,000 rows",
        partial(create_search_data, 100_000),
        "event",
        "binomial",
        max_seconds=60,
        repeat=False,
    ),
]
