"""Shape-constrained additive models, from a data frame to fitted values."""

from functools import partial

import numpy as np
import pandas as pd
from harness import Case, Peer
from scipy.special import expit

import steadfit as sf

FORMULA = "y ~ s.incr(a) + s.incr(b) + s.incr(c)"
SCAM_FORMULA = 'y ~ s(a, bs = "mpi") + s(b, bs = "mpi") + s(c, bs = "mpi")'


def create_data(row_count, family):
    rng = np.random.default_rng(row_count)
    data = pd.DataFrame(rng.random((row_count, 3)), columns=list("abc"))
    eta = 2 * expit(20 * (data.a - 0.5)) + 2 * data.b**3 + np.log10(1 + 9 * data.c) - 2.2
    if family == "gaussian":
        return data.assign(y=eta + 0.5 * rng.standard_normal(row_count))
    return data.assign(y=1 * (rng.random(row_count) < expit(eta)))


def create_scam_peer(family):
    code = f"answer <- fitted(scam({SCAM_FORMULA}, family = {family}, data = data))"
    return Peer("scam", "R", "library(scam)", code, None, "it has another basis and penalty", 30)


CASES = [
    Case(
        f"{row_count:,} rows, {family}",
        partial(create_data, row_count, family),
        lambda data: sf.cgam(FORMULA, data).fittedvalues,
        [create_scam_peer(family)] if row_count == 10_000 else [],
    )
    for family in ("gaussian", "binomial")
    for row_count in (10_000, 100_000, 1_000_000)
]
