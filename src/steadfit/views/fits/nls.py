"""The view of a nonlinear least-squares fit."""

import numpy as np
import pandas as pd

from steadfit.inference.wald import compute_critical_value
from steadfit.models.nls.fit import CurveFit
from steadfit.rendering.curve_plots import create_curve_chart
from steadfit.rendering.diagnostic_plots import create_residual_chart
from steadfit.rendering.figures import Chart, ChartFactories
from steadfit.solvers import tape
from steadfit.views.fits.coefficients import CoefficientFitView

CURVE_POINT_COUNT = 400


class CurveFitView(CoefficientFitView[CurveFit]):
    def _create_residual_chart(self) -> Chart:
        fit = self.fit
        weights = fit.sample.weights
        leverage = weights * fit.compute_unit_errors(fit.problem.data) ** 2
        residuals, name = fit.observed - fit.fitted, "Residual"
        if fit.scale > 0:
            one_minus_leverage = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
            residuals = residuals * np.sqrt(weights / (fit.scale * one_minus_leverage))
            name = "Standardized residual"
        labels = fit.sample.labels
        return create_residual_chart(fit.fitted, residuals, labels, leverage, residual_name=name)

    @property
    def _predictor(self) -> str | None:
        """The name of the curve's only input column if it is numeric, else None."""
        columns = self.fit.sample.columns
        inputs = self.fit.specification.curve.inputs
        names = list({name for source in inputs for name in source.names if name in columns})
        return names[0] if len(names) == 1 and columns[names[0]].kind == "number" else None

    def _create_curve_chart(self) -> Chart:
        fit = self.fit
        name, model = str(self._predictor), fit.specification
        x = fit.sample.get_column(name)
        # Use a logarithmic axis if x spans over two orders of magnitude and is right-skewed.
        is_log = bool(x.min() > 0 and x.max() > 100 * x.min() and np.median(x) < x.max() / 8)
        grid = (np.geomspace if is_log else np.linspace)(x.min(), x.max(), CURVE_POINT_COUNT)
        grid_sample = fit.sample.select_new_rows({name: grid}, [name])
        # An input may be NaN between observed values, which leaves a gap in the line.
        data = np.array([item.evaluate(grid_sample) + 0 * grid for item in model.curve.inputs])
        curve = tape.evaluate_curve(model.curve.tape, fit.estimates.values, data)
        with np.errstate(all="ignore"):
            margin = (
                compute_critical_value(fit.df_resid, fit.limit_alpha)
                * fit.sigma
                * fit.compute_unit_errors(data)
            )
        rows = pd.DataFrame({"x": x, "y": fit.observed}, fit.sample.labels)
        return create_curve_chart(
            rows,
            grid,
            curve,
            margin,
            (name, model.response.text),
            is_log=is_log,
            confidence=self.confidence,
        )

    def charts(self) -> ChartFactories:
        curve = {} if self._predictor is None else {"curve": self._create_curve_chart}
        return {**curve, "residuals": self._create_residual_chart}
