"""Site checks: the level, spread and repeated values of groups."""

import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import steadfit as sf
from steadfit.cli import main
from steadfit.search.groups.heterogeneity import GroupMeasure, assess_heterogeneity
from steadfit.search.groups.measures import Nesting, compute_percentiles, measure_event_level

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")


def generate_trial(seed=0, shift=0.0, scale=1.0, visit_count=1):
    """15 sites of 24 subjects. `shift` and `scale` alter the errors of site 0."""
    rng, subjects = np.random.default_rng(seed), np.repeat(np.arange(360), visit_count)
    data = pd.DataFrame({"id": subjects, "site": subjects // 24})
    data["visit"] = np.tile(np.arange(visit_count), 360)
    data["arm"] = np.array(["placebo", "active"])[subjects % 2]
    data["x"] = rng.uniform(1, 3, 360)[subjects]
    errors = 0.6 * rng.standard_normal(360)[subjects] + 0.8 * rng.standard_normal(len(data))
    errors = np.where(data.site == 0, shift + scale * errors, errors)
    data["y"] = 0.5 * data.x + 0.1 * rng.standard_normal(15)[data.site] + errors
    data["count"] = stats.poisson.ppf(special.ndtr(errors), 4 * data.x)
    data["time"] = -special.log_ndtr(errors) / data.x
    return data.assign(event=1)


def get_reasons(fit, groups, **options):
    return sf.compare_groups(fit, groups, **options).table.query("flagged")["reason"].to_dict()


def test_percentiles_are_ranks_among_the_other_groups():
    percentiles = compute_percentiles(np.array([1.0, 2, 3, 0, 5]), np.array([0, 0, 0, 1, 1]))
    assert_allclose(percentiles, [1.25 / 3, 1.5 / 3, 1.75 / 3, 0.5 / 4, 3.5 / 4])


def test_event_deviate_is_the_signed_root_of_the_poisson_deviance():
    nesting = Nesting(np.arange(3), np.arange(3))
    measure = measure_event_level(np.array([0.0, 4, 8]), np.full(3, 4.0), None, nesting)
    expected = [-np.sqrt(8), 0, np.sqrt(2 * (8 * np.log(2) - 4))]
    assert_allclose(measure.deviates, expected, atol=1e-5)


def test_precise_groups_are_tested_like_a_new_observation():
    # If sampling errors are negligible, the predictive distribution approaches Student's t.
    estimates = np.append(0.25 * special.ndtri((np.arange(40) + 0.5) / 40), 0.6)
    p = assess_heterogeneity(GroupMeasure(estimates, np.full(41, 1e-3), 0.25)).p[-1]
    statistic = 0.6 / (estimates[:-1].std(ddof=1) * np.sqrt(1 + 1 / 40))
    assert p == pytest.approx(2 * stats.t.sf(statistic, 39), rel=0.05)


MODELS = {
    "lm": ("lm", "y ~ arm + x", {}),
    "lm with site": ("lm", "y ~ arm * C(site) + x", {}),
    "lme with site": ("lme", "y ~ arm + x", {"random": "1 | site"}),
    "poisson with site": ("glm", "count ~ 0 + C(site) + arm + log(x)", {"family": "poisson"}),
    "cox with strata": ("coxph", "Surv(time, event) ~ arm + x", {"strata": "site"}),
    "nls": ("nls", "y ~ a + b * x", {"start": {"a": 0, "b": 1}}),
    "redmon": ("redmon", "y ~ x", {"sls": 0.01}),
    "cgam with site": ("cgam", "y ~ s.incr(x) + C(site)", {}),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_model_flags_only_the_faulty_site(name):
    model, formula, options = MODELS[name]
    faults = [({}, None), ({"shift": 2.5}, "high level"), ({"scale": 0.1}, "low spread")]
    for fault, reason in faults:
        data = generate_trial(**fault)
        reasons = get_reasons(getattr(sf, model)(formula, data, **options), data["site"])
        assert list(reasons) == [0] * bool(fault)
        assert not fault or reason in reasons[0]


def test_site_without_events_is_flagged_although_its_coefficient_is_infinite():
    data = generate_trial(shift=-9)
    fit = sf.glm("y > 0.8 ~ arm + C(site)", data, family="binomial")
    table = sf.compare_groups(fit, "site").table
    assert table.query("flagged")["reason"].to_dict() == {0: "low level"}
    assert table["spread"].isna().all()


def test_result_is_invariant_to_units_row_order_and_site_terms():
    data = generate_trial(scale=0.3).assign(y=lambda frame: frame.y.round(1))
    expected = sf.compare_groups(sf.lm("y ~ arm + x", data), data["site"]).table
    shuffled = data.sample(frac=1, random_state=1).assign(y=lambda frame: 7 + 100 * frame.y)
    fit = sf.lm("y ~ arm + x + C(site)", shuffled, coding="effect")
    pd.testing.assert_frame_equal(sf.compare_groups(fit, data["site"]).table, expected, rtol=1e-5)


def test_one_gross_error_does_not_flag_its_site():
    data = generate_trial()
    data.loc[0, "y"] += 30
    assert get_reasons(sf.lm("y ~ arm + x", data), data["site"]) == {}


def test_carried_values_are_found_in_the_order_of_the_visits():
    data = generate_trial(visit_count=4)
    data["y"] = data.y.mask((data.site == 3) & (data.visit == 2) & (data.id % 2 == 0)).ffill()
    data = data.sample(frac=1, random_state=0)
    fit = sf.lme("y ~ arm + x", data, repeated="cs(visit | id)")
    table = sf.compare_groups(fit, data["site"]).table
    assert table.query("flagged")["reason"].to_dict() == {3: "values carried forward"}
    assert table["carried"].tolist() == [0] * 3 + [12 / 72] + [0] * 11
    options = {"subject": data["id"], "visit": data["visit"]}
    assert list(get_reasons(sf.lm("y ~ arm + x", data), data["site"], **options)) == [3]


def test_missing_values_and_frequencies_are_counted():
    data = generate_trial().assign(count=2)
    data.loc[0, "x"], groups = np.nan, data["site"].mask(data.index == 1).to_numpy()
    with pytest.warns(sf.SteadfitWarning, match="missing in 1 fitted rows"):
        table = sf.compare_groups(sf.lm("y ~ x", data, freq="count"), groups).table
    assert table["n"].tolist() == [44] + [48] * 14


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ("site", "not a column of the model"),
        ("arm", "at least 3 groups"),
        ([1, 2, 3], "has 3 values, but the data have 360 rows"),
        (pd.Series(range(360), range(1, 361)), "does not identify every fitted row"),
        (None, "must be one column"),
    ],
)
def test_invalid_groups_are_rejected(groups, message):
    with pytest.raises(sf.SteadfitError, match=message):
        sf.compare_groups(sf.lm("y ~ arm", generate_trial()), groups)


def test_blind_view_does_not_depend_on_the_effect():
    data, views = generate_trial(shift=2.5, scale=0.1), []
    for effect in (0, 5):
        fit = sf.lm("y ~ arm + x", data.assign(y=data.y + effect * (data.arm == "active")))
        views.append(sf.compare_groups(fit, data["site"]).blinded("arm"))
    assert pickle.dumps(views[0]) == pickle.dumps(views[1])
    assert b"placebo" not in pickle.dumps(views[0])
    assert views[0].table["reason"].to_dict() == {0: "level, low spread"}


def test_blind_view_rejects_groups_that_show_the_arms():
    data = generate_trial()
    result = sf.compare_groups(sf.lm("y ~ arm", data), data.arm + data.site.astype(str))
    with pytest.raises(sf.SteadfitError, match="labels hold the values of arm"):
        result.blinded("arm")


def test_command_compares_groups_within_each_by_group(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    parts = {"a": generate_trial(), "b": generate_trial(1, scale=0.1)}
    pd.concat(parts, names=["part"]).reset_index("part").to_csv("data.csv", index=False)
    arguments = ["lm", "data.csv", "y ~ arm + x", "--compare-groups", "site", "--by", "part"]
    assert main([*arguments, "--id", "id", "--out", "open", "--plot", "open"]) == 0
    flagged = pd.read_csv("open/groups.csv").query("flagged")
    assert flagged[["part", "site", "reason"]].to_numpy().tolist() == [["b", 0, "low spread"]]
    assert Path("open/2_funnel.png").exists()
    capsys.readouterr()
    for _ in range(2):  # The second run must recognize the first one's files as blind.
        assert main([*arguments, "--blind", "arm", "--out", "blind"]) == 0
    assert "is flagged: 0 (low spread)" in " ".join(capsys.readouterr().out.split())
    assert sorted(path.name for path in Path("blind").iterdir()) == [
        "fits.csv",
        "flagged_groups.csv",
    ]


@pytest.mark.parametrize(
    ("response", "family"), [("y", "gaussian"), ("count", "poisson"), ("Surv(time, event)", "cox")]
)
def test_step_fit_keeps_the_site_effect_in_the_residuals(response, family):
    data = generate_trial(shift=-1.6)
    fit = sf.redmon(f"{response} ~ x", data, family=family, adjust="arm + C(site)")
    result = sf.compare_groups(fit, data.site)
    assert result.flagged == [0]
    assert (result.level_unit == "log hazard ratio") == (family == "cox")


def test_step_fit_of_counts_matches_that_of_their_trials():
    data = generate_trial(shift=-1.6).assign(x=lambda rows: rows.x.round())
    data = data.assign(yes=1 * (data.y > 1), no=1 * (data.y <= 1))
    counts = data.groupby(["site", "x"], as_index=False)[["yes", "no"]].sum()
    expected = sf.compare_groups(sf.redmon("yes ~ x", data), data.site).table
    actual = sf.compare_groups(sf.redmon("cbind(yes, no) ~ x", counts), counts.site).table
    assert_allclose(actual["level"], expected["level"], atol=0.05)


def test_arm_effect_is_removed_when_subject_effects_alias_it():
    data = generate_trial(visit_count=2).query("site < 8")
    data["arm"] = np.where(data.site == 3, "active", data.arm)
    data["y"] += 5.0 * (data.arm == "active")
    expected = sf.compare_groups(sf.lm("y ~ arm + C(id)", data), data.site).table
    actual = sf.compare_groups(sf.lm("y ~ C(id) + arm", data), data.site).table
    assert_allclose(actual["level"], expected["level"], atol=1e-8)
    assert not actual["flagged"].any()


def test_blind_comparison_rejects_groups_of_whole_arms():
    data = generate_trial().assign(dose=lambda rows: rows.site, cohort=lambda rows: rows.site // 3)
    result = sf.compare_groups(sf.lm("y ~ C(dose)", data), data.cohort)
    with pytest.raises(sf.SteadfitError, match="Each value of dose occurs in one group only"):
        result.blinded("dose")


@pytest.mark.parametrize(
    "terms", ["C(site) + C(site):arm", "C(site):arm", "C(site) + C(site):dose"]
)
@pytest.mark.parametrize(
    ("response", "family"), [("y", None), ("count", "poisson"), ("Surv(time, event)", "cox")]
)
def test_arm_effect_is_removed_when_it_is_nested_in_the_site(response, family, terms):
    data = generate_trial()
    data["dose"] = 1.0 * ((data.arm == "active") | (data.site == 3) & (data.id % 8 > 0))
    data = data.assign(arm=data.dose.astype(str), y=data.y + 5 * data.dose)
    data = data.assign(
        count=data["count"] * (1 + 3 * data.dose), time=data.time / (1 + 9 * data.dose)
    )
    fitter = {None: sf.lm, "poisson": partial(sf.glm, family="poisson"), "cox": sf.coxph}[family]
    expected = sf.compare_groups(fitter(f"{response} ~ x + arm + C(site)", data), data.site).table
    actual = sf.compare_groups(fitter(f"{response} ~ x + {terms}", data), data.site).table
    assert_allclose(actual["level"], expected["level"], atol=1e-5)
