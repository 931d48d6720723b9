"""The content, section order and size limit of reports."""

import html
import re

import numpy as np
import pandas as pd
import pytest

import steadfit as sf
from steadfit.rendering import report
from steadfit.rendering.document import Code, Table
from steadfit.rendering.figures import Chart
from steadfit.rendering.markup import render_block_html


def extract_text(page):
    page = re.sub(r"<(style|script|svg).*?</\1>|<[^>]*>", " ", page, flags=re.S)
    return " ".join(html.unescape(page).split())


def render_report(result, directory):
    result.report(directory / "report.html")
    return (directory / "report.html").read_text(encoding="utf-8")


def get_section_items(result, title):
    return next(section.items for section in result.view.build_sections() if section.title == title)


@pytest.fixture(scope="module")
def search():
    data = sf.datasets.load("hbk").reset_index(drop=True).rename(index={3: "<img src=x>"})
    data.loc[74, "X2"] = np.nan
    return sf.forward_search(sf.lm("Y ~ X1 + X2 + X3", data, coding="effect"), seed=7)


def test_search_report_starts_with_finding_and_ends_with_call(search, tmp_path):
    page = render_report(search, tmp_path)
    assert re.findall("<h2>(.*)</h2>", page) == [
        "Finding",
        "The most extreme rows",
        "Their impact",
        "The search",
        "The fit on all rows",
        "To repeat this",
    ]
    text = extract_text(page)
    assert "10 of the 74 rows" in text[: text.index("The most extreme rows")]
    assert "Seed 7 Rows not used 1 with missing values (X2: 1) Versions steadfit" in text
    assert "<img src=x>" in text
    assert "<img" not in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)


def test_printed_calls_reproduce_search(search):
    (code,) = (
        block for block in get_section_items(search, "To repeat this") if isinstance(block, Code)
    )
    assert "coding='effect'" in code.lines[1]
    namespace = {"data": search.fit.sample.to_frame()}
    exec("\n".join(code.lines), namespace)
    pd.testing.assert_frame_equal(namespace["search"].params, search.params)


def test_flagged_rows_are_sorted_by_residual_with_their_data(search):
    table, data_table = (b.frame for b in get_section_items(search, "The most extreme rows")[1:])
    assert set(table.index[: len(search.outliers)]) == set(search.outliers)
    data, clean = search.fit.sample.to_frame().loc[table.index], search.clean_fit
    assert data_table.index.equals(table.index)
    assert data_table[list(data)].to_numpy().tolist() == data.to_numpy().tolist()
    assert table["expected"].tolist() == pytest.approx(clean.predict(data).tolist())
    expected = search.row_diagnostics.loc[table.index, "residual"]
    assert table["residual"].tolist() == pytest.approx(expected.tolist(), abs=0.006)
    assert table["residual"].abs().is_monotonic_decreasing


def test_data_column_named_p_is_not_formatted_as_p_value():
    frame = pd.DataFrame({"p": [1e-7], "se": [1234.56]})
    assert extract_text(render_block_html(Table("", frame, is_data=True))) == "p se 0 1e-07 1234.56"
    assert extract_text(render_block_html(Table("", frame))) == "p standard error 0 <0.0001 1235"


def test_none_cells_are_blank_and_nan_cells_are_shown():
    frame = pd.DataFrame({"F": [2.0, None, np.nan], "p": [0.5, None, np.nan]}, dtype=object)
    assert extract_text(render_block_html(Table("", frame))) == "F p 0 2.00 0.5000 1 2 NaN NaN"


def test_plots_exceeding_size_limit_are_omitted_with_note(tmp_path):
    noise = np.random.default_rng(0).random((700, 1200, 3))
    chart = Chart(
        "Noise", "", lambda canvas: canvas.create_panel().imshow(noise, interpolation="none")
    )
    chapter = report.Chapter("Title", "", [report.Section("Plots", [chart, chart])])
    report.write_html_report(tmp_path / "a.html", [chapter])
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert len(page.encode()) < 5_000_000
    assert (page.count("<svg"), page.count("The plot “Noise” is left out")) == (1, 1)


def test_report_does_not_overwrite_data_file(search, tmp_path):
    (tmp_path / "data.csv").write_text("x,y")
    with pytest.raises(sf.SteadfitError, match="exists and is not HTML"):
        search.report(tmp_path / "data.csv")
