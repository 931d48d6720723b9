"""Merging levels with equal z'Wz leaves the likelihood and the fit unchanged."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfit as sf
from steadfit.solvers.mixed import merging
from steadfit.solvers.mixed.likelihood import evaluate_objective


def create_data(group_sd):
    """3,000 groups of 1 to 4 rows, and one of 30, which is alone in its class."""
    rng = np.random.default_rng(5)
    groups = np.repeat(np.arange(3001), [*rng.integers(1, 5, 3000), 30])
    x, effects = rng.standard_normal(len(groups)), rng.normal(0, group_sd, 3001)
    y = 3 + x + effects[groups] + rng.standard_normal(len(groups))
    return pd.DataFrame({"g": 2 * groups - 100, "x": x, "site": groups % 2, "y": y})


@pytest.mark.parametrize("reml", [True, False])
def test_merged_equations_have_the_same_deviance_gradient_and_information(reml):
    problem = sf.lme("y ~ x + site", create_data(1.0), random="1 | g", reml=reml).problem
    # The subset leaves some levels empty.
    full = problem.pattern, problem.build_equations(np.arange(50, len(problem.y)), np.zeros(3))
    merged = merging.merge_equal_levels(*full)
    assert len(merged[0].term) < 50
    point = np.full((1, 1, 1), 0.7), np.ones((1, 1, 1))
    actual, expected = evaluate_objective(*merged, *point), evaluate_objective(*full, *point)
    assert_allclose(actual[0], expected[0], 1e-12)
    assert_allclose(actual[1:], expected[1:], 1e-11)


@pytest.mark.filterwarnings("ignore:The variance of Intercept")
@pytest.mark.parametrize("group_sd", [0.0, 1.0, 300.0])
def test_fit_is_the_same_without_merging(group_sd, monkeypatch):
    data = create_data(group_sd)
    fit = pickle.loads(pickle.dumps(sf.lme("y ~ x + site", data, random="1 | g")))
    table = fit.coefficient_table()
    monkeypatch.setattr(merging, "_MIN_ENTRY_COUNT", np.inf)
    expected = sf.lme("y ~ x + site", data, random="1 | g")
    assert expected.solution.is_factored
    assert not fit.solution.is_factored
    assert_allclose(table, expected.coefficient_table(), 1e-5, 1e-12)
    assert_allclose(fit.llf, expected.llf, 1e-10)
    assert_allclose(fit.fitted, expected.fitted, atol=1e-6)
    assert_allclose(fit.solution.prediction_variance, expected.solution.prediction_variance, 1e-6)
    assert fit.random_effects["g"].index.tolist() == list(range(-100, 5901, 2))
