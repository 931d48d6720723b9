"""The public search result: labels, impact, conclusion, exports and validation errors."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import steadfit as sf


@pytest.fixture
def data():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.standard_normal((60, 3)), columns=["x", "z", "y"])
    frame["y"] += 2 * frame.x
    frame.loc[7, "y"] += 20
    return frame


@pytest.fixture(scope="module")
def hbk():
    return sf.forward_search(sf.lm("Y ~ X1 + X2 + X3", sf.datasets.load("hbk")))


def test_impact_compares_the_two_fits(hbk):
    full, clean = hbk.fit, sf.lm(hbk.formula, sf.datasets.load("hbk").iloc[10:])
    impact = hbk.impact
    np.testing.assert_allclose(impact["clean_estimate"], clean.params)
    np.testing.assert_allclose(impact["clean_p"], clean.pvalues)
    np.testing.assert_allclose(impact["shift"], (clean.params - full.params) / full.bse)
    assert impact["sign_changes"].tolist() == [False, False, True, True]
    assert impact["significance_changes"].tolist() == [False, False, True, True]
    assert "conclusion changes at the 5% level: X2 and X3 are no longer" in hbk.conclusion
    assert "10 of the 75 rows are outliers" in hbk.summary()


def test_unchanged_conclusion_is_reported(data):
    search = sf.forward_search(sf.lm("y ~ x + z", data))
    assert search.verdict == "One of the 60 rows is an outlier: row 7."
    assert "does not change" in search.conclusion
    assert "x stays significant, and no other effect" in search.conclusion


def test_without_outliers_the_clean_fit_is_the_fit(data):
    search = sf.forward_search(sf.lm("y ~ x", data.drop(7)))
    assert search.clean_fit is search.fit
    assert (search.impact["shift"] == 0).all()
    assert search.conclusion == ""


def test_the_clean_fit_keeps_the_centring(data):
    search = sf.forward_search(sf.lm("y ~ center(x)", data))
    kept = data.assign(x=data.x - data.x.mean()).drop(search.outliers)
    np.testing.assert_allclose(search.clean_fit.params, sf.lm("y ~ x", kept).params)


def test_repeated_labels_and_missing_rows(data):
    data.loc[2, "x"] = np.nan
    fit = sf.lm("y ~ x", data.set_axis(list("abc") * 20))
    search = sf.forward_search(fit)
    assert search.outliers == ["b"]
    assert np.flatnonzero(search.is_outlier).tolist() == [7]
    assert search.tables()["rows"]["entry_step"].iloc[[2, 7]].tolist() == [pd.NA, 59]
    assert len(search.order) == 59
    with pytest.raises(sf.SteadfitError, match="repeats some labels"):
        sf.forward_search(fit, start=["a", "b"])


def test_multiindex_labels(data):
    index = pd.MultiIndex.from_product([list("abc"), range(20)])
    search = sf.forward_search(sf.lm("y ~ x", data.set_axis(index)), start=index[10:20])
    assert search.outliers == [("a", 7)] == search.order[-1:]
    assert search.start == list(index[10:20])
    assert search.history["row"].iloc[-1] == ("a", 7)
    assert search.residuals([50], [("a", 7)]).iloc[0, 0] > 5
    assert "row a, 7" in search.summary()


def test_freq_equals_repeated_rows(data):
    data["f"] = np.arange(60) % 3 + 1
    frequency_search = sf.forward_search(sf.lm("y ~ x", data, freq="f"))
    repeated = sf.forward_search(sf.lm("y ~ x", data.loc[data.index.repeat(data.f)]))
    pd.testing.assert_frame_equal(frequency_search.steps, repeated.steps)
    pd.testing.assert_frame_equal(frequency_search.impact, repeated.impact)
    assert (frequency_search.outliers, repeated.outliers) == ([7], [7, 7])
    assert sorted(frequency_search.order) == list(range(60))


def test_rare_levels_keep_the_rank_and_singleton_level_is_reported(data):
    data["g"] = ["single", "pair", "pair", *"abc" * 19]
    search = sf.forward_search(sf.lm("y ~ x + g", data))
    assert search.outliers == [7]
    assert np.isfinite(search.params).all(axis=None)
    assert search.notes[0].endswith("only row of a level does: 0.")
    assert "Tests by term" in search.summary()


def test_many_flagged_rows_add_a_misspecification_note(data):
    data.loc[:19, "y"] += 30
    assert "model is in doubt" in sf.forward_search(sf.lm("y ~ x", data)).notes[0]


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 1"])
@pytest.mark.parametrize("n", [3, 4, 7])
def test_too_few_rows_add_a_note(data, n, formula):
    search = sf.forward_search(sf.lm(formula, data.iloc[5 : 5 + n]))
    assert search.outliers == []
    assert "no outlier could be found" in search.notes[0]


def test_result_is_picklable_exportable_and_immutable(hbk):
    before = hbk.to_dict()
    assert json.loads(json.dumps(before, allow_nan=False))["outliers"] == list(range(10))
    for table in (hbk.impact, hbk.params, hbk.steps, hbk.history):
        table.iloc[:, 0] = 0
    copy = pickle.loads(pickle.dumps(hbk))
    assert copy.to_dict() == before
    assert copy.params.iloc[-1].tolist() == pytest.approx(hbk.fit.params.tolist())
    assert copy.subset(65) == list(range(10, 75))


def test_start_size_sets_the_first_step(hbk):
    for size in (4, 40):
        search = sf.forward_search(hbk.fit, start_size=size)
        assert (len(search.start), search.outliers) == (size, hbk.outliers)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": [1, 2, 99]}, "start names 99"),
        ({"start": [1, 2, 3]}, "do not determine"),
        ({"start": []}, "do not determine"),
        ({"start": 5}, "list of row labels"),
        ({"start": [True] * 75}, "not a mask"),
        ({"start": range(20, 30), "start_size": 10}, "not both"),
        ({"start_size": 3}, "at least 4"),
        ({"start_size": 76}, "at most 75"),
        ({"candidates": 0}, "at least 1"),
        ({"stride": 0.5}, "at least 1"),
        ({"seed": -1}, "at least 0"),
        ({"unit": "group"}, "requires groups"),
    ],
)
def test_invalid_options_raise(hbk, options, message):
    with pytest.raises(sf.SteadfitError, match=message):
        sf.forward_search(hbk.fit, **options)


def test_invalid_method_arguments_raise(hbk):
    for call, message in [
        (lambda: hbk.subset(5), "began at m = 13"),
        (lambda: hbk.subset(76), "at most 75"),
        (lambda: hbk.residuals(rows=["x"]), "rows names 'x'"),
        (lambda: hbk.envelope(99), "between 0 and 1"),
        (hbk.proportionality, "has no proportionality"),
        (lambda: sf.forward_search("y ~ x"), "needs a fit"),
    ]:
        with pytest.raises(sf.SteadfitError, match=message):
            call()
