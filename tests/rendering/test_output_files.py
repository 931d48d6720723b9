"""Output files are atomic, keep full precision and escape spreadsheet formulas."""

import csv
import json

import numpy as np
import pandas as pd
import pytest

from steadfit import SteadfitError
from steadfit.rendering import files
from steadfit.rendering.drawing import render_chart
from steadfit.rendering.figures import Chart


def test_csv_round_trips_floats(tmp_path):
    values = np.r_[np.random.default_rng(0).standard_normal(50), 1e300, -1e-300, np.nan]
    files.write_csv(pd.DataFrame({"x": values}), tmp_path / "new/directory/a.csv")
    loaded = pd.read_csv(tmp_path / "new/directory/a.csv", dtype=str)
    np.testing.assert_array_equal([float(text) for text in loaded["x"]], values)


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t1", "  =1", "-1+1"])
@pytest.mark.parametrize("dtype", [object, "category", "string"])
def test_csv_escapes_formulas_in_cells_headers_and_labels(tmp_path, text, dtype):
    index = pd.Index([text, "-1.5"], name=text)
    frame = pd.DataFrame({text: pd.array([text, "a=b"], dtype=dtype), "x": [-1, -2]}, index=index)
    files.write_csv(frame, tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as stream:
        rows = list(csv.reader(stream))
    escaped = f"'{text}"
    assert rows == [[escaped, escaped, "x"], [escaped, escaped, "-1"], ["-1.5", "a=b", "-2"]]


def test_json_serializes_non_finite_values_as_null():
    value = {"a": [np.nan, np.float32("inf"), pd.NA], 1: pd.DataFrame({"p": [0.1]}, index=["x"])}
    assert json.loads(files.serialize_json(value)) == {"a": [None] * 3, "1": {"x": {"p": 0.1}}}


def test_failed_write_preserves_target_and_removes_temporary_file(tmp_path):
    def write_partially():
        with files.open_atomic(tmp_path / "a.txt") as stream:
            stream.write(b"half")
            raise OSError(28, "No space left on device")

    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(SteadfitError, match="No space left"):
        write_partially()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_input_is_not_overwritten_through_link(tmp_path, link):
    source = tmp_path / "in.csv"
    source.write_text("data")
    getattr(tmp_path / "out.csv", link)(source)
    with pytest.raises(SteadfitError, match="it is the input"):
        files.write_text("new", tmp_path / "out.csv", inputs=[source])
    assert source.read_text() == "data"


@pytest.mark.parametrize(
    ("name", "is_directory", "cause"),
    [
        ("file/a.csv", False, "is a file, not a directory"),
        ("file", True, "not a directory"),
        (".", False, "it is a directory"),
        ("a" * 300, False, "too long"),
    ],
)
def test_unwritable_path_raises_with_cause(tmp_path, name, is_directory, cause):
    (tmp_path / "file").touch()
    with pytest.raises(SteadfitError, match=cause):
        files.validate_output_path(tmp_path / name, is_directory=is_directory)


def test_path_validation_creates_no_files(tmp_path):
    files.validate_output_path(tmp_path / "a/b/c.html")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("file_format", "magic_bytes"),
    [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF"), ("ps", b"%!PS")],
)
def test_figure_format_follows_suffix(tmp_path, file_format, magic_bytes):
    figure = render_chart(Chart("Line", "", lambda canvas: canvas.create_panel().plot([1, 2])))
    files.write_figure(figure, tmp_path / f"a.{file_format}")
    assert (tmp_path / f"a.{file_format}").read_bytes().startswith(magic_bytes)
    with pytest.raises(SteadfitError, match="'png', 'svg'"):
        files.write_figure(figure, tmp_path / "a.wmf")
