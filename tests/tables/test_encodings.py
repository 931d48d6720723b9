"""Decoding depends on validity and byte-order marks, never on how plausible the text is."""

import io

import pytest

import steadfit as sf

# Statistical scoring misreads or rejects each of these in some encoding.
NAMES = ["±", "½", "Ã", "€5a", "ÄÖÜäöüß", "µg/L", "Þór", "coding:cp1252_é"]


def assert_round_trip(name, encoding, row_count):
    text = "g,y\n" + "a,1\n" * row_count + f"{name},0\n"
    assert sf.read_table(io.BytesIO(text.encode(encoding)))["g"].iloc[-1] == name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("row_count", [1, 3_000])
def test_unicode_is_read_exactly(encoding, row_count):
    for name in [*NAMES, "東京", "Łódź", "≥x"]:
        assert_round_trip(name, encoding, row_count)


@pytest.mark.parametrize("row_count", [1, 3_000])
def test_windows_1252_is_read_exactly(row_count):
    for name in NAMES:
        with pytest.warns(sf.SteadfitWarning, match="Windows-1252"):
            assert_round_trip(name, "cp1252", row_count)
