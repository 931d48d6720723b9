"""Dates and durations: recognition, and conversion to days."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd

from steadfit.tables.read_options import create_error

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(?i)(?P<day>\d{{1,4}}(?P<mark>[-/.])\d\d?\2\d{{1,4}}|\d\d?[- ]?{_MONTH}[- ]?\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})"
    r"[T :]?(?P<time>(\d\d?:\d\d(:\d\d(\.\d+)?)?\s*([ap]m)?)?(Z|[-+]\d\d:?\d\d)?)"
)
_CLOCK = re.compile(r"-?\d+:[0-5]\d(:[0-5]\d)?(\.\d+)?( ?[ap]m)?", re.IGNORECASE)
# Only three fields are unambiguous: 26:00 may be hours or minutes.
_DURATION = re.compile(r"(-?)(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_SECONDS_PER_DAY = 86_400
# Beyond 10,000 years from its epoch, a value is not in the unit that its format implies.
_MAX_SECONDS = 3.2e11
_SAS_DATE_FORMAT = r"(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|JULIAN|"
_SAS_DATE_FORMAT += r"NLDATE|(WEEK|WORD)DAT[EX]|EURDF(DD|DE|MY|WDX|WKX)|(E|B|IS)8601DA)[\d.]*$"
# Display formats by program: (pattern, seconds per unit, epoch, or None for a duration).
_DISPLAY_FORMATS: dict[str, list[tuple[str, float, str | None]]] = {
    "sas": [
        (r"DATETIME|DATEAMPM|DT[A-Z]|MDYAMPM|NLDATM|EURDFDT|(E|B|IS)8601D[TNXZ]", 1, "1960-01-01"),
        (r"(TIME(AMPM)?|HHMM|MMSS|HOUR|TOD|(E|B|IS)8601T[MZ])[\d.]*$", 1, None),
        (_SAS_DATE_FORMAT, _SECONDS_PER_DAY, "1960-01-01"),
    ],
    "spss": [(r"[AEJS]?DATE|YMDHMS|QYR|MOYR|WKYR", 1, "1582-10-14"), (r"[DM]?TIME", 1, None)],
    "stata": [
        (r"%-?t[cC][Hh][HhMSs:.]*$", 1e-3, None),
        (r"%-?t[cC]", 1e-3, "1960-01-01"),
        (r"%-?t?d", _SECONDS_PER_DAY, "1960-01-01"),
    ],
}


def are_dates(values: Iterable[object], times: re.Pattern[str] = _CLOCK) -> bool:
    """Whether most of `values` are dates or durations, or text that matches a date or `times`."""
    texts = [None if isinstance(value, date | timedelta) else str(value) for value in values]
    matches = [t is None or bool(_DATE.fullmatch(t) or times.fullmatch(t)) for t in texts]
    return 2 * sum(matches) > len(matches)


def convert_display_format(numbers: pd.Series, display_format: str, file_format: str) -> pd.Series:
    """Convert `numbers` to the dates or durations that their display format declares."""
    for pattern, unit_seconds, epoch in _DISPLAY_FORMATS[file_format.replace("xport", "sas")]:
        if re.match(pattern, display_format if file_format == "stata" else display_format.upper()):
            seconds = numbers.to_numpy(float) * unit_seconds
            if (np.abs(seconds) > _MAX_SECONDS).any():
                break
            # Microseconds reach the year 9999; the nanoseconds of pandas 2 end in 2262.
            fraction, whole = np.modf(seconds)
            offsets = whole.astype("m8[s]") + np.round(fraction * 1e6).astype("m8[us]")
            return pd.Series(offsets if epoch is None else np.datetime64(epoch, "us") + offsets)
    return numbers


def convert_dates_to_days(frame: pd.DataFrame, order: str) -> pd.DataFrame:
    """Replace dates by days since 1970-01-01, and durations by days."""
    frame = frame.copy(deep=False)
    for name, column in frame.items():
        if column.dtype.kind in "MmO" and are_dates(column.dropna().iloc[:100], _DURATION):
            codes, values = pd.factorize(column)
            seconds = [_convert_to_seconds(value, order, name) for value in values]
            frame[name] = np.array([*seconds, np.nan])[codes] / _SECONDS_PER_DAY
    return frame


def _convert_to_seconds(value: object, order: str, name: str) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if match := _DURATION.fullmatch(str(value)):
        seconds = 3600 * int(match[2]) + 60 * int(match[3]) + float(match[4])
        return -seconds if match[1] else seconds
    with suppress(ValueError):
        if isinstance(value, date):
            return float(pd.Timestamp(value).timestamp())
        if (match := _DATE.fullmatch(str(value))) and re.search(r"\d{4}", day := match["day"]):
            # A month name or a leading year determines the order.
            if match["mark"]:
                fields = "Ymd" if day[:4].isdigit() else order.replace("y", "Y")
                day = str(datetime.strptime(day, "%" + f"{match['mark']}%".join(fields)).date())
            return float(pd.Timestamp(f"{day} {match['time']}".strip()).timestamp())
    cause = f"A value is not a date in the order {order!r} with a year of four digits"
    remedy = "Correct it, or name another order of ymd, dmy and mdy."
    raise create_error(cause, remedy, f"{value!r} in column {name!r}")
