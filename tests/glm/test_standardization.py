"""Standardized risks, and their differences and ratios."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import load_reference

import steadfit as sf

R_REFERENCE = load_reference("risks")
DATA = pd.DataFrame(load_reference("comparisons")["data"])


@pytest.fixture(scope="module")
def fit():
    return sf.glm("event ~ arm + visit + x", DATA, family="binomial")


def test_without_covariates_risks_are_proportions():
    counts = {"arm": ["p", "t"], "events": [10, 20], "total": [50, 40]}
    fit = sf.glm("cbind(events, total - events) ~ arm", counts, family="binomial")
    row = fit.compare_risks("arm", control="p").iloc[0]
    assert_allclose(row[["estimate", "se"]], [0.3, np.sqrt(0.2 * 0.8 / 49 + 0.5 * 0.5 / 39)])
    row = fit.compare_risks("arm", control="p", measure="ratio", variance="conditional").iloc[0]
    assert_allclose(row[["risk_ratio", "se"]], [2.5, np.sqrt(0.8 / 10 + 0.5 / 20)])
    odds = fit.compare_risks("arm", control="p", measure="odds-ratio", variance="conditional")
    assert_allclose(odds, fit.pairwise("arm", control="p"), rtol=1e-6)


def test_conditional_variance_matches_emmeans(fit):
    table = fit.standardized_risks("arm", variance="conditional")
    assert_allclose(table[["estimate", "se"]], R_REFERENCE["conditional"], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "options"), [("ye", {}), ("sandwich", {"cov_type": "HC0"})], ids=["ye", "sandwich"]
)
def test_default_variance_matches_the_formula_in_r(name, options):
    fit = sf.glm("event ~ arm + visit + x", DATA, family="binomial", **options)
    assert_allclose(fit.compare_risks("arm", control="p")["se"], R_REFERENCE[name], rtol=1e-6)


def test_duplicating_rows_within_clusters_adds_no_information():
    data = DATA.assign(subject=np.arange(len(DATA)))
    tables = [
        sf.glm("event ~ arm * x", rows, family="binomial", cluster="subject").compare_risks("arm")
        for rows in (data, pd.concat([data] * 3))
    ]
    assert_allclose(*tables, rtol=1e-6)


def test_frequencies_and_coding_do_not_change_the_result():
    rows = sf.glm("event ~ arm + visit", DATA, family="binomial")
    cells = DATA.value_counts(["arm", "visit", "event"]).reset_index()
    grouped = sf.glm("event ~ arm + visit", cells, family="binomial", freq="count", coding="glm")
    assert_allclose(grouped.compare_risks("arm"), rows.compare_risks("arm"), rtol=1e-6)


@pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
def test_arm_without_events_has_a_difference_but_no_finite_ratio():
    data = DATA.assign(event=DATA.event * (DATA.arm != "q"))
    fit = sf.glm("event ~ arm + x", data, family="binomial")
    risks = fit.standardized_risks("arm")["estimate"]
    difference = fit.compare_risks("arm", control="p").iloc[0]
    assert (risks["q"], difference["estimate"]) == (0, -risks["p"])
    assert difference["p"] < 0.01
    assert np.isnan(fit.compare_risks("arm", control="p", measure="ratio")["p"].iloc[0])


def test_invalid_request_is_named():
    with pytest.raises(sf.SteadfitError, match='require family="binomial"'):
        sf.glm("event ~ arm", DATA, family="poisson").standardized_risks("arm")
    probit = sf.glm("event ~ arm + x", DATA, family="binomial", link="probit")
    assert probit.standardized_risks("arm").attrs["variance"] == "unconditional"
    with pytest.raises(sf.SteadfitError, match="logistic"):
        probit.standardized_risks("arm", variance="ye")
