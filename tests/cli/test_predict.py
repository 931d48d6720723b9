"""`--save` and `steadfit predict`."""

import gzip
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from saved_model_cases import CASES, TRAINING_DATA, create_new_data, fit_case, simulate_data

import steadfit as sf
from steadfit.cli import main
from steadfit.cli.scoring import batches, text_blocks

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
FORMULA = "y ~ g + center(a) + C(dose) + flag"
NEW_DATA = simulate_data(300, 5)


@pytest.fixture(autouse=True)
def use_small_batches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 9000)
    monkeypatch.setattr(batches, "PARQUET_BATCH_ROW_COUNT", 64)


@pytest.fixture
def score(capsys):
    """Return the table that `steadfit predict` prints, or its error message."""

    def run_predict(*arguments):
        capsys.readouterr()
        status = main(["predict", "model.json", *arguments])
        stdout, stderr = capsys.readouterr()
        if status:
            assert (status, stdout) == (2, "")
            return stderr
        return pd.read_csv(io.StringIO(stdout), dtype={"id": str}) if stdout else None

    return run_predict


@pytest.fixture
def fit():
    fit = sf.lm(FORMULA, TRAINING_DATA)
    fit.save("model.json")
    return fit


def save_line(*flags, text="x,y\n0,1\n1,3\n2,5\n3,7\n", formula="y ~ x"):
    Path("train.csv").write_text(text)
    assert main(["lm", "train.csv", formula, "--save", "model.json", *flags]) == 0


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("new.csv", {}),
        ("new.csv.gz", {}),
        ("new.csv", {"sep": ";", "decimal": ",", "encoding": "cp1252", "lineterminator": "\r\n"}),
        ("new.txt", {"sep": "\t", "encoding": "utf-16"}),
        ("new.csv", {"encoding": "utf-8-sig", "quoting": 1, "lineterminator": "\r"}),
        ("new.txt", {"sep": " ", "na_rep": "NA"}),
    ],
)
def test_text_in_blocks_gives_the_predictions_of_the_fit(name, options, fit, score):
    new = NEW_DATA.assign(note='5" of\nrain, "heavy"\n', id=[f"{k:04}" for k in range(300)])
    new.loc[[3, 250], "a"] = np.nan
    new.to_csv(name, index=False, **options)
    table = score(name, "--id", "id", "--interval", "prediction", "--conf-level", "0.9")
    assert table["id"].tolist() == new["id"].tolist()
    expected = fit.predict(new, interval="prediction", alpha=0.1)
    np.testing.assert_allclose(table[["fit", "lower", "upper"]], expected, 1e-12)


@pytest.mark.parametrize("has_id_index", [False, True])
def test_parquet_is_read_and_written_in_batches(has_id_index, fit, score):
    new = NEW_DATA.assign(id=pd.RangeIndex(10, 610, 2), g=NEW_DATA.g.astype("category"))
    indexed = new.drop(columns="id").set_axis(pd.RangeIndex(10, 610, 2, name="id"))
    (indexed if has_id_index else new).to_parquet("new.parquet")
    assert (
        score("new.parquet", "--id", "id", "--output", "out.parquet", "--on-error", "skip") is None
    )
    table = pd.read_parquet("out.parquet")
    assert list(table) == ["id", "fit", "reason"]
    assert table["id"].tolist() == new["id"].tolist()
    np.testing.assert_allclose(table["fit"], fit.predict(new), 1e-12)


def test_workbooks_and_standard_input_are_scored(fit, score, monkeypatch):
    NEW_DATA[:20].to_excel("new.xlsx", index=False)
    np.testing.assert_allclose(score("new.xlsx")["fit"], fit.predict(NEW_DATA[:20]), 1e-12)
    content = io.BufferedReader(io.BytesIO(gzip.compress(NEW_DATA.to_csv().encode())))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(content))
    table = score("-")
    assert table["row"].tolist() == list(range(1, 301))
    np.testing.assert_allclose(table["fit"], fit.predict(NEW_DATA), 1e-12)


def test_type_of_a_column_comes_from_the_model_and_not_from_the_block(score):
    labels = ["1.10", "1.1", "TRUE", "007", "7", "a", "b", "c", "d", "e", "Average"]
    sf.lm("y ~ C(g)", {"g": labels * 2, "y": [*range(11)] * 2}).save("model.json")
    Path("new.csv").write_text(
        "g,z\n" + "".join(f"{g},0\n" * 3000 for g in labels[:5]) + "Average,0"
    )
    np.testing.assert_allclose(
        score("new.csv")["fit"], [*np.repeat(range(5), 3000), 10], atol=1e-12
    )


def test_decimal_mark_holds_for_the_whole_file(score):
    save_line()
    Path("new.csv").write_text("x;z\n" + "0,5;a\n" * 3000 + "1.234;a\n" * 3000)
    np.testing.assert_allclose(score("new.csv")["fit"][[0, 5999]], [2, 2469])
    Path("new.csv").write_text("x\tz\n" + "1.234\ta\n" * 3000 + "0,5\ta\n" * 3000)
    assert "decimal" in score("new.csv")


def test_line_numbers_continue_across_blocks(score):
    save_line()
    lines = ["title", "", "x,z", *['1,"a\nb"'] * 4000, "2,a,surplus", "3,a"]
    Path("new.csv").write_text("\n".join(lines))
    assert "line 4004 has 3 fields" in score("new.csv")
    assert score("new.csv", "--skip", "4004")["fit"].round(9).tolist() == [3] * 4000 + [7]


def test_saved_reading_options_apply_unless_a_flag_overrides_them(score):
    text = "x;y\n0;1\n1.000;2.001\n-99;5\n2.000;4.001\n"
    save_line("--decimal", ",", "--missing", "-99", text=text)
    assert sf.load_model("model.json").read_options == {"decimal": ",", "missing": ["-99"]}
    Path("new.csv").write_text("x;z\n1.500;a\n-99;b\n")
    np.testing.assert_allclose(score("new.csv")["fit"], [3001, np.nan])
    np.testing.assert_allclose(score("new.csv", "--decimal", ".")["fit"], [4, np.nan])
    table = score("new.csv", "--decimal", ".", "--ignore-saved-options")
    np.testing.assert_allclose(table["fit"], [4, -197])
    pd.DataFrame({"x": [1.5, -99]}).to_parquet("new.parquet")
    np.testing.assert_allclose(score("new.parquet")["fit"], [4, np.nan])


def test_saved_skip_drops_a_line_of_units_but_never_a_row_of_data(score):
    save_line("--skip", "2", text="x,y\nmg,kg\n0,1\n1,3\n2,5\n")
    for text in ("x,z\nmg,\n1,a\n2,b\n", "x,z\n1,a\n2,b\n"):
        Path("new.csv").write_text(text)
        np.testing.assert_allclose(score("new.csv")["fit"], [3, 5])


def test_saved_dates_and_totals_apply(score):
    text = "x,y\n01/01/1970,1\n02/01/1970,3\n03/01/1970,5\nTotal,9\n"
    save_line("--dates", "dmy", "--totals", "drop", text=text)
    Path("new.csv").write_text("x,z\n01/02/1970,4\n11/01/1970,5\nTotal,9\n")
    np.testing.assert_allclose(score("new.csv")["fit"], [63, 21])


def test_late_error_leaves_no_output_and_skipping_gives_reasons(fit, score):
    new = NEW_DATA.astype({"a": object, "dose": object}).assign(id="=1+1")
    new.loc[290, "g"], new.loc[291, "a"], new.loc[292, "a"] = "new", "high", None
    new.loc[293, "dose"] = "none"
    new.to_csv("new.csv", index=False)
    Path("out.csv").write_text("old")
    assert "level 'new', which the fit has not seen" in score("new.csv", "--output", "out.csv")
    assert "--on-error skip" in score("new.csv")
    assert Path("out.csv").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["model.json", "new.csv", "out.csv"]
    table = score("new.csv", "--on-error", "skip", "--id", "id")
    assert table["reason"].dropna().to_dict() == {
        290: "g has the unseen level 'new'",
        291: "a is not a number",
        292: "a is missing",
        293: "dose has the unseen level 'none'",
    }
    assert set(table["id"]) == {"'=1+1"}
    expected = fit.predict(NEW_DATA).mask(table["reason"].notna())
    np.testing.assert_allclose(table["fit"], expected, 1e-12)


def test_by_saves_and_scores_a_model_for_each_group(run_command, score):
    flags = "--by", "h", "--by", "k", "--save", "model.json"
    assert run_command("lm", TRAINING_DATA, "y ~ a", *flags).status == 0
    NEW_DATA.to_csv("new.csv", index=False)
    table = score("new.csv")
    for (h, k), rows in NEW_DATA.groupby(["h", "k"]):
        fit = sf.lm("y ~ a", TRAINING_DATA[(TRAINING_DATA.h == h) & (TRAINING_DATA.k == k)])
        np.testing.assert_allclose(table["fit"][rows.index], fit.predict(rows), 1e-9)
    NEW_DATA.rename(columns={"h": "site"}).to_csv("new.csv", index=False)
    assert score("new.csv", "--by", "site", "--by", "k").equals(table)
    assert "saved by h and k" in score("new.csv", "--by", "site")


def test_clean_fit_is_saved(run_command):
    flags = "--search", "--save", "all.json", "--save-clean", "clean.json"
    assert run_command("lm", "hbk", "Y ~ X1 + X2 + X3", *flags).status == 0
    assert [sf.load_model(name).nobs for name in ("all.json", "clean.json")] == [75, 65]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--save", "data.csv"], "it is the input"),
        (["--save", "model.json", "--blind", "h"], "what --blind hides"),
        (["y ~ b", "--save", "model.json"], "one formula"),
        (["--save-clean", "model.json"], "--save-clean needs --search"),
    ],
)
def test_invalid_saving_is_refused(arguments, message, run_command):
    result = run_command("lm", TRAINING_DATA, "y ~ a + h", *arguments)
    assert (result.status, message in result.stderr) == (2, True)
    assert not Path("model.json").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["new.csv", "--output", "new.csv"], "it is the input"),
        (["new.csv", "--output", "model.json"], "it is the input"),
        (["new.csv", "--output", "out.xlsx"], "writes .csv or .parquet"),
        (["new.csv", "--id", "name"], "no column 'name'"),
        (["new.csv", "--scale", "link"], "no option 'scale'"),
        (["other.csv"], "no column 'x'. Did you mean 'xx'"),
        (["absent.csv"], "Cannot read absent.csv. It cannot be opened"),
        (["empty.csv"], "no rows of data"),
        (["bad.parquet"], "cannot be read as parquet"),
        (["bad.csv.gz"], "damaged"),
    ],
)
def test_bad_input_is_named(arguments, message, score):
    save_line()
    files = {"new.csv": "x,z\n1,2\n", "other.csv": "xx,z\n1,2\n", "empty.csv": "x,z\n"}
    for name, text in (files | {"bad.parquet": "PAR1"}).items():
        Path(name).write_text(text)
    Path("bad.csv.gz").write_bytes(gzip.compress(b"x,z\n1,2\n" * 9)[:-9])
    assert message in score(*arguments)


def test_every_model_scores_without_importing_numba():
    names = [name for name, case in CASES.items() if name == case.model]
    create_new_data().to_csv("new.csv", index=False)
    commands = []
    for name in names:
        fit_case(name).save(f"{name}.json")
        flags = ["--interval", "confidence"] * ("interval" in CASES[name].variants[1])
        commands.append(["predict", f"{name}.json", "new.csv", "--output", f"{name}.csv", *flags])
    script = (
        f"import sys; from steadfit.cli import main; assert not any(map(main, {commands}));"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    for name in names:
        expected = fit_case(name).predict(create_new_data())
        np.testing.assert_allclose(pd.read_csv(f"{name}.csv")["fit"], expected, 1e-9)


def test_invalid_option_is_not_attributed_to_the_reading_options(score):
    NEW_DATA.to_csv("new.csv", index=False)
    assert main(["lm", "new.csv", FORMULA, "--missing=-99", "--save", "model.json"]) == 0
    message = score("new.csv", "--survival", "1")
    assert "no option 'survival_times'" in message
    assert "reading options" not in message
