"""LS-means and their differences."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import load_reference

import steadfit as sf
from steadfit.inference.studentized_range import compute_range_quantile, compute_range_tail

R_REFERENCE = load_reference("lm")
DATA = pd.DataFrame(R_REFERENCE["data"])


@pytest.fixture(scope="module")
def fit():
    return sf.lm("y ~ a * b + x", DATA, weights="w")


def test_means_match_emmeans(fit):
    assert_allclose(fit.lsmeans("a").drop(columns="df"), R_REFERENCE["means"], rtol=1e-9)
    assert_allclose(fit.lsmeans("a", at={"x": 2})["estimate"], R_REFERENCE["means_at"], rtol=1e-9)


def test_at_turns_the_mean_of_a_product_into_the_product_of_weighted_means():
    data = DATA.assign(z=np.arange(60) % 7)
    fit = sf.lm("y ~ b + x + z + z:z", data, weights="w")
    default_weights = [1, 0, data.x.mean(), data.z.mean(), (data.z**2).mean()]
    assert fit.lsmeans("b")["estimate"]["u"] == pytest.approx(fit.params @ default_weights)
    point = {"b": ["u", "v"], "x": 2, "z": np.average(data.z, weights=data.w)}
    assert_allclose(fit.lsmeans("b", at={"x": 2})["estimate"], fit.predict(pd.DataFrame(point)))


@pytest.mark.parametrize("adjust", ["tukey", "bonferroni", "none"])
def test_differences_match_emmeans(fit, adjust):
    table = fit.pairwise("a", adjust=adjust)
    assert table.index.tolist() == [("p", "q"), ("p", "r"), ("q", "r")]
    assert_allclose(
        table[["estimate", "se", "p", "lower", "upper"]], R_REFERENCE["pairs"][adjust], atol=1e-7
    )


def test_the_means_of_a_crossed_term_are_its_cells():
    actual = sf.lm("y ~ a * b", DATA).lsmeans("b*a")["estimate"]
    pd.testing.assert_series_equal(actual, DATA.groupby(["b", "a"]).y.mean(), check_names=False)


def test_a_level_with_an_empty_cell_has_no_mean():
    data = DATA[(DATA.a != "p") | (DATA.b != "v")]
    fit = sf.lm("y ~ a * b", data, coding="glm")
    expected = data.groupby(["a", "b"]).y.mean().unstack().mean(axis=1, skipna=False)
    assert_allclose(fit.lsmeans("a")["estimate"], expected)
    differences = fit.pairwise("a")
    assert differences["p"].isna().tolist() == [True, True, False]
    assert differences["p"].iloc[2] == pytest.approx(fit.contrast({"a": [0, 1, -1]})["p"])


def test_nested_levels_are_weighted_equally_within_their_parent():
    data = DATA.assign(site=np.where(DATA.a == "p", "north", "south"))
    fit = sf.lm("y ~ b + site / a", data, coding="glm")
    means = sf.lm("y ~ b + a", data).lsmeans("a")["estimate"]
    assert_allclose(fit.lsmeans("site")["estimate"], [means["p"], means[["q", "r"]].mean()])
    assert fit.lsmeans("b")["estimate"].mean() == pytest.approx(means @ [0.5, 0.25, 0.25])


def test_term_is_accepted_with_or_without_c_wrapper():
    fit = sf.lm("y ~ C(k) + x", DATA.assign(k=np.arange(60) % 3))
    pd.testing.assert_frame_equal(fit.lsmeans("C(k)"), fit.lsmeans("k"))
    with pytest.raises(sf.SteadfitError, match="x is not a class variable"):
        fit.lsmeans("x")
    with pytest.raises(sf.SteadfitError, match="not a covariate"):
        fit.lsmeans("k", at={"w": 1})


@pytest.mark.parametrize(("count", "df"), [(3, 1), (4, 7.5), (10, 30), (60, 3), (200, 5000)])
def test_the_studentized_range_matches_scipy(count, df):
    q = np.array([0.5, 3.0, 5.5, 9.0])
    expected = stats.studentized_range.sf(q, count, df)
    assert_allclose(compute_range_tail(q, count, np.full(4, df)), expected, atol=2e-8)
    quantile = compute_range_quantile(0.05, count, np.array([df], dtype=float))
    assert stats.studentized_range.sf(quantile[0], count, df) == pytest.approx(0.05, abs=2e-8)


@pytest.mark.parametrize("df", [2, 40, np.inf])
def test_the_range_of_two_is_a_t_test_far_into_the_tail(df):
    t = np.array([0.1, 2, 8, 25])
    assert_allclose(
        compute_range_tail(t * np.sqrt(2), 2, np.full(4, df)), 2 * stats.t.sf(t, df), rtol=1e-6
    )
