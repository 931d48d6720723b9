"""The searches of repeated measures, by row and by subject."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfit as sf

FORMULA, SD = "y ~ arm * visit", np.array([1, 1.5, 2, 4])


def create_trial(correlation=0.5, subject_count=50):
    covariance = np.outer(SD, SD) * (correlation + (1 - correlation) * np.eye(4))
    subjects = np.repeat(np.arange(subject_count), 4)
    errors = np.random.default_rng(3).multivariate_normal(np.zeros(4), covariance, subject_count)
    arms = np.where(subjects % 2, "drug", "placebo")
    visits = list("abcd") * subject_count
    return pd.DataFrame({"id": subjects, "visit": visits, "arm": arms, "y": errors.ravel()})


@pytest.mark.parametrize("shift", [8, 1e7])
def test_row_is_judged_by_the_variance_of_its_visit(shift):
    data = create_trial()
    data.loc[40, "y"] += shift
    fit = sf.lme(FORMULA, data, repeated="us(visit | id)", ddf="kenward-roger")
    search = sf.forward_search(fit)
    assert search.outliers == [40]
    assert_allclose(search.params.iloc[-1], fit.params)
    expected = sf.lme(FORMULA, data.drop(40), repeated="us(visit | id)", ddf="kenward-roger")
    assert_allclose(search.params.iloc[-2], expected.params, atol=1e-3)
    assert_allclose(search.clean_fit.bse, expected.bse, rtol=1e-6)


def test_row_that_is_marginally_typical_is_flagged_without_its_subjects_other_rows():
    data = create_trial(correlation=0.95)
    data.loc[40:43, "y"] = [1.5, 2.25, -1.0, 6.0]
    search = sf.forward_search(sf.lme(FORMULA, data, repeated="csh(visit | id)"))
    assert search.outliers == [42]
    assert search.row_diagnostics.loc[42, "expected"] == pytest.approx(3, abs=0.6)


def test_shifted_subjects_are_flagged_by_group_with_random_sites():
    data = create_trial().assign(site=lambda d: d["id"] % 5, y=lambda d: d["y"] + d["id"] % 5)
    data.loc[data["id"] < 3, "y"] += 7 * np.tile(SD, 3)
    fit = sf.lme(FORMULA, data, random="1 | site", repeated="ar1h(visit | id)")
    search = sf.forward_search(fit, unit="group")
    assert search.outlying_groups == [0, 1, 2]
    assert_allclose(search.leverage().iloc[-1].sum(), len(fit.params))


@pytest.mark.parametrize("unit", ["row", "group"])
def test_report_and_blind_review(unit, tmp_path):
    data = create_trial(subject_count=24)
    data.loc[40, "y"] += 12
    search = sf.forward_search(sf.lme(FORMULA, data, repeated="csh(visit | arm / id)"), unit=unit)
    assert 40 in search.outliers
    search.blinded("arm").report(tmp_path / "blind.html")
    assert "placebo" not in (tmp_path / "blind.html").read_text("utf-8")
    assert "placebo" not in str(search.blinded("arm").to_dict())


def test_a_tenth_of_the_subjects_shifted_by_five_sds_is_flagged():
    data = create_trial(correlation=0.65)
    options = {"repeated": "us(visit | id)"}
    assert not sf.forward_search(sf.lme(FORMULA, data, **options), unit="group").outliers
    data.loc[data["id"] < 5, "y"] += 5 * np.tile(SD, 5)
    search = sf.forward_search(sf.lme(FORMULA, data, **options), unit="group")
    assert search.outlying_groups == [0, 1, 2, 3, 4]
