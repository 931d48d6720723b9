"""Property tests: tables round-trip in every dialect, and bad input raises only SteadfitError."""

import contextlib
import io
import warnings

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

import steadfit as sf

DETERMINISTIC = settings(derandomize=True, max_examples=60, deadline=None, database=None)
WORDS = st.text("abéЖ ,;'\"\n-", max_size=6).map(lambda text: f"w{text}z")
ROW = st.tuples(
    st.floats(allow_nan=False, allow_infinity=False) | st.just(np.nan),
    st.integers(-(10**12), 10**12),
    WORDS,
)


@DETERMINISTIC
@given(
    st.lists(ROW, min_size=3, max_size=12),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), ("|", ".")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "NA", "."]),
    # A short line takes Arrow's invalid-row handler.
    st.sampled_from(["", " "]),
)
def test_table_round_trips_exactly(rows, dialect, encoding, line_end, missing, last_line):
    frame = pd.DataFrame([(0.25, 1, "first"), *rows], columns=["x", "k", "name"])
    text = frame.to_csv(
        index=False, sep=dialect[0], decimal=dialect[1], lineterminator=line_end, na_rep=missing
    )
    actual = sf.read_table(io.BytesIO((text + last_line).encode(encoding)), totals="keep")
    pd.testing.assert_frame_equal(actual, frame, check_exact=True)


@DETERMINISTIC
@given(st.text('ab1.,; "\t\n\r-é', max_size=40).map(str.encode) | st.binary(max_size=40))
def test_arbitrary_bytes_return_table_or_raise_steadfit_error(content):
    with contextlib.suppress(sf.SteadfitError), warnings.catch_warnings(action="ignore"):
        frame = sf.read_table(io.BytesIO(content))
        assert len(frame)
        assert frame.columns.is_unique
