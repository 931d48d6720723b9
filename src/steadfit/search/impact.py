"""The effect of removing the flagged rows on the estimates and the tests."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from steadfit.models.coefficients import CoefficientFit
from steadfit.search.adapters.base import Adapter, FitT
from steadfit.search.adapters.capabilities import ImpactRow, SupportsImpactRows, SupportsTermTests
from steadfit.search.detection import thresholds
from steadfit.search.engine.model import WarmStartT


def compute_coefficient_impact(adapter: Adapter[FitT, WarmStartT], clean_fit: FitT) -> pd.DataFrame:
    """Compare each coefficient, then any further quantities of the model, between the two fits."""
    fit, rows, clean_errors = adapter.fit, {}, {}
    if isinstance(fit, CoefficientFit) and isinstance(clean_fit, CoefficientFit):
        estimates, clean_estimates, clean_errors = fit.params, clean_fit.params, clean_fit.bse
        shifts = (clean_estimates - estimates) / fit.bse.where(fit.bse > 0)
        values = map(ImpactRow, estimates, clean_estimates, fit.pvalues, clean_fit.pvalues, shifts)
        rows = dict(zip(estimates.index, values, strict=True))
    if isinstance(adapter, SupportsImpactRows):
        rows |= adapter.compute_impact_rows(clean_fit)
    index = pd.Index(list(rows), name="coefficient")
    table = pd.DataFrame(list(rows.values()), index, list(ImpactRow._fields), dtype=float)
    table["sign_changes"] = np.sign(table["estimate"]) * np.sign(table["clean_estimate"]) < 0
    table = _add_significance_changes(table)
    return table.assign(size_changes=_find_size_changes(table, clean_errors))


def compute_term_impact(adapter: Adapter[FitT, WarmStartT], clean_fit: FitT) -> pd.DataFrame | None:
    """Compare the tests by term between the two fits, or return None if there are none."""
    fit = adapter.fit
    if not isinstance(adapter, SupportsTermTests) or (p_values := adapter.test_terms(fit)).empty:
        return None
    table = pd.DataFrame({"p": p_values, "clean_p": adapter.test_terms(clean_fit)})
    return _add_significance_changes(table)


def _find_size_changes(table: pd.DataFrame, clean_errors: Mapping[str, float]) -> pd.Series:
    """Mark the significant effects whose change is large relative to their size and error."""
    change = (table["clean_estimate"] - table["estimate"]).abs()
    size = table[["estimate", "clean_estimate"]].abs().max(axis=1)
    # Outliers inflate the standard errors of the full fit, so use those of the clean fit.
    errors = pd.Series(clean_errors, dtype=float).reindex(table.index).fillna(0.0)
    is_significant = table[["p", "clean_p"]].min(axis=1) < thresholds.SIGNIFICANCE_LEVEL
    is_large = change > thresholds.MIN_RELATIVE_CHANGE * size
    return is_significant & is_large & (change > thresholds.MIN_STANDARDIZED_CHANGE * errors)


def _add_significance_changes(table: pd.DataFrame) -> pd.DataFrame:
    p_values = table[["p", "clean_p"]].to_numpy()
    is_significant = p_values < thresholds.SIGNIFICANCE_LEVEL
    has_changed = (is_significant[:, 0] != is_significant[:, 1]) & ~np.isnan(p_values).any(axis=1)
    return table.assign(significance_changes=has_changed)
