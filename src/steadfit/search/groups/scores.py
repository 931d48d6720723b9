"""Residuals on a common scale, and the measures that each kind of response supports."""

import numpy as np
import pandas as pd
from scipy import special

from steadfit.arrays import FloatArray
from steadfit.search.detection.scores import estimate_resolution
from steadfit.search.groups.heterogeneity import GroupMeasure
from steadfit.search.groups.measures import (
    Nesting,
    measure_event_level,
    measure_level,
    measure_spread,
)
from steadfit.search.groups.residuals import RowModel

_MIN_VISIT_SIZE = 20  # Fewer rows do not estimate a visit's own scale.
_MIN_PROBABILITY = 1e-15  # Near the rounding error of one minus a tail probability.
_RELATIVE_ROUNDING_ERROR = 1e-10


def measure_residuals(rows: RowModel, nesting: Nesting, seed: int) -> dict[str, GroupMeasure]:
    """Return the level of each group, and its spread unless the response is binary."""
    uniforms = _draw_uniforms(rows, nesting, seed)
    if not rows.family.is_discrete:
        residuals = _compute_continuous_residuals(rows, uniforms)
        if not residuals.any():
            return {}
        spread = measure_spread(residuals, nesting)
        return {"level": measure_level(residuals, nesting, spread), "spread": spread}
    trials = rows.weights if rows.family.is_proportion else None
    events, expected = rows.observed * rows.weights, rows.expected * rows.weights
    level = measure_event_level(events, expected, trials, nesting)
    if trials is not None and trials.max() <= 1:
        return {"level": level}
    shifts = np.nan_to_num(level.estimates)[nesting.row_groups]
    residuals = _compute_quantile_residuals(rows, shifts, uniforms)
    return {"level": level, "spread": measure_spread(residuals, nesting)}


def _draw_uniforms(rows: RowModel, nesting: Nesting, seed: int) -> FloatArray:
    """Assign the draws in the order of the rows' values, which the file's order cannot change."""
    order = np.lexsort((rows.expected.astype(np.float32), rows.observed, nesting.row_groups))
    uniforms = np.empty(len(order))
    uniforms[order] = np.random.default_rng(seed).random(len(order))
    return uniforms


def _compute_continuous_residuals(rows: RowModel, uniforms: FloatArray) -> FloatArray:
    """Return Pearson residuals, scaled by visit, or zeros if the fit is exact."""
    residuals = rows.observed - rows.expected
    if np.abs(residuals).max() <= _RELATIVE_ROUNDING_ERROR * np.abs(rows.observed).max():
        return np.zeros(len(residuals))
    # Spread a rounded response over its interval, or chance ties would look like a small spread.
    if (resolution := estimate_resolution(rows.observed)) is not None:
        residuals = residuals + (uniforms - 0.5) * resolution
    residuals = residuals * np.sqrt(rows.weights / rows.family.compute_variance(rows.expected))
    if rows.times is None:
        return np.asarray(residuals)
    visits, magnitudes = pd.factorize(rows.times)[0], np.abs(residuals)
    sizes = np.bincount(visits)
    scales = pd.Series(magnitudes).groupby(visits).median().to_numpy()
    overall = np.median(magnitudes) or magnitudes.mean()
    scales = np.where((sizes >= _MIN_VISIT_SIZE) & (scales > 0), scales, overall)
    return np.asarray(residuals / scales[visits])


@np.errstate(all="ignore")
def _compute_quantile_residuals(
    rows: RowModel, shifts: FloatArray, uniforms: FloatArray
) -> FloatArray:
    """Randomized quantile residuals (Dunn and Smyth 1996), given each group's own level."""
    if rows.family.is_proportion:
        means = special.expit(special.logit(rows.expected) + shifts)
    else:
        means = rows.expected * np.exp(shifts)
    if rows.is_survival:
        # The survival probability at an event is uniform, and below its value at a censoring.
        probabilities = np.exp(-means) * np.where(rows.observed > 0, 1.0, uniforms)
    else:
        at_most, at_least = rows.family.compute_tails(rows.observed, means, rows.weights)
        probabilities = uniforms * at_most + (1 - uniforms) * (1 - at_least)
    probabilities = np.where(np.isnan(probabilities), uniforms, probabilities)
    return np.asarray(special.ndtri(np.clip(probabilities, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)))
