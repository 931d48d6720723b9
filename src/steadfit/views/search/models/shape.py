"""The notes and statistics of the search of a shape-constrained GLM."""

from dataclasses import replace

import numpy as np

from steadfit.errors import format_list
from steadfit.models.shape.fit import ShapeFit
from steadfit.notes import Note
from steadfit.search.adapters.shape.adapter import ShapeAdapter
from steadfit.views.search.models.glm import BINARY_RESPONSE
from steadfit.views.search.statistics import COMMON_STATISTICS
from steadfit.views.search.view import SearchView


class ShapeSearchView(SearchView):
    adapter: ShapeAdapter[ShapeFit]
    fit: ShapeFit
    clean_fit: ShapeFit

    statistic_catalog = replace(
        COMMON_STATISTICS,
        labels={**COMMON_STATISTICS.labels, "edf": "Effective df"},
        overview_columns=(*COMMON_STATISTICS.overview_columns, "edf"),
    )

    def list_model_notes(self) -> list[Note]:
        if self.fit.inputs.response.is_binary:
            return [BINARY_RESPONSE]
        text = (
            "A lone row at the end of a predictor's range can agree with the stated shape, and "
            "then cannot be judged."
        )
        notes = [Note("monotone_ends", text, is_blind_safe=True)]
        if not self.adapter.inliers.all() and not np.array_equal(
            self.adapter.penalties, self.fit.optimum.penalties
        ):
            values = format_list(f"{value:.4g}" for value in self.adapter.penalties)
            text = (
                f"Before its last step the search uses pen {values}, chosen without the rows that "
                "clearly disagree."
            )
            notes.append(Note("search_penalty", text))
        return notes + [note for note in self.clean_fit.notes if note.code == "overdispersion"]
