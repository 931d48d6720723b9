"""The formula language."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfit as sf
from steadfit.design.formula import parse_formula

DATA = pd.DataFrame({"x": [1.0, 2, 3, 5], "ph.ecog": [0, 1, 1, 2], "y": [2, 1, 5, 3]})


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("a * b + c", "a b a:b c"),
        ("a:b + a", "a:b a"),
        ("(a + b + c)^2 - b:a", "a b c a:c b:c"),
        ("a / b / c", "a a:b a:b:c"),
        ("a + b %in% a", "a a:b"),
        ("a + a + b:a + a:b", "a b:a"),
        ("(a + b):c", "a:c b:c"),
        ("(x:x + z)^2", "x:x z x:x:z"),
        ("x:x / a", "x:x x:x:a"),
    ],
)
def test_terms_expand_in_the_order_written(right, terms):
    assert [term.name for term in parse_formula(f"y ~ {right}").terms] == terms.split()


@pytest.mark.parametrize(
    ("right", "intercept"),
    [("x", True), ("x - 1", False), ("0 + x", False), ("-1 + x + 1", True), ("x - (x + 1)", False)],
)
def test_intercept(right, intercept):
    assert parse_formula(f"y ~ {right}").intercept is intercept


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("I(2 * x^2 + 1)", [3, 9, 19, 51]),
        ("I(-x^2)", [-1, -4, -9, -25]),
        ("log2(x + ph.ecog * 0)", np.log2([1, 2, 3, 5])),
        ("sin(pi * x / 2)", [1, 0, -1, 1]),
        ("center(x)", [-1.75, -0.75, 0.25, 2.25]),
        ("I(x > 1 & ph.ecog < 2)", [0, 1, 1, 0]),
        ("pmax(x, 2)", [2, 2, 3, 5]),
    ],
)
def test_arithmetic(term, values):
    assert_allclose(sf.lm(f"y ~ {term}", DATA).design_matrix().iloc[:, 1], values, atol=1e-15)


@pytest.mark.parametrize("right", ["a * (a + x)", "a * x * a", "a + C(a) * x"])
def test_crossing_a_class_variable_with_itself_is_idempotent(right):
    data = {"a": list("pppqqq"), "x": [1, 2, 4, 1, 3, 4], "y": [2, 1, 5, 3, 9, 7]}
    assert_allclose(sf.lm(f"y ~ {right}", data).anova(), sf.lm("y ~ a * x", data).anova())


def test_the_response_may_be_transformed():
    assert_allclose(
        sf.lm("log(y) ~ x", DATA).params, sf.lm("y ~ x", DATA.assign(y=np.log(DATA.y))).params
    )


@pytest.mark.parametrize("name", ["C", "I", "class", "body mass", "log", "a:b", "größe", "pi"])
def test_any_name_works_in_backticks(name):
    fit = sf.lm(f"y ~ `{name}` + I(`{name}`^2)", DATA.rename(columns={"x": name}))
    assert_allclose(fit.params, sf.lm("y ~ x + x:x", DATA).params)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ x +", "missing at the end"),
        ("y x", "one ~"),
        ("y ~ y + x", "both sides"),
        ("y ~ x + (1 | g)", "random="),
        ("y ~ x - z", "not among the terms"),
        ("y ~ open(x)", "cannot be used here"),
        ("y ~ I(x.real + 1)", "no column"),
        ("y ~ I(DATA)", "no column 'DATA'"),
        ("y ~ log(x", "log"),
    ],
)
def test_invalid_formulas_raise(formula, message):
    with pytest.raises(sf.SteadfitError, match=message):
        sf.lm(formula, DATA)
