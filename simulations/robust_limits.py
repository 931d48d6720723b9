"""Coverage of robust, negative binomial and Firth limits, and the size of robust joint tests.

python simulations/robust_limits.py [--runs N]

In every scenario the true coefficient of `arm` is the constant `EFFECT`.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import special
from simulation_utils import parse_run_count, print_table

import steadfit as sf

EFFECT = 0.5
FORMULA = "y ~ arm + x"


def simulate_unequal_variances(rng, row_count):
    """A quarter of the rows are treated, and their SD is three times that of the others."""
    arm, x = (np.arange(row_count) % 4 == 0) * 1, rng.normal(size=row_count)
    y = EFFECT * arm + x + rng.normal(size=row_count) * (1 + 2 * arm)
    return partial(sf.lm, FORMULA, {"y": y, "arm": arm, "x": x})


def simulate_overdispersed_counts(rng, row_count, family="poisson"):
    arm, x = np.arange(row_count) % 2, rng.normal(size=row_count)
    y = rng.poisson(np.exp(1 + EFFECT * arm + 0.3 * x) * rng.gamma(2, 0.5, row_count))
    return partial(sf.glm, FORMULA, {"y": y, "arm": arm, "x": x}, family=family)


def simulate_cluster_trial(rng, cluster_count, family="gaussian"):
    """Clusters of 4 to 30 rows are assigned to arms. A fifth of the variance is between them."""
    site = np.repeat(np.arange(cluster_count), rng.integers(4, 31, cluster_count))
    data = pd.DataFrame({"site": site, "arm": site % 2, "x": rng.normal(size=len(site))})
    data["region"] = np.array(list("abcd"))[site // 2 % 4]
    effects, eta = 0.5 * rng.normal(size=cluster_count)[site], EFFECT * data.arm + 0.3 * data.x
    if family == "gaussian":
        return partial(sf.lm, data=data.assign(y=eta + effects + rng.normal(size=len(site))))
    return partial(sf.glm, data=data.assign(y=rng.poisson(np.exp(eta + effects))), family=family)


def simulate_rare_events(rng, row_count):
    arm, x = np.arange(row_count) % 2, rng.normal(size=row_count)
    y = rng.random(row_count) < special.expit(-2.5 + EFFECT * arm + x)
    return partial(sf.glm, FORMULA, {"y": y * 1, "arm": arm, "x": x}, family="binomial")


def covers_effect(fit, **options):
    lower, upper = fit.conf_int(**options).loc["arm"]
    return bool(lower <= EFFECT <= upper)


def estimate_rates(scenario, checks, run_count):
    """Return the share of data sets for which each of `checks` holds."""
    fitters = (scenario(np.random.default_rng([16, index])) for index in range(run_count))
    return np.mean([[check(fitter) for check in checks] for fitter in fitters], axis=0).tolist()


def main():
    warnings.simplefilter("ignore", sf.SteadfitWarning)
    run_count, types = parse_run_count(400), ["HC0", "HC1", "HC2", "HC3"]
    checks = [lambda fit, name=name: covers_effect(fit(cov_type=name)) for name in [None, *types]]
    scenarios = {
        "Unequal variances": simulate_unequal_variances,
        "Overdispersed counts, as Poisson": simulate_overdispersed_counts,
    }
    print_table(
        ["Coverage of 95% limits", "Rows", "Model-based", *types],
        (
            [name, count, *estimate_rates(partial(scenario, row_count=count), checks, run_count)]
            for name, scenario in scenarios.items()
            for count in (40, 400)
        ),
    )
    variants = [{}, *({"cluster": "site", "cov_type": name} for name in (None, "HC2", "HC3"))]
    checks = [lambda fit, item=item: covers_effect(fit(FORMULA, **item)) for item in variants]
    checks += [
        lambda fit, item=item: fit("y ~ arm + x + region", **item).anova()["p"]["region"] < 0.05
        for item in variants[1:3]
    ]
    header = ["Model-based", "Default", "HC2", "HC3", "Size, default", "Size, HC2"]
    trials = {
        (family, count): partial(simulate_cluster_trial, cluster_count=count, family=family)
        for family in ("gaussian", "poisson")
        for count in (10, 24, 60)
    }
    print_table(
        ["Response", "Clusters", *header],
        ([*key, *estimate_rates(trial, checks, run_count)] for key, trial in trials.items()),
    )
    checks = [
        lambda fit, method=method: covers_effect(fit(), method=method)
        for method in ("wald", "profile")
    ]
    scenarios = {
        "Negative binomial, 40 rows": lambda rng: simulate_overdispersed_counts(rng, 40, "negbin"),
        "Firth, 40 rows": lambda rng: partial(simulate_rare_events(rng, 40), method="firth"),
    }
    print_table(
        ["Estimator", "Wald", "Profile"],
        ([name, *estimate_rates(item, checks, run_count)] for name, item in scenarios.items()),
    )


if __name__ == "__main__":
    main()
