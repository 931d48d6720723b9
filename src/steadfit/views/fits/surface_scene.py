"""Construction of the inputs of the surface plots."""

from functools import partial
from typing import Any

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.inference.wald import compute_critical_value
from steadfit.models.wps.fit import WarpedPlaneFit
from steadfit.models.wps.spline import SplineSurface
from steadfit.prediction.response_limits import compute_mean_limits
from steadfit.rendering.surface_plots import LevelOffsets, Surface, SurfacePlotData


def build_plot_data(fit: WarpedPlaneFit) -> SurfacePlotData:
    """Return the surfaces on the scale of the response, at zero offset."""
    grid, (first, second) = fit.problem.grid, fit.shape_predictors
    return SurfacePlotData(
        names=(
            first.text,
            second.text,
            fit.inputs.response.event or fit.design.formula.response.text,
        ),
        knots=grid.knots,
        signs=grid.signs,
        predictors=(fit.sample.evaluate_numeric(first), fit.sample.evaluate_numeric(second)),
        labels=fit.sample.labels,
        get_surface=lambda is_constrained: _build_surface(
            fit, fit.spline if is_constrained else fit.unconstrained
        ),
        compute_limits=partial(_compute_limits, fit),
    )


def _compute_limits(
    fit: WarpedPlaneFit, first: FloatArray, second: FloatArray
) -> tuple[FloatArray, FloatArray]:
    points, options = fit.spline.locate_at_covariate_means(first, second), fit.inputs.options
    values = fit.problem.predict_values(points, fit.spline.parameters)
    multiplier = float(compute_critical_value(fit.estimates.df, fit.limit_alpha))
    low, high = fit.limits.compute_limits(points, values, multiplier)
    return compute_mean_limits(options.family, options.link, (low + high) / 2, (high - low) / 2)


def _evaluate_surface(spline: SplineSurface, first: FloatArray, second: FloatArray) -> FloatArray:
    points = spline.locate_at_covariate_means(first, second)
    eta = spline.problem.predict_values(points, spline.parameters)
    return spline.inputs.options.link.compute_mean(eta)


def _build_surface(fit: WarpedPlaneFit, spline: SplineSurface) -> Surface:
    family, link = fit.inputs.options.family, fit.inputs.options.link
    evaluate, response = partial(_evaluate_surface, spline), fit.observed
    if not family.is_proportion:
        adjusted = evaluate(*map(fit.sample.evaluate_numeric, fit.shape_predictors))
        # A positive response keeps its ratio to the fit, and any other its difference.
        response = (
            response + adjusted - spline.fitted
            if family.is_gaussian
            else response * adjusted / spline.fitted
        )
    classes = {
        variable.name: _compute_level_offsets(spline, k)
        for k, variable in enumerate(spline.design.layout.classes)
    }

    @np.errstate(all="ignore")
    def apply_shift(means: FloatArray, shift: Any) -> FloatArray:
        return link.compute_mean(link.compute_predictor(means) + shift)

    return Surface(evaluate, response, classes, apply_shift, not family.is_proportion)


def _compute_level_offsets(spline: SplineSurface, class_index: int) -> LevelOffsets:
    """Compute each level's shift: its rows' weighted mean of the terms containing the variable."""
    problem, design, layout = spline.problem, spline.design, spline.design.layout
    variable = layout.classes[class_index]
    contains_variable = np.array([variable in effect.classes for effect in layout.effects])
    column_mask = contains_variable[layout.effect_indices[~design.aliased]]
    effects = (
        design.x[:, column_mask] - problem.means[column_mask]
    ) @ problem.compute_coefficients(spline.parameters)[column_mask]
    codes, level_count = variable.encode_rows(design.sample), len(variable.levels)
    totals = np.bincount(codes, problem.weights, level_count)
    present = np.flatnonzero(totals)
    shifts = np.bincount(codes, problem.weights * effects, level_count)[present] / totals[present]
    return LevelOffsets(
        [variable.levels[k] for k in present], shifts, np.searchsorted(present, codes)
    )
