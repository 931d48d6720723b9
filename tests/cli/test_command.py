"""The command's standard output, output files and exit status."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import steadfit as sf

HBK_FORMULA = "Y ~ X1 + X2 + X3"
COMMAND_PREFIX = [sys.executable, "-m", "steadfit"]


def test_help_does_not_import_numpy_or_pandas():
    code = "import sys, atexit; atexit.register(lambda: print(*sys.modules)); import runpy; "
    code += "runpy.run_module('steadfit', run_name='__main__')"
    result = subprocess.run(
        [sys.executable, "-c", code, "lm", "--help"], capture_output=True, text=True
    )
    assert result.returncode == 0
    assert {"--search", "argparse"} <= set(result.stdout.split())
    assert not {"numpy", "pandas"} & set(result.stdout.split())


def test_standard_input():
    arguments = [*COMMAND_PREFIX, "lm", "-", "y ~ x", "--json"]
    result = subprocess.run(
        arguments, input=b"x;y\n1;1,5\n2;2\n3;3,5\n", capture_output=True, check=True
    )
    assert json.loads(result.stdout)["fits"][0]["params"]["x"] == pytest.approx(1)


def test_search_labels_rows_by_number_or_id(run_command):
    assert (
        "rows 1, 2, 3, 4, 5, 6, 7, 8, 9 and 10"
        in run_command("lm", "hbk", HBK_FORMULA, "--search").stdout
    )
    data = sf.datasets.load("hbk").assign(subject=[None, *(f"{k:03}" for k in range(2, 76))])
    arguments = ["--search", "--id", "SUBJECT", "--search-start", "020-029,075", "--out", "out"]
    (fit,) = run_command("lm", data, HBK_FORMULA, *arguments, "--json").fits
    assert fit["search"]["outliers"] == ["row 1", *data["subject"][1:10]]
    rows = pd.read_csv("out/rows.csv", dtype={"subject": str})
    assert rows.loc[rows["outlier"] == 1, "subject"].tolist() == fit["search"]["outliers"]
    assert pd.read_csv("out/steps.csv")["m"].min() == 11


def test_batch_tables_are_concatenated(run_command):
    data = sf.datasets.load("whiteside").rename(columns={"Insul": "fitted"})
    data.loc[3, "Temp"] = np.nan
    arguments = ["Gas ~ Temp", "--by", "fitted", "Gas ~ 1", "--out", "out", "--json"]
    fits = run_command("lm", data, *arguments).fits
    assert [fit["group"] for fit in fits] == [{"fitted": "After"}, {"fitted": "Before"}] * 2
    rows = pd.read_csv("out/rows.csv").set_index(["formula", "row"]).sort_index()
    assert rows.loc["Gas ~ 1", "fitted_"].tolist() == data["fitted"].tolist()
    means = data.groupby("fitted")["Gas"].transform("mean")
    np.testing.assert_allclose(rows.loc["Gas ~ 1", "fitted"], means)
    assert rows.index[rows["residual"].isna()].tolist() == [("Gas ~ Temp", 4)]
    assert len(pd.read_csv("out/coefficients.csv")) == 6


def test_workers_return_extra_results(run_command):
    arguments = ["Ozone ~ Wind", "Ozone ~ Temp", "--bootstrap", "20", "--json"]
    serial_fits = run_command("redmon", "airquality", *arguments).fits
    assert run_command("redmon", "airquality", *arguments, "--jobs", "2").fits == serial_fits


def test_per_formula_method_and_numbered_plots(run_command):
    arguments = ["Ozone ~ Wind", "--method", "down", "Ozone ~ Temp", "--method", "up", "--json"]
    fits = run_command(
        "redmon", "airquality", *arguments, "--plot", "p", "--plot-format", "svg"
    ).fits
    assert [fit["method"] for fit in fits] == ["down", "up"]
    assert all("<svg" in Path(f"p/{k}_steps.svg").read_text(encoding="utf-8") for k in (1, 2))


def test_partial_failure_keeps_other_fits_and_exits_with_1(run_command):
    result = run_command("lm", "hbk", "Y ~ X1", "Y ~ X9", "--json", "--report", "r.html")
    output = json.loads(result.stdout)
    assert (result.status, len(output["fits"]), output["failures"][0]["formula"]) == (
        1,
        1,
        "Y ~ X9",
    )
    assert "[Y ~ X9]: There is no column 'X9'" in result.stderr
    page = Path("r.html").read_text(encoding="utf-8")
    assert "There is no column" in page
    assert "steadfit lm data.csv" in page


def test_warnings_go_to_standard_error_and_nan_is_null(run_command):
    result = run_command("lm", pd.DataFrame({"y": [1, 2], "x": [3, 5]}), "y ~ x", "--json")
    assert result.fits[0]["pvalues"]["x"] is None
    assert result.stderr.startswith("steadfit: warning:")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Y ~ X9"], "no column 'X9'"),
        (["Y ~ X8", "Y ~ X9"], "All 2 fits failed"),
        (["Y", "~", "X1"], "in quotes"),
        ([HBK_FORMULA, HBK_FORMULA], "given twice"),
        ([HBK_FORMULA, "--serch"], "Did you mean --search?"),
        ([HBK_FORMULA, "--seed", "x"], "--seed"),
        ([HBK_FORMULA, "--id", "X1", "--id", "X2"], "more than once"),
        ([HBK_FORMULA, "--id", "name"], "no column 'name'"),
        ([HBK_FORMULA, "--by", "site"], "no column 'site'"),
        ([HBK_FORMULA, "--jobs", "0"], "not 0"),
        ([HBK_FORMULA, "--stride", "1"], "--stride requires --search"),
        ([HBK_FORMULA, "--search", "--search-start", "70-80"], "'70-80', which is no row"),
        ([HBK_FORMULA, "--plot-format", "svg"], "needs --plot"),
        ([HBK_FORMULA, "--plot", "p", "--plot-format", "wmf"], "'wmf'"),
        ([HBK_FORMULA, "--lsmeans", "X1"], "X1"),
        ([HBK_FORMULA, "--coding", "glm", "--coding", "effect"], "VARIABLE=VALUE"),
        ([HBK_FORMULA, "--report", "data.csv"], "it is the input"),
        ([HBK_FORMULA, "--report", "r.pdf"], "a report is HTML"),
        ([HBK_FORMULA, "--out", "data.csv/out"], "is a file"),
        ([HBK_FORMULA, "--blind", "X1", "--anova", "3"], "would show"),
        ([HBK_FORMULA, "--blind", "X1", "--by", "x1"], "neither can be X1"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(run_command, arguments, message):
    result = run_command("lm", "hbk", *arguments)
    assert (result.status, result.stdout) == (2, "")
    assert message in result.stderr
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


def test_a_missing_extra_gives_the_install_command(run_command, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert (
        'pip install ".[dask]"'
        in run_command("lm", "hbk", HBK_FORMULA, "--scheduler", "unused").stderr
    )


def test_blind_run_redacts_arm_labels_in_outputs_and_errors(run_command):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"arm": ["placebo", "verumax"] * 30, "y": rng.standard_normal(60)})
    data["site"] = ["a"] * 57 + ["b"] * 3
    data.loc[data.index[-3:], "arm"] = "placebo"
    data["copy"] = (data["arm"] == "verumax") * 1.0  # Aliased, so that a warning would name it.
    formula = 'y ~ copy + C(arm, ref="verumax")'
    arguments = [
        "--blind",
        "arm",
        "--by",
        "site",
        "--search",
        "--out",
        "out",
        "--report",
        "out/r.html",
    ]
    for format_flags in ([], ["--json"]):
        result = run_command(
            "lm", data, formula, *arguments[: 7 if format_flags else None], *format_flags
        )
        file_contents = "".join(path.read_text(encoding="utf-8") for path in Path("out").iterdir())
        assert (result.status, "site = b" in result.stderr) == (1, True)
        assert not any(
            arm in result.stdout + result.stderr + file_contents for arm in ("placebo", "verumax")
        )


@pytest.mark.parametrize(
    ("arguments", "expected_text", "secret_text"),
    [
        (["text ~ arm"], "text is used as a number", "high"),
        (["y ~ arm + name", "--ref", "name=x"], "ref is not a level", "PLACEBO"),
        (["y ~ arm + z"], "no column 'z'. The columns are 'arm'", "placebo"),
        (["y ~ arm", "--coding", "x"], "'reference'", "placebo"),
        (["y ~ arm", "--header", "2"], "no column 'arm'", "placebo"),
        (["y ~ arm", "--id", "name"], "row labels", "PLACEBO"),
        (["y ~ arm", "--search", "--search-start", "99"], "'99', which is no row", "called"),
        (["y ~ arm", "--search", "--stride", "0"], "stride must be at least 1", "placebo"),
        (["y ~ C(arm, ref='placebo'"], "brackets", "placebo"),
        (["y ~ arm + log(y - 6)"], "A term in y is undefined", "row 5"),
        (["y ~ arm", "--by", "y"], "would show the response", "731"),
    ],
)
def test_a_blind_error_names_its_cause_and_no_value(
    run_command, arguments, expected_text, secret_text
):
    data = pd.DataFrame({"arm": ["placebo", "verumax"] * 4, "y": [731] * 4 + [5] * 4})
    data = data.assign(name=data["arm"].str.upper(), text=[1, "high", *range(6)])
    result = run_command("lm", data, *arguments, "--blind", "arm")
    assert (result.status, expected_text in result.stderr, secret_text in result.stderr) == (
        2,
        True,
        False,
    ), result.stderr


def test_blind_read_error_redacts_cell_values(run_command):
    data = pd.DataFrame({"arm": ["a", "b", "a"], "y": ["1,234", "2,345", "3,456"]})
    result = run_command("lm", data, "y ~ arm", "--blind", "arm")
    assert "data.csv. The decimal mark is ambiguous" in result.stderr
    assert "--decimal ," in result.stderr
    assert "234" not in result.stderr


def test_predictions_are_named_by_id(run_command):
    data = pd.DataFrame({"race": ["a", "b", "c"], "x": [1, 2, 4], "y": [1, 3, 4]})
    (fit,) = run_command(
        "lm", data, "y ~ x", "--id", "RACE", "--predict", "data.csv", "--json"
    ).fits
    assert [row["row"] for row in fit["predictions"]] == ["a", "b", "c"]


def test_the_test_of_proportional_hazards_is_printed_once(run_command):
    result = run_command("coxph", "veteran", "Surv(time, status) ~ karno", "--ph-test")
    assert result.stdout.count("GLOBAL") == 1


def test_plots_go_to_the_screen_and_to_no_file(run_command, monkeypatch):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    result = run_command("lm", "hbk", HBK_FORMULA, "--plot", "screen")
    assert (result.status, "no screen" in result.stderr) == (0, True)
    figure_numbers = []
    monkeypatch.setattr(pyplot, "get_backend", lambda: "TkAgg")
    monkeypatch.setattr(pyplot, "show", lambda: figure_numbers.extend(pyplot.get_fignums()))
    run_command("lm", "hbk", HBK_FORMULA, "--plot", "screen")
    pyplot.close("all")
    assert len(figure_numbers) == len(
        sf.lm(HBK_FORMULA, sf.datasets.load("hbk")).view.build_report_charts()
    )
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


def test_ctrl_c_while_writing_exits_quietly_and_keeps_the_old_file(run_command, monkeypatch):
    def write_and_interrupt(table, stream):
        stream.write(b"half")
        signal.default_int_handler(signal.SIGINT, None)

    Path("out").mkdir()
    Path("out/fits.csv").write_text("old")
    monkeypatch.setattr("pyarrow.csv.write_csv", write_and_interrupt)
    result = run_command("lm", "hbk", HBK_FORMULA, "--out", "out")
    assert (result.status, result.stdout, result.stderr) == (130, "", "")
    assert [path.read_text() for path in Path("out").iterdir()] == ["old"]
