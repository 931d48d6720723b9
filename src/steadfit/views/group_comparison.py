"""The view of a comparison of groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from steadfit.design.sample import describe_dropped_rows
from steadfit.errors import format_list
from steadfit.rendering.document import Block, KeyValueTable, Paragraph, Table
from steadfit.rendering.figures import Chart, ChartFactories
from steadfit.rendering.formatting import format_label
from steadfit.rendering.funnel_plots import Funnel, create_funnel_chart
from steadfit.rendering.provenance import build_reproducibility_section, format_call
from steadfit.rendering.report import Section
from steadfit.search.group_comparison import REASONS, GroupComparison
from steadfit.views.base import View

GROUP_ADVICE = (
    "A flag is a reason to check the group's source data, not proof of an error. A low spread and "
    "repeated values can mean invented or copied data; a level can mean other patients or units."
)
_INNER_BAND_TAIL = 0.05
_BAND_POINT_COUNT = 80


def describe_flagged_groups(column: str, reasons: Mapping[Any, str], group_count: int) -> str:
    """Return the finding, given the reason of each flagged group."""
    if not reasons:
        return f"None of the {group_count:,} groups by {column} is flagged."
    items = format_list(f"{format_label(label)} ({reason})" for label, reason in reasons.items())
    verb = "is" if len(reasons) == 1 else "are"
    return f"{len(reasons):,} of the {group_count:,} groups by {column} {verb} flagged: {items}."


class GroupComparisonView(View):
    def __init__(self, result: GroupComparison) -> None:
        self.result, self.title, self.formula = result, result.title, result.formula

    def _build_finding(self) -> list[Block]:
        result = self.result
        reasons = result.table.query("flagged")["reason"].to_dict()
        finding = describe_flagged_groups(result.groups.name, reasons, len(result.labels))
        warnings = [Paragraph(note, is_warning=True) for note in result.notes]
        return [Paragraph(finding), *[Paragraph(GROUP_ADVICE)] * bool(reasons), *warnings]

    def _build_details(self) -> list[Block]:
        result = self.result
        facts: dict[str, object] = {
            "Formula": result.formula,
            "Subject": result.subject or "each row",
            "False alarm rate": f"{100 * result.alpha:g}%",
            "Flagged below p": f"{result.threshold:.2g}",
        }
        for name, label in (("level", "level"), ("spread", "log spread")):
            if name in result.measures:
                facts[f"Between-group SD of {label}"] = f"{result.measures[name][1].tau:.2f}"
        note = f"Level is the difference from a typical group ({result.level_unit})."
        if "spread" in result.measures:
            note += " Spread is the ratio of the residual SD to a typical group's."
        if result.carried_shares is not None:
            note += " Carried is the share of values that equal the subject's previous one."
        table = result.table.sort_values("flagged", ascending=False, kind="stable")
        table = table.drop(columns="flagged").dropna(axis=1, how="all")
        return [KeyValueTable(facts), Table("Groups, flagged ones first", table, note)]

    def build_body(self) -> list[Block]:
        return [*self._build_finding(), *self._build_details()]

    def _build_funnel(self, name: str) -> Funnel:
        result, table = self.result, self.result.table
        measure, test = result.measures[name]
        sizes = np.geomspace(0.9 * result.sizes.min(), 1.05 * result.sizes.max(), _BAND_POINT_COUNT)
        errors = np.nanmedian(measure.errors * np.sqrt(result.sizes)) / np.sqrt(sizes)
        # The test of repeated values is one-sided.
        tails = np.array([_INNER_BAND_TAIL, result.threshold]) * (2 if name == "carried" else 1)
        margins = [test.compute_margins(errors, tail) for tail in tails]
        centre, bands = 0.0, [(-margin, margin) for margin in margins]
        label = f"Level ({result.level_unit})"
        if name == "spread":
            centre, label = 1.0, "Spread (ratio of SDs)"
            bands = [(np.exp(lower), np.exp(upper)) for lower, upper in bands]
        elif name == "carried":
            centre, label = float(table[name].median()), "Share carried forward"
            angles = [np.minimum(np.arcsin(centre**0.5) + m / 2, np.pi / 2) for m in margins]
            bands = [(np.zeros(len(sizes)), np.sin(angle) ** 2) for angle in angles]
        is_flagged = (table[f"{name}_p"] < result.threshold).to_numpy()
        values = table[name].to_numpy()
        return Funnel(label, values, is_flagged, centre, sizes, bands, is_log=name == "spread")

    def _create_funnel_chart(self) -> Chart:
        result = self.result
        funnels = [self._build_funnel(name) for name in REASONS if name in result.measures]
        return create_funnel_chart(funnels, result.sizes.astype(float), result.labels)

    def charts(self) -> ChartFactories:
        return {"funnel": self._create_funnel_chart}

    def build_sections(self) -> list[Section]:
        result, fit = self.result, self.result.fit
        arguments = [f"{name}=data[{column!r}]" for name, column in result.argument_names.items()]
        options = {"alpha": result.alpha, "seed": result.seed}
        calls = [fit.call, format_call("sf.compare_groups", ["fit", *arguments], options)]
        return [
            Section("Finding", self._build_finding(), is_highlighted=True),
            Section("The groups", [self._create_funnel_chart(), *self._build_details()]),
            Section("The fit", fit.view.build_body()),
            build_reproducibility_section(calls, describe_dropped_rows(fit.sample), result.seed),
        ]
