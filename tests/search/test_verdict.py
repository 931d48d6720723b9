"""The detection rules: against a scalar reference implementation, and on known outliers."""

import math

import numpy as np
import pandas as pd
import pytest

import steadfit as sf
from steadfit.search.detection.envelopes import Envelopes
from steadfit.search.detection.signal_rule import find_clean_size


def apply_reference_rule(r, envelopes, first):
    """The published rule, one comparison at a time."""
    n = len(r)

    def compute_envelope(level, m, size=n):
        return envelopes.compute_quantile(level, np.array([m]), size)[0]

    def exceeds_envelope(m, level):
        return m < n and r[m] > compute_envelope(level, m)

    def is_signal(m):
        is_extreme = r[m] > compute_envelope(0.99, n - 1)
        if m >= n - 2:
            return is_extreme or (m == n - 2 and exceeds_envelope(m, 0.999))
        if m < final:
            run = all(exceeds_envelope(k, 0.9999) for k in (m - 1, m, m + 1))
        else:
            sides = [(m - 1, m + 1), (m + 1, m - 1)]
            run = exceeds_envelope(m, 0.999) and any(
                exceeds_envelope(a, 0.999) and exceeds_envelope(b, 0.99) for a, b in sides
            )
        return run or exceeds_envelope(m, 0.99999) or is_extreme

    def is_confirmed(m):
        return (
            m >= final
            or r[m] > compute_envelope(0.99, n - 1)
            or sum(exceeds_envelope(k, 0.9999) for k in range(first, n)) >= 10
            or all(exceeds_envelope(k, 0.99999) for k in (m - 1, m, m + 1))
            or sum(not exceeds_envelope(k, 0.01) for k in range(m + 1, min(m + 32, n))) >= 2
            or r[m] >= compute_envelope(0.01, m, m + 1)
        )

    final = n - math.floor(13 * math.sqrt(n / 200))
    signal = next((m for m in range(first + 2, n) if is_signal(m) and is_confirmed(m)), None)
    if signal is None:
        return n
    pairs = ((size, k) for size in range(signal, n + 1) for k in range(signal - 1, size))
    for size, k in pairs:
        if r[k] > compute_envelope(0.99 if k >= size - 3 else 0.999, k, size):
            low_sizes = [j for j in range(k + 1, size) if r[j] < compute_envelope(0.01, j, size)]
            if len(low_sizes) > 1:
                return max(range(signal, low_sizes[0]), key=lambda j: r[j], default=signal)
            return low_sizes[0] if low_sizes else size - 1
    return n - 1


@pytest.mark.parametrize("estimated", [True, False])
def test_vectorized_rule_equals_the_reference_rule(estimated):
    envelopes, sizes = Envelopes(3, estimated), set()
    for seed in range(120):
        rng = np.random.default_rng(seed)
        n = int(rng.integers(16, 70))
        m, first = np.arange(4, n), (n + 4) // 2
        # A path along the median, with a peak of random height, width and centre, then a trough.
        centre, width = rng.uniform(first, n), rng.uniform(0.5, 8)
        z = (m - centre) / width
        log_deviation = rng.uniform(0, 1.6) * np.exp(-(z**2)) * (0.5 - z)
        path = envelopes.compute_quantile(0.5, m, n) * np.exp(
            log_deviation + 0.03 * rng.standard_normal(len(m))
        )
        statistic = np.r_[[np.nan] * 4, path]
        size = find_clean_size(statistic, envelopes, first)
        assert size == apply_reference_rule(statistic, envelopes, first), seed
        sizes.add(n - size)
    assert len(sizes) > 15


@pytest.mark.parametrize("estimated", [True, False])
@pytest.mark.parametrize("n", [30, 5_000, 1_000_000])
def test_cdf_inverts_quantile(n, estimated):
    envelopes, m = Envelopes(4, estimated), np.array([n // 2, 3 * n // 4, n - 5, n - 1])
    for probability in (0.99, 0.01, 1e-5):
        level = envelopes.compute_cdf(envelopes.compute_quantile(1 - probability, m, n), m, n)
        np.testing.assert_allclose(1 - level, probability, 0.005)


def create_data(n, seed=0):
    data = pd.DataFrame(np.random.default_rng(seed).standard_normal((n, 2)), columns=["x", "y"])
    return data.assign(y=data.x + data.y)


def run_search(data, formula="y ~ x", **options):
    return sf.forward_search(sf.lm(formula, data), **options)


@pytest.mark.parametrize(
    ("name", "formula", "outliers"),
    [
        ("hbk", "Y ~ X1 + X2 + X3", list(range(10))),
        ("stars", "log_light ~ log_Te", [10, 19, 29, 33]),
        ("forbes", "I(100 * log10(pres)) ~ bp", [11]),
    ],
)
def test_classic_outliers_are_invariant_to_seed_order_and_units(name, formula, outliers):
    data = sf.datasets.load(name)
    for seed in range(4):
        shuffled = data.sample(frac=1, random_state=seed) * 1000.0**seed
        assert sorted(run_search(shuffled, formula, seed=seed).outliers) == outliers


def test_clean_data_rarely_raise_an_alarm():
    assert sum(bool(run_search(create_data(60, seed)).outliers) for seed in range(100)) <= 4


def test_alternative_verdict_is_reported():
    # Uncorrelated rows and a tight remote cluster: either it is outlying, or the slope is 3.
    rng = np.random.default_rng(1)
    x = np.r_[0.3 * rng.standard_normal(70), 30 + 0.1 * rng.random(25)]
    y = np.r_[rng.standard_normal(70), 3 * x[70:] + 0.1 * rng.standard_normal(25)]
    search = run_search(pd.DataFrame({"x": x, "y": y}))
    assert set(search.outliers) >= set(range(70, 95))
    assert search.alternatives
    assert not set(search.alternatives[0]) & set(range(70, 95))
    assert "two readings" in " ".join(search.notes)


def test_rounded_response_causes_no_false_alarm_and_masks_no_outlier():
    # Rounding to half an SD makes the monitored statistic exceed its envelopes.
    data = create_data(2000).assign(g=list("ab") * 1000, y=lambda d: np.round(2 * (d.y - d.x)))
    clean = run_search(data, "y ~ g")
    assert clean.outliers == []
    assert clean.error_model.is_gaussian
    data.loc[[4, 9], "y"] = [14, -15]
    assert run_search(data, "y ~ g").outliers == [4, 9]


def test_an_exact_fit_flags_only_the_rows_off_it():
    data = pd.DataFrame({"x": np.arange(500) / 7}).assign(y=lambda d: 1e6 + 0.1 * d.x)
    with pytest.warns(sf.SteadfitWarning, match="exactly"):
        assert run_search(data).outliers == []
    data.loc[[3, 250], "y"] += 0.001
    assert run_search(data).outliers == [3, 250]


def test_start_of_all_inliers_flags_the_remaining_rows():
    data = create_data(60)
    data.loc[:4, "y"] += 12
    search = run_search(data, start=range(5, 60))
    assert search.outliers == [0, 1, 2, 3, 4]
    assert "more than 5 outliers" in search.notes[0]


@pytest.mark.parametrize(("shift", "outlier_count"), [(0, 0), (4, 300), (5, 30), (10, 1200)])
@pytest.mark.parametrize("rule", ["adaptive", "normal"])
def test_stride_does_not_change_the_verdict(shift, outlier_count, rule):
    data = create_data(6000, seed=outlier_count)
    data.loc[: outlier_count - 1, "y"] += shift
    single_step, strided = run_search(data, rule=rule), run_search(data, stride=30, rule=rule)
    assert single_step.stride == 1 < strided.stride <= 30
    assert len(strided.sizes) < len(single_step.sizes) / 3
    assert strided.outliers == single_step.outliers
    assert strided.sizes[-1] == 6000
    assert sorted(strided.order) == list(range(6000))
    assert "Set stride to 1" in strided.notes[-1]
    with pytest.raises(sf.SteadfitError, match="stride=1"):
        strided.subset(int(np.setdiff1d(single_step.sizes, strided.sizes)[0]))


def test_refined_path_merges_with_the_original_and_matches_refits():
    data = create_data(6000, seed=3)
    data.loc[:1199, "y"] += 4
    strided = run_search(data, stride=30, rule="normal")
    clean = 6000 - len(strided.outliers)
    assert set(range(clean - 100, clean + 4)) <= set(strided.sizes)
    assert (np.diff(strided.sizes) > 0).all()
    for size in [size for size in strided.sizes if size > clean - 200][::5]:
        rows = data.loc[strided.subset(size)]
        assert len(rows) == size
        assert strided.params.loc[size].tolist() == pytest.approx(
            sf.lm(strided.fit.formula, rows).params.tolist()
        )
