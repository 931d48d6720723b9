"""How often the fan picks the true power, and how often added-variable t tests reject a true null.

python simulations/fan.py [--runs N]
"""

import numpy as np
from simulation_utils import parse_run_count, print_table

import steadfit as sf


def simulate_fit(row_count, power, outlier_count, rng):
    """On the true scale only x has an effect. The first `outlier_count` responses are cut to 5%."""
    x, z = rng.uniform(-1, 1, (2, row_count))
    scaled = 1 + 0.6 * x + 0.06 * rng.standard_normal(row_count)
    y = scaled ** (1 / power) if power else np.exp(2 * scaled)
    y[:outlier_count] /= 20
    return sf.lm("y ~ x + z", {"x": x, "z": z, "y": y})


def generate_fan_rows(run_count):
    for row_count in (50, 200):
        for outlier_count in (0, row_count // 10):
            rng, is_correct = np.random.default_rng([row_count, outlier_count]), []
            for run in range(run_count):
                power = (-1, -0.5, 0, 0.5, 1)[run % 5]
                fan = sf.fan_search(simulate_fit(row_count, power, outlier_count, rng))
                is_correct.append([fan.best == power, fan.scores.iloc[-1].abs().idxmin() == power])
            yield row_count, outlier_count, *np.mean(is_correct, axis=0)


def generate_added_variable_rows(run_count):
    rng, steps = np.random.default_rng(0), [50, 75, 100]
    t_values = []
    for _ in range(run_count):
        fit = simulate_fit(100, 1, 0, rng)
        added = sf.added_variable_search(fit, coefficients=["z"]).tvalues
        t_values.append(
            [table.loc[steps, "z"] for table in (added, sf.forward_search(fit).tvalues)]
        )
    for m, rejection_rates in zip(steps, np.mean(np.abs(t_values) > 2, axis=0).T, strict=True):
        yield m, *rejection_rates


if __name__ == "__main__":
    run_count = parse_run_count(100)
    print_table(
        ["n", "Outliers", "`best` is correct", "Minimum full-data score is correct"],
        generate_fan_rows(run_count),
    )
    header = ["m, of 100", "Added-variable t beyond ±2", "Ordinary t beyond ±2"]
    print_table(header, generate_added_variable_rows(4 * run_count))
