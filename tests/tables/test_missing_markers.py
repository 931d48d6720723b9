"""Numeric markers in `missing` match by value, whatever the storage type."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import steadfit as sf


@pytest.mark.parametrize(
    "values",
    [
        pa.array([99.9, 1, 2], pa.float32()),
        pa.array(map(Decimal, ["99.90", "1.50", "2.00"])),
        pa.array(["-99.0", "07", "2"]),
        pa.array(["-99", "a", "b"]).dictionary_encode(),
        pa.array([-99, 2**60, 2**60 + 1]),
    ],
    ids=["float32", "decimal", "text", "dictionary", "int64"],
)
def test_parquet_marker_is_missing_and_other_values_stay_distinct(values, tmp_path):
    pq.write_table(pa.table({"x": values}), tmp_path / "data.parquet")
    column = sf.read_table(tmp_path / "data.parquet", missing=["-99", "99.9", "7"])["x"]
    assert column.isna().tolist() == [True, False, False]
    assert column.nunique() == 2


def test_marker_matches_single_precision_in_stata(tmp_path):
    frame = pd.DataFrame({"x": np.array([99.9, 1, 2], np.float32)})
    frame.to_stata(tmp_path / "data.dta", write_index=False)
    column = sf.read_table(tmp_path / "data.dta", missing=["99.9"])["x"]
    assert column.isna().tolist() == [True, False, False]


def test_marker_with_exponent_matches_by_value():
    frame = sf.read_table(io.StringIO("x,y\n1.0E+30,1\n2.5,4\n"), missing=["1e30"])
    assert frame["x"].isna().tolist() == [True, False]
