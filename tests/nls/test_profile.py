"""Profile confidence limits of nonlinear parameters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import steadfit as sf

PUROMYCIN = sf.datasets.load("puromycin")
FORMULA, START = "rate ~ Vm * conc / (K + conc)", {"Vm": 200, "K": 0.05}


def compute_limits(formula=FORMULA, data=PUROMYCIN, start=START, **options):
    return sf.nls(formula, data, start=start, **options).conf_int(method="profile")


def test_limits_match_r():
    # R 4.2: confint(nls(rate ~ Vm * conc / (K + conc), ...)), which interpolates the profile.
    assert_allclose(compute_limits(), [[197.30213, 229.29006], [0.04692517, 0.08615995]], rtol=2e-4)


def test_a_linear_model_has_its_wald_limits():
    data = PUROMYCIN.assign(w=1 / PUROMYCIN.rate, n=1 + PUROMYCIN.index % 2)
    fit = sf.nls("rate ~ a + b * conc", data, start={"a": 0, "b": 0}, weights="w", freq="n")
    assert_allclose(fit.conf_int(0.1, method="profile"), fit.conf_int(0.1), rtol=1e-8)


def test_limits_follow_a_reparameterization():
    logarithmic = compute_limits("rate ~ Vm * conc / (exp(K) + conc)", start={"Vm": 200, "K": -3})
    assert_allclose(np.exp(logarithmic.loc["K"]), compute_limits().loc["K"], rtol=1e-7)


@pytest.mark.filterwarnings("ignore:At a bound")
def test_limits_stop_at_the_bounds():
    lower, upper = compute_limits().loc["K"]
    assert_allclose(compute_limits(bounds={"K": (0, 0.07)}).loc["K"], [lower, 0.07], rtol=1e-7)
    at_bound = compute_limits(bounds={"K": (0, 0.055)}).loc["K"]
    assert 0.04 < at_bound["lower"] < lower < at_bound["upper"] == 0.055 < upper
    assert compute_limits(bounds={"K": (0.05, 0.05)}).loc["K"].isna().all()


def test_data_that_show_no_plateau_have_infinite_upper_limits():
    data = {"conc": [1, 2, 3, 4, 5, 6], "rate": [1.3, 1.8, 3.3, 3.6, 5.1, 5.4]}
    limits = compute_limits(data=data, start={"Vm": 20, "K": 20})
    assert (limits["upper"] == np.inf).all()
    assert (limits["lower"] > 0).all()
