"""False alarms and power of `compare_groups`. Site 0 is the one that a fault alters."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import special
from simulation_utils import parse_run_count, print_table

import steadfit as sf

ERRORS = {
    "normal": lambda rng, n: rng.standard_normal(n),
    "t3": lambda rng, n: rng.standard_t(3, n) / np.sqrt(3),
    "lognormal": lambda rng, n: (rng.lognormal(0, 1, n) - np.exp(0.5)) / 2.16,
}
FAULTS = {
    "level +2.5 SD": {"shift": 2.5},
    "spread / 10": {"scale": 0.1},
    "spread x 3": {"scale": 3.0},
    "half carried forward": {"carried_share": 0.5},
}


def generate_trial(
    rng,
    *,
    site_count=20,
    site_size=20,
    is_unequal=False,
    visit_count=1,
    errors="normal",
    level_sd=0.2,
    spread_sd=0.0,
    shift=0.0,
    scale=1.0,
    carried_share=0.0,
):
    """`latent` is the site's effect plus an error of unit variance; visits have correlation 0.7."""
    sizes = np.full(site_count, site_size)
    if is_unequal:
        sizes[1:] = np.ceil(rng.lognormal(np.log(site_size) - 0.5, 1, site_count - 1))
    sites = np.repeat(np.arange(site_count), sizes)
    noise = ERRORS[errors](rng, (len(sites), visit_count))
    for visit in range(1, visit_count):
        noise[:, visit] = 0.7 * noise[:, visit - 1] + np.sqrt(0.51) * noise[:, visit]
    noise *= np.exp(spread_sd * rng.standard_normal(site_count))[sites, None]
    noise[sites == 0] = shift + scale * noise[sites == 0]
    data = pd.DataFrame(
        {
            "site": sites,
            "id": np.arange(len(sites)),
            "arm": rng.integers(0, 2, len(sites)),
            "x": rng.standard_normal(len(sites)),
        }
    ).loc[np.repeat(np.arange(len(sites)), visit_count)]
    data = data.reset_index(drop=True).assign(visit=np.tile(np.arange(visit_count), len(sites)))
    data["effect"] = (level_sd * rng.standard_normal(site_count))[data.site]
    data["noise"] = noise.ravel() * (1 + 0.2 * data.visit)
    data["mean"] = 0.5 * data.arm + 0.4 * data.x + data.effect
    data["y"] = data["mean"] + data.noise
    is_carried = (data.site == 0) & (data.visit > 0) & (rng.random(len(data)) < carried_share)
    data["y"] = data.y.mask(is_carried).ffill()
    # Dropout, at a constant rate per visit.
    return data[data.visit < rng.geometric(0.1, len(sites))[data.id]]


def fit_linear(data, formula="y ~ arm + x", transform=np.asarray):
    return sf.lm(formula, data.assign(y=transform(data.y)))


def fit_mixed(data, transform=np.asarray, **options):
    return sf.lme("y ~ arm * C(visit) + x", data.assign(y=transform(data.y)), **options)


def fit_binary(data, formula="y ~ arm + x"):
    latent = data["mean"] - 1 + special.logit(special.ndtr(np.clip(data.noise, -7, 7)))
    return sf.glm(formula, data.assign(y=latent > 0), family="binomial")


def fit_counts(data):
    """Negative binomial counts with shape 1, which is a geometric, fitted as Poisson."""
    rate = np.log1p(np.exp(-data["mean"] - 0.7))
    counts = np.floor(-special.log_ndtr(-data.noise) / rate)
    return sf.glm("y ~ arm + x", data.assign(y=counts), family="poisson")


def fit_survival(data, **options):
    times = -special.log_ndtr(data.noise) / np.exp(data["mean"])
    limits = 0.5 + 2 * (data.id * 0.618 % 1)
    outcomes = data.assign(time=np.minimum(times, limits), status=times < limits)
    return sf.coxph("Surv(time, status) ~ arm + x", outcomes, **options)


REPEATED = {"visit_count": 4, "site_size": 10}
SCENARIOS = {
    "Normal": (fit_linear, {}),
    "Identical sites": (fit_linear, {"level_sd": 0.0}),
    "Site as a term": (partial(fit_linear, formula="y ~ arm + x + C(site)"), {}),
    "t, 3 df": (fit_linear, {"errors": "t3"}),
    "Lognormal, unequal sites": (fit_linear, {"errors": "lognormal", "is_unequal": True}),
    "Five-point scale": (partial(fit_linear, transform=lambda y: y.round().clip(-2, 2)), {}),
    "Half at a floor": (partial(fit_linear, transform=lambda y: y.clip(lower=0.25)), {}),
    "Level SD 0.5, log spread SD 0.25": (fit_linear, {"level_sd": 0.5, "spread_sd": 0.25}),
    "6 sites": (fit_linear, {"site_count": 6}),
    "100 unequal sites of 8": (fit_linear, {"site_count": 100, "site_size": 8, "is_unequal": True}),
    "4 visits, random intercept": (partial(fit_mixed, random="1 | id"), REPEATED),
    "4 visits, rounded, t, unequal": (
        partial(fit_mixed, random="1 | id", transform=lambda y: (2 * y).round()),
        REPEATED | {"errors": "t3", "is_unequal": True, "spread_sd": 0.1},
    ),
    "4 visits, unstructured": (
        partial(fit_mixed, repeated="us(visit | id)"),
        REPEATED | {"is_unequal": True, "spread_sd": 0.1},
    ),
    "4 visits, subject not given": (fit_linear, REPEATED | {"is_unequal": True}),
    "Binary": (fit_binary, {"is_unequal": True}),
    "Overdispersed counts": (fit_counts, {"is_unequal": True}),
    "Cox, stratified by site": (partial(fit_survival, strata="site"), {"is_unequal": True}),
}


def simulate_tables(name, run_count, seed, **fault):
    fit_model, options = SCENARIOS[name]
    for run_index in range(run_count):
        rng = np.random.default_rng([seed, list(SCENARIOS).index(name), run_index])
        data = generate_trial(rng, **options, **fault)
        yield sf.compare_groups(fit_model(data), data["site"]).table


def build_row(name, run_count, seed):
    row = [name, np.mean([t["flagged"].any() for t in simulate_tables(name, run_count, seed)])]
    for fault in FAULTS.values():
        is_binary = SCENARIOS[name][0] is fit_binary
        has_subjects = getattr(SCENARIOS[name][0], "func", None) is fit_mixed
        if ("carried_share" in fault and not has_subjects) or ("scale" in fault and is_binary):
            row.append("")
            continue
        tables = simulate_tables(name, run_count // 10, seed + 1, **fault)
        row.append(np.mean([table["flagged"].loc[0] for table in tables]))
    return row


if __name__ == "__main__":
    warnings.simplefilter("ignore", sf.SteadfitWarning)
    run_count = parse_run_count(500)
    rows = (build_row(name, run_count, seed=100) for name in SCENARIOS)
    print_table(["Trial", "False alarms", *FAULTS], rows)
