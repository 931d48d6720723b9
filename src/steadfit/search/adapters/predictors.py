"""The variables of a fit, as the adaptive rule examines them."""

from collections.abc import Iterable

import numpy as np

from steadfit.design.expressions import Expression
from steadfit.design.matrix import Design
from steadfit.design.sample import Sample
from steadfit.search.detection.variance_trend import Predictor


def list_design_predictors(design: Design) -> list[Predictor]:
    """Return the class variables and covariates of a design, by usable row."""
    sample, layout = design.sample, design.layout
    sources = [covariate.source for effect in layout.effects for covariate in effect.covariates]
    classes = [
        Predictor(item.name, item.encode_rows(sample).astype(float), is_class=True)
        for item in layout.classes
    ]
    return [*list_numeric_predictors(sample, sources), *classes]


def list_numeric_predictors(sample: Sample, sources: Iterable[Expression]) -> list[Predictor]:
    """Return each column once, on the scale of the first expression that uses it alone."""
    predictors: dict[str, Predictor] = {}
    for source in sources:
        columns = [sample.columns[name].name for name in source.names if name in sample.columns]
        name = columns[0] if len(columns) == 1 else source.text
        if columns and name not in predictors:
            values = np.array(np.broadcast_to(source.evaluate(sample), sample.size), dtype=float)
            # A nonlinear curve may be finite where its input is not, as at the log of dose 0.
            if not (is_finite := np.isfinite(values)).all():
                values = np.nan_to_num(values).clip(
                    values[is_finite].min(), values[is_finite].max()
                )
            predictors[name] = Predictor(name, values)
    return list(predictors.values())
