"""Error against the true surface beside pyGAM's, and the coverage of 95% intervals.

python simulations/wps.py [--runs N] [--peer-runs N]

pyGAM runs under the interpreter that STEADFIT_PEER_PYTHON names, or else this one, on the first
`--peer-runs` data sets. With `--peer-runs 0` it is not needed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import steadfit as sf

NOISE_SD, SLOPE = 0.5, 0.7
SURFACES = {
    "plane": lambda a, b: 2 * a + b,
    "product": lambda a, b: 4 * a * b,
    "sigmoid ridge": lambda a, b: 3 / (1 + np.exp(-8 * (a + b - 1))),
    "hinge": lambda a, b: 4 * np.maximum(a + b - 1, 0),
    "square roots": lambda a, b: 2 * np.sqrt(a) + 2 * np.sqrt(b),
    "maximum": lambda a, b: 3 * np.maximum(a, b),
}
A, B = (axis.ravel() for axis in np.meshgrid(*[np.linspace(0.05, 0.95, 19)] * 2))
GRID = {"a": A, "b": B, "z": np.zeros(len(A))}

PYGAM_SCRIPT = """
import sys, numpy as np
from pygam import LinearGAM, l, te
inputs = np.load(sys.argv[1])
def fit(x, y, lam=0.6):
    # Where it does not converge, its default of 100 iterations takes seconds a fit.
    return LinearGAM(te(0, 1, lam=lam, constraints="monotonic_inc") + l(2), max_iter=12).fit(x, y)
def fit_tuned(x, y):
    def gcv(lam):
        return LinearGAM(te(0, 1, lam=lam) + l(2)).fit(x, y).statistics_["GCV"]
    return fit(x, y, min(np.logspace(-2, 2, 5), key=gcv))
fits = [[fitter(d[:, :3], d[:, 3]) for fitter in (fit, fit_tuned)] for d in inputs["data"]]
np.save(sys.argv[2], [[fit.predict(inputs["grid"]) for fit in pair] for pair in fits])
"""


def sample_data(surface, row_count, rng):
    a, b, z = rng.random(row_count), rng.random(row_count), rng.standard_normal(row_count)
    y = surface(a, b) + SLOPE * z + NOISE_SD * rng.standard_normal(row_count)
    return {"a": a, "b": b, "z": z, "y": y}


def compute_rmse(predictions, truth):
    return np.sqrt(np.mean((predictions - truth) ** 2, axis=-1))


def compute_pygam_rmse(samples, truth):
    """Return the RMSE with the default penalty, and with the best of five by unconstrained GCV."""
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "input.npz"), Path(directory, "output.npy")
        data = [np.column_stack(list(sample.values())) for sample in samples]
        np.savez(input_path, data=data, grid=np.column_stack(list(GRID.values())))
        python = os.environ.get("STEADFIT_PEER_PYTHON", sys.executable)
        subprocess.run(
            [python, "-c", PYGAM_SCRIPT, input_path, output_path],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        return compute_rmse(np.load(output_path), truth).mean(axis=0)


def format_table_row(case_index, name, row_count, run_count, peer_run_count):
    surface, errors, surface_coverage, slope_coverage, prediction_coverage = (
        SURFACES[name],
        [],
        [],
        [],
        [],
    )
    truth = surface(A, B)
    rng = np.random.default_rng([case_index, row_count])
    samples = [sample_data(surface, row_count, rng) for _ in range(run_count)]
    for sample in samples:
        fit = sf.wps("y ~ ii(a, b) + z", sample)
        band, (low, high) = fit.predict(GRID, interval="confidence"), fit.conf_int().loc["z"]
        errors.append(compute_rmse(band["fit"].to_numpy(), truth))
        surface_coverage.append((band["lower"] <= truth) & (truth <= band["upper"]))
        slope_coverage.append(low <= SLOPE <= high)
        new_data = sample_data(surface, 200, rng)
        band = fit.predict(new_data, interval="prediction")
        prediction_coverage.append(
            np.mean((band["lower"] <= new_data["y"]) & (new_data["y"] <= band["upper"]))
        )
    peer_errors = (
        compute_pygam_rmse(samples[:peer_run_count], truth) if peer_run_count else [np.nan] * 2
    )
    rmse_values = [np.mean(errors[: peer_run_count or run_count]), *peer_errors]
    coverage_rates = [
        np.mean(surface_coverage),
        np.mean(surface_coverage, axis=0).min(),
        np.mean(prediction_coverage),
        np.mean(slope_coverage),
    ]
    cells = [f"{value:.3f}" for value in rmse_values] + [f"{value:.1%}" for value in coverage_rates]
    return f"| {name} | {row_count:,} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--peer-runs", type=int, default=8)
    options = parser.parse_args()
    warnings.simplefilter("ignore", sf.SteadfitWarning)  # The test of directions has false alarms.
    print(
        "| Surface | n | Error | pyGAM | pyGAM, tuned | Mean covered | Worst point | "
        "New row covered | Slope covered |\n|---" + "|--:" * 8 + "|"
    )
    for case_index, name in enumerate(SURFACES):
        for row_count in (100, 1_000):
            print(
                format_table_row(case_index, name, row_count, options.runs, options.peer_runs),
                flush=True,
            )
