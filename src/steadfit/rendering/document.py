"""Content blocks of summaries and reports. They contain plain text, never markup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class Code:
    """Preformatted lines of code."""

    lines: Sequence[str]


@dataclass(frozen=True)
class KeyValueTable:
    """Labelled values, such as the number of rows and the log-likelihood."""

    values: Mapping[str, object]


@dataclass(frozen=True, eq=False)
class Table:
    """A frame with its index. Columns named `p` or ending in `_p` are shown as p-values."""

    title: str
    frame: pd.DataFrame
    note: str = ""
    is_data: bool = False  # User data: column names do not select a number format.


Block = Heading | Paragraph | Code | KeyValueTable | Table
