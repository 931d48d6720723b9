"""Repeated measures and Kenward-Roger against R, and against cases solved by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import load_reference

import steadfit as sf

FORMULA, UNSTRUCTURED = "distance ~ Sex + C(age)", "us(age | Subject)"
STRUCTURES = ["us", "cs", "csh", "ar1", "ar1h", "toep", "toeph", "ad", "adh"]
OPTIONS = {name: {"repeated": f"{name}(age | Subject)"} for name in STRUCTURES} | {
    "ml": {"repeated": UNSTRUCTURED, "reml": False},
    "weights": {"repeated": UNSTRUCTURED, "weights": "w"},
    "groups": {"repeated": "ar1h(age | Sex / Subject)"},
    "kenward_roger": {"repeated": UNSTRUCTURED, "ddf": "kenward-roger"},
    "HC2": {"repeated": UNSTRUCTURED, "cov_type": "HC2"},
}


def load_unbalanced(name):
    data = sf.datasets.load(name)
    number = np.arange(1, len(data) + 1)
    return data.assign(w=1 + number % 3, x=number % 5, u=number % 11)[number % 7 != 0]


@pytest.mark.parametrize("name", OPTIONS)
def test_fit_matches_mmrm(name):
    fit = sf.lme(FORMULA, load_unbalanced("orthodont"), **OPTIONS[name])
    expected, table = load_reference("repeated")[name], fit.coefficient_table()
    assert fit.deviance == pytest.approx(expected["deviance"], abs=1e-5)
    for column, key in (("estimate", "params"), ("se", "bse"), ("df", "df")):
        assert_allclose(table[column], expected[key], rtol=5e-4)
    assert_allclose(fit.residual_cov, expected["cov"], rtol=1e-3)
    if name != "HC2":  # Its F test is Hotelling's.
        test = fit.contrast(list(fit.params.index[2:]))
        assert_allclose(test[["F", "den_df"]], [expected["F"], expected["den_df"]], rtol=1e-3)


def test_empirical_covariance_has_no_small_sample_factor():
    fit = sf.lme(FORMULA, load_unbalanced("orthodont"), repeated=UNSTRUCTURED, cov_type="empirical")
    assert_allclose(fit.bse, load_reference("repeated")["empirical"]["bse"], rtol=1e-4)


@pytest.mark.parametrize("method", ["REML", "ML"])
def test_random_sites_with_ar1_match_nlme(method):
    data = load_unbalanced("orthodont")
    data["site"] = (data["Subject"].astype(str).astype("category").cat.codes + 1) % 5
    data["distance"] += 2 * (data["site"] + 1)
    fit = sf.lme(
        FORMULA, data, random="1 | site", repeated="ar1(age | Subject)", reml=method == "REML"
    )
    expected = load_reference("repeated")[f"site_{method}"]
    assert fit.deviance == pytest.approx(expected["deviance"], abs=1e-5)
    assert_allclose(fit.bse, expected["bse"], rtol=5e-4)
    assert_allclose(fit.fittedvalues, expected["fitted"], rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "dataset", "formula", "random", "first_tested"),
    [
        ("nested", "alfalfa", "Yield ~ Variety + x", "1 | Block/Variety", 1),
        ("crossed", "penicillin", "diameter ~ x + u", ["1 | plate", "1 | sample"], 0),
        ("slopes", "sleepstudy", "Reaction ~ Days + u", "Days | Subject", 1),
    ],
)
def test_kenward_roger_matches_pbkrtest(name, dataset, formula, random, first_tested):
    fit = sf.lme(formula, load_unbalanced(dataset), random=random, ddf="kenward-roger")
    expected = load_reference("kenward_roger")[name]
    assert_allclose(fit.bse, expected["bse"], rtol=2e-4)
    test = fit.contrast(list(fit.params.index[first_tested:]))
    assert_allclose(test[["F", "den_df"]], [expected["F"], expected["den_df"]], rtol=5e-4)


def test_complete_data_give_the_sample_covariance_and_hotellings_test():
    data = sf.datasets.load("orthodont")
    wide = data.pivot(index="Subject", columns="age", values="distance").to_numpy()
    fit = sf.lme("distance ~ C(age)", data, repeated=UNSTRUCTURED, ddf="kenward-roger")
    assert_allclose(fit.residual_cov, np.cov(wide.T), rtol=1e-7)
    assert_allclose(fit.residual_corr, np.corrcoef(wide.T), rtol=1e-7)
    changes, count = np.diff(wide), len(wide)
    t_squared = count * changes.mean(0) @ np.linalg.solve(np.cov(changes.T), changes.mean(0))
    expected = [count - 3, t_squared * (count - 3) / (3 * (count - 1))]
    assert_allclose(fit.anova().loc["C(age)", ["den_df", "F"]], expected, rtol=1e-6)


def test_variance_per_visit_gives_welchs_test():
    data = sf.datasets.load("orthodont").query("age in (8, 14)").iloc[5:]
    fit = sf.lme("distance ~ C(age)", data, repeated="diag(age | Subject)")
    by_age = data.groupby("age")["distance"]
    parts = by_age.var() / by_age.count()
    expected = [parts.sum() ** 0.5, parts.sum() ** 2 / (parts**2 / (by_age.count() - 1)).sum()]
    assert_allclose(fit.coefficient_table().iloc[1][["se", "df"]], expected, rtol=1e-6)


def test_kenward_roger_is_exact_for_a_balanced_split_plot():
    data = sf.datasets.load("alfalfa")
    exact, adjusted = (
        sf.lme("Yield ~ Date * Variety", data, random="1 | Block/Variety", ddf=ddf).anova()
        for ddf in ("satterthwaite", "kenward-roger")
    )
    assert_allclose(adjusted["den_df"], [45, 10, 45], rtol=1e-5)
    assert_allclose(adjusted["F"], exact["F"], rtol=1e-5)
