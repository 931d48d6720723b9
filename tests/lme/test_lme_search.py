"""The searches of a mixed model, by row and by group."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfit as sf

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")


def create_data(groups=24, size=6, seed=0):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), size)
    x, item = rng.standard_normal(len(g)), np.tile(np.arange(size), groups)
    b = rng.standard_normal((4, max(groups, size)))
    y = x + b[0, g] + 0.5 * b[1, g] * x + rng.standard_normal(len(g))
    data = pd.DataFrame({"y": y, "x": x, "g": g, "item": item, "site": g % 4, "arm": g % 3 == 0})
    return data.assign(wide=y + 2 * b[2, item] + 3 * b[3, g % 4], w=rng.uniform(0.7, 1.4, len(g)))


@pytest.mark.parametrize("shift", [20, 1e12])
def test_shifted_row_enters_last_and_its_impact_is_reported(shift):
    data = create_data(8, 5)
    data.loc[17, "y"] += shift
    search = sf.forward_search(sf.lme("y ~ x", data, random="1 | g"))
    assert (search.outliers, search.order[-1]) == ([17], 17)
    assert set(data.g[search.start]) == set(range(8))
    assert search.impact.loc["sd(Residual)", "clean_estimate"] < 1.5
    assert search.impact.loc["sd(Residual)", "estimate"] > 3


def test_gross_predictor_error_flags_only_its_row():
    data = create_data()
    data.loc[5, "x"] = 1e9
    search = sf.forward_search(sf.lme("y ~ x", data, random="1 | g"))
    assert search.outliers == [5]


@pytest.mark.parametrize(("unit", "m"), [("row", 130), ("group", 20)])
def test_a_step_is_the_fit_of_its_subset(unit, m):
    data, options = create_data(), {"random": ["1 + x | g", "1 | item"], "weights": "w"}
    search = sf.forward_search(sf.lme("wide ~ x + arm", data, **options), unit=unit)
    inside = (data.index if unit == "row" else data.g).isin(search.subset(m))
    refit, step = sf.lme("wide ~ x + arm", data[inside], **options), search.steps.loc[m]
    assert_allclose(search.tvalues.loc[m], refit.tvalues, 1e-5)
    assert_allclose(search.random_sd.loc[m], refit.random_sd, 1e-5)
    assert_allclose([step.llf, step.aic, step.bic], [refit.llf, refit.aic, refit.bic])
    assert_allclose(search.anova(steps=[m]).loc[m], refit.anova()["p"], 1e-4)
    assert_allclose(search.leverage(steps=[m]).sum(axis=1), 3)
    shift = refit.params - search.params.loc[m - 1]
    assert_allclose(step.cook, shift @ np.linalg.solve(refit.cov_params(), shift) / 3, 1e-3)
    assert (search.corrected_tvalues.loc[m].abs() < search.tvalues.loc[m].abs()).all()


def test_only_the_group_search_flags_a_shifted_group_and_gives_the_reason():
    data = create_data()
    data.loc[data.g == 3, "y"] += 9
    fit = sf.lme("y ~ x", data, random="1 + x | g")
    assert sf.forward_search(fit).outliers == []
    data.loc[data.g == 7, "y"] += [9, -9] * 3
    search = sf.forward_search(sf.lme("y ~ x", data, random="1 + x | g"), unit="group")
    assert search.outlying_groups == [3, 7]
    assert search.is_outlier.tolist() == data.g.isin([3, 7]).tolist()
    assert "level or slopes: 3." in search.notes[0]
    assert "cause: 7." in search.notes[1]
    assert len(search.clean_fit.random_effects["g"]) == 22


@pytest.mark.parametrize(
    ("random", "unit", "label"),
    [
        (["1 | site/g", "1 | item"], "site:g", (1, 5)),
        (["x || g", "1 | item", "1 | site"], "group", 5),
    ],
)
def test_a_subject_is_found_among_sites_and_items(random, unit, label):
    data = create_data()
    data.loc[data.g == 5, "wide"] += 12
    search = sf.forward_search(sf.lme("wide ~ x", data, random=random), unit=unit)
    assert search.outlying_groups == [label]


def test_outlying_site_is_flagged_with_nested_subjects():
    data = create_data(80, 3).assign(site=lambda d: d.g // 4)
    data["y"] += np.random.default_rng(1).standard_normal(20)[data.site] + 10 * (data.site == 2)
    search = sf.forward_search(sf.lme("y ~ x", data, random="1 | site/g"), unit="group")
    assert search.outlying_groups == [2]


def test_gross_error_in_a_singleton_group_is_flagged():
    data = create_data().iloc[5:].copy()
    data.loc[5, "y"] += 50
    assert sf.forward_search(sf.lme("y ~ x", data, random="1 | g")).outliers == [5]


@pytest.mark.parametrize(("unit", "expected"), [("row", [8]), ("group", [6, 7, 8, 9, 10, 11])])
def test_freq_equals_repeated_rows_and_the_result_plots(unit, expected):
    data = create_data(16).assign(f=lambda d: 1 + (d.index % 9 == 0))
    data.loc[8, "y"] += 15
    search = sf.forward_search(sf.lme("y ~ x", data, random="1 | g", freq="f"), unit=unit)
    assert pickle.loads(pickle.dumps(search)).outliers == expected
    repeated = data.loc[data.index.repeat(data.f)].reset_index(drop=True)
    other = sf.forward_search(sf.lme("y ~ x", repeated, random="1 | g"), unit=unit)
    assert_allclose(search.params, other.params, 1e-6)
    assert len(search.plot("random_params").axes) >= 1


def test_stride_does_not_change_the_verdict():
    data = create_data(150)
    data.loc[::60, "y"] += 10
    fit = sf.lme("y ~ x", data, random="1 + x | g")
    single, strided = (sf.forward_search(fit, stride=stride) for stride in (1, 20))
    assert strided.stride > 1
    assert single.outliers == strided.outliers
    assert set(range(0, 900, 60)) <= set(strided.outliers)


def test_skewed_row_errors_flag_no_group_and_mask_no_scattered_group():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(30), 40)
    errors = rng.lognormal(0, 0.7, len(g)) - np.exp(0.7**2 / 2)
    data = pd.DataFrame({"g": g, "y": rng.standard_normal(30)[g] + errors})
    fit = sf.lme("y ~ 1", data, random="1 | g")
    assert sf.forward_search(fit, unit="group", rule="normal").outlying_groups
    search = sf.forward_search(fit, unit="group")
    assert search.outlying_groups == []
    assert "allows for heavy tails" in " ".join(search.notes)
    data["y"] += 3 * errors * (g == 4)
    search = sf.forward_search(sf.lme("y ~ 1", data, random="1 | g"), unit="group")
    assert search.outlying_groups == [4]
    assert search.row_diagnostics.loc[4, "reason"] == "scatter"


@pytest.mark.parametrize("seed", range(3))
def test_repeated_rows_in_small_groups_are_not_taken_for_an_exact_fit(seed):
    data = create_data(30, 3, seed).assign(f=np.random.default_rng(seed).integers(1, 8, 90))
    assert len(sf.forward_search(sf.lme("y ~ x", data, random="1 | g", freq="f")).outliers) <= 2
    data.loc[4, "y"] += 30
    outliers = sf.forward_search(sf.lme("y ~ x", data, random="1 | g", freq="f")).outliers
    assert 4 in outliers
    assert len(outliers) <= 3
