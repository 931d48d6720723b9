"""Variants of a text file give the clean table, or an error that names the required option."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest

import steadfit as sf

# An exception in Arrow's invalid-row handler is printed, not raised.
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")

TABLE = pd.DataFrame(
    {
        "id": ["007", "012", "100", "101", "102", "103"],
        "dose": [0.5, -1.25, np.nan, 1234.5, 2.0, 3.75],
        "count": [1, 20, 3000, -4, 5, 6],
        "site": ["Zürich", "None", "Besançon", "None", "Zürich", "Besançon"],
    }
)
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")
HEADER, *ROWS = CLEAN.splitlines()
SEMICOLONS = TABLE.to_csv(index=False, sep=";", decimal=",")
TABS = TABLE.to_csv(index=False, sep="\t")


def read_text(content, **options):
    content = content.encode() if isinstance(content, str) else content
    return sf.read_table(io.BytesIO(content), **options)


def assert_table_equal(frame, expected=TABLE):
    pd.testing.assert_frame_equal(frame, expected, check_exact=True)


VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "tabs": TABS,
    "bars": TABLE.to_csv(index=False, sep="|"),
    "aligned": TABLE.to_string(index=False, na_rep="."),
    "all quoted": TABLE.to_csv(index=False, quoting=1),
    "quoted after spaces": TABLE.to_csv(index=False, quoting=1).replace(",", ", "),
    "spaces around commas": CLEAN.replace(",", " , "),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": TABS.encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 1),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bare carriage returns": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Study 12, final\nExported 2024\n\n" + CLEAN,
    "padded title": "Study 12,,,\n,,,\n" + CLEAN,
    "title with a line break": '"Study\n12",,,\n' + CLEAN,
    "excel's separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n", "\n\n", 3) + ",,,\n , ,,\n  \n",
    "rows of separators": CLEAN.replace("\n", "\n,,,\n", 3) + ",,,\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "trailing separators": "\n".join([HEADER, *(row + "," for row in ROWS)]),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "trailing minus": CLEAN.replace("-1.25", "1.25-"),
    "parentheses": CLEAN.replace("-1.25", "(1.25)"),
    "currency": CLEAN.replace("0.5", "$0.50"),
    "full-width digits": CLEAN.replace("0.5", "\uff10\uff0e\uff15"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').replace("3000", '"3,000"'),
    "thousands by points": SEMICOLONS.replace("1234,5", "1.234,5").replace("3000", "3.000"),
    "thousands by spaces": SEMICOLONS.replace("1234", "1\u00a0234").replace("3000", "3 000"),
    **{
        f"missing {marker}": CLEAN.replace(",,", f",{marker},")
        for marker in (".", "NA", "#N/A", " NA")
    },
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_gives_clean_table(variant):
    assert_table_equal(read_text(VARIANTS[variant]))


def test_windows_1252_is_decoded_when_first_non_ascii_byte_is_late():
    text = "x,site\n" + "1,Bern\n" * 50_000 + "2,Zürich\n"
    with pytest.warns(sf.SteadfitWarning, match="Windows-1252"):
        assert read_text(text.encode("cp1252"))["site"].iloc[-1] == "Zürich"


@pytest.mark.parametrize("name", ["浇凌嚎力", "Ã©", "35 ℃", "é"])
def test_utf8_is_never_decoded_as_code_page(name):
    assert set(read_text(CLEAN.replace("Zürich", name))["site"]) == {name, "None", "Besançon"}


AMBIGUOUS = {
    "totals": (CLEAN + "Total,1239.5,3028,\n", "totals='drop'", {"totals": "drop"}),
    "unlabelled totals": (CLEAN + ",1239.5,3028,\n", "sum of the others", {"totals": "drop"}),
    "joined files": (
        "\n".join([HEADER, *ROWS[:3], HEADER, *ROWS[3:]]),
        "Line 5 repeats the header",
        {"repeated_headers": True},
    ),
    "units": ("\n".join([HEADER, "-,mg,n,-", *ROWS]), "skip=2", {"skip": 2}),
    "footnote": (CLEAN + "Source: us\n", "line 8 has 1 fields, where 4", {"skip": [8]}),
    "long row": (CLEAN + "1,2,3,4,5\n", "line 8 has 5 fields", {"skip": 8}),
    "utf-16 without a byte-order mark": (
        CLEAN.encode("utf-16-le"),
        "utf-16-le",
        {"encoding": "utf-16-le"},
    ),
}


@pytest.mark.filterwarnings("ignore:The file is not Unicode")
@pytest.mark.parametrize("case", AMBIGUOUS)
def test_ambiguous_file_raises_until_option_is_given(case):
    content, message, options = AMBIGUOUS[case]
    with pytest.raises(sf.SteadfitError, match=message):
        read_text(content)
    assert_table_equal(read_text(content, **options))


def test_comma_before_three_digits_requires_decimal_option():
    text = "x;y\n1,234;1\n2,500;2\n"
    with pytest.raises(sf.SteadfitError, match=r"'1,234' could be 1234 or 1\.234.*--decimal"):
        read_text(text)
    assert read_text(text, decimal=",")["x"].tolist() == [1.234, 2.5]
    assert read_text(text, decimal=".")["x"].tolist() == [1234, 2500]


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ("1,2.5", "line 1002 has 2 fields, where 3"),
        ("1,2.5,a,b", "line 1002 has 4 fields"),
        ("k,x,g", "Line 1002 repeats the header"),
        ('1,2.5,"a\n2,3.5,b', "never closed"),
    ],
)
def test_malformed_line_after_header_sample_raises(last_line, message):
    with pytest.raises(sf.SteadfitError, match=message):
        read_text("k,x,g\n" + "1,0.5,a\n" * 1000 + last_line + "\n")


def test_type_inference_uses_all_rows():
    frame = read_text("id,k,x,big\n" + "10,1,0.5,1\n" * 1000 + "007,1.5,<0.5,12345678901234567\n")
    assert frame.iloc[-1].tolist() == ["007", 1.5, "<0.5", "12345678901234567"]


def test_row_of_missing_markers_is_kept():
    assert read_text("x,y\n1.5,2\nNA,NA\n,\n2.5,3\n")["y"].isna().tolist() == [False, True, False]


def test_explicit_options_override_detection():
    assert read_text("1,2\n3,4\n", header=0).to_dict("list") == {
        "column1": [1, 3],
        "column2": [2, 4],
    }
    assert list(read_text("x,x\n1,2\n3,5\n", repeated_headers=True)) == ["x", "x_2"]
    assert read_text("x,y\n1,2\n3\n4,5\n", ragged=True)["y"].isna().tolist() == [False, True, False]
    assert read_text("x,g\n1,Łódź\n2,a\n".encode("cp1250"), encoding="cp1250")["g"][0] == "Łódź"
    coded = read_text("x,g\n1,NA\n -99,EU\n3,NA\n", missing="-99")
    assert coded["g"].tolist() == ["NA", "EU", "NA"]
    assert coded["x"].isna().tolist() == [False, True, False]
    fixed = read_text("city      x  y\nNew York  1  2\nBern         3\n", separator="fixed")
    assert fixed["city"].tolist() == ["New York", "Bern"]
    assert fixed["y"].tolist() == [2, 3]


def test_apostrophes_do_not_affect_separator_detection():
    frame = read_text('x|name\n0.25|"a""b"\n1.5|c\'\'d\n')
    assert frame["name"].tolist() == ['a"b', "c''d"]


def test_booleans_and_r_row_names_are_parsed():
    frame = read_text('"x" "ok"\n"1" 0.5 TRUE\n"2" 1.5 FALSE\n"3" 2.5 NA\n')
    assert frame["x"].tolist() == [0.5, 1.5, 2.5]
    assert frame["ok"].tolist() == [True, False, pd.NA]


def test_zero_padded_id_is_numeric_outside_c():
    assert list(sf.lm("COUNT ~ id", read_text(CLEAN)).params.index) == ["Intercept", "id"]


@pytest.mark.parametrize(
    ("values", "message"),
    [(["01/02/2024", "03/02/2024", "09/02/2024"], "--dates"), (["5%", "7.5%", "9%"], "'5%'")],
)
def test_dates_and_percentages_never_become_classes_silently(values, message):
    frame = read_text("y,x\n" + "".join(f"{k},{value}\n" for k, value in enumerate(values * 2)))
    with pytest.raises(sf.SteadfitError, match=message):
        sf.lm("y ~ x", frame)
    assert len(sf.lm("y ~ C(x)", frame).params) == 3


def test_dates_convert_to_days_in_given_order():
    text = "y,day\n1,01/02/1970\n2,03/02/1970 12:00\n3,5 Jan 1970\n"
    assert read_text(text, dates="dmy")["day"].tolist() == [31, 33.5, 4]
    assert read_text(text, dates="mdy")["day"].tolist() == [1, 60.5, 4]
    with pytest.raises(sf.SteadfitError, match=r"not a date in the order 'mdy'.*'31/01/1970'"):
        read_text(text + "4,31/01/1970\n", dates="mdy")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        ("\n \n", {}, "empty"),
        ("x,y\n", {}, "no rows"),
        ("1,2\n3,4\n", {}, "header=0"),
        ("x,x\n1,2\n", {}, "repeats a name: 'x'"),
        (gzip.compress(CLEAN.encode())[:-9], {}, "damaged"),
        (b"x\n\x81\xff\n", {}, "not text in a known encoding"),
        (CLEAN, {"encoding": "ascii"}, "not text in ascii"),
        (CLEAN, {"encoding": "klingon"}, "encoding must"),
        (CLEAN, {"separator": "ab"}, "separator must"),
        (CLEAN, {"sheet": "a"}, "does not apply"),
        (CLEAN, {"header": 50}, "Line 50 is empty|is empty"),
        (("x," * 20_001 + "\n") * 2, {"separator": ","}, "limit is 20,000"),
    ],
    ids=range(13),
)
def test_invalid_input_raises_with_cause(content, options, message):
    with pytest.raises(sf.SteadfitError, match=message):
        read_text(content, **options)


def test_unreadable_path_raises_with_its_name(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(sf.SteadfitError, match=f"{path.name}. It cannot be opened"):
            sf.read_table(path)
    with pytest.raises(sf.SteadfitError, match="path of a file"):
        sf.read_table(TABLE)


def test_possible_thousands_points_require_decimal_option():
    text = "x;y\n1;1.234\n2;2.500\n3;12\n"
    with pytest.raises(sf.SteadfitError, match=r"could be 1234 or 1\.234"):
        read_text(text)
    assert read_text(text, decimal=",")["y"].tolist() == [1234, 2500, 12]
    assert read_text("x,y\n1,1.234\n2,2.501\n3,12\n")["y"].tolist() == [1.234, 2.501, 12]


def test_late_point_among_decimal_commas_is_thousands_separator():
    column = read_text("x;y\n" + "1;2,5\n" * 300 + "2;\n3;1.250\n")["y"]
    np.testing.assert_array_equal(column[-3:], [2.5, np.nan, 1250])


@pytest.mark.parametrize("separator", [";", "\t"])
def test_points_beside_whole_numbers_require_decimal_option(separator):
    text = "x;y\n1;1.234\n2;987\n3;3.105\n".replace(";", separator)
    with pytest.raises(sf.SteadfitError, match="--decimal"):
        read_text(text)
    assert read_text(text, decimal=",")["y"].tolist() == [1234, 987, 3105]


def test_dotted_ids_stay_distinct_but_equal_doses_do_not():
    ids = [f"1.{k}" for k in range(1, 21)] * 2
    doses = ["2.5", "2.50", "5", "5.0"] * 10
    frame = read_text(pd.DataFrame({"id": ids, "dose": doses}).to_csv(index=False))
    assert frame["id"].tolist() == ids
    assert frame["dose"].unique().tolist() == [2.5, 5]


@pytest.mark.parametrize(
    "text", ["x;y\n1;2.5\n2;-99.0\n", "x;y\n1;2,5\n2;-99,00\n", "x;y\n1;<0.5\n2;-99.0\n"]
)
def test_numeric_missing_marker_matches_by_value(text):
    assert read_text(text, missing=-99)["y"].isna().tolist() == [False, True]


def test_quoted_na_is_level_in_text_and_missing_in_numbers():
    text = '"region","y"\n"NA",1\n"EU","NA"\nNA,3\n"AS",4\n'
    frame = read_text(text)
    assert frame["region"].fillna("missing").tolist() == ["NA", "EU", "missing", "AS"]
    np.testing.assert_array_equal(frame["y"], [1, np.nan, 3, 4])
    assert read_text(text, missing="NA")["region"].isna().sum() == 2


def test_r_row_names_are_parsed_with_tabs():
    frame = read_text('"x"\t"y"\n"a"\t4\t7\n"b"\t5\t8\n')
    assert frame.to_dict("list") == {"column1": ["a", "b"], "x": [4, 5], "y": [7, 8]}


def test_first_row_after_blank_line_does_not_become_header():
    frame = read_text("id,y\n\nS1,ND\n" + "".join(f"S{k},{k}.5\n" for k in range(2, 9)))
    assert frame.iloc[0].to_dict() == {"id": "S1", "y": "ND"}
    with pytest.raises(sf.SteadfitError, match="Lines 1 and 3 both look like headers"):
        read_text("x,y\n\nND,ND\n1,2\n3,5\n4,6\n")


def test_durations_never_become_classes():
    frame = read_text("y,a,b\n1,2:00,2:00:00\n2,26:00,36:00:00\n4,50:30,48:00:00\n", dates="ymd")
    assert frame["b"].tolist() == [1 / 12, 1.5, 2]
    with pytest.raises(sf.SteadfitError, match="h:mm:ss"):
        sf.lm("y ~ a", frame)


def test_text_date_beyond_nanosecond_range_is_converted():
    assert read_text("y,end\n1,9999-12-31\n2,1970-01-02\n", dates="ymd")["end"][0] == 2932896


def test_gzip_beyond_expansion_limit_raises(monkeypatch):
    monkeypatch.setattr("steadfit.tables.read._RATIO_EXEMPT_BYTES", 2**20)
    with pytest.raises(sf.SteadfitError, match="limit for compressed files"):
        read_text(gzip.compress(b"x,y\n" + b"1,2\n" * 2**20))
