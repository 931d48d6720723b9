"""Workbooks, the files of other statistical programs, and frames of other libraries."""

import gzip
import shutil
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
import xlwt
from support import ROOT

import steadfit as sf

TABLE = pd.DataFrame(
    {"id": ["007", "012", "100"], "dose": [0.0, 1.234, np.nan], "arm": ["None", "é", "b"]}
)


def write_xls(path):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("data")
    for (row, column), value in np.ndenumerate(np.vstack([TABLE.columns, TABLE])):
        sheet.write(row, column, value if pd.notna(value) else None)
    workbook.save(path)


WRITERS = {
    "xls": write_xls,
    "sas7bdat": lambda path: shutil.copy(ROOT / "tests/reference/table.sas7bdat", path),
    "xlsx": lambda path: TABLE.to_excel(path, index=False, startrow=2, startcol=1),
    "xpt": lambda path: pyreadstat.write_xport(TABLE, path),
    "dta": lambda path: pyreadstat.write_dta(TABLE, path),
    "sav": lambda path: pyreadstat.write_sav(TABLE, path),
    "parquet": lambda path: TABLE.set_index("id").to_parquet(path),
}


@pytest.mark.parametrize("extension", WRITERS)
def test_each_format_round_trips_with_and_without_gzip(extension, tmp_path):
    path, gzip_path = tmp_path / f"data.{extension}", tmp_path / f"DATA.{extension.upper()}.gz"
    WRITERS[extension](path)
    gzip_path.write_bytes(gzip.compress(path.read_bytes()))
    is_workbook = extension.startswith("xls")
    expected = TABLE if is_workbook else TABLE.astype({"id": "category"})
    for source in (path, gzip_path):
        pd.testing.assert_frame_equal(sf.read_table(source), expected, check_exact=True)


@pytest.mark.parametrize("extension", [*WRITERS, "ods"])
def test_text_with_wrong_extension_raises_and_names_format_option(extension, tmp_path):
    path = tmp_path / f"data.{extension}"
    TABLE.to_csv(path, index=False)
    with pytest.raises(sf.SteadfitError, match="--format text"):
        sf.read_table(path)
    assert sf.read_table(path, format="text")["id"].tolist() == ["007", "012", "100"]


def test_opendocument_is_read(tmp_path):
    text_cell = (
        '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    )
    number_cell = (
        '<table:table-cell office:value-type="float" office:value="{}"></table:table-cell>'
    )
    lines = [
        (text_cell * 2).format("x", "g"),
        *((number_cell + text_cell).format(x, "None") for x in (1.234, 2)),
    ]
    rows = "".join(f"<table:table-row>{line}</table:table-row>" for line in lines)
    with zipfile.ZipFile(tmp_path / "data.ods", "w") as workbook:
        workbook.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        workbook.writestr("META-INF/manifest.xml", "<manifest/>")
        workbook.writestr("content.xml", f'<d><table:table table:name="a">{rows}</table:table></d>')
    assert sf.read_table(tmp_path / "data.ods").to_dict("list") == {
        "x": [1.234, 2.0],
        "g": ["None", "None"],
    }


def test_sheet_is_selected_by_default_name_or_number(tmp_path):
    path = tmp_path / "workbook.xlsx"
    with pd.ExcelWriter(path) as workbook:
        pd.DataFrame({"About": ["Read me"]}).to_excel(workbook, sheet_name="Notes", index=False)
        pd.DataFrame({"x": [1, 2]}).to_excel(workbook, sheet_name="First", index=False)
        pd.DataFrame({"x": [3, 4]}).to_excel(workbook, sheet_name="Second", index=False)
    with pytest.warns(sf.SteadfitWarning, match="'First' and 'Second'"):
        assert sf.read_table(path)["x"].tolist() == [1, 2]
    for sheet in ("second", 3, "3"):
        assert sf.read_table(path, sheet=sheet)["x"].tolist() == [3, 4]
    with pytest.raises(sf.SteadfitError, match="no sheet 'Third'"):
        sf.read_table(path, sheet="Third")


def test_decimal_commas_in_text_cells_do_not_affect_numeric_cells(tmp_path):
    pd.DataFrame({"a": ["1,5", 1.234], "b": [2.125, 3.375]}).to_excel(tmp_path / "a.xlsx")
    frame = sf.read_table(tmp_path / "a.xlsx")
    assert frame[["a", "b"]].to_dict("list") == {"a": [1.5, 1.234], "b": [2.125, 3.375]}


def test_fully_labelled_codes_become_categorical(tmp_path):
    data = pd.DataFrame({"arm": [2.0, 1.0, 2.0], "pain": [0.0, 4.0, 10.0]})
    labels = {"arm": {1: "placebo", 2: "drug"}, "pain": {0: "none", 10: "worst"}}
    pyreadstat.write_sav(data, tmp_path / "a.sav", variable_value_labels=labels)
    frame = sf.read_table(tmp_path / "a.sav")
    assert frame["arm"].cat.categories.tolist() == ["placebo", "drug"]
    assert frame["pain"].tolist() == [0, 4, 10]
    assert sf.read_table(tmp_path / "a.sav", value_labels=False)["arm"].tolist() == [2, 1, 2]


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, lambda data: data.to_dict("list")])
def test_other_frames_give_the_same_fits(convert):
    data = sf.datasets.load("whiteside")
    expected, actual = (
        sf.fit_each(sf.lm, "Gas ~ Temp", frame, by="Insul") for frame in (data, convert(data))
    )
    pd.testing.assert_frame_equal(expected.table, actual.table)


def test_every_data_set_loads_and_has_its_credit():
    for name in sf.datasets.names():
        assert len(sf.datasets.load(name)) >= 12
        assert "Credit: " in sf.datasets.describe(name)
    with pytest.raises(sf.SteadfitError, match="'rubber'"):
        sf.datasets.load("ruber")
