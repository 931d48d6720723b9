"""The forward search for linear models: fit, start, every step, verdict and impact."""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Case, Peer

import steadfit as sf


def create_data(row_count, covariate_count=4, outlier_fraction=0.1):
    """The first rows are shifted by eight residual SDs."""
    rng = np.random.default_rng(row_count + covariate_count)
    data = pd.DataFrame(rng.standard_normal((row_count, covariate_count))).add_prefix("x")
    shift = 8 * (np.arange(row_count) < outlier_fraction * row_count)
    return data.assign(y=data.sum(axis=1) + rng.standard_normal(row_count) + shift)


def create_class_data(row_count, level_count=20):
    data, rng = create_data(row_count), np.random.default_rng(level_count)
    frequencies = 1 / np.arange(1, level_count + 1)
    group = rng.choice(level_count, row_count, p=frequencies / frequencies.sum())
    return data.assign(y=data.y + group, g=pd.Categorical(group))


def create_tied_data(row_count):
    rng = np.random.default_rng(row_count)
    data = pd.DataFrame(rng.integers(4, size=(row_count, 2))).add_prefix("x")
    return data.assign(y=np.round(data.x0 + 0.3 * data.x1 + 3 * rng.standard_normal(row_count)))


def create_heavy_tailed_data(row_count):
    data = pd.DataFrame(np.random.default_rng(row_count).standard_t(2, (row_count, 5))).add_prefix(
        "x"
    )
    return data.assign(y=data.sum(axis=1)).drop(columns="x4")


def create_weighted_data(row_count):
    data = create_data(row_count).assign(w=np.random.default_rng(1).lognormal(size=row_count))
    mean = data.filter(like="x").sum(axis=1)
    return data.assign(y=mean + (data.y - mean) / np.sqrt(data.w))


def create_sorted_data(row_count):
    return create_data(row_count).sort_values("y")


def run_search(data):
    """Return the coefficients at the last outlier-free step, which the peers also reach."""
    formula = "y ~ " + " + ".join(data.columns.drop(["y", "w"], errors="ignore"))
    result = sf.forward_search(sf.lm(formula, data, weights="w" if "w" in data else None))
    result.impact, result.steps  # noqa: B018 (both are built on demand)
    return result.params.loc[len(data) * 9 // 10]


def run_command(cache_directory=None):
    arguments = ["lm", str(Path(__file__).parents[1] / "examples/hbk.csv"), "Y ~ X1 + X2 + X3"]
    environment = os.environ | ({"NUMBA_CACHE_DIR": cache_directory} if cache_directory else {})
    command_line = [sys.executable, "-m", "steadfit", *arguments, "--search"]
    subprocess.run(command_line, env=environment, check=True, capture_output=True)


def run_command_without_cache(_):
    with tempfile.TemporaryDirectory() as cache_directory:
        run_command(cache_directory)


FWDLM = Peer(
    "R forward::fwdlm",
    "R",
    "library(forward)",
    """set.seed(1); search <- fwdlm(y ~ x0 + x1 + x2 + x3, data, nsamp = 1000, trace = FALSE)
    answer <- search$Coefficients[nrow(search$Coefficients) - nrow(data) / 10, ]""",
    target=100,
)
NUMPY_REFIT_PEER = Peer(
    "NumPy refits, coefficients only",
    "Python",
    "",
    """
y = data.y.to_numpy()
x = np.c_[np.ones(len(y)), data.drop(columns="y")]
rows = np.arange(len(y) - 3 * x.shape[1] - 1, len(y))
for m in range(len(rows), len(y) + 1):
    part = x[rows]
    coefficients = np.linalg.solve(part.T @ part, part.T @ y[rows])
    if m == len(y) * 9 // 10:
        answer = coefficients
    if m < len(y):
        rows = np.argpartition(np.abs(y - x @ coefficients), m)[: m + 1]
""",
    target=10,
)

CASES = [
    Case("100 rows", partial(create_data, 100), run_search),
    Case("1,000 rows", partial(create_data, 1_000), run_search, [FWDLM]),
    Case("10,000 rows", partial(create_data, 10_000), run_search, [NUMPY_REFIT_PEER]),
    Case("100,000 rows", partial(create_data, 100_000), run_search),
    Case("1,000,000 rows", partial(create_data, 1_000_000), run_search, [], 15, 1_000),
    Case(
        "10,000 rows, 30 coefficients",
        partial(create_data, 10_000, 29),
        run_search,
        [replace(NUMPY_REFIT_PEER, target=2)],
    ),
    Case("100,000 rows, 30 coefficients", partial(create_data, 100_000, 29), run_search),
    Case("100,000 rows, 20 unequal levels", partial(create_class_data, 100_000), run_search),
    Case(
        "100,000 rows, 40% outliers",
        partial(create_data, 100_000, outlier_fraction=0.4),
        run_search,
    ),
    Case("100,000 rows, nearly all tied", partial(create_tied_data, 100_000), run_search),
    Case("100,000 rows, heavy tails", partial(create_heavy_tailed_data, 100_000), run_search),
    Case("100,000 weighted rows", partial(create_weighted_data, 100_000), run_search),
    Case("100,000 sorted rows", partial(create_sorted_data, 100_000), run_search),
    Case("The command on hbk", lambda: None, run_command, max_seconds=2),
    Case(
        "The same, compiling", lambda: None, run_command_without_cache, max_seconds=15, repeat=False
    ),
]
