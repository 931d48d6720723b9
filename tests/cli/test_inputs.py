"""The reading flags apply to the `--predict` file, and unused columns are not converted."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from steadfit.cli import main
from steadfit.tables.read import load_table
from steadfit.tables.read_options import ReadOptions


def run_prediction(directory, fit_text, new_name, *flags):
    (directory / "fit.csv").write_text(fit_text)
    arguments = ["lm", directory / "fit.csv", "y ~ x", "--predict", directory / new_name]
    assert main([*map(str, arguments), "--out", str(directory / "out"), *flags]) == 0
    return pd.read_csv(directory / "out/predictions.csv")["fit"]


@pytest.mark.parametrize("name", ["new.csv", "new.parquet"])
def test_missing_applies_to_prediction_file_but_skip_does_not(name, tmp_path):
    new_data = pd.DataFrame({"x": [2.5, -99, 1]})
    getattr(new_data, "to_" + name.split(".")[1])(tmp_path / name, index=False)
    text = "x,y\nmg,kg\n1,2\n2,4.1\n3,5.9\n4,8\n"
    predictions = run_prediction(tmp_path, text, name, "--missing=-99", "--skip=2", "--decimal=.")
    np.testing.assert_allclose(predictions, [5, np.nan, 2.03])


def test_skip_applies_to_prediction_file_that_needs_it(tmp_path):
    text = "x,y\nmg,kg\n1,2\n2,4.1\n3,5.9\n4,8\n"
    (tmp_path / "new.csv").write_text(text)
    assert len(run_prediction(tmp_path, text, "new.csv", "--skip=2")) == 4


def test_ambiguous_unused_column_does_not_stop_command(tmp_path, capsys):
    path = tmp_path / "data.csv"
    path.write_text("x;y;charge\n1;2;1,234\n2;5;2,500\n3;5;3,100\n")
    assert main(["lm", str(path), "y ~ x"]) == 0
    assert main(["lm", str(path), "y ~ charge"]) == 2
    assert "--decimal" in capsys.readouterr().err
    assert main(["lm", str(path), "y ~ chrage"]) == 2
    assert "Did you mean 'charge'" in capsys.readouterr().err


WRITERS = {
    "parquet": lambda data, path: data.set_index("subject").to_parquet(path),
    "xpt": pyreadstat.write_xport,
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
}


@pytest.mark.parametrize("extension", WRITERS)
def test_typed_file_is_read_only_in_the_used_columns(extension, tmp_path, capsys):
    data = pd.DataFrame({"subject": list("abc"), "charge": 1.5, "x": [1.0, 2, 3], "y": [2.0, 5, 5]})
    path = str(tmp_path / f"data.{extension}")
    WRITERS[extension](data, path)
    frame = load_table(path, ReadOptions(), {"x", "y"}.__contains__)
    assert list(frame.dropna(axis=1).columns.difference(["subject"])) == ["x", "y"]
    assert main(["lm", path, "y ~ x", "--id", "subject", "--out", str(tmp_path / "out")]) == 0
    rows = pd.read_csv(tmp_path / "out/rows.csv", index_col="subject")
    assert rows["fitted"].to_dict() == pytest.approx({"a": 2.5, "b": 4, "c": 5.5})
    assert main(["lm", path, "chrage ~ 1"]) == 2
    assert "Did you mean 'charge'" in capsys.readouterr().err
