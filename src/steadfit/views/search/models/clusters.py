"""The notes of a search by whole groups or clusters."""

from pkgutil import resolve_name
from typing import Any

from steadfit.models.base import Fit
from steadfit.notes import Note
from steadfit.search.adapters.clusters import ClusterAdapter
from steadfit.search.result import Search
from steadfit.views.search.findings import format_labels
from steadfit.views.search.view import SearchView

_REASON_TEMPLATES = {
    "level": "These groups stand apart in their level: {}.",
    "scatter": "In these groups it is the scatter that is too wide, which one wrong row or a "
    "different slope can cause: {}. A search by row tells.",
}


class ClusterSearchView(SearchView):
    adapter: ClusterAdapter[Any, Any]

    def __init__(self, search: Search[Fit]) -> None:
        super().__init__(search)
        row_view = resolve_name(f"steadfit.views.{self.adapter.row_adapter.view_path}")
        self.statistic_catalog = row_view.statistic_catalog

    def describe_scores(self) -> str:
        return (
            "Observed and expected are means over the group's rows. The residual is a t statistic "
            "as rare as its level or scatter is among the groups."
        )

    def suggest_remedy(self) -> str:
        return "These are the scores of whole groups, so look for a missing term that groups share."

    def list_model_notes(self) -> list[Note]:
        reasons = self.search.diagnostics.table["reason"]
        return [
            Note(f"group_{reason}", template.format(format_labels(labels)), is_blind_safe=True)
            for reason, template in _REASON_TEMPLATES.items()
            if (labels := reasons.index[reasons == reason].tolist())
        ]
