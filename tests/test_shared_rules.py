"""Invariants of every model. Add an entry to MODELS to test a new model."""

import dataclasses
import json
import pickle
import warnings
from inspect import signature

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import steadfit as sf

# Each uses the predictor x. In the formula, {g} is a placeholder for additional terms.
MODELS = {
    "lm": ("y ~ x{g}", {}),
    "glm": ("count ~ x{g}", {"family": "poisson"}),
    "lme": ("y ~ x{g}", {"random": "1 | site"}),
    "coxph": ("Surv(time, event) ~ x{g}", {}),
    "nls": ("y ~ a + b * sqrt(x)", {"start": {"a": 1, "b": 1}}),
    "redmon": ("y ~ x", {}),
    "cgam": ("y ~ s.incr(x, numknots=5) + s(z, numknots=4){g}", {}),
    "wps": ("y ~ ii(x, z, numknots=(3, 3)){g}", {}),
}
parametrize_all_models = pytest.mark.parametrize("model", MODELS)
parametrize_models_with_terms = pytest.mark.parametrize(
    "model", [m for m in MODELS if "{g}" in MODELS[m][0]]
)
ROW_COUNT = 72


def parametrize_models_with_option(option):
    models = [model for model in MODELS if option in signature(getattr(sf, model)).parameters]
    return pytest.mark.parametrize("model", models)


def fit_model(model, data, terms=" + g", x="x", **options):
    formula, model_options = MODELS[model]
    formula = formula.format(g=terms).replace("x", x)
    return getattr(sf, model)(formula, data, **model_options, **options)


def collect_results(fit):
    """Return the p-values, followed by the fitted value of each row label."""
    pvalues = [fit.pvalue] if fit.model == "redmon" else fit.pvalues.dropna().tolist()
    return [*pvalues, *fit.fittedvalues.groupby(level=0).first()]


@pytest.fixture
def data():
    rng = np.random.default_rng(5)
    x, z, site = (
        rng.uniform(1, 4, ROW_COUNT),
        rng.uniform(0, 1, ROW_COUNT),
        np.arange(ROW_COUNT) % 8,
    )
    columns = {
        "x": x,
        "z": z,
        "g": rng.choice(list("abc"), ROW_COUNT),
        "site": [f"s{k}" for k in site],
        "y": 2 * x + z + site / 4 + rng.normal(0, 0.5, ROW_COUNT),
        "count": rng.poisson(np.exp(x / 2)),
        "time": rng.exponential(np.exp(-x / 2)),
        "event": rng.random(ROW_COUNT) < 0.8,
        "f": rng.integers(1, 4, ROW_COUNT),
    }
    return pd.DataFrame(columns, index=[f"row{k:02d}" for k in range(ROW_COUNT)])


@parametrize_all_models
def test_incomplete_rows_are_dropped_without_modifying_the_input(model, data):
    data.loc[["row03", "row40"], "x"] = np.nan
    data["unused"] = np.nan
    before = data.copy()
    fit = fit_model(model, data)
    pd.testing.assert_frame_equal(data, before)
    assert fit.nobs == ROW_COUNT - 2
    assert "2 with missing values (x: 2)" in fit.summary()
    assert_allclose(
        collect_results(fit), collect_results(fit_model(model, data.dropna(subset="x")))
    )
    assert fit.tables()["rows"]["fitted"].isna().tolist() == data.x.isna().tolist()


@parametrize_all_models
def test_repeated_labels_are_kept(model, data):
    data.loc["row00", "x"] = np.nan
    fit = fit_model(model, data.set_axis(data.site.to_numpy()))
    assert fit.fittedvalues.index.tolist() == data.site.tolist()[1:]
    assert_allclose(fit.fittedvalues, fit_model(model, data).fittedvalues)


@parametrize_all_models
@pytest.mark.parametrize(
    ("value", "x"), [(np.inf, "x"), (-1.0, "log(x)"), ("n/a?", "x")], ids=["inf", "log", "text"]
)
def test_invalid_value_raises_an_error_that_names_its_row(model, data, value, x):
    data["x"] = [value if label == "row17" else old for label, old in data.x.items()]
    with pytest.raises(sf.SteadfitError, match="row17"):
        fit_model(model, data, x=x)


@parametrize_models_with_terms
def test_zero_padded_numbers_are_numeric(model, data):
    padded = data.assign(f=data.f.map("{:03d}".format))
    assert_allclose(
        collect_results(fit_model(model, padded, " + f")),
        collect_results(fit_model(model, data, " + f")),
    )


@parametrize_models_with_option("freq")
def test_freq_equals_repeated_rows(model, data):
    freq_fit, repeated = (
        fit_model(model, data, freq="f"),
        fit_model(model, data.loc[data.index.repeat(data.f)]),
    )
    assert freq_fit.nobs == repeated.nobs == data.f.sum()
    assert_allclose(collect_results(freq_fit), collect_results(repeated), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("option", ["weights", "freq"])
@parametrize_all_models
def test_zero_weight_drops_a_row_and_negative_weight_raises(model, option, data):
    if option not in signature(getattr(sf, model)).parameters:
        pytest.skip(f"{model} takes no {option}")
    data.loc["row09", "f"] = 0
    fit, reduced_fit = (
        fit_model(model, rows, **{option: "f"}) for rows in (data, data.drop("row09"))
    )
    assert fit.nobs == reduced_fit.nobs
    assert_allclose(collect_results(fit), collect_results(reduced_fit))
    data.loc["row09", "f"] = -1
    with pytest.raises(sf.SteadfitError, match=r"negative.*row09"):
        fit_model(model, data, **{option: "f"})


@parametrize_all_models
def test_results_are_invariant_to_row_order_and_units(model, data):
    changed = data.assign(x=data.x * 1e4, z=data.z / 1e5).sample(frac=1, random_state=1)
    assert_allclose(
        collect_results(fit_model(model, changed)),
        collect_results(fit_model(model, data)),
        1e-5,
        1e-9,
    )


@parametrize_models_with_terms
@pytest.mark.parametrize("coding", ["glm", "effect", "orthpoly"])
def test_coding_changes_no_fitted_value_or_test(model, coding, data):
    fit, other = fit_model(model, data), fit_model(model, data, coding=coding)
    assert_allclose(other.fittedvalues, fit.fittedvalues, rtol=1e-6, atol=1e-8)
    assert_allclose(other.anova()["p"], fit.anova()["p"], rtol=1e-5)


@parametrize_all_models
def test_fit_is_deterministic(model, data):
    assert fit_model(model, data).to_dict() == fit_model(model, data).to_dict()


@parametrize_models_with_terms
def test_an_aliased_column_is_named(model, data):
    with pytest.warns(sf.SteadfitWarning, match="double"):
        fit = fit_model(model, data.assign(double=2 * data.f), " + f + double")
    assert np.isnan(fit.params["double"])
    assert "double" in fit.summary().split("Warning")[1]
    assert_allclose(
        collect_results(fit), collect_results(fit_model(model, data, " + f")), rtol=1e-6, atol=1e-9
    )


@parametrize_all_models
@pytest.mark.parametrize("rows", [0, 1])
def test_fewer_than_two_rows_is_an_error(model, rows, data):
    with pytest.raises(sf.SteadfitError, match="two usable rows"):
        fit_model(model, data[:rows])


@parametrize_all_models
@pytest.mark.parametrize("rows", [2, 3, 5])
def test_very_small_sample_gives_a_summary_or_a_clear_error(model, rows, data):
    with warnings.catch_warnings(action="ignore", category=sf.SteadfitWarning):
        try:
            message = fit_model(model, data[:rows], "").summary()
        except sf.SteadfitError as error:
            message = str(error)
    assert len(message.split()) > 5


@parametrize_all_models
def test_prediction_is_nan_for_incomplete_rows(model, data):
    fit, new = fit_model(model, data), data[:5].copy()
    complete_predictions = fit.predict(new)
    new.loc["row02", "x"] = np.nan
    pd.testing.assert_series_equal(fit.predict(new), complete_predictions.mask(new.x.isna()))
    assert_allclose(complete_predictions, fit.predict()[:5])
    assert fit.predict(new[2:3]).isna().all()
    assert fit.predict(new[:0]).empty


@parametrize_models_with_terms
def test_an_unseen_level_is_named(model, data):
    with pytest.raises(sf.SteadfitError, match="zebra"):
        fit_model(model, data).predict(data[:2].assign(g="zebra"))


@parametrize_all_models
def test_formula_names_resolve_only_to_columns(model, data):
    x = data.pop("x")
    with pytest.raises(sf.SteadfitError, match="'x'"):
        fit_model(model, data)
    renamed = fit_model(model, data.assign(**{"dose (mg)": x}), x="`dose (mg)`")
    assert_allclose(collect_results(renamed), collect_results(fit_model(model, data.assign(x=x))))


@parametrize_all_models
@pytest.mark.parametrize("kind", [dict, pl.DataFrame, pa.table])
def test_any_frame_is_accepted(model, kind, data):
    other = kind({name: column.tolist() for name, column in data.items()})
    assert_allclose(
        collect_results(fit_model(model, other)), collect_results(fit_model(model, data))
    )


@parametrize_all_models
def test_a_fit_is_immutable(model, data):
    fit = fit_model(model, data)
    before = fit.summary(), fit.to_dict(), collect_results(fit)
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.formula = "other"
    for table in (fit.fittedvalues, fit.resid, getattr(fit, "params", fit.resid)):
        table.iloc[:] = 0.0
    data.loc[:, ["x", "y", "time"]] = 1.0
    assert (fit.summary(), fit.to_dict(), collect_results(fit)) == before


@parametrize_all_models
def test_a_fit_pickles_and_exports(model, data):
    fit = fit_model(model, data)
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.summary() == fit.summary()
    assert_allclose(copy.predict(data[:9]), fit.predict(data[:9]))
    assert json.loads(json.dumps(fit.to_dict(), allow_nan=False))["nobs"] == ROW_COUNT
    assert "<table" in fit._repr_html_()


@parametrize_all_models
def test_the_search_ends_at_the_fit_and_keeps_the_labels(model, data):
    data.loc["row11", "x"] = np.nan
    fit = fit_model(model, data)
    with warnings.catch_warnings(action="ignore", category=sf.SteadfitWarning):
        search = sf.forward_search(fit)
    assert sorted(search.order) == data.index.drop("row11").tolist()
    assert search.is_outlier.index.equals(data.index)
    assert_allclose(
        collect_results(fit.refit(np.arange(ROW_COUNT - 1))),
        collect_results(fit),
        rtol=1e-5,
        atol=1e-9,
    )
    assert pickle.loads(pickle.dumps(search)).summary() == search.summary()
    if hasattr(fit, "params"):
        assert_allclose(search.params.iloc[-1], fit.params, rtol=1e-4, atol=1e-7)
