"""The blind view of a fit: what was fitted, and nothing about any row."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from steadfit.design.sample import describe_dropped_rows
from steadfit.models.base import Fit
from steadfit.notes import Note
from steadfit.rendering.document import Block, KeyValueTable, Paragraph
from steadfit.rendering.figures import BLUE, Chart, ChartFactories
from steadfit.rendering.files import convert_to_json_types
from steadfit.rendering.provenance import build_reproducibility_section
from steadfit.rendering.report import Section
from steadfit.results import Result
from steadfit.views.base import View
from steadfit.views.blinding.charts import create_count_chart
from steadfit.views.blinding.guards import find_treatment, validate_fit
from steadfit.views.blinding.redaction import mask_formula, select_safe_notes


@dataclass(frozen=True, kw_only=True, repr=False)
class BlindFit(View, Result):
    """The fields are the allowlist. None of them depends on the value of a response.

    Attributes
    ----------
    formula : str
        The formula, without the options of the treatment's term.
    column : str
        The treatment column.
    nobs : int
        The number of observations.
    notes : tuple of str
        The notes that cannot depend on the treatment.

    Examples
    --------
    >>> import steadfit as sf
    >>> fit = sf.lm('breaks ~ C(wool, ref="B") + tension', sf.datasets.load("warpbreaks"))
    >>> fit.blinded("wool").formula
    'breaks ~ C(wool, …) + tension'
    """

    statistics: ClassVar[Mapping[str, str]] = {}  # Every statistic of a fit is withheld.

    title: str
    model: str
    column: str
    formula: str
    nobs: int
    used_row_count: int
    unused_row_count: int
    unused_row_description: str
    notes: tuple[Note, ...]

    def __repr__(self) -> str:
        return f"<{self.title}: {self.formula}>"

    def build_body(self) -> list[Block]:
        facts: dict[str, object] = {"Formula": self.formula, "Observations": self.nobs}
        if self.unused_row_description:
            facts["Rows not used"] = self.unused_row_description
        # The same text with and without withheld warnings, because their presence is informative.
        scope = (
            f"This is a blind review. It withholds the values of {self.column}, the response, "
            "residuals, estimates and p-values, and it names only rows that a forward search "
            "flags. Any warning that could unblind is withheld without notice, so someone who is "
            "unblinded should read the full output."
        )
        warnings = [Paragraph(note, is_warning=True) for note in self.notes]
        return [KeyValueTable(facts), Paragraph(scope), *warnings]

    def charts(self) -> ChartFactories:
        return {"counts": self._create_chart}

    def _create_chart(self) -> Chart:
        counts = {"Used": self.used_row_count, "Not used": self.unused_row_count}
        guide = "A row is not used if it has a missing value or a zero weight."
        return create_count_chart("Rows of the input", guide, counts, "Rows", BLUE)

    def create_repeat_section(self, seed: int | None = None) -> Section:
        """The call is omitted, because its options may name an arm."""
        return build_reproducibility_section([], self.unused_row_description, seed)

    def build_sections(self) -> list[Section]:
        items: list[Block | Chart] = [*self.build_body(), self._create_chart()]
        return [Section("The fit", items), self.create_repeat_section()]

    def tables(self) -> dict[str, pd.DataFrame]:
        """No tables: a fit flags no row."""
        return {}

    def to_dict(self) -> dict[str, Any]:
        """What was fitted, as JSON types."""
        fields = {"model": self.model, "formula": self.formula, "nobs": self.nobs}
        fields |= {"blind": self.column, "rows_not_used": self.unused_row_count}
        return dict(
            convert_to_json_types(fields | {"warnings": [note.text for note in self.notes]})
        )


def create_fit_view(fit: Fit, column: str) -> BlindFit:
    """Copy the allowlisted fields of `fit`, or raise if they would reveal `column`."""
    treatment, sample = find_treatment(fit, column), fit.sample
    validate_fit(fit, treatment)
    return BlindFit(
        title=f"{fit.title}, blind to {treatment.name}",
        model=fit.model,
        column=treatment.name,
        formula=mask_formula(fit.formula, treatment.name),
        nobs=fit.nobs,
        used_row_count=sample.size,
        unused_row_count=len(sample.index) - sample.size,
        unused_row_description=describe_dropped_rows(sample),
        notes=select_safe_notes(fit.notes),
    )
