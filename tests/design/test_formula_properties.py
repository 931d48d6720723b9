"""Property-based tests of the formula parser."""

import contextlib
import re

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import steadfit as sf
from steadfit.design.formula import parse_formula
from steadfit.errors import capture_warnings

DETERMINISTIC_SETTINGS = settings(derandomize=True, max_examples=300, deadline=None, database=None)
RNG = np.random.default_rng(0)
DATA = {"y": RNG.random(24), "a": RNG.random(24), "b": np.arange(24), "g": list("uvw") * 8}
FRAGMENTS = [*"abg+-*/:^(),~`'\"|.=01 ", "2", "I(", "C(", "log(", "poly(", "spline(", "==", "%in%"]
TERMS = st.lists(st.sampled_from(["a", "b", "g", "a:g", "log(a)"]), min_size=1).map("+".join)

CLASSES = ["g", "C(g)", "C(b %% 2)", "I(a > 0.5)", "I(g == 'u')"]
BASES = ["poly(a, 2)", "spline(a, knots=0)", "spline(b, degree=1, knots=1, split=True)"]
LEAVES = st.sampled_from([*CLASSES, *BASES, "a", "b", "log(b)", "scale(b)", "(1 + a)"])
# Errors that a well-formed formula may raise. Any other error is a bug in the design code.
EXPECTED_ERROR_PATTERN = re.compile("infinite|removes|Cannot read|is missing|a power")
OPERATORS = st.sampled_from(["+", "+", "-", ":", "*", "/", " %in% "])
WELL_FORMED = st.recursive(
    LEAVES,
    lambda part: st.builds(
        "({}{}{}){}".format, part, OPERATORS, part, st.sampled_from(["", "", "^2"])
    ),
    max_leaves=4,
)


def parse_term_keys(text):
    return {term.key for term in parse_formula(f"y ~ {text}").terms}


@DETERMINISTIC_SETTINGS
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join))
def test_arbitrary_tokens_give_a_fit_or_a_steadfit_error(text):
    with contextlib.suppress(sf.SteadfitError), capture_warnings():
        assert np.isfinite(sf.lm(f"y ~ {text}", DATA).fittedvalues).all()


@DETERMINISTIC_SETTINGS
@given(st.text(max_size=12), st.sampled_from(["{}", "{} ~ a", "y ~ I({})", "y ~ C(g, ref={})"]))
def test_arbitrary_characters_give_a_fit_or_a_steadfit_error(text, template):
    with contextlib.suppress(sf.SteadfitError), capture_warnings():
        assert np.isfinite(sf.lm(template.format(text), DATA).fittedvalues).all()


@settings(DETERMINISTIC_SETTINGS, max_examples=150)
@given(WELL_FORMED, st.sampled_from(["", "- 1"]))
def test_predictions_of_a_well_formed_model_are_invariant_to_coding(text, intercept):
    formula = f"y ~ {text} {intercept}"
    with capture_warnings():
        try:
            fit = sf.lm(formula, DATA)
        except sf.SteadfitError as error:
            if EXPECTED_ERROR_PATTERN.search(str(error)):
                return
            raise
        other = sf.lm(formula, DATA, coding="glm")
        assert_allclose(other.predict(DATA), fit.fittedvalues, atol=1e-6)
        assert fit.anova(1)["df"].sum() == fit.df_model


@DETERMINISTIC_SETTINGS
@given(TERMS, TERMS)
def test_a_product_is_both_sides_and_their_interaction_in_either_order(left, right):
    product = parse_term_keys(f"({left}) * ({right})")
    assert product == parse_term_keys(left) | parse_term_keys(right) | parse_term_keys(
        f"({right}):({left})"
    )
