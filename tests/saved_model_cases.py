"""The data and the fits that the tests of saved models and of SQL share."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

import steadfit as sf
from steadfit.errors import capture_warnings

LABELS = ["O'Neil", 'a"b', "x'); DROP TABLE t; --", "back\\slash", "Zoë %s ?"]
ODD_NAME = "odd \"name'; --"


def simulate_data(row_count, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(0.05, 1, (2, row_count))
    g, k = rng.integers(0, len(LABELS), row_count), np.arange(row_count) % 3 + 1
    subject = rng.integers(0, 12, row_count)
    data = pd.DataFrame({"a": a, "b": b, ODD_NAME: rng.normal(size=row_count), "k": k})
    data = data.assign(g=np.array(LABELS)[g], h=rng.choice(["u", "v"], row_count), subject=subject)
    data["flag"], data["w"] = rng.random(row_count) < 0.5, rng.uniform(0.5, 2, row_count)
    data["patient"] = np.arange(row_count) // 3
    data["arm"] = np.where(data.patient % 2, "drug", "placebo")
    data["dose"] = rng.choice([0, 0.1, 0.3, 1, 3, 10], row_count)
    data["optional"] = data.h.where(rng.random(row_count) < 0.8).map({"u": "p", "v": "q"})
    data["y"] = (
        5 * a / (0.3 + a) + b + 0.2 * g + np.sin(subject) * (0.5 + 0.6 * b) + 0.3 * np.cos(k)
    )
    data["y"] += 2 + 0.3 * rng.standard_normal(row_count)
    data["effect"] = 1 + 4 * data.dose / (1 + data.dose) + 0.1 * rng.standard_normal(row_count)
    data["count"] = rng.poisson(8 * a * b * rng.gamma(3, 1 / 3, row_count))
    data["event"] = (rng.random(row_count) < 0.15 + 0.6 * a).astype(int)
    data["rare"] = data.event * (g != 1)
    data["time"] = np.ceil(20 * rng.exponential(np.exp(-2 * a)))
    data["entry"] = np.floor(data.time * rng.uniform(0, 0.5, row_count))
    return data.assign(gapped=data.a.where(data.index % 7 > 0))


TRAINING_DATA = simulate_data(300, 1)
_HAS_EMPTY_CELL = "not (h == 'u' and k == 2)"


class Case(NamedTuple):
    model: str
    formula: str
    options: dict = {}  # noqa: RUF012
    query: str = ""  # Selects the training rows.
    variants: tuple = ({}, {"interval": "confidence"}, {"interval": "prediction", "alpha": 0.2})


_MEAN_VARIANTS = ({}, {"interval": "confidence"}, {"scale": "link", "interval": "confidence"})
_GROUPED = (
    {},
    {"interval": "confidence"},
    {"interval": "prediction"},
    {"random": False, "interval": "prediction"},
)
_COX_VARIANTS = ({}, {"interval": "confidence"}, {"scale": "risk", "interval": "confidence"})
_STEP_VARIANTS = ({}, {"scale": "link"})
_BINOMIAL = {"family": "binomial"}
CASES = {
    "lm": Case("lm", f"y ~ g * center(a) + spline(b) + `{ODD_NAME}` + flag", {"weights": "w"}),
    "lm-bases": Case(
        "lm",
        "y ~ poly(a, 3):h + spline(b, basis='natural', knots=4) + spline(w, basis='tpf', degree=2)"
        " + poly(dose, 2, raw=True) + spline(time, degree=1, knots=1, split=True):scale(a)",
    ),
    "lm-classes": Case(
        "lm",
        'y ~ C(k) * h + optional + I(a > 0.5) + I((g == "O\'Neil") * b) + I(dose %in% c(0.1, 3))',
        {"coding": "orthpoly", "missing": {"optional": True}},
    ),
    "lm-aliased": Case("lm", "y ~ C(k) * h + a + I(2 * a + (b > 2))", {}, _HAS_EMPTY_CELL),
    "lm-glm-coding": Case("lm", "y ~ g * a + h", {"coding": "glm"}),
    "lm-cluster": Case("lm", "y ~ a + h", {"cluster": "subject"}),
    "glm": Case("glm", "count ~ g + log(a)", {"family": "poisson", "offset": "log(b)"}),
    "glm-negbin": Case("glm", "count ~ a + b", {"family": "negbin", "cov_type": "HC3"}),
    "glm-firth": Case("glm", "rare ~ g + a", _BINOMIAL | {"method": "firth"}, "", _MEAN_VARIANTS),
    "glm-gamma": Case("glm", "y ~ a + h", {"family": "gamma", "weights": "w"}),
    "glm-power": Case("glm", "y ~ a + h", {"family": "gaussian", "link": 0.25}),
    "glm-quasi": Case("glm", "count ~ a", {"family": "quasipoisson"}, "", _MEAN_VARIANTS),
    **{
        f"glm-{link}": Case("glm", "event ~ a + h", _BINOMIAL | {"link": link}, "", _MEAN_VARIANTS)
        for link in ("logit", "probit", "cloglog", "cauchit")
    },
    "glm-separated": Case("glm", "rare ~ g + a + b", _BINOMIAL, "", _MEAN_VARIANTS),
    "glm-separated-covariate": Case("glm", "I(a > 0.5) ~ a", _BINOMIAL, "", _MEAN_VARIANTS),
    "nls": Case(
        "nls",
        "y ~ V * a / (K + a) + c * (h != 'u') + d * exp(-b)",
        {"start": {"V": 5, "K": 0.5, "c": 0, "d": 1}, "weights": "w"},
    ),
    "nls-self-starting": Case("nls", "effect ~ SSfpl(log(dose))"),
    "lme": Case("lme", "y ~ a + h", {"random": "1 + b | subject", "weights": "w"}, "", _GROUPED),
    "lme-crossed": Case(
        "lme", "y ~ a", {"random": ["1 | g", "1 | subject/h"], "ddf": "kenward-roger"}, "", _GROUPED
    ),
    "lme-sandwich": Case("lme", "y ~ a + h", {"random": "1 | subject", "cov_type": "HC2"}),
    "lme-repeated": Case(
        "lme", "y ~ a + C(k)", {"repeated": "us(k | arm / patient)", "ddf": "kenward-roger"}
    ),
    "lme-repeated-random": Case(
        "lme",
        "y ~ a",
        {"repeated": "ar1(k | patient)", "random": "1 | g", "weights": "w"},
        "",
        _GROUPED,
    ),
    "coxph": Case("coxph", "Surv(time, event) ~ spline(a, knots=1) + g", {}, "", _COX_VARIANTS),
    "coxph-strata": Case(
        "coxph",
        "Surv(entry, time, event) ~ a + I(2 * a + k) + optional",
        {"strata": ["h", "k"], "offset": "b", "cluster": "patient", "missing": True},
        "",
        _COX_VARIANTS,
    ),
    "redmon": Case("redmon", "y ~ a", {}, "", _STEP_VARIANTS),
    "redmon-adjusted": Case(
        "redmon",
        "count ~ log(gapped)",
        {"family": "poisson", "offset": "log(b)", "adjust": "h + w", "missing": True},
        "",
        _STEP_VARIANTS,
    ),
    "redmon-ordered": Case("redmon", "I(y > 7) ~ g", {"order": LABELS}, "", _STEP_VARIANTS),
    "redmon-survival": Case("redmon", "Surv(time, event) ~ a", {}, "", _STEP_VARIANTS),
    "wps": Case("wps", "y ~ ii(a, b, numknots=(4, 6)) + g + center(w)", {"weights": "w"}),
    "wps-poisson": Case("wps", "count ~ ii(a, b)", {"family": "poisson", "offset": "log(w)"}),
    "cgam": Case("cgam", "y ~ s.incr.conc(a) + ii(b, w, numknots=(3, 4)) + s(log(time)) + g"),
    "cgam-binomial": Case("cgam", "event ~ s.incr(a) + h", _BINOMIAL, "", _MEAN_VARIANTS),
}


@cache
def fit_case(name):
    case = CASES[name]
    data = TRAINING_DATA.query(case.query) if case.query else TRAINING_DATA
    with capture_warnings():
        return getattr(sf, case.model)(case.formula, data, **case.options)


def create_new_data():
    """Return rows beyond the training range too, and rows with missing values."""
    new = simulate_data(40, 2)
    new.loc[0, ["a", "b"]], new.loc[1, ["a", "b"]] = (1.2, 0.01), (0.02, 2.5)
    new.loc[2, "a"] = new.loc[3, "b"] = new.loc[4, "dose"] = np.nan
    new.loc[5, "g"] = new.loc[6, "h"] = None
    return new
