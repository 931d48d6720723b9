"""The view of a linear model."""

import pandas as pd

from steadfit.models.lm import LinearFit
from steadfit.rendering.diagnostic_plots import create_residual_chart
from steadfit.rendering.document import Block, Table
from steadfit.rendering.figures import Chart, ChartFactories
from steadfit.views.fits.effects import EffectsFitView
from steadfit.views.fits.robust import build_cluster_advice, describe_covariance


class LinearFitView(EffectsFitView[LinearFit]):
    def build_blocks(self) -> list[Block]:
        anova = self.fit.overall_anova()
        cells = anova.to_numpy(object)
        cells[1:, 3:], cells[2, 2] = None, None
        table = pd.DataFrame(cells, anova.index, anova.columns, dtype=object)
        note = "" if self.fit.robust is None else "F is the robust Wald test of all terms."
        advice = build_cluster_advice(self.fit.robust, self.fit.estimates)
        return [*advice, Table("Analysis of variance", table, note), *super().build_blocks()]

    def build_header_values(self) -> dict[str, object]:
        covariance = describe_covariance(self.fit.robust, self.fit.estimates)
        return super().build_header_values() | covariance

    def _create_residual_chart(self) -> Chart:
        fit = self.fit
        table = fit.influence(dfbetas=False)
        residuals, name = table["standardized"], "Standardized residual"
        if not fit.scale > 0:
            residuals, name = fit.resid, "Residual"
        labels = fit.sample.labels
        return create_residual_chart(
            fit.fitted, residuals, labels, table["leverage"], residual_name=name
        )

    def charts(self) -> ChartFactories:
        return super().charts() | {"residuals": self._create_residual_chart}
