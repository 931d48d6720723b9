"""Invariances, visit order, errors and output of repeated measures."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfit as sf

FORMULA = "y ~ arm * C(week)"
STRUCTURES = ["us", "cs", "csh", "ar1", "ar1h", "toep", "toeph", "ad", "adh", "diag", "sp_exp"]


def create_trial(subject_count=40, seed=0):
    rng, weeks = np.random.default_rng(seed), np.array([2, 4, 10, 12])
    sd = np.array([1, 1.5, 2, 3])
    covariance = np.outer(sd, sd) * 0.7 ** np.abs(np.subtract.outer(range(4), range(4)))
    subjects = np.repeat(np.arange(subject_count), 4)
    data = pd.DataFrame({"id": subjects, "week": np.tile(weeks, subject_count)})
    data["arm"], data["site"] = np.where(subjects % 2, "drug", "placebo"), subjects % 5
    data["y"] = rng.multivariate_normal(np.zeros(4), covariance, subject_count).ravel()
    return data[rng.random(len(data)) > 0.15]


@pytest.mark.parametrize("structure", STRUCTURES)
def test_fit_is_invariant_to_row_order_and_units(structure):
    data, options = create_trial(), {"repeated": f"{structure}(week | id)", "ddf": "kenward-roger"}
    expected = sf.lme(FORMULA, data, **options).anova()
    changed = data.sample(frac=1, random_state=1).assign(y=lambda d: 1e9 * (d["y"] + 1e3))
    assert_allclose(sf.lme(FORMULA, changed, coding="glm", **options).anova(), expected, rtol=1e-5)


@pytest.mark.parametrize("random", [None, "1 | id", "1 | site"])
def test_freq_counts_identical_subjects(random):
    data = create_trial().assign(n=lambda d: 1 + d["id"] % 3, y=lambda d: d["y"] + d["site"])
    copies = pd.concat(data[data["n"] > k].assign(id=data["id"] + 100 * k) for k in range(3))
    options = {"repeated": "ar1h(week | id)", "random": random}
    fit, expected = sf.lme(FORMULA, data, freq="n", **options), sf.lme(FORMULA, copies, **options)
    assert_allclose(fit.coefficient_table(), expected.coefficient_table(), rtol=1e-4)
    assert_allclose(fit.fittedvalues, expected.fittedvalues.iloc[: len(data)], atol=1e-5)


def test_compound_symmetry_equals_a_random_intercept():
    data = create_trial()
    fit, expected = (
        sf.lme(FORMULA, data, repeated="cs(week | id)"),
        sf.lme(FORMULA, data, random="1 | id"),
    )
    assert_allclose([fit.llf, fit.aic, fit.bic], [expected.llf, expected.aic, expected.bic])
    assert_allclose(fit.coefficient_table(), expected.coefficient_table(), rtol=1e-4)


def test_predictions_with_random_terms_match_dense_algebra():
    data = create_trial().assign(y=lambda d: d["y"] + 2 * d["site"] + 3 * np.sin(d["id"]))
    fit = sf.lme("y ~ week", data, random=["1 | id", "1 | site"], repeated="diag(week | id)")
    x, variances = fit.design_matrix().to_numpy(), fit.random_sd.to_numpy() ** 2
    between = sum(
        variance * np.equal.outer(*[data[name].to_numpy()] * 2)
        for variance, name in zip(variances, ["id", "site"], strict=True)
    )
    noise = np.array([fit.residual_cov.loc[week, week] for week in data["week"]])
    slopes = np.linalg.solve(between + np.diag(noise), between).T
    means, rest = x @ fit.params.to_numpy(), x - slopes @ x
    errors = np.diag(between - slopes @ between + rest @ fit.cov_params().to_numpy() @ rest.T)
    mean_limits, row_limits = (fit.predict(data, interval=k) for k in ("confidence", "prediction"))
    assert_allclose(mean_limits["fit"], means + slopes @ (data["y"] - means), atol=1e-8)
    ratios = (row_limits["upper"] - row_limits["fit"]) / (mean_limits["upper"] - row_limits["fit"])
    assert_allclose(ratios**2, 1 + noise / errors, rtol=1e-6)


def test_conditional_residuals_match_dense_algebra():
    data = create_trial()
    fit = sf.lme(FORMULA, data, repeated="us(week | id)")
    x, subjects = fit.design_matrix().to_numpy(), data["id"].to_numpy()
    covariance = fit.residual_cov.loc[data["week"], data["week"]].to_numpy()
    precision = np.linalg.inv(covariance * np.equal.outer(subjects, subjects))
    projection = precision - precision @ x @ fit.cov_params().to_numpy() @ x.T @ precision
    expected = projection @ data["y"].to_numpy() / np.sqrt(projection.diagonal())
    assert_allclose(fit.tables()["rows"]["conditional"], expected, atol=1e-8)


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["Week 2", "Week 4", "Week 10", "Week 12"], {}),
        (["Baseline", "Day 9", "Day 10", "Day 100"], {"coding": "glm", "ref": {"arm": "drug"}}),
        (["Day -14", "Day -7", "Day 1", "Day 8"], {}),
        (["pre", "mid", "post", "end"], {"order": "data"}),
        (["pre", "mid", "post", "end"], {"order": {"visit": ["pre", "mid", "post", "end"]}}),
    ],
)
def test_lags_follow_the_time_order_of_labels(labels, options):
    data = create_trial()
    data["visit"] = data["week"].map(dict(zip([2, 4, 10, 12], labels, strict=True)))
    fit = sf.lme("y ~ arm", data, repeated="ar1(visit | id)", **options)
    assert fit.residual_cov.index.tolist() == labels
    assert fit.llf == pytest.approx(sf.lme("y ~ arm", data, repeated="ar1(week | id)").llf)


def test_visit_that_all_subjects_missed_is_a_gap():
    data = create_trial()
    data.loc[data["week"] == 4, "y"] = np.nan
    fit = sf.lme("y ~ arm", data, repeated="ar1(week | id)")
    assert fit.residual_corr.loc[2, 10] == pytest.approx(fit.correlation_params["rho"] ** 2)


def test_many_levels_with_few_rows_each_equal_the_spatial_structure():
    data = create_trial()
    data["day"] = (data["week"] + data["id"] % 7).rank(method="dense")
    lagged, spatial = (
        sf.lme("y ~ arm", data, repeated=f"{s}(day | id)") for s in ("ar1", "sp_exp")
    )
    assert lagged.llf == pytest.approx(spatial.llf)
    expected = np.exp(-1 / spatial.correlation_params["range"])
    assert lagged.correlation_params["rho"] == pytest.approx(expected, rel=1e-5)


def test_independent_data_converge_to_the_boundary():
    data = create_trial()
    data["y"] = np.where(data.groupby("id").cumcount() % 2, 1, -1) * (1 + data["y"].abs())
    for options in (
        {"repeated": "sp_exp(week | id)"},
        {"repeated": "sp_exp(week | id)", "ddf": "kenward-roger"},
    ):
        assert_allclose(
            sf.lme("y ~ arm", data, **options).bse, sf.lm("y ~ arm", data).bse, rtol=1e-3
        )
    with pytest.warns(sf.SteadfitWarning, match="estimated as zero"):
        sf.lme("y ~ arm", data, random="1 | id", repeated="diag(week | id)")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: pd.concat([d, d.query("id == 7 and week == 4")]), {}, "id 7 has week 4 more"),
        (
            lambda d: d[d["week"] != np.where(d["id"] < 20, 2, 12)],
            {},
            r"both visits of week \(2, 12\)",
        ),
        (lambda d: d[(d["week"] < 12) | (d["id"] < 4)], {}, r"week 12 \(subjects: 4\)"),
        (lambda d: d.assign(y=d["y"] * (d["week"] > 2)), {}, "week 2 has too few .* exactly"),
        (lambda d: d.assign(id=range(len(d))), {}, "no level of id has two usable rows"),
        (lambda d: d.assign(y=1.0), {}, "fit y exactly"),
        (lambda d: d.assign(n=d["week"]), {"freq": "n"}, "varies within id 0"),
        (None, {"random": "1 | id"}, r"separated from the random effect Intercept \| id"),
        (None, {"repeated": "un(week | id)"}, "must be one of 'us'"),
        (None, {"repeated": "week | id"}, "repeated is a structure"),
        (None, {"repeated": "us(week, site | id)"}, "takes one visit variable"),
        (None, {"repeated": "us(y | id)"}, "is the response"),
        (None, {"ddf": "kenward-roger", "reml": False}, "requires reml=True"),
        (None, {"ddf": "kenward-roger", "cov_type": "HC0"}, "Give one of them"),
        (None, {"repeated": None, "random": "0 + C(week) | id"}, r'repeated="us\(week \| id\)"'),
        (
            lambda d: d.assign(visit=d["week"].map({2: "Day 14", 4: "Month 1", 10: "Week 10"})),
            {"repeated": "ar1(visit | id)"},
            "time order of visit",
        ),
    ],
)
def test_invalid_model_raises(change, options, message):
    data = create_trial() if change is None else change(create_trial())
    with pytest.raises(sf.SteadfitError, match=message):
        sf.lme(FORMULA, data, **{"repeated": "us(week | id)"} | options)


@pytest.mark.parametrize("repeated", ["toeph(week | arm / id)", "sp_exp(week, site | arm / id)"])
def test_summary_plot_and_export(repeated):
    fit = sf.lme(FORMULA, create_trial(), repeated=repeated, cov_type="HC3")
    assert "HC3 sandwich covariance of 40" in str(fit.summary())
    assert json.loads(json.dumps(fit.to_dict()))["repeated"] == repeated
    assert fit.residual_cov.index.unique("arm").tolist() == ["drug", "placebo"]
    axes = fit.plot().axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["2", "4", "10", "12"]
