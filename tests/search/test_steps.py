"""The monitored statistics of each step: by hand, against R, and against direct fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import load_reference

import steadfit as sf


@pytest.fixture(scope="module")
def stackloss():
    data = sf.datasets.load("stackloss")
    fit = sf.lm(f"{data.columns[-1]} ~ {' + '.join(data.columns[:-1])}", data)
    return sf.forward_search(fit, start=load_reference("search")["start"])


def test_intercept_only_search_matches_hand_calculation():
    # The mean of 0 and 10.5 is nearest to 4, 7 and 1, so both rows of the start leave.
    search = sf.forward_search(sf.lm("y ~ 1", {"y": [0, 1, 4, 7, 10.5, 30]}), start=[0, 4])
    assert [search.subset(m) for m in (3, 4, 5)] == [[1, 2, 3], [0, 1, 2, 3], [0, 1, 2, 3, 4]]
    assert search.params["Intercept"].tolist() == pytest.approx([5.25, 4, 3, 4.5, 8.75])
    third = search.steps.loc[3]
    assert third["scale"] == pytest.approx(9)
    assert third["min_deletion_residual"] == pytest.approx(4 / np.sqrt(9 * 4 / 3))
    assert third["cook"] == pytest.approx(3 * 1.25**2 / 9)
    events = search.history.query("m == 3")
    assert events["row"].tolist() == [0, 4, 2, 3, 1]
    assert events["event"].tolist() == ["leave"] * 2 + ["enter"] * 3
    assert search.order == [2, 3, 1, 0, 4, 5]
    assert search.entering.to_dict() == {2: 1, 3: 0, 4: 4, 5: 5}
    assert search.tables()["rows"]["entry_step"].tolist() == [4, 3, 3, 3, 5, 6]


def test_every_statistic_matches_r(stackloss):
    steps, residuals, leverage = stackloss.steps, stackloss.residuals(), stackloss.leverage()
    anova = stackloss.anova(type=1)
    for step in load_reference("search")["steps"]:
        m = step["m"]
        assert stackloss.subset(m) == step["subset"]
        assert_allclose(stackloss.params.loc[m], step["params"], 1e-8)
        assert_allclose(stackloss.tvalues.loc[m], step["t"], 1e-8)
        assert_allclose(anova.loc[m], step["anova"], 1e-7)
        assert_allclose(residuals.loc[m], step["residuals"], 1e-8, 1e-10)
        assert_allclose(leverage.loc[m].dropna(), step["leverage"], 1e-8)
        for name in steps.columns.drop(["deviance", "status"]):
            assert_allclose(steps.loc[m, name], step.get(name, np.nan), 1e-8, err_msg=name)


def test_envelopes_match_r(stackloss):
    for case in load_reference("search")["envelopes"]:
        envelope = stackloss.envelope(case["probability"])
        assert envelope.loc[case["m"]] == pytest.approx(case["value"], 1e-8)
    assert envelope.index.tolist() == list(range(5, 21))


def test_corrected_t_values_end_at_the_fit(stackloss):
    ratio = stackloss.corrected_tvalues / stackloss.tvalues
    assert_allclose(ratio.loc[21], 1)
    # The central 14 of 21 normal values lie within 0.9674 of zero, and have variance 0.2748.
    assert_allclose(ratio.loc[14] ** 2, 0.2748, 1e-3)


@pytest.mark.parametrize("coding", ["reference", "glm", "effect"])
def test_a_step_is_the_weighted_fit_of_its_subset(coding):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((90, 2)), columns=["x", "y"])
    data = data.assign(g=rng.choice(list("abc"), 90), w=rng.lognormal(size=90), twice=2 * data.x)

    def fit_rows(rows):
        with pytest.warns(sf.SteadfitWarning, match="twice"):
            return sf.lm("y ~ x + twice + g", rows, weights="w", coding=coding)

    search = sf.forward_search(fit_rows(data))
    for m in (30, 70, 90):
        refit = fit_rows(data.loc[search.subset(m)])
        pd.testing.assert_series_equal(search.params.loc[m], refit.params, check_names=False)
        pd.testing.assert_series_equal(search.tvalues.loc[m], refit.tvalues, check_names=False)
        assert search.steps.loc[m, "llf"] == pytest.approx(refit.llf)
        assert_allclose(search.anova(steps=m).loc[m], refit.anova()["p"])
        assert_allclose(search.leverage(m).loc[m].dropna(), refit.influence()["leverage"])


def test_long_search_subsamples_steps_by_default():
    data = pd.DataFrame(np.random.default_rng(0).standard_normal((9000, 2)), columns=["x", "y"])
    search = sf.forward_search(sf.lm("y ~ x", data))
    table = search.residuals(rows=[7, 3])
    assert table.columns.tolist() == [7, 3]
    assert 100 < len(table) <= 200
    assert table.index[-1] == 9000
    with pytest.raises(sf.SteadfitError, match="fewer with steps="):
        search.residuals(steps=search.sizes)
