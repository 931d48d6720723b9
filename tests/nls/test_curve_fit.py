"""Nonlinear fits against closed forms, R's nls, and their invariances."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import load_reference

import steadfit as sf

PUROMYCIN = sf.datasets.load("puromycin").assign(w=lambda d: d.conc**-0.5)
DNASE = sf.datasets.load("dnase")
FORMULA, START = "rate ~ Vm * conc / (K + conc)", {"Vm": 200, "K": 0.05}
CASES = {
    "SSmicmen": ("rate ~ SSmicmen(conc, Vm, K)", PUROMYCIN, {}),
    "SSasymp": ("rate ~ SSasymp(conc)", PUROMYCIN, {}),
    "SSlogis": ("density ~ SSlogis(log(conc))", DNASE, {}),
    "SSfpl": ("density ~ SSfpl(log(conc))", DNASE, {}),
    "SSexp": ("density ~ SSexp(log(conc))", DNASE, {}),
    "weighted": (FORMULA, PUROMYCIN, {"start": START, "weights": "w"}),
}


@pytest.mark.parametrize("name", CASES)
def test_fit_matches_r(name):
    formula, data, options = CASES[name]
    fit, expected = sf.nls(formula, data, **options), load_reference("nls")["cases"][name]
    assert fit.params.to_dict() == pytest.approx(expected["params"], rel=1e-5)
    for key in ("bse", "deviance", "llf", "aic", "bic", "fitted"):
        assert_allclose(getattr(fit, key), expected[key], rtol=1e-5, err_msg=key)
    assert_allclose(fit.pvalues, expected["pvalues"], rtol=1e-3)


def test_mean_matches_hand_calculation():
    # exp(a) is the mean, 3, whose standard error sqrt(14 / 3 / 4) is 3 times that of a.
    fit = sf.nls("y ~ exp(a)", {"y": [1, 2, 3, 6]}, start={"a": 0})
    assert_allclose([fit.params["a"], fit.bse["a"]], [np.log(3), np.sqrt(14 / 12) / 3])
    assert_allclose(fit.estimate("exp(a)").iloc[0, :2], [3, np.sqrt(14 / 12)])


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
def test_linear_formula_predictions_match_lm(interval):
    curve = sf.nls("rate ~ a + b * log(conc)", PUROMYCIN, start={"a": 0, "b": 0}, weights="w")
    linear_fit = sf.lm("rate ~ log(conc)", PUROMYCIN, weights="w")
    new = pd.DataFrame({"conc": [0.3, None, 2], "w": [1, 1, 4]}, index=list("abc"))
    pd.testing.assert_frame_equal(
        *(fit.predict(new, interval=interval) for fit in (curve, linear_fit))
    )


def test_active_bound_fixes_parameter_and_warns():
    with pytest.warns(sf.SteadfitWarning, match="At a bound: Vm = 200"):
        fit = sf.nls(FORMULA, PUROMYCIN, start=START | {"Vm": 150}, bounds={"Vm": (None, 200)})
    assert fit.params.to_dict() == pytest.approx(
        load_reference("nls")["bounded"]["params"], rel=1e-6
    )
    reduced_fit = sf.nls("rate ~ 200 * conc / (K + conc)", PUROMYCIN, start={"K": 0.1})
    fixed = sf.nls(FORMULA, PUROMYCIN, start=START, bounds={"Vm": (200, 200)})
    for bounded_fit in (fit, fixed):
        assert_allclose(bounded_fit.bse, [np.nan, reduced_fit.bse["K"]], rtol=1e-7)


def test_fit_is_invariant_to_freq_row_order_and_units():
    data = PUROMYCIN.assign(n=np.arange(12) % 3)
    frequency_fit = sf.nls("rate ~ SSmicmen(conc)", data, freq="n")
    repeated = data.loc[data.index.repeat(data.n)][::-1].eval("conc = conc * 1e-9")
    rescaled_fit = sf.nls("rate ~ SSmicmen(conc)", repeated.eval("rate = rate * 1e12"))
    assert_allclose(rescaled_fit.params, frequency_fit.params * [1e12, 1e-9], rtol=1e-8)
    assert_allclose(rescaled_fit.tvalues, frequency_fit.tvalues, rtol=1e-8)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("curve", ["SSlogis", "SSfpl"])
def test_sigmoid_self_start_handles_large_offset(curve, sign):
    x = np.linspace(1990, 2030, 41)
    y = 5e4 / (1 + np.exp(sign * (2012 - x) / 3)) + 100 * np.cos(x * 7)
    fit = sf.nls(f"y ~ {curve}(x)", {"x": x, "y": y})
    assert_allclose([fit.params["xmid"], abs(fit.params["scal"])], [2012, 3], atol=0.02)


def test_group_specific_parameter_is_estimated():
    data = pd.concat([PUROMYCIN.assign(g="a"), PUROMYCIN.assign(g="b").eval("rate = rate * 1.5")])
    fit = sf.nls("rate ~ SSmicmen(conc, Vm + d * (g == 'b'), K)", data, start=START | {"d": 0})
    assert fit.params["d"] == pytest.approx(fit.params["Vm"] / 2)
    assert list(fit.charts()) == ["residuals"]


def test_exact_fit_has_nan_inference():
    with pytest.warns(sf.SteadfitWarning, match="fits exactly"):
        fit = sf.nls("y ~ SSexp(x)", {"x": [0, 1, 2, 3], "y": [3, 6, 12, 24]})
    assert_allclose(fit.params, [3, np.log(2)])
    assert fit.pvalues.isna().all()
    with pytest.warns(sf.SteadfitWarning, match="no residual degrees"):
        assert sf.nls("y ~ SSexp(x)", {"x": [0, 1], "y": [3, 6]}).bse.isna().all()


def test_plotted_curve_matches_prediction():
    fit = pickle.loads(pickle.dumps(sf.nls("density ~ SSlogis(log(conc))", DNASE)))
    ax = fit.plot().axes[0]
    x, y = ax.lines[0].get_data()
    assert_allclose(y, fit.predict({"conc": x}))
    assert ax.get_xscale() == "log"


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (FORMULA, {}, "starting value"),
        (FORMULA, {"start": [200, 0.05]}, "dict by parameter"),
        (FORMULA, {"start": {"Vm": 200}}, "'K'.*give it in start="),
        (FORMULA, {"start": START | {"h": 1}}, "start names h"),
        (FORMULA, {"start": START | {"K": np.nan}}, "start of K"),
        (FORMULA, {"start": START | {"K": -0.02}}, "starting values.*infinite in row 0"),
        (FORMULA, {"start": START, "bounds": {"K": (1, 2)}}, "outside its bounds"),
        (FORMULA, {"start": START, "bounds": {"K": (2, 1)}}, "exceeds its upper bound"),
        (FORMULA, {"start": START, "bounds": {"K": 0}}, "pair"),
        (FORMULA, {"start": START, "bounds": {"k": (0, 1)}}, "bounds names k"),
        ("rate / a ~ a * conc", {"start": {"a": 1}}, "response"),
        ("rate ~ a * b * conc + c", {"start": dict.fromkeys("abc", 1)}, "determine a and b"),
        ("conc ~ SSmicmen(conc)", {}, "did not converge"),
        ("rate ~ SSlogis(0 * conc)", {}, "constant"),
        ("rate ~ SSlogis(conc, a)", {}, "Write SSlogis"),
    ],
)
def test_invalid_input_raises_descriptive_error(formula, options, message):
    with pytest.raises(sf.SteadfitError, match=message):
        sf.nls(formula, PUROMYCIN, **options)
