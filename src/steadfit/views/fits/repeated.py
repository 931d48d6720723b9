"""The view of a mixed model for repeated measures."""

from steadfit.design.levels import ClassVariable
from steadfit.models.effects import CovariateValues
from steadfit.models.lme.repeated_fit import RepeatedFit
from steadfit.rendering.diagnostic_plots import create_residual_chart
from steadfit.rendering.document import Block, Table
from steadfit.rendering.effect_plots import create_lsmeans_chart
from steadfit.rendering.figures import Chart, ChartFactories
from steadfit.views.fits.lme import BaseMixedFitView

# A larger correlation matrix is left to `residual_corr`.
_MAX_PRINTED_VISIT_COUNT = 12


class RepeatedFitView(BaseMixedFitView[RepeatedFit]):
    variance_title = "Variances"

    def build_header_values(self) -> dict[str, object]:
        first, *others = super().build_header_values().items()
        return dict([first, ("Repeated", self.fit.repeated), *others])

    def _build_covariance_blocks(self) -> list[Block]:
        fit, blocks = self.fit, super()._build_covariance_blocks()
        if len(parameters := fit.correlation_params):
            blocks.append(Table("Correlation parameters", parameters.to_frame()))
        correlations = fit.residual_corr
        is_identity = fit.repeated_term.formula.structure == "diag"
        if correlations.shape[1] <= _MAX_PRINTED_VISIT_COUNT and not is_identity:
            table = correlations.round(3).astype(object).where(correlations.notna(), None)
            blocks.append(Table("Residual correlations", table.rename_axis(columns=None)))
        return blocks

    def _create_residual_chart(self) -> Chart:
        fit = self.fit
        return create_residual_chart(
            fit.fitted,
            fit.conditional_residuals,
            fit.sample.labels,
            residual_name="Standardized conditional residual",
        )

    def _find_fixed_visit(self) -> ClassVariable | None:
        """Return the class variable of the fixed effects that is the visit, if there is one."""
        key = self.fit.repeated_term.formula.visit.key
        return next((v for v in self.fit.design.layout.classes if v.key == key), None)

    def _create_lsmeans_chart(self, term: str, at: CovariateValues = None) -> Chart:
        """Put the visit on the x axis, in time order."""
        table, fixed_visit = (
            self.fit.lsmeans(term, at=at, alpha=self.fit.limit_alpha),
            self._find_fixed_visit(),
        )
        visit = self.fit.repeated_term.visit
        if fixed_visit and visit and fixed_visit.name in table.index.names:
            name, ranks = fixed_visit.name, {level: k for k, level in enumerate(visit.levels)}
            if table.index.nlevels > 1:
                table = table.reorder_levels([name, *(n for n in table.index.names if n != name)])
            row_ranks = table.index.get_level_values(0).map(ranks).to_numpy(int)
            table = table.iloc[row_ranks.argsort(kind="stable")]
        return create_lsmeans_chart(table, term, self._lsmeans_label, self.confidence)

    def _find_profile_term(self) -> str | None:
        """Return the visit, crossed with the first class that interacts with it, such as arm."""
        if (visit := self._find_fixed_visit()) is None:
            return None
        effects = [effect for effect in self.fit.design.layout.terms if len(effect.classes) == 2]
        partners = [v for e in effects if visit in e.classes for v in e.classes if v is not visit]
        return f"{visit.name}:{partners[0].name}" if partners else visit.name

    def charts(self) -> ChartFactories:
        charts = super().charts() | {"residuals": self._create_residual_chart}
        if (profile := self._find_profile_term()) is None:
            return charts
        charts["lsmeans"] = lambda term=profile, at=None: self._create_lsmeans_chart(term, at)
        return {"lsmeans": charts["lsmeans"]} | charts
