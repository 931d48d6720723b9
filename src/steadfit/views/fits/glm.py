"""The view of a generalized linear model."""

from steadfit.models.glm.fit import GLMFit
from steadfit.rendering.diagnostic_plots import create_residual_chart
from steadfit.rendering.document import Block, Paragraph, Table
from steadfit.rendering.figures import Chart, ChartFactories
from steadfit.views.fits.effects import EffectsFitView
from steadfit.views.fits.robust import build_cluster_advice, describe_covariance


class GLMFitView(EffectsFitView[GLMFit]):
    def build_anova_block(self, type: int | str = 3) -> Table:
        block = super().build_anova_block(type)
        options = self.fit.options
        test = "penalized likelihood ratio" if options.is_firth else "likelihood ratio"
        test = test if options.robust is None else "robust Wald statistic"
        return Table(f"{block.title}, by {test}", block.frame, block.note)

    def _build_test_blocks(self) -> list[Block]:
        # Under separation the Wald tests are undefined, and with Firth's penalty they are poor.
        fit = self.fit
        needs_lr_tests = fit.solution.separation is not None or fit.has_profile_summary
        if needs_lr_tests and fit.design.layout.terms:
            return [self.build_anova_block()]
        return super()._build_test_blocks()

    def build_header_values(self) -> dict[str, object]:
        fit = self.fit
        extra = {
            "Probability of": fit.response.event,
            "Offset": " + ".join(item.text for item in fit.options.offsets),
        }
        values = super().build_header_values()
        if fit.has_binary_counts and fit.options.fixed_dispersion is not None:
            del values[fit.statistics["dispersion"]]  # It does not estimate a dispersion here.
        if fit.options.is_firth:
            values["Method"] = "Firth's penalized likelihood"
            values["Penalized log-likelihood"] = fit.penalized_llf
        if fit.options.estimates_theta:
            values |= {"Theta": fit.theta, "SE of theta": fit.theta_se}
        elif fit.theta is not None:
            values["Theta, fixed"] = fit.theta
        values |= describe_covariance(fit.options.robust, fit.estimates)
        first, *others = values.items()
        return dict([first, *(item for item in extra.items() if item[1]), *others])

    def build_blocks(self) -> list[Block]:
        fit = self.fit
        blocks = [*build_cluster_advice(fit.options.robust, fit.estimates), *super().build_blocks()]
        if fit.ratio_name is not None and len(ratios := fit.reported_ratios):
            limits = "profile limits" if fit.has_profile_summary else "limits"
            title = (
                f"{fit.ratio_name.replace('_', ' ').capitalize()}s, with {self.confidence} {limits}"
            )
            has_reference_coding = all(
                item.coding in ("reference", "glm") for item in fit.design.layout.classes
            )
            note = (
                ""
                if has_reference_coding
                else "These follow the coding. pairwise() compares two levels."
            )
            blocks.append(Table(title, ratios.rename_axis(None), note))
        warning = fit.describe_overdispersion()
        return [Paragraph(warning, is_warning=True), *blocks] if warning else blocks

    @property
    def _lsmeans_label(self) -> str:
        return f"LS-mean, {self.fit.link} scale"

    def _create_residual_chart(self) -> Chart:
        fit = self.fit
        table = fit.influence()
        residuals, name = table["standardized"], "Standardized deviance residual"
        if residuals.isna().all():
            residuals, name = fit.resid_deviance, "Deviance residual"
        leverage = table["leverage"] if table["leverage"].notna().any() else None
        return create_residual_chart(
            fit.fitted,
            residuals,
            fit.sample.labels,
            leverage,
            fitted_name="Fitted mean",
            residual_name=name,
            is_binary=fit.has_binary_counts,
        )

    def charts(self) -> ChartFactories:
        return super().charts() | {"residuals": self._create_residual_chart}
