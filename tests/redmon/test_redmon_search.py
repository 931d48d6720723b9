"""The forward search of a step function."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import steadfit as sf
from steadfit.solvers.isotonic_median import fit_isotonic_median


def create_step_data(n=120, seed=0):
    rng = np.random.default_rng(seed)
    x = np.linspace(0, 1, n)
    return pd.DataFrame({"x": x, "y": 4.0 * (x > 0.3) + 4.0 * (x > 0.6) + rng.standard_normal(n)})


def run_search(data, stride=None, **options):
    return sf.forward_search(sf.redmon("y ~ x", data, **options), stride=stride)


@pytest.mark.parametrize("seed", range(4))
def test_the_median_fit_solves_its_linear_program(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(12, size=30)
    y = np.round(x / 4 + rng.standard_cauchy(30))
    groups = np.equal.outer(x, np.unique(x)) * 1.0
    count, identity = groups.shape[1], np.eye(30)
    monotonicity = np.hstack([-np.diff(np.eye(count), axis=0), np.zeros((count - 1, 30))])
    constraints = np.block([[groups, -identity], [-groups, -identity], [monotonicity]])
    cost = np.r_[np.zeros(count), np.ones(30)]
    best = optimize.linprog(
        cost, constraints, np.r_[y, -y, np.zeros(count - 1)], bounds=(None, None)
    )
    fitted = fit_isotonic_median(x * 1.0, y, "up")
    assert np.abs(y - fitted).sum() == pytest.approx(best.fun)
    assert not (np.less_equal.outer(x, x) & np.greater.outer(fitted, fitted)).any()


def test_cluster_that_masks_a_step_is_flagged():
    data = create_step_data()
    outliers = list(range(80, 116, 2))
    data.loc[outliers, "y"] -= 14
    search = run_search(data)
    assert search.outliers == outliers
    assert search.conclusion == (
        "Without them the conclusion changes: the number of levels goes from 1 to 3. "
        "At the 5% level, trend becomes significant."
    )
    assert "two readings" not in " ".join(search.notes)
    assert search.impact.loc["levels", ["estimate", "clean_estimate"]].tolist() == [1, 3]
    assert search.impact.loc["trend", "clean_estimate"] == pytest.approx(8, abs=0.5)
    assert_allclose(search.cuts(steps=[102])["cut"], search.clean_fit.cuts)


def test_the_conclusion_changes_when_a_cut_moves_far_and_only_then():
    x = np.arange(100)
    data = pd.DataFrame({"x": x, "y": 3.0 * (x >= 30) + np.resize([-1, 0.5, 0, 1, -0.5], 100)})
    data.loc[60, "y"] += 6
    assert run_search(data).conclusion.startswith("Without it the conclusion does not change")
    assert "other effect" not in run_search(data).conclusion
    data.loc[[60, 62, 64, 66], "y"] = 40
    assert "the cuts move, so that 31% of the other rows" in run_search(data, sls=0.002).conclusion


@pytest.mark.parametrize("sign", [1, -1])
def test_large_cluster_does_not_reverse_the_direction(sign):
    rng, outliers = np.random.default_rng([1, 200]), np.arange(200) < 80
    x = np.where(outliers, rng.uniform(0.6, 0.95, 200), rng.random(200))
    y = 4.0 * (x > 0.3) + 4.0 * (x > 0.6) + rng.standard_normal(200) - 16 * outliers
    search = run_search({"x": x, "y": sign * y}, stride=8)
    assert search.outliers == list(range(80))
    assert f"two readings: steps that go {'down' if sign > 0 else 'up'}" in " ".join(search.notes)


@pytest.mark.parametrize("sign", [1, -1])
def test_constant_majority_level_does_not_determine_the_direction(sign):
    data = pd.DataFrame({"x": np.arange(60), "y": sign * np.repeat([0.0, 5, 9], [42, 9, 9])})
    data.loc[10, "y"] = 40 * sign
    search = run_search(data)
    assert search.outliers == [10]
    assert max(search.start) > 51


def test_the_step_before_an_outlier_enters_is_the_clean_fit():
    cars = sf.datasets.load("cars")
    cars.loc[10, "dist"] = 160
    search = sf.forward_search(sf.redmon("dist ~ speed", cars))
    assert search.outliers == [10]
    actual = search.steps.loc[49, ["levels", "pvalue"]].tolist()
    assert actual == [len(search.clean_fit.levels), search.clean_fit.pvalue]


def test_rows_that_cause_a_spurious_step_are_flagged():
    data = create_step_data().assign(y=np.random.default_rng(1).standard_normal(120))
    outliers = list(range(96, 116, 2))
    data.loc[outliers, "y"] += 9
    # The permutation null attributes these rows to a larger spread, and is borderline.
    search = sf.forward_search(sf.redmon("y ~ x", data, null="normal"))
    trend = search.impact.loc["trend"]
    assert search.outliers == outliers
    assert trend["significance_changes"]
    assert trend["p"] < 0.05 < trend["clean_p"]


def test_steps_are_the_fits_of_their_subsets():
    data = create_step_data()
    search = pickle.loads(pickle.dumps(run_search(data, sls=0.002)))
    assert search.outliers == []
    for m in (70, 120):
        fit = sf.redmon("y ~ x", data.loc[search.subset(m)], sls=0.002)
        actual = search.steps.loc[m, ["scale", "deviance", "levels"]].astype(float)
        assert_allclose(actual, [fit.scale, fit.deviance, len(fit.levels)])
        assert search.leverage(steps=[m]).sum(axis=1).item() == pytest.approx(
            len(fit.isotonic_levels)
        )
    assert search.steps.loc[120, "pvalue"] == fit.pvalue
    assert_allclose(
        search.residuals(steps=[120]).iloc[0] * fit.sigma, data.y - fit.isotonic, 0, 1e-9
    )


def test_row_order_units_and_direction_do_not_change_the_verdict():
    data = create_step_data().round(1)
    data.loc[[10, 50], "y"] += 9
    search = run_search(data)
    other = run_search(data.assign(y=5e20 - 1e20 * data.y).sample(frac=1, random_state=0))
    assert search.outliers == sorted(other.outliers) == [10, 50]


def test_frequencies_are_repeated_rows_and_weights_scale_residuals():
    data = create_step_data(60).assign(k=np.arange(60) % 2 + 1, w=1.0)
    data.loc[[9, 30], "y"] += 12
    frequency_search, repeated = (
        run_search(data, freq="k"),
        run_search(data.loc[data.index.repeat(data.k)]),
    )
    assert frequency_search.outliers == [9, 30]
    column = "min_deletion_residual"
    assert_allclose(frequency_search.steps[column], repeated.steps[column], atol=1e-9)
    data.loc[9, "w"] = 0.01
    assert run_search(data, weights="w").outliers == [30]


def test_extreme_last_row_gets_a_note_and_no_flag():
    data = create_step_data()
    data.loc[119, "y"] += 12
    search = run_search(data)
    assert search.outliers == []
    assert "The last level rests on one such row" in " ".join(search.notes)


def test_extreme_row_near_the_end_does_not_swamp_later_rows():
    data = create_step_data()
    data.loc[117, "y"] += 12
    assert run_search(data).outliers == [117]


def test_a_binary_response_has_no_outliers():
    data = create_step_data().assign(y=lambda frame: (frame.x > 0.5) ^ (frame.index == 7))
    search = sf.forward_search(sf.redmon("y ~ x", data, family="gaussian"))
    assert search.outliers == []
    assert "two values" in " ".join(search.notes)


@pytest.mark.parametrize("y", [np.arange(60) // 20, np.exp(np.arange(60) / 60)])
def test_without_noise_only_the_row_off_the_curve_is_flagged(y):
    data = pd.DataFrame({"x": np.arange(60), "y": y * 1.0})
    assert run_search(data).outliers == []
    data.loc[25, "y"] = 40
    assert run_search(data).outliers == [25]


def test_stride_does_not_change_the_verdict():
    data = create_step_data(1500)
    data.loc[1000:1200:4, "y"] -= 8
    strided = run_search(data, stride=25)
    assert strided.stride > 1
    assert strided.outliers == run_search(data).outliers == list(range(1000, 1201, 4))
