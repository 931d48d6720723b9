"""The view of a fit with a linear predictor: class levels, tests by term and LS-means."""

from typing import TypeVar

import numpy as np

from steadfit.design import description
from steadfit.design.levels import ClassVariable
from steadfit.inference.hypotheses import ROMAN_NUMERALS, parse_anova_type
from steadfit.models.effects import CovariateValues, EffectsFit
from steadfit.rendering.document import Block, Paragraph, Table
from steadfit.rendering.effect_plots import create_lsmeans_chart
from steadfit.rendering.figures import Chart, ChartFactories
from steadfit.solvers.linalg.storage import MAX_ELEMENT_COUNT
from steadfit.views.fits.coefficients import CoefficientFitView

MAX_REPORTED_TERMS = 8

EffectsFitT = TypeVar("EffectsFitT", bound=EffectsFit)


class EffectsFitView(CoefficientFitView[EffectsFitT]):
    def build_anova_block(self, type: int | str = 3) -> Table:
        """Build the ANOVA table of a summary, with a note that lists the empty cells."""
        kind, table = parse_anova_type(type), self.fit.anova(type)
        notes = description.describe_empty_cells(self.fit.design)
        if notes and kind == 4:
            notes.append("Other Type IV hypotheses exist, and reordering the levels may give them.")
        if (table["df"] == 0).any():
            notes.append("A term with 0 df has no hypothesis that other terms leave testable.")
        return Table(f"Type {ROMAN_NUMERALS[kind]} tests", table.rename_axis(None), " ".join(notes))

    def _build_coefficient_block(self) -> Table:
        fit = self.fit
        block = super()._build_coefficient_block()
        if not fit.design.aliased.any():
            return block
        is_estimable = fit.design.coded_null_space.estimable_coefficients
        block.frame.insert(1, "", np.where(is_estimable, "", "B"))
        note = (
            "B: not unique. The value holds with the aliased columns set to zero, and does not "
            "estimate that coefficient alone."
        )
        return Table(block.title, block.frame, note)

    def _build_test_blocks(self) -> list[Block]:
        """Return the ANOVA table, unless every term has one column and hence a coefficient test."""
        terms = self.fit.design.layout.terms
        return [self.build_anova_block()] if any(len(term.columns) > 1 for term in terms) else []

    def build_blocks(self) -> list[Block]:
        fit = self.fit
        blocks = [*super().build_blocks(), *self._build_test_blocks()]
        if fit.design.layout.classes:
            blocks.insert(0, Table("Class levels", description.build_level_summary(fit.design)))
        return [*blocks, *map(Paragraph, description.describe_knots(fit.design))]

    @property
    def _lsmeans_label(self) -> str:
        return f"LS-mean of {self.fit.design.formula.response.text}"

    def _create_lsmeans_chart(self, term: str, at: CovariateValues = None) -> Chart:
        means = self.fit.lsmeans(term, at=at, alpha=self.fit.limit_alpha)
        return create_lsmeans_chart(means, term, self._lsmeans_label, self.confidence)

    def _list_plotted_classes(self) -> list[ClassVariable]:
        """Omit a class variable whose LS-means would exceed the limit of a dense matrix."""
        design = self.fit.design
        max_level_count = MAX_ELEMENT_COUNT // design.singular.width
        return [item for item in design.layout.classes if len(item.levels) <= max_level_count]

    def _list_class_terms(self) -> list[str]:
        """Return each class variable, then each two-way class interaction in the model."""
        layout, width = self.fit.design.layout, self.fit.design.singular.width
        groups = [[variable] for variable in self._list_plotted_classes()]
        groups += [
            effect.classes
            for effect in layout.terms
            if len(effect.classes) == 2 and len(effect.cells) * width <= MAX_ELEMENT_COUNT
        ]
        names = (":".join(variable.name for variable in group) for group in groups)
        return list(dict.fromkeys(names)) if self.fit.declaration.has_means else []

    def charts(self) -> ChartFactories:
        charts, terms = super().charts(), self._list_class_terms()
        class_count = len(self._list_plotted_classes())
        if terms:
            charts["lsmeans"] = lambda term=terms[0], at=None: self._create_lsmeans_chart(term, at)
        if terms and class_count > 1:
            pair = terms[class_count] if len(terms) > class_count else ":".join(terms[:2])
            charts["interaction"] = lambda term=pair, at=None: self._create_lsmeans_chart(term, at)
        return charts

    def build_report_charts(self) -> dict[str, Chart]:
        base_charts = {
            k: factory()
            for k, factory in self.charts().items()
            if k not in ("lsmeans", "interaction")
        }
        terms = enumerate(self._list_class_terms()[:MAX_REPORTED_TERMS], 1)
        return base_charts | {f"lsmeans_{k}": self._create_lsmeans_chart(term) for k, term in terms}
