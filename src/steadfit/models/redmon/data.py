"""From a formula, a frame and options to the arrays of a step function."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.class_options import ClassOptionResolver
from steadfit.design.column_source import ColumnSource
from steadfit.design.columns import normalize_level
from steadfit.design.expressions import Expression
from steadfit.design.formula import Formula, parse_formula, parse_terms
from steadfit.design.layout import build_layout
from steadfit.design.matrix import Design
from steadfit.design.sample import Sample, select_sample
from steadfit.errors import SteadfitError, format_list
from steadfit.frames import find_column
from steadfit.models.coxph.outcome import validate_predictors
from steadfit.models.glm.options import split_offsets
from steadfit.models.glm.response import GLMResponse, read_binomial_counts
from steadfit.models.redmon.response import read_step_response
from steadfit.prediction.steps import StepAxis, sum_offsets
from steadfit.solvers.step_families import StepFamily

_MAX_LOG_OFFSET = 130.0  # Its exponential is within the magnitudes that a column may have.


@dataclass(frozen=True, eq=False)
class StepData:
    """The usable rows of a step function, in the order of the input."""

    formula: Formula
    sample: Sample
    axis: StepAxis
    x: FloatArray  # Infinite where it is missing.
    family: StepFamily
    response: GLMResponse
    time: FloatArray | None
    offsets: tuple[Expression, ...]
    design: Design | None  # Of the intercept and the terms of `adjust`.

    @cached_property
    def offset(self) -> FloatArray | None:
        return sum_offsets(self.offsets, self.sample) if self.offsets else None

    @property
    def trials(self) -> FloatArray | None:
        """The observations in each row, if the rows are binomial counts."""
        has_counts = self.family.distribution.is_proportion and not self.response.is_binary
        return self.response.trials if has_counts else None

    def select_rows(self, rows: IntArray) -> "StepData":
        """Select `rows`, keeping the family, the classes and the knots. Repeats are frequencies."""
        retained = np.flatnonzero(np.bincount(rows))
        return replace(
            self,
            sample=self.sample.resample_rows(rows),
            x=self.x[retained],
            response=self.response.select_rows(retained),
            time=None if self.time is None else self.time[retained],
            design=None if self.design is None else self.design.select_rows(rows),
        )


def read_step_data(
    formula_text: str,
    data: Any,
    *,
    family: str,
    adjust: str | Sequence[str] | None,
    offset: str | None,
    weights: str | None,
    freq: str | None,
    missing: bool,
    order: Sequence[Any] | None,
) -> StepData:
    """Select and validate the rows. With `missing`, rows that lack only the predictor are kept."""
    table = ColumnSource.from_data(data)
    formula, offsets = split_offsets(parse_formula(formula_text), offset, table.frame)
    adjustment = _parse_adjustment(formula, adjust)
    _reject_strata([*formula.factors, *adjustment.factors])
    source = _get_single_predictor(formula)
    required = [formula.response, *adjustment.factors, *offsets]
    required_names = {weights, freq} if isinstance(weights or freq, str) else set()
    required_names.update(name for item in required for name in item.names)
    sample = select_sample(
        table,
        [formula.response, source, *required[1:]],
        weights=weights,
        freq=freq,
        keeps_missing=lambda name, _: missing and name not in required_names,
    )
    if formula.response.function == "cbind":
        sample = _drop_zero_trial_rows(formula.response, sample)
    axis = _build_axis(source, sample, order, _is_ordered_column(table.frame, source, sample))
    x = axis.evaluate_rows(sample)
    _validate_predictor(axis, x)
    _validate_adjustment(formula, adjustment, sample)
    outcome = read_step_response(formula.response, sample, family, bool(offsets))
    if outcome.family.is_survival:
        names = [name for item in (source, *required[1:]) for name in item.names]
        validate_predictors(formula.response, names, sample)
    design = None
    if adjustment.terms:
        resolver = ClassOptionResolver({}, adjustment.factors)
        design = Design(adjustment, sample, *build_layout(adjustment, sample, resolver))
    result = StepData(formula, sample, axis, x, *outcome, offsets, design)
    _validate_offset(result)
    return result


def _reject_strata(factors: Sequence[Expression]) -> None:
    for factor in factors:
        if factor.function == "strata":
            raise SteadfitError(
                f"{factor.text}: redmon has no strata. Give the column as a class term of adjust= "
                "(--adjust), fit each stratum with fit_each (--by), or use coxph."
            )


def _get_single_predictor(formula: Formula) -> Expression:
    factors = formula.factors
    if len(factors) > 1:
        raise SteadfitError(
            f"redmon takes one predictor, but {formula.text!r} has "
            f"{format_list(factor.text for factor in factors)}. Put covariates in adjust= "
            "(--adjust). For separate steps in each, give fit_each (or the command) one formula "
            "for each predictor; for a monotone surface in two, use wps."
        )
    if len(formula.terms) != 1 or len(formula.terms[0].factors) != 1 or not formula.intercept:
        raise SteadfitError(
            f'redmon takes a response and one predictor, as in "y ~ x", not {formula.text!r}.'
        )
    return factors[0]


def _parse_adjustment(formula: Formula, adjust: str | Sequence[str] | None) -> Formula:
    """Return the formula of the response on the terms of `adjust`."""
    parts = [] if adjust is None else [adjust] if isinstance(adjust, str) else adjust
    if not isinstance(parts, list | tuple) or not all(isinstance(part, str) for part in parts):
        raise SteadfitError(f'adjust must be terms such as "age + sex", not {adjust!r}.')
    text = " + ".join(parts)
    terms, has_intercept = parse_terms(text) if text.strip() else ((), True)
    if not has_intercept:
        raise SteadfitError(f"adjust cannot remove the intercept, as {text!r} does.")
    return Formula(text, formula.response, terms, True)


def _validate_adjustment(formula: Formula, adjustment: Formula, sample: Sample) -> None:
    def resolve_columns(source: Expression) -> set[str]:
        return {sample.columns[name].name for name in source.names if name in sample.columns}

    for role, source in (("predictor", formula.factors[0]), ("response", formula.response)):
        columns = resolve_columns(source)
        for term in adjustment.terms:
            if all(resolve_columns(factor) == columns for factor in term.factors):
                raise SteadfitError(
                    f"adjust has the term {term.name}, which is a function of the {role} "
                    f"{source.text} and would absorb the trend. Remove it from adjust."
                )


def _build_axis(
    source: Expression, sample: Sample, order: Sequence[Any] | None, is_ordered: bool
) -> StepAxis:
    """Return the axis. `is_ordered` tells whether the column is an ordered categorical."""
    column = sample.columns.get(source.column or "")
    if order is not None:
        if isinstance(order, str) or np.ndim(order) != 1:
            raise SteadfitError(
                f"order must list the classes of {source.text} from lowest to highest, as in "
                f'order=["low", "medium", "high"], not be {order!r}.'
            )
        classes = tuple(map(normalize_level, order))
        if len(set(map(str, classes))) < len(classes):
            raise SteadfitError(f"order lists a class twice: {format_list(map(repr, classes))}.")
        return StepAxis(source, classes)
    has_text = column is not None and any(isinstance(item, str) for item in column.distinct_values)
    if column is not None and has_text and is_ordered:
        return StepAxis(source, column.distinct_values)
    if source.function == "C" or (has_text and sample.is_class(source)):
        raise SteadfitError(
            f"{source.text} is a class variable without an order. List its classes from lowest to "
            "highest in order= (--order), or make the column an ordered pandas Categorical. If the "
            "classes have no order, use lm or glm."
        )
    return StepAxis(source, None)


def _is_ordered_column(frame: pd.DataFrame, source: Expression, sample: Sample) -> bool:
    if source.column is None or source.column not in sample.columns:
        return False
    return bool(getattr(frame[find_column(frame, source.column)].dtype, "ordered", False))


def _drop_zero_trial_rows(response: Expression, sample: Sample) -> Sample:
    has_trials = np.add(*read_binomial_counts(response, sample)) > 0
    if sample.freq[has_trials].sum() < 2:
        raise SteadfitError(f"A fit needs two rows in which {response.text} has trials.")
    dropped_count = sample.dropped_zero + int(np.sum(~has_trials))
    return replace(sample.select_rows(has_trials), dropped_zero=dropped_count, cached_moments={})


def _validate_predictor(axis: StepAxis, x: FloatArray) -> None:
    name, minimum = axis.source.text, x.min()
    if minimum == np.inf:
        raise SteadfitError(f"The predictor {name} is missing in every usable row.")
    if minimum == x.max(where=x < np.inf, initial=minimum):
        value = f"{minimum:g}" if axis.classes is None else repr(axis.classes[int(minimum)])
        raise SteadfitError(
            f"The predictor {name} is constant ({value} in every usable row), so it "
            "cannot have steps. Choose another predictor."
        )


def _validate_offset(data: StepData) -> None:
    if data.offset is None or data.family.distribution.is_gaussian:
        return
    if (magnitude := np.abs(data.offset).max()) > _MAX_LOG_OFFSET:
        text = format_list(item.text for item in data.offsets)
        raise SteadfitError(
            f"The offset {text} reaches {magnitude:g}, but it is on the scale of the "
            f'{data.family.link.name} link. For an exposure, write offset="log({text})".'
        )
