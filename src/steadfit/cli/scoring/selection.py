"""The columns that scoring reads, and one batch of their rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from steadfit.frames import find_column
from steadfit.persistence.saved_model import InputType


class Batch(NamedTuple):
    frame: pd.DataFrame  # The model's columns.
    ids: Any  # The ID column as an Arrow array, unconverted; or None.


@dataclass(frozen=True)
class ColumnSelection:
    types: Mapping[str, InputType]  # By the model's name of each column.
    id_name: str | None

    def match_columns(self, names: Iterable[str]) -> dict[str, InputType]:
        """Return the type of each of a file's columns `names` that the model may use."""
        folded = {name.casefold(): item for name, item in self.types.items()}
        return {
            name: self.types.get(name, folded[name.casefold()])
            for name in names
            if name.casefold() in folded
        }

    def find_id_column(self, names: Iterable[str]) -> str | None:
        if self.id_name is None:
            return None
        return str(find_column(pd.DataFrame(columns=list(names)), self.id_name))

    def has_text_among_numbers(self, frame: pd.DataFrame) -> bool:
        types = self.match_columns(frame.columns)
        return any(
            item.is_numeric and frame[name].dtype.kind == "O" for name, item in types.items()
        )
