"""How often an unstructured covariance converges under heavy dropout, beside R's mmrm.

The trial has 10 visits, and missingness that grows with the visit, as in mmrm's published
benchmark. mmrm is skipped unless `Rscript` can load it.
"""

import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special
from simulation_utils import parse_run_count, print_table

import steadfit as sf

VISIT_COUNT = 10
FORMULA = "y ~ base + stratum + arm * visit"
# Deviances that differ by less belong to the same optimum.
DEVIANCE_TOLERANCE = 0.01
R_CODE = """
suppressMessages(library(mmrm))
data <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
for (trial in split(data, data$run)) {
  fit <- try(suppressWarnings(suppressMessages(
    mmrm(y ~ base + stratum + arm * visit + us(visit | id), trial))), silent = TRUE)
  cat(if (inherits(fit, "try-error")) "nan" else sprintf("%.6f", deviance(fit)), "\\n")
}
"""
# The subject count, and whether a subject who misses a visit misses all later ones.
SCENARIOS = {
    "200 subjects, missed visits": (200, False),
    "200 subjects, dropout": (200, True),
}


def create_trial(rng, subject_count, is_monotone):
    visits = np.arange(1, VISIT_COUNT + 1)
    base, stratum = rng.normal(75, 10, subject_count), rng.integers(3, size=subject_count)
    loadings = rng.standard_normal((VISIT_COUNT, 2 * VISIT_COUNT)) + 0.5
    loadings *= (np.sqrt(0.5 + visits / 2) / np.linalg.norm(loadings, axis=1))[:, None]
    errors = rng.standard_normal((subject_count, 2 * VISIT_COUNT)) @ loadings.T
    log_odds = (0.02 * base - 0.5 * stratum - 5)[:, None] + (0.4 if is_monotone else 0.5) * visits
    is_missing = rng.random(errors.shape) < special.expit(log_odds)
    if is_monotone:
        is_missing = is_missing.cumsum(axis=1) > 0
    subjects, columns = np.nonzero(~is_missing)
    return pd.DataFrame(
        {
            "id": [f"s{subject}" for subject in subjects],
            "visit": [f"v{column + 1:02}" for column in columns],
            "base": base[subjects],
            "stratum": np.array(["a", "b", "c"])[stratum[subjects]],
            "arm": np.where(subjects % 2, "drug", "placebo"),
            "y": 0.25 * visits[columns] + errors[subjects, columns],
        }
    )


def compute_deviance(trial):
    try:
        with warnings.catch_warnings(action="ignore", category=sf.SteadfitWarning):
            return sf.lme(FORMULA, trial, repeated="us(visit | id)").deviance
    except sf.SteadfitError:
        return np.nan


def compute_mmrm_deviances(trials):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "trials.csv"
        pd.concat(trial.assign(run=k) for k, trial in enumerate(trials)).to_csv(path, index=False)
        try:
            command = ["Rscript", "-e", R_CODE, str(path)]
            output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            return None
    return np.array(output.split(), dtype=float)


def simulate_scenario(name, run_count):
    trials = [
        create_trial(np.random.default_rng([5, k]), *SCENARIOS[name]) for k in range(run_count)
    ]
    final_count = np.mean([(trial["visit"] == f"v{VISIT_COUNT}").sum() for trial in trials])
    deviances = np.array([compute_deviance(trial) for trial in trials])
    row = [name, round(final_count), float(np.isfinite(deviances).mean())]
    if (peer := compute_mmrm_deviances(trials)) is None:
        return [*row, "-", "-", "-"]
    only_peer = np.isfinite(peer) & np.isnan(deviances)
    is_peer_better = peer < deviances - DEVIANCE_TOLERANCE
    return [*row, float(np.isfinite(peer).mean()), only_peer.sum(), is_peer_better.sum()]


if __name__ == "__main__":
    runs = parse_run_count(10)
    print_table(
        ["Trial", "At the last visit", "steadfit", "mmrm", "Only mmrm", "mmrm's optimum better"],
        (simulate_scenario(name, runs) for name in SCENARIOS),
    )
