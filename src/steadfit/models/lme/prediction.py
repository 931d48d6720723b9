"""From a mixed model's terms and solution to the parts of its row-free predictor."""

from dataclasses import replace
from typing import Any

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.group_index import GroupIndex
from steadfit.design.repeated_term import RepeatedTerm
from steadfit.models.lme.residual_covariance import has_visit_variances
from steadfit.prediction.mixed import ResidualVariances
from steadfit.solvers.repeated.problem import BlockProblem

_SINGLE_GROUP = GroupIndex((), (), np.zeros((1, 0), dtype=np.int64))


def build_residual_variances(term: RepeatedTerm | None, values: FloatArray) -> ResidualVariances:
    """`values` is group by visit, with one row or column where the variance does not differ."""
    groups = visits = _SINGLE_GROUP
    if term is not None and term.groups is not None:
        groups = term.groups.index
    if term is not None and term.visit is not None and has_visit_variances(term):
        levels = term.visit.levels
        visits = GroupIndex((term.visit.source,), (levels,), np.arange(len(levels))[:, None])
    return ResidualVariances(groups, visits, values)


def build_residual_precision(problem: BlockProblem, parameters: FloatArray) -> Any:
    """Return the inverse covariance of the residuals, without random terms, as a sparse array."""
    from scipy import sparse

    patterns = problem.find_patterns()
    residual = replace(problem, block_components=problem.block_components[: problem.group_count])
    covariances = residual.build_covariances(parameters, patterns.templates)
    inverses = np.linalg.inv(covariances * patterns.pair_mask + patterns.padding)
    block_count, slot_count = problem.data.shape[:2]
    blocks = inverses[patterns.indices], np.arange(block_count), np.arange(block_count + 1)
    row_count, padded_rows = len(problem.blocks), problem.blocks * slot_count + problem.slots
    selection = sparse.csr_array(
        (problem.root_weights, padded_rows, np.arange(row_count + 1)),
        shape=(row_count, block_count * slot_count),
    )
    return selection @ sparse.bsr_array(blocks).tocsr() @ selection.T
