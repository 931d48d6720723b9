"""Errors and notes for a residual covariance that the data do not determine."""

from collections.abc import Sequence

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.random_terms import RandomTerm
from steadfit.design.repeated_term import RepeatedTerm
from steadfit.errors import SteadfitError, format_list
from steadfit.models.lme.residual_covariance import GroupCovariance, format_group
from steadfit.notes import Note
from steadfit.solvers.repeated.components import VisitComponent
from steadfit.solvers.repeated.problem import BlockProblem
from steadfit.solvers.repeated.solve import BlockSolution

# An entry of a null direction below this fraction of the largest is rounding error.
_NULL_ENTRY_TOLERANCE = 1e-4
# A residual covariance with a smaller eigenvalue, relative to the response's variance, is singular.
_BOUNDARY_TOLERANCE = 1e-7
_SIMPLER_STRUCTURE = "Use a structure with fewer parameters, such as toeph, ar1h, cs or ar1"


def build_failure_error(
    repeated: RepeatedTerm, terms: Sequence[RandomTerm], problem: BlockProblem, fit: BlockSolution
) -> SteadfitError:
    """Return the error for a solution without estimates. It names the visits at fault."""
    direction, text = fit.null_direction, repeated.formula.text
    opening = f"The covariance {text} " + (
        "did not converge" if direction is None else "is not identifiable"
    )
    if direction is None:
        cause = _describe_divergence(repeated, problem, fit.evaluation.parameters)
    else:
        cause = _describe_null_direction(repeated, terms, problem, fit, direction)
    return SteadfitError(f"{opening}: {cause}.", blind_message=f"{opening}. {_SIMPLER_STRUCTURE}.")


def _count_pairs(repeated: RepeatedTerm, group_index: int, visits: IntArray) -> IntArray:
    """Count the subjects of a group that have each pair of `visits`."""
    subjects, groups = repeated.subjects, repeated.groups
    rows = groups.levels == groups.occupied[group_index] if groups else slice(None)
    table = np.zeros((subjects.level_count, len(repeated.positions)))
    table[subjects.levels[rows], repeated.locations[rows]] = 1.0
    return np.asarray(table[:, visits].T @ table[:, visits], dtype=np.int64)


def _describe_group(repeated: RepeatedTerm, group_index: int) -> str:
    if repeated.groups is None:
        return ""
    label = format_group(repeated, int(repeated.groups.occupied[group_index]))
    return f" in {repeated.groups.name} {label!r}"


def _describe_null_direction(
    repeated: RepeatedTerm,
    terms: Sequence[RandomTerm],
    problem: BlockProblem,
    fit: BlockSolution,
    direction: FloatArray,
) -> str:
    sizes = np.array([np.abs(direction[own]).max() for own in problem.parameter_slices])
    involved = [
        name
        for term, index in zip(terms, problem.term_components, strict=True)
        for name in term.names
        if sizes[index] > _NULL_ENTRY_TOLERANCE * sizes.max()
    ]
    if involved:
        return (
            f"it cannot be separated from the random effect {format_list(involved)}. Remove that "
            "term from random, or use a structure that does not contain it, such as ar1 or diag"
        )
    if np.bincount(repeated.subjects.levels).max() < 2 and repeated.formula.structure != "diag":
        return f"no level of {repeated.subjects.name} has two usable rows. Check the subject column"
    index = int(sizes[: problem.group_count].argmax())
    component, own = problem.block_components[index], problem.parameter_slices[index]
    group = _describe_group(repeated, index)
    if not isinstance(component, VisitComponent) or repeated.visit is None:
        return f"too few subjects{group} have two rows to determine a variance and a range"
    derivatives = component.structure.compute_derivatives(fit.evaluation.parameters[own])
    change = np.abs(np.tensordot(direction[own], derivatives, 1))
    is_changed = change > _NULL_ENTRY_TOLERANCE * change.max()
    counts = _count_pairs(repeated, index, component.visits)
    labels = [repr(repeated.visit.levels[visit]) for visit in component.visits]
    if len(pairs := np.argwhere(np.triu(is_changed & (counts == 0)))):
        listed = format_list((f"({labels[a]}, {labels[b]})" for a, b in pairs), 4)
        return (
            f"no subject{group} has both visits of {repeated.visit.name} {listed}. "
            f"{_SIMPLER_STRUCTURE}, or merge or drop visits"
        )
    # The visit whose covariances change most often, and of those the one with fewest subjects.
    visit = int(np.lexsort([counts.diagonal(), -is_changed.sum(axis=1)])[0])
    return (
        f"{repeated.visit.name} {labels[visit]} has too few subjects{group} "
        f"({counts[visit, visit]:,}), or the fixed effects fit it exactly, as they do a change "
        f"from baseline at baseline. Drop that visit. {_SIMPLER_STRUCTURE}, if the visit must stay"
    )


def _describe_divergence(
    repeated: RepeatedTerm, problem: BlockProblem, parameters: FloatArray
) -> str:
    """Name the visit that the earlier ones predict most precisely at the last iterate."""
    candidates = []
    for index, (component, own) in enumerate(problem.iterate_block_components()):
        if isinstance(component, VisitComponent):
            matrix = component.structure.build_matrix(parameters[own])
            sizes = range(1, len(matrix) + 1)
            log_determinants = [np.linalg.slogdet(matrix[:k, :k])[1] for k in sizes]
            log_pivots = np.diff(np.maximum(log_determinants, -1e4), prepend=0.0)
            visit = int(log_pivots.argmin())
            candidates.append((log_pivots[visit], index, visit, component.visits))
    if not candidates or repeated.visit is None:
        return "it tends to a singular matrix. Check for responses that repeat within subjects"
    _, index, visit, visits = min(candidates, key=lambda candidate: candidate[0])
    return (
        f"it tends to a singular matrix, in which the other visits determine {repeated.visit.name} "
        f"{repeated.visit.levels[visits[visit]]!r}{_describe_group(repeated, index)} (subjects: "
        f"{_count_pairs(repeated, index, visits)[visit, visit]:,}). Check for copied values, or "
        f"drop that visit. {_SIMPLER_STRUCTURE}, if the visit must stay"
    )


def build_singularity_notes(
    repeated: RepeatedTerm, covariances: Sequence[GroupCovariance], random_variance: float
) -> tuple[Note, ...]:
    """Report a covariance on its boundary. `random_variance` is the mean variance of Zb."""
    for covariance in covariances:
        sd = np.sqrt(covariance.matrix.diagonal() + random_variance)
        if np.linalg.eigvalsh(covariance.matrix / np.outer(sd, sd))[0] < _BOUNDARY_TOLERANCE:
            text = (
                f"The estimate of {repeated.formula.text} is not positive definite over all "
                "visits: a variance is zero, or some visits determine another. Each subject's own "
                "covariance is valid. Consider a structure with fewer parameters."
            )
            return (Note("singular_residual_covariance", text),)
    return ()
