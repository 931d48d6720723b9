"""The search of start-stop data, by row and by group, with its blind view and the command."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import steadfit as sf
from steadfit.cli import main
from steadfit.solvers.cox.group_scores import GroupHazards, GroupScorer

FORMULA = "Surv(start, stop, event) ~ x + arm"


def simulate_recurrent_events(outlier_count=0, subject_count=80):
    """The first `outlier_count` subjects have 30 events each, and the others about two."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": range(subject_count), "x": rng.normal(size=subject_count)})
    data["arm"] = data.id % 2
    counts = rng.poisson(2 * np.exp(0.5 * data.x - 0.5 * data.arm))
    counts[:outlier_count] = 30
    data = data.loc[data.index.repeat(counts + 1)].reset_index(drop=True)
    event = data.id.duplicated(keep="last")
    stop = np.where(event, rng.random(len(data)), 1.0)
    data = data.assign(stop=stop[np.lexsort((stop, data.id))], event=event)
    return data.assign(start=data.groupby("id").stop.shift(fill_value=0.0))


def search_groups(data):
    return sf.forward_search(sf.coxph(FORMULA, data, cluster="id"), unit="group")


def test_groups_with_many_events_are_flagged_however_their_rows_are_split():
    data = simulate_recurrent_events(2)
    cut = (data.start + data.stop) / 2
    parts = pd.concat([data.assign(stop=cut, event=False), data.assign(start=cut)])
    whole, split = search_groups(data), search_groups(parts.reset_index(drop=True))
    assert whole.outlying_groups == split.outlying_groups == [0, 1]
    columns = ["observed", "expected", "residual"]
    assert_allclose(*(s.row_diagnostics.sort_index()[columns] for s in (whole, split)), atol=1e-5)
    assert whole.row_diagnostics.loc[0, ["observed", "reason"]].tolist() == [30, "level"]
    expected = sf.coxph(FORMULA, data[data.id > 1], cluster="id")
    assert_allclose(whole.clean_fit.coefficient_table(), expected.coefficient_table(), rtol=1e-7)
    assert_allclose(whole.bse.iloc[-1], whole.fit.bse, rtol=1e-6)
    assert whole.leverage(80).sum(axis=1)[80] == pytest.approx(2)


def test_clean_groups_are_not_flagged():
    assert search_groups(simulate_recurrent_events()).outliers == []


def test_a_known_hazard_gives_poisson_tails():
    data = simulate_recurrent_events(1)
    problem = sf.coxph(FORMULA, data, cluster="id").problem
    scorer = GroupScorer(problem.sets, problem.clusters[problem.sets.sorted_index], 80)
    hazards = GroupHazards(*np.full((4, 80), np.log(12.0)), *np.zeros((2, 80)))
    scores = scorer.compute_scores(hazards, np.zeros(80, dtype=bool))
    assert scores.conservative[0] == pytest.approx(stats.norm.isf(stats.poisson.sf(29, 12)), 1e-5)
    eventless = scores.conservative[scorer.event_counts == 0]
    assert eventless.max() == pytest.approx(stats.norm.isf(np.exp(-12)), 1e-5)


def test_a_miscoded_interval_is_flagged_and_each_step_is_a_fit():
    data = simulate_recurrent_events()
    row = (data.stop - data.start).idxmax()
    data.loc[row, "x"] = 99
    search = sf.forward_search(sf.coxph(FORMULA, data))
    assert search.outliers == [row]
    fit = sf.coxph(FORMULA, data.loc[search.subset(len(data) - 20)])
    assert_allclose(search.params.loc[fit.nobs], fit.params, rtol=1e-7)
    assert_allclose(search.proportionality(fit.nobs).iloc[0], fit.ph_test()["p"], rtol=1e-5)


def test_a_late_entry_is_judged_only_from_its_start():
    rng = np.random.default_rng(1)
    x = np.append(3, rng.normal(size=599))
    stop = np.append(3, rng.exponential(np.exp(-x[1:])))
    data = pd.DataFrame({"start": 0.0, "stop": stop, "event": 1, "x": x, "arm": np.arange(600) % 2})
    assert sf.forward_search(sf.coxph(FORMULA, data), stride=10).outliers == [0]
    data.loc[0, "start"] = 2.95
    assert sf.forward_search(sf.coxph(FORMULA, data), stride=10).outliers == []


def test_groups_require_a_cluster():
    with pytest.raises(sf.SteadfitError, match="cluster="):
        sf.forward_search(sf.coxph(FORMULA, simulate_recurrent_events()), unit="group")


def test_the_blind_view_names_only_the_flagged_groups():
    view = search_groups(simulate_recurrent_events(2)).blinded("arm")
    assert sorted(unit.label for unit in view.flagged_units) == [0, 1]
    assert "params" not in view.to_dict()


def test_the_command_has_a_flag_for_each_option(tmp_path, capsys):
    data, path = simulate_recurrent_events(2), tmp_path / "events.csv"
    data.to_csv(path, index=False)
    command = ["coxph", str(path), FORMULA, "--json"]
    assert main([*command, "--cluster", "id", "--search", "--unit", "group"]) == 0
    (result,) = json.loads(capsys.readouterr().out)["fits"]
    assert result["cluster_count"] == 80
    assert main([*command, "--median-survival", "--profile-limits"]) == 0
    (result,) = json.loads(capsys.readouterr().out)["fits"]
    fit = sf.coxph(FORMULA, data)
    assert result["median_survival"][0]["median"] == pytest.approx(fit.median_survival().iloc[0, 0])
    limits = [row["lower"] for row in result["profile_limits"]]
    assert_allclose(limits, fit.conf_int(method="profile")["lower"], rtol=1e-7)
