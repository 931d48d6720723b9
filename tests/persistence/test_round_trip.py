"""A loaded model predicts as its fit does, and its file holds no rows."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from saved_model_cases import CASES, TRAINING_DATA, create_new_data, fit_case, simulate_data

import steadfit as sf
from steadfit.declarations.registry import list_model_names

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")


def test_every_model_has_a_case():
    assert {name for name, case in CASES.items() if name == case.model} == set(list_model_names())


@pytest.fixture
def reload_fit(tmp_path):
    def save_and_load(fit):
        fit.save(tmp_path / "model.json")
        return sf.load_model(tmp_path / "model.json")

    return save_and_load


def assert_same_predictions(actual, expected):
    assert type(actual) is type(expected)
    pd.testing.assert_frame_equal(
        pd.DataFrame(actual), pd.DataFrame(expected), rtol=1e-12, atol=1e-13
    )


@pytest.mark.parametrize("name", CASES)
def test_predictions_and_limits_equal_those_of_the_fit(name, reload_fit):
    fit, new = fit_case(name), create_new_data()
    model = pickle.loads(pickle.dumps(reload_fit(fit)))
    for options in CASES[name].variants:
        expected = fit.predict(new, **options)
        assert pd.DataFrame(expected)["fit"].notna().sum() > 25
        assert_same_predictions(model.predict(new, **options), expected)
        for rows in (new.iloc[[7]], new.iloc[:0]):
            assert_same_predictions(model.predict(rows, **options), expected.loc[rows.index])


@pytest.mark.parametrize("name", CASES)
def test_file_holds_no_training_rows(name, tmp_path):
    fit_case(name).save(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text("utf-8")
    saved_numbers = {round(float(number), 11) for number in re.findall(r"\d+\.\d{9,}", text)}
    for column in ("a", "b", "w", "y", "effect"):
        # The boundary knots of a spline are the minimum and the maximum.
        assert len(saved_numbers & set(TRAINING_DATA[column].round(11))) <= 2


def test_file_size_does_not_depend_on_the_row_count(tmp_path):
    sizes = []
    for row_count in (300, 30_000):
        fit = sf.glm("rare ~ g + a", simulate_data(row_count, 3), family="binomial")
        fit.save(tmp_path / "model.json")
        sizes.append((tmp_path / "model.json").stat().st_size)
    assert sizes[1] < 1.1 * sizes[0]


@pytest.mark.parametrize("name", ["coxph", "coxph-strata"])
def test_survival_limits_are_saved_only_on_request(name, tmp_path):
    fit, new, path = fit_case(name), create_new_data()[:9], tmp_path / "model.json"
    curves, medians = fit.survival(new, times=[0, 5, 12.5, 1e4]), fit.median_survival(new)
    fit.save(path, limits="all")
    assert_same_predictions(sf.load_model(path).survival(new, times=[0, 5, 12.5, 1e4]), curves)
    assert_same_predictions(sf.load_model(path).median_survival(new), medians)
    fit.save(path)
    model, estimates = sf.load_model(path), ["survival", "cumulative_hazard"]
    assert "gradients" not in path.read_text("utf-8")
    assert_same_predictions(model.survival(new), fit.survival(new)[estimates])
    assert_same_predictions(model.median_survival(new), medians[["median"]])
    probabilities = model.predict(new, survival_times=[12.5])["survival_12.5"]
    np.testing.assert_allclose(probabilities, curves["survival"].xs(12.5, level="time"))


def test_minimal_limits_omit_the_sums_of_each_group(tmp_path):
    fit, new, path = fit_case("lme"), create_new_data(), tmp_path / "model.json"
    fit.save(path, limits="minimal")
    model, options = sf.load_model(path), {"random": False, "interval": "prediction"}
    assert "fixed_products" not in path.read_text("utf-8")
    assert_same_predictions(model.predict(new), fit.predict(new))
    assert_same_predictions(model.predict(new, **options), fit.predict(new, **options))
    with pytest.raises(sf.SteadfitError, match="saved without limits within"):
        model.predict(new, interval="confidence")


def test_clean_fit_of_a_search_is_saved_with_its_options(reload_fit):
    data = sf.datasets.load("hbk")
    clean_fit = sf.forward_search(sf.lm("Y ~ center(X1) + X2", data, coding="glm")).clean_fit
    model = reload_fit(clean_fit)
    assert model.nobs == clean_fit.nobs < len(data)
    assert model.options == {"coding": "glm"}
    assert_same_predictions(
        model.predict(data, interval="prediction"), clean_fit.predict(data, interval="prediction")
    )


def test_loaded_model_describes_its_fit(reload_fit, tmp_path):
    fit = fit_case("glm")
    model = reload_fit(fit)
    assert (model.model, model.formula, model.nobs) == ("glm", fit.formula, 300)
    assert model.options == {"family": "poisson", "offset": "log(b)"}
    assert sorted(model.columns) == ["a", "b", "g"]
    assert model.versions["steadfit"] == sf.__version__
    pd.testing.assert_series_equal(model.params, fit.params)
    pd.testing.assert_series_equal(model.bse, fit.bse)
    document = json.loads((tmp_path / "model.json").read_text("utf-8"))
    covariance = document["fits"][0]["predictor"]["estimates"]["covariance"]
    root = np.array(covariance["root"])
    np.testing.assert_allclose(covariance["scale"] * root @ root.T, fit.cov_params())
    model.save(tmp_path / "copy.json")
    assert (tmp_path / "copy.json").read_bytes() == (tmp_path / "model.json").read_bytes()


@pytest.mark.parametrize(
    "levels",
    [
        pd.to_datetime(["2020-01-01", "2020-02-01", "2020-03-01"]),
        pd.cut([1, 2, 3], 3),
        pd.Categorical([3, 1, 2], [3, 1, 2]),
        np.array([2**60, 2**60 + 1, 2**60 + 2]),
        np.array([0.5, 1.0, 1e20]),
        np.array(["1", "01", "NaN"]),
    ],
    ids=["dates", "intervals", "category", "wide integers", "floats", "numeric text"],
)
def test_levels_of_any_type_keep_their_identity(levels, reload_fit):
    data = pd.DataFrame({"g": levels.take([0, 0, 1, 1, 2, 2]), "y": [0, 2, 3, 5, 8, 10]})
    predictions = reload_fit(sf.lm("y ~ C(g)", data)).predict(data)
    np.testing.assert_allclose(predictions, [1, 1, 4, 4, 9, 9])


def test_longest_expression_round_trips(reload_fit):
    fit = sf.lm(f"y ~ I({' + '.join(['a'] * 140)})", TRAINING_DATA)
    assert_same_predictions(reload_fit(fit).predict(TRAINING_DATA), fit.predict(TRAINING_DATA))


def test_custom_link_is_refused_by_name(tmp_path):
    fit = sf.glm("count ~ a", TRAINING_DATA, family="poisson", link=(np.log, np.exp, np.exp))
    with pytest.raises(sf.SteadfitError, match=r"custom link \(log, exp, exp\) cannot be saved"):
        fit.save(tmp_path / "model.json")
    with pytest.raises(sf.SteadfitError, match=r"custom link \(log, exp, exp\)"):
        fit.to_sql()
    assert list(tmp_path.iterdir()) == []


def test_separation_that_only_training_rows_define_is_refused(tmp_path):
    fit = sf.glm("I(a > b) ~ a + b", TRAINING_DATA, family="binomial")
    with pytest.raises(sf.SteadfitError, match="a and b separate the outcome"):
        fit.save(tmp_path / "model.json")


def test_skipping_scores_the_other_rows_and_gives_reasons(reload_fit):
    model = reload_fit(
        sf.lm("y ~ C(k) * h + log(center(a) + 1)", fit_case("lm-aliased").sample.to_frame())
    )
    new = pd.DataFrame(
        {
            "k": [1, 9, 1, 1, 1, 2, 3],
            "h": ["u", "u", "w", "u", "u", "u", "v"],
            "a": ["0.5", "0.5", "0.5", None, "-4", "0.5", "high"],
        },
        index=list("aabcdef"),
    )
    with pytest.raises(sf.SteadfitError, match="level 9, which the fit has not seen"):
        model.predict(new)
    table = model.predict(new, interval="confidence", on_error="skip")
    assert table["reason"].fillna("").tolist() == [
        "",
        "k has the unseen level 9",
        "h has the unseen level 'w'",
        "a is missing",
        "log(center(a) + 1) is undefined or infinite",
        "the fitted data do not determine a prediction",
        "a is not a number",
    ]
    assert_same_predictions(table.iloc[:1, :3], model.predict(new[:1], interval="confidence"))
    assert table.iloc[1:, :3].isna().all(axis=None)
    with pytest.raises(sf.SteadfitError, match="no column 'a'"):
        model.predict(new.drop(columns="a"), on_error="skip")
    with pytest.raises(sf.SteadfitError, match="no option 'random'"):
        model.predict(new, random=False)


def test_groups_are_saved_in_one_file(reload_fit):
    fits = sf.fit_each(sf.lm, "y ~ center(a)", TRAINING_DATA, by=["optional", "flag"])
    model, new = reload_fit(fits), create_new_data()
    predictions = model.predict(new, interval="prediction")
    assert (model.by, model.nobs, len(fits)) == (["optional", "flag"], 300, 6)
    for (_, optional, flag), fit in fits.items():
        is_level = new.optional.isna() if optional is None else new.optional == optional
        rows = new[is_level & (new.flag == flag)]
        assert_same_predictions(
            predictions.loc[rows.index], fit.predict(rows, interval="prediction")
        )
    new.loc[7, ["optional", "flag"]] = "z", True
    with pytest.raises(sf.SteadfitError, match="group optional = 'z', flag = True, of row 7"):
        model.predict(new)
    reasons = model.predict(new, on_error="skip")["reason"].dropna().to_dict()
    assert reasons == {2: "a is missing", 7: "the group optional = 'z', flag = True has no fit"}


def test_reason_names_the_unseen_class_of_an_ordered_predictor(reload_fit):
    data = {"grade": ["low", "high"] * 5, "y": np.arange(10.0)}
    model = reload_fit(sf.redmon("y ~ grade", data, order=["low", "high"]))
    reasons = model.predict({"grade": ["top", "low", "mid"]}, on_error="skip")["reason"]
    expected = ["grade has the unseen level 'top'", "", "grade has the unseen level 'mid'"]
    assert reasons.fillna("").tolist() == expected


def test_groups_with_one_row_are_not_revealed_by_default(tmp_path, recwarn):
    rng, groups = np.random.default_rng(0), np.append(np.arange(40) // 5, [8, 9])
    data = {"g": groups, "x": rng.random(42), "y": groups + rng.standard_normal(42)}
    fit = sf.lme("y ~ x", data, random="1 | g")
    fit.save(tmp_path / "model.json", limits="minimal")
    assert not recwarn
    minimal = (tmp_path / "model.json").read_text()
    with pytest.warns(sf.SteadfitWarning, match=r"groups that have one row \(2\)"):
        fit.save(tmp_path / "model.json")
    assert (tmp_path / "model.json").read_text() == minimal
    fit.save(tmp_path / "model.json", limits="all")
    limits = sf.load_model(tmp_path / "model.json").predict(data, interval="confidence")
    np.testing.assert_allclose(limits, fit.predict(data, interval="confidence"), 1e-12)
