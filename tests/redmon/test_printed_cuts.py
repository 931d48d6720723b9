"""The cuts in the summary are the ones that `predict` uses."""

import re

import numpy as np
import pytest

import steadfit as sf


@pytest.mark.parametrize(
    ("below", "above", "expected"),
    [
        (0.3, 0.1 + 0.2, 0.1 + 0.2),
        (0.1, 0.2, 0.15),
        (-0.1, 0.3, 0.1),
        (1 / 3, 0.5, 0.416666666666667),
        (1.7e9, 1.7e9 + 1, 1.7e9 + 0.5),
        (2e-40, 4e-40, (2e-40 + 4e-40) / 2),
    ],
)
def test_printed_cut_is_the_first_value_of_the_next_level(below, above, expected):
    y = np.repeat([1.0, 5.0], 8) + 0.1 * (-1) ** np.arange(16)
    fit = sf.redmon("y ~ x", {"x": np.repeat([below, above], 8), "y": y})
    printed_cut = float(re.search(r"steps at x = (\S+)\.\s", str(fit.summary())).group(1))
    assert printed_cut == expected
    predictions = fit.predict({"x": [np.nextafter(printed_cut, -np.inf), printed_cut]})
    assert predictions.tolist() == pytest.approx([1, 5])
