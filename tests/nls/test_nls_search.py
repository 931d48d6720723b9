"""The nonlinear search: its steps equal direct fits, and those of `lm` for a linear formula."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfit as sf

FORMULA = "y ~ SSmicmen(x)"


def create_data(n=100, outlier_count=0, noise=5):
    rng = np.random.default_rng(3)
    x, is_contaminated = rng.uniform(0.02, 1, n), np.arange(n) < outlier_count
    x[is_contaminated] = rng.uniform(0.9, 1.1, outlier_count)
    y = 200 * x / (0.06 + x) + noise * rng.standard_normal(n) - 50 * is_contaminated
    return pd.DataFrame({"x": x, "y": y, "w": rng.uniform(0.7, 1.4, n)})


def test_linear_formula_matches_the_linear_search():
    data, start = create_data(outlier_count=5), [10, 20, 30, 40]
    curve = sf.nls("y ~ a + b * log(x)", data, start={"a": 0, "b": 0}, weights="w")
    nonlinear = sf.forward_search(curve, start=start)
    linear = sf.forward_search(sf.lm("y ~ log(x)", data, weights="w"), start=start)
    columns = ["scale", "llf", "aic", "bic", "min_deletion_residual", "cook", "modified_cook"]
    assert_allclose(nonlinear.steps[columns], linear.steps[columns], rtol=1e-6)
    assert_allclose(nonlinear.tvalues, linear.tvalues, rtol=1e-6)
    assert_allclose(nonlinear.residuals([60]), linear.residuals([60]), atol=1e-8)
    assert_allclose(nonlinear.leverage([60]), linear.leverage([60]), atol=1e-8)
    assert nonlinear.outliers == linear.outliers


@pytest.mark.parametrize("outlier_count", [0, 3, 35])
def test_a_masked_cluster_is_found(outlier_count):
    data = create_data(outlier_count=outlier_count)
    search = sf.forward_search(sf.nls(FORMULA, data))
    assert search.outliers == list(range(outlier_count))
    assert_allclose(
        search.clean_fit.params, sf.nls(FORMULA, data[outlier_count:]).params, rtol=1e-8
    )
    fit = sf.nls(FORMULA, data.loc[search.subset(60)])
    assert_allclose(search.params.loc[60], fit.params, rtol=1e-7)


def test_an_exact_curve_flags_only_the_rows_off_it():
    with pytest.warns(sf.SteadfitWarning, match="fits exactly"):
        exact = sf.nls(FORMULA, create_data(noise=0))
    assert sf.forward_search(exact).outliers == []
    assert sf.forward_search(sf.nls(FORMULA, create_data(outlier_count=2, noise=0))).outliers == [
        0,
        1,
    ]


def test_failed_steps_are_recorded_and_the_search_continues():
    # Rows that lie on a line through the origin send both parameters to infinity.
    data = create_data(40)
    data.loc[:3, "y"] = 200 * data.x[:4]
    search = sf.forward_search(sf.nls(FORMULA, data), start=[0, 1, 2, 3])
    assert search.steps["status"].iloc[0] != "converged"
    assert search.params.iloc[0].isna().all()
    assert_allclose(search.params.loc[40], search.fit.params)


def test_stride_and_freq_do_not_change_the_verdict():
    data = create_data(1000, outlier_count=50).assign(n=2)
    strided = sf.forward_search(sf.nls(FORMULA, data, freq="n"), stride=25)
    assert strided.stride > 1
    single_step = sf.forward_search(sf.nls(FORMULA, pd.concat([data, data])), stride=1)
    assert set(strided.outliers) == set(single_step.outliers) >= set(range(50))
