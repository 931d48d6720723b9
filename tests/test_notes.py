"""Each note of a fit has a code, and one that can depend on the treatment is not blind-safe."""

import pickle

import pytest

import steadfit as sf

DATA = {
    "x": [1, 2, 3, 4, 5, 6, 7, 8],
    "y": [2, 1, 4, 3, 6, 5, 8, 7],
    "time": [8, 7, 6, 5, 4, 3, 2, 1],
    "event": [0, 0, 0, 0, 1, 1, 1, 1],
    "site": list("abbaabba"),
    "constant": [3] * 8,
}
CASES = [
    ("lm", "y ~ x + I(2*x)", {}, "aliased_columns"),
    ("lm", "I(2*x) ~ x", {}, "exact_fit"),
    ("lm", "y ~ C(x)", {}, "no_residual_df"),
    ("glm", "event ~ x", {"family": "binomial"}, "separation"),
    ("glm", "I(y/3) ~ x", {"family": "poisson"}, "fractional_counts"),
    ("lme", "y ~ x", {"random": "1 | site"}, "zero_variance"),
    ("coxph", "Surv(time, event) ~ I(x > 4)", {}, "unbounded_coefficient"),
    ("nls", "y ~ a*x", {"start": {"a": 0.1}, "bounds": {"a": (0, 0.5)}}, "parameter_at_bound"),
    ("redmon", "constant ~ x", {}, "constant_response"),
]


@pytest.mark.parametrize(("model", "formula", "options", "code"), CASES)
def test_a_note_has_a_code_and_exports_as_text(model, formula, options, code):
    with pytest.warns(sf.SteadfitWarning):
        fit = getattr(sf, model)(formula, DATA, **options)
    (note,) = pickle.loads(pickle.dumps(fit)).notes
    assert (note.code, note.is_blind_safe) == (code, False)
    (exported,) = fit.to_dict()["warnings"]
    assert (type(exported), exported) == (str, note.text)
