"""--where, --conf-level, --contrast and the flags of comparisons."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfit as sf
from steadfit.design.expressions import parse_expression
from steadfit.design.row_filter import evaluate_condition
from steadfit.errors import capture_warnings

ROWS = pd.DataFrame(
    {
        "flag": ["Y", None, "N", "Y"],
        "copy": ["Y", None, "Y", "N"],
        "blank": np.nan,
        "week": [0, 2, np.nan, 4],
    }
)


@pytest.mark.parametrize(
    ("condition", "expected_rows", "warning_count"),
    [
        ('FLAG == "Y"', [0, 3], 0),
        ('flag != "Y"', [1, 2], 0),
        ('flag == "" & blank == ""', [1], 0),
        ("flag == copy", [0, 1], 0),
        ("week > 0", [1, 3], 1),
        ("!(week > 0)", [0], 1),
        ('week > 0 | flag == "N"', [1, 2, 3], 0),
        ("!is.na(week) & week < 3", [0, 1], 0),
        ("week %in% c(0, 4)", [0, 3], 0),
        ('flag %in% c("Y", "yes")', [0, 3], 1),
    ],
)
def test_condition_handles_missing_values(condition, expected_rows, warning_count):
    with capture_warnings() as messages:
        mask = evaluate_condition(parse_expression(condition), ROWS)
    assert (np.flatnonzero(mask).tolist(), len(messages)) == (expected_rows, warning_count)


def test_where_keeps_row_numbers_and_does_not_filter_predictions(run_command):
    flags = ["--where", 'wool == "B"', "--where", "breaks < 40", "--predict", "data.csv"]
    flags += ["--json", "--out", "out", "--report", "fit.html"]
    result = run_command("lm", "warpbreaks", "breaks ~ tension", *flags)
    selected = sf.datasets.load("warpbreaks").query("wool == 'B' and breaks < 40")
    assert result.fits[0]["params"] == sf.lm("breaks ~ tension", selected).to_dict()["params"]
    assert pd.read_csv("out/rows.csv")["row"].tolist() == (selected.index + 1).tolist()
    assert len(result.fits[0]["predictions"]) == 54
    assert json.loads(result.stdout)["where"]["selected_row_count"] == len(selected)
    assert f"Rows selected: {len(selected)} of 54" in Path("fit.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--where", 'wool == "b"'], "wool is never 'b'. Its values are 'A' and 'B'"),
        (["--where", "breaks"], "is not true or false"),
        (["--where", "wool = 'A'"], "equality is written =="),
        (["--where", "wool == A"], "There is no column 'A'"),
        (["--where", 'tension != "L"', "--blind", "tension"], "shows what --blind hides"),
        (["--where", "code > 0", "--blind", "tension"], "shows what --blind hides"),
        (["--conf-level", "95"], "between 0 and 1"),
        (["--control", "L"], "--control needs --pairwise."),
        (["--pairwise", "tension", "--control", "wool=A"], "not a compared term"),
        (["--contrast", "tension[L] -"], "Cannot read the contrast"),
        (["--contrast", "tension=1,-1"], "one finite number for each level"),
    ],
)
def test_invalid_flag_is_reported(run_command, flags, message):
    data = sf.datasets.load("warpbreaks")
    data["code"] = pd.factorize(data["tension"])[0]
    result = run_command("lm", data, "breaks ~ tension", *flags)
    assert (result.status, message in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("model", "data", "arguments"),
    [
        ("glm", "birthwt", "low~C(race) --family binomial --risks race --lsmeans race"),
        ("coxph", "veteran", "Surv(time,status)~celltype --survival 30 --pairwise celltype"),
        ("nls", "puromycin", "rate~SSmicmen(conc,Vm,K) --estimate Vm/K"),
    ],
)
def test_conf_level_narrows_every_limit(run_command, model, data, arguments):
    arguments = [*arguments.split(), "--predict", "data.csv", "--interval", "confidence"]
    run_command(model, data, *arguments, "--out", "wide")
    result = run_command(model, data, *arguments, "--out", "narrow", "--conf-level", "0.8")
    assert set(re.findall(r"\d+(?=% (?:confidence )?limits)", result.stdout)) == {"80"}
    tables = {path.name: pd.read_csv(path) for path in Path("wide").iterdir()}
    names = [name for name, table in tables.items() if "lower" in table]
    assert len(names) >= 3
    for name in names:
        assert (pd.read_csv(f"narrow/{name}")["lower"] > tables[name]["lower"]).all(), name


def test_conf_level_reaches_the_plots():
    fit = sf.coxph("Surv(time, status) ~ karno", sf.datasets.load("veteran"))
    charts = fit.with_conf_level(0.8).view.build_report_charts()
    assert all("80% limits" in charts[name].description for name in ("survival", "hazard_ratios"))
    assert "95% limits" in fit.summary()


def test_comparison_flags_equal_the_python_options(run_command):
    data = sf.datasets.load("warpbreaks")[2:]
    flags = "--pairwise tension --control L --slice wool --alternative less --json"
    flags += " --lsmeans tension --margins proportional"
    (output,) = run_command("lm", data, "breaks ~ wool * tension", *flags.split()).fits
    fit = sf.lm("breaks ~ wool * tension", data)
    expected = fit.pairwise("tension", control="L", by="wool", alternative="less")
    assert_allclose(
        pd.DataFrame(output["pairwise_tension"])[["p", "upper"]], expected[["p", "upper"]]
    )
    tests = fit.slice_tests("tension", by="wool")
    assert_allclose(pd.DataFrame(output["slices_tension"])["p"], tests["p"])


def test_contrast_spellings_agree(run_command):
    spellings = [
        "tension=-1,1,0",
        "tension = -1 1 0",
        "tension[L] - tension[H]",
        "tension[T.L]",
        "5e-1*wool:tension[A:L] + .5*wool:tension[B:L] - wool:tension[A:H]"
        " + 0.5*wool:tension[A:H] - 0.5*wool:tension[B:H]",
        "tension=-1,1,0; tension=-1,0,1",
    ]
    flags = [item for text in spellings for item in ("--contrast", text)]
    (output,) = run_command("lm", "warpbreaks", "breaks ~ wool + tension", *flags, "--json").fits
    estimates = [row["estimate"] for row in output["contrasts"]]
    assert_allclose(estimates[:-1], output["params"]["tension[T.L]"])
    expected = sf.lm("breaks ~ wool + tension", sf.datasets.load("warpbreaks")).anova()
    assert output["contrast_tests"][0]["F"] == pytest.approx(expected.loc["tension", "F"])
