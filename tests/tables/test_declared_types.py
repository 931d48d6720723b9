"""The metadata of SAS, Stata, SPSS, Parquet and Arrow tables determines each column's type."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest

import steadfit as sf

WRITERS = {
    "xpt": pyreadstat.write_xport,
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "parquet": pd.DataFrame.to_parquet,
}
XPORT_LIBRARY_HEADER_BYTES = 240


def write_table(directory, extension, columns, **options):
    path = directory / f"data.{extension}"
    WRITERS[extension](pd.DataFrame(columns), str(path), **options)
    return path


@pytest.mark.parametrize("version", [5, 8])
def test_sheet_selects_xport_member(version, tmp_path):
    members = {"ADSL": {"X": [1.0, 2, 3]}, "ADVS": {"HT": [4.0, 5], "WT": [6.0, 7]}}
    first, second = (
        write_table(
            tmp_path, "xpt", data, table_name=name, file_format_version=version
        ).read_bytes()
        for name, data in members.items()
    )
    path = tmp_path / "library.xpt"
    path.write_bytes(first + second[XPORT_LIBRARY_HEADER_BYTES:])
    for name, data in members.items():
        assert sf.read_table(path, sheet=name).to_dict("list") == data
    with pytest.raises(sf.SteadfitError, match="'ADSL' and 'ADVS'"):
        sf.read_table(path)


@pytest.mark.parametrize("removed_byte_count", [3, 24, 80, 160])
def test_truncated_xport_raises(removed_byte_count, tmp_path):
    path = write_table(tmp_path, "xpt", dict.fromkeys("ABC", np.arange(1.0, 101)))
    path.write_bytes(path.read_bytes()[:-removed_byte_count])
    with pytest.raises(sf.SteadfitError, match="truncated"):
        sf.read_table(path)


@pytest.mark.parametrize("extension", WRITERS)
def test_character_column_of_digits_is_class_variable(extension, tmp_path):
    data = {"site": ["701", "703", "718"] * 2, "y": [1.0, 5, 2, 3, 7, 4]}
    frame = sf.read_table(write_table(tmp_path, extension, data))
    assert sf.lm("y ~ site", frame).params.tolist() == pytest.approx([2, 4, 1])
    assert len(sf.lm("y ~ I(site + 0)", frame).params) == 2


@pytest.mark.parametrize("extension", WRITERS)
def test_missing_option_applies_to_numbers_and_text(extension, tmp_path):
    path = write_table(tmp_path, extension, {"x": [1.0, -99, 3], "g": ["NA", "b", "UNK"]})
    frame = sf.read_table(path, missing=["-99", "UNK"])
    assert frame.isna().to_dict("list") == {"x": [False, True, False], "g": [False, False, True]}


def test_each_code_of_nominal_variable_is_one_level(tmp_path):
    path = write_table(
        tmp_path,
        "sav",
        {"job": [1.0, 2, 3, 4]},
        variable_value_labels={"job": {1: "clerk", 2: "other", 3: "other"}},
        variable_measure={"job": "nominal"},
    )
    assert sf.read_table(path)["job"].tolist() == ["clerk", "other (2)", "other (3)", "4"]


@pytest.mark.parametrize(
    ("extension", "display_format", "value", "expected_days"),
    [
        ("xpt", "TIME8.", 36 * 3600, 1.5),
        ("sav", "TIME8", 36 * 3600, 1.5),
        ("dta", "%tcHH:MM", 36 * 3600e3, 1.5),
        # 1960 to 1970 has 3,653 days, and 1582-10-14 to 1970 has 141,428.
        ("dta", "%tdDD/NN/CCYY", 3663, 10),
        ("dta", "%tcDDmonCCYY_HH:MM", 3663.5 * 86400e3, 10.5),
        ("xpt", "MONYY7.", 3663, 10),
        ("xpt", "DATETIME20.", 3663.5 * 86400, 10.5),
        ("sav", "EDATE10", 141_438 * 86400, 10),
        # 9999-12-31 overflows a datetime in nanoseconds.
        ("xpt", "DATE9.", 2_936_549, 2_932_896),
        ("dta", "%td", 2_936_549, 2_932_896),
        ("sav", "DATE11", (141_428 + 2_932_896) * 86400, 2_932_896),
    ],
)
def test_display_format_determines_unit_and_epoch(
    extension, display_format, value, expected_days, tmp_path
):
    data = {"t": [value, np.nan, value], "y": [1.0, 2, 3]}
    path = write_table(tmp_path, extension, data, variable_format={"t": display_format})
    days = sf.read_table(path, dates="ymd")["t"]
    np.testing.assert_array_equal(days, [expected_days, np.nan, expected_days])
    with pytest.raises(sf.SteadfitError, match="dates or times"):
        sf.lm("y ~ t", sf.read_table(path))


def test_long_integer_ids_with_null_stay_distinct(tmp_path):
    table = pa.table({"id": [10**18 + 1, 10**18 + 2] * 2 + [None], "y": [1.0, 5, 3, 7, 9]})
    pyarrow.parquet.write_table(table, tmp_path / "data.parquet")
    for data in (sf.read_table(tmp_path / "data.parquet"), table, pl.from_arrow(table)):
        assert sf.lm("y ~ C(id)", data).params.tolist() == pytest.approx([2, 4])


@pytest.mark.parametrize("step", [1, -1])
def test_dictionary_order_does_not_determine_event(step, tmp_path):
    died = ["yes", "no", "no", "yes", "yes", "no"][::step]
    table = pa.table({"x": [0, 0, 0, 1, 1, 1][::step], "died": pa.array(died).dictionary_encode()})
    pyarrow.parquet.write_table(table, tmp_path / "data.parquet")
    for data in (table, pl.from_arrow(table), sf.read_table(tmp_path / "data.parquet")):
        # The odds of death are 1/2 at x = 0, and 2 at x = 1.
        assert sf.glm("died ~ x", data, family="binomial").params["x"] == pytest.approx(np.log(4))


def test_polars_enum_keeps_declared_order():
    arm = pl.Series(["drug", "placebo"] * 2, dtype=pl.Enum(["placebo", "drug"]))
    fit = sf.lm("y ~ arm", pl.DataFrame({"arm": arm, "y": [5.0, 1, 7, 3]}))
    assert fit.params["arm[T.drug]"] == pytest.approx(4)
