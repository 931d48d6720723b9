"""The fitted covariance of a subject's residuals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.repeated_term import RepeatedTerm
from steadfit.solvers.repeated.components import SpatialComponent, VisitComponent
from steadfit.solvers.repeated.problem import BlockProblem
from steadfit.solvers.repeated.structures import VISIT_STRUCTURES

# With more distinct coordinates, a spatial covariance is shown at those of one subject.
_MAX_SPATIAL_POINT_COUNT = 30


@dataclass(frozen=True, eq=False)
class GroupCovariance:
    """The residual covariance of one group, at unit weight."""

    group: int  # The level of the grouping, or 0 without one.
    labels: pd.Index  # The visits that the group has, or some coordinates.
    matrix: FloatArray
    parameters: dict[str, float]  # Those of the correlation.


def build_group_covariances(
    term: RepeatedTerm, problem: BlockProblem, parameters: FloatArray
) -> list[GroupCovariance]:
    groups, covariances = term.groups.occupied.tolist() if term.groups else [0], []
    for group, (component, own) in zip(groups, problem.iterate_block_components(), strict=False):
        if isinstance(component, SpatialComponent):
            variance, distance = np.exp(parameters[own]) * [component.scale, 1.0]
            points = _select_points(term)
            matrix = variance * np.exp(
                -np.linalg.norm(points[:, None] - points, axis=-1) / distance
            )
            names: Any = points[:, 0]
            if points.shape[1] > 1:
                names = [", ".join(f"{value:g}" for value in point) for point in points]
            named = {"range": float(distance)}
        else:
            assert isinstance(component, VisitComponent)
            assert term.visit is not None
            matrix = component.compute_covariance(parameters[own])
            names = [term.visit.levels[index] for index in component.visits]
            named = component.structure.get_named_parameters(parameters[own])
        labels = pd.Index(names, name=term.formula.location_name)
        covariances.append(GroupCovariance(group, labels, matrix, named))
    return covariances


def _select_points(term: RepeatedTerm) -> FloatArray:
    """Return all distinct coordinates if they are few, and otherwise the longest subject's."""
    points: FloatArray = np.unique(term.locations, axis=0)
    if len(points) > _MAX_SPATIAL_POINT_COUNT:
        subjects = term.subjects.levels
        points = np.unique(term.locations[subjects == np.bincount(subjects).argmax()], axis=0)
    return points


def has_visit_variances(term: RepeatedTerm) -> bool:
    return term.visit is not None and VISIT_STRUCTURES[term.formula.structure][1]


def find_variance_indices(term: RepeatedTerm) -> tuple[IntArray, IntArray]:
    """Return the group of each usable row, and its column in `compute_variances`."""
    zeros = np.zeros(len(term.locations), dtype=np.int64)
    groups = term.groups.levels if term.groups else zeros
    return groups, term.locations if has_visit_variances(term) else zeros


def compute_variances(
    term: RepeatedTerm, problem: BlockProblem, parameters: FloatArray
) -> FloatArray:
    """Return the residual variances by group, and by visit if they differ. NaN marks no rows."""
    row_count = term.groups.level_count if term.groups else 1
    table = np.full((row_count, len(term.positions) if has_visit_variances(term) else 1), np.nan)
    groups = term.groups.occupied if term.groups else [0]
    for group, (component, own) in zip(groups, problem.iterate_block_components(), strict=False):
        if isinstance(component, SpatialComponent):
            table[group] = component.scale * np.exp(parameters[own][0])
        elif isinstance(component, VisitComponent):
            columns = component.visits if table.shape[1] > 1 else 0 * component.visits
            table[group, columns] = component.compute_covariance(parameters[own]).diagonal()
    return table


def build_matrix_frame(
    term: RepeatedTerm, covariances: list[GroupCovariance], is_correlation: bool
) -> pd.DataFrame:
    """Label the matrices. Those of several groups are stacked, with the group in the index."""
    frames = {}
    for covariance in covariances:
        sd = np.sqrt(covariance.matrix.diagonal())
        matrix = covariance.matrix / (np.outer(sd, sd) if is_correlation else 1.0)
        key = format_group(term, covariance.group)
        frames[key] = pd.DataFrame(matrix, covariance.labels, covariance.labels)
    if term.groups is None:
        return frames[key]
    stacked = pd.concat(frames, names=[term.groups.name])
    if term.visit is None:
        return stacked
    return stacked[[level for level in term.visit.levels if level in stacked.columns]]


def format_group(term: RepeatedTerm, group: int) -> Any:
    """Return the label of a level of the grouping, or None without one."""
    label = term.groups.labels.tolist()[group] if term.groups else None
    return ":".join(map(str, label)) if isinstance(label, tuple) else label


def format_variance_name(term: RepeatedTerm, group: int, index: int) -> str:
    """Return a name such as `Residual[Week 2] | placebo`."""
    visit = f"[{term.visit.levels[index]}]" if term.visit and has_visit_variances(term) else ""
    return f"Residual{visit}" + (f" | {format_group(term, group)}" if term.groups else "")
