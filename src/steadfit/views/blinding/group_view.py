"""The blind view of a comparison of groups: which groups are flagged, and why."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from steadfit.errors import SteadfitError
from steadfit.notes import Note
from steadfit.rendering.document import Block, Paragraph
from steadfit.rendering.figures import FLAGGED_COLOR, Chart, ChartFactories
from steadfit.rendering.files import convert_to_json_types
from steadfit.rendering.report import Section
from steadfit.results import Result
from steadfit.search.group_comparison import GroupComparison
from steadfit.search.groups.residuals import is_nested
from steadfit.views.base import View
from steadfit.views.blinding.charts import create_count_chart
from steadfit.views.blinding.fit_view import BlindFit, create_fit_view
from steadfit.views.blinding.flagged_units import sort_labels
from steadfit.views.blinding.guards import (
    MAX_ARM_COUNT,
    are_flags_concentrated,
    find_treatment,
    reveals_arms,
    validate_response_groups,
)
from steadfit.views.blinding.redaction import select_safe_notes
from steadfit.views.group_comparison import GROUP_ADVICE, describe_flagged_groups

# The direction of a level is withheld: with the known responses, it bounds the arms' means.
_SHOWN_REASONS = {
    "low level": "level",
    "high level": "level",
    "low spread": "low spread",
    "high spread": "high spread",
    "values carried forward": "values carried forward",
}


@dataclass(frozen=True, kw_only=True, repr=False)
class BlindGroupComparison(View, Result):
    """The fields are the allowlist. None of them holds a statistic, or an unflagged group's label.

    Attributes
    ----------
    fit : BlindFit
        The blind view of the fit.
    column : str
        The name of the groups' column.
    reasons : tuple or None
        The label and the reason of each flagged group, or None if they would identify an arm.
    notes : tuple of str
        The notes that cannot depend on the treatment.
    """

    title: str
    formula: str
    fit: BlindFit
    column: str
    group_count: int
    seed: int
    reasons: tuple[tuple[Hashable, str], ...] | None
    notes: tuple[Note, ...]

    def __repr__(self) -> str:
        return f"<{self.title}: {self.formula}>"

    @property
    def table(self) -> pd.DataFrame:
        """The `reason` of each flagged group."""
        reasons = dict(self.reasons or ())
        index = pd.Index(list(reasons), name=self.column)
        return pd.DataFrame({"reason": list(reasons.values())}, index)

    @property
    def verdict(self) -> str:
        """A sentence that names the flagged groups."""
        if self.reasons is None:
            return (
                "The comparison is withheld, because the list of flagged groups could unblind. "
                "Someone who is unblinded should read it."
            )
        return describe_flagged_groups(self.column, dict(self.reasons), self.group_count)

    def build_body(self) -> list[Block]:
        advice = [GROUP_ADVICE] if self.reasons else []
        return list(map(Paragraph, [self.verdict, *advice, *self.notes]))

    def build_sections(self) -> list[Section]:
        return [
            Section("Finding", self.build_body(), is_highlighted=True),
            Section("The fit", self.fit.build_body()),
            self.fit.create_repeat_section(self.seed),
        ]

    def charts(self) -> ChartFactories:
        return self.fit.charts() if self.reasons is None else {"counts": self._create_chart}

    def _create_chart(self) -> Chart:
        shown = [reason for _, text in self.reasons or () for reason in text.split(", ")]
        counts = {reason: shown.count(reason) for reason in _SHOWN_REASONS.values()}
        guide, axis_label = "A group may have several reasons.", f"Groups, of {self.group_count:,}"
        return create_count_chart("Flagged groups", guide, counts, axis_label, FLAGGED_COLOR)

    def tables(self) -> dict[str, pd.DataFrame]:
        """`flagged_groups` is `table`."""
        return {"flagged_groups": self.table}

    def to_dict(self) -> dict[str, Any]:
        """The verdict, as JSON types. `flagged` and `groups` are None if it is withheld."""
        groups = [{"label": label, "reason": reason} for label, reason in self.reasons or ()]
        fields = {
            "blind": self.fit.column,
            "column": self.column,
            "verdict": self.verdict,
            "flagged": None if self.reasons is None else [group["label"] for group in groups],
            "groups": None if self.reasons is None else groups,
            "warnings": [note.text for note in self.notes],
        }
        return dict(convert_to_json_types(fields))


def create_group_view(result: GroupComparison, column: str) -> BlindGroupComparison:
    """Copy the allowlisted fields of `result`, or raise if they would reveal `column`."""
    fit_view, treatment = create_fit_view(result.fit, column), find_treatment(result.fit, column)
    groups = result.groups
    validate_response_groups(result.fit, [groups.name])
    if groups.name.casefold() == treatment.name.casefold() or reveals_arms(
        pd.Index(groups.decode_values()), treatment
    ):
        raise SteadfitError.create_blind_safe(
            f"The groups' labels hold the values of {treatment.name}. Compare by another column."
        )
    codes, labels = groups.factorize_values()
    arm_codes, arms = treatment.factorize_values()
    # The comparison keeps the effects of a variable that is nested in the groups in the residuals.
    if 1 < len(arms) <= MAX_ARM_COUNT and is_nested(arm_codes + 1, codes):
        raise SteadfitError.create_blind_safe(
            f"Each value of {treatment.name} occurs in one group only, so its effect would decide "
            "which groups are flagged. Compare by another column."
        )
    flagged = result.table.query("flagged")["reason"].to_dict()
    # The first unit stands for the rows without a group, whose code is -1.
    is_flagged = np.array([False, *(label in flagged for label in labels)])
    reasons = tuple(
        (label, ", ".join(_SHOWN_REASONS[reason] for reason in flagged[label].split(", ")))
        for label in sort_labels(list(flagged))
    )
    return BlindGroupComparison(
        title=f"{result.title}, blind to {fit_view.column}",
        formula=fit_view.formula,
        fit=fit_view,
        column=groups.name,
        group_count=len(result.labels),
        seed=result.seed,
        reasons=None if are_flags_concentrated(treatment, codes + 1, is_flagged) else reasons,
        notes=select_safe_notes(result.notes),
    )
