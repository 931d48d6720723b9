"""What the views of `wps` and `cgam` share."""

from typing import TypeVar

from steadfit.arrays import FloatArray
from steadfit.models.shape.fit import ShapeFit
from steadfit.rendering.diagnostic_plots import create_residual_chart
from steadfit.rendering.figures import Chart
from steadfit.solvers.penalized.irls import compute_working_values
from steadfit.views.fits.effects import EffectsFitView

ShapeFitT = TypeVar("ShapeFitT", bound=ShapeFit)


class ShapeFitView(EffectsFitView[ShapeFitT]):
    def build_header_values(self) -> dict[str, object]:
        inputs = self.fit.inputs
        extra = {
            "Probability of": inputs.response.event,
            "Theta": self.fit.theta,
            "Offset": " + ".join(item.text for item in inputs.options.offsets),
        }
        first, *others = super().build_header_values().items()
        return dict([first, *(item for item in extra.items() if item[1]), *others])

    @property
    def _link_scale_label(self) -> str:
        """The response's name, with the link around it unless that is the identity."""
        fit = self.fit
        name = fit.inputs.response.event or fit.design.formula.response.text
        return name if fit.link == "identity" else f"{fit.link}({name})"

    @property
    def _lsmeans_label(self) -> str:
        return f"LS-mean of {self._link_scale_label}"

    def _compute_working_residuals(self) -> FloatArray:
        fit, offset = self.fit, self.fit.likelihood.offset
        response = compute_working_values(fit.likelihood, fit.optimum.eta)[0]
        return response - fit.optimum.eta + (0.0 if offset is None else offset)

    def _create_residual_chart(self) -> Chart:
        fit = self.fit
        name = "Weighted residual" if fit.sample.is_weighted else "Residual"
        return create_residual_chart(
            fit.fitted,
            fit.resid_deviance,
            fit.sample.labels,
            residual_name=name if fit.is_gaussian else "Deviance residual",
            is_binary=fit.inputs.has_binary_counts,
        )
