"""How each model presents its rows to the comparison of groups.

The residuals are marginal: a fixed or random effect of the group, or of its subjects, stays in
them, because that effect is what the comparison tests.
"""

from dataclasses import dataclass, field, replace
from functools import singledispatch
from itertools import compress

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.design.dense_limit import densify_within_limit
from steadfit.design.matrix import Design
from steadfit.inference.sandwich import RobustOptions
from steadfit.models.base import Fit
from steadfit.models.coxph.fit import CoxFit, fit_design
from steadfit.models.effects import EffectsFit
from steadfit.models.glm.fit import GLMFit
from steadfit.models.glm.response import GLMResponse
from steadfit.models.lm import LinearFit
from steadfit.models.lme.base import BaseMixedFit
from steadfit.models.lme.repeated_fit import RepeatedFit
from steadfit.models.redmon.fit import StepFit, fit_steps
from steadfit.models.shape.fit import ShapeFit
from steadfit.solvers.glm.families import FAMILIES
from steadfit.solvers.glm.family import Family


@dataclass(frozen=True, eq=False)
class RowModel:
    """One entry per usable row. The variance of `observed` is that of `family` over `weights`.

    For survival data `observed` is the event indicator and `expected` the cumulative hazard.
    """

    observed: FloatArray
    expected: FloatArray
    weights: FloatArray
    family: Family = FAMILIES["gaussian"]
    is_survival: bool = False
    # The codes of each grouping of the model that may identify subjects, by name.
    subject_candidates: dict[str, IntArray] = field(default_factory=dict)
    times: FloatArray | None = None  # The order of each subject's visits.


def is_nested(codes: IntArray, groups: IntArray) -> bool:
    """Whether all rows with the same code are in one group. A negative group is missing."""
    codes, groups = codes[groups >= 0], groups[groups >= 0]
    parents = np.zeros(codes.max() + 1, dtype=np.int64)
    parents[codes] = groups
    return bool((parents[codes] == groups).all())


@singledispatch
def build_row_model(fit: Fit, groups: IntArray) -> RowModel:
    """Return the rows of `fit` without any effect of `groups`, the code of each usable row."""
    return RowModel(fit.observed, fit.fitted, fit.sample.weights)


def _find_nested_variables(design: Design, groups: IntArray) -> dict[str, IntArray]:
    """Return the codes of the class variables that are the groups or subdivide them."""
    codes = {item.name: item.encode_rows(design.sample) for item in design.layout.classes}
    return {name: values for name, values in codes.items() if is_nested(values, groups)}


def _find_group_columns(design: Design, groups: IntArray) -> BoolArray:
    """Return the mask of the coded columns that involve a variable nested in `groups`."""
    names, layout = _find_nested_variables(design, groups), design.layout
    is_group_effect = [any(item.name in names for item in e.classes) for e in layout.effects]
    return np.asarray(np.array(is_group_effect)[layout.effect_indices])


def _pool_group_effects(fit: EffectsFit, groups: IntArray) -> FloatArray:
    """Return the change in the linear predictor if the other terms absorb the groups' effects."""
    is_group_column = _find_group_columns(fit.design, groups)[~fit.design.aliased]
    if not is_group_column.any():
        return np.zeros(len(groups))
    x, roots = fit.design.x, np.sqrt(fit.sample.total_weights)
    effects = x[:, is_group_column] @ fit.estimates.values[is_group_column]
    # The reduced design restores a column, such as the arm's, that the groups' effects aliased.
    others = np.column_stack([np.ones(len(x)), _drop_group_columns(fit.design, groups).x])
    others /= np.abs(others).max(axis=0)
    coefficients = np.linalg.lstsq(others * roots[:, None], effects * roots, rcond=None)[0]
    return np.asarray(others @ coefficients - effects)


def _drop_group_columns(design: Design, groups: IntArray) -> Design:
    """Return `design` with each effect of the groups replaced by its margin over them.

    So `site:arm` leaves `arm`, and `0 + site` leaves a constant.
    """
    layout, is_kept = design.layout, ~_find_group_columns(design, groups)
    nested_names = _find_nested_variables(design, groups)
    blocks = [densify_within_limit(layout.coding[:, is_kept])]
    names = list(np.array(layout.names, dtype=object)[is_kept])
    effect_indices = list(layout.effect_indices[is_kept])
    variables = [frozenset(item.variable for item in effect.factors) for effect in layout.effects]
    spanned = set(variables)
    spanned |= {frozenset()} if design.formula.intercept else set()
    for index, effect in enumerate(layout.effects):
        is_nested_class = np.array([item.name in nested_names for item in effect.classes], bool)
        margin = variables[index].difference(compress(effect.classes, is_nested_class))
        if margin in spanned:
            continue
        spanned.add(margin)
        cells = np.unique(effect.cells * ~is_nested_class, axis=0, return_inverse=True)[1].ravel()
        sums = np.kron(np.eye(cells.max() + 1)[cells], np.eye(effect.columns_per_cell))
        blocks.append(np.pad(sums, ((effect.start, len(blocks[0]) - effect.stop), (0, 0))))
        names += [f"{effect.name}[margin {column}]" for column in range(sums.shape[1])]
        effect_indices += [index] * sums.shape[1]
    reduced = replace(
        layout,
        coding=np.hstack(blocks),
        names=tuple(names),
        effect_indices=np.array(effect_indices, dtype=np.int64),
        overspecified=np.append(
            layout.overspecified[is_kept], np.ones(len(names) - is_kept.sum(), bool)
        ),
    )
    return replace(design, layout=reduced)


def _list_subject_candidates(
    fit: EffectsFit, groups: IntArray, robust: RobustOptions | None = None
) -> dict[str, IntArray]:
    candidates = _find_nested_variables(fit.design, groups)
    if robust is not None and (clusters := robust.encode_clusters(fit.sample)) is not None:
        candidates[str(robust.cluster)] = clusters
    return candidates


@build_row_model.register
def _build_linear_rows(fit: LinearFit, groups: IntArray) -> RowModel:
    return RowModel(
        fit.observed,
        fit.fitted + _pool_group_effects(fit, groups),
        fit.sample.weights,
        subject_candidates=_list_subject_candidates(fit, groups, fit.robust),
    )


@build_row_model.register
def _build_mixed_rows(fit: BaseMixedFit, groups: IntArray) -> RowModel:
    expected = fit.design.matrix.dot(fit.estimates.values) + _pool_group_effects(fit, groups)
    candidates = {term.grouping.name: term.grouping.levels for term in fit.terms}
    return RowModel(fit.observed, expected, fit.sample.weights, subject_candidates=candidates)


@build_row_model.register
def _build_repeated_rows(fit: RepeatedFit, groups: IntArray) -> RowModel:
    rows, term = _build_mixed_rows(fit, groups), fit.repeated_term
    times = term.locations if term.visit is not None else term.locations[:, 0]
    candidates = rows.subject_candidates | {term.subjects.name: term.subjects.levels}
    return replace(rows, subject_candidates=candidates, times=np.asarray(times, dtype=float))


def _build_family_rows(
    family: Family, response: GLMResponse, means: FloatArray, candidates: dict[str, IntArray]
) -> RowModel:
    weights = response.trials if family.is_discrete else response.weights
    return RowModel(response.values, means, weights, family, subject_candidates=candidates)


def _build_survival_rows(
    events: FloatArray, expected_events: FloatArray, candidates: dict[str, IntArray]
) -> RowModel:
    weights, family = np.ones(len(events)), FAMILIES["poisson"]
    return RowModel(
        events, expected_events, weights, family, is_survival=True, subject_candidates=candidates
    )


@build_row_model.register
def _build_glm_rows(fit: GLMFit, groups: IntArray) -> RowModel:
    pooled = fit
    if _find_group_columns(fit.design, groups).any():
        # A refit, because a group without events has an infinite coefficient.
        pooled = fit.from_design(_drop_group_columns(fit.design, groups), fit.response, fit.options)
    candidates = _list_subject_candidates(fit, groups, fit.options.robust)
    return _build_family_rows(pooled.options.family, fit.response, pooled.fitted, candidates)


@build_row_model.register
def _build_shape_rows(fit: ShapeFit, groups: IntArray) -> RowModel:
    options = fit.inputs.options
    means = options.link.compute_mean(fit.optimum.eta + _pool_group_effects(fit, groups))
    candidates = _list_subject_candidates(fit, groups)
    return _build_family_rows(options.family, fit.inputs.response, means, candidates)


@build_row_model.register
def _build_cox_rows(fit: CoxFit, groups: IntArray) -> RowModel:
    options, pooled = fit.problem.options, fit
    strata = tuple(
        name for name in options.strata if not is_nested(fit.sample.encode_classes(name)[0], groups)
    )
    if strata != options.strata or _find_group_columns(fit.design, groups).any():
        design = _drop_group_columns(fit.design, groups)
        pooled = fit_design(design, replace(options, strata=strata))
    candidates = _list_subject_candidates(fit, groups, options.robust)
    events = fit.problem.event.astype(float)
    return _build_survival_rows(events, pooled.baseline.expected_events, candidates)


@build_row_model.register
def _build_step_rows(fit: StepFit, groups: IntArray) -> RowModel:
    data, pooled, candidates = fit.estimate.data, fit, {}
    if data.design is not None:
        candidates = _find_nested_variables(data.design, groups)
        if candidates:
            design = _drop_group_columns(data.design, groups)
            pooled = fit_steps(replace(data, design=design), fit.options)
    if data.family.is_survival:
        expected_events = np.maximum(fit.observed - pooled.resid.to_numpy(), 0.0)
        return _build_survival_rows(fit.observed, expected_events, candidates)
    return _build_family_rows(data.family.distribution, data.response, pooled.fitted, candidates)
