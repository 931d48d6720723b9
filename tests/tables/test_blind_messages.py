"""A blind review shows the cause and the remedy of a read error, but no cell."""

import gzip
import io
import re

import pytest

import steadfit as sf
from steadfit.errors import capture_warnings
from steadfit.views.blinding.redaction import redact_error, select_safe_notes

ROWS = b"g,y\nSECRET,1\nSECRET,2\nb,7\n"


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (ROWS * 2, {}, "repeats the header.*--repeated-headers"),
        (ROWS + b"SECRET,4,SECRET\n", {"separator": ","}, "ragged.*--ragged"),
        (ROWS + b"SECRET Total,10\n", {}, "summary rows.*--totals drop"),
        (ROWS + b"Total,10\nSECRET2,1\n", {"totals": "drop"}, "follows a summary row.*skip"),
        (ROWS + b"SECRET\x81,1\n", {}, "not text.*--encoding"),
        (ROWS + b"SECRET\0,1\n", {}, "NUL.*--encoding"),
        (ROWS + b'c,"SECRET\n', {"separator": ","}, "quotation mark"),
        (b"SECRET,SECRET\n1,2\n", {}, "repeats a name.*--repeated-headers"),
        (b"x,y\n\nSECRET,SECRET2\n1,2\n3,5\n4,4\n", {}, "look like headers.*--header"),
        (b"x;y\n1,919;2\n3;4\n", {}, "decimal mark.*--decimal"),
        (b"d,y\n31/01/1919,2\n", {"dates": "mdy"}, "not a date.*dmy"),
        (gzip.compress(ROWS)[:-9], {}, "damaged"),
        (ROWS, {"format": "excel"}, "workbook.*--format text"),
        (ROWS, {"format": "stata"}, "as stata.*--format text"),
        (b"g,y\n", {}, "no rows"),
    ],
    ids=range(15),
)
def test_blind_message_names_cause_without_cells(content, options, expected):
    with pytest.raises(sf.SteadfitError) as caught:
        sf.read_table(io.BytesIO(content), **options)
    message = str(redact_error(caught.value, ""))
    assert re.search(expected, message)
    assert "SECRET" not in message
    assert "919" not in message


def test_encoding_warning_is_blind_safe():
    with capture_warnings() as messages:
        sf.read_table(io.BytesIO(ROWS + b"\xe9,4\n"))
    assert "--encoding" in select_safe_notes(messages)[0]
