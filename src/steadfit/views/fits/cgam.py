"""The view of a shape-constrained additive model."""

from steadfit.models.cgam.fit import AdditiveFit
from steadfit.rendering.document import Block, Table
from steadfit.rendering.figures import Chart, ChartFactories
from steadfit.rendering.partial_effect_plots import PartialEffect, create_partial_effects_chart
from steadfit.views.fits.shape import ShapeFitView


class AdditiveFitView(ShapeFitView[AdditiveFit]):
    def build_blocks(self) -> list[Block]:
        note = (
            "p tests that the term is flat. A small shape_p means that the data contradict its "
            "shape."
        )
        table = self.fit.smooth_table().rename_axis(None)
        return [Table("Smooth terms", table, note), *super().build_blocks()]

    def _create_effects_chart(self, term: str | None = None) -> Chart:
        fit, residuals, effects = self.fit, self._compute_working_residuals(), []
        for index in range(len(fit.term_names)) if term is None else [fit.find_term(term)]:
            name = fit.term_names[index]
            predictors = fit.term_effects.terms[index].evaluate_predictors(fit.sample)
            partial_residuals = fit.term_effects.evaluate_term(index, predictors) + residuals
            effects.append(
                PartialEffect(
                    name,
                    fit.partial_effect(name, alpha=fit.limit_alpha),
                    predictors,
                    partial_residuals,
                )
            )
        return create_partial_effects_chart(
            effects,
            fit.sample.labels,
            f"Effect on {self._link_scale_label}",
            # The working residuals of small counts would dwarf the curve.
            shows_residuals=not fit.inputs.options.family.is_discrete,
            confidence=self.confidence,
        )

    def charts(self) -> ChartFactories:
        charts: ChartFactories = {"effects": self._create_effects_chart}
        return charts | super().charts() | {"residuals": self._create_residual_chart}
