"""Spline and polynomial effects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import load_reference

import steadfit as sf

R_REFERENCE = load_reference("lm")
DATA = pd.DataFrame(R_REFERENCE["data"])


def test_the_default_spline_by_hand():
    data = {"x": np.linspace(-2, 2, 41), "y": np.sin(np.arange(41))}
    fit = sf.lm("y ~ spline(x)", data, coding="glm")
    basis = fit.design_matrix().to_numpy()[:, 1:]
    assert_allclose(basis[0], [1 / 6, 2 / 3, 1 / 6, 0, 0, 0, 0], atol=1e-15)
    assert_allclose(basis[5], np.array([1, 23, 23, 1, 0, 0, 0]) / 48, atol=1e-15)
    assert fit.anova().loc["spline(x)", "df"] == 6
    assert_allclose(sf.lm("y ~ spline(x)", data).params, fit.params[:-1])
    assert "knots at -1, 0 and 1" in fit.summary()


def test_exterior_knots_equal_the_data_range_for_data_boundary_or_quantile_placement():
    for option in ('boundary="data"', 'placement="quantile"'):
        basis = sf.lm(f"y ~ spline(x, {option}) - 1", DATA).design_matrix()
        assert_allclose(basis.iloc[DATA.x.argmin()], np.eye(7)[0], atol=1e-15)


def test_bases_match_r():
    assert_allclose(
        sf.lm("y ~ poly(x, 3)", DATA).design_matrix().iloc[:, 1:], R_REFERENCE["poly"], atol=1e-12
    )
    explicit_knot_fit = sf.lm("y ~ spline(x, knots=[3, 6]) - 1", DATA)
    assert_allclose(explicit_knot_fit.design_matrix().iloc[:, 1:], R_REFERENCE["bs"], atol=1e-12)
    assert_allclose(
        sf.lm('y ~ spline(x, basis="natural", knots=4)', DATA).fittedvalues, R_REFERENCE["natural"]
    )


@pytest.mark.parametrize("degree", [0, 1, 2, 3])
def test_truncated_powers_span_the_same_curves(degree):
    powers = sf.lm(f'y ~ b * spline(x, degree={degree}, basis="tpf")', DATA)
    splines = sf.lm(f"y ~ b * spline(x, degree={degree})", DATA)
    assert_allclose(powers.fittedvalues, splines.fittedvalues, atol=1e-9)
    extrapolation_data = {"x": [0, 10], "b": ["u", "v"]}
    assert_allclose(
        powers.predict(extrapolation_data), splines.predict(extrapolation_data), rtol=1e-7
    )


def test_a_natural_spline_is_linear_beyond_its_knots():
    fit = sf.lm('y ~ spline(x, basis="natural", knots=[2, 4, 6, 8])', DATA)
    assert_allclose(np.diff(fit.predict({"x": [9, 12, 15]}), 2), 0, atol=1e-10)


@pytest.mark.parametrize(
    "term", ["spline(x)", 'spline(x, placement="quantile")', "poly(x, 4)", "scale(x)"]
)
def test_the_basis_is_the_same_at_prediction_and_under_freq(term):
    data = DATA.assign(f=np.arange(60) % 4 + 1)
    fit = sf.lm(f"y ~ {term}", data, freq="f")
    assert_allclose(fit.predict(DATA[7:9]), fit.fittedvalues[7:9])
    assert_allclose(fit.params, sf.lm(f"y ~ {term}", data.loc[data.index.repeat(data.f)]).params)


def test_quantile_knots():
    data = {"x": [1, 2, 3, 4, 10, 20, 30, 40], "y": [3, 1, 4, 1, 5, 9, 2, 6]}
    summary = sf.lm('y ~ spline(x, degree=1, placement="quantile")', data).summary()
    assert "knots at 2.5, 7 and 25" in summary


@pytest.mark.parametrize("coding", ["reference", "glm"])
@pytest.mark.parametrize("term", ["spline(x, knots=1", "poly(x, 4"])
def test_a_split_effect_tests_each_column(term, coding):
    fit = sf.lm(f"y ~ {term}, split=True)", DATA, coding=coding)
    assert_allclose(fit.fittedvalues, sf.lm(f"y ~ {term})", DATA).fittedvalues)
    assert fit.anova().index.tolist() == fit.params.index[1:].tolist()
    assert_allclose(fit.anova()["p"], fit.pvalues[1:])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("spline(x, knots=[50])", "knot 50 is not strictly inside"),
        ("spline(x, 4)", "one variable"),
        ("spline(x, df=4)", "no option 'df'"),
        pytest.param(f"spline(x, knots={10**400})", "finite number", id="huge"),
        ("spline(a)", "used as a number"),
        ('spline(x, basis="natural", knots=2)', "three distinct knots"),
        ("poly(round(x / 5), 5)", "6 distinct values"),
    ],
)
def test_invalid_basis_options_raise(term, message):
    with pytest.raises(sf.SteadfitError, match=message):
        sf.lm(f"y ~ {term}", DATA)
