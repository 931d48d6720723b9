"""Write adbp.csv: a simulated blood-pressure trial with three planted faults."""

from pathlib import Path

import numpy as np
import pandas as pd

WEEKS = np.array([0, 2, 4, 8, 12])
EFFECTS = {"Placebo": -2.0, "Low dose": -6.0, "High dose": -10.0}  # In mmHg, at the last visit.
SITE_SIZES = dict(zip(range(101, 113), (9, 21, 12, 15, 27, 6, 18, 12, 15, 24, 9, 12), strict=True))
PARAMETERS = {"SYSBP": (152.0, 1.0), "DIABP": (94.0, 0.6)}  # The mean baseline and the scale.
INVENTED_SITE = 104
CARRYING_SITE = 109
MISTYPED_SUBJECT = "105-003"


def generate_subject(rng, site, number, site_effect):
    arm, sex = list(EFFECTS)[number % len(EFFECTS)], rng.choice(["F", "M"])
    weeks = WEEKS[: 1 + min(rng.geometric(0.06), len(WEEKS) - 1)]
    for parameter, (mean, scale) in PARAMETERS.items():
        base = round(mean + 10 * scale * rng.standard_normal())
        errors = 4 * rng.standard_normal() + (4 + weeks / 4) * rng.standard_normal(len(weeks))
        errors *= 0.15 if site == INVENTED_SITE else 1.0
        change = EFFECTS[arm] * np.sqrt(weeks / WEEKS[-1]) + site_effect + errors
        values = np.round(base - 0.3 * (base - mean) + scale * change).astype(int)
        values[0] = base
        for visit in range(2, len(weeks)) if site == CARRYING_SITE else ():
            values[visit] = values[visit - (rng.random() < 0.6)]
        for week, value in zip(weeks, values, strict=True):
            visit = f"Week {week}" if week else "Baseline"
            yield f"{site}-{number:03}", site, arm, sex, parameter, visit, week, value, base


def generate_trial():
    rng, rows = np.random.default_rng(1), []
    for site, size in SITE_SIZES.items():
        site_effect = rng.standard_normal()
        for number in range(1, size + 1):
            rows += generate_subject(rng, site, number, site_effect)
    columns = ["USUBJID", "SITEID", "TRTP", "SEX", "PARAMCD", "AVISIT", "AVISITN", "AVAL", "BASE"]
    data = pd.DataFrame(rows, columns=columns)
    row = data.index[(data.USUBJID == MISTYPED_SUBJECT) & (data.AVISITN == 4)][0]
    hundreds, tens, units = str(data.AVAL[row])
    data.loc[row, "AVAL"] = int(tens + hundreds + units)
    return data.assign(CHG=(data.AVAL - data.BASE).where(data.AVISITN > 0).astype("Int64"))


if __name__ == "__main__":
    generate_trial().to_csv(Path(__file__).with_name("adbp.csv"), index=False)
