"""The fan and the added-variable t statistics, against direct refits of each subset."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import load_reference

import steadfit as sf

TREES = sf.datasets.load("trees")
FORMULA = "y ~ x + z + g"


def create_data(size=80, seed=0):
    """Return data whose true Box-Cox power is 0."""
    rng = np.random.default_rng(seed)
    (x, z, noise), g = rng.standard_normal((3, size)), rng.choice(list("pqr"), size)
    y = np.exp(2 + 0.6 * x + 0.4 * (g == "q") + 0.2 * noise)
    return pd.DataFrame({"x": x, "z": z, "g": g, "y": y, "w": rng.uniform(0.5, 2, size)})


def compute_reference_score(data, power, weights=None):
    """The textbook's constructed variable, with the derivative taken numerically."""
    mean = np.exp(np.log(data.y).mean())

    def transform_normalized(power):
        return np.expm1(power * np.log(data.y)) / power / mean ** (power - 1)

    above, below = transform_normalized(power + 1e-5), transform_normalized(power - 1e-5)
    data = data.assign(y=(above + below) / 2, constructed=(above - below) / 2e-5)
    return -sf.lm(f"{FORMULA} + constructed", data, weights=weights).tvalues["constructed"]


@pytest.mark.parametrize("weights", [None, "w"])
def test_scores_equal_refits_of_each_subset(weights):
    data = create_data()
    fan = sf.fan_search(sf.lm(FORMULA, data, weights=weights))
    for power, search in fan.searches.items():
        for m in (25, 50, 79, 80):
            expected = compute_reference_score(data.loc[search.subset(m)], power, weights)
            assert fan.scores.loc[m, power] == pytest.approx(expected, rel=1e-5, abs=1e-6)


def test_without_outliers_the_likelihood_is_that_of_box_and_cox():
    expected = load_reference("fan")
    fit = sf.lm("volume ~ log(girth) + log(height)", TREES)
    table = sf.fan_search(fit, powers=expected["powers"]).table
    assert not table["outliers"].any()
    assert_allclose(np.diff(table["llf"]), np.diff(expected["llf"]), rtol=1e-8)
    assert_allclose(sf.fan_search(fit, powers=1).table["score"], -expected["t_at_one"])


def test_outliers_do_not_determine_the_power():
    data = create_data(200)
    data.loc[:9, "y"] = 0.05
    fan = sf.fan_search(sf.lm(FORMULA, data))
    assert fan.scores.iloc[-1].abs().idxmin() > 0
    assert (fan.best, fan.searches[0].outliers) == (0, list(range(10)))
    assert "Only the flagged rows" in fan.summary()


def test_wrong_transformation_flags_no_outliers():
    fan = sf.fan_search(sf.lm(FORMULA, create_data(300)))
    assert not fan.searches[1].error_model.is_gaussian
    assert sf.fan_search(fan.fit, powers=[1], rule="normal").searches[1].outliers
    assert (fan.best, fan.searches[0].outliers) == (0, [])
    assert (
        "lower power" in sf.fan_search(sf.lm(FORMULA, create_data(300)), powers=(0.5, 1)).summary()
    )


def test_yeo_johnson_equals_box_cox_of_positive_response_plus_one():
    data = create_data()
    fan = sf.fan_search(sf.lm(FORMULA, data), family="yeo-johnson")
    shifted = sf.fan_search(sf.lm(FORMULA, data.assign(y=data.y + 1)))
    assert (fan.family, shifted.family) == ("yeo-johnson", "box-cox")
    columns = ["score", "llf"]
    np.testing.assert_allclose(fan.table[columns], shifted.table[columns], rtol=1e-7)


def test_yeo_johnson_finds_the_power_of_a_response_with_both_signs():
    from scipy import stats

    rng = np.random.default_rng(0)
    x = rng.standard_normal(300)
    z = 1 + 2 * x + 0.5 * rng.standard_normal(300)
    y = np.where(z >= 0, (1 + z / 2) ** 2 - 1, 1 - (1 + 1.5 * np.abs(z)) ** (2 / 3))
    fan = sf.fan_search(sf.lm("y ~ x", {"x": x, "y": y}))
    assert (fan.family, fan.best) == ("yeo-johnson", 0.5)
    np.testing.assert_allclose(fan.searches[0.5].fit.observed, stats.yeojohnson(y, 0.5))
    # The score is minus the t of the derivative of the normalized transformation.
    log_jacobian = np.mean(np.sign(y) * np.log1p(np.abs(y)))
    low, middle, high = (
        stats.yeojohnson(y, power) * np.exp((1 - power) * log_jacobian)
        for power in (0.5 - 1e-5, 0.5, 0.5 + 1e-5)
    )
    added = sf.lm("z ~ x + w", {"x": x, "z": middle, "w": (high - low) / 2e-5})
    assert fan.scores.loc[300, 0.5] == pytest.approx(-added.tvalues["w"], rel=1e-5)


def test_gross_outlier_causes_no_precision_loss_in_earlier_steps():
    data = create_data()
    data.loc[0, "y"] = 1e12
    fan = sf.fan_search(sf.lm(FORMULA, data), powers=[1])
    assert fan.scores.loc[79, 1] == pytest.approx(compute_reference_score(data[1:], 1), rel=1e-6)


def test_units_and_freq_change_no_score():
    data = create_data().assign(f=np.arange(80) % 3 + 1)
    repeated = data.loc[data.index.repeat(data.f)].assign(
        y=lambda d: d.y * 1e20, x=lambda d: d.x + 1e4
    )
    frequency_fan, repeated_fan = (
        sf.fan_search(sf.lm(FORMULA, data, freq="f")),
        sf.fan_search(sf.lm(FORMULA, repeated)),
    )
    assert_allclose(frequency_fan.scores[-30:], repeated_fan.scores[-30:], rtol=1e-6)
    assert_allclose(
        frequency_fan.table["llf"] - repeated_fan.table["llf"], len(repeated) * np.log(1e20)
    )


def test_exact_transformation_is_selected_and_has_nan_score():
    fan = sf.fan_search(sf.lm("y ~ x", {"x": np.arange(1, 21), "y": np.arange(1, 21) ** 2}))
    assert fan.best == 0.5
    assert fan.scores[0.5].isna().all()


def test_quoted_response_and_fractional_powers_are_supported():
    fit = sf.lm("`the y` + 1 ~ 0 + g + x", create_data().rename(columns={"y": "the y"}))
    fan = sf.fan_search(fit, powers=[1 / 3, -2e-16, -1])
    assert list(fan.scores) == [-1, 0, 1 / 3]
    assert_allclose(fan.searches[-1].fit.observed, 1 / (create_data().y + 1))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("x ~ z", {"family": "box-cox"}, "positive response, but x is"),
        ("y ~ 0 + x", {}, "intercept"),
        ("y ~ x", {"powers": []}, "at least one"),
        ("y ~ x", {"powers": "log"}, "finite number"),
        ("y ~ x", {"powers": [50]}, "at most 10"),
    ],
)
def test_invalid_input_raises(formula, options, message):
    with pytest.raises(sf.SteadfitError, match=message):
        sf.fan_search(sf.lm(formula, create_data()), **options)


@pytest.mark.parametrize("function", ["fan_search", "added_variable_search"])
def test_results_export_plot_and_reject_other_models(function, tmp_path):
    with pytest.raises(sf.SteadfitError, match="not by wps"):
        getattr(sf, function)(sf.wps("y ~ ii(x, z)", create_data()))
    result = pickle.loads(pickle.dumps(getattr(sf, function)(sf.lm(FORMULA, create_data()))))
    assert json.loads(json.dumps(result.to_dict()))
    lines = result.plot().axes[0].lines
    assert_allclose([line.get_ydata()[-1] for line in lines], result.statistics.iloc[-1])
    result.report(tmp_path / "page.html")
    assert function in (tmp_path / "page.html").read_text(encoding="utf-8")
    with pytest.raises(sf.SteadfitError, match="no blind view"):
        result.summary(blind="g")


@pytest.mark.parametrize("weights", [None, "w"])
def test_added_t_comes_from_the_search_without_the_column(weights):
    data = create_data()
    fit = sf.lm("log(y) ~ x + z + g", data, weights=weights)
    result = sf.added_variable_search(fit)
    assert_allclose(result.tvalues.loc[80], fit.tvalues[1:])
    search = sf.forward_search(sf.lm("log(y) ~ x + g", data, weights=weights))
    for m in (30, 60):
        refit = sf.lm(fit.formula, data.loc[search.subset(m)], weights=weights)
        assert result.tvalues.loc[m, "z"] == pytest.approx(refit.tvalues["z"])


def test_effect_of_three_rows_is_significant_only_in_last_steps():
    data = create_data().assign(y=lambda d: np.log(d.y))
    data.loc[:2, ["z", "y"]] += [6, 3]
    table = sf.added_variable_search(sf.lm(FORMULA, data), coefficients=["x", "z"]).table
    assert table["significant"].all()
    assert table.loc["x", "since"] < 60
    assert table.loc["z", "since"] >= 78


def test_aliased_column_does_not_replace_the_omitted_one():
    fit = sf.lm("y ~ x + g", create_data(), coding="glm")
    result = sf.added_variable_search(fit)
    assert_allclose(result.tvalues.loc[80], fit.tvalues.dropna()[1:])
    with pytest.raises(sf.SteadfitError, match="no coefficient 'z'"):
        sf.added_variable_search(fit, coefficients="z")
