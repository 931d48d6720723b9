"""The views of a reduced monotonic regression and of its bootstrap."""

from dataclasses import replace

import numpy as np
import pandas as pd

from steadfit.arrays import IntArray
from steadfit.errors import format_list
from steadfit.models.redmon.bootstrap import StepBootstrap
from steadfit.models.redmon.fit import StepFit
from steadfit.rendering.document import Block, KeyValueTable, Paragraph, Table
from steadfit.rendering.figures import Chart, ChartFactories
from steadfit.rendering.step_plots import (
    StepFunction,
    StepPoints,
    create_elimination_chart,
    create_step_chart,
)
from steadfit.rendering.survival_plots import create_survival_chart
from steadfit.solvers.step_levels import LevelFit
from steadfit.validation import validate_boolean
from steadfit.views.base import View
from steadfit.views.fits.base import FitView

_MAX_LISTED_CUTS = 20
# Single events show no risk or rate, so the plot pools them into at most this many points.
_MAX_POINT_COUNT = 40
_MAX_UNPOOLED_POINT_COUNT = 15  # The values of a designed experiment, such as its doses.
_MIN_EVENTS_PER_POINT = 5


class StepFitView(FitView[StepFit]):
    def build_header_values(self) -> dict[str, object]:
        fit, estimate, data = self.fit, self.fit.estimate, self.fit.estimate.data
        direction_source = "chosen from the data" if fit.method == "best" else "as given"
        p_value_bound = f"{fit.pvalue:.2g} or less" if fit.pvalue == fit.min_pvalue else None
        model = {
            "Family": None if fit.is_gaussian else fit.family,
            "Event": data.response.event,
            "Offset": " + ".join(item.text for item in data.offsets),
            "Adjusted for": data.design and data.design.formula.text,
        }
        levels = f"{len(estimate.level_starts):,} of "
        levels += f"{len(estimate.selection.path.levels.means):,} isotonic"
        return (
            super().build_header_values()
            | {label: value for label, value in model.items() if value}
            | {
                "Direction": f"{fit.direction} ({direction_source})",
                "Levels": levels,
                "Alpha": f"{fit.alpha:.3g}" + (" (implied by sls)" if fit.options.sls else ""),
                "Level to stay (sls)": f"{fit.sls:.3g}",
                "Null distribution": fit.null,
                "p-value": p_value_bound or fit.pvalue,
            }
        )

    def build_blocks(self) -> list[Block]:
        fit, data = self.fit, self.fit.estimate.data
        note = (
            "The p-value tests for a trend, and allows for the choice of the steps. Standard "
            "errors of the means would not, so none are shown: use the bootstrap."
        )
        levels = fit.levels
        blocks: list[Block] = [Table("Levels", levels, note)]
        texts = [self._describe_cuts()]
        if data.family.contrast_name in levels:
            text = f"{data.family.contrast_name} compares each level with level "
            text += str(fit.reference_level)
            is_adjusted = data.design is not None
            texts.append(text + (", adjusted; mean is unadjusted." if is_adjusted else "."))
        if fit.step_predictor.has_missing_level:
            texts.append(
                f"Level {len(levels)} holds the rows without {fit.source.text}. It is not part of "
                "the trend or its test."
            )
        if fit.null != fit.options.null:
            texts.append(
                "These rows are too few, or their frequencies too large, to permute. The normal "
                "null was used: the error rate and the p-value assume Gaussian level means."
            )
        blocks += map(Paragraph, texts)
        return blocks + ([] if data.design is None else [Table("Covariates", fit.adjustment)])

    def _describe_cuts(self) -> str:
        estimate, name, cuts = self.fit.estimate, self.fit.source.text, self.fit.cuts
        if not len(cuts):
            return f"No step in {name} is significant, so the fit is flat."
        listed_cuts, classes = cuts[:_MAX_LISTED_CUTS], estimate.data.axis.classes
        if classes is None:
            # Printed exactly: a rounded cut would disagree with `predict` between the two values.
            texts = [repr(cut).removesuffix(".0") for cut in listed_cuts.tolist()]
        else:
            texts = [repr(classes[int(np.ceil(cut))]) for cut in listed_cuts]
        texts += [f"{len(cuts) - len(listed_cuts):,} more"] if len(cuts) > len(listed_cuts) else []
        cut_list = format_list(texts, len(texts))
        if classes is not None:
            return f"A new level begins at {name} = {cut_list}."
        return f"The fit steps at {name} = {cut_list}. A value on a cut belongs to the next level."

    def _build_step_function(self, fit: LevelFit, starts: IntArray) -> StepFunction:
        estimate, rows = self.fit.estimate, self.fit.estimate.problem.ordered.rows
        edges = np.r_[rows.x[0], rows.compute_cuts(starts), rows.x[-1]]
        if estimate.data.axis.classes is not None:
            edges[[0, -1]] += -0.5, 0.5
        return StepFunction(edges, estimate.compute_level_means(fit)[: len(starts)])

    def _build_points(self) -> StepPoints:
        """Return the working responses, from which the offset and the covariates are removed."""
        estimate, rows = self.fit.estimate, self.fit.estimate.reduced.working_rows
        x, labels = estimate.data.x, self.fit.sample.labels
        row_x = np.where(x < np.inf, x, np.nan)
        if not estimate.data.family.has_fixed_scale:
            y = np.empty(len(x))
            y[estimate.sort_order] = rows.scaling.inverse_transform(rows.y)
            return StepPoints(row_x, labels, y)
        rows = rows.select_rows(slice(len(estimate.problem.ordered.rows.x)))
        starts, event_count = rows.ties.starts, rows.weights @ rows.y
        point_count = int(np.clip(event_count / _MIN_EVENTS_PER_POINT, 4, _MAX_POINT_COUNT))
        if len(starts) > _MAX_UNPOOLED_POINT_COUNT:
            # Equal shares of the rows and of the events, so that both ends are resolved.
            ties = rows.ties
            shares = ties.weights / ties.weights.sum()
            shares += ties.weights * ties.means / (event_count or 1.0)
            groups = ((np.cumsum(shares) - shares) * point_count / shares.sum()).astype(np.int64)
            starts = starts[np.unique(groups, return_index=True)[1]]
        weights = np.add.reduceat(rows.weights, starts)
        means = (np.add.reduceat(rows.weights * v, starts) / weights for v in (rows.y, rows.x))
        return StepPoints(row_x, labels, *means)

    def _describe_mean(self) -> str:
        data = self.fit.estimate.data
        name = data.formula.response.text
        if data.family.is_survival:
            name = "relative hazard"
        elif data.family.distribution.is_proportion:
            name = f"risk of {data.response.event}"
        elif data.offsets and not self.fit.is_gaussian:
            name = f"rate of {name}"
        return name if data.design is None else f"adjusted {name}"

    def _create_step_chart(self, band: StepBootstrap | bool = False) -> Chart:
        fit, estimate = self.fit, self.fit.estimate
        if not isinstance(band, StepBootstrap) and validate_boolean("band", band):
            band = fit.bootstrap()
        isotonic, predictor = estimate.selection.isotonic, fit.step_predictor
        return create_step_chart(
            self._build_points(),
            self._build_step_function(isotonic, isotonic.levels.starts),
            self._build_step_function(estimate.reduced, estimate.level_starts),
            names=(fit.source.text, self._describe_mean()),
            band=(band.band, 1 - band.alpha) if isinstance(band, StepBootstrap) else None,
            classes=predictor.axis.classes,
            missing_height=predictor.means[-1] if predictor.has_missing_level else None,
        )

    def _create_elimination_chart(self) -> Chart:
        estimate = self.fit.estimate
        log_p, level_count = estimate.selection.path.log_p, len(estimate.level_starts)
        return create_elimination_chart(log_p, estimate.log_sls, level_count)

    def _create_survival_chart(self) -> Chart:
        fit, levels = self.fit, self.fit.levels
        names = {
            level: "missing" if pd.isna(low) else _format_range(low, high)
            for level, low, high in zip(levels.index, levels["x_min"], levels["x_max"], strict=True)
        }
        names = {level: f"{level}: {name}" for level, name in names.items()}
        table = fit.survival().rename(index=names, level="level")
        description = (
            "The Kaplan-Meier curve of each level, unadjusted. The levels were chosen from these "
            "data, so their curves tend to lie further apart than they would in new data."
        )
        time_name = fit.estimate.data.formula.response.arguments[0].text
        table = table.rename_axis([fit.source.text, "time"])
        return replace(create_survival_chart(table, time_name), description=description)

    def charts(self) -> ChartFactories:
        charts: ChartFactories = {"steps": self._create_step_chart}
        if self.fit.estimate.data.family.is_survival:
            charts["survival"] = self._create_survival_chart
        return charts | {"path": self._create_elimination_chart} | super().charts()


def _format_range(low: object, high: object) -> str:
    texts = (f"{end:.6g}" if isinstance(end, float) else str(end) for end in (low, high))
    return " to ".join(dict.fromkeys(texts))


class StepBootstrapView(View):
    title = "Bootstrap of the steps"
    formula = ""

    def __init__(self, bootstrap: StepBootstrap) -> None:
        self.bootstrap = bootstrap

    def build_body(self) -> list[Block]:
        bootstrap = self.bootstrap
        proportions = {
            f"Share {name}": proportion for name, proportion in bootstrap.directions.items()
        }
        cuts = bootstrap.cuts.reset_index()
        note = (
            "Nearby: between the middle rows of the two levels. The limits hold "
            f"{100 * (1 - bootstrap.alpha):g}% of those cuts."
        )
        return [
            KeyValueTable({"Resamples": bootstrap.resamples} | proportions),
            Table("Number of levels", bootstrap.levels.to_frame()),
            Table("Cuts", cuts.set_axis(pd.RangeIndex(1, len(cuts) + 1, name="step")), note),
        ]
