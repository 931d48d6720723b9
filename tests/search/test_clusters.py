"""The search by whole clusters, and the search by row of a fit with robust standard errors."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfit as sf

FORMULA = "y ~ x + arm"


def simulate_clusters(seed, cluster_count=24, size=8):
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(cluster_count), size)
    data = pd.DataFrame({"site": site + 100, "x": rng.normal(size=len(site))})
    data["arm"] = np.where(site % 2, "active", "placebo")
    data["y"] = data.x + rng.normal(size=cluster_count)[site] + rng.normal(size=len(site))
    return data


def search_clusters(data, **options):
    return sf.forward_search(sf.lm(FORMULA, data, cluster="site", **options), unit="group")


@pytest.fixture(scope="module")
def data():
    data = simulate_clusters(1)
    data.loc[data.site.isin([101, 104]), "y"] += 10
    data.loc[data.site == 107, "y"] += np.tile([7, -7], 4)
    return data


@pytest.fixture(scope="module")
def search(data):
    return search_clusters(data)


def test_shifted_and_scattered_clusters_are_flagged_with_their_reasons(data, search):
    reasons = search.row_diagnostics["reason"]
    assert reasons[reasons != ""].to_dict() == {101: "level", 104: "level", 107: "scatter"}
    assert search.outliers == data.index[data.site.isin([101, 104, 107])].tolist()
    assert {"group_level", "group_scatter"} <= {note.code for note in search.notes}


def test_impact_and_steps_use_the_robust_covariance(data, search):
    clean = sf.lm(FORMULA, data.drop(search.outliers), cluster="site")
    assert_allclose(search.impact["clean_p"], clean.pvalues)
    assert_allclose(search.bse.iloc[-1], search.fit.bse)
    assert_allclose(search.bse.loc[21], clean.bse)


def test_search_by_row_reports_robust_standard_errors(data):
    search = sf.forward_search(sf.lm(FORMULA, data, cov_type="HC3"))
    expected = sf.lm(FORMULA, data.loc[search.subset(150)], cov_type="HC3")
    assert_allclose(search.tvalues.loc[150], expected.tvalues)


def test_verdict_is_invariant_to_row_order_units_and_frequencies(data, search):
    changed = data.sample(frac=1, random_state=0).assign(y=lambda frame: 1e6 - 50 * frame.y)
    actual = search_clusters(changed).row_diagnostics["residual"]
    assert_allclose(-actual.sort_index(), search.row_diagnostics["residual"].sort_index(), 1e-6)
    counted = data.assign(n=1 + data.index % 2)
    repeated = counted.loc[counted.index.repeat(counted.n)].reset_index(drop=True)
    pd.testing.assert_frame_equal(
        search_clusters(counted, freq="n").row_diagnostics,
        search_clusters(repeated).row_diagnostics,
    )


def test_ordinary_variation_between_clusters_is_not_flagged():
    assert sum(bool(search_clusters(simulate_clusters(seed)).outliers) for seed in range(8)) == 0


def test_clusters_of_one_row_are_tested_by_level():
    data = simulate_clusters(3, cluster_count=40, size=1)
    data.loc[5, "y"] += 12
    assert search_clusters(data).outlying_groups == [105]


def test_blind_review_and_report_name_the_clusters(search, tmp_path):
    text = str(search.blinded("arm").summary())
    assert "107" in text
    assert "placebo" not in text
    pickle.loads(pickle.dumps(search)).report(tmp_path / "report.html")
    assert "24 clusters of site" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_groups_require_the_cluster_option(data):
    with pytest.raises(sf.SteadfitError, match="cluster="):
        sf.forward_search(sf.lm(FORMULA, data), unit="group")


@pytest.mark.parametrize("family", ["poisson", "negbin"])
def test_cluster_of_inflated_counts_is_flagged(family):
    data = simulate_clusters(2, cluster_count=20, size=6)
    mean = np.exp(2 + data.y / 4) * np.where(data.site == 103, 12, 1)
    data["y"] = np.random.default_rng(0).poisson(mean)
    fit = sf.glm(FORMULA, data, family=family, cluster="site")
    search = sf.forward_search(fit, unit="group")
    assert search.outlying_groups == [103]
    assert_allclose(search.params.iloc[-1], fit.params, rtol=1e-4)
