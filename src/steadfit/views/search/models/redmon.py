"""The notes and statistics of a reduced monotonic fit's search."""

from dataclasses import replace

import numpy as np

from steadfit.models.redmon import StepFit
from steadfit.notes import Note
from steadfit.search.adapters.redmon.base import StepAdapter
from steadfit.solvers.isotonic import OPPOSITE_DIRECTION
from steadfit.views.search.statistics import COMMON_STATISTICS
from steadfit.views.search.view import SearchView

_MAX_SMALL_LEVEL_ROW_COUNT = 3
_MAX_NEGLIGIBLE_REASSIGNED_FRACTION = 0.05  # Cuts that reassign fewer rows count as unchanged.


class MonotoneSearchView(SearchView):
    adapter: StepAdapter
    fit: StepFit
    clean_fit: StepFit

    statistic_catalog = replace(
        COMMON_STATISTICS,
        labels={**COMMON_STATISTICS.labels, "levels": "Number of levels"},
        p_value_columns={"pvalue": "the trend"},
    )

    def list_model_notes(self) -> list[Note]:
        if self.fit.is_gaussian and len(np.unique(self.fit.observed)) == 2:
            text = (
                "The response takes two values, and neither can be an outlier. The plots still "
                "show which rows move the steps."
            )
            return [Note("binary_response", text, is_blind_safe=True)]
        clean_fit, notes = self.clean_fit, []
        if self.search.unit_flags.any() and self.adapter.is_direction_ambiguous:
            text = (
                "The data allow two readings: steps that go "
                f"{OPPOSITE_DIRECTION[clean_fit.direction]} also fit most of the rows, and would "
                "flag others. Give method if the direction is known."
            )
            notes.append(Note("opposite_direction", text))
        left, right = ("Low", "high") if clean_fit.direction == "up" else ("High", "low")
        text = (
            f"{left} rows at the least values of {clean_fit.source.text}, and {right} rows at "
            "the greatest, agree with a monotone fit however extreme. They cannot be judged."
        )
        notes.append(Note("monotone_ends", text))
        row_counts = clean_fit.levels["n"].to_numpy()[: len(clean_fit.cuts) + 1]
        for end, count in (("first", row_counts[0]), ("last", row_counts[-1])):
            if len(row_counts) > 1 and count <= _MAX_SMALL_LEVEL_ROW_COUNT:
                rows = "one such row" if count == 1 else f"{count} such rows"
                text = f"The {end} level rests on {rows}: check the data there."
                notes.append(Note("small_end_level", text))
        return notes

    def list_untested_changes(self) -> list[str]:
        level_count, clean_level_count = len(self.fit.cuts) + 1, len(self.clean_fit.cuts) + 1
        if level_count != clean_level_count:
            return [f"the number of levels goes from {level_count:,} to {clean_level_count:,}"]
        fraction = self.adapter.compute_reassigned_fraction(self.clean_fit)
        if fraction > _MAX_NEGLIGIBLE_REASSIGNED_FRACTION:
            return [f"the cuts move, so that {fraction:.0%} of the other rows change level"]
        return []
