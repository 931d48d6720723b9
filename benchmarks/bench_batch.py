"""Many fits. Two processes should search 2,000 groups 1.7 times as fast as one."""

from functools import partial

import numpy as np
import pandas as pd
from harness import Case, Peer

import steadfit as sf

FORMULA = "y ~ x0 + x1 + x2 + x3"


def create_data(group_count, row_count=200):
    rng = np.random.default_rng(group_count)
    data = pd.DataFrame(rng.standard_normal((group_count * row_count, 4))).add_prefix("x")
    noise = rng.standard_normal(len(data)) + 8 * (rng.random(len(data)) < 0.05)
    return data.assign(y=data.sum(axis=1) + noise, g=np.arange(len(data)) % group_count)


def count_outliers(data, n_jobs):
    fits = sf.fit_each(sf.lm, FORMULA, data, by="g", search=True, n_jobs=n_jobs)
    return [len(search.outliers) for search in fits.searches.values()]


def compute_standard_errors(data):
    return [fit.bse["x0"] for fit in sf.fit_each(sf.lm, FORMULA, data, by="g").values()]


ONE_PROCESS = Peer(
    "one process",
    "Python",
    "from bench_batch import count_outliers",
    "answer = count_outliers(data, 1)",
    tolerance=0,
    target=1.7,
    use_same_python=True,
)
R_CODE = f"""answer <- sapply(split(data, data$g),
  function(part) coef(summary(lm({FORMULA}, part)))["x0", 2])"""
PYTHON_CODE = (
    f"answer = [smf.ols({FORMULA!r}, part).fit().bse['x0'] for _, part in data.groupby('g')]"
)

CASES = [
    Case(
        "2,000 groups of 200 rows, searched by two processes",
        partial(create_data, 2_000),
        partial(count_outliers, n_jobs=2),
        [ONE_PROCESS],
        repeat=False,  # Include the workers' startup time.
    ),
    Case(
        "200 groups of 200 rows, searched",
        partial(create_data, 200),
        partial(count_outliers, n_jobs=1),
    ),
    Case(
        "2,000 groups of 200 rows, fitted",
        partial(create_data, 2_000),
        compute_standard_errors,
        [
            Peer("R lm", "R", "", R_CODE),
            Peer("statsmodels", "Python", "import statsmodels.formula.api as smf", PYTHON_CODE),
        ],
    ),
]
