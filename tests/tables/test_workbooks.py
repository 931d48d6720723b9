"""Sheet selection, merged cells, durations and size limits of workbooks."""

import zipfile
from datetime import timedelta

import openpyxl
import pytest

import steadfit as sf


def create_workbook(*sheets):
    workbook = openpyxl.Workbook()
    for index, rows in enumerate(sheets):
        sheet = workbook.create_sheet(f"Sheet{index + 1}") if index else workbook.active
        for row in rows:
            sheet.append(row)
    return workbook


def read_workbook(workbook, directory, **options):
    workbook.save(directory / "data.xlsx")
    return sf.read_table(directory / "data.xlsx", **options)


def test_merged_cells_fill_every_row_but_title_does_not(tmp_path):
    rows = [["Study 12"], ["arm", "y"], ["a", 2.5], [None, 3], [None, 1], ["b", 4], [None, 6]]
    workbook = create_workbook(rows)
    for cell_range in ("A1:B1", "A3:A5", "A6:A7"):
        workbook.active.merge_cells(cell_range)
    assert read_workbook(workbook, tmp_path)["arm"].tolist() == list("aaabb")


def test_opendocument_merged_cells_fill_every_row(tmp_path):
    def format_cell(value, attributes=""):
        content = f'office:value-type="float" office:value="{value}">'
        if isinstance(value, str):
            content = f'office:value-type="string"><text:p>{value}</text:p>'
        return f"<table:table-cell {attributes} {content}</table:table-cell>"

    def format_row(*cells, repeat_count=1):
        attribute = f'table:number-rows-repeated="{repeat_count}"'
        return f"<table:table-row {attribute}>{''.join(cells)}</table:table-row>"

    covered, twice = "<table:covered-table-cell/>", 'table:number-columns-repeated="2"'
    rows = [
        format_row(format_cell("Study 12", 'table:number-columns-spanned="3"'), covered * 2),
        format_row("<table:table-cell/>", repeat_count=2),
        format_row(*map(format_cell, ["x", "y", "arm"])),
        format_row(format_cell(1, twice), format_cell("a", 'table:number-rows-spanned="3"')),
        format_row(format_cell(2, twice), covered, repeat_count=2),
        format_row(format_cell(7, twice), format_cell("b", 'table:number-rows-spanned="2"')),
        format_row(format_cell(4, twice), covered),
        format_row(format_cell(6, twice), "<table:table-cell/>"),
    ]
    namespaces = " ".join(
        f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{prefix}:1.0"'
        for prefix in ("office", "table", "text")
    )
    table = f'<table:table table:name="a">{"".join(rows)}</table:table>'
    with zipfile.ZipFile(tmp_path / "data.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f"<d {namespaces}>{table}</d>")
    frame = sf.read_table(tmp_path / "data.ods")
    assert frame["arm"].fillna("-").tolist() == list("aaabb-")
    assert frame["y"].tolist() == [1, 2, 2, 7, 4, 6]


def test_first_sheet_with_numbers_stored_as_text_is_selected(tmp_path):
    workbook = create_workbook([["x"], ["1"], ["2"]], [["x"], [8], [9]])
    with pytest.warns(sf.SteadfitWarning, match="Sheet2"):
        assert read_workbook(workbook, tmp_path)["x"].tolist() == [1, 2]


def test_durations_above_24_hours_convert_to_days(tmp_path):
    workbook = create_workbook([["t", "y"], *([timedelta(hours=h), h] for h in (6, 36, 60))])
    with pytest.raises(sf.SteadfitError, match="--dates"):
        sf.lm("y ~ t", read_workbook(workbook, tmp_path))
    assert read_workbook(workbook, tmp_path, dates="ymd")["t"].tolist() == [0.25, 1.5, 2.5]


@pytest.mark.parametrize("address", ["Z1048576", "XFD1048576", "XFD1000"])
def test_stray_cell_raises_but_formatted_empty_cell_does_not(address, tmp_path):
    workbook = create_workbook([["x", "y"], [1, 2], [3, 5]])
    workbook.active[address].number_format = "0.00"
    assert read_workbook(workbook, tmp_path).shape == (2, 2)
    workbook.active[address] = "stray"
    with pytest.raises(sf.SteadfitError, match="stray cells"):
        read_workbook(workbook, tmp_path)
