"""Batch fits: keys, failures, warnings, and independence of `n_jobs`."""

import pickle

import numpy as np
import pandas as pd
import pytest

import steadfit as sf

DATA = pd.DataFrame(
    {
        "site": ["b", "b", "a", "a", "a", "a", None, None],
        "year": [1.0, 1.0, 2.0, 2.0, 1.0, 1.0, 1.0, 1.0],
        "y": [1, 3, 10, 20, 5, 7, 0, 8],
    },
    index=list("pqrspqrs"),
)


def test_groups_are_crossed_and_sorted_and_a_missing_value_is_a_group():
    fits = sf.fit_each(sf.lm, "y ~ 1", DATA, by=["SITE", "year"])
    means = {key[1:]: fit.params["Intercept"] for key, fit in fits.items()}
    assert list(means) == [("a", 1), ("a", 2), ("b", 1), (None, 1)]
    assert list(means.values()) == pytest.approx([6, 15, 2, 4])
    assert fits["y ~ 1", "a", 2].resid.to_dict() == pytest.approx({"r": -5, "s": 5})
    assert list(fits.table.columns[:4]) == ["formula", "site", "year", "nobs"]
    assert len(fits.tables()["rows"]) == len(DATA)


def test_per_formula_options_override_shared_options():
    formulas = {"y ~ 1": {}, "y~1": {"weights": None}}
    fits = pickle.loads(pickle.dumps(sf.fit_each(sf.lm, formulas, DATA, weights="year")))
    assert [fits[text].params.iloc[0] for text in formulas] == pytest.approx([8.4, 6.75])


def test_one_bad_predictor_is_named_and_the_others_are_fitted():
    data = sf.datasets.load("airquality").assign(same=1)
    with pytest.warns(sf.SteadfitWarning, match="1 of 3 failed.*same"):
        fits = sf.fit_each(sf.redmon, [f"Ozone ~ {x}" for x in ("Wind", "same", "Temp")], data)
    assert list(fits) == ["Ozone ~ Wind", "Ozone ~ Temp"]
    assert isinstance(fits.failures["Ozone ~ same"], sf.SteadfitError)
    assert "Ozone ~ same" in fits.summary()
    assert "Ozone ~ same" in fits._repr_html_()
    with pytest.raises(KeyError, match="failed"):
        fits["Ozone ~ same"]


def test_a_failed_search_keeps_its_fit():
    data = sf.datasets.load("hbk").assign(part=[1] * 70 + [2] * 5)
    with pytest.warns(sf.SteadfitWarning, match="1 of 2 failed"):
        fits = sf.fit_each(sf.lm, "Y ~ X1 + X2 + X3", data, by="part", search={"start_size": 20})
    first, second = fits
    assert (list(fits.searches), list(fits.failures)) == ([first], [second])
    assert fits.table["outliers"].tolist()[0] == 10


def test_parallel_results_equal_serial_and_warnings_propagate():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.standard_t(2, (2800, 2)), columns=["x", "y"])
    data = data.assign(g=np.arange(2800) % 70, twice=2 * data["x"])
    results = []
    for n_jobs in (1, 2):
        with pytest.warns(sf.SteadfitWarning, match="g = 0.* and 67 more: .*twice"):
            fits = sf.fit_each(sf.lm, "y ~ x + twice", data, by="g", search=True, n_jobs=n_jobs)
        results.append(fits.to_dict())
    assert results[0] == results[1]
    assert fits.table["outliers"].sum() > 0


def test_a_blind_summary_redacts_errors_and_statistics():
    data = sf.datasets.load("whiteside")
    with pytest.warns(sf.SteadfitWarning):
        fits = sf.fit_each(sf.lm, ["Gas ~ Insul", "Gas ~ C(Insul, ref='After ')"], data)
    assert "Before" in fits.summary()
    assert not any(word in fits.summary(blind="Insul") for word in ("Before", "After", "aic"))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("lm", "y ~ 1", DATA), {}, "such as sf.lm"),
        ((sf.lm, [], DATA), {}, "formulas must"),
        ((sf.lm, DATA, "y ~ 1"), {}, "The data must"),
        ((sf.lm, {"y ~ 1": "up"}, DATA), {}, "must be a dict"),
        ((sf.redmon, "y ~ year", DATA), {"metod": "up"}, "metod"),
        ((sf.lm, "y ~ 1", DATA), {"search": {"sed": 1}}, "sed"),
        ((sf.lm, "y ~ 1", DATA), {"search": "no"}, "True or False"),
        ((sf.lm, "y ~ 1", DATA), {"by": "sit"}, "Did you mean 'site'"),
        ((sf.lm, "y ~ 1", DATA), {"n_jobs": 1.5}, "whole number"),
        ((sf.lm, "y ~ 1", DATA[:0]), {"by": "site"}, "empty"),
        ((sf.lm, "y ~ 1", {"y": np.arange(1_000_001)}), {"by": "y"}, "limit is 1,000,000"),
    ],
)
def test_invalid_arguments_raise_before_fitting(arguments, options, message):
    with pytest.raises(sf.SteadfitError, match=message):
        sf.fit_each(*arguments, **options)


@pytest.mark.parametrize("dtype", ["str", "category", "object"])
def test_a_group_fit_equals_the_fit_of_its_rows_alone(dtype):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(size=24), "x": rng.integers(9, size=24), "g": [0, 1] * 12})
    data["arm"] = pd.Series(list("abbc") * 6).astype(dtype)  # Each group lacks one level.
    data.loc[3, "y"], data.index = np.nan, data.index[::-1] * 2
    fits = sf.fit_each(sf.lm, ["y ~ X", "y ~ x + arm"], data, by="g")
    assert len(fits) == 4
    for (formula, group), fit in fits.items():
        expected = sf.lm(formula, data[data["g"] == group])
        assert fit.summary() == expected.summary()
        pd.testing.assert_series_equal(fit.resid, expected.resid, check_exact=True)


def test_a_custom_fitter_receives_a_data_frame():
    data = pd.DataFrame({"y": [1.0, 2, 6, 4, 5, 9], "g": [0, 0, 0, 1, 1, 1]})
    fits = sf.fit_each(lambda formula, rows: sf.lm(formula, rows.head(2)), "y ~ 1", data, by="g")
    assert [fit.params["Intercept"] for fit in fits.values()] == pytest.approx([1.5, 4.5])


def test_renaming_an_index_does_not_affect_other_results():
    fit = sf.lm("dist ~ speed", sf.datasets.load("cars"))
    fit.params.index.name = fit.coefficient_table().columns.name = "changed"
    assert (fit.bse.index.name, fit.coefficient_table().columns.name) == (None, None)


def test_a_report_of_many_fits_plots_the_first_and_tabulates_all(tmp_path, monkeypatch):
    monkeypatch.setattr("steadfit.batch.fits._SAMPLE_PLOTTED_FIT_COUNT", 1)
    data = pd.DataFrame({"y": np.random.default_rng(0).normal(size=153), "g": np.arange(153) % 51})
    sf.fit_each(sf.lm, "y ~ 1", data, by="g").report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert (page.count("<svg"), page.count("<article")) == (1, 52)
    assert "have plots here" in page
