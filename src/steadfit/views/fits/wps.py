"""The view of a warped-plane spline."""

from functools import partial

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray
from steadfit.models.shape.estimation import format_p
from steadfit.models.wps.fit import WarpedPlaneFit
from steadfit.rendering.document import Block, Paragraph, Table
from steadfit.rendering.figures import Chart, ChartFactories
from steadfit.rendering.surface_plots import create_surface_charts
from steadfit.views.fits.shape import ShapeFitView
from steadfit.views.fits.surface_scene import build_plot_data

_MAX_INTERVAL_FRACTION = 0.8
_PENALTY_SOURCE_LABELS = {"auto": "chosen by REML", "gcv": "chosen by GCV"}


class WarpedPlaneFitView(ShapeFitView[WarpedPlaneFit]):
    def build_header_values(self) -> dict[str, object]:
        penalty_source = _PENALTY_SOURCE_LABELS.get(str(self.fit.options.pen), "given")
        return super().build_header_values() | {
            "Penalty on": f"{self.fit.penalty}, {penalty_source}"
        }

    def _compute_total_changes(self) -> list[FloatArray]:
        """Return each predictor's change in fit from first to last knot, per grid line."""
        fit = self.fit
        values = (
            fit.spline.parameters[fit.problem.grid.parameter_indices] * fit.problem.response.scale
        )
        return [values[-1] - values[0], values[:, -1] - values[:, 0]]

    def _describe_unbalanced_knots(self) -> list[str]:
        """Report predictors with most rows in one knot interval, as when they are skewed."""
        fit = self.fit
        messages = []
        for axis, knots in zip(fit.options.term.axes, fit.knots, strict=True):
            counts = np.histogram(fit.sample.evaluate_numeric(axis.predictor), knots)[0]
            if (
                len(knots) > 2
                and (fraction := counts.max() / counts.sum()) > _MAX_INTERVAL_FRACTION
            ):
                messages.append(
                    f"One interval between the knots of {axis.predictor.text} holds "
                    f"{fraction:.0%} of the rows, and the surface cannot bend within it. "
                    "Consider space='Q' or a logarithm, and check the extreme values."
                )
        return messages

    def build_blocks(self) -> list[Block]:
        fit = self.fit
        changes, unconstrained = self._compute_total_changes(), fit.unconstrained
        axes = {
            "direction": list(fit.directions.values()),
            "knots": [len(knots) for knots in fit.knots],
            "from": [knots[0] for knots in fit.knots],
            "to": [knots[-1] for knots in fit.knots],
            "least change": [change[np.abs(change).argmin()] for change in changes],
            "most change": [change[np.abs(change).argmax()] for change in changes],
        }
        note = "The change is that of the fit from one end to the other, with the other one fixed."
        note += "" if fit.link == "identity" else f" It is on the {fit.link} scale."
        test = fit.direction_statistics
        test_note = (
            f"Test of the stated directions: chi-squared {test.chisq:.3g} on {test.df:.3g} df, "
            f"{format_p(test.p)}. A small p means that the data contradict them."
        )
        columns = ["sse" if fit.is_gaussian else "deviance", "edf", "gcv"]
        fits = [(spline.sse, spline.edf, spline.gcv) for spline in (fit.spline, unconstrained)]
        comparison = pd.DataFrame(fits, ["monotone", "unconstrained"], columns)
        flat_notes = [
            Paragraph(
                f"The surface is flat in {name}: the data run level, or against the direction "
                f'"{direction}". Compare the unconstrained surface.'
            )
            for (name, direction), change in zip(fit.directions.items(), changes, strict=True)
            if not change.any()
        ]
        return [
            Table("Predictors", pd.DataFrame(axes, list(fit.directions)), note),
            Table(
                "With and without the order constraints",
                comparison,
                test_note if test.p >= 0 else "",
            ),
            *flat_notes,
            *map(Paragraph, self._describe_unbalanced_knots()),
            *(super().build_blocks() if fit.names else []),
        ]

    def _create_surface_chart(self, kind: str) -> Chart:
        fit = self.fit
        options, note = fit.inputs.options, ""
        if fit.design.rank:
            adjustment = (
                "" if options.family.is_proportion else ", and the rows are adjusted to match"
            )
            note = f" Covariates are held at their means{adjustment}."
        note += " The offset is zero." if options.offsets else ""
        return create_surface_charts(build_plot_data(fit), note, self.confidence)[kind]

    def charts(self) -> ChartFactories:
        kinds = ("surface", "contour", "slices")
        charts: ChartFactories = {kind: partial(self._create_surface_chart, kind) for kind in kinds}
        return charts | {"residuals": self._create_residual_chart}
