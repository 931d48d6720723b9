"""Levels, their order and the columns that each coding gives them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfit as sf

FOUR_LEVEL_DATA = {"k": [1, 2, 5, 7] * 2, "y": [3, 1, 4, 1, 5, 9, 2, 6]}
LETTER_DATA = pd.DataFrame(
    {"g": list("bcaccbca"), "h": list("uvuvvuuv"), "y": FOUR_LEVEL_DATA["y"]}
)


def fit_coefficient_names(formula, data=LETTER_DATA, **options):
    return sf.lm(formula, data, **options).params.index.tolist()


# The tables of "Parameterization of Model Effects", SAS/STAT User's Guide.
@pytest.mark.parametrize(
    ("coding", "rows"),
    [
        ("glm", np.eye(4)),
        ("reference", [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]]),
        ("effect", [[1, 0, 0], [0, 1, 0], [0, 0, 1], [-1, -1, -1]]),
        ("ordinal", [[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1]]),
        ("polynomial", [[1, 1, 1], [2, 4, 8], [5, 25, 125], [7, 49, 343]]),
    ],
)
def test_plain_codings(coding, rows):
    actual = sf.lm("y ~ C(k)", FOUR_LEVEL_DATA, coding=coding, ref="last").design_matrix()
    assert_allclose(actual.iloc[:4, 1:], rows)


@pytest.mark.parametrize(
    ("coding", "parent"),
    [
        ("ortheffect", "effect"),
        ("orthordinal", "ordinal"),
        ("orthpoly", "polynomial"),
        ("orthref", "reference"),
    ],
)
def test_orthogonal_codings_are_gram_schmidt_of_their_parents(coding, parent):
    actual = sf.lm("y ~ C(k)", FOUR_LEVEL_DATA, coding=coding).design_matrix().to_numpy()[:4]
    source = (
        sf.lm("y ~ C(k)", FOUR_LEVEL_DATA, coding=parent, ref="last").design_matrix().to_numpy()[:4]
    )
    assert_allclose(actual.T @ actual, 4 * np.eye(4), atol=1e-12)
    assert_allclose(np.tril(actual.T @ source, -1), 0, atol=1e-11)
    assert (np.diag(actual.T @ source) > 0).all()


def test_glm_coding_zeroes_the_last_level_and_marks_non_estimable_coefficients():
    fit = sf.lm("y ~ g + x", LETTER_DATA.assign(x=range(8)), coding="glm")
    last_reference_fit = sf.lm("y ~ g + x", LETTER_DATA.assign(x=range(8)), ref="last")
    assert fit.params["g[c]"] == 0
    assert np.isnan(fit.bse["g[c]"])
    assert_allclose(fit.params.drop("g[c]"), last_reference_fit.params)
    lines = {line.split()[0]: line.split() for line in fit.summary().splitlines()[::-1] if line}
    assert ["B" in lines[name] for name in fit.params.index] == [True] * 4 + [False]


@pytest.mark.parametrize(
    ("options", "levels"),
    [
        ({}, "abc"),
        ({"order": "data"}, "bca"),
        ({"order": "freq"}, "cab"),
        ({"descending": True}, "cba"),
        ({"order": {"g": ["c", "a", "b"]}}, "cab"),
        ({"order": {"g": np.array(["c", "a", "b"])}}, "cab"),
        ({"order": pd.Index(["c", "a", "b"])}, "cab"),
        ({"ref": "a"}, "bca"),
    ],
)
def test_order_of_levels(options, levels):
    assert fit_coefficient_names("y ~ g", coding="glm", **options)[1:] == [
        f"g[{level}]" for level in levels
    ]


def test_a_categorical_keeps_its_order_unless_formatted():
    data = LETTER_DATA.assign(g=pd.Categorical(LETTER_DATA.g, ["c", "unused", "a", "b"]))
    assert fit_coefficient_names("y ~ g", data)[1:] == ["g[T.a]", "g[T.b]"]
    assert fit_coefficient_names("y ~ g", data, order="formatted")[1:] == ["g[T.b]", "g[T.c]"]


def test_numbers_sort_as_numbers_and_keep_their_names_beside_missing_values():
    data = {"k": [10, 9, np.nan, 10, 9, 100, 100], "y": range(7)}
    assert fit_coefficient_names("y ~ C(k)", data, order="formatted")[1:] == [
        "C(k)[T.10]",
        "C(k)[T.100]",
    ]


def test_days_are_named_without_a_time():
    data = LETTER_DATA.assign(day=pd.to_datetime(["2020-01-31", "2021-02-01"] * 4))
    assert fit_coefficient_names("y ~ C(day)", data)[1:] == ["C(day)[T.2021-02-01]"]
    assert sf.lm("y ~ C(day)", data).predict({"day": ["2020-01-31"]})[0] == pytest.approx(3.5)


def test_options_by_variable():
    expected = ["Intercept", "g[S.a]", "g[S.c]", "h[T.v]"]
    assert fit_coefficient_names("y ~ g + h", coding={"g": "effect"}, ref={"g": "b"}) == expected
    inline_fit = sf.lm('y ~ C(g, coding="effect", ref="b") + h', LETTER_DATA)
    assert_allclose(
        inline_fit.params, sf.lm("y ~ g + h", LETTER_DATA, coding={"g": "effect"}, ref="b").params
    )


def test_missing_as_a_level():
    data = LETTER_DATA.assign(g=[None, "c", "a", "c", None, "a", "c", "a"])
    assert sf.lm("y ~ g", data).nobs == 6
    fit = sf.lm("y ~ g", data, missing=True)
    assert fit.class_levels()["n"].to_dict() == {
        ("g", "(missing)"): 2,
        ("g", "a"): 3,
        ("g", "c"): 3,
    }
    assert fit.predict({"g": [None, "a"]}).tolist() == pytest.approx([4, 19 / 3])


def test_missing_never_becomes_a_level_of_a_number():
    data = LETTER_DATA.assign(x=[np.nan, 1, 2, 3, 4, 5, 6, 8])
    assert sf.lm("y ~ g + x", data, missing=True).nobs == 7


def test_the_rightmost_factor_is_fastest_and_empty_cells_have_no_column():
    cells = ["g[a]:h[u]", "g[a]:h[v]", "g[b]:h[u]", "g[c]:h[u]", "g[c]:h[v]"]
    assert fit_coefficient_names("y ~ g:h - 1") == cells
    assert fit_coefficient_names("y ~ g %in% h - 1")[:2] == ["h[u]:g[a]", "h[u]:g[b]"]


def test_separate_slopes_and_squares():
    data = LETTER_DATA.assign(x=[1, 2, 4, 8, 3, 5, 7, 6])
    assert fit_coefficient_names("y ~ h + h:x", data)[2:] == ["h[u]:x", "h[v]:x"]
    assert fit_coefficient_names("y ~ h * x", data)[2:] == ["x", "h[T.v]:x"]
    assert_allclose(sf.lm("y ~ x + x:x", data).design_matrix()["x:x"], data.x**2)
    assert sf.lm("y ~ x:x", data).predict({"x": [np.nan]}).isna().all()
    assert fit_coefficient_names("y ~ h:h") == fit_coefficient_names("y ~ h")


def test_booleans_and_comparisons_are_classes():
    data = LETTER_DATA.assign(b=LETTER_DATA.h == "u", x=range(8))
    assert fit_coefficient_names("y ~ b + I(x > 4)", data)[1:] == ["b[T.True]", "I(x > 4)[T.True]"]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ g", {"coding": "helmert"}, "coding must be one of"),
        ("y ~ g", {"ref": "z"}, "'z' is not a level"),
        ("y ~ g", {"ref": {"g": "z"}}, "'z' is not a level of g"),
        ("y ~ g", {"ref": {"gg": "a"}}, "'gg', which is not a class variable"),
        ("y ~ g", {"ref": {"g": "a"}, "coding": "ordinal"}, "no reference level"),
        ("y ~ g", {"order": ["a", "b"]}, "each of its levels once"),
        ("y ~ g", {"ref": pd.Series(["a"])}, "ref must be a level"),
        ("y ~ g", {"ref": {"g": pd.NA}}, "not a level of g"),
        ("y ~ g", {"refs": "a"}, "no option 'refs'"),
        ('y ~ C(g, ref="a")', {"ref": {"g": "b"}}, "is given ref="),
        ("y ~ g + one", {}, "one has only the level 'z'"),
        ("y ~ g", {"weights": LETTER_DATA.y}, "weights must name a column"),
        ("y ~ 0", {}, "neither an intercept nor a term"),
    ],
)
def test_invalid_class_options_raise(formula, options, message):
    with pytest.raises(sf.SteadfitError, match=message):
        sf.lm(formula, LETTER_DATA.assign(one="z"), **options)


def test_oversized_design_raises_an_error_that_names_the_term():
    rows = np.arange(20_000)
    data = pd.DataFrame({"patient": [f"p{k}" for k in rows], "a": rows % 100, "b": rows // 200})
    with pytest.raises(sf.SteadfitError, match=r"patient has 20,000 levels.*5,000"):
        sf.lm("y ~ patient", data.assign(y=rows))
    with pytest.raises(sf.SteadfitError, match=r"C\(a\):C\(b\).*5,000"):
        sf.lm("y ~ C(a) * C(b)", data.assign(y=rows), coding="effect")


def test_ill_conditioned_polynomial_coding_raises_but_orthpoly_is_exact():
    data = pd.DataFrame({"year": list(range(1980, 2020)) * 2, "y": np.sin(np.arange(80))})
    with pytest.raises(sf.SteadfitError, match="orthpoly"):
        sf.lm("y ~ C(year)", data, coding="polynomial")
    fit = sf.lm("y ~ C(year)", data, coding="orthpoly")
    assert_allclose(fit.fittedvalues, data.groupby("year").y.transform("mean"), atol=1e-12)
