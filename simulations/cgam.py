"""The error rates of the tests of `cgam` and `wps`, and the coverage of the limits of `cgam`.

python simulations/cgam.py [--runs N] [--tables terms,coverage,directions] [--cases 0,2]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit
from simulation_utils import print_table
from wps import SURFACES

import steadfit as sf

ALPHA = 0.05
FAMILY_CASES = [("gaussian", 50), ("gaussian", 500), ("binomial", 200), ("binomial", 2_000)]
FAMILY_CASES += [("poisson", 200), ("gamma", 200)]
NULL_TERMS = ["s.incr(x)", "s.conv(x)", "s.decr.conc(x)", "s(x)", "ii(x, u, numknots=5)"]
GRID = np.linspace(0.02, 0.98, 25)


def sample_response(eta, family, rng):
    if family == "binomial":
        return 1 * (rng.random(len(eta)) < expit(eta))
    if family == "poisson":
        return rng.poisson(np.exp(eta))
    if family == "gamma":
        return rng.gamma(3, np.exp(eta) / 3)
    return eta + 0.5 * rng.standard_normal(len(eta))


def compute_confounder_effect(c):
    return 2 * expit(10 * (c - 0.5)) - 1


def compute_term_p(term, family, row_count, rng, effect=0.0):
    """Test a term in x, whose correlation with a predictor that has a curved effect is 0.55."""
    c, noise, u = rng.random((3, row_count))
    x = 0.4 * c + 0.6 * noise
    y = sample_response(compute_confounder_effect(c) + effect * x**2, family, rng)
    fit = sf.cgam(f"y ~ {term} + s.incr(c)", {"x": x, "u": u, "c": c, "y": y}, family=family)
    return fit.compute_term_test(0).p


def generate_term_rows(run_count, case_indices):
    for case_index in case_indices:
        family, row_count = FAMILY_CASES[case_index]
        rng = np.random.default_rng([1, case_index])
        cases = [*((term, 0.0) for term in NULL_TERMS), (NULL_TERMS[0], 1.0)]
        p_values = [
            [compute_term_p(term, family, row_count, rng, effect) for _ in range(run_count)]
            for term, effect in cases
        ]
        yield [family, f"{row_count:,}", *np.mean(np.array(p_values) < ALPHA, axis=1)]


def compute_additive_truth(a, b, c):
    return compute_confounder_effect(a) + 4 * (b - 0.4) ** 2 + 0.5 * np.sin(6 * c) - 0.4


def generate_coverage_rows(run_count, case_indices):
    points = pd.DataFrame(np.random.default_rng(0).uniform(0.02, 0.98, (200, 3)), columns=[*"abc"])
    truth = compute_additive_truth(points.a, points.b, points.c)
    for case_index in case_indices:
        family, row_count = FAMILY_CASES[case_index]
        rng, means, effects, slopes, notes = np.random.default_rng([2, case_index]), [], [], [], []
        for _ in range(run_count):
            data = pd.DataFrame(rng.random((row_count, 3)), columns=[*"abc"])
            data["z"] = data.a + rng.standard_normal(row_count) / 2 - 0.5
            eta = compute_additive_truth(data.a, data.b, data.c) + 0.5 * data.z
            data["y"] = sample_response(eta, family, rng)
            fit = sf.cgam("y ~ s.incr(a) + s.conv(b) + s(c) + z", data, family=family)
            band = fit.predict(points.assign(z=0), interval="confidence", scale="link")
            means.append(truth.between(band["lower"], band["upper"]))
            band = fit.partial_effect("a", {"a": GRID})
            effect = compute_confounder_effect(GRID) - compute_confounder_effect(data.a).mean()
            effects.append((band["lower"] <= effect) & (effect <= band["upper"]))
            low, high = fit.conf_int().loc["z"]
            slopes.append(low <= 0.5 <= high)
            notes.append(any(note.code == "shape_contradicted" for note in fit.notes))
        rates = [np.mean(means), np.mean(means, axis=0).min(), np.mean(effects)]
        rates += [np.mean(effects, axis=0).min(), np.mean(slopes), np.mean(notes)]
        yield [family, f"{row_count:,}", *rates]


def generate_direction_rows(run_count):
    surfaces = {
        "flat": lambda a, b: 0 * a,
        "flat in b": lambda a, b: 2 * a,
        "step": lambda a, b: 2.0 * (a > 0.45),
        **{name: SURFACES[name] for name in ("sigmoid ridge", "hinge", "maximum")},
        "b reversed, slope 1": lambda a, b: 2 * a - b,
        "a peaks at 0.6": lambda a, b: b - 6 * (a - 0.6) ** 2,
    }
    for surface_index, (name, surface) in enumerate(surfaces.items()):
        rng, cells = np.random.default_rng([3, surface_index]), []
        for family, row_count in [("gaussian", 100), ("gaussian", 5_000), ("binomial", 1_000)]:
            p_values = np.empty(run_count)
            for run in range(run_count):
                a, b = rng.random((2, row_count))
                y = sample_response(surface(a, b) - 1, family, rng)
                p_values[run] = sf.wps("y ~ ii(a, b)", {"a": a, "b": b, "y": y}).direction_test()[
                    "p"
                ]
            cells.append(f"{np.mean(p_values < ALPHA):.1%} / {np.mean(p_values < 0.01):.1%}")
        yield [name, *cells]


TABLES = {
    "terms": (["Family", "n", *(f"`{t}`" for t in NULL_TERMS), "Power"], generate_term_rows),
    "coverage": (
        ["Family", "n", "Mean", "Worst point", "Effect", "Worst point", "Slope", "False note"],
        generate_coverage_rows,
    ),
    "directions": (
        ["Surface", "Gaussian, n = 100", "Gaussian, n = 5,000", "Binomial, n = 1,000"],
        lambda run_count, case_indices: generate_direction_rows(run_count),
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--tables", default=",".join(TABLES))
    parser.add_argument("--cases", default="0,1,2,3,4,5", help="indices of FAMILY_CASES")
    options = parser.parse_args()
    warnings.simplefilter("ignore", sf.SteadfitWarning)
    for table in options.tables.split(","):
        header, generate_rows = TABLES[table]
        print_table(header, generate_rows(options.runs, map(int, options.cases.split(","))))
