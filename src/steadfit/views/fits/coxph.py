"""The view of a Cox model."""

from typing import Any

import pandas as pd

from steadfit.errors import format_list
from steadfit.models.coxph.fit import CoxFit
from steadfit.models.coxph.outcome import SurvArguments
from steadfit.rendering import survival_plots
from steadfit.rendering.document import Block, Table
from steadfit.rendering.figures import Chart, ChartFactories
from steadfit.solvers.cox.proportionality import transform_event_times
from steadfit.solvers.status import Status
from steadfit.views.fits.effects import EffectsFitView
from steadfit.views.fits.robust import describe_covariance

TIME_SCALE_LABELS = {
    "km": "1 - Kaplan-Meier",
    "rank": "rank of time",
    "identity": "time",
    "log": "log time",
}


class CoxFitView(EffectsFitView[CoxFit]):
    def build_header_values(self) -> dict[str, object]:
        values, strata = super().build_header_values(), self.fit.problem.strata
        if strata.columns:
            values["Strata"] = f"{len(strata.cells):,}, by {format_list(strata.columns)}"
        values |= describe_covariance(self.fit.problem.options.robust, self.fit.estimates)
        offset = self.fit.problem.options.offset
        return values if offset is None else values | {"Offset": offset}

    def _build_test_blocks(self) -> list[Block]:
        fit = self.fit
        ph_table = fit.ph_test().rename_axis(columns=None)
        note = (
            f"{'Robust score' if fit.cluster else 'Score'} tests for a drift along "
            f"{TIME_SCALE_LABELS['km']} (transform km), with "
            f"{fit.ties} ties. A small p means that the hazard ratio changes with time."
        )
        ratios = fit.hazard_ratios(fit.limit_alpha).drop(columns="p").rename_axis(None)
        return [
            Table(f"Hazard ratios, with {self.confidence} limits", ratios),
            Table("Tests that all coefficients are zero", fit.global_tests()),
            *super()._build_test_blocks(),
            Table("Proportional hazards", ph_table, note),
        ]

    def build_blocks(self) -> list[Block]:
        return super().build_blocks() if self.fit.names else []

    def _create_residual_chart(self) -> Chart:
        fit = self.fit
        leverage = fit.baseline.compute_leverage() / fit.sample.freq
        return survival_plots.create_deviance_chart(
            fit.fitted,
            fit.compute_scaled_residuals(),
            fit.problem.event,
            leverage,
            fit.sample.labels,
        )

    def _create_survival_chart(self, new: Any = None) -> Chart:
        time = SurvArguments.from_response(self.fit.design.formula.response).time.text
        curves = self.fit.survival(new, alpha=self.fit.limit_alpha)
        return survival_plots.create_survival_chart(curves, time, self.confidence)

    def _create_schoenfeld_chart(self, transform: str = "km") -> Chart:
        fit = self.fit
        transform, problem = fit.validate_transform(transform), fit.problem
        rows, times, residuals = fit.baseline.compute_schoenfeld_residuals()
        transformed = transform_event_times(
            problem.data, problem.sets, transform, problem.data.count
        )
        event_weights = fit.sample.total_weights[rows]
        root = fit.solution.root  # The scaling is the inverse information, even with clusters.
        slopes = residuals @ root @ (problem.to_coded @ root).T * event_weights.sum()
        names, labels = fit.design.kept_names, fit.sample.labels[rows]
        scaled = pd.DataFrame(fit.estimates.values + slopes, labels, names)
        return survival_plots.create_schoenfeld_chart(
            transformed[times], scaled, event_weights, TIME_SCALE_LABELS[transform]
        )

    def charts(self) -> ChartFactories:
        fit = self.fit
        charts: ChartFactories = {
            "residuals": self._create_residual_chart,
            "survival": self._create_survival_chart,
        }
        if fit.df_model and fit.solution.status == Status.CONVERGED:
            charts["hazard_ratios"] = lambda: survival_plots.create_hazard_ratio_chart(
                fit.hazard_ratios(fit.limit_alpha), self.confidence
            )
            charts["proportionality"] = self._create_schoenfeld_chart
        return charts
