"""Tests of a term as a comparison of two nested submodels, which need no hypothesis matrix."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.effect import Effect
from steadfit.design.matrix import Design
from steadfit.inference.hypotheses import concatenate_columns
from steadfit.solvers.least_squares import solve_least_squares
from steadfit.solvers.linalg.absorption import ColumnFactor
from steadfit.solvers.linalg.block_matrix import MatrixProduct


class Comparison(NamedTuple):
    """The effects of the submodels without and with a term, in the order of the design."""

    reduced: tuple[Effect, ...]
    full: tuple[Effect, ...]


def find_comparison(
    effects: Sequence[Effect], effect: Effect, hypothesis_type: int
) -> Comparison | None:
    """Return the submodels whose comparison tests `effect`.

    There are none for a Type III or IV hypothesis of an effect that another one contains.
    """
    if hypothesis_type == 1:
        full = tuple(effects[: effects.index(effect) + 1])
    else:
        full = tuple(other for other in effects if not other.contains(effect))
        if hypothesis_type > 2 and len(full) < len(effects):
            return None
    return Comparison(tuple(other for other in full if other is not effect), full)


def build_submodel(design: Design, effects: Sequence[Effect]) -> tuple[MatrixProduct, ColumnFactor]:
    """Return linearly independent columns that span `effects`, and their factor."""
    columns = concatenate_columns(effects)
    factor = design.factor_singular_columns(columns)
    return design.select_singular_columns(columns[~factor.aliased]), factor


def create_reduction_function(
    design: Design, coefficients: FloatArray
) -> Callable[[Comparison], tuple[float, int]]:
    """Return the function from a comparison to its weighted sum of squares and its rank."""
    weights, predictor = design.sample.total_weights, design.matrix.dot(coefficients)

    @lru_cache(maxsize=2)
    def project_predictor(effects: tuple[Effect, ...]) -> tuple[FloatArray, int]:
        if effects == design.layout.effects:
            return np.zeros(len(predictor)), design.rank
        matrix, factor = build_submodel(design, effects)
        return solve_least_squares(matrix, factor.invert(), predictor, weights)[1], matrix.width

    def compute_reduction(comparison: Comparison) -> tuple[float, int]:
        (reduced, reduced_rank), (full, full_rank) = map(project_predictor, comparison)
        rank = full_rank - reduced_rank
        return float(weights @ (reduced - full) ** 2) if rank else 0.0, rank

    return compute_reduction
