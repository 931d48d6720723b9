"""Sums of squares of the four types, and the functions that users write."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import load_reference

import steadfit as sf
from steadfit.design.codings import CODINGS

R_REFERENCE = load_reference("lm")
DATA = pd.DataFrame(R_REFERENCE["data"])
TWO_BY_TWO_DATA = {"a": list("pppqqqq"), "b": list("uuvuvvv"), "y": [1, 3, 4, 5, 9, 10, 11]}


def simulate_cells(layout, seed=0):
    """Simulate two or three rows in each cell that `layout` lists, such as "11 12 21"."""
    rng = np.random.default_rng(seed)
    rows = [list(cell) for cell in layout.split() for _ in range(rng.integers(2, 4))]
    data = pd.DataFrame(rows, columns=list("abc")[: len(rows[0])]).astype("category")
    return data.assign(y=rng.normal(size=len(data)) + data.a.cat.codes)


def compute_contrast_sum_of_squares(data, contrasts):
    """Return the sum of squares of cell-mean `contrasts`, such as {"11": 1, "21": -1}."""
    groups = data.y.groupby(data.drop(columns="y").astype(str).agg("".join, axis=1))
    weights = pd.DataFrame(contrasts, columns=groups.mean().index).fillna(0).to_numpy(float)
    values = weights @ groups.mean()
    return values @ np.linalg.solve(weights / groups.size().to_numpy() @ weights.T, values)


@pytest.mark.parametrize("kind", [3, 4, "III"])
def test_a_two_by_two_table_by_hand(kind):
    # Cell means 2, 4, 5, 10 on 2, 1, 1, 3 rows: each contrast squared, over 17/6.
    table = sf.lm("y ~ a * b", TWO_BY_TWO_DATA).anova(kind)
    assert_allclose(table["sum_sq"], np.array([81, 49, 9]) * 6 / 17)


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_weighted_sums_of_squares_match_r(kind):
    table = sf.lm("y ~ a * b + x", DATA, weights="w").anova(kind)
    assert_allclose(table["sum_sq"], R_REFERENCE[f"type{kind}"], rtol=1e-9)


def test_the_example_of_proc_glm():
    """The unbalanced two-way design in the SAS/STAT User's Guide."""
    y = [23.5, 23.7, 28.7, 8.9, 5.6, 8.9, 10.3, 12.5, 13.6, 14.6]
    data = {"a": [1, 1, 1, 2, 2, 2, 3, 3, 3, 3], "b": [1, 1, 2, 1, 2, 2, 1, 1, 2, 2], "y": y}
    fit = sf.lm("y ~ C(a) * C(b)", data, coding="glm")
    assert_allclose(fit.overall_anova()["sum_sq"][:2], [520.476, 8.385])


def test_type_two_adjusts_a_class_for_its_separate_slopes():
    fit = sf.lm("y ~ a * x", DATA)
    expected = sf.lm("y ~ a:x", DATA).deviance - fit.deviance
    assert fit.anova(2).loc["a", "sum_sq"] == pytest.approx(expected)


def test_type_four_compares_levels_on_the_cells_they_share():
    data = simulate_cells("11 12 21 22 23 32 33")
    expected = compute_contrast_sum_of_squares(
        data, [{"12": 1, "32": -1}, {"22": 1, "23": 1, "32": -1, "33": -1}]
    )
    fit = sf.lm("y ~ a * b", data, coding="glm")
    assert fit.anova(4).loc["a", "sum_sq"] == pytest.approx(expected)
    assert fit.anova(3).loc["a", "sum_sq"] != pytest.approx(expected)
    assert "(a=1, b=3) and (a=3, b=1)" in " ".join(fit.summary().split())


def test_type_four_uses_an_earlier_level_when_the_last_shares_no_cell():
    data = simulate_cells("11 12 21 22 23 33")
    expected = compute_contrast_sum_of_squares(
        data, [{"23": 1, "33": -1}, {"11": 1, "12": 1, "21": -1, "22": -1}]
    )
    actual = sf.lm("y ~ a * b", data, coding="glm").anova(4)
    assert actual.loc["a", "sum_sq"] == pytest.approx(expected)


def test_type_four_weights_the_highest_order_cells_equally():
    data = simulate_cells("111 112 121 122 211 212 221")
    expected = compute_contrast_sum_of_squares(
        data, [{"111": 1, "112": 1, "121": 1, "211": -1, "212": -1, "221": -1}]
    )
    actual = sf.lm("y ~ a * b * c", data, coding="glm").anova(4)
    assert actual.loc["a", "sum_sq"] == pytest.approx(expected)


def test_type_three_with_an_empty_diagonal():
    """These cancel b, and are orthogonal to the one contrast of the interaction."""
    data = simulate_cells("12 13 21 23 31 32")
    first = {"12": 2, "13": 1, "21": 1, "23": -1, "31": -1, "32": -2}
    second = {"12": 1, "13": -1, "21": 2, "23": 1, "31": -2, "32": -1}
    actual = sf.lm("y ~ a * b", data, coding="glm").anova(3)
    assert actual.loc["a", "sum_sq"] == pytest.approx(
        compute_contrast_sum_of_squares(data, [first, second])
    )
    assert actual["df"].tolist() == [2, 2, 1]


def test_a_nested_effect_compares_unweighted_means_of_its_cells():
    data = simulate_cells("11 12 13 24 25")
    expected = compute_contrast_sum_of_squares(
        data, [{"11": 2, "12": 2, "13": 2, "24": -3, "25": -3}]
    )
    for kind in (3, 4):
        table = sf.lm("y ~ a / b", data, coding="glm").anova(kind)
        assert table.loc["a", "sum_sq"] == pytest.approx(expected)
        assert table["df"].tolist() == [1, 3]


def test_a_wholly_aliased_term_has_no_test():
    with pytest.warns(sf.SteadfitWarning, match="copy"):
        fit = sf.lm("y ~ a + copy + x", DATA.assign(copy=DATA.a))
    assert fit.anova(1)["df"].tolist() == [2, 0, 1]
    assert fit.anova(3)["df"].tolist() == [0, 0, 1]
    assert fit.anova(3)["p"].isna().tolist() == [True, True, False]


FORMULAS = [
    "y ~ a * b", "y ~ a * b * c", "y ~ a / b + c", "y ~ a * x + b", "y ~ a:b + a + x:c",
    "y ~ a + b - 1", "y ~ a:x + a:b", "y ~ a:b:c + a:b", "y ~ c * spline(x, knots=1) + a",
    "y ~ a * poly(x, 2) + b:c",
]  # fmt: skip


@pytest.mark.filterwarnings("ignore:Aliased")
@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    formula=st.sampled_from(FORMULAS),
    codings=st.fixed_dictionaries({"a": st.sampled_from(CODINGS)}) | st.sampled_from(CODINGS),
    ref=st.sampled_from([None, "first", "last"]),
    order=st.sampled_from(["internal", "data", "freq"]),
    unit=st.sampled_from([1e-6, 1.0, 1e7]),
)
def test_no_test_or_mean_depends_on_the_coding(seed, formula, codings, ref, order, unit):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(70, 2)), columns=["x", "y"]).assign(
        a=rng.choice(list("pqrs"), 70, p=[0.1, 0.2, 0.3, 0.4]),
        b=rng.choice(list("uvw"), 70, p=[0.1, 0.3, 0.6]),
        c=rng.choice(list("kl"), 70),
        w=rng.uniform(0.5, 2, 70),
    )
    assume(data.a.nunique() == 4 and data.b.nunique() == 3)
    baseline = sf.lm(formula, data, weights="w", coding="glm")
    changed = data.assign(x=data.x * unit).sample(frac=1, random_state=seed)
    other = sf.lm(formula, changed, weights="w", coding=codings, ref=ref, order=order)
    assert_allclose(other.fittedvalues.sort_index(), baseline.fittedvalues, atol=1e-8)
    # With empty cells, Type IV depends on the order of the levels, as it does in SAS.
    for kind in (1, 2, 3, 4) if order == "internal" and ref != "first" else (1, 2, 3):
        assert_allclose(other.anova(kind), baseline.anova(kind), rtol=1e-6, atol=1e-9)
    assert_allclose(other.lsmeans("a").sort_index(), baseline.lsmeans("a"), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("coding", ["reference", "glm", "orthpoly"])
def test_level_contrasts_are_invariant_to_coding(coding):
    fit = sf.lm("y ~ a * b", TWO_BY_TWO_DATA, coding=coding)
    for weights in ([-1, 1], {"q": 1, "p": -1}):
        assert fit.estimate({"a": weights})["estimate"].item() == pytest.approx(4.5)
    assert fit.contrast([{"a": [-1, 1]}, {"a": [2, -2]}])["sum_sq"] == pytest.approx(486 / 17)
    assert fit.contrast({"a:b": [1, -1, -1, 1]})["sum_sq"] == pytest.approx(54 / 17)


def test_a_series_of_weights_is_matched_by_label():
    fit = sf.lm("y ~ a * b", TWO_BY_TWO_DATA)
    reversed_weights = pd.Series([0.5, 0, 1, 0], fit.params.index[::-1])
    actual = fit.estimate([{"a": pd.Series({"q": 1, "p": -1})}, reversed_weights])
    assert_allclose(actual["estimate"], 4.5)


def test_linear_functions_in_each_input_format():
    fit = sf.lm("y ~ a * b", TWO_BY_TWO_DATA)
    frame = pd.DataFrame({"a[T.q]": [1], "a[T.q]:b[T.v]": [0.5]}, index=["mean effect"])
    for function in ([0, 1, 0, 0.5], np.array([[0, 1, 0, 0.5]]), frame, frame.iloc[0]):
        assert fit.estimate(function)["estimate"].item() == pytest.approx(4.5)
    assert fit.estimate("b[T.v]")["se"].item() == pytest.approx(fit.bse["b[T.v]"])
    assert fit.contrast(list(fit.params.index[1:]))["F"] == pytest.approx(fit.fvalue)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ({"a[p]": 1}, "not estimable"),
        ({"a[p]": 1, "a[q]": -1}, "not estimable"),
        ({"a[z]": 1}, "no coefficient"),
        ({"a": [1, -1, 0]}, "each level of a"),
        ({"a": {"z": 1}}, "no level z"),
        ([1, 2], "each coefficient"),
        ([], "at least one"),
        ({"Intercept": 1, "a": [1, 0]}, "twice"),
        ({"a": [1, -1], "a:b": [1, 0, -1, 0]}, "twice"),
        ({"a": pd.Series([1, -1], ["p", "p"])}, "distinct labels"),
    ],
)
def test_invalid_or_non_estimable_function_raises(function, message):
    fit = sf.lm("y ~ a * b", TWO_BY_TWO_DATA, coding="glm")
    for method in (fit.estimate, fit.contrast):
        with pytest.raises(sf.SteadfitError, match=message):
            method(function)
