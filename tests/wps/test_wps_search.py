"""The forward search of a monotone surface."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfit as sf

# Outliers can contradict a direction.
pytestmark = pytest.mark.filterwarnings("ignore:The data contradict")
FORMULA = "y ~ ii(a, b) + z"


def create_data(size=150, outlier_count=0, outlier_range=(0, 1), shift=2.5):
    rng, is_contaminated = np.random.default_rng(size), np.arange(size) < outlier_count
    a, b = np.where(is_contaminated, rng.uniform(*outlier_range, (2, size)), rng.random((2, size)))
    z, noise = rng.standard_normal((2, size))
    y = 3 / (1 + np.exp(8 - 8 * (a + b))) + 0.5 * z + 0.2 * noise + shift * is_contaminated
    return pd.DataFrame({"a": a, "b": b, "z": z, "y": y, "w": rng.uniform(0.5, 2, size)})


def test_each_step_is_the_fit_of_its_subset():
    fit = sf.wps(FORMULA, create_data(outlier_count=5), weights="w", pen=0.5)
    search = pickle.loads(pickle.dumps(sf.forward_search(fit)))
    for m in (100, 145, 150):
        rows = search.subset(m)
        refit = fit.refit(np.array(rows))
        assert_allclose([search.params.loc[m], search.bse.loc[m]], [refit.params, refit.bse])
        expected = [refit.scale, refit.sse, refit.edf, refit.gcv]
        assert_allclose(search.steps.loc[m, ["scale", "deviance", "edf", "gcv"]].tolist(), expected)
        assert_allclose(search.anova(steps=[m]).loc[m], refit.anova()["p"])
        assert search.leverage([m]).loc[m].sum() == pytest.approx(refit.unconstrained.edf)
        residuals = (fit.observed - refit.predict(create_data(outlier_count=5))) * np.sqrt(
            create_data().w
        )
        assert_allclose(search.residuals([m]).loc[m], residuals / fit.sigma, atol=1e-9)


def test_monitored_statistic_is_the_minimum_studentized_prediction_error():
    data = create_data()
    fit = sf.wps(FORMULA, data, weights="w", pen=0.5)
    search = sf.forward_search(fit)
    refit, outside = fit.refit(np.array(search.subset(140))), data.drop(search.subset(140))
    predictor = refit.build_predictor(needs_limits=False)
    rows = predictor.encoder.encode_rows(outside, predictor.list_sources())
    points = predictor.locate_rows(rows)[0]
    errors = [refit.compute_standard_error(points.select_rows([k])) for k in range(len(outside))]
    variances = np.square(errors) + refit.scale / outside.w
    scores = (outside.y - refit.predict(outside)).abs() / np.sqrt(variances)
    assert search.steps.loc[140, "min_deletion_residual"] == pytest.approx(scores.min())


def test_a_gross_outlier_masks_no_other():
    data = create_data(outlier_count=6)
    data.loc[0, "y"] = 1e12
    fit = sf.wps(FORMULA, data)
    search = sf.forward_search(fit)
    assert search.outliers == list(range(6))
    assert search.clean_fit.edf > 2 * fit.edf
    assert_allclose(search.params.iloc[-1], fit.params)
    assert "Before its last step" in " ".join(search.notes)


def test_tight_cluster_does_not_swamp_its_neighbours():
    data = create_data(600, 120, (0.3, 0.45), 1.8)
    data = data.drop(248)  # Its own noise happens to be 3.4 standard deviations.
    assert sf.forward_search(sf.wps(FORMULA, data)).outliers == list(range(120))


def test_seed_and_candidates_choose_the_start_but_not_the_penalty():
    fit = sf.wps(FORMULA, create_data(outlier_count=55, shift=4))
    searches = [sf.forward_search(fit, candidates=1, seed=seed, stride=20) for seed in range(4)]
    assert len({tuple(search.start) for search in searches}) > 1
    assert len({search.adapter.penalty for search in searches}) == 1


def test_impact_gives_the_largest_shift_of_the_surface():
    data = create_data(outlier_count=10, outlier_range=(0.3, 0.7))
    fit = sf.wps(FORMULA, data)
    search = sf.forward_search(fit)
    fixed_z = data.assign(z=data.z[10:].mean())
    shifts = search.clean_fit.predict(fixed_z) - fit.predict(fixed_z)
    surface = search.impact.loc["surface"]
    assert surface["clean_estimate"] - surface["estimate"] == pytest.approx(shifts.min())
    assert search.impact.loc["edf", "clean_estimate"] == search.clean_fit.edf


def test_order_units_freq_and_stride_change_no_verdict():
    data = create_data(outlier_count=6)
    other = data[::-1].assign(y=data.y * 1e-9 + 1e-3, a=data.a * 1e6, f=1 + data.index % 2)
    searches = [
        sf.forward_search(sf.wps(FORMULA, data)),
        sf.forward_search(sf.wps(FORMULA, data), stride=20),
        sf.forward_search(sf.wps(FORMULA, data), start=range(20, 120)),
        sf.forward_search(sf.wps(FORMULA, other)),
        sf.forward_search(sf.wps(FORMULA, other, freq="f")),
    ]
    assert [sorted(search.outliers) for search in searches] == [list(range(6))] * 5


@pytest.mark.parametrize("response", ["a * b + z", "0 * a"])
@pytest.mark.parametrize("outlier_count", [0, 2])
def test_only_rows_off_an_exact_surface_are_flagged(response, outlier_count):
    data = create_data(60, outlier_count, (0.3, 0.7)).eval(f"y = {response}")
    data.loc[: outlier_count - 1, "y"] += 0.01
    with warnings.catch_warnings(action="ignore", category=sf.SteadfitWarning):
        fit = sf.wps(FORMULA, data, family="gaussian")
    assert sf.forward_search(fit).outliers == list(range(outlier_count))


@pytest.mark.parametrize("pen", ["auto", 0])
@pytest.mark.parametrize("size", [5, 7, 10, 14, 20])
def test_small_clean_sample_is_searched_to_completion(size, pen):
    with warnings.catch_warnings(action="ignore", category=sf.SteadfitWarning):
        fit = sf.wps(FORMULA, create_data(size), pen=pen)
    search = sf.forward_search(fit)
    assert search.outliers == []
    assert_allclose(search.params.loc[size], fit.params)


@pytest.mark.parametrize(("column", "code"), [("z", 999_999_999), ("a", 9_999)])
def test_a_missing_value_code_in_a_predictor_masks_no_outlier(column, code):
    data = create_data(outlier_count=4).assign(g=list("pqr") * 50).eval("y = y + 2 * (g == 'q')")
    data.loc[4, column] = code
    search = sf.forward_search(sf.wps(f"{FORMULA} + g", data))
    assert set(range(4)) <= set(search.outliers) <= set(range(5))
    assert (search.steps["status"] == "converged").all()
