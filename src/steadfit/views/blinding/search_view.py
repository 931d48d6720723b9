"""The blind view of a search: which units are flagged, roughly how far out, and why."""

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from steadfit.design.columns import Column
from steadfit.errors import SteadfitError
from steadfit.models.base import Fit
from steadfit.notes import Note
from steadfit.rendering.document import Block, Paragraph, Table
from steadfit.rendering.figures import FLAGGED_COLOR, Chart, ChartFactories
from steadfit.rendering.files import convert_to_json_types
from steadfit.rendering.report import Section
from steadfit.results import Result
from steadfit.search.result import Search
from steadfit.views.base import View
from steadfit.views.blinding.charts import create_count_chart
from steadfit.views.blinding.fit_view import BlindFit, create_fit_view
from steadfit.views.blinding.flagged_units import (
    REASONS,
    SIZE_BANDS,
    FlaggedUnit,
    list_flagged_units,
    sort_labels,
)
from steadfit.views.blinding.guards import are_flags_concentrated, find_treatment, reveals_arms
from steadfit.views.blinding.redaction import select_safe_notes
from steadfit.views.search.findings import format_verdict
from steadfit.views.search.tables import REVIEW_ADVICE

_SIZE_LEGEND = (
    "Size is that of the scaled residual, in either direction: moderate is under "
    f"{SIZE_BANDS['large']:g}, large is under {SIZE_BANDS['extreme']:g}, and extreme is the rest."
)
_WITHHELD_VERDICT = (
    "The verdict is withheld, because the list of flagged {unit}s could unblind. Someone who is "
    "unblinded should check whether the model suits the data."
)


@dataclass(frozen=True, kw_only=True, repr=False)
class BlindSearch(View, Result):
    """The fields are the allowlist. None of them holds a label or value of an unflagged row.

    Attributes
    ----------
    fit : BlindFit
        The blind view of the fit.
    unit : str
        "row" or "group".
    seed : int
        The seed of the search.
    flagged_units : tuple
        The `label`, `size` and `reason` of each flagged row or group.
    has_alternatives : bool
        Whether another start flags a different set.
    notes : tuple of str
        The notes that cannot depend on the treatment.

    Examples
    --------
    >>> import steadfit as sf
    >>> trial = sf.datasets.load("warpbreaks")
    >>> trial.loc[30, "breaks"] = 190
    >>> search = sf.forward_search(sf.lm("breaks ~ wool + tension", trial))
    >>> search.blinded("wool").flagged_units
    (FlaggedUnit(label=30, size='large', reason='response'),)
    """

    title: str
    formula: str
    fit: BlindFit
    unit: str
    unit_count: int
    label_names: tuple[Hashable, ...]
    seed: int
    # If the flags would identify an arm, this is set and the fields below keep their defaults.
    is_withheld: bool = False
    flagged_units: tuple[FlaggedUnit, ...] = ()
    flagged_row_labels: tuple[Hashable, ...] = ()
    has_alternatives: bool = False
    notes: tuple[Note, ...] = ()

    def __repr__(self) -> str:
        return f"<{self.title}: {self.formula}>"

    @property
    def outliers(self) -> list[Any] | None:
        """The sorted labels of the flagged rows, or None if the verdict is withheld."""
        return None if self.is_withheld else list(self.flagged_row_labels)

    @property
    def verdict(self) -> str:
        """A sentence that names the flagged units."""
        if self.is_withheld:
            return _WITHHELD_VERDICT.format(unit=self.unit)
        labels = sort_labels([unit.label for unit in self.flagged_units])
        return format_verdict(labels, self.unit_count, self.unit)

    def _create_finding_blocks(self) -> list[Block]:
        sentences = [self.verdict, *self.notes]
        if self.has_alternatives:
            sentences.append(
                f"From another start, the search flags a different set of {self.unit}s."
            )
        return list(map(Paragraph, sentences))

    def _create_flagged_blocks(self) -> list[Block]:
        if not self.flagged_units:
            return []
        present = {unit.reason for unit in self.flagged_units}
        reasons = [f"{name.title()}: {text}." for name, text in REASONS.items() if name in present]
        legend = " ".join([_SIZE_LEGEND, *reasons])
        return [Paragraph(REVIEW_ADVICE), Table("Flagged", self.tables()["flagged"], legend)]

    def build_body(self) -> list[Block]:
        return [
            *self.fit.build_body(),
            *self._create_finding_blocks(),
            *self._create_flagged_blocks(),
        ]

    def build_sections(self) -> list[Section]:
        sections = [Section("Finding", self._create_finding_blocks(), is_highlighted=True)]
        if blocks := self._create_flagged_blocks():
            items: list[Block | Chart] = [*blocks, self._create_chart()]
            sections.append(Section(f"The flagged {self.unit}s", items))
        fit_section = Section("The fit", self.fit.build_body())
        return [*sections, fit_section, self.fit.create_repeat_section(self.seed)]

    def charts(self) -> ChartFactories:
        return self.fit.charts() if self.is_withheld else {"counts": self._create_chart}

    def _create_chart(self) -> Chart:
        counts = dict.fromkeys(SIZE_BANDS, 0) | Counter(unit.size for unit in self.flagged_units)
        title = f"Flagged {self.unit}s by size"
        axis_label = f"Flagged {self.unit}s, of {self.unit_count:,}"
        return create_count_chart(title, _SIZE_LEGEND, counts, axis_label, FLAGGED_COLOR)

    def tables(self) -> dict[str, pd.DataFrame]:
        """`flagged` has the `size` and the `reason` of each flagged unit."""
        labels = [unit.label for unit in self.flagged_units]
        if len(self.label_names) > 1:
            index = pd.MultiIndex.from_tuples(labels, names=self.label_names)
        else:
            index = pd.Index(labels, name=self.label_names[0] or self.unit, tupleize_cols=False)
        rows = [(unit.size, unit.reason) for unit in self.flagged_units]
        return {"flagged": pd.DataFrame(rows, index, ["size", "reason"])}

    def to_dict(self) -> dict[str, Any]:
        """The verdict, as JSON types. `outliers` and `flagged` are None if it is withheld."""
        fields = {
            "blind": self.fit.column,
            "unit": self.unit,
            "verdict": self.verdict,
            "outliers": self.outliers,
            "flagged": None if self.is_withheld else list(map(asdict, self.flagged_units)),
            "has_alternatives": self.has_alternatives,
            "notes": [note.text for note in self.notes],
        }
        return dict(convert_to_json_types(fields))


def create_search_view(search: Search[Fit], column: str) -> BlindSearch:
    """Copy the allowlisted fields of `search`, or raise if they would reveal `column`."""
    fit_view, treatment = create_fit_view(search.fit, column), find_treatment(search.fit, column)
    if search.unit == "group":
        _validate_group_labels(search, treatment)
    findings: dict[str, Any] = {"is_withheld": True}
    if not are_flags_concentrated(treatment, search.units.row_label_indices, search.flagged):
        findings = {
            "flagged_units": list_flagged_units(search),
            "flagged_row_labels": tuple(sort_labels(search.outliers)),
            "has_alternatives": bool(search.alternatives),
            "notes": select_safe_notes(search.notes),
        }
    return BlindSearch(
        title=f"Forward search, blind to {fit_view.column}",
        formula=fit_view.formula,
        fit=fit_view,
        unit=search.unit,
        unit_count=len(search.labels),
        label_names=tuple(search.labels.names),
        seed=search.options["seed"],
        **findings,
    )


def _validate_group_labels(search: Search[Fit], treatment: Column) -> None:
    grouping = " ".join(map(str, search.labels.names))
    for name, values in search.fit.sample.to_frame().items():
        is_grouping_column = re.search(rf"(?i)(?<!\w){re.escape(str(name))}(?!\w)", grouping)
        if is_grouping_column and (
            name == treatment.name or reveals_arms(pd.Index(values), treatment)
        ):
            raise SteadfitError(
                f"The groups' labels hold the values of {treatment.name}. Group by a column that "
                "does not, or search by row."
            )
