"""Scoring with a saved model: `predict` beside statsmodels, and the command on large files."""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from bench_command import run_command
from harness import Case, Peer
from pyarrow.csv import CSVWriter
from pyarrow.parquet import ParquetWriter

import steadfit as sf

TEMP_DIRECTORY = tempfile.TemporaryDirectory()  # Removed when the process ends.
MODEL_PATH = Path(TEMP_DIRECTORY.name, "model.json")
TERMS = "x0 + x1 + x2 + x3 + np.log(income) + region + grade"
TRAINING_ROW_COUNT = 5_000
WRITE_ROW_COUNT = 250_000
MODELS = {
    "lm": (f"y ~ {TERMS}", {}, "smf.ols({formula}, training)"),
    "glm": (
        f"event ~ {TERMS}",
        {"family": "binomial"},
        "smf.glm({formula}, training, family=sm.families.Binomial())",
    ),
}


def simulate_data(row_count, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.standard_normal((row_count, 4))).add_prefix("x")
    y = data.sum(axis=1) + rng.standard_normal(row_count)
    regions = pd.array([f"region {k}" for k in range(10)], dtype="str")
    return data.assign(
        income=rng.lognormal(10, 1, row_count),
        region=regions.take(rng.integers(0, 10, row_count)),
        grade=pd.array(list("ABC"), dtype="str").take(rng.integers(0, 3, row_count)),
        y=y,
        event=(y > 0).astype(int),
    )


def save_model(model, data):
    formula, options, _ = MODELS[model]
    getattr(sf, model)(formula, data[:TRAINING_ROW_COUNT], **options).save(MODEL_PATH)


def create_library_case(model, row_count):
    """Both sides fit the first rows outside the timing, and predict from a data frame."""
    state = {}

    def prepare_data():
        data = simulate_data(max(row_count, TRAINING_ROW_COUNT))
        save_model(model, data)
        state.update(model=sf.load_model(MODEL_PATH), new=data[:row_count])
        return data

    formula, _, constructor = MODELS[model]
    setup = (
        "import statsmodels.api as sm, statsmodels.formula.api as smf\n"
        f"training, new = data[:{TRAINING_ROW_COUNT}], data[:{row_count}]\n"
        f"fit = {constructor.format(formula=json.dumps(formula))}.fit()"
    )
    return Case(
        f"{model} predict, {row_count:,} row{'s' * (row_count > 1)}",
        prepare_data,
        lambda _: state["model"].predict(state["new"]),
        [Peer("statsmodels", "Python", setup, "answer = fit.predict(new)")],
    )


def write_rows(name, row_count):
    """Write in parts, so that the peak memory is that of the command."""
    data = simulate_data(min(row_count, WRITE_ROW_COUNT), seed=1)
    save_model("glm", simulate_data(TRAINING_ROW_COUNT))
    path, table = str(Path(TEMP_DIRECTORY.name, name)), pa.table(data)
    with (CSVWriter if name.endswith(".csv") else ParquetWriter)(path, table.schema) as writer:
        for _ in range(row_count // len(table)):
            writer.write_table(table)
    return path


def create_command_case(extension, row_count, **options):
    output_path = str(Path(TEMP_DIRECTORY.name, f"scores.{extension}"))
    return Case(
        f"steadfit predict, {row_count:,} rows of {extension}",
        partial(write_rows, f"new.{extension}", row_count),
        lambda path: run_command("predict", str(MODEL_PATH), path, "--output", output_path),
        **options,
    )


CASES = [
    *(create_library_case(model, count) for model in MODELS for count in (1_000_000, 1)),
    create_command_case("csv", 100, max_seconds=2),
    create_command_case("csv", 2_000_000, max_megabytes=500, repeat=False),
    create_command_case("parquet", 1_000_000, max_megabytes=400, repeat=False),
    create_command_case("parquet", 10_000_000, max_megabytes=400, repeat=False),
]
