"""The notes and statistics of a monotone surface's search."""

import math
from dataclasses import replace

from steadfit.models.wps import WarpedPlaneFit
from steadfit.notes import Note
from steadfit.search.adapters.wps import SurfaceAdapter
from steadfit.views.search.statistics import COMMON_STATISTICS
from steadfit.views.search.view import SearchView


class SurfaceSearchView(SearchView):
    adapter: SurfaceAdapter
    fit: WarpedPlaneFit

    statistic_catalog = replace(
        COMMON_STATISTICS,
        labels={**COMMON_STATISTICS.labels, "edf": "Effective df", "gcv": "GCV"},
        overview_columns=(*COMMON_STATISTICS.overview_columns, "edf"),
    )

    def list_model_notes(self) -> list[Note]:
        text = (
            "A lone high row at the top corner of the surface, or a low one at the bottom corner, "
            "can agree with a monotone fit, and then cannot be judged."
        )
        notes = [Note("monotone_ends", text, is_blind_safe=True)]
        if not math.isclose(self.adapter.penalty, self.fit.solver_pen):
            text = (
                f"Before its last step the search uses pen={self.adapter.reported_penalty:.4g}, "
                f"chosen without the rows that clearly disagree. The fit has {self.fit.pen:.4g}."
            )
            notes.append(Note("search_penalty", text))
        return notes
