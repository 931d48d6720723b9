"""A reader with every blind output and the data without the arm learns nothing of the treatment."""

import io
import json
import pickle
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import steadfit as sf
from steadfit.cli import main
from steadfit.models.base import Fit
from steadfit.notes import Note
from steadfit.views.blinding.guards import are_flags_concentrated, find_treatment

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")

ARMS = ["placebo", "verumax", "verumin"]
ROW_COUNT = 120
OUTLIER_LABEL = "SUBJ007"
LABEL_PATTERN = r"SUBJ\d{3}"
# For each model: the formula, the Python options and the equivalent flags.
MODELS = {
    "lm": ("score ~ arm + x", {}, []),
    "glm": ("count ~ arm + x", {"family": "poisson"}, ["--family", "poisson"]),
    "lme": ("score ~ arm + x", {"random": "1 | site"}, ["--random", "1 | site"]),
    "coxph": ("Surv(time, status) ~ arm + x", {}, []),
    "nls": (
        "score ~ a*exp(b*x) + c*arm",
        {"start": {"a": 20, "b": 0.1, "c": 1}},
        ["--start", "a=20,b=0.1,c=1"],
    ),
    "redmon": ("score ~ arm", {}, []),
    "cgam": ("score ~ s.incr(x) + s(z) + arm", {}, []),
    "wps": ("score ~ ii(x, z) + arm", {}, []),
}


def simulate_two_arm_trial():
    """Whole-number scores with an effect near 1 SD, and one gross error in each response."""
    rng = np.random.default_rng(2)
    arm = rng.permutation(np.arange(ROW_COUNT) % 2)
    x, z = rng.uniform(-1.5, 1.5, (2, ROW_COUNT))
    x[7] = 1.4
    data = pd.DataFrame({"id": [f"SUBJ{k:03}" for k in range(ROW_COUNT)], "arm": arm})
    data = data.assign(x=x, z=z, site=np.arange(ROW_COUNT) // 12, status=1)
    data["score"] = (20 + 4 * arm + x + 4 * rng.standard_normal(ROW_COUNT)).round()
    data["count"] = rng.poisson(np.exp(2 + 0.2 * arm + 0.2 * x))
    data["time"] = rng.exponential(np.exp(-0.6 * arm - 2 * x))
    data.loc[7, ["score", "count", "time"]] = [85, 70, 2 * data["time"].max()]
    return data


def simulate_three_arm_trial(effect=0.0, row_count=90):
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"arm": np.resize(ARMS, row_count), "x": rng.standard_normal(row_count)})
    data["dose"] = data["arm"].map(dict(zip(ARMS, [0, 37, 74], strict=True)))
    data["y"] = data["x"] + rng.standard_normal(row_count) + effect * (data["arm"] == "verumax")
    data.loc[[9, 10], "y"] += [35, -11]
    return data.assign(w=rng.uniform(0.5, 2, row_count), site=np.arange(row_count) // 9)


def render_text(view):
    tables = [frame.to_csv() for frame in view.tables().values()]
    texts = [view.summary(), view._repr_html_(), repr(view), str(view.to_dict()), str(vars(view))]
    return "\n".join([*texts, *tables, pickle.dumps(view).decode("latin-1")])


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Return a function that runs the command and returns its streams and files by name."""

    def collect_outputs(model, data, *flags):
        directory = tmp_path / str(len(list(tmp_path.iterdir())))
        directory.mkdir()
        monkeypatch.chdir(directory)
        data.to_csv("trial.csv", index=False)
        status = main([model, "trial.csv", *flags])
        Path("trial.csv").unlink()
        paths = sorted(path for path in Path().rglob("*") if path.is_file())
        outputs = {path.as_posix(): path.read_bytes().decode("latin-1") for path in paths}
        stdout, stderr = capsys.readouterr()
        return outputs | {"status": str(status), "stdout": stdout, "stderr": stderr}

    return collect_outputs


@pytest.mark.parametrize("model", MODELS)
def test_outputs_cannot_distinguish_allocations_or_effects(model, run_command):
    """Three trials differ only in the arm column, so any recovery gives one answer for them all."""
    formula, options, model_flags = MODELS[model]
    data = simulate_two_arm_trial()
    shuffled = np.random.default_rng(0).permutation(data["arm"])
    trials = [data, data.assign(arm=1 - data["arm"]), data.assign(arm=shuffled)]
    flags = [formula, *model_flags, "--search", "--blind", "arm", "--id", "id", "--json"]
    flags += ["--out", "out", "--report", "r.html", "--plot", "plots"]
    outputs, full_summaries = [], set()
    for trial in trials:
        fit = getattr(sf, model)(formula, trial.set_index("id"), **options)
        views = {"fit": fit.blinded("arm"), "search": sf.forward_search(fit).blinded("arm")}
        texts = {name: render_text(view) for name, view in views.items()}
        outputs.append(run_command(model, trial, *flags) | texts)
        full_summaries.add(str(fit.summary()))
    assert len(full_summaries) == len(trials)
    assert {"out/flagged.csv", "r.html", "plots/counts.png"} < outputs[0].keys()
    assert set(re.findall(LABEL_PATTERN, "".join(outputs[0].values()))) == {OUTLIER_LABEL}
    assert OUTLIER_LABEL not in outputs[0]["fit"]
    for name, expected in outputs[0].items():
        assert [output[name] == expected for output in outputs] == [True] * len(trials), name


def recover_allocation(outputs, data):
    """The best accuracy of splitting the rows at the mean of `score` less a published column."""
    candidates = [pd.Series(0.0, data.index)]
    for name, text in outputs.items():
        if name.endswith(".csv") and "id" in (table := pd.read_csv(io.StringIO(text))):
            columns = table.set_index("id").select_dtypes("number").reindex(data.index).fillna(0)
            candidates += [values for _, values in columns.items()]
    fitted_values = [data["score"] - residuals for residuals in candidates]
    matches = [((values > values.mean()) == data["arm"]).mean() for values in fitted_values]
    return max(max(matches), 1 - min(matches))


def test_subtracting_residuals_recovers_the_arms_only_without_blinding(run_command):
    data = simulate_two_arm_trial()
    flags, indexed = ["score ~ arm", "--search", "--id", "id", "--out", "out"], data.set_index("id")
    assert recover_allocation(run_command("lm", data, *flags), indexed) == 1
    blind_outputs = run_command("lm", data, *flags, "--blind", "arm")
    assert recover_allocation(blind_outputs, indexed) == recover_allocation({}, indexed) < 0.8


@pytest.mark.parametrize("plot_format", ["svg", "pdf", "ps", "eps"])
def test_a_fit_without_a_search_names_no_row(plot_format, run_command):
    flags = ["--id", "id", "--out", "out", "--plot", "plots", "--plot-format", plot_format]
    outputs = run_command("lm", simulate_two_arm_trial(), "score ~ arm", "--blind", "arm", *flags)
    assert outputs["status"] == "0"
    assert f"plots/counts.{plot_format}" in outputs
    assert not re.search(LABEL_PATTERN, "".join(outputs.values()))


def test_a_constant_added_to_one_arm_changes_nothing_shown():
    fits = [sf.lm("y ~ arm * x", simulate_three_arm_trial(k), weights="w") for k in (0, -731.5)]
    first, second = (render_text(sf.forward_search(fit).blinded("arm")) for fit in fits)
    assert first == second


def test_the_size_of_the_effect_does_not_change_the_start():
    rng = np.random.default_rng([1, 2])  # Data on which a start begun at the median differs.
    data = pd.DataFrame({"arm": ARMS[:2] * 40, "x": rng.standard_normal(80)})
    y = data["x"] + rng.standard_normal(80) + 15 * (data.index == 9)
    first, second = (
        sf.forward_search(sf.lm("y ~ arm + x", data.assign(y=y + effect * (data.index % 2))))
        for effect in (0, 731.5)
    )
    assert first.start == second.start


def test_a_flagged_row_has_only_a_label_a_size_and_a_reason():
    view = sf.forward_search(sf.lm("y ~ arm + x", simulate_three_arm_trial(3))).blinded("ARM")
    assert view.to_dict()["flagged"] == [
        {"label": 9, "size": "extreme", "reason": "response"},
        {"label": 10, "size": "large", "reason": "response"},
    ]
    assert {name: list(table) for name, table in view.tables().items()} == {
        "flagged": ["size", "reason"]
    }


def test_the_order_of_the_file_is_not_shown():
    data = simulate_three_arm_trial().set_index("site", append=True)
    data.iloc[40, data.columns.get_loc("y")] += 10
    first, second = (
        sf.forward_search(sf.lm("y ~ arm + x", rows)).blinded("arm") for rows in (data, data[::-1])
    )
    assert first.outliers == [(9, 1), (10, 1), (40, 4)]
    assert (first.summary(), first.to_dict()) == (second.summary(), second.to_dict())


def test_a_flagged_site_has_a_reason():
    rng = np.random.default_rng(1)
    site = np.repeat(np.arange(30), 10)
    noise = rng.standard_normal(300) * np.where(site == 20, 7, 1)
    noise -= np.where(site == 20, noise[site == 20].mean(), 0)
    y = 0.5 * rng.standard_normal(30)[site] + 9 * (site == 4) + noise
    data = pd.DataFrame({"y": y, "site": site, "arm": ARMS[:2] * 150})
    search = sf.forward_search(sf.lme("y ~ arm", data, random="1 | site"), unit="group")
    view = search.blinded("arm")
    assert view.tables()["flagged"]["reason"].to_dict() == {4: "level", 20: "scatter"}
    assert "scatter" in view.summary()


def test_only_blind_safe_notes_are_shown(monkeypatch):
    search = sf.forward_search(sf.lm("y ~ arm", simulate_three_arm_trial()))

    def blind_with_notes(notes):
        monkeypatch.setattr(type(search), "notes", notes)
        return [search.blinded("arm"), replace(search.fit, notes=notes).blinded("arm")]

    unsafe = ("The search took the direction down.", Note("direction", "The verdict needs down."))
    expected = list(map(render_text, blind_with_notes(())))
    assert list(map(render_text, blind_with_notes(unsafe))) == expected
    safe = Note("stride", "A safe remark.", is_blind_safe=True)
    assert all(safe in view.summary() for view in blind_with_notes((safe,)))


def test_flags_that_cover_an_arm_are_withheld(run_command):
    """A monotone fit cannot follow an umbrella, so the search flags a whole dose."""
    dose = np.repeat(range(3), (40, 30, 25))
    noise = np.random.default_rng(0).normal(size=95)
    outputs = []
    for sign in (1, -1):
        data = pd.DataFrame({"y": noise + sign * 10 * (dose == 1), "dose": dose})
        assert len(sf.forward_search(sf.redmon("y ~ dose", data)).outliers) >= 25
        flags = ["--search", "--blind", "dose", "--json", "--out", "out", "--report", "r.html"]
        outputs.append(run_command("redmon", data, "y ~ dose", *flags))
    assert outputs[0] == outputs[1]
    assert json.loads(outputs[0]["stdout"])["fits"][0]["search"]["outliers"] is None
    assert pd.read_csv(io.StringIO(outputs[0]["out/fits.csv"]))["outliers"].isna().all()


@pytest.mark.parametrize(
    ("column", "flagged_rows", "expected"),
    [
        ("arm", [], False),
        ("arm", range(0, 20, 2), False),  # 2 * 0.5^10 = 0.00195
        ("arm", range(0, 22, 2), True),  # 2 * 0.5^11 = 0.00098
        ("arm", range(40), False),
        ("dose", range(110, 120), True),
        ("dose", range(0, 120, 6), False),
    ],
)
def test_concentration_is_a_binomial_test(column, flagged_rows, expected):
    rows = np.arange(120)
    fit = sf.lm("y ~ arm + dose", {"y": np.sin(rows), "arm": rows % 2, "dose": rows})
    is_flagged = np.isin(rows, list(flagged_rows))
    assert are_flags_concentrated(find_treatment(fit, column), rows, is_flagged) is expected


@pytest.mark.parametrize(
    ("formula", "column"),
    [
        ('y ~ C(arm, ref="verumin") * x', "arm"),
        ('y ~ I(arm == "verumax") + I(arm %in% ["placebo"]) + x', "arm"),
        ('y ~ C(dose, ref=37) + C(arm, ref="placebo")', "dose"),
    ],
)
def test_no_arm_is_named_through_the_formula(formula, column):
    text = render_text(
        sf.forward_search(sf.lm(formula, simulate_three_arm_trial())).blinded(column)
    )
    assert f"({column}, …)" in text
    assert not re.search(r"placebo|verum|=37", text)


def test_a_report_withholds_the_call_and_the_warnings(tmp_path):
    data = simulate_three_arm_trial().assign(copy=lambda frame: frame["dose"])
    with pytest.warns(sf.SteadfitWarning, match="verum"):
        fit = sf.lm("y ~ copy + arm + x", data, ref={"arm": "placebo"})
    sf.forward_search(fit).report(tmp_path / "r.html", blind="arm")
    assert not re.search("placebo|verum", (tmp_path / "r.html").read_text(encoding="utf-8"))


@pytest.mark.parametrize("random", ["1 | arm:site", "1 | dose:site"])
def test_group_labels_that_contain_the_arm_are_rejected(random):
    fit = sf.lme("y ~ arm + x", simulate_three_arm_trial(), random=random)
    with pytest.raises(sf.SteadfitError, match="labels hold the values of arm"):
        sf.forward_search(fit, unit="group").summary(blind="arm")


@pytest.mark.parametrize(
    ("formula", "column", "index", "message"),
    [
        ("y ~ x", "arm", None, "Put the treatment in the formula"),
        ("y ~ x + arm", "arm", ["arm", "site"], "row labels, and these hold arm"),
        ("y ~ x + arm", "arm", "y", "row labels, and these hold y"),
        ("y ~ x + arm", "arm", "dose", "row labels, and these hold arm"),
        ("y ~ x + arm", "arm", "subject", "row labels, and these hold arm"),
        ("y ~ x + arm", "y", None, "is the response"),
        ("y ~ x + arm", True, None, "must name the treatment's column"),
    ],
)
def test_unblinding_configurations_are_rejected(formula, column, index, message):
    data = simulate_three_arm_trial()
    data["subject"] = data["arm"].str.upper() + data.index.astype(str)
    data = data if index is None else data.set_index(index, drop=False)
    with pytest.raises(sf.SteadfitError, match=message):
        sf.lm(formula, data).summary(blind=column)


@pytest.mark.parametrize(
    ("model", "formula", "options", "message"),
    [
        ("lm", "y ~ x + dose", {}, r"C\(dose\)"),
        ("lm", "y ~ x + C(dose):x", {}, r"C\(dose\)"),
        ("glm", "w ~ x + dose", {"family": "gamma"}, r"C\(dose\)"),
        ("lme", "y ~ x + dose", {"random": "1 | site"}, r"C\(dose\)"),
        ("coxph", "Surv(w, x < 1) ~ dose", {}, r"C\(dose\)"),
        ("cgam", "y ~ s.incr(dose) + x", {}, r"C\(dose\)"),
        ("wps", "y ~ ii(x, dose)", {}, r"C\(dose\)"),
        ("redmon", "y ~ dose", {"method": "up"}, 'method="best"'),
    ],
)
def test_a_model_must_fit_each_arm_freely(model, formula, options, message):
    with pytest.raises(sf.SteadfitError, match=message):
        getattr(sf, model)(formula, simulate_three_arm_trial(), **options).blinded("dose")


def test_strata_fit_each_arm():
    fit = sf.coxph("Surv(w, x < 1) ~ y", simulate_three_arm_trial(), strata="arm")
    assert fit.blinded("arm").column == "arm"


def test_model_without_the_capability_is_rejected(monkeypatch):
    fit = sf.lm("y ~ arm", simulate_three_arm_trial())
    monkeypatch.setattr(type(fit), "can_fit_effects", Fit.can_fit_effects)
    with pytest.raises(sf.SteadfitError, match="Cannot blind arm"):
        fit.blinded("arm")


@pytest.mark.parametrize("kind", ["outlier_test", "residuals", "params", "cook", "leverage"])
def test_plots_of_rows_and_steps_are_not_offered(kind):
    search = sf.forward_search(sf.lm("y ~ arm + x", simulate_three_arm_trial()))
    for result in (search, search.fit):
        with pytest.raises(sf.SteadfitError, match="kind must be one of 'counts', not"):
            result.plot(kind, blind="arm")


def test_groups_that_determine_the_arm_are_rejected(run_command):
    data = simulate_three_arm_trial()
    with pytest.raises(sf.SteadfitError, match="No group by arm"):
        sf.fit_each(sf.lm, "y ~ x + dose", data, by="arm").summary(blind="dose")
    outputs = run_command("lm", data, "y ~ x + dose", "--by", "arm", "--blind", "dose")
    assert (outputs["status"], outputs["stdout"]) == ("2", "")
    assert "No group by arm" in outputs["stderr"]


def test_failed_group_does_not_reveal_that_it_has_one_arm(run_command):
    data = simulate_three_arm_trial()
    data.loc[data["site"] == 3, "arm"] = "placebo"
    flags = ["y ~ arm", "--by", "site", "--jobs", "1"]
    assert "only the level" in run_command("lm", data, *flags)["stderr"]
    outputs = run_command("lm", data, *flags, "--blind", "arm")
    assert "site = 3]: It failed. The cause is withheld" in outputs["stderr"]
    assert "only the level" not in outputs["stdout"]
