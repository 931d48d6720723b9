"""Each threshold has a seeded case that is right with it, and wrong when it is neutralized."""

import numpy as np
import pandas as pd
import pytest

import steadfit as sf
from steadfit.search.detection import tails, thresholds
from steadfit.search.detection.envelopes import Envelopes
from steadfit.search.detection.populations import find_second_population


def create_data(row_count, seed, sample_errors=lambda rng, x: rng.standard_normal(len(x))):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(row_count)
    return pd.DataFrame({"x": x, "y": x + sample_errors(rng, x)})


def run_search(data):
    return sf.forward_search(sf.lm("y ~ x", data))


def shift_rows(data, shifts, column="y"):
    data.loc[: len(shifts) - 1, column] += shifts
    return data


def is_flagged_exactly(data, count):
    return run_search(data).outliers == list(range(count))


def check_heavy_tails(seed, row_count=200):
    return is_flagged_exactly(
        create_data(row_count, seed, lambda rng, x: rng.standard_t(5, len(x))), 0
    )


def check_large_heavy_tails(seed):
    return check_heavy_tails(seed, 2000)


def check_single_outlier(seed, row_count=100, shift=5.5):
    return is_flagged_exactly(shift_rows(create_data(row_count, seed), [shift]), 1)


def check_single_outlier_in_large_sample(seed):
    return check_single_outlier(seed, 2000, 6)


def check_cluster(seed):
    return is_flagged_exactly(shift_rows(create_data(200, seed), [6] * 20), 20)


def check_repeated_rows(seed):
    return not run_search(pd.concat([create_data(100, seed)] * 20, ignore_index=True)).outliers


def check_censored_value(seed):
    values = np.append(np.random.default_rng(seed).standard_normal(100), 8)
    certain = np.append(values[:-1], 1)
    return not tails.find_tail_outliers(values, certain, values > 3).any()


def check_cluster_membership(seed):
    scores = np.append([6, 6, 6, 2.2, 0.5], np.random.default_rng(seed).uniform(-2, 2, 100))
    flagged = tails.find_normal_outliers(scores, np.arange(105) < 5)
    return np.flatnonzero(flagged).tolist() == [0, 1, 2, 3]


def check_borderline_outlier(seed):
    return check_single_outlier(seed, 300, 5)


def check_jointly_contradicting_rows(seed):
    data = create_data(1000, seed, lambda rng, x: 7 * rng.standard_normal(len(x)))
    return len(run_search(shift_rows(data, [8] * 30, "x")).outliers) >= 15


def create_trend(row_count, seed, slope):
    return create_data(row_count, seed, lambda rng, x: rng.normal(0, np.exp(slope * x)))


def check_outlier_where_spread_is_small(seed):
    data = create_trend(400, seed, 0.6).sort_values("x", ignore_index=True)
    return is_flagged_exactly(shift_rows(data, [3.5]), 1)


def check_outlier_where_spread_is_large(seed, slope=0.12):
    data = create_trend(1500, seed, slope).sort_values("x", ascending=False, ignore_index=True)
    return is_flagged_exactly(shift_rows(data, [7]), 1)


def check_cluster_on_a_mild_trend(seed):
    data = create_trend(600, seed, 0.2).sort_values("x", ascending=False, ignore_index=True)
    data.loc[:59:3, "y"] += 7
    return len(run_search(data).outliers) >= 15


def check_steep_trend(seed):
    return is_flagged_exactly(create_trend(60, seed, 1.0), 0)


def check_good_leverage(seed):
    data = shift_rows(shift_rows(create_data(100, seed), [12] * 4), [12] * 4, "x")
    return is_flagged_exactly(data, 0)


def check_weak_covariate_errors(seed):
    data = create_data(400, seed, lambda rng, x: 4 * rng.standard_normal(len(x)))
    return is_flagged_exactly(shift_rows(data, [9] * 12, "x"), 12)


def check_overlapping_cluster(seed):
    outliers = run_search(shift_rows(create_data(10_000, seed), [4] * 1000)).outliers
    return len(outliers) > 800 and np.mean(np.array(outliers) < 1000) > 0.95


def check_shared_missing_value_code(seed):
    """An event agrees with any large x, so only the other rows with the code reveal row 0."""
    data = create_data(400, seed)
    data["y"] = data.y > 1
    data.loc[:9, "x"], data.loc[:9, "y"] = 99, np.arange(10) == 0
    return sf.forward_search(sf.glm("y ~ x", data, family="binomial")).outliers == list(range(10))


def check_gaussian_description(seed):
    return run_search(create_data(100, seed)).error_model.is_gaussian


def check_second_population(seed):
    envelopes, sizes = Envelopes(3, True), np.arange(4, 100)
    statistic = np.append(np.full(4, np.nan), envelopes.compute_quantile(0.5, sizes, 100))
    statistic[49] = envelopes.compute_quantile(0.9999, np.array([49]), 100)[0]
    return find_second_population(statistic, envelopes) is None


def check_small_relative_change(seed):
    data = create_data(2000, seed, lambda rng, x: 0.1 * rng.standard_normal(len(x)))
    return not run_search(shift_rows(data, [8] * 3, "x")).impact.loc["x", "size_changes"]


def check_change_within_error(seed):
    data = create_data(60, seed, lambda rng, x: 3 * rng.standard_normal(len(x)))
    search = run_search(shift_rows(data, [25]))
    return search.outliers == [0] and not search.impact.loc["x", "size_changes"]


def check_significance_change(seed):
    fit = sf.lm("Y ~ X1 + X2 + X3", sf.datasets.load("hbk"))
    return sf.forward_search(fit).impact.loc["X3", "significance_changes"]


# The threshold, a value that removes its effect, a check, and the seed of the check's data.
CASES = [
    ("TRIM_LIMIT", 1e3, check_cluster, 0),
    ("CANDIDATE_FDR", 1.0, check_repeated_rows, 12),
    ("MIN_CERTAIN_SCORE", 0.1, check_censored_value, 0),
    ("MIN_CLUSTER_SCORE", 0.0, check_cluster_membership, 0),
    ("SMALL_SAMPLE_BAYES_FACTOR", 0.1, check_heavy_tails, 1),
    ("LARGE_SAMPLE_BAYES_FACTOR", 0.5, check_large_heavy_tails, 1),
    ("SMALL_SAMPLE_SIZE", 2, check_single_outlier, 3),
    ("LARGE_SAMPLE_SIZE", 10**12, check_large_heavy_tails, 8),
    ("TAIL_DF_PRIOR", dict.fromkeys(thresholds.TAIL_DF_PRIOR, 1 / 9), check_single_outlier, 3),
    ("SYMMETRY_PRIOR", 1e-9, check_single_outlier, 3),
    ("MIN_TAIL_SIZE", 1, check_borderline_outlier, 3),
    ("MIN_SHARED_BOUNDARY_SHARE", 2.0, check_cluster, 11),
    ("MIN_ANTIMODE_SCORE", 1e9, check_overlapping_cluster, 1),
    ("VARIANCE_TREND_LEVEL", 0.0, check_outlier_where_spread_is_small, 16),
    ("TWO_SIDED_TREND_LEVEL", 1e-300, check_steep_trend, 2),
    ("STEEP_SD_RATIO", 1.0, check_cluster_on_a_mild_trend, 1),
    ("VARIANCE_TRIM_LIMIT", 1e9, check_outlier_where_spread_is_small, 16),
    ("IGNORED_SD_RATIO", 0.01, check_outlier_where_spread_is_large, 1),
    ("APPLIED_SD_RATIO", 1e9, check_outlier_where_spread_is_small, 0),
    ("REMOTE_LEVEL", 1.0, check_good_leverage, 2),
    ("REMOTE_AGREEMENT_LEVEL", 0.0, check_jointly_contradicting_rows, 0),
    ("MIN_ERROR_CLUSTER_SHARE", 1.0, check_shared_missing_value_code, 0),
    ("MAX_REMOTE_SHARE", 0.0, check_weak_covariate_errors, 0),
    ("DESCRIPTION_LEVEL", 1.0, check_gaussian_description, 0),
    ("SECOND_POPULATION_PROBABILITY", 0.999, check_second_population, 0),
    ("SIGNIFICANCE_LEVEL", 1.0, check_significance_change, 0),
    ("MIN_RELATIVE_CHANGE", 0.0, check_small_relative_change, 0),
    ("MIN_STANDARDIZED_CHANGE", 0.0, check_change_within_error, 4),
]


def test_every_threshold_has_a_case():
    assert {case[0] for case in CASES} == {name for name in vars(thresholds) if name.isupper()}


@pytest.mark.parametrize(("name", "value", "check", "seed"), CASES, ids=[case[0] for case in CASES])
def test_threshold_is_needed(name, value, check, seed, monkeypatch):
    assert check(seed)
    monkeypatch.setattr(thresholds, name, value)
    assert not check(seed)
