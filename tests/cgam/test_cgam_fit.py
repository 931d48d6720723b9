"""End-to-end tests of `cgam`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from support import load_reference

import steadfit as sf
from steadfit.design.smooth_term import SHAPE_SIGNS
from steadfit.models.cgam import terms
from steadfit.solvers.penalized import cone

AIR = sf.datasets.load("airquality")
FORMULA = "y ~ s.incr(a) + s.conv(b) + z + g"
ignore_contradiction = pytest.mark.filterwarnings("ignore:The data contradict")


def generate_data(row_count=200):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((row_count, 4)), columns=["a", "b", "z", "w"])
    data["g"] = rng.choice(list("pqr"), row_count)
    eta = (
        2 * special.expit(12 * data.a - 6) + 4 * (data.b - 0.4) ** 2 + data.z + (data.g == "q") - 2
    )
    return data.assign(
        y=eta + rng.normal(0, 0.3, row_count),
        event=rng.random(row_count) < special.expit(eta),
        n=rng.poisson(rng.gamma(4, 3 * np.exp(eta))),
    )


def test_two_doses_match_hand_calculation():
    # The means are 1 and 4, so the slope's sum of squares is 13.5, on a variance of 4 / 4.
    data = {"x": [0, 0, 0, 1, 1, 1], "y": [0, 1, 2, 3, 4, 5]}
    fit = sf.cgam("y ~ s.incr(x)", data)
    assert_allclose(fit.predict({"x": [0, 0.5, 2]}), [1, 2.5, 7])
    assert_allclose([fit.params["Intercept"], fit.edf, fit.scale], [2.5, 2, 1])
    test = fit.smooth_table().iloc[0]
    assert test["chisq"] == pytest.approx(13.5)
    assert test["p"] == pytest.approx(special.fdtrc(1, 4, 13.5) / 2, rel=0.1)
    flat = sf.cgam("y ~ s.decr(x)", data)
    assert np.ptp(flat.fittedvalues) == 0
    assert flat.smooth_table().iloc[0][["edf", "p"]].tolist() == [0, 1]


@pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_unpenalised_fit_matches_mgcv(family):
    expected = load_reference("cgam")[family]
    formula = (
        "ozone ~ s.incr(temp, knots=(57, 70, 80, 90, 97)) + s.decr(wind, knots=(2, 8, 12, 21))"
    )
    assert expected["active"] > 0
    assert_allclose(
        sf.cgam(formula, AIR, family=family, pen=0).fittedvalues, expected["fitted"], 1e-4
    )


@ignore_contradiction
@pytest.mark.parametrize("term", [name for name in SHAPE_SIGNS if name != "s"])
def test_shape_holds_between_and_beyond_the_knots(term):
    (slope_sign, curvature_sign), data = SHAPE_SIGNS[term], generate_data()
    data["y"] = (
        np.sin(12 * data.a) + 3 * slope_sign * data.a + 3 * curvature_sign * (data.a - 0.5) ** 2
    )
    curve = sf.cgam(f"y ~ {term}(a)", data).predict({"a": np.linspace(-1, 2, 2001)})
    assert np.ptp(curve) > 0.1
    assert (slope_sign * np.diff(curve)).min() > -1e-12
    assert (curvature_sign * np.diff(curve, 2)).min() > -1e-12


@pytest.mark.parametrize(("response", "family"), [("event", "binomial"), ("n", "negbin")])
def test_max_penalty_gives_the_glm(response, family):
    data = generate_data()
    fit = sf.cgam(f"{response} ~ s.incr(a) + g", data, family=family, offset="z", pen=1e300)
    expected = sf.glm(f"{response} ~ a + g", data, family=family, offset="z")
    assert_allclose(fit.linear_predictor, expected.linear_predictor, atol=2e-3)
    assert_allclose([fit.llf, fit.aic], [expected.llf, expected.aic], atol=0.1)
    assert_allclose(fit.bse.iloc[1:], expected.bse.iloc[2:], rtol=1e-3)
    assert_allclose(fit.theta or 0, expected.theta or 0, rtol=1e-3)


@ignore_contradiction
@pytest.mark.parametrize("response", ["y", "event"])
def test_one_surface_equals_wps(response):
    formula, data = f"{response} ~ ii(a, b) + z", generate_data()
    fit, expected = (fitter(formula, data, pen=2) for fitter in (sf.cgam, sf.wps))
    assert_allclose(fit.fittedvalues, expected.fittedvalues, atol=1e-6)


def test_fit_is_invariant_to_units_row_order_and_storage(monkeypatch):
    data = generate_data()
    fit = sf.cgam(FORMULA, data, weights="w")
    changed = data.assign(y=1e6 * data.y + 1e9, a=data.a / 1e4, b=data.b + 2000, w=7 * data.w)
    monkeypatch.setattr(terms, "_MAX_DENSE_ELEMENT_COUNT", 0)
    other = sf.cgam(FORMULA, changed.iloc[::-1], weights="w")
    assert_allclose((other.fittedvalues.sort_index() - 1e9) / 1e6, fit.fittedvalues, atol=1e-6)
    assert_allclose(other.anova(), fit.anova(), rtol=1e-4)


def test_reported_penalties_reproduce_the_fit():
    data, formula = generate_data(), FORMULA.replace("y", "event")
    fit = sf.cgam(formula, data)
    assert fit.family == "binomial"
    assert_allclose(sf.cgam(formula, data, pen=fit.pen).fittedvalues, fit.fittedvalues, atol=1e-7)


def test_partial_effects_add_up_to_the_linear_predictor():
    data = generate_data()
    fit = sf.cgam("n ~ s.incr(a) + ii(b, z, numknots=4)", data, family="negbin", offset="w")
    effects = [fit.partial_effect(term, data) for term in ("s.incr( a )", "z")]
    total = fit.params["Intercept"] + data.w + effects[0]["effect"] + effects[1]["effect"]
    assert_allclose(total, fit.linear_predictor, atol=1e-10)
    assert_allclose(fit.predict(data, scale="link"), total, atol=1e-10)
    assert_allclose([table["effect"].mean() for table in effects], 0, atol=1e-10)
    assert effects[0].eval("lower <= effect <= upper and lower < upper").all()


def test_term_tests_find_the_real_effects():
    p = sf.cgam(f"{FORMULA} + s(w)", generate_data()).anova()["p"]
    assert p.drop("s(w)").max() < 1e-10
    assert p["s(w)"] > 0.05


def test_contradicted_shape_is_named():
    with pytest.warns(sf.SteadfitWarning, match=r"contradict.*s.decr\(a\) is decreasing"):
        fit = sf.cgam(FORMULA.replace("incr", "decr"), generate_data())
    assert (fit.smooth_table()["shape_p"] < 0.01).tolist() == [True, False]


def test_separation_and_overdispersion_are_reported():
    data = generate_data()
    with pytest.warns(sf.SteadfitWarning, match="Separation"):
        sf.cgam("event ~ s.incr(a) + g", data.assign(event=data.event & (data.g != "r")))
    with pytest.warns(sf.SteadfitWarning, match="Overdispersion"):
        sf.cgam("n ~ s.incr(a)", data, family="poisson")


def test_remote_predictor_value_leaves_the_curve_in_place():
    data = generate_data()
    expected = sf.cgam(FORMULA, data.iloc[1:]).fittedvalues
    data.loc[0, ["a", "y"]] = 9999, data.y.max()
    assert np.std(sf.cgam(FORMULA, data).fittedvalues.iloc[1:] - expected) < 0.04


def test_suboptimal_answer_is_rejected(monkeypatch):
    expected = sf.cgam(FORMULA, generate_data()).fittedvalues
    monkeypatch.setattr(cone, "compute_multipliers", lambda rows, target: np.ones(len(rows)))
    assert_allclose(sf.cgam(FORMULA, generate_data()).fittedvalues, expected, atol=1e-8)
    monkeypatch.setattr(cone, "compute_multipliers_by_qr", cone.compute_multipliers)
    with pytest.raises(sf.SteadfitError, match="optimality check"):
        sf.cgam(FORMULA, generate_data())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a", {}, "needs a smooth term"),
        ("y ~ s.inc(a)", {}, "no shape s.inc"),
        ("y ~ s(a):g", {}, "interaction"),
        ("y ~ s(a, b)", {}, "one predictor"),
        ("y ~ s(a, k=5)", {}, "no option 'k'"),
        ("y ~ 0 + s(a)", {}, "intercept"),
        ("y ~ s(y)", {}, "both sides"),
        ("y ~ s(0 * a)", {}, "constant"),
        ("y ~ s(a) + a", {}, r"a and s\(a\) are collinear"),
        ("y ~ s(a, knots=(0, 0.5))", {}, "cover the data"),
        ("y ~ s(a) + s(b)", {"pen": [1]}, "2 smooth terms"),
        ("y ~ s(a)", {"theta": 2}, "negbin"),
    ],
)
def test_invalid_model_raises_error(formula, options, message):
    with pytest.raises(sf.SteadfitError, match=message):
        sf.cgam(formula, generate_data(), **options)


def test_search_flags_outliers_and_each_step_is_the_fit_of_its_subset():
    data = generate_data(100)
    data.loc[:3, "y"] += 3
    fit = sf.cgam(FORMULA, data, pen=0.5)
    search = sf.forward_search(fit)
    assert search.outliers == [0, 1, 2, 3]
    refit = fit.refit_with_penalties(np.array(search.subset(90)), fit.pen.to_numpy())
    assert_allclose([search.params.loc[90], search.bse.loc[90]], [refit.params, refit.bse])
    assert_allclose(search.anova(steps=[90]).loc[90], refit.anova()["p"])
    assert {"edf", "s.incr(a)", "s.conv(b)"} < set(search.impact.index)


def test_report_has_the_partial_effects(tmp_path):
    fit = sf.cgam("event ~ s.incr(a) + ii(b, z, numknots=4) + g", generate_data())
    assert [ax.get_xlabel() for ax in fit.plot().axes] == ["a", "b"]
    assert len(fit.plot(term="a", data=True).axes) == 1
    fit.report(tmp_path / "report.html")
    assert "Partial effects" in (tmp_path / "report.html").read_text()


def test_residual_chart_of_a_binary_response_does_not_expect_normal_residuals():
    fit = sf.cgam("event ~ s.incr(a)", generate_data())
    assert "two bands" in fit.charts()["residuals"]().description
