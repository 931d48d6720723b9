"""The adapter of a shape-constrained additive model."""

import math
from collections.abc import Mapping

import numpy as np

from steadfit.models.cgam import AdditiveFit
from steadfit.search.adapters.capabilities import ImpactRow, SupportsImpactRows
from steadfit.search.adapters.shape.adapter import ShapeAdapter


class AdditiveAdapter(ShapeAdapter[AdditiveFit], SupportsImpactRows[AdditiveFit]):
    def compute_impact_rows(self, clean_fit: AdditiveFit) -> Mapping[str, ImpactRow]:
        """Compare each term's effect at the clean row where the two fits differ most."""
        fit, rows = self.fit, {"edf": ImpactRow(self.fit.edf, clean_fit.edf)}
        for index, item in enumerate(fit.term_effects.terms):
            points = item.evaluate_predictors(clean_fit.sample)
            effects = fit.term_effects.evaluate_term(index, points)
            clean_effects = clean_fit.term_effects.evaluate_term(index, points)
            row = int(np.abs(clean_effects - effects).argmax())
            error = fit.term_effects.compute_term_errors(index, [x[[row]] for x in points])[0]
            shift = (clean_effects[row] - effects[row]) / error if error else math.nan
            rows[item.term.text] = ImpactRow(effects[row], clean_effects[row], shift=shift)
        return rows
