"""Robust covariances of `lm` and `glm`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special
from support import load_reference

import steadfit as sf

COV_TYPES = ["HC0", "HC1", "HC2", "HC3"]
CASES = load_reference("sandwich")["cases"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(5)
    site = np.repeat(np.arange(12), rng.integers(3, 12, 12))
    frame = pd.DataFrame({"site": site, "x": rng.normal(size=len(site))})
    frame["arm"] = rng.choice(list("abc"), len(site))
    frame["w"], frame["n"] = rng.uniform(0.5, 2, len(site)), rng.integers(1, 4, len(site))
    frame["y"] = frame.x + rng.normal(size=12)[site] + rng.normal(size=len(site))
    frame["count"] = rng.poisson(np.exp(1 + frame.y / 2))
    return frame


@pytest.mark.filterwarnings("ignore:The robust covariance is singular")
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['formula']} {case['options']}")
def test_standard_errors_match_r(case):
    def compute_errors(**options):
        fitter, frame = getattr(sf, case["model"]), sf.datasets.load(case["data"])
        return fitter(case["formula"], frame, **case["options"], **options).bse

    assert_allclose(compute_errors(cluster=case["cluster"]), case["default"], rtol=1e-6)
    for cov_type, expected in case["by_row"].items():
        assert_allclose(compute_errors(cov_type=cov_type), expected, rtol=1e-6)
    for cov_type, expected in case["by_cluster"].items():
        actual = compute_errors(cov_type=cov_type, cluster=case["cluster"])
        assert_allclose(actual, expected, rtol=1e-6)


def test_hc2_of_two_groups_is_welchs_standard_error():
    fit = sf.lm("y ~ g", {"y": [1, 3, 2, 6, 10], "g": list("aabbb")}, cov_type="HC2")
    assert fit.bse["g[T.b]"] == pytest.approx(np.sqrt(2 / 2 + 16 / 3))


def test_clustered_mean_is_the_t_test_of_the_cluster_means():
    fit = sf.lm("y ~ 1", {"y": [0, 2, 1, 3, 5, 7], "id": list("aabbcc")}, cluster="id")
    row = fit.coefficient_table().iloc[0]
    assert (row["se"], row["df"]) == pytest.approx((np.sqrt(7 / 3), 2))


def test_weighted_cluster_hc3_is_the_jackknife(data):
    fit = sf.lm("y ~ x + arm", data, weights="w", cluster="site", cov_type="HC3")
    shifts = np.array(
        [
            sf.lm("y ~ x + arm", data[data.site != site], weights="w").params - fit.params
            for site in range(12)
        ]
    )
    assert_allclose(fit.cov_params(), shifts.T @ shifts, atol=1e-12)


@pytest.mark.parametrize(("cov_type", "power"), [("HC1", 0), ("HC2", -0.5), ("HC3", -1)])
@pytest.mark.parametrize("columns", [[1], [1, 2], [1, 2, 3]])
def test_cluster_df_match_the_dense_definition(data, columns, cov_type, power):
    fit = sf.lm("y ~ arm + x", data, cluster="site", cov_type=cov_type)
    x, count = fit.design_matrix().to_numpy(), len(columns)
    annihilator, loadings = np.eye(len(x)) - x @ np.linalg.pinv(x), np.linalg.pinv(x)[columns].T
    loadings = np.linalg.qr(loadings)[0]
    parts = [
        annihilator[:, rows]
        @ linalg.fractional_matrix_power(annihilator[np.ix_(rows, rows)], power).real
        @ loadings[rows]
        for rows in data.groupby("site").indices.values()
    ]
    whitening = linalg.inv(linalg.sqrtm(sum(part.T @ part for part in parts))).real
    parts = [part @ whitening for part in parts]
    blocks = [first.T @ second for first in parts for second in parts]
    expected = count * (count + 1) / sum(np.trace(b) ** 2 + np.trace(b @ b) for b in blocks)
    test = fit.contrast([fit.names[column] for column in columns])
    assert test["den_df"] == pytest.approx(expected - count + 1)


@pytest.mark.parametrize("cluster", [None, "site"])
@pytest.mark.parametrize("cov_type", COV_TYPES)
def test_frequencies_equal_repeated_rows_in_any_order(data, cov_type, cluster):
    options = {"weights": "w", "cov_type": cov_type, "cluster": cluster}
    repeated = data.loc[data.index.repeat(data.n)].sample(frac=1, random_state=1)
    actual = sf.lm("y ~ x + arm", data, freq="n", **options)
    expected = sf.lm("y ~ x + arm", repeated, **options)
    assert_allclose(actual.coefficient_table(), expected.coefficient_table(), rtol=1e-8)
    assert_allclose(actual.anova(), expected.anova(), rtol=1e-8)


def test_every_result_uses_the_robust_covariance(data):
    fit, plain = sf.lm("y ~ arm + x", data, cluster="site"), sf.lm("y ~ arm + x", data)
    covariance, values = fit.cov_params().to_numpy(), fit.params.to_numpy()
    wald = values[1:3] @ np.linalg.solve(covariance[1:3, 1:3], values[1:3])
    df = fit.contrast(fit.names[1:3])["den_df"]
    statistic = wald / 2 * df / (df + 1)
    assert_allclose(fit.anova().loc["arm"], [2, df, statistic, special.fdtrc(2, df, statistic)])
    assert_allclose([fit.fvalue, fit.f_pvalue], fit.contrast(fit.names[1:])[["F", "p"]])
    row = np.array([1, 1, 0, data.x.mean()])
    error = np.sqrt(row @ covariance @ row)
    assert fit.lsmeans("arm").loc["b", "se"] == pytest.approx(error)
    assert fit.pairwise("arm")["se"].iloc[0] == pytest.approx(fit.bse.iloc[1])
    limits = fit.predict({"arm": ["b"], "x": [row[3]]}, interval="confidence").iloc[0]
    assert limits["upper"] - limits["fit"] == pytest.approx(special.stdtrit(11, 0.975) * error)
    assert_allclose(fit.refit(np.arange(len(data))).bse, fit.bse)
    assert_allclose(fit.influence(), plain.influence())
    assert (fit.sigma, fit.to_dict()["cluster_count"]) == (plain.sigma, 12)
    assert "robust (HC1), 12 clusters of site" in str(fit.summary())


def test_tests_that_the_clusters_cannot_support_are_nan(data):
    with pytest.warns(sf.SteadfitWarning, match="robust covariance is singular"):
        fit = sf.lm("y ~ x + C(site)", data, cluster="site")
    assert fit.anova()["p"].isna().tolist() == [False, True]
    with pytest.warns(sf.SteadfitWarning, match="robust covariance is singular"):
        fit = sf.lm("y ~ C(site)", data[data.site < 2], cluster="site")
    assert fit.pvalues.isna().all()


@pytest.mark.parametrize("search", [sf.fan_search, sf.added_variable_search])
def test_searches_with_model_based_statistics_refuse_a_robust_fit(data, search):
    with pytest.raises(sf.SteadfitError, match="would ignore cov_type and cluster"):
        search(sf.lm("y ~ x", data, cov_type="HC3"))


def test_rows_without_a_cluster_are_dropped(data):
    fit = sf.lm("y ~ x", data.assign(site=data.site.where(data.index > 0)), cluster="site")
    assert_allclose(fit.bse, sf.lm("y ~ x", data[1:], cluster="site").bse)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "HC4"}, "cov_type must be one of"),
        ({"cluster": ["site", "arm"]}, "cluster must name one column"),
        ({"cluster": "centre"}, "centre"),
        ({"cluster": "constant"}, "at least two clusters"),
    ],
)
def test_invalid_options_are_errors(data, options, message):
    with pytest.raises(sf.SteadfitError, match=message):
        sf.lm("y ~ x", data.assign(constant=1), **options)


def test_glm_tests_and_limits_use_the_robust_covariance(data):
    fit = sf.glm("count ~ arm + x", data, family="poisson", cluster="site")
    assert fit.anova().loc["x", "p"] == pytest.approx(fit.pvalues["x"])
    assert fit.anova(2).loc["x", "F"] == pytest.approx(fit.tvalues["x"] ** 2)
    limits = fit.predict({"arm": ["a"], "x": [0]}, interval="confidence").iloc[0, 1:]
    assert np.ptp(np.log(limits)) == pytest.approx(2 * special.stdtrit(11, 0.975) * fit.bse.iloc[0])
    assert_allclose(fit.influence(), sf.glm(fit.formula, data, family="poisson").influence())
    assert fit.describe_overdispersion() is None
    assert "by robust Wald statistic" in str(fit.summary())
    with pytest.raises(sf.SteadfitError, match="would ignore cov_type and cluster"):
        fit.anova(test="lr")
    with pytest.raises(sf.SteadfitError, match="would ignore cov_type and cluster"):
        fit.ratios(method="profile")


@pytest.mark.parametrize("cluster", [None, "site"])
def test_gaussian_glm_equals_lm(data, cluster):
    options = {"weights": "w", "freq": "n", "cov_type": "HC2", "cluster": cluster}
    actual, expected = (fitter("y ~ x + arm", data, **options) for fitter in (sf.glm, sf.lm))
    assert_allclose(actual.coefficient_table(), expected.coefficient_table(), rtol=1e-7)
