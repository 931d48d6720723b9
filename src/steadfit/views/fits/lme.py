"""The view of a linear mixed model."""

from typing import TypeVar

import numpy as np

from steadfit.inference.sandwich import RobustEstimates
from steadfit.models.lme.base import BaseMixedFit
from steadfit.models.lme.fit import MixedFit
from steadfit.models.lme.options import KENWARD_ROGER
from steadfit.rendering.diagnostic_plots import create_residual_chart
from steadfit.rendering.document import Block, Paragraph, Table
from steadfit.rendering.figures import Chart, ChartFactories
from steadfit.rendering.random_plots import create_random_effects_chart
from steadfit.validation import validate_choice
from steadfit.views.fits.effects import EffectsFitView

MixedFitT = TypeVar("MixedFitT", bound=BaseMixedFit)


class BaseMixedFitView(EffectsFitView[MixedFitT]):
    variance_title = "Random effects"

    def build_header_values(self) -> dict[str, object]:
        first, *others = super().build_header_values().items()
        random = [("Random", ", ".join(self.fit.random))] if self.fit.terms else []
        return dict([first, *random, *others])

    def _build_covariance_blocks(self) -> list[Block]:
        table = self.fit.variance_components().rename_axis(None)
        return [Table(self.variance_title, table.astype(object).where(table.notna(), None))]

    def _describe_inference(self) -> str:
        options, estimates = self.fit.options, self.fit.estimates
        if isinstance(estimates, RobustEstimates):
            return (
                f"Standard errors, tests and limits use the {options.cov_type} sandwich covariance "
                f"of {estimates.cluster_count:,} independent groups."
            )
        if options.ddf == KENWARD_ROGER:
            return "Standard errors, F statistics and degrees of freedom are Kenward and Roger's."
        return "Tests and limits have Satterthwaite's degrees of freedom."

    def build_blocks(self) -> list[Block]:
        inference = Paragraph(self._describe_inference())
        return [*self._build_covariance_blocks(), *super().build_blocks(), inference]

    def _build_coefficient_block(self) -> Table:
        block = super()._build_coefficient_block()
        if "df" not in block.frame:
            block.frame.insert(
                block.frame.columns.get_loc("t"),
                "df",
                self.fit.coefficient_table()["df"].to_numpy(),
            )
        return block

    def _create_random_effects_chart(self, group: str | None = None) -> Chart:
        frames = self.fit.random_effects
        names = list(frames) if group is None else [validate_choice("group", group, frames)]
        effects = {f"{k} | {name}": frames[name][k] for name in names for k in frames[name]}
        return create_random_effects_chart(effects)

    def charts(self) -> ChartFactories:
        random_charts: ChartFactories = {"random_effects": self._create_random_effects_chart}
        return super().charts() | (random_charts if self.fit.terms else {})


class MixedFitView(BaseMixedFitView[MixedFit]):
    def _create_residual_chart(self) -> Chart:
        fit = self.fit
        weights, residuals = fit.sample.weights, fit.observed - fit.fitted
        leverage, name = weights * fit.solution.prediction_variance, "Residual"
        if fit.scale > 0:
            one_minus_leverage = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
            residuals = residuals * np.sqrt(weights / one_minus_leverage) / fit.sigma
            name = "Standardized residual"
        labels = fit.sample.labels
        return create_residual_chart(fit.fitted, residuals, labels, leverage, residual_name=name)

    def charts(self) -> ChartFactories:
        return super().charts() | {"residuals": self._create_residual_chart}
