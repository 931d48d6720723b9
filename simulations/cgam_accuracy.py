"""The error of `cgam` against the true linear predictor, beside scam's on the same data sets.

python simulations/cgam_accuracy.py [--runs N] [--no-peer]

scam runs under the Rscript that STEADFIT_RSCRIPT names, or else the one on the PATH.
"""

import argparse
import os
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from simulation_utils import print_table

import steadfit as sf

ROW_COUNT, NOISE_SD = 1_000, 0.5
SCAM_BASES = {
    "s.incr": "mpi",
    "s.decr": "mpd",
    "s.conv": "cx",
    "s.incr.conc": "micv",
    "s.decr.conv": "mdcx",
}
# The shapes of the terms in a, b and c, and the true linear predictor. The penalty was calibrated
# on the first four.
TRUTHS = {
    "sigmoid, cubic, logarithm": (
        ("s.incr", "s.incr", "s.incr"),
        lambda a, b, c: 2 * expit(20 * (a - 0.5)) + 2 * b**3 + np.log10(1 + 9 * c) - 2.2,
    ),
    "line, hinge, no effect": (
        ("s.incr", "s.incr", "s.incr"),
        lambda a, b, c: 1.5 * a + 4 * np.maximum(b - 0.6, 0) + 0 * c - 1,
    ),
    "two steps, decay, root": (
        ("s.incr", "s.decr", "s.incr"),
        lambda a, b, c: (
            expit(30 * (a - 0.25)) + expit(30 * (a - 0.75)) + 2 * np.exp(-5 * b) + c**0.5 - 2
        ),
    ),
    "bowl, saturation, hyperbola": (
        ("s.conv", "s.incr.conc", "s.decr.conv"),
        lambda a, b, c: 6 * (a - 0.4) ** 2 + 2 * b / (b + 0.2) + 0.4 / (c + 0.2) - 2.5,
    ),
    "exponential, tanh, square": (
        ("s.incr", "s.incr", "s.decr"),
        lambda a, b, c: 0.1 * np.exp(3 * a) + np.tanh(6 * (b - 0.3)) - 1.5 * c**2 - 0.5,
    ),
    "staircase, kink, arctangent": (
        ("s.incr", "s.conv", "s.incr.conc"),
        lambda a, b, c: 2 * a + np.sin(12 * a) / 6 + 3 * abs(b - 0.5) + np.arctan(5 * c) - 2.8,
    ),
}
SCAM_SCRIPT = """
arguments <- commandArgs(TRUE)
data <- read.csv(arguments[1])
errors <- sapply(split(data, data$run), function(rows) {
  fit <- scam::scam(as.formula(arguments[2]), family = get(arguments[3]), data = rows)
  sqrt(mean((fit$linear.predictors - rows$eta)^2))
})
cat(errors)
"""


def sample_data(truth_index, family, run):
    rng = np.random.default_rng([truth_index, run])
    data = pd.DataFrame(rng.random((ROW_COUNT, 3)), columns=list("abc"))
    eta = list(TRUTHS.values())[truth_index][1](data.a, data.b, data.c)
    if family == "gaussian":
        return data.assign(run=run, eta=eta, y=eta + NOISE_SD * rng.standard_normal(ROW_COUNT))
    return data.assign(run=run, eta=eta, y=1 * (rng.random(ROW_COUNT) < expit(eta)))


def compute_errors(samples, shapes, family):
    formula = "y ~ " + " + ".join(f"{shape}({x})" for shape, x in zip(shapes, "abc", strict=True))
    with warnings.catch_warnings(action="ignore", category=sf.SteadfitWarning):
        etas = [sf.cgam(formula, data, family=family).linear_predictor for data in samples]
    return np.sqrt(np.mean((np.array(etas) - [data.eta for data in samples]) ** 2, axis=1))


def compute_scam_errors(samples, shapes, family):
    terms = (f"s({x}, bs='{SCAM_BASES[shape]}')" for shape, x in zip(shapes, "abc", strict=True))
    with tempfile.TemporaryDirectory() as directory:
        data_path, script_path = Path(directory, "data.csv"), Path(directory, "fit.R")
        pd.concat(samples).to_csv(data_path, index=False)
        script_path.write_text(SCAM_SCRIPT)
        rscript = os.environ.get("STEADFIT_RSCRIPT", "Rscript")
        command = [rscript, script_path, data_path, "y ~ " + " + ".join(terms), family]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return np.array(output.split(), dtype=float)


def generate_rows(run_count, has_peer):
    for truth_index, (name, (shapes, _)) in enumerate(TRUTHS.items()):
        for family in ("gaussian", "binomial"):
            samples = [sample_data(truth_index, family, run) for run in range(run_count)]
            errors = compute_errors(samples, shapes, family)
            peer = compute_scam_errors(samples, shapes, family) if has_peer else errors * np.nan
            standard_error = np.std(errors - peer, ddof=1) / run_count**0.5
            values = errors.mean(), peer.mean(), standard_error
            yield [name, family, *(f"{value:.4f}" for value in values)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=24)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    print_table(
        ["Truth", "Family", "cgam", "scam", "SE of the difference"],
        generate_rows(options.runs, not options.no_peer),
    )
