"""The notes and statistics of a Cox model's search."""

from dataclasses import replace

import numpy as np

from steadfit.notes import Note
from steadfit.search.adapters.coxph.base import CoxAdapter
from steadfit.views.search.statistics import COMMON_STATISTICS, StatisticPlot
from steadfit.views.search.view import SearchView

_PROPORTIONALITY_TEST_LEVEL = 0.01
_GLOBAL_TEST_GUIDE = (
    "The evidence for all terms together. A sharp turn at the end is due to the last rows."
)


class CoxSearchView(SearchView):
    adapter: CoxAdapter

    statistic_catalog = replace(
        COMMON_STATISTICS,
        labels={
            **COMMON_STATISTICS.labels,
            "null_llf": "Null log-likelihood",
            "lrt": "Likelihood-ratio statistic",
            "wald": "Wald statistic",
            "events": "Events",
        },
        plots={
            **COMMON_STATISTICS.plots,
            "llf": replace(COMMON_STATISTICS.plots["llf"], columns=("llf", "null_llf")),
            "lrt": StatisticPlot(("lrt",), "Likelihood-ratio test", _GLOBAL_TEST_GUIDE),
            "wald": StatisticPlot(("wald",), "Wald test", _GLOBAL_TEST_GUIDE),
        },
    )

    def describe_scores(self) -> str:
        origin = "" if self.adapter.data.start is None else " given survival to the row's start,"
        return (
            f"Observed is the time, and expected the median survival{origin} without the outliers, "
            "if it is reached. Residuals are normal scores: positive for an early event."
        )

    def _describe_limitations(self) -> str:
        advice = (
            " Each row is judged on its own interval, so a subject's long survival can hide in "
            'several short rows. To judge whole subjects, fit with cluster= and use unit="group".'
        )
        return (
            "The baseline hazard is free, so a time is judged only against the row's covariates. "
            "The search sees high-risk rows that last too long. It seldom sees early events, and "
            "never a wrong time that keeps its rank or a row censored too soon."
        ) + ("" if self.adapter.data.start is None else advice)

    def list_model_notes(self) -> list[Note]:
        trimming = (
            "Setting aside the rows that fit worst makes hazard ratios look stronger, so the "
            "coefficients fall towards the end of the search even in clean data. Rows are "
            "therefore judged by a robust fit, which moves only as the rows that it rejects "
            "enter. Until then the residuals stay level, and with censoring or ties the outlier "
            "test runs below its envelopes."
        )
        notes = [
            Note("cox_blind_spots", self._describe_limitations(), is_blind_safe=True),
            Note("cox_trimming", trimming),
        ]
        flags, warm_start = self.search.unit_flags, self.search.clean_step.warm_start
        if flags.any() and warm_start is not None:
            p_values = self.adapter.test_proportionality(np.flatnonzero(~flags), warm_start)
            if (p_value := p_values["GLOBAL"]) < _PROPORTIONALITY_TEST_LEVEL:
                text = (
                    "Even without the flagged rows the hazards are not proportional (p = "
                    f"{p_value:.2g}), so the model may be at fault. Try strata for the term that "
                    "drifts."
                )
                notes.append(Note("nonproportional_hazards", text))
        return notes


class CoxGroupSearchView(CoxSearchView):
    def describe_scores(self) -> str:
        return (
            "Observed is the group's number of events, and expected its cumulative hazard without "
            "the outliers. Residuals are normal scores: positive for early or many events."
        )

    def suggest_remedy(self) -> str:
        return "These are the scores of whole groups, so look for a missing term that groups share."

    def _describe_limitations(self) -> str:
        return (
            "A group is judged by its number of events, given its covariates, its time at risk and "
            "the variation between groups. The search cannot see wrong times that leave that "
            "balance unchanged, and the more the groups vary, the less it sees."
        )
