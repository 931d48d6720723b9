"""Summaries as text and in a notebook, and the progress bar."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadfit.rendering import progress as progress_module
from steadfit.rendering.document import Heading, KeyValueTable, Paragraph, Table
from steadfit.rendering.formatting import format_cell, format_numbers, format_table
from steadfit.rendering.text import Summary


def test_a_table_is_aligned_and_its_statistics_are_rounded():
    frame = pd.DataFrame(
        {"estimate": [-0.38755, 12.5], "t": [-0.9312, 31.0], "p": [0.35524, 1e-12]},
        index=["Intercept", "日本"],
    )
    assert Summary([Table("Coefficients", frame, "A note.")]).splitlines() == [
        "Coefficients",
        "           estimate      t        p",
        "Intercept   -0.3876  -0.93   0.3552",
        "日本        12.5000  31.00  <0.0001",
        "A note.",
    ]


@pytest.mark.parametrize(
    "values", [[0.0301, 0.0304, 0.0309], [1700000000.001, 1700000000.002], [1e-300, 1.00001e-300]]
)
def test_close_values_format_distinctly(values):
    assert [float(text.replace(",", "")) for text in format_numbers(values)] == values


def test_rounding_error_adds_no_digits():
    assert format_numbers([0.1 + 0.2, 0.3]) == ["0.3", "0.3"]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=6))
def test_every_number_keeps_four_digits(values):
    parsed = [float(text.replace(",", "")) for text in format_numbers(values)]
    assert parsed == pytest.approx(values, rel=5.1e-4, abs=1e-320)


def test_special_values_are_formatted():
    assert [format_cell(value) for value in (np.nan, -np.inf, None, -0.0)] == [
        "NaN",
        "-inf",
        "",
        "0",
    ]


def test_column_t_without_p_values_is_not_rounded():
    assert format_table(pd.DataFrame({"t": [0.001, 0.002]})).rows == [
        ["0", "0.001"],
        ["1", "0.002"],
    ]


def test_long_table_is_truncated_with_note():
    lines = Summary([Table("Rows", pd.DataFrame({"x": np.arange(100_000)}))]).splitlines()
    assert len(lines) < 70
    assert lines[-2].split() == ["99999", "99999"]
    assert lines[-1] == "Not shown: 99,940 of 100,000 rows."


def test_user_text_is_escaped():
    text = "<b>\x1b[2J\r\u202e"
    frame = pd.DataFrame({text: [text]}, index=pd.Index([text], name=text))
    summary = Summary(
        [Heading(text), Paragraph(text), KeyValueTable({text: text}), Table(text, frame, text)]
    )
    assert summary.count(r"<b>\x1b[2J\r\u202e") == 10
    assert summary._repr_html_().count(r"&lt;b&gt;\x1b[2J\r\u202e") == 10


def test_summary_pickles_and_repr_has_no_quotes():
    summary = pickle.loads(pickle.dumps(Summary([Paragraph("Look.", is_warning=True)])))
    assert repr(summary) == summary == "Warning: Look."
    assert 'class="warning"' in summary._repr_html_()


def test_chart_modules_import_no_plotting_library():
    modules = "text, figures, diagnostic_plots, effect_plots, search_plots, report"
    code = f"import sys; from steadfit.rendering import {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "jinja2", "plotly", "scipy"} & set(loaded)


@pytest.mark.parametrize(
    ("is_terminal", "delay_seconds", "is_displayed"),
    [(True, 0, True), (True, 60, False), (False, 0, False)],
)
def test_progress_shows_only_for_the_outermost_long_run_in_a_terminal(
    monkeypatch, is_terminal, delay_seconds, is_displayed
):
    stream = io.StringIO()
    monkeypatch.setattr(stream, "isatty", lambda: is_terminal)
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress_module, "DISPLAY_DELAY_SECONDS", delay_seconds)
    monkeypatch.setattr(progress_module, "REFRESH_INTERVAL_SECONDS", 0)
    with (
        progress_module.track_progress("Outer", 4) as outer,
        progress_module.track_progress("Inner", 4) as inner,
    ):
        inner(1)
        outer(2)
    assert ("Outer" in stream.getvalue() and "50%" in stream.getvalue()) == is_displayed
    assert "Inner" not in stream.getvalue()
