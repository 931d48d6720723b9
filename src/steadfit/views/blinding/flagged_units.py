"""What a data query needs of a flagged row or group, coarsened."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from steadfit.models.base import Fit
from steadfit.search.result import Search

# The lower limit of each band of the absolute scaled residual, largest first. A band is at least
# 6 standard deviations wide, several times a realistic effect, so it does not locate an arm's mean.
SIZE_BANDS = {"extreme": 20.0, "large": 6.0, "moderate": 0.0}
UNRATED_SIZE = "unrated"
# A covariate is not named, because it may be the treatment or a recoding of it.
REASONS = {
    "response": "the response disagrees with the model",
    "covariate": "a predictor's value is suspect",
    "level": "the group's level or slopes differ from the other groups'",
    "scatter": "the scatter of the group's rows is unusual",
    "other": "the cause is withheld",
}


@dataclass(frozen=True)
class FlaggedUnit:
    """`size` is a key of `SIZE_BANDS` or `UNRATED_SIZE`, and `reason` is a key of `REASONS`."""

    label: Hashable
    size: str
    reason: str


def list_flagged_units(search: Search[Fit]) -> tuple[FlaggedUnit, ...]:
    """Order by band, then by label: residual order and file order could each reveal the arms."""
    diagnostics = search.row_diagnostics.query("reason != ''")
    columns = diagnostics.index.tolist(), diagnostics["residual"], diagnostics["reason"]
    units = [
        FlaggedUnit(label, classify_size(residual), classify_reason(reason))
        for label, residual, reason in zip(*columns, strict=True)
    ]
    bands = [*SIZE_BANDS, UNRATED_SIZE]
    ranks = {label: rank for rank, label in enumerate(sort_labels(columns[0]))}
    units.sort(key=lambda unit: (bands.index(unit.size), ranks[unit.label], unit.reason))
    return tuple(units)


def classify_size(residual: float) -> str:
    """Return the band of a scaled residual, without its sign.

    >>> [classify_size(residual) for residual in (5.9, -6, 250, float("nan"))]
    ['moderate', 'large', 'extreme', 'unrated']
    """
    bands = (name for name, limit in SIZE_BANDS.items() if abs(residual) >= limit)
    return next(bands, UNRATED_SIZE)


def classify_reason(reason: str) -> str:
    """Return the kind of a reason, which is its first word.

    >>> classify_reason("covariate dose"), classify_reason("dose")
    ('covariate', 'other')
    """
    kind = reason.partition(" ")[0]
    return kind if kind in REASONS else "other"


def sort_labels(labels: list[Any]) -> list[Any]:
    """Sort by value, or by text if the types of `labels` are not comparable."""
    with suppress(TypeError):
        return sorted(labels)
    return sorted(labels, key=str)
