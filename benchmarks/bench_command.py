"""Every model through the command, from starting Python to the last line printed."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Case

import steadfit as sf

TEMP_DIRECTORY = tempfile.TemporaryDirectory()  # Removed when the process ends.


def write_csv(data):
    path = Path(TEMP_DIRECTORY.name, "data.csv")
    data.to_csv(path, index=False)
    return str(path)


def run_command(*arguments, **environment):
    command = [sys.executable, "-m", "steadfit", *arguments]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)


def create_search_case(model, name, *arguments, max_seconds=None):
    return Case(
        f"{model} --search, {name}",
        lambda: write_csv(sf.datasets.load(name)),
        lambda path: run_command(model, path, *arguments, "--search"),
        max_seconds=max_seconds,
    )


def write_large_csv(row_count):
    data = pd.DataFrame(np.random.default_rng(0).standard_normal((row_count, 4))).add_prefix("x")
    noise = np.random.default_rng(1).standard_normal(row_count)
    return write_csv(data.assign(y=data.sum(axis=1) + noise).round(4))


def write_grouped_csv(group_count):
    data = pd.read_csv(write_large_csv(20 * group_count))
    return write_csv(data.assign(g=data.index % group_count))


def write_wide_parquet():
    path = Path(TEMP_DIRECTORY.name, "data.parquet")
    data = pd.DataFrame(np.random.default_rng(0).standard_normal((10_000, 2_000))).add_prefix("x")
    data.rename(columns={"x4": "y"}).to_parquet(path)
    return str(path)


HBK_FORMULA = "Y ~ X1 + X2 + X3"
LARGE_FORMULA = "y ~ x0 + x1 + x2 + x3"
CASES = [
    Case("--help", lambda: None, lambda _: run_command("--help"), max_seconds=0.3),
    create_search_case("lm", "hbk", HBK_FORMULA, max_seconds=2),
    Case(
        "lm --search, hbk, nothing compiled yet",
        lambda: write_csv(sf.datasets.load("hbk")),
        lambda path: run_command(
            "lm", path, HBK_FORMULA, "--search", NUMBA_CACHE_DIR=TEMP_DIRECTORY.name
        ),
        max_seconds=15,
        repeat=False,
    ),
    create_search_case("glm", "warpbreaks", "breaks ~ wool + tension", "--family", "poisson"),
    create_search_case("lme", "orthodont", "distance ~ age", "--random", "1 | Subject"),
    create_search_case("coxph", "veteran", "Surv(time, status) ~ karno + celltype"),
    create_search_case("nls", "puromycin", "rate ~ Vm*conc/(K + conc)", "--start", "Vm=200,K=0.05"),
    create_search_case("wps", "rubber", "loss ~ dd(hard, tens)"),
    create_search_case("redmon", "cars", "dist ~ speed"),
    Case(
        "lm --out, 1,000,000 rows",
        partial(write_large_csv, 1_000_000),
        lambda path: run_command("lm", path, LARGE_FORMULA, "--out", TEMP_DIRECTORY.name),
    ),
    Case(
        "lm --by --out, 3,900 groups of 20 rows",
        partial(write_grouped_csv, 3_900),
        lambda path: run_command(
            "lm", path, LARGE_FORMULA, "--by", "g", "--out", TEMP_DIRECTORY.name
        ),
        max_seconds=15,
    ),
    Case(
        "lm, 5 of 2,000 columns of Parquet, 10,000 rows",
        write_wide_parquet,
        lambda path: run_command("lm", path, LARGE_FORMULA),
        max_seconds=2,
    ),
    Case(
        "lm --search --json, 100,000 rows",
        partial(write_large_csv, 100_000),
        lambda path: run_command("lm", path, LARGE_FORMULA, "--search", "--json"),
    ),
]
