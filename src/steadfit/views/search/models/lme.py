"""The notes of a mixed model's searches by row and by group."""

import numpy as np

from steadfit.errors import format_list
from steadfit.models.lme.fit import MixedFit
from steadfit.notes import Note
from steadfit.search.adapters.capabilities import SupportsFlagReasons
from steadfit.search.adapters.lme.groups import MixedGroupAdapter
from steadfit.search.adapters.lme.rows import MixedRowAdapter
from steadfit.search.adapters.repeated.rows import RepeatedRowAdapter
from steadfit.views.search.findings import format_labels
from steadfit.views.search.view import SearchView

_REASON_TEMPLATES = {
    "level": "These groups stand apart in their level or slopes: {}.",
    "scatter": "In these groups it is the scatter that is too wide, which one wrong row can "
    "cause: {}. A search by row tells.",
}


class MixedRowSearchView(SearchView):
    adapter: MixedRowAdapter | RepeatedRowAdapter

    def list_model_notes(self) -> list[Note]:
        text = (
            "Each row is judged beside the others of its group, so a group that is shifted as a "
            'whole goes unseen. Search with unit="group" for that.'
        )
        notes = [Note("shifted_groups_unseen", text, is_blind_safe=True)]
        if len(rows := self.adapter.find_ambiguous_rows(self.search.unit_flags)):
            text = (
                "These rows disagree with the only other row left in their group, which could "
                f"be the wrong one instead: {format_labels(self.search.units.list_labels(rows))}."
            )
            notes.append(Note("ambiguous_pair", text, is_blind_safe=True))
        return notes


class GroupReasonSearchView(SearchView):
    def list_model_notes(self) -> list[Note]:
        search, notes = self.search, list[Note]()
        assert isinstance(self.adapter, SupportsFlagReasons)
        if not (flags := search.unit_flags).any():
            return notes
        reasons = np.array(self.adapter.explain_flags(flags, search.clean_step.warm_start))
        for reason, template in _REASON_TEMPLATES.items():
            if len(labels := search.labels[flags][reasons == reason]):
                text = template.format(format_labels(labels.tolist()))
                notes.append(Note(f"group_{reason}", text, is_blind_safe=True))
        return notes


class MixedGroupSearchView(GroupReasonSearchView):
    adapter: MixedGroupAdapter
    fit: MixedFit

    def describe_scores(self) -> str:
        return (
            "Observed and expected are group means. The residual is a t statistic as rare as the "
            "group's level or scatter."
        )

    def list_model_notes(self) -> list[Note]:
        search, grouping_name, notes = self.search, self.adapter.grouping.name, []
        if others := [f'"{name}"' for name in self.fit.groupings if name != grouping_name]:
            text = (
                f"The groups are the levels of {grouping_name}. For those of another "
                f"grouping, give its name as the unit: {format_list(others)}."
            )
            notes.append(Note("other_groupings", text, is_blind_safe=True))
        if search.rule == "adaptive" and search.signal_count > search.unit_flags.sum():
            text = (
                "The outlier test's line assumes Gaussian errors within each group. The verdict "
                "allows for heavy tails, so a group may cross the envelopes and not be flagged."
            )
            notes.append(Note("group_scatter_tails", text))
        return [*notes, *super().list_model_notes()]
