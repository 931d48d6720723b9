"""Reading files. A large file should take no longer than in pandas, which checks less."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Case, Peer

import steadfit as sf

TEMP_DIRECTORY = tempfile.TemporaryDirectory()  # Removed when the process ends.


def create_numeric_data(row_count):
    return pd.DataFrame(np.random.default_rng(0).standard_normal((row_count, 5))).add_prefix("x")


def create_trial_data(row_count, sites=("Zürich", "Bern", "Lyon")):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": np.arange(row_count),
            "x0": rng.standard_normal(row_count).round(4),
            "x1": np.where(
                rng.random(row_count) < 0.05, np.nan, rng.normal(0, 99, row_count).round(2)
            ),
            "count": rng.integers(99, size=row_count),
            "site": rng.choice(sites, row_count),
        }
    )


def create_read_case(name, create_data, extension="csv", target=1, **options):
    """The DataFrame passed to both implementations holds only the file's path."""
    pandas_format = {"xlsx": "excel"}.get(extension, extension)

    def write_file():
        path = Path(TEMP_DIRECTORY.name, f"data.{extension}")
        getattr(create_data(), f"to_{pandas_format}")(path, index=False, **options)
        return pd.DataFrame({"path": [str(path)]})

    def run_steadfit(data):
        frame = sf.read_table(data["path"][0])
        return [*frame.shape, frame["x0"].iloc[-1]]

    pandas_options = {key: value for key, value in options.items() if key != "quoting"}
    pandas_options |= {"engine": "calamine"} if pandas_format == "excel" else {}
    code = f"frame = pd.read_{pandas_format}(data['path'][0], **{pandas_options!r})"
    code += "\nanswer = [*frame.shape, frame['x0'].iloc[-1]]"
    peer = Peer("pandas", "Python", "", code, tolerance=1e-12, target=target, use_same_python=True)
    return Case(name, write_file, run_steadfit, [peer])


MILLION = 1_000_000
CASES = [
    create_read_case("1,000 mixed rows", lambda: create_trial_data(1_000), target=None),
    create_read_case("100,000 mixed rows", lambda: create_trial_data(100_000), target=None),
    create_read_case("1,000,000 mixed rows", lambda: create_trial_data(MILLION)),
    create_read_case("1,000,000 rows of 17 digits", lambda: create_numeric_data(MILLION)),
    create_read_case("1,000,000 rows, text quoted", lambda: create_trial_data(MILLION), quoting=2),
    create_read_case(
        "1,000,000 rows, decimal commas, Windows-1252",
        lambda: create_trial_data(MILLION),
        target=None,
        sep=";",
        decimal=",",
        encoding="cp1252",
    ),
    create_read_case(
        "1,000 rows, 2,000 columns",
        lambda: pd.DataFrame(np.random.default_rng(0).random((1_000, 2_000))).add_prefix("x"),
    ),
    create_read_case(
        "1,000,000 rows, Parquet", lambda: create_trial_data(MILLION), "parquet", 1 / 1.5
    ),
    create_read_case("20,000 rows, Excel", lambda: create_trial_data(20_000), "xlsx", target=None),
]
