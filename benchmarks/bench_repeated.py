"""Repeated measures, from a data frame to standard errors and degrees of freedom."""

from functools import partial

import numpy as np
import pandas as pd
from harness import Case, Peer

import steadfit as sf

VISIT_COUNT = 10
FORMULA = "y ~ base + arm * visit"


def create_data(subject_count, missed_share=0.0):
    """A trial with 3% dropout at each visit, and `missed_share` of the other visits missed."""
    rng = np.random.default_rng(subject_count)
    visits = np.arange(VISIT_COUNT)
    sd = np.sqrt(1 + visits / 2)
    covariance = np.outer(sd, sd) * (0.3 + 0.7 * 0.6 ** np.abs(visits[:, None] - visits))
    errors = rng.multivariate_normal(np.zeros(VISIT_COUNT), covariance, subject_count)
    has_left = (rng.random(errors.shape) < 0.03).cumsum(axis=1) > 0
    subjects, columns = np.nonzero(~has_left & (rng.random(errors.shape) >= missed_share))
    base = rng.standard_normal(subject_count)[subjects]
    return pd.DataFrame(
        {
            "id": pd.Categorical.from_codes(subjects, [f"s{k}" for k in range(subject_count)]),
            "visit": pd.Categorical.from_codes(columns, [f"v{k}" for k in visits]),
            "arm": pd.Categorical.from_codes(subjects % 2, ["a", "b"]),
            "base": base,
            "y": 0.5 * base + 0.05 * columns * (subjects % 2) + errors[subjects, columns],
        }
    )


def fit_unstructured(data):
    fit = sf.lme(FORMULA, data, repeated="us(visit | id)", ddf="kenward-roger")
    fit.anova()
    return fit.coefficient_table()["df"]


MMRM = Peer(
    "R mmrm, Satterthwaite",
    "R",
    "library(mmrm)",
    f"answer <- coef(summary(mmrm({FORMULA} + us(visit | id), data)))[, 'df']",
    2e-3,
    target=10.0,
)
CASES = [
    Case("1,000 subjects by 10 visits", partial(create_data, 1_000), fit_unstructured, [MMRM]),
    Case("1,000 subjects, 15% missed", partial(create_data, 1_000, 0.15), fit_unstructured, [MMRM]),
    Case("10,000 subjects, 15% missed", partial(create_data, 10_000, 0.15), fit_unstructured),
    Case(
        "100,000 subjects, 15% missed",
        partial(create_data, 100_000, 0.15),
        fit_unstructured,
        max_megabytes=2_000,
        repeat=False,
    ),
    Case(
        "Search, 200 subjects by 10 visits",
        lambda: sf.lme(FORMULA, create_data(200), repeated="us(visit | id)"),
        lambda fit: len(sf.forward_search(fit).outliers),
        repeat=False,
    ),
]
