"""The validated options of `read_table`."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from steadfit.errors import SteadfitError, format_list
from steadfit.validation import validate_boolean, validate_choice, validate_integer

DEFAULT_MISSING_MARKERS = (".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "<NA>")
_SEPARATOR_ALIASES = {"tab": "\t", "\\t": "\t", "space": " ", "fixed": "fixed"}
_SEPARATOR = re.compile(r'(?![\n\r"])[\1-~]')
_NUMBER = re.compile(r"[-+]?\d*\.?\d+([eE][-+]?\d+)?")
_CHOICES = {
    "format": ("text", "excel", "sas", "xport", "stata", "spss", "parquet"),
    "decimal": (".", ","),
    "totals": ("drop", "keep"),
    "dates": ("ymd", "dmy", "mdy"),
}


class ReadOptions:
    """The keyword arguments of `read_table`, validated and normalized, with their defaults."""

    format: str | None = None
    sheet: str | int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None
    skip: frozenset[int] = frozenset()
    missing: tuple[str, ...] | None = None
    totals: str | None = None
    ragged: bool = False
    repeated_headers: bool = False
    dates: str | None = None
    value_labels: bool = True

    def __init__(self, **arguments: Any) -> None:
        given = {name: value for name, value in arguments.items() if value is not None}
        vars(self).update({name: _validate_option(name, value) for name, value in given.items()})
        self.missing_markers = DEFAULT_MISSING_MARKERS if self.missing is None else self.missing
        # Numeric markers match by value: -99 matches -99.0.
        numbers = (_NUMBER.fullmatch(marker.replace(",", ".")) for marker in self.missing_markers)
        self.missing_numbers = [float(match[0]) for match in numbers if match]


def _validate_option(name: str, value: Any) -> Any:
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    match name:
        case "ragged" | "repeated_headers" | "value_labels":
            return validate_boolean(name, value)
        case "header":
            return validate_integer(name, value)
        case "skip":
            return frozenset(validate_integer(name, line, 1) for line in items)
        case "missing":
            return tuple(str(marker).strip() for marker in items)
        case "separator" if str(value) in _SEPARATOR_ALIASES:
            return _SEPARATOR_ALIASES[value]
        case "separator" if not (isinstance(value, str) and _SEPARATOR.fullmatch(value)):
            expected = "one ASCII character, 'tab', 'space' or 'fixed'"
            raise create_error(f"separator must be {expected}", f"It is {value!r}.")
        case "encoding":
            try:
                "a".encode(value)
            except (LookupError, TypeError, ValueError):
                raise create_error("encoding must name a codec", f"It is {value!r}.") from None
    return validate_choice(name, value, _CHOICES[name]) if name in _CHOICES else value


def format_option(name: str, value: object) -> str:
    """Format an option for both Python and the command: `header=3 (--header 3)`."""
    switch = "--" + name.replace("_", "-")
    return f"{name}={value!r} ({switch if value is True else f'{switch} {value}'})"


def create_error(cause: str, remedy: str, detail: object = "") -> SteadfitError:
    """Only `detail` may quote the file's content, and a blind review omits it."""
    message = f"{cause}: {detail}. {remedy}" if detail else f"{cause}. {remedy}"
    return SteadfitError(message, blind_message=f"{cause}. {remedy}")


def find_sheet(names: Sequence[str], sheet: str | int) -> int:
    """Return the index of `sheet`: a case-insensitive name, or else a number from 1."""
    indices: dict[object, int] = {f(k + 1): k for k in range(len(names)) for f in (int, str)}
    indices |= {name.casefold(): index for index, name in enumerate(names)}
    if (key := sheet.casefold() if isinstance(sheet, str) else sheet) in indices:
        return indices[key]
    known = f"it has {format_list(map(repr, names), 20)}"
    raise create_error(f"There is no sheet {sheet!r}", "Give a name, or a number from 1.", known)
