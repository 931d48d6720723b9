"""Shape-constrained fits with a remote predictor value, or with means at the limit of the link."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import steadfit as sf

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")


def generate_miscoded_data(seed, row_count):
    """Row 0 has the missing-value code 9999 in `x`, whose other values are between 0 and 1."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.random((row_count, 3)), columns=["x", "u", "v"])
    eta = data.x + data.u * data.v - 0.5
    data["y"] = np.exp(eta / 3) + 0.3 * rng.standard_normal(row_count)
    data["event"] = rng.random(row_count) < special.expit(eta)
    data.loc[0, "x"] = 9999
    return data


def test_curve_fits_a_missing_value_code():
    # The constraints of these rows are so nearly parallel that DAQP's answer fails the check.
    data = {
        "x": np.append([87, 63, 85, 25, 28, 82, 23, 5, 15, 59, 48, 37, 53, 90], 999_900) / 100,
        "u": np.array([43, 98, 81, 73, 50, 10, 51, 95, 2, 21, 46, 15, 46, 63, 35]) / 100,
        "v": np.array([43, 60, 84, 84, 75, 2, 21, 4, 66, 95, 58, 35, 38, 64, 97]) / 100,
        "y": [1, 1, 1, 1, 0, 1, 0, 0, 0, 1, 1, 0, 1, 1, 1],
    }
    fit = sf.cgam("y ~ s.incr(x) + di(u, v, numknots=5)", data, link="cloglog")
    assert fit.fittedvalues.round().tolist() == data["y"]
    assert "separation" in [note.code for note in fit.notes]


def test_binomial_surface_fits_a_missing_value_code():
    # At the selected penalty, the equations of this sample are singular.
    data = generate_miscoded_data(124, 40)
    fit = sf.wps("event ~ id(x, u)", data)
    assert fit.deviance < sf.glm("event ~ 1", data, family="binomial").deviance


@pytest.mark.parametrize(
    ("fitter", "formula"), [(sf.cgam, "y ~ s.incr.conc(x) + u"), (sf.wps, "y ~ ii(x, u)")]
)
def test_search_blames_the_miscoded_predictor(fitter, formula):
    data = generate_miscoded_data(0, 100).assign(y=lambda rows: rows.y + 3 * rows.x.clip(0, 1))
    data.loc[0, "y"] = 1.0
    search = sf.forward_search(fitter(formula, data))
    assert list(search.outliers) == [0]


@pytest.mark.parametrize(("link", "power"), [("identity", 1), ("sqrt", 2)])
def test_zero_mean_matches_hand_calculation(link, power):
    # The line is zero at x = 0, so the mean is c * x**power, with c = sum(y) / sum(x**power).
    x, y = np.arange(6.0), np.array([0, 0, 0, 1, 9, 30])
    data = {"x": x, "y": y}
    fit = sf.cgam("y ~ s.incr.conc(x, numknots=2)", data, family="poisson", link=link)
    assert_allclose(fit.fittedvalues, x**power * y.sum() / np.sum(x**power), atol=2e-3)
    assert "boundary" in [note.code for note in fit.notes]


def test_log_binomial_plane_matches_a_general_optimizer():
    rng = np.random.default_rng(3)
    a, b = rng.random((2, 80))
    y = rng.random(80) < np.minimum(0.15 + a * b * 2.5, 1)
    fit = sf.wps("y ~ ii(a, b, numknots=2)", {"a": a, "b": b, "y": y}, link="log")
    x, steps = fit.basis_matrix().to_numpy(), np.diff(np.eye(2), axis=0)
    constraints = np.vstack([-x, np.kron(steps, np.eye(2)), np.kron(np.eye(2), steps)])

    def compute_deviance(values):
        eta = np.minimum(x @ values, -1e-12)
        return -2 * (eta[y].sum() + np.log(-np.expm1(eta[~y])).sum())

    expected = optimize.minimize(
        compute_deviance, -np.ones(4), constraints=optimize.LinearConstraint(constraints, 0)
    )
    assert fit.fittedvalues.max() > 0.9999
    assert fit.deviance == pytest.approx(expected.fun, abs=2e-3)
