"""Comparisons with a control, one-sided tests, slices and observed margins."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from support import load_reference

import steadfit as sf
from steadfit.inference.dunnett import build_maximum_log_tail
from steadfit.inference.studentization import compute_studentized_tail

R_REFERENCE = load_reference("comparisons")
DATA = pd.DataFrame(R_REFERENCE["data"])


@pytest.fixture(scope="module")
def additive():
    return sf.lm("y ~ arm + region + x", DATA, weights="w")


@pytest.fixture(scope="module")
def crossed():
    return sf.lm("y ~ arm * visit + arm * region + x", DATA, weights="w")


def assert_matches_multcomp(table, expected):
    assert_allclose(table[["estimate", "se"]].T, [expected["estimate"], expected["se"]], rtol=1e-4)
    assert_allclose(table["p"], expected["p"], atol=1e-4)


@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
def test_dunnett_matches_multcomp(additive, alternative):
    table = additive.pairwise("arm", control="p", alternative=alternative)
    assert table.index.tolist() == [("q", "p"), ("r", "p"), ("s", "p")]
    assert_matches_multcomp(table, R_REFERENCE["lm"][alternative])


@pytest.mark.parametrize(
    ("model", "formula", "options", "ratio_name"),
    [
        ("glm", "event ~ arm + x", {"family": "binomial"}, "odds_ratio"),
        ("coxph", "Surv(time, event) ~ arm + x", {}, "hazard_ratio"),
    ],
)
def test_ratios_have_dunnett_limits(model, formula, options, ratio_name):
    table = getattr(sf, model)(formula, DATA, **options).pairwise("arm", control="p")
    assert_matches_multcomp(table, R_REFERENCE[model])
    ratios = table[[ratio_name, "ratio_lower", "ratio_upper"]]
    assert_allclose(np.log(ratios), table[["estimate", "lower", "upper"]])


def test_additive_model_reports_odds_ratios_and_risks():
    fit = sf.cgam("event ~ arm + s.incr(x)", DATA)
    table, means = fit.pairwise("arm", control="p"), fit.lsmeans("arm")
    assert_allclose(np.log(table["odds_ratio"]), np.diff(special.logit(means["mean"])).cumsum())


@pytest.mark.parametrize("case", R_REFERENCE["maxima"], ids=lambda case: str(case["df"]))
@pytest.mark.parametrize("sides", ["two_sided", "one_sided"])
def test_arbitrary_correlations_match_mvtnorm(case, sides):
    log_tail = build_maximum_log_tail(np.array(case["correlation"]), sides == "two_sided")
    tail = compute_studentized_tail(log_tail, np.array(case["q"]), np.full(3, case["df"]))
    assert_allclose(tail, case[sides], atol=1e-4)


def test_maximum_has_its_closed_forms():
    q = np.array([0.01, 0.5, 2, 4, 9])
    single = 2 * special.ndtr(-q)
    independent = np.exp(build_maximum_log_tail(np.eye(4), True)(q))
    assert_allclose(independent, -np.expm1(4 * np.log1p(-single)), rtol=2e-5)
    assert_allclose(np.exp(build_maximum_log_tail(np.ones((3, 3)), True)(q)), single, atol=1e-4)
    # Sheppard's orthant probability.
    correlation = np.array([[1, -0.6, 0.5], [-0.6, 1, 0.2], [0.5, 0.2, 1]])
    orthant = 1 / 8 + np.arcsin([-0.6, 0.5, 0.2]).sum() / (4 * np.pi)
    tail = np.exp(build_maximum_log_tail(correlation, False)(np.zeros(1)))
    assert tail == pytest.approx(1 - orthant, abs=1e-4)


@pytest.mark.parametrize(("alternative", "expected"), [("two-sided", 2.54), ("greater", 2.19)])
def test_critical_value_matches_dunnetts_table(alternative, expected):
    data = {"arm": list("pqrs") * 6, "y": np.sin(np.arange(24))}
    table = sf.lm("y ~ arm", data).pairwise("arm", control="p", alternative=alternative)
    assert_allclose((table["estimate"] - table["lower"]) / table["se"], expected, atol=0.005)
    assert np.isinf(table["upper"]).all() == (alternative == "greater")


@pytest.mark.parametrize("adjust", ["dunnett", "bonferroni", "none"])
@pytest.mark.parametrize("alternative", ["two-sided", "greater"])
def test_limit_is_zero_when_alpha_is_the_p_value(additive, adjust, alternative):
    options = {"control": "p", "adjust": adjust, "alternative": alternative}
    p = additive.pairwise("arm", **options)["p"].iloc[-1]
    limit = additive.pairwise("arm", alpha=p, **options)["lower"].iloc[-1]
    assert limit == pytest.approx(0, abs=1e-7)


def test_one_sided_estimate_halves_the_p_value(additive):
    two_sided = additive.estimate("x", alpha=0.1).iloc[0]
    greater = additive.estimate("x", alternative="greater").iloc[0]
    less = additive.estimate("x", alternative="less").iloc[0]
    assert_allclose([greater["p"], less["p"]], [two_sided["p"] / 2, 1 - two_sided["p"] / 2])
    assert_allclose([greater["lower"], less["upper"]], two_sided[["lower", "upper"]])


def test_observed_margins_and_slices_match_emmeans(crossed):
    options = {"by": "visit", "weights": "proportional"}
    means = crossed.lsmeans("arm", **options)
    assert_allclose(means[["estimate", "se"]], R_REFERENCE["proportional"], rtol=1e-9)
    overall = crossed.lsmeans("arm", weights="proportional")["estimate"]
    assert_allclose(overall, R_REFERENCE["overall"], rtol=1e-9)
    differences = crossed.pairwise("arm", **options)
    assert differences.index.names == ["visit", "level", "minus"]
    assert_allclose(differences[["estimate", "p", "lower"]], R_REFERENCE["tukey"], atol=1e-6)
    assert_allclose(crossed.slice_tests("arm", **options)["p"], R_REFERENCE["slices"], rtol=1e-6)


def test_comparisons_do_not_depend_on_coding_or_row_order(crossed):
    recoded = sf.lm(crossed.formula, DATA[::-1], weights="w", coding="effect")
    options = {"control": "r", "by": ["visit", "region"], "weights": "proportional"}
    assert_allclose(recoded.pairwise("arm", **options), crossed.pairwise("arm", **options), 1e-6)


def test_slice_without_the_control_has_no_differences_but_a_joint_test():
    with pytest.warns(sf.SteadfitWarning, match="Aliased"):
        fit = sf.lm("y ~ arm * visit", DATA[(DATA.arm != "p") | (DATA.visit != "u")])
    table = fit.pairwise("arm", control="p", by="visit")
    assert table["p"].isna().tolist() == [True] * 3 + [False] * 3
    assert set(table.index.get_level_values("minus")) == {"p"}
    assert fit.slice_tests("arm", by="visit")["df"].to_dict() == {"u": 2, "v": 3}


def test_control_may_be_a_number_or_a_cell(crossed):
    fit = sf.lm("y ~ C(dose)", DATA.assign(dose=np.arange(150) % 3 * 2.5))
    assert fit.pairwise("dose", control=0).index.tolist() == [(2.5, 0), (5, 0)]
    assert len(crossed.pairwise("arm:visit", control=("p", "u"), adjust="none")) == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"control": "placebo"}, "not a level of arm. Its levels are 'p'"),
        ({"adjust": "dunnett"}, "requires control"),
        ({"adjust": "tukey", "alternative": "less"}, "is two-sided"),
        ({"by": "arm"}, "both term and by"),
        ({"by": "x"}, "x is not a class variable"),
        ({"weights": "w"}, "weights must be one of"),
    ],
)
def test_invalid_option_is_named(additive, options, message):
    with pytest.raises(sf.SteadfitError, match=message):
        additive.pairwise("arm", **options)
